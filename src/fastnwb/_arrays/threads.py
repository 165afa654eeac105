"""Run jobs on a few threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import lru_cache, partial
from itertools import chain, islice

from fastnwb._arrays.protocols import Job
from fastnwb._settings import settings

# Each tells whether this thread holds a library's lock. A worker may need that lock, if only to
# collect garbage, so its holder must not wait for one.
lock_checks: list[Callable[[], bool]] = []


@lru_cache(maxsize=1)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "fastnwb")


def run_jobs(jobs: Iterable[Job], threads: int) -> None:
    """Draw jobs only as they can be started. When this returns or raises, none is running."""
    jobs = iter(jobs)
    threaded = threads > 1 and not any(is_held() for is_held in lock_checks)
    first = list(islice(jobs, 2)) if threaded else []
    if len(first) < 2:
        for job in chain(first, jobs):
            job()
        return
    pool = _pool(settings.threads, os.getpid())
    # One job in reserve keeps the workers busy while the next is made.
    most = threads + (threads == settings.threads)
    pending: set[Future[object]] = set()
    try:
        for job in chain((first.pop(0) for _ in range(2)), jobs):
            # Our own future, because `submit` can queue a job and still raise.
            future: Future[object] = Future()
            pending.add(future)
            attempt = partial(_run_once, [job], future)
            try:
                pool.submit(attempt)
            except RuntimeError:  # no thread is to be had, as when Python is exiting
                attempt()
            if len(pending) >= most:
                _finish_one(pending)
        while pending:
            _finish_one(pending)
    finally:
        wait([future for future in pending if not future.cancel()])


def _run_once(unclaimed: list[Job], future: Future[object]) -> None:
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


def _finish_one(pending: set[Future[object]]) -> None:
    for future in wait(pending, return_when=FIRST_COMPLETED).done:
        pending.remove(future)
        future.result()
