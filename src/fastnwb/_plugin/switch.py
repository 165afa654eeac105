"""Turn fastnwb on for every HDF5IO in the process."""

import threading
from contextlib import AbstractContextManager
from typing import Any

from hdmf.backends.hdf5 import HDF5IO

from fastnwb._plugin import adoption
from fastnwb._plugin.seams import wrap
from fastnwb._settings import Undo
from fastnwb._tables.columns import Stock

_lock = threading.Lock()
_enabled = False
# What HDF5IO.read_builder was, and the wrapper that took its place.
_patch: tuple[Stock, Stock] | None = None


def enable() -> AbstractContextManager[None]:
    """Read every HDF5 file from now on through fastnwb, whichever IO class opens it.

    In a ``with`` block, the earlier state returns on exit.
    """
    earlier = _switch(True)
    return Undo(lambda: _switch(earlier), "<fastnwb enabled>")


def disable() -> None:
    """Undo `enable`. Files that have already been read stay fast."""
    _switch(False)


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    return _enabled


def _read_builder(stock: Stock, *args: Any, **kwargs: Any) -> Any:
    return adoption.read_builder(stock, *args, **kwargs) if _enabled else stock(*args, **kwargs)


def _switch(on: bool) -> bool:
    global _enabled, _patch
    with _lock:
        earlier, _enabled = _enabled, on
        current = HDF5IO.read_builder
        if on and not earlier and (_patch is None or current is not _patch[1]):
            _patch = current, wrap(current, _read_builder)
            HDF5IO.read_builder = _patch[1]
        # If someone has wrapped our wrapper since, it stays in place and does nothing.
        elif not on and _patch is not None and current is _patch[1]:
            HDF5IO.read_builder, _patch = _patch[0], None
        return earlier
