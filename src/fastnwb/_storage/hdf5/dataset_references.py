"""Read the object references of an HDF5 dataset as plain numbers.

h5py makes a Python object of each reference. In the file, one is just the address of its target,
so that address serves as its token.
"""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5s, h5t

from fastnwb._engine.arrays.bands import Loop
from fastnwb._engine.arrays.protocols import Explanation
from fastnwb._engine.arrays.reading import explain, read
from fastnwb._engine.selection.axes import Array
from fastnwb._storage.hdf5.dataset_storage import DatasetStorage
from fastnwb._storage.hdf5.h5dread import MemoryType
from fastnwb._storage.hdf5.metadata.decoding import Address
from fastnwb._storage.hdf5.metadata.handles import ObjectID, address_of, high_level

ADDRESS = np.dtype(np.uint64)


class DatasetReferences:
    """The `References` of an HDF5 dataset."""

    def __init__(self, storage: DatasetStorage) -> None:
        self.dtype = storage.dtype
        self.fields = _reference_fields(self.dtype)
        self.known = storage.file.reference_targets
        self._as_references = storage
        self._as_addresses = storage.converted(_with_addresses(self.dtype, self.dtype.names))
        self._as_addresses.loop = storage.loop and Loop(storage.cache, storage.id)

    def read(self, key: object) -> Array:
        return read(self._as_addresses, key)

    def explain(self, key: object) -> Explanation:
        return explain(self._as_addresses, key)

    def targets(self, rows: Mapping[Hashable, int], field: str | None) -> Iterator[object]:
        # An address cannot be made into a reference again, so read one row that holds each.
        holders = read(self._as_references, list(rows.values()))
        return map(self._open, holders[field] if field else holders)

    def _open(self, reference: object) -> object:
        """Return ``file[reference]``. A group, the usual target, is opened without the file."""
        dataset_id = self._as_references.id
        target = h5py.h5r.dereference(reference, dataset_id) if reference else None
        if isinstance(target, h5py.h5g.GroupID):
            return h5py.Group(target)
        return h5py.Dataset(dataset_id).file[reference]


def references_in(storage: DatasetStorage) -> DatasetReferences | None:
    """Return a dataset's object references. None if it has none, or also region references."""
    dtype = storage.dtype
    members = [dtype[name] for name in dtype.names] if dtype.names else [dtype]
    kinds = {h5t.check_ref_dtype(member) for member in members} - {None}
    return DatasetReferences(storage) if kinds == {h5py.Reference} else None


def address_in(handle: ObjectID, value: object) -> int | None:
    """Return the address that a value in an object's file refers to. None if it is no reference."""
    if isinstance(value, h5py.Reference) and value:
        return address_of(high_level(handle).file[value].id)
    return value if isinstance(value, Address) else None


def referred_addresses(handle: ObjectID, attributes: Mapping[str, object]) -> list[int]:
    """Return the addresses of what an object refers to, in these attributes and in its cells."""
    # An attribute such as ".specloc" is hdmf's own.
    values = (value for name, value in attributes.items() if name[:1] != ".")
    addresses = list(filter(None, (address_in(handle, value) for value in values)))
    return (
        addresses + _addresses_in_cells(handle) if isinstance(handle, h5d.DatasetID) else addresses
    )


def _addresses_in_cells(dataset: h5d.DatasetID) -> list[int]:
    dtype = dataset.dtype
    fields = _reference_fields(dtype)
    if not (fields or h5t.check_ref_dtype(dtype) is h5py.Reference) or dataset.shape is None:
        return []
    memory_type = _with_addresses(dtype, fields)
    values = np.zeros(dataset.shape, memory_type.dtype)
    dataset.read(h5s.ALL, h5s.ALL, values, memory_type.type_id)
    # A null reference has the address 0.
    return [address for address in np.unique(values.reshape(-1).view(ADDRESS)).tolist() if address]


def _reference_fields(dtype: np.dtype[Any]) -> tuple[str, ...] | None:
    """Return the fields of a compound that hold object references, or None for any other dtype."""
    if not dtype.names:
        return None
    return tuple(name for name in dtype.names if h5t.check_ref_dtype(dtype[name]) is h5py.Reference)


def _with_addresses(stored: np.dtype[Any], fields: tuple[str, ...] | None) -> MemoryType:
    """Return the type that reads an address in place of each reference.

    For a compound, ``fields`` are those to read. Otherwise it is None.
    """
    if fields is None:
        return MemoryType(ADDRESS, h5t.STD_REF_OBJ)
    references = _reference_fields(stored) or ()
    dtype = np.dtype([(name, ADDRESS if name in references else stored[name]) for name in fields])
    type_id = h5t.create(h5t.COMPOUND, dtype.itemsize)
    assert dtype.fields is not None
    for name, (member, offset, *_) in dtype.fields.items():
        member_type = h5t.STD_REF_OBJ if name in references else h5t.py_create(member)
        type_id.insert(name.encode(), offset, member_type)
    return MemoryType(dtype, type_id)
