"""What can go wrong with a request, and the one loop that tries it again."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from itertools import count

from fastnwb._settings import settings

ATTEMPTS = 5
# A server that asks for more patience than this, in all, is better reported than waited for.
MAX_PAUSES_SECONDS = 60.0


class TransientError(Exception):
    """A fault that may be gone at the next attempt."""

    def __init__(self, cause: str, retry_after_seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds


class StalledError(TransientError):
    """Nothing came for as long as the attempt would wait."""

    def __init__(self) -> None:
        super().__init__("the request timed out")


async def retrying(name: str, attempt: Callable[[float], Awaitable[bytes]]) -> bytes:
    """``attempt`` takes the seconds of silence after which it is to give up."""
    silences, paused = list(settings.costs.silence_seconds), 0.0
    for tried in count(1):
        try:
            return await attempt(silences[0])
        except TransientError as error:
            if isinstance(error, StalledError):
                silences.pop(0)
            if tried == ATTEMPTS or not silences:
                raise OSError(f"cannot read {name}: {error}, after {tried} attempts") from None
            # The spread keeps requests that failed together from coming back together.
            spread = random.SystemRandom().uniform(0.75, 1.25)
            backoff = settings.costs.first_retry_seconds * 2 ** (tried - 1) * spread
            pause = max(backoff, error.retry_after_seconds)
            if (paused := paused + pause) > MAX_PAUSES_SECONDS:
                raise OSError(
                    f"cannot read {name}: {error}; the server asks to try again in {pause:.0f} s"
                ) from None
        await asyncio.sleep(pause)
    raise AssertionError("the last attempt returns or raises")


def changed(name: str) -> OSError:
    return OSError(f"cannot read {name}: the file has changed since it was opened")
