"""The planner's rules for keeping chunks, listing them, and sharing work among threads."""

from collections.abc import Sequence
from math import prod

from fastnwb._costs import Costs
from fastnwb._planning.covers import count_stretches
from fastnwb._planning.layout import Layout
from fastnwb._selection.axes import Axis
from fastnwb._selection.grid import count_tiles
from fastnwb._settings import Settings

# Starting to list a local chunk index takes as long as listing this many entries.
INDEX_SETUP_ENTRIES = 32
# Listing an entry takes as long as HDF5 needs for this much of a chunk that is not wanted.
INDEX_ENTRY_BYTES = 32 * 2**10
# One request brings a node of the chunk index, with about this many entries.
INDEX_NODE_ENTRIES = 48
# A small read gains little from the chunk index, so this many count as one planned read.
SMALL_READS_PER_CREDIT = 4
# HDF5's own cache serves a loop well if it holds this many rows of chunks.
LOOP_CHUNK_ROWS = 4
# From this size on, it pays to fetch only the wanted part of an unfiltered chunk.
PARTLY_FETCHED_CHUNK_BYTES = 256 * 2**10
# However large they are, zarr 3 fetches and decodes this many chunks of a call side by side.
ZARR_CHUNKS_PER_CALL = 10
# Copying is bound by memory, which a few threads saturate.
MAX_COPY_THREADS = 4
# Waking a thread takes as long as copying a megabyte, and should be a small part of the work.
THREADED_COPY_BYTES = 8 * 2**20
# On smaller chunks, threads that inflate would only pass the GIL to and fro.
THREADED_CHUNK_BYTES = 8 * 2**10
# Inflating this much takes a few milliseconds, which dwarfs handing it to a thread.
JOB_BYTES = 2 * 2**20
# This many strings in a row mostly lie in one heap, or within the read-ahead from it.
STRINGS_PER_HEAP = 64


def is_worth_caching(layout: Layout, costs: Costs) -> bool:
    """Whether whole chunks of an array that cannot change should go to fastnwb's cache."""
    if layout.chunks is None:
        return False
    if not layout.filtered:
        # A file object would be asked for each row of a chunk that HDF5 does not keep.
        if layout.medium != "file object" or layout.row_major:
            return False
    elif layout.decodable:
        return not _suits_hdf5s_loop(layout, costs)
    # Taking a chunk out of HDF5 costs a copy, which pays only where its own cache is too small.
    row_of_chunks_bytes = layout.chunks[0] * layout.row_bytes
    return LOOP_CHUNK_ROWS * row_of_chunks_bytes > layout.library_cache_bytes


def _suits_hdf5s_loop(layout: Layout, costs: Costs) -> bool:
    """Many tiny chunks do, unless each is a request."""
    tiny = layout.chunk_bytes < costs.tiny_chunk_bytes
    return tiny and layout.medium != "url" and layout.chunk_count > costs.box_chunks


def is_fetched_in_parts(layout: Layout, costs: Costs) -> bool:
    """Whether HDF5 makes a call to a stream for each stretch of bytes that is selected."""
    if layout.filtered:
        return False
    large = layout.row_major and layout.chunk_bytes >= PARTLY_FETCHED_CHUNK_BYTES
    return layout.chunks is None or large


def is_many_requests(axes: Sequence[Axis], layout: Layout, costs: Costs) -> bool:
    """Whether HDF5 would ask a stream for these picks more than once or twice."""
    if layout.chunks and count_tiles(axes, layout.chunks) > 1:
        return True
    if layout.has_objects and prod(axis.count for axis in axes) > STRINGS_PER_HEAP:
        return True
    is_solid = count_stretches([axis.cover(0) for axis in axes], layout.chunk_shape) == 1
    return not is_solid and (layout.has_objects or is_fetched_in_parts(layout, costs))


def index_price(layout: Layout, costs: Costs) -> int:
    """What listing the chunks costs, in entries. Beside a request, starting costs nothing."""
    return layout.chunk_count + (0 if layout.medium == "url" else INDEX_SETUP_ENTRIES)


def index_credit(chunks: float, layout: Layout, costs: Costs) -> float:
    """How many entries of the chunk index could be listed in the time that reading this many
    chunks without it wastes."""
    if layout.medium == "url":
        return chunks * INDEX_NODE_ENTRIES
    return chunks * (1 + layout.chunk_bytes / INDEX_ENTRY_BYTES)


def loop_credits(layout: Layout, costs: Costs) -> tuple[float, float]:
    """The same for a small read in the chunk of the read before, and for one in another chunk."""
    if layout.filtered or not layout.row_major or _suits_hdf5s_loop(layout, costs):
        return 0, 0
    share = 1 / SMALL_READS_PER_CREDIT
    return share, index_credit(share, layout, costs)


def copy_threads(nbytes: int, layout: Layout, settings: Settings) -> int:
    costs = settings.costs
    enough = nbytes >= THREADED_COPY_BYTES and layout.chunk_bytes >= costs.threaded_call_bytes
    return min(settings.threads, MAX_COPY_THREADS) if enough else 1


def decoding_threads(chunks: int, layout: Layout, settings: Settings) -> int:
    costs = settings.costs
    large = layout.chunk_bytes >= THREADED_CHUNK_BYTES
    enough = chunks * layout.chunk_bytes >= costs.threaded_call_bytes
    return settings.threads if layout.decodable and large and enough else 1


def group_sizes(chunks: int, threads: int, layout: Layout, settings: Settings) -> tuple[int, int]:
    """How many chunks make a job, and how many are loaded together."""
    costs, chunk_bytes = settings.costs, layout.chunk_bytes
    per_job = max(1, min(chunks // threads, JOB_BYTES // chunk_bytes))
    if layout.only_slices and not layout.decodable:
        nbytes = costs.decoded_bytes_per_read if layout.medium == "url" else costs.step_bytes
        return per_job, max(ZARR_CHUNKS_PER_CALL, nbytes // chunk_bytes)
    if layout.medium == "url":
        return per_job, max(settings.threads, costs.step_bytes // chunk_bytes)
    return per_job, per_job
