"""Shrink the tuning constants, so that tiny datasets take the paths of huge ones."""

from contextlib import ExitStack, contextmanager
from unittest import mock

SMALL = {
    "_planning.gather": {
        "BATCH_BYTES": 64,
        "LARGE_ROW_BYTES": 100,
        "LONG_RUN_ROWS": 3,
        "MIN_FOLD_BYTES": 8,
    },
    "_planning.pairs": {
        "BATCH_BYTES": 256,
        "BATCH_ELEMENTS": 16,
        "HYPERSLAB_ELEMENTS": 8,
        "MAX_PRODUCT_PER_POINT": 2,
    },
    "_planning.planner": {
        "FEW_READS": 1,
        "HYPERSLAB_GAP_BYTES": 64,
        "MAX_HYPERSLABS_PER_READ": 4,
        "PREAD_GAP_BYTES": 32,
        "READS_PER_MAPPED_CHUNK": 1,
        "SMALL_CHUNK_BYTES": 16,
    },
    "_storage.pool": {"MIN_THREADED_COPY_BYTES": 256},
    "_storage.shortcuts.by_offset": {
        "MAPPED_BYTES": 1024,
        "MAX_CROWDED_BYTES": 64,
        "MAX_READS": 4,
        "MAX_UNMAPPED_BYTES": 32,
    },
    "_storage.ways.chunks": {"JOB_BYTES": 256, "MIN_JOB_BYTES": 1, "MIN_THREADED_CHUNK_BYTES": 1},
    "_storage.ways.hyperslabs": {
        "LOCAL_STAGE_BYTES": 96,
        "MAX_CHUNKS_PER_READ": 3,
        "STREAM_STAGE_BYTES": 200,
    },
    "_storage.ways.mapped": {"MAPPED_BYTES": 512},
    "_storage.ways.points": {"MAX_POINTS_PER_READ": 5},
    "_storage.ways.ranges": {"LOCAL_DIRECT_BYTES": 160, "LOCAL_STAGE_BYTES": 96},
}


@contextmanager
def shrunk():
    with ExitStack() as stack:
        for module, constants in SMALL.items():
            stack.enter_context(mock.patch.multiple(f"fastnwb.{module}", **constants))
        yield
