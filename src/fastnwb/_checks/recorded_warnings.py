"""Record the warnings of a block of code, in order to compare them or to give them again."""

import inspect
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, cast

from fastnwb._hdf5 import h5py_private
from fastnwb._locks import ProcessLock

_lock = ProcessLock()
# During a thread's turn: fastnwb's own warnings, which wait for its end.
_postponed: ContextVar[list[Warning] | None] = ContextVar("postponed", default=None)


@contextmanager
def turn_to_record() -> Iterator[list[Warning] | None]:
    """Keep other threads from recording, as Python has one hook for the warnings of all.

    It yields a list for warnings that are for the user, and gives those after the turn. It yields
    None if this thread must not wait: it holds h5py's lock, which the one that records will need.
    """
    postponed = _postponed.get()
    if postponed is not None:  # the turn is this thread's already
        yield postponed
        return
    lock = _lock()
    if not lock.acquire(blocking=not h5py_private.holds_lock()):
        yield None
        return
    postponed = []
    token = _postponed.set(postponed)
    try:
        yield postponed
    finally:
        _postponed.reset(token)
        lock.release()
        for warning in postponed:
            warnings.warn(warning, stacklevel=1)


class Recording:
    """Keeps this thread's warnings during a ``with`` block, in place of showing them.

    Use it within a turn. Other threads keep their filters, which ``catch_warnings`` would override.
    Their own ``catch_warnings`` can undo the recording, and ``is_whole`` is then False.
    """

    def __init__(self) -> None:
        self.caught: list[warnings.WarningMessage] = []
        self.is_whole = False
        self._thread: int | None = None

    def __enter__(self) -> "Recording":
        self._thread, self._show = threading.get_ident(), warnings.showwarning
        # Python asks a filter's category whether it takes in that of a warning.
        metaclass = type("InThread", (type,), {"__subclasscheck__": self._is_recorded})
        category = metaclass("AnyOfThisThread", (Warning,), {})
        warnings.simplefilter("always", category)
        self._filter = ("always", None, category, None, 0)
        warnings.showwarning = self._keep  # type: ignore[assignment]
        return self

    def __exit__(self, *error: object) -> None:
        self._thread = None  # another thread may put the filter and the hook back
        filters = cast(list[object], warnings.filters)
        is_hooked = warnings.showwarning == self._keep
        self.is_whole = is_hooked and filters[:1] == [self._filter]
        if is_hooked:
            warnings.showwarning = self._show
        with suppress(ValueError):
            filters.remove(self._filter)

    def _is_recorded(self, category: type | None = None) -> bool:
        return threading.get_ident() == self._thread

    def _keep(self, *details: Any) -> None:
        if self._is_recorded():
            self.caught.append(warnings.WarningMessage(*details))
        else:
            self._show(*details)


def repeat_warnings(caught: Iterable[warnings.WarningMessage]) -> None:
    """Warn again as from the same lines, so that the user's filters treat them as in stock."""
    for warning in caught:
        module = inspect.getmodule(None, warning.filename)
        module_globals = vars(warnings if module is None else module)
        warnings.warn_explicit(
            str(warning.message),
            warning.category,
            warning.filename,
            warning.lineno,
            module_globals["__name__"],
            module_globals.setdefault("__warningregistry__", {}),
        )
