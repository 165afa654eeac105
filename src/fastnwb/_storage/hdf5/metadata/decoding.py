"""Decode attributes and scalar datasets from object headers, to the values that h5py gives.

No datatype or dataspace is parsed here. HDF5 is asked about each distinct description the first
time that it occurs, and the answer is remembered. So HDF5 also gets to see each damaged one.
"""

import weakref
from collections.abc import Callable, Collection
from math import prod
from struct import Struct
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from h5py import h5a, h5d, h5f, h5g, h5s, h5t

from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.h5dread import MemoryType
from fastnwb._storage.hdf5.metadata import parsing
from fastnwb._storage.hdf5.metadata.handles import (
    ObjectID,
    ObjectPaths,
    high_level,
    passing_on_interrupts,
)
from fastnwb._storage.hdf5.metadata.indexes import has_headers_in_place
from fastnwb._storage.hdf5.metadata.parsing import GlobalHeap, ObjectHeader, ReadBytes, Unsupported

# A schema has some hundred kinds of attribute and dataset, and each shape adds one.
MAX_REMEMBERED_KINDS = 10_000

# A variable-length string as it is stored: its length, and its global heap ID, which is the address
# of a collection and the index of an object in it.
STRING = Struct("<IQI")

# What the elements are: numbers that are stored as NumPy has them, variable-length strings, or
# object references. Only HDF5 can read any other.
Form: TypeAlias = Literal["numbers", "strings", "reference", "other"]
# Returns the handle of an object, which it opens only when it is called.
Opener: TypeAlias = Callable[[], ObjectID]
Answer = TypeVar("Answer")


class Address(int):
    """An object reference, as the address of its target's object header."""


class AttributeDescription(NamedTuple):
    """What HDF5 has said about attributes of one name, datatype and dataspace."""

    name: str
    form: Form
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    # Of the whole value in the file, or 0 if the form is "other".
    nbytes: int


class DatasetDescription(NamedTuple):
    """What HDF5 has said about a dataset. Shapes are as h5py gives them."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None
    maxshape: tuple[int | None, ...]
    # "other" for all but scalars.
    form: Form


class _Memo(dict[bytes, Answer]):
    """HDF5's answers, by the bytes that were asked about. Those mean the same in every file."""

    def add(self, description: bytes, answer: Answer) -> None:
        if len(self) >= MAX_REMEMBERED_KINDS:
            self.clear()
        self[description] = answer


_known_attributes: _Memo[AttributeDescription] = _Memo()
_known_datasets: _Memo[DatasetDescription] = _Memo()


class MetadataReader:
    """Reads the attributes, dtypes, shapes and scalars of the objects in one open file.

    It parses object headers where it can, and otherwise asks h5py. It keeps the heaps and paths
    that it has read, so use it only while the file is being opened: later writes would outdate it.
    ``likely`` and ``before_search`` are for `ObjectPaths`.
    """

    def __init__(
        self, file_id: h5f.FileID, file: FileInfo, likely: bytes, before_search: Callable[[], None]
    ) -> None:
        self.file = file
        self.root: h5g.GroupID = h5g.open(file_id, b"/")
        self.paths = ObjectPaths(self.root, likely, before_search)
        # The handles that links have led to in other files.
        self.linked: list[weakref.ref[ObjectID]] = []
        source = file.local_for(self.root) if file.remote is None else file.remote
        is_usual = file.has_usual_sizes and not file.user_block_bytes
        # None if nothing in this file can be parsed.
        self._heaps: _StringHeaps | None = None
        if source and is_usual and has_headers_in_place(source.read_bytes):
            self._heaps = _StringHeaps(source.read_bytes)

    def close_linked_files(self) -> None:
        """Close the other files that are still held, as by the traceback of an error."""
        for reference in self.linked:
            if handle := reference():
                high_level(handle).file.close()

    def header(self, address: int) -> ObjectHeader | None:
        """Parse the object header at an address. Returns None if only HDF5 can read the object."""
        try:
            return None if self._heaps is None else parsing.parse_header(self._heaps.read, address)
        except Unsupported:
            return None

    def attributes(
        self, header: ObjectHeader | None, opened: Opener, among: Collection[str] | None = None
    ) -> dict[str, object]:
        """Read attributes as h5py gives and orders them, but a reference may be an `Address`.

        With ``among``, only the attributes of those names are read.
        """
        try:
            if header is not None and self._heaps is not None:
                return _decode_attributes(header, opened, self._heaps, among)
        except Unsupported:
            pass
        stored = high_level(opened()).attrs
        with passing_on_interrupts():
            names = list(stored)
        if among is None:
            return {name: stored.get(name) for name in names}
        return {name: stored[name] for name in names if name in among}

    def describe(self, dataset: h5d.DatasetID, header: ObjectHeader | None) -> DatasetDescription:
        """Describe a dataset. HDF5 is asked only if no dataset like it has been seen."""
        known = None if header is None else _known_datasets.get(header.description)
        if known is None:
            dtype, space = dataset.dtype, dataset.get_space()
            limits = space.get_simple_extent_dims(True) or ()
            maxshape = tuple(None if limit == h5s.UNLIMITED else limit for limit in limits)
            form = _form_of(dtype, dataset.get_type()) if space.shape == () else "other"
            known = DatasetDescription(dtype, space.shape, maxshape, form)
            if header is not None:
                _known_datasets.add(header.description, known)
        return known

    def known_scalar(self, header: ObjectHeader | None) -> tuple[np.dtype[Any], object] | None:
        """Read the dtype and the value of a scalar dataset without opening it, or return None.

        This works for a number or a string, once `describe` has seen a dataset like it. Opening it
        would take ten times as long.
        """
        if header is None or not header.fully_checked or self._heaps is None:
            return None
        known = _known_datasets.get(header.description)
        try:
            if known is not None and known.form == "strings":
                data = parsing.contiguous_data(self._heaps.read, header, STRING.size)
                return known.dtype, self._heaps.string_at(data, 0)
            if known is not None and known.form == "numbers":
                data = parsing.contiguous_data(self._heaps.read, header, known.dtype.itemsize)
                return known.dtype, np.ndarray((), known.dtype, data)[()]
        except Unsupported:
            pass
        return None


class _StringHeaps:
    """The global heap collections of one file, each parsed when a string in it is first wanted."""

    def __init__(self, read: ReadBytes) -> None:
        self.read = read
        self._by_address: dict[int, GlobalHeap | None] = {}

    def string_at(self, data: bytes, offset: int) -> bytes:
        """The text of the `STRING` at ``offset`` in ``data``."""
        length, address, index = STRING.unpack_from(data, offset)
        if address not in self._by_address:
            self._by_address[address] = None  # which stays if the heap cannot be parsed
            self._by_address[address] = GlobalHeap(self.read, address)
        heap = self._by_address[address]
        text = None if heap is None else heap.object(index)
        if text is None or len(text) != length or 0 in text:
            raise Unsupported
        return text


def _decode_attributes(
    header: ObjectHeader, opened: Opener, heaps: _StringHeaps, among: Collection[str] | None
) -> dict[str, object]:
    values: dict[str, object] = {}
    for description, data in header.attributes:
        known = _known_attributes.get(description)
        name, form, dtype, shape, nbytes = known if known else _learn(opened(), description, header)
        if len(data) < nbytes or name in values:
            raise Unsupported
        if among is not None and name not in among:
            continue
        if form == "strings" and not shape:
            values[name] = heaps.string_at(data, 0).decode("utf-8", "surrogateescape")
        elif form == "strings":
            texts = (heaps.string_at(data, at) for at in range(0, nbytes, STRING.size))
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


def _learn(handle: ObjectID, description: bytes, header: ObjectHeader) -> AttributeDescription:
    """Ask HDF5 about an attribute whose description is new, and remember the answer."""
    name = parsing.attribute_name(description)
    names = [parsing.attribute_name(other) for other, _ in header.attributes]
    if names.count(name) != 1 or not name.isascii() or 0 in name:
        raise Unsupported
    try:
        # Listing makes HDF5 decode every description. Equal names show that it sees the same ones.
        listed: list[bytes] = []
        h5a.iterate(handle, listed.append)
        attribute = h5a.open(handle, name)
        dtype, shape = attribute.dtype, attribute.shape
        form = "other" if shape is None or 0 in shape else _form_of(dtype, attribute.get_type())
    except (OSError, RuntimeError, KeyError, TypeError, ValueError):
        raise Unsupported from None
    if sorted(listed) != sorted(names):
        raise Unsupported
    itemsize = {"numbers": dtype.itemsize, "strings": STRING.size, "reference": 8, "other": 0}[form]
    known = AttributeDescription(name.decode(), form, dtype, shape, itemsize * prod(shape or ()))
    _known_attributes.add(description, known)
    return known


def _form_of(dtype: np.dtype[Any], stored: h5t.TypeID) -> Form:
    if dtype.kind in "iuf" and dtype.metadata is None:
        return "numbers" if stored.equal(MemoryType.of(dtype).type_id) else "other"
    if stored.equal(h5t.STD_REF_OBJ):
        return "reference"
    string_info = h5t.check_string_dtype(dtype)
    is_variable = string_info is not None and string_info.length is None
    # A damaged type may have other elements than single bytes.
    return "strings" if is_variable and stored.get_super().get_size() == 1 else "other"
