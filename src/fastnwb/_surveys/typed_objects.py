"""Describe the typed objects of one file, for `read_contents` and ``fastnwb --list``.

No schema is loaded, so a series and a table are known by what they store, whatever their type.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from h5py import h5l

from fastnwb._common.user_warnings import warn_user
from fastnwb._engine.arrays.protocols import Indexable
from fastnwb._storage.hdf5.stored_objects import (
    TYPE_ATTRIBUTES,
    StoredObject,
    as_text,
    check_nwb,
    listed_names,
    looks_like_table,
    single,
    text_of,
)
from fastnwb._storage.locations import ReadOnlyFile
from fastnwb._surveys.listing import ListedFile
from fastnwb._surveys.runner import printable
from fastnwb._surveys.series_times import Extent, prefetch_ends, stop_time_of
from fastnwb._surveys.surveyed_files import open_hdf5_or_store

if TYPE_CHECKING:
    from fastnwb._surveys.store_objects import StoreObject

# The cached schema has no typed objects.
SCHEMA_PREFIX = "specifications/"
# No other attribute of an HDF5 file is read, so none that h5py cannot read does any harm.
ATTRIBUTES = TYPE_ATTRIBUTES | {"nwb_version", "description", "notes", "colnames", "unit", "rate"}
# A series is left out if the link to one of these is broken, as its row would lack their facts.
DESCRIBED_FIELDS = ("data", "starting_time")

Item: TypeAlias = "StoredObject | StoreObject"
ReadExtent: TypeAlias = Callable[[Indexable, str], Extent]


class ObjectRow(NamedTuple):
    """One typed object. The fields are the columns of `read_contents`."""

    type: str
    namespace: str | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    nbytes: int | None = None
    rate: float | None = None
    starting_time: float | None = None
    stop_time: float | None = None
    has_timestamps: bool = False
    unit: str | None = None
    columns: tuple[str, ...] | None = None
    description: str | None = None


@dataclass(frozen=True)
class ListObjects:
    """The `FileTask` that describes the typed objects of a file, in the order of their paths."""

    # Takes timestamps and the path of their series. With None, no timestamp is read.
    read_extent: ReadExtent | None = None

    @contextmanager
    def open(self, file: ListedFile) -> Iterator[Item]:
        with open_hdf5_or_store(file, ["**"], load_namespaces=False) as opened:
            if isinstance(opened, ReadOnlyFile):
                yield opened.root()
            else:
                from fastnwb._surveys.store_objects import StoreObject  # which needs hdmf

                yield StoreObject(opened.read_builder())

    def __call__(self, file: Item, name: str) -> dict[str, ObjectRow]:
        objects = (
            _objects_below(file, name) if isinstance(file, StoredObject) else file.objects_below()
        )
        found = sorted(_rows(file, objects), key=lambda each: each[0].split("/"))
        # A file of NWB 1, or a faulty one that lacks its version, is listed all the same.
        if not (found or _type_of(file) or "nwb_version" in file.links()):
            check_nwb(file.attributes(ATTRIBUTES))
        rows = {path: row for path, row, _ in found}
        if self.read_extent is not None:
            series = {path: item for path, row, item in found if row.has_timestamps}
            for path, extent in _extents(series, self.read_extent):
                rows[path] = rows[path]._replace(**extent._asdict())
        return rows


def _extents(series: Mapping[str, Item], read_extent: ReadExtent) -> Iterator[tuple[str, Extent]]:
    """The extent of each series by its timestamps, which are read once if several share them."""
    arrays: dict[Hashable, Indexable] = {}
    users: dict[Hashable, list[str]] = {}
    for path, item in series.items():
        stored = _dataset(item, "timestamps")
        dtype, shape = stored.describe() if stored else (None, None)
        if stored and shape is not None and dtype is not None and dtype.kind in "iuf":
            users.setdefault(stored.identity, []).append(path)
            arrays[stored.identity] = stored.array()
    prefetch_ends(arrays.values())
    for identity, paths in users.items():
        # An open dataset may hold chunks in memory.
        extent = read_extent(arrays.pop(identity), paths[0])
        yield from ((path, extent) for path in paths)


def _objects_below(root: StoredObject, file_name: str) -> Iterator[tuple[str, StoredObject]]:
    """The objects of an HDF5 file by path, but not at soft links. Warns of broken links."""
    for path, group, name, kind in root.walk():
        is_soft = kind == h5l.TYPE_SOFT
        if is_soft and name not in (*DESCRIBED_FIELDS, "timestamps"):
            continue
        member = group.member(name)
        if member is None:
            import pynwb  # noqa: F401  # first, as this may be one of several threads
            from hdmf.backends.warnings import BrokenLinkWarning

            message = f"{path!r} is left out of {printable(file_name)}: {group.why_broken(name)}"
            warn_user(message, BrokenLinkWarning)
        elif not is_soft:
            yield path, member


def _rows(root: Item, objects: Iterator[tuple[str, Item]]) -> Iterator[tuple[str, ObjectRow, Item]]:
    """Each typed object with its path and its row, once however many links lead to it."""
    seen = {root.identity}
    # A group comes before its members, so its row is known by then.
    columns_of: dict[str, set[str]] = {}
    for path, item in objects:
        parent, _, name = path.rpartition("/")
        # The name alone settles most, which saves reading their headers.
        if parent in columns_of and (name in columns_of[parent] or item.is_dataset):
            continue
        if path.startswith(SCHEMA_PREFIX) or item.identity in seen:
            continue
        if "neurodata_type" in item.attributes(ATTRIBUTES) and (row := _describe(item)):
            seen.add(item.identity)
            if row.columns is not None:
                columns_of[path] = set(row.columns)
            yield path, row, item


def _describe(item: Item) -> ObjectRow | None:
    """The row of an object, or None if a link to one of its `DESCRIBED_FIELDS` is broken."""
    attributes = item.attributes(ATTRIBUTES)
    namespace = text_of(attributes, "namespace")
    row = ObjectRow(_type_of(item) or "", namespace, description=_description(item))
    if item.is_dataset:
        return _with_array(row, item)
    ids = _dataset(item, "id")
    if looks_like_table(attributes) or _type_of(ids) == "ElementIdentifiers":
        columns = _columns(item)
        return row._replace(shape=_table_shape(item, ids, columns), columns=columns)
    if any(name in item.links() and item.member(name) is None for name in DESCRIBED_FIELDS):
        return None
    data, start = _dataset(item, "data"), _dataset(item, "starting_time")
    if start:
        rate = _number(start.attributes(ATTRIBUTES).get("rate"))
        row = row._replace(rate=rate, starting_time=_number(start.single_value()))
    # A collection may hold an object of its own that is named "data".
    if data and (_type_of(data) is None or start or "timestamps" in item.links()):
        row = _with_array(row, data)
    if _has_timestamps(item, has_rate=start is not None):
        return row._replace(has_timestamps=True)
    if start and row.shape and _has_row_for_each_sample(item, row.shape):
        return row._replace(stop_time=stop_time_of(row.starting_time, row.rate, row.shape[0]))
    return row


def _has_timestamps(item: Item, has_rate: bool) -> bool:
    """Whether a group has timestamps, if only behind a broken link. Empty ones yield to a rate."""
    if "timestamps" not in item.links():
        return False
    stored = item.member("timestamps")
    if stored is None:
        return True
    # A collection may hold an object of its own under that name.
    is_own = stored.is_dataset and (_type_of(stored) is None or _dataset(item, "data") is not None)
    return is_own and (not has_rate or all(stored.describe()[1] or (0,)))


def _has_row_for_each_sample(series: Item, shape: tuple[int, ...]) -> bool:
    """False if the data only stands in for frames in other files, or is evidently transposed."""
    if "external_file" in series.links() and not (shape[0] > 1 and all(shape)):
        files = _dataset(series, "external_file")
        return files is not None and 0 in (files.describe()[1] or ())
    regions = (_dataset(series, name) for name in ("electrodes", "rois") if len(shape) == 2)
    return not any(region.describe()[1] == shape[:1] != shape[1:] for region in regions if region)


def _with_array(row: ObjectRow, dataset: Item) -> ObjectRow:
    """The row with the shape, the dtype, the size in memory and the unit of a dataset."""
    dtype, shape = dataset.describe()
    row = row._replace(shape=shape, unit=text_of(dataset.attributes(ATTRIBUTES), "unit"))
    if dtype is None:
        return row
    nbytes = None if shape is None else prod(shape) * dtype.itemsize
    # Chunks that were never written let a dataset claim more than the column's integers can hold.
    nbytes = nbytes if nbytes is not None and nbytes <= np.iinfo(np.int64).max else None
    return row._replace(dtype=str(dtype), nbytes=nbytes)


def _columns(table: Item) -> tuple[str, ...]:
    """The names of the columns. pynwb stores none for a table without rows, and infers them."""
    names = listed_names(table.attributes(ATTRIBUTES))
    if not names:
        links = table.links()
        # As in hdmf, links come last.
        order = sorted(links, key=lambda name: getattr(links[name], "address", 0) is None)
        types = {name: _type_of(_dataset(table, name)) for name in order if name != "id"}
        names = [name for name, kind in types.items() if kind not in (None, "VectorIndex")]
    return tuple(names)


def _table_shape(table: Item, ids: "Item | None", columns: Sequence[str]) -> tuple[int, ...] | None:
    """``(rows,)``. Without ids, hdmf goes by a column, or by its outermost index."""
    dataset = ids
    if ids is None:
        if not columns:  # any subtype may have categories, and so rows
            is_empty = _type_of(table) == "DynamicTable" and "id" not in table.links()
            return (0,) if is_empty else None
        name = columns[0]
        indexes = [n for n in table.links() if _type_of(_dataset(table, n)) == "VectorIndex"]
        broken = [n for n in table.links() if table.member(n) is None]
        while f"{name}_index" in indexes + broken:
            name += "_index"
        # An index with any other name may be this column's too.
        is_certain = all(index.endswith("_index") for index in indexes)
        dataset = _dataset(table, name) if is_certain else None
    shape = dataset.describe()[1] if dataset else None
    return shape[:1] if shape else None


def _description(item: Item) -> str | None:
    """An object's description. Some types store it as a dataset, and ScratchData as "notes"."""
    attributes = item.attributes(ATTRIBUTES)
    if "description" in attributes or item.is_dataset:
        return text_of(attributes, "description" if "description" in attributes else "notes")
    stored = _dataset(item, "description")
    value = single(stored.single_value()) if stored and _type_of(stored) is None else None
    return as_text(value) if isinstance(value, (str, bytes)) else None


def _dataset(group: Item, name: str) -> "Item | None":
    member = group.member(name) if name in group.links() else None
    return member if member and member.is_dataset else None


def _type_of(item: "Item | None") -> str | None:
    return text_of(item.attributes(ATTRIBUTES), "neurodata_type") if item else None


def _number(value: object) -> float | None:
    value = single(value)
    return float(value) if isinstance(value, (int, float, np.integer, np.floating)) else None
