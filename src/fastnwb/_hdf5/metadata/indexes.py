"""Take apart what lists links, attributes and chunks: B-trees, their heaps, and layouts.

Only guesses at what to fetch rest on this, so nothing is checked but that it ends. Each function
reads all that HDF5 would of its structure, which a guess then covers.

Whether the object headers in a file are the ones that HDF5 goes by.
"""

from collections.abc import Iterator
from struct import Struct, iter_unpack, unpack_from
from typing import NamedTuple

from fastnwb._hdf5.metadata.parsing import (
    CONTINUATION,
    NIL,
    ReadBytes,
    Unsupported,
    exactly,
    messages_of,
)

UNDEFINED = 2**64 - 1
SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The entries that HDF5 by default makes room for in a node of a group, of chunks, and of symbols.
GROUP_CHILDREN, CHUNK_CHILDREN, SYMBOLS = 32, 64, 8
COMPACT, CONTIGUOUS, CHUNKED = 0, 1, 2

# The place of the name, the header, whether it is a soft link, and then the place of its path.
_SYMBOL = Struct("<QQI4xI12x")


class Entry(NamedTuple):
    """A link to an address, or a soft link to a path. Other links lead nowhere."""

    name: bytes
    target: int | bytes | None


def root_address(superblock: bytes) -> int:
    version = superblock[8]
    if (superblock[13:15] if version < 2 else superblock[9:11]) != b"\x08\x08":
        raise Unsupported
    return number(superblock, (64, 68, 36, 36)[version], 8)


def number(data: bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "little")


def _signed(read: ReadBytes, address: int, size: int, signature: bytes) -> bytes:
    if not (data := read(address, size)).startswith(signature):
        raise Unsupported
    return data


def local_heap(read: ReadBytes, address: int) -> bytes:
    size, _, start = unpack_from("<QQQ", _signed(read, address, 32, b"HEAP"), 8)
    return exactly(read, start, size)


def name_in(heap: bytes, offset: int) -> bytes:
    return heap[offset : heap.index(0, offset)]


def tree_node(
    read: ReadBytes, address: int, key: str, room: int
) -> tuple[int, list[tuple[int, ...]]]:
    """The level of a node of version 1, and for each child the fields of its key, and its place."""
    entry = Struct(f"<{key}Q")
    node = _signed(read, address, 16 + (room + 1) * entry.size, b"TREE")
    level, count = unpack_from("<BH", node, 5)
    node = node if count <= room else read(address, 16 + (count + 1) * entry.size)
    return level, list(entry.iter_unpack(node[24 : 24 + count * entry.size]))


def symbols(read: ReadBytes, address: int, heap: bytes) -> Iterator[Entry]:
    node = _signed(read, address, 8 + SYMBOLS * _SYMBOL.size, b"SNOD")
    size = number(node, 6, 2) * _SYMBOL.size
    node = node if 8 + size <= len(node) else read(address, 8 + size)
    for name, header, kind, path in _SYMBOL.iter_unpack(node[8 : 8 + size]):
        yield Entry(name_in(heap, name), name_in(heap, path) if kind == 2 else header)


def link(message: bytes) -> Entry:
    flags = message[1]
    kind = message[2] if flags & 8 else 0
    at = 2 + bool(flags & 8) + 8 * bool(flags & 4) + bool(flags & 16)
    start = at + (1 << (flags & 3))
    stop = start + number(message, at, start - at)
    path = message[stop + 2 :][: number(message, stop, 2)]
    soft = path if kind == 1 else None
    return Entry(message[start:stop], soft if kind else number(message, stop, 8))


def dense_storage(info: bytes, counter_bytes: int) -> tuple[int, list[int]]:
    """From a message on links or attributes: their heap, and its trees, by name first."""
    addresses = info[2 + counter_bytes * (info[1] & 1) :][: 24 if info[1] & 2 else 16]
    heap, *trees = (address for (address,) in iter_unpack("<Q", addresses))
    return heap, [tree for tree in trees if tree != UNDEFINED]


class Node(NamedTuple):
    """A node of a B-tree of version 2, with what has to be known to read it."""

    address: int
    records: int
    depth: int
    size: int
    record_size: int


def root_node(read: ReadBytes, address: int) -> Node:
    size, record_size, depth, root, records = unpack_from(
        "<IHH2xQH", _signed(read, address, 38, b"BTHD"), 6
    )
    return Node(root, records, depth, size, record_size)


def node_contents(read: ReadBytes, node: Node) -> tuple[list[bytes], list[Node]]:
    """Its records and its children."""
    if not node.record_size or node.depth > 16 or node.records * node.record_size > node.size:
        raise Unsupported
    data, end = exactly(read, node.address, node.size), 6 + node.records * node.record_size
    records = [data[at : at + node.record_size] for at in range(6, end, node.record_size)]
    # A pointer holds two counts, each just as wide as the most that it could be.
    below = (node.size - 10) // node.record_size
    width, pointer = (below.bit_length() + 7) // 8, 0
    for depth in range(1, node.depth + 1):
        pointer = 8 + width + (depth > 1) * ((below.bit_length() + 7) // 8)
        most = (node.size - 10 - pointer) // (node.record_size + pointer)
        below = (most + 1) * below + most
    places = range(end, end + (node.records + 1) * pointer, pointer) if pointer else ()
    children = [(number(data, at, 8), number(data, at + 8, width)) for at in places]
    return records, [Node(*child, node.depth - 1, *node[3:]) for child in children]


def heap_object(read: ReadBytes, heap: int, identifier: bytes) -> bytes:
    """From a fractal heap, whose blocks lie in rows of doubling size."""
    header = _signed(read, heap, 146, b"FRHP")
    width, first, largest, bits, block, rows = unpack_from("<HQQH2xQH", header, 110)
    if identifier[0] or not width * first:  # a tiny or a huge object
        raise Unsupported
    offset_bytes = (bits + 7) // 8
    offset, length = number(identifier, 1, offset_bytes), number(identifier, 1 + offset_bytes, 2)
    size, is_direct = first, not rows
    for _ in range(bits):
        if is_direct:
            return exactly(read, block, size)[offset : offset + length]
        row = (offset // (width * first)).bit_length()
        size = first << max(row - 1, 0)
        column, offset = divmod(offset - (width * size if row else 0), size)
        block = number(read(block + 13 + offset_bytes + 8 * (row * width + column), 8), 0, 8)
        is_direct = size <= largest
    raise Unsupported


class Placement(NamedTuple):
    """Where a dataset's elements are. For chunks, the address is that of their index."""

    kind: int
    address: int
    # Of all the elements, or of one chunk.
    nbytes: int
    chunk_shape: tuple[int, ...] = ()
    # Whether the index is a B-tree of version 1, as in all but the latest format.
    has_tree: bool = False


def placement(layout: bytes) -> Placement:
    version, kind = layout[:2]
    if version < 3 or kind > CHUNKED:
        raise Unsupported
    if kind == COMPACT:
        return Placement(kind, UNDEFINED, number(layout, 2, 2))
    if kind == CONTIGUOUS:
        return Placement(kind, *unpack_from("<QQ", layout, 2))
    if version == 3:
        address, start, rank, width = number(layout, 3, 8), 11, layout[2], 4
    else:
        start, rank, width = 5, layout[3], layout[4]
        at = start + rank * width
        # What each type of index has before its address. A single chunk is at that address.
        extra = (0, 12 * bool(layout[2] & 2), 0, 1, 5, 6)[layout[at]]
        address = number(layout, at + 1 + extra, 8)
    # The last is the size of an element.
    *shape, nbytes = (number(layout, start + i * width, width) for i in range(rank))
    for length in shape:
        nbytes *= length
    return Placement(kind, address, nbytes, tuple(shape), version == 3)


# The messages of a superblock's extension that leave each header at its address. That of a
# metadata cache image is not among them: the image supersedes the headers that it holds.
SHARED_MESSAGE_TABLE, TREE_SIZES, FILE_SPACE_INFO = 15, 19, 23
HARMLESS = frozenset([NIL, CONTINUATION, SHARED_MESSAGE_TABLE, TREE_SIZES, FILE_SPACE_INFO])
# Versions 2 and 3 of a superblock have the address of their extension here. Earlier ones have none.
EXTENSION_OFFSET = 20


def has_headers_in_place(read: ReadBytes) -> bool:
    """For a file without a user block, whose addresses take 8 bytes. False if in doubt."""
    try:
        superblock = exactly(read, 0, EXTENSION_OFFSET + 8)
        version, extension = superblock[len(SIGNATURE)], number(superblock, EXTENSION_OFFSET, 8)
        if not superblock.startswith(SIGNATURE) or version > 3:
            return False
        if version < 2 or extension == UNDEFINED:
            return True
        return all(kind in HARMLESS for kind, _ in messages_of(read, extension))
    except Unsupported:
        return False
