"""Files and tables that pynwb has built, for whatever a survey does not read by itself."""

from collections.abc import Collection
from itertools import accumulate
from typing import cast

import h5py
import numpy as np
import pandas as pd
from hdmf.backends.io import HDMFIO
from hdmf.build import BuildManager, GroupBuilder
from hdmf.common import DynamicTable, DynamicTableRegion, VectorData, VectorIndex
from hdmf.container import AbstractContainer
from hdmf.query import HDMFDataset
from hdmf.utils import get_data_shape
from pynwb import NWBFile

from fastnwb._engine.arrays.protocols import reader_of
from fastnwb._engine.selection.axes import Array, Indices
from fastnwb._surveys.fields import FIELDS, field_from_containers
from fastnwb._tables import frames
from fastnwb._tables.regions import (
    distinct_rows,
    has_column,
    region_of,
    split_dotted,
    unknown_column_message,
)
from fastnwb._tables.tables import read_columns, reads_to_prefetch


class PynwbFile:
    """A file or a store whose fields and tables come from the containers that ``io`` has read."""

    def __init__(self, io: HDMFIO, nwb: NWBFile) -> None:
        self._manager, self._nwb = io.manager, nwb

    def fields(self, names: Collection[str]) -> dict[str, object]:
        """Fields of the session as pynwb has them, with tuples for lists and None for missing."""
        return {name: field_from_containers(self._nwb, name) for name in names}

    def table(self, path: str) -> "PynwbTable | None":
        """The table at an absolute path, or None if no table is there."""
        return build_table(self._manager, self._manager.get_builder(self._nwb), path)


def typed_group_at(manager: BuildManager, root: GroupBuilder, path: str) -> GroupBuilder | None:
    """The builder of the object at an absolute path, or None if no group with a type is there."""
    group = root
    for name in filter(None, path.split("/")):
        group = group.links[name].builder if name in group.links else group.groups.get(name)
        if not isinstance(group, GroupBuilder):
            return None
    return None if manager.get_builder_dt(group) is None else group


def build_table(manager: BuildManager, root: GroupBuilder, path: str) -> "PynwbTable | None":
    """The table at an absolute path, or None. Only it and what it refers to are constructed."""
    group = typed_group_at(manager, root, path)
    table = None if group is None else manager.construct(group)
    return PynwbTable(table, manager) if isinstance(table, DynamicTable) else None


class PynwbTable:
    """A table that is read through its ``DynamicTable``.

    The columns of an aligned table's categories are named ``category.column``.
    """

    def __init__(self, table: DynamicTable, manager: BuildManager) -> None:
        self._table, self._manager = table, manager
        self._categories: dict[str, DynamicTable] = getattr(table, "category_tables", {})
        # If the table was built without some faulty objects: the error that it gives with them.
        self.fault: Exception | None = None
        self._paths_by_id: dict[int, str] = {}
        # Each column, and whether it has one number, boolean or text for each row.
        self.is_scalar = {name: _is_scalar(table, name) for name in table.colnames}
        for category, inner in self._categories.items():
            for name in inner.colnames:
                self.is_scalar.setdefault(f"{category}.{name}", _is_scalar(inner, name))

    def has_column(self, name: str) -> bool:
        """Whether `read` takes the name, which may also be "id" or follow a region."""
        self._check_not_affected(name)
        return has_column(*self._locate(name))

    def _check_not_affected(self, name: str) -> None:
        """Raise the `fault` if a column is gone, or consists of rows that may have lost some."""
        is_of_session = name in (*FIELDS, "file") and name not in self.is_scalar
        if self.fault is not None and not is_of_session:
            table, inner = self._locate(name)
            while dotted := split_dotted(table, inner):
                table, inner = cast(DynamicTableRegion, region_of(dotted[0])).table, dotted[1]
            if (
                not has_column(table, inner)
                or region_of(DynamicTable.get(table, inner)) is not None
            ):
                raise self.fault

    def spelling_hint(self, name: str) -> str | None:
        """For an unknown name that leads into a region, the columns of the table there."""
        table, inner = self._locate(name)
        head = inner.partition(".")[0]
        leads_on = head in table.colnames and region_of(DynamicTable.get(table, head)) is not None
        return unknown_column_message(table, inner) if leads_on else None

    def _locate(self, name: str) -> tuple[DynamicTable, str]:
        """The table or category that a name belongs to, and the name there."""
        if not has_column(self._table, name):
            for category, table in self._categories.items():
                inner = name.removeprefix(f"{category}.")
                if inner not in (name, "id"):
                    return table, inner
        return self._table, name

    def read(self, rows: slice | Indices, names: list[str]) -> pd.DataFrame:
        """Those cells as a frame that outlives the file, with paths in place of references."""
        reader = reader_of(self._table.id.data)
        if reader:
            reader.prefetch(reads_to_prefetch(self._table, rows, names))
        ids = np.asarray(self._table.id[rows])
        cells = {name: ids if name == "id" else self.cells(name, rows) for name in names}
        return frames.from_cells(ids, cells)

    def cells(self, name: str, rows: slice | Indices) -> object:
        """The values of one column, as `read` puts them into its frame."""
        self._check_not_affected(name)
        table, inner = self._locate(name)
        column = DynamicTable.get(table, inner) if inner in table.colnames else None
        region_rows = self._region_rows(column, rows)
        if region_rows is not None:
            return region_rows
        values = read_columns(table, rows, [inner], df=True, index=False)[inner]
        if values.empty and values.dtype.kind == "f" and not self.is_scalar.get(name, True):
            return values.to_numpy(object)  # pandas takes an empty list for one of floats
        return self._with_paths(values.to_numpy()) if values.dtype == object else values.array

    def _region_rows(
        self, column: VectorData | None, rows: slice | Indices
    ) -> list[pd.DataFrame] | None:
        """A frame for each row of a flat or ragged region. None for any other column.

        The paths go into the target's frame before it is cut up, which saves a pass for each row.
        """
        region = column.target if isinstance(column, VectorIndex) else column
        if column is None or not isinstance(region, DynamicTableRegion):
            return None
        numbers = [np.atleast_1d(cell) for cell in column.get(rows, index=True, df=False)]
        offsets = [0, *accumulate(map(len, numbers))]
        if not offsets[-1]:
            return None
        distinct, inverse = distinct_rows(region, np.concatenate(numbers))
        target = region.table.get(distinct, df=True, index=False)
        joined = self._frame_with_paths(target).iloc[inverse]
        return frames.slices(joined, offsets[:-1], offsets[1:])

    def _with_paths(self, value: object) -> object:
        """The value with a path in place of each container, which would keep the file alive."""
        if isinstance(value, (np.ndarray, np.void)):
            return self._array_with_paths(np.array(value))[()] if value.dtype.hasobject else value
        if isinstance(value, (list, tuple)):
            items = [self._with_paths(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, pd.DataFrame):
            return self._frame_with_paths(value)
        if isinstance(value, AbstractContainer):
            if id(value) not in self._paths_by_id:
                path = self._manager.get_builder(value).path
                self._paths_by_id[id(value)] = path.removeprefix("root") or "/"
            return self._paths_by_id[id(value)]
        return value

    def _array_with_paths(self, values: Array) -> Array:
        """`_with_paths` for an array of objects. A structured array is changed in place."""
        if values.dtype.names is not None:
            for field in values.dtype.names:
                if values.dtype[field].hasobject:
                    values[field] = self._array_with_paths(values[field])
            return values
        if pd.api.types.infer_dtype(values.ravel(), skipna=False) in ("string", "bytes"):
            return values
        cells = np.fromiter(map(self._with_paths, values.flat), object, values.size)
        return cells.reshape(values.shape)

    def _frame_with_paths(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A copy of the frame, with a path in place of each container."""
        frame = frame.copy()
        for position, dtype in enumerate(frame.dtypes):
            if dtype == np.dtype(object):
                frame.isetitem(position, self._array_with_paths(frame.iloc[:, position].to_numpy()))
        return frame


def _is_scalar(table: DynamicTable, name: str) -> bool:
    """Whether the column has one number, boolean or text for each row."""
    column = DynamicTable.get(table, name)
    is_indirect = isinstance(column, (VectorIndex, DynamicTableRegion))
    if is_indirect or isinstance(column.data, HDMFDataset):
        return False
    # hdmf does not wrap a dataset of references that has no elements.
    dtype = np.dtype(getattr(column.data, "dtype", object))
    is_plain = dtype.names is None and h5py.check_ref_dtype(dtype) is None
    return is_plain and len(get_data_shape(column.data)) == 1
