"""Patches for two faults of hdmf that lose the rows of a ragged column.

As it makes a table of a file's columns, hdmf drops the index of a ragged ``EnumData``.

As it adds a row in an HDF5 file, it takes every index for uint8, and fails to widen it once the
column has over 255 elements. It also fails on an empty cell. By then it has written the row's id,
so the columns differ in length, and the file can no longer be opened.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from hdmf.common.table import DynamicTable, EnumData, VectorData, VectorIndex
from hdmf.utils import pystr

from fastnwb._plugin.building import is_building
from fastnwb._storage.hdf5.dataset import FastDataset
from fastnwb._tables.columns import is_fast


def dynamic_table_init(
    original: Callable[..., None], table: DynamicTable, /, *args: Any, **kwargs: Any
) -> None:
    """Keep the index of a ragged ``EnumData``, which hdmf drops as it sorts columns by name."""
    given, names = kwargs.get("columns"), kwargs.get("colnames")
    if isinstance(given, (list, tuple)) and names is not None and len(names):
        targets = (column.target for column in given if isinstance(column, VectorIndex))
        enum = next((target for target in targets if isinstance(target, EnumData)), None)
        if enum is not None and (is_building() or is_fast(enum.data)):
            # Without names, hdmf takes the columns in the order given.
            ordered = _columns_in_order(given, [pystr(name) for name in names])
            kwargs.update(columns=ordered, colnames=None)
    original(table, *args, **kwargs)


def _columns_in_order(columns: Sequence[VectorData], names: Sequence[str]) -> list[VectorData]:
    """List the named columns as a table keeps them, each with its indexes and its elements."""
    by_name = {column.name: column for column in columns}
    index_of = {column.target.name: column for column in columns if isinstance(column, VectorIndex)}
    ordered = []
    for name in names:
        levels = [by_name[name]]
        while levels[0].name in index_of:
            levels.insert(0, index_of.pop(levels[0].name))
        ordered += levels
        if isinstance(levels[-1], EnumData):
            ordered.append(levels[-1].elements)
    return list({column.name: column for column in ordered}.values())


def dynamic_table_add_row(
    original: Callable[..., None], table: DynamicTable, /, *args: Any, **kwargs: Any
) -> None:
    """Refuse a row for which an index has no room, before any of it is written."""
    if isinstance(table.id.data, FastDataset):
        row = (args[0] if args else kwargs.get("data")) or kwargs
        for name in table.colnames:
            if name in row:
                _check_room(DynamicTable.get(table, name), row[name])
    original(table, *args, **kwargs)


def vector_index_add_vector(
    original: Callable[..., None], index: VectorIndex, /, arg: Collection[Any], **kwargs: Any
) -> None:
    """Append a row to a ragged column, and its offset in the dtype that the index has."""
    if not isinstance(index.data, FastDataset):
        original(index, arg, **kwargs)
        return
    _check_room(index, arg)
    if isinstance(index.target, VectorIndex):
        for inner in arg:
            index.target.add_vector(inner)
    elif len(arg):
        index.target.extend(arg, **kwargs)
    index.append(index.data.dtype.type(len(index.target)))


def _check_room(column: VectorData, cell: Any) -> None:
    """Raise unless each stored index of the column can count the elements with this cell's."""
    cells = [cell]
    while isinstance(column, VectorIndex) and isinstance(column.data, FastDataset):
        cells = [element for row in cells for element in row]
        count, dtype = len(column.target) + len(cells), column.data.dtype
        if count > np.iinfo(dtype).max:
            raise ValueError(
                f"cannot add this row, since '{column.name}' is stored as {dtype}, which cannot "
                f"count {count} elements; add the rows to a new table instead"
            )
        column = column.target
