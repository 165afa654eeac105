"""The planner's rules for keeping chunks, listing them, and sharing work among threads."""

from collections.abc import Sequence
from math import prod

from fastnwb._costs import Costs
from fastnwb._planning.covers import count_stretches
from fastnwb._planning.layout import Layout
from fastnwb._selection.axes import Axis
from fastnwb._selection.grid import count_tiles
from fastnwb._settings import Settings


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
    return costs.loop_chunk_rows * row_of_chunks_bytes > layout.library_cache_bytes


def _suits_hdf5s_loop(layout: Layout, costs: Costs) -> bool:
    """Many tiny chunks do, unless each is a request."""
    tiny = layout.chunk_bytes < costs.tiny_chunk_bytes
    return tiny and layout.medium != "url" and layout.chunk_count > costs.box_chunks


def is_fetched_in_parts(layout: Layout, costs: Costs) -> bool:
    """Whether HDF5 makes a call to a stream for each stretch of bytes that is selected."""
    if layout.filtered:
        return False
    large = layout.row_major and layout.chunk_bytes >= costs.partly_fetched_chunk_bytes
    return layout.chunks is None or large


def is_many_requests(axes: Sequence[Axis], layout: Layout, costs: Costs) -> bool:
    """Whether HDF5 would ask a stream for these picks more than once or twice."""
    if layout.chunks and count_tiles(axes, layout.chunks) > 1:
        return True
    if layout.has_objects and prod(axis.count for axis in axes) > costs.heap_strings:
        return True
    is_solid = count_stretches([axis.cover(0) for axis in axes], layout.chunk_shape) == 1
    return not is_solid and (layout.has_objects or is_fetched_in_parts(layout, costs))


def index_price(layout: Layout, costs: Costs) -> int:
    """What listing the chunks costs, in entries. Beside a request, starting costs nothing."""
    return layout.chunk_count + (0 if layout.medium == "url" else costs.index_setup_entries)


def index_credit(chunks: float, layout: Layout, costs: Costs) -> float:
    """How many entries of the chunk index could be listed in the time that reading this many
    chunks without it wastes."""
    if layout.medium == "url":
        return chunks * costs.index_node_entries
    return chunks * (1 + layout.chunk_bytes / costs.index_entry_bytes)


def loop_credits(layout: Layout, costs: Costs) -> tuple[float, float]:
    """The same for a small read in the chunk of the read before, and for one in another chunk."""
    if layout.filtered or not layout.row_major or _suits_hdf5s_loop(layout, costs):
        return 0, 0
    share = 1 / costs.small_reads_per_credit
    return share, index_credit(share, layout, costs)


def copy_threads(nbytes: int, layout: Layout, settings: Settings) -> int:
    costs = settings.costs
    enough = nbytes >= costs.threaded_copy_bytes and layout.chunk_bytes >= costs.threaded_call_bytes
    return min(settings.threads, costs.copy_threads) if enough else 1


def decoding_threads(chunks: int, layout: Layout, settings: Settings) -> int:
    costs = settings.costs
    large = layout.chunk_bytes >= costs.threaded_chunk_bytes
    enough = chunks * layout.chunk_bytes >= costs.threaded_call_bytes
    return settings.threads if layout.decodable and large and enough else 1


def group_sizes(chunks: int, threads: int, layout: Layout, settings: Settings) -> tuple[int, int]:
    """How many chunks make a job, and how many are loaded together."""
    costs, chunk_bytes = settings.costs, layout.chunk_bytes
    per_job = max(1, min(chunks // threads, costs.job_bytes // chunk_bytes))
    if layout.only_slices and not layout.decodable:
        nbytes = costs.decoded_bytes_per_read if layout.medium == "url" else costs.step_bytes
        return per_job, max(costs.chunks_per_call, nbytes // chunk_bytes)
    if layout.medium == "url":
        return per_job, max(settings.threads, costs.step_bytes // chunk_bytes)
    return per_job, per_job
