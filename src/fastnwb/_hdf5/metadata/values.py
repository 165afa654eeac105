"""Numbers, strings and references, from the bytes that stand for them in a file."""

from struct import Struct
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from h5py import h5t

from fastnwb._hdf5.calls import MemoryType
from fastnwb._hdf5.metadata.parsing import Heap, ReadBytes, Unsupported

# A schema has some hundred kinds of attribute and dataset, and each shape adds one.
MAX_REMEMBERED_KINDS = 10_000

# The length of a string, and the heap and the index at which it is.
STRING = Struct("<IQI")
ADDRESS_BYTES = 8

# Only HDF5 can read the last.
Form: TypeAlias = Literal["numbers", "strings", "reference", "other"]
Known = TypeVar("Known")


class Memo(dict[bytes, Known]):
    """What HDF5 has said about some bytes, which mean the same in every file.

    So no datatype or dataspace is parsed here, and HDF5 gets to see each damaged one.
    """

    def add(self, description: bytes, known: Known) -> None:
        if len(self) >= MAX_REMEMBERED_KINDS:
            self.clear()
        self[description] = known


class Address(int):
    """An object reference, as the place of its target."""


def form_of(dtype: np.dtype[Any], stored: h5t.TypeID) -> Form:
    if dtype.kind in "iuf" and dtype.metadata is None:
        return "numbers" if stored.equal(MemoryType.of(dtype).type_id) else "other"
    if stored.equal(h5t.STD_REF_OBJ):
        return "reference"
    text = h5t.check_string_dtype(dtype)
    # A damaged type may have other elements than single bytes.
    plain = text and text.length is None and stored.get_super().get_size() == 1
    return "strings" if plain else "other"


def size_of(form: Form, dtype: np.dtype[Any]) -> int:
    """The bytes of one element in the file."""
    if form == "numbers":
        return dtype.itemsize
    return {"strings": STRING.size, "reference": ADDRESS_BYTES, "other": 0}[form]


class Strings:
    """The strings in the global heaps of one file."""

    def __init__(self, read: ReadBytes) -> None:
        self.read = read
        self._heaps: dict[int, Heap | None] = {}

    def at(self, data: bytes, offset: int) -> bytes:
        length, address, index = STRING.unpack_from(data, offset)
        if address not in self._heaps:
            self._heaps[address] = None  # which stays if the heap cannot be parsed
            self._heaps[address] = Heap(self.read, address)
        heap = self._heaps[address]
        text = None if heap is None else heap.object(index)
        if text is None or len(text) != length or 0 in text:
            raise Unsupported
        return text
