"""The loop that repeats a failed request, and the throttle that spares a busy server.

A transport raises `TransientError` for a fault that may pass. `retrying` then pauses, each time
twice as long, and tries again. Any other error ends the read at once.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from fastnwb._common.settings import settings

ATTEMPTS = 5
# S3 is busy while it scales up, and an API until its rate limit lifts. These take about a minute.
BUSY_ATTEMPTS = 15
# Pauses grow no further, so that a read goes on within seconds of the server's recovery.
MAX_PAUSE_DOUBLINGS = 5
# A server that needs more patience than this, in all, is better reported than waited for.
MAX_PAUSES_SECONDS = 60.0

Result = TypeVar("Result")
# One attempt at a request. It takes the seconds of silence after which it is to give up.
Attempt = Callable[[float], Awaitable[Result]]


class TransientError(Exception):
    """A fault that may be gone at the next attempt."""

    # The signed link at which the attempt failed, if it went to one.
    link: object = None

    def __init__(self, cause: str, retry_after_seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds


class BusyError(TransientError):
    """The server says that it has too much to do."""


class StalledError(TransientError):
    """Nothing came for as long as the attempt would wait."""

    def __init__(self) -> None:
        super().__init__("the request timed out")


class Throttle:
    """The limit on how many requests of one fetch may be in flight.

    Each busy reply halves the limit. Each good reply adds one, which doubles the limit with each
    round trip. A file keeps its throttle from fetch to fetch.
    """

    def __init__(self) -> None:
        self.limit = settings.costs.requests_in_flight

    def slow_down(self) -> None:
        self.limit = max(1, self.limit // 2)

    def speed_up(self) -> None:
        self.limit = min(self.limit + 1, settings.costs.requests_in_flight)


class Slots:
    """A semaphore for the requests of one fetch, whose size follows the throttle.

    Fetches do not share one, or each thread would wait out the attempts of all those before it.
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


class _RetryBudget:
    """The attempts that one request has left, and the pauses between them.

    A request is given up when any of these runs out:

    - `BUSY_ATTEMPTS` busy replies. After `MAX_PAUSES_SECONDS` at a busy server, there is only
      one more attempt.
    - `ATTEMPTS` other faults, which are counted apart from busy replies.
    - The timeouts in ``Costs.silence_seconds``. Each stalled attempt uses one up.
    - `MAX_PAUSES_SECONDS` of pauses in all, if the server asks for a longer pause than ours.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self.timeouts = list(settings.costs.silence_seconds)
        self.attempts_left = ATTEMPTS
        self._busy_replies = self._other_faults = 0
        self._paused_seconds = self._busy_seconds = 0.0

    def pause_after(self, error: TransientError, attempt_seconds: float) -> float:
        """Count a failure, and return the seconds until the next attempt, or raise `OSError`."""
        if isinstance(error, BusyError):
            failures = self._busy_replies = self._busy_replies + 1
            is_overdue = self._busy_seconds >= MAX_PAUSES_SECONDS
            self.attempts_left = 0 if is_overdue else BUSY_ATTEMPTS - failures
        else:
            failures = self._other_faults = self._other_faults + 1
            self.attempts_left = ATTEMPTS - failures
        if isinstance(error, StalledError):
            self.timeouts.pop(0)
            self.attempts_left = min(self.attempts_left, len(self.timeouts))
        failed = f"cannot read {self._name}: {error}"
        if not self.attempts_left:
            attempts = self._busy_replies + self._other_faults
            raise OSError(f"{failed}, after {attempts} attempts") from None

        backoff = settings.costs.first_retry_seconds * 2 ** min(failures - 1, MAX_PAUSE_DOUBLINGS)
        # Jitter keeps requests that failed together from coming back together.
        backoff *= random.SystemRandom().uniform(0.75, 1.25)
        pause = max(backoff, error.retry_after_seconds)
        self._paused_seconds += pause
        if pause > backoff and self._paused_seconds > MAX_PAUSES_SECONDS:
            raise OSError(f"{failed}; the server asks to try again in {pause:.0f} s") from None
        if isinstance(error, BusyError):
            self._busy_seconds += attempt_seconds + pause
            if self._busy_seconds >= MAX_PAUSES_SECONDS:
                self.attempts_left = 1
        return pause


async def retrying(
    name: str, attempt: Attempt[Result], slots: Slots, drop_link: Callable[[object], None]
) -> Result:
    """Call ``attempt`` until it gives a result, or the `_RetryBudget` is spent.

    Before the last attempt, ``drop_link`` is given the signed link that has just failed, so that a
    new one is asked for.
    """
    budget = _RetryBudget(name)
    while True:
        # The slot is kept during the pause, or the next request would go out instead.
        async with slots:
            began = time.monotonic()
            try:
                body = await attempt(budget.timeouts[0])
            except TransientError as error:
                if isinstance(error, BusyError):
                    slots.throttle.slow_down()
                await asyncio.sleep(budget.pause_after(error, time.monotonic() - began))
                if budget.attempts_left == 1:
                    drop_link(error.link)
            else:
                slots.throttle.speed_up()
                return body
