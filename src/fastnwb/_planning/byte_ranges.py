"""The stretches of a file that hold a cover, for data stored as plain bytes."""

from collections.abc import Sequence

import numpy as np

from fastnwb._planning.covers import last_partial_axis
from fastnwb._selection.axes import Cover, Indices, expand
from fastnwb._selection.grid import byte_strides


def byte_ranges(
    cover: Sequence[Cover], chunk_shape: Sequence[int], itemsize: int, addresses: Indices
) -> tuple[Indices, Indices]:
    """File offsets and sizes, in the C order of the cover.

    The chunks at ``addresses`` lie one after another along the first axis.
    """
    strides = byte_strides(chunk_shape, itemsize)
    depth = last_partial_axis(cover, chunk_shape)
    starts, lengths = cover[depth].runs()
    if depth == 0:
        if len(addresses) == 1:
            return starts * strides[0] + addresses[0], lengths * strides[0]
        starts, lengths = split_runs(starts, lengths, chunk_shape[0])
    chunks, rows = np.divmod(cover[0].indices() if depth else starts, chunk_shape[0])
    offsets = addresses[chunks] + rows * strides[0]
    if depth == 0:
        return offsets, lengths * strides[0]
    for dim in range(1, depth):
        offsets = np.add.outer(offsets, cover[dim].indices() * strides[dim]).ravel()
    sizes = np.tile(lengths * strides[depth], len(offsets))
    return np.add.outer(offsets, starts * strides[depth]).ravel(), sizes


def split_runs(starts: Indices, lengths: Indices, cell: int) -> tuple[Indices, Indices]:
    """Cut runs at every multiple of ``cell``."""
    stops = starts + lengths
    first_cells = starts // cell
    extra = (stops - 1) // cell - first_cells
    if not np.count_nonzero(extra):
        return starts, lengths
    pieces = extra + 1
    edges = expand(first_cells, pieces) * cell
    starts = np.maximum(starts.repeat(pieces), edges)
    return starts, np.minimum(stops.repeat(pieces), edges + cell) - starts
