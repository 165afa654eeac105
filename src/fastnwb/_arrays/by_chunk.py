"""The way "chunks", which copies the selected values out of whole, decoded chunks.

A chunk comes from the cache if it is there. Otherwise the storage loads it on the calling thread,
and a job decodes it on any thread.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import islice
from math import prod

from fastnwb._arrays.chunk_cache import ChunkOrigin, chunk_cache
from fastnwb._arrays.protocols import Job, ReadCost, Step, Storage
from fastnwb._arrays.threads import run_jobs
from fastnwb._planning.chunk_rules import decoding_threads, group_sizes
from fastnwb._planning.planner import Plan
from fastnwb._selection.axes import Array, Axis
from fastnwb._selection.gather import gather
from fastnwb._selection.grid import count_tiles, extent_at, tiles
from fastnwb._settings import settings

# What is selected within each of some chunks.
SelectionByChunk = dict[ChunkOrigin, tuple[Axis, ...]]
# Takes what it needs from a decoded chunk, on any thread. Returns whether to cache the chunk.
UseChunk = Callable[[ChunkOrigin, Array], bool]


def chunk_steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    """List one step for each group of the chunks that the plan touches."""
    layout = plan.layout
    touched_bytes = count_tiles(plan.axes, layout.chunk_shape) * layout.chunk_bytes
    all_tiles = tiles(plan.axes, layout.chunk_shape)
    while selected := dict(islice(all_tiles, settings.costs.chunks_per_step)):
        cached = len(selected.keys() & storage.cache.entries.keys()) if settings.direct else 0
        cost = ReadCost(len(selected), len(selected) * layout.chunk_bytes, cached)
        yield Step(cost, partial(_start_step, storage, selected, touched_bytes, plan.threads))


def _start_step(
    storage: Storage, selected: SelectionByChunk, touched_bytes: int, threads: int, out: Array
) -> Iterator[Job]:
    """Gather from the cached chunks now, and return the jobs that decode and gather the others.

    ``touched_bytes`` is the size of the chunks of the whole plan, not just of this step.
    """
    layout, costs = storage.layout, settings.costs
    uses_cache = layout.cached and settings.direct
    # A scan uses only free room, and does not keep chunks that it has copied out whole.
    may_evict = 2 * touched_bytes <= settings.cache_bytes
    keeps_all = 8 * touched_bytes <= settings.cache_bytes

    def use(origin: ChunkOrigin, chunk: Array) -> bool:
        gather(chunk, selected[origin], out, costs)
        size = prod(extent_at(origin, layout.chunk_shape, layout.shape))
        return uses_cache and (keeps_all or prod(axis.count for axis in selected[origin]) < size)

    found = chunk_cache.look_up(storage.cache, selected) if uses_cache else {}
    missing = [origin for origin in selected if origin not in found]
    while found:
        origin, chunk = found.popitem()
        gather(chunk, selected[origin], out, costs)
    return _decoding_jobs(storage, missing, threads, use, may_evict)


def decode_and_keep(storage: Storage, origins: list[ChunkOrigin]) -> dict[ChunkOrigin, Array]:
    """Decode the chunks of a small read, which all fit the cache, and cache them."""
    found = {}

    def use(origin: ChunkOrigin, chunk: Array) -> bool:
        found[origin] = chunk
        return True

    threads = decoding_threads(len(origins), storage.layout, settings)
    run_jobs(_decoding_jobs(storage, origins, threads, use, may_evict=True), threads)
    storage.check_open()
    return found


def _decoding_jobs(
    storage: Storage, origins: list[ChunkOrigin], threads: int, use: UseChunk, may_evict: bool
) -> Iterator[Job]:
    """Yield jobs that decode the chunks, pass each to ``use``, and cache those that it says to.

    The chunks are loaded on the calling thread, each just before its job is wanted.
    """

    def decode(loaded: list[tuple[ChunkOrigin, Hashable, Callable[[], Array]]]) -> None:
        chunks = ((origin, decoder(), version) for origin, version, decoder in loaded)
        kept = [(origin, chunk, version) for origin, chunk, version in chunks if use(origin, chunk)]
        chunk_cache.keep(storage.cache, kept, may_evict)

    version_of = storage.cache.version_of
    per_job, per_load = group_sizes(len(origins), threads, storage.layout, settings)
    for first in range(0, len(origins), per_load):
        wanted = origins[first : first + per_load]
        # Versions come first, so that a chunk that changes meanwhile is found stale later.
        versions = [None if version_of is None else version_of(origin) for origin in wanted]
        loaded = list(zip(wanted, versions, storage.load_chunks(wanted), strict=True))
        for start in range(0, len(loaded), per_job):
            yield partial(decode, loaded[start : start + per_job])
