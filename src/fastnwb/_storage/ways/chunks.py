"""Chunk by chunk: from the cache, inflated on the pool, or decoded by HDF5."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from math import prod

from fastnwb._planning.axes import Array
from fastnwb._planning.gather import gather, opaque
from fastnwb._planning.planner import Plan
from fastnwb._planning.tiles import Tile, count_tiles, tiles
from fastnwb._settings import settings
from fastnwb._storage import pool
from fastnwb._storage.cache import cache
from fastnwb._storage.chunk_source import ChunkSource, Encoded
from fastnwb._storage.filters import DamagedChunkError
from fastnwb._storage.ways import Tally

# A job of this many decoded bytes takes a few milliseconds, which dwarfs handing it over.
JOB_BYTES = 2**20
# Inflating less than this takes no longer than waking a thread, or than taking the GIL back.
MIN_JOB_BYTES = 64 * 2**10
MIN_THREADED_CHUNK_BYTES = 8 * 2**10
# Chunks of a remote file are requested together, up to this many decoded bytes or chunks.
FETCH_BYTES = 8 * 2**20
MAX_CHUNKS_AT_ONCE = 1024


def predict(plan: Plan, contiguous: bool) -> Tally:
    touched = count_tiles(plan.axes, plan.layout.piece_shape)
    return touched, touched * plan.layout.piece_bytes


def read(source: ChunkSource, plan: Plan, out: Array) -> Tally:
    reading = _Reading(source, plan, out.view(opaque(out.itemsize)))
    source.shelf.reads += 1
    threaded = source.stored.decodable and source.nbytes >= MIN_THREADED_CHUNK_BYTES
    try:
        pool.run(reading.jobs(), settings.threads if threaded else 1)
    except DamagedChunkError as error:
        raise source.stored.damaged(*error.args) from None
    finally:
        if not source.stored.id.valid:
            cache.sweep()
    return reading.decoded, reading.decoded * source.nbytes


class _Reading:
    """One read. ``jobs`` runs on the calling thread and alone uses h5py; the jobs run anywhere."""

    def __init__(self, source: ChunkSource, plan: Plan, out: Array) -> None:
        self.source, self.axes, self.out = source, plan.axes, out
        self.decoded = 0
        self.touched_bytes = predict(plan, True)[1]
        # A scan uses only free room, and does not keep chunks that it has copied out whole.
        self.may_evict = 2 * self.touched_bytes <= settings.cache_bytes
        self.keeps_whole_chunks = 8 * self.touched_bytes <= settings.cache_bytes

    def jobs(self) -> Iterator[pool.Job]:
        source = self.source
        job_bytes = min(JOB_BYTES, max(MIN_JOB_BYTES, self.touched_bytes // settings.threads))
        at_once = per_job = max(1, min(job_bytes // source.nbytes, MAX_CHUNKS_AT_ONCE))
        if source.fetches:
            at_once = max(settings.threads, min(FETCH_BYTES // source.nbytes, MAX_CHUNKS_AT_ONCE))
        misses = self._serve_hits()
        while wanted := list(islice(misses, at_once)):
            self.decoded += len(wanted)
            batch = []
            for tile, encoded in zip(wanted, source.load([o for o, _ in wanted]), strict=True):
                if encoded is None:
                    self._deliver([(tile, source.through_hdf5(tile[0]))])
                else:
                    batch.append((tile, encoded))
            for start in range(0, len(batch), per_job):
                yield partial(self._decode, batch[start : start + per_job])

    def _serve_hits(self) -> Iterator[Tile]:
        for origin, picks in tiles(self.axes, self.source.shape):
            chunk = cache.use(self.source.shelf, origin)
            if chunk is None:
                yield origin, picks
            else:
                gather(chunk.view(self.out.dtype), picks, self.out)

    def _decode(self, batch: list[tuple[Tile, Encoded]]) -> None:
        self._deliver((tile, self.source.decode(tile[0], encoded)) for tile, encoded in batch)

    def _deliver(self, chunks: Iterable[tuple[Tile, Array]]) -> None:
        kept = []
        for (origin, picks), chunk in chunks:
            gather(chunk.view(self.out.dtype), picks, self.out)
            if self.keeps_whole_chunks or (
                prod(axis.count for axis in picks) < prod(self.source.extent(origin))
            ):
                kept.append((origin, chunk))
        if kept:
            cache.keep(self.source.shelf, kept, self.may_evict)
