"""Find chunks in a B-tree of version 1, reading only the nodes on the way to them."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from fastnwb._arrays.cache import ChunkOrigin
from fastnwb._hdf5.metadata.indexes import CHUNK_CHILDREN, UNDEFINED, Placement, tree_node
from fastnwb._hdf5.prefetch.walk import Walk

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
