"""The stored bytes of chunks, and their decoding."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from h5py.h5d import DatasetID

from fastnwb._arrays.cache import ChunkOrigin
from fastnwb._arrays.faults import DamagedChunkError
from fastnwb._arrays.protocols import ByteSource
from fastnwb._hdf5.chunk_index import ChunkIndex
from fastnwb._hdf5.filters import Bytes, DecodingError, decode
from fastnwb._hdf5.private import lock
from fastnwb._planning.layout import Layout
from fastnwb._selection.axes import Array, offsets_of
from fastnwb._selection.grid import extent_at


class StoredChunk(NamedTuple):
    """A chunk as it is in the file. Bit ``i`` of the mask says that filter ``i`` was not run."""

    origin: ChunkOrigin
    mask: int
    data: Bytes


def read_stored(dataset: DatasetID, origin: ChunkOrigin) -> StoredChunk | None:
    """None if the chunk is missing."""
    try:
        with lock:  # which h5py does not take for this call in every release
            return StoredChunk(origin, *dataset.read_direct_chunk(origin))
    except (OSError, RuntimeError, ValueError) as error:
        if "not allocated" in str(error) or "isn't defined" in str(error):
            return None
        raise DamagedChunkError(origin, error) from error


def fetch_stored(
    source: ByteSource, index: ChunkIndex, origins: Sequence[ChunkOrigin], layout: Layout
) -> list[StoredChunk]:
    """Request the chunks together."""
    cells = tuple((np.array(origins) // layout.chunk_shape).T)
    sizes = index.sizes[cells]
    bounds = offsets_of(sizes).tolist()
    block = np.empty(bounds[-1], np.uint8)
    source.read_ranges(block, index.addresses[cells].tolist(), sizes.tolist())
    each = zip(origins, index.masks[cells].tolist(), bounds, bounds[1:], strict=False)
    # Copies, since a view in the cache would keep all the chunks that came with it.
    return [StoredChunk(origin, mask, block[a:b].tobytes()) for origin, mask, a, b in each]


def may_be_raw(chunk: StoredChunk, layout: Layout) -> bool:
    """Only HDF5 can tell: the option to store edge chunks raw leaves no mark in their mask."""
    size, shape = len(chunk.data), layout.chunk_shape
    if size != layout.chunk_bytes or not layout.filtered:
        return False
    if extent_at(chunk.origin, shape, layout.shape) == shape:
        return False
    # HDF5 would inflate a stream to any size.
    with suppress(zlib.error):
        return len(zlib.decompressobj().decompress(chunk.data, size + 1)) <= size
    return True


def decode_stored(
    chunk: StoredChunk, filters: tuple[int, ...], layout: Layout, dtype: np.dtype[Any]
) -> Array:
    """Uses no h5py object, and so may run on any thread."""
    try:
        values = decode(chunk.data, filters, chunk.mask, layout.chunk_bytes, layout.itemsize)
    except DecodingError as error:
        raise DamagedChunkError(chunk.origin, f"it is damaged, as {error}") from None
    return np.ndarray(layout.chunk_shape, dtype, values)
