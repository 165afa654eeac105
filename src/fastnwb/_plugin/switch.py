"""Turn fastnwb on for every HDF5IO in the process."""

from contextlib import AbstractContextManager
from typing import Any

from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import GroupBuilder

from fastnwb._plugin import adoption
from fastnwb._plugin.seams import wrap
from fastnwb._settings import Change, on_change, settings
from fastnwb._tables.columns import Stock

_was_enabled = False
# What HDF5IO.read_builder was, and the wrapper that took its place.
_patch: tuple[Stock, Stock] | None = None


def enable() -> AbstractContextManager[None]:
    """Read every HDF5 file from now on through fastnwb, whichever IO class opens it.

    In a ``with`` block, the earlier state returns on exit, or when the last block ends if those
    of several threads overlap.
    """
    return Change("<fastnwb enabled>", enabled=True)


def disable() -> None:
    """Undo `enable`. Files that have already been read stay fast."""
    Change(enabled=False)


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    return settings.enabled


def _read_builder(stock: Stock, io: HDF5IO, *args: Any, **kwargs: Any) -> GroupBuilder:
    if settings.enabled:
        return adoption.read_builder(io, lambda: stock(io, *args, **kwargs))
    return stock(io, *args, **kwargs)


def _follow_the_setting() -> None:
    global _was_enabled, _patch
    current, on = HDF5IO.read_builder, settings.enabled
    if on and not _was_enabled and (_patch is None or current is not _patch[1]):
        _patch = current, wrap(current, _read_builder)
        HDF5IO.read_builder = _patch[1]
    # If someone has wrapped our wrapper since, it stays in place and does nothing.
    elif not on and _patch is not None and current is _patch[1]:
        HDF5IO.read_builder, _patch = _patch[0], None
    _was_enabled = on


on_change.append(_follow_the_setting)
