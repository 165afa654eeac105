"""Every use of a private part of h5py."""

from collections.abc import Callable

import h5py
from h5py._objects import phil
from h5py.h5d import DatasetID

from fastnwb._arrays.protocols import Values
from fastnwb._arrays.threads import lock_checks
from fastnwb._selection.boxes import Key

# The one lock around all calls of HDF5.
lock = phil
lock_checks.append(phil._is_owned)

CompiledRead = Callable[[Key], Values]


def compiled_read(dataset_id: DatasetID) -> CompiledRead:
    """h5py's reader for numbers, or else its general one.

    It needs the lock, and a shape that stays. Calling it directly pays for our own checks.
    """
    dataset = h5py.Dataset(dataset_id)
    compiled = getattr(dataset, "_fast_read_ok", False)
    return dataset._fast_reader.read if compiled else dataset.__getitem__


def kept_until_refresh(dataset: h5py.Dataset) -> dict[str, h5py.Dataset]:
    """What a stock dataset remembers, and ``refresh`` clears."""
    kept: dict[str, h5py.Dataset] = getattr(dataset, "_cache_props", {})
    return kept


def shape_of_blocks(dataset: h5py.Dataset, parts: tuple[object, ...]) -> tuple[int, ...]:
    """The shape that a key with a ``MultiBlockSlice`` selects."""
    return tuple(dataset._selector.make_selection(parts).array_shape)
