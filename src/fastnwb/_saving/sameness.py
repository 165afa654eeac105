"""Tell stored objects apart, and find whether those of two files are copies of one."""

from typing import Any, TypeAlias

import h5py
import numpy as np

from fastnwb._storage.hdf5.metadata.handles import address_of

# Tells an object from all others: HDF5's number for its file, and its address there.
ObjectKey: TypeAlias = tuple[object, int]

# Datasets are compared about this many values at a time, which bounds the memory.
COMPARED_VALUES = 2**16


def key_of(stored: h5py.HLObject) -> ObjectKey:
    return stored.id.fileno, address_of(stored.id)


def is_same_object(one: h5py.HLObject, other: h5py.HLObject) -> bool:
    """Whether ``other`` can stand for an object of another file, as after an export.

    An id alone proves nothing, since a file may have been edited after it was copied.
    """
    object_id = one.attrs.get("object_id")
    has_same_id = object_id is not None and object_id == other.attrs.get("object_id")
    return (has_same_id or _shares_columns(one, other)) and _Comparison().holds_all(one, other)


def _shares_columns(one: Any, other: Any) -> bool:
    """``NWBFile.copy`` gives a table an id of its own, and links to the original's columns."""
    if not all(isinstance(table, h5py.Group) and "id" in table for table in (one, other)):
        return False
    columns = [name for name in one if name != "id"]
    return all(name in other and key_of(one[name]) == key_of(other[name]) for name in columns)


class _Comparison:
    """Compares objects by their contents, through all their links and references."""

    def __init__(self) -> None:
        # The pairs that are equal or still being compared. Any difference ends the comparison.
        self._met: set[tuple[ObjectKey, ObjectKey]] = set()

    def holds_all(self, one: Any, other: Any) -> bool:
        """Whether ``other`` has all that ``one`` has. It may have further members."""
        if one is None or other is None:
            return one is other
        pair = key_of(one), key_of(other)
        if pair[0] == pair[1] or pair in self._met:
            return True
        self._met.add(pair)
        files = one.file, other.file
        for name in set(one.attrs) - {"object_id", "colnames"}:
            if name not in other.attrs:
                return False
            if not self._are_equal(one.attrs[name], other.attrs[name], files):
                return False
        if isinstance(one, h5py.Group) and isinstance(other, h5py.Group):
            return all(self.holds_all(one.get(name), other.get(name)) for name in one)
        if not (isinstance(one, h5py.Dataset) and isinstance(other, h5py.Dataset)):
            return False
        if one.shape != other.shape:
            return False
        if not (one.shape and one.size):
            return self._are_equal(one[()], other[()], files)
        rows = max(COMPARED_VALUES * len(one) // one.size, 1)
        keys = (slice(start, start + rows) for start in range(0, len(one), rows))
        return all(self._are_equal(one[key], other[key], files) for key in keys)

    def _are_equal(self, one: Any, other: Any, files: tuple[h5py.File, h5py.File]) -> bool:
        if isinstance(one, h5py.Reference) and isinstance(other, h5py.Reference):
            return self.holds_all(
                files[0][one] if one else None, files[1][other] if other else None
            )
        if not isinstance(one, np.ndarray | np.generic) or type(one) is not type(other):
            return type(one) is type(other) and bool(one == other)
        one, other = np.asarray(one), np.asarray(other)
        if one.shape != other.shape or one.dtype.names != other.dtype.names:
            return False
        if one.dtype.names:
            return all(self._are_equal(one[name], other[name], files) for name in one.dtype.names)
        if one.dtype.hasobject:
            pairs = zip(one.flat, other.flat, strict=True)
            return all(self._are_equal(*pair, files) for pair in pairs)
        return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")
