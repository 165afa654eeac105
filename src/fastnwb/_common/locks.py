"""A lock that is safe across a fork, and a test for whether there has been one."""

import os
import sys
import threading

_IMPORTING_PROCESS = os.getpid()


def may_be_forked() -> bool:
    """Whether this process may be a fork. A worker may have imported fastnwb only after it."""
    multiprocessing = sys.modules.get("multiprocessing")  # which each of its workers has imported
    is_worker = multiprocessing is not None and multiprocessing.parent_process() is not None
    return is_worker or os.getpid() != _IMPORTING_PROCESS


class ProcessLock:
    """A reentrant lock, of which each process has its own.

    A fork copies a plain lock as it is, and if another thread held it, the child waits forever.
    """

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __call__(self) -> "threading.RLock":
        """The lock of this process, for a ``with`` block."""
        return self._by_process.setdefault(os.getpid(), threading.RLock())
