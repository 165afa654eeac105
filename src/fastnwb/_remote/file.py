"""A remote file: a file object for HDF5's metadata, and a source of byte ranges for data."""

import io
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import h5py
import numpy as np

from fastnwb._errors import ClosedFileError
from fastnwb._planning.planner import STREAM_GAP_BYTES
from fastnwb._remote.collection import collection_paused
from fastnwb._remote.fetching import fetch_into
from fastnwb._settings import settings
from fastnwb._urls import display_name

# Small, so that scattered rows bring little else with them.
BLOCK_BYTES = 8 * 2**10
# Holds the metadata of a large file, and the small columns that lie among it.
BLOCK_CACHE_BYTES = 64 * 2**20
# Metadata comes in clusters; this much more takes less time than one further round trip.
READ_AHEAD_BYTES = 256 * 2**10
# HDF5 often comes to the middle of a cluster first.
READ_BEHIND_BYTES = 192 * 2**10
# Read-ahead doubles up to this while reads are sequential. Larger reads are not kept.
MAX_CACHED_READ_BYTES = 8 * 2**20


class RemoteFile(io.RawIOBase):
    _transport: Any = None

    def __init__(self, url: str, options: dict[str, Any], version: Any = None) -> None:
        self.url, self.options, self.name = url, options, display_name(url)
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._position = 0
        # The block at which read-ahead ended, and its length in bytes.
        self._ahead = READ_AHEAD_BYTES // BLOCK_BYTES, READ_AHEAD_BYTES
        self._faults = threading.local()
        self._connect(version)
        try:
            self._keep(0, self._fetch([0], [READ_AHEAD_BYTES])[0])
        except BaseException:
            self.close()
            raise
        self.size: int = self._transport.size
        self.version = self._transport.version

    def _connect(self, version: Any) -> None:
        try:
            if self.url.lower().startswith(("http://", "https://")):
                from fastnwb._remote.http import HTTPTransport as Kind
            else:
                from fastnwb._remote.transport import Transport as Kind  # type: ignore[assignment]
        except ImportError as error:
            raise ImportError(
                f"opening a URL needs the extra fastnwb[remote] ({error}); "
                "install that, or run: pip install fsspec aiohttp"
            ) from None
        self._transport, self._process = Kind(self.url, self.options, version), os.getpid()

    def _fetch(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        if self.closed:
            raise ClosedFileError(f"cannot read from {self.name}: the file is closed")
        if self._process != os.getpid():
            # The connections are the parent's, so they are kept from being closed here.
            self._inherited = self._transport
            self._connect(self.version)
        try:
            with collection_paused():
                return self._transport.fetch(starts, stops)
        except OSError as error:
            self._faults.latest = error
            raise

    @contextmanager
    def reporting_faults(self) -> Iterator[None]:
        """HDF5 and hdmf can turn a failed read into another error, or into a missing object."""
        self._faults.latest = None
        try:
            yield
        finally:
            if self._faults.latest is not None:
                raise self._faults.latest from None

    def open_hdf5(self) -> h5py.File:
        try:
            return h5py.File(self, "r")
        except OSError as error:
            raise OSError(f"cannot open {self.name} as an HDF5 file: {error}") from None

    def _keep(self, first_block: int, data: Any) -> dict[int, bytes]:
        starts = range(0, len(data), BLOCK_BYTES)
        blocks = {first_block + i: bytes(data[s : s + BLOCK_BYTES]) for i, s in enumerate(starts)}
        self._blocks.update(blocks)
        with suppress(KeyError):  # another thread got there first
            while len(self._blocks) * BLOCK_BYTES > BLOCK_CACHE_BYTES:
                self._blocks.popitem(last=False)
        return blocks

    def _through_cache(
        self, buffer: memoryview, offsets: Sequence[int], sizes: Sequence[int], ahead: bool
    ) -> None:
        spans = [_blocks_of(offset, size) for offset, size in zip(offsets, sizes, strict=True)]
        blocks: dict[int, Any] = {i: self._blocks.get(i) for span in spans for i in span}
        missing = sorted(i for i, block in blocks.items() if block is None)
        if missing:
            if ahead:
                missing = sorted({*missing, *self._blocks_around(missing[0], missing[-1] + 1)})
            lengths = [min(BLOCK_BYTES, self.size - i * BLOCK_BYTES) for i in missing]
            fetched = np.empty(sum(lengths), np.uint8).data
            starts = [i * BLOCK_BYTES for i in missing]
            fetch_into(self._fetch, fetched, starts, lengths, STREAM_GAP_BYTES if ahead else 0)
            for n, i in enumerate(missing):
                blocks.update(self._keep(i, fetched[n * BLOCK_BYTES : (n + 1) * BLOCK_BYTES]))
        done = 0
        for offset, size, span in zip(offsets, sizes, spans, strict=True):
            data = blocks[span[0]] if len(span) == 1 else b"".join([blocks[i] for i in span])
            skip = offset % BLOCK_BYTES
            buffer[done : done + size] = memoryview(data)[skip : skip + size]
            done += size

    def _blocks_around(self, first: int, stop: int) -> list[int]:
        ended_at, nbytes = self._ahead
        sequential = 0 <= (first - ended_at) * BLOCK_BYTES <= STREAM_GAP_BYTES
        nbytes = min(2 * nbytes, MAX_CACHED_READ_BYTES) if sequential else READ_AHEAD_BYTES
        end = max(stop, min(first + nbytes // BLOCK_BYTES, -(-self.size // BLOCK_BYTES)))
        self._ahead = end, nbytes
        start = first if sequential else max(0, first - READ_BEHIND_BYTES // BLOCK_BYTES)
        return [i for i in range(start, end) if i not in self._blocks]

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.read_ranges(buffer, [offset], [len(buffer)])

    def read_ranges(self, buffer: memoryview, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        if max(map(int.__add__, offsets, sizes)) > self.size:
            raise OSError(f"cannot read {self.name}: the file is truncated")
        gap_bytes = settings.max_gap_bytes
        if gap_bytes is None and len(buffer) + len(sizes) * BLOCK_BYTES <= MAX_CACHED_READ_BYTES:
            self._through_cache(buffer, offsets, sizes, ahead=len(sizes) == 1)
        else:
            # The plan has already taken in the gaps that pay; these are headers between chunks.
            gap_bytes = BLOCK_BYTES if gap_bytes is None else 0
            fetch_into(self._fetch, buffer, offsets, sizes, gap_bytes)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self.size - self._position)]
        if len(view) > MAX_CACHED_READ_BYTES:
            for start in range(0, len(view), 2 * MAX_CACHED_READ_BYTES):
                part = view[start : start + 2 * MAX_CACHED_READ_BYTES]
                fetch_into(self._fetch, part, [self._position + start], [len(part)], 0)
        elif len(view):
            self._through_cache(view, [self._position], [len(view)], ahead=True)
        self._position += len(view)
        return len(view)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if not self.closed and self._transport is not None and self._process == os.getpid():
            self._transport.close()
        self._blocks.clear()
        super().close()

    def __repr__(self) -> str:
        # h5py takes this for the name of the file.
        return self.name


def _blocks_of(offset: int, size: int) -> range:
    return range(offset // BLOCK_BYTES, (offset + size - 1) // BLOCK_BYTES + 1)
