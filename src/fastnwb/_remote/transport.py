"""Send requests for byte ranges together, on fsspec's event loop."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

import fsspec.asyn

from fastnwb._identity import RemoteVersion
from fastnwb._remote.retrying import Slots, Throttle, changed, retrying
from fastnwb._settings import settings
from fastnwb._urls import display_name


class Transport(ABC):
    """The way to one file. Its version is known once something has been fetched."""

    def __init__(self, url: str, version: RemoteVersion | None) -> None:
        self.name, self.version = display_name(url), version
        # The part of the version that promises the very same bytes, also to a later process.
        self.validator: str | None = None
        self.throttle = Throttle()
        # Older releases of fsspec go on using an event loop whose thread a fork left behind.
        thread = fsspec.asyn.iothread[0]
        if thread is not None and not thread.is_alive():
            fsspec.asyn.reset_lock()
        self.loop: asyncio.AbstractEventLoop = fsspec.asyn.get_loop()

    @abstractmethod
    async def request(self, start: int, stop: int, silence_seconds: float) -> bytes:
        """One attempt, which may give only the first part of the range."""

    @abstractmethod
    def close(self) -> None: ...

    async def confirm(self) -> None:  # noqa: B027
        """After each batch, for those whose replies do not tell the version."""

    def check_version(self, seen: RemoteVersion) -> None:
        self.version = self.version or seen
        if self.version.contradicts(seen):
            raise changed(self.name)

    def fetch(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        """The ranges, each cut short only by the end of the file."""
        batch = asyncio.run_coroutine_threadsafe(self._fetch(starts, stops), self.loop)
        try:
            return batch.result()
        finally:
            batch.cancel()

    async def _fetch(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        bodies, places = [b""] * len(starts), iter(range(len(starts)))
        slots = Slots(self.throttle)

        async def work() -> None:
            for i in places:
                bodies[i] = await self._range(starts[i], stops[i], slots)

        count = min(len(starts), settings.costs.requests_in_flight)
        workers = [asyncio.ensure_future(work()) for _ in range(count)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        await self.confirm()
        return bodies

    async def _range(self, start: int, stop: int, slots: Slots) -> bytes:
        parts = []
        while start < (end := min(stop, self.version.size) if self.version else stop):
            parts.append(await retrying(self.name, partial(self.request, start, end), slots))
            start += len(parts[-1])
        return b"".join(parts)
