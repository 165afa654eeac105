"""The shortcut for data whose bytes can be read by offset."""

import mmap
import os
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from fastnwb._counting import counters, record
from fastnwb._planning.axes import Array, Axis, Indices, Runs, requested_indices
from fastnwb._planning.gather import LONG_RUN_ROWS
from fastnwb._planning.planner import PREAD_GAP_BYTES, Way
from fastnwb._settings import settings
from fastnwb._storage.pool import MIN_THREADED_COPY_BYTES
from fastnwb._storage.shortcuts.keys import Band, Columns
from fastnwb._storage.shortcuts.rows import (
    MAX_GATHERED_BYTES,
    MAX_PLAIN_BYTES,
    MAX_SEPARATE_ROWS,
    RowShortcut,
)
from fastnwb._storage.stored import StoredDataset
from fastnwb._storage.ways.mapped import MAPPED_BYTES, map_bytes
from fastnwb._storage.ways.ranges import ShortReadError, as_bytes, pread_fully

# Copying this much takes as long as mapping it.
MAX_UNMAPPED_BYTES = 256 * 2**10
# Cluster schedulers may cap address space as if it were memory.
MAX_ADDRESS_SPACE_BYTES = 128 * 2**20


class ByOffset(RowShortcut):
    way = Way.PREAD

    def __init__(self, stored: StoredDataset) -> None:
        super().__init__(stored)
        assert stored.addresses is not None
        self.address = stored.addresses.item
        self.descriptor = stored.file.descriptor
        # Bytes without alignment, as NumPy would first copy all of an unaligned map.
        self.row_item = np.dtype((np.void, min(self.row_bytes, MIN_THREADED_COPY_BYTES)))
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
        except (ShortReadError, OSError) as error:
            raise self._explained(error) from None

    def whole_rows(self, piece: int, start: int, count: int) -> Array | None:
        if count * self.row_bytes > MAX_PLAIN_BYTES:
            return None
        rows = np.empty((count, *self.row_shape), self.dtype)
        self._fill(rows, self.address(piece) + start * self.row_bytes)
        self.done(1, count)
        return rows

    def taken_rows(self, piece: int, rows: Indices, start: int, stop: int) -> Array | None:
        if (stop - start) * self.row_bytes > MAX_UNMAPPED_BYTES:
            return self._mapped(piece, rows, start, stop)
        if len(rows) * self.row_bytes > MAX_PLAIN_BYTES:
            return None
        block = self.whole_rows(piece, start % self.piece_rows, stop - start)
        return None if block is None else block.take(rows - start, 0)

    def ragged_rows(self, axis: Axis) -> Array | None:
        if type(axis) is not Runs or self.remote is not None or axis.stop > self.length:
            return None
        if axis.run_count <= MAX_SEPARATE_ROWS:
            return self._runs(axis) if axis.count * self.row_bytes <= MAX_PLAIN_BYTES else None
        start, stop = axis.first, axis.stop
        piece = start // self.piece_rows
        short = axis.count < LONG_RUN_ROWS * axis.run_count
        if short and (stop - 1) // self.piece_rows == piece:
            dense = self._may_skip((stop - start) // axis.count)
            return self._mapped(piece, requested_indices(axis), start, stop) if dense else None
        return None

    def _runs(self, runs: Runs) -> Array:
        out = np.empty((runs.count, *self.row_shape), self.dtype)
        reads = 0
        columns = runs.starts.tolist(), runs.lengths.tolist(), runs.targets.tolist()
        for start, length, target in zip(*columns, strict=True):
            while length:
                piece, first = divmod(start, self.piece_rows)
                count = min(length, self.piece_rows - first)
                self._fill(
                    out[target : target + count], self.address(piece) + first * self.row_bytes
                )
                start, length, target = start + count, length - count, target + count
                reads += 1
        self.done(reads, runs.count)
        return out

    def _mapped(self, piece: int, rows: Indices, start: int, stop: int) -> Array | None:
        row_bytes = self.row_bytes
        if len(rows) * row_bytes >= MIN_THREADED_COPY_BYTES:
            return None
        if (stop - start) * row_bytes > MAX_ADDRESS_SPACE_BYTES or not self.stored.file.mappable:
            return None
        cuts = [0, len(rows)]
        if (stop - start) * row_bytes > MAPPED_BYTES:
            if np.count_nonzero(rows[1:] < rows[:-1]):
                return None
            step = MAPPED_BYTES // row_bytes
            cuts[1:1] = rows.searchsorted(list(range(start + step, stop, step))).tolist()
        offset = self.address(piece) + start % self.piece_rows * row_bytes
        # Mapping from row 0 costs only address space, and spares a pass over the indices.
        if piece == 0 and stop * row_bytes <= MAX_ADDRESS_SPACE_BYTES:
            offset, start = self.address(0), 0
        out = np.empty((len(rows), *self.row_shape), self.dtype)
        self._take_mapped(offset, stop - start, rows - start if start else rows, cuts, out)
        self.done(len(cuts) - 1, len(rows), Way.MAP)
        return out

    def _take_mapped(
        self, offset: int, count: int, rows: Indices, cuts: list[int], out: Array
    ) -> None:
        assert self.descriptor is not None
        stop = offset + count * self.row_bytes
        try:
            pages, start = map_bytes(self.descriptor, offset, stop, self.stored.file.size)
        except (ShortReadError, OSError) as error:
            raise self._explained(error) from None
        with pages:
            # If the dataset is still open, it is its file that was mapped.
            self.stored.check_open()
            source = np.ndarray(count, self.row_item, pages, offset - start)
            target = np.ndarray(len(rows), self.row_item, out)
            for a, b in pairwise(cuts):
                if a:
                    pages.madvise(mmap.MADV_DONTNEED)
                source.take(rows[a:b], 0, target[a:b], "clip")

    def _explained(self, error: Exception) -> Exception:
        self.stored.check_open()
        return self.stored.truncated() if isinstance(error, ShortReadError) else error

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

    def done(self, pieces: int, rows: int, way: Way | None = None) -> None:
        # If the dataset is open now, the descriptor was HDF5's all the while.
        if not self.id.valid:
            self.stored.check_open()
        if counters:
            record(self.stored.name, (way or self.way).value, pieces, rows * self.row_bytes)


class DryRun(ByOffset):
    """Tells what `ByOffset` would read."""

    tally = 0, 0

    def _fill(self, block: Array, offset: int) -> None:
        pass

    def _take_mapped(self, *arguments: Any) -> None:
        pass

    def done(self, pieces: int, rows: int, way: Way | None = None) -> None:
        self.way = way or self.way
        self.tally = pieces, rows * self.row_bytes
