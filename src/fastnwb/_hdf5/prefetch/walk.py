"""Follow addresses through a file breadth first, with one round trip for each level.

Find chunks in a B-tree of version 1, reading only the nodes on the way to them.
"""

import struct
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fastnwb._arrays.chunk_cache import ChunkOrigin
from fastnwb._hdf5.file_info import RemoteSource
from fastnwb._hdf5.metadata.indexes import CHUNK_CHILDREN, UNDEFINED, Placement, tree_node
from fastnwb._hdf5.metadata.parsing import MAX_METADATA_BYTES, MIN_HEAP_BYTES, Unsupported
from fastnwb._settings import settings

# This many more requests go with a round trip that is made anyway, and hardly make it longer.
GUESSED_REQUESTS = 16

# A sound file has steps read each byte a few times. This ends a walk through a damaged one.
MAX_READS_OF_EACH_BYTE = 16


class Missing(Exception):
    """A step needs these bytes, and is run again once they are here."""


class Walk:
    """Addresses count from ``base``. A walk stops before it could push its own bytes out."""

    def __init__(self, source: RemoteSource, base: int) -> None:
        self._source, self._base = source, base
        self._steps: list[Callable[[], object]] = []
        self._ranges: list[tuple[int, int]] = []
        self._seen: set[tuple[object, ...]] = set()
        self._room_bytes = settings.costs.block_cache_bytes * 3 // 4
        self._work_bytes = self._room_bytes * MAX_READS_OF_EACH_BYTE

    def read(self, address: int, size: int) -> bytes:
        """For a step, which must be safe to repeat up to here."""
        self._work_bytes -= max(size, MIN_HEAP_BYTES)
        data = self._source.peek(self._base + address, size)
        if data is None:
            raise Missing(self._base + address, size)
        return data

    def then(self, step: Callable[..., object], *arguments: Any) -> None:
        self._steps.append(partial(step, *arguments))

    def once(self, step: Callable[..., object], *arguments: Any) -> None:
        if (key := (step, *arguments)) not in self._seen:
            self._seen.add(key)
            self.then(step, *arguments)

    def want(self, address: int, size: int) -> None:
        """For bytes that lead no further."""
        self._ranges.append((self._base + address, size))

    def want_heap(self, address: int) -> None:
        """A global heap collection, which holds strings."""
        if address:
            self.once(self._heap, address)

    def _heap(self, address: int) -> None:
        start = self.read(address, MIN_HEAP_BYTES)
        if start.startswith(b"GCOL"):
            self.want(address, min(int.from_bytes(start[8:16], "little"), 8 * MAX_METADATA_BYTES))

    def run(self, rider: "Walk | None" = None) -> None:
        """Some of what ``rider`` lacks goes with each round trip, but it causes none itself."""
        while (self._steps or self._ranges) and self._room_bytes > 0 and self._work_bytes > 0:
            missed, ranges = self._advance()
            if missed and rider is not None:
                missed += rider._advance()[0][:GUESSED_REQUESTS]
            # More tends to lie around metadata. Around data it does only for a loop.
            guess = bool(missed) or len(ranges) == 1
            self._room_bytes -= self._source.prefetch([*missed, *ranges], guess, self._room_bytes)

    def _advance(self) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Run each step that can be run. Returns what the others lack, and what is wanted."""
        waiting, missed = [], []
        while self._steps and self._work_bytes > 0:
            step = self._steps.pop()
            try:
                step()
            except Missing as missing:
                waiting.append(step)
                missed.append(missing.args)
            except (Unsupported, struct.error, LookupError, ValueError):
                continue  # HDF5 will read it, and say so if it is damaged
        ranges, self._ranges, self._steps = self._ranges, [], waiting
        return missed, ranges


# Takes a chunk's origin, its address, its stored size and its filter mask.
Found = Callable[[ChunkOrigin, int, int, int], object]


def find_chunks(
    walk: Walk, placed: Placement, wanted: Sequence[ChunkOrigin] | None, found: Found | None
) -> None:
    """``wanted`` is in C order, or None for all."""
    rank = len(placed.chunk_shape)

    def visit(address: int, origins: Sequence[ChunkOrigin] | None, above: float) -> None:
        level, children = tree_node(walk.read, address, f"II{rank}Q8x", CHUNK_CHILDREN)
        if level >= above:
            return
        edges = [bisect_left(origins or (), child[2:-1]) for child in children]
        for child, first, stop in zip(children, edges, [*edges[1:], None], strict=False):
            some = None if origins is None else origins[first:stop]
            if level and (some is None or some):
                walk.then(visit, child[-1], some, level)
            elif found and not level and (some is None or child[2:-1] in some[:1]):
                found(child[2:-1], child[-1], child[0], child[1])

    if placed.has_tree and placed.address != UNDEFINED:
        walk.then(visit, placed.address, wanted, float("inf"))
