"""Read rows from any array: one that fastnwb adopted, one in memory, or another library's."""

import numpy as np

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.protocols import Indexable, reader_of
from fastnwb._engine.selection import axes
from fastnwb._engine.selection.axes import Array, Axis, Indices, Rows, Stride, axis_of_rows
from fastnwb._engine.selection.gather import gather
from fastnwb._engine.selection.keys import AxisKey
from fastnwb._engine.selection.row_runs import KeptRows


class RowSubset:
    """A view of some rows of an array, as if the other rows were deleted. It copies nothing.

    ``spans`` has a start and a stop for each run of rows that is kept, in ascending order. With
    the spans [[0, 2], [5, 7]], the rows 0, 1, 2, 3 of the view are the stored rows 0, 1, 5, 6.
    """

    def __init__(self, array: Indexable, spans: Indices) -> None:
        self.array = array
        self.kept = KeptRows(spans[:, 0], spans[:, 1] - spans[:, 0])
        self.shape = (self.kept.count, *array.shape[1:])
        self.dtype = array.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: int | slice) -> Array:
        values = take_rows(self, axis_of_rows(key, len(self)), exact=True)
        return values if isinstance(key, slice) else values[0]


def take_rows(
    data: Indexable, rows: Axis, columns: Rows | None = None, exact: bool = False
) -> Array:
    """Return ``data[rows]``, or ``data[rows, columns]``, as a new array.

    ``exact`` forbids fetching rows that were not asked for, as in `AxisKey`.
    """
    if reader := reader_of(data):
        key = rows.source if isinstance(rows, Stride) else AxisKey(rows, exact)
        return reader.read(key if columns is None else (key, columns))
    if isinstance(data, np.ndarray):
        return _from_memory(data, rows, columns)
    if isinstance(data, RowSubset):
        return take_rows(data.array, data.kept.stored(rows), columns, exact)
    if not rows.count:
        return _from_memory(as_array(data[0:0]), rows, columns)
    # An array of any other library takes at least slices.
    cover = rows.cover(0)
    runs = (as_array(data[int(i) : int(i + n)]) for i, n in zip(*cover.runs(), strict=True))
    values = np.concatenate([run if columns is None else run[:, columns].copy() for run in runs])
    return values[cover.position_of(axes.requested_indices(rows))]


def _from_memory(data: Array, rows: Axis, columns: Rows | None) -> Array:
    if isinstance(columns, (int, slice)):
        data = data[:, columns]
        columns = None
    if columns is None and isinstance(rows, Stride):
        return data[rows.source].copy()
    selection: list[Axis] = [rows, *(Stride(0, length) for length in data.shape[1:])]
    if columns is not None:
        selection[1] = axis_of_rows(columns, data.shape[1])
    values = np.empty([axis.count for axis in selection], data.dtype)
    if values.size:
        gather(data, selection, values, settings.costs)
    return values


def as_array(values: Array | list[object]) -> Array:
    """Turn a list, as hdmf gives one for references, into a vector of objects."""
    return np.fromiter(values, object, len(values)) if isinstance(values, list) else values
