"""The planner's rules for chunks: when to cache them, when to list them, and how to use threads.

A *stream* is a file object or a URL, where each call for bytes is slow.
"""

from collections.abc import Sequence
from math import prod
from operator import mul

from fastnwb._common.costs import KIB, MIB, Costs
from fastnwb._common.settings import Settings
from fastnwb._engine.planning.covers import count_byte_ranges
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.selection.axes import Axis
from fastnwb._engine.selection.grid import bounded_cell, count_tiles, grid_shape

# ---- Caching and streams ----
# HDF5's own cache serves a loop well if it holds this many rows of chunks.
LOOP_CHUNK_ROWS = 4
# A slice of more rows of chunks shares so small a part with its neighbours that the copy out of the
# library would cost more than a loop could save.
LOOP_SLICE_CHUNK_ROWS = 8
# From this size on, it pays to fetch only the wanted bytes of an unfiltered chunk.
PARTLY_FETCHED_CHUNK_BYTES = 256 * KIB
# This many strings in a row mostly lie in one heap, or within the read-ahead from it.
STRINGS_PER_HEAP = 64

# ---- The chunk index ----
# Starting to list a local chunk index takes as long as listing this many chunks.
INDEX_SETUP_CHUNKS = 32
# Listing a chunk takes as long as HDF5 needs for this much of a chunk that is not wanted.
LISTED_CHUNK_BYTES = 32 * KIB
# One request brings a node of the chunk index, with about this many chunks.
INDEX_NODE_CHUNKS = 48
# A small read gains little from the chunk index, so this many count as one planned read.
SMALL_READS_PER_CREDIT = 4

# ---- Threads ----
# Copying is bound by memory, which a few threads saturate.
MAX_COPY_THREADS = 4
# Waking a thread takes as long as copying a megabyte, and should be a small share of the work.
THREADED_COPY_BYTES = 8 * MIB
# On smaller chunks, threads that inflate would only pass the GIL to and fro.
THREADED_CHUNK_BYTES = 8 * KIB
# Inflating this much takes a few milliseconds, which dwarfs handing it to a thread.
JOB_BYTES = 2 * MIB
# However large they are, zarr 3 fetches and decodes this many chunks of a call side by side.
ZARR_CHUNKS_PER_CALL = 10
# The line is idle between two steps, so a step that fetches its chunks ahead has this many times
# the usual number.
FETCHED_STEP_FACTOR = 4


def is_worth_caching(layout: Layout, costs: Costs) -> bool:
    """Tell whether the chunks of an array that cannot change should go to fastnwb's cache."""
    if layout.chunks is None:
        return False
    if layout.filtered and layout.decodable:
        return not _is_left_to_hdf5(layout, costs)
    # Unfiltered chunks gain only where HDF5 would ask a file object for each of their rows.
    if not layout.filtered and (layout.medium != "file object" or layout.row_major):
        return False
    # Taking a chunk out of HDF5 costs a copy, which pays only where its own cache is too small.
    return LOOP_CHUNK_ROWS * layout.chunks[0] * layout.row_bytes > layout.library_cache_bytes


def _is_left_to_hdf5(layout: Layout, costs: Costs) -> bool:
    """HDF5 loops over many tiny chunks faster than Python does, unless each is a slow call."""
    are_tiny = layout.chunk_bytes < costs.tiny_chunk_bytes
    return are_tiny and layout.medium == "local" and layout.chunk_count > costs.box_chunks


def shares_chunks_with_loop(first: int, stop: int, layout: Layout, settings: Settings) -> bool:
    """Tell whether a read of these rows would leave chunks worth caching to the next of a loop."""
    length = layout.chunk_shape[0]
    ends_within_chunk = first % length > 0 or (stop % length > 0 and stop < layout.shape[0])
    is_short = stop - first <= LOOP_SLICE_CHUNK_ROWS * length
    return ends_within_chunk and is_short and layout.chunk_bytes < settings.cache_bytes


def strip_shape(layout: Layout, dim: int, cache_chunks: int) -> tuple[int, ...] | None:
    """Choose the strips in which to read a key that has batches along ``dim``, or None for none.

    A batch leaves to the next the chunks in which it ends. A strip is so narrow that those fill
    at most half of a cache of ``cache_chunks``, which is the half that is never protected.
    """
    grid = list(grid_shape(layout.shape, layout.chunk_shape))
    grid[dim] = 1
    if not cache_chunks or 2 * prod(grid) <= cache_chunks:
        return None
    return tuple(map(mul, bounded_cell(grid, 1, cache_chunks // 2), layout.chunk_shape))


def is_fetched_in_parts(layout: Layout, costs: Costs) -> bool:
    """Tell whether HDF5 asks a stream for each selected range of bytes, not for whole chunks."""
    has_large_chunks = layout.row_major and layout.chunk_bytes >= PARTLY_FETCHED_CHUNK_BYTES
    return not layout.filtered and (layout.chunks is None or has_large_chunks)


def is_many_requests(axes: Sequence[Axis], layout: Layout, costs: Costs) -> bool:
    """Tell whether HDF5 would call a stream more than once or twice for this selection."""
    if layout.chunks and count_tiles(axes, layout.chunks) > 1:
        return True
    if layout.has_objects and prod(axis.count for axis in axes) > STRINGS_PER_HEAP:
        return True
    has_gaps = count_byte_ranges([axis.cover(0) for axis in axes], layout.chunk_shape) != 1
    return has_gaps and (layout.has_objects or is_fetched_in_parts(layout, costs))


def index_price(layout: Layout, costs: Costs) -> int:
    """Estimate what it costs to list the chunk index. The unit is the time for one chunk.

    A storage lists the index once the time that its reads waste adds up to this price.
    """
    # Beside a request, the setup costs nothing.
    return layout.chunk_count + (0 if layout.medium == "url" else INDEX_SETUP_CHUNKS)


def waste_without_index(chunks: float, layout: Layout, costs: Costs) -> float:
    """Estimate the time lost by reading this many chunks without the index, in the price's unit."""
    if layout.medium == "url":
        return chunks * INDEX_NODE_CHUNKS
    if layout.filtered:  # HDF5 reads no more than we would, but on one thread, and each alone
        return 2 * chunks
    return chunks * (1 + layout.chunk_bytes / LISTED_CHUNK_BYTES)


def loop_waste(layout: Layout, costs: Costs) -> tuple[float, float]:
    """Return what a small read wastes in the same chunk as the read before, and in another."""
    if layout.filtered or not layout.row_major or _is_left_to_hdf5(layout, costs):
        return 0, 0
    share = 1 / SMALL_READS_PER_CREDIT
    # Locally, HDF5 reads each chunk that a loop comes to whole.
    return share, waste_without_index(1 if layout.medium == "local" else share, layout, costs)


def copy_threads(nbytes: int, layout: Layout, settings: Settings) -> int:
    """Choose how many threads copy ``nbytes`` out of a local file."""
    are_large = layout.chunk_bytes >= settings.costs.threaded_call_bytes
    is_enough = nbytes >= THREADED_COPY_BYTES
    return min(settings.threads, MAX_COPY_THREADS) if are_large and is_enough else 1


def decoding_threads(chunks: int, layout: Layout, settings: Settings) -> int:
    """Choose how many threads decode this many chunks."""
    are_large = layout.chunk_bytes >= THREADED_CHUNK_BYTES
    is_enough = chunks * layout.chunk_bytes >= settings.costs.threaded_call_bytes
    return settings.threads if layout.decodable and are_large and is_enough else 1


def is_fetched_ahead(layout: Layout) -> bool:
    """Tell whether later chunks are fetched while fastnwb's threads decode earlier ones."""
    return layout.medium == "url" and layout.decodable


def chunks_per_step(layout: Layout, costs: Costs) -> int:
    return costs.chunks_per_step * (FETCHED_STEP_FACTOR if is_fetched_ahead(layout) else 1)


def group_sizes(chunks: int, threads: int, layout: Layout, settings: Settings) -> tuple[int, int]:
    """Choose how many chunks make one job for a thread, and how many are loaded together."""
    costs = settings.costs
    per_job = max(1, min(chunks // threads, JOB_BYTES // layout.chunk_bytes))
    if layout.is_zarr and not layout.decodable:
        nbytes = costs.decoded_bytes_per_read if layout.medium == "url" else costs.step_bytes
        return per_job, max(ZARR_CHUNKS_PER_CALL, nbytes // layout.chunk_bytes)
    if is_fetched_ahead(layout):
        return per_job, max(1, chunks)
    if layout.medium == "url":
        return per_job, max(settings.threads, costs.step_bytes // layout.chunk_bytes)
    return per_job, per_job
