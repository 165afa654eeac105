"""The chunks of one dataset, stored or decoded."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any, TypeAlias

import numpy as np
from h5py._objects import phil

from fastnwb._planning.axes import Array, offsets_of
from fastnwb._storage.cache import Origin, Shelf
from fastnwb._storage.chunk_map import has_any_chunk
from fastnwb._storage.filters import DamagedChunkError, decode
from fastnwb._storage.hdf5_reads import read_chunk_part
from fastnwb._storage.stored import StoredDataset

# The filter mask and the bytes of a chunk, as they are in the file.
Encoded: TypeAlias = tuple[int, Any]


class ChunkSource:
    def __init__(self, stored: StoredDataset) -> None:
        self.stored = stored
        self.shelf = Shelf(stored)
        self.shape = stored.chunks or ()
        self.nbytes = prod(self.shape) * stored.dtype.itemsize
        self._has_any: bool | None = None

    @property
    def fetches(self) -> bool:
        """Whether chunks that are loaded together are requested together."""
        return self.stored.file.remote is not None and self.stored.chunk_map is not None

    def extent(self, origin: Origin) -> tuple[int, ...]:
        """The shape of the part of a chunk that lies within the dataset."""
        return tuple(map(min, self.shape, map(int.__sub__, self.stored.stable_shape, origin)))

    def load(self, origins: Sequence[Origin]) -> list[Encoded | None]:
        """None stands for a chunk that only HDF5 can decode, or that is missing."""
        stored = self.stored
        if self._has_any is None:
            # Without any chunk, HDF5 would report a garbage size for the one we ask for.
            self._has_any = stored.decodable and has_any_chunk(stored.id)
        if not self._has_any:
            return [None] * len(origins)
        found = self._fetch(origins) if self.fetches else list(map(self._read, origins))
        for i, chunk in enumerate(found):
            if chunk and len(chunk[1]) == self.nbytes and self._may_be_raw(origins[i], chunk[1]):
                found[i] = None
        return found

    def _read(self, origin: Origin) -> Encoded | None:
        try:
            with phil:  # which h5py does not take for this call in every release
                return self.stored.id.read_direct_chunk(origin)
        except (OSError, RuntimeError, ValueError) as error:
            if "not allocated" in str(error) or "isn't defined" in str(error):
                return None
            raise self.stored.damaged(origin, error) from error

    def _fetch(self, origins: Sequence[Origin]) -> list[Encoded | None]:
        remote, chunk_map = self.stored.file.remote, self.stored.chunk_map
        assert remote is not None
        assert chunk_map is not None
        cells = tuple((np.array(origins) // self.shape).T)
        sizes = chunk_map.sizes[cells]
        bounds = offsets_of(sizes).tolist()
        buffer = np.empty(bounds[-1], np.uint8).data
        remote.read_ranges(buffer, chunk_map.addresses[cells].tolist(), sizes.tolist())
        masks = chunk_map.masks[cells].tolist()
        return [(mask, buffer[bounds[i] : bounds[i + 1]]) for i, mask in enumerate(masks)]

    def _may_be_raw(self, origin: Origin, data: Any) -> bool:
        """Only HDF5 can tell: the option to store edge chunks raw leaves no mark in their mask."""
        if not self.stored.filters or self.extent(origin) == self.shape:
            return False
        # HDF5 would inflate a stream to any size.
        with suppress(zlib.error):
            return len(zlib.decompressobj().decompress(data, len(data) + 1)) <= len(data)
        return True

    def decode(self, origin: Origin, encoded: Encoded) -> Array:
        """Uses no h5py object, and so may run on any thread."""
        dtype = self.stored.dtype
        try:
            values = decode(
                encoded[1], self.stored.filters, encoded[0], self.nbytes, dtype.itemsize
            )
        except DamagedChunkError as error:
            raise DamagedChunkError(origin, f"it is damaged, as {error}") from None
        # A view would keep all the chunks that were fetched with this one.
        return np.ndarray(
            self.shape, dtype, bytes(values) if type(values) is memoryview else values
        )

    def through_hdf5(self, origin: Origin) -> Array:
        return read_chunk_part(self.stored, origin, self.extent(origin))

    def decoded(self, origin: Origin) -> Array:
        """One chunk, on the calling thread."""
        self.stored.check_whole()
        (encoded,) = self.load([origin])
        try:
            return self.through_hdf5(origin) if encoded is None else self.decode(origin, encoded)
        except DamagedChunkError as error:
            raise self.stored.damaged(*error.args) from None
