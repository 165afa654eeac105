"""Opens a URL wherever stock takes the path of an HDF5 file."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import h5py
import pynwb
from hdmf.backends.hdf5 import HDF5IO

from fastnwb._checks.signatures import arguments_by_name
from fastnwb._hdf5.prefetch.objects import prefetch_objects
from fastnwb._opening.parts import METADATA_PATTERNS
from fastnwb._opening.type_maps import may_share_schemas
from fastnwb._plugin.io_state import state_of
from fastnwb._plugin.part_guards import refuse_only
from fastnwb._plugin.patches import install_patches
from fastnwb._plugin.streams import stand_in_of
from fastnwb._remote.remote_file import NotHDF5Error, RemoteFile
from fastnwb._tables.originals import DocvalMethod, P
from fastnwb._urls import display_name, is_url
from fastnwb._zarr.detection import NO_HDF5_FILE_ERRORS, has_remote_store, is_store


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
        with _explaining_stores(path, {}), _opening_stream(io, arguments.get("file")):
            yield
        return
    if mode != "r":
        raise ValueError(f"a URL can be opened with mode 'r' only, not {mode!r}")
    options = {} if options is None else options
    install_patches()  # so that closing the IO closes the connection
    with ExitStack() as on_failure, _explaining_stores(path, options):
        remote = state_of(io).remote = RemoteFile(str(path), options)
        on_failure.callback(remote.close)
        with remote.reporting_faults():
            _prefetch_schema(remote)
            file = arguments["file"] = remote.open_hdf5()
            on_failure.callback(file.close)
            arguments["path"] = file.filename
            yield
        on_failure.pop_all()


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
def _explaining_stores(path: object, options: Mapping[str, object]) -> Iterator[None]:
    """If the block finds no HDF5 file because a Zarr store is there, say so in the error."""
    try:
        yield
    except NO_HDF5_FILE_ERRORS as error:
        location = os.fspath(path) if isinstance(path, (str, os.PathLike)) else None
        if location is None or not (is_store(location) or has_remote_store(location, options)):
            raise
        raise type(error)(
            f"{display_name(location) if is_url(location) else location} is no HDF5 file, and "
            "looks like a Zarr store; call fastnwb.enable(), and open it with hdmf_zarr.NWBZarrIO"
        ) from None


def reporting_faults(io: HDF5IO) -> AbstractContextManager[None]:
    """Have the block raise the error of a failed request, which HDF5 or hdmf may hide."""
    remote = state_of(io).remote
    return nullcontext() if remote is None else remote.reporting_faults()


def can_open(
    url: str, options: Mapping[str, object] | None, is_suitable: Callable[[h5py.File], bool]
) -> bool:
    """Whether a suitable HDF5 file is at the URL.

    Like stock's ``can_read``, this does not raise. A file that cannot be reached gets a warning.
    """
    try:
        with RemoteFile(url, options or {}) as remote, remote.reporting_faults():  # noqa: SIM117
            with remote.open_hdf5() as file:
                return is_suitable(file)
    except (FileNotFoundError, IsADirectoryError, NotHDF5Error):
        return False
    except OSError as error:
        warnings.warn(str(error), stacklevel=3)
        return False


def is_nwb(file: h5py.File) -> bool:
    """Whether it is an NWB file of version 2 or later."""
    version = pynwb.get_nwbfile_version(file)[1]
    return version is not None and version[0] >= 2


def nwbhdf5io_can_read(original: Callable[[str], bool], path: str) -> bool:
    return can_open(path, None, is_nwb) if is_url(path) else original(path)


def nwbhdf5io_read_nwb(
    original: Callable[P, pynwb.NWBFile], /, *args: P.args, **kwargs: P.kwargs
) -> pynwb.NWBFile:
    """Open a URL through fastnwb. Stock would open it through fsspec's own file object."""
    refuse_only(kwargs)
    given = [value for value in (*args, *kwargs.values()) if value is not None]
    path = args[0] if args else kwargs.get("path")
    if not is_url(path) or len(given) > 1:
        return original(*args, **kwargs)
    try:
        io = pynwb.NWBHDF5IO(path)
    except NO_HDF5_FILE_ERRORS:
        # pynwb sends a URL here unless its name is that of a store.
        if not has_remote_store(str(path), {}):
            raise
        from hdmf_zarr import NWBZarrIO

        return NWBZarrIO.read_nwb(path=path)
    try:
        return io.read()
    except BaseException:
        io.close()
        raise
