"""Parse object headers and global heaps, as the HDF5 File Format Specification lays them out.

Every group and dataset has an object header, which is a list of messages: one for each attribute,
and for a dataset also its dataspace, datatype, data layout and so on. A header lies in one or more
chunks, each of which a continuation message points to. These are not the chunks of a dataset.

Addresses and lengths must take 8 bytes. Anything unexpected raises `Unsupported`. This code runs
for each attribute while a file opens, so it avoids calls in its loops.
"""

from collections.abc import Callable, Iterator
from struct import Struct
from typing import NamedTuple, TypeAlias

import numpy as np

# Takes an address and a size, and gives those bytes. It gives fewer only at the end of the file.
ReadBytes: TypeAlias = Callable[[int, int], bytes]
# The fields that precede a message, as `_MESSAGE_V1` and its like unpack them, and its data.
Message: TypeAlias = tuple[tuple[int, ...], bytes]

# Far more than writers put into a header, or a heap of names. It bounds the work on a damaged file.
MAX_METADATA_BYTES = 2**20
# Only a damaged file has an address this high. Sums of lower ones fit into 64 bits.
MAX_ADDRESS = 2**62
# The least size of a global heap collection.
MIN_HEAP_BYTES = 4096
# Enough for the whole of most headers.
FIRST_READ_BYTES = 512

# The types of header messages. MTIME is the object modification time.
NIL, DATASPACE, LINK_INFO, DATATYPE, LINK, DATA_LAYOUT = 0, 1, 2, 3, 6, 8
ATTRIBUTE, CONTINUATION, SYMBOL_TABLE, MTIME, ATTRIBUTE_INFO = 12, 16, 17, 18, 21
# The flags of a message.
CONSTANT, SHARED, NOT_SHAREABLE = 1, 2, 4
# The flags of a version 2 header. The first two bits give the width of "Size of Chunk #0".
SIZE_WIDTH, TRACKS_ORDER, HAS_PHASE_CHANGE_VALUES, HAS_TIMES = 3, 4, 16, 32
UNDEFINED_ADDRESS = b"\xff" * 8

# What precedes a message: its type, size and flags, and in the last form its creation order.
_MESSAGE_V1, _MESSAGE_V2, _MESSAGE_V2_ORDERED = Struct("<HHB3x"), Struct("<BHB"), Struct("<BHBH")
# A version 1 object header prefix: the version, the number of messages, the first chunk's size.
_HEADER_V1 = Struct("<BxH4xI4x")
# A continuation message, and the properties of a contiguous data layout.
_ADDRESS_AND_LENGTH = Struct("<QQ")
# An attribute message: the version, the flags, and the sizes of name, datatype and dataspace.
_ATTRIBUTE = Struct("<BBHHH")
# A global heap collection: the signature with the version, and the collection size.
_COLLECTION = Struct("<5s3xQ")


class Unsupported(Exception):
    """These parsers cannot read something. HDF5 has to, and will report it if it is damaged."""


class ObjectHeader(NamedTuple):
    """The messages of an object header, sorted by what they are needed for."""

    # Each attribute message, cut in two: its description (from its version to its dataspace), and
    # its data.
    attributes: list[tuple[bytes, bytes]]
    # Whether the object tracks the creation order of attributes. They are then in that order.
    in_creation_order: bool
    # The data layout message of a dataset.
    layout: bytes
    # All other messages but the time. Datasets with equal descriptions have one dtype and shape.
    description: bytes
    # False if the header has a checksum, which only HDF5 verifies.
    fully_checked: bool


def parse_header(read: ReadBytes, address: int) -> ObjectHeader:
    """Parse an object header. Shared messages and dense attribute storage are unsupported."""
    chunk, prefix, expected_count = _first_chunk(read, address)
    attributes, layouts, description = [], [], []
    count = 0
    for fields, message in _messages(read, chunk, prefix):
        count += 1
        kind, flags = fields[0], fields[2]
        if flags & ~(CONSTANT | NOT_SHAREABLE):
            raise Unsupported
        if kind == ATTRIBUTE:
            attributes.append((fields[-1], _split_attribute(message)))
        elif kind == DATA_LAYOUT:
            layouts.append(message)
        elif kind == ATTRIBUTE_INFO and not _has_compact_attributes(message):
            raise Unsupported
        # A modification time of the known version, 1, would only make descriptions differ.
        elif kind not in (NIL, CONTINUATION) and (kind != MTIME or message[:1] != b"\1"):
            description.append(b"%d %d %b" % (kind, len(message), message))
    is_version_1, is_ordered = prefix is _MESSAGE_V1, prefix is _MESSAGE_V2_ORDERED
    if len(layouts) > 1 or (is_version_1 and count != expected_count):
        raise Unsupported
    in_order = [attribute for _, attribute in (sorted(attributes) if is_ordered else attributes)]
    return ObjectHeader(
        in_order, is_ordered, b"".join(layouts), b"".join(description), is_version_1
    )


def messages_of(read: ReadBytes, address: int) -> list[tuple[int, bytes]]:
    """List the type and the data of each message in an object header, but for shared messages."""
    found = _messages(read, *_first_chunk(read, address)[:2])
    return [(fields[0], message) for fields, message in found if not fields[2] & SHARED]


def _first_chunk(read: ReadBytes, address: int) -> tuple[bytes, Struct, int]:
    """Read an object header prefix, of version 1 or 2.

    Returns the messages of the first chunk, the form of what precedes each message, and the number
    of messages in the whole header, which only version 1 tells.
    """
    first = read(address, FIRST_READ_BYTES) if address < MAX_ADDRESS else b""
    if len(first) < _HEADER_V1.size:
        raise Unsupported
    if first[:5] == b"OHDR\x02":
        flags, count = first[5], 0
        # After the flags may come four times of 4 bytes, and two phase change values of 2.
        at = 6 + (16 if flags & HAS_TIMES else 0) + (4 if flags & HAS_PHASE_CHANGE_VALUES else 0)
        start = at + (1 << (flags & SIZE_WIDTH))
        size = int.from_bytes(first[at:start], "little")
        prefix = _MESSAGE_V2_ORDERED if flags & TRACKS_ORDER else _MESSAGE_V2
    elif first[0] == 1:
        _, count, size = _HEADER_V1.unpack_from(first)
        start, prefix = _HEADER_V1.size, _MESSAGE_V1
    else:
        raise Unsupported
    if start + size <= len(first):
        return first[start : start + size], prefix, count
    return read_exactly(read, address + start, size), prefix, count


def _messages(read: ReadBytes, first_chunk: bytes, prefix: Struct) -> Iterator[Message]:
    """Yield the messages of an object header, following its continuation messages."""
    # Version 1 aligns each message to 8 bytes. In version 2, a continuation chunk has a signature
    # of 4 bytes before its messages, and a checksum of 4 bytes after them.
    alignment, margin = (8, 0) if prefix is _MESSAGE_V1 else (1, 4)
    chunks, total_bytes = [first_chunk], len(first_chunk)
    unpack, prefix_size = prefix.unpack_from, prefix.size
    for chunk in chunks:  # which grows
        at, end = 0, len(chunk)
        while at + prefix_size <= end:
            fields, start = unpack(chunk, at), at + prefix_size
            at = start + fields[1]
            if at > end or (at | end) % alignment:
                raise Unsupported
            if fields[0] == CONTINUATION:
                if fields[1] < _ADDRESS_AND_LENGTH.size:
                    raise Unsupported
                address, length = _ADDRESS_AND_LENGTH.unpack_from(chunk, start)
                total_bytes += max(length, FIRST_READ_BYTES)  # so that a cycle ends soon
                if total_bytes > MAX_METADATA_BYTES or length % alignment:
                    raise Unsupported
                chunks.append(read_exactly(read, address + margin, length - 2 * margin))
            yield fields, chunk[start:at]


def _has_compact_attributes(info: bytes) -> bool:
    """Whether an attribute info message says that the attributes are in the header itself."""
    # Version 0, and the flags: creation order is not tracked, tracked, or also indexed.
    if info[:2] not in (b"\0\0", b"\0\1", b"\0\3"):
        return False
    # If it is tracked, the maximum creation index comes before the fractal heap address.
    return info.startswith(UNDEFINED_ADDRESS, 4 if info[1] else 2)


def _split_attribute(message: bytes) -> tuple[bytes, bytes]:
    """Cut an attribute message into its description and its data."""
    if len(message) < _ATTRIBUTE.size:
        raise Unsupported
    version, flags, name_size, type_size, space_size = _ATTRIBUTE.unpack_from(message)
    # The fields of `_ATTRIBUTE` take 8 bytes. Version 3 adds one, for the name's character set.
    if version == 1:  # which pads name, datatype and dataspace to multiples of 8 bytes
        size = 8 + ((name_size + 7) & ~7) + ((type_size + 7) & ~7) + ((space_size + 7) & ~7)
    elif version in (2, 3) and not flags:  # a flag means a shared datatype or dataspace
        size = (9 if version == 3 else 8) + name_size + type_size + space_size
    else:
        raise Unsupported
    return message[:size], message[size:]


def attribute_name(description: bytes) -> bytes:
    """The name in an attribute message, without its null terminator."""
    version, _, name_size, _, _ = _ATTRIBUTE.unpack_from(description)
    return description[9 if version == 3 else 8 :][: max(name_size - 1, 0)]


def attribute_contents(message: bytes) -> tuple[bytes, bytes]:
    """The datatype in an attribute message, with the dataspace after it, and the data."""
    description, data = _split_attribute(message)
    version, _, name_size, _, _ = _ATTRIBUTE.unpack_from(message)
    name_bytes = (name_size + 7) & ~7 if version == 1 else name_size
    return description[(9 if version == 3 else 8) + name_bytes :], data


def contiguous_data(read: ReadBytes, header: ObjectHeader, size: int) -> bytes:
    """Read the raw data of a dataset, which must be contiguous and ``size`` bytes long."""
    # The data layout message must be of version 3, and of layout class 1.
    if header.layout[:2] != b"\x03\x01" or len(header.layout) < 2 + _ADDRESS_AND_LENGTH.size:
        raise Unsupported
    address, length = _ADDRESS_AND_LENGTH.unpack_from(header.layout, 2)
    if length != size or not address:
        raise Unsupported
    return read_exactly(read, address, size)


class GlobalHeap:
    """A global heap collection, in which HDF5 keeps variable-length strings.

    In words of 8 bytes, it has a header of two words, and then its objects. An object has one word
    whose low 16 bits are its index, one word for its size, and its data, padded to whole words.
    The object with index 0 is the free space at the end.
    """

    def __init__(self, read: ReadBytes, address: int) -> None:
        signature, size = _COLLECTION.unpack(read_exactly(read, address, _COLLECTION.size))
        if signature != b"GCOL\x01" or size < MIN_HEAP_BYTES or size % 8:
            raise Unsupported
        self._data = read_exactly(read, address, size)
        # It can hold thousands of strings, and whole words are the quickest to go through.
        words = self._words = np.frombuffer(self._data, "<u8").astype("Q", copy=False).data
        # For each index, the word at which its object starts.
        self._starts: dict[int, int] = {}
        starts, at, last = self._starts, 2, len(words) - 2
        while at <= last and (index := words[at] & 0xFFFF):
            starts[index] = at
            at += (words[at + 1] + 23) >> 3  # its size, 16 bytes before it, and 7 to round up
        # The size of the free space includes its own two words. At 0, HDF5 would loop for ever.
        if at <= last and not words[at + 1]:
            raise OSError(f"the file is damaged: the heap of strings at byte {address} has no end")
        if at > len(words) or (at <= last and 8 * at + words[at + 1] != size):
            raise Unsupported

    def object(self, index: int) -> bytes:
        at = self._starts.get(index)
        if at is None:
            raise Unsupported
        return self._data[8 * at + 16 : 8 * at + 16 + self._words[at + 1]]


def read_exactly(read: ReadBytes, address: int, size: int) -> bytes:
    """Read bytes whose address and size come from the file, and so may be absurd."""
    data = read(address, size) if 0 < size <= MAX_METADATA_BYTES and address < MAX_ADDRESS else b""
    if not data or len(data) < size:
        raise Unsupported
    return data
