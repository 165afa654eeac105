"""The bytes behind a selection that HDF5 is to read: index nodes, chunks, and heaps of strings."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from math import inf, prod

import numpy as np
from h5py import h5t
from h5py.h5d import DatasetID

from fastnwb._arrays.chunk_cache import ChunkOrigin
from fastnwb._hdf5.file_info import FileInfo
from fastnwb._hdf5.filters import DecodingError, decode
from fastnwb._hdf5.metadata import indexes, parsing
from fastnwb._hdf5.metadata.decoding import STRING
from fastnwb._hdf5.metadata.handles import address_of
from fastnwb._hdf5.prefetch.walk import Walk, find_chunks
from fastnwb._hdf5.stored_chunks import ChunkIndex, list_chunks
from fastnwb._planning.chunk_rules import index_credit, index_price, is_fetched_in_parts
from fastnwb._planning.covers import byte_cover, byte_ranges
from fastnwb._planning.layout import Layout
from fastnwb._selection.axes import Array, Axis, Indices, Stride, from_indices
from fastnwb._selection.grid import count_tiles, tiles
from fastnwb._settings import settings


def walk_in(file: FileInfo) -> Walk:
    assert file.remote is not None
    return Walk(file.remote, file.user_block_bytes)


def prefetch_index_roots(file: FileInfo, datasets: Iterable[DatasetID]) -> None:
    """Describing a dataset lists its chunks if they are few."""

    def want_root(address: int) -> None:
        if (placed := _placement(walk, address)).kind == indexes.CHUNKED:
            find_chunks(walk, placed, [], None)

    walk = walk_in(file)
    for dataset in datasets if file.has_usual_sizes else ():
        walk.then(want_root, address_of(dataset))
    walk.run()


def _placement(walk: Walk, address: int) -> indexes.Placement:
    return indexes.placement(dict(parsing.messages_of(walk.read, address))[parsing.LAYOUT])


class StoredValues:
    """How one dataset lies in its file."""

    def __init__(
        self, dataset: DatasetID, layout: Layout, filters: tuple[int, ...], file: FileInfo
    ) -> None:
        self._dataset, self._layout, self._filters, self._file = dataset, layout, filters, file
        self._shape, self._in_parts = (
            layout.chunk_shape,
            is_fetched_in_parts(layout, settings.costs),
        )
        self._heap_places = _heap_places(dataset.get_type())
        self._placed = indexes.Placement(indexes.COMPACT, indexes.UNDEFINED, 0)
        # For the kinds of index that only HDF5 can read.
        self._index: ChunkIndex | None = None
        self._debt = float(index_price(layout, settings.costs))
        self._latest_rows = range(0)
        if file.has_usual_sizes:
            walk = walk_in(self._file)
            walk.then(self._describe, walk, address_of(dataset))
            walk.run()

    def _describe(self, walk: Walk, address: int) -> None:
        self._placed = _placement(walk, address)

    def prefetch_index(self) -> None:
        find_chunks(walk := walk_in(self._file), self._placed, None, None)
        walk.run()

    def prefetch(self, selections: Iterable[Sequence[Axis]]) -> None:
        walk = walk_in(self._file)
        for axes in selections:
            self._want_tiles(walk, dict(tiles(axes, self._shape)))
        walk.run()

    def prefetch_chunks(self, origins: Sequence[ChunkOrigin]) -> None:
        self._want_tiles(walk := walk_in(self._file), dict.fromkeys(origins, ()))
        walk.run()

    def prefetch_points(self, coordinates: Indices) -> None:
        """Within each chunk they are picked as from a flat array."""
        cells, inner = np.divmod(coordinates.astype(np.int64), self._shape)
        order = np.lexsort(cells.T[::-1])
        flat, origins = (
            np.ravel_multi_index(inner[order].T, self._shape),
            cells[order] * self._shape,
        )
        firsts = np.flatnonzero(np.diff(origins, axis=0, prepend=-1).any(axis=1))
        parts = zip(origins[firsts].tolist(), np.split(flat, firsts[1:]), strict=True)
        picks = {tuple(origin): (from_indices(part),) for origin, part in parts}
        self._want_tiles(walk := walk_in(self._file), picks)
        walk.run()

    def want_rows(self, walk: Walk, rows: Axis) -> None:
        """Whole rows of a column, if they are few enough to wait in the cache for their read."""
        costs, layout = settings.costs, self._layout
        if rows.first in self._latest_rows and rows.stop <= self._latest_rows.stop:
            return
        near = costs.stream_gap_bytes // max(1, layout.row_bytes)
        cover = rows.cover(near)
        if cover.run_count == 1:  # with the rows that a loop would come to next
            stop = min(max(rows.stop, rows.first + near), layout.shape[0])
            cover, self._latest_rows = (
                Stride(rows.first, stop - rows.first),
                range(rows.first, stop),
            )
        axes = [cover, *(Stride(0, length) for length in layout.row_shape)]
        whole = 0 if self._in_parts else count_tiles(axes, self._shape) * layout.chunk_bytes
        if 0 < max(whole, cover.count * layout.row_bytes) <= costs.request_bytes:
            self._want_tiles(walk, dict(tiles(axes, self._shape)))

    def _want_tiles(self, walk: Walk, picks: Mapping[ChunkOrigin, Sequence[Axis]]) -> None:
        def found(origin: ChunkOrigin, address: int, size: int, mask: int) -> None:
            if self._in_parts and picks[origin]:
                self._want_parts(walk, address, picks[origin])
            elif self._heap_places:
                walk.then(self._want_strings, walk, address, size, mask, picks[origin])
            else:
                walk.want(address, size)

        placed = self._placed
        if placed.address == indexes.UNDEFINED:
            return
        if placed.kind == indexes.CONTIGUOUS:
            found(next(iter(picks)), placed.address, placed.nbytes, 0)
        elif placed.has_tree:
            find_chunks(walk, placed, sorted(picks), found)
        elif (index := self._index_for(len(picks))) is not None:
            for origin in picks:
                cell = tuple(np.floor_divide(origin, self._shape))
                found(
                    origin,
                    *(int(grid[cell]) for grid in (index.addresses, index.sizes, index.masks)),
                )

    def _index_for(self, chunks: int) -> ChunkIndex | None:
        self._debt -= index_credit(chunks, self._layout, settings.costs)
        # Versions of HDF5 disagree on whether chunk offsets include the user block.
        if self._debt <= 0 and not self._file.user_block_bytes:
            self._debt, self._index = (
                inf,
                list_chunks(self._dataset, self._layout.shape, self._shape),
            )
        return self._index

    @property
    def _itemsize(self) -> int:
        """In the file, where a string takes other room than in memory."""
        return max(1, self._placed.nbytes // prod(self._shape))

    def _shape_for(self, picks: Sequence[Axis]) -> tuple[int, ...]:
        return self._shape if len(picks) > 1 else (prod(self._shape),)

    def _want_parts(self, walk: Walk, address: int, picks: Sequence[Axis]) -> None:
        if address >= 2**62:
            return
        exact = self._heap_places or settings.max_gap_bytes is not None
        shape, gap_bytes = self._shape_for(picks), 0 if exact else settings.costs.stream_gap_bytes
        cover = byte_cover(picks, shape, self._itemsize, gap_bytes)
        offsets, sizes = byte_ranges(cover, shape, self._itemsize, np.array([address]))
        for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
            if self._heap_places:
                walk.then(lambda at, n: self._want_heaps(walk, walk.read(at, n)), offset, size)
            else:
                walk.want(offset, size)

    def _want_strings(
        self, walk: Walk, address: int, size: int, mask: int, picks: Sequence[Axis]
    ) -> None:
        stored, nbytes = walk.read(address, size), prod(self._shape) * self._itemsize
        with suppress(DecodingError):  # of a filter that only HDF5 has
            chunk = decode(stored, self._filters, mask, nbytes, self._itemsize)
            items = np.ndarray(self._shape_for(picks), f"V{self._itemsize}", chunk)
            self._want_heaps(walk, items[np.ix_(*(a.cover(0).indices() for a in picks))].tobytes())

    def _want_heaps(self, walk: Walk, items: bytes) -> None:
        for place in self._heap_places:
            count = len(items) // self._itemsize
            heaps: Array = np.ndarray(count, "<u8", items, place, self._itemsize)
            for heap in np.unique(heaps).tolist():
                walk.want_heap(heap)


def _heap_places(type_id: h5t.TypeID) -> list[int]:
    """Where a stored element has the addresses of heaps. h5py gives offsets as in memory."""
    members = [(0, type_id)]
    if type_id.get_class() == h5t.COMPOUND:
        count = type_id.get_nmembers()
        members = [(type_id.get_member_offset(i), type_id.get_member_type(i)) for i in range(count)]
    places, growth = [], 0
    for offset, member in sorted(members, key=lambda member: member[0]):
        kind = member.get_class()
        if kind == h5t.VLEN or (kind == h5t.STRING and member.is_variable_str()):
            places.append(offset + growth + 4)  # after the length
            growth += STRING.size - member.get_size()
    return places
