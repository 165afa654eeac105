"""The h5py.Dataset subclass that reads through fastnwb."""

from typing import Any, TypeGuard

import h5py
import numpy as np
from numpy.typing import DTypeLike

from fastnwb._arrays.faults import MissingFilterError, raise_named
from fastnwb._arrays.protocols import Values
from fastnwb._arrays.reading import read_small
from fastnwb._errors import ClosedFileError
from fastnwb._hdf5.files import OpenFile
from fastnwb._hdf5.missing_filters import check_filters
from fastnwb._hdf5.private import kept_until_refresh
from fastnwb._hdf5.reader import DatasetReader
from fastnwb._selection.axes import Array


class FastDataset(h5py.Dataset):
    """Never instantiated: `adopt_in_place` changes the class of a dataset that hdmf has opened."""

    _fastnwb_reader: DatasetReader

    def __getitem__(self, args: object, new_dtype: DTypeLike | None = None) -> Values:
        reader = self._fastnwb_reader
        if new_dtype is not None:
            dtype = np.dtype(new_dtype)
            only_h5py_can = dtype.kind == "T" or dtype.subdtype is not None
            return (reader.through_h5py if only_h5py_can else reader.read)(args, dtype)
        # This is `reader.read`, less one call: stock takes only a few microseconds in all.
        storage = reader.lasting or reader.storage()
        values = read_small(storage, args)
        return reader.read_large(storage, args) if values is None else values

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a dataset cannot be read without making a copy")
        reader = self._fastnwb_reader
        if dtype is None or np.dtype(dtype) == reader.dtype:
            return self[:]
        if np.dtype(dtype).kind in "iuf" and reader.dtype.kind in "iuf":
            return reader.read(slice(None), np.dtype(dtype))
        reader.through_h5py(slice(0), None)  # raises if the file is closed or truncated
        return super().__array__(dtype)

    def read_direct(self, dest: Array, source_sel: object = None, dest_sel: object = None) -> None:
        """Read into an existing array, as h5py does."""
        try:
            super().read_direct(dest, source_sel, dest_sel)
        except OSError as error:
            try:
                check_filters(self.id, error)
            except MissingFilterError as missing:
                raise_named(self._fastnwb_reader.storage(), missing)
            raise

    def refresh(self) -> None:
        """Reload the dataset's metadata, and forget all that fastnwb has learnt about it."""
        super().refresh()
        file = self._fastnwb_reader.file
        file.refresh()
        self._fastnwb_reader = DatasetReader(self, self.id.dtype, file)


# hdmf-zarr knows a dataset by these names, and drops chunking and compression under any other.
FastDataset.__name__ = h5py.Dataset.__name__
FastDataset.__module__ = h5py.Dataset.__module__


def is_stock(data: object) -> TypeGuard[h5py.Dataset]:
    """A subclass keeps its own ways of reading."""
    return type(data) is h5py.Dataset


def adopt_in_place(
    dataset: h5py.Dataset, file: OpenFile, dtype: np.dtype[Any] | None = None
) -> None:
    """A new object would lose the shape that h5py keeps for read-only files.

    Scalars have nothing to plan, and NumPy would spread an array dtype over further axes.
    """
    if not (is_stock(dataset) and dataset.shape):
        return
    dtype = dataset.id.dtype if dtype is None else dtype
    if dtype.subdtype is None:
        dataset.__dict__["_fastnwb_reader"] = DatasetReader(dataset, dtype, file)
        dataset.__class__ = FastDataset


def adopted_copy(data: object) -> object:
    """For a stock dataset, one that reads it through fastnwb. Anything else as it is."""
    if not is_stock(data):
        return data
    kept = kept_until_refresh(data)
    if "fastnwb" not in kept:
        if not data.id.valid:
            raise ClosedFileError("cannot read the dataset: its file is closed")
        file = OpenFile(data.file)
        copy = h5py.Dataset(data.id, readonly=file.immutable)
        adopt_in_place(copy, file)
        kept["fastnwb"] = copy
    return kept["fastnwb"]
