"""What can go wrong with a request, and how often it is tried."""

import random

# With these delays a request gives up after about three seconds.
ATTEMPTS = 5
FIRST_DELAY_SECONDS = 0.2
# A server that asks for a longer pause is better reported than waited for.
MAX_DELAY_SECONDS = 10.0


class PassingError(Exception):
    """A fault that may be gone at the next attempt."""

    def __init__(self, cause: str, retry_after_seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds

    def delay_seconds(self, attempt: int) -> float:
        # The spread keeps requests that failed together from coming back together.
        backoff = FIRST_DELAY_SECONDS * 2**attempt * random.SystemRandom().uniform(0.75, 1.25)
        return min(max(backoff, self.retry_after_seconds), MAX_DELAY_SECONDS)


def gave_up(name: str, error: PassingError) -> OSError:
    return OSError(f"cannot read {name}: {error}, at each of {ATTEMPTS} attempts")


def changed(name: str) -> OSError:
    return OSError(f"cannot read {name}: the file has changed since it was opened")
