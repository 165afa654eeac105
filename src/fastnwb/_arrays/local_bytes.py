"""Read the bytes of a local file, by offset or through short-lived memory maps."""

import mmap
import os
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import perf_counter

import numpy as np

from fastnwb._arrays.read_errors import TruncatedError
from fastnwb._selection.axes import Array

# A map that holds a huge page whole takes one fault for it, in place of up to 32.
HUGE_PAGE_BYTES = 2 * 2**20
# A check for truncation is trusted for this long, in which a loop makes about a dozen reads.
CHECK_LASTS_SECONDS = 100e-6
# Bytes that must be copied are read in pieces of this size, which stay in the processor's cache.
COPIED_PIECE_BYTES = 256 * 2**10


class LocalBytes:
    """A `ByteSource` over a descriptor that belongs to the format's library.

    The system reuses the descriptor's number once the library closes the file. So after each read
    the caller must check that the file is still open, and otherwise throw the bytes away.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.refresh()
        self.mappable = self._can_map()

    def refresh(self) -> None:
        """Take the file's size anew."""
        self.size = os.fstat(self.descriptor).st_size
        self._next_check_time = 0.0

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
                raise TruncatedError
            buffer = buffer[nbytes:]
            offset += nbytes

    def _read_some(self, buffer: memoryview, offset: int) -> int:
        return os.preadv(self.descriptor, (buffer,), offset)

    def check_not_truncated(self) -> None:
        """Raise if the file has become shorter, since HDF5 would read zeros beyond its end."""
        now = perf_counter()
        if now > self._next_check_time:
            if not self.read_bytes(self.size - 1, 1):
                raise TruncatedError
            self._next_check_time = now + CHECK_LASTS_SECONDS

    def with_map(self, start: int, stop: int, use: Callable[[mmap.mmap, int], None]) -> None:
        """Call ``use`` with a map that includes these bytes, and the offset at which it starts.

        Views must be made with ``np.frombuffer``, which keeps the map open under them.
        """
        # Widen the map to whole huge pages, but not beyond the end of the file.
        start -= start % HUGE_PAGE_BYTES
        stop = max(stop, min(stop + -stop % HUGE_PAGE_BYTES, self.size))
        pages = self._map(start, stop)
        try:
            use(pages, start)
        except BaseException as error:
            # A traceback would keep the views, and with them the map and the file's lock.
            traceback.clear_frames(error.__traceback__)
            with suppress(BufferError):
                pages.close()
            raise
        pages.close()

    def _map(self, start: int, stop: int) -> mmap.mmap:
        try:
            # Python checks the size of the file. Touching a page past its end kills the process.
            return mmap.mmap(self.descriptor, stop - start, access=mmap.ACCESS_READ, offset=start)
        except ValueError:
            raise TruncatedError from None

    def _can_map(self) -> bool:
        """Whether the file can be mapped. On some network and user-space file systems it cannot."""
        try:
            self._map(0, 1).close()
        except (OSError, TruncatedError):
            return False
        return True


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
