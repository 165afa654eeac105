"""Finds where the rows of a ragged column start and stop among its values.

A ``VectorIndex`` stores, for each row, the offset in its *target* at which the row ends. So a row
starts at the offset before its own, and row 0 starts at 0. With the offsets [2, 2, 5]:

    row 0 is target[0:2], row 1 is empty, and row 2 is target[2:5]

The target may be another index. An index is *damaged* if its offsets decrease or lie outside the
target. Its rows are then what Python's slices give, as in stock, with one warning for the column.
"""

import warnings
import weakref
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from hdmf.common.table import VectorData, VectorIndex

from fastnwb._arrays.protocols import ArrayReader, reader_of
from fastnwb._selection import axes
from fastnwb._selection.axes import Array, Axis, Indices, Runs, Stride
from fastnwb._selection.keys import AxisKey

# The NWB schema nests two deep. The limit turns a cycle of indexes into an error.
MAX_RAGGED_DEPTH = 32

ReadOffsets: TypeAlias = Callable[[slice | Indices | AxisKey], Array]

_warned_columns: "weakref.WeakSet[VectorData]" = weakref.WeakSet()


def offsets_reader(index: VectorIndex) -> ArrayReader | None:
    """Return the reader of the offsets, or None unless they are an adopted list of integers."""
    reader = reader_of(index.data)
    return reader if reader and reader.dtype.kind in "iu" and len(reader.shape) == 1 else None


def levels_of(index: VectorIndex) -> tuple[list[VectorIndex], VectorData]:
    """Return the indexes of a ragged column, outermost first, and its column of values."""
    levels: list[VectorIndex] = []
    column: VectorData = index
    while isinstance(column, VectorIndex):
        if len(levels) == MAX_RAGGED_DEPTH:
            raise RecursionError(
                f"ragged column '{index.name}' is nested more than {MAX_RAGGED_DEPTH} deep, "
                "or its indexes form a cycle"
            )
        levels.append(column)
        column = column.target
    return levels, column


def row_bounds(index: VectorIndex, read: ReadOffsets, row: int) -> tuple[int, int]:
    """Return the start and stop of one row as they are stored, even if they are damaged."""
    stored = read(slice(max(row - 1, 0), row + 1)).tolist()
    start, stop = stored if row else (0, stored[0])
    if not 0 <= start <= stop <= len(index.target):
        warn_of_damage(index)
    return start, stop


def bounds(index: VectorIndex, read: ReadOffsets, rows: Axis) -> tuple[Indices, Indices]:
    """Return the start and the length of each row, in the order asked for, from one read."""
    starts, lengths, is_damaged = bounds_and_damage(index, read, rows)
    if is_damaged:
        warn_of_damage(index)
    return starts, lengths


def bounds_and_damage(
    index: VectorIndex, read: ReadOffsets, rows: Axis
) -> tuple[Indices, Indices, bool]:
    """Return what `bounds` does, and in place of its warning whether these rows are damaged."""
    if isinstance(rows, Stride) and rows.step == 1:
        offsets = _as_int64(read(slice(max(rows.first - 1, 0), rows.stop)))
        if rows.first == 0:
            offsets = np.concatenate((np.zeros(1, np.int64), offsets))
        starts, stops = offsets[:-1], offsets[1:]
    elif isinstance(rows, Runs):
        starts, stops = _bounds_of_runs(read, rows)
    else:
        # Read a pair of offsets for each row: [3, 0] needs those at [2, 3, 0, 0].
        positions = axes.requested_indices(rows)
        pairs = positions.repeat(2)
        pairs[::2] = np.maximum(positions - 1, 0)
        offsets = _as_int64(read(pairs))
        starts, stops = np.where(positions, offsets[::2], 0), offsets[1::2]
    lengths = stops - starts
    limit = len(index.target)
    is_damaged = bool(np.count_nonzero((lengths < 0) | (starts < 0) | (stops > limit)))
    if is_damaged:
        # As in a slice, a negative offset counts from the end, and all are clipped.
        starts, stops = (np.where(a < 0, a + limit, a).clip(0, limit) for a in (starts, stops))
        lengths = np.maximum(stops - starts, 0)
    return starts, lengths, is_damaged


def _bounds_of_runs(read: ReadOffsets, rows: Runs) -> tuple[Indices, Indices]:
    """Return the starts and stops of runs of consecutive rows.

    Each run is read with one extra offset before it, unless it starts at row 0.
    """
    order = rows.targets.argsort()
    firsts, counts = rows.starts[order], rows.lengths[order]
    extra = np.minimum(firsts, 1)
    offsets = _as_int64(read(AxisKey(axes.from_runs(firsts - extra, counts + extra), exact=True)))
    stop_positions = axes.expand_runs(axes.offsets_of(counts + extra)[:-1] + extra, counts)
    starts = offsets[stop_positions - 1]
    starts[rows.targets[order][firsts == 0]] = 0
    return starts, offsets[stop_positions]


def _as_int64(offsets: Array) -> Indices:
    if offsets.dtype.kind == "u" and offsets.itemsize == 8:
        # A huge offset must stay past the end, and not turn negative.
        offsets = np.minimum(offsets, np.uint64(2**62))
    return offsets.astype(np.int64, copy=False)


def warn_of_damage(index: VectorIndex) -> None:
    """Warn once for each column, whichever of its indexes is damaged."""
    column = levels_of(index)[1]
    if column not in _warned_columns:
        table = getattr(column.parent, "name", None)
        warnings.warn(
            f"the index of ragged column '{column.name}' in table '{table}' is damaged: its "
            "offsets decrease or run past the end of the data, so some rows are cut short or empty",
            stacklevel=2,
        )
        _warned_columns.add(column)
