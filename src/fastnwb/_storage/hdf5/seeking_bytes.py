"""Read the bytes of a local file on Windows, which has no call that reads at an offset.

There HDF5 seeks and then reads, and skips the seek if it left the file's position in the right
place. Any read through its descriptor moves that position. So fastnwb takes turns with HDF5: it
holds h5py's lock, and puts the position back before letting go.

A descriptor of fastnwb's own would need no turns. But it would outlive a file that is closed
through h5py, and Windows would then refuse to delete or replace that file.
"""

import io
import os
from collections.abc import Callable, Sequence
from copy import copy
from typing import TypeAlias, TypeVar

from h5py import h5d, h5f, h5g

from fastnwb._common.identity import local_version
from fastnwb._engine.arrays.local_bytes import LocalBytes, as_bytes
from fastnwb._engine.selection.axes import Array
from fastnwb._storage.hdf5.h5py_private import lock

Handle: TypeAlias = h5f.FileID | h5g.GroupID | h5d.DatasetID
Result = TypeVar("Result")

# A loop over rows reads this far ahead, as HDF5 does, since a turn takes four calls of the system.
READ_AHEAD_BYTES = 64 * 2**10
# Only reads this small and this close together take enough from it to make up for the copy.
SMALL_BYTES = READ_AHEAD_BYTES // 8


class SeekingBytes(LocalBytes):
    """`LocalBytes` that seek to each offset, for as long as ``handle`` is valid.

    ``handle`` is that of the file or of an object in it. Once it is closed, the descriptor's number
    may belong to any other file, whose position must not be touched.
    """

    def __init__(self, descriptor: int, handle: Handle) -> None:
        self._handle: Handle | None = handle
        self._file = io.FileIO(descriptor, closefd=False)
        super().__init__(descriptor)
        # The offset of the latest small read, and the bytes from there on if it read ahead.
        self._ahead = 0, b""

    def bound_to(self, handle: Handle | None) -> "SeekingBytes":
        """Return the same bytes for another handle. With None they keep nothing open."""
        other = copy(self)
        other._handle = handle
        return other

    def read_bytes(self, offset: int, size: int) -> bytes:
        return self._take_turn(self._read_bytes, offset, size)

    def read_into(self, out: Array, offset: int) -> None:
        """Read a few rows. Once such reads follow closely on one another, they read ahead."""
        buffer = as_bytes(out)
        start, ahead = self._ahead
        if not start <= offset <= start + len(ahead) - len(buffer):
            is_close = start < offset < start + len(ahead) + SMALL_BYTES
            is_loop = is_close and len(buffer) <= SMALL_BYTES
            start, ahead = offset, self.read_bytes(offset, READ_AHEAD_BYTES) if is_loop else b""
            self._ahead = start, ahead
            if len(ahead) < len(buffer):
                self._take_turn(self._read_fully, buffer, offset)
                return
        buffer[:] = ahead[offset - start : offset - start + len(buffer)]

    def read_ranges(self, out: Array, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        self._take_turn(self._read_each, as_bytes(out), offsets, sizes)

    def _take_turn(self, use: Callable[..., Result], *arguments: object) -> Result:
        """Call a function that moves the file's position, without HDF5 ever seeing it moved."""
        with lock:
            if self._handle is None or not self._handle.valid:
                raise ValueError("the file is closed")
            position = self._file.tell()
            try:
                return use(*arguments)
            finally:
                self._file.seek(position)

    def _read_bytes(self, offset: int, size: int) -> bytes:
        # A damaged file may have any address, and Windows cannot seek to the highest.
        if offset >= self.size:
            return b""
        self._file.seek(offset)
        return self._file.read(size)

    def _read_some(self, buffer: memoryview, offset: int) -> int:
        self._file.seek(offset)
        return self._file.readinto(buffer)


def is_descriptor_of(descriptor: int, path: str) -> bool:
    """Whether a number that HDF5 calls the descriptor of a file also means that file to Python.

    On Windows each C runtime numbers its descriptors for itself, and HDF5 may be built with another
    than Python's. The path can be trusted, since a file that is open there cannot be replaced.
    """
    try:
        # Python opens no file as inheritable, so this rules out its own opening of the same one.
        if not os.get_inheritable(descriptor):
            return False
        with open(path, "rb", buffering=0) as file:
            # Some network drives give all files one index, so the versions are compared too.
            is_same_version = local_version(descriptor) == local_version(file.fileno())
            return is_same_version and os.path.sameopenfile(descriptor, file.fileno())
    except OSError:
        return False
