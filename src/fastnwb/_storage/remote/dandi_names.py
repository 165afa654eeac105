"""Find the assets that a DANDI name stands for, and how to fetch them.

A *DANDI name* is what `is_dandi_name` accepts, such as "DANDI:000003". This module is the way in,
and imports `dandi_api`, and with it the optional package dandi, only when there is such a name.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fastnwb._common.urls import (
    DANDI_IDENTIFIER,
    DANDI_ROUTE,
    NWB_SUFFIXES,
    display_name,
    is_dandi_name,
    is_url,
)

if TYPE_CHECKING:
    from fastnwb._storage.remote.dandi_api import Asset

# The parameters of a route that choose assets. A web page adds others, such as "page".
SELECTING_PARAMETERS = ("location", "path", "glob")


class IsAStoreError(IsADirectoryError):
    """A Zarr store is where an HDF5 file was asked for. `find_file` adds how to fetch it."""

    url: str
    options: Mapping[str, object]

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
    try:
        from fastnwb._storage.remote.dandi_api import look_up
    except ImportError as error:
        raise ImportError(
            f"{display_name(name)} is a name on DANDI, which needs the extra fastnwb[dandi] "
            f"({error}); install that, or run: pip install dandi fsspec aiohttp"
        ) from None
    assets = look_up(_usual_spelling(name), display_name(name), options, single)
    if not assets:
        sought = " and ".join(NWB_SUFFIXES)
        raise FileNotFoundError(
            f"no NWB file was found for {display_name(name)} (only {sought} count)"
        )
    return assets


def find_file(name: str, options: Mapping[str, object]) -> "Asset":
    """The one asset that a name stands for. For a store, the error tells where that is."""
    (asset, *_) = list_assets(name, options, single=True)
    if asset.is_store:
        error = IsAStoreError.at(asset.name)
        error.url, error.options = asset.url, asset.options
        raise error
    return asset


def _usual_spelling(name: str) -> str:
    """The name in a form that dandi parses, without a login and without idle parameters.

    dandi would request any other URL, in the hope of a redirect.
    """
    identifier = DANDI_IDENTIFIER.fullmatch(name)
    if identifier:
        instance, dandiset, version, path = identifier.groups("")
        return f"dandi://{instance}/{dandiset}{'@' if version else ''}{version.lower()}{path}"
    match = DANDI_ROUTE.fullmatch(name)
    if match is None:
        return name
    url = match["scheme"] + match["route"].removesuffix("/info")
    parameters = dict(pair.partition("=")[::2] for pair in (match["query"] or "").split("&"))
    selecting = [parameter for parameter in SELECTING_PARAMETERS if parameters.get(parameter)]
    if len(selecting) > 1:
        raise ValueError(f"{display_name(name)} has {' and '.join(selecting)}; give only one")
    if url.endswith("/assets/paths"):  # the route by which the web page lists a folder
        folder = parameters.get("path_prefix", "")
        url, selecting = url.removesuffix("/paths"), ["path"] * bool(folder)
        parameters["path"] = f"{folder.removesuffix('/').removesuffix('%2F')}/"
    if not selecting:
        return url.removesuffix("/assets")
    slash = "/" if url.endswith("/assets") else ""
    # In a query a plus is a space. The names that fastnwb makes quote a real one.
    return f"{url}{slash}?{selecting[0]}={parameters[selecting[0]].replace('+', '%20')}"
