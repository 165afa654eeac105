"""The cache of decoded chunks, which has one bound for the whole process.

A chunk starts on probation, and is protected once a later, separate read wants it again. Room is
made on probation first, so a scan of any length does not evict the chunks that are in repeated
use. Protected chunks may fill half the cache. Beyond that, the oldest goes back on probation.
"""

import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from typing import Protocol, TypeAlias

from fastnwb._selection.axes import Array
from fastnwb._settings import on_change, settings

# What Python needs to hold one entry, counted so that tiny chunks cannot outgrow the bound.
ENTRY_OVERHEAD_BYTES = 512
# Weighing every string of a chunk would take longer than decoding it, so only this many are.
WEIGHED_OBJECTS = 64

# The first index of a chunk along each axis.
ChunkOrigin: TypeAlias = tuple[int, ...]
CacheKey: TypeAlias = tuple["ArrayCache", ChunkOrigin]
# Returns the version of a stored chunk: a value that changes whenever the chunk does.
VersionOf: TypeAlias = Callable[[ChunkOrigin], Hashable]
# The origin of a chunk, its values, and the version that it had before it was loaded.
DecodedChunk: TypeAlias = tuple[ChunkOrigin, Array, Hashable]


@dataclass(slots=True)
class CacheEntry:
    """A chunk in the cache."""

    chunk: Array
    # The memory that it takes, with its Python objects and this record.
    nbytes: int
    # The number of the latest read of its array that wanted it.
    last_read: int
    version: Hashable
    # False while it is on probation.
    protected: bool = False
    # Whether it was wanted again since it was protected, or since it last came up for demotion.
    used: bool = False


class CacheOwner(Protocol):
    """The `Storage` that some cached chunks belong to, as far as the cache needs to know it."""

    def is_open(self) -> bool: ...


class ArrayCache:
    """The cached chunks of one array. They are dropped when their owner is closed or collected.

    ``version_of`` is for an array whose chunks may change, and is asked at each use of one.
    ``is_uncacheable`` tells from a chunk's values whether the next read of it may give others.
    """

    def __init__(
        self,
        owner: CacheOwner,
        version_of: VersionOf | None = None,
        is_uncacheable: Callable[[Array], bool] | None = None,
    ) -> None:
        self.version_of = version_of
        self.is_uncacheable = is_uncacheable
        self.entries: dict[ChunkOrigin, CacheEntry] = {}
        # The number of reads that have looked up chunks of this array.
        self.reads = 0
        self._owner = weakref.ref(owner, lambda _: chunk_cache.sweep(wait=False))

    @property
    def abandoned(self) -> bool:
        owner = self._owner()
        return owner is None or not owner.is_open()


class ChunkCache:
    """The cached chunks of all arrays. Changing them takes a lock, but looking one up does not."""

    def __init__(self) -> None:
        self._arrays: set[ArrayCache] = set()
        # Not a `ProcessLock`, which is reentrant: `sweep` must see that its own thread holds this.
        self._lock = threading.Lock()
        self._lock_process = os.getpid()
        self._half_changed = False
        self._clear()

    def look_up(
        self, array: ArrayCache, origins: Iterable[ChunkOrigin]
    ) -> dict[ChunkOrigin, Array]:
        """Return those of the chunks that are cached. Each call counts as one read of the array."""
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

    def keep(self, array: ArrayCache, chunks: Sequence[DecodedChunk], may_evict: bool) -> None:
        """Put the chunks on probation. Without ``may_evict``, they get only the free room."""
        if array.is_uncacheable is not None:
            chunks = [decoded for decoded in chunks if not array.is_uncacheable(decoded[1])]
        with self._changing():
            for origin, chunk, version in chunks:
                nbytes = chunk.nbytes + _object_bytes(chunk) + ENTRY_OVERHEAD_BYTES
                room = settings.cache_bytes if may_evict else settings.cache_bytes - self.nbytes
                if nbytes > room or origin in array.entries:
                    continue
                self._shrink_to(settings.cache_bytes - nbytes)
                self._arrays.add(array)
                # A view of a larger array would keep all of that alive.
                own = chunk if getattr(chunk.base, "nbytes", 0) <= chunk.nbytes else chunk.copy()
                entry = array.entries[origin] = CacheEntry(own, nbytes, array.reads, version)
                self._probation[array, origin] = entry
                self.nbytes += nbytes

    def fit(self) -> None:
        """Evict chunks until the cache is within its bound, which may have been lowered."""
        with self._changing():
            self._shrink_to(settings.cache_bytes)

    def sweep(self, wait: bool = True) -> None:
        """Drop the chunks of arrays that are closed or gone.

        Garbage collection can call this on a thread that holds the lock, and so must not ``wait``.
        """
        abandoned = [array for array in list(self._arrays) if array.abandoned]
        if abandoned and (wait or not self._own_lock().locked()):
            with self._changing():
                for array in abandoned:
                    for origin in list(array.entries):
                        self._drop(array, origin)
                    self._arrays.discard(array)

    def _own_lock(self) -> threading.Lock:
        """Return this process's lock. One that a fork has copied may be held for ever."""
        if self._lock_process != os.getpid():
            self._lock_process, self._lock = os.getpid(), threading.Lock()
        return self._lock

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Hold the lock. If a fork or a Ctrl-C caught a change half way, empty the cache first."""
        with self._own_lock():
            if self._half_changed:
                self._clear()
            self._half_changed = True
            yield
            self._half_changed = False

    def _clear(self) -> None:
        # Both have the oldest entry first.
        self._probation: OrderedDict[CacheKey, CacheEntry] = OrderedDict()
        self._protected: OrderedDict[CacheKey, CacheEntry] = OrderedDict()
        self._protected_bytes = self.nbytes = 0
        for array in self._arrays:
            array.entries.clear()
        self._arrays = set()

    def _protect(self, key: CacheKey, entry: CacheEntry) -> None:
        if self._probation.get(key) is entry:  # else another thread has moved or dropped it
            self._protected[key] = self._probation.pop(key)
            entry.protected = True
            self._protected_bytes += entry.nbytes
            # The other half is always there for a new working set to prove itself in.
            while 2 * self._protected_bytes > settings.cache_bytes:
                self._demote_oldest()

    def _demote_oldest(self) -> None:
        """Put the oldest protected chunk that has not been used lately back on probation."""
        key, entry = self._protected.popitem(last=False)
        # Reordering at each hit would take the lock, so a hit only marks the entry as used.
        while entry.used:
            entry.used = False
            self._protected[key] = entry
            key, entry = self._protected.popitem(last=False)
        entry.protected = False
        self._protected_bytes -= entry.nbytes
        self._probation[key] = entry

    def _shrink_to(self, nbytes: int) -> None:
        while self.nbytes > nbytes:
            if not self._probation:
                self._demote_oldest()
            self._drop(*next(iter(self._probation)))

    def _drop(self, array: ArrayCache, origin: ChunkOrigin) -> None:
        entry = array.entries.pop(origin)
        if entry.protected:
            del self._protected[array, origin]
            self._protected_bytes -= entry.nbytes
        else:
            del self._probation[array, origin]
        self.nbytes -= entry.nbytes


def _object_bytes(chunk: Array) -> int:
    """Estimate the memory of the Python objects in a chunk, from a few that are evenly spread."""
    if not chunk.dtype.hasobject:
        return 0
    if chunk.dtype.names:
        return sum(_object_bytes(chunk[name]) for name in chunk.dtype.names)
    weighed = chunk.flat[:: ceil(chunk.size / WEIGHED_OBJECTS)]
    return sum(map(sys.getsizeof, weighed)) * chunk.size // len(weighed)


chunk_cache = ChunkCache()
on_change.append(chunk_cache.fit)
