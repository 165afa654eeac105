"""What tells one file from every other, in any process."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from fastnwb._urls import is_url

# The size, and whatever else the file system offers to tell versions apart.
Version: TypeAlias = tuple[object, ...]


class RemoteVersion(NamedTuple):
    """What a server tells of a file."""

    size: int
    tag: str | None = None
    modified: str | None = None

    def contradicts(self, other: "RemoteVersion") -> bool:
        """Copies with one tag may differ in their dates, and not every reply has both."""
        if self.size != other.size:
            return True
        if self.tag and other.tag:
            return self.tag != other.tag
        return bool(self.modified and other.modified) and self.modified != other.modified


@dataclass(frozen=True)
class FileIdentity:
    """Equal only for the same bytes, so it may key any cache. It is also enough to reopen them."""

    # An absolute path, or a URL.
    location: str = field(repr=False)
    version: Version
    # Random, and so unique to one opening, where location and version may fit another file.
    nonce: str = ""
    storage_options: Mapping[str, object] = field(compare=False, repr=False, default_factory=dict)

    @property
    def is_local(self) -> bool:
        return not is_url(self.location)

    def token(self) -> tuple[object, ...]:
        """Plain values that are equal just if the identities are."""
        return self.location, self.version, self.nonce


def local_version(file: str | int) -> tuple[int, int]:
    """The version of the file at a path or behind a descriptor."""
    # Device and inode numbers differ among the machines that mount one file system.
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns
