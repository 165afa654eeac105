"""All the tuning: what things cost, and how large the units of work are."""

from dataclasses import dataclass

KIB, MIB = 2**10, 2**20


@dataclass(frozen=True, slots=True)
class Costs:
    """The numbers that decide how a key is read. No result depends on any of them.

    Tests pass small ones, so that tiny arrays take the ways of huge ones.
    """

    # What a call costs.
    # Copying this much takes as long as one more call from Python.
    call_bytes: int = 16 * KIB
    # Making a plan takes as long as this many small reads.
    plan_reads: int = 24
    # HDF5 gets through this much in a few times as long as a plan takes.
    box_bytes: int = 4 * MIB
    # The same where it sorts a stepped or listed selection into chunks, element by element.
    box_elements: int = 8192
    # The same for the indices of a list, each of which h5py makes a hyperslab.
    h5py_indices: int = 256
    # A longer list gains more from the planner's other ways than the plan costs.
    box_indices: int = 8192
    # HDF5 sorts this many elements into their chunks in the time of a small read.
    elements_per_read: int = 64
    # On chunks below this size, HDF5's loop beats Python's...
    tiny_chunk_bytes: int = 4 * KIB
    # ...which adds up to more than a plan from this many chunks on.
    box_chunks: int = 256

    # The longest gap that is read to save a call.
    # With pread, one page: on a cold cache the system reads whole pages anyway.
    pread_gap_bytes: int = 4 * KIB
    # Through a file object or from a URL, where this much takes far less than a round trip.
    stream_gap_bytes: int = 64 * KIB
    # Through HDF5, between the steps of a slice, which it takes in its stride.
    step_gap_bytes: int = 64
    # Through HDF5, within each row: it spends as long on one more piece of the row.
    row_gap_bytes: int = 256

    # Memory maps.
    # The kernel reads ahead around a fault, so a map pays only if picks are about this close.
    map_spacing_bytes: int = 32 * KIB
    # Gathering from one mapped chunk costs as much as this many preads.
    mapped_chunk_reads: int = 6
    # Mapped pages count as the process's memory, so this is all that the threads map together.
    map_bytes: int = 16 * MIB

    # Selections of HDF5.
    # Joining hyperslabs takes quadratic time; from Python, groups of this size read fastest.
    hyperslabs_per_read: int = 64
    # HDF5 selects this many points in the time of one hyperslab.
    points_per_hyperslab: int = 8
    # HDF5 copies this much of a span in the time of one point.
    point_bytes: int = 1024

    # The chunk index.
    # Starting to list a local index takes as long as listing this many entries.
    index_setup_entries: int = 32
    # Listing an entry takes as long as HDF5 needs for this much of a chunk that is not wanted.
    index_entry_bytes: int = 32 * KIB
    # One request brings a node of the index, with about this many entries.
    index_node_entries: int = 48
    # A loop gains little from the index on each read, so this many count as one planned read.
    small_reads_per_credit: int = 4

    # The chunk cache.
    # HDF5's own cache serves a loop well if it holds this many rows of chunks.
    loop_chunk_rows: int = 4
    # From this size on, an unfiltered chunk is fetched through a file object in parts.
    partly_fetched_chunk_bytes: int = 256 * KIB
    # This many reads are taken for a loop, which is worth preparing for.
    loop_reads: int = 4

    # Units of work, which bound the working memory.
    # A batch of this many indices has about 12 MiB of temporaries.
    batch_indices: int = 2**17
    # A run takes as much memory as this many indices, since a short one is spelled out.
    indices_per_run: int = 8
    # A temporary of this size stays in the processor's second-level cache.
    gather_bytes: int = 256 * KIB
    # A buffer of this size is still in the processor's cache when it is gathered from.
    buffer_bytes: int = MIB
    # The most that one step brings where calls are dear, or straight into the result.
    step_bytes: int = 8 * MIB
    # HDF5 holds some 5 kB for each chunk of a read, and Python about 1 kB.
    chunks_per_step: int = 1024
    # Ctrl-C waits for the end of a call of HDF5, which decodes this much in well under a second.
    decoded_bytes_per_read: int = 64 * MIB
    # However large they are: zarr 3 fetches and decodes this many chunks of a call side by side.
    chunks_per_call: int = 10
    # zarr 3 takes as long over a list of this many rows as over one more call.
    listed_rows: int = 32768
    # Keeping the chunks of a shorter sweep over an array costs less than one call of zarr.
    sweep_bytes: int = 256 * KIB

    # The gather.
    # From this many rows in a run, one slice copy beats an index for each row.
    long_run_rows: int = 64
    # Up to this width, a row is moved whole as one item, and picked from afterwards.
    narrow_row_bytes: int = 1024

    # Threads.
    # Copying is bound by memory, which a few threads saturate.
    copy_threads: int = 4
    # Waking a thread takes as long as copying a megabyte, and should be a small part of the work.
    threaded_copy_bytes: int = 8 * MIB
    # Between shorter copies, threads would only pass the GIL to and fro.
    threaded_call_bytes: int = 256 * KIB
    # The same for inflating, which is that much slower.
    threaded_chunk_bytes: int = 8 * KIB
    # Inflating this much takes a few milliseconds, which dwarfs handing it to a thread.
    job_bytes: int = 2 * MIB

    # Files behind a URL.
    # Small, so that scattered rows bring little else with them.
    block_bytes: int = 4 * KIB
    # Holds the metadata of a large file, and the small columns that lie among it.
    block_cache_bytes: int = 128 * MIB
    # Metadata comes in clusters; this much more takes less time than one further round trip.
    read_ahead_bytes: int = 256 * KIB
    # HDF5 often comes to the middle of a cluster first.
    read_behind_bytes: int = 192 * KIB
    # However many objects are missed at once, the rest of each mostly follows within this much.
    least_read_ahead_bytes: int = 4 * KIB
    # This many more go with a round trip that is made anyway, and hardly make it longer.
    guessed_requests: int = 16
    # This many strings in a row mostly lie in one heap, or within the read-ahead from it.
    heap_strings: int = 64
    # hdmf checks the ids and regions of a table as it opens. Longer ones are a request or two.
    checked_column_bytes: int = 256 * KIB
    # Long ranges go as several requests, since each connection to an object store is slow.
    request_bytes: int = 2 * MIB
    # Hides the latency of an object store without tripping its rate limits.
    requests_in_flight: int = 64
    # A survey reads this many URLs at once, each of which mostly waits for one or two requests.
    files_in_flight: int = 16
    # Doubles with each attempt, so that the pauses of one request add up to three seconds, or to
    # a minute at a busy server.
    first_retry_seconds: float = 0.2
    # The silence that ends an attempt: first that of a dead connection, then of a slow server.
    silence_seconds: tuple[float, ...] = (15, 60)
    # Links that serve only once are not reused for this long. Trying again takes three round trips.
    without_links_seconds: float = 60

    # Searching times.
    # One more probe in a round of bisection takes as long as reading this much...
    probe_bytes: int = 8 * KIB
    # ...and one more round as long as this.
    search_round_bytes: int = 64 * KIB
    # The same from a URL, where a probe is a request and a round is a round trip.
    remote_probe_bytes: int = 256 * KIB
    remote_search_round_bytes: int = 4 * MIB
    # Finding both ends of an interval and reading it takes about this many rounds.
    interval_rounds: int = 8
    # Times are loaded from a URL in batches of this size, which keeps all requests in flight.
    remote_times_bytes: int = 64 * MIB
    # Up to this many edges of bins, looking each up in a train takes less than binning its spikes.
    searched_edges: int = 2048
