"""Pick the shortcut that suits a dataset."""

from collections import Counter
from typing import Any, Protocol

import h5py

from fastnwb._settings import settings
from fastnwb._storage.reader import Reader
from fastnwb._storage.shortcuts.by_offset import ByOffset
from fastnwb._storage.shortcuts.from_cache import FromCache
from fastnwb._storage.shortcuts.hdf5 import ThroughHDF5
from fastnwb._storage.shortcuts.keys import INTEGERS

# What a map would save on a small read, as a share of what it costs to map a chunk; counted low,
# so that no loop pays a tenth more for a map that it hardly gets to use.
SMALL_READ_CREDIT_CHUNKS = 0.2
# A chunk that a file object has been asked for parts of this often is then read whole and kept.
PARTIAL_READS_PER_CHUNK = 4
# A smaller chunk costs a file object about as much whole as in part.
MIN_PARTLY_READ_CHUNK_BYTES = 256 * 2**10


class Shortcut(Protocol):
    def read(self, dataset: h5py.Dataset, key: Any) -> Any: ...


class NoShortcut:
    def read(self, dataset: h5py.Dataset, key: Any) -> None:
        return None


def choose_shortcut(reader: Reader) -> Shortcut:
    stored = reader.stored
    if stored.stable and 0 in stored.stable_shape:
        return NoShortcut()
    if stored.cached:
        return FromCache(reader.chunks)
    if stored.chunks and stored.chunks[1:] != stored.stable_shape[1:]:
        return ThroughHDF5(stored)
    if stored.addressable:
        return ByOffset(stored)
    if not stored.filters and stored.awaits_map:
        return UntilMapped(reader)
    large = reader.chunks.nbytes >= MIN_PARTLY_READ_CHUNK_BYTES
    if stored.file.is_streamed and stored.decodable and large:
        return UntilRepeated(reader)
    return ThroughHDF5(stored)


def _first_row(key: Any) -> int:
    """Near enough, for telling which chunk a small read was in."""
    head = key[0] if type(key) is tuple and key else key
    start = head.start if type(head) is slice else head
    return int(start) if type(start) in INTEGERS else 0


class UntilMapped:
    """Through HDF5, until enough reads have been made for a chunk map to pay."""

    def __init__(self, reader: Reader) -> None:
        self.stored = reader.stored
        self.through_hdf5 = ThroughHDF5(reader.stored)
        self.chunk_rows = reader.chunks.shape[0]
        self.latest = range(0)

    def read(self, dataset: h5py.Dataset, key: Any) -> Any:
        stored = self.stored
        row = key if type(key) is int else _first_row(key)
        # HDF5 still has the latest chunk, so a read of the same one loses nothing.
        if row not in self.latest and settings.direct:
            edge = row - row % self.chunk_rows
            self.latest = range(edge, edge + self.chunk_rows)
            stored.note_unmapped_read(SMALL_READ_CREDIT_CHUNKS)
        if stored.awaits_map:
            return self.through_hdf5.read(dataset, key)
        dataset._fastnwb_shortcut = ByOffset(stored) if stored.addressable else self.through_hdf5
        return dataset._fastnwb_shortcut.read(dataset, key)


class UntilRepeated:
    """For unfiltered chunks behind a file object: parts at first, and whole chunks in a loop."""

    def __init__(self, reader: Reader) -> None:
        self.through_hdf5 = ThroughHDF5(reader.stored)
        self.from_cache = FromCache(reader.chunks)
        self.partial_reads: Counter[int] = Counter()

    def read(self, dataset: h5py.Dataset, key: Any) -> Any:
        source = self.from_cache.source
        row = _first_row(key)
        origin = (row - row % source.shape[0], *[0] * (len(source.shape) - 1))
        kept = origin in source.shelf.entries
        small = type(key) in (slice, tuple) or type(key) in INTEGERS
        if small and not kept and settings.max_gap_bytes is None:
            self.partial_reads[origin[0]] += 1
            if self.partial_reads[origin[0]] > PARTIAL_READS_PER_CHUNK:
                del self.partial_reads[origin[0]]
                kept = source.nbytes < settings.cache_bytes
        shortcut = self.from_cache if small and kept else self.through_hdf5
        return shortcut.read(dataset, key)
