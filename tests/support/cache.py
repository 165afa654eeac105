"""The cache of decoded chunks."""

from contextlib import contextmanager

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.chunk_cache import chunk_cache, room_for


def cached_bytes():
    return chunk_cache.nbytes


def is_within_its_bound():
    return chunk_cache.nbytes <= settings.cache_bytes


def room_for_a_chunk(nbytes):
    """How much of ``cache_bytes`` a chunk of this size takes."""
    return room_for(nbytes)


@contextmanager
def interrupted_when_evicting(dataset):
    """Ctrl-C arrives just as a chunk of the dataset has left the cache."""

    class Interrupting(dict):
        def pop(self, key, default):
            del self[key]
            raise KeyboardInterrupt

    kept = dataset._fastnwb_reader.storage().cache
    kept.chunks = Interrupting(kept.chunks)
    try:
        yield
    finally:
        kept.chunks = dict(kept.chunks)
