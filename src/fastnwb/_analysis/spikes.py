"""The spikes of many units in many intervals."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from hdmf.common import DynamicTable, VectorIndex

from fastnwb._analysis.ragged import level_bounds, select_rows
from fastnwb._analysis.sources import Seconds, readable, take_rows
from fastnwb._arrays.protocols import Indexable
from fastnwb._selection.axes import Array, Indices, expand, from_runs, offsets_of
from fastnwb._settings import settings
from fastnwb._tables.intervals import times_between
from fastnwb._tables.row_keys import refuse_misleading


def read_spikes(
    units: DynamicTable, starts: Seconds, stops: Seconds, *, rows: object = None
) -> list[list[Array]]:
    """For each unit, a list with the spike times in each interval.

    ``result[u][i]`` equals ``units.get_unit_spike_times(row, in_interval=(starts[i], stops[i]))``
    for the ``u``-th of ``rows``, so both ends of an interval are included.

    :param units: A table with a ragged ``spike_times`` column.
    :param starts: When each interval starts, in seconds.
    :param stops: When each interval stops, in seconds.
    :param rows: object key that selects rows, in the order wanted. All units by default.
    """
    column = units.get("spike_times") if hasattr(units, "colnames") else None
    if not isinstance(column, VectorIndex):
        raise TypeError("read_spikes needs a table with a ragged 'spike_times' column")
    intervals = _Intervals(starts, stops)
    refuse_misleading(rows, units)
    firsts, counts = level_bounds(column, select_rows(rows, len(column)))
    times = readable(column.target.data, column.target.name)

    # A long train is not worth loading for a few intervals.
    searched = counts > 2 * settings.costs.loaded_times * len(intervals.pairs)
    loaded = _trains(times, firsts[~searched], counts[~searched])
    return [
        [np.array(times_between(times, first, first + count, *pair)) for pair in intervals.pairs]
        if search
        else intervals.cut(next(loaded))
        for first, count, search in zip(firsts.tolist(), counts.tolist(), searched, strict=True)
    ]


def _trains(times: Indexable, firsts: Indices, counts: Indices) -> Iterator[Array]:
    """Loads a bounded number of spikes at a time, unless one unit alone has more."""
    batch_of = offsets_of(counts)[:-1] * times.dtype.itemsize // settings.costs.step_bytes
    for batch in np.split(np.arange(len(counts)), np.diff(batch_of).nonzero()[0] + 1):
        values = take_rows(times, from_runs(firsts[batch], counts[batch]), exact=True)
        for start, stop in pairwise(offsets_of(counts[batch]).tolist()):
            yield values[start:stop]


class _Intervals:
    def __init__(self, starts: Seconds, stops: Seconds) -> None:
        self.starts, self.stops = np.asarray(starts, float), np.asarray(stops, float)
        if self.starts.ndim != 1 or self.starts.shape != self.stops.shape:
            raise ValueError(
                "starts and stops must be sequences of one length, not of shapes "
                f"{self.starts.shape} and {self.stops.shape}"
            )
        # As they were given, since NumPy compares a Python float in the precision of the times.
        self.pairs = list(zip(starts, stops, strict=True))
        self.has_nan = bool(np.isnan(self.starts).any() or np.isnan(self.stops).any())

    def cut(self, train: Array) -> list[Array]:
        """Views of one new array, which holds only the spikes in the intervals."""
        ascending = (train[1:] >= train[:-1]).all() and not np.isnan(train[:1]).any()
        if ascending and train.dtype == np.float64 and not self.has_nan:
            firsts = train.searchsorted(self.starts, "left")
            counts = np.maximum(train.searchsorted(self.stops, "right") - firsts, 0)
        else:
            # Only the very comparisons that pynwb makes are sure to give its result.
            firsts, counts = np.empty((2, len(self.pairs)), np.int64)
            for i, (start, stop) in enumerate(self.pairs):
                first = firsts[i] = bisect_left(train, start)
                counts[i] = bisect_right(train, stop, first) - first
        kept = train[expand(firsts, counts)]
        return [kept[start:stop] for start, stop in pairwise(offsets_of(counts).tolist())]
