"""The chunks of a dataset as they are stored: find them, read their bytes, and decode those."""

import zlib
from array import array
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import product
from math import prod
from operator import add, floordiv
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py.h5d import DatasetID, StoreInfo

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.chunk_cache import ChunkOrigin
from fastnwb._engine.arrays.local_bytes import LocalBytes
from fastnwb._engine.arrays.read_errors import DamagedChunkError
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.selection.axes import Array, Indices
from fastnwb._engine.selection.grid import extent_at, grid_shape
from fastnwb._storage.hdf5.file_info import RemoteSource
from fastnwb._storage.hdf5.filters import Bytes, DecodingError, decode
from fastnwb._storage.hdf5.h5py_private import lock

# Without chunk_iter, listing takes quadratic time.
MAX_CHUNKS_WITHOUT_ITER = 256
# Keeps the listing within the bound on working memory.
MAX_LISTED_CHUNKS = 250_000


class ChunkIndex(NamedTuple):
    """Where the chunks of a dataset are. Each array is a grid, with an element for each chunk."""

    addresses: Indices
    # The sizes in the file, in bytes.
    sizes: Indices
    # The filter masks, as in `StoredChunk`.
    masks: Indices


def list_chunks(
    dataset_id: DatasetID, shape: tuple[int, ...], chunks: tuple[int, ...]
) -> ChunkIndex | None:
    """List all chunks of a dataset.

    Return None if one is missing, if there are too many, or if HDF5's answers cannot be relied on.
    """
    grid = grid_shape(shape, chunks)
    count = prod(grid)
    if not 0 < count <= MAX_LISTED_CHUNKS or _misreports_coordinates(dataset_id, len(shape)):
        return None
    origins = product(*(range(0, length, step) for length, step in zip(shape, chunks, strict=True)))
    # The address, the size and the mask of each chunk in turn.
    numbers = array("q")

    def note(info: StoreInfo) -> bool | None:
        # Every kind of chunk index lists in C order, so any other origin means a missing chunk.
        # HDF5 goes on for as long as this returns None.
        if info.chunk_offset != next(origins, None):
            return False
        numbers.extend((info.byte_offset, info.size, info.filter_mask))
        return None

    if hasattr(dataset_id, "chunk_iter"):
        dataset_id.chunk_iter(note)
    elif count <= MAX_CHUNKS_WITHOUT_ITER and dataset_id.get_num_chunks() == count:
        for i in range(count):
            note(dataset_id.get_chunk_info(i))
    if len(numbers) != 3 * count:
        return None
    table = np.ndarray((*grid, 3), np.int64, numbers)
    return ChunkIndex(table[..., 0], table[..., 1], table[..., 2])


def _misreports_coordinates(dataset_id: DatasetID, rank: int) -> bool:
    """Whether HDF5 may mix up the axes: if exactly one is unlimited, and that is not the first."""
    if rank == 1:
        return False
    limits = dataset_id.get_space().get_simple_extent_dims(True)
    return limits.count(h5py.h5s.UNLIMITED) == 1 and limits[0] != h5py.h5s.UNLIMITED


def has_any_chunk(dataset_id: DatasetID) -> bool:
    if hasattr(dataset_id, "chunk_iter"):
        return dataset_id.chunk_iter(lambda info: True) is True
    return dataset_id.get_storage_size() > 0


class StoredChunk(NamedTuple):
    """A chunk as it is in the file, before its filters are undone."""

    origin: ChunkOrigin
    # Bit ``i`` says that filter ``i`` was not run on this chunk.
    mask: int
    data: Bytes


def read_stored(dataset: DatasetID, origin: ChunkOrigin) -> StoredChunk | None:
    """Have HDF5 read the stored bytes of a chunk. Return None if it was never written."""
    try:
        with lock:  # which h5py does not take for this call in every release
            return StoredChunk(origin, *dataset.read_direct_chunk(origin))
    except (OSError, RuntimeError, ValueError) as error:
        if "not allocated" in str(error) or "isn't defined" in str(error):
            return None
        raise DamagedChunkError(origin, error) from error


def reader_of_listed(
    source: LocalBytes, index: ChunkIndex, origins: Sequence[ChunkOrigin], layout: Layout
) -> Callable[[], list[StoredChunk]] | None:
    """Return a function that reads the stored bytes of local chunks once, on any thread.

    With None, HDF5 is to read them, as one may be stored raw or have a damaged address.
    """
    cells = [tuple(map(floordiv, origin, layout.chunk_shape)) for origin in origins]
    addresses, sizes, masks = ([grid.item(cell) for cell in cells] for grid in index)
    if layout.chunk_bytes in sizes or max(map(add, addresses, sizes)) > source.size:
        return None

    @cache
    def read() -> list[StoredChunk]:
        # A range of the file goes on across what lies between two chunks, such as index nodes.
        offsets: list[int] = []
        lengths: list[int] = []
        starts, total = [], 0
        for address, size in zip(addresses, sizes, strict=True):
            gap = address - offsets[-1] - lengths[-1] if offsets else -1
            if not 0 <= gap <= max_gap_bytes:
                offsets.append(address)
                lengths.append(gap := 0)
            starts.append(total + gap)
            lengths[-1] += gap + size
            total += gap + size
        buffer = np.empty(total, np.uint8)
        source.read_ranges(buffer, offsets, lengths)
        source.check_same_file()
        pieces = (
            buffer.data[start : start + size] for start, size in zip(starts, sizes, strict=True)
        )
        return list(map(StoredChunk, origins, masks, pieces))

    max_gap_bytes = settings.costs.call_bytes if settings.max_gap_bytes is None else 0
    return read


def fetch_listed(
    remote: RemoteSource, index: ChunkIndex, origins: Sequence[ChunkOrigin], layout: Layout
) -> Generator[StoredChunk]:
    """Fetch the stored bytes of chunks from their addresses, and yield each as it arrives."""
    cells = tuple((np.array(origins) // layout.chunk_shape).T)
    addresses, sizes = index.addresses[cells].tolist(), index.sizes[cells].tolist()
    with closing(_stream(remote, addresses, sizes)) as arriving:
        yield from map(StoredChunk, origins, index.masks[cells].tolist(), arriving)


def fetch_unlisted(
    remote: RemoteSource,
    dataset: DatasetID,
    origins: Sequence[ChunkOrigin],
    ranges: Mapping[ChunkOrigin, tuple[int, int]],
) -> Generator[StoredChunk | None]:
    """Have HDF5 read the stored bytes of chunks, which are fetched ahead of it.

    ``ranges`` has the offset and size at which some of them are expected. No result depends on it.
    """
    expected = [ranges[origin] for origin in origins if origin in ranges]
    offsets, sizes = [offset for offset, _ in expected], [size for _, size in expected]
    with closing(_stream(remote, offsets, sizes)) as arriving:
        for origin in origins:
            offset, data = (ranges[origin][0], next(arriving)) if origin in ranges else (0, b"")
            with remote.holding(offset, data):
                chunk = read_stored(dataset, origin)
            yield chunk


def _stream(remote: RemoteSource, offsets: list[int], sizes: list[int]) -> Generator[bytes]:
    """Yield the bytes of each range. At least one for each thread is requested ahead."""
    with closing(remote.stream(offsets, sizes, settings.threads * max(sizes))) as pieces:
        for size in sizes:
            parts = []
            while size:
                parts.append(next(pieces))
                size -= len(parts[-1])
            # This is a copy, since a view in the cache would keep all the chunks that came with it.
            yield b"".join(parts)


def may_be_raw(chunk: StoredChunk, layout: Layout) -> bool:
    """Whether a chunk of a filtered dataset may be stored unfiltered, so that HDF5 must read it.

    HDF5 has an option to store the chunks at the dataset's edges raw, which leaves no mark in their
    masks. Such a chunk has the size of its values, and is no stream that HDF5 could inflate.
    """
    nbytes = layout.chunk_bytes
    if len(chunk.data) != nbytes or not layout.filtered:
        return False
    if extent_at(chunk.origin, layout.chunk_shape, layout.shape) == layout.chunk_shape:
        return False
    inflater = zlib.decompressobj()
    with suppress(zlib.error):
        return len(inflater.decompress(chunk.data, nbytes + 1)) <= nbytes and not inflater.eof
    return True


def decode_stored(
    chunk: StoredChunk, filters: tuple[int, ...], layout: Layout, dtype: np.dtype[Any]
) -> Array:
    """Undo the filters of a chunk. This uses no h5py object, and so may run on any thread."""
    try:
        values = decode(chunk.data, filters, chunk.mask, layout.chunk_bytes, layout.itemsize)
    except DecodingError as error:
        raise DamagedChunkError(chunk.origin, f"it is damaged, as {error}") from None
    return np.ndarray(layout.chunk_shape, dtype, values)
