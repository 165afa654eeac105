"""Every use of a private part of h5py."""

from collections.abc import Callable

import h5py
from h5py._objects import phil
from h5py.h5d import DatasetID

from fastnwb._arrays import pool
from fastnwb._arrays.protocols import Values

# The one lock around all calls of HDF5.
lock = phil
pool.lock_checks.append(phil._is_owned)

CompiledRead = Callable[[tuple[int | slice, ...]], Values]


def compiled_read(dataset_id: DatasetID) -> CompiledRead | None:
    """h5py's reader for numbers, if it has one. It needs the lock, and a shape that stays.

    Calling it directly saves what our own checks cost.
    """
    dataset = h5py.Dataset(dataset_id)
    return dataset._fast_reader.read if getattr(dataset, "_fast_read_ok", False) else None


def kept_until_refresh(dataset: h5py.Dataset) -> dict[str, h5py.Dataset]:
    """What a stock dataset remembers, and ``refresh`` clears."""
    kept: dict[str, h5py.Dataset] = getattr(dataset, "_cache_props", {})
    return kept


def shape_of_blocks(dataset: h5py.Dataset, parts: tuple[object, ...]) -> tuple[int, ...]:
    """The shape that a key with a ``MultiBlockSlice`` selects."""
    return tuple(dataset._selector.make_selection(parts).array_shape)
