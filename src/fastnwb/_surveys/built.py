"""The columns of a table that pynwb has built."""

from typing import Any

import numpy as np
import pandas as pd
from hdmf.build import BuildManager
from hdmf.common import DynamicTable, DynamicTableRegion, VectorData, VectorIndex
from hdmf.container import AbstractContainer
from hdmf.query import HDMFDataset
from hdmf.utils import get_data_shape

from fastnwb._arrays.protocols import Values, reader_of
from fastnwb._selection.axes import Array, Indices
from fastnwb._tables import frames
from fastnwb._tables.dotted import has_column
from fastnwb._tables.tables import first_reads


class BuiltTable:
    def __init__(self, table: DynamicTable, manager: BuildManager) -> None:
        self.table, self._manager = table, manager
        self._paths: dict[int, str] = {}
        self._categories: dict[str, DynamicTable] = getattr(table, "category_tables", {})

    @property
    def is_scalar(self) -> dict[str, bool]:
        owners = [("", self.table), *((f"{n}.", t) for n, t in self._categories.items())]
        found: dict[str, bool] = {}
        for prefix, table in owners:
            for name in table.colnames:
                found.setdefault(prefix + name, _is_scalar(DynamicTable.get(table, name)))
        return found

    def has(self, name: str) -> bool:
        return has_column(*self._owner(name))

    def read(self, rows: slice | Indices, names: list[str]) -> pd.DataFrame:
        if reader := reader_of(self.table.id.data):
            reader.prefetch(first_reads(self.table, rows, names))
        ids = np.asarray(self.table.id[rows])
        return frames.from_cells(ids, {n: ids if n == "id" else self.cells(n, rows) for n in names})

    def cells(self, name: str, rows: slice | Indices) -> object:
        table, inner = self._owner(name)
        values = DynamicTable.get(table, (rows, [inner]), index=False)[inner]
        if values.empty and values.dtype.kind == "f" and not self.is_scalar.get(name, True):
            return values.to_numpy(object)  # pandas takes an empty list for one of floats
        return self._detached(values.to_numpy()) if values.dtype.kind in "OV" else values.array

    def _owner(self, name: str) -> tuple[DynamicTable, str]:
        """The table or its category, and the name there."""
        if not has_column(self.table, name):
            for category, table in self._categories.items():
                inner = name.removeprefix(f"{category}.")
                if inner not in (name, "id") and has_column(table, inner):
                    return table, inner
        return self.table, name

    def _detached(self, value: Values) -> Values:
        """With a path in place of each container, which would hold the file."""
        if isinstance(value, AbstractContainer):
            if id(value) not in self._paths:
                self._paths[id(value)] = self._manager.get_builder(value).path
            return self._paths[id(value)].removeprefix("root") or "/"
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple)(map(self._detached, value))
        if isinstance(value, pd.DataFrame):
            value = value.copy()
            for i in np.flatnonzero(value.dtypes == object).tolist():  # noqa: E721
                value.isetitem(i, self._detached(value.iloc[:, i].to_numpy()))
        elif isinstance(value, (np.ndarray, np.void)) and value.dtype.hasobject:
            return self._detached_array(np.array(value))[()]
        return value

    def _detached_array(self, values: Array) -> Array:
        for field in values.dtype.names or ():
            if values.dtype[field].hasobject:
                values[field] = self._detached_array(values[field])
        if values.dtype.names is not None:
            return values
        return np.fromiter(map(self._detached, values.flat), object, values.size).reshape(
            values.shape
        )


def _is_scalar(column: VectorData) -> bool:
    data: Any = column.data
    if isinstance(column, (VectorIndex, DynamicTableRegion)) or isinstance(data, HDMFDataset):
        return False
    return len(get_data_shape(data)) == 1 and not getattr(
        getattr(data, "dtype", None), "names", None
    )
