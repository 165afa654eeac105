"""Byte ranges from any fsspec file system."""

import asyncio
import errno
import io
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import IO, Any, TypeVar

import fsspec
from fsspec.caching import MMapCache
from fsspec.implementations.cached import CachingFileSystem

from fastnwb._common.identity import RemoteVersion
from fastnwb._common.urls import redact
from fastnwb._storage.remote import replies
from fastnwb._storage.remote.retrying import (
    BusyError,
    Slots,
    StalledError,
    TransientError,
    retrying,
)
from fastnwb._storage.remote.transport import Transport

# The keys of `info` by which file systems tell versions of a file apart.
VERSION_KEYS = ("ETag", "etag", "generation", "VersionId", "LastModified", "mtime")

Result = TypeVar("Result")


class FileSystemTransport(Transport):
    """The connection to a file in an fsspec file system.

    An asynchronous file system gets the requests of a batch together. Any other is read through
    one open file, a range at a time. The bytes come without a version, so that is looked up before
    the first batch and after each.
    """

    confirms_batches = True

    def __init__(self, url: str, options: Mapping[str, Any], version: RemoteVersion | None) -> None:
        super().__init__(url, version)
        self._system, self._path = fsspec.core.url_to_fs(url, **options)
        # A caching file system answers from its own copy, whatever has become of the original.
        self._is_cache = isinstance(self._system, CachingFileSystem)
        self._file: IO[bytes] | None = None
        # Requests queue at the first. A thread goes on after its request was cancelled, so
        # threads need a lock of their own.
        self._request_lock, self._thread_lock = asyncio.Lock(), threading.Lock()

    async def request(self, start: int, stop: int, silence_seconds: float) -> bytes:
        if self.version is None:
            return await self._look_up_version()
        with self._translating_errors():
            if self._system.async_impl and not self._is_cache:
                body: bytes = await self._system._cat_file(self._path, start=start, end=stop)
            else:
                body = await self._call_in_thread(partial(self._read, start, stop))
        if len(body) != stop - start:
            await self._look_up_version()
            raise TransientError(f"{len(body)} bytes came in place of {stop - start}")
        return body

    async def confirm_version(self) -> None:
        slots = Slots(self._throttle)
        await retrying(self.name, lambda _: self._look_up_version(), slots, self.drop_link)

    async def _look_up_version(self) -> bytes:
        """Check the file's current version. This is an attempt that gives no bytes."""
        with self._translating_errors():
            version = await self._call_in_thread(self._current_version)
        self.check_version(version)
        return b""

    def _current_version(self) -> RemoteVersion:
        if self._is_cache:
            return RemoteVersion(self._opened().seek(0, io.SEEK_END))
        self._system.invalidate_cache(self._path)
        info = self._system.info(self._path)
        tag, self.validator = tag_and_validator(info)
        return RemoteVersion(info["size"], tag)

    def _read(self, start: int, stop: int) -> bytes:
        file = self._opened()
        file.seek(start)
        try:
            return file.read(stop - start)
        except Exception:
            # blockcache marks blocks as present before it fetches them, and would now give zeros.
            cache = getattr(file, "cache", None)
            if isinstance(cache, MMapCache):
                cache.blocks -= set(range(start // cache.blocksize, stop // cache.blocksize + 1))
            raise

    async def _call_in_thread(self, call: Callable[[], Result]) -> Result:
        """Run a blocking call on a new thread, once earlier calls have ended.

        The loop's own threads will not do, as a chained file system needs them to look up hosts.
        """
        outcome: Future[Result] = Future()

        def run() -> None:
            with self._thread_lock:
                if outcome.set_running_or_notify_cancel():
                    try:
                        outcome.set_result(call())
                    except Exception as error:
                        outcome.set_exception(error)

        async with self._request_lock:
            threading.Thread(target=run, name="fastnwb-read", daemon=True).start()
            return await asyncio.wrap_future(outcome)

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            # `BlockCache` does the caching and the read-ahead.
            options = {} if self._is_cache else {"cache_type": "none"}
            self._file = self._system.open(self._path, "rb", **options)
        return self._file

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (asyncio.TimeoutError, TimeoutError):
            raise StalledError from None
        except Exception as error:  # each file system has errors of its own
            # fsspec reports any HTTP status as a missing file, with the true error as its cause.
            if _says_busy(error) or _says_busy(error.__cause__):
                raise BusyError("the server is busy") from None
            text = redact(str(error))
            if isinstance(error, (FileNotFoundError, PermissionError, IsADirectoryError)):
                cause = "no such file" if isinstance(error, FileNotFoundError) else text
                raise type(error)(f"cannot read {self.name}: {cause}") from None
            raise TransientError(f"{type(error).__name__} ({text})") from None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def tag_and_validator(info: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """What tells the version in a file's ``info``, and the same if it promises the same bytes."""
    marks = [str(info[key]) for key in VERSION_KEYS if info.get(key) is not None]
    tag = " ".join(marks) if marks else None
    modified = info.get("mtime")
    # A recent file could change again within the second that its date tells.
    seconds = modified.timestamp() if isinstance(modified, datetime) else modified
    is_recent = isinstance(seconds, (int, float)) and time.time() < seconds + 2
    return tag, None if is_recent else tag


def uses_s3fs(scheme: str) -> bool:
    """Whether s3fs is the file system for ``scheme``.

    A program may have registered another. Raises if the scheme's package is not installed.
    """
    return fsspec.get_filesystem_class(scheme).__module__.partition(".")[0] == "s3fs"


def _says_busy(error: BaseException | None) -> bool:
    """Whether an error of s3fs or aiohttp means that the server is busy."""
    if isinstance(error, OSError):
        return error.errno == errno.EBUSY
    return getattr(error, "status", None) in replies.BUSY
