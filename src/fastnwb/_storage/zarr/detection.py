"""Recognise a Zarr store by its location, which is a path or a URL."""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from fastnwb._common.urls import is_dandi_name, is_url
from fastnwb._storage.remote.remote_file import NotHDF5Error, RemoteFile

# The file that is at the root of a store, in the formats 2 and 3.
ROOT_FILES = (".zgroup", "zarr.json")
# How opening a store's URL as one file fails. S3 says "forbidden" of a missing key unless one may
# list the bucket, and a web server may send a listing of the folder.
NO_HDF5_FILE_ERRORS = (FileNotFoundError, IsADirectoryError, PermissionError, NotHDF5Error)


def is_store(location: str) -> bool:
    """Whether a store is at a location. A URL is judged by its text, as in ``pynwb.read_nwb``."""
    if not is_url(location):
        return any(os.path.isfile(os.path.join(location, name)) for name in ROOT_FILES)
    if is_dandi_name(location):  # the archive tells
        return False
    url = urlsplit(location.rpartition("::")[2])
    is_on_dandi = "dandiarchive" in url.netloc + url.path and "/zarr/" in url.path
    return is_on_dandi or url.path.rstrip("/").endswith(".zarr")


def has_remote_store(url: str, options: Mapping[str, object]) -> bool:
    """Ask the server whether a store is at a URL that has turned out to hold no HDF5 file.

    If the server fails, the answer is False, so that the caller reports its own error about the
    URL, and not one about a name that the user never gave.
    """
    if not is_url(url) or "?" in url or is_dandi_name(url):  # a query mostly signs one object
        return False
    for name in ROOT_FILES:
        try:
            with RemoteFile(f"{url.rstrip('/')}/{name}", options) as file:
                # Some servers answer any path with a page of their own.
                if file.read(1) == b"{" and b'"zarr_format"' in file.read():
                    return True
        except NO_HDF5_FILE_ERRORS:
            continue
        except OSError:
            break  # the next name would only wait out the same attempts
    return False
