"""A Zarr array as a `Storage`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from operator import sub
from typing import TypeVar

import numpy as np

from fastnwb._arrays.by_chunk import chunk_steps
from fastnwb._arrays.chunk_cache import ArrayCache, ChunkOrigin
from fastnwb._arrays.memory import check_fits
from fastnwb._arrays.protocols import ByteSource, Step, Values
from fastnwb._arrays.read_errors import DamagedChunkError
from fastnwb._planning.layout import Layout
from fastnwb._planning.planner import Plan
from fastnwb._selection.axes import Array, Axis, Indices
from fastnwb._selection.boxes import Box, box_axes, box_key, box_shape
from fastnwb._selection.grid import Block, adjacent_blocks, block_of, stack_blocks, tiles
from fastnwb._settings import settings
from fastnwb._urls import redact
from fastnwb._zarr.zarr_api import Store, ZarrArray, is_refusal, may_be_missing

# zarr 3 takes as long over a list of this many rows as over one more call.
LISTED_ROWS_PER_CALL = 32768

Result = TypeVar("Result")


class ZarrStorage:
    """zarr is asked for slices and lists of rows, which every codec and store can serve."""

    source: ByteSource | None = None
    addresses: Indices | None = None
    watches_reads = True

    def __init__(self, array: ZarrArray, store: Store, cached: bool) -> None:
        self._array, self._store = array, store
        self.dtype, self.name, self.file_name = array.dtype, f"/{array.path}", store.name
        # zarr takes a chunk that a server failed to send for one that was never written.
        is_uncacheable = partial(may_be_missing, array) if store.medium == "url" else None
        self.cache = ArrayCache(self, store.version_of, is_uncacheable)
        self.layout = Layout(
            array.shape,
            self.dtype.itemsize,
            array.chunks,
            store.medium,
            filtered=True,
            has_objects=self.dtype.hasobject,
            only_slices=True,
            decodable=store.medium == "local" and not (store.has_threads or self.dtype.hasobject),
            cached=cached,
        )

    def is_open(self) -> bool:
        """As in stock, an array outlives its IO."""
        return True

    def copy(self) -> "ZarrStorage":
        return self

    def layout_for(self, axes: Sequence[Axis]) -> Layout:
        return self.layout

    def note_read(self, row: int) -> None:
        self.layout.read_before, self.watches_reads = True, False

    def prefetch(self, selections: Sequence[Sequence[Axis]]) -> None:
        """zarr keeps nothing that was fetched ahead."""

    def read_box(self, box: Box) -> Values:
        check_fits(f"{self.name} in {self.file_name}", tuple(box_shape(box)), self.dtype)
        try:
            values = self._array[box_key(box)]
        except Exception:
            self._find_damaged(origin for origin, _ in tiles(box_axes(box), self._array.chunks))
            raise
        is_element = isinstance(values, np.ndarray) and not values.ndim  # as zarr 3 gives it
        return values[()] if is_element else values

    def steps(self, plan: Plan) -> Iterator[Step]:
        return chunk_steps(self, plan)

    def load_chunks(self, origins: Sequence[ChunkOrigin]) -> list[Callable[[], Array]]:
        layout = self.layout
        # One call for neighbours costs a copy, which pays unless our own threads decode.
        if layout.decodable and layout.chunk_bytes > settings.costs.call_bytes:
            return [partial(self._read_chunk, origin) for origin in origins]
        blocks = adjacent_blocks(origins, layout.chunk_shape)
        # A call of zarr 3 costs as much as several chunks, and reads the index of each shard anew.
        lists_rows = self._store.has_threads and layout.medium == "local"
        calls = stack_blocks(blocks, LISTED_ROWS_PER_CALL * lists_rows)
        reads = [cache(partial(self._read_stack, stack)) for stack in calls]
        if layout.medium == "url":
            together(reads)
        loaders: dict[ChunkOrigin, Callable[[], Array]] = {}
        for read, stack in zip(reads, calls, strict=True):
            above = 0
            for (rows, *others), members in stack:
                corner = rows.start - above, *(part.start for part in others)
                loaders |= {origin: partial(self._cut, read, corner, origin) for origin in members}
                above += rows.stop - rows.start
        return [loaders[origin] for origin in origins]

    def _read_stack(self, stack: list[Block]) -> Array:
        origins = [origin for block in stack for origin in block.origins]
        if len(origins) == 1:
            return self._read_chunk(origins[0])
        key: tuple[slice | Indices, ...] = stack[0].key
        if len(stack) > 1:
            rows = np.r_[tuple(block.key[0] for block in stack)]
            key = rows[rows < self.layout.shape[0]], *key[1:]
        try:
            values: Array = self._array[key]
        except Exception:
            self._find_damaged(origins)
            raise
        return values

    def _cut(self, read: Callable[[], Array], corner: Sequence[int], origin: ChunkOrigin) -> Array:
        return read()[block_of(tuple(map(sub, origin, corner)), self.layout.chunk_shape)]

    def _read_chunk(self, origin: ChunkOrigin) -> Array:
        try:
            values: Array = self._array[block_of(origin, self.layout.chunk_shape)]
        except Exception as error:  # each codec and each store has errors of its own
            if isinstance(error, MemoryError) or is_refusal(error):
                raise
            raise DamagedChunkError(origin, redact(f"{type(error).__name__}: {error}")) from error
        return values

    def _find_damaged(self, origins: Iterable[ChunkOrigin]) -> None:
        """After a read of several has failed, since zarr does not say which."""
        for origin in origins:
            self._read_chunk(origin)


def together(reads: Sequence[Callable[[], Result]]) -> list[Result]:
    """Overlap calls that mostly wait for a server."""
    if len(reads) < 2:
        return [read() for read in reads]
    with ThreadPoolExecutor(settings.costs.requests_in_flight, "fastnwb-store") as threads:
        return list(threads.map(lambda read: read(), reads))
