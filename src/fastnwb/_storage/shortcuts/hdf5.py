"""The shortcut for data that only HDF5 can read: keys that are a single selection."""

from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5s

from fastnwb._counting import counters, record
from fastnwb._planning.axes import Array
from fastnwb._planning.layout import Medium
from fastnwb._planning.planner import Way
from fastnwb._storage.shortcuts.keys import ALL, INTEGERS, listed_rows
from fastnwb._storage.stored import Element, StoredDataset
from fastnwb._storage.ways.points import read_points

# Larger reads can afford a plan, which also checks that they fit in memory.
MAX_ROWS_BYTES = 4 * 2**20
# Up to this many indices, h5py's hyperslab for each costs less than planning.
MAX_HYPERSLAB_ROWS = 32
MAX_POINTS = 256

_stock_read = h5py.Dataset.__getitem__


class ThroughHDF5:
    def __init__(self, stored: StoredDataset) -> None:
        self.stored = stored
        self.local = stored.file.medium is Medium.LOCAL
        # h5py has a compiled reader for plain numbers, which it keeps only for read-only files.
        self.stock_is_quick = stored.stable and stored.dtype.kind in "iuf"

    def choose(self, key: Any) -> tuple[Way, int, int] | None:
        """The way, and the start and stop of the rows, if the key is a small read."""
        shape = self.stored.shape
        rest: tuple[Any, ...] = ()
        if type(key) is tuple:
            key, rest = (key[0], key[1:]) if key else (ALL, ())
            if len(rest) >= len(shape) or not all(map(self._is_basic, rest, shape[1:])):
                return None
        kind, way = type(key), Way.HYPERSLABS
        if kind is slice:
            start, stop, step = key.indices(shape[0])
            count = stop - start
            if count <= 0 or step < 0 or (step > 1 and not self.local):
                return None
        elif kind in INTEGERS:
            if not -shape[0] <= int(key) < shape[0]:
                return None
            start = int(key) % shape[0]
            stop, count = start + 1, 1
        elif (kind is list or (kind is np.ndarray and key.ndim)) and self.local:
            found = listed_rows(key, shape[0]) if len(key) <= MAX_POINTS else None
            if found is None:
                return None
            rows, start, stop = found
            count = len(rows)
            if len(shape) == 1:
                way = Way.POINTS
            elif count > MAX_HYPERSLAB_ROWS or np.count_nonzero(rows[1:] <= rows[:-1]):
                return None
        else:
            return None
        # Through a file object, part of each row would be a call for each row.
        if rest and count > 1 and not self.local and any(part != ALL for part in rest):
            return None
        nbytes = count * prod(shape[1:]) * self.stored.dtype.itemsize
        return (way, start, stop) if 0 < nbytes <= MAX_ROWS_BYTES else None

    def _is_basic(self, part: Any, length: int) -> bool:
        if type(part) is slice:
            start, stop, step = part.indices(length)
            return start < stop and (step == 1 or (step > 1 and self.local))
        return type(part) in INTEGERS and -length <= int(part) < length

    def read(self, dataset: h5py.Dataset, key: Any, element: Element | None = None) -> Any:
        stored = self.stored
        try:
            chosen = self.choose(key)
            if chosen is None:
                return None
            stored.check_whole()
            result = self._read(dataset, key, element, *chosen)
        except (OSError, RuntimeError, ValueError):
            # A plan makes the same read, and its error names the cause.
            if stored.filters or not stored.id.valid:
                return None
            raise
        if counters and result is not None:
            count = np.size(result) if isinstance(result, np.ndarray) else 1
            record(stored.name, chosen[0].value, 1, count * stored.dtype.itemsize)
        return result

    def _read(
        self,
        dataset: h5py.Dataset,
        key: Any,
        element: Element | None,
        way: Way,
        start: int,
        stop: int,
    ) -> Any:
        stored = self.stored
        if way is Way.POINTS:
            converted = element or stored.element
            rows = np.asarray(key[0] if type(key) is tuple else key, np.uint64)
            return read_points(stored, rows[:, None], converted.dtype, converted)
        plain_slice = type(key) is slice and key.step is None
        if not plain_slice and type(key) not in INTEGERS:
            return _stock_read(dataset, key) if element is None else None
        if self.stock_is_quick and element is None:
            return _stock_read(dataset, key)
        rows = read_rows(stored, start, stop, element or stored.element)
        return rows if plain_slice else rows[0]


def read_rows(stored: StoredDataset, start: int, stop: int, element: Element) -> Array:
    shape = (stop - start, *stored.shape[1:])
    rows = np.zeros(shape, element.dtype)
    file_space = stored.id.get_space()
    file_space.select_hyperslab((start, *[0] * (len(shape) - 1)), shape)
    stored.id.read(h5s.create_simple(shape), file_space, rows, element.memory_type)
    return rows
