"""The cache of chunks, which has one bound for the whole process.

Each read stamps the chunks that it uses with the time, and room is made by dropping those with the
oldest stamps. A new chunk evicts only older ones, so a read that is larger than the cache does not
push out its own chunks. chunk_keeper.py chooses what a read keeps.
"""

import heapq
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain, count
from math import ceil
from typing import NamedTuple, Protocol, TypeAlias

from fastnwb._common.settings import on_change, settings
from fastnwb._engine.arrays.memory import usable_memory_bytes
from fastnwb._engine.selection.axes import Array, Axis
from fastnwb._engine.selection.boxes import Box

# What Python needs to hold one chunk, counted so that tiny chunks cannot outgrow the bound.
CHUNK_OVERHEAD_BYTES = 512
# Weighing every string of a chunk would take longer than decoding it, so only this many are.
WEIGHED_OBJECTS = 64
# The heap is rebuilt once it has this many items more than two for each chunk, which is seldom.
SPARE_HEAP_ITEMS = 1024
# To keep as much as stock would, the cache may grow to this share of the process's memory.
MAX_SHARE_OF_MEMORY = 1 / 4

# The first index of a chunk along each axis.
ChunkOrigin: TypeAlias = tuple[int, ...]
# Returns the version of a stored chunk: a value that changes whenever the chunk does.
VersionOf: TypeAlias = Callable[[ChunkOrigin], Hashable]

# Returns a later stamp than any before. They are even, so that a read can add 1 to some.
new_stamp: Callable[[], int] = count(step=2).__next__


class LoadedChunk(NamedTuple):
    """A chunk that has been read from storage, but perhaps not decoded."""

    # Returns the values, on any thread.
    decode: Callable[[], Array]
    # The size of the bytes that ``decode`` holds, if they took long to get and it may be called
    # again. Otherwise 0.
    stored_bytes: int = 0


class Remnant(NamedTuple):
    """Some rows of a decoded chunk that had to make room."""

    # Counted from the origin of the chunk.
    first_row: int
    values: Array


@dataclass(slots=True, eq=False)
class CachedChunk:
    """A chunk in the cache. It has one of ``values``, ``stored`` and ``remnant`` until it goes."""

    origin: ChunkOrigin
    stamp: int
    # The version that it had before it was loaded.
    version: Hashable = None
    values: Array | None = None
    stored: LoadedChunk | None = None
    remnant: Remnant | None = None
    # The memory that it takes, with its Python objects and this record. Set as it comes in.
    nbytes: int = 0


def room_for(chunk_bytes: int) -> int:
    """Return the room that a chunk of numbers takes in the cache."""
    return chunk_bytes + CHUNK_OVERHEAD_BYTES


class CacheOwner(Protocol):
    """The `Storage` that some cached chunks belong to, as far as the cache needs to know it."""

    def is_open(self) -> bool: ...


class ArrayCache:
    """The cached chunks of one array. They are dropped when their owner is closed or collected.

    Arrays with the same ``file`` are closed together. ``version_of`` is for an array whose chunks
    may change, and is asked at each use of one.
    """

    def __init__(
        self, owner: CacheOwner, file: Hashable = None, version_of: VersionOf | None = None
    ) -> None:
        self.file, self.version_of = file, version_of
        self.chunks: dict[ChunkOrigin, CachedChunk] = {}
        # The room that as many chunks would take as stock keeps of this array.
        self.stock_bytes = 0
        # The key of the latest read, or the box around it. It tells which way a loop moves.
        self.latest_box: Box | None = None
        itself = weakref.ref(self)
        self._owner = weakref.ref(owner, lambda _: chunk_cache.abandon(itself()))

    @property
    def is_open(self) -> bool:
        owner = self._owner()
        return owner is not None and owner.is_open()

    def look_up(self, origins: Collection[ChunkOrigin], stamp: int) -> dict[ChunkOrigin, Array]:
        """Stamp those of the chunks that are cached, and return the decoded ones among them."""
        found = {}
        for origin in origins:
            cached = self.chunks.get(origin)
            if cached is None:
                continue
            if self.version_of and self.version_of(origin) != cached.version:
                chunk_cache.forget(self, [origin])
                continue
            cached.stamp, values = stamp, cached.values
            if values is not None:
                found[origin] = values
        return found

    def remnant_with(self, origin: ChunkOrigin, rows: Axis) -> Remnant | None:
        """Return what is left of a chunk, if that has all these rows of it."""
        cached = self.chunks.get(origin)
        remnant = None if cached is None else cached.remnant
        if remnant is None or rows.first < remnant.first_row:
            return None
        return remnant if rows.stop <= remnant.first_row + len(remnant.values) else None

    def count_decoded(self, origins: Iterable[ChunkOrigin]) -> int:
        found = map(self.chunks.get, origins)
        return len([cached for cached in found if cached is not None and cached.values is not None])

    def keep_only(self, origins: Container[ChunkOrigin]) -> None:
        """Drop the other chunks, for a reader that knows that it will not come back to them."""
        chunk_cache.forget(self, [origin for origin in list(self.chunks) if origin not in origins])


class ChunkCache:
    """The cached chunks of all arrays. Changing them takes a lock, but looking one up does not."""

    def __init__(self) -> None:
        # The arrays that have had chunks, by their file.
        self._files: dict[Hashable, set[ArrayCache]] = {}
        # Those whose owners are gone, and whose chunks the next change is to drop.
        self._abandoned: deque[ArrayCache] = deque()
        # Not a `ProcessLock`, which is reentrant: `abandon` must see that its thread holds this.
        self._lock = threading.Lock()
        self._lock_process = os.getpid()
        self._half_changed = False
        self._clear()

    @property
    def max_bytes(self) -> int:
        """The bound. Unless the user has set it, it grows to what stock would keep."""
        if settings.cache_is_bounded or self._stock_bytes <= settings.cache_bytes:
            return settings.cache_bytes
        return max(settings.cache_bytes, min(self._stock_bytes, _most_bytes()))

    def keep(self, array: ArrayCache, chunks: Iterable[CachedChunk]) -> None:
        """Add each chunk for which evicting older ones makes room, in place of any such one."""
        weighed = [*map(_weighed, chunks)]
        with self._changing():
            arrays = self._files.setdefault(array.file, set())
            if array not in arrays:
                arrays.add(array)
                self._stock_bytes += array.stock_bytes
            max_bytes = self.max_bytes
            for chunk in weighed:
                old = array.chunks.get(chunk.origin)
                if old is not None:
                    old.stamp = chunk.stamp  # so that it is not evicted, and counted twice
                most_bytes = max_bytes - chunk.nbytes + (old.nbytes if old else 0)
                if most_bytes >= 0 and self._shrink_to(most_bytes, chunk.stamp):
                    self._drop(array, chunk.origin)
                    self._add(array, chunk)

    def forget(self, array: ArrayCache, origins: Iterable[ChunkOrigin]) -> None:
        with self._changing():
            for origin in origins:
                self._drop(array, origin)

    def fit(self) -> None:
        """Evict chunks until the cache is within its bound, which may have been lowered."""
        with self._changing():
            self._shrink_to(self.max_bytes, new_stamp())

    def sweep(self) -> None:
        """Drop the chunks of files that are closed."""
        for arrays in list(self._files.values()):
            # One array that is open speaks for its file, so other files' datasets take no time.
            first = next(iter(arrays), None)
            if first is not None and not first.is_open:
                self._abandoned.extend(array for array in arrays.copy() if not array.is_open)
        if self._abandoned:
            self.fit()

    def abandon(self, array: ArrayCache | None) -> None:
        """Drop the chunks of an array whose owner is gone.

        Garbage collection calls this, perhaps on a thread that holds the lock, so it cannot wait.
        """
        if array is not None and array in self._files.get(array.file, ()):
            self._abandoned.append(array)
            if not self._own_lock().locked():
                self.fit()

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
            while self._abandoned:
                self._remove(self._abandoned.pop())
            yield
            self._half_changed = False

    def _arrays(self) -> Iterator[ArrayCache]:
        return chain.from_iterable(self._files.values())

    def _clear(self) -> None:
        for array in self._arrays():
            array.chunks.clear()
        self._files = {}
        # A heap of the chunks' places, by their stamps at the time of the push. A hit only
        # stamps a chunk, and a drop leaves its item, so an item is checked once it is on top.
        self._oldest: list[tuple[int, int, ChunkOrigin, ArrayCache]] = []
        self.nbytes = self._stock_bytes = self._count = 0

    def _shrink_to(self, nbytes: int, stamp: int) -> bool:
        """Evict chunks older than the stamp. Return whether at most ``nbytes`` are left."""
        while self.nbytes > nbytes and self._oldest[0][0] < stamp:
            pushed, _, origin, array = heapq.heappop(self._oldest)
            cached = array.chunks.get(origin)
            if cached is not None and cached.stamp > pushed:
                self._push(array, cached)
            else:
                self._drop(array, origin)
        return self.nbytes <= nbytes

    def _push(self, array: ArrayCache, chunk: CachedChunk) -> None:
        heapq.heappush(self._oldest, (chunk.stamp, id(array), chunk.origin, array))

    def _add(self, array: ArrayCache, chunk: CachedChunk) -> None:
        array.chunks[chunk.origin] = chunk
        self.nbytes += chunk.nbytes
        self._count += 1
        self._push(array, chunk)

    def _drop(self, array: ArrayCache, origin: ChunkOrigin) -> None:
        cached = array.chunks.pop(origin, None)
        if cached is None:
            return
        cached.values = cached.stored = cached.remnant = None
        self.nbytes -= cached.nbytes
        self._count -= 1
        if len(self._oldest) > 2 * self._count + SPARE_HEAP_ITEMS or not self._count:
            self._oldest = []
            for other in self._arrays() if self._count else ():
                for chunk in other.chunks.values():
                    self._push(other, chunk)

    def _remove(self, array: ArrayCache) -> None:
        arrays = self._files.get(array.file, set())
        if array in arrays:
            for origin in list(array.chunks):
                self._drop(array, origin)
            self._stock_bytes -= array.stock_bytes
            arrays.remove(array)
            if not arrays:
                del self._files[array.file]


def _weighed(chunk: CachedChunk) -> CachedChunk:
    """Set the size of a new chunk, and return it."""
    if chunk.stored is not None:
        chunk.nbytes = room_for(chunk.stored.stored_bytes)
        return chunk
    values = chunk.values if chunk.remnant is None else chunk.remnant.values
    assert values is not None
    # A view of a larger array would keep all of that alive.
    if chunk.values is not None and getattr(values.base, "nbytes", 0) > values.nbytes:
        chunk.values = values.copy()
    chunk.nbytes = room_for(values.nbytes + _object_bytes(values))
    return chunk


def _object_bytes(chunk: Array) -> int:
    """Estimate the memory of the Python objects in a chunk, from a few that are evenly spread."""
    if not chunk.dtype.hasobject:
        return 0
    if chunk.dtype.names:
        return sum(_object_bytes(chunk[name]) for name in chunk.dtype.names)
    weighed = chunk.flat[:: ceil(chunk.size / WEIGHED_OBJECTS)]
    return sum(map(sys.getsizeof, weighed)) * chunk.size // len(weighed)


@cache
def _most_bytes() -> int:
    return int(usable_memory_bytes() * MAX_SHARE_OF_MEMORY)


def chunks_that_fit(chunk_bytes: int) -> int:
    return chunk_cache.max_bytes // room_for(chunk_bytes)


chunk_cache = ChunkCache()
on_change.append(chunk_cache.fit)
