"""Pause garbage collection, for as long as any thread asks for it."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Pauses:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.was_enabled = False


_of_process: dict[int, _Pauses] = {}


@contextmanager
def collection_paused() -> Iterator[None]:
    pauses = _of_process.setdefault(os.getpid(), _Pauses())
    with pauses.lock:
        if not pauses.count:
            pauses.was_enabled = gc.isenabled()
            gc.disable()
        pauses.count += 1
    try:
        yield
    finally:
        with pauses.lock:
            pauses.count -= 1
            if not pauses.count and pauses.was_enabled:
                gc.enable()


def _resume_in_child() -> None:
    """The threads that would end their pauses are not in the child."""
    if any(pauses.count and pauses.was_enabled for pauses in _of_process.values()):
        gc.enable()
    _of_process.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
