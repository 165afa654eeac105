"""The shortcut for small reads of chunks that fastnwb decodes and keeps."""

from math import prod
from typing import Any

import numpy as np

from fastnwb._counting import counters, record
from fastnwb._planning.axes import Array
from fastnwb._planning.planner import Way
from fastnwb._settings import settings
from fastnwb._storage.cache import Origin, cache
from fastnwb._storage.chunk_source import ChunkSource
from fastnwb._storage.shortcuts.hdf5 import ThroughHDF5
from fastnwb._storage.shortcuts.keys import ALL, INTEGERS, ColumnKeys, Columns, listed_rows

# Beyond these, planning is a small part of the read.
MAX_RESULT_BYTES = 2**20
MAX_COPIES = 128
# Threads gain nothing on decoding less than this.
MAX_INLINE_BYTES = 256 * 2**10

# Rows of one row of chunks: its first row, and where they come from in it and go to.
Part = tuple[int, Any, Any]


class FromCache:
    def __init__(self, source: ChunkSource) -> None:
        self.source, self.stored, self.shelf = source, source.stored, source.shelf
        self.through_hdf5 = ThroughHDF5(self.stored)
        self.shape, self.chunks = self.stored.stable_shape, source.shape
        self.columns = ColumnKeys(self.shape, self.chunks)
        self.padding = [(ALL,) * n for n in reversed(range(len(self.shape) + 1))]

    @property
    def applies(self) -> bool:
        """A filtered chunk has to be read whole; any other only if gaps may be read."""
        return settings.direct and (bool(self.stored.filters) or settings.max_gap_bytes is None)

    def read(self, dataset: Any, key: Any) -> Any:
        if not self.applies:
            return self.through_hdf5.read(dataset, key)
        parts = key if type(key) is tuple else (key,)
        if len(parts) > len(self.shape):
            return None
        origin: list[int] = []
        inner: list[int | slice] = []
        everything = parts + self.padding[len(parts)]
        for part, length, chunk in zip(everything, self.shape, self.chunks, strict=True):
            if type(part) is slice:
                start, stop, step = part.indices(length)
                first = start % chunk
                if step < 0 or not 0 < stop - start <= chunk - first:
                    return self._from_several(parts)
                inner.append(slice(first, first + stop - start, step))
            elif type(part) in INTEGERS and -length <= int(part) < length:
                start = int(part) % length
                first = start % chunk
                inner.append(first)
            else:
                return self._from_several(parts)
            origin.append(start - first)
        values = cache.use(self.shelf, tuple(origin))
        decoded = values is None
        if values is None:
            values = self._decode(tuple(origin))
        self._done(decoded)
        picked = values[tuple(inner)]
        return picked.copy() if isinstance(picked, (np.ndarray, np.void)) else picked

    def _from_several(self, key: tuple[Any, ...]) -> Array | None:
        head = key[0] if key else ALL
        columns = self.columns.parse(key[1:])
        parts = None if columns is None else self._rows(head, columns)
        if columns is None or parts is None:
            return None
        count, each = parts
        shape = columns.shape if type(head) in INTEGERS else (count, *columns.shape)
        if not shape or prod(shape) * self.stored.dtype.itemsize > MAX_RESULT_BYTES:
            return None
        origins = [(edge, *band.origin) for edge, _, _ in each for band in columns.bands]
        found = {origin: cache.use(self.shelf, origin) for origin in origins}
        missing = [origin for origin, values in found.items() if values is None]
        # A plan decodes on threads, and sends the requests for a remote file together.
        costly = self.stored.file.remote or len(missing) * self.source.nbytes > MAX_INLINE_BYTES
        if len(missing) > 1 and costly:
            return None
        found.update((origin, self._decode(origin)) for origin in missing)
        result = np.empty(shape, self.stored.dtype)
        out, chunks = result.reshape(count, *columns.counts), map(found.get, origins)
        for _, source, target in each:
            for band, values in zip(columns.bands, chunks, strict=False):
                assert values is not None
                out[(target, *band.target)] = values[(source, *band.source)]
        self._done(len(missing))
        return result

    def _rows(self, head: Any, columns: Columns) -> tuple[int, list[Part]] | None:
        """How many rows ``head`` picks, and their parts, if those are few."""
        length, chunk, most = self.shape[0], self.chunks[0], MAX_COPIES // len(columns.bands)
        if type(head) is list or type(head) is np.ndarray:
            found = None if columns.has_list else listed_rows(head, length)
            if found is None:
                return None
            rows, start, stop = found
            edge = start - start % chunk
            if stop <= edge + chunk:
                return len(rows), [(edge, rows - edge, ALL)]
            if len(rows) > most:
                return None
            return len(rows), [
                (row - row % chunk, slice(row % chunk, row % chunk + 1), slice(i, i + 1))
                for i, row in enumerate(rows.tolist())
            ]
        if type(head) in INTEGERS and -length <= int(head) < length:
            head = slice(int(head) % length, int(head) % length + 1)
        if type(head) is not slice:
            return None
        start, stop, step = head.indices(length)
        parts: list[Part] = []
        done = 0
        while step > 0 and start < stop and len(parts) < most:
            edge = start - start % chunk
            source = slice(start - edge, min(stop - edge, chunk), step)
            count = (source.stop - source.start - 1) // step + 1
            parts.append((edge, source, slice(done, done + count)))
            start, done = start + count * step, done + count
        return (done, parts) if parts and start >= stop else None

    def _decode(self, origin: Origin) -> Array:
        self.stored.check_open()
        values = self.source.decoded(origin)
        cache.keep(self.shelf, [(origin, values)], may_evict=True)
        return values

    def _done(self, decoded: int) -> None:
        self.shelf.reads += 1
        if not self.stored.id.valid:
            cache.sweep()
            self.stored.check_open()
        if counters:
            record(self.stored.name, Way.CHUNKS.value, int(decoded), decoded * self.source.nbytes)
