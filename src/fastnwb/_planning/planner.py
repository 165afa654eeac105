"""The cost model: pick the cheapest safe way to read a selection."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from math import prod

from fastnwb._planning.axes import Axis, Cover, Points, Stride
from fastnwb._planning.covers import box_cover, byte_cover, chunk_cover, count_stretches
from fastnwb._planning.hyperslabs import MAX_HYPERSLABS_PER_READ
from fastnwb._planning.layout import Layout, Medium
from fastnwb._planning.tiles import count_tiles, tiles

# A gap is read if it takes less time than the call that it saves.
PREAD_GAP_BYTES = 4 * 2**10
HYPERSLAB_GAP_BYTES = 16 * 2**10
OBJECT_GAP_BYTES = 128  # 16 strings, each of which HDF5 would fetch from its heap
STRIDE_GAP_BYTES = 64
STREAM_GAP_BYTES = 64 * 2**10
# Setting up a map or a staging buffer costs about this many preads.
FEW_READS = 24
# From this length on, a pread straight into the result is as fast as any gather.
LONG_READ_BYTES = 16 * 2**10
# The kernel reads ahead around a fault, so a map pays only if picks are about this close.
DENSE_SPACING_BYTES = 16 * 2**10
# Gathering from one mapped chunk costs about this many preads.
READS_PER_MAPPED_CHUNK = 6
# HDF5 sorts this many selected elements into their chunks in the time of one pread.
ELEMENTS_PER_READ = 32
# A slice of chunks below this size is read faster by HDF5's loop than by Python's.
SMALL_CHUNK_BYTES = 4 * 2**10
# HDF5 maps a union of hyperslabs to N-D chunks element by element, which beats a read for each
# hyperslab only up to this size.
MAX_UNION_ELEMENTS = 64
# HDF5 selects a point in a small fraction of the time of a hyperslab, and copies this many
# bytes of a span in that time.
POINT_RUN_ELEMENTS = 8
POINT_COST_BYTES = 1024


class Way(str, Enum):
    HYPERSLABS = "hyperslabs"
    POINTS = "points"
    SPANS = "spans"
    PREAD = "pread"
    MAP = "map"
    FETCH = "fetch"
    CHUNKS = "chunks"


@dataclass(slots=True)
class Plan:
    way: Way
    axes: tuple[Axis, ...]
    layout: Layout
    # For the ways through HDF5: what it is asked for.
    cover: tuple[Cover, ...] = ()
    # For the ways by offset: the longest gap to read.
    gap_bytes: int = 0


def plan_read(
    axes: tuple[Axis, ...], layout: Layout, max_gap_bytes: int | None = None, exact: bool = False
) -> Plan:
    """Plan to read ``axes``, none of which is empty.

    ``exact`` forgoes gaps where calls are cheap; ``max_gap_bytes`` bounds them everywhere.
    """
    limit = STREAM_GAP_BYTES if max_gap_bytes is None else min(max_gap_bytes, STREAM_GAP_BYTES)
    may_map = layout.mappable and limit >= DENSE_SPACING_BYTES
    if layout.medium is Medium.LOCAL and exact:
        limit = 0
    if layout.addressable:
        if layout.medium is Medium.URL:
            return Plan(Way.FETCH, axes, layout, gap_bytes=limit)
        return _plan_by_offset(axes, layout, limit, may_map)
    streamed = layout.medium is not Medium.LOCAL
    if layout.filtered or (streamed and limit and not layout.row_major):
        return _plan_by_chunk(axes, layout)
    if streamed and not layout.has_objects:
        return _through_hdf5(axes, layout, byte_cover(axes, layout.shape, layout.itemsize, limit))
    return _plan_local_hdf5(axes, layout, limit)


def _plan_by_offset(axes: tuple[Axis, ...], layout: Layout, limit: int, may_map: bool) -> Plan:
    shape, itemsize = layout.piece_shape, layout.itemsize
    if layout.piece_bytes < SMALL_CHUNK_BYTES and not layout.row_major and _all_strides(axes):
        return _plan_local_hdf5(axes, layout, limit)
    # The first column of chunks stands for all of them.
    band = axes if layout.row_major else (axes[0], *next(tiles(axes[1:], shape[1:]))[1])
    reads = _count_exact_reads(band, shape)
    if layout.row_major:
        few_or_long = reads <= FEW_READS or _nbytes(axes, itemsize) >= reads * LONG_READ_BYTES
        if few_or_long and all(axis.ordered for axis in axes):
            return Plan(Way.PREAD, axes, layout)
    if may_map and _is_dense(band, shape, itemsize):
        if not layout.row_major:
            reads = max(reads, axes[0].count)
        pieces = count_tiles(axes[:1], shape[:1])
        if reads >= READS_PER_MAPPED_CHUNK * pieces:
            return Plan(Way.MAP, axes, layout)
    if not layout.row_major:
        # HDF5 reads each chunk whole, but has next to no fixed cost for a column of chunks.
        by_hdf5 = count_tiles(axes[:1], shape[:1]) * (1 + layout.piece_bytes / LONG_READ_BYTES)
        few = _nbytes(band, 1) < ELEMENTS_PER_READ * by_hdf5
        if few and by_hdf5 < axes[0].run_count + 2 * FEW_READS:
            return _plan_local_hdf5(axes, layout, limit)
    return Plan(Way.PREAD, axes, layout, gap_bytes=min(limit, PREAD_GAP_BYTES))


def _count_exact_reads(axes: Sequence[Axis], shape: Sequence[int]) -> int:
    dim = len(axes) - 1
    while dim and isinstance(axes[dim], Stride) and axes[dim].count == shape[dim]:
        dim -= 1
    return prod(axis.count for axis in axes[:dim]) * axes[dim].run_count


def _is_dense(axes: Sequence[Axis], shape: Sequence[int], itemsize: int) -> bool:
    cover = byte_cover(axes, shape, itemsize, PREAD_GAP_BYTES)
    extent = (cover[0].stop - cover[0].first) * prod(shape[1:]) * itemsize
    reach = (count_stretches(cover, shape) - 1) * DENSE_SPACING_BYTES
    return _nbytes(cover, itemsize) + reach >= extent


def _plan_by_chunk(axes: tuple[Axis, ...], layout: Layout) -> Plan:
    chunks = layout.piece_shape
    if layout.decodable:
        return Plan(Way.CHUNKS, axes, layout)
    # HDF5 decodes either way, so going chunk by chunk pays only if the chunks are kept.
    if layout.cache_bytes:
        whole = _all_strides(axes) and 8 * _nbytes(axes, layout.itemsize) > layout.cache_bytes
        if not whole and 2 * count_tiles(axes, chunks) * layout.piece_bytes <= layout.cache_bytes:
            return Plan(Way.CHUNKS, axes, layout)
    # One H5Dread decodes each chunk once, whatever its selection.
    cover = tuple(axis.cover(0) for axis in axes)
    hyperslabs = count_hyperslabs(cover)
    strided = any(isinstance(axis, Stride) and axis.step > 1 for axis in cover)
    in_one_read = hyperslabs <= hyperslabs_per_read(cover, layout) and not strided
    if in_one_read and all(axis.ordered for axis in axes):
        return Plan(Way.HYPERSLABS, axes, layout, cover)
    return _through_hdf5(axes, layout, chunk_cover(axes, chunks))


def _plan_local_hdf5(axes: tuple[Axis, ...], layout: Layout, limit: int) -> Plan:
    gap_bytes = min(limit, OBJECT_GAP_BYTES if layout.has_objects else HYPERSLAB_GAP_BYTES)
    # HDF5 steps through contiguous data about as fast as we could gather.
    if _all_strides(axes) and not (layout.chunks and len(axes) > 1):
        gap_bytes = min(gap_bytes, STRIDE_GAP_BYTES)
    cover = box_cover(axes, layout.piece_shape, layout.itemsize, gap_bytes)
    if len(axes) == 1 and isinstance(axes[0], Points):
        (points,), (spans,) = axes, cover
        short_runs = points.count < POINT_RUN_ELEMENTS * spans.run_count
        if short_runs or spans.count * layout.itemsize > points.count * POINT_COST_BYTES:
            return Plan(Way.POINTS, axes, layout)
    return _through_hdf5(axes, layout, cover)


def _through_hdf5(axes: tuple[Axis, ...], layout: Layout, cover: tuple[Cover, ...]) -> Plan:
    has_gaps = any(
        c.count > (a.count if a.ordered else a.cover(0).count)
        for a, c in zip(axes, cover, strict=True)
    )
    return Plan(Way.SPANS if has_gaps else Way.HYPERSLABS, axes, layout, cover)


def count_hyperslabs(cover: Sequence[Cover]) -> int:
    return prod(1 if isinstance(axis, Stride) else axis.run_count for axis in cover)


def hyperslabs_per_read(cover: Sequence[Cover], layout: Layout) -> int:
    if layout.chunks and len(cover) > 1:
        elements = prod(axis.count for axis in cover)
        if elements > MAX_UNION_ELEMENTS * count_hyperslabs(cover):
            return 1
    return MAX_HYPERSLABS_PER_READ


def _all_strides(axes: Sequence[Axis]) -> bool:
    return all(isinstance(axis, Stride) for axis in axes)


def _nbytes(axes: Sequence[Axis], itemsize: int) -> int:
    return prod(axis.count for axis in axes) * itemsize
