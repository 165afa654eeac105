"""When a series starts and stops, from its rate or from the two ends of its timestamps."""

from collections.abc import Iterable
from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from fastnwb._engine.arrays.protocols import Indexable, read_from, reader_of
from fastnwb._engine.selection.axes import from_indices


class Extent(NamedTuple):
    """The times of the first and the last sample, and the mean rate. None where none is known."""

    starting_time: float | None = None
    stop_time: float | None = None
    rate: float | None = None


def stop_time_of(start: float | None, rate: float | None, count: int) -> float | None:
    """The time of the last of ``count`` samples at a rate, as ``get_timestamps`` gives it."""
    if start is None or count < 2:
        return start if count else None
    return (count - 1) / rate + start if rate is not None and 0 < rate < inf else None


def prefetch_ends(arrays: Iterable[Indexable]) -> None:
    """Have a URL fetch the ends of all these timestamps together."""
    readers = [reader for reader in map(reader_of, arrays) if reader and reader.shape]
    reads = [(r, from_indices(np.unique([0, r.shape[0] - 1]))) for r in readers if all(r.shape)]
    if reads:
        reads[0][0].prefetch(reads)


def extent_of(timestamps: Indexable) -> Extent:
    """Read the first and the last timestamp. Some writers store them as a row or a column."""
    shape = timestamps.shape
    count = max(shape, default=1)
    if not count or count != np.prod(shape):
        return Extent()
    ends = (float(read_from(timestamps, (end,) * len(shape))) for end in (0, -1))
    start, stop = (end if isfinite(end) else None for end in ends)
    if start is None or stop is None or stop <= start:
        return Extent(start, stop)
    return Extent(start, stop, (count - 1) / (stop - start))
