"""Decoded chunks, kept within one bound for the whole process.

A chunk starts on probation, and is protected once a later, separate read wants it again. Room is
made on probation first, so a scan of any length passes by the chunks that are in repeated use.
"""

import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from fastnwb._selection.axes import Array
from fastnwb._settings import on_change, settings

# What Python needs to hold one entry, counted so that tiny chunks cannot outgrow the bound.
ENTRY_OVERHEAD_BYTES = 512
# Weighing every string of a chunk would take longer than decoding it.
WEIGHED_OBJECTS = 64

# The first index of a chunk along each axis.
ChunkOrigin: TypeAlias = tuple[int, ...]
Key: TypeAlias = tuple["ArrayCache", ChunkOrigin]
# Gives something that is another once the stored chunk has changed.
VersionOf: TypeAlias = Callable[[ChunkOrigin], Hashable]
# A decoded chunk, and the version that it had before it was loaded.
Decoded: TypeAlias = tuple[ChunkOrigin, Array, Hashable]


@dataclass(slots=True)
class Entry:
    """A chunk in the cache."""

    chunk: Array
    nbytes: int
    # The number of the latest read of its array that wanted it.
    last_read: int
    version: Hashable
    protected: bool = False
    # Wanted again since it was protected, or since it last came up for demotion.
    used: bool = False


class Owner(Protocol):
    def is_open(self) -> bool: ...


class ArrayCache:
    """The entries of one array. They go when their owner is closed or collected."""

    def __init__(
        self,
        owner: Owner,
        version_of: VersionOf | None = None,
        is_uncacheable: Callable[[Array], bool] | None = None,
    ) -> None:
        """``is_uncacheable`` tells of a chunk whether it may read otherwise next time."""
        self.version_of, self.is_uncacheable = version_of, is_uncacheable
        self.entries: dict[ChunkOrigin, Entry] = {}
        self.reads = 0
        self._owner = weakref.ref(owner, lambda _: chunk_cache.sweep(wait=False))

    @property
    def abandoned(self) -> bool:
        owner = self._owner()
        return owner is None or not owner.is_open()


class ChunkCache:
    """The entries of all arrays. Looking one up takes no lock."""

    def __init__(self) -> None:
        self._arrays: set[ArrayCache] = set()
        self._process, self._lock = os.getpid(), threading.Lock()
        self._half_changed = False
        self._empty()

    def _empty(self) -> None:
        self._probation: OrderedDict[Key, Entry] = OrderedDict()
        self._protected: OrderedDict[Key, Entry] = OrderedDict()
        self._protected_bytes = self.nbytes = 0
        for array in self._arrays:
            array.entries.clear()
        self._arrays = set()

    @contextmanager
    def _changing(self, wait: bool = True) -> Iterator[bool]:
        """Hold the lock. If a fork or a Ctrl-C caught a change half way, start afresh."""
        if self._process != os.getpid():
            self._process, self._lock = os.getpid(), threading.Lock()
        if not wait and self._lock.locked():
            yield False
            return
        with self._lock:
            if self._half_changed:
                self._empty()
            self._half_changed = True
            yield True
            self._half_changed = False

    def use(self, array: ArrayCache, origins: Iterable[ChunkOrigin]) -> dict[ChunkOrigin, Array]:
        """Those of the chunks that are kept. One call is one read."""
        array.reads = read = array.reads + 1
        found = {}
        for origin in origins:
            entry = array.entries.get(origin)
            if entry is None:
                continue
            if array.version_of and array.version_of(origin) != entry.version:
                with self._changing():
                    if array.entries.get(origin) is entry:
                        self._drop(array, origin)
                continue
            # Reads in direct succession are how a scan moves through a chunk, and count as one.
            if read - entry.last_read > 1:
                if entry.protected:
                    entry.used = True
                else:
                    with self._changing():
                        self._protect((array, origin), entry)
            entry.last_read = read
            found[origin] = entry.chunk
        return found

    def _protect(self, key: Key, entry: Entry) -> None:
        if self._probation.get(key) is entry:
            self._protected[key] = self._probation.pop(key)
            entry.protected = True
            self._protected_bytes += entry.nbytes
            # The other half is always there for a new working set to prove itself in.
            while 2 * self._protected_bytes > settings.cache_bytes:
                self._demote_oldest()

    def _demote_oldest(self) -> None:
        key, entry = self._protected.popitem(last=False)
        # A hit only leaves this mark, which takes no lock. It earns the chunk another round.
        while entry.used:
            entry.used, self._protected[key] = False, entry
            key, entry = self._protected.popitem(last=False)
        entry.protected = False
        self._protected_bytes -= entry.nbytes
        self._probation[key] = entry

    def keep(self, array: ArrayCache, chunks: Sequence[Decoded], may_evict: bool) -> None:
        if array.is_uncacheable is not None:
            chunks = [decoded for decoded in chunks if not array.is_uncacheable(decoded[1])]
        with self._changing():
            for origin, chunk, version in chunks:
                nbytes = chunk.nbytes + _object_bytes(chunk) + ENTRY_OVERHEAD_BYTES
                room = settings.cache_bytes - (0 if may_evict else self.nbytes)
                if nbytes > room or origin in array.entries:
                    continue
                self._shrink_to(settings.cache_bytes - nbytes)
                self._arrays.add(array)
                # A part of a larger block would keep all of that alive.
                own = chunk if getattr(chunk.base, "nbytes", 0) <= chunk.nbytes else chunk.copy()
                entry = array.entries[origin] = Entry(own, nbytes, array.reads, version)
                self._probation[array, origin] = entry
                self.nbytes += nbytes

    def _shrink_to(self, nbytes: int) -> None:
        while self.nbytes > nbytes:
            if not self._probation:
                self._demote_oldest()
            self._drop(*next(iter(self._probation)))

    def _drop(self, array: ArrayCache, origin: ChunkOrigin) -> None:
        entry = array.entries.pop(origin)
        del (self._protected if entry.protected else self._probation)[array, origin]
        self._protected_bytes -= entry.nbytes * entry.protected
        self.nbytes -= entry.nbytes

    def fit(self) -> None:
        with self._changing():
            self._shrink_to(settings.cache_bytes)

    def sweep(self, wait: bool = True) -> None:
        """Drop the entries of arrays that are closed or gone.

        Garbage collection can call this while its own thread holds the lock, and must not wait.
        """
        abandoned = [array for array in list(self._arrays) if array.abandoned]
        if abandoned:
            with self._changing(wait) as held:
                for array in abandoned if held else ():
                    for origin in list(array.entries):
                        self._drop(array, origin)
                    self._arrays.discard(array)


def _object_bytes(chunk: Array) -> int:
    if not chunk.dtype.hasobject:
        return 0
    if chunk.dtype.names:
        return sum(_object_bytes(chunk[name]) for name in chunk.dtype.names)
    sample = chunk.flat[:: -(-chunk.size // WEIGHED_OBJECTS)]
    return sum(map(sys.getsizeof, sample)) * chunk.size // len(sample)


chunk_cache = ChunkCache()
on_change.append(chunk_cache.fit)
