"""Choose what to ask storage for: the picks, and those gaps that cost less than a call."""

from collections.abc import Sequence
from math import prod

from fastnwb._selection.axes import Axis, Cover, Stride
from fastnwb._selection.grid import byte_strides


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
