"""Open an HDF5 file at a path or URL for reading, without an IO."""

from collections.abc import Callable, Mapping, Sequence

import h5py

from fastnwb._arrays.chunk_cache import chunk_cache
from fastnwb._hdf5.dataset import adopt_dataset
from fastnwb._hdf5.file_info import FileInfo
from fastnwb._hdf5.prefetch.objects import prefetch_objects
from fastnwb._identity import Version
from fastnwb._remote.remote_file import RemoteFile
from fastnwb._urls import is_url


class ReadOnlyFile:
    """An HDF5 file opened from a path or URL, without an hdmf IO.

    The other arguments matter only for a URL: ``options`` are its storage options, ``version`` is
    the version that it must have, and ``needed`` has patterns of the objects to fetch ahead.
    """

    def __init__(
        self,
        location: str,
        options: Mapping[str, object],
        version: Version | None = None,
        needed: Sequence[str] = (),
    ) -> None:
        self.remote = RemoteFile(location, options, version) if is_url(location) else None
        if self.remote is None:
            self.file = h5py.File(location, "r")
        else:
            try:
                with self.remote.reporting_faults():
                    prefetch_objects(self.remote, needed, follow_references=False)
                    self.file = self.remote.open_hdf5()
            except BaseException:
                self.remote.close()
                raise
        self.info = FileInfo(self.file, self.remote)
        # Functions that close whatever else has been opened on top of the file.
        self.closers: list[Callable[[], object]] = []

    def dataset(self, path: str) -> h5py.Dataset:
        """Open a dataset, and have it read through fastnwb."""
        dataset = self.file[path]
        adopt_dataset(dataset, self.info)
        return dataset

    def close(self) -> None:
        for close in self.closers:
            close()
        self.file.close()
        chunk_cache.sweep()
        if self.remote is not None:
            self.remote.close()
