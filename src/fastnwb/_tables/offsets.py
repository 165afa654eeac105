"""Where the rows of a ragged column start and stop in its target."""

import warnings
import weakref
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from hdmf.common import VectorData, VectorIndex

from fastnwb._arrays.protocols import ArrayReader, reader_of
from fastnwb._selection.axes import (
    Array,
    Axis,
    Indices,
    Runs,
    Stride,
    expand_runs,
    from_runs,
    offsets_of,
    requested_indices,
)
from fastnwb._selection.keys import AxisKey

# The NWB schema nests two deep. The limit turns a cycle of indexes into an error.
MAX_RAGGED_DEPTH = 32

ReadOffsets: TypeAlias = Callable[[slice | Indices | AxisKey], Array]

_reported: "weakref.WeakSet[VectorData]" = weakref.WeakSet()


def offsets_reader(index: VectorIndex) -> ArrayReader | None:
    """The reader of the offsets, if they are a list of integers in a file that fastnwb opened."""
    reader = reader_of(index.data)
    return reader if reader and reader.dtype.kind in "iu" and len(reader.shape) == 1 else None


def levels_of(index: VectorIndex) -> tuple[list[VectorIndex], VectorData]:
    """The indexes of a ragged column, outermost first, and the column of values."""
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
    """The offsets as stored, which a slice treats as stock does even if they are damaged."""
    start, stop = [0, *read(slice(max(row - 1, 0), row + 1)).tolist()][-2:]
    if not 0 <= start <= stop <= len(index.target):
        report_damage(index)
    return start, stop


def bounds(index: VectorIndex, read: ReadOffsets, rows: Axis) -> tuple[Indices, Indices]:
    """The start and the length of each row, in the order asked for, from one read."""
    starts, lengths, damaged = bounds_and_damage(index, read, rows)
    if damaged:
        report_damage(index)
    return starts, lengths


def bounds_and_damage(
    index: VectorIndex, read: ReadOffsets, rows: Axis
) -> tuple[Indices, Indices, bool]:
    if isinstance(rows, Stride) and rows.step == 1:
        offsets = _signed(read(slice(max(rows.first - 1, 0), rows.stop)))
        if rows.first == 0:
            offsets = np.concatenate((np.zeros(1, np.int64), offsets))
        starts, stops = offsets[:-1], offsets[1:]
    elif isinstance(rows, Runs):
        starts, stops = _bounds_of_runs(read, rows)
    else:
        positions = requested_indices(rows)
        both = positions.repeat(2)
        both[::2] -= positions > 0
        offsets = _signed(read(both))
        starts, stops = offsets[::2] * (positions > 0), offsets[1::2]
    lengths, limit = stops - starts, len(index.target)
    damaged = bool(np.count_nonzero((lengths < 0) | (starts < 0) | (stops > limit)))
    if damaged:
        starts, stops = (np.where(a < 0, a + limit, a).clip(0, limit) for a in (starts, stops))
        lengths = np.maximum(stops - starts, 0)
    return starts, lengths, damaged


def _bounds_of_runs(read: ReadOffsets, rows: Runs) -> tuple[Indices, Indices]:
    """Each run of rows needs the offset before it too, unless it starts at row 0."""
    order = rows.targets.argsort()
    firsts, counts = rows.starts[order], rows.lengths[order]
    before = (firsts > 0).astype(np.int64)
    offsets = _signed(read(AxisKey(from_runs(firsts - before, counts + before), exact=True)))
    at = expand_runs(offsets_of(counts + before)[:-1] + before, counts)
    starts = offsets[at - 1]
    starts[rows.targets[order][firsts == 0]] = 0
    return starts, offsets[at]


def _signed(offsets: Array) -> Indices:
    if offsets.dtype.kind == "u" and offsets.itemsize == 8:
        offsets = np.minimum(offsets, np.uint64(2**62))
    return offsets.astype(np.int64, copy=False)


def report_damage(index: VectorIndex) -> None:
    column = levels_of(index)[1]
    if column not in _reported:
        table = getattr(column.parent, "name", None)
        warnings.warn(
            f"the index of ragged column '{column.name}' in table '{table}' is damaged: its "
            "offsets decrease or run past the end of the data, so some rows are cut short or empty",
            stacklevel=2,
        )
        _reported.add(column)
