"""A remote file: a file object for HDF5's metadata, and a source of byte ranges for data."""

import io
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import h5py
import numpy as np

from fastnwb._arrays.local_bytes import as_bytes
from fastnwb._errors import ClosedFileError
from fastnwb._gc_pause import collection_paused
from fastnwb._identity import FileIdentity, Version
from fastnwb._remote.fetching import fetch_into
from fastnwb._selection.axes import Array
from fastnwb._settings import settings
from fastnwb._urls import display_name

if TYPE_CHECKING:
    from fastnwb._remote.transport import Transport


class RemoteFile(io.RawIOBase):
    """Small reads go through a cache of blocks, with read-ahead. Large ones go around it."""

    _transport: "Transport"

    def __init__(
        self, url: str, options: Mapping[str, object], version: Version | None = None
    ) -> None:
        self.url, self.name, self._costs = url, display_name(url), settings.costs
        # The caller may go on to change its own, for the next file.
        self.options = {name: _copied(value) for name, value in options.items()}
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._position = 0
        first_bytes = self._costs.read_ahead_bytes
        # The block at which read-ahead ended, and its length in bytes.
        self._ahead = first_bytes // self._costs.block_bytes, first_bytes
        self._faults = threading.local()
        self._connect(version)
        try:
            self._keep(0, self._fetch([0], [first_bytes])[0])
        except BaseException:
            self.close()
            raise
        self.size, version = self._transport.size, self._transport.version or ()
        # Options can choose the file, and a size alone does not tell two versions apart.
        ambiguous = bool(options) or all(mark is None for mark in version[1:])
        self.identity = FileIdentity(url, version, uuid4().hex if ambiguous else "", self.options)

    def _connect(self, version: Version | None) -> None:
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
            self._connect(self.identity.version)
        try:
            # A collection on fsspec's thread may free an h5py object, which takes h5py's lock.
            # HDF5 holds that while it waits for these bytes, so each would wait for the other.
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

    def _keep(self, first_block: int, data: bytes | memoryview) -> dict[int, bytes]:
        size = self._costs.block_bytes
        starts = range(0, len(data), size)
        blocks = {first_block + i: bytes(data[s : s + size]) for i, s in enumerate(starts)}
        self._blocks.update(blocks)
        with suppress(KeyError):  # another thread got there first
            while len(self._blocks) * size > self._costs.block_cache_bytes:
                self._blocks.popitem(last=False)
        return blocks

    def _through_cache(
        self, buffer: memoryview, offsets: Sequence[int], sizes: Sequence[int], ahead: bool
    ) -> None:
        unit = self._costs.block_bytes
        ranges = list(zip(offsets, sizes, strict=True))
        spans = [range(offset // unit, (offset + size - 1) // unit + 1) for offset, size in ranges]
        blocks = {i: self._blocks.get(i, b"") for span in spans for i in span}
        missing = sorted(i for i, block in blocks.items() if not block)
        if missing:
            if ahead:
                missing = sorted({*missing, *self._blocks_around(missing[0], missing[-1] + 1)})
            lengths = [min(unit, self.size - i * unit) for i in missing]
            fetched = np.empty(sum(lengths), np.uint8).data
            gap_bytes = self._costs.stream_gap_bytes if ahead else 0
            fetch_into(self._fetch, fetched, [i * unit for i in missing], lengths, gap_bytes)
            for n, i in enumerate(missing):
                blocks.update(self._keep(i, fetched[n * unit : (n + 1) * unit]))
        done = 0
        for (offset, size), span in zip(ranges, spans, strict=True):
            data = blocks[span[0]] if len(span) == 1 else b"".join([blocks[i] for i in span])
            buffer[done : done + size] = memoryview(data)[offset % unit : offset % unit + size]
            done += size

    def _blocks_around(self, first: int, stop: int) -> list[int]:
        """Read-ahead doubles while reads are sequential."""
        costs, unit = self._costs, self._costs.block_bytes
        ended_at, nbytes = self._ahead
        sequential = 0 <= (first - ended_at) * unit <= costs.stream_gap_bytes
        nbytes = min(2 * nbytes, costs.step_bytes) if sequential else costs.read_ahead_bytes
        end = max(stop, min(first + nbytes // unit, -(-self.size // unit)))
        self._ahead = end, nbytes
        start = first if sequential else max(0, first - costs.read_behind_bytes // unit)
        return [i for i in range(start, end) if i not in self._blocks]

    def read_bytes(self, offset: int, size: int) -> bytes:
        buffer = bytearray(max(0, min(size, self.size - offset)))
        if buffer:
            self._through_cache(memoryview(buffer), [offset], [len(buffer)], ahead=True)
        return bytes(buffer)

    def read_into(self, block: Array, offset: int) -> None:
        self.read_ranges(block, [offset], [block.nbytes])

    def read_ranges(self, block: Array, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        if max(map(int.__add__, offsets, sizes)) > self.size:
            raise OSError(f"cannot read {self.name}: the file is truncated")
        costs, buffer, gap_bytes = self._costs, as_bytes(block), settings.max_gap_bytes
        if gap_bytes is None and len(buffer) + len(sizes) * costs.block_bytes <= costs.step_bytes:
            self._through_cache(buffer, offsets, sizes, ahead=len(sizes) == 1)
        else:
            # The plan has already taken in the gaps that pay; these are headers between chunks.
            gap_bytes = costs.block_bytes if gap_bytes is None else 0
            fetch_into(self._fetch, buffer, offsets, sizes, gap_bytes)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self.size - self._position)]
        most = self._costs.step_bytes
        if len(view) > most:
            for start in range(0, len(view), 2 * most):
                part = view[start : start + 2 * most]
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
        if not self.closed and getattr(self, "_process", None) == os.getpid():
            self._transport.close()
        self._blocks.clear()
        super().close()

    def __repr__(self) -> str:
        # h5py takes this for the name of the file.
        return self.name


def _copied(value: object) -> object:
    """Options may hold sessions and open files, which must not be copied."""
    if type(value) is dict:
        return {name: _copied(item) for name, item in value.items()}
    return [*map(_copied, value)] if type(value) is list else value
