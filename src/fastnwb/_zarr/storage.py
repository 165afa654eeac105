"""A Zarr array as a `Storage`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

import numpy as np

from fastnwb._arrays.cache import ArrayCache, ChunkOrigin
from fastnwb._arrays.faults import DamagedChunkError
from fastnwb._arrays.memory import check_fits
from fastnwb._arrays.protocols import ByteSource, Step, Values
from fastnwb._arrays.ways import chunks
from fastnwb._planning.layout import Layout
from fastnwb._planning.plan import Plan
from fastnwb._selection.axes import Array, Axis, Indices
from fastnwb._selection.boxes import Box, box_axes, box_key, box_shape
from fastnwb._selection.grid import Block, adjacent_blocks, block_of, tiles
from fastnwb._settings import settings
from fastnwb._urls import redact
from fastnwb._zarr.library import Store, ZarrArray, is_refusal

Result = TypeVar("Result")


class ZarrStorage:
    """zarr is asked for nothing but slices, which every codec and store can serve."""

    source: ByteSource | None = None
    addresses: Indices | None = None
    watches_reads = True

    def __init__(self, array: ZarrArray, store: Store, cached: bool) -> None:
        self._array, self._store = array, store
        self.dtype, self.name, self.file_name = array.dtype, f"/{array.path}", store.name
        self.cache = ArrayCache(self, store.version_of)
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
        return chunks.steps(self, plan)

    def load_chunks(self, origins: Sequence[ChunkOrigin]) -> list[Callable[[], Array]]:
        layout = self.layout
        # One call for neighbours costs a copy, which pays unless our own threads decode.
        if layout.decodable and layout.chunk_bytes > settings.costs.call_bytes:
            return [partial(self._read_chunk, origin) for origin in origins]
        blocks = adjacent_blocks(origins, layout.chunk_shape)
        reads = [cache(partial(self._read_block, block)) for block in blocks]
        if layout.medium == "url":
            together(reads)
        return [
            partial(self._cut, read, block, origin)
            for read, block in zip(reads, blocks, strict=True)
            for origin in block.origins
        ]

    def _read_block(self, block: Block) -> Array:
        if len(block.origins) == 1:
            return self._read_chunk(block.origins[0])
        try:
            values: Array = self._array[block.key]
        except Exception:
            self._find_damaged(block.origins)
            raise
        return values

    def _cut(self, read: Callable[[], Array], block: Block, origin: ChunkOrigin) -> Array:
        starts = (at - part.start for at, part in zip(origin, block.key, strict=True))
        return read()[block_of(tuple(starts), self.layout.chunk_shape)]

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
