"""The planner's algorithms, on plain lists of indices."""

from unittest import mock

import numpy as np

from fastnwb._engine.arrays import reading
from fastnwb._engine.planning import hyperslabs
from fastnwb._engine.planning.covers import byte_cover
from fastnwb._engine.selection.axes import from_indices, from_runs, requested_indices
from fastnwb._engine.selection.grid import tiles
from fastnwb._engine.selection.keys import AxisKey


def _axis(indices):
    return from_indices(np.asarray(indices, np.int64))


def indices_in_runs(starts, lengths):
    runs = [np.arange(start, start + length) for start, length in zip(starts, lengths, strict=True)]
    return np.concatenate([np.empty(0, np.int64), *runs])


def key_of_runs(starts, lengths, exact):
    """The key in which tables hand runs of rows to a dataset. ``exact`` forbids gaps."""
    return AxisKey(from_runs(starts, lengths), exact)


def strides_and_runs(indices):
    """The hyperslabs for sorted indices: (first, count, step) and (start, length)."""
    strides, starts, lengths = hyperslabs.decompose(_axis(indices).cover(0))
    strided = [(stride.first, stride.count, stride.step) for stride in strides]
    return strided, list(zip(starts.tolist(), lengths.tolist(), strict=True))


def stride_searches():
    """A spy on the search for a stride, each of which is a pass over the indices."""
    return mock.patch.object(hyperslabs, "_longest_stride", wraps=hyperslabs._longest_stride)


def grouped_reads(indices_by_axis, most_hyperslabs):
    """For each call of HDF5, a group of hyperslabs for each axis."""
    covers = [_axis(indices).cover(0) for indices in indices_by_axis]
    return list(hyperslabs.group_reads(covers, most_hyperslabs))


def gathered_by_tiles(starts, lengths, tile_length, as_runs):
    """The indices of the runs, put together from the tiles that hold them."""
    wanted = indices_in_runs(starts, lengths)
    axis = from_runs(starts, lengths) if as_runs else _axis(wanted)
    assert requested_indices(axis).tolist() == wanted.tolist()
    found = np.full(len(wanted), -1)
    for (edge,), (in_tile,) in tiles([axis], [tile_length]) if len(wanted) else ():
        assert in_tile.count
        found[in_tile.target] = np.arange(edge, edge + tile_length)[in_tile.source]
    return found


def covered(indices_by_axis, shape, max_gap_bytes):
    """A mask of what is read of an array of single bytes."""
    cover = byte_cover([*map(_axis, indices_by_axis)], shape, 1, max_gap_bytes)
    mask = np.zeros(shape, bool)
    mask[np.ix_(*(axis.indices() for axis in cover))] = True
    return mask


def plans_made():
    """A spy on the planner."""
    return mock.patch.object(reading, "plan_read", wraps=reading.plan_read)
