"""Record the warnings of a block of code, in order to compare them or to give them again."""

import inspect
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fastnwb._hdf5 import h5py_private
from fastnwb._locks import ProcessLock

_lock = ProcessLock()
# During a thread's turn: fastnwb's own warnings, which wait for its end.
_postponed: ContextVar[list[Warning] | None] = ContextVar("postponed", default=None)


@contextmanager
def turn_to_record() -> Iterator[list[Warning] | None]:
    """Keep other threads from recording, as Python has one set of filters for all of them.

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


@contextmanager
def recording_warnings(caught: list[warnings.WarningMessage]) -> Iterator[None]:
    """Append this thread's warnings to a list, in place of showing them. Use it within a turn."""
    thread: int | None = threading.get_ident()
    show = warnings.showwarning

    def keep_ours(*details: Any) -> None:
        if threading.get_ident() == thread:
            caught.append(warnings.WarningMessage(*details))
        else:
            show(*details)

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = keep_ours  # type: ignore[assignment]
        try:
            yield
        finally:
            thread = None  # another thread's catch_warnings may put this function back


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
