"""Every use of a private part of h5py."""

from collections.abc import Callable
from typing import Any

import h5py
from h5py._hl.selections import select
from h5py._objects import phil
from h5py.h5d import DatasetID

from fastnwb._engine.arrays.threads import lock_checks
from fastnwb._engine.selection.boxes import BoxKey

# h5py's one lock around all calls of HDF5.
lock = phil
holds_lock: Callable[[], bool] = phil._is_owned
lock_checks.append(holds_lock)

CompiledRead = Callable[[BoxKey], Any]


def compiled_read(dataset_id: DatasetID) -> CompiledRead:
    """Return the compiled function with which h5py reads numbers, or else its ``__getitem__``.

    The caller must hold `lock`, and the dataset's shape must not change. Calling the function
    directly saves as much time as fastnwb's own checks take.
    """
    dataset = h5py.Dataset(dataset_id)
    compiled = getattr(dataset, "_fast_read_ok", False)
    return dataset._fast_reader.read if compiled else dataset.__getitem__


def kept_until_refresh(dataset: h5py.Dataset) -> dict[str, h5py.Dataset]:
    """Return the dict in which h5py caches facts about a dataset, and which ``refresh`` clears."""
    return getattr(dataset, "_cache_props", {})


def space_of_key(dataset_id: DatasetID, items: tuple[object, ...]) -> h5py.h5s.SpaceID:
    """Return the dataspace with what any key of h5py's selects."""
    return select(dataset_id.shape, items, h5py.Dataset(dataset_id)).id


def shape_of_blocks(dataset: h5py.Dataset, items: tuple[object, ...]) -> tuple[int, ...]:
    """Return the shape that a key with a ``MultiBlockSlice`` selects."""
    return tuple(dataset._selector.make_selection(items).array_shape)
