"""Turn the ``files`` argument of a survey into a list of paths and URLs."""

import glob
import os
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from fastnwb._urls import is_url
from fastnwb._zarr.detection import is_store

Files: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

SUFFIXES = (".nwb", ".nwb.zarr")


def list_files(files: Files) -> list[str]:
    """The paths and URLs that ``files`` stands for. A lone folder or pattern is searched."""
    if not isinstance(files, (str, os.PathLike)):
        try:
            return [_expand_user(os.fsdecode(file)) for file in files]
        except TypeError:
            raise TypeError(f"files must be paths or URLs, not {files!r:.80}") from None
    given = os.fspath(files)
    path = _expand_user(given)
    if os.path.isdir(path) and not is_store(path):
        found = sorted(_files_below(path, set()))
    elif is_url(path) or os.path.lexists(path) or glob.escape(path) == path:
        return [path]
    else:
        found = sorted(glob.glob(path, recursive=True))
    if not found:
        sought = f" (only {' and '.join(SUFFIXES)} count)" if os.path.isdir(path) else ""
        raise FileNotFoundError(f"no NWB file was found for {given}{sought}")
    return found


def _expand_user(path: str) -> str:
    """The path with a leading "~" expanded, unless a file really has that name."""
    return os.path.expanduser(path) if path[:1] == "~" and not os.path.lexists(path) else path


def _files_below(folder: str, ancestors: set[str]) -> Iterator[str]:
    """The NWB files below a folder. No store is entered, as it may hold millions of chunks."""
    real_path = os.path.realpath(folder)
    if real_path in ancestors:  # a cycle of symbolic links
        return
    # A pattern leaves out hidden files, and with them git-annex's second copies.
    for path in glob.iglob(os.path.join(glob.escape(folder), "*")):
        if os.path.isdir(path) and not is_store(path):
            yield from _files_below(path, ancestors | {real_path})
        elif path.endswith(SUFFIXES):
            yield path
