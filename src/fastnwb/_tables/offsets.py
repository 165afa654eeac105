"""Where the rows of a ragged column start and stop in its target."""

import warnings
import weakref
from typing import Any

import numpy as np
from hdmf.common import VectorIndex

from fastnwb._planning.axes import (
    Array,
    Axis,
    Indices,
    Runs,
    Stride,
    expand,
    from_runs,
    offsets_of,
    requested_indices,
)
from fastnwb._planning.keys import Picked
from fastnwb._storage.dataset import FastDataset

# The NWB schema nests two deep. The limit turns a cycle of indexes into an error.
MAX_RAGGED_DEPTH = 32

_reported: "weakref.WeakSet[Any]" = weakref.WeakSet()


def levels_of(index: Any) -> tuple[list[Any], Any]:
    """The indexes of a ragged column, outermost first, and the column of values."""
    levels: list[Any] = []
    while isinstance(index, VectorIndex):
        if len(levels) == MAX_RAGGED_DEPTH:
            raise RecursionError(
                f"ragged column '{levels[0].name}' is nested more than {MAX_RAGGED_DEPTH} deep, "
                "or its indexes form a cycle"
            )
        levels.append(index)
        index = index.target
    return levels, index


def row_bounds(index: Any, data: Any, row: int) -> tuple[int, int]:
    """The offsets as stored, which a slice treats as stock does even if they are damaged."""
    start, stop = data[row - 1 : row + 1].tolist() if row else (0, int(data[0]))
    if not 0 <= start <= stop <= len(index.target):
        _report_damage(index)
    return start, stop


def bounds(index: Any, data: Any, rows: Axis) -> tuple[Indices, Indices]:
    """The start and the length of each row, in the order asked for, from one read of ``data``."""
    if isinstance(rows, Stride) and rows.step == 1:
        offsets = _signed(data[max(rows.first - 1, 0) : rows.stop])
        if rows.first == 0:
            offsets = np.concatenate((np.zeros(1, np.int64), offsets))
        starts, stops = offsets[:-1], offsets[1:]
    elif isinstance(rows, Runs) and type(data) is FastDataset:
        starts, stops = _bounds_of_runs(data, rows)
    else:
        positions = requested_indices(rows)
        both = positions.repeat(2)
        both[::2] -= positions > 0
        offsets = _signed(data[both])
        starts, stops = offsets[::2] * (positions > 0), offsets[1::2]
    lengths, limit = stops - starts, len(index.target)
    if np.count_nonzero((lengths < 0) | (starts < 0) | (stops > limit)):
        _report_damage(index)
        starts, stops = (np.where(a < 0, a + limit, a).clip(0, limit) for a in (starts, stops))
        lengths = np.maximum(stops - starts, 0)
    return starts, lengths


def _bounds_of_runs(data: FastDataset, rows: Runs) -> tuple[Indices, Indices]:
    order = rows.targets.argsort()
    firsts, counts = rows.starts[order], rows.lengths[order]
    before = (firsts > 0).astype(np.int64)
    offsets = _signed(data[Picked(from_runs(firsts - before, counts + before), exact=True)])
    at = expand(offsets_of(counts + before)[:-1] + before, counts)
    starts = offsets[at - 1]
    starts[rows.targets[order][firsts == 0]] = 0
    return starts, offsets[at]


def _signed(offsets: Array) -> Indices:
    if offsets.dtype.kind == "u" and offsets.itemsize == 8:
        offsets = np.minimum(offsets, np.uint64(2**62))
    return offsets.astype(np.int64, copy=False)


def _report_damage(index: Any) -> None:
    column = levels_of(index)[1]
    if column not in _reported:
        table = getattr(column.parent, "name", None)
        warnings.warn(
            f"the index of ragged column '{column.name}' in table '{table}' is damaged: its "
            "offsets decrease or run past the end of the data, so some rows are cut short or empty",
            stacklevel=2,
        )
        _reported.add(column)
