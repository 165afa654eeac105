"""What an open file allows."""

import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import h5py

from fastnwb._planning.layout import Medium
from fastnwb._urls import redact


class RangeSource(Protocol):
    """The bytes of a remote file."""

    def read_into(self, buffer: memoryview, offset: int) -> None: ...

    def read_ranges(
        self, buffer: memoryview, offsets: Sequence[int], sizes: Sequence[int]
    ) -> None: ...


@dataclass(eq=False)
class OpenFile:
    name: str
    medium: Medium
    # Nothing can change the file, so what is learnt about it may be kept.
    stable: bool
    has_user_block: bool
    # HDF5's own descriptor. Opening the path again could reach another file.
    descriptor: int | None = None
    size: int = 0
    mappable: bool = False
    remote: RangeSource | None = None
    # What the object references of this file stand for.
    resolved: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, file: h5py.File, remote: RangeSource | None = None) -> "OpenFile":
        driver = file.driver
        medium = Medium.FILE_OBJECT if driver in ("fileobj", "ros3") else Medium.LOCAL
        # The mode will not do: it is also "r" for a SWMR reader.
        stable = file.id.get_intent() == h5py.h5f.ACC_RDONLY
        facts = cls(redact(file.filename), medium, stable, file.userblock_size > 0)
        if remote is not None:
            facts.medium, facts.remote = Medium.URL, remote
        elif stable and driver == "sec2" and hasattr(os, "preadv"):
            facts.descriptor = file.id.get_vfd_handle()
            facts.size = os.fstat(facts.descriptor).st_size
            facts.mappable = _can_map(facts.descriptor)
        return facts

    @property
    def has_offsets(self) -> bool:
        return self.descriptor is not None or self.remote is not None

    @property
    def is_streamed(self) -> bool:
        return self.medium is not Medium.LOCAL


def _can_map(descriptor: int) -> bool:
    """Some network and user-space file systems cannot."""
    try:
        mmap.mmap(descriptor, 1, access=mmap.ACCESS_READ).close()
    except (OSError, ValueError):
        return False
    return hasattr(mmap, "MADV_DONTNEED")
