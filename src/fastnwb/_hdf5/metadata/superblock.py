"""Whether the object headers in a file are the ones that HDF5 goes by."""

from fastnwb._hdf5.metadata.indexes import SIGNATURE, UNDEFINED, number
from fastnwb._hdf5.metadata.parsing import (
    CONTINUATION,
    NIL,
    ReadBytes,
    Unsupported,
    exactly,
    messages_of,
)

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
