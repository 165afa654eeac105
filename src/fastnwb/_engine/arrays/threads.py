"""Run the jobs of a read on a pool of threads that the whole process shares."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import lru_cache, partial
from itertools import chain, islice

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.protocols import Job

# Each of these tells whether this thread holds a library's lock. A worker may need that lock, if
# only to collect garbage, so a thread that holds it must run its jobs itself.
lock_checks: list[Callable[[], bool]] = []


@lru_cache(maxsize=1)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return the pool. ``process`` is in the cache's key, as threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "fastnwb")


def run_jobs(jobs: Iterable[Job], threads: int) -> None:
    """Run the jobs, up to ``threads`` at once. When this returns or raises, none is running.

    A job is drawn from ``jobs`` only when it can soon be started, since making it may load data.
    """
    jobs = iter(jobs)
    threaded = threads > 1 and not any(is_held() for is_held in lock_checks)
    # A single job is not worth handing to another thread.
    first_two = list(islice(jobs, 2)) if threaded else []
    if len(first_two) < 2:
        for job in chain(first_two, jobs):
            job()
        return
    pool = _pool(settings.threads, os.getpid())
    # One job in reserve keeps the workers busy while the next is made. If the pool has more
    # workers than ``threads``, that job would not wait, so there is none.
    max_pending = threads + 1 if threads == settings.threads else threads
    pending: set[Future[object]] = set()
    try:
        # The first two are popped, so that the list does not keep their data alive.
        for job in chain((first_two.pop(0) for _ in range(2)), jobs):
            # The future is our own, because `submit` can queue a job and still raise.
            future: Future[object] = Future()
            pending.add(future)
            attempt = partial(_run_once, [job], future)
            try:
                pool.submit(attempt)
            except RuntimeError:  # no thread is to be had, as when Python is exiting
                attempt()
            if len(pending) >= max_pending:
                _wait_for_any(pending)
        while pending:
            _wait_for_any(pending)
    finally:
        wait([future for future in pending if not future.cancel()])


def _run_once(unclaimed: list[Job], future: Future[object]) -> None:
    """Run the one job in ``unclaimed``, unless another call has taken it or it was cancelled."""
    try:
        job = unclaimed.pop()
    except IndexError:
        return
    if future.set_running_or_notify_cancel():
        try:
            job()
        except BaseException as error:
            future.set_exception(error)
        else:
            del job  # so that nothing of the read is held once it is over
            future.set_result(None)


def _wait_for_any(pending: set[Future[object]]) -> None:
    """Wait until a job is done, and remove those that are. Raise the error of one that failed."""
    for future in wait(pending, return_when=FIRST_COMPLETED).done:
        pending.remove(future)
        future.result()
