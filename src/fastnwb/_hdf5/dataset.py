"""An HDF5 dataset as an `ArrayReader`.

The h5py.Dataset subclass that reads through fastnwb.
"""

import re
from collections.abc import Hashable, Iterable
from math import prod
from typing import Any, TypeGuard

import h5py
import numpy as np
from numpy.typing import DTypeLike

from fastnwb._arrays import reading
from fastnwb._arrays.protocols import ArrayReader, Explanation, Values
from fastnwb._arrays.read_errors import MissingFilterError, closed_error, raise_with_name
from fastnwb._arrays.reading import read_small
from fastnwb._counting import active_counters, record
from fastnwb._errors import ClosedFileError
from fastnwb._hdf5.dataset_references import DatasetReferences
from fastnwb._hdf5.dataset_storage import DatasetStorage
from fastnwb._hdf5.file_info import FileInfo
from fastnwb._hdf5.filters import check_filters
from fastnwb._hdf5.h5dread import MemoryType
from fastnwb._hdf5.h5py_private import kept_until_refresh, shape_of_blocks
from fastnwb._hdf5.prefetch.values import prefetch_index_roots, walk_in
from fastnwb._planning.planner import Way
from fastnwb._selection.axes import Array, Axis
from fastnwb._selection.boxes import box_axes
from fastnwb._settings import settings

# Parts of a key that only h5py knows, and that it reads in one call.
H5PY_PARTS = (h5py.MultiBlockSlice, h5py.RegionReference)


class DatasetReader:
    """Describes its dataset at the first read, and again whenever its shape has changed."""

    def __init__(self, dataset: h5py.Dataset, dtype: np.dtype[Any], file: FileInfo) -> None:
        self.id, self.dtype, self.file = dataset.id, dtype, file
        # As h5py remembers it for a read-only file, so that len() and reads agree.
        self._shape_at_adoption: tuple[int, ...] = dataset.shape
        self._latest: DatasetStorage | None = None
        self._references: tuple[DatasetStorage, DatasetReferences | None] | None = None
        # The description, if it holds for good.
        self.cached_storage: DatasetStorage | None = None

    def storage(self) -> DatasetStorage:
        return self.cached_storage or self._describe()

    def _describe(self) -> DatasetStorage:
        storage = self._latest
        try:
            shape = self._shape_at_adoption if self.file.immutable else self.id.shape
            if storage is None or storage.layout.shape != shape:
                storage = self._latest = DatasetStorage(self.id, shape, self.dtype, self.file)
        except Exception:
            self.check_open()
            raise
        self.cached_storage = storage if self.file.immutable else None
        return storage

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.cached_storage or self._describe()).layout.shape

    def version_of(self, low: int, high: int) -> Hashable | None:
        # A refresh makes a new reader. The sources of a virtual dataset may change without one.
        return () if self.file.immutable and not self.storage().layout.virtual else None

    def check_open(self) -> None:
        if not self.id.valid:
            raise closed_error(self.file.name)

    def prefetch(self, reads: Iterable[tuple[ArrayReader, Axis]]) -> None:
        if self.file.remote is None or settings.max_gap_bytes is not None:
            return
        here = [
            (reader, rows)
            for reader, rows in reads
            if isinstance(reader, DatasetReader) and reader.file is self.file and rows.count
        ]
        prefetch_index_roots(self.file, [r.id for r, _ in here if r.cached_storage is None])
        walk = walk_in(self.file)
        for reader, rows in here:
            if rows.stop <= reader.shape[0]:
                reader.storage().stored_values.want_rows(walk, rows)
        walk.run()

    def references(self) -> DatasetReferences | None:
        storage = self.storage()
        if self._references is None or self._references[0] is not storage:
            self._references = storage, DatasetReferences.of(storage)
        return self._references[1]

    def read(self, key: object, dtype: np.dtype[Any] | None = None) -> Values:
        """With ``dtype``, HDF5 converts the values to it."""
        storage = self.cached_storage or self._describe()
        if dtype is not None:
            storage = storage.converted(MemoryType.of(dtype))
        values = reading.read_small(storage, key)
        return self.read_large(storage, key) if values is None else values

    def read_large(self, storage: DatasetStorage, key: object) -> Values:
        """For a key that the small path has passed on."""
        for part in key if isinstance(key, tuple) else (key,):
            if isinstance(part, str):
                storage, key, field = self._without_names(storage, key)
                values = self.read(key, storage.dtype)
                return values if field is None else values[field]
            if isinstance(part, H5PY_PARTS):
                return self.through_h5py(key, None if storage is self._latest else storage.dtype)
        return reading.read_planned(storage, key)

    def through_h5py(self, key: object, dtype: np.dtype[Any] | None) -> Values:
        storage = self.storage()
        try:
            storage.check_not_truncated()
            try:
                values = h5py.Dataset(self.id).__getitem__(key, dtype)
            except OSError as error:
                check_filters(self.id, error)
                if re.search(r"filter returned failure|inflate\(\) failed|checksum", str(error)):
                    storage.find_damaged_chunk(box_axes(storage.layout.extents))
                raise
        except Exception as error:
            raise_with_name(storage, error)
            raise
        if active_counters and np.size(values):
            record(storage.name, "hyperslabs", 1, np.asarray(values).nbytes)
        return values

    def explain(self, key: object) -> Explanation:
        self.check_open()
        storage, key, _ = self._without_names(self.storage(), key)
        parts = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(part, H5PY_PARTS) for part in parts):
            return reading.explain(storage, key)
        dataset = h5py.Dataset(self.id)
        if isinstance(parts[0], h5py.RegionReference):
            shape = dataset.regionref.selection(parts[0]) or ()
        else:
            shape = shape_of_blocks(dataset, parts)
        nbytes = prod(shape) * storage.dtype.itemsize
        reads = int(nbytes > 0)
        way: Way = "hyperslabs" if reads else "nothing"
        return Explanation(storage.name, shape, way, reads, reads, nbytes, nbytes)

    def _without_names(
        self, storage: DatasetStorage, key: object
    ) -> tuple[DatasetStorage, object, str | None]:
        """The named fields, the rest of the key, and the name if there is only one."""
        parts = key if isinstance(key, tuple) else (key,)
        names = [part for part in parts if isinstance(part, str)]
        if not names:
            return storage, key, None
        known = storage.dtype.names or ()
        if unknown := [name for name in names if name not in known]:
            fields = f"its fields are: {', '.join(known)}" if known else "it is not a compound"
            raise ValueError(f"{storage.name} has no field {unknown[0]!r}; {fields}")
        dtype = np.dtype([(name, storage.dtype[name]) for name in names])
        rest = tuple(part for part in parts if not isinstance(part, str))
        return storage.converted(MemoryType.of(dtype)), rest, names[0] if len(names) == 1 else None


class FastDataset(h5py.Dataset):
    """Never instantiated: `adopt_dataset` changes the class of a dataset that hdmf has opened."""

    _fastnwb_reader: DatasetReader

    def __getitem__(self, args: object, new_dtype: DTypeLike | None = None) -> Values:
        reader = self._fastnwb_reader
        if new_dtype is not None:
            dtype = np.dtype(new_dtype)
            only_h5py_can = dtype.kind == "T" or dtype.subdtype is not None
            return (reader.through_h5py if only_h5py_can else reader.read)(args, dtype)
        # This is `reader.read`, less one call: stock takes only a few microseconds in all.
        storage = reader.cached_storage or reader.storage()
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
                raise_with_name(self._fastnwb_reader.storage(), missing)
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


def is_stock_dataset(data: object) -> TypeGuard[h5py.Dataset]:
    """A subclass keeps its own ways of reading."""
    return type(data) is h5py.Dataset


def adopt_dataset(
    dataset: h5py.Dataset, file: FileInfo, dtype: np.dtype[Any] | None = None
) -> None:
    """A new object would lose the shape that h5py keeps for read-only files.

    Scalars have nothing to plan, and NumPy would spread an array dtype over further axes.
    """
    if not (is_stock_dataset(dataset) and dataset.shape):
        return
    dtype = dataset.id.dtype if dtype is None else dtype
    if dtype.subdtype is None:
        dataset.__dict__["_fastnwb_reader"] = DatasetReader(dataset, dtype, file)
        dataset.__class__ = FastDataset


def fast_copy(data: object) -> object:
    """For a stock dataset, one that reads it through fastnwb. Anything else as it is."""
    if not is_stock_dataset(data):
        return data
    kept = kept_until_refresh(data)
    if "fastnwb" not in kept:
        if not data.id.valid:
            raise ClosedFileError("cannot read the dataset: its file is closed")
        file = FileInfo(data.file)
        copy = h5py.Dataset(data.id, readonly=file.immutable)
        adopt_dataset(copy, file)
        kept["fastnwb"] = copy
    return kept["fastnwb"]
