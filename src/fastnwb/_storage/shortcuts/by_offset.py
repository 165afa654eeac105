"""The shortcut for whole rows that can be read by offset."""

import mmap
import os
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from fastnwb._counting import counters, record
from fastnwb._planning.axes import Array, Axis, Indices, Runs, requested_indices
from fastnwb._planning.gather import LONG_RUN_ROWS
from fastnwb._planning.keys import Picked
from fastnwb._planning.planner import PREAD_GAP_BYTES, Way
from fastnwb._settings import settings
from fastnwb._storage.memory import CHECKED_RESULT_BYTES
from fastnwb._storage.pool import MIN_THREADED_COPY_BYTES
from fastnwb._storage.shortcuts.hdf5 import ThroughHDF5
from fastnwb._storage.shortcuts.keys import ALL, INTEGERS, listed_rows
from fastnwb._storage.shortcuts.mapped_rows import Windows, take_rows
from fastnwb._storage.stored import StoredDataset
from fastnwb._storage.ways.mapped import MAPPED_BYTES, with_map
from fastnwb._storage.ways.ranges import ShortReadError, as_bytes, pread_fully

# A larger result is left to a plan, which can use threads.
MAX_RESULT_BYTES = MIN_THREADED_COPY_BYTES
# Up to this many reads, a loop in Python costs less than planning.
MAX_READS = 96
# Up to this many rows, a slice with a step is as quick when it is spelled out.
MAX_STEPPED_ROWS = 2**15
# Copying this much takes as long as mapping it.
MAX_UNMAPPED_BYTES = 256 * 2**10
# If a quarter of a span is wanted, most of it has to come from memory anyway, and one read beats
# the faults of a map for as long as the span fits the processor's cache.
CROWDED_SPAN_PER_ROW = 4
MAX_CROWDED_BYTES = 4 * 2**20
# Cluster schedulers may cap address space as if it were memory.
MAX_ADDRESS_SPACE_BYTES = 128 * 2**20


class ByOffset:
    """For row-major data, whose pieces are its chunks, or all of it if it is contiguous."""

    def __init__(self, stored: StoredDataset) -> None:
        assert stored.addresses is not None
        self.stored = stored
        self.through_hdf5 = ThroughHDF5(stored)
        self.id, self.dtype = stored.id, stored.dtype
        self.address = stored.addresses.item
        self.descriptor, self.remote = stored.file.descriptor, stored.file.remote
        self.way = Way.PREAD if self.remote is None else Way.FETCH
        self.length, self.row_shape = stored.stable_shape[0], stored.stable_shape[1:]
        self.piece_rows = (stored.chunks or stored.stable_shape)[0]
        self.row_bytes = prod(self.row_shape) * self.dtype.itemsize
        self.max_rows = MAX_RESULT_BYTES // self.row_bytes
        # One long read keeps the system's read-ahead going, and threads would gain it little.
        self.max_run_rows = self.max_rows if self.remote else CHECKED_RESULT_BYTES // self.row_bytes

    def read(self, dataset: Any, key: Any) -> Any:
        try:
            result = self.rows(key) if settings.direct else None
        except MemoryError:
            return None  # a plan's error names the dataset
        return self.through_hdf5.read(dataset, key) if result is None else result

    def rows(self, key: Any) -> Any:
        kind = type(key)
        if kind is slice:
            start, stop, step = key.indices(self.length)
            if step == 1 and 0 < stop - start <= self.max_run_rows:
                return self._run(start, stop - start, (stop - start, *self.row_shape))
            if step > 1 and 0 < stop - start <= step * MAX_STEPPED_ROWS:
                return self._stepped(start, stop, step)
        elif kind in INTEGERS:
            row = int(key)
            if -self.length <= row < self.length and self.max_rows:
                result = self._run(row % self.length, 1, self.row_shape)
                return result if result is None or self.row_shape else result[()]
        elif kind is list or kind is np.ndarray:
            return self._listed(key)
        elif kind is Picked:
            return self._ragged(key.axis)
        elif kind is tuple and len(key) == 2 and self.row_shape:
            return self._with_columns(*key)
        elif key is Ellipsis or (kind is tuple and not key):
            return self.rows(ALL)
        return None

    def _with_columns(self, head: Any, columns: Any) -> Any:
        kind = type(columns)
        if columns is Ellipsis or (kind is slice and columns == ALL):
            return self.rows(head) if type(head) is not tuple else None
        if settings.max_gap_bytes is not None or self.row_bytes > PREAD_GAP_BYTES:
            return None
        if not (kind in INTEGERS or kind is slice or (kind is list and _are_ints(columns))):
            return None
        key: Any = (ALL, columns)
        if type(head) is slice:
            start, stop, step = head.indices(self.length)
            count = stop - start if step == 1 else 0
        elif type(head) in INTEGERS and -self.length <= int(head) < self.length:
            start, count, key = int(head) % self.length, 1, columns
        else:
            return None
        listed = columns if kind is list else () if kind is slice else (columns,)
        width = self.row_shape[0]
        if listed and not -width <= min(listed) <= max(listed) < width:
            return None
        if not 0 < count * self.row_bytes <= MAX_UNMAPPED_BYTES:
            return None
        block = self._run(start, count, (count, *self.row_shape))
        if block is None:
            return None
        picked = (block[0] if key is columns else block)[key]
        return picked.copy() if type(picked) in (np.ndarray, np.void) else picked

    def _stepped(self, start: int, stop: int, step: int) -> Array | None:
        span = stop - start
        if span * self.row_bytes > MAX_UNMAPPED_BYTES or not self._is_dense(1, step):
            return self._listed(np.arange(start, stop, step))
        block = self._run(start, span, (span, *self.row_shape))
        return None if block is None else block[::step].copy()

    def _run(self, start: int, count: int, shape: tuple[int, ...]) -> Array | None:
        piece, first = divmod(start, self.piece_rows)
        if first + count > self.piece_rows:
            return self._runs([start], [count], [0], count)
        out = np.empty(shape, self.dtype)
        self._fill(out, self.address(piece) + first * self.row_bytes)
        self._done(self.way, 1, count)
        return out

    def _runs(
        self, starts: list[int], lengths: list[int], targets: list[int], count: int
    ) -> Array | None:
        # A plan sends the requests for a remote file together.
        if self.remote is not None or len(starts) + count // self.piece_rows > MAX_READS:
            return None
        out = np.empty((count, *self.row_shape), self.dtype)
        reads = 0
        for start, length, target in zip(starts, lengths, targets, strict=True):
            while length:
                piece, first = divmod(start, self.piece_rows)
                rows = min(length, self.piece_rows - first)
                offset = self.address(piece) + first * self.row_bytes
                self._fill(out[target : target + rows], offset)
                start, length, target, reads = start + rows, length - rows, target + rows, reads + 1
        self._done(self.way, reads, count)
        return out

    def _listed(self, key: Any) -> Array | None:
        found = listed_rows(key, self.length)
        if found is None or len(found[0]) > self.max_rows:
            return None
        rows, start, stop = found
        span = stop - start
        if self._is_dense(len(rows), span):
            crowded = span <= CROWDED_SPAN_PER_ROW * len(rows)
            if span * self.row_bytes <= (MAX_CROWDED_BYTES if crowded else MAX_UNMAPPED_BYTES):
                block = self._run(start, span, (span, *self.row_shape))
                return None if block is None else block.take(rows - start, 0, None, "clip")
            if start // self.piece_rows == (stop - 1) // self.piece_rows:
                return self._mapped(rows, start, stop)
        if len(rows) > MAX_READS:
            return None
        listed = rows.tolist()
        opens = [i for i, row in enumerate(listed) if not i or row != listed[i - 1] + 1]
        lengths = [b - a for a, b in pairwise([*opens, len(listed)])]
        return self._runs([listed[i] for i in opens], lengths, opens, len(listed))

    def _ragged(self, axis: Axis) -> Array | None:
        """Reads no row but those asked for."""
        if type(axis) is not Runs or axis.count > self.max_rows or axis.stop > self.length:
            return None
        if axis.run_count < MAX_READS:
            columns = axis.starts.tolist(), axis.lengths.tolist(), axis.targets.tolist()
            return self._runs(*columns, axis.count)
        start, stop = axis.first, axis.stop
        in_one_piece = start // self.piece_rows == (stop - 1) // self.piece_rows
        if not (in_one_piece and self._is_dense(axis.count, stop - start)):
            return None
        width = axis.count // axis.run_count
        if not axis.ordered and not np.count_nonzero(axis.lengths != width):
            return self._mapped(axis.starts, start, stop, Windows(width, axis.targets // width))
        return self._mapped(requested_indices(axis), start, stop) if width < LONG_RUN_ROWS else None

    def _is_dense(self, count: int, span: int) -> bool:
        gaps_allowed = settings.max_gap_bytes is None
        return gaps_allowed and (span - count) * self.row_bytes <= count * PREAD_GAP_BYTES

    def _mapped(
        self, rows: Indices, start: int, stop: int, windows: Windows | None = None
    ) -> Array | None:
        row_bytes = self.row_bytes
        if (stop - start) * row_bytes > MAX_ADDRESS_SPACE_BYTES or not self.stored.file.mappable:
            return None
        cuts = [0, len(rows)]
        if (stop - start) * row_bytes > MAPPED_BYTES:
            if np.count_nonzero(rows[1:] < rows[:-1]):
                return None
            step = max(1, MAPPED_BYTES // row_bytes)
            cuts[1:1] = rows.searchsorted(list(range(start + step, stop, step))).tolist()
        piece, first = divmod(start, self.piece_rows)
        # Mapping from row 0 costs only address space, and spares a pass over the indices.
        if piece == 0 and stop * row_bytes <= MAX_ADDRESS_SPACE_BYTES:
            first = start = 0
        count = len(rows) * (windows.width if windows else 1)
        out = np.empty((count, *self.row_shape), self.dtype)
        offset = self.address(piece) + first * row_bytes
        take = partial(take_rows, rows - start if start else rows, cuts, windows, out)
        self._with_map(offset, offset + (stop - start) * row_bytes, take)
        self._done(Way.MAP, len(cuts) - 1, count)
        return out

    def _with_map(self, start: int, stop: int, use: Callable[[mmap.mmap, int, int], None]) -> None:
        def checked(pages: mmap.mmap, first: int) -> None:
            # If the dataset is still open, it is its file that was mapped.
            self.stored.check_open()
            use(pages, start - first, stop - start)

        assert self.descriptor is not None
        try:
            with_map(self.descriptor, start, stop, self.stored.file.size, checked)
        except (ShortReadError, OSError) as error:
            raise self._explained(error) from None

    def _fill(self, block: Any, offset: int) -> None:
        try:
            if self.descriptor is None:
                assert self.remote is not None
                self.remote.read_into(as_bytes(block), offset)
            elif os.preadv(self.descriptor, (block,), offset) != block.nbytes:
                pread_fully(self.descriptor, as_bytes(block), offset)
        except (ShortReadError, OSError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> Exception:
        self.stored.check_open()
        return self.stored.truncated() if isinstance(error, ShortReadError) else error

    def _done(self, way: Way, reads: int, rows: int) -> None:
        # If the dataset is open now, the descriptor was HDF5's all the while.
        if not self.id.valid:
            self.stored.check_open()
        if counters:
            record(self.stored.name, way.value, reads, rows * self.row_bytes)


def _are_ints(items: list[Any]) -> bool:
    return bool(items) and INTEGERS.issuperset(map(type, items))


class DryRun(ByOffset):
    """Tells what `ByOffset` would read."""

    outcome: tuple[Way, tuple[int, int]] | None = None

    def _fill(self, *arguments: Any) -> None:
        pass

    def _with_map(self, *arguments: Any) -> None:
        pass

    def _done(self, way: Way, reads: int, rows: int) -> None:
        self.outcome = way, (reads, rows * self.row_bytes)
