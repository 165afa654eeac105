"""What the planner decides.

The one place that decides how a key is read.

`way_for_box` decides for small reads, however they were spelled. `plan_read` takes the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, TypeAlias

from fastnwb._costs import Costs
from fastnwb._planning.chunk_rules import copy_threads, decoding_threads, is_fetched_in_parts
from fastnwb._planning.covers import byte_cover, chunk_cover, hyperslab_cover
from fastnwb._planning.layout import Layout
from fastnwb._selection.axes import Axis, Cover, Indices, Points, Stride
from fastnwb._selection.boxes import Box, IndexList, box_size, count_box_chunks
from fastnwb._selection.grid import count_tiles, tiles
from fastnwb._settings import Settings

# HDF5 sorts this many elements of a stepped or listed box into chunks in the time of a few plans.
BOX_ELEMENTS = 8192
# h5py makes a hyperslab of each index of a list, and this many take as long as a few plans.
H5PY_LISTED_INDICES = 256
# The longest gap that a pread reads across: one page, which a cold cache reads whole anyway.
PREAD_GAP_BYTES = 4 * 2**10
# The longest gap between the steps of a slice to read through HDF5, which skips them cheaply.
STEP_GAP_BYTES = 64
# The longest gap within a row to read through HDF5, which spends as long on one more piece.
ROW_GAP_BYTES = 256
# Gathering from one mapped chunk costs as much as this many preads.
MAPPED_CHUNK_READS = 6
# Keeping the chunks of a shorter scan over an array costs less than one call of zarr.
SHORT_SCAN_BYTES = 256 * 2**10

Way: TypeAlias = Literal[
    "nothing", "hyperslabs", "points", "spans", "pread", "map", "fetch", "chunks"
]


@dataclass(slots=True)
class Plan:
    """The way to read some axes, and what that way needs to know."""

    way: Way
    axes: tuple[Axis, ...]
    layout: Layout
    threads: int = 1
    # For hyperslabs and spans: what the library is asked for, and in how many hyperslabs at once.
    cover: tuple[Cover, ...] = ()
    hyperslabs_per_read: int = 1
    # For points: a row for each. The one axis then says only where they land.
    coordinates: Indices | None = None
    # For pread and fetch: the longest gap to read.
    gap_bytes: int = 0
    # Whether the array to fill is C-contiguous, so that storage can write straight into it.
    into_contiguous: bool = True


def way_for_box(box: Box, layout: Layout, settings: Settings) -> Way | None:
    """The way to read a box without a plan, or None if it is large enough to be worth one."""
    costs, rows = settings.costs, box[0]
    count = 1 if isinstance(rows, int) else len(rows)
    whole_rows = box[1:] == layout.row_extents
    nbytes = count * layout.row_bytes if whole_rows else box_size(box) * layout.itemsize
    if layout.only_slices and nbytes:
        return _way_with_only_slices(box, nbytes, layout, settings)
    if not 0 < nbytes <= costs.box_bytes:
        return None if nbytes else "nothing"
    if settings.direct:
        if layout.cached and (layout.filtered or settings.max_gap_bytes is None):
            chunks = count_box_chunks(box, layout.chunk_shape)
            fits = 2 * chunks * layout.chunk_bytes <= settings.cache_bytes
            return "chunks" if fits and chunks <= costs.box_chunks else None
        if layout.addressable:
            # Whole rows are read, and what is not wanted must take no longer than a call.
            may_trim = settings.max_gap_bytes is None
            lean = whole_rows or (
                may_trim and count * layout.row_bytes - nbytes <= costs.call_bytes
            )
            if layout.row_major and lean and _takes_few_calls(rows, layout, settings):
                return "pread" if layout.medium == "local" else "fetch"
            # HDF5 would fill its buffer anew for each of many far rows.
            far = (
                isinstance(rows, IndexList) and len(rows.span) * layout.row_bytes > costs.box_bytes
            )
            if layout.medium == "url" or (far and count > costs.plan_reads):
                return None
    if layout.medium != "local" and is_fetched_in_parts(layout, costs):
        # Each stretch of bytes is a call, so join close ones.
        span = 1 if isinstance(rows, int) else rows[-1] - rows[0] + 1
        gap_bytes = span * layout.row_bytes - nbytes
        if whole_rows and not gap_bytes and not isinstance(rows, IndexList):
            return "hyperslabs"
        if (
            gap_bytes <= costs.stream_gap_bytes
            and settings.max_gap_bytes is None
            and not layout.has_objects
        ):
            return "spans"
        far_apart = whole_rows and gap_bytes > count * costs.stream_gap_bytes
        if not (far_apart or nbytes == layout.itemsize or layout.has_objects):
            return None
    elif count > costs.plan_reads and count * layout.row_bytes > costs.box_bytes:
        return None
    # HDF5 sorts any selection but a solid block into chunks element by element.
    slow = layout.in_chunks and nbytes > BOX_ELEMENTS * layout.itemsize
    for picks in box:
        if isinstance(picks, IndexList):
            if picks is rows and whole_rows and rows_to_read(picks, layout, settings) is not picks:
                return "spans"
            if slow or not (layout.quick_calls and picks.distinct):
                return None
            return "hyperslabs" if len(picks) <= H5PY_LISTED_INDICES else None
        if slow and type(picks) is range and picks.step > 1:
            return None
    return "hyperslabs"


def _way_with_only_slices(box: Box, nbytes: int, layout: Layout, settings: Settings) -> Way | None:
    """Going chunk by chunk costs a copy, which pays for a box only if the chunks are kept."""
    costs, rows, sliced = settings.costs, box[0], IndexList not in map(type, box)
    # A sweep over an array is seldom followed by another read, so the first leaves no chunks.
    swept_rows = len(rows) * rows.step if sliced and isinstance(rows, range) else 0
    sweeps = 2 * swept_rows > layout.shape[0] and swept_rows * layout.row_bytes > SHORT_SCAN_BYTES
    if sweeps and not layout.read_before:
        return "hyperslabs"
    chunks = count_box_chunks(box, layout.chunk_shape)
    fits = 2 * chunks * layout.chunk_bytes <= settings.cache_bytes
    kept = layout.cached and settings.direct and fits
    if kept and nbytes <= costs.box_bytes and chunks <= costs.box_chunks:
        return "chunks"
    # From a server, our own calls go out together.
    listed = layout.medium == "local" and IndexList not in map(type, box[1:])
    in_one_call = box == layout.extents if kept else sliced or listed
    return "hyperslabs" if in_one_call else None


def rows_to_read(picks: IndexList, layout: Layout, settings: Settings) -> range | IndexList:
    """For the listed rows of a box: all from the first to the last, if they are close."""
    costs, span = settings.costs, picks.span
    close = len(span) * layout.row_bytes <= min(costs.gather_bytes, len(picks) * costs.call_bytes)
    # On average no chunk is skipped; and none at all, where one more would have to be decoded.
    rows = layout.chunk_shape[0]
    skips_no_chunk = len(span) <= rows * (1 if layout.filtered else len(picks))
    may_read_gaps = settings.max_gap_bytes is None and not layout.has_objects
    return span if close and may_read_gaps and skips_no_chunk else picks


def _takes_few_calls(rows: int | range | IndexList, layout: Layout, settings: Settings) -> bool:
    """Whether these rows are few reads by offset. With a step, HDF5 does better."""
    if isinstance(rows, range):
        return rows.step == 1 and len(rows) < settings.costs.plan_reads * layout.chunk_shape[0]
    if isinstance(rows, int) or len(rows) <= settings.costs.plan_reads:
        return True
    span = rows_to_read(rows, layout, settings)
    return span is not rows and _takes_few_calls(span, layout, settings)


def plan_read(axes: tuple[Axis, ...], layout: Layout, settings: Settings, exact: bool) -> Plan:
    """Plan to read ``axes``, none of which is empty. ``exact`` forgoes gaps in local files."""
    costs = settings.costs
    if layout.only_slices:
        touched = count_tiles(axes, layout.chunk_shape)
        return Plan("chunks", axes, layout, decoding_threads(touched, layout, settings))
    gap_bytes = costs.stream_gap_bytes
    if settings.max_gap_bytes is not None:
        gap_bytes = min(gap_bytes, settings.max_gap_bytes)
    may_map = layout.mappable and gap_bytes >= costs.map_spacing_bytes
    streamed = layout.medium != "local"
    # An unwanted string may be of any length, and is fetched from a heap of its own.
    if layout.has_objects:
        return _plan_local_hdf5(axes, layout, 0, costs)
    if exact and not streamed:
        gap_bytes = 0
    if layout.addressable and settings.direct:
        if streamed:
            return Plan("fetch", axes, layout, gap_bytes=gap_bytes)
        return _plan_by_offset(axes, layout, settings, gap_bytes, may_map)
    if layout.filtered or (streamed and gap_bytes and not layout.row_major):
        return _plan_by_chunk(axes, layout, settings)
    if streamed:
        cover = byte_cover(axes, layout.shape, layout.itemsize, gap_bytes)
        return _through_hdf5(axes, layout, cover, costs)
    return _plan_local_hdf5(axes, layout, gap_bytes, costs)


def _plan_by_offset(
    axes: tuple[Axis, ...], layout: Layout, settings: Settings, gap_bytes: int, may_map: bool
) -> Plan:
    costs, shape, itemsize = settings.costs, layout.chunk_shape, layout.itemsize
    if layout.chunk_bytes < costs.tiny_chunk_bytes and not layout.row_major and _all_strides(axes):
        return _plan_local_hdf5(axes, layout, gap_bytes, costs)
    nbytes = _count(axes) * itemsize
    # The first column of chunks stands for all of them.
    column = axes if layout.row_major else (axes[0], *next(tiles(axes[1:], shape[1:]))[1])
    reads = _count_exact_reads(column, shape)
    few_or_long = reads <= costs.plan_reads or nbytes >= reads * costs.call_bytes
    if layout.row_major and few_or_long and all(axis.ordered for axis in axes):
        long = nbytes >= reads * costs.threaded_call_bytes
        return Plan("pread", axes, layout, copy_threads(nbytes * long, layout, settings))

    # One read of a short span takes less than setting up a map.
    span_bytes = (axes[0].stop - axes[0].first) * prod(shape[1:]) * itemsize
    short = gap_bytes and span_bytes <= costs.gather_bytes
    dense = span_bytes <= _count(column) * itemsize + reads * costs.map_spacing_bytes
    if may_map and dense and not short:
        reads = reads if layout.row_major else max(reads, axes[0].count)
        if reads >= MAPPED_CHUNK_READS * count_tiles(axes[:1], shape[:1]):
            # The system works for each page of the span, however little is picked from it.
            return Plan(
                "map", axes, layout, copy_threads(max(nbytes, span_bytes), layout, settings)
            )
    if not layout.row_major:
        # HDF5 reads each chunk whole, but has next to no fixed cost for a column of chunks.
        by_hdf5 = count_tiles(axes[:1], shape[:1]) * (1 + layout.chunk_bytes / costs.call_bytes)
        few = _count(column) < costs.elements_per_read * by_hdf5
        if few and by_hdf5 < axes[0].run_count + 2 * costs.plan_reads:
            return _plan_local_hdf5(axes, layout, gap_bytes, costs)
    return Plan("pread", axes, layout, gap_bytes=min(gap_bytes, PREAD_GAP_BYTES))


def _count_exact_reads(axes: Sequence[Axis], shape: Sequence[int]) -> int:
    """How many stretches of bytes hold the picks and nothing else."""
    dim = len(axes) - 1
    while dim and isinstance(axes[dim], Stride) and axes[dim].count == shape[dim]:
        dim -= 1
    return _count(axes[:dim]) * axes[dim].run_count


def _plan_by_chunk(axes: tuple[Axis, ...], layout: Layout, settings: Settings) -> Plan:
    costs = settings.costs
    if layout.cached and settings.direct:
        touched = count_tiles(axes, layout.chunk_shape)
        # Where HDF5 decodes either way, going chunk by chunk pays only if the chunks are kept.
        whole = _all_strides(axes) and 8 * _count(axes) * layout.itemsize > settings.cache_bytes
        kept = not whole and 2 * touched * layout.chunk_bytes <= settings.cache_bytes
        if layout.decodable or kept:
            return Plan("chunks", axes, layout, decoding_threads(touched, layout, settings))
    # One H5Dread decodes each chunk once, whatever its selection.
    plan = _through_hdf5(axes, layout, tuple(axis.cover(0) for axis in axes), costs)
    stepped = any(isinstance(axis, Stride) and axis.step > 1 for axis in plan.cover)
    in_one_read = _count_hyperslabs(plan.cover) <= plan.hyperslabs_per_read and not stepped
    if in_one_read and all(axis.ordered for axis in axes):
        return plan
    return _through_hdf5(axes, layout, chunk_cover(axes, layout.chunk_shape), costs)


def _plan_local_hdf5(axes: tuple[Axis, ...], layout: Layout, gap_bytes: int, costs: Costs) -> Plan:
    # HDF5 steps through contiguous data about as fast as we could gather.
    steps_well = _all_strides(axes) and not (layout.in_chunks and len(axes) > 1)
    gap_bytes = min(gap_bytes, STEP_GAP_BYTES if steps_well else costs.call_bytes)
    cover = hyperslab_cover(axes, layout.chunk_shape, layout.itemsize, gap_bytes, ROW_GAP_BYTES)
    if len(axes) == 1 and isinstance(points := axes[0], Points) and not layout.virtual:
        short_runs = points.count < costs.points_per_hyperslab * cover[0].run_count
        # One selection of points also has each filtered chunk decoded once.
        if (
            short_runs
            or layout.filtered
            or cover[0].count * layout.itemsize > points.count * costs.point_bytes
        ):
            return Plan("points", axes, layout, coordinates=points.source[:, None])
    return _through_hdf5(axes, layout, cover, costs)


def _through_hdf5(
    axes: tuple[Axis, ...], layout: Layout, cover: tuple[Cover, ...], costs: Costs
) -> Plan:
    has_gaps = any(
        c.count > (a.count if a.ordered else a.cover(0).count)
        for a, c in zip(axes, cover, strict=True)
    )
    # HDF5 maps a union of hyperslabs to N-D chunks element by element.
    large = _count(cover) > costs.elements_per_read * _count_hyperslabs(cover)
    per_read = 1 if layout.in_chunks and len(cover) > 1 and large else costs.hyperslabs_per_read
    way: Way = "spans" if has_gaps else "hyperslabs"
    return Plan(way, axes, layout, cover=cover, hyperslabs_per_read=per_read)


def _count_hyperslabs(cover: Sequence[Cover]) -> int:
    return prod(1 if isinstance(axis, Stride) else axis.run_count for axis in cover)


def _all_strides(axes: Sequence[Axis]) -> bool:
    return all(isinstance(axis, Stride) for axis in axes)


def _count(axes: Sequence[Axis]) -> int:
    return prod(axis.count for axis in axes)
