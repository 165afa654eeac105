"""Chunk by chunk: from the cache, inflated on the pool, or decoded by HDF5."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from fastnwb._planning.axes import Array, Axis, offsets_of
from fastnwb._planning.gather import gather, opaque
from fastnwb._planning.planner import Plan
from fastnwb._planning.tiles import Tile, count_tiles, tiles
from fastnwb._settings import settings
from fastnwb._storage import pool
from fastnwb._storage.cache import Origin, Shelf, cache
from fastnwb._storage.chunk_map import has_any_chunk
from fastnwb._storage.filters import DamagedChunkError, decode
from fastnwb._storage.stored import StoredDataset
from fastnwb._storage.ways import Tally
from fastnwb._storage.ways.hyperslabs import read_box

# A job of this many decoded bytes takes a few milliseconds, which dwarfs handing it over.
JOB_BYTES = 2**20
# Inflating less than this takes no longer than waking a thread, or than taking the GIL back.
MIN_JOB_BYTES = 64 * 2**10
MIN_THREADED_CHUNK_BYTES = 8 * 2**10
# Chunks of a remote file are requested together, up to this many decoded bytes or chunks.
FETCH_BYTES = 32 * 2**20
MAX_CHUNKS_AT_ONCE = 1024

# The filter mask and the stored bytes of a chunk, or None if HDF5 has to read it.
Stored = tuple[int, Any] | None


class _BadChunkError(Exception):
    """Carries the origin and the cause out of a worker, which may not ask h5py for names."""


def predict(plan: Plan, contiguous: bool) -> Tally:
    touched = count_tiles(plan.axes, plan.layout.piece_shape)
    return touched, touched * plan.layout.piece_bytes


def read(stored: StoredDataset, plan: Plan, out: Array, shelf: Shelf) -> Tally:
    reading = _Reading(stored, plan, out.view(opaque(out.itemsize)), shelf)
    shelf.reads += 1
    large = plan.layout.piece_bytes >= MIN_THREADED_CHUNK_BYTES
    try:
        pool.run(reading.jobs(), settings.threads if large and plan.layout.decodable else 1)
    except _BadChunkError as error:
        raise stored.damaged(*error.args) from None
    finally:
        if not stored.id.valid:
            cache.sweep()
    return reading.decoded, reading.decoded * plan.layout.piece_bytes


class _Reading:
    """One read. ``jobs`` runs on the calling thread and alone uses h5py; the jobs run anywhere."""

    def __init__(self, stored: StoredDataset, plan: Plan, out: Array, shelf: Shelf) -> None:
        self.stored = stored
        self.plan = plan
        self.out = out
        self.shelf = shelf
        self.shape = plan.layout.piece_shape
        self.chunk_bytes = plan.layout.piece_bytes
        self.decoded = 0
        self.touched_bytes = predict(plan, True)[1]
        # A scan uses only free room, and does not keep chunks that it has copied out whole.
        self.may_evict = 2 * self.touched_bytes <= plan.layout.cache_bytes
        self.keeps_whole_chunks = 8 * self.touched_bytes <= plan.layout.cache_bytes

    def jobs(self) -> Iterator[pool.Job]:
        job_bytes = min(JOB_BYTES, max(MIN_JOB_BYTES, self.touched_bytes // settings.threads))
        per_job = max(1, min(job_bytes // self.chunk_bytes, MAX_CHUNKS_AT_ONCE))
        at_once = per_job
        if self.stored.sizes is not None:
            at_once = max(2, min(FETCH_BYTES // self.chunk_bytes, MAX_CHUNKS_AT_ONCE))
        misses = self._serve_hits()
        may_have_chunks = None
        while wanted := list(islice(misses, at_once)):
            if may_have_chunks is None:
                may_have_chunks = self.plan.layout.decodable and (
                    bool(self.shelf.entries) or has_any_chunk(self.stored.id)
                )
            self.decoded += len(wanted)
            found = self._load(wanted) if may_have_chunks else [None] * len(wanted)
            batch = []
            for tile, chunk in zip(wanted, found, strict=True):
                if chunk is None or self._may_be_unfiltered_edge(tile[0], chunk[1]):
                    self._read_through_hdf5(tile)
                else:
                    batch.append((tile, *chunk))
            for start in range(0, len(batch), per_job):
                yield partial(self._decode_and_gather, batch[start : start + per_job])

    def _serve_hits(self) -> Iterator[Tile]:
        for origin, picks in tiles(self.plan.axes, self.shape):
            chunk = cache.use(self.shelf, origin)
            if chunk is None:
                yield origin, picks
            else:
                gather(chunk, picks, self.out)

    def _load(self, wanted: list[Tile]) -> list[Stored]:
        stored = self.stored
        if stored.addresses is None or stored.sizes is None or stored.masks is None:
            return [self._read_direct(origin) for origin, _ in wanted]
        assert stored.file.remote is not None
        cells = tuple((np.array([origin for origin, _ in wanted]) // self.shape).T)
        sizes = stored.sizes[cells]
        bounds = offsets_of(sizes).tolist()
        buffer = np.empty(bounds[-1], np.uint8).data
        stored.file.remote.read_ranges(buffer, stored.addresses[cells].tolist(), sizes.tolist())
        masks = stored.masks[cells].tolist()
        return [(mask, buffer[bounds[i] : bounds[i + 1]]) for i, mask in enumerate(masks)]

    def _read_direct(self, origin: Origin) -> Stored:
        try:
            return self.stored.id.read_direct_chunk(origin)
        except (OSError, RuntimeError, ValueError) as error:
            if "not allocated" in str(error) or "isn't defined" in str(error):
                return None
            raise self.stored.damaged(origin, error) from error

    def _extent(self, origin: Origin) -> tuple[int, ...]:
        return tuple(map(min, self.shape, map(int.__sub__, self.plan.layout.shape, origin)))

    def _may_be_unfiltered_edge(self, origin: Origin, data: Any) -> bool:
        """Only HDF5 can tell: the option to store edge chunks raw leaves no mark in their mask."""
        if len(data) != self.chunk_bytes or self._extent(origin) == self.shape:
            return False
        # HDF5 would inflate a stream to any size.
        with suppress(zlib.error):
            if len(zlib.decompressobj().decompress(data, len(data) + 1)) > len(data):
                return False
        return bool(self.stored.filters)

    def _read_through_hdf5(self, tile: Tile) -> None:
        origin, picks = tile
        box = read_box(self.stored, origin, self._extent(origin))
        chunk = np.ndarray(self._extent(origin), self.out.dtype, box)
        gather(chunk, picks, self.out)
        if self._worth_keeping(origin, picks):
            cache.keep(self.shelf, [(origin, chunk)], self.may_evict)

    def _decode_and_gather(self, batch: list[tuple[Tile, int, Any]]) -> None:
        filters, out, kept = self.stored.filters, self.out, []
        for (origin, picks), mask, data in batch:
            try:
                values = decode(data, filters, mask, self.chunk_bytes, out.itemsize)
            except DamagedChunkError as error:
                raise _BadChunkError(origin, f"it is damaged, as {error}") from None
            chunk = np.ndarray(self.shape, out.dtype, values)
            gather(chunk, picks, out)
            if self._worth_keeping(origin, picks):
                # A view would keep all the chunks that were fetched with this one.
                kept.append((origin, chunk.copy() if type(values) is memoryview else chunk))
        if kept:
            cache.keep(self.shelf, kept, self.may_evict)

    def _worth_keeping(self, origin: Origin, picks: tuple[Axis, ...]) -> bool:
        if self.keeps_whole_chunks:
            return True
        return prod(axis.count for axis in picks) < prod(self._extent(origin))
