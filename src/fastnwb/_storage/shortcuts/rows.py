"""Shortcuts that copy rows out of stored pieces: read by offset, or found in the chunk cache."""

import os
from abc import ABC, abstractmethod
from math import prod
from typing import Any

import numpy as np

from fastnwb._counting import counters, record
from fastnwb._planning.axes import Array
from fastnwb._planning.gather import opaque
from fastnwb._planning.planner import PREAD_GAP_BYTES, Way
from fastnwb._settings import settings
from fastnwb._storage.cache import Shelf, cache
from fastnwb._storage.shortcuts.keys import ALL, INTEGERS, Band, ColumnKeys, Columns, listed_rows
from fastnwb._storage.stored import StoredDataset
from fastnwb._storage.ways.ranges import ShortReadError, as_bytes, pread_fully

# Larger reads gain more from maps and threads than planning costs them.
MAX_PLAIN_BYTES = 4 * 2**20
MAX_GATHERED_BYTES = 2**20
MAX_PIECES = 64
# Up to this many scattered rows, a read for each costs less than planning.
MAX_SEPARATE_ROWS = 48


class RowShortcut(ABC):
    """Knows keys that are a row, a slice or a list of rows, and then simple parts."""

    way: Way

    def __init__(self, stored: StoredDataset) -> None:
        self.stored = stored
        self.id = stored.id
        self.dtype = stored.dtype
        self.moved = opaque(stored.dtype.itemsize)
        shape = stored.stable_shape
        piece_shape = stored.chunks or shape
        self.length, self.row_shape = shape[0], shape[1:]
        self.piece_rows, self.piece_row_shape = piece_shape[0], piece_shape[1:]
        self.row_bytes = prod(self.piece_row_shape) * stored.dtype.itemsize
        self.row_major = self.piece_row_shape == self.row_shape
        self.columns = ColumnKeys(shape, piece_shape)

    @abstractmethod
    def whole_rows(self, piece: int, start: int, count: int) -> Array | None:
        """A new array of rows from one piece of row-major data."""

    @abstractmethod
    def band_rows(self, piece: int, band: Band, start: int, stop: int) -> Array | None:
        """Rows of one piece, with opaque items. The caller only reads them."""

    @abstractmethod
    def may_gather(self, rows: int, columns: Columns) -> bool:
        """Whether taking ``columns`` from this many rows is a small read."""

    @abstractmethod
    def done(self, pieces: int, rows: int) -> None:
        """Called once a key has been answered from that many pieces and rows."""

    def read(self, dataset: Any, key: Any) -> Any:
        if not settings.direct:
            return None
        rest: tuple[Any, ...] = ()
        if type(key) is tuple:
            key, rest = (key[0], key[1:]) if key else (ALL, ())
        kind = type(key)
        step = 1
        if kind is slice:
            start, stop, step = key.indices(self.length)
            if start >= stop or step < 0:
                return None
        elif kind in INTEGERS:
            start = int(key)
            if start < 0:
                start += self.length
            if not 0 <= start < self.length:
                return None
            stop = start + 1
        elif kind is list or kind is np.ndarray:
            return self._listed(key, rest)
        else:
            return self.read(dataset, ALL) if key is Ellipsis and not rest else None

        piece, first = divmod(start, self.piece_rows)
        count = stop - start
        if not rest and step == 1 and self.row_major and first + count <= self.piece_rows:
            rows = self.whole_rows(piece, first, count)
        else:
            rows = self._gathered(start, stop, step, rest)
        if rows is None or kind is slice:
            return rows
        # A view would stand for a scalar of a compound, and not own its data otherwise.
        return rows[0] if rows.ndim == 1 else rows.reshape(rows.shape[1:])

    def _gathered(self, start: int, stop: int, step: int, rest: tuple[Any, ...]) -> Array | None:
        columns = self.columns.parse(rest)
        rows = self.piece_rows
        if columns is None or not self.may_gather(stop - start, columns):
            return None
        pieces = range(start // rows, (stop - 1) // rows + 1)
        if len(pieces) * len(columns.bands) > MAX_PIECES:
            return None
        if step > 1 and (step > rows or not self._may_skip(step - 1)):
            return None
        count = len(range(start, stop, step))
        out = np.empty((count, *columns.counts), self.moved)
        done = read = reads = 0
        for piece in pieces:
            first = start + done * step - piece * rows
            here = range(first, min(stop - piece * rows, rows), step)
            if not here:
                continue
            source, target = slice(None, None, step), slice(done, done + len(here))
            for band in columns.bands:
                block = self.band_rows(piece, band, first, here[-1] + 1)
                if block is None:
                    return None
                out[(target, *band.target)] = block[(source, *band.source)]
                read += len(block)
                reads += 1
            done += len(here)
        self.done(reads, read)
        return out.view(self.dtype).reshape(count, *columns.shape)

    def _may_skip(self, rows: int) -> bool:
        return settings.max_gap_bytes is None and rows * self.row_bytes <= PREAD_GAP_BYTES

    def _listed(self, key: Any, rest: tuple[Any, ...]) -> Array | None:
        columns = self.columns.parse(rest)
        found = listed_rows(key, self.length) if getattr(key, "ndim", 1) else None
        if columns is None or found is None or columns.has_list:
            return None
        rows, start, stop = found
        adjacent = (stop - 1) // self.piece_rows - start // self.piece_rows < 2
        if adjacent and self._may_skip((stop - start) // len(rows)):
            block = self._gathered(start, stop, 1, rest)
            return None if block is None else block.take(rows - start, 0)
        if len(rows) * len(columns.bands) > MAX_SEPARATE_ROWS or not self.may_gather(1, columns):
            return None
        return self._separate(rows.tolist(), columns)

    def _separate(self, rows: list[int], columns: Columns) -> Array | None:
        if len(rows) * self.row_bytes > MAX_GATHERED_BYTES:
            return None
        out = np.empty((len(rows), *columns.counts), self.moved)
        for band in columns.bands:
            source, target = (ALL, *band.source), out[(ALL, *band.target)]
            for i, row in enumerate(rows):
                piece, first = divmod(row, self.piece_rows)
                block = self.band_rows(piece, band, first, first + 1)
                if block is None:
                    return None
                target[i : i + 1] = block[source]
        self.done(len(rows) * len(columns.bands), len(rows) * len(columns.bands))
        return out.view(self.dtype).reshape(len(rows), *columns.shape)


class ByOffset(RowShortcut):
    way = Way.PREAD

    def __init__(self, stored: StoredDataset) -> None:
        super().__init__(stored)
        assert stored.addresses is not None
        self.address = stored.addresses.item
        self.descriptor = stored.file.descriptor
        self.remote = stored.file.remote
        if self.remote is not None:
            self.way = Way.FETCH

    def _fill(self, block: Array, offset: int) -> None:
        try:
            if self.descriptor is None:
                assert self.remote is not None
                self.remote.read_into(as_bytes(block), offset)
            elif os.preadv(self.descriptor, (block,), offset) != block.nbytes:
                pread_fully(self.descriptor, as_bytes(block), offset)
        except ShortReadError:
            raise self.stored.truncated() from None
        except OSError:
            self.stored.check_open()
            raise

    def whole_rows(self, piece: int, start: int, count: int) -> Array | None:
        if count * self.row_bytes > MAX_PLAIN_BYTES:
            return None
        rows = np.empty((count, *self.row_shape), self.dtype)
        self._fill(rows, self.address(piece) + start * self.row_bytes)
        self.done(1, count)
        return rows

    def band_rows(self, piece: int, band: Band, start: int, stop: int) -> Array | None:
        block = np.empty((stop - start, *self.piece_row_shape), self.moved)
        self._fill(block, self.address((piece, *band.cell)) + start * self.row_bytes)
        return block

    def may_gather(self, rows: int, columns: Columns) -> bool:
        nbytes = rows * self.row_bytes * len(columns.bands)
        unwanted = self.row_bytes * len(columns.bands) - prod(columns.counts) * self.dtype.itemsize
        if self.remote is not None and len(columns.bands) > 1:
            return False
        if settings.max_gap_bytes is not None and (unwanted or columns.has_list):
            return False
        return nbytes <= MAX_GATHERED_BYTES and unwanted <= PREAD_GAP_BYTES * len(columns.bands)

    def _separate(self, rows: list[int], columns: Columns) -> Array | None:
        # A plan sends its requests together.
        return None if self.remote is not None else super()._separate(rows, columns)

    def done(self, pieces: int, rows: int) -> None:
        # If the dataset is open now, the descriptor was HDF5's all the while.
        if not self.id.valid:
            self.stored.check_open()
        if counters:
            record(self.stored.name, self.way.value, pieces, rows * self.row_bytes)


class DryRun(ByOffset):
    """Tells what `ByOffset` would read."""

    tally = 0, 0

    def _fill(self, block: Array, offset: int) -> None:
        pass

    def done(self, pieces: int, rows: int) -> None:
        self.tally = pieces, rows * self.row_bytes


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
