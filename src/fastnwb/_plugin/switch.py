"""Turn fastnwb on for every IO of HDF5 and of Zarr in the process."""

import inspect
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from hdmf.backends.hdf5 import HDF5IO
from hdmf.backends.io import HDMFIO
from pynwb import NWBHDF5IO

from fastnwb._plugin import hdf5_opening, part_guards, url_opening, zarr_patches
from fastnwb._plugin.patches import wrap
from fastnwb._settings import SettingsChange, on_change, settings
from fastnwb._tables.columns import Stock

STAND_INS: list[tuple[type, str, Stock]] = [
    (NWBHDF5IO, "__init__", hdf5_opening.init),
    (NWBHDF5IO, "read", part_guards.read_whole),
    (HDF5IO, "read", hdf5_opening.read),
    (HDF5IO, "read_builder", hdf5_opening.read_builder),
    (HDMFIO, "read", zarr_patches.read),
    (NWBHDF5IO, "can_read", url_opening.can_read),
    (NWBHDF5IO, "read_nwb", url_opening.read_nwb),
]

_was_enabled = False
# For each method: what it was, and the wrapper that took its place.
_patches: dict[tuple[type, str], tuple[Stock, Stock]] = {}


def enable() -> AbstractContextManager[None]:
    """Read every HDF5 file and Zarr store from now on through fastnwb, whichever IO opens it.

    It lasts until `disable`. In a ``with`` block, the earlier state returns on exit, or when the
    last block ends if those of several threads overlap.

    >>> from pynwb import NWBHDF5IO
    >>> with enable(), NWBHDF5IO("session.nwb") as io:
    ...     io.read().trials[[2, 0]].index.tolist()
    [2, 0]
    """
    return SettingsChange("<fastnwb enabled>", enabled=True)


def disable() -> None:
    """Undo `enable`. Files that have already been read stay fast.

    >>> enable()
    <fastnwb enabled>
    >>> disable()
    >>> is_enabled()
    False
    """
    SettingsChange(enabled=False)


def is_enabled() -> bool:
    """Whether `enable` is in force.

    >>> with enable():
    ...     is_enabled()
    True
    """
    return settings.enabled


def _if_enabled(stand_in: Stock, stock: Stock, /, *args: Any, **kwargs: Any) -> object:
    return stand_in(stock, *args, **kwargs) if settings.enabled else stock(*args, **kwargs)


def _follow_the_setting() -> None:
    global _was_enabled
    for owner, name, stand_in in STAND_INS:
        # As the class holds it, which for a static method is not what it hands out.
        current = inspect.getattr_static(owner, name)
        method = owner, name
        is_ours = method in _patches and current is _patches[method][1]
        if settings.enabled and not _was_enabled and not is_ours:
            wrapper = wrap(getattr(owner, name), partial(_if_enabled, stand_in))
            is_static = isinstance(current, staticmethod)
            _patches[method] = current, staticmethod(wrapper) if is_static else wrapper
            setattr(owner, name, _patches[method][1])
        # If someone has wrapped our wrapper since, it stays in place and does nothing.
        elif not settings.enabled and is_ours:
            setattr(owner, name, _patches.pop(method)[0])
    part_guards.explain_only_in_read_nwb(settings.enabled)
    _was_enabled = settings.enabled


on_change.append(_follow_the_setting)
