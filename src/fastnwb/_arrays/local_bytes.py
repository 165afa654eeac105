"""The bytes of a local file, by offset and through short-lived memory maps."""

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
# A check for truncation holds this long: a moment, but one in which a loop makes a dozen reads.
CHECK_LASTS_SECONDS = 100e-6


class LocalBytes:
    """A `ByteSource` over a descriptor that belongs to the format's library.

    The number is reused once the library closes the file. So whoever reads must see afterwards
    that the file is still open, and otherwise throw the bytes away.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.size = os.fstat(descriptor).st_size
        self.mappable = _can_map(descriptor)
        self._whole_until = 0.0

    def read_bytes(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, offset)

    def read_into(self, block: Array, offset: int) -> None:
        if os.preadv(self.descriptor, (block,), offset) != block.nbytes:  # type: ignore[arg-type]
            self._read_fully(as_bytes(block), offset)

    def read_ranges(self, block: Array, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        preadv, descriptor, buffer, start = os.preadv, self.descriptor, as_bytes(block), 0
        for offset, size in zip(offsets, sizes, strict=True):
            stop = start + size
            if preadv(descriptor, (buffer[start:stop],), offset) != size:
                self._read_fully(buffer[start:stop], offset)
            start = stop

    def _read_fully(self, buffer: memoryview, offset: int) -> None:
        """A network file system may return less than was asked for, and the rest next time."""
        while len(buffer):
            got = os.preadv(self.descriptor, (buffer,), offset)
            if not got:
                raise TruncatedError
            buffer, offset = buffer[got:], offset + got

    def check_not_truncated(self) -> None:
        """HDF5 reads zeros from beyond the end of a file, so make sure that the end is there."""
        now = perf_counter()
        if now > self._whole_until:
            if not os.pread(self.descriptor, 1, self.size - 1):
                raise TruncatedError
            self._whole_until = now + CHECK_LASTS_SECONDS

    def with_map(self, start: int, stop: int, use: Callable[[mmap.mmap, int], None]) -> None:
        """Call ``use`` with a map that includes these bytes, and the offset at which it starts.

        Views must be made with ``np.frombuffer``, which keeps the map open under them.
        """
        start -= start % HUGE_PAGE_BYTES
        stop = max(stop, min(stop + -stop % HUGE_PAGE_BYTES, self.size))
        try:
            # Python checks the size of the file. Touching a page past its end kills the process.
            pages = mmap.mmap(self.descriptor, stop - start, access=mmap.ACCESS_READ, offset=start)
        except ValueError:
            raise TruncatedError from None
        try:
            use(pages, start)
        except BaseException as error:
            # A traceback would keep the views, and with them the map and the file's lock.
            traceback.clear_frames(error.__traceback__)
            with suppress(BufferError):
                pages.close()
            raise
        pages.close()


def _can_map(descriptor: int) -> bool:
    """Some network and user-space file systems cannot."""
    try:
        mmap.mmap(descriptor, 1, access=mmap.ACCESS_READ).close()
    except (OSError, ValueError):
        return False
    return True


def as_bytes(array: Array) -> memoryview:
    """Also for dtypes that the buffer protocol cannot describe."""
    return array.reshape(-1).view(np.uint8).data
