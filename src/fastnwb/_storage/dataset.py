"""The h5py.Dataset subclass that reads through fastnwb."""

import re
from typing import Any

import h5py
import numpy as np

from fastnwb._errors import ClosedFileError
from fastnwb._planning.axes import Stride
from fastnwb._storage.files import OpenFile
from fastnwb._storage.reader import Reader
from fastnwb._storage.shortcuts.choice import Shortcut, choose_shortcut
from fastnwb._storage.stored import Element
from fastnwb._storage.ways.hyperslabs import name_damaged_chunk

# Keys that only h5py knows: field names, blocks and region references.
H5PY_KEYS = (str, h5py.MultiBlockSlice, h5py.RegionReference)


class FastDataset(h5py.Dataset):
    """Never instantiated: `retag` changes the class of a dataset that hdmf has opened."""

    _fastnwb_reader: Reader
    _fastnwb_shortcut: Shortcut

    def __getitem__(self, args: Any, new_dtype: Any = None) -> Any:
        if new_dtype is None:
            result = self._fastnwb_shortcut.read(self, args)
            if result is not None:
                return result
        reader = self._fastnwb_reader
        reader.stored.check_open()
        if is_for_h5py(args, reader.stored.shape):
            return _through_h5py(self, args, new_dtype)
        if new_dtype is None:
            return reader.read(args)
        dtype = np.dtype(new_dtype)
        if dtype.kind == "T" or dtype.subdtype is not None:
            return _through_h5py(self, args, new_dtype)
        return reader.read(args, Element.of(dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a dataset cannot be read without making a copy")
        self._fastnwb_reader.stored.check_open()
        if dtype is None or np.dtype(dtype) == self.dtype:
            return self[:]
        if np.dtype(dtype).kind in "iuf" and self.dtype.kind in "iuf":
            return self.__getitem__(slice(None), dtype)
        self._fastnwb_reader.stored.check_whole()
        return super().__array__(dtype)


# hdmf-zarr knows a dataset by these names, and drops chunking and compression under any other.
FastDataset.__name__ = h5py.Dataset.__name__
FastDataset.__module__ = h5py.Dataset.__module__


def _through_h5py(dataset: FastDataset, key: Any, new_dtype: Any) -> Any:
    stored = dataset._fastnwb_reader.stored
    stored.check_whole()
    try:
        return h5py.Dataset.__getitem__(dataset, key, new_dtype)
    except OSError as error:
        if re.search(r"filter returned failure|inflate\(\) failed|checksum", str(error)):
            name_damaged_chunk(stored, [Stride(0, length) for length in stored.shape])
        raise


def is_for_h5py(key: Any, shape: tuple[int, ...]) -> bool:
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, H5PY_KEYS):
            return True
        is_array = isinstance(part, np.ndarray)
        if is_array and part.ndim > 1 and part.dtype.kind == "b" and part.shape == shape:
            return True
    return False


def can_plan(dataset: h5py.Dataset) -> bool:
    """Scalars have nothing to plan, and NumPy would spread an array dtype over further axes."""
    return bool(dataset.shape) and dataset.id.dtype.subdtype is None


def retag(dataset: h5py.Dataset, file: OpenFile) -> None:
    """A new object would lose the shape and reader that h5py keeps for read-only files."""
    if type(dataset) is h5py.Dataset and can_plan(dataset):
        reader = dataset._fastnwb_reader = Reader(dataset, file)
        dataset._fastnwb_shortcut = choose_shortcut(reader)
        dataset.__class__ = FastDataset


def fast_twin(dataset: h5py.Dataset) -> h5py.Dataset:
    """Read a stock dataset through fastnwb while leaving it as it is."""
    if type(dataset) is not h5py.Dataset:
        return dataset
    if "_fastnwb_twin" not in vars(dataset):
        if not dataset.id.valid:
            raise ClosedFileError("cannot read the dataset: its file is closed")
        file = OpenFile.of(dataset.file)
        twin = h5py.Dataset(dataset.id, readonly=file.stable)
        retag(twin, file)
        dataset._fastnwb_twin = twin
    return dataset._fastnwb_twin
