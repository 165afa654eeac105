"""The switch that makes every IO of HDF5 and of Zarr in the process read through fastnwb."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

from hdmf.backends.io import HDMFIO

from fastnwb._common.settings import SettingsChange, on_change, settings
from fastnwb._patching.patch import Patch
from fastnwb._plugin import hdf5_opening, store_opening, url_opening, zarr_patches
from fastnwb._plugin.streams import file_init

SWITCHED_PATCHES = (
    Patch("pynwb:NWBHDF5IO.__init__", hdf5_opening.nwbhdf5io_init),
    Patch("hdmf.backends.hdf5:HDF5IO.read", hdf5_opening.hdf5io_read),
    Patch("hdmf.backends.hdf5:HDF5IO.read_builder", hdf5_opening.hdf5io_read_builder),
    Patch("hdmf.backends.io:HDMFIO.read", zarr_patches.hdmfio_read),
    Patch("pynwb:NWBHDF5IO.can_read", url_opening.nwbhdf5io_can_read),
    Patch("pynwb:NWBHDF5IO.read_nwb", url_opening.nwbhdf5io_read_nwb),
)
# These wait until the program imports hdmf-zarr, which takes long. Release 0.13 lacks the last.
STORE_PATCHES = (
    Patch("hdmf_zarr.backend:ZarrIO.__init__", store_opening.zarrio_init),
    Patch("hdmf_zarr.backend:ZarrIO.read_builder", store_opening.zarrio_read_builder),
    Patch("hdmf_zarr.nwb:NWBZarrIO.__init__", store_opening.zarrio_init),
    Patch("hdmf_zarr.nwb_zarrv2:NWBZarrV2IO.__init__", store_opening.zarrio_init),
)
# These come on top for ``enable(streams=True)``.
STREAM_PATCHES = (
    Patch("h5py:File.__init__", file_init),
    Patch("hdmf.backends.hdf5:HDF5IO.__init__", url_opening.hdf5io_init),
)

# The patches that the settings asked for when they last changed.
_wanted: set[Patch] = set()


def enable(*, streams: bool | None = None) -> AbstractContextManager[None]:
    """Read every HDF5 file and Zarr store through fastnwb from now on, whichever IO opens it.

    Call it once above existing code. It takes effect at once, for the whole process, and lasts
    until `disable`. Calling it again changes nothing, unless ``streams`` is given.

    Parameters
    ----------
    streams : bool, optional
        ``True`` also takes over the file objects of remfile, and those of fsspec over HTTP or S3,
        that ``h5py.File`` opens for reading from now on. Their files are then read as if by URL,
        with the objects' headers and credentials (see :doc:`/streaming`). This needs the extra
        ``remote``. ``False`` ends that. By default it stays as it is, which at first is off.

    Returns
    -------
    context manager
        It may be ignored. In a ``with`` block, it restores the earlier state on exit.

    Raises
    ------
    TypeError
        If ``streams`` is not a bool.
    ImportError
        If ``streams`` is true, and fsspec or aiohttp is missing.

    Notes
    -----
    It reaches every ``HDF5IO`` and ``ZarrIO`` (see :doc:`/zarr`), with their subclasses, also if
    they were imported earlier. ``NWBHDF5IO`` then takes a URL for its path (see
    :doc:`/streaming`). No arguments are added to pynwb's calls, so ``only`` and
    ``storage_options`` need `FastNWBHDF5IO`.

    If the ``with`` blocks of several threads overlap, the earlier state returns when the last one
    ends.

    Examples
    --------
    >>> import fastnwb
    >>> from pynwb import NWBHDF5IO
    >>> with fastnwb.enable(), NWBHDF5IO("session.nwb") as io:
    ...     io.read().trials[[2, 0]].index.tolist()
    [2, 0]
    """
    if streams is not None and not isinstance(streams, bool):
        raise TypeError(f"streams must be True or False, not {streams!r}")
    if streams and not (find_spec("fsspec") and find_spec("aiohttp")):
        raise ImportError(
            "streams=True needs the extra fastnwb[remote]; "
            "install that, or run: pip install fsspec aiohttp"
        )
    streams = settings.streams if streams is None else streams
    return SettingsChange("<fastnwb enabled>", enabled=True, streams=streams)


def disable() -> None:
    """Undo `enable`.

    Files that have already been read stay fast, and `FastNWBHDF5IO` is not affected.

    Examples
    --------
    >>> import fastnwb
    >>> fastnwb.enable()
    <fastnwb enabled>
    >>> fastnwb.disable()
    >>> fastnwb.is_enabled()
    False
    """
    SettingsChange(enabled=False, streams=False)


def is_enabled() -> bool:
    """Tell whether `enable` is in force.

    Returns
    -------
    bool
        True if the IO classes of pynwb, hdmf and hdmf-zarr now read through fastnwb.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.enable():
    ...     fastnwb.is_enabled()
    True
    """
    return settings.enabled


def _follow_the_setting() -> None:
    """Install or remove the patches. This runs after any setting has changed."""
    _switch(SWITCHED_PATCHES, is_enabled)
    _switch(STREAM_PATCHES, lambda: settings.streams)
    _switch(filter(_is_imported, STORE_PATCHES), is_enabled)
    if is_enabled():
        HDMFIO.__init_subclass__ = _NOTICE_SUBCLASS
    elif vars(HDMFIO).get("__init_subclass__") is _NOTICE_SUBCLASS:
        del HDMFIO.__init_subclass__


def _is_imported(patch: Patch) -> bool:
    module, _, name = patch.owner_name.partition(":")
    return hasattr(sys.modules.get(module), name)


def _notice_subclass(cls: type, /, **arguments: object) -> None:
    """Patch each IO of hdmf-zarr as it is defined, if that is imported after `enable`."""
    super(HDMFIO, cls).__init_subclass__(**arguments)
    if any(patch.owner_name == f"{cls.__module__}:{cls.__name__}" for patch in STORE_PATCHES):
        # A patch finds its class by name, which the class statement would bind only later.
        setattr(sys.modules[cls.__module__], cls.__name__, cls)
        _switch(filter(_is_imported, STORE_PATCHES), is_enabled)


_NOTICE_SUBCLASS: "classmethod[Any, ..., None]" = classmethod(_notice_subclass)


def _switch(patches: Iterable[Patch], is_on: Callable[[], bool]) -> None:
    for patch in patches:
        if is_on():
            if patch not in _wanted and not patch.is_outermost():
                patch.install(condition=lambda _: is_on())
            _wanted.add(patch)
        else:
            # A patch that someone has wrapped since must stay, and its condition turns it off.
            if patch.is_outermost():
                patch.remove()
            _wanted.discard(patch)


on_change.append(_follow_the_setting)
