"""Opens a Zarr store for reading, with the IO classes of hdmf-zarr."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from hdmf.backends.io import HDMFIO
from hdmf.build import GroupBuilder
from hdmf.container import Container
from pynwb import NWBFile

from fastnwb._common.urls import display_name, is_url
from fastnwb._patching.signatures import arguments_by_name
from fastnwb._plugin import zarr_patches
from fastnwb._storage.locations import Store, open_location
from fastnwb._storage.remote.remote_file import missing_extra
from fastnwb._storage.zarr.unpickling import restricted_unpickling

if TYPE_CHECKING:
    from fastnwb._storage.remote.dandi_api import Asset
    from fastnwb._storage.remote.remote_folder import RemoteFolder

# Storage options that zarr 2 takes for itself. Whoever gives one has set up a store of their own.
ZARR_2_OPTIONS = {"fs", "exceptions", "missing_exceptions", "normalize_keys"}
ZARR_2_OPTIONS |= {"key_separator", "dimension_separator"}
# File systems that have no network to fail.
LOCAL_SCHEMES = ("file://", "local://", "memory://")


class Connection(NamedTuple):
    """A store behind a URL, as fastnwb's client reads it."""

    folder: "RemoteFolder"
    zarr_format: int
    # The ``path`` and the ``storage_options`` for an IO of hdmf-zarr.
    arguments: dict[str, object]


@contextmanager
def open_store(
    location: str,
    options: Mapping[str, object] | None = None,
    asset: "Asset | None" = None,
    *,
    load_namespaces: bool = True,
) -> Iterator[HDMFIO]:
    """Open a store for a block, in which no pickle runs code and no failed request is hidden."""
    _check_installed(location)
    store = Store(location, options or {}, asset)
    with restricted_unpickling(), _new_io(store, load_namespaces) as io, zarr_patches.guarding(io):
        yield io


def _check_installed(location: str) -> None:
    try:
        import_module("hdmf_zarr")
    except ImportError as error:
        raise ImportError(
            f"{display_name(location)} is a Zarr store, which needs the extra fastnwb[zarr] "
            f"({error}); install that, or run: pip install hdmf-zarr"
        ) from None


def _new_io(store: Store, load_namespaces: bool) -> HDMFIO:
    """Make the IO of hdmf-zarr that suits the store's format. Unpickling must be restricted."""
    import hdmf_zarr

    reporting: AbstractContextManager[None] = nullcontext()
    if is_url(store.location):
        folder, zarr_format, arguments = _connect(store, "r")
        reporting = folder.reporting_faults()
    else:
        zarr_format = 3 if os.path.isfile(os.path.join(store.location, "zarr.json")) else 2
        arguments = {"path": store.location}
    io_class = hdmf_zarr.NWBZarrIO
    if not hasattr(hdmf_zarr, "NWBZarrV2IO"):
        if zarr_format == 3:
            raise OSError("it is in Zarr's format 3, which needs hdmf-zarr 0.14 and Python 3.12")
    elif zarr_format == 2:
        io_class = partial(hdmf_zarr.NWBZarrV2IO, allow_pickle=True)
    with reporting:
        return io_class(mode="r", load_namespaces=load_namespaces, **arguments)


def _connect(store: Store, mode: str) -> Connection:
    try:
        from fastnwb._storage.remote.remote_folder import RemoteFolder
        from fastnwb._storage.zarr.url_store import StoreSystem
    except ImportError as error:
        raise missing_extra(error) from None
    system = StoreSystem(RemoteFolder(*store))
    zarr_format = system.read_root(uses_consolidated=mode == "r")
    arguments: dict[str, object]
    if hasattr(sys.modules["zarr"].storage, "FSStore"):
        arguments = {"path": system.root, "storage_options": system.zarr_2_options()}
    else:
        from fastnwb._storage.zarr.zarr_3_store import URLStore

        arguments = {"path": URLStore.of(system), "storage_options": None}
    return Connection(system.folder, zarr_format, arguments)


def zarrio_init(original: Callable[..., None], io: HDMFIO, /, *args: Any, **kwargs: Any) -> None:
    """Have an IO of hdmf-zarr read a URL through fastnwb's client."""
    given = arguments_by_name(original, args, kwargs)
    path, mode, options = given.get("path"), given.get("mode"), given.get("storage_options") or {}
    # hdmf-zarr 0.14 reads by default. A call with too many arguments is for the original to refuse.
    is_read = mode in (None, *zarr_patches.READ_MODES) and len(given) == len(args) + len(kwargs)
    is_remote = is_url(path) and not str(path).startswith(LOCAL_SCHEMES)
    with restricted_unpickling(unless_allowed=True) if is_read else nullcontext():
        if not (is_read and is_remote and ZARR_2_OPTIONS.isdisjoint(options)):
            return original(io, *args, **kwargs)
        connection = _connect(Store(str(path), options), mode or "r")
        with connection.folder.reporting_faults():
            return original(io, **given | connection.arguments)


def zarrio_read_builder(original: Callable[[HDMFIO], GroupBuilder], io: HDMFIO, /) -> GroupBuilder:
    with zarr_patches.guarding(io):
        return original(io)


def read_fast(io: HDMFIO) -> Container:
    """Read a store through fastnwb, without calling `enable`, which other threads would notice."""
    return zarr_patches.hdmfio_read(type(io).read, io)


def read_dandi_store(
    name: str, mode: str = "r", storage_options: Mapping[str, object] | None = None, **others: Any
) -> NWBFile:
    """Read a store by its DANDI name, which hdmf-zarr's own classes do not take."""
    if mode != "r":
        raise ValueError(f"a URL can be opened with mode 'r' only, not {mode!r}")
    refused = [argument for argument, value in others.items() if value is not None]
    if refused:
        raise ValueError(f"{display_name(name)} is a Zarr store, and {refused} need an HDF5 file")
    _check_installed(name)
    store = open_location(name, storage_options or {})
    assert isinstance(store, Store)  # as its name ends in ".zarr"
    with restricted_unpickling():
        return cast(NWBFile, read_fast(_new_io(store, load_namespaces=True)))
