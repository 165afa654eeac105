"""Decoded chunks, kept within one bound for the whole process.

A chunk starts on probation, and is protected once a later, separate read wants it again. Room is
made on probation first, so a scan of any length passes by the chunks that are in repeated use.
"""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from fastnwb._planning.axes import Array
from fastnwb._settings import on_change, settings

# What Python needs to hold one entry, counted so that tiny chunks cannot outgrow the bound.
ENTRY_OVERHEAD_BYTES = 512

Origin: TypeAlias = tuple[int, ...]
Key: TypeAlias = tuple["Shelf", Origin]


@dataclass(slots=True)
class Entry:
    chunk: Array
    nbytes: int
    last_read: int
    protected: bool = False
    used: bool = False


class Shelf:
    """The entries of one dataset."""

    def __init__(self, owner: Any) -> None:
        self.entries: dict[Origin, Entry] = {}
        self.reads = 0
        self._owner = weakref.ref(owner, lambda _: cache.sweep(wait=False))

    @property
    def abandoned(self) -> bool:
        owner = self._owner()
        return owner is None or not owner.id.valid


class ChunkCache:
    def __init__(self) -> None:
        self._shelves: set[Shelf] = set()
        self._process, self._lock = os.getpid(), threading.Lock()
        self._half_changed = False
        self._empty()

    def _empty(self) -> None:
        self._probation: OrderedDict[Key, Entry] = OrderedDict()
        self._protected: OrderedDict[Key, Entry] = OrderedDict()
        self._protected_bytes = self.nbytes = 0
        for shelf in self._shelves:
            shelf.entries.clear()
        self._shelves = set()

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

    def use(self, shelf: Shelf, origin: Origin) -> Array | None:
        """The chunk, if it is kept. Callers add one to ``shelf.reads`` for each read."""
        entry = shelf.entries.get(origin)
        if entry is None:
            return None
        # Reads in direct succession are how a scan moves through a chunk, so they count as one.
        if shelf.reads - entry.last_read > 1:
            if entry.protected:
                entry.used = True
            else:
                with self._changing():
                    self._protect((shelf, origin), entry)
        entry.last_read = shelf.reads
        return entry.chunk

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

    def keep(self, shelf: Shelf, chunks: Sequence[tuple[Origin, Array]], may_evict: bool) -> None:
        with self._changing():
            for origin, chunk in chunks:
                nbytes = chunk.nbytes + ENTRY_OVERHEAD_BYTES
                room = settings.cache_bytes - (0 if may_evict else self.nbytes)
                if nbytes > room or origin in shelf.entries:
                    continue
                self._shrink_to(settings.cache_bytes - nbytes)
                self._shelves.add(shelf)
                entry = shelf.entries[origin] = Entry(chunk, nbytes, shelf.reads)
                self._probation[shelf, origin] = entry
                self.nbytes += nbytes

    def _shrink_to(self, nbytes: int) -> None:
        while self.nbytes > nbytes:
            if not self._probation:
                self._demote_oldest()
            self._drop(*next(iter(self._probation)))

    def _drop(self, shelf: Shelf, origin: Origin) -> None:
        entry = shelf.entries.pop(origin)
        del (self._protected if entry.protected else self._probation)[shelf, origin]
        self._protected_bytes -= entry.nbytes * entry.protected
        self.nbytes -= entry.nbytes

    def fit(self) -> None:
        with self._changing():
            self._shrink_to(settings.cache_bytes)

    def sweep(self, wait: bool = True) -> None:
        """Drop the entries of datasets that are closed or gone.

        Garbage collection can call this while its own thread holds the lock, and must not wait.
        """
        abandoned = [shelf for shelf in list(self._shelves) if shelf.abandoned]
        if abandoned:
            with self._changing(wait) as held:
                for shelf in abandoned if held else ():
                    for origin in list(shelf.entries):
                        self._drop(shelf, origin)
                    self._shelves.discard(shelf)


cache = ChunkCache()
on_change.append(cache.fit)
