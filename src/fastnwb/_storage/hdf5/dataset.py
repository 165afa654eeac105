"""The subclass of `h5py.Dataset` that reads through fastnwb, and the `ArrayReader` behind it."""

import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from math import prod
from operator import length_hint
from typing import Any, TypeGuard

import h5py
import numpy as np
from numpy.typing import DTypeLike

from fastnwb._common.counting import active_counters, record
from fastnwb._common.errors import ClosedFileError
from fastnwb._common.settings import settings
from fastnwb._engine.arrays.protocols import ArrayReader, Explanation
from fastnwb._engine.arrays.read_errors import closed_error, raise_with_name
from fastnwb._engine.arrays.reading import explain, read_planned, read_small
from fastnwb._engine.selection.axes import Array, Axis, Stride
from fastnwb._storage.hdf5.dataset_references import DatasetReferences, references_in
from fastnwb._storage.hdf5.dataset_storage import DatasetStorage
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.filters import check_filters
from fastnwb._storage.hdf5.h5dread import MemoryType
from fastnwb._storage.hdf5.h5py_private import kept_until_refresh, shape_of_blocks, space_of_key
from fastnwb._storage.hdf5.prefetch.values import prefetch_index_roots, walk_in

# Items of a key that only h5py knows, and that it reads in one call.
H5PY_ITEMS = (h5py.MultiBlockSlice, h5py.RegionReference)


class FastDataset(h5py.Dataset):
    """An `h5py.Dataset` that is indexed through its `DatasetReader`.

    It is never instantiated: `adopt_dataset` changes the class of a dataset that is already open.
    """

    _fastnwb_reader: "DatasetReader"

    def __getitem__(self, args: object, new_dtype: DTypeLike | None = None) -> Any:
        reader = self._fastnwb_reader
        if new_dtype is not None:
            dtype = np.dtype(new_dtype)
            # Only h5py converts to NumPy's variable-width strings, or to an array dtype.
            if dtype.kind == "T" or dtype.subdtype is not None:
                return reader.through_h5py(args, dtype)
            return reader.read(args, dtype)
        # This is `reader.read`, less one call: stock takes only a few microseconds in all.
        storage = reader.cached_storage
        if storage is None:
            storage = reader.storage()
        values = read_small(storage, args)
        return reader.read_large(storage, args) if values is None else values

    def __iter__(self) -> Iterator[Any]:
        row, length, handle = 0, len(self), self.id
        while row < length:
            yield self[row]
            row += 1
            reader = self._fastnwb_reader
            storage = reader.cached_storage
            if storage is None or storage.loop is None:
                continue
            band: Any = storage.loop.whole_rows_from(row)
            row, rows = row + len(band), iter(band)
            for values in rows:
                if reader is not self._fastnwb_reader or not handle.id:  # refreshed or closed
                    row -= length_hint(rows) + 1
                    break
                yield values

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a dataset cannot be read without making a copy")
        reader = self._fastnwb_reader
        if dtype is None or np.dtype(dtype) == reader.dtype:
            return self[:]
        if np.dtype(dtype).kind in "iuf" and reader.dtype.kind in "iuf":
            return reader.read(slice(None), np.dtype(dtype))
        reader.check_open()
        return super().__array__(dtype)  # which calls `read_direct`

    def read_direct(self, dest: Array, source_sel: object = None, dest_sel: object = None) -> None:
        """Read into an existing array, as h5py does."""
        with self._fastnwb_reader.left_to_h5py(() if source_sel is None else source_sel):
            super().read_direct(dest, source_sel, dest_sel)

    def refresh(self) -> None:
        """Reload the dataset's metadata, and forget all that fastnwb has learnt about it."""
        super().refresh()
        file = self._fastnwb_reader.file
        file.refresh(self.id)
        self._fastnwb_reader = DatasetReader(self, self.id.dtype, file)


# hdmf-zarr knows a dataset by these names, and drops chunking and compression under any other.
FastDataset.__name__ = h5py.Dataset.__name__
FastDataset.__module__ = h5py.Dataset.__module__


class DatasetReader:
    """The `ArrayReader` of an HDF5 dataset.

    Most datasets of a file are never read, so the `DatasetStorage` is made only at the first read.
    In a writable file it is made anew whenever the dataset's shape has changed.
    """

    def __init__(self, dataset: h5py.Dataset, dtype: np.dtype[Any], file: FileInfo) -> None:
        self.id = dataset.id
        self.dtype = dtype
        self.file = file
        # h5py remembers the shape in a read-only file. Reads use the same, to agree with len().
        self._shape_at_adoption: tuple[int, ...] = dataset.shape
        self._latest_storage: DatasetStorage | None = None
        # The same, but set only for a read-only file, where it needs no check before each read.
        self.cached_storage: DatasetStorage | None = None
        # A storage, and the references that were found in it.
        self._references: tuple[DatasetStorage, DatasetReferences | None] | None = None

    def storage(self) -> DatasetStorage:
        storage = self.cached_storage
        return self._describe() if storage is None else storage

    def _describe(self) -> DatasetStorage:
        """Return a storage for the dataset's present shape."""
        storage = self._latest_storage
        try:
            shape = self._shape_at_adoption if self.file.immutable else self.id.shape
            if storage is None or storage.layout.shape != shape:
                storage = DatasetStorage(self.id, shape, self.dtype, self.file)
                self._latest_storage = storage
        except Exception:
            self.check_open()
            raise
        self.cached_storage = storage if self.file.immutable else None
        return storage

    @property
    def shape(self) -> tuple[int, ...]:
        storage = self.cached_storage  # as in `storage`, less one call
        return (self._describe() if storage is None else storage).layout.shape

    def version_of(self, low: int, high: int) -> Hashable | None:
        # A refresh makes a new reader. The sources of a virtual dataset may change without one.
        return () if self.file.immutable and not self.storage().layout.virtual else None

    def check_open(self) -> None:
        if not self.id.valid:
            raise closed_error(self.file.name)

    def prefetch(self, reads: Iterable[tuple[ArrayReader, Axis]]) -> None:
        if self.file.remote is None or settings.max_gap_bytes is not None:
            return
        in_this_file = [
            (reader, rows)
            for reader, rows in reads
            if isinstance(reader, DatasetReader) and reader.file is self.file and rows.count
        ]
        unread = [reader.id for reader, _ in in_this_file if reader.cached_storage is None]
        prefetch_index_roots(self.file, unread)
        walk = walk_in(self.file)
        for reader, rows in in_this_file:
            if rows.stop <= reader.shape[0]:
                reader.storage().prefetcher.want_rows(walk, rows)
        walk.run()

    def references(self) -> DatasetReferences | None:
        storage = self.storage()
        if self._references is None or self._references[0] is not storage:
            self._references = storage, references_in(storage)
        return self._references[1]

    def read(self, key: object, dtype: np.dtype[Any] | None = None) -> Any:
        """Return ``dataset[key]``. With ``dtype``, HDF5 converts the values to it."""
        storage = self.cached_storage  # as in `storage`, less one call
        if storage is None:
            storage = self._describe()
        if dtype is not None:
            storage = storage.converted(MemoryType.of(dtype))
        values = read_small(storage, key)
        return self.read_large(storage, key) if values is None else values

    def read_large(self, storage: DatasetStorage, key: object) -> Any:
        """Read a key that is no small box. It may name fields, or have items that are h5py's."""
        for item in key if isinstance(key, tuple) else (key,):
            if isinstance(item, str):
                storage, key, only_field = _select_fields(storage, key)
                values = self.read(key, storage.dtype)
                return values if only_field is None else values[only_field]
            if isinstance(item, H5PY_ITEMS):
                is_converted = storage is not self._latest_storage
                return self.through_h5py(key, storage.dtype if is_converted else None)
        return read_planned(storage, key)

    @contextmanager
    def left_to_h5py(self, key: object) -> Iterator[None]:
        """Wrap h5py's own read of a key in the checks and the errors of fastnwb's reads."""
        storage = self.storage()
        try:
            storage.check_before_hdf5()
            if storage.has_guard and (axes := self._touched_by(key)):
                storage.run_guard(axes)
            try:
                yield
            except OSError as error:
                check_filters(self.id, error)
                if re.search(r"filter returned failure|inflate\(\) failed|checksum", str(error)):
                    storage.find_damaged_chunk(self._touched_by(key))
                raise
        except Exception as error:
            raise_with_name(storage, error)
            raise

    def _touched_by(self, key: object) -> list[Axis]:
        """Return axes that hold all that a key of h5py's selects, or none if that is nothing."""
        items = key if isinstance(key, tuple) else (key,)
        items = tuple(item for item in items if not isinstance(item, str))
        bounds = space_of_key(self.id, items).get_select_bounds()
        if bounds is None:
            return []
        return [Stride(low, high + 1 - low) for low, high in zip(*bounds, strict=True)]

    def through_h5py(self, key: object, dtype: np.dtype[Any] | None) -> Any:
        """Have h5py read the key, and count the read."""
        with self.left_to_h5py(key):
            values = h5py.Dataset(self.id).__getitem__(key, dtype)
        if active_counters and np.size(values):
            record(self.storage().name, "hyperslabs", 1, np.asarray(values).nbytes)
        return values

    def explain(self, key: object) -> Explanation:
        self.check_open()
        storage, key, _ = _select_fields(self.storage(), key)
        items = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(item, H5PY_ITEMS) for item in items):
            return explain(storage, key)
        dataset = h5py.Dataset(self.id)
        if isinstance(items[0], h5py.RegionReference):
            shape = dataset.regionref.selection(items[0]) or ()
        else:
            shape = shape_of_blocks(dataset, items)
        nbytes = prod(shape) * storage.dtype.itemsize
        if not nbytes:
            return Explanation(storage.name, shape, "nothing", 0, 0, 0, 0)
        return Explanation(storage.name, shape, "hyperslabs", 1, 1, nbytes, nbytes)


def _select_fields(
    storage: DatasetStorage, key: object
) -> tuple[DatasetStorage, object, str | None]:
    """Take the names of a compound's fields out of a key, as in ``dataset["x", 5:9]``.

    Return a storage of just those fields, the rest of the key, and the name if there is only one.
    """
    items = key if isinstance(key, tuple) else (key,)
    names = [item for item in items if isinstance(item, str)]
    if not names:
        return storage, key, None
    known = storage.dtype.names or ()
    if unknown := [name for name in names if name not in known]:
        fields = f"its fields are: {', '.join(known)}" if known else "it is not a compound"
        raise ValueError(f"{storage.name} has no field {unknown[0]!r}; {fields}")
    dtype = np.dtype([(name, storage.dtype[name]) for name in names])
    rest = tuple(item for item in items if not isinstance(item, str))
    return storage.converted(MemoryType.of(dtype)), rest, names[0] if len(names) == 1 else None


def is_stock_dataset(data: object) -> TypeGuard[h5py.Dataset]:
    """Whether it is exactly an `h5py.Dataset`. A subclass may have indexing of its own."""
    return type(data) is h5py.Dataset


def adopt_dataset(
    dataset: h5py.Dataset, file: FileInfo, dtype: np.dtype[Any] | None = None
) -> None:
    """Turn a stock dataset into a `FastDataset`. A caller that has its ``dtype`` saves a call.

    This changes its class, as a new object would lose the shape that h5py keeps in a read-only
    file. Two kinds are left alone: scalars, which have nothing to plan, and datasets with an array
    dtype, which NumPy would spread over further axes.
    """
    if not (is_stock_dataset(dataset) and dataset.shape):
        return
    dtype = dataset.id.dtype if dtype is None else dtype
    if dtype.subdtype is None:
        dataset.__dict__["_fastnwb_reader"] = DatasetReader(dataset, dtype, file)
        dataset.__class__ = FastDataset


def fast_copy(data: object) -> object:
    """Return an adopted copy of a stock dataset, and anything else as it is.

    The stock dataset is not adopted. It keeps the copy, for later calls, until it is refreshed.
    """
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
