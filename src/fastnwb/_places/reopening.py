"""How another process opens a file again, and makes sure that it is the same."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import h5py

from fastnwb._identity import FileIdentity, local_version
from fastnwb._places.opened import Opened
from fastnwb._urls import display_name

# Keeps a worker that goes through many sessions well within its limit on descriptors.
MAX_OPEN_FILES = 32


def check_unchanged(identity: FileIdentity) -> None:
    """A remote file is checked by each of its requests."""
    if identity.is_local and local_version(identity.location) != identity.version:
        raise OSError(f"{identity.location} has changed since its dataset was passed on")


class Reopened(Opened):
    """It closes when the last of its users drops it."""

    def __init__(self, identity: FileIdentity) -> None:
        try:
            super().__init__(identity.location, identity.storage_options, identity.version)
        except OSError as error:
            raise OSError(f"cannot reopen {display_name(identity.location)}: {error}") from None
        self._datasets: dict[str, h5py.Dataset] = {}

    def same_dataset(self, name: str) -> h5py.Dataset:
        """With what earlier tasks have learnt about it."""
        if name not in self._datasets:
            self._datasets[name] = self.dataset(name)
        return self._datasets[name]

    def release_lock(self) -> None:
        """A worker outlives its tasks, and must not keep the owner of the file from writing."""
        with suppress(ImportError, OSError):
            import fcntl

            # Another handle, perhaps the parent's through a fork, would lose its lock too.
            alone = h5py.h5f.get_obj_count(self.file.id, h5py.h5f.OBJ_FILE) == 1
            if alone and self.facts.local is not None:
                fcntl.flock(self.facts.local.descriptor, fcntl.LOCK_UN)


# By process and file: those that are kept for later tasks, and those that datasets hold open.
_kept: OrderedDict[tuple[int, FileIdentity], Reopened] = OrderedDict()
_held: "weakref.WeakValueDictionary[tuple[int, FileIdentity], Reopened]" = (
    weakref.WeakValueDictionary()
)
_locks: dict[int, threading.Lock] = {}


@contextmanager
def reopened(identity: FileIdentity, name: str, keep: bool) -> Iterator[h5py.Dataset]:
    """The dataset, for one task. With ``keep``, its file stays open for later ones."""
    check_unchanged(identity)
    if keep:
        yield _keep(identity).same_dataset(name)
    else:
        with closing(Reopened(identity)) as file:
            yield file.dataset(name)
    check_unchanged(identity)


def reopen_dataset(identity: FileIdentity, name: str) -> h5py.Dataset:
    """The dataset, which holds its file open and locked for as long as it lives."""
    check_unchanged(identity)
    with _locks.setdefault(os.getpid(), threading.Lock()):
        file = _held.get((os.getpid(), identity))
        if file is None or not file.file:
            file = _held[os.getpid(), identity] = _open(identity)
    dataset = file.dataset(name)
    vars(dataset)["_fastnwb_reopened"] = file
    return dataset


def _keep(identity: FileIdentity) -> Reopened:
    key = os.getpid(), identity
    with _locks.setdefault(key[0], threading.Lock()):
        if key not in _kept:
            _kept[key] = _open(identity)
            _kept[key].release_lock()
            if len(_kept) > MAX_OPEN_FILES:
                _kept.popitem(last=False)
        _kept.move_to_end(key)
        return _kept[key]


def _open(identity: FileIdentity) -> Reopened:
    # HDF5 would share what it knows of an earlier version with the new handle.
    for key in list(_kept) if identity.is_local else ():
        if key[1].location == identity.location and key != (os.getpid(), identity):
            _kept.pop(key).file.close()
    return Reopened(identity)
