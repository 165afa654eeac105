"""The switch that makes every IO of HDF5 and of Zarr in the process read through fastnwb."""

from contextlib import AbstractContextManager

from fastnwb._plugin import hdf5_opening, part_guards, url_opening, zarr_patches
from fastnwb._plugin.patching import Patch
from fastnwb._settings import SettingsChange, on_change, settings

SWITCHED_PATCHES = (
    Patch("pynwb:NWBHDF5IO.__init__", hdf5_opening.nwbhdf5io_init),
    Patch("pynwb:NWBHDF5IO.read", part_guards.nwbhdf5io_read),
    Patch("hdmf.backends.hdf5:HDF5IO.read", hdf5_opening.hdf5io_read),
    Patch("hdmf.backends.hdf5:HDF5IO.read_builder", hdf5_opening.hdf5io_read_builder),
    Patch("hdmf.backends.io:HDMFIO.read", zarr_patches.hdmfio_read),
    Patch("pynwb:NWBHDF5IO.can_read", url_opening.nwbhdf5io_can_read),
    Patch("pynwb:NWBHDF5IO.read_nwb", url_opening.nwbhdf5io_read_nwb),
)

_was_enabled = False


def enable() -> AbstractContextManager[None]:
    """Read every HDF5 file and Zarr store through fastnwb from now on, whichever IO opens it.

    Call it once above existing code. It takes effect at once, for the whole process, and lasts
    until `disable`. Calling it again changes nothing.

    Returns
    -------
    context manager
        It may be ignored. In a ``with`` block, it restores the earlier state on exit.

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
    return SettingsChange("<fastnwb enabled>", enabled=True)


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
    SettingsChange(enabled=False)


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
    global _was_enabled
    for patch in SWITCHED_PATCHES:
        if settings.enabled and not _was_enabled and not patch.is_outermost():
            patch.install(condition=is_enabled)
        # If someone has wrapped the patch since, it has to stay, and its condition turns it off.
        elif not settings.enabled and patch.is_outermost():
            patch.remove()
    part_guards.explain_only_in_read_nwb(settings.enabled)
    _was_enabled = settings.enabled


on_change.append(_follow_the_setting)
