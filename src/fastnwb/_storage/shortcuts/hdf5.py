"""The shortcut for small selections that HDF5 reads well as they are."""

from itertools import pairwise
from math import prod
from time import perf_counter
from typing import Any

import h5py
import numpy as np
from h5py._objects import phil

from fastnwb._counting import counters, record
from fastnwb._planning.planner import STREAM_GAP_BYTES, Way
from fastnwb._storage.hdf5_reads import read_box, read_points
from fastnwb._storage.shortcuts.keys import ALL, INTEGERS, listed_rows
from fastnwb._storage.stored import Element, StoredDataset

# HDF5 gets through this much storage in the time that a plan and a map would take.
MAX_TOUCHED_BYTES = 4 * 2**20
# With a step or a list, HDF5 may go element by element, each worth this many bytes.
ELEMENT_COST_BYTES = 2048
# h5py makes a hyperslab for each listed index.
MAX_LISTED_INDICES = 32
MAX_POINTS = 256
# HDF5 reads a chunk below this size in the time that a plan spends on one.
SMALL_CHUNK_BYTES = 128 * 2**10


class ThroughHDF5:
    def __init__(self, stored: StoredDataset) -> None:
        self.stored = stored
        self.streamed = stored.file.is_streamed
        self.row_bytes = prod(stored.stable_shape[1:]) * stored.dtype.itemsize
        self.length = stored.stable_shape[0] if stored.stable else None
        self._compiled_read: Any = None

    def choose(self, parts: tuple[Any, ...]) -> Way | None:
        """The way, if the key is a small read. A bad key may pass, and then fails in h5py."""
        head = parts[0] if parts else ALL
        if type(head) is slice and head.step is None:
            start, stop, _ = head.indices(self.length or self.stored.shape[0])
            rows = stop - start
        elif type(head) in INTEGERS:
            rows = 1
        else:
            return self._weigh(parts)
        for part in parts[1:]:
            if type(part) not in INTEGERS and (type(part) is not slice or part.step is not None):
                return self._weigh(parts)
            # Through a file object, each stretch of bytes is a call.
            if self.streamed and part != ALL and (rows > 1 or len(parts) > 2):
                return None
        if not 0 < rows * self.row_bytes <= MAX_TOUCHED_BYTES:
            return self._weigh(parts)
        return Way.HYPERSLABS

    def _weigh(self, parts: tuple[Any, ...]) -> Way | None:
        stored = self.stored
        shape = stored.shape
        if self.streamed:
            return Way.HYPERSLABS if len(parts) == 1 and self._are_far_apart(parts[0]) else None
        if len(parts) > len(shape):
            return None
        touched = elements = stored.dtype.itemsize
        lists = steps = 0
        padded = (*parts, *[ALL] * (len(shape) - len(parts)))
        pieces = stored.chunks or (1, *shape[1:])
        for part, length, piece in zip(padded, shape, pieces, strict=True):
            if type(part) in INTEGERS:
                count = span = 1
            elif type(part) is slice:
                picks = range(*part.indices(length))
                if picks.step < 0:
                    return None
                count, span = len(picks), picks.stop - picks.start
                steps += picks.step > 1 and bool(stored.chunks or part is padded[-1])
            elif type(part) is list or (type(part) is np.ndarray and part.ndim):
                if len(shape) == 1:
                    few = len(part) <= MAX_POINTS and listed_rows(part, length)
                    return Way.POINTS if few else None
                if not _suits_h5py(part, length):
                    return None
                count, span, lists = len(part), length, lists + 1
            else:
                return None
            touched *= min(count * piece, span + piece - 1, length)
            elements *= count
        if lists or steps:
            elements //= stored.dtype.itemsize
            if not stored.chunks and type(padded[-1]) is slice and not steps:
                elements //= max(1, count)  # HDF5 moves the last axis in one go
            # A few elements from small chunks are mostly in HDF5's cache.
            small = (
                stored.chunks and prod(stored.chunks) * stored.dtype.itemsize < SMALL_CHUNK_BYTES
            )
            touched = max(1 if small else touched, elements * ELEMENT_COST_BYTES)
        return Way.HYPERSLABS if lists < 2 and elements and touched <= MAX_TOUCHED_BYTES else None

    def _are_far_apart(self, rows: Any) -> bool:
        """Whether these are a few rows that a plan would not join into fewer calls."""
        if not (type(rows) is list or (type(rows) is np.ndarray and rows.ndim)):
            return False
        if (
            not _suits_h5py(rows, self.stored.shape[0])
            or len(rows) * self.row_bytes > MAX_TOUCHED_BYTES
        ):
            return False
        gaps = [int(b - a) - 1 for a, b in pairwise(rows)]
        near = any(0 < gap * self.row_bytes <= STREAM_GAP_BYTES for gap in gaps)
        return not near and self.stored.file.remote is None

    def read(self, dataset: h5py.Dataset, key: Any, element: Element | None = None) -> Any:
        stored = self.stored
        parts = key if type(key) is tuple else (key,)
        try:
            way = self.choose(parts)
            if way is None:
                return None
            if perf_counter() > stored.whole_until:
                stored.check_whole()
            if way is Way.HYPERSLABS and self._compiled_read is not None:
                with phil:
                    result = self._compiled_read(parts)
            else:
                result = self._read(dataset, parts, way, element)
        except (IndexError, OverflowError, TypeError, ValueError):
            return None  # parsing the key raises the error that names the cause
        except (OSError, RuntimeError):
            stored.check_open()
            if stored.filters and stored.file.remote is None:
                return None  # a plan makes the same read, and finds the chunk that is at fault
            raise
        if counters and result is not None:
            count = result.size if isinstance(result, np.ndarray) else 1
            if count:
                record(stored.name, way.value, 1, count * stored.dtype.itemsize)
        return result

    def _read(
        self, dataset: h5py.Dataset, parts: tuple[Any, ...], way: Way, element: Element | None
    ) -> Any:
        stored = self.stored
        if way is Way.POINTS:
            element = element or stored.element
            points = np.asarray(parts[0], np.uint64)[:, None]
            return read_points(stored, points, element.dtype, element)
        if stored.stable and getattr(dataset, "_fast_read_ok", False):
            # h5py's compiled reader for numbers. Calling it directly pays for our own checks.
            self._compiled_read = dataset._fast_reader.read
        elif len(parts) == 1 and type(parts[0]) is slice and parts[0].step is None:
            length, *row_shape = stored.shape
            start, stop, _ = parts[0].indices(length)
            corner = (start, *[0] * len(row_shape))
            return read_box(stored, corner, (stop - start, *row_shape), element or stored.element)
        return h5py.Dataset.__getitem__(dataset, parts) if element is None else None


def _suits_h5py(indices: Any, length: int) -> bool:
    """h5py refuses indices that do not ascend, except unsigned ones, which it reads sorted."""
    if not 0 < len(indices) <= MAX_LISTED_INDICES:
        return False
    if type(indices) is not list:
        indices = indices.tolist()
    ascending = set(map(type, indices)) == {int} and indices == sorted(set(indices))
    return ascending and indices[0] >= 0 and indices[-1] < length
