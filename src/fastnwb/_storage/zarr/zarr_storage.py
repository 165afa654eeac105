"""A Zarr array as a `Storage`."""

import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from dataclasses import replace
from functools import cache, partial
from operator import sub
from typing import Any, cast

import numpy as np

from fastnwb._common.settings import settings
from fastnwb._common.urls import redact
from fastnwb._engine.arrays import reading
from fastnwb._engine.arrays.bands import Loop
from fastnwb._engine.arrays.by_chunk import chunk_steps
from fastnwb._engine.arrays.chunk_cache import ArrayCache, ChunkOrigin, LoadedChunk
from fastnwb._engine.arrays.memory import check_fits
from fastnwb._engine.arrays.protocols import ByteSource, Job
from fastnwb._engine.arrays.read_errors import DamagedChunkError
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.selection import grid
from fastnwb._engine.selection.axes import Array, Axis, Indices
from fastnwb._engine.selection.boxes import Box, box_axes, box_key, box_shape
from fastnwb._storage.zarr.unpickling import restricted_unpickling
from fastnwb._storage.zarr.zarr_api import Store, ZarrArray, is_no_damage

# zarr 3 takes as long over a list of this many rows as over one more call.
LISTED_ROWS_PER_CALL = 32768


class ZarrStorage:
    """The `Storage` of a Zarr array, for as long as the array has one shape.

    It asks zarr only for slices and lists of rows, which every codec and store can serve.
    """

    # Nothing is read by offset.
    source: ByteSource | None = None
    addresses: Indices | None = None
    # A store has no lock, so each read must check its chunks.
    loop: Loop | None = None
    # The planner wants to know of the first read.
    watches_reads = True
    # Every plan for a Zarr array goes chunk by chunk.
    steps = chunk_steps

    def __init__(self, array: ZarrArray, store: Store, cached: bool) -> None:
        self._array = array
        self._store = store
        self.dtype = array.dtype
        self.name = f"/{array.path}"
        self.file_name = store.name
        # The cache must not keep its owner alive.
        note_use = partial(ZarrStorage._note_use, weakref.proxy(self))
        self.cache = ArrayCache(self, None, note_use if store.folder else store.version_of)
        self.layout = Layout(
            array.shape,
            self.dtype.itemsize,
            array.chunks,
            store.medium,
            filtered=True,
            has_objects=self.dtype.hasobject,
            is_zarr=True,
            decodable=store.medium == "local" and not (store.has_threads or self.dtype.hasobject),
            cached=cached,
        )

    def read(self, key: object) -> Any:
        """Read any key. From a URL, what was cached and what is fetched are of one version."""
        values = reading.read(self, key)
        if self._store.folder is not None:
            self._store.folder.confirm_uses()
        return values

    def _note_use(self, origin: ChunkOrigin) -> None:
        """The `VersionOf` a chunk behind a URL. There is only one, as a change is an error."""
        folder, keys_of = self._store.folder, self._store.keys_of
        if folder and keys_of and origin in self.cache.chunks:
            for key in keys_of(origin):
                folder.note_use(key)

    def ask_zarr(self, key: object) -> Any:
        with restricted_unpickling(unless_allowed=True):
            return self._array[key]

    def is_open(self) -> bool:
        return True

    def check_open(self) -> None:
        """Never raise: as in stock, an array can still be read after its IO has closed."""

    def check_same_file(self) -> None:
        """Never raise: each chunk of a store is a file of its own, which is read whole."""

    def layout_for(self, axes: Sequence[Axis]) -> Layout:
        return self.layout

    def note_read(self, row: int) -> None:
        self.layout = replace(self.layout, read_before=True)
        self.watches_reads = False

    def prefetch(self, selections: Sequence[Sequence[Axis]]) -> None:
        """Do nothing, as zarr would not keep what was fetched ahead."""

    def read_box(self, box: Box) -> Any:
        check_fits(f"{self.name} in {self.file_name}", tuple(box_shape(box)), self.dtype)
        tiles = grid.tiles(box_axes(box), self._array.chunks)
        values = self._read_chunks(box_key(box), (origin for origin, _ in tiles))
        # zarr 3 gives a single element as an array without axes.
        return values[()] if isinstance(values, np.ndarray) and not values.ndim else values

    def load_chunks(self, origins: Sequence[ChunkOrigin]) -> Generator[LoadedChunk]:
        yield from map(LoadedChunk, self._loaders(origins))

    def _loaders(self, origins: Sequence[ChunkOrigin]) -> list[Callable[[], Array]]:
        """Return a function for each chunk, and let chunks share calls of zarr where that pays.

        Neighbouring chunks are joined into one slice. For zarr 3, several such slices with the
        same columns are then stacked, and read as one list of rows. With 10 rows in a chunk:

            chunks at     0, 10, 50
            slices        0:20, 50:60
            one stack     30 rows, of which the chunk at 50 is rows 20:30
        """
        layout = self.layout
        # One call for neighbours costs a copy, which pays unless our own threads decode.
        if layout.decodable and layout.chunk_bytes > settings.costs.call_bytes:
            return [partial(self._read_chunk, origin) for origin in origins]
        # A call of zarr 3 costs as much as several chunks, and reads the index of each shard anew.
        lists_rows = self._store.has_threads and layout.medium == "local"
        max_rows = LISTED_ROWS_PER_CALL if lists_rows else 0
        groups = grid.group_adjacent_cells(origins, layout.chunk_shape)
        stacks = grid.stack_cell_groups(groups, max_rows)
        # A stack is read when the first of its chunks is wanted, or from a URL right now.
        reads = [cache(partial(self._read_stack, stack)) for stack in stacks]
        if layout.medium == "url":
            call_together(reads)
        loaders: dict[ChunkOrigin, Callable[[], Array]] = {}
        for read, stack in zip(reads, stacks, strict=True):
            rows_above = 0
            for (rows, *other_axes), members in stack:
                shift = rows.start - rows_above, *(axis.start for axis in other_axes)
                loaders |= {origin: partial(self._cut, read, shift, origin) for origin in members}
                rows_above += rows.stop - rows.start
        return [loaders[origin] for origin in origins]

    def _read_stack(self, stack: list[grid.CellGroup]) -> Array:
        origins = [origin for joined in stack for origin in joined.origins]
        if len(origins) == 1:
            return self._read_chunk(origins[0])
        key: tuple[slice | Indices, ...] = stack[0].key
        if len(stack) > 1:
            rows = np.r_[tuple(joined.key[0] for joined in stack)]
            key = rows[rows < self.layout.shape[0]], *key[1:]
        return cast(Array, self._read_chunks(key, origins))

    def _cut(self, read: Callable[[], Array], shift: Sequence[int], origin: ChunkOrigin) -> Array:
        """Cut one chunk out of the values of its stack, where it begins at ``origin - shift``."""
        return read()[grid.cell_slices(tuple(map(sub, origin, shift)), self.layout.chunk_shape)]

    def _read_chunk(self, origin: ChunkOrigin) -> Array:
        try:
            return cast(Array, self.ask_zarr(grid.cell_slices(origin, self.layout.chunk_shape)))
        except Exception as error:  # each codec and each store has errors of its own
            if is_no_damage(error):
                raise
            raise DamagedChunkError(origin, redact(f"{type(error).__name__}: {error}")) from error

    def _read_chunks(self, key: object, origins: Iterable[ChunkOrigin]) -> Any:
        """Read a key. Unlike zarr's, an error names the first chunk that cannot be read."""
        try:
            return self.ask_zarr(key)
        except Exception as error:
            if not is_no_damage(error):
                for origin in origins:
                    self._read_chunk(origin)
            raise


def call_together(calls: Sequence[Job]) -> None:
    """Make calls that mostly wait for a server, each on a thread, so that their waits overlap."""
    if len(calls) == 1:
        calls[0]()
    elif calls:
        with ThreadPoolExecutor(settings.costs.requests_in_flight, "fastnwb-store") as threads:
            contexts = [copy_context() for _ in calls]  # which hold the rule for pickles
            list(threads.map(Context.run, contexts, calls))
