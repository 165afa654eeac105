"""A table that is read straight from its HDF5 datasets.

This restates how hdmf makes a ``DynamicTable`` of a group, for ordinary tables only. It leaves an
unusual column to pynwb, and raises `NeedsPynwb` for an unusual table. Columns with one number
or text for each row are read without importing pynwb or hdmf.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import h5py
import numpy as np
import pandas as pd

from fastnwb._engine.arrays.protocols import reader_of
from fastnwb._engine.selection.axes import Array, Indices, axis_of_rows
from fastnwb._storage.hdf5.dataset_references import address_in
from fastnwb._storage.hdf5.stored_objects import (
    Attributes,
    StoredObject,
    as_text,
    listed_names,
    looks_like_table,
    text_of,
)
from fastnwb._surveys.fields import NeedsPynwb, check_one_name

if TYPE_CHECKING:
    from fastnwb._surveys.pynwb_file import PynwbTable

STANDARD_NAMESPACES = ("core", "hdmf-common", "hdmf-experimental")
# The types for which it is known whether the attributes "target" and "table" mean anything.
KNOWN_TYPES = ("VectorData", "VectorIndex", "DynamicTableRegion", "ElementIdentifiers")


class _Dataset(NamedTuple):
    """A typed dataset in the table's group."""

    item: StoredObject
    # One of KNOWN_TYPES, or None for any other.
    type: str | None
    # For an index, the address of the dataset that it cuts into rows.
    target: int | None


class _Column(NamedTuple):
    """The datasets of one column, and what kind of column they make."""

    # Its values, and then its indexes from the inside out.
    levels: list[StoredObject]
    # Whether it has one number, boolean or text for each row.
    is_scalar: bool
    is_region: bool
    needs_pynwb: bool


class HDF5Table:
    """A table that is read from the datasets of its group, with the results of `PynwbTable`.

    ``pynwb_table`` builds the same table with pynwb, and is called only for an unusual column.
    """

    def __init__(
        self,
        group: StoredObject,
        path: str,
        pynwb_table: Callable[[], "PynwbTable | None"],
    ) -> None:
        self._paths, self._path, self._pynwb_table = group.metadata.paths, path, pynwb_table
        attributes = group.attributes()
        namespace = text_of(attributes, "namespace")
        names = listed_names(attributes)
        self._is_extension = namespace not in STANDARD_NAMESPACES
        # An extension that the program has imported may have a class with rules of its own.
        has_own_class = self._is_extension and _is_imported(namespace)
        # hdmf infers the names if there are none, as pynwb stores none for a table without rows.
        if group.is_external or has_own_class or not names or "categories" in attributes:
            raise NeedsPynwb
        datasets = self._typed_datasets(group)
        ids = datasets.get("id")
        if ids is None or ids.type != "ElementIdentifiers" or not self._lists_integers(ids.item):
            raise NeedsPynwb
        self._ids = ids.item.array()
        if not len(self._ids):
            raise NeedsPynwb
        indexes = [dataset for dataset in datasets.values() if dataset.target is not None]
        index_of = {index.target: index for index in indexes}
        addresses = {dataset.item.address for dataset in datasets.values()}
        if len(index_of) < len(indexes) or not index_of.keys() <= addresses:
            raise NeedsPynwb
        self._columns = {}
        for name in names:
            if name not in datasets:
                raise OSError(f"table '{path}' lacks its column '{name}'")
            levels = [datasets[name]]
            while levels[-1].item.address in index_of:
                levels.append(index_of.pop(levels[-1].item.address))
            self._columns[name] = self._column(levels)
        self.is_scalar = {name: column.is_scalar for name, column in self._columns.items()}

    def _typed_datasets(self, group: StoredObject) -> dict[str, _Dataset]:
        """The datasets that hdmf makes containers of, by name."""
        datasets = {}
        for name, link in group.links().items():
            item = None if link.address is None else group.member(name)
            if item is None:  # hdmf names a linked column after the link's target
                raise NeedsPynwb
            attributes = item.attributes()
            if not item.is_dataset:
                if looks_like_table(attributes):  # a category of an aligned table
                    raise NeedsPynwb
                continue
            check_one_name(item)
            if "neurodata_type" in attributes and "namespace" in attributes:
                datasets[name] = _typed_dataset(item, attributes)
        return datasets

    def _lists_integers(self, dataset: StoredObject) -> bool:
        """Whether the dataset is a vector of integers."""
        dtype, shape = dataset.describe()
        return dtype is not None and dtype.kind in "iu" and len(shape or ()) == 1

    def _column(self, levels: list[_Dataset]) -> _Column:
        """Classify a column by its datasets, which are its values and then its indexes."""
        values, *indexes = levels
        dtype, shape = values.item.describe()
        if dtype is None:
            raise NeedsPynwb
        is_flat = len(shape or ()) == 1 and not indexes
        is_region = values.type == "DynamicTableRegion"
        is_number = dtype.kind in "biufc"
        is_text = h5py.check_string_dtype(dtype) is not None
        is_reference = h5py.check_ref_dtype(dtype) is h5py.Reference
        # The schema of an extension may make dates of a text column.
        is_plain = is_number or (is_text and not self._is_extension) or (is_reference and is_flat)
        has_plain_values = is_plain and bool(shape) and values.type == "VectorData"
        needs_pynwb = not (has_plain_values and all(self._lists_integers(i.item) for i in indexes))
        is_scalar = is_flat and (is_number or is_text) and not is_region
        return _Column([level.item for level in levels], is_scalar, is_region, needs_pynwb)

    def has_column(self, name: str) -> bool:
        if name == "id" or name in self._columns:
            return True
        return self._starts_with_region(name) and self._through_pynwb().has_column(name)

    def spelling_hint(self, name: str) -> str | None:
        return self._through_pynwb().spelling_hint(name) if self._starts_with_region(name) else None

    def _starts_with_region(self, name: str) -> bool:
        """Whether the name leads through a region, as "electrodes.location" does."""
        regions = (region for region, column in self._columns.items() if column.is_region)
        return any(name.startswith(f"{region}.") for region in regions)

    def _through_pynwb(self) -> "PynwbTable":
        """The same table as pynwb builds it."""
        table = self._pynwb_table()
        if table is None:
            raise OSError(f"pynwb does not take '{self._path}' for a table")
        return table

    def read(self, rows: slice | Indices, names: list[str]) -> pd.DataFrame:
        plain = {
            name: [level.array() for level in self._columns[name].levels]
            for name in names
            if name in self._columns and not self._columns[name].needs_pynwb
        }
        outermost = [self._ids, *(levels[-1] for levels in plain.values())]
        if any(len(data) != len(self._ids) for data in outermost):
            raise OSError(f"the columns of table '{self._path}' differ in length")
        ids_reader = reader_of(self._ids)
        if ids_reader:
            axis = axis_of_rows(rows, len(self._ids))
            readers = (reader_of(data) for data in outermost)
            ids_reader.prefetch((reader, axis) for reader in readers if reader)
        ids = self._ids[rows]
        cells: dict[str, object] = {}
        for name in names:
            if name in plain:
                cells[name] = self._read_column(name, plain[name], rows)
            else:
                cells[name] = ids if name == "id" else self._through_pynwb().cells(name, rows)
        if all(name == "id" or (name in plain and self.is_scalar[name]) for name in names):
            return pd.DataFrame(cells, pd.Index(np.asarray(ids, np.int64), name="id"))
        import pynwb  # noqa: F401  # first, as this may be one of several threads

        from fastnwb._tables.frames import from_cells

        return from_cells(ids, cells)

    def _read_column(self, name: str, levels: list[h5py.Dataset], rows: slice | Indices) -> object:
        """The cells of an ordinary column."""
        values, *indexes = levels
        is_text = h5py.check_vlen_dtype(values.dtype) is str
        if indexes:
            return _read_ragged(name, values, indexes, is_text, rows)
        reader = reader_of(values)
        if reader and reader.dtype.hasobject and (references := reader.references()):
            return self._paths_at(references.read(rows))
        return (values.asstr() if is_text else values)[rows]

    def _paths_at(self, addresses: Array) -> Array:
        """The paths of the objects that references point at."""
        distinct, inverse = np.unique(addresses, return_inverse=True)
        paths = [self._paths.at(address) for address in distinct.tolist()]
        if None in paths:
            raise OSError("it has a null reference, or one to an object without a path")
        return np.array([as_text(path) for path in paths], object)[inverse]


def _is_imported(namespace: str | None) -> bool:
    """Whether the program has imported the extension, which it cannot have done without pynwb."""
    if "pynwb" not in sys.modules:
        return False
    import pynwb

    return namespace in pynwb.available_namespaces()


def _read_ragged(
    name: str,
    values: h5py.Dataset,
    indexes: list[h5py.Dataset],
    is_text: bool,
    rows: slice | Indices,
) -> object:
    """The cells of a ragged column, as hdmf's own classes cut them up."""
    import pynwb  # noqa: F401  # first, as this may be one of several threads
    from hdmf.common import VectorData, VectorIndex
    from hdmf.utils import StrDataset

    from fastnwb._plugin.patches import install_patches

    install_patches()
    data = StrDataset(values, None) if is_text else values
    column = VectorData(name=name, description="", data=data)
    for offsets in indexes:
        column = VectorIndex(name=f"{column.name}_index", data=offsets, target=column)
    return column[rows]


def _typed_dataset(item: StoredObject, attributes: Attributes) -> _Dataset:
    """Find a dataset's type and, for an index, its target."""
    type_name, namespace = text_of(attributes, "neurodata_type"), text_of(attributes, "namespace")
    if type_name not in KNOWN_TYPES or namespace not in STANDARD_NAMESPACES:
        if "target" in attributes or "table" in attributes:  # perhaps an index or a region
            raise NeedsPynwb
        return _Dataset(item, None, None)
    if type_name != "VectorIndex":
        return _Dataset(item, type_name, None)
    target = address_in(item.open(), attributes.get("target"))
    if target is None:
        raise NeedsPynwb
    return _Dataset(item, type_name, target)
