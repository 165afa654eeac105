"""The tuning that several modules share.

A number that only one module needs is a constant at the top of that module.
"""

from dataclasses import dataclass

KIB, MIB = 2**10, 2**20


@dataclass(frozen=True, slots=True)
class Costs:
    """The sizes and prices that decide how a key is read. No result depends on any of them.

    Tests set small values, so that tiny arrays are read in the same ways as huge ones.
    """

    # ---- Local reads: the price of a call, and of a plan ----
    # Copying this much takes as long as one more call from Python.
    call_bytes: int = 16 * KIB
    # Making a plan takes as long as this many small reads.
    plan_reads: int = 24
    # From this many rows in a run, copying a slice is quicker than an index for each row.
    long_run_rows: int = 64
    # Calls that copy less than this are not worth threads, which would only pass the GIL around.
    threaded_call_bytes: int = 256 * KIB

    # ---- Local reads: the limits on a box that is read without a plan ----
    # The most bytes. HDF5 reads this much in the time of a few plans.
    box_bytes: int = 4 * MIB
    # The most indices in a list. A longer list gains more from a plan than the plan costs.
    box_indices: int = 8192
    # The most chunks. Going through more of them in Python takes longer than a plan.
    box_chunks: int = 256

    # ---- Local reads: the prices of HDF5 ----
    # On chunks below this size, HDF5's loop over them is quicker than Python's.
    tiny_chunk_bytes: int = 4 * KIB
    # HDF5 sorts this many elements into their chunks in the time of a small read.
    elements_per_read: int = 64
    # Joining hyperslabs takes quadratic time. From Python, groups of this size read fastest.
    hyperslabs_per_read: int = 64
    # HDF5 selects this many points in the time of one hyperslab.
    points_per_hyperslab: int = 8
    # HDF5 copies this much in the time that it takes to select one point.
    point_bytes: int = KIB

    # This many strings fill a few heaps. Of fewer, most would be left to HDF5 anyway.
    bulk_strings: int = 8192

    # ---- Memory: the size of each unit of work ----
    # The most indices in a batch. This many need about 12 MiB of temporaries.
    batch_indices: int = 2**17
    # A run takes as much memory as this many indices, since a short one is expanded into them.
    indices_per_run: int = 8
    # The size of the gather's temporaries, which stay in the processor's second-level cache.
    gather_bytes: int = 256 * KIB
    # The size of a stage's buffer, which is still in the processor's cache for the gather.
    buffer_bytes: int = MIB
    # The most that one step reads where calls are slow, or when it reads straight into the result.
    step_bytes: int = 8 * MIB
    # The most chunks in one step. HDF5 holds some 5 kB for each, and Python about 1 kB.
    chunks_per_step: int = 1024
    # The most that one call of HDF5 decodes. It takes well under a second, and Ctrl-C must wait.
    decoded_bytes_per_read: int = 64 * MIB

    # ---- The network ----
    # The longest gap that is fetched to save a request. It takes far less than a round trip.
    stream_gap_bytes: int = 64 * KIB
    # The unit of the block cache. It is small, so that scattered rows bring little else with them.
    block_bytes: int = 4 * KIB
    # The size of that cache. It holds a large file's metadata, and the small columns among it.
    block_cache_bytes: int = 128 * MIB
    # How far to read ahead. Metadata comes in clusters, and this takes less than a round trip.
    read_ahead_bytes: int = 256 * KIB
    # A longer range goes as several requests, since each connection to an object store is slow.
    request_bytes: int = 2 * MIB
    # How much a large read requests beyond what it has used. This fills a line of 200 MB/s even if
    # each request takes 80 ms, and leaves half of a read's memory for the rest.
    fetch_ahead_bytes: int = 16 * MIB
    # This many requests at once hide an object store's latency without tripping its rate limits.
    requests_in_flight: int = 64
    # The pause before the first retry. It doubles with each attempt, so that the pauses of one
    # request add up to three seconds, or to a minute at a busy server.
    first_retry_seconds: float = 0.2
    # How long a silence ends an attempt. The first limit finds a dead connection soon, and the
    # second leaves time for a slow server.
    silence_seconds: tuple[float, ...] = (15, 60)
