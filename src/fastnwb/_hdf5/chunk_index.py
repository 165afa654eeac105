"""Where the chunks of a dataset are in its file."""

from array import array
from itertools import product
from math import prod
from typing import NamedTuple

import h5py
import numpy as np
from h5py.h5d import DatasetID, StoreInfo

from fastnwb._selection.axes import Indices
from fastnwb._selection.grid import grid_shape

# Without chunk_iter, listing takes quadratic time.
MAX_CHUNKS_WITHOUT_ITER = 256
# Keeps the listing within the bound on working memory.
MAX_LISTED_CHUNKS = 250_000


class ChunkIndex(NamedTuple):
    """Grids with an entry for each chunk: its offset, its stored size and its filter mask."""

    addresses: Indices
    sizes: Indices
    masks: Indices
    sizes_seen: set[int]


def list_chunks(
    dataset_id: DatasetID, shape: tuple[int, ...], chunks: tuple[int, ...]
) -> ChunkIndex | None:
    """None if a chunk is missing, or if HDF5's answers cannot be relied on."""
    grid = grid_shape(shape, chunks)
    count = prod(grid)
    if not 0 < count <= MAX_LISTED_CHUNKS or _misreports_coordinates(dataset_id, len(shape)):
        return None
    origins = product(*(range(0, n, c) for n, c in zip(shape, chunks, strict=True)))
    numbers = array("q")

    def note(info: StoreInfo) -> bool | None:
        # Every kind of chunk index lists in C order, so anything else ends the listing.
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
    return ChunkIndex(table[..., 0], table[..., 1], table[..., 2], set(numbers[1::3]))


def _misreports_coordinates(dataset_id: DatasetID, rank: int) -> bool:
    """HDF5 can mix up the axes if exactly one is unlimited, and that is not the first."""
    if rank == 1:
        return False
    limits = dataset_id.get_space().get_simple_extent_dims(True)
    return limits.count(h5py.h5s.UNLIMITED) == 1 and limits[0] != h5py.h5s.UNLIMITED


def has_any_chunk(dataset_id: DatasetID) -> bool:
    if hasattr(dataset_id, "chunk_iter"):
        return dataset_id.chunk_iter(lambda info: True) is True
    return dataset_id.get_storage_size() > 0
