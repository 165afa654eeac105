"""Single calls of H5Dread."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from h5py import h5s, h5t
from h5py.h5d import DatasetID

from fastnwb._arrays.cache import ChunkOrigin
from fastnwb._arrays.faults import DamagedChunkError
from fastnwb._hdf5.missing_filters import check_filters
from fastnwb._selection.axes import Array, Axis, Indices, Stride
from fastnwb._selection.grid import tiles


class MemoryType(NamedTuple):
    """What HDF5 converts the elements to, as NumPy and as HDF5 name it."""

    dtype: np.dtype[Any]
    type_id: h5t.TypeID

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> "MemoryType":
        # Equal dtypes can differ in their metadata, which makes an enum of an integer.
        if dtype.kind in "biuf" and dtype.metadata is None:
            return _of_numbers(dtype)
        return cls(dtype, h5t.py_create(dtype))


@cache
def _of_numbers(dtype: np.dtype[Any]) -> MemoryType:
    return MemoryType(dtype, h5t.py_create(dtype))


def read_hyperslab(dataset: DatasetID, axes: Sequence[Axis], memory_type: MemoryType) -> Array:
    strides = [(a.first, a.count, a.step) for a in axes if isinstance(a, Stride)]
    start, count, step = zip(*strides, strict=True)
    # Zeroed, because HDF5 may leave the place of a missing chunk as it finds it.
    values = np.zeros(count, memory_type.dtype)
    file_space = dataset.get_space()
    file_space.select_hyperslab(start, count, step)
    dataset.read(h5s.create_simple(count), file_space, values, memory_type.type_id)
    return values


def read_points(dataset: DatasetID, coordinates: Indices, memory_type: MemoryType) -> Array:
    """One element for each row of ``coordinates``."""
    values = np.zeros(len(coordinates), memory_type.dtype)
    file_space = dataset.get_space()
    file_space.select_elements(coordinates)
    dataset.read(h5s.create_simple(values.shape), file_space, values, memory_type.type_id)
    return values


def read_chunk(
    dataset: DatasetID, origin: ChunkOrigin, shape: Sequence[int], memory_type: MemoryType
) -> Array:
    try:
        return read_hyperslab(dataset, list(map(Stride, origin, shape)), memory_type)
    except OSError as error:
        check_filters(dataset, error)
        raise DamagedChunkError(origin, error) from error


def find_damaged_chunk(
    dataset: DatasetID, axes: Sequence[Axis], chunks: Sequence[int], memory_type: MemoryType
) -> None:
    """HDF5 does not say which chunk it failed on, so try each, and raise for the first bad one."""
    for origin, _ in tiles(axes, chunks):
        read_chunk(dataset, origin, [1] * len(origin), memory_type)
