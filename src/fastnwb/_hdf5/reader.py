"""An HDF5 dataset as an `ArrayReader`."""

import re
from collections.abc import Hashable, Iterable
from math import prod
from typing import Any

import h5py
import numpy as np

from fastnwb._arrays import reading
from fastnwb._arrays.explanation import Explanation
from fastnwb._arrays.faults import closed, raise_named
from fastnwb._arrays.protocols import ArrayReader, Values
from fastnwb._counting import counters, record
from fastnwb._hdf5.calls import MemoryType
from fastnwb._hdf5.files import OpenFile
from fastnwb._hdf5.missing_filters import check_filters
from fastnwb._hdf5.prefetch.values import prefetch_index_roots, walk_in
from fastnwb._hdf5.private import shape_of_blocks
from fastnwb._hdf5.references import DatasetReferences
from fastnwb._hdf5.storage import DatasetStorage
from fastnwb._planning.plan import Way
from fastnwb._selection.axes import Axis
from fastnwb._selection.boxes import box_axes
from fastnwb._settings import settings

# Parts of a key that only h5py knows, and that it reads in one call.
H5PY_PARTS = (h5py.MultiBlockSlice, h5py.RegionReference)


class DatasetReader:
    """Describes its dataset at the first read, and again whenever its shape has changed."""

    def __init__(self, dataset: h5py.Dataset, dtype: np.dtype[Any], file: OpenFile) -> None:
        self.id, self.dtype, self.file = dataset.id, dtype, file
        # As h5py remembers it for a read-only file, so that len() and reads agree.
        self._shape_at_adoption: tuple[int, ...] = dataset.shape
        self._latest: DatasetStorage | None = None
        self._references: tuple[DatasetStorage, DatasetReferences | None] | None = None
        # The description, if it holds for good.
        self.lasting: DatasetStorage | None = None

    def storage(self) -> DatasetStorage:
        return self.lasting or self._describe()

    def _describe(self) -> DatasetStorage:
        storage = self._latest
        try:
            shape = self._shape_at_adoption if self.file.immutable else self.id.shape
            if storage is None or storage.layout.shape != shape:
                storage = self._latest = DatasetStorage(self.id, shape, self.dtype, self.file)
        except Exception:
            self.check_open()
            raise
        self.lasting = storage if self.file.immutable else None
        return storage

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.lasting or self._describe()).layout.shape

    def version_of(self, low: int, high: int) -> Hashable | None:
        # A refresh makes a new reader. The sources of a virtual dataset may change without one.
        return () if self.file.immutable and not self.storage().layout.virtual else None

    def check_open(self) -> None:
        if not self.id.valid:
            raise closed(self.file.name)

    def prefetch(self, reads: Iterable[tuple[ArrayReader, Axis]]) -> None:
        if self.file.remote is None or settings.max_gap_bytes is not None:
            return
        here = [
            (reader, rows)
            for reader, rows in reads
            if isinstance(reader, DatasetReader) and reader.file is self.file and rows.count
        ]
        prefetch_index_roots(self.file, [r.id for r, _ in here if r.lasting is None])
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
        storage = self.lasting or self._describe()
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
            raise_named(storage, error)
            raise
        if counters and np.size(values):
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
