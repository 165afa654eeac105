"""Read the bytes of a local file by offset, and notice if the file is cut or overwritten."""

import os
import re
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from fastnwb._common.identity import local_version
from fastnwb._engine.arrays.read_errors import UnreadableError
from fastnwb._engine.selection.axes import Array

# A check of the file is trusted for this long, in which a loop makes about a dozen reads.
CHECK_LASTS_SECONDS = 100e-6
# This much of the start of a file is remembered. Most NWB files have some object ids there.
HEAD_BYTES = 16 * 2**10
# Bytes that must be copied are read in pieces of this size, which stay in the processor's cache.
COPIED_PIECE_BYTES = 256 * 2**10

OBJECT_ID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
TRUNCATED = "the file is truncated"
OVERWRITTEN = "the file was overwritten or changed after it was opened; close and open it again"


class LocalBytes:
    """A `ByteSource` over a descriptor that belongs to the format's library.

    The system reuses the descriptor's number once the library closes the file. So after each read
    the caller must check that the file is still open, and otherwise throw the bytes away.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.refresh()

    def refresh(self) -> None:
        """Accept the file as it is now."""
        self._version = local_version(self.descriptor)
        self.size = self._version[0]
        self._head = self.read_bytes(0, HEAD_BYTES)
        self.next_check_time = 0.0

    def read_bytes(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, offset)

    def read_into(self, out: Array, offset: int) -> None:
        if os.preadv(self.descriptor, (out,), offset) != out.nbytes:  # type: ignore[arg-type]
            self._read_fully(as_bytes(out), offset)

    def read_ranges(self, out: Array, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        preadv, descriptor = os.preadv, self.descriptor  # looked up once, for a hot loop
        buffer = as_bytes(out)
        start = 0
        for offset, size in zip(offsets, sizes, strict=True):
            stop = start + size
            if preadv(descriptor, (buffer[start:stop],), offset) != size:
                self._read_fully(buffer[start:stop], offset)
            start = stop

    def _read_each(self, buffer: memoryview, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        """`read_ranges` for the subclasses, which have no ``preadv``."""
        start = 0
        for offset, size in zip(offsets, sizes, strict=True):
            self._read_fully(buffer[start : start + size], offset)
            start += size

    def _read_fully(self, buffer: memoryview, offset: int) -> None:
        """Fill the buffer with as many calls as it takes, as on a network file system."""
        while len(buffer):
            nbytes = self._read_some(buffer, offset)
            if not nbytes:
                raise UnreadableError(TRUNCATED)
            buffer = buffer[nbytes:]
            offset += nbytes

    def _read_some(self, buffer: memoryview, offset: int) -> int:
        return os.preadv(self.descriptor, (buffer,), offset)

    def check_same_file(self) -> None:
        """Raise if the file was cut or overwritten. HDF5 would give zeros, or the new bytes."""
        if (now := perf_counter()) > self.next_check_time:
            version = local_version(self.descriptor)
            if version[0] < self.size:
                raise UnreadableError(TRUNCATED)
            if version != self._version and not self._has_same_head():
                raise UnreadableError(OVERWRITTEN)
            self._version, self.next_check_time = version, now + CHECK_LASTS_SECONDS

    def _has_same_head(self) -> bool:
        """Whether a file with a new version is known to have been only touched or appended to.

        Appending leaves the random ids of NWB's objects in place, and another file has other ids.
        """
        head = self.read_bytes(0, HEAD_BYTES)
        ids = list(OBJECT_ID.finditer(self._head))
        if not ids:
            return head == self._head
        return all(head.startswith(found[0], found.start()) for found in ids)


class CopiedBytes(LocalBytes):
    """`LocalBytes` for a Python that has ``pread`` and no ``preadv``, as if built for macOS 10."""

    def read_into(self, out: Array, offset: int) -> None:
        self._read_fully(as_bytes(out), offset)

    def read_ranges(self, out: Array, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        self._read_each(as_bytes(out), offsets, sizes)

    def _read_some(self, buffer: memoryview, offset: int) -> int:
        piece = self.read_bytes(offset, min(len(buffer), COPIED_PIECE_BYTES))
        buffer[: len(piece)] = piece
        return len(piece)


def as_bytes(array: Array) -> memoryview:
    """View a C-contiguous array as bytes, even if the buffer protocol cannot describe its dtype."""
    return array.reshape(-1).view(np.uint8).data
