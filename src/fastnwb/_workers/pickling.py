"""Send a dataset to another process, which opens its file again and checks that it is the same.

A dataset of a read-only file pickles as the `FileIdentity` of its file and its path there, and
`reopen_dataset` loads it. A Dask task carries the same two, and reads through `reopened`.
"""

import copyreg
import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any
from uuid import uuid4

import h5py

from fastnwb._common.identity import FileIdentity, local_version
from fastnwb._common.locks import ProcessLock
from fastnwb._common.urls import display_name
from fastnwb._pickles import restore
from fastnwb._storage.hdf5.dataset import DatasetReader, FastDataset, adopt_dataset
from fastnwb._storage.hdf5.dataset_storage import DatasetStorage
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.locations import ReadOnlyFile
from fastnwb._workers.late_patches import install_patches

# Keeps a worker that goes through many sessions well within its limit on descriptors.
MAX_OPEN_FILES = 32
# Windows has no flock. There a file that is merely open cannot be deleted or replaced either.
CAN_UNLOCK = find_spec("fcntl") is not None


def register() -> None:
    """Make fastnwb's datasets pickle. For hdmf's wrapper of text, `install_patches` does that."""
    copyreg.pickle(FastDataset, _reduce)


def _reduce(dataset: FastDataset) -> tuple[Callable[..., Any], tuple[object, ...]]:
    try:
        return restore, ("dataset", *identify_dataset(dataset))
    except ValueError as error:
        raise TypeError(f"this dataset cannot be pickled: {error}") from None


def identify_dataset(dataset: FastDataset) -> tuple[FileIdentity, str]:
    """The identity of the dataset's file as it is now, and the dataset's path in it.

    A file that has changed since it was opened may only have been touched. So it is refused only
    if it no longer has a dataset of this shape and dtype at this path.
    """
    reader = dataset._fastnwb_reader
    reader.check_open()
    storage = reader.storage()
    identity = reader.file.identity()
    if reader.file.has_changed():
        with closing(ReopenedFile(identity)) as newer:
            found = newer.file.get(storage.name)
            is_dataset = isinstance(found, h5py.Dataset)
            if not is_dataset or found.shape != dataset.shape or found.dtype != dataset.dtype:
                raise OSError(f"{identity.location} has changed since {storage.name} was opened")
    if storage.is_elsewhere:
        # The values are in other files, whose changes this one's version does not show.
        identity = replace(identity, nonce=uuid4().hex)
    return identity, storage.name


def reopen_dataset(identity: FileIdentity, path: str) -> h5py.Dataset:
    """Load a pickled dataset. It holds its file open and locked for as long as it lives."""
    check_unchanged(identity)
    # This process may have read no file. With the patches, text pickles again, and writing a
    # dataset of a URL copies it.
    install_patches()
    with _lock():
        file = _held_files.get((os.getpid(), identity))
        if file is None or not file.file:
            file = _held_files[os.getpid(), identity] = _open(identity)
    dataset = file.dataset(path)
    vars(dataset)["_fastnwb_reopened"] = file
    if identity.is_local:
        reader = CheckingReader(dataset, dataset.dtype, file.info)
        # h5py's read_direct is the one read that does not go through the reader.
        vars(dataset).update(_fastnwb_reader=reader, read_direct=partial(_read_direct, reader))
    return dataset


@contextmanager
def reopened(identity: FileIdentity, path: str, keep: bool) -> Iterator[h5py.Dataset]:
    """Open a dataset for one task. With ``keep``, its file may stay open for later tasks."""
    check_unchanged(identity)
    if keep and (CAN_UNLOCK or not identity.is_local):
        yield _kept_file(identity).cached_dataset(path)
    else:
        with closing(ReopenedFile(identity)) as file:
            yield file.dataset(path)
    check_unchanged(identity)


def check_unchanged(identity: FileIdentity) -> None:
    """Raise if a local file has another version now. A remote one is checked by each request."""
    if identity.is_local and local_version(identity.location) != identity.version:
        raise _changed_error(identity.location)


def _changed_error(name: str) -> OSError:
    return OSError(f"{name} has changed since its dataset was passed on")


class ReopenedFile(ReadOnlyFile):
    """The version of a file that an identity names. It closes when its last user drops it."""

    def __init__(self, identity: FileIdentity) -> None:
        self._datasets: dict[str, h5py.Dataset] = {}
        self._close_descriptor: Callable[[], object] = lambda: None
        try:
            super().__init__(identity.location, identity.storage_options, identity.version)
            if identity.is_local and self.info.immutable and not self._is_only_handle():
                self._open_apart(identity.location)
        except OSError as error:
            raise OSError(f"cannot reopen {display_name(identity.location)}: {error}") from None
        if self.remote is None and self.info.version not in (None, identity.version):
            self.close()
            raise _changed_error(identity.location)

    def _is_only_handle(self) -> bool:
        """Whether HDF5 has nothing else open in this file, in this process."""
        return bool(h5py.h5f.get_obj_count(self.file.id, h5py.h5f.OBJ_ALL) == 1)

    def _open_apart(self, location: str) -> None:
        """Open the file again, so that it shares no cache with the handles that others hold.

        HDF5 shares its caches among a file's handles, and the others may be of an earlier version.
        It shares nothing between drivers, and the driver "log" without a log reads as the usual
        one does. Files that are opened so do share with one another, so outdated ones are closed.
        """
        access = self.file.id.get_access_plist()  # with its size of the chunk cache
        self.file.close()
        for reference in _files_opened_apart.valuerefs():
            earlier = reference()
            if earlier is not None and earlier.file and earlier.info.has_changed():
                earlier.close()
        access.set_fapl_log(b"", 0, 0)
        self.file = h5py.File(h5py.h5f.open(os.fsencode(location), h5py.h5f.ACC_RDONLY, access))
        # h5py does not tell the descriptor of this driver.
        descriptor = os.open(location, os.O_RDONLY)
        self.info = FileInfo(self.file, descriptor=descriptor)
        self._close_descriptor = weakref.finalize(self.info, os.close, descriptor)
        _files_opened_apart[id(self)] = self

    def close(self) -> None:
        super().close()
        self._close_descriptor()

    def dataset(self, path: str) -> h5py.Dataset:
        """Open a dataset, and have it read through fastnwb."""
        dataset = self.file[path]
        adopt_dataset(dataset, self.info)
        return dataset

    def cached_dataset(self, path: str) -> h5py.Dataset:
        """The same dataset object for each task, with what earlier tasks have learnt about it."""
        if path not in self._datasets:
            self._datasets[path] = self.dataset(path)
        return self._datasets[path]

    def release_lock(self) -> None:
        """Unlock the file, so that a worker that outlives its tasks keeps nobody from writing."""
        # Another handle, perhaps the parent's through a fork, would lose its lock too.
        if self.info.local is not None and self._is_only_handle():
            import fcntl

            with suppress(OSError):
                fcntl.flock(self.info.local.descriptor, fcntl.LOCK_UN)


class CheckingReader(DatasetReader):
    """An unpickled dataset's reader, which checks before each read that the file is unchanged."""

    def _describe(self) -> DatasetStorage:
        self.check_open()
        if self.file.has_changed():
            raise _changed_error(self.file.name)
        storage = super()._describe()
        self.cached_storage = None  # so that the next read comes here too
        return storage


def _read_direct(reader: CheckingReader, *args: Any, **kwargs: Any) -> None:
    reader.storage()  # raises if the file has changed
    h5py.Dataset(reader.id).read_direct(*args, **kwargs)


# By process id and identity: the files that stay open for later tasks, least recently used first.
_kept_files: OrderedDict[tuple[int, FileIdentity], ReopenedFile] = OrderedDict()
# By the same: the files that unpickled datasets hold open.
_held_files = weakref.WeakValueDictionary[tuple[int, FileIdentity], ReopenedFile]()
_files_opened_apart = weakref.WeakValueDictionary[int, ReopenedFile]()
_lock = ProcessLock()


def _kept_file(identity: FileIdentity) -> ReopenedFile:
    key = os.getpid(), identity
    with _lock():
        if key not in _kept_files or not _kept_files[key].file:
            _kept_files[key] = _open(identity)
            _kept_files[key].release_lock()
            if len(_kept_files) > MAX_OPEN_FILES:
                _kept_files.popitem(last=False)
        _kept_files.move_to_end(key)
        return _kept_files[key]


def _open(identity: FileIdentity) -> ReopenedFile:
    """Open a file, after closing what is kept of the same local path.

    No task will want an earlier version again, and a parent process's files are of no use here.
    """
    for process, kept in list(_kept_files):
        is_outdated = process != os.getpid() or kept != identity
        if is_outdated and identity.is_local and kept.location == identity.location:
            _kept_files.pop((process, kept)).close()
    return ReopenedFile(identity)
