"""Open a URL where stock takes a path."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import h5py
import h5py.h5o as h5o
import pynwb
from hdmf.backends.hdf5 import HDF5IO
from hdmf.backends.warnings import BrokenLinkWarning
from hdmf.build import GroupBuilder

from fastnwb._hdf5.prefetch.objects import prefetch_objects
from fastnwb._opening.hdmf_private import may_share
from fastnwb._opening.parts import METADATA_PATTERNS
from fastnwb._plugin.part_guards import refuse_only
from fastnwb._plugin.patches import install_patches
from fastnwb._remote.remote_file import NotHDF5Error, RemoteFile
from fastnwb._tables.columns import Stock
from fastnwb._urls import display_name, is_url
from fastnwb._zarr.detection import NO_HDF5_FILE_ERRORS, has_remote_store, is_store


@contextmanager
def opening_url(
    io: HDF5IO, arguments: dict[str, Any], options: Mapping[str, object] | None = None
) -> Iterator[None]:
    """Put an open file in place of a URL in ``arguments``, and close it if the block fails."""
    path, mode = arguments.get("path"), arguments.get("mode", "r")
    if not is_url(path) or arguments.get("file") is not None or arguments.get("driver") is not None:
        if options is not None:
            raise ValueError("storage_options needs a URL for path, and no file or driver")
        with _explaining_stores(path):
            yield
        return
    if mode != "r":
        raise ValueError(f"a URL can be opened with mode 'r' only, not {mode!r}")
    install_patches()  # so that closing the IO closes the connection
    with _explaining_stores(path, options):
        remote = vars(io)["_fastnwb_remote"] = RemoteFile(str(path), options or {})
    file = None
    try:
        with _explaining_stores(path, options), remote.reporting_faults():
            # Stock's way to the schema has HDF5 search the whole file.
            needed = METADATA_PATTERNS if may_share("type maps") else ["**"]
            prefetch_objects(remote, needed, likely=["**"])
            file = arguments["file"] = remote.open_hdf5()
            arguments["path"] = file.filename
            yield
    except BaseException:
        if isinstance(file, h5py.File):
            file.close()
        remote.close()
        raise


@contextmanager
def _explaining_stores(path: object, options: Mapping[str, object] | None = None) -> Iterator[None]:
    try:
        yield
    except NO_HDF5_FILE_ERRORS as error:
        place = os.fspath(path) if isinstance(path, (str, os.PathLike)) else None
        if place is None or not (is_store(place) or has_remote_store(place, options or {})):
            raise
        raise type(error)(
            f"{display_name(place) if is_url(place) else place} is no HDF5 file, and looks like a "
            "Zarr store; call fastnwb.enable(), and open it with hdmf_zarr.NWBZarrIO"
        ) from None


def remote_of(io: HDF5IO) -> RemoteFile | None:
    return vars(io).get("_fastnwb_remote")


def reporting_faults(io: HDF5IO) -> AbstractContextManager[None]:
    remote = remote_of(io)
    return nullcontext() if remote is None else remote.reporting_faults()


def drop_external_links(group: GroupBuilder, handle: h5py.h5g.GroupID) -> None:
    """For a file object, HDF5 takes the file itself for any other, and so finds wrong targets."""
    for key, link in list(group.links.items()):
        if h5o.open(handle, link.name.encode()).fileno != handle.fileno:
            del group.links[key], group.obj_type[key]
            message = f"{link.path} is left out, as a URL cannot follow a link to another file"
            warnings.warn(message, BrokenLinkWarning, stacklevel=1)
    for name, inner in group.groups.items():
        if (inner.links or inner.groups) and name.encode() in handle:
            drop_external_links(inner, h5py.h5g.open(handle, name.encode()))


def can_open(
    url: str, options: Mapping[str, object] | None, suits: Callable[[h5py.File], bool]
) -> bool:
    """As in stock, it does not raise. A file that is there and cannot be reached gets a warning."""
    try:
        with RemoteFile(url, options or {}) as remote, remote.reporting_faults():  # noqa: SIM117
            with remote.open_hdf5() as file:
                return suits(file)
    except (FileNotFoundError, IsADirectoryError, NotHDF5Error):
        return False
    except OSError as error:
        warnings.warn(str(error), stacklevel=3)
        return False


def is_nwb(file: h5py.File) -> bool:
    version = pynwb.get_nwbfile_version(file)[1]
    return version is not None and version[0] >= 2


def can_read(stock: Stock, path: str) -> bool:
    return can_open(path, None, is_nwb) if is_url(path) else stock(path)


def read_nwb(stock: Stock, *args: Any, **kwargs: Any) -> pynwb.NWBFile:
    """Stock would open a URL through fsspec's own file."""
    refuse_only(kwargs)
    given = [*args, *kwargs.values()]
    path = args[0] if args else kwargs.get("path")
    if not is_url(path) or sum(value is not None for value in given) > 1:
        return stock(*args, **kwargs)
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
