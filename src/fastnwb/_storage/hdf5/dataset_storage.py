"""An HDF5 dataset as a `Storage`: its layout, and the reads that go through HDF5."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial
from math import inf, prod
from time import perf_counter
from typing import Any

import h5py.h5i as h5i
import numpy as np
from h5py import h5d, h5p, h5t

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.bands import Loop
from fastnwb._engine.arrays.chunk_cache import ArrayCache, ChunkOrigin, LoadedChunk, room_for
from fastnwb._engine.arrays.local_bytes import LocalBytes
from fastnwb._engine.arrays.protocols import ByteSource, Step
from fastnwb._engine.arrays.read_errors import UnreadableError, closed_error, raise_with_name
from fastnwb._engine.planning import chunk_rules
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.planning.planner import Plan
from fastnwb._engine.selection.axes import Array, Axis, Indices, Stride
from fastnwb._engine.selection.boxes import Box, IndexList, box_axes, box_key, box_shape
from fastnwb._engine.selection.grid import count_tiles, extent_at, tiles
from fastnwb._storage.hdf5 import h5dread, stored_chunks
from fastnwb._storage.hdf5.chunk_lengths import ChunkLengths, stored_itemsize
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.filters import can_check_length, can_decode, check_filters, pipeline_of
from fastnwb._storage.hdf5.h5dread import MemoryType
from fastnwb._storage.hdf5.h5py_private import CompiledRead, compiled_read, lock
from fastnwb._storage.hdf5.heap_strings import HEAP_ID, TextColumn, is_long_text
from fastnwb._storage.hdf5.other_files import VirtualSources, check_external_storage, check_reach
from fastnwb._storage.hdf5.prefetch.values import ValuePrefetcher
from fastnwb._storage.hdf5.stored_chunks import ChunkIndex, StoredChunk

# Making h5py's compiled reader takes as long as this many reads without it.
READS_BEFORE_COMPILING = 4
# This many reads in one chunk of a file object are taken for a loop, which gains from all of it.
READS_BEFORE_CACHING = 4


class DatasetStorage:
    """The `Storage` of an HDF5 dataset, for as long as the dataset has one shape.

    The first layout comes from the dataset's header alone. A chunked dataset in a read-only file
    may later get one *upgrade*, which makes its reads quicker but has a price of its own:

    - If fastnwb can read the file's bytes, it lists the chunk index. It then knows where each
      chunk is, and need not ask HDF5.
    - Through a file object, it starts to cache large unfiltered chunks whole.

    Nobody knows how many reads will follow, so the upgrade is made once going without it has
    wasted as much time as it costs. ``_waste_left`` starts at that price, each read subtracts what
    it wastes, and at zero the upgrade is made. So one look at a huge dataset never lists its
    chunks, while a loop or a large read soon does.

    For example, listing 1,000 local chunks of 32 KiB takes the time of 1,032, with the time
    to start. Reading a chunk through HDF5 wastes the time of listing 2. So the
    chunks are listed once planned reads have touched about 500. `chunk_rules` has these figures.
    """

    def __init__(
        self, dataset: h5d.DatasetID, shape: tuple[int, ...], dtype: np.dtype[Any], file: FileInfo
    ) -> None:
        self.id = dataset
        self.dtype = dtype
        self.file = file
        self.file_name = file.name
        self.cache = ArrayCache(self, id(file))
        self.loop: Loop | None = None
        self._local = file.local_for(dataset)
        self.source: ByteSource | None = self._local if file.remote is None else file.remote
        self.addresses: Indices | None = None

        # These are found when they are first needed. Before Python 3.12, `cached_property` would
        # take a lock of its own, which could deadlock with h5py's.
        self._name = ""
        self._memory_type: MemoryType | None = None
        self._prefetcher: ValuePrefetcher | None = None
        self._index: ChunkIndex | None = None
        self._has_any_chunk = False
        self._compiled_read: CompiledRead | None = None
        self._boxes_read = 0
        # What must be checked before HDF5 reads a selection, until all of it has been.
        self._guard: ChunkLengths | VirtualSources | None = None

        # Infinite if no upgrade is to come.
        self._waste_left = inf
        # What a read in a loop wastes: in the chunk of the read before, and in another.
        self._loop_waste = 0.0, 0.0
        self._latest_chunk = -1
        self.watches_reads = False

        file.check_not_forked()
        self._describe(shape)

    # ---- The first layout ----

    def _describe(self, shape: tuple[int, ...]) -> None:
        """Set the layout, and all else that the dataset's header tells."""
        file, creation = self.file, self.id.get_create_plist()
        kind = creation.get_layout()
        chunks = creation.get_chunk() if kind == h5d.CHUNKED else None
        pipeline = pipeline_of(creation) if chunks else []
        self._filters = tuple(code for code, *_ in pipeline)
        # Whether the values are in other datasets, or in external files.
        self.is_elsewhere: bool = kind == h5d.VIRTUAL or creation.get_external_count() > 0
        if self.is_elsewhere:
            self._check_other_files(creation)
        # HDF5 must read whatever may change, which the sources of a virtual dataset may.
        may_bypass = file.immutable and kind != h5d.VIRTUAL and not self.dtype.hasobject
        is_plain = False
        if chunks and not self.dtype.hasobject and (pipeline or file.medium != "local"):
            is_plain = self._bytes_are_values()
            may_bypass &= is_plain
        self._may_bypass = may_bypass
        if may_bypass and kind == h5d.CONTIGUOUS and self.source and not self.is_elsewhere:
            self.addresses = self._contiguous_address(shape)
        self.layout = Layout(
            shape,
            self.dtype.itemsize,
            chunks,
            file.medium,
            filtered=bool(pipeline),
            has_objects=self.dtype.hasobject,
            has_compiled_reader=self.dtype.kind in "iuf",
            virtual=kind == h5d.VIRTUAL,
            library_cache_bytes=self.id.get_access_plist().get_chunk_cache()[1] if is_plain else 0,
            addressable=self.addresses is not None,
            decodable=is_plain and can_decode(pipeline, self.dtype.itemsize),
        )
        if file.immutable and not self.layout.virtual and _has_immutable_items(self.dtype):
            self.loop = Loop(self.cache, self.id)
        self.cache.stock_bytes = self.layout.library_chunk_count * room_for(self.layout.chunk_bytes)
        if pipeline:
            itemsize = stored_itemsize(self.id.get_type(), file.address_bytes)
            if can_check_length(pipeline, itemsize):
                in_file = replace(self.layout, itemsize=itemsize, decodable=True)
                dataset = self.id  # a guard that held `self` would make a cycle
                self._guard = ChunkLengths(lambda: dataset, in_file, self._filters)
        is_text = self.dtype.hasobject and is_long_text(self.id, self.layout, self.dtype, file)
        if is_text and not self.is_elsewhere and can_decode(pipeline, HEAP_ID.itemsize):
            self.layout = replace(self.layout, has_heap_text=True)
        if may_bypass and is_plain and chunk_rules.is_worth_caching(self.layout, settings.costs):
            self.layout = replace(self.layout, cached=True)
        if chunks and (may_bypass or file.remote is not None):
            self._price_upgrade()

    def _check_other_files(self, creation: h5p.PropDCID) -> None:
        """Refuse values that HDF5 would silently replace, and guard those of a virtual dataset."""
        file, is_virtual = self.file, creation.get_layout() == h5d.VIRTUAL
        try:
            check_reach(creation, file.medium)
            if is_virtual:
                dataset = self.id
                self._guard = VirtualSources(lambda: dataset, file.path, file.medium)
            elif file.immutable:
                check_external_storage(self.id)
        except UnreadableError as error:
            raise_with_name(self, error)

    def _bytes_are_values(self) -> bool:
        """Whether the stored bytes need no conversion.

        Those of 12-bit integers, custom floats and padded strings do.
        """
        numbers = self.dtype.kind in "biuf" and self.dtype.metadata is None
        expected = self.memory_type.type_id if numbers else h5t.py_create(self.dtype, logical=True)
        return bool(self.id.get_type().equal(expected))

    def _contiguous_address(self, shape: tuple[int, ...]) -> Indices | None:
        """Return the data's address as a grid of one chunk, or None if it cannot be read there."""
        # Behind a user block, even an unwritten dataset has a number for an offset.
        written = self.id.get_storage_size() == prod(shape) * self.dtype.itemsize
        offset = self.id.get_offset()
        if written and offset is not None and self._bytes_are_values():
            return np.array(offset, np.int64, ndmin=len(shape))
        return None

    # ---- The upgrade ----

    def _price_upgrade(self) -> None:
        """If this chunked dataset could gain from an upgrade, start to count what reads waste."""
        layout, costs, file = self.layout, settings.costs, self.file
        gains_from_index = not layout.filtered or (layout.decodable and layout.cached)
        if file.remote is not None:
            gains_from_index = layout.decodable or self.prefetcher.needs_listed_index
        if self.source is None:
            if file.medium == "file object" and chunk_rules.is_fetched_in_parts(layout, costs):
                self._waste_left = READS_BEFORE_CACHING
                self._loop_waste = 1, 0
                self.watches_reads = True
        # Versions of HDF5 disagree on whether the addresses of chunks include the user block.
        elif gains_from_index and not file.user_block_bytes:
            self._waste_left = chunk_rules.index_price(layout, costs)
            self._loop_waste = chunk_rules.loop_waste(layout, costs)
            self.watches_reads = self._may_bypass and any(self._loop_waste)
            self._count_waste(chunks=1)

    def layout_for(self, axes: Sequence[Axis]) -> Layout:
        if self._waste_left < inf and self.source is not None:
            self._count_waste(count_tiles(axes, self.layout.chunk_shape))
        return self.layout

    def note_read(self, row: int) -> None:
        chunk = row // self.layout.chunk_shape[0]
        in_same_chunk, in_other_chunk = self._loop_waste
        self._waste_left -= in_same_chunk if chunk == self._latest_chunk else in_other_chunk
        self._latest_chunk = chunk
        if self._waste_left <= 0 and settings.direct:
            self._upgrade()

    def _count_waste(self, chunks: int) -> None:
        """Count a read of this many chunks without the index, and upgrade if that is now due."""
        self._waste_left -= chunk_rules.waste_without_index(chunks, self.layout, settings.costs)
        # From a URL, the index also helps to fetch ahead of HDF5.
        if self._waste_left <= 0 and (settings.direct or self.file.remote is not None):
            self._upgrade()

    def _upgrade(self) -> None:
        if self.source is None:
            self.layout = replace(self.layout, cached=True)
        else:
            self._list_chunks()
        self._waste_left = inf
        self.watches_reads = False

    def _list_chunks(self) -> None:
        """List the chunk index. If the chunks are plain values, they become addressable."""
        layout = self.layout
        if self.file.remote is not None:
            self.prefetcher.prefetch_index()
        try:
            self._index = stored_chunks.list_chunks(self.id, layout.shape, layout.chunk_shape)
        except (OSError, RuntimeError):
            if self.file.remote is not None:
                raise
            return  # HDF5 reports damage to a local index if a read comes upon it, and only then
        if self.file.remote is not None:
            self.prefetcher.index = self._index
        if self._index is None or layout.filtered or not self._may_bypass:
            return
        if (self._index.sizes == layout.chunk_bytes).all() and self._bytes_are_values():
            # The addresses come first, as another thread may act on the new layout at once.
            self.addresses = self._index.addresses
            self.layout = replace(layout, addressable=True)

    # ---- Facts about the dataset ----

    @property
    def name(self) -> str:
        # This is put off, as HDF5 searches the file for a dataset that was opened by reference.
        if not self._name:
            path = h5i.get_name(self.id)
            self._name = path.decode(errors="replace") if path else "(anonymous)"
        return self._name

    @property
    def memory_type(self) -> MemoryType:
        if self._memory_type is None:
            self._memory_type = MemoryType.of(self.dtype)
        return self._memory_type

    @property
    def prefetcher(self) -> ValuePrefetcher:
        """The helper that fetches this dataset's bytes ahead of HDF5. The file must be a URL."""
        if self._prefetcher is None:
            self._prefetcher = ValuePrefetcher(self.id, self.layout, self._filters, self.file)
        return self._prefetcher

    def is_open(self) -> bool:
        return self.id.valid

    def check_open(self) -> None:
        if not self.id.valid:
            raise closed_error(self.file_name)

    def check_same_file(self) -> None:
        # The look at the time spares each small read a call.
        if self._local is not None and perf_counter() > self._local.next_check_time:
            self._local.check_same_file()
        # If the file is open now, it has been all the while, and its descriptor was its own.
        if not self.id.valid:
            raise closed_error(self.file_name)

    def check_before_hdf5(self) -> None:
        """Raise if HDF5 would silently read wrong bytes of the file."""
        if self._local is not None:
            self._local.check_same_file()
        else:
            self.file.check_not_forked()

    def converted(self, memory_type: MemoryType) -> "DatasetStorage":
        """Return a storage of the same dataset, for which HDF5 converts each element."""
        other = copy(self)
        other.dtype = memory_type.dtype
        other._memory_type = memory_type
        other._compiled_read = other.loop = None
        other._may_bypass = other.watches_reads = False
        if self.file.remote is None:
            other._waste_left = inf
        other.layout = replace(
            self.layout,
            itemsize=other.dtype.itemsize,
            has_objects=other.dtype.hasobject,
            has_compiled_reader=False,
            addressable=False,
            decodable=False,
            has_heap_text=False,
            cached=False,
        )
        return other

    # ---- Reads through HDF5 ----

    def prefetch(self, selections: Sequence[Sequence[Axis]]) -> None:
        if self.prefetcher.needs_listed_index:
            for axes in selections:
                self._count_waste(count_tiles(axes, self.layout.chunk_shape))
        self.prefetcher.prefetch(selections)

    def prepare(self, axes: Sequence[Axis]) -> None:
        """Fetch a selection that HDF5 would ask a URL for piece by piece, and run the guard."""
        if self.file.remote and chunk_rules.is_many_requests(axes, self.layout, settings.costs):
            self.prefetch([axes])
        self.run_guard(axes)

    @property
    def has_guard(self) -> bool:
        return self._guard is not None

    def run_guard(self, axes: Sequence[Axis]) -> None:
        """Raise if HDF5 would silently give wrong values for a selection."""
        guard = self._guard
        if guard is not None:
            if self.file.remote is not None and self.layout.filtered:
                self._prefetch_for_any_chunk()
            guard.check(axes)
            self._guard = None if guard.is_done else guard

    def read_box(self, box: Box) -> Any:
        self.check_before_hdf5()
        if self._guard is not None or self.file.remote is not None:
            self.prepare(box_axes(box))
        if self._compiled_read is None and self.layout.has_compiled_reader:
            self._boxes_read += 1
            # Only the compiled reader takes a list of indices.
            if self._boxes_read > READS_BEFORE_COMPILING or IndexList in map(type, box):
                self._compiled_read = compiled_read(self.id)
        try:
            if self._compiled_read is not None:
                key = box_key(box[:1] if box[1:] == self.layout.row_extents else box)
                with lock:
                    return self._compiled_read(key)
            values = h5dread.read_hyperslab(self.id, box_axes(box), self.memory_type)
        except OSError as error:
            check_filters(self.id, error)
            self.find_damaged_chunk(box_axes(box))
            raise
        shape = box_shape(box)
        return values.reshape(shape) if shape else values.flat[0]

    def steps(self, plan: Plan) -> Iterator[Step]:
        if plan.way == "heaps":
            assert self._local is not None
            column = TextColumn(self.id, self._local, self.layout, self._filters, self.memory_type)
            steps = column.steps(plan.axes[0])
        elif plan.way == "points":
            steps = h5dread.point_steps(self.id, self.memory_type, plan)
        else:
            steps = h5dread.hyperslab_steps(self.id, self.memory_type, plan, self.prepare)
        for step in steps:
            yield Step(step.cost, partial(self._start_with_checks, step, plan))

    def _start_with_checks(self, step: Step, plan: Plan, out: Array) -> None:
        self.check_before_hdf5()
        if plan.coordinates is not None:
            if self.file.remote is not None:
                self.prefetcher.prefetch_points(plan.coordinates)
            # Only a vector's points are listed where there is a guard, so they are its selection.
            self.run_guard(plan.axes)
        try:
            step.start(out)
        except OSError as error:
            check_filters(self.id, error)
            self.find_damaged_chunk(plan.axes)
            raise

    def find_damaged_chunk(self, axes: Sequence[Axis]) -> None:
        """After a read has failed, raise for the first chunk of it that cannot be read alone.

        HDF5 does not say which chunk it failed on. From a URL, the error at hand says more.
        """
        if self.layout.filtered and self.file.remote is None:
            for origin, _ in tiles(axes, self.layout.chunk_shape):
                h5dread.read_chunk(self.id, origin, [1] * len(origin), self.memory_type)

    # ---- Whole chunks ----

    def load_chunks(self, origins: Sequence[ChunkOrigin]) -> Generator[LoadedChunk]:
        if self.layout.decodable and self._local is not None and self._index is not None:
            yield from self._loaded_by_offset(self._local, self._index, origins)
            return
        if self.layout.decodable:
            with closing(self.stored_chunks(origins)) as stored:
                yield from map(self._loaded, origins, stored)
            return
        self.check_before_hdf5()
        if self.file.remote is not None:
            self._count_waste(len(origins))
            if len(origins) > 1:
                self.prefetcher.prefetch_chunks(origins)
        yield from (self._loaded(origin, None) for origin in origins)

    def stored_chunks(self, origins: Sequence[ChunkOrigin]) -> Generator[StoredChunk | None]:
        """The chunks as they are in the file, with None for one that was never written."""
        self.check_before_hdf5()
        remote, ranges = self.file.remote, {}
        if remote is not None:
            self._count_waste(len(origins))
            self._prefetch_for_any_chunk()
            if self._index is None and len(origins) > 1:
                ranges = self.prefetcher.locate_chunks(origins)
        # Without any chunk, HDF5 would report a garbage size for the one we ask for.
        self._has_any_chunk = self._has_any_chunk or stored_chunks.has_any_chunk(self.id)
        if not (self._has_any_chunk and origins):
            return (None for _ in origins)
        if remote is None:
            return (stored_chunks.read_stored(self.id, origin) for origin in origins)
        if self._index is not None:
            return stored_chunks.fetch_listed(remote, self._index, origins, self.layout)
        return stored_chunks.fetch_unlisted(remote, self.id, origins, ranges)

    def _prefetch_for_any_chunk(self) -> None:
        # Without chunk_iter, `has_any_chunk` makes HDF5 go through the whole index.
        if not (self._has_any_chunk or hasattr(self.id, "chunk_iter")):
            self.prefetcher.prefetch_index()
            self._has_any_chunk = stored_chunks.has_any_chunk(self.id)

    def _loaded_by_offset(
        self, source: LocalBytes, index: ChunkIndex, origins: Sequence[ChunkOrigin]
    ) -> Iterator[LoadedChunk]:
        """Leave also the reading of the chunks to their job, which joins those that are close."""
        layout = self.layout
        read = stored_chunks.reader_of_listed(source, index, origins, layout)
        if read is None:
            yield from map(self._loaded, origins, self.stored_chunks(origins))
            return

        def decode(number: int) -> Array:
            return stored_chunks.decode_stored(read()[number], self._filters, layout, self.dtype)

        yield from (LoadedChunk(partial(decode, number)) for number in range(len(origins)))

    def _loaded(self, origin: ChunkOrigin, chunk: StoredChunk | None) -> LoadedChunk:
        """Make a chunk ready for decoding on any thread. If only HDF5 can, it decodes it now."""
        layout = self.layout
        if chunk is not None and not stored_chunks.may_be_raw(chunk, layout):
            decode = partial(stored_chunks.decode_stored, chunk, self._filters, layout, self.dtype)
            return LoadedChunk(decode, 0 if layout.medium == "local" else len(chunk.data))
        extent = extent_at(origin, layout.chunk_shape, layout.shape)
        if not layout.decodable:
            self.run_guard(list(map(Stride, origin, extent)))
        values = h5dread.read_chunk(self.id, origin, extent, self.memory_type)
        return LoadedChunk(lambda: values)


def _has_immutable_items(dtype: np.dtype[Any]) -> bool:
    """Whether copying an array of this dtype copies all that a user could change in it."""
    if dtype.names:
        return all(_has_immutable_items(dtype[name].base) for name in dtype.names)
    return h5t.check_vlen_dtype(dtype) in (None, bytes, str)
