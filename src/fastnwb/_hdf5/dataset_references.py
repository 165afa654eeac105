"""Object references, read as the file addresses that they are."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5t
from h5py.h5d import DatasetID

from fastnwb._arrays.protocols import Explanation
from fastnwb._arrays.reading import explain, read
from fastnwb._hdf5.dataset_storage import DatasetStorage
from fastnwb._hdf5.h5dread import MemoryType
from fastnwb._selection.axes import Array

ADDRESS = np.dtype(np.uint64)


class DatasetReferences:
    """The `References` of a dataset. h5py would make a Python object of each."""

    def __init__(self, storage: DatasetStorage, memory_type: MemoryType) -> None:
        self.fields = _reference_fields(storage.dtype) if storage.dtype.names else None
        self.dtype, self.known = storage.dtype, storage.file.reference_targets
        self._stored, self._storage = storage, storage.converted(memory_type)

    @classmethod
    def of(cls, storage: DatasetStorage) -> "DatasetReferences | None":
        dtype = storage.dtype
        members = [dtype[name] for name in dtype.names] if dtype.names else [dtype]
        if {h5t.check_ref_dtype(member) for member in members} - {None} != {h5py.Reference}:
            return None
        return cls(storage, _with_addresses(dtype, dtype.names))

    def read(self, key: object) -> Array:
        values: Array = read(self._storage, key)
        return values

    def explain(self, key: object) -> Explanation:
        return explain(self._storage, key)

    def targets(self, rows: Mapping[Hashable, int], field: str | None) -> Iterator[object]:
        # An address cannot be made into a reference again, so read one row that holds each.
        holders = read(self._stored, list(rows.values()))
        return map(self._open, holders[field] if field else holders)

    def _open(self, reference: object) -> object:
        dataset_id = self._storage.id
        target = h5py.h5r.dereference(reference, dataset_id) if reference else None
        if isinstance(target, h5py.h5g.GroupID):
            return h5py.Group(target)
        return h5py.Dataset(dataset_id).file[reference]


def referred_addresses(dataset: DatasetID) -> list[int]:
    """Where the targets of all its object references are."""
    dtype = dataset.dtype
    fields = _reference_fields(dtype) if dtype.names else None
    if not (fields or h5t.check_ref_dtype(dtype) is h5py.Reference) or dataset.shape is None:
        return []
    memory_type = _with_addresses(dtype, fields)
    values = np.zeros(dataset.shape, memory_type.dtype)
    dataset.read(h5s.ALL, h5s.ALL, values, memory_type.type_id)
    return [address for address in np.unique(values.reshape(-1).view(ADDRESS)).tolist() if address]


def _reference_fields(dtype: np.dtype[Any]) -> tuple[str, ...]:
    return tuple(n for n in dtype.names or () if h5t.check_ref_dtype(dtype[n]) is h5py.Reference)


def _with_addresses(stored: np.dtype[Any], fields: tuple[str, ...] | None) -> MemoryType:
    """A plain address in place of each reference: of the elements, or among these fields."""
    if fields is None:
        return MemoryType(ADDRESS, h5t.STD_REF_OBJ)
    references = _reference_fields(stored)
    dtype = np.dtype([(n, ADDRESS if n in references else stored[n]) for n in fields])
    type_id = h5t.create(h5t.COMPOUND, dtype.itemsize)
    for name, (member, offset, *_) in (dtype.fields or {}).items():
        member_type = h5t.STD_REF_OBJ if name in references else h5t.py_create(member)
        type_id.insert(name.encode(), offset, member_type)
    return MemoryType(dtype, type_id)
