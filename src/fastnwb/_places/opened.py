"""An HDF5 file that is opened without an IO."""

from collections.abc import Callable, Mapping, Sequence

import h5py

from fastnwb._arrays.cache import cache
from fastnwb._hdf5.dataset import adopt_in_place
from fastnwb._hdf5.files import OpenFile
from fastnwb._hdf5.prefetch.objects import prefetch_objects
from fastnwb._identity import Version
from fastnwb._remote.file import RemoteFile
from fastnwb._urls import is_url


class Opened:
    """For reading. ``needed`` are the patterns of objects that a URL is to fetch ahead."""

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
        self.facts = OpenFile(self.file, self.remote)
        # For whatever else has been opened on top of it.
        self.closers: list[Callable[[], object]] = []

    def dataset(self, name: str) -> h5py.Dataset:
        dataset = self.file[name]
        adopt_in_place(dataset, self.facts)
        return dataset

    def close(self) -> None:
        for close in self.closers:
            close()
        self.file.close()
        cache.sweep()
        if self.remote is not None:
            self.remote.close()
