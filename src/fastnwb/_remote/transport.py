"""Byte ranges from any fsspec file system."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import fsspec
import fsspec.asyn

from fastnwb._identity import Version
from fastnwb._remote import faults
from fastnwb._settings import settings
from fastnwb._urls import display_name, redact

# The entries of `info` by which file systems tell versions of a file apart.
VERSION_KEYS = ("size", "ETag", "etag", "generation", "VersionId", "LastModified", "mtime")


class Transport:
    """``size`` and ``version`` are known once something has been fetched."""

    def __init__(
        self, url: str, options: Mapping[str, Any], version: Version | None = None
    ) -> None:
        self.name = display_name(url)
        self.version = version
        self.size = 0
        # Older releases of fsspec go on using an event loop whose thread a fork left behind.
        thread = fsspec.asyn.iothread[0]
        if thread is not None and not thread.is_alive():
            fsspec.asyn.reset_lock()
        self._connect(url, options)

    def _connect(self, url: str, options: Mapping[str, Any]) -> None:
        self.system, self.path = fsspec.core.url_to_fs(url, **options)

    def fetch(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        """The ranges, each cut short only by the end of the file."""
        for attempt in range(faults.ATTEMPTS):
            try:
                return self._attempt(starts, stops)
            except faults.TransientError as error:
                if attempt + 1 == faults.ATTEMPTS:
                    raise faults.gave_up(self.name, error) from None
                time.sleep(error.delay_seconds(attempt))
        raise AssertionError("the last attempt returns or raises")

    def _attempt(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        try:
            if not self.size:
                self.size = self._info()["size"]
            stops = [min(stop, self.size) for stop in stops]
            parts = self._cat_ranges(starts, stops)
            info = self._info()
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            cause = "no such file" if isinstance(error, FileNotFoundError) else redact(str(error))
            raise type(error)(f"cannot read {self.name}: {cause}") from None
        except Exception as error:  # each file system has errors of its own
            raise faults.TransientError(f"{type(error).__name__} ({redact(str(error))})") from None
        # Looked at after the read, so that no byte of another version gets through.
        self.check_version(tuple(info.get(key) for key in VERSION_KEYS), info["size"])
        if any(len(p) != stop - start for p, start, stop in zip(parts, starts, stops, strict=True)):
            raise faults.TransientError("the body of the response was too short")
        return parts

    def _info(self) -> dict[str, Any]:
        self.system.invalidate_cache(self.path)
        return self.system.info(self.path)

    def _cat_ranges(
        self, starts: Sequence[int], stops: Sequence[int], **kwargs: object
    ) -> list[bytes]:
        if self.system.async_impl:
            kwargs["batch_size"] = settings.costs.requests_in_flight
        paths = [self.path] * len(starts)
        parts = self.system.cat_ranges(paths, list(starts), list(stops), **kwargs)
        for part in parts:
            if isinstance(part, BaseException):
                raise part
        return parts

    def check_version(self, version: Version, size: int) -> None:
        if self.version is None:
            self.version = version
        if version != self.version or self.size not in (0, size):
            raise faults.changed(self.name)
        self.size = size

    def close(self) -> None:
        """fsspec shares its file systems, so there is nothing of ours to close."""
