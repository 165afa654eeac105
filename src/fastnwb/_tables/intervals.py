"""Find an interval in a stretch of ascending times."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any

from fastnwb._planning.axes import Array

# Reading this many times takes about as long as the probes that would skip them.
LOADED_TIMES = 2**14


def times_between(times: Any, low: int, high: int, start: Any, stop: Any) -> Array:
    """``times[low:high]`` from ``start`` to ``stop``, both included.

    This makes the very comparisons that pynwb makes, so unsorted times give its result too.
    """
    if high - low <= LOADED_TIMES:
        loaded = times[low:high]
        first = bisect_left(loaded, start)
        return loaded[first : bisect_right(loaded, stop, first)].copy()
    first = _bisect(times, low, high, lambda time: time < start, bisect_left, start)
    last = _bisect(times, first, high, lambda time: not stop < time, bisect_right, stop)
    return times[first:last]


def _bisect(
    times: Any,
    low: int,
    high: int,
    lies_before: Callable[[Any], bool],
    finish: Callable[[Any, Any], int],
    value: Any,
) -> int:
    while high - low > LOADED_TIMES // 4:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if lies_before(times[middle]) else (low, middle)
    return low + finish(times[low:high], value)
