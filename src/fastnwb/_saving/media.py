"""Have the relative paths of videos and images lead to the same files from the part's folder."""

import ntpath
import os
import re
from collections.abc import Iterator
from urllib.parse import quote, urljoin

import h5py
import numpy as np

from fastnwb._common.errors import escaped
from fastnwb._common.urls import display_name, is_url
from fastnwb._common.user_warnings import warn_user
from fastnwb._engine.selection.axes import Array
from fastnwb._saving.places import Place, Places
from fastnwb._saving.source_files import local_paths

# A URL that names a file by an id, as DANDI's do, tells nothing of the files beside it.
DOWNLOAD_LINK = re.compile(r"/(download|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})/?$")


def redirected_media(places: Places, source: str, target: str) -> dict[str, Array]:
    """The new values of each dataset of paths that has to change, by its own path."""
    target_folder = os.path.realpath(os.path.dirname(target))
    found = {}
    for place in _lists_of_files(places):
        is_of_source = place.stored.id.fileno == places.file_number
        holder = source if is_of_source else place.stored.file.filename
        old = [os.fsdecode(path) for path in place.stored[...].flat]
        new = [_seen_from(target_folder, path, holder) for path in old]
        if any(map(_is_relative, new)) and DOWNLOAD_LINK.search(_url_of(holder)):
            warn_user(
                escaped(
                    f"{place} has relative paths, and a download link has no folder, so they now "
                    "start from the part's folder; put the files there, or give the source by a "
                    "URL or a dandi:// name that has its path"
                )
            )
        if new != old:
            values = np.array(list(map(os.fsencode, new)), h5py.string_dtype())
            found[place.path] = values.reshape(place.stored.shape)
    return found


def _lists_of_files(places: Places) -> Iterator[Place]:
    for place in places.by_path.values():
        is_of_series = "ImageSeries" in places.parent_of(place).types
        is_list = is_of_series and place.path.endswith("/external_file")
        if (is_list or "ExternalImage" in place.types) and place.is_home and place.stored.size:
            yield place


def _is_relative(path: str) -> bool:
    return bool(path) and not (is_url(path) or os.path.isabs(path) or ntpath.isabs(path))


def _url_of(holder: str) -> str:
    """The URL of a file without its secrets, or "" for a local file."""
    is_local = any(map(os.path.exists, local_paths(holder)))
    return "" if is_local else display_name(holder.rpartition("::")[2])


def _seen_from(folder: str, path: str, holder: str) -> str:
    """A path that the file ``holder`` has, as a file in a folder must have it."""
    if not _is_relative(path):
        return path
    if url := _url_of(holder):
        return _beside_url(url, path)
    local = next(filter(os.path.exists, local_paths(holder)))
    old_folder = os.path.realpath(os.path.dirname(local))
    if old_folder == folder:
        return path
    absolute = os.path.join(old_folder, path)
    # A file that is itself a symbolic link may have its videos beside its target.
    beside_real = os.path.join(os.path.dirname(os.path.realpath(local)), path)
    absolute = next(filter(os.path.exists, (absolute, beside_real)), absolute)
    try:
        return os.path.relpath(absolute, folder).replace(os.sep, "/")
    except ValueError:  # it is on another drive
        return absolute


def _beside_url(url: str, path: str) -> str:
    """The URL of a relative path. It stays as it is if the URL has no folder."""
    if DOWNLOAD_LINK.search(url):
        return path
    scheme, separator, rest = url.rpartition("://")
    path = quote(path) if scheme.startswith("http") else path
    # urljoin knows only some schemes.
    return scheme + separator + urljoin(f"http://{rest}", path).removeprefix("http://")
