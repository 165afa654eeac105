"""Send the requests for many byte ranges together, on fsspec's event loop."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import fsspec.asyn

from fastnwb._common.errors import FileChangedError
from fastnwb._common.identity import RemoteVersion
from fastnwb._common.settings import settings
from fastnwb._common.urls import display_name
from fastnwb._storage.remote.ranges import Arrival, StartFetch
from fastnwb._storage.remote.retrying import Slots, Throttle, retrying

# On Windows, Ctrl-C takes effect only once a wait is over. So none lasts longer than this.
WAIT_SECONDS = 0.1

Item = TypeVar("Item")
Result = TypeVar("Result")


class Transport(ABC):
    """The connection to one remote file. A subclass makes the single requests.

    ``version`` is known once something has been fetched, and all later replies must agree with it.
    ``validator`` is the part of the version that promises the very same bytes, also to a later
    process. It is None if the server makes no such promise.
    """

    # Whether each batch ends with a round trip of its own, in `confirm_version`.
    confirms_batches = False

    def __init__(self, url: str, version: RemoteVersion | None) -> None:
        self.name = display_name(url)
        self.version = version
        self.validator: str | None = None
        self._throttle = Throttle()
        # Older releases of fsspec go on using an event loop whose thread a fork left behind.
        thread = fsspec.asyn.iothread[0]
        if thread is not None and not thread.is_alive():
            fsspec.asyn.reset_lock()
        self._loop: asyncio.AbstractEventLoop = fsspec.asyn.get_loop()

    @abstractmethod
    async def request(self, start: int, stop: int, silence_seconds: float) -> bytes:
        """Make one attempt at a range. It may give only the beginning of the range."""

    @abstractmethod
    def close(self) -> None: ...

    async def confirm_version(self) -> None:  # noqa: B027
        """Check the version after a batch. For subclasses whose replies do not tell it."""

    def drop_link(self, link: object) -> None:  # noqa: B027
        """Stop using a signed link. For subclasses that have such links."""

    def check_version(self, seen: RemoteVersion) -> None:
        """Remember the first version that is seen, and raise if a later one differs."""
        if self.version is None:
            self.version = seen
        if self.version.contradicts(seen):
            raise self.changed_error()

    def changed_error(self) -> FileChangedError:
        return FileChangedError(
            f"cannot read {self.name}: the file has changed since it was opened"
        )

    def read_error(self, cause: str) -> OSError:
        return OSError(f"cannot read {self.name}: {cause}")

    def run(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run a coroutine on the event loop, and wait for it. Ctrl-C cancels it."""
        outcome = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return _result_of(outcome)
        finally:
            outcome.cancel()

    @contextmanager
    def fetching(self) -> Iterator[StartFetch]:
        """Give a function that starts batches of ranges. Those not done by the end are cancelled.

        Only the end of the file cuts a range short. The batches share one limit on requests.
        """
        slots = Slots(self._throttle)
        pending: set[Future[list[bytes]]] = set()

        def start(starts: Sequence[int], stops: Sequence[int]) -> Arrival:
            coroutine = self._fetch_batch(starts, stops, slots)
            batch = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
            pending.add(batch)
            return partial(wait_for, batch)

        def wait_for(batch: Future[list[bytes]]) -> list[bytes]:
            bodies = _result_of(batch)
            pending.remove(batch)
            return bodies

        try:
            yield start
        finally:
            for batch in pending:
                batch.cancel()

    async def _fetch_batch(
        self, starts: Sequence[int], stops: Sequence[int], slots: Slots
    ) -> list[bytes]:
        ranges = list(zip(starts, stops, strict=True))
        bodies = await together(lambda bounds: self._fetch_range(*bounds, slots), ranges)
        await self.confirm_version()
        return bodies

    async def _fetch_range(self, start: int, stop: int, slots: Slots) -> bytes:
        pieces: list[bytes] = []
        while True:
            # The size of the file may have become known with the last reply.
            end = stop if self.version is None else min(stop, self.version.size)
            if start >= end:
                return b"".join(pieces)
            attempt = partial(self.request, start, end)
            pieces.append(await retrying(self.name, attempt, slots, self.drop_link))
            start += len(pieces[-1])


def _result_of(outcome: Future[Result]) -> Result:
    while not outcome.done():
        wait([outcome], WAIT_SECONDS)
    return outcome.result()


async def together(
    call: Callable[[Item], Awaitable[Result]], items: Sequence[Item]
) -> list[Result]:
    """Await a call for each item, many at once. The first error cancels the others."""
    results: dict[int, Result] = {}
    unclaimed = enumerate(items)  # shared by the workers

    async def work() -> None:
        for i, item in unclaimed:
            results[i] = await call(item)

    count = min(len(items), settings.costs.requests_in_flight)
    workers = [asyncio.ensure_future(work()) for _ in range(count)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [results[i] for i in range(len(items))]
