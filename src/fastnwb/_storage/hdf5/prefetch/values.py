"""Prefetch the bytes behind a selection that HDF5 is to read: index nodes, chunks and strings."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from math import prod

import numpy as np
from h5py import h5d, h5t

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.chunk_cache import ChunkOrigin
from fastnwb._engine.planning.chunk_rules import is_fetched_in_parts
from fastnwb._engine.planning.covers import byte_cover, byte_ranges
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.selection.axes import Array, Axis, Indices, Stride, from_indices
from fastnwb._engine.selection.grid import count_tiles, tiles
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.filters import DecodingError, decode
from fastnwb._storage.hdf5.metadata import indexes, parsing
from fastnwb._storage.hdf5.metadata.decoding import STRING
from fastnwb._storage.hdf5.metadata.handles import address_of
from fastnwb._storage.hdf5.prefetch.walk import OnChunk, Walk, find_chunks
from fastnwb._storage.hdf5.stored_chunks import ChunkIndex

# The selected indices within one chunk: an `Axis` for each dimension, or one for the flattened
# chunk, or none for all of it.
InChunk = Sequence[Axis]


def walk_in(file: FileInfo) -> Walk:
    """Make an empty walk through a file that was opened by URL."""
    assert file.remote is not None
    return Walk(file.remote, file.user_block_bytes)


def prefetch_index_roots(file: FileInfo, datasets: Iterable[h5d.DatasetID]) -> None:
    """Prefetch the root of each dataset's chunk index, as describing it lists a few chunks."""
    walk = walk_in(file)
    for address in map(address_of, datasets) if file.has_usual_sizes else ():
        walk.add(lambda at: find_chunks(walk, _data_layout(walk, at), [], None), address)
    walk.run()


def _data_layout(walk: Walk, header_address: int) -> indexes.DataLayout:
    messages = dict(parsing.messages_of(walk.read, header_address))
    return indexes.parse_data_layout(messages[parsing.DATA_LAYOUT])


class ValuePrefetcher:
    """Prefetches the values of one dataset in a remote file.

    Contiguous data counts as one chunk. For variable-length strings, the chunks hold only global
    heap IDs, so the walk goes on to the heaps that the selected elements point to.
    """

    def __init__(
        self, dataset: h5d.DatasetID, layout: Layout, filters: tuple[int, ...], file: FileInfo
    ) -> None:
        self._layout, self._filters, self._file = layout, filters, file
        self._chunk_shape = layout.chunk_shape
        self._is_fetched_in_parts = is_fetched_in_parts(layout, settings.costs)
        self._heap_offsets = _heap_address_offsets(dataset.get_type())
        # This stays if the message cannot be parsed, and then nothing is prefetched.
        self._data_layout = indexes.DataLayout(indexes.COMPACT, indexes.UNDEFINED, 0)
        # Set once the storage has listed it. Without it, only a version 1 B-tree can be searched.
        self.index: ChunkIndex | None = None
        self._latest_rows = range(0)
        if file.has_usual_sizes:
            walk = walk_in(file)
            walk.add(self._read_data_layout, walk, address_of(dataset))
            walk.run()
        # Of an element in the file, where a string takes other room than in memory.
        self._itemsize = max(1, self._data_layout.nbytes // max(1, prod(self._chunk_shape)))

    def _read_data_layout(self, walk: Walk, header_address: int) -> None:
        self._data_layout = _data_layout(walk, header_address)

    @property
    def needs_listed_index(self) -> bool:
        return self._layout.chunks is not None and not self._data_layout.has_btree_v1

    def prefetch_index(self) -> None:
        """Prefetch the whole chunk index, if it is a version 1 B-tree."""
        walk = walk_in(self._file)
        find_chunks(walk, self._data_layout, None, None)
        walk.run()

    def prefetch(self, selections: Iterable[Sequence[Axis]]) -> None:
        self._prefetch_tiles(dict(tiles(axes, self._chunk_shape)) for axes in selections)

    def prefetch_chunks(self, origins: Sequence[ChunkOrigin]) -> None:
        self._prefetch_tiles([dict.fromkeys(origins, ())])

    def locate_chunks(self, origins: Sequence[ChunkOrigin]) -> dict[ChunkOrigin, tuple[int, int]]:
        """Prefetch the index nodes of some chunks. Return the offset and size of those found."""
        remote, ranges = self._file.remote, {}
        assert remote is not None

        def on_chunk(origin: ChunkOrigin, address: int, size: int, mask: int) -> None:
            offset = self._file.user_block_bytes + address
            if offset + size <= remote.size:  # else HDF5 will report the damage
                ranges[origin] = offset, size

        walk = walk_in(self._file)
        self._find_chunks(walk, origins, on_chunk)
        walk.run()
        return ranges

    def prefetch_points(self, coordinates: Indices) -> None:
        """Prefetch single elements. ``coordinates`` has a row for each."""
        cells, within = np.divmod(coordinates.astype(np.int64), self._chunk_shape)
        order = np.lexsort(cells.T[::-1])
        origins = cells[order] * self._chunk_shape
        flat_indices = np.ravel_multi_index(within[order].T, self._chunk_shape)
        # The points are now sorted by chunk. These are the positions at which a new chunk starts.
        starts = np.flatnonzero(np.diff(origins, axis=0, prepend=-1).any(axis=1))
        by_chunk = zip(origins[starts].tolist(), np.split(flat_indices, starts[1:]), strict=True)
        self._prefetch_tiles([{tuple(origin): [from_indices(flat)] for origin, flat in by_chunk}])

    def want_rows(self, walk: Walk, rows: Axis) -> None:
        """Add whole rows of a column to a walk, if they are few enough to wait in the cache."""
        layout = self._layout
        if rows.first in self._latest_rows and rows.stop <= self._latest_rows.stop:
            return
        gap_rows = settings.costs.stream_gap_bytes // max(1, layout.row_bytes)
        cover = rows.cover(gap_rows)
        if cover.run_count == 1:  # take also the rows that a loop would come to next
            stop = min(max(rows.stop, rows.first + gap_rows), layout.shape[0])
            cover = Stride(rows.first, stop - rows.first)
            self._latest_rows = range(rows.first, stop)
        axes = [cover, *(Stride(0, length) for length in layout.row_shape)]
        whole_chunks = 0 if self._is_fetched_in_parts else count_tiles(axes, self._chunk_shape)
        nbytes = max(whole_chunks * layout.chunk_bytes, cover.count * layout.row_bytes)
        if 0 < nbytes <= settings.costs.request_bytes:
            self._want_tiles(walk, dict(tiles(axes, self._chunk_shape)))

    def _prefetch_tiles(self, selections: Iterable[Mapping[ChunkOrigin, InChunk]]) -> None:
        walk = walk_in(self._file)
        for selected in selections:
            self._want_tiles(walk, selected)
        walk.run()

    def _want_tiles(self, walk: Walk, selected: Mapping[ChunkOrigin, InChunk]) -> None:
        """Add tasks that find chunks, and then fetch what is selected in each."""

        def on_chunk(origin: ChunkOrigin, address: int, size: int, mask: int) -> None:
            if self._is_fetched_in_parts and selected[origin]:
                self._want_ranges(walk, address, selected[origin])
            elif self._heap_offsets:
                walk.add(self._visit_strings, walk, address, size, mask, selected[origin])
            else:
                walk.want(address, size)

        self._find_chunks(walk, selected, on_chunk)

    def _find_chunks(self, walk: Walk, origins: Collection[ChunkOrigin], on_chunk: OnChunk) -> None:
        data_layout = self._data_layout
        if data_layout.address == indexes.UNDEFINED:
            return
        if data_layout.layout_class == indexes.CONTIGUOUS:
            on_chunk(next(iter(origins)), data_layout.address, data_layout.nbytes, 0)
        elif data_layout.has_btree_v1:
            find_chunks(walk, data_layout, sorted(origins), on_chunk)
        elif index := self.index:
            grids = index.addresses, index.sizes, index.masks
            for origin in origins:
                cell = tuple(np.floor_divide(origin, self._chunk_shape))
                on_chunk(origin, *(int(grid[cell]) for grid in grids))

    def _shape_for(self, axes: InChunk) -> tuple[int, ...]:
        """The shape of the chunk that ``axes`` index, which may be flattened."""
        return self._chunk_shape if len(axes) > 1 else (prod(self._chunk_shape),)

    def _want_ranges(self, walk: Walk, address: int, axes: InChunk) -> None:
        """Fetch only the byte ranges of the selected elements of an unfiltered chunk."""
        if address >= parsing.MAX_ADDRESS:
            return
        # Strings in the gaps would bring their heaps along.
        is_exact = self._heap_offsets or settings.max_gap_bytes is not None
        shape = self._shape_for(axes)
        gap_bytes = 0 if is_exact else settings.costs.stream_gap_bytes
        cover = byte_cover(axes, shape, self._itemsize, gap_bytes)
        offsets, sizes = byte_ranges(cover, shape, self._itemsize, np.array([address]))
        for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
            if self._heap_offsets:
                walk.add(lambda at, n: self._want_heaps(walk, walk.read(at, n)), offset, size)
            else:
                walk.want(offset, size)

    def _visit_strings(self, walk: Walk, address: int, size: int, mask: int, axes: InChunk) -> None:
        """Read and decode a whole chunk, and fetch the heaps of its selected strings."""
        nbytes = prod(self._chunk_shape) * self._itemsize
        with suppress(DecodingError):  # of a filter that only HDF5 has
            chunk = decode(walk.read(address, size), self._filters, mask, nbytes, self._itemsize)
            elements = np.ndarray(self._shape_for(axes), f"V{self._itemsize}", chunk)
            key = np.ix_(*(axis.cover(0).indices() for axis in axes))
            self._want_heaps(walk, elements[key].tobytes())

    def _want_heaps(self, walk: Walk, elements: bytes) -> None:
        count = len(elements) // self._itemsize
        for offset in self._heap_offsets:
            addresses: Array = np.ndarray(count, "<u8", elements, offset, self._itemsize)
            for address in np.unique(addresses).tolist():
                walk.want_heap(address)


def _heap_address_offsets(type_id: h5t.TypeID) -> list[int]:
    """The offsets within a stored element at which it has addresses of global heap collections."""
    members = [(0, type_id)]
    if type_id.get_class() == h5t.COMPOUND:
        count = type_id.get_nmembers()
        members = [(type_id.get_member_offset(i), type_id.get_member_type(i)) for i in range(count)]
    # h5py gives offsets as in memory. In the file, each string moves the members after it.
    offsets, shift = [], 0
    for offset, member in sorted(members, key=lambda member: member[0]):
        type_class = member.get_class()
        if type_class == h5t.VLEN or (type_class == h5t.STRING and member.is_variable_str()):
            offsets.append(offset + shift + 4)  # the address follows a length of 4 bytes
            shift += STRING.size - member.get_size()
    return offsets
