"""Numbers, strings and references, from the bytes that stand for them in a file.

The attributes in an object header, as h5py gives them.

The metadata of one open file.
"""

from collections.abc import Callable
from math import prod
from struct import Struct
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5s, h5t

from fastnwb._hdf5.file_info import FileInfo
from fastnwb._hdf5.h5dread import MemoryType
from fastnwb._hdf5.metadata.handles import ObjectID, Paths, high_level
from fastnwb._hdf5.metadata.indexes import has_headers_in_place
from fastnwb._hdf5.metadata.parsing import (
    Header,
    Heap,
    ReadBytes,
    Unsupported,
    attribute_name,
    parse_header,
    stored_bytes,
)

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


class Kind(NamedTuple):
    """What HDF5 has said about attributes of one name, datatype and dataspace."""

    name: str
    form: Form
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    nbytes: int


_kinds: Memo[Kind] = Memo()


def decode_attributes(
    header: Header, opened: Callable[[], ObjectID], strings: Strings
) -> dict[str, object]:
    values: dict[str, object] = {}
    for description, data in header.attributes:
        kind = _kinds.get(description) or _learn(opened(), description, header)
        name, form, dtype, shape, nbytes = kind
        if len(data) < nbytes or name in values:
            raise Unsupported
        if form == "strings" and not shape:
            values[name] = strings.at(data, 0).decode("utf-8", "surrogateescape")
        elif form == "strings":
            texts = (strings.at(data, at) for at in range(0, nbytes, STRING.size))
            decoded = [text.decode("utf-8", "surrogateescape") for text in texts]
            values[name] = np.array(decoded, dtype).reshape(shape)
        elif form == "numbers":
            numbers = np.ndarray(shape, dtype, data)
            values[name] = numbers.copy() if shape else numbers[()]
        elif form == "reference" and not shape:
            values[name] = Address.from_bytes(data[:nbytes], "little")
        else:
            values[name] = high_level(opened()).attrs[name]
    return values if header.in_creation_order else {name: values[name] for name in sorted(values)}


def _learn(handle: ObjectID, description: bytes, header: Header) -> Kind:
    name = attribute_name(description)
    names = [attribute_name(text) for text, _ in header.attributes]
    if names.count(name) != 1 or not name.isascii() or 0 in name:
        raise Unsupported
    try:
        # Listing decodes every description, and the names show that ours are HDF5's too.
        listed: list[bytes] = []
        h5a.iterate(handle, listed.append)
        attribute = h5a.open(handle, name)
        dtype, shape = attribute.dtype, attribute.shape
        form = "other" if shape is None or 0 in shape else form_of(dtype, attribute.get_type())
    except (OSError, RuntimeError, KeyError, TypeError, ValueError):
        raise Unsupported from None
    if sorted(listed) != sorted(names):
        raise Unsupported
    kind = Kind(name.decode(), form, dtype, shape, size_of(form, dtype) * prod(shape or ()))
    _kinds.add(description, kind)
    return kind


class DatasetDescription(NamedTuple):
    """What HDF5 has said about a dataset. Only a scalar has a form."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None
    maxshape: tuple[int | None, ...]
    form: Form


_descriptions: Memo[DatasetDescription] = Memo()


class Metadata:
    """What is learnt while a file opens. It is dropped afterwards, as a file may be written to."""

    def __init__(
        self,
        file_id: h5py.h5f.FileID,
        file: FileInfo,
        likely_targets: bytes,
        before_search: Callable[[], None],
    ) -> None:
        self.root: h5g.GroupID = h5g.open(file_id, b"/")
        self.paths = Paths(self.root, likely_targets, before_search)
        source = file.remote or file.local
        usual = file.has_usual_sizes and not file.user_block_bytes
        self._strings: Strings | None = None
        if source and usual and has_headers_in_place(source.read_bytes):
            self._strings = Strings(source.read_bytes)

    def header(self, address: int) -> Header | None:
        """None if the object is for HDF5 alone to read."""
        try:
            return None if self._strings is None else parse_header(self._strings.read, address)
        except Unsupported:
            return None

    def attributes(
        self, header: Header | None, opened: Callable[[], ObjectID]
    ) -> dict[str, object]:
        """As h5py gives them, and in its order, but that a reference may come as an `Address`."""
        try:
            if header is not None and self._strings is not None:
                return decode_attributes(header, opened, self._strings)
        except Unsupported:
            pass
        return dict(high_level(opened()).attrs.items())

    def describe(self, dataset: h5d.DatasetID, header: Header | None) -> DatasetDescription:
        known = None if header is None else _descriptions.get(header.description)
        if known is None:
            dtype, space = dataset.dtype, dataset.get_space()
            limits = space.get_simple_extent_dims(True) or ()
            maxshape = tuple(None if limit == h5s.UNLIMITED else limit for limit in limits)
            form = form_of(dtype, dataset.get_type()) if space.shape == () else "other"
            known = DatasetDescription(dtype, space.shape, maxshape, form)
            if header is not None:
                _descriptions.add(header.description, known)
        return known

    def known_scalar(self, header: Header | None) -> tuple[np.dtype[Any], object] | None:
        """The dtype and the value, for a number or a string like one that HDF5 has opened.

        Opening it would take ten times as long as this.
        """
        known = _descriptions.get(header.description) if header and header.fully_checked else None
        if not (known and header and self._strings) or known.form not in ("numbers", "strings"):
            return None
        try:
            data = stored_bytes(self._strings.read, header, size_of(known.form, known.dtype))
            if known.form == "strings":
                return known.dtype, self._strings.at(data, 0)
        except Unsupported:
            return None
        return known.dtype, np.ndarray((), known.dtype, data)[()]


def read_scalar(dataset: h5d.DatasetID, dtype: np.dtype[Any]) -> object:
    scalar = np.zeros((), dtype)
    dataset.read(h5s.ALL, h5s.ALL, scalar, MemoryType.of(dtype).type_id)
    return scalar[()]
