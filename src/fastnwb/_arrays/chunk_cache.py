"""The cache of chunks, which has one bound for the whole process.

Each chunk has a `Rank`. Room is made from the lowest rank up, and within a rank oldest first. So a
scan of any length does not evict the chunks that are in repeated use. The ranks above probation may
fill half the cache together, so that the other half is there for a new working set.

`chunk_keeper` decides up to which rank the chunks of a read may evict.
"""

import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from math import ceil
from typing import NamedTuple, Protocol, TypeAlias

from fastnwb._selection.axes import Array, Axis
from fastnwb._selection.boxes import Box
from fastnwb._settings import on_change, settings

# What Python needs to hold one chunk, counted so that tiny chunks cannot outgrow the bound.
CHUNK_OVERHEAD_BYTES = 512
# Weighing every string of a chunk would take longer than decoding it, so only this many are.
WEIGHED_OBJECTS = 64

# The first index of a chunk along each axis.
ChunkOrigin: TypeAlias = tuple[int, ...]
CacheKey: TypeAlias = tuple["ArrayCache", ChunkOrigin]
# Returns the version of a stored chunk: a value that changes whenever the chunk does.
VersionOf: TypeAlias = Callable[[ChunkOrigin], Hashable]
# Tells whether a cached chunk of the array that is being read must stay.
IsPinned: TypeAlias = Callable[[ChunkOrigin, "CachedChunk"], bool]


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


class NewChunk(NamedTuple):
    """A chunk to be cached."""

    origin: ChunkOrigin
    content: Array | LoadedChunk
    # The version that it had before it was loaded.
    version: Hashable


class Rank(IntEnum):
    """How firmly a chunk holds its place."""

    # Every chunk starts here.
    PROBATION = 0
    # Its turn to be evicted came while the reads of its array were still going on in it.
    CURRENT = 1
    # A later, separate read came back to it.
    PROTECTED = 2


# Each small read compares with this, and an enum's attribute is slow to get.
_PROTECTED = Rank.PROTECTED


@dataclass(slots=True)
class CachedChunk:
    """A chunk in the cache. It has one of ``values``, ``stored`` and ``remnant``."""

    values: Array | None
    stored: LoadedChunk | None
    # The memory that it takes, with its Python objects and this record.
    nbytes: int
    # The number of the latest read of its array that wanted it.
    last_read: int
    version: Hashable
    rank: Rank = Rank.PROBATION
    # Whether a read has found it since it came in, or since it was last about to lose its place.
    used: bool = False
    remnant: Remnant | None = None


def room_for(chunk_bytes: int) -> int:
    """Return the room that a chunk of numbers takes in the cache."""
    return chunk_bytes + CHUNK_OVERHEAD_BYTES


def chunks_that_fit(chunk_bytes: int) -> int:
    return settings.cache_bytes // room_for(chunk_bytes)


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
        self.chunks: dict[ChunkOrigin, CachedChunk] = {}
        # The number of reads that have looked up chunks of this array.
        self.reads = 0
        # The room that a whole row of chunks would take, and the chunks of a recent read.
        self.chunk_row_bytes = self.read_bytes = 0
        # The rows of chunks of the latest read, if two such rows are more than the cache holds.
        self.large_rows: Container[int] = ()
        # The key of the latest read, or the box around it. It tells which way a loop moves.
        self.latest_box: Box | None = None
        self._owner = weakref.ref(owner, lambda _: chunk_cache.sweep(wait=False))

    @property
    def abandoned(self) -> bool:
        owner = self._owner()
        return owner is None or not owner.is_open()

    def remnant_with(self, origin: ChunkOrigin, rows: Axis) -> Remnant | None:
        """Return what is left of a chunk, if that has all these rows of it."""
        cached = self.chunks.get(origin)
        remnant = None if cached is None else cached.remnant
        if remnant is None or rows.first < remnant.first_row:
            return None
        return remnant if rows.stop <= remnant.first_row + len(remnant.values) else None

    def count_decoded(self, origins: Iterable[ChunkOrigin]) -> int:
        kept = map(self.chunks.get, origins)
        return len([cached for cached in kept if cached is not None and cached.values is not None])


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
        self, array: ArrayCache, origins: Collection[ChunkOrigin], is_new_read: bool = True
    ) -> dict[ChunkOrigin, Array]:
        """Return those of the chunks that are cached and decoded."""
        array.reads = read = array.reads + is_new_read
        earlier_rows = array.large_rows
        is_large = 2 * array.chunk_row_bytes > settings.cache_bytes
        array.large_rows = {origin[0] for origin in origins} if is_large else ()
        found = {}
        for origin in origins:
            cached = array.chunks.get(origin)
            if cached is None:
                continue
            if array.version_of and array.version_of(origin) != cached.version:
                with self._changing():
                    if array.chunks.get(origin) is cached:
                        self._drop(array, origin)
                continue
            # Reads in direct succession are how a scan moves through a chunk, and count as one. So
            # do all reads in a large row, whose chunks must make way for the next row.
            is_back = read - cached.last_read > 1
            if is_back and cached.rank is not _PROTECTED and origin[0] not in earlier_rows:
                with self._changing():
                    self._protect((array, origin), cached)
            cached.last_read = read
            cached.used = True
            if cached.values is not None:
                found[origin] = cached.values
        return found

    def keep(
        self,
        array: ArrayCache,
        chunks: Sequence[NewChunk],
        evicts: Rank | None,
        is_pinned: IsPinned,
    ) -> None:
        """Put chunks on probation, until one finds no room. They replace any but decoded ones.

        They evict chunks up to the rank ``evicts``. With None they take only free room, and are
        the first to go.
        """
        kept = [(new.origin, _to_cache(array, new)) for new in chunks]
        with self._changing():
            for origin, cached in kept:
                old = array.chunks.get(origin)
                if cached is None or (old is not None and old.values is not None):
                    continue
                most_bytes = settings.cache_bytes - cached.nbytes + (old.nbytes if old else 0)
                if evicts is not None and 0 <= most_bytes < self.nbytes:
                    self._shrink_to(most_bytes, evicts, array, is_pinned)
                # Making the room may have evicted the old chunk too.
                replaced_bytes = old.nbytes if old and origin in array.chunks else 0
                if self.nbytes - replaced_bytes + cached.nbytes > settings.cache_bytes:
                    break
                if replaced_bytes:
                    self._drop(array, origin)
                self._add(array, origin, cached)
                if evicts is None:
                    self._queues[Rank.PROBATION].move_to_end((array, origin), last=False)

    def crop(self, array: ArrayCache, origin: ChunkOrigin, rows: range) -> None:
        """Replace a decoded chunk that is on probation with a remnant of these rows."""
        with self._changing():
            cached = array.chunks.get(origin)
            if cached is None or cached.values is None or cached.rank is not Rank.PROBATION:
                return
            remnant = Remnant(rows.start, cached.values[rows.start : rows.stop].copy())
            nbytes = cached.nbytes - cached.values.nbytes + remnant.values.nbytes
            self._drop(array, origin)
            self._add(array, origin, replace(cached, values=None, remnant=remnant, nbytes=nbytes))

    def forget(self, array: ArrayCache, but_for: Container[ChunkOrigin] = ()) -> None:
        """Drop the chunks of an array, for a reader that knows that it will not come back."""
        with self._changing():
            for origin in [origin for origin in array.chunks if origin not in but_for]:
                self._drop(array, origin)

    def fit(self) -> None:
        """Evict chunks until the cache is within its bound, which may have been lowered."""
        with self._changing():
            self._limit_upper_ranks()
            while self.nbytes > settings.cache_bytes:
                self._drop(*next(iter(self._queues[Rank.PROBATION])))

    def sweep(self, wait: bool = True) -> None:
        """Drop the chunks of arrays that are closed or gone.

        Garbage collection can call this on a thread that holds the lock, and so must not ``wait``.
        """
        abandoned = [array for array in list(self._arrays) if array.abandoned]
        if abandoned and (wait or not self._own_lock().locked()):
            with self._changing():
                for array in abandoned:
                    for origin in list(array.chunks):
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
        # One for each rank, with the oldest chunk first.
        self._queues: list[OrderedDict[CacheKey, CachedChunk]] = [OrderedDict() for _ in Rank]
        # The size of all chunks, and of those above probation.
        self.nbytes = self._upper_bytes = 0
        for array in self._arrays:
            array.chunks.clear()
        self._arrays = set()

    def _protect(self, key: CacheKey, cached: CachedChunk) -> None:
        if self._queues[cached.rank].get(key) is cached:  # else another thread has dropped it
            self._move(key, cached, Rank.PROTECTED)
            self._limit_upper_ranks()

    def _limit_upper_ranks(self) -> None:
        """Put the oldest chunks that were not used lately back on probation, down to half."""
        while 2 * self._upper_bytes > settings.cache_bytes:
            queue = self._queues[Rank.CURRENT] or self._queues[Rank.PROTECTED]
            key, cached = next(iter(queue.items()))
            # Reordering at each hit would take the lock, so a hit only marks the chunk as used.
            was_used, cached.used = cached.used, False
            self._move(key, cached, cached.rank if was_used else Rank.PROBATION)

    def _shrink_to(self, nbytes: int, up_to: Rank, reader: ArrayCache, is_pinned: IsPinned) -> None:
        """Evict for a chunk of the array ``reader``, until ``nbytes`` are left or none may go."""
        # Probation comes twice, as the first round may put chunks back there.
        for queue in (self._queues[Rank.PROBATION], *self._queues[: up_to + 1]):
            for _ in range(len(queue)):
                if self.nbytes <= nbytes:
                    return
                key, cached = next(iter(queue.items()))
                array, origin = key
                is_current = array is not reader and cached.used and cached.last_read == array.reads
                if array is reader and is_pinned(origin, cached):
                    queue.move_to_end(key)
                elif is_current and cached.rank is Rank.PROBATION:
                    cached.used = False
                    has_room = 2 * (self._upper_bytes + cached.nbytes) <= settings.cache_bytes
                    # A large read would crowd out all others, and gets only one more round.
                    is_promoted = has_room and 2 * array.read_bytes <= settings.cache_bytes
                    self._move(key, cached, Rank.CURRENT if is_promoted else Rank.PROBATION)
                else:
                    self._drop(array, origin)

    def _add(self, array: ArrayCache, origin: ChunkOrigin, cached: CachedChunk) -> None:
        values = cached.values
        # A view of a larger array would keep all of that alive.
        if values is not None and getattr(values.base, "nbytes", 0) > values.nbytes:
            cached.values = values.copy()
        self._arrays.add(array)
        array.chunks[origin] = self._queues[Rank.PROBATION][array, origin] = cached
        self.nbytes += cached.nbytes

    def _move(self, key: CacheKey, cached: CachedChunk, rank: Rank) -> None:
        """Make a chunk the newest of a rank."""
        self._queues[rank][key] = self._queues[cached.rank].pop(key)
        self._upper_bytes -= cached.nbytes if cached.rank > Rank.PROBATION else 0
        self._upper_bytes += cached.nbytes if rank > Rank.PROBATION else 0
        cached.rank = rank

    def _drop(self, array: ArrayCache, origin: ChunkOrigin) -> None:
        cached = array.chunks.pop(origin)
        del self._queues[cached.rank][array, origin]
        self._upper_bytes -= cached.nbytes if cached.rank > Rank.PROBATION else 0
        self.nbytes -= cached.nbytes


def _to_cache(array: ArrayCache, new: NewChunk) -> CachedChunk | None:
    """Make the record of a chunk, or return None if it must not be cached."""
    content = new.content
    if isinstance(content, LoadedChunk):
        nbytes = room_for(content.stored_bytes)
        return CachedChunk(None, content, nbytes, array.reads, new.version)
    if array.is_uncacheable is not None and array.is_uncacheable(content):
        return None
    nbytes = room_for(content.nbytes + _object_bytes(content))
    return CachedChunk(content, None, nbytes, array.reads, new.version)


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
