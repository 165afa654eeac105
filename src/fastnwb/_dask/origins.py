"""How another process finds a file again, and knows that it is the same."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import h5py

from fastnwb._remote.file import RemoteFile
from fastnwb._storage.dataset import retag
from fastnwb._storage.files import OpenFile
from fastnwb._urls import display_name, is_url

# Keeps a worker that goes through many sessions well within its limit on descriptors.
MAX_OPEN_FILES = 32


@dataclass(frozen=True)
class Origin:
    location: str = field(repr=False)
    version: Any
    options: dict[str, Any] = field(compare=False, repr=False, default_factory=dict)

    @classmethod
    def of(cls, dataset: h5py.Dataset, file: OpenFile) -> "Origin":
        if isinstance(file.remote, RemoteFile):
            return cls(file.remote.url, file.remote.version, file.remote.options)
        if not file.stable:
            raise ValueError(f"{file.name} may still change; open it with mode 'r' for Dask")
        if dataset.file.driver not in ("sec2", "windows"):
            raise ValueError(
                f"a worker cannot reopen {file.name}, which uses the driver "
                f"'{dataset.file.driver}'; open it with FastNWBHDF5IO(path or URL)"
            )
        path = os.path.abspath(file.name)
        # By descriptor where possible, since the path may already lead to another file.
        return cls(path, _version(path if file.descriptor is None else file.descriptor))

    def check_unchanged(self) -> None:
        """A remote file is checked by each of its requests."""
        if not is_url(self.location) and _version(self.location) != self.version:
            raise OSError(f"{self.location} has changed since its Dask array was made")


def _version(file: str | int) -> tuple[int, int]:
    # Device and inode numbers differ among the machines that mount one file system.
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


class Reopened:
    """A file that this process has opened for tasks. It closes when the last of them drops it."""

    def __init__(self, origin: Origin) -> None:
        remote = None
        if is_url(origin.location):
            remote = RemoteFile(origin.location, origin.options, origin.version)
        self.file = h5py.File(origin.location, "r") if remote is None else remote.open_hdf5()
        self.facts = OpenFile.of(self.file, remote)
        self._datasets: dict[str, h5py.Dataset] = {}

    def dataset(self, name: str) -> h5py.Dataset:
        if name not in self._datasets:
            dataset = self.file[name]
            retag(dataset, self.facts)
            self._datasets[name] = dataset
        return self._datasets[name]

    def release_lock(self) -> None:
        """A worker outlives its tasks, and must not keep the owner of the file from writing."""
        with suppress(ImportError, OSError):
            import fcntl

            # Another handle, perhaps the parent's through a fork, would lose its lock too.
            alone = h5py.h5f.get_obj_count(self.file.id, h5py.h5f.OBJ_FILE) == 1
            if alone and self.facts.descriptor is not None:
                fcntl.flock(self.facts.descriptor, fcntl.LOCK_UN)


_opened: OrderedDict[tuple[int, Origin], Reopened] = OrderedDict()
_locks: dict[int, threading.Lock] = {}


@contextmanager
def reopened(origin: Origin, name: str, keep: bool) -> Iterator[h5py.Dataset]:
    """The dataset. With ``keep``, its file stays open for later tasks of this process."""
    origin.check_unchanged()
    if keep:
        yield _kept(origin).dataset(name)
    else:
        file = Reopened(origin)
        with file.file:
            yield file.dataset(name)
    origin.check_unchanged()


def _kept(origin: Origin) -> Reopened:
    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if (process, origin) not in _opened:
            # HDF5 would share what it knows of an earlier version with the new handle.
            for key in [key for key in _opened if key[1].location == origin.location]:
                if not is_url(origin.location):
                    _opened[key].file.close()
                del _opened[key]
            try:
                file = _opened[process, origin] = Reopened(origin)
            except OSError as error:
                raise OSError(f"cannot reopen {display_name(origin.location)}: {error}") from None
            file.release_lock()
            if len(_opened) > MAX_OPEN_FILES:
                _opened.popitem(last=False)
        _opened.move_to_end((process, origin))
        return _opened[process, origin]
