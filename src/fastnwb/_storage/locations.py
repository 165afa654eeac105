"""Open for reading what is at a location, which is a path, a URL or a DANDI name."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import h5py

from fastnwb._common.identity import Version
from fastnwb._common.settings import HDF5_CHUNK_CACHE_BYTES
from fastnwb._common.urls import full_url, is_url
from fastnwb._engine.arrays.chunk_cache import chunk_cache
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.metadata.handles import passing_on_interrupts
from fastnwb._storage.hdf5.prefetch.objects import prefetch_all
from fastnwb._storage.hdf5.stored_objects import StoredObject
from fastnwb._storage.remote.dandi_names import IsAStoreError
from fastnwb._storage.remote.remote_file import RemoteFile
from fastnwb._storage.zarr.detection import NO_HDF5_FILE_ERRORS, has_remote_store, is_store

if TYPE_CHECKING:
    from fastnwb._storage.remote.dandi_api import Asset

# Fetches ahead from a URL what its caller will need, before HDF5 opens the file.
Prefetch = Callable[[RemoteFile], None]


class Store(NamedTuple):
    """A Zarr store, with the storage options that the user gave."""

    location: str
    options: Mapping[str, object]
    # What a DANDI name stands for.
    asset: "Asset | None" = None


def open_location(
    location: str, options: Mapping[str, object], prefetch: Prefetch | None = None
) -> "ReadOnlyFile | Store":
    """Open the HDF5 file at a location, or find that a store is there."""
    location = full_url(location)
    if is_store(location):
        return Store(location, options)
    if os.path.isdir(location):
        raise OSError("it is a folder, which is searched only if it is given alone")
    try:
        return ReadOnlyFile(location, options, prefetch=prefetch)
    except IsAStoreError as error:
        return Store(location, options, error.asset)
    except NO_HDF5_FILE_ERRORS:
        if has_remote_store(location, options):
            return Store(location, options)
        raise


class ReadOnlyFile:
    """An HDF5 file opened from a location, without an hdmf IO.

    The other arguments matter only for a URL: ``options`` are its storage options, and ``version``
    is the version that it must have.
    """

    def __init__(
        self,
        location: str,
        options: Mapping[str, object],
        version: Version | None = None,
        prefetch: Prefetch | None = None,
    ) -> None:
        location = full_url(location)
        self.remote = RemoteFile(location, options, version) if is_url(location) else None
        if self.remote is None:
            self.file = h5py.File(location, "r", rdcc_nbytes=HDF5_CHUNK_CACHE_BYTES)
        else:
            try:
                with passing_on_interrupts(), self.remote.reporting_faults():
                    if prefetch is not None:
                        prefetch(self.remote)
                    self.file = self.remote.open_hdf5()
            except BaseException:
                self.remote.close()
                raise
        self.info = FileInfo(self.file, self.remote)
        # Functions that close whatever else has been opened on top of the file.
        self.closers: list[Callable[[], object]] = []

    def root(self) -> StoredObject:
        root = StoredObject.root_of(self.file, self.info, partial(prefetch_all, self.remote))
        self.closers.append(root.metadata.close_linked_files)
        return root

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Close the file at the end, and raise the error of a failed request, which HDF5 hides."""
        reporting = nullcontext() if self.remote is None else self.remote.reporting_faults()
        with closing(self), passing_on_interrupts(), reporting:
            yield

    def close(self) -> None:
        for close in self.closers:
            close()
        self.file.close()
        chunk_cache.sweep()
        if self.remote is not None:
            self.remote.close()
