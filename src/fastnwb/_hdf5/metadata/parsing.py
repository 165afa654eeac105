"""Take apart object headers and global heaps.

Addresses and lengths must take 8 bytes. Anything unexpected raises `Unsupported`.
"""

from collections.abc import Callable, Iterator
from struct import Struct
from typing import NamedTuple, TypeAlias

import numpy as np

# Gives the bytes at an offset, fewer only at the end of the file.
ReadBytes: TypeAlias = Callable[[int, int], bytes]

# Far more than writers put into a header, or a heap of names. It bounds the work on a damaged file.
MAX_METADATA_BYTES = 2**20
MIN_HEAP_BYTES = 4096
# Enough for the whole of most headers.
FIRST_READ_BYTES = 512

# The types of messages.
NIL, DATASPACE, LINK_INFO, DATATYPE, LINK, LAYOUT, FILTERS = 0, 1, 2, 3, 6, 8, 11
ATTRIBUTE, CONTINUATION, SYMBOL_TABLE, TIME, ATTRIBUTE_INFO = 12, 16, 17, 18, 21
# The flags of a message.
CONSTANT, SHARED, NOT_SHAREABLE = 1, 2, 4
# The flags of a header of version 2.
SIZE_WIDTH, TRACKS_ORDER, HAS_LIMITS, HAS_TIMES = 3, 4, 16, 32
UNDEFINED_ADDRESS = b"\xff" * 8

# What precedes a message: its type, size and flags, and its place in the order of creation.
_MESSAGE_V1, _MESSAGE_V2, _MESSAGE_V2_ORDERED = Struct("<HHB3x"), Struct("<BHB"), Struct("<BHBH")
# The version, the number of messages and the size of the first block.
_HEADER_V1 = Struct("<BxH4xI4x")
_ADDRESS_AND_LENGTH = Struct("<QQ")
# The version, the flags, and the sizes of the name, the datatype and the dataspace.
_ATTRIBUTE = Struct("<BBHHH")
# The signature with the version, and the size.
_HEAP = Struct("<5s3xQ")


class Unsupported(Exception):
    """HDF5 has to read this, and to report it if it is damaged."""


class Header(NamedTuple):
    """The messages of an object."""

    # For each attribute: what describes it, from its version to its dataspace, and its data.
    attributes: list[tuple[bytes, bytes]]
    in_creation_order: bool
    # Where the data of a dataset is, and all else that is said about it.
    layout: bytes
    description: bytes
    # False if there is a checksum, which is left to HDF5.
    fully_checked: bool


def _first_block(read: ReadBytes, address: int) -> tuple[bytes, Struct, int]:
    """With the prefix that its messages have, and their number if the header tells."""
    first, expected = read(address, FIRST_READ_BYTES) if address < 2**62 else b"", 0
    if len(first) < _HEADER_V1.size:
        raise Unsupported
    if first[:5] == b"OHDR\x02":
        flags = first[5]
        at = 6 + 16 * bool(flags & HAS_TIMES) + 4 * bool(flags & HAS_LIMITS)
        start = at + (1 << (flags & SIZE_WIDTH))
        size = int.from_bytes(first[at:start], "little")
        prefix = _MESSAGE_V2_ORDERED if flags & TRACKS_ORDER else _MESSAGE_V2
    elif first[0] == 1:
        (_, expected, size), start, prefix = _HEADER_V1.unpack_from(first), 16, _MESSAGE_V1
    else:
        raise Unsupported
    whole = start + size <= len(first)
    block = first[start : start + size] if whole else exactly(read, address + start, size)
    return block, prefix, expected


def messages_of(read: ReadBytes, address: int) -> list[tuple[int, bytes]]:
    """The type and the content of each message in a header, but for those kept elsewhere."""
    found = _messages(read, *_first_block(read, address)[:2])
    return [(fields[0], message) for fields, message in found if not fields[2] & SHARED]


def parse_header(read: ReadBytes, address: int) -> Header:
    block, prefix, expected = _first_block(read, address)
    ordered = prefix is _MESSAGE_V2_ORDERED
    attributes, layouts, description, count = [], [], [], 0
    for fields, message in _messages(read, block, prefix):
        kind, flags, count = fields[0], fields[2], count + 1
        if flags & ~(CONSTANT | NOT_SHAREABLE):
            raise Unsupported
        if kind == ATTRIBUTE:
            attributes.append((fields[-1], _split_attribute(message)))
        elif kind == LAYOUT:
            layouts.append(message)
        elif kind == ATTRIBUTE_INFO and not _is_compact(message):
            raise Unsupported
        elif kind not in (NIL, CONTINUATION) and (kind != TIME or message[:1] != b"\x01"):
            description.append(b"%d %d %b" % (kind, len(message), message))
    if len(layouts) > 1 or (prefix is _MESSAGE_V1 and count != expected):
        raise Unsupported
    parts = [part for _, part in (sorted(attributes) if ordered else attributes)]
    layout, checked = b"".join(layouts), prefix is _MESSAGE_V1
    return Header(parts, ordered, layout, b"".join(description), checked)


def _messages(
    read: ReadBytes, block: bytes, prefix: Struct
) -> Iterator[tuple[tuple[int, ...], bytes]]:
    # Version 1 aligns each message. In version 2 a further block has a signature and a checksum.
    alignment, margin = (8, 0) if prefix is _MESSAGE_V1 else (1, 4)
    blocks, total, unpack, skip = [block], len(block), prefix.unpack_from, prefix.size
    for block in blocks:  # which grows
        at, end = 0, len(block)
        while at + skip <= end:
            fields, start = unpack(block, at), at + skip
            at = start + fields[1]
            if at > end or (at | end) % alignment:
                raise Unsupported
            if fields[0] == CONTINUATION:
                if fields[1] < _ADDRESS_AND_LENGTH.size:
                    raise Unsupported
                offset, length = _ADDRESS_AND_LENGTH.unpack_from(block, start)
                total += max(length, FIRST_READ_BYTES)  # so that a cycle ends soon
                if total > MAX_METADATA_BYTES or length % alignment:
                    raise Unsupported
                blocks.append(exactly(read, offset + margin, length - 2 * margin))
            yield fields, block[start:at]


def _is_compact(info: bytes) -> bool:
    """Whether the attributes are in the header, and not in a fractal heap."""
    if info[:2] not in (b"\0\0", b"\0\1", b"\0\3"):
        return False
    return info[2 + 2 * (info[1] & 1) :][:8] == UNDEFINED_ADDRESS


def _split_attribute(message: bytes) -> tuple[bytes, bytes]:
    if len(message) < _ATTRIBUTE.size:
        raise Unsupported
    version, flags, name, datatype, dataspace = _ATTRIBUTE.unpack_from(message)
    if version == 1:  # which pads each part to 8 bytes
        size = 8 + (name + 7 & ~7) + (datatype + 7 & ~7) + (dataspace + 7 & ~7)
    elif version in (2, 3) and not flags:  # a flag would make a part an address in this file
        size = 8 + (version == 3) + name + datatype + dataspace
    else:
        raise Unsupported
    return message[:size], message[size:]


def attribute_contents(message: bytes) -> tuple[bytes, bytes]:
    """Its datatype and all that follows that, and its data."""
    description, data = _split_attribute(message)
    version, _, name, _, _ = _ATTRIBUTE.unpack_from(message)
    return description[8 + (name + 7 & ~7 if version == 1 else name + (version == 3)) :], data


def attribute_name(description: bytes) -> bytes:
    start = 8 + (description[0] == 3)
    return description[start : start + _ATTRIBUTE.unpack_from(description)[2] - 1]


def stored_bytes(read: ReadBytes, header: Header, size: int) -> bytes:
    """The data of a dataset that is contiguous, and of this size."""
    if header.layout[:2] != b"\x03\x01" or len(header.layout) < 2 + _ADDRESS_AND_LENGTH.size:
        raise Unsupported
    address, length = _ADDRESS_AND_LENGTH.unpack_from(header.layout, 2)
    if length != size or not address:
        raise Unsupported
    return exactly(read, address, size)


class Heap:
    """A global heap collection."""

    def __init__(self, read: ReadBytes, address: int) -> None:
        signature, size = _HEAP.unpack(exactly(read, address, _HEAP.size))
        if signature != b"GCOL\x01" or size < MIN_HEAP_BYTES or size % 8:
            raise Unsupported
        self._data = exactly(read, address, size)
        # It can hold thousands of strings, and whole words are the quickest to step through.
        words = self._words = np.frombuffer(self._data, "<u8").astype("Q", copy=False).data
        # For each index, the word at which its object starts. It has two words of its own.
        self._starts: dict[int, int] = {}
        starts, at, last = self._starts, 2, len(words) - 2
        while at <= last and (index := words[at] & 0xFFFF):
            starts[index] = at
            at += words[at + 1] + 23 >> 3
        # The size of the free space includes its own two words.
        if at <= last and not words[at + 1]:  # HDF5 would stay at this place for ever
            raise OSError(f"the file is damaged: the heap of strings at byte {address} has no end")
        if at > len(words) or (at <= last and 8 * at + words[at + 1] != size):
            raise Unsupported

    def object(self, index: int) -> bytes:
        if (at := self._starts.get(index)) is None:
            raise Unsupported
        return self._data[8 * at + 16 : 8 * at + 16 + self._words[at + 1]]


def exactly(read: ReadBytes, offset: int, size: int) -> bytes:
    data = read(offset, size) if 0 < size <= MAX_METADATA_BYTES and offset < 2**62 else b""
    if not data or len(data) < size:
        raise Unsupported
    return data
