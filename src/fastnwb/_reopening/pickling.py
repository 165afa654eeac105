"""How another process opens a file again, and makes sure that it is the same.

A dataset of a read-only file pickles as its place.
"""

import copyreg
import os
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import h5py
from hdmf.utils import StrDataset

from fastnwb._hdf5.dataset import DatasetReader, FastDataset
from fastnwb._hdf5.dataset_storage import DatasetStorage
from fastnwb._hdf5.file_info import FileInfo
from fastnwb._identity import FileIdentity, local_version
from fastnwb._locks import ProcessLock
from fastnwb._plugin.patches import install_patches
from fastnwb._reopening.read_only import ReadOnlyFile
from fastnwb._urls import display_name

# Keeps a worker that goes through many sessions well within its limit on descriptors.
MAX_OPEN_FILES = 32


def check_unchanged(identity: FileIdentity) -> None:
    """A remote file is checked by each of its requests."""
    if identity.is_local and local_version(identity.location) != identity.version:
        raise _changed(identity.location)


def _changed(name: str) -> OSError:
    return OSError(f"{name} has changed since its dataset was passed on")


class ReopenedFile(ReadOnlyFile):
    """It closes when the last of its users drops it."""

    def __init__(self, identity: FileIdentity) -> None:
        self._datasets: dict[str, h5py.Dataset] = {}
        try:
            super().__init__(identity.location, identity.storage_options, identity.version)
            if identity.is_local and self.info.immutable and not self._is_alone():
                self._open_apart(identity.location)
        except OSError as error:
            raise OSError(f"cannot reopen {display_name(identity.location)}: {error}") from None
        if self.remote is None and self.info.version not in (None, identity.version):
            self.close()
            raise _changed(identity.location)

    def _is_alone(self) -> bool:
        return bool(h5py.h5f.get_obj_count(self.file.id, h5py.h5f.OBJ_ALL) == 1)

    def _open_apart(self, path: str) -> None:
        """HDF5 shares its caches among a file's handles, and the others may be of another version.

        It shares nothing between drivers. The driver "log" without a log reads as the usual one.
        """
        self.file.close()
        for earlier in [file for ref in _apart.valuerefs() if (file := ref()) is not None]:
            if earlier.file and earlier.info.has_changed():
                earlier.close()
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_fapl_log(b"", 0, 0)
        self.file = h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, access))
        # h5py does not tell the descriptor of this driver.
        descriptor = os.open(path, os.O_RDONLY)
        self.info = FileInfo(self.file, descriptor=descriptor)
        weakref.finalize(self.info, os.close, descriptor)
        _apart[id(self)] = self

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
            if self._is_alone() and self.info.local is not None:
                fcntl.flock(self.info.local.descriptor, fcntl.LOCK_UN)


class CheckingReader(DatasetReader):
    """Makes sure before each read that the file has not been overwritten."""

    def _describe(self) -> DatasetStorage:
        self.check_open()
        if self.file.has_changed():
            raise _changed(self.file.name)
        storage = super()._describe()
        self.cached_storage = None  # so that the next read comes here too
        return storage


def _read_direct(reader: CheckingReader, *args: Any, **kwargs: Any) -> None:
    reader.storage()
    h5py.Dataset(reader.id).read_direct(*args, **kwargs)


# By process and file: those that are kept for later tasks, and those that datasets hold open.
_kept: OrderedDict[tuple[int, FileIdentity], ReopenedFile] = OrderedDict()
_held: "weakref.WeakValueDictionary[tuple[int, FileIdentity], ReopenedFile]" = (
    weakref.WeakValueDictionary()
)
# Those that were opened apart, and share HDF5's caches only with one another.
_apart: "weakref.WeakValueDictionary[int, ReopenedFile]" = weakref.WeakValueDictionary()
_lock = ProcessLock()


@contextmanager
def reopened(identity: FileIdentity, name: str, keep: bool) -> Iterator[h5py.Dataset]:
    """The dataset, for one task. With ``keep``, its file stays open for later ones."""
    check_unchanged(identity)
    if keep:
        yield _keep(identity).same_dataset(name)
    else:
        with closing(ReopenedFile(identity)) as file:
            yield file.dataset(name)
    check_unchanged(identity)


def reopen_dataset(identity: FileIdentity, name: str) -> h5py.Dataset:
    """The dataset, which holds its file open and locked for as long as it lives."""
    check_unchanged(identity)
    with _lock():
        file = _held.get((os.getpid(), identity))
        if file is None or not file.file:
            file = _held[os.getpid(), identity] = _open(identity)
    dataset = file.dataset(name)
    vars(dataset)["_fastnwb_reopened"] = file
    if identity.is_local:
        reader = CheckingReader(dataset, dataset.dtype, file.info)
        # h5py's read_direct is the one read that does not go through the reader.
        vars(dataset).update(_fastnwb_reader=reader, read_direct=partial(_read_direct, reader))
    else:
        install_patches()  # so that writing the dataset copies it
    return dataset


def _keep(identity: FileIdentity) -> ReopenedFile:
    key = os.getpid(), identity
    with _lock():
        if key not in _kept or not _kept[key].file:
            _kept[key] = _open(identity)
            _kept[key].release_lock()
            if len(_kept) > MAX_OPEN_FILES:
                _kept.popitem(last=False)
        _kept.move_to_end(key)
        return _kept[key]


def _open(identity: FileIdentity) -> ReopenedFile:
    # No task will want an earlier version again, and the parent's files are of no use here.
    for key in list(_kept) if identity.is_local else ():
        if key[1].location == identity.location and key != (os.getpid(), identity):
            _kept.pop(key).file.close()
    return ReopenedFile(identity)


def identify_dataset(dataset: FastDataset) -> tuple[FileIdentity, str]:
    reader = dataset._fastnwb_reader
    reader.check_open()
    stored, identity = reader.storage(), reader.file.identity()
    if reader.file.has_changed():
        _check_still_there(dataset, identity, stored.name)
    if stored.is_elsewhere:
        # The values are in other files, whose changes this one's version does not show.
        identity = replace(identity, nonce=uuid4().hex)
    return identity, stored.name


def _check_still_there(dataset: FastDataset, identity: FileIdentity, path: str) -> None:
    """Raise unless a newer version of the dataset's file has one like it at the same path."""
    with closing(ReopenedFile(identity)) as newer:
        found = newer.file.get(path)
        is_dataset = isinstance(found, h5py.Dataset)
        if not is_dataset or found.shape != dataset.shape or found.dtype != dataset.dtype:
            raise OSError(f"{identity.location} has changed since {path} was opened")


def _reduce(dataset: FastDataset) -> tuple[Any, ...]:
    try:
        return reopen_dataset, identify_dataset(dataset)
    except ValueError as error:
        raise TypeError(f"this dataset cannot be pickled: {error}") from None


def _reduce_text(text: StrDataset) -> tuple[Any, ...]:
    return StrDataset, (text.dset, text.encoding, text.errors)


def register() -> None:
    copyreg.pickle(FastDataset, _reduce)
    copyreg.pickle(StrDataset, _reduce_text)
