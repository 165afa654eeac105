"""Finds where the rows of a ragged column start and stop among its values.

A ``VectorIndex`` stores, for each row, the offset in its *target* at which the row ends. So a row
starts at the offset before its own, and row 0 starts at 0. With the offsets [2, 2, 5]:

    row 0 is target[0:2], row 1 is empty, and row 2 is target[2:5]

The target may be another index, which is then an *inner* one.

An index is *damaged* if its offsets decrease, lie outside the target, or have a dtype too narrow
to count the target. A row's own two offsets need not show that: stored as uint8, the offsets
[100, 200, 300, 400] wrap around to [100, 200, 44, 144]. So the first read takes the whole index
and checks it. Only a long inner index is checked in part, by `_bounds_from_share`.
"""

from collections.abc import Callable
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from hdmf.common.table import VectorData, VectorIndex

from fastnwb._common.errors import DamagedIndexError
from fastnwb._engine.arrays.protocols import ArrayReader, reader_of
from fastnwb._engine.selection import axes
from fastnwb._engine.selection.axes import Array, Axis, Indices, Points, Runs, Stride
from fastnwb._engine.selection.keys import AxisKey
from fastnwb._tables.columns import key_for, length_of

# The NWB schema nests two deep. The limit turns a cycle of indexes into an error.
MAX_RAGGED_DEPTH = 32
# An index of this length is about a page of the file, and as quick to read as one offset.
SHORT_INDEX_OFFSETS = 1024
# A run of this many offsets is read with its two neighbours, which add at most half to its bytes.
PADDED_RUN_OFFSETS = 4
# An inner offset is suspect if the rows before it are this many times shorter than the average.
SUSPECT_SHORTFALL = 4
# So many rows at the start may well be short or empty by chance.
CHANCE_ROWS = 64

ReadOffsets: TypeAlias = Callable[[slice | Indices | AxisKey], Array]

# For each index that was found sound, the length that its target had then.
_sound_indexes: WeakKeyDictionary[VectorIndex, int] = WeakKeyDictionary()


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


def is_checked(index: VectorIndex) -> bool:
    """Whether the next read of some rows will take only their offsets, and not the whole index."""
    return index in _sound_indexes


def row_bounds(index: VectorIndex, read: ReadOffsets, row: int) -> tuple[int, int]:
    """Return the start and the stop of one row."""
    limit = length_of(index.target)
    stored = _read_checked(index, read, slice(max(row - 1, 0), row + 1), limit).tolist()
    start, stop = stored if row else (0, stored[0])
    if not 0 <= start <= stop <= limit:  # it was written to since its check
        _check(index, np.array(stored), limit)
    return start, stop


def bounds(
    index: VectorIndex, read: ReadOffsets, rows: Axis, is_inner: bool = False
) -> tuple[Indices, Indices]:
    """Return the start and the length of each row, in the order asked for, from one read."""
    limit = length_of(index.target)
    is_share = is_inner and rows.count < len(index) and len(index) > SHORT_INDEX_OFFSETS
    if is_share and not isinstance(rows, Points):
        starts, stops = _bounds_from_share(index, read, rows, limit)
        return starts, stops - starts
    if isinstance(rows, Stride) and rows.step == 1:
        offsets = _read_checked(index, read, slice(max(rows.first - 1, 0), rows.stop), limit)
        offsets = offsets.astype(np.int64, copy=False)
        if rows.first == 0:
            offsets = np.concatenate((np.zeros(1, np.int64), offsets))
        starts, stops = offsets[:-1], offsets[1:]
    else:
        # Read a pair of offsets for each row: [3, 0] needs those at [2, 3, 0, 0].
        positions = axes.requested_indices(rows)
        pairs = positions.repeat(2)
        pairs[::2] = np.maximum(positions - 1, 0)
        offsets = _read_checked(index, read, pairs, limit).astype(np.int64, copy=False)
        starts, stops = np.where(positions, offsets[::2], 0), offsets[1::2]
    lengths = stops - starts
    if np.count_nonzero((lengths < 0) | (starts < 0) | (stops > limit)):  # as in `row_bounds`
        _check(index, read(slice(None)), limit)
    return starts, lengths


def _bounds_from_share(
    index: VectorIndex, read: ReadOffsets, rows: Stride | Runs, limit: int
) -> tuple[Indices, Indices]:
    """Return the starts and the stops of runs of rows, without reading the whole index.

    An inner index such as that of waveforms can be larger than all that a few units have. So the
    check covers only the offsets of these rows, their neighbours, and the last offset. The whole
    index is checked if the last is not the target's length, as after wrapping around. It also is
    if offsets are far too low for their place, as where some are unwritten or count from 0 again.
    """
    firsts, counts = rows.runs()
    length = len(index)
    padding = counts >= PADDED_RUN_OFFSETS
    lows = np.append(np.maximum(firsts - 1 - padding, 0), length - 1)
    highs = np.append(np.minimum(firsts + counts + padding, length), length)
    cover = axes.from_runs(lows, highs - lows).cover(0)
    offsets = read(key_for(cover))
    _check(index, offsets, limit)
    lowest = (axes.expand_runs(*cover.runs()) - CHANCE_ROWS) * (limit / length / SUSPECT_SHORTFALL)
    if offsets[-1] != limit or np.count_nonzero(offsets < lowest):
        _read_checked(index, read, slice(0), limit)
    if isinstance(rows, Runs):
        order = rows.targets.argsort()
        firsts, counts = firsts[order], counts[order]
    # With a 0 in front, which is where row 0 starts, each row's position is that of its start.
    offsets = np.concatenate((np.zeros(1, np.int64), offsets.astype(np.int64)))
    positions = axes.expand_runs(cover.position_of(firsts), counts)
    return offsets[positions], offsets[positions + 1]


def _read_checked(index: VectorIndex, read: ReadOffsets, key: slice | Indices, limit: int) -> Array:
    """Return the offsets at ``key``. Unless the index is known to be sound, check all of it."""
    if _sound_indexes.get(index) == limit:
        return read(key)
    offsets = read(slice(None))
    _check(index, offsets, limit)
    # An index that may be written to is checked at each read, if that costs next to nothing.
    reader = reader_of(index.data)
    if len(offsets) > SHORT_INDEX_OFFSETS or (reader and reader.version_of(0, 1) is not None):
        _sound_indexes[index] = limit
    return offsets[key]


def _check(index: VectorIndex, offsets: Array, limit: int) -> None:
    """Raise if these offsets, which are in stored order, show damage. The target has ``limit``."""
    if not len(offsets):
        return
    decreases = offsets[1:] < offsets[:-1]
    if np.count_nonzero(decreases):
        at = decreases.argmax()
        fault = f"its offsets decrease from {offsets[at]} to {offsets[at + 1]}"
    elif offsets[0] < 0:
        fault = f"it has the negative offset {offsets[0]}"
    elif offsets.item(-1) > limit:
        fault = f"its offset {offsets[-1]} runs past the {limit} elements that it points into"
    elif offsets.dtype.kind in "iu" and limit > np.iinfo(offsets.dtype).max:
        fault = f"{offsets.dtype} cannot count the {limit} elements that it points into"
    else:
        return
    name = levels_of(index)[1].name
    table = "" if index.parent is None else f" in table '{index.parent.name}'"
    raise DamagedIndexError(
        f"the index '{index.name}' of ragged column '{name}'{table} is damaged: {fault}. To read "
        f"the other columns, write table.to_dataframe(exclude={{{name!r}}}), or name them, as in "
        f"table[:, names]. The raw arrays are table[{name!r}].data[:] and "
        f"table[{name!r}].target.data[:], with one more .target for each further level"
    )
