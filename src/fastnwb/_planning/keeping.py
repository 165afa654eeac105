"""Decisions that hold for all reads of an array: how its chunks are loaded, kept and listed."""

from fastnwb._costs import Costs
from fastnwb._planning.layout import Layout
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
        tiny = layout.chunk_bytes < costs.tiny_chunk_bytes
        return not tiny or layout.chunk_count <= costs.box_chunks or layout.medium == "url"
    # Taking a chunk out of HDF5 costs a copy, which pays only where its own cache is too small.
    row_of_chunks_bytes = layout.chunks[0] * layout.row_bytes
    return costs.loop_chunk_rows * row_of_chunks_bytes > layout.library_cache_bytes


def is_fetched_in_parts(layout: Layout, costs: Costs) -> bool:
    """Whether HDF5 makes a call to a stream for each stretch of bytes that is selected."""
    if layout.filtered:
        return False
    large = layout.row_major and layout.chunk_bytes >= costs.partly_fetched_chunk_bytes
    return layout.chunks is None or large


def index_credit(chunks: float, layout: Layout, costs: Costs) -> float:
    """How many entries of the chunk index could be listed in the time that reading this many
    chunks without it wastes."""
    if layout.medium == "url":
        return chunks * costs.index_node_entries
    return chunks * (1 + layout.chunk_bytes / costs.index_entry_bytes)


def decoding_threads(chunks: int, layout: Layout, settings: Settings) -> int:
    costs = settings.costs
    large = layout.chunk_bytes >= costs.threaded_chunk_bytes
    enough = chunks * layout.chunk_bytes >= costs.threaded_call_bytes
    return settings.threads if layout.decodable and large and enough else 1
