"""Chunk by chunk: from the cache, or loaded by the format and decoded on the pool."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import islice
from math import prod

from fastnwb._arrays.chunk_cache import ChunkOrigin, chunk_cache
from fastnwb._arrays.protocols import Job, ReadCost, Step, Storage
from fastnwb._arrays.read_errors import closed_error
from fastnwb._arrays.threads import run_jobs
from fastnwb._planning.chunk_rules import decoding_threads, group_sizes
from fastnwb._planning.planner import Plan
from fastnwb._selection.axes import Array, Axis
from fastnwb._selection.gather import gather
from fastnwb._selection.grid import count_tiles, extent_at, tiles
from fastnwb._settings import settings

# Takes a decoded chunk, on any thread, and tells whether it is worth keeping.
UseChunk = Callable[[ChunkOrigin, Array], bool]


def chunk_steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    layout = plan.layout
    touched = count_tiles(plan.axes, layout.chunk_shape)
    each = tiles(plan.axes, layout.chunk_shape)
    while picks := dict(islice(each, settings.costs.chunks_per_step)):
        start = partial(_gather_all, storage, picks, touched * layout.chunk_bytes, plan.threads)
        cached = len(picks.keys() & storage.cache.entries.keys()) * settings.direct
        yield Step(ReadCost(len(picks), len(picks) * layout.chunk_bytes, cached), start)


def _gather_all(
    storage: Storage,
    picks: dict[ChunkOrigin, tuple[Axis, ...]],
    touched_bytes: int,
    threads: int,
    out: Array,
) -> Iterator[Job]:
    layout, costs = storage.layout, settings.costs
    # A scan uses only free room, and does not keep chunks that it has copied out whole.
    may_evict = 2 * touched_bytes <= settings.cache_bytes
    keeps_all = 8 * touched_bytes <= settings.cache_bytes
    caches = layout.cached and settings.direct

    def use(origin: ChunkOrigin, chunk: Array) -> bool:
        gather(chunk, picks[origin], out, costs)
        size = prod(extent_at(origin, layout.chunk_shape, layout.shape))
        return caches and (keeps_all or prod(axis.count for axis in picks[origin]) < size)

    found = chunk_cache.use(storage.cache, picks) if caches else {}
    missing = [origin for origin in picks if origin not in found]
    while found:
        origin, chunk = found.popitem()
        gather(chunk, picks[origin], out, costs)
    return _decoding_jobs(storage, missing, threads, use, may_evict)


def decode_and_keep(storage: Storage, origins: list[ChunkOrigin]) -> dict[ChunkOrigin, Array]:
    """For a small read, whose chunks all fit the cache."""
    found = {}

    def use(origin: ChunkOrigin, chunk: Array) -> bool:
        found[origin] = chunk
        return True

    threads = decoding_threads(len(origins), storage.layout, settings)
    run_jobs(_decoding_jobs(storage, origins, threads, use, may_evict=True), threads)
    if not storage.is_open():
        raise closed_error(storage.file_name)
    return found


def _decoding_jobs(
    storage: Storage, origins: list[ChunkOrigin], threads: int, use: UseChunk, may_evict: bool
) -> Iterator[Job]:
    """Loads the chunks on the calling thread, each just before its job is wanted."""

    def decode(loaded: list[tuple[ChunkOrigin, Hashable, Callable[[], Array]]]) -> None:
        chunks = ((origin, decoder(), version) for origin, version, decoder in loaded)
        chunk_cache.keep(storage.cache, [chunk for chunk in chunks if use(*chunk[:2])], may_evict)

    version_of = storage.cache.version_of
    per_job, per_load = group_sizes(len(origins), threads, storage.layout, settings)
    for first in range(0, len(origins), per_load):
        wanted = origins[first : first + per_load]
        versions = [version_of and version_of(origin) for origin in wanted]
        loaded = list(zip(wanted, versions, storage.load_chunks(wanted), strict=True))
        for start in range(0, len(loaded), per_job):
            yield partial(decode, loaded[start : start + per_job])
