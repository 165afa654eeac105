"""Record the warnings of a block of code, in order to compare them or to give them again.

Python's filters and ``showwarning`` belong to all threads, and any ``catch_warnings`` replaces
them. So neither is touched. While a block records, ``warnings.warn`` itself has a stand-in.
"""

import _warnings
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fastnwb._common.locks import ProcessLock
from fastnwb._common.user_warnings import package_of

# The beginnings of the names of modules that may have done ``from warnings import warn``.
MODULES = ("warnings", "hdmf", "pynwb", "ndx_")


class RecordedWarning:
    """A call of ``warnings.warn``. `repeat` gives it as from the same line, to the filters."""

    def __init__(
        self,
        message: str | Warning,
        category: type[Warning] | None = None,
        stacklevel: int = 1,
        *_: object,
        **__: object,
    ) -> None:
        self.message = str(message)
        self.category = type(message) if isinstance(message, Warning) else category or UserWarning
        frame = sys._getframe(2)
        self.package = package_of(frame)
        for _level in range(1, stacklevel):
            frame = frame.f_back or frame
        self._line = frame.f_code.co_filename, frame.f_lineno
        self._globals = frame.f_globals

    def repeat(self) -> None:
        module = self._globals.get("__name__")
        registry = self._globals.setdefault("__warningregistry__", {})
        warnings.warn_explicit(self.message, self.category, *self._line, module, registry)


_warn: ContextVar[Callable[..., None]] = ContextVar("warn", default=_warnings.warn)


class _StandIn:
    """The ``warn`` of the calling thread. As a property, it adds no frame to anyone's stack."""

    __call__ = property(lambda _: _warn.get())


_STAND_IN = _StandIn()
_lock = ProcessLock()
# The number of `recording_warnings` blocks that are open, in all threads.
_open_blocks = 0


@contextmanager
def recording_warnings() -> Iterator[list[RecordedWarning]]:
    """Keep the warnings of this thread's Python code in a list, in place of giving them."""
    global _open_blocks
    recorded: list[RecordedWarning] = []
    with _lock():
        if not _open_blocks:
            _replace_warn(_warnings.warn, _STAND_IN)
        _open_blocks += 1
    token = _warn.set(lambda *args, **kwargs: recorded.append(RecordedWarning(*args, **kwargs)))
    try:
        yield recorded
    finally:
        _warn.reset(token)
        with _lock():
            _open_blocks -= 1
            if not _open_blocks:
                _replace_warn(_STAND_IN, _warnings.warn)


def _replace_warn(old: object, new: object) -> None:
    for name, module in sys.modules.copy().items():
        if name.startswith(MODULES) and getattr(module, "__dict__", {}).get("warn") is old:
            vars(module)["warn"] = new
