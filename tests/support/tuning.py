"""Other tuning for tests, which ask for it by what it means. Only here has it names."""

import pkgutil
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cache
from importlib import import_module
from unittest import mock

import fastnwb
from fastnwb._common.settings import SettingsChange, settings

# With these, tiny arrays take the ways of huge ones.
SMALL = {
    "call_bytes": 64,
    "plan_reads": 2,
    "box_bytes": 64,
    "box_indices": 6,
    "elements_per_read": 2,
    "tiny_chunk_bytes": 16,
    "box_chunks": 3,
    "stream_gap_bytes": 512,
    "hyperslabs_per_read": 4,
    "points_per_hyperslab": 3,
    "point_bytes": 16,
    "batch_indices": 24,
    "gather_bytes": 64,
    "buffer_bytes": 96,
    "step_bytes": 200,
    "chunks_per_step": 3,
    "decoded_bytes_per_read": 256,
    "long_run_rows": 3,
    "threaded_call_bytes": 16,
    "block_bytes": 64,
    "block_cache_bytes": 2**15,
    "read_ahead_bytes": 1024,
    "request_bytes": 2048,
    "fetch_ahead_bytes": 4096,
    "bulk_strings": 2,
    "HEAP_STRINGS_PER_STEP": 150,
    "BOX_ELEMENTS": 8,
    "H5PY_LISTED_INDICES": 4,
    "PREAD_GAP_BYTES": 32,
    "SLICE_GAP_BYTES": 16,
    "ROW_GAP_BYTES": 8,
    "SWEPT_CHUNK_READS": 1,
    "SWEPT_STEP_BYTES": 256,
    "SWEPT_GAP_BYTES": 512,
    "EXACT_RUNS": 2,
    "INDEX_SETUP_CHUNKS": 1,
    "SMALL_READS_PER_CREDIT": 1,
    "PARTLY_FETCHED_CHUNK_BYTES": 64,
    "READS_BEFORE_COMPILING": 1,
    "READS_BEFORE_CACHING": 1,
    "FEW_STRINGS": 1,
    "RANGES_PER_STEP": 6,
    "LISTED_ROWS_PER_CALL": 8,
    "NARROW_ROW_BYTES": 32,
    "THREADED_COPY_BYTES": 256,
    "THREADED_CHUNK_BYTES": 1,
    "JOB_BYTES": 256,
    "READ_BEHIND_BYTES": 256,
    "LEAST_READ_AHEAD_BYTES": 64,
    "STRINGS_PER_HEAP": 2,
    "PIVOT_BYTES": 8,
    "SEARCH_ROUND_BYTES": 16,
    "REMOTE_PIVOT_BYTES": 8,
    "REMOTE_SEARCH_ROUND_BYTES": 16,
    "INTERVAL_ROUNDS": 1,
    "REMOTE_TIMES_BYTES": 512,
    "SEARCHED_EDGES": 2,
}


@cache
def _modules():
    names = (module.name for module in pkgutil.walk_packages(fastnwb.__path__, "fastnwb."))
    left_out = ("__main__", ".s3", ".s3_folder", ".zarr_3_store", ".dandi_api")
    return [import_module(name) for name in names if not name.endswith(left_out)]


@cache
def _modules_with(name):
    owners = [module for module in _modules() if hasattr(module, name)]
    assert owners, f"no module has the constant {name}"
    return owners


@contextmanager
def costs(base=None, **changes):
    """Change fields of `Costs` (lower case) and module constants (upper) for a ``with`` block."""
    changes = {**(base or {}), **changes}
    fields = {name: value for name, value in changes.items() if name.islower()}
    with ExitStack() as stack:
        stack.enter_context(SettingsChange(costs=replace(settings.costs, **fields)))
        for name in changes.keys() - fields.keys():
            for module in _modules_with(name):
                stack.enter_context(mock.patch.object(module, name, changes[name]))
        yield


def names():
    """The name of every tuning number."""
    constants = {
        name
        for module in _modules()
        for name, value in vars(module).items()
        if name.isupper() and "_" in name and isinstance(value, (int, float))
    }
    return constants | set(asdict(settings.costs))


def small(is_wanted=True, steps=None):
    """Tiny arrays take the ways of huge ones. ``steps`` of more bytes make that quicker."""
    sizes = ("step_bytes", "buffer_bytes", "box_bytes") if steps else ()
    return costs(SMALL if is_wanted else None, **dict.fromkeys(sizes, steps))


def steps_of(nbytes, buffer=None, indices=None):
    """Bound a step of a read, and perhaps its buffer's bytes and the indices that it takes."""
    return _given(step_bytes=nbytes, buffer_bytes=buffer, batch_indices=indices)


def steps_of_chunks(count):
    return costs(chunks_per_step=count)


def long_keys_in_batches_of(indices):
    return costs(batch_indices=indices, box_indices=10)


def hyperslabs_in_groups_of(count):
    return costs(hyperslabs_per_read=count)


def always_planning():
    """No key is small enough to be read without a plan."""
    return costs(box_bytes=0)


def always_threaded():
    return costs(THREADED_CHUNK_BYTES=1, threaded_call_bytes=1, JOB_BYTES=1)


def loops_reading_ahead(nbytes):
    """A loop soon reads this much at a time. With 0, each key is read by itself."""
    return _given(BAND_BYTES=nbytes, FIRST_SLOW_ROWS=8 if nbytes else None)


def no_loops_left_to_hdf5():
    """As in an archive's file, where a row of chunks is more than HDF5 caches."""
    return costs(LOOP_CHUNK_ROWS=10_000)


def copies_in_pieces_of(nbytes):
    """For systems that have ``os.pread`` but no ``os.preadv``."""
    return costs(COPIED_PIECE_BYTES=nbytes)


def always_searching():
    """Even short trains are searched for each edge of a bin, and not read whole."""
    return costs(PIVOT_BYTES=8, SEARCH_ROUND_BYTES=8, SEARCHED_EDGES=0, batch_indices=999)


def search_prices(one_time):
    """The bytes that take as long to read as one time that a search looks at."""
    return costs(PIVOT_BYTES=one_time)


def remote_search_prices(round_trip, one_time=None):
    """The same for a URL, and for one round of the search."""
    return _given(REMOTE_SEARCH_ROUND_BYTES=round_trip, REMOTE_PIVOT_BYTES=one_time)


def order_checked_in_segments_of(times):
    return costs(SEGMENT_TIMES=times)


def fetching_ahead(nbytes):
    """How much a large read of a URL requests beyond what it has used."""
    return costs(fetch_ahead_bytes=nbytes)


def little_read_ahead():
    """A request for metadata brings next to nothing else with it."""
    return costs(read_ahead_bytes=4096, READ_BEHIND_BYTES=0, LEAST_READ_AHEAD_BYTES=0)


def quick_retries():
    return costs(first_retry_seconds=0.002)


def attempts_of_a_request():
    return import_module("fastnwb._storage.remote.retrying").ATTEMPTS


def saving_in_steps_of(nbytes, rows=None):
    """Bound the bytes that a save copies at a time, and perhaps the rows that it compares."""
    return _given(BOX_BYTES=nbytes, BATCH_ROWS=rows)


def progress_at_once():
    return costs(PROGRESS_AFTER_SECONDS=0)


def memory_of(nbytes):
    """The machine seems to have this much, swap included."""
    return mock.patch("fastnwb._engine.arrays.memory._memory_limit", return_value=nbytes)


def _given(**changes):
    return costs(**{name: value for name, value in changes.items() if value is not None})
