"""The shortcut for rows whose chunks are all in the cache."""

from math import prod

from fastnwb._counting import counters, record
from fastnwb._planning.axes import Array, Indices
from fastnwb._planning.planner import Way
from fastnwb._storage.cache import Shelf, cache
from fastnwb._storage.shortcuts.keys import Band, Columns
from fastnwb._storage.shortcuts.rows import MAX_GATHERED_BYTES, MAX_PLAIN_BYTES, RowShortcut
from fastnwb._storage.stored import StoredDataset


class FromCache(RowShortcut):
    way = Way.CHUNKS

    def __init__(self, stored: StoredDataset, shelf: Shelf) -> None:
        super().__init__(stored)
        self.shelf = shelf
        self.corner = (0,) * len(self.row_shape)

    def whole_rows(self, piece: int, start: int, count: int) -> Array | None:
        if count * self.row_bytes > MAX_PLAIN_BYTES:
            return None
        chunk = cache.use(self.shelf, (piece * self.piece_rows, *self.corner))
        if chunk is None:
            return None
        self.done(1, count)
        return chunk[start : start + count].copy().view(self.dtype)

    def taken_rows(self, piece: int, rows: Indices, start: int, stop: int) -> Array | None:
        first = piece * self.piece_rows
        small = len(rows) * self.row_bytes <= MAX_PLAIN_BYTES
        chunk = cache.use(self.shelf, (first, *self.corner)) if small else None
        if chunk is None:
            return None
        self.done(1, len(rows))
        return chunk.take(rows - first, 0).view(self.dtype)

    def band_rows(self, piece: int, band: Band, start: int, stop: int) -> Array | None:
        chunk = cache.use(self.shelf, (piece * self.piece_rows, *band.origin))
        return None if chunk is None else chunk[start:stop]

    def may_gather(self, rows: int, columns: Columns) -> bool:
        return rows * prod(columns.counts) * self.dtype.itemsize <= MAX_GATHERED_BYTES

    def done(self, pieces: int, rows: int) -> None:
        self.shelf.reads += 1
        if not self.id.valid:
            self.stored.check_open()
        if counters:
            record(self.stored.name, self.way.value, 0, 0)
