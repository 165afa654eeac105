"""Opens a Zarr store for reading, with the IO classes of hdmf-zarr."""

import os
from collections.abc import Mapping
from typing import Any, cast

from hdmf.backends.io import HDMFIO
from hdmf.container import Container
from pynwb import NWBFile

from fastnwb._common.urls import display_name, is_url
from fastnwb._plugin import zarr_patches
from fastnwb._storage.locations import Store, open_location


def open_store(
    location: str, options: Mapping[str, object] | None = None, load_namespaces: bool = True
) -> HDMFIO:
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
    return io_class(
        location, mode="r", load_namespaces=load_namespaces, storage_options=storage_options
    )


def read_fast(io: HDMFIO) -> Container:
    """Read a store through fastnwb, without calling `enable`, which other threads would notice."""
    return zarr_patches.hdmfio_read(type(io).read, io)


def read_dandi_store(
    name: str, mode: str = "r", storage_options: Mapping[str, object] | None = None, **others: Any
) -> NWBFile:
    """Read a store by its DANDI name, which hdmf-zarr's own classes do not take."""
    if mode != "r":
        raise ValueError(f"a URL can be opened with mode 'r' only, not {mode!r}")
    refused = [argument for argument, value in others.items() if value is not None]
    if refused:
        raise ValueError(f"{display_name(name)} is a Zarr store, and {refused} need an HDF5 file")
    store = open_location(name, storage_options or {})
    assert isinstance(store, Store)  # as its name ends in ".zarr"
    return cast(NWBFile, read_fast(open_store(*store)))
