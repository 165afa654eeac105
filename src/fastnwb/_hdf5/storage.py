"""An HDF5 dataset as a `Storage`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from h5py import h5d, h5t
from h5py.h5i import get_name

from fastnwb._arrays.cache import ArrayCache, ChunkOrigin
from fastnwb._arrays.protocols import ByteSource, Step, Values
from fastnwb._hdf5.calls import MemoryType, find_damaged_chunk, read_chunk, read_hyperslab
from fastnwb._hdf5.chunk_index import ChunkIndex, has_any_chunk, list_chunks
from fastnwb._hdf5.chunks import StoredChunk, decode_stored, fetch_stored, may_be_raw, read_stored
from fastnwb._hdf5.files import OpenFile
from fastnwb._hdf5.filters import can_decode
from fastnwb._hdf5.private import CompiledRead, compiled_read, lock
from fastnwb._hdf5.ways import hyperslab_steps, point_steps
from fastnwb._planning.keeping import index_credit, is_fetched_in_parts, is_worth_caching
from fastnwb._planning.layout import Layout
from fastnwb._planning.plan import Plan
from fastnwb._selection.axes import Array, Axis, Indices
from fastnwb._selection.boxes import Box, box_axes, box_key, box_shape
from fastnwb._selection.grid import count_tiles, extent_at
from fastnwb._settings import settings


class DatasetStorage:
    """What the header of a dataset says, for one shape, and its chunk index once that pays."""

    def __init__(self, dataset_id: h5d.DatasetID, shape: tuple[int, ...], file: OpenFile) -> None:
        self.id, self.file, self.file_name = dataset_id, file, file.name
        self.dtype: np.dtype[Any] = dataset_id.dtype
        self.cache = ArrayCache(self)
        self.source: ByteSource | None = file.remote or file.local
        self.addresses: Indices | None = None
        self.watches_reads = False
        self._index: ChunkIndex | None = None
        # How many more entries reads without the index must have cost, if it may be listed.
        self._index_debt: float | None = None
        self._latest_chunk, self._returns = -1, 0
        self._name = ""
        self._memory_type: MemoryType | None = None
        self._compiled_read: CompiledRead | None = None
        self._has_any_chunk = False

        creation = dataset_id.get_create_plist()
        kind = creation.get_layout()
        chunks = creation.get_chunk() if kind == h5d.CHUNKED else None
        pipeline = [creation.get_filter(i) for i in range(creation.get_nfilters() if chunks else 0)]
        self._filters = tuple(code for code, *_ in pipeline)
        # The sources of a virtual dataset are other files, which may change.
        self.immutable = file.immutable and kind != h5d.VIRTUAL
        plain = self.immutable and self._bytes_are_values()
        layout = self.layout = Layout(
            shape,
            self.dtype.itemsize,
            chunks,
            file.medium,
            filtered=bool(pipeline),
            has_objects=self.dtype.hasobject,
            quick_calls=self.dtype.kind in "iuf",
            # HDF5 crashes on some lists of points in a virtual dataset.
            takes_points=kind != h5d.VIRTUAL,
            decodable=plain and bool(chunks) and can_decode(pipeline, self.dtype.itemsize),
        )
        if pipeline or (chunks and file.medium != "local"):
            layout.library_cache_bytes = dataset_id.get_access_plist().get_chunk_cache()[1]
            layout.cached = plain and is_worth_caching(layout, settings.costs)
        if not plain:
            return
        if self.source is None:
            loops_pay = file.medium == "file object" and bool(chunks)
            self.watches_reads = loops_pay and is_fetched_in_parts(layout, settings.costs)
        elif kind == h5d.CONTIGUOUS and not creation.get_external_count():
            self._find_offset()
        # Versions of HDF5 disagree on whether chunk offsets include the user block. And it finds
        # a local compressed chunk in a small part of the time that inflating takes.
        elif layout.decodable and not file.has_user_block and (file.remote or not pipeline):
            self._index_debt = layout.chunk_count - settings.costs.free_index_entries
            self.watches_reads = not pipeline and layout.row_major
            self._credit(1)

    def _bytes_are_values(self) -> bool:
        """False for 12-bit integers, custom floats, padded strings and all that needs a heap."""
        if self.dtype.hasobject:
            return False
        return bool(self.id.get_type().equal(h5t.py_create(self.dtype, logical=True)))

    def _find_offset(self) -> None:
        shape = self.layout.shape
        # Behind a user block, even an unwritten dataset has a number for an offset.
        written = self.id.get_storage_size() == prod(shape) * self.dtype.itemsize
        offset = self.id.get_offset()
        if written and offset is not None:
            self._address(np.array(offset, np.int64, ndmin=len(shape)))

    def _address(self, addresses: Indices) -> None:
        self.addresses = addresses
        self.layout = replace(self.layout, addressable=True)

    def _credit(self, chunks: float) -> None:
        """List the chunks as soon as going without their index has cost as much as that will."""
        layout, debt = self.layout, self._index_debt
        if debt is None or not settings.direct:
            return
        self._index_debt = debt = debt - index_credit(chunks, layout, settings.costs)
        if debt <= 0:
            # HDF5 reports damage to a local index if a read comes upon it, and only then.
            with suppress(*(() if self.file.remote else (OSError, RuntimeError))):
                self._index = list_chunks(self.id, layout.shape, layout.chunk_shape)
            index = self._index
            self._index_debt, self.watches_reads = None, False
            if index and not layout.filtered and (index.sizes == layout.chunk_bytes).all():
                self._address(index.addresses)

    def layout_for(self, axes: Sequence[Axis]) -> Layout:
        if self._index_debt is not None:
            self._credit(count_tiles(axes, self.layout.chunk_shape))
        if self.layout.addressable and settings.direct and self.file.local is not None:
            self.layout.mappable = self.file.local.is_mappable()
        return self.layout

    def note_read(self, row: int) -> None:
        chunk = row // self.layout.chunk_shape[0]
        if chunk != self._latest_chunk:
            self._latest_chunk = chunk
            self._credit(1 / settings.costs.small_reads_per_credit)
        elif self.source is None:
            self._returns += 1
            if self._returns >= settings.costs.loop_reads:
                self.layout, self.watches_reads = replace(self.layout, cached=True), False

    def converted(self, memory_type: MemoryType) -> "DatasetStorage":
        """The same dataset, with HDF5 converting each element."""
        other, dtype = copy(self), memory_type.dtype
        other.dtype, other._memory_type, other._compiled_read = dtype, memory_type, None
        other._index_debt, other.watches_reads = None, False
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
        if self._compiled_read is None and self.layout.quick_calls:
            self._compiled_read = compiled_read(self.id)
        try:
            if self._compiled_read is not None:
                with lock:
                    return self._compiled_read(box_key(box))
            values = read_hyperslab(self.id, box_axes(box), self.memory_type)
        except OSError:
            self.find_damaged_chunk(box_axes(box))
            raise
        shape = box_shape(box)
        return values.reshape(shape) if shape else values.flat[0]

    def steps(self, plan: Plan) -> Iterator[Step]:
        steps_of = point_steps if plan.way == "points" else hyperslab_steps
        for step in steps_of(self.id, self.memory_type, plan):
            yield Step(step.reads, step.nbytes, partial(self._checked, step, plan))

    def _checked(self, step: Step, plan: Plan, out: Array) -> None:
        self.check_not_truncated()
        try:
            step.start(out)
        except OSError:
            self.find_damaged_chunk(plan.axes)
            raise

    def load_chunks(self, origins: Sequence[ChunkOrigin]) -> list[Callable[[], Array]]:
        self.check_not_truncated()
        self._credit(len(origins))
        layout = self.layout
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
