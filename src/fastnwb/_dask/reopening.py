"""How another process opens a file again, and makes sure that it is the same."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import h5py

from fastnwb._hdf5.dataset import adopt_in_place
from fastnwb._hdf5.files import OpenFile
from fastnwb._identity import FileIdentity, local_version
from fastnwb._remote.file import RemoteFile
from fastnwb._urls import display_name

# Keeps a worker that goes through many sessions well within its limit on descriptors.
MAX_OPEN_FILES = 32


def check_unchanged(identity: FileIdentity) -> None:
    """A remote file is checked by each of its requests."""
    if identity.is_local and local_version(identity.location) != identity.version:
        raise OSError(f"{identity.location} has changed since its Dask array was made")


class Reopened:
    """A file that this process has opened for tasks. It closes when the last of them drops it."""

    def __init__(self, identity: FileIdentity) -> None:
        remote = None
        if not identity.is_local:
            remote = RemoteFile(identity.location, identity.storage_options, identity.version)
        self.file = h5py.File(identity.location, "r") if remote is None else remote.open_hdf5()
        self.facts = OpenFile(self.file, remote)
        self._datasets: dict[str, h5py.Dataset] = {}

    def dataset(self, name: str) -> h5py.Dataset:
        if name not in self._datasets:
            dataset = self.file[name]
            adopt_in_place(dataset, self.facts)
            self._datasets[name] = dataset
        return self._datasets[name]

    def release_lock(self) -> None:
        """A worker outlives its tasks, and must not keep the owner of the file from writing."""
        with suppress(ImportError, OSError):
            import fcntl

            # Another handle, perhaps the parent's through a fork, would lose its lock too.
            alone = h5py.h5f.get_obj_count(self.file.id, h5py.h5f.OBJ_FILE) == 1
            if alone and self.facts.local is not None:
                fcntl.flock(self.facts.local.descriptor, fcntl.LOCK_UN)


_opened: OrderedDict[tuple[int, FileIdentity], Reopened] = OrderedDict()
_locks: dict[int, threading.Lock] = {}


@contextmanager
def reopened(identity: FileIdentity, name: str, keep: bool) -> Iterator[h5py.Dataset]:
    """The dataset. With ``keep``, its file stays open for later tasks of this process."""
    check_unchanged(identity)
    if keep:
        yield _kept(identity).dataset(name)
    else:
        file = Reopened(identity)
        with file.file:
            yield file.dataset(name)
    check_unchanged(identity)


def _kept(identity: FileIdentity) -> Reopened:
    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if (process, identity) not in _opened:
            # HDF5 would share what it knows of an earlier version with the new handle.
            for key in list(_opened) if identity.is_local else ():
                if key[1].location == identity.location:
                    _opened.pop(key).file.close()
            try:
                file = _opened[process, identity] = Reopened(identity)
            except OSError as error:
                raise OSError(f"cannot reopen {display_name(identity.location)}: {error}") from None
            file.release_lock()
            if len(_opened) > MAX_OPEN_FILES:
                _opened.popitem(last=False)
        _opened.move_to_end((process, identity))
        return _opened[process, identity]
