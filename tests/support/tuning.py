"""Other tuning for tests: fields of `Costs` in lower case, and module constants in upper."""

import pkgutil
from contextlib import ExitStack, contextmanager
from dataclasses import replace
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
    left_out = ("__main__", ".s3", ".dandi_api")
    return [import_module(name) for name in names if not name.endswith(left_out)]


@contextmanager
def costs(base=None, **changes):
    """Change the tuning for a ``with`` block, by ``base`` and then by ``changes``."""
    changes = {**(base or {}), **changes}
    fields = {name: value for name, value in changes.items() if name.islower()}
    with ExitStack() as stack:
        stack.enter_context(SettingsChange(costs=replace(settings.costs, **fields)))
        for name in changes.keys() - fields.keys():
            owners = [module for module in _modules() if hasattr(module, name)]
            assert owners, f"no module has the constant {name}"
            for module in owners:
                stack.enter_context(mock.patch.object(module, name, changes[name]))
        yield
