"""The local files that a source consists of, which must neither be replaced nor change."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias
from urllib.parse import unquote

import h5py
from h5py import h5d, h5l, h5o

from fastnwb._common.errors import FileChangedError
from fastnwb._common.urls import is_url
from fastnwb._storage.hdf5.metadata.handles import links_below
from fastnwb._storage.hdf5.other_files import OWN_FILE, is_stored_elsewhere

# What tells whether a file has been written to or replaced. None is for a missing one.
Version: TypeAlias = tuple[int, ...] | None

# The start of a URL that leads to the local disk.
_LOCAL_URL = re.compile(r"(?:file|local)://(?:localhost(?=/))?(?:/(?=[a-z]:))?", re.IGNORECASE)


def local_paths(source: str) -> list[str]:
    """The local files that a path or a URL may stand for."""
    if not is_url(source):
        return [source]
    last = source.rpartition("::")[2]
    start = _LOCAL_URL.match(last)
    if start is None and is_url(last):
        return []
    path = os.path.expanduser(last[start.end() if start else 0 :])
    return [path, unquote(path)]


def is_same_file(one: str, other: str) -> bool:
    """Whether two paths lead to one file, or would if it were there."""
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))


def linked_files(source: str, is_thorough: bool) -> Iterator[str]:
    """The files that the external links of a local file lead to, whether they are there or not.

    With ``is_thorough``, also those that hold values or frames, and all that those link to in turn.
    """
    pending, seen = [source], {os.path.realpath(source)}
    for path in pending:  # which grows
        if not (os.path.isfile(path) and h5py.is_hdf5(path)):
            continue
        with h5py.File(path, "r") as file:
            found = list(_files_named_in(file, is_thorough))
        for other in found:
            if os.path.realpath(other) not in seen:
                seen.add(os.path.realpath(other))
                yield other
                pending += [other] if is_thorough else []


def _files_named_in(file: h5py.File, with_datasets: bool) -> Iterator[str]:
    for path, address, kind in links_below(file["/"].id):
        if kind == h5l.TYPE_EXTERNAL:
            name = os.fsdecode(file.id.links.get_val(path)[0])
            yield _found(name, file.filename, "HDF5_EXT_PREFIX")
        elif with_datasets and address is not None:
            handle = h5o.open(file.id, path)
            if isinstance(handle, h5d.DatasetID):
                yield from files_behind(dataset := h5py.Dataset(handle))
                if path.endswith(b"/external_file") and h5py.check_string_dtype(dataset.dtype):
                    videos = map(os.fsdecode, dataset[...].flat)
                    yield from (os.path.join(os.path.dirname(file.filename), v) for v in videos)


def files_behind(dataset: h5py.Dataset) -> Iterator[str]:
    """The other files that hold the values of a virtual or an external dataset."""
    if not is_stored_elsewhere(dataset.id):
        return
    creation, own = dataset.id.get_create_plist(), dataset.file.filename
    for name, *_ in dataset.external or ():
        yield os.path.join(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), name)
        yield os.path.join(os.path.dirname(own), name)
    count = creation.get_virtual_count() if dataset.is_virtual else 0
    for name in set(map(creation.get_virtual_filename, range(count))) - {OWN_FILE}:
        if "%b" in name:  # a numbered series of files
            pattern = glob.escape(os.path.join(os.path.dirname(own), name))
            yield from glob.glob(pattern.replace("%b", "[0-9]*"))
        else:
            yield _found(name.replace("%%", "%"), own, "HDF5_VDS_PREFIX")


def _found(name: str, named_in: str, variable: str) -> str:
    """The file that HDF5 takes for a name in another file, or else where that belongs."""
    folder = os.path.dirname(os.path.abspath(named_in))
    prefixes = os.environ.get(variable, "").replace("${ORIGIN}", folder).split(os.pathsep)
    folders = [*filter(None, prefixes), folder, "", os.path.dirname(os.path.realpath(named_in))]
    is_absolute = os.path.isabs(name)
    paths = [os.path.join(f, os.path.basename(name) if is_absolute else name) for f in folders]
    paths = [name, *paths] if is_absolute else paths
    return next(filter(os.path.exists, paths), os.path.join(folder, name))


class SourceFiles:
    """The local files that are read for a part, with the versions at which they were first met."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._versions: dict[str, Version] = {}
        self.add(paths)

    def __iter__(self) -> Iterator[str]:
        return (path for path, version in self._versions.items() if version)

    def add(self, paths: Iterable[str]) -> None:
        for path in map(os.path.abspath, set(paths)):
            self._versions.setdefault(path, _version(path))

    def check_unchanged(self) -> None:
        for path, version in self._versions.items():
            if _version(path) != version:
                raise FileChangedError(
                    f"{path} has changed while a part of it was saved; save again once nothing "
                    "writes to it"
                )

    @contextmanager
    def blaming_changes(self) -> Iterator[None]:
        """If the block fails and a file has changed, raise that as the cause."""
        try:
            yield
        except FileChangedError:
            raise
        except Exception:
            self.check_unchanged()
            raise


def _version(path: str) -> Version:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    # A program may put the time of modification back, but not that of the change.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
