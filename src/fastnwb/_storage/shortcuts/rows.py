"""What the shortcuts that copy rows out of stored pieces have in common."""

from abc import ABC, abstractmethod
from math import prod
from typing import Any

import numpy as np

from fastnwb._planning.axes import Array, Axis, Indices
from fastnwb._planning.gather import opaque
from fastnwb._planning.keys import Picked
from fastnwb._planning.planner import PREAD_GAP_BYTES, Way
from fastnwb._settings import settings
from fastnwb._storage.shortcuts.keys import ALL, INTEGERS, Band, ColumnKeys, Columns, listed_rows
from fastnwb._storage.stored import StoredDataset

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
    def taken_rows(self, piece: int, rows: Indices, start: int, stop: int) -> Array | None:
        """The same for rows that lie close together, from ``start`` to ``stop`` of the dataset."""

    @abstractmethod
    def band_rows(self, piece: int, band: Band, start: int, stop: int) -> Array | None:
        """Rows of one piece, with opaque items. The caller only reads them."""

    @abstractmethod
    def may_gather(self, rows: int, columns: Columns) -> bool:
        """Whether taking ``columns`` from this many rows is a small read."""

    @abstractmethod
    def done(self, pieces: int, rows: int) -> None:
        """Called once a key has been answered from that many pieces and rows."""

    def ragged_rows(self, axis: Axis) -> Array | None:
        """Whole rows of row-major data, without reading any other."""
        return None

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
        elif kind is Picked:
            return None if rest or not self.row_major else self.ragged_rows(key.axis)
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
        found = listed_rows(key, self.length)
        if found is None:
            return None
        rows, start, stop = found
        dense = self._may_skip((stop - start) // len(rows))
        piece, first = divmod(start, self.piece_rows)
        if dense and not rest and self.row_major and first + stop - start <= self.piece_rows:
            return self.taken_rows(piece, rows, start, stop)
        columns = self.columns.parse(rest)
        if columns is None or columns.has_list or len(rows) * self.row_bytes > MAX_PLAIN_BYTES:
            return None
        if dense and (stop - 1) // self.piece_rows - piece < 2:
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
