"""Choose what to ask storage for, and cut that into pieces of bounded size.

A *cover* holds the selected indices, and those gaps between them that cost less to read than one
more call would. A *stage* is a piece of a cover that fits one buffer, from which the gather then
takes what was selected. A *range* is a series of consecutive bytes.

For the rows [7, 2, 4, 50], with gaps of up to 2 rows and a buffer of 4:

    cover       rows 2:8 and 50
    stage 1     read rows 2:6, and then         result[[1, 2]] = buffer[[0, 2]]
    stage 2     read rows 6:8 and 50, and then  result[[0, 3]] = buffer[[1, 2]]
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from math import prod
from typing import TypeAlias

import numpy as np

from fastnwb._engine.selection.axes import Axis, Cover, Indices, Stride, expand_runs, offsets_of
from fastnwb._engine.selection.grid import bounded_cell, byte_strides

# The longest gap within a row to read through HDF5, which spends as long on one more piece.
ROW_GAP_BYTES = 256

# What to read into a buffer, and the selection to gather from that buffer.
Stage: TypeAlias = tuple[tuple[Cover, ...], tuple[Axis, ...]]


# ---- Choosing a cover ----


def byte_cover(
    axes: Sequence[Axis], shape: Sequence[int], itemsize: int, max_gap_bytes: int
) -> tuple[Cover, ...]:
    """Choose a cover that is few byte ranges of a C-ordered array, with no gap over the limit.

    From the last axis on, each is read whole for as long as the limit allows.
    """
    whole_axes: list[Cover] = []
    index_bytes = itemsize
    for dim in reversed(range(len(axes))):
        cover = axes[dim].cover(max_gap_bytes // index_bytes)
        # Reading this axis whole adds its margins to every gap of the axes before it.
        margin_bytes = (shape[dim] - cover.count) * index_bytes
        if dim == 0 or cover.run_count > 1 or margin_bytes > max_gap_bytes:
            return (*(axis.cover(0) for axis in axes[:dim]), cover, *whole_axes)
        whole_axes.insert(0, Stride(0, shape[dim]))
        max_gap_bytes -= margin_bytes
        index_bytes *= shape[dim]
    return ()


def hyperslab_cover(
    axes: Sequence[Axis], chunk_shape: Sequence[int], itemsize: int, max_gap_bytes: int
) -> tuple[Cover, ...]:
    """Choose a cover that is few hyperslabs, and touches no more chunks than the selection."""
    cover: list[Cover] = []
    for dim, index_bytes in enumerate(byte_strides(chunk_shape, itemsize)):
        # A gap in a later axis is paid for again in every row.
        rows = prod(axis.count for axis in axes[:dim])
        gap_bytes = min(max_gap_bytes, ROW_GAP_BYTES + max_gap_bytes // rows)
        cover.append(axes[dim].cover(min(gap_bytes // index_bytes, chunk_shape[dim] - 1)))
    return tuple(cover)


def chunk_cover(axes: Sequence[Axis], chunk_shape: Sequence[int]) -> tuple[Cover, ...]:
    """Choose a cover that touches no more chunks than the selection, and each with only one run."""
    return tuple(axis.cover(length - 1) for axis, length in zip(axes, chunk_shape, strict=True))


def is_exact(axes: Sequence[Axis], cover: Sequence[Cover]) -> bool:
    """Tell whether the cover, once read, is the result, so that no gather is needed."""
    return all(a.count == c.count and a.ordered for a, c in zip(axes, cover, strict=True))


# ---- Cutting a cover into stages ----


def split_into_stages(
    axes: Sequence[Axis],
    cover: Sequence[Cover],
    itemsize: int,
    max_bytes: int,
    chunks: Sequence[int] | None = None,
) -> Iterator[Stage]:
    """Cut ``cover`` into stages of at most ``max_bytes``, leaving out those that are all gap.

    Given the shape of the ``chunks``, no two stages share a chunk, even if that makes them larger.
    """
    stage_shape = bounded_cell([axis.count for axis in cover], itemsize, max_bytes, chunks)
    first, *others = map(_split_axis, axes, cover, stage_shape, chunks or [1] * len(axes))
    columns = list(product(*others))
    for rows in first:
        for column in columns:
            stage_cover, stage_axes = zip(rows, *column, strict=True)
            if all(axis.count for axis in stage_axes):
                yield stage_cover, stage_axes


def _split_axis(
    axis: Axis, cover: Cover, stage_length: int, chunk_length: int
) -> Iterator[tuple[Cover, Axis]]:
    packed = axis.packed(cover)
    if stage_length >= cover.count:
        yield cover, packed
        return
    edges: Sequence[int] = range(0, cover.count, stage_length)
    if chunk_length > 1:
        edges = _move_to_chunk_starts(np.asarray(edges), cover, chunk_length)
    bounds = pairwise([*edges, cover.count])
    for (start, stop), piece in zip(bounds, packed.cut(edges), strict=True):
        yield cover.section(start, stop), piece


def _move_to_chunk_starts(positions: Indices, cover: Cover, chunk_length: int) -> list[int]:
    """Move each position in the cover back to the start of its chunk or its run, the nearer one."""
    starts, lengths = cover.runs()
    run_positions = offsets_of(lengths)
    runs = run_positions.searchsorted(positions, "right") - 1
    into_run = positions - run_positions[runs]
    into_chunk = (starts[runs] + into_run) % chunk_length
    return np.unique(positions - np.minimum(into_run, into_chunk)).tolist()


# ---- The bytes of a cover, for data that is stored without filters ----


def count_byte_ranges(axes: Sequence[Axis], shape: Sequence[int]) -> int:
    """Count the ranges of bytes that hold a cover or a selection, and nothing else."""
    dim = _last_partial_dim(axes, shape)
    return prod(axis.count for axis in axes[:dim]) * axes[dim].run_count


def byte_ranges(
    cover: Sequence[Cover], chunk_shape: Sequence[int], itemsize: int, addresses: Indices
) -> tuple[Indices, Indices]:
    """Return the file offset and the size of each byte range of the cover, in C order.

    ``addresses`` has the offset of each chunk. These chunks follow each other along the first axis.
    """
    strides = byte_strides(chunk_shape, itemsize)
    run_dim = _last_partial_dim(cover, chunk_shape)
    starts, lengths = cover[run_dim].runs()
    if run_dim == 0:
        if len(addresses) == 1:
            return starts * strides[0] + addresses[0], lengths * strides[0]
        starts, lengths = split_runs(starts, lengths, chunk_shape[0])
        chunks, rows = np.divmod(starts, chunk_shape[0])
        return addresses[chunks] + rows * strides[0], lengths * strides[0]
    chunks, rows = np.divmod(cover[0].indices(), chunk_shape[0])
    offsets = addresses[chunks] + rows * strides[0]
    for dim in range(1, run_dim):
        offsets = np.add.outer(offsets, cover[dim].indices() * strides[dim]).ravel()
    sizes = np.tile(lengths * strides[run_dim], len(offsets))
    return np.add.outer(offsets, starts * strides[run_dim]).ravel(), sizes


def _last_partial_dim(axes: Sequence[Axis], shape: Sequence[int]) -> int:
    """Find the dimension after which all are read whole. Each of its runs is one byte range."""
    dim = len(axes) - 1
    while dim and isinstance(axes[dim], Stride) and axes[dim].count == shape[dim]:
        dim -= 1
    return dim


def split_runs(starts: Indices, lengths: Indices, cell_length: int) -> tuple[Indices, Indices]:
    """Cut runs at every multiple of ``cell_length``. Return the new starts and lengths."""
    stops = starts + lengths
    first_cells = starts // cell_length
    cuts = (stops - 1) // cell_length - first_cells
    if not np.count_nonzero(cuts):
        return starts, lengths
    piece_counts = cuts + 1
    edges = expand_runs(first_cells, piece_counts) * cell_length
    starts = np.maximum(starts.repeat(piece_counts), edges)
    return starts, np.minimum(stops.repeat(piece_counts), edges + cell_length) - starts
