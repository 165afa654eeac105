"""Take rows from any array, whoever reads it."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastnwb._arrays.protocols import Indexable, read_from, reader_of
from fastnwb._selection.axes import Array, Axis, Stride, from_runs, requested_indices
from fastnwb._selection.gather import gather
from fastnwb._selection.keys import AxisKey
from fastnwb._settings import settings
from fastnwb._tables.row_keys import Rows, axis_of_rows


def take_rows(
    data: Indexable, rows: Axis, columns: Rows | None = None, exact: bool = False
) -> Array:
    """``data[rows]``, or ``data[rows, columns]``, as a new array."""
    if reader := reader_of(data):
        key = rows.source if isinstance(rows, Stride) else AxisKey(rows, exact)
        return reader.read(key if columns is None else (key, columns))
    if isinstance(data, np.ndarray):
        return _from_memory(data, rows, columns)
    if not rows.count:
        return _from_memory(as_array(data[0:0]), rows, columns)
    # Any other store takes at least slices.
    starts, lengths = (cover := rows.cover(0)).runs()
    spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
    blocks = (as_array(data[a:b]) for a, b in spans)
    values = np.concatenate([b if columns is None else b[:, columns].copy() for b in blocks])
    return values[cover.position_of(requested_indices(rows))]


def _from_memory(data: Array, rows: Axis, columns: Rows | None) -> Array:
    if isinstance(columns, (int, slice)):
        data, columns = data[:, columns], None
    if columns is None and isinstance(rows, Stride):
        return data[rows.source].copy()
    axes: list[Axis] = [rows, *(Stride(0, length) for length in data.shape[1:])]
    if columns is not None:
        axes[1] = axis_of_rows(columns, data.shape[1])
    values = np.empty([axis.count for axis in axes], data.dtype)
    if values.size:
        gather(data, axes, values, settings.costs)
    return values


def as_array(values: Array | list[object]) -> Array:
    return np.fromiter(values, object, len(values)) if isinstance(values, list) else values


def take_each(data: Indexable, spans: Sequence[tuple[int, int]], most: int) -> Iterator[Array]:
    """``data[low:high]`` for each span. A read brings ``most`` rows, or one span that is longer."""
    first = 0
    while first < len(spans):
        last, count = first + 1, spans[first][1] - spans[first][0]
        while last < len(spans) and (count := count + spans[last][1] - spans[last][0]) <= most:
            last += 1
        if last == first + 1:
            yield as_array(read_from(data, slice(*spans[first])))
        else:
            lows, highs = np.array(spans[first:last], np.int64).T
            values, done = take_rows(data, from_runs(lows, highs - lows), exact=True), 0
            for low, high in spans[first:last]:
                yield values[done : (done := done + high - low)]
        first = last
