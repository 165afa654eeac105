"""Find an interval in a stretch of ascending times."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable

from fastnwb._arrays.protocols import Indexable
from fastnwb._selection.axes import Array
from fastnwb._settings import settings


def times_between(times: Indexable, low: int, high: int, start: float, stop: float) -> Array:
    """``times[low:high]`` from ``start`` to ``stop``, both included.

    This makes the very comparisons that pynwb makes, so unsorted times give its result too.
    """
    if high - low <= settings.costs.loaded_times:
        loaded = times[low:high]
        first = bisect_left(loaded, start)
        return loaded[first : bisect_right(loaded, stop, first)].copy()
    first = _bisect(times, low, high, lambda time: time < start, bisect_left, start)
    last = _bisect(times, first, high, lambda time: not stop < time, bisect_right, stop)
    return times[first:last]


def _bisect(
    times: Indexable,
    low: int,
    high: int,
    lies_before: Callable[[float], bool],
    finish: Callable[[Array, float], int],
    value: float,
) -> int:
    while high - low > settings.costs.loaded_times // 4:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if lies_before(times[middle]) else (low, middle)
    return low + finish(times[low:high], value)
