"""Recognise a Zarr store by its place."""

import os
from urllib.parse import urlsplit

from fastnwb._urls import is_url

# What is at the root of a store, in the formats 2 and 3.
ROOT_FILES = (".zgroup", "zarr.json")


def is_store(place: str) -> bool:
    """A URL is judged by its looks, as ``pynwb.read_nwb`` judges it."""
    if not is_url(place):
        return any(os.path.isfile(os.path.join(place, name)) for name in ROOT_FILES)
    url = urlsplit(place.rpartition("::")[2])
    is_dandis = "dandiarchive" in url.netloc + url.path and "/zarr/" in url.path
    return is_dandis or url.path.rstrip("/").endswith(".zarr")
