"""Choose the IO of hdmf-zarr that reads a store."""

import os
from collections.abc import Mapping

from hdmf.backends.io import HDMFIO
from hdmf.container import Container

from fastnwb._plugin import stores
from fastnwb._urls import display_name, is_url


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
    return stores.read(type(io).read, io)
