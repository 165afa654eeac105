"""Single calls of H5Dread."""

from typing import Any

import numpy as np
from h5py import h5s

from fastnwb._planning.axes import Array
from fastnwb._storage.stored import Element, StoredDataset


def read_box(
    stored: StoredDataset, corner: tuple[int, ...], shape: tuple[int, ...], element: Element
) -> Array:
    box = np.zeros(shape, element.dtype)
    file_space = stored.id.get_space()
    file_space.select_hyperslab(corner, shape)
    stored.id.read(h5s.create_simple(shape), file_space, box, element.memory_type)
    return box


def read_chunk_part(
    stored: StoredDataset, origin: tuple[int, ...], shape: tuple[int, ...]
) -> Array:
    try:
        return read_box(stored, origin, shape, stored.element)
    except OSError as error:
        raise stored.damaged(origin, error) from error


def read_points(
    stored: StoredDataset, coordinates: Array, dtype: np.dtype[Any], element: Element
) -> Array:
    """One element for each row of ``coordinates``."""
    values = np.zeros(len(coordinates), dtype)
    file_space = stored.id.get_space()
    file_space.select_elements(coordinates)
    stored.id.read(h5s.create_simple(values.shape), file_space, values, element.memory_type)
    return values
