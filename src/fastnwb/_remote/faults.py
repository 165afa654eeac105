"""What can go wrong with a request, and how often it is tried."""

import random

from fastnwb._settings import settings

ATTEMPTS = 5
# A server that asks for a longer pause is better reported than waited for.
MAX_DELAY_SECONDS = 10.0


class TransientError(Exception):
    """A fault that may be gone at the next attempt."""

    def __init__(self, cause: str, retry_after_seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds

    def delay_seconds(self, attempt: int) -> float:
        # The spread keeps requests that failed together from coming back together.
        spread = random.SystemRandom().uniform(0.75, 1.25)
        backoff: float = settings.costs.first_retry_seconds * 2**attempt * spread
        return min(max(backoff, self.retry_after_seconds), MAX_DELAY_SECONDS)


def gave_up(name: str, error: TransientError) -> OSError:
    return OSError(f"cannot read {name}: {error}, at each of {ATTEMPTS} attempts")


def changed(name: str) -> OSError:
    return OSError(f"cannot read {name}: the file has changed since it was opened")
