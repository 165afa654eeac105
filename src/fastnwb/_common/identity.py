"""Records that tell one version of one file from every other, in any process."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from fastnwb._common.urls import is_url
from fastnwb._pickles import reduced

# The size, and whatever else the file system offers to tell versions apart.
Version: TypeAlias = tuple[object, ...]


class RemoteVersion(NamedTuple):
    """The version of a remote file: its size in bytes, its ETag and its date of modification."""

    size: int
    tag: str | None = None
    modified: str | None = None

    def contradicts(self, other: "RemoteVersion") -> bool:
        """Whether the two cannot be of the same bytes.

        Copies with one tag may differ in their dates, and not every reply has a tag and a date.
        """
        if self.size != other.size:
            return True
        if self.tag and other.tag:
            return self.tag != other.tag
        return bool(self.modified and other.modified) and self.modified != other.modified


@dataclass(frozen=True)
class FileIdentity:
    """Where a file is, which version of it is meant, and how to open it again.

    Two identities are equal only for the same bytes, so one may be the key of any cache.
    """

    # An absolute path, or a URL.
    location: str = field(repr=False)
    version: Version
    # Random, and so unique to one opening, where location and version may fit another file.
    nonce: str = ""
    # For a URL: the options of its fsspec file system or HTTP client.
    storage_options: Mapping[str, object] = field(compare=False, repr=False, default_factory=dict)

    def __reduce__(self) -> tuple[object, ...]:
        return reduced("file", self)

    @property
    def is_local(self) -> bool:
        return not is_url(self.location)


def local_version(file: str | int) -> tuple[int, int]:
    """The size and the time of modification of the file at a path or behind a descriptor."""
    # Device and inode numbers differ among the machines that mount one file system.
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns
