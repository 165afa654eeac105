"""Byte ranges from any fsspec file system."""

import asyncio
import io
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import fsspec
from fsspec.implementations.cached import CachingFileSystem

from fastnwb._identity import RemoteVersion
from fastnwb._remote import faults
from fastnwb._remote.transport import Transport
from fastnwb._urls import redact

# The entries of `info` by which file systems tell versions of a file apart.
VERSION_KEYS = ("ETag", "etag", "generation", "VersionId", "LastModified", "mtime")


class FileSystemTransport(Transport):
    """Requests go together if the file system is asynchronous, and else through one open file."""

    def __init__(self, url: str, options: Mapping[str, Any], version: RemoteVersion | None) -> None:
        super().__init__(url, version)
        self._system, self._path = fsspec.core.url_to_fs(url, **options)
        # Such a one answers from its own copy, whatever has become of the original.
        self._is_cache = isinstance(self._system, CachingFileSystem)
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    @staticmethod
    def is_served_by(scheme: str, package: str) -> bool:
        """A program may have registered another. Raises if the scheme's package is missing."""
        return bool(fsspec.get_filesystem_class(scheme).__module__.partition(".")[0] == package)

    async def request(self, start: int, stop: int, silence_seconds: float) -> bytes:
        if self.version is None:
            await self._look_at_version()
            return b""
        with self._translating():
            if self._system.async_impl and not self._is_cache:
                body: bytes = await self._system._cat_file(self._path, start=start, end=stop)
            else:
                body = await asyncio.to_thread(self._read, start, stop)
        if len(body) != stop - start:
            await self._look_at_version()
            raise faults.TransientError(f"{len(body)} bytes came in place of {stop - start}")
        return body

    async def confirm(self) -> None:
        await faults.retrying(self.name, lambda silence_seconds: self._look_at_version())

    async def _look_at_version(self) -> bytes:
        with self._translating():
            version = await asyncio.to_thread(self._current_version)
        self.check_version(version)
        self.validator = version.tag
        return b""

    def _current_version(self) -> RemoteVersion:
        with self._lock:
            if self._is_cache:
                return RemoteVersion(self._opened().seek(0, io.SEEK_END))
            self._system.invalidate_cache(self._path)
            info = self._system.info(self._path)
        marks = [str(info[key]) for key in VERSION_KEYS if info.get(key) is not None]
        return RemoteVersion(info["size"], " ".join(marks) or None)

    def _read(self, start: int, stop: int) -> bytes:
        with self._lock:
            file = self._opened()
            file.seek(start)
            return file.read(stop - start)

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            # The blocks and the read-ahead are ours.
            options = {} if self._is_cache else {"cache_type": "none"}
            self._file = self._system.open(self._path, "rb", **options)
        return self._file

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            cause = "no such file" if isinstance(error, FileNotFoundError) else redact(str(error))
            raise type(error)(f"cannot read {self.name}: {cause}") from None
        except (asyncio.TimeoutError, TimeoutError):
            raise faults.StalledError from None
        except Exception as error:  # each file system has errors of its own
            raise faults.TransientError(f"{type(error).__name__} ({redact(str(error))})") from None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
