"""The private parts of the network code that tests name. Only here are they imported."""

from contextlib import contextmanager

from fastnwb._common.costs import Costs
from fastnwb._common.gc_pause import collection_paused
from fastnwb._common.urls import display_name, redact
from fastnwb._plugin.streams import stand_in_of
from fastnwb._storage.hdf5.prefetch.objects import prefetch_objects
from fastnwb._storage.remote import client, disk_cache, http, replies, retrying
from fastnwb._storage.remote.block_cache import BlockCache
from fastnwb._storage.remote.client import as_written
from fastnwb._storage.remote.remote_file import RemoteFile
from fastnwb._storage.remote.transport import Transport
from tests.support import tuning

__all__ = [
    "BlockCache",
    "Costs",
    "RemoteFile",
    "Transport",
    "as_written",
    "client",
    "collection_paused",
    "disk_cache",
    "display_name",
    "http",
    "prefetch_objects",
    "redact",
    "replies",
    "retrying",
    "stand_in_of",
]

AHEAD_BYTES = 2**17
# A chunk then takes several requests, and is too large for the block cache, as in an archive.
SCALED = {
    "request_bytes": 2**14,
    "step_bytes": 2**14,
    "fetch_ahead_bytes": AHEAD_BYTES,
    "read_ahead_bytes": 2**12,
    "READ_BEHIND_BYTES": 0,
    "JOB_BYTES": 1,
}
UNLISTED = {"MAX_LISTED_CHUNKS": 0}


def timeouts(seconds):
    """The silence after which each attempt at a request gives up."""
    return tuning.costs(silence_seconds=seconds)


def first_pause(seconds):
    return tuning.costs(first_retry_seconds=seconds)


@contextmanager
def without_guesses(block=None, cache=None):
    """Next to nothing is read ahead. The bytes of a block and of the block cache may be given."""
    sizes = {"block_bytes": block, "block_cache_bytes": cache}
    with tuning.little_read_ahead(), tuning.costs({k: v for k, v in sizes.items() if v}):
        yield


def remote_of(io):
    return io._fastnwb_state.remote


def is_handed_back(io):
    """Whether the user's file object does the reading again."""
    return remote_of(io)._is_refused
