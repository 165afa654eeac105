"""Opens a URL wherever stock takes the path of an HDF5 file."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import pynwb
from hdmf.backends.hdf5 import HDF5IO

from fastnwb._common.urls import is_dandi_name, is_url
from fastnwb._common.user_warnings import warn_user
from fastnwb._opening.parts.needs import METADATA_PATTERNS
from fastnwb._opening.type_maps import may_share_schemas
from fastnwb._patching.originals import DocvalMethod, P
from fastnwb._patching.signatures import arguments_by_name
from fastnwb._plugin.io_state import state_of
from fastnwb._plugin.patches import install_patches
from fastnwb._plugin.streams import stand_in_of
from fastnwb._storage.hdf5.metadata.handles import passing_on_interrupts
from fastnwb._storage.hdf5.prefetch.objects import prefetch_objects
from fastnwb._storage.hdf5.stored_objects import (
    is_nwb,
)
from fastnwb._storage.locations import ReadOnlyFile, Store, open_location
from fastnwb._storage.remote.dandi_login import without_prompts
from fastnwb._storage.remote.dandi_names import IsAStoreError
from fastnwb._storage.remote.remote_file import NotHDF5Error, RemoteFile
from fastnwb._storage.zarr.detection import is_store


@contextmanager
def opening_url(
    io: HDF5IO, arguments: dict[str, Any], options: Mapping[str, object] | None = None
) -> Iterator[None]:
    """Open the URL in the ``arguments`` of an IO, for a block that calls the IO's ``__init__``.

    The open file is put among the arguments, and is closed if the block fails. The arguments of
    a local file stay as they are. ``options`` are those of the URL's fsspec file system.
    """
    path = arguments.get("path")
    mode = arguments.get("mode", "r")
    if not is_url(path) or arguments.get("file") is not None or arguments.get("driver") is not None:
        if options is not None:
            raise ValueError("storage_options needs a URL for path, and no file or driver")
        if isinstance(path, (str, os.PathLike)) and not is_url(path) and is_store(os.fspath(path)):
            raise IsAStoreError.at(os.fspath(path))
        with passing_on_interrupts(), _opening_stream(io, arguments.get("file")):
            yield
        return
    if mode != "r":
        raise ValueError(f"a URL can be opened with mode 'r' only, not {mode!r}")
    install_patches()  # so that closing the IO closes the connection
    opened = open_location(str(path), options or {}, _prefetch_schema)
    if isinstance(opened, Store):
        raise IsAStoreError.at(str(path))
    state_of(io).remote = opened.remote
    arguments["file"], arguments["path"] = opened.file, opened.file.filename
    try:
        with reporting_faults(io):
            yield
    except BaseException:
        opened.close()
        raise


@contextmanager
def _opening_stream(io: HDF5IO, file: object) -> Iterator[None]:
    """If ``file`` reads through a stand-in, have the IO treat that as the connection to a URL."""
    remote = stand_in_of(file)
    if remote is None or state_of(io).remote is remote:
        yield
        return
    install_patches()  # so that closing the IO closes the connection
    state_of(io).remote = remote
    try:
        with remote.reporting_faults():
            _prefetch_schema(remote)
            yield
    except BaseException:
        state_of(io).remote = None  # the file is still the user's, and stays open
        raise


def _prefetch_schema(remote: RemoteFile) -> None:
    # Stock's way to the schema has HDF5 search the whole file.
    needed = METADATA_PATTERNS if may_share_schemas() else ["**"]
    prefetch_objects(remote, needed, likely=["**"])


def hdf5io_init(
    original: DocvalMethod[HDF5IO, None], io: HDF5IO, *args: Any, **kwargs: Any
) -> None:
    with _opening_stream(io, arguments_by_name(original, args, kwargs).get("file")):
        original(io, *args, **kwargs)


@contextmanager
def reporting_faults(io: HDF5IO) -> Iterator[None]:
    """Raise Ctrl-C and the error of a failed request as they are, which h5py or hdmf may hide."""
    remote = state_of(io).remote
    with passing_on_interrupts(), nullcontext() if remote is None else remote.reporting_faults():
        yield


def can_open(url: str, options: Mapping[str, object] | None, needs_nwb: bool) -> bool:
    """Whether an HDF5 file is at the URL, or with ``needs_nwb`` an NWB file.

    Like stock's ``can_read``, this does not raise. A file that cannot be reached gets a warning.
    """
    try:
        with without_prompts():
            file = ReadOnlyFile(url, options or {})
        with file.reading():
            return not needs_nwb or is_nwb(file.file.attrs)
    except (FileNotFoundError, IsADirectoryError, NotHDF5Error):
        return False
    except OSError as error:
        warn_user(str(error))
        return False


def nwbhdf5io_can_read(original: Callable[[str], bool], path: str) -> bool:
    return can_open(path, None, needs_nwb=True) if is_url(path) else original(path)


def nwbhdf5io_read_nwb(
    original: Callable[P, pynwb.NWBFile], /, *args: P.args, **kwargs: P.kwargs
) -> pynwb.NWBFile:
    """Open a URL through fastnwb. Stock would open it through fsspec's own file object."""
    given = [value for value in (*args, *kwargs.values()) if value is not None]
    path = args[0] if args else kwargs.get("path")
    if not is_url(path) or len(given) > 1:
        return original(*args, **kwargs)
    try:
        io = pynwb.NWBHDF5IO(path)
    except IsAStoreError:
        # pynwb sends a URL here unless its name is that of a store.
        if is_dandi_name(str(path)):
            raise
        from hdmf_zarr import NWBZarrIO

        return NWBZarrIO.read_nwb(path=path)
    try:
        return io.read()
    except BaseException:
        io.close()
        raise
