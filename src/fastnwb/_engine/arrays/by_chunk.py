"""The way "chunks", which copies the selected values out of whole, decoded chunks.

A chunk comes from the cache if it is there. Otherwise the storage loads it on the calling thread,
and a job decodes it on any thread.
"""

from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.chunk_cache import (
    ArrayCache,
    CachedChunk,
    ChunkOrigin,
    LoadedChunk,
    chunk_cache,
)
from fastnwb._engine.arrays.chunk_keeper import ChunkKeeper
from fastnwb._engine.arrays.protocols import Job, ReadCost, Step, Storage
from fastnwb._engine.planning.chunk_rules import chunks_per_step, group_sizes
from fastnwb._engine.planning.planner import Plan
from fastnwb._engine.selection.axes import Array, Axis
from fastnwb._engine.selection.gather import gather
from fastnwb._engine.selection.grid import Tile, count_tiles, tiles

# What is selected within each of some chunks.
SelectionByChunk = dict[ChunkOrigin, tuple[Axis, ...]]
# The origin of a chunk, the version that it had before it was loaded, and the chunk.
Loaded = tuple[ChunkOrigin, Hashable, LoadedChunk]


def chunk_steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    """List one step for each group of the chunks that the plan touches."""
    layout = plan.layout
    reading = _ChunkReading(storage, plan)
    all_tiles = reading.tiles()
    while selected := dict(islice(all_tiles, chunks_per_step(layout, settings.costs))):
        cached = _count_cached(storage.cache, selected) if settings.direct else 0
        cost = ReadCost(len(selected), len(selected) * layout.chunk_bytes, cached)
        yield Step(cost, partial(reading.start_step, selected))


def _count_cached(cache: ArrayCache, selected: SelectionByChunk) -> int:
    present = selected.keys() & cache.chunks.keys()
    remnants = [origin for origin in present if cache.remnant_with(origin, selected[origin][0])]
    return cache.count_decoded(present) + len(remnants)


class _ChunkReading:
    """What the steps of one plan share."""

    def __init__(self, storage: Storage, plan: Plan) -> None:
        self._storage, self._plan = storage, plan
        self._chunk_count = count_tiles(plan.axes, plan.layout.chunk_shape)
        self._has_steps = self._chunk_count > chunks_per_step(plan.layout, settings.costs)
        # Made by the first step that starts, so that `explain` leaves no trace.
        self._keeper: ChunkKeeper | None = None

    def tiles(self) -> Iterator[Tile]:
        """List the tiles. Cached ones come first if an earlier step could evict their chunks."""
        layout = self._plan.layout
        in_order = partial(tiles, self._plan.axes, layout.chunk_shape)
        free_bytes = chunk_cache.max_bytes - chunk_cache.nbytes
        may_lose = self._has_steps and self._chunk_count * layout.chunk_bytes > free_bytes
        cached = set(self._storage.cache.chunks) if may_lose else None
        if not cached:
            return in_order()
        others = (tile for tile in in_order() if tile[0] not in cached)
        return chain((tile for tile in in_order() if tile[0] in cached), others)

    def _gather_remnant(self, origin: ChunkOrigin, axes: Sequence[Axis], out: Array) -> bool:
        """Gather from what is left of a chunk, and return whether that had all its rows."""
        remnant = self._storage.cache.remnant_with(origin, axes[0])
        if remnant is not None:
            rows = next(axes[0].cut([remnant.first_row]))
            gather(remnant.values, (rows, *axes[1:]), out, settings.costs)
        return remnant is not None

    def start_step(self, selected: SelectionByChunk, out: Array) -> Generator[Job] | None:
        """Gather from the cached chunks now, and return the jobs that decode and gather others."""
        storage, plan, costs = self._storage, self._plan, settings.costs
        found = {}
        if plan.layout.cached and settings.direct:
            if self._keeper is None:
                self._keeper = ChunkKeeper(storage, plan.axes, plan.batched_dim)
                storage.cache.latest_box = tuple(range(a.first, a.stop) for a in plan.axes)
            found = self._keeper.look_up(selected)
        keeper = self._keeper
        missing = [origin for origin in selected if origin not in found]
        if keeper is not None:
            missing = [o for o in missing if not self._gather_remnant(o, selected[o], out)]
            keeper.warn_if_repeated(missing)
            while found:
                origin, chunk = found.popitem()
                gather(chunk, selected[origin], out, costs)
                keeper.leave(origin, chunk, selected[origin])

        def use(origin: ChunkOrigin, chunk: Array) -> None:
            gather(chunk, selected[origin], out, costs)

        wanted = {origin: selected[origin] for origin in missing}
        return _decoding_jobs(storage, wanted, plan.threads, use, keeper) if missing else None


def _decoding_jobs(
    storage: Storage,
    selected: SelectionByChunk,
    threads: int,
    use: Callable[[ChunkOrigin, Array], None],
    keeper: ChunkKeeper | None,
) -> Generator[Job]:
    """Yield jobs that decode the chunks, pass each to ``use``, and cache what the keeper wants.

    The chunks are loaded on the calling thread, each just before its job is wanted.
    """

    def decode(group: list[Loaded]) -> None:
        kept = []
        for origin, version, loaded in group:
            values = loaded.decode()
            use(origin, values)
            if keeper is not None:
                new = CachedChunk(origin, keeper.stamp, version, values)
                kept.append(keeper.to_keep(new, loaded, selected[origin]))
        if any(kept):
            chunk_cache.keep(storage.cache, filter(None, kept))

    origins = list(selected)
    per_job, per_load = group_sizes(len(origins), threads, storage.layout, settings)
    with closing(_load(storage, origins, per_load, keeper is not None)) as all_loaded:
        while group := list(islice(all_loaded, per_job)):
            yield partial(decode, group)


def _load(
    storage: Storage, origins: list[ChunkOrigin], per_load: int, uses_cache: bool
) -> Generator[Loaded]:
    """Yield first the chunks that the cache has as they are stored, and then load the others."""
    absent = []
    for origin in origins:
        cached = storage.cache.chunks.get(origin) if uses_cache else None
        if cached is not None and (stored := cached.stored) is not None:
            yield origin, cached.version, stored
        else:
            absent.append(origin)
    version_of = storage.cache.version_of
    for first in range(0, len(absent), per_load):
        wanted = absent[first : first + per_load]
        # Versions come first, so that a chunk that changes meanwhile is found stale later.
        versions = [None if version_of is None else version_of(origin) for origin in wanted]
        with closing(storage.load_chunks(wanted)) as loaded:
            yield from zip(wanted, versions, loaded, strict=True)
