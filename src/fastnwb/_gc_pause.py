"""Keep the garbage collector from starting by itself, for as long as any thread asks for that.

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

# Python starts a full collection once it tracks a quarter more objects. With pynwb imported,
# those are about a quarter of the memory blocks, which unlike them are safe and quick to count.
GROWTH_BETWEEN_FULL_COLLECTIONS = 1 + 1 / 16


class _Pauses:
    """The pauses of one process.

    They set the collector's first threshold to 0, and leave ``gc.disable`` to the program.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.depth_by_thread: Counter[int] = Counter()
        self._threshold = 0
        # The least memory in use since the last full collection here.
        self._fewest_blocks = sys.maxsize

    def begin(self, thread: int) -> None:
        with self._lock:
            threshold = gc.get_threshold()[0]
            if threshold or not self.depth_by_thread:
                self._threshold = threshold
                gc.set_threshold(0)
            self.depth_by_thread[thread] += 1

    def end(self, thread: int) -> None:
        with self._lock:
            self.depth_by_thread[thread] -= 1
            if self.depth_by_thread[thread]:
                return
            del self.depth_by_thread[thread]
            if not self.depth_by_thread:
                self.resume()
                return
        self._collect_if_due()

    def resume(self) -> None:
        if not gc.get_threshold()[0]:  # otherwise the program has set one meanwhile
            gc.set_threshold(self._threshold)

    def _collect_if_due(self) -> None:
        new_objects, _, young_collections = gc.get_count()
        if not (gc.isenabled() and 0 < self._threshold < new_objects):
            return
        gc.collect(1)
        blocks = sys.getallocatedblocks()
        self._fewest_blocks = min(self._fewest_blocks, blocks)
        has_grown = blocks >= self._fewest_blocks * GROWTH_BETWEEN_FULL_COLLECTIONS
        if has_grown and young_collections >= gc.get_threshold()[2]:
            full_collections = gc.get_stats()[2]["collections"]
            gc.collect()
            # The call does nothing while another thread collects.
            if gc.get_stats()[2]["collections"] > full_collections:
                self._fewest_blocks = sys.getallocatedblocks()


_pauses = _Pauses()


@contextmanager
def collection_paused() -> Iterator[None]:
    pauses, thread = _pauses, threading.get_ident()
    pauses.begin(thread)
    try:
        yield
    finally:
        if pauses is _pauses:  # not in a child that was forked meanwhile
            pauses.end(thread)


def _resume_in_child() -> None:
    """The threads that would end their pauses are not in the child."""
    global _pauses
    if _pauses.depth_by_thread:
        _pauses.resume()
    _pauses = _Pauses()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
