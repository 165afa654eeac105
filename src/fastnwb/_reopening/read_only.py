"""An HDF5 file that is opened without an IO.

Choose the IO of hdmf-zarr that reads a store.
"""

import os
from collections.abc import Callable, Mapping, Sequence

import h5py
from hdmf.backends.io import HDMFIO
from hdmf.container import Container

from fastnwb._arrays.chunk_cache import chunk_cache
from fastnwb._hdf5.dataset import adopt_dataset
from fastnwb._hdf5.file_info import FileInfo
from fastnwb._hdf5.prefetch.objects import prefetch_objects
from fastnwb._identity import Version
from fastnwb._plugin import zarr_patches
from fastnwb._remote.remote_file import RemoteFile
from fastnwb._urls import display_name, is_url


class ReadOnlyFile:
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
        self.info = FileInfo(self.file, self.remote)
        # For whatever else has been opened on top of it.
        self.closers: list[Callable[[], object]] = []

    def dataset(self, name: str) -> h5py.Dataset:
        dataset = self.file[name]
        adopt_dataset(dataset, self.info)
        return dataset

    def close(self) -> None:
        for close in self.closers:
            close()
        self.file.close()
        chunk_cache.sweep()
        if self.remote is not None:
            self.remote.close()


def open_store(place: str, options: Mapping[str, object] | None = None) -> HDMFIO:
    """For reading, as stock does it."""
    try:
        import hdmf_zarr
    except ImportError as error:
        raise ImportError(
            f"{display_name(place)} is a Zarr store, which needs the extra fastnwb[zarr] "
            f"({error}); install that, or run: pip install hdmf-zarr"
        ) from None
    given = dict(options) if options and is_url(place) else None
    kind = hdmf_zarr.NWBZarrIO
    if hasattr(hdmf_zarr, "NWBZarrV2IO"):
        kind = hdmf_zarr.NWBZarrV2IO if hdmf_zarr.is_zarr_v2_file(place, given) else kind
    elif os.path.isfile(os.path.join(place, "zarr.json")):
        raise OSError("it is in Zarr's format 3, which needs hdmf-zarr 0.14 and Python 3.12")
    return kind(place, mode="r", storage_options=given)


def read_fast(io: HDMFIO) -> Container:
    """As under `enable`, which other threads would notice."""
    return zarr_patches.hdmfio_read(type(io).read, io)
