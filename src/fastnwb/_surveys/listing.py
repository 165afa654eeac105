"""Turn the ``files`` argument of a survey into a list of files."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union

from fastnwb._common.urls import (
    NWB_SUFFIXES,
    display_name,
    full_url,
    is_dandi_name,
    is_url,
    names_dandi_asset,
    public_name,
    redact,
)
from fastnwb._storage.remote.dandi_names import list_assets
from fastnwb._storage.zarr.detection import is_store

if TYPE_CHECKING:
    import pandas as pd

Files: TypeAlias = Union[str, os.PathLike[str], Iterable[str | os.PathLike[str]], "pd.DataFrame"]


class ListedFile(NamedTuple):
    """One file of a survey, with all that another process needs to open it."""

    # As the index "file" has it, so without secrets.
    name: str
    # An absolute path, a URL, or the DANDI name of an asset that is yet to be looked up.
    location: str
    # The storage options of a URL.
    options: Mapping[str, object]
    # What a pickle holds in its place, if the options have an API key that fastnwb has found.
    without_key: "ListedFile | None" = None

    def __reduce__(self) -> tuple[object, ...]:
        return ListedFile, tuple(self.without_key or self)

    def __repr__(self) -> str:
        # An executor may log the arguments of a task that fails.
        return f"ListedFile({self.name!r})"


def list_files(files: Files, storage_options: Mapping[str, object] | None) -> list[ListedFile]:
    """The files that ``files`` stands for, with the assets of each dandiset in its place."""
    options = dict(storage_options or {})
    listed: list[ListedFile] = []
    for name in _names(files):
        # Single assets are looked up as they are read, so side by side, and each can be skipped.
        if is_dandi_name(name) and not names_dandi_asset(name):
            for asset in list_assets(name, options):
                by_name = ListedFile(asset.name, asset.name, options)
                portable = by_name if asset.has_found_key else None
                by_url = ListedFile(asset.name, asset.url, asset.options, portable)
                listed.append(by_name if asset.is_store else by_url)
        elif is_dandi_name(name):
            listed.append(ListedFile(display_name(name), name, options))
        elif is_url(name):
            url = full_url(name)
            listed.append(ListedFile(public_name(url), url, options))
        else:
            listed.append(ListedFile(name, os.path.abspath(name), options))
    return listed


def _names(files: Files) -> list[str]:
    """The paths and URLs in ``files``. A lone folder or pattern is searched."""
    if not isinstance(files, (str, os.PathLike)):
        import pandas as pd  # which ``fastnwb --list`` does without

        if isinstance(files, (pd.DataFrame, pd.MultiIndex)):
            files = _files_of(files)
        try:
            return [_expand_user(os.fsdecode(file)) for file in files]
        except TypeError:
            shown = redact(repr(files))
            raise TypeError(f"files must be paths or URLs, not {shown:.80}") from None
    given = os.fspath(files)
    path = _expand_user(given)
    if os.path.isdir(path) and not is_store(path):
        found = sorted(_files_below(path, set()))
    elif is_url(path) or os.path.lexists(path) or glob.escape(path) == path:
        return [path]
    else:
        found = sorted(glob.glob(path, recursive=True))
    if not found:
        sought = f" (only {' and '.join(NWB_SUFFIXES)} count)" if os.path.isdir(path) else ""
        raise FileNotFoundError(f"no NWB file was found for {given}{sought}")
    return found


def _files_of(rows: "pd.DataFrame | pd.MultiIndex") -> list[str]:
    """The distinct files that the rows of a survey come from, in the order of the rows."""
    import pandas as pd

    index = rows.index if isinstance(rows, pd.DataFrame) else rows
    if "file" in index.names:
        return list(index.unique("file"))
    if isinstance(rows, pd.DataFrame) and "file" in rows.columns:  # as after reset_index()
        return list(rows["file"].unique())
    raise TypeError(
        "a frame for files needs an index or a column named 'file', as the surveys give it; "
        "frame.loc[name] drops that, and frame.loc[[name]] keeps it"
    )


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
        elif path.endswith(NWB_SUFFIXES):
            yield path
