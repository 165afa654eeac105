"""Find the assets that a DANDI name stands for, and how to fetch them.

A *DANDI name* is what `is_dandi_name` accepts, such as "DANDI:000003". This module is the way in.
It imports `dandi_api`, and with it the optional package dandi, only when there is such a name.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fastnwb._common.urls import NWB_SUFFIXES, display_name, is_dandi_name, is_url
from fastnwb._storage.remote.dandi_parsing import parse_name

if TYPE_CHECKING:
    from fastnwb._storage.remote.dandi_api import Asset


class IsAStoreError(IsADirectoryError):
    """A Zarr store is where an HDF5 file was asked for. `find_file` adds how to fetch it."""

    asset: "Asset"

    @classmethod
    def at(cls, location: str) -> "IsAStoreError":
        name = display_name(location) if is_url(location) else location
        advice = "call fastnwb.enable(), and open it with hdmf_zarr.NWBZarrIO"
        if is_dandi_name(location):
            advice = f"read it with FastNWBHDF5IO.read_nwb({name!r})"
        return cls(f"{name} is no HDF5 file, and looks like a Zarr store; {advice}")


def list_assets(name: str, options: Mapping[str, object], single: bool = False) -> list["Asset"]:
    """The NWB assets of a name, in the order of their paths. There is at least one.

    With ``single``, a name of a dandiset or a folder is refused.
    """
    shown = display_name(name)
    try:
        from fastnwb._storage.remote.dandi_api import look_up
    except ImportError as error:
        raise ImportError(
            f"{shown} is a name on DANDI, which needs the extra fastnwb[dandi] "
            f"({error}); install that, or run: pip install dandi fsspec aiohttp"
        ) from None
    parsed = parse_name(name)
    if single and parsed.by not in ("path", "id"):
        raise IsADirectoryError(
            f"{shown} names no single file; read_contents and read_sessions take it, "
            "and their index has a name for each of its files"
        )
    assets = look_up(parsed, shown, options)
    if not assets:
        sought = " and ".join(NWB_SUFFIXES)
        raise FileNotFoundError(f"no NWB file was found for {shown} (only {sought} count)")
    return assets


def find_asset(name: str, options: Mapping[str, object]) -> "Asset":
    """The one file or store that a name stands for, with this process's login if it needs one."""
    return list_assets(name, options, single=True)[0]


def find_file(name: str, options: Mapping[str, object]) -> "Asset":
    """The one file that a name stands for. For a store, the error tells where that is."""
    asset = find_asset(name, options)
    if asset.is_store:
        error = IsAStoreError.at(asset.name)
        error.asset = asset
        raise error
    return asset
