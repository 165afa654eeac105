"""How one dataset is stored."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from math import prod
from time import perf_counter
from typing import Any, NamedTuple

import h5py
import numpy as np

from fastnwb._errors import ClosedFileError
from fastnwb._planning.axes import Indices
from fastnwb._planning.layout import Medium
from fastnwb._planning.tiles import grid_shape
from fastnwb._storage.chunk_map import ChunkMap, read_chunk_map
from fastnwb._storage.files import OpenFile
from fastnwb._storage.filters import can_decode

# This many chunks are listed in the root of the index, so their map costs less than one read.
FREE_MAP_CHUNKS = 32
# Mapping one chunk takes as long as HDF5 needs to read this much of a chunk that is not wanted.
MAP_ENTRY_COST_BYTES = 32 * 2**10
# One request brings a node of the chunk index, which lists about this many chunks.
CHUNKS_PER_INDEX_NODE = 48
# A cache that holds fewer rows of chunks than this is of little use to a loop.
MIN_CACHED_CHUNK_ROWS = 4
# Truncating a file takes longer than this, in which a loop makes several reads.
WHOLE_FOR_SECONDS = 20e-6
# Many chunks below this size are inflated faster by HDF5's loop than by Python's.
TINY_CHUNK_BYTES = 4 * 2**10
MAX_TINY_CHUNKS = 256


class Element(NamedTuple):
    """The type in memory that HDF5 converts to."""

    dtype: np.dtype[Any]
    memory_type: Any

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> "Element":
        return cls(dtype, h5py.h5t.py_create(dtype))


class StoredDataset:
    """The facts that are in a dataset's header, and its chunk map once that pays."""

    def __init__(self, dataset: h5py.Dataset, file: OpenFile) -> None:
        self.id = dataset.id
        self.file = file
        self.whole_until = 0.0
        self.dtype: np.dtype[Any] = self.id.dtype
        self.stable_shape: tuple[int, ...] = dataset.shape
        creation = self.id.get_create_plist()
        storage = creation.get_layout()
        self.chunks: tuple[int, ...] | None = None
        pipeline = []
        if storage == h5py.h5d.CHUNKED:
            self.chunks = creation.get_chunk()
            pipeline = [creation.get_filter(i) for i in range(creation.get_nfilters())]
        self.filters: tuple[int, ...] = tuple(code for code, *_ in pipeline)
        # The sources of a virtual dataset are other files, which may change.
        self.stable = file.stable and storage != h5py.h5d.VIRTUAL
        plain = self.stable and self._bytes_are_values()
        self.decodable = plain and bool(self.chunks) and can_decode(pipeline, self.dtype.itemsize)
        # Whether decoded chunks go to fastnwb's cache.
        self.cached = plain and self._is_worth_caching()
        # File offsets of the chunks, as a grid, or of the one piece of contiguous data.
        self.addresses: Indices | None = None
        self.chunk_map: ChunkMap | None = None
        self._unmapped_chunks: float | None = None
        if plain and file.has_offsets:
            if storage == h5py.h5d.CONTIGUOUS and not creation.get_external_count():
                self._find_offset()
            # Versions of HDF5 disagree on whether chunk offsets include the user block.
            elif self.decodable and not file.has_user_block:
                self._await_map()

    def _is_worth_caching(self) -> bool:
        if self.chunks is None:
            return False
        if not self.filters:
            # A file object would be asked for each row of a chunk that HDF5 does not keep.
            if self.file.medium is not Medium.FILE_OBJECT or self.chunks[1:] == self.shape[1:]:
                return False
        elif self.decodable:
            tiny = prod(self.chunks) * self.dtype.itemsize < TINY_CHUNK_BYTES
            few = self._count_chunks() <= MAX_TINY_CHUNKS
            return few or not tiny or self.file.medium is Medium.URL
        # Taking a chunk out of HDF5 costs a copy, which pays only where its own cache is too small.
        row_of_chunks_bytes = self.chunks[0] * prod(self.shape[1:]) * self.dtype.itemsize
        hdf5_cache_bytes = self.id.get_access_plist().get_chunk_cache()[1]
        return MIN_CACHED_CHUNK_ROWS * row_of_chunks_bytes > hdf5_cache_bytes

    def _count_chunks(self) -> int:
        return prod(grid_shape(self.stable_shape, self.chunks or self.stable_shape))

    def _await_map(self) -> None:
        # HDF5 finds a local compressed chunk in a small part of the time that inflating takes.
        if not self.filters or self.file.medium is Medium.URL:
            self._unmapped_chunks = self._count_chunks()
        if self.file.medium is Medium.LOCAL:
            # A damaged index must not keep the file from opening; the first read reports it.
            with suppress(OSError, RuntimeError):
                self.note_unmapped_read(0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stable_shape if self.stable else self.id.shape

    @cached_property
    def name(self) -> str:
        return (h5py.h5i.get_name(self.id) or b"(anonymous)").decode(errors="replace")

    @cached_property
    def element(self) -> Element:
        return Element.of(self.dtype)

    def _bytes_are_values(self) -> bool:
        """False for 12-bit integers, custom floats, padded strings and all that needs a heap."""
        if self.dtype.hasobject:
            return False
        return self.id.get_type().equal(h5py.h5t.py_create(self.dtype, logical=True))

    @property
    def addressable(self) -> bool:
        return self.addresses is not None and not self.filters

    @property
    def awaits_map(self) -> bool:
        return self._unmapped_chunks is not None

    def _find_offset(self) -> None:
        # Behind a user block, even an unwritten dataset has a number for an offset.
        written = self.id.get_storage_size() == prod(self.stable_shape) * self.dtype.itemsize
        offset = self.id.get_offset()
        if written and offset is not None:
            self.addresses = np.array(offset, np.int64, ndmin=len(self.stable_shape))

    def note_unmapped_read(self, chunks_touched: float) -> None:
        """Map the chunks as soon as going without a map has cost as much as making one."""
        unmapped = self._unmapped_chunks
        if unmapped is None or self.chunks is None:
            return
        chunk_bytes = prod(self.chunks) * self.dtype.itemsize
        if self.file.medium is Medium.URL:
            unmapped -= chunks_touched * CHUNKS_PER_INDEX_NODE
        else:
            unmapped -= chunks_touched * (1 + chunk_bytes / MAP_ENTRY_COST_BYTES)
        if unmapped > FREE_MAP_CHUNKS:
            self._unmapped_chunks = unmapped
            return
        self.check_open()
        found = read_chunk_map(self.id, self.stable_shape, self.chunks)
        if found is not None and (
            self.filters or found.least_size == found.greatest_size == chunk_bytes
        ):
            self.chunk_map, self.addresses = found, found.addresses
        self._unmapped_chunks = None

    def check_open(self) -> None:
        if not self.id.valid:
            raise ClosedFileError(f"cannot read from {self.file.name}: the file is closed")

    def check_whole(self) -> None:
        """HDF5 reads zeros from beyond the end of a file, so make sure that the end is there."""
        file = self.file
        if file.descriptor is not None:
            now = perf_counter()
            try:
                there = os.pread(file.descriptor, 1, file.size - 1)
            except OSError:
                self.check_open()
                raise
            if not there:
                raise self.truncated()
            self.whole_until = now + WHOLE_FOR_SECONDS

    def truncated(self) -> OSError:
        self.check_open()
        return OSError(f"cannot read {self.name} from {self.file.name}: the file is truncated")

    def damaged(self, origin: tuple[int, ...], cause: object) -> OSError:
        self.check_open()
        return OSError(
            f"cannot read the chunk at {origin} of {self.name} in {self.file.name}: {cause}"
        )

    @contextmanager
    def descriptor(self) -> Iterator[int]:
        """A descriptor that stays ours for one call, even if another thread closes the file."""
        assert self.file.descriptor is not None
        try:
            duplicate = os.dup(self.file.descriptor)
        except OSError:
            self.check_open()
            raise
        try:
            # Numbers are reused, but not while the dataset is still open.
            self.check_open()
            yield duplicate
        finally:
            os.close(duplicate)
