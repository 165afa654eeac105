"""How one dataset is stored."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import h5py
import numpy as np

from fastnwb._errors import ClosedFileError
from fastnwb._planning.axes import Indices
from fastnwb._planning.layout import Medium
from fastnwb._storage.chunk_map import read_chunk_map
from fastnwb._storage.files import OpenFile
from fastnwb._storage.filters import SHUFFLE, can_decode

# A map of this many chunks costs less than one read.
FREE_MAP_CHUNKS = 16
# Mapping one chunk takes as long as HDF5 needs to read this much of a chunk that is not wanted.
MAP_ENTRY_COST_BYTES = 32 * 2**10
# One request brings a node of the chunk index, which lists about this many chunks.
CHUNKS_PER_INDEX_NODE = 48


class Element(NamedTuple):
    """The type in memory that HDF5 converts to."""

    dtype: np.dtype[Any]
    memory_type: Any

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> "Element":
        return cls(dtype, h5py.h5t.py_create(dtype))


class StoredDataset:
    """Facts about a dataset, each looked up when it is first needed."""

    def __init__(self, dataset: h5py.Dataset, file: OpenFile) -> None:
        self.id = dataset.id
        self.file = file
        self.dtype: np.dtype[Any] = self.id.dtype
        self.stable_shape: tuple[int, ...] = dataset.shape
        self._creation = self.id.get_create_plist()
        self._storage = self._creation.get_layout()
        self.chunks: tuple[int, ...] | None = None
        self.filters: tuple[int, ...] = ()
        if self._storage == h5py.h5d.CHUNKED:
            self.chunks = self._creation.get_chunk()
            count = self._creation.get_nfilters()
            self.filters = tuple(self._creation.get_filter(i)[0] for i in range(count))
        # The sources of a virtual dataset are other files, which may change.
        self.stable = file.stable and self._storage != h5py.h5d.VIRTUAL
        # File offsets of the chunks, as a grid, or of the one piece of contiguous data.
        self.addresses: Indices | None = None
        # Sizes and filter masks of the chunks, on the same grid.
        self.sizes: Indices | None = None
        self.masks: Indices | None = None
        self._unmapped_chunks: float | None = None
        if self.stable and file.has_offsets and not self.dtype.hasobject:
            self._find_offsets()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stable_shape if self.stable else self.id.shape

    @cached_property
    def name(self) -> str:
        return (h5py.h5i.get_name(self.id) or b"(anonymous)").decode(errors="replace")

    @cached_property
    def element(self) -> Element:
        return Element.of(self.dtype)

    @cached_property
    def bytes_are_values(self) -> bool:
        """False for 12-bit integers, custom floats, padded strings and all that needs a heap."""
        if self.dtype.hasobject:
            return False
        return self.id.get_type() == h5py.h5t.py_create(self.dtype, logical=True)

    @cached_property
    def decodable(self) -> bool:
        if not (self.stable and self.chunks and can_decode(self.filters) and self.bytes_are_values):
            return False
        # Shuffling, if any, is the first filter, and its parameter is the size of an item.
        shuffles = SHUFFLE in self.filters
        return not shuffles or self._creation.get_filter(0)[2] == (self.dtype.itemsize,)

    @property
    def addressable(self) -> bool:
        return self.addresses is not None and not self.filters

    @property
    def awaits_map(self) -> bool:
        return self._unmapped_chunks is not None

    def _find_offsets(self) -> None:
        shape = self.stable_shape
        if self._storage == h5py.h5d.CONTIGUOUS:
            written = self.id.get_storage_size() == prod(shape) * self.dtype.itemsize
            if written and not self._creation.get_external_count() and self.bytes_are_values:
                offset = self.id.get_offset()
                if offset is not None:
                    self.addresses = np.full([1] * len(shape), offset, np.int64)
        # Versions of HDF5 disagree on whether chunk offsets include the user block.
        elif self.chunks and not self.file.has_user_block:
            remote = self.file.medium is Medium.URL
            if (remote and self.decodable) if self.filters else self.bytes_are_values:
                self._unmapped_chunks = prod(
                    -(-n // c) for n, c in zip(shape, self.chunks, strict=True)
                )
                self.note_unmapped_read(0)

    def note_unmapped_read(self, chunks_touched: int) -> None:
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
        found = read_chunk_map(self.id, self.stable_shape, self.chunks)
        if found is not None and (self.filters or (found.sizes == chunk_bytes).all()):
            if self.filters:
                self.sizes, self.masks = found.sizes, found.masks
            self.addresses = found.addresses
        self._unmapped_chunks = None

    def check_open(self) -> None:
        if not self.id.valid:
            raise ClosedFileError(f"cannot read from {self.file.name}: the file is closed")

    def check_whole(self) -> None:
        """HDF5 reads zeros from beyond the end of a file, so make sure that the end is there."""
        file = self.file
        if file.descriptor is not None and not os.pread(file.descriptor, 1, file.size - 1):
            raise self.truncated()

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
