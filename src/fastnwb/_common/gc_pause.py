"""Keep the garbage collector from starting by itself, for as long as any thread asks for that.

A pause adds `PAUSE_OBJECTS` to the collector's first threshold, and takes it off again at its end.
``gc.disable()`` and a threshold of 0 are left to the program. A program may save the threshold
during a pause and restore it afterwards. The next pause recognises that value, and repairs it.

The pauses of several threads can overlap without end. So a thread that leaves its pause while
others go on runs the collection that is due. It is never fsspec's thread, which must not collect.
"""

import gc
import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

# Gigabytes of new objects, yet a C int holds it if a program multiplies its threshold by 100.
# It is not round, so that no program chooses the sum as a threshold of its own.
PAUSE_OBJECTS = 20_000_003
# Python starts a full collection once it tracks a quarter more objects. With pynwb imported,
# those are about a quarter of its allocations, which unlike them are safe and quick to count.
GROWTH_BETWEEN_FULL_COLLECTIONS = 1 + 1 / 16

# Each threshold that a pause has ever set, and the program's own, which it replaced.
_replaced_thresholds: dict[int, int] = {}


def _programs_threshold() -> int:
    threshold = gc.get_threshold()[0]
    return _replaced_thresholds.get(threshold, threshold)


def _restore_threshold() -> None:
    threshold = gc.get_threshold()[0]
    if threshold in _replaced_thresholds:  # otherwise the program has set one meanwhile
        gc.set_threshold(_replaced_thresholds[threshold])


class _Pauses:
    """The pauses that are under way in one process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth_by_thread: Counter[int] = Counter()
        # The least memory in use since the last full collection here.
        self._fewest_allocations = sys.maxsize

    def begin(self, thread: int) -> None:
        with self._lock:
            threshold = _programs_threshold()
            if 0 < threshold < PAUSE_OBJECTS:
                _replaced_thresholds[threshold + PAUSE_OBJECTS] = threshold
                gc.set_threshold(threshold + PAUSE_OBJECTS)
            self._depth_by_thread[thread] += 1

    def end(self, thread: int) -> None:
        with self._lock:
            self._depth_by_thread[thread] -= 1
            if self._depth_by_thread[thread]:
                return
            del self._depth_by_thread[thread]
            if not self._depth_by_thread:
                _restore_threshold()
                return
        self.collect_if_due()

    def collect_if_due(self) -> None:
        """Run the collection that Python would have started but for the pauses."""
        new_objects, _, young_collections = gc.get_count()
        if not (gc.isenabled() and 0 < _programs_threshold() < new_objects):
            return
        gc.collect(1)
        allocations = sys.getallocatedblocks()
        self._fewest_allocations = min(self._fewest_allocations, allocations)
        has_grown = allocations >= self._fewest_allocations * GROWTH_BETWEEN_FULL_COLLECTIONS
        if has_grown and young_collections >= gc.get_threshold()[2]:
            full_collections = gc.get_stats()[2]["collections"]
            gc.collect()
            # The call does nothing while another thread collects.
            if gc.get_stats()[2]["collections"] > full_collections:
                self._fewest_allocations = sys.getallocatedblocks()


_pauses = _Pauses()


@contextmanager
def collection_paused() -> Iterator[None]:
    """Pause automatic garbage collection, in all threads, for the length of a ``with`` block."""
    pauses = _pauses
    thread = threading.get_ident()
    pauses.begin(thread)
    try:
        yield
    finally:
        if pauses is _pauses:  # not in a child that was forked meanwhile
            pauses.end(thread)


def collect_if_due() -> None:
    """Run the collection that is due on this thread, so that a long pause piles up no garbage."""
    _pauses.collect_if_due()


def _resume_in_child() -> None:
    """End all pauses after a fork, since the threads that would end them are not in the child."""
    global _pauses
    _restore_threshold()
    _pauses = _Pauses()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
