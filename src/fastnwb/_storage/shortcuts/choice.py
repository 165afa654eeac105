"""Pick the shortcut that suits a dataset."""

from collections import Counter
from math import prod
from typing import Any, Protocol

import h5py

from fastnwb._planning.layout import Medium
from fastnwb._planning.planner import SMALL_CHUNK_BYTES
from fastnwb._settings import settings
from fastnwb._storage.reader import Reader
from fastnwb._storage.shortcuts.by_offset import ByOffset
from fastnwb._storage.shortcuts.from_cache import FromCache
from fastnwb._storage.shortcuts.hdf5 import ThroughHDF5

# A chunk that a file object has been asked for parts of this often is then read whole and kept.
PARTIAL_READS_PER_CHUNK = 4


class Shortcut(Protocol):
    def read(self, dataset: h5py.Dataset, key: Any) -> Any: ...


class NoShortcut:
    def read(self, dataset: h5py.Dataset, key: Any) -> None:
        return None


def choose_shortcut(reader: Reader) -> Shortcut:
    stored = reader.stored
    if stored.dtype.subdtype is not None or 0 in stored.stable_shape:
        return NoShortcut()
    if stored.addressable:
        return ByOffset(stored)
    if stored.chunks and stored.stable and not stored.dtype.hasobject:
        streamed = stored.file.medium is not Medium.LOCAL
        large = prod(stored.chunks) * stored.dtype.itemsize >= SMALL_CHUNK_BYTES
        if stored.filters or (streamed and stored.chunks[1:] != stored.stable_shape[1:]):
            if stored.decodable or large:
                return FromCache(stored, reader.shelf)
        elif stored.awaits_map:
            return UntilMapped(reader)
        elif streamed and large and stored.decodable:
            return UntilRepeated(reader)
    return ThroughHDF5(stored)


class UntilMapped:
    """Through HDF5, until enough reads have been made for a chunk map to pay."""

    def __init__(self, reader: Reader) -> None:
        self.stored = reader.stored
        self.through_hdf5 = ThroughHDF5(reader.stored)

    def read(self, dataset: h5py.Dataset, key: Any) -> Any:
        stored = self.stored
        if settings.direct and stored.awaits_map:
            stored.check_open()
            stored.note_unmapped_read(1)
        if stored.awaits_map:
            return self.through_hdf5.read(dataset, key)
        dataset._fastnwb_shortcut = ByOffset(stored) if stored.addressable else self.through_hdf5
        return dataset._fastnwb_shortcut.read(dataset, key)


class UntilRepeated:
    """For unfiltered chunks behind a file object: parts at first, and the whole chunk in a loop."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.through_hdf5 = ThroughHDF5(reader.stored)
        self.cached = FromCache(reader.stored, reader.shelf)
        self.partial_reads: Counter[int] = Counter()

    def read(self, dataset: h5py.Dataset, key: Any) -> Any:
        result = self.cached.read(dataset, key) if self.reader.shelf.entries else None
        if result is not None:
            return result
        chosen = self.through_hdf5.choose(key)
        if chosen is None or not settings.direct or settings.max_gap_bytes is not None:
            return self.through_hdf5.read(dataset, key)
        piece = chosen[1] // self.cached.piece_rows
        self.partial_reads[piece] += 1
        if self.partial_reads[piece] <= PARTIAL_READS_PER_CHUNK:
            return self.through_hdf5.read(dataset, key)
        del self.partial_reads[piece]
        return self.reader.read(key, by_chunk=True)
