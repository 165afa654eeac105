"""An HDF5 dataset as a `Storage`.

Keep HDF5 from fetching megabytes through a file object to give a few rows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from math import inf, prod
from typing import Any

import h5py.h5l as h5l
import h5py.h5o as h5o
import numpy as np
from h5py import h5d, h5f, h5p, h5t
from h5py.h5i import get_name

from fastnwb._arrays.chunk_cache import ArrayCache, ChunkOrigin
from fastnwb._arrays.protocols import ByteSource, Step, Values
from fastnwb._hdf5.file_info import FileInfo
from fastnwb._hdf5.filters import can_decode, check_filters
from fastnwb._hdf5.h5dread import (
    MemoryType,
    find_damaged_chunk,
    hyperslab_steps,
    point_steps,
    read_chunk,
    read_hyperslab,
)
from fastnwb._hdf5.h5py_private import CompiledRead, compiled_read, lock
from fastnwb._hdf5.prefetch.values import StoredValues
from fastnwb._hdf5.stored_chunks import (
    ChunkIndex,
    StoredChunk,
    decode_stored,
    fetch_stored,
    has_any_chunk,
    list_chunks,
    may_be_raw,
    read_stored,
)
from fastnwb._planning.chunk_rules import (
    index_credit,
    index_price,
    is_fetched_in_parts,
    is_many_requests,
    is_worth_caching,
    loop_credits,
)
from fastnwb._planning.layout import Layout, Medium
from fastnwb._planning.planner import Plan
from fastnwb._selection.axes import Array, Axis, Indices
from fastnwb._selection.boxes import Box, IndexList, box_axes, box_key, box_shape
from fastnwb._selection.grid import count_tiles, extent_at
from fastnwb._settings import settings

# Making h5py's compiled reader takes as long as this many reads without it.
READS_BEFORE_COMPILING = 4
# This many reads in one chunk of a file object are taken for a loop, which gains from all of it.
READS_BEFORE_CACHING = 4


class DatasetStorage:
    """What the header of a dataset says, for one shape, and its chunk index once that pays."""

    def __init__(
        self,
        dataset_id: h5d.DatasetID,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        file: FileInfo,
    ) -> None:
        self.id, self.file, self.file_name = dataset_id, file, file.name
        self.dtype = dtype
        self.cache = ArrayCache(self)
        self.source: ByteSource | None = file.remote or file.local
        self.addresses: Indices | None = None
        self.watches_reads = False
        self._index: ChunkIndex | None = None
        # Listing the chunks, or keeping them whole, pays only after some reads. This is how much
        # more those must cost first, and what a small read adds in the latest chunk or another.
        self._debt = inf
        self._credits = 0.0, 0.0
        self._latest_chunk = -1
        self._name = ""
        self._memory_type: MemoryType | None = None
        self._compiled_read: CompiledRead | None = None
        self._boxes_read = 0
        self._has_any_chunk = False
        self._stored_values: StoredValues | None = None

        costs, creation = settings.costs, dataset_id.get_create_plist()
        kind = creation.get_layout()
        chunks = creation.get_chunk() if kind == h5d.CHUNKED else None
        pipeline = [creation.get_filter(i) for i in range(creation.get_nfilters() if chunks else 0)]
        self.is_elsewhere: bool = kind == h5d.VIRTUAL or creation.get_external_count() > 0
        if file.remote is not None and self.is_elsewhere and _names_other_files(creation):
            raise OSError(
                f"cannot read {self.name}: its data is in other files, which HDF5 cannot reach "
                f"from {file.name}; download the files together"
            )
        self._filters = tuple(code for code, *_ in pipeline)
        layout = self.layout = Layout(
            shape,
            self.dtype.itemsize,
            chunks,
            file.medium,
            filtered=bool(pipeline),
            has_objects=self.dtype.hasobject,
            quick_calls=self.dtype.kind in "iuf",
            virtual=kind == h5d.VIRTUAL,
        )
        # The sources of a virtual dataset are other files, which may change.
        if not file.immutable or layout.virtual or layout.has_objects:
            return
        if chunks and (pipeline or file.medium != "local"):
            if not self._bytes_are_values():
                return
            layout.decodable = can_decode(pipeline, layout.itemsize)
            layout.library_cache_bytes = dataset_id.get_access_plist().get_chunk_cache()[1]
            layout.cached = is_worth_caching(layout, costs)
        if self.source is None:
            if file.medium == "file object" and chunks and is_fetched_in_parts(layout, costs):
                self._debt, self._credits, self.watches_reads = READS_BEFORE_CACHING, (1, 0), True
        elif kind == h5d.CONTIGUOUS and not self.is_elsewhere:
            self._find_offset()
        # Versions of HDF5 disagree on whether chunk offsets include the user block. And it finds
        # a local compressed chunk in a small part of the time that inflating takes.
        elif (
            chunks
            and not file.user_block_bytes
            and (layout.decodable if file.remote else not pipeline)
        ):
            self._debt, self._credits = index_price(layout, costs), loop_credits(layout, costs)
            self.watches_reads = any(self._credits)
            self._credit(index_credit(1, layout, costs))

    def _bytes_are_values(self) -> bool:
        """False for 12-bit integers, custom floats and padded strings."""
        numbers = self.dtype.kind in "biuf" and self.dtype.metadata is None
        expected = self.memory_type.type_id if numbers else h5t.py_create(self.dtype, logical=True)
        return bool(self.id.get_type().equal(expected))

    def _find_offset(self) -> None:
        shape = self.layout.shape
        # Behind a user block, even an unwritten dataset has a number for an offset.
        written = self.id.get_storage_size() == prod(shape) * self.dtype.itemsize
        offset = self.id.get_offset()
        if written and offset is not None:
            self._address(np.array(offset, np.int64, ndmin=len(shape)))

    def _address(self, addresses: Indices) -> None:
        if self._bytes_are_values():
            self.addresses = addresses
            self.layout.mappable = self.file.local is not None and self.file.local.mappable
            self.layout.addressable = True

    def _credit(self, amount: float) -> None:
        self._debt -= amount
        if self._debt > 0 or not settings.direct:
            return
        layout = self.layout
        if self.source is None:
            layout.cached = True
        else:
            if self.file.remote is not None:
                self.stored_values.prefetch_index()
            # HDF5 reports damage to a local index if a read comes upon it, and only then.
            with suppress(*(() if self.file.remote else (OSError, RuntimeError))):
                self._index = list_chunks(self.id, layout.shape, layout.chunk_shape)
            whole = self._index and self._index.sizes_seen == {layout.chunk_bytes}
            if self._index and whole and not layout.filtered:
                self._address(self._index.addresses)
        self._debt, self.watches_reads = inf, False

    def layout_for(self, axes: Sequence[Axis]) -> Layout:
        layout = self.layout
        if self._debt < inf and self.source is not None:
            chunks = count_tiles(axes, layout.chunk_shape)
            self._credit(index_credit(chunks, layout, settings.costs))
        return layout

    def note_read(self, row: int) -> None:
        chunk = row // self.layout.chunk_shape[0]
        self._debt -= self._credits[chunk != self._latest_chunk]
        self._latest_chunk = chunk
        if self._debt <= 0:
            self._credit(0)

    def copy(self) -> "DatasetStorage":
        other = copy(self)
        other.layout = copy(self.layout)
        return other

    def converted(self, memory_type: MemoryType) -> "DatasetStorage":
        """The same dataset, with HDF5 converting each element."""
        other, dtype = copy(self), memory_type.dtype
        other.dtype, other._memory_type, other._compiled_read = dtype, memory_type, None
        other._debt, other.watches_reads = inf, False
        other.layout = replace(
            self.layout,
            itemsize=dtype.itemsize,
            has_objects=dtype.hasobject,
            quick_calls=False,
            addressable=False,
            cached=False,
        )
        return other

    @property
    def name(self) -> str:
        # Not before it is needed, as HDF5 searches the file for one that was opened by reference.
        self._name = self._name or (get_name(self.id) or b"(anonymous)").decode(errors="replace")
        return self._name

    @property
    def memory_type(self) -> MemoryType:
        self._memory_type = self._memory_type or MemoryType.of(self.dtype)
        return self._memory_type

    @property
    def stored_values(self) -> StoredValues:
        """For a file behind a URL."""
        if self._stored_values is None:
            self._stored_values = StoredValues(self.id, self.layout, self._filters, self.file)
        return self._stored_values

    def prefetch(self, selections: Sequence[Sequence[Axis]]) -> None:
        self.stored_values.prefetch(selections)

    def _announce(self, axes: Sequence[Axis]) -> None:
        if self.file.remote is not None and is_many_requests(axes, self.layout, settings.costs):
            self.prefetch([axes])

    def is_open(self) -> bool:
        valid: bool = self.id.valid
        return valid

    def check_not_truncated(self) -> None:
        if self.file.local is not None:
            self.file.local.check_not_truncated()

    def find_damaged_chunk(self, axes: Sequence[Axis]) -> None:
        """After a read has failed. A URL's own error says more than HDF5's would."""
        if self.layout.filtered and self.file.remote is None:
            find_damaged_chunk(self.id, axes, self.layout.chunk_shape, self.memory_type)

    def read_box(self, box: Box) -> Values:
        if self.file.local is not None:
            self.file.local.check_not_truncated()
        elif self.file.remote is not None:
            self._announce(box_axes(box))
        if self._compiled_read is None and self.layout.quick_calls:
            # Making the compiled reader takes as long as a few reads without it.
            self._boxes_read += 1
            if self._boxes_read > READS_BEFORE_COMPILING or IndexList in map(type, box):
                self._compiled_read = compiled_read(self.id)
        try:
            if self._compiled_read is not None:
                key = box_key(box[:1] if box[1:] == self.layout.row_extents else box)
                with lock:
                    return self._compiled_read(key)
            values = read_hyperslab(self.id, box_axes(box), self.memory_type)
        except OSError as error:
            check_filters(self.id, error)
            self.find_damaged_chunk(box_axes(box))
            raise
        shape = box_shape(box)
        return values.reshape(shape) if shape else values.flat[0]

    def steps(self, plan: Plan) -> Iterator[Step]:
        if plan.way == "points":
            steps = point_steps(self.id, self.memory_type, plan)
        else:
            steps = hyperslab_steps(self.id, self.memory_type, plan, self._announce)
        for step in steps:
            yield Step(step.cost, partial(self._checked, step, plan))

    def _checked(self, step: Step, plan: Plan, out: Array) -> None:
        self.check_not_truncated()
        if self.file.remote is not None and plan.coordinates is not None:
            self.stored_values.prefetch_points(plan.coordinates)
        try:
            step.start(out)
        except OSError as error:
            check_filters(self.id, error)
            self.find_damaged_chunk(plan.axes)
            raise

    def load_chunks(self, origins: Sequence[ChunkOrigin]) -> list[Callable[[], Array]]:
        self.check_not_truncated()
        layout = self.layout
        if self.file.remote is not None:
            self._credit(index_credit(len(origins), layout, settings.costs))
            if not (self._has_any_chunk or hasattr(self.id, "chunk_iter")) and layout.decodable:
                self.stored_values.prefetch_index()  # all of which old HDF5 goes through below
            if self._index is None and len(origins) > 1:
                self.stored_values.prefetch_chunks(origins)
        # Without any chunk, HDF5 would report a garbage size for the one we ask for.
        self._has_any_chunk = layout.decodable and (self._has_any_chunk or has_any_chunk(self.id))
        stored: Sequence[StoredChunk | None] = [None] * len(origins)
        if self._index is not None and self.file.remote is not None:
            stored = fetch_stored(self.file.remote, self._index, origins, layout)
        elif self._has_any_chunk:
            stored = [read_stored(self.id, origin) for origin in origins]
        return list(map(self._decoder, origins, stored))

    def _decoder(self, origin: ChunkOrigin, chunk: StoredChunk | None) -> Callable[[], Array]:
        layout = self.layout
        if chunk is not None and not may_be_raw(chunk, layout):
            return partial(decode_stored, chunk, self._filters, layout, self.dtype)
        extent = extent_at(origin, layout.chunk_shape, layout.shape)
        values = read_chunk(self.id, origin, extent, self.memory_type)
        return lambda: values


def _names_other_files(creation: h5p.PropDCID) -> bool:
    """For a file object, HDF5 would take the file itself for each source, or a local file."""
    if creation.get_layout() != h5d.VIRTUAL:
        return True
    return any(creation.get_virtual_filename(i) != "." for i in range(creation.get_virtual_count()))


def open_without_chunk_cache(
    file_id: h5f.FileID, medium: Medium, among: list[bytes] | None
) -> list[h5d.DatasetID]:
    """Open those datasets, of all in the file or of some, that have large unfiltered chunks.

    HDF5 reads such a chunk whole if it fits the cache, and the size of the cache is set by the
    first handle of a dataset. These handles must live until hdmf has its own.
    """
    names = list(among or ())
    if among is None:
        file_id.links.visit(
            lambda name, link: names.append(name) if link.type == h5l.TYPE_HARD else None, info=True
        )
    access = h5p.create(h5p.DATASET_ACCESS)
    access.set_chunk_cache(0, 0, 0.0)
    wanted = [name for name in names if _has_large_plain_chunks(h5o.open(file_id, name), medium)]
    return [h5d.open(file_id, name, access) for name in wanted]


def _has_large_plain_chunks(handle: object, medium: Medium) -> bool:
    if not isinstance(handle, h5d.DatasetID):
        return False
    creation = handle.get_create_plist()
    if creation.get_layout() != h5d.CHUNKED or creation.get_nfilters():
        return False
    layout = Layout(handle.shape, handle.get_type().get_size(), creation.get_chunk(), medium)
    return is_fetched_in_parts(layout, settings.costs)
