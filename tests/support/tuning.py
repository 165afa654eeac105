"""Costs for tests."""

from dataclasses import replace

from fastnwb._costs import Costs
from fastnwb._settings import Change, settings

# With these, tiny arrays take the ways of huge ones.
SMALL = Costs(
    call_bytes=64,
    plan_reads=2,
    box_bytes=64,
    box_elements=8,
    box_indices=6,
    h5py_indices=4,
    elements_per_read=2,
    tiny_chunk_bytes=16,
    box_chunks=3,
    pread_gap_bytes=32,
    stream_gap_bytes=512,
    step_gap_bytes=16,
    row_gap_bytes=8,
    map_spacing_bytes=256,
    mapped_chunk_reads=1,
    map_bytes=512,
    hyperslabs_per_read=4,
    points_per_hyperslab=3,
    point_bytes=16,
    index_setup_entries=1,
    small_reads_per_credit=1,
    partly_fetched_chunk_bytes=64,
    loop_reads=1,
    batch_indices=24,
    gather_bytes=64,
    buffer_bytes=96,
    step_bytes=200,
    chunks_per_step=3,
    decoded_bytes_per_read=256,
    listed_rows=8,
    long_run_rows=3,
    narrow_row_bytes=32,
    threaded_copy_bytes=256,
    threaded_call_bytes=16,
    threaded_chunk_bytes=1,
    job_bytes=256,
    block_bytes=64,
    block_cache_bytes=2**15,
    read_ahead_bytes=1024,
    read_behind_bytes=256,
    least_read_ahead_bytes=64,
    heap_strings=2,
    request_bytes=2048,
    probe_bytes=8,
    search_round_bytes=16,
    remote_probe_bytes=8,
    remote_search_round_bytes=16,
    interval_rounds=1,
    remote_times_bytes=512,
    searched_edges=2,
)


def costs(base=None, **changes):
    """For a ``with`` block: ``base`` or the costs in force, with some changed."""
    return Change(costs=replace(base or settings.costs, **changes))
