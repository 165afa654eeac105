"""The tuning that several modules share. A number that only one needs is a constant there."""

from dataclasses import dataclass

KIB, MIB = 2**10, 2**20


@dataclass(frozen=True, slots=True)
class Costs:
    """The sizes and prices that decide how a key is read. No result depends on any of them.

    Tests pass small ones, so that tiny arrays take the ways of huge ones.
    """

    # ---- Local reads ----
    # Copying this much takes as long as one more call from Python.
    call_bytes: int = 16 * KIB
    # Making a plan takes as long as this many small reads.
    plan_reads: int = 24
    # The largest box that is read without a plan. HDF5 reads it in the time of a few plans.
    box_bytes: int = 4 * MIB
    # The longest list in such a box. A longer one gains more from a plan than the plan costs.
    box_indices: int = 8192
    # The most chunks in such a box. Going through more of them in Python outlasts a plan.
    box_chunks: int = 256
    # On chunks below this size, HDF5's loop over them beats Python's.
    tiny_chunk_bytes: int = 4 * KIB
    # HDF5 sorts this many elements into their chunks in the time of a small read.
    elements_per_read: int = 64
    # Joining hyperslabs takes quadratic time. From Python, groups of this size read fastest.
    hyperslabs_per_read: int = 64
    # HDF5 selects this many points in the time of one hyperslab.
    points_per_hyperslab: int = 8
    # HDF5 copies this much in the time that it takes to select one point.
    point_bytes: int = 1024
    # The kernel reads ahead around a fault, so a map pays only if the runs are about this close.
    map_spacing_bytes: int = 32 * KIB
    # From this many rows in a run, copying a slice beats an index for each row.
    long_run_rows: int = 64
    # Between shorter copies, threads would only pass the GIL to and fro.
    threaded_call_bytes: int = 256 * KIB

    # ---- Memory: the units of work ----
    # A batch of this many indices has about 12 MiB of temporaries.
    batch_indices: int = 2**17
    # A run takes as much memory as this many indices, since a short one is expanded into them.
    indices_per_run: int = 8
    # A temporary of this size stays in the processor's second-level cache.
    gather_bytes: int = 256 * KIB
    # A buffer of this size is still in the processor's cache when it is gathered from.
    buffer_bytes: int = MIB
    # The most that one step brings where calls are dear, or straight into the result.
    step_bytes: int = 8 * MIB
    # HDF5 holds some 5 kB for each chunk of a read, and Python about 1 kB.
    chunks_per_step: int = 1024
    # Mapped pages count as the process's memory, so this is all that the threads map together.
    map_bytes: int = 16 * MIB
    # Ctrl-C waits for the end of a call of HDF5, which decodes this much in well under a second.
    decoded_bytes_per_read: int = 64 * MIB

    # ---- The network ----
    # The longest gap that is fetched to save a request. It takes far less than a round trip.
    stream_gap_bytes: int = 64 * KIB
    # The unit of the block cache. It is small, so that scattered rows bring little else with them.
    block_bytes: int = 4 * KIB
    # Holds the metadata of a large file, and the small columns that lie among it.
    block_cache_bytes: int = 128 * MIB
    # Metadata comes in clusters, and this much more takes less time than one further round trip.
    read_ahead_bytes: int = 256 * KIB
    # Long ranges go as several requests, since each connection to an object store is slow.
    request_bytes: int = 2 * MIB
    # Hides the latency of an object store without tripping its rate limits.
    requests_in_flight: int = 64
    # Doubles with each attempt, so that the pauses of one request add up to three seconds, or to
    # a minute at a busy server.
    first_retry_seconds: float = 0.2
    # The silence that ends an attempt: first that of a dead connection, then of a slow server.
    silence_seconds: tuple[float, ...] = (15, 60)
