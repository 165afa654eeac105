"""Choose what to ask storage for: the picks, and those gaps that cost less than a call.

Cut a cover into parts of bounded size, each to be read and then gathered from.

The stretches of a file that hold a cover, for data stored as plain bytes.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from math import prod
from typing import TypeAlias

import numpy as np

from fastnwb._selection.axes import Axis, Cover, Indices, Stride, expand_runs
from fastnwb._selection.grid import bounded_cell, byte_strides


def byte_cover(
    axes: Sequence[Axis], shape: Sequence[int], itemsize: int, max_gap_bytes: int
) -> tuple[Cover, ...]:
    """A cover that is few stretches of a C-ordered array, with no gap over the limit."""
    cover: list[Cover] = []
    unit = itemsize
    for dim in reversed(range(len(axes))):
        spans = axes[dim].cover(max_gap_bytes // unit)
        margin = (shape[dim] - spans.count) * unit
        if dim == 0 or spans.run_count > 1 or margin > max_gap_bytes:
            return (*(axis.cover(0) for axis in axes[:dim]), spans, *cover)
        cover.insert(0, Stride(0, shape[dim]))
        max_gap_bytes -= margin
        unit *= shape[dim]
    return ()


def last_partial_axis(cover: Sequence[Cover], shape: Sequence[int]) -> int:
    """Each run of this axis is one stretch of bytes, as the axes after it are whole."""
    dim = len(cover) - 1
    while dim and cover[dim].count == shape[dim]:
        dim -= 1
    return dim


def count_stretches(cover: Sequence[Cover], shape: Sequence[int]) -> int:
    dim = last_partial_axis(cover, shape)
    return prod(axis.count for axis in cover[:dim]) * cover[dim].run_count


def hyperslab_cover(
    axes: Sequence[Axis],
    chunk_shape: Sequence[int],
    itemsize: int,
    max_gap_bytes: int,
    row_gap_bytes: int,
) -> tuple[Cover, ...]:
    """A cover that is few hyperslabs, and touches no further chunk."""
    cover: list[Cover] = []
    for dim, unit in enumerate(byte_strides(chunk_shape, itemsize)):
        # A gap in a later axis is paid for again in every row.
        rows = prod(axis.count for axis in axes[:dim])
        gap_bytes = min(max_gap_bytes, row_gap_bytes + max_gap_bytes // rows)
        cover.append(axes[dim].cover(min(gap_bytes // unit, chunk_shape[dim] - 1)))
    return tuple(cover)


def chunk_cover(axes: Sequence[Axis], chunks: Sequence[int]) -> tuple[Cover, ...]:
    """A cover that touches no further chunk, and in which no two runs share a chunk."""
    return tuple(axis.cover(n - 1) for axis, n in zip(axes, chunks, strict=True))


def is_exact(axes: Sequence[Axis], cover: Sequence[Cover]) -> bool:
    """Whether the cover, once read, is the result."""
    return all(a.count == c.count and a.ordered for a, c in zip(axes, cover, strict=True))


# What to read, and the picks to make from it once it is in memory.
Stage: TypeAlias = tuple[tuple[Cover, ...], tuple[Axis, ...]]


def split_into_stages(
    axes: Sequence[Axis],
    cover: Sequence[Cover],
    itemsize: int,
    max_bytes: int,
    chunks: Sequence[int] | None = None,
) -> Iterator[Stage]:
    """With ``chunks``, no chunk is shared by two stages, even if that exceeds ``max_bytes``."""
    cell = bounded_cell([axis.count for axis in cover], itemsize, max_bytes, chunks)
    first, *others = map(_sections, axes, cover, cell, chunks or [1] * len(axes))
    columns = list(product(*others))
    for head in first:
        for column in columns:
            sections, picks = zip(head, *column, strict=True)
            if all(part.count for part in picks):
                yield sections, picks


def _sections(axis: Axis, cover: Cover, cell: int, chunk: int) -> Iterator[tuple[Cover, Axis]]:
    packed = axis.packed(cover)
    if cell >= cover.count:
        yield cover, packed
        return
    edges: Sequence[int] = range(0, cover.count, cell)
    if chunk > 1:
        edges = _back_to_chunk_starts(np.asarray(edges), cover, chunk)
    bounds = pairwise([*edges, cover.count])
    for (start, stop), part in zip(bounds, packed.cut(edges), strict=True):
        yield cover.section(start, stop), part


def _back_to_chunk_starts(positions: np.ndarray, cover: Cover, chunk: int) -> list[int]:
    indices = cover.index_at(positions)
    starts, _ = cover.runs()
    run_starts = starts[starts.searchsorted(indices, "right") - 1]
    moved = positions - (indices - np.maximum(indices // chunk * chunk, run_starts))
    return np.unique(moved).tolist()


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
    edges = expand_runs(first_cells, pieces) * cell
    starts = np.maximum(starts.repeat(pieces), edges)
    return starts, np.minimum(stops.repeat(pieces), edges + cell) - starts
