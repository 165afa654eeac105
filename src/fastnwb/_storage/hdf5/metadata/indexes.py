"""Parse the structures by which HDF5 finds objects, attributes and chunks.

These are the superblock, B-trees, local and fractal heaps, and link and data layout messages, in
the terms of the HDF5 File Format Specification. Addresses and lengths must take 8 bytes.

Apart from `has_headers_in_place`, only guesses at what to prefetch rest on this module. So nothing
is checked but that it ends, and a damaged file may also raise `struct.error`, `LookupError` or
`ValueError`. Each function reads as much of its structure as HDF5 would, so that all is prefetched.
"""

from collections.abc import Iterator
from math import prod
from struct import Struct, iter_unpack, unpack_from
from typing import NamedTuple

from fastnwb._storage.hdf5.metadata import parsing
from fastnwb._storage.hdf5.metadata.parsing import ReadBytes, Unsupported, read_exactly

# The undefined address.
UNDEFINED = 2**64 - 1
# The format signature, with which the superblock starts.
SIGNATURE = b"\x89HDF\r\n\x1a\n"
# For each version of the superblock, where it has the root group's object header address.
ROOT_ADDRESS_OFFSETS = (64, 68, 36, 36)
# Where versions 2 and 3 have the superblock extension address. Earlier ones have none.
EXTENSION_OFFSET = 20
# The messages of a superblock extension that leave each header at its address. That of a metadata
# cache image is not among them: the image supersedes the headers that it holds.
SHARED_MESSAGE_TABLE, K_VALUES, FILE_SPACE_INFO = 15, 19, 23
HARMLESS = (parsing.NIL, parsing.CONTINUATION, SHARED_MESSAGE_TABLE, K_VALUES, FILE_SPACE_INFO)

# The entries that HDF5 by default makes room for in a version 1 B-tree node of a group, in one of
# chunks, and in a symbol table node.
GROUP_CHILDREN, CHUNK_CHILDREN, SYMBOLS = 32, 64, 8
# The layout classes of a data layout message.
COMPACT, CONTIGUOUS, CHUNKED = 0, 1, 2
# The flags of a link message. The first two bits give the width of "Length of Link Name".
NAME_WIDTH, HAS_CREATION_ORDER, HAS_LINK_TYPE, HAS_CHARACTER_SET = 3, 4, 8, 16
# The link types of a link message, and the cache type of a symbol table entry for a soft link.
HARD_LINK, SOFT_LINK, CACHED_SOFT_LINK = 0, 1, 2

# A symbol table entry: the link name offset, the object header address, the cache type, and the
# offset of a soft link's value. Both offsets are into the group's local heap.
_SYMBOL = Struct("<QQI4xI12x")


def uint(data: bytes, offset: int, size: int) -> int:
    """The unsigned little-endian integer of ``size`` bytes at ``offset``."""
    return int.from_bytes(data[offset : offset + size], "little")


def _read_signed(read: ReadBytes, address: int, size: int, signature: bytes) -> bytes:
    data = read(address, size)
    if not data.startswith(signature):
        raise Unsupported
    return data


def root_address(read: ReadBytes) -> int:
    """Read from the superblock the address of the root group's object header."""
    superblock = read(0, 96)  # all of version 0
    version = superblock[len(SIGNATURE)]
    # The size of offsets and the size of lengths.
    if not superblock.startswith(b"\x08\x08", 13 if version < 2 else 9):
        raise Unsupported
    return uint(superblock, ROOT_ADDRESS_OFFSETS[version], 8)


def has_headers_in_place(read: ReadBytes) -> bool:
    """Whether the object headers at their addresses are the ones that HDF5 goes by.

    They are not if the superblock extension has a metadata cache image. The file must have no user
    block. In case of doubt, the answer is False.
    """
    try:
        superblock = read_exactly(read, 0, EXTENSION_OFFSET + 8)
        version, extension = superblock[len(SIGNATURE)], uint(superblock, EXTENSION_OFFSET, 8)
        if not superblock.startswith(SIGNATURE) or version > 3:
            return False
        if version < 2 or extension == UNDEFINED:
            return True
        return all(kind in HARMLESS for kind, _ in parsing.messages_of(read, extension))
    except Unsupported:
        return False


class StoredLink(NamedTuple):
    """A link of a group, as the file stores it."""

    name: bytes
    # The address of a hard link, the path of a soft link, or None for any other kind.
    target: int | bytes | None


def parse_link(message: bytes) -> StoredLink:
    """Parse a link message."""
    flags = message[1]
    link_type, at = (message[2], 3) if flags & HAS_LINK_TYPE else (HARD_LINK, 2)
    at += (8 if flags & HAS_CREATION_ORDER else 0) + (1 if flags & HAS_CHARACTER_SET else 0)
    start = at + (1 << (flags & NAME_WIDTH))
    stop = start + uint(message, at, start - at)
    # The link information follows the name. A soft link's is a length of 2 bytes, and a path.
    path = message[stop + 2 :][: uint(message, stop, 2)] if link_type == SOFT_LINK else None
    target = uint(message, stop, 8) if link_type == HARD_LINK else path
    return StoredLink(message[start:stop], target)


def local_heap(read: ReadBytes, address: int) -> bytes:
    """Read the data segment of a local heap, which has the link names of an old-style group."""
    size, _, segment_address = unpack_from("<8xQQQ", _read_signed(read, address, 32, b"HEAP"))
    return read_exactly(read, segment_address, size)


def name_in(heap: bytes, offset: int) -> bytes:
    """The null-terminated string at an offset in the data segment of a local heap."""
    return heap[offset : heap.index(0, offset)]


def btree_v1_node(
    read: ReadBytes, address: int, key_format: str, capacity: int
) -> tuple[int, list[tuple[int, ...]]]:
    """Read a version 1 B-tree node that usually has room for ``capacity`` children.

    Returns the node level, which is 0 for a leaf, and a tuple for each child: the fields of the key
    before it, unpacked by ``key_format``, and its address.
    """
    entry = Struct(f"<{key_format}Q")
    # A node has a header of 24 bytes, its entries, and a last key without the 8 bytes of a child.
    node = _read_signed(read, address, 16 + (capacity + 1) * entry.size, b"TREE")
    level, count = unpack_from("<5xBH", node)
    node = node if count <= capacity else read(address, 16 + (count + 1) * entry.size)
    return level, list(entry.iter_unpack(node[24 : 24 + count * entry.size]))


def symbol_table_node(read: ReadBytes, address: int, heap: bytes) -> Iterator[StoredLink]:
    """Yield the links in a symbol table node. ``heap`` is the group's `local_heap`."""
    # Its header has 8 bytes, the last two of which are the number of symbols.
    node = _read_signed(read, address, 8 + SYMBOLS * _SYMBOL.size, b"SNOD")
    size = 8 + uint(node, 6, 2) * _SYMBOL.size
    node = node if size <= len(node) else read(address, size)
    for name, header_address, cache_type, path in _SYMBOL.iter_unpack(node[8:size]):
        target = name_in(heap, path) if cache_type == CACHED_SOFT_LINK else header_address
        yield StoredLink(name_in(heap, name), target)


def dense_storage(info: bytes, counter_bytes: int) -> tuple[int, list[int]]:
    """Parse a link info or attribute info message.

    Returns the address of the fractal heap, and those of the version 2 B-trees that index it: by
    name, and perhaps by creation order. There are no trees if the storage is compact.
    ``counter_bytes`` is the width of "Maximum Creation Index": 8 for links, 2 for attributes.
    """
    # The flags say whether creation order is tracked (1) and whether it is indexed (2).
    addresses = info[2 + counter_bytes if info[1] & 1 else 2 :][: 24 if info[1] & 2 else 16]
    heap, *trees = (address for (address,) in iter_unpack("<Q", addresses))
    return heap, [tree for tree in trees if tree != UNDEFINED]


class BTreeNode(NamedTuple):
    """A node of a version 2 B-tree, as its parent and the tree's header describe it."""

    address: int
    record_count: int
    # 0 for a leaf.
    depth: int
    # The bytes of each node of the tree, and of each record.
    size: int
    record_size: int


def btree_v2_root(read: ReadBytes, address: int) -> BTreeNode:
    """Read a version 2 B-tree header."""
    header = _read_signed(read, address, 38, b"BTHD")
    node_size, record_size, depth, root, record_count = unpack_from("<6xIHH2xQH", header)
    return BTreeNode(root, record_count, depth, node_size, record_size)


def btree_v2_node(read: ReadBytes, node: BTreeNode) -> tuple[list[bytes], list[BTreeNode]]:
    """Read the records and the children of a version 2 B-tree internal or leaf node."""
    address, count, depth, size, record_size = node
    if not record_size or depth > 16 or count * record_size > size:
        raise Unsupported
    # A node has 6 bytes before its records, then its child pointers, and a checksum of 4 bytes.
    data, end, room = read_exactly(read, address, size), 6 + count * record_size, size - 10
    records = [data[at : at + record_size] for at in range(6, end, record_size)]
    # A pointer has the child's address and its number of records. If the child is no leaf, it also
    # has the number in the whole subtree. Each number is just wide enough for the most it could be.
    most_in_subtree = room // record_size
    count_bytes, pointer_bytes = (most_in_subtree.bit_length() + 7) // 8, 0
    for level in range(depth):
        pointer_bytes = 8 + count_bytes + ((most_in_subtree.bit_length() + 7) // 8 if level else 0)
        most_in_node = (room - pointer_bytes) // (record_size + pointer_bytes)
        most_in_subtree = (most_in_node + 1) * most_in_subtree + most_in_node
    pointers = range(end, end + (count + 1) * pointer_bytes, pointer_bytes) if depth else ()
    children = [(uint(data, at, 8), uint(data, at + 8, count_bytes)) for at in pointers]
    return records, [BTreeNode(*child, depth - 1, size, record_size) for child in children]


def fractal_heap_object(read: ReadBytes, heap_address: int, heap_id: bytes) -> bytes:
    """Read a managed object from a fractal heap.

    The heap's blocks form a doubling table. Each row has ``width`` blocks. Those of the first two
    rows have the starting size, and those of each later row are twice as large as the last. Direct
    blocks hold objects. Larger blocks are indirect, and hold such a table again.
    """
    header = _read_signed(read, heap_address, 146, b"FRHP")
    # Table width, starting block size, maximum direct block size, maximum heap size (as the bits
    # of an offset), address of root block, and current number of rows in the root indirect block.
    width, start_size, max_direct, bits, block, root_rows = unpack_from("<110xHQQH2xQH", header)
    if heap_id[0] or not width * start_size:  # the first byte marks a tiny or a huge object
        raise Unsupported
    offset_bytes = (bits + 7) // 8
    offset, length = uint(heap_id, 1, offset_bytes), uint(heap_id, 1 + offset_bytes, 2)
    size, is_direct = start_size, root_rows == 0
    for _ in range(bits):
        if is_direct:
            return read_exactly(read, block, size)[offset : offset + length]
        row = (offset // (width * start_size)).bit_length()
        size = start_size << max(row - 1, 0)
        column, offset = divmod(offset - (width * size if row else 0), size)
        # An indirect block has 13 bytes and its own offset before the addresses of its children.
        block = uint(read(block + 13 + offset_bytes + 8 * (row * width + column), 8), 0, 8)
        is_direct = size <= max_direct
    raise Unsupported


class DataLayout(NamedTuple):
    """A data layout message, which says where the elements of a dataset are stored."""

    # COMPACT, CONTIGUOUS or CHUNKED.
    layout_class: int
    # Of contiguous data, or of the chunk index. UNDEFINED for compact or unwritten data.
    address: int
    # Of all the elements, or of one unfiltered chunk.
    nbytes: int
    chunk_shape: tuple[int, ...] = ()
    # Whether the chunk index is a version 1 B-tree, as in all but the latest file format.
    has_btree_v1: bool = False


def parse_data_layout(message: bytes) -> DataLayout:
    """Parse a data layout message of version 3 or later. Virtual storage is unsupported."""
    version, layout_class = message[:2]
    if version < 3 or layout_class > CHUNKED:
        raise Unsupported
    if layout_class == COMPACT:
        return DataLayout(COMPACT, UNDEFINED, uint(message, 2, 2))
    if layout_class == CONTIGUOUS:
        return DataLayout(CONTIGUOUS, *unpack_from("<2xQQ", message))
    if version == 3:  # the dimensionality, the address, and dimension sizes of 4 bytes
        rank, address, start, width = message[2], uint(message, 3, 8), 11, 4
    else:  # flags, the dimensionality, the width of a dimension size, and those sizes
        rank, width, start = message[3], message[4], 5
        at = start + rank * width
        # Then come the chunk indexing type, its information, and the address. These are the bytes
        # of information for a single chunk (1), which has some if it is filtered, an implicit
        # index, a fixed array, an extensible array, and a version 2 B-tree (5). The address of a
        # single chunk is that of its data.
        info_bytes = (0, 12 if message[2] & 2 else 0, 0, 1, 5, 6)[message[at]]
        address = uint(message, at + 1 + info_bytes, 8)
    *shape, itemsize = (uint(message, start + i * width, width) for i in range(rank))
    return DataLayout(CHUNKED, address, itemsize * prod(shape), tuple(shape), version == 3)
