"""Keep fewer requests in flight while a server is busy."""

import asyncio

from fastnwb._settings import settings


class Throttle:
    """How many requests of one batch may be in flight. A file keeps it from batch to batch."""

    def __init__(self) -> None:
        self.limit = settings.costs.requests_in_flight

    def slow_down(self) -> None:
        self.limit = max(1, self.limit // 2)

    def speed_up(self) -> None:
        """For each reply that is good, which doubles the limit with each round trip."""
        self.limit = min(self.limit + 1, settings.costs.requests_in_flight)


class Slots:
    """A semaphore for the requests of one batch, whose size follows the throttle.

    Batches do not share one, or each thread would wait out the attempts of all those before it.
    """

    def __init__(self, throttle: Throttle) -> None:
        self.throttle = throttle
        self._taken = 0
        self._freed = asyncio.Event()

    async def __aenter__(self) -> None:
        while self._taken >= self.throttle.limit:
            self._freed.clear()
            await self._freed.wait()
        self._taken += 1

    async def __aexit__(self, *exc_info: object) -> None:
        self._taken -= 1
        self._freed.set()
