"""The facts about an open HDF5 file that decide how its datasets may be read."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Protocol, TypeGuard

import h5py

from fastnwb._common.identity import FileIdentity, Version, local_version
from fastnwb._common.urls import redact
from fastnwb._engine.arrays.local_bytes import CopiedBytes, LocalBytes
from fastnwb._engine.arrays.protocols import ByteSource, KnownTargets
from fastnwb._engine.planning.layout import Medium
from fastnwb._storage.hdf5.h5py_private import lock
from fastnwb._storage.hdf5.seeking_bytes import Handle, SeekingBytes, is_descriptor_of

# The driver that HDF5 uses when it is given only a path. h5py has another name for it on Windows.
PLAIN_DRIVERS = ("sec2", "windows")


# HDF5's numbers of the files that were open when this process was forked.
_open_at_fork: set[object] = set()


def _note_open_files() -> None:
    # Older releases of h5py let a fork copy their lock while another thread holds it.
    if lock.acquire(blocking=False):
        try:
            _open_at_fork.update(
                file.fileno for file in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)
            )
        finally:
            lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_open_files)


class RemoteSource(ByteSource, Protocol):
    """The bytes of a file that fastnwb opened by URL."""

    identity: FileIdentity
    size: int

    def peek(self, offset: int, size: int) -> bytes | None:
        """Return bytes that are already cached, or None if they would take a request."""

    def prefetch(self, ranges: Iterable[tuple[int, int]], guess: bool, most_bytes: int) -> int:
        """Fetch ranges of (offset, size) together, to be read later. Returns the bytes spent."""

    def stream(
        self, offsets: Sequence[int], sizes: Sequence[int], ahead_bytes: int
    ) -> Generator[memoryview]:
        """Yield the ranges in turn, each in one or more pieces, while later ones are fetched."""

    def holding(self, offset: int, data: bytes) -> AbstractContextManager[None]:
        """Meanwhile, answer HDF5's read of exactly these bytes without a request."""


def is_hdf5(file: object) -> TypeGuard[h5py.File]:
    """Whether HDF5 itself has opened the file. lindi's derive from h5py's without HDF5 beneath."""
    return isinstance(file, h5py.File) and isinstance(file.id, h5py.h5f.FileID)


class FileInfo:
    """The facts about one opening of an HDF5 file, which the readers of its datasets share.

    Attributes
    ----------
    name
        The file's name for messages, without the secrets of a URL.
    immutable
        Whether the file is strictly read-only, so that what is learnt about it may be kept.
    has_usual_sizes
        Whether addresses and lengths take the 8 bytes that fastnwb's parsers expect.
    medium
        What the bytes come through, which decides what a read costs.
    local, remote
        The file's bytes, if they may be read without HDF5. At most one of the two is set. To read
        the local ones, get them from `local_for`.
    version
        The version of a read-only local file when it was opened or last refreshed, to which all
        that is learnt belongs. None for any other file.
    reference_targets
        The objects that references in this file have been found to lead to.
    """

    def __init__(
        self, file: h5py.File, remote: RemoteSource | None = None, descriptor: int | None = None
    ) -> None:
        """``descriptor`` is open on the same local file, for a driver whose own one h5py hides."""
        # A subclass may answer for itself, where we need HDF5's answers.
        file = file if type(file) is h5py.File else h5py.File(file.id)
        self.driver: str = file.driver if descriptor is None else "sec2"
        self.name = redact(file.filename)
        # Now, since the working directory may change.
        self.path = os.path.abspath(file.filename)
        # The mode would not do, as it is also "r" for a SWMR reader.
        self.immutable: bool = file.id.get_intent() == h5py.h5f.ACC_RDONLY
        creation = file.id.get_create_plist()
        self.user_block_bytes: int = creation.get_userblock()
        self.address_bytes: int = creation.get_sizes()[0]
        self.has_usual_sizes: bool = creation.get_sizes() == (8, 8)
        self.remote = remote
        self.medium: Medium = "file object" if self.driver in ("fileobj", "ros3") else "local"
        self.local: LocalBytes | None = None
        if remote is not None:
            self.medium = "url"
        elif self.immutable and self.driver in PLAIN_DRIVERS:
            self.local = self._local_bytes(file.id, descriptor)
        # h5py names a file after its file object. A fork copies one that is in memory.
        is_shared = self.medium == "file object" and not self.name.startswith("<_io.BytesIO ")
        self._only_process = None
        if is_shared:
            self._only_process = os.getppid() if file.id.fileno in _open_at_fork else os.getpid()
        self.check_not_forked()
        self.version = self._current_version()
        self.reference_targets: KnownTargets = {}

    def _local_bytes(self, file_id: h5py.h5f.FileID, given: int | None) -> LocalBytes | None:
        # HDF5's own descriptor. Opening the path again could reach another file.
        descriptor = file_id.get_vfd_handle() if given is None else given
        if hasattr(os, "pread"):
            return LocalBytes(descriptor) if hasattr(os, "preadv") else CopiedBytes(descriptor)
        if given is None and not is_descriptor_of(descriptor, self.path):
            return None
        return SeekingBytes(descriptor, file_id).bound_to(None)

    def local_for(self, handle: Handle) -> LocalBytes | None:
        """The bytes of a local file, to be read while this object in it is open."""
        return self.local.bound_to(handle) if isinstance(self.local, SeekingBytes) else self.local

    def check_not_forked(self) -> None:
        """Raise in a forked child that shares a file object's position or connection."""
        if self._only_process is not None and self._only_process != os.getpid():
            raise OSError(
                f"cannot read {self.name} after a fork, as the processes share its file object "
                "and would get each other's bytes; give the path or the URL to FastNWBHDF5IO, or "
                "open the file anew in each process"
            )

    def refresh(self, handle: Handle) -> None:
        """Take the file's size and version anew, since another process may have written to it."""
        local = self.local_for(handle)
        if local is not None:
            local.refresh()
            self.local = local.bound_to(None) if isinstance(local, SeekingBytes) else local
        self.version = self._current_version()

    def _current_version(self) -> Version | None:
        if self.local is not None:  # the path may already lead to another file
            return local_version(self.local.descriptor)
        if self.immutable and self.driver in PLAIN_DRIVERS:
            with suppress(FileNotFoundError):
                return local_version(self.path)
        return None

    def has_changed(self) -> bool:
        """Whether a read-only local file, which must still be open, has been written to."""
        return self._current_version() != self.version

    def identity(self) -> FileIdentity:
        """What another process needs to open this file. Raises ValueError if none could."""
        if self.remote is not None:
            return self.remote.identity
        if not self.immutable:
            raise ValueError(f"{self.name} may still change; open it with mode 'r' to pass it on")
        if self.driver not in PLAIN_DRIVERS:
            raise ValueError(
                f"a worker cannot reopen {self.name}, which uses the driver "
                f"'{self.driver}'; open it with FastNWBHDF5IO(path or URL)"
            )
        # The version as of now, since a file that was only touched still has the same bytes.
        file = self.path if self.local is None else self.local.descriptor
        return FileIdentity(self.path, local_version(file))
