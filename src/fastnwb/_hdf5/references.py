"""Object references, read as the file addresses that they are."""

from typing import Any

import h5py
import numpy as np
from h5py import h5t

from fastnwb._arrays.reading import read_planned, read_small
from fastnwb._hdf5.calls import MemoryType
from fastnwb._hdf5.storage import DatasetStorage
from fastnwb._selection.axes import Array

ADDRESS = np.dtype(np.uint64)


class DatasetReferences:
    """The `References` of a dataset. h5py would make a Python object of each."""

    def __init__(self, storage: DatasetStorage, fields: tuple[str, ...] | None) -> None:
        self.fields, self.known = fields, storage.file.reference_targets
        plain = MemoryType(ADDRESS, h5t.STD_REF_OBJ)
        self._storage = storage.converted(_compound(storage.dtype, fields) if fields else plain)

    @classmethod
    def of(cls, storage: DatasetStorage) -> "DatasetReferences | None":
        dtype = storage.dtype
        if dtype.names is None:
            return cls(storage, None) if h5t.check_ref_dtype(dtype) is h5py.Reference else None
        kinds = {name: h5t.check_ref_dtype(dtype[name]) for name in dtype.names}
        if set(kinds.values()) - {None} != {h5py.Reference}:
            return None
        return cls(storage, tuple(name for name, kind in kinds.items() if kind))

    def read(self, key: object) -> Array:
        values: Array | None = read_small(self._storage, key)
        return read_planned(self._storage, key) if values is None else values

    def open(self, reference: object) -> object:
        dataset_id = self._storage.id
        target = h5py.h5r.dereference(reference, dataset_id) if reference else None
        if isinstance(target, h5py.h5g.GroupID):
            return h5py.Group(target)
        return h5py.Dataset(dataset_id).file[reference]


def _compound(stored: np.dtype[Any], references: tuple[str, ...]) -> MemoryType:
    """The compound with a plain address in place of each reference."""
    dtype = np.dtype([(n, ADDRESS if n in references else stored[n]) for n in stored.names or ()])
    type_id = h5t.create(h5t.COMPOUND, dtype.itemsize)
    for name, (member, offset, *_) in (dtype.fields or {}).items():
        member_type = h5t.STD_REF_OBJ if name in references else h5t.py_create(member)
        type_id.insert(name.encode(), offset, member_type)
    return MemoryType(dtype, type_id)
