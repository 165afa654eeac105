"""A file behind a URL: a file object for HDF5, and a source of byte ranges for data."""

import atexit
import io
import os
import threading
import weakref
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING
from uuid import uuid4

import h5py
import h5py.h5i as h5i

from fastnwb._common.errors import ClosedFileError
from fastnwb._common.gc_pause import collect_if_due, collection_paused
from fastnwb._common.identity import FileIdentity, RemoteVersion, Version
from fastnwb._common.settings import settings
from fastnwb._common.urls import display_name, is_dandi_name, without_signature
from fastnwb._engine.arrays.local_bytes import as_bytes
from fastnwb._engine.selection.axes import Array
from fastnwb._storage.remote.block_cache import BlockCache
from fastnwb._storage.remote.dandi_names import find_file
from fastnwb._storage.remote.disk_cache import DiskCache
from fastnwb._storage.remote.ranges import StartFetch, batches_of, fetch_ahead, fill

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

    from fastnwb._storage.remote.transport import Transport


# Those that were given to HDF5, which keeps each alive for as long as it has the file open.
_open_files: "weakref.WeakSet[RemoteFile]" = weakref.WeakSet()


def close_at_exit(remote: "RemoteFile") -> None:
    """Note that HDF5 has opened this file object."""
    _open_files.add(remote)


@atexit.register
def _close_open_files() -> None:
    """Close the HDF5 files that still read from a `RemoteFile`.

    HDF5 would close them once Python has ended, and crash as it calls the file object. Any
    dataset, group or attribute keeps its file open after the `h5py.File` is gone, so HDF5 is
    asked what is open. h5py does not tell a file's file object, so ours are known by their size.
    Names would not do: an external link opens the same file object under another name.
    """
    sizes = {remote.size for remote in _open_files}
    if not sizes:
        return
    for handle in h5py.h5f.get_obj_ids():
        with suppress(TypeError, ValueError):  # a datatype in no file, or an object just closed
            file = h5py.File(h5i.get_file_id(handle))
            if file.driver == "fileobj" and file.id.get_filesize() in sizes:
                file.close()


class NotHDF5Error(OSError):
    """The file could be fetched, but HDF5 cannot open it."""


class RemoteFile(io.RawIOBase):
    """A read-only file behind a URL.

    HDF5 reads it as a file object, and fastnwb's own readers as a `RemoteSource`. Small reads go
    through a `BlockCache`, with read-ahead. Large ones go around it.

    ``options`` are fsspec's storage options. With ``version``, any other version is refused.
    """

    def __init__(
        self, url: str, options: Mapping[str, object], version: Version | None = None
    ) -> None:
        self._url, self.name = url, display_name(url)
        self._costs = settings.costs
        # The caller may go on to change its options, for the next file.
        self._options = {name: copy_containers(value) for name, value in options.items()}
        self._position = 0
        self._faults = threading.local()
        # The bytes of `holding`, by their offset and size.
        self._held: dict[tuple[int, int], bytes] = {}
        self._disk: DiskCache | None = None
        self._blocks: BlockCache | None = None
        self._transport = _connect(url, self._options, version)
        self._pid = os.getpid()
        try:
            (first_bytes,) = self._fetch([0], [self._costs.read_ahead_bytes])
        except BaseException:
            self.close()
            raise
        found, validator = self._transport.version, self._transport.validator
        assert found is not None
        self.size = found.size
        # With a cycle, the blocks would outlast a file that h5py closes, until a full collection.
        fetch = partial(RemoteFile._fetch, weakref.proxy(self))
        self._blocks = BlockCache(fetch, self.size, first_bytes, self._costs)
        # Options can choose the file, and a size alone does not tell two versions apart.
        nonce = uuid4().hex if options or not (found.tag or validator) else ""
        self.identity = FileIdentity(url, tuple(found), nonce, self._options)
        if settings.cache_dir is not None and validator is not None:
            # The first bytes are never stored, so the hash cannot be used to guess a password.
            marks = [without_signature(url), _stable_form(self._options), self.size, validator]
            identity = [repr(marks).encode(), first_bytes]
            self._disk = DiskCache(settings.cache_dir, settings.cache_dir_bytes, identity)

    @property
    def blocks(self) -> BlockCache:
        if self._blocks is None:
            raise ClosedFileError(f"cannot read from {self.name}: the file is closed")
        return self._blocks

    def _fetch(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        with self._fetching() as start:
            return start(starts, stops)()

    @contextmanager
    def _fetching(self) -> Iterator[StartFetch]:
        """Give a function that starts to fetch ranges, from the disk cache or from the server."""
        if self.closed:
            raise ClosedFileError(f"cannot read from {self.name}: the file is closed")
        try:
            # A collection on fsspec's thread may free an h5py object, which takes h5py's lock.
            # HDF5 holds that while it waits for these bytes, so each would wait for the other.
            with collection_paused(), self._downloading() as start:
                yield start if self._disk is None else partial(self._disk.start, start)
        except OSError as error:
            self._faults.latest = error
            raise

    def _downloading(self) -> AbstractContextManager[StartFetch]:
        if self._pid != os.getpid():
            # After a fork the connections are the parent's. This reference keeps them open.
            self._parent_transport = self._transport
            self._transport = _connect(self._url, self._options, self.identity.version)
            self._pid = os.getpid()
        return self._transport.fetching()

    @contextmanager
    def reporting_faults(self) -> Iterator[None]:
        """Raise, when the block ends, the error of any download that failed in it on this thread.

        HDF5 and hdmf can turn a failed read into another error, or into a missing object.
        """
        self._faults.latest = None
        try:
            yield
        finally:
            if self._faults.latest is not None:
                raise self._faults.latest from None

    def open_hdf5(self) -> h5py.File:
        try:
            file = h5py.File(self, "r")
        except OSError as error:
            raise NotHDF5Error(f"cannot open {self.name} as an HDF5 file: {error}") from None
        close_at_exit(self)
        return file

    def peek(self, offset: int, size: int) -> bytes | None:
        return self.blocks.peek(offset, size)

    def prefetch(self, ranges: Iterable[tuple[int, int]], guess: bool, most_bytes: int) -> int:
        return self.blocks.prefetch(ranges, guess, most_bytes)

    def read_bytes(self, offset: int, size: int) -> bytes:
        data = self.blocks.peek(offset, size)
        if data is not None:
            return data
        buffer = bytearray(min(size, self.size - offset))
        self.blocks.read_into(memoryview(buffer), [offset], [len(buffer)], guess=True)
        return bytes(buffer)

    def read_into(self, out: Array, offset: int) -> None:
        self.read_ranges(out, [offset], [out.nbytes])

    def read_ranges(self, out: Array, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        """Fill a C-contiguous array with byte ranges, end to end."""
        self._read_ranges(as_bytes(out), offsets, sizes)

    def _read_ranges(self, out: memoryview, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        self._check_within_file(offsets, sizes)
        if self._suits_block_cache(sizes):
            guess = len(sizes) == 1 and self.blocks.is_worth_guessing(offsets[0], sizes[0])
            self.blocks.read_into(out, offsets, sizes, guess)
        else:
            with closing(self.stream(offsets, sizes, 0)) as pieces:
                fill(out, pieces)

    def _check_within_file(self, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        if max(map(int.__add__, offsets, sizes)) > self.size:
            raise OSError(f"cannot read {self.name}: the file is truncated")

    def _suits_block_cache(self, sizes: Sequence[int]) -> bool:
        """Whether a read is small, and the user does not limit what is fetched along with it."""
        nbytes = sum(sizes) + len(sizes) * self._costs.block_bytes
        return nbytes <= self._costs.step_bytes and settings.max_gap_bytes is None

    def stream(
        self, offsets: Sequence[int], sizes: Sequence[int], ahead_bytes: int
    ) -> Generator[memoryview]:
        """Yield the ranges in turn, each in one or more pieces, while later ones are fetched.

        ``ahead_bytes`` raises the limit on what is requested and not yet taken. Closing the
        generator cancels those requests.
        """
        costs = self._costs
        self._check_within_file(offsets, sizes)
        if self._suits_block_cache(sizes):
            buffer = memoryview(bytearray(sum(sizes)))
            self._read_ranges(buffer, offsets, sizes)
            bounds = pairwise(accumulate(sizes, initial=0))
            yield from (buffer[start:stop] for start, stop in bounds if start < stop)
            return
        # The plan has already taken in the gaps that pay; these are headers between chunks.
        gap_bytes = costs.block_bytes if settings.max_gap_bytes is None else 0
        batch_bytes = costs.step_bytes if self._transport.confirms_batches else costs.request_bytes
        batches = batches_of(offsets, sizes, gap_bytes, batch_bytes)
        with self._fetching() as start:
            for pieces in fetch_ahead(start, batches, max(ahead_bytes, costs.fetch_ahead_bytes)):
                yield from pieces
                collect_if_due()

    @contextmanager
    def holding(self, offset: int, data: bytes) -> Iterator[None]:
        """Within the block, answer HDF5's read of exactly these bytes without a request."""
        self._held[offset, len(data)] = data
        try:
            yield
        finally:
            self._held.pop((offset, len(data)), None)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        """Read from the current position, as a file object does. HDF5 calls this."""
        position = self._position
        view = memoryview(buffer).cast("B")[: max(0, self.size - position)]
        held = self._held.get((position, len(view)))
        if held is not None:
            view[:] = held
        # Most metadata takes less than a block, and has read-ahead wherever it lies.
        elif len(view) > self._costs.block_bytes and self.peek(position, len(view)) is None:
            self._read_ranges(view, [position], [len(view)])
        else:
            view[:] = self.read_bytes(position, len(view))
        self._position += len(view)
        return len(view)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def release(self) -> None:
        """Note that an IO has closed its handle of the file, which was the only one."""
        self.close()

    def close(self) -> None:
        # This also runs when an object whose `_connect` failed is collected.
        if not self.closed and getattr(self, "_pid", None) == os.getpid():
            self._transport.close()
        self._blocks = None
        super().close()

    def __repr__(self) -> str:
        # h5py takes this for the name of the file.
        return self.name


def _connect(url: str, options: Mapping[str, object], version: Version | None) -> "Transport":
    """Make the transport for a URL. A chain such as "blockcache::https://" is left to fsspec."""
    if is_dandi_name(url):  # looked up here, so that no identity or pickle holds the login
        asset = find_file(url, options)
        transport = _connect(asset.url, asset.options, version)
        transport.name = display_name(url)
        return transport
    scheme = url.partition("://")[0].lower()
    known = None if version is None else RemoteVersion._make(version)
    try:
        if scheme in ("http", "https"):
            from fastnwb._storage.remote.http import HTTPTransport

            return HTTPTransport(url, options, known)
        from fastnwb._storage.remote.file_systems import FileSystemTransport, uses_s3fs
    except ImportError as error:
        raise missing_extra(error) from None
    if scheme in ("s3", "s3a") and uses_s3fs(scheme):
        from fastnwb._storage.remote.s3 import S3Transport

        return S3Transport(url, options, known)
    return FileSystemTransport(url, options, known)


def missing_extra(error: ImportError) -> ImportError:
    return ImportError(
        f"opening a URL needs the extra fastnwb[remote] ({error}); "
        "install that, or run: pip install fsspec aiohttp"
    )


def _stable_form(value: object) -> object:
    """Reduce an option to what has the same `repr` in another process."""
    if isinstance(value, Mapping):
        return sorted((str(name), repr(_stable_form(item))) for name, item in value.items())
    if isinstance(value, (list, tuple)):
        return [*map(_stable_form, value)]
    return value if isinstance(value, (str, bytes, int, float)) else type(value).__name__


def copy_containers(value: object) -> object:
    """Copy nested dicts and lists, but not the sessions and open files that they may hold."""
    if type(value) is dict:
        return {name: copy_containers(item) for name, item in value.items()}
    return [*map(copy_containers, value)] if type(value) is list else value
