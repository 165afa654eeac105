"""Open a path or URL for reading: an HDF5 file without an IO, or a Zarr store with one."""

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


def open_store(location: str, options: Mapping[str, object] | None = None) -> HDMFIO:
    """Open a Zarr store for reading, with the IO of hdmf-zarr that suits its format."""
    try:
        import hdmf_zarr
    except ImportError as error:
        raise ImportError(
            f"{display_name(location)} is a Zarr store, which needs the extra fastnwb[zarr] "
            f"({error}); install that, or run: pip install hdmf-zarr"
        ) from None
    storage_options = dict(options) if options and is_url(location) else None
    io_class = hdmf_zarr.NWBZarrIO
    if hasattr(hdmf_zarr, "NWBZarrV2IO"):
        if hdmf_zarr.is_zarr_v2_file(location, storage_options):
            io_class = hdmf_zarr.NWBZarrV2IO
    elif os.path.isfile(os.path.join(location, "zarr.json")):
        raise OSError("it is in Zarr's format 3, which needs hdmf-zarr 0.14 and Python 3.12")
    return io_class(location, mode="r", storage_options=storage_options)


def read_fast(io: HDMFIO) -> Container:
    """Read a store through fastnwb, without calling `enable`, which other threads would notice."""
    return zarr_patches.hdmfio_read(type(io).read, io)
