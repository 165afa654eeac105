"""Keep fewer requests in flight while a server is busy.

What can go wrong with a request, and the one loop that tries it again.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable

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


ATTEMPTS = 5
# S3 is busy while it scales up, and an API until its rate limit lifts. These take about a minute.
BUSY_ATTEMPTS = 15
# Pauses grow no further, so that a read goes on within seconds of the server's recovery.
MAX_PAUSE_DOUBLINGS = 5
# A server that needs more patience than this, in all, is better reported than waited for.
MAX_PAUSES_SECONDS = 60.0


class TransientError(Exception):
    """A fault that may be gone at the next attempt."""

    def __init__(self, cause: str, retry_after_seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds
        # Called before the last attempt, so that it goes another way than those that failed.
        self.last_resort: Callable[[], None] = lambda: None


class BusyError(TransientError):
    """The server says that it has too much to do."""


class StalledError(TransientError):
    """Nothing came for as long as the attempt would wait."""

    def __init__(self) -> None:
        super().__init__("the request timed out")


class _Patience:
    """What is left of the attempts of one request. Those at a busy server are counted apart."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.silences = list(settings.costs.silence_seconds)
        self.attempts_left = ATTEMPTS
        self._busy_replies = self._other_faults = 0
        self._paused_seconds = self._busy_seconds = 0.0

    def pause_after(self, error: TransientError, attempt_seconds: float) -> float:
        """The seconds until the next attempt. Raises if there is to be none."""
        if isinstance(error, BusyError):
            failures = self._busy_replies = self._busy_replies + 1
            is_overdue = self._busy_seconds >= MAX_PAUSES_SECONDS
            self.attempts_left = 0 if is_overdue else BUSY_ATTEMPTS - failures
        else:
            failures = self._other_faults = self._other_faults + 1
            self.attempts_left = ATTEMPTS - failures
        if isinstance(error, StalledError):
            self.silences.pop(0)
            self.attempts_left = min(self.attempts_left, len(self.silences))
        failed = f"cannot read {self._name}: {error}"
        if not self.attempts_left:
            attempts = self._busy_replies + self._other_faults
            raise OSError(f"{failed}, after {attempts} attempts") from None

        # The spread keeps requests that failed together from coming back together.
        spread = random.SystemRandom().uniform(0.75, 1.25)
        growth = 1 << min(failures - 1, MAX_PAUSE_DOUBLINGS)
        backoff = settings.costs.first_retry_seconds * growth * spread
        pause = max(backoff, error.retry_after_seconds)
        self._paused_seconds += pause
        if pause > backoff and self._paused_seconds > MAX_PAUSES_SECONDS:
            raise OSError(f"{failed}; the server asks to try again in {pause:.0f} s") from None
        if isinstance(error, BusyError):
            self._busy_seconds += attempt_seconds + pause
            if self._busy_seconds >= MAX_PAUSES_SECONDS:
                self.attempts_left = 1
        return pause


async def retrying(name: str, attempt: Callable[[float], Awaitable[bytes]], slots: Slots) -> bytes:
    """``attempt`` takes the seconds of silence after which it is to give up."""
    patience = _Patience(name)
    while True:
        # The slot is kept during the pause, or the next request would go out in its place.
        async with slots:
            began = time.monotonic()
            try:
                body = await attempt(patience.silences[0])
            except TransientError as error:
                if isinstance(error, BusyError):
                    slots.throttle.slow_down()
                await asyncio.sleep(patience.pause_after(error, time.monotonic() - began))
                if patience.attempts_left == 1:
                    error.last_resort()
            else:
                slots.throttle.speed_up()
                return body


def changed(name: str) -> OSError:
    return OSError(f"cannot read {name}: the file has changed since it was opened")
