"""Patches that let ``add_row`` extend a ragged column in an HDF5 file without ruining its table.

hdmf takes every stored index for uint8, and fails to widen it once the column has over 255
elements. It also fails on an empty row. By then it has written the row's id, so the columns differ
in length, and the file can no longer be opened.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from hdmf.common.table import DynamicTable, VectorData, VectorIndex

from fastnwb._hdf5.dataset import FastDataset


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
