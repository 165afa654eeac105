"""Read a dataset without dimensions, which `adopt_dataset` leaves alone."""

from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5s

from fastnwb._engine.arrays.read_errors import UnreadableError
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.h5dread import MemoryType
from fastnwb._storage.hdf5.other_files import check_external_storage, other_file_names


def is_stored_elsewhere(dataset: h5d.DatasetID) -> bool:
    """Whether a dataset is virtual, or has its values in external files."""
    if dataset.get_offset() is not None:  # which is quicker to ask
        return False
    creation = dataset.get_create_plist()
    return bool(creation.get_layout() == h5d.VIRTUAL or creation.get_external_count())


def read_scalar(dataset: h5d.DatasetID, dtype: np.dtype[Any], file: FileInfo) -> object:
    """Read a dataset without dimensions. Raises an OSError if its value is in a missing file."""
    if not is_stored_elsewhere(dataset):
        return _read(dataset, dtype)
    creation, stored = dataset.get_create_plist(), h5py.Dataset(dataset)
    names = other_file_names(creation)
    if names and file.medium != "local":
        raise OSError(
            f"{stored.name} is stored in {names[0]!r}, which HDF5 cannot reach from a URL or a "
            "file object; put both files on a disk, and open this one by its path"
        )
    try:
        check_external_storage(dataset)
        value = _read(dataset, dtype)
    except (UnreadableError, OSError) as error:
        raise OSError(f"cannot read {stored.name} from {names or file.name}: {error}") from None
    if stored.is_virtual and value == stored.fillvalue:
        raise OSError(
            f"{stored.name} is a virtual dataset that reads as its fill value, as it does without "
            f"its source {creation.get_virtual_filename(0)!r}; put that file beside this one"
        )
    return value


def _read(dataset: h5d.DatasetID, dtype: np.dtype[Any]) -> object:
    scalar = np.zeros((), dtype)
    dataset.read(h5s.ALL, h5s.ALL, scalar, MemoryType.of(dtype).type_id)
    return scalar[()]
