"""The planner, which alone decides how a key is read.

A *way* is one method of reading. `way_for_box` names the way for a small box, which takes less
time to read than a plan takes to make. Any other key gets a `Plan` from `plan_read`.

For example, take a contiguous float64 array of shape (1_000_000, 8) in a local file:

    key               decided by     way          why
    1000:1300         way_for_box    pread        the rows are one range of bytes
    1000:1300:2       way_for_box    hyperslabs   HDF5 skips rows in one call
    [900_000, 7, 50]  plan_read      pread        no box, and its rows are far apart
    ::10              plan_read      pread        too large for a box; its close rows are swept

If the file is open for writing, then only HDF5 may read it. The rows [7, 3, 900_000] then get the
way "spans", with a cover of the rows 3:8 and 900_000, since the short gap costs less than one more
hyperslab. The gather takes the three rows from those six, in the order of the key.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, TypeAlias

from fastnwb._common.costs import KIB, Costs
from fastnwb._common.settings import Settings
from fastnwb._engine.planning.chunk_rules import (
    copy_threads,
    decoding_threads,
    is_fetched_in_parts,
    shares_chunks_with_loop,
)
from fastnwb._engine.planning.covers import (
    byte_cover,
    chunk_cover,
    count_byte_ranges,
    hyperslab_cover,
)
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.selection.axes import Axis, Cover, Indices, Points, Stride
from fastnwb._engine.selection.boxes import Box, IndexList, box_size, count_box_chunks
from fastnwb._engine.selection.grid import count_tiles, tiles

# ---- Boxes ----
# HDF5 sorts this many elements of a stepped or listed box into chunks in the time of a few plans.
BOX_ELEMENTS = 8192
# h5py makes a hyperslab of each index of a list, and this many take as long as a few plans.
H5PY_LISTED_INDICES = 256
# Up to this size, caching the chunks of a scan over a Zarr array costs less than one call of zarr.
SHORT_SCAN_BYTES = 256 * KIB

# ---- Plans ----
# The longest gap that a pread reads across: one page, which a cold cache reads whole anyway.
PREAD_GAP_BYTES = 4 * KIB
# The longest gap between the indices of a slice to read through HDF5, which skips them cheaply.
SLICE_GAP_BYTES = 64
# A sweep goes across gaps up to this length, so that as a rule each buffer is one read.
SWEPT_GAP_BYTES = 256 * KIB
# Up to this many runs of a ragged column are read without their gaps, in about a millisecond.
EXACT_RUNS = 1024
# Sweeping one chunk costs as much as this many preads.
SWEPT_CHUNK_READS = 6

# nothing      The result is empty.
# hyperslabs   HDF5 or zarr reads exactly the selection.
# points       HDF5 reads a list of single elements.
# spans        HDF5 reads the selection and some gaps, and the gather leaves the gaps out.
# pread        fastnwb reads bytes of a local file by their offset.
# fetch        fastnwb requests byte ranges of a URL.
# chunks       fastnwb gathers from whole decoded chunks, which it may cache.
# heaps        fastnwb cuts the strings of a long column out of HDF5's heaps.
Way: TypeAlias = Literal[
    "nothing", "hyperslabs", "points", "spans", "pread", "fetch", "chunks", "heaps"
]


@dataclass(slots=True)
class Plan:
    """The way to read one batch of a key, and what that way needs to know."""

    way: Way
    # What is selected, and where it lands in the result.
    axes: tuple[Axis, ...]
    # The layout that the plan was made for.
    layout: Layout
    # How many threads may share the work.
    threads: int = 1
    # For "hyperslabs" and "spans": what HDF5 is asked for, and the most hyperslabs in one call.
    cover: tuple[Cover, ...] = ()
    hyperslabs_per_read: int = 1
    # For "points": a row of coordinates for each. The one axis then says only where they land.
    coordinates: Indices | None = None
    # For "pread" and "fetch": the longest gap to read across.
    gap_bytes: int = 0
    # Whether the array to fill is C-contiguous, so that storage can write straight into it.
    into_contiguous: bool = True
    # For "chunks": the axis along which other batches of the same key follow this one, if any do.
    batched_dim: int | None = None


def way_for_box(box: Box, layout: Layout, settings: Settings) -> Way | None:
    """Choose the way to read a box without a plan. Return None if the box is worth a plan.

    Every small read comes through here, so the rules for the commonest ones, from the cache and by
    offset, stand in this function. A call of their own would be a noticeable part of such a read.
    """
    costs = settings.costs
    rows = box[0]
    row_count = 1 if isinstance(rows, int) else len(rows)
    rows_bytes = row_count * layout.row_bytes
    has_whole_rows = box[1:] == layout.row_extents
    nbytes = rows_bytes if has_whole_rows else box_size(box) * layout.itemsize
    if layout.is_zarr and nbytes:
        return _way_for_zarr_box(box, nbytes, layout, settings)
    if not 0 < nbytes <= costs.box_bytes:
        return None if nbytes else "nothing"

    may_read_gaps = settings.max_gap_bytes is None
    if layout.cached and settings.direct and (layout.filtered or may_read_gaps):
        chunks = count_box_chunks(box, layout.chunk_shape)
        fits_half_the_cache = 2 * chunks * layout.chunk_bytes <= settings.cache_bytes
        return "chunks" if fits_half_the_cache and chunks <= costs.box_chunks else None

    if layout.addressable and settings.direct:
        # This way reads whole rows, so their unwanted bytes must take no longer than a call.
        is_lean = has_whole_rows or (may_read_gaps and rows_bytes - nbytes <= costs.call_bytes)
        is_short_run = row_count <= costs.plan_reads and (type(rows) is not range or rows.step == 1)
        if (
            layout.row_major
            and is_lean
            and (is_short_run or _takes_few_calls(rows, layout, settings))
        ):
            return "pread" if layout.medium == "local" else "fetch"
        # A plan sends its requests together. And HDF5 would fill its buffer anew for each far row.
        is_far = isinstance(rows, IndexList) and len(rows.span) * layout.row_bytes > costs.box_bytes
        if layout.medium == "url" or (is_far and row_count > costs.plan_reads):
            return None

    if layout.has_heap_text and row_count >= costs.bulk_strings:
        return None
    if layout.medium != "local" and is_fetched_in_parts(layout, costs):
        return _way_for_streamed_box(box, row_count, nbytes, layout, settings)
    cuts_many_rows = row_count > costs.plan_reads and rows_bytes > costs.box_bytes
    return None if cuts_many_rows else _way_for_hdf5_box(box, nbytes, layout, settings)


def _way_for_streamed_box(
    box: Box, row_count: int, nbytes: int, layout: Layout, settings: Settings
) -> Way | None:
    """Choose the way where each range of bytes is a call to a stream: join close ones."""
    rows = box[0]
    has_whole_rows = box[1:] == layout.row_extents
    spanned_rows = 1 if isinstance(rows, int) else rows[-1] - rows[0] + 1
    gap_bytes = spanned_rows * layout.row_bytes - nbytes
    if has_whole_rows and not gap_bytes and not isinstance(rows, IndexList):
        return "hyperslabs"
    may_read_gaps = settings.max_gap_bytes is None and not layout.has_objects
    if may_read_gaps and gap_bytes <= settings.costs.stream_gap_bytes:
        return "spans"
    far_apart = has_whole_rows and gap_bytes > row_count * settings.costs.stream_gap_bytes
    nothing_to_join = far_apart or nbytes == layout.itemsize or layout.has_objects
    return _way_for_hdf5_box(box, nbytes, layout, settings) if nothing_to_join else None


def _way_for_hdf5_box(box: Box, nbytes: int, layout: Layout, settings: Settings) -> Way | None:
    """Choose how HDF5 reads a box in one call. Return None if it would be slow at that."""
    # HDF5 sorts any selection with gaps into chunks element by element.
    sorts_slowly = layout.in_chunks and nbytes > BOX_ELEMENTS * layout.itemsize
    for item in box:
        if isinstance(item, IndexList):
            lists_whole_rows = item is box[0] and box[1:] == layout.row_extents
            if lists_whole_rows and rows_to_read(item, layout, settings) is not item:
                return "spans"
            suits_h5py = (
                layout.has_compiled_reader and item.distinct and len(item) <= H5PY_LISTED_INDICES
            )
            return "hyperslabs" if suits_h5py and not sorts_slowly else None
        if sorts_slowly and type(item) is range and item.step > 1:
            return None
    return "hyperslabs"


def _way_for_zarr_box(box: Box, nbytes: int, layout: Layout, settings: Settings) -> Way | None:
    """Choose between one call of zarr, and going chunk by chunk.

    The second costs a copy, which pays for a box only if the chunks stay in the cache.
    """
    rows = box[0]
    has_list = IndexList in map(type, box)
    # A scan over most of an array is seldom followed by another read, so the first caches nothing.
    scanned = len(rows) * rows.step if isinstance(rows, range) and not has_list else 0
    is_scan = 2 * scanned > layout.shape[0] and scanned * layout.row_bytes > SHORT_SCAN_BYTES
    if is_scan and not layout.read_before:
        return "hyperslabs"
    chunks = count_box_chunks(box, layout.chunk_shape)
    fits_half_the_cache = 2 * chunks * layout.chunk_bytes <= settings.cache_bytes
    if layout.cached and settings.direct and fits_half_the_cache:
        if nbytes <= settings.costs.box_bytes and chunks <= settings.costs.box_chunks:
            return "chunks"
        return "hyperslabs" if box == layout.extents else None
    first, last = (rows, rows) if isinstance(rows, int) else (rows[0], rows[-1])
    if (
        layout.cached
        and settings.direct
        and shares_chunks_with_loop(first, last + 1, layout, settings)
    ):
        return None
    # zarr gets a list only of local rows. From a server, a plan sends its calls together.
    lists_local_rows = layout.medium == "local" and isinstance(rows, IndexList)
    return "hyperslabs" if lists_local_rows or not has_list else None


def rows_to_read(rows: IndexList, layout: Layout, settings: Settings) -> range | IndexList:
    """Return every row from the first listed to the last if they are close, and else ``rows``."""
    max_bytes = min(settings.costs.gather_bytes, len(rows) * settings.costs.call_bytes)
    are_close = len(rows.span) * layout.row_bytes <= max_bytes
    # The list must skip no chunk on average, and none at all if that one would have to be decoded.
    max_chunks = 1 if layout.filtered else len(rows)
    skips_no_chunk = len(rows.span) <= max_chunks * layout.chunk_shape[0]
    may_read_gaps = settings.max_gap_bytes is None and not layout.has_objects
    return rows.span if are_close and may_read_gaps and skips_no_chunk else rows


def _takes_few_calls(rows: int | range | IndexList, layout: Layout, settings: Settings) -> bool:
    """Tell whether these rows are few reads by offset. For a range with a step, HDF5 is quicker."""
    if isinstance(rows, range):
        return rows.step == 1 and len(rows) < settings.costs.plan_reads * layout.chunk_shape[0]
    if isinstance(rows, int) or len(rows) <= settings.costs.plan_reads:
        return True
    span = rows_to_read(rows, layout, settings)
    return span is not rows and _takes_few_calls(span, layout, settings)


def plan_read(axes: tuple[Axis, ...], layout: Layout, settings: Settings, exact: bool) -> Plan:
    """Plan how to read ``axes``, none of which is empty. ``exact`` avoids gaps in local files."""
    costs = settings.costs
    if layout.is_zarr:
        chunks = count_tiles(axes, layout.chunk_shape)
        return Plan("chunks", axes, layout, decoding_threads(chunks, layout, settings))
    # Read no gaps among strings: an unwanted one may be of any length, and in a heap of its own.
    if layout.has_objects:
        rows = axes[0]
        is_long_run = rows.count >= costs.bulk_strings and rows.ordered and rows.run_count == 1
        has_few_chunks = layout.chunk_shape[0] * costs.box_chunks >= costs.bulk_strings
        if layout.has_heap_text and is_long_run and has_few_chunks and settings.direct:
            return Plan("heaps", axes, layout)
        return _plan_local_hdf5(axes, layout, 0, costs)
    gap_bytes = costs.stream_gap_bytes
    if settings.max_gap_bytes is not None:
        gap_bytes = min(gap_bytes, settings.max_gap_bytes)
    streamed = layout.medium != "local"
    if exact and not streamed:
        are_close = _are_many_close_runs(axes, layout)
        gap_bytes = min(gap_bytes, PREAD_GAP_BYTES) if are_close else 0
    if layout.addressable and settings.direct:
        if streamed:
            return Plan("fetch", axes, layout, gap_bytes=gap_bytes)
        return _plan_by_offset(axes, layout, settings, gap_bytes)
    if layout.filtered or (streamed and gap_bytes and not layout.row_major):
        return _plan_whole_chunks(axes, layout, settings)
    if streamed:
        cover = byte_cover(axes, layout.shape, layout.itemsize, gap_bytes)
        return _plan_cover(axes, layout, cover, costs)
    return _plan_local_hdf5(axes, layout, gap_bytes, costs)


def _are_many_close_runs(axes: Sequence[Axis], layout: Layout) -> bool:
    """Tell whether a pread for each run of rows would take far longer than a sweep."""
    rows = axes[0]
    if not layout.addressable or rows.run_count <= EXACT_RUNS:
        return False
    gap_rows = rows.stop - rows.first - rows.count
    return gap_rows * layout.row_bytes <= rows.run_count * PREAD_GAP_BYTES


def _plan_by_offset(
    axes: tuple[Axis, ...], layout: Layout, settings: Settings, gap_bytes: int
) -> Plan:
    """Choose between preads and HDF5, for a local array whose bytes have known offsets.

    A *sweep* is a series of preads that go across the gaps, from whose buffer the gather selects.
    """
    costs = settings.costs
    chunk_shape = layout.chunk_shape
    if layout.chunk_bytes < costs.tiny_chunk_bytes and not layout.row_major and _all_strides(axes):
        return _plan_local_hdf5(axes, layout, gap_bytes, costs)
    nbytes = _count_elements(axes) * layout.itemsize
    # The estimates are for the first column of chunks, which stands for all of them.
    column = axes if layout.row_major else (axes[0], *next(tiles(axes[1:], chunk_shape[1:]))[1])
    reads = count_byte_ranges(column, chunk_shape)

    # Reads that are few or long go straight into the result.
    few_or_long = reads <= costs.plan_reads or nbytes >= reads * costs.call_bytes
    if layout.row_major and few_or_long and all(axis.ordered for axis in axes):
        suits_threads = nbytes >= reads * costs.threaded_call_bytes
        threads = copy_threads(nbytes, layout, settings) if suits_threads else 1
        return Plan("pread", axes, layout, threads)

    # Many close reads are quicker as a sweep.
    span_bytes = (axes[0].stop - axes[0].first) * prod(chunk_shape[1:]) * layout.itemsize
    unwanted_bytes = span_bytes - _count_elements(column) * layout.itemsize
    if gap_bytes and unwanted_bytes <= reads * costs.call_bytes:
        saved_reads = reads if layout.row_major else max(reads, axes[0].count)
        if saved_reads >= SWEPT_CHUNK_READS * count_tiles(axes[:1], chunk_shape[:1]):
            # The whole span is copied, however little is selected from it.
            threads = copy_threads(max(nbytes, span_bytes), layout, settings)
            is_free = settings.max_gap_bytes is None and gap_bytes > PREAD_GAP_BYTES
            return Plan(
                "pread", axes, layout, threads, gap_bytes=SWEPT_GAP_BYTES if is_free else gap_bytes
            )

    # HDF5 reads each chunk whole, but has next to no fixed cost for a column of chunks.
    if not layout.row_major:
        calls_per_chunk = 1 + layout.chunk_bytes / costs.call_bytes
        hdf5_calls = count_tiles(axes[:1], chunk_shape[:1]) * calls_per_chunk
        few_elements = _count_elements(column) < costs.elements_per_read * hdf5_calls
        if few_elements and hdf5_calls < axes[0].run_count + 2 * costs.plan_reads:
            return _plan_local_hdf5(axes, layout, gap_bytes, costs)
    return Plan("pread", axes, layout, gap_bytes=min(gap_bytes, PREAD_GAP_BYTES))


def _plan_whole_chunks(axes: tuple[Axis, ...], layout: Layout, settings: Settings) -> Plan:
    """Plan for chunks that are decoded or fetched whole, so that each is touched only once."""
    if settings.direct and (layout.cached or (layout.decodable and layout.filtered)):
        chunks = count_tiles(axes, layout.chunk_shape)
        if _pays_to_go_by_chunk(axes, chunks * layout.chunk_bytes, layout, settings):
            return Plan("chunks", axes, layout, decoding_threads(chunks, layout, settings))
    # One H5Dread decodes each chunk once, whatever its selection.
    plan = _plan_cover(axes, layout, tuple(axis.cover(0) for axis in axes), settings.costs)
    has_step = any(isinstance(axis, Stride) and axis.step > 1 for axis in plan.cover)
    in_one_read = _count_hyperslabs(plan.cover) <= plan.hyperslabs_per_read
    if in_one_read and not has_step and all(axis.ordered for axis in axes):
        return plan
    return _plan_cover(axes, layout, chunk_cover(axes, layout.chunk_shape), settings.costs)


def _pays_to_go_by_chunk(
    axes: tuple[Axis, ...], chunk_bytes: int, layout: Layout, settings: Settings
) -> bool:
    """Tell whether fastnwb beats HDF5 at a selection whose chunks hold this much in all."""
    if not layout.cached:
        # What may change is not cached, so HDF5 keeps the reads that its own cache could serve.
        are_tiny = layout.chunk_bytes < settings.costs.tiny_chunk_bytes
        return chunk_bytes > layout.library_cache_bytes and not are_tiny
    if layout.decodable or shares_chunks_with_loop(axes[0].first, axes[0].stop, layout, settings):
        return True
    # Where HDF5 decodes either way, going chunk by chunk pays only if the chunks stay cached.
    # Those of a slice of over an eighth of the cache are not worth keeping.
    max_elements = settings.cache_bytes // (8 * layout.itemsize)
    is_scan = _all_strides(axes) and _count_elements(axes) > max_elements
    return 2 * chunk_bytes <= settings.cache_bytes and not is_scan


def _plan_local_hdf5(axes: tuple[Axis, ...], layout: Layout, gap_bytes: int, costs: Costs) -> Plan:
    """Choose between hyperslabs and points, where HDF5's own work sets the time of a read."""
    # HDF5 skips through contiguous data about as fast as the gather does.
    skips_quickly = _all_strides(axes) and not (layout.in_chunks and len(axes) > 1)
    gap_bytes = min(gap_bytes, SLICE_GAP_BYTES if skips_quickly else costs.call_bytes)
    cover = hyperslab_cover(axes, layout.chunk_shape, layout.itemsize, gap_bytes)
    if len(axes) == 1 and isinstance(axes[0], Points) and not layout.virtual:
        has_short_runs = axes[0].count < costs.points_per_hyperslab * cover[0].run_count
        is_sparse = cover[0].count * layout.itemsize > axes[0].count * costs.point_bytes
        # One selection of points also has each filtered chunk decoded once.
        if has_short_runs or is_sparse or layout.filtered:
            return Plan("points", axes, layout, coordinates=axes[0].source[:, None])
    return _plan_cover(axes, layout, cover, costs)


def _plan_cover(
    axes: tuple[Axis, ...], layout: Layout, cover: tuple[Cover, ...], costs: Costs
) -> Plan:
    """Make the plan in which HDF5 reads ``cover`` as hyperslabs."""
    distinct_counts = (axis.count if axis.ordered else axis.cover(0).count for axis in axes)
    has_gaps = any(axis.count > count for axis, count in zip(cover, distinct_counts, strict=True))
    # HDF5 maps a union of hyperslabs to N-D chunks element by element, so large ones go singly.
    are_large = _count_elements(cover) > costs.elements_per_read * _count_hyperslabs(cover)
    per_read = 1 if layout.in_chunks and len(cover) > 1 and are_large else costs.hyperslabs_per_read
    way: Way = "spans" if has_gaps else "hyperslabs"
    return Plan(way, axes, layout, cover=cover, hyperslabs_per_read=per_read)


def _count_hyperslabs(cover: Sequence[Cover]) -> int:
    return prod(1 if isinstance(axis, Stride) else axis.run_count for axis in cover)


def _count_elements(axes: Sequence[Axis]) -> int:
    return prod(axis.count for axis in axes)


def _all_strides(axes: Sequence[Axis]) -> bool:
    return all(isinstance(axis, Stride) for axis in axes)
