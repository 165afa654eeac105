"""Follow addresses through a remote file breadth first, with one round trip for each level."""

import struct
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import ParamSpec

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.chunk_cache import ChunkOrigin
from fastnwb._storage.hdf5.file_info import RemoteSource
from fastnwb._storage.hdf5.metadata.indexes import (
    CHUNK_CHILDREN,
    UNDEFINED,
    DataLayout,
    btree_v1_node,
)
from fastnwb._storage.hdf5.metadata.parsing import MAX_METADATA_BYTES, MIN_HEAP_BYTES, Unsupported

# This many more requests go with a round trip that is made anyway, and hardly make it longer.
SPECULATIVE_REQUESTS = 16
# A sound file has tasks read each byte a few times. This ends a walk through a damaged one.
MAX_READS_OF_EACH_BYTE = 16

P = ParamSpec("P")


class MissingBytes(Exception):
    """A task needs bytes that are not in the cache. The arguments are their offset and size."""


class Walk:
    """Brings the structures of a remote file into its block cache, many in each round trip.

    A *task* is a function that reads one structure with `read`, and adds a task for each address
    in it. If the bytes are not in the cache, `read` ends the task, and it is run again later.
    `run` runs all the tasks that it can, fetches together what they missed, and repeats.

    For example, the root group is in the cache, and links to a group ``a`` and a scalar ``x``.
    ``a`` links to the datasets ``b`` and ``c``. All lie far apart:

        round   tasks that finish       tasks that miss       one round trip fetches
        1       visit(/)                visit(a), visit(x)    the headers of a and x
        2       visit(a), visit(x)      visit(b), visit(c)    the headers of b and c, x's value
        3       visit(b), visit(c)                            nothing

    HDF5 would take a round trip for each of these five, and now takes none.

    Addresses count from ``base_address``, which is the size of the file's user block. A walk stops
    before it could push its own bytes out of the cache.
    """

    def __init__(self, source: RemoteSource, base_address: int) -> None:
        self._source, self._base_address = source, base_address
        self._tasks: list[Callable[[], object]] = []
        self._wanted: list[tuple[int, int]] = []
        self._added: set[tuple[object, ...]] = set()
        # How much more the walk may fetch, and how much more its tasks may read.
        self._room_bytes = settings.costs.block_cache_bytes * 3 // 4
        self._work_bytes = self._room_bytes * MAX_READS_OF_EACH_BYTE

    def read(self, address: int, size: int) -> bytes:
        """Give a task cached bytes, or end it. What it has done so far must be safe to repeat."""
        self._work_bytes -= max(size, MIN_HEAP_BYTES)
        data = self._source.peek(self._base_address + address, size)
        if data is None:
            raise MissingBytes(self._base_address + address, size)
        return data

    def add(self, task: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        self._tasks.append(partial(task, *args, **kwargs))

    def add_once(self, task: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """Add a task, unless this method has added it with the same arguments before."""
        key = (task, *args, *kwargs.items())
        if key not in self._added:
            self._added.add(key)
            self.add(task, *args, **kwargs)

    def want(self, address: int, size: int) -> None:
        """Have the next round trip fetch bytes that no task needs to read."""
        self._wanted.append((self._base_address + address, size))

    def want_heap(self, address: int) -> None:
        """Have a global heap collection fetched. A null string has the address 0."""
        if address:
            self.add_once(self._visit_heap, address)

    def _visit_heap(self, address: int) -> None:
        signature, size = struct.unpack_from("<4s4xQ", self.read(address, MIN_HEAP_BYTES))
        if signature == b"GCOL":
            self.want(address, min(size, 8 * MAX_METADATA_BYTES))

    def run(self, speculative_walk: "Walk | None" = None) -> None:
        """Run the tasks, and fetch for them, until none is left.

        ``speculative_walk`` is after bytes that may be needed later. Some of what its tasks miss
        goes with each round trip for this walk's tasks, but it never causes a round trip.
        """
        while (self._tasks or self._wanted) and self._room_bytes > 0 and self._work_bytes > 0:
            missed = self._run_tasks()
            if missed and speculative_walk is not None:
                missed += speculative_walk._run_tasks()[:SPECULATIVE_REQUESTS]
            # More metadata tends to lie around metadata. What lies around data is of use only to
            # a loop, which wants one range at a time.
            guess = bool(missed) or len(self._wanted) == 1
            ranges, self._wanted = missed + self._wanted, []
            self._room_bytes -= self._source.prefetch(ranges, guess, self._room_bytes)

    def _run_tasks(self) -> list[tuple[int, int]]:
        """Run each task, also those that tasks add. Return the offsets and sizes that they miss."""
        waiting, missed = [], []
        while self._tasks and self._work_bytes > 0:
            task = self._tasks.pop()
            try:
                task()
            except MissingBytes as missing:
                waiting.append(task)
                missed.append(missing.args)
            except (Unsupported, struct.error, LookupError, ValueError):
                continue  # HDF5 will read it, and say so if it is damaged
        self._tasks = waiting
        return missed


# Takes a chunk's origin, its address, its stored size and its filter mask.
OnChunk = Callable[[ChunkOrigin, int, int, int], object]


def find_chunks(
    walk: Walk, layout: DataLayout, wanted: Sequence[ChunkOrigin] | None, on_chunk: OnChunk | None
) -> None:
    """Add tasks that look chunks up in a version 1 B-tree, reading only the nodes that lead there.

    ``wanted`` are their origins in C order, or None for all. Other kinds of index are ignored.
    """
    # A key has the chunk's stored size, its filter mask, its origin, and a last offset that is 0.
    key_format = f"II{len(layout.chunk_shape)}Q8x"

    def visit(address: int, origins: Sequence[ChunkOrigin] | None, parent_level: float) -> None:
        level, children = btree_v1_node(walk.read, address, key_format, CHUNK_CHILDREN)
        if level >= parent_level:  # a cycle in a damaged file
            return
        # A child has the chunks from the origin in its key up to that of the next child.
        starts = [bisect_left(origins or (), child[2:-1]) for child in children]
        for child, start, stop in zip(children, starts, [*starts[1:], None], strict=False):
            below = None if origins is None else origins[start:stop]
            if level > 0 and (below is None or below):
                walk.add(visit, child[-1], below, level)
            elif level == 0 and on_chunk and (below is None or child[2:-1] in below[:1]):
                on_chunk(child[2:-1], child[-1], child[0], child[1])

    if layout.has_btree_v1 and layout.address != UNDEFINED:
        walk.add(visit, layout.address, wanted, inf)
