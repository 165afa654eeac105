"""The spike trains of some rows of a table.

The spikes of many units in many intervals.
"""

from collections.abc import Iterator
from itertools import compress, islice, pairwise

import numpy as np
from hdmf.common import DynamicTable, VectorIndex

from fastnwb._analysis.inputs import Seconds, as_intervals, readable
from fastnwb._analysis.ragged import level_bounds, select_rows
from fastnwb._arrays.memory import check_bytes_fit, fits_in_memory
from fastnwb._selection.axes import Array, Indices, expand_runs, offsets_of
from fastnwb._settings import settings
from fastnwb._tables.row_keys import refuse_misleading
from fastnwb._tables.time_search import Span, TimeSearch, ascends, bisect_train


class Trains:
    """Where each train is stored, and how to search them."""

    def __init__(self, units: DynamicTable, rows: object) -> None:
        column = units.get("spike_times") if hasattr(units, "colnames") else None
        if not isinstance(column, VectorIndex):
            raise TypeError(
                f"expected a table with a ragged 'spike_times' column, not this "
                f"{type(units).__name__}"
            )
        refuse_misleading(rows, units)
        self.name = f"{units.name}/spike_times"
        self.rows = select_rows(rows, len(column))
        firsts, counts = level_bounds(column, self.rows)
        self.spans: list[Span] = list(zip(firsts.tolist(), (firsts + counts).tolist(), strict=True))
        self.search = TimeSearch(readable(column.target.data, column.target.name))

    def choose(self, intervals: int) -> tuple[list[bool], list[Span]]:
        """Which trains are searched for so many intervals rather than loaded, and their spans."""
        searched = self.search.worth_searching(self.spans, intervals)
        return searched, list(compress(self.spans, searched))


# An array without its values, and its place in a list.
ARRAY_BYTES = 120


def read_spikes(
    units: DynamicTable, starts: Seconds, stops: Seconds, *, rows: object = None
) -> list[list[Array]]:
    """For each unit, a list with the spike times in each interval.

    ``result[u][i]`` equals ``units.get_unit_spike_times(row, in_interval=(starts[i], stops[i]))``
    for the ``u``-th of ``rows``, so both ends of an interval are included. Starts and stops are
    compared as float64. An interval with a NaN for an end has no spikes.

    :param units: A table with a ragged ``spike_times`` column.
    :param starts: When each interval starts, in seconds.
    :param stops: When each interval stops, in seconds.
    :param rows: Positions (not ids), a slice or a mask, in the order wanted. All units by default.

    >>> spikes = read_spikes(units, [5.0, 9.0, 12.0], [6.0, 9.5, 13.0], rows=[7, 2])
    >>> len(spikes), len(spikes[0])
    (2, 3)
    """
    trains = Trains(units, rows)
    intervals = _Intervals(starts, stops, trains.name)
    name, itemsize = f"'{trains.name}'", trains.search.times.dtype.itemsize
    arrays = len(trains.spans) * len(intervals.real)
    check_bytes_fit(name, f"{arrays} arrays", arrays * ARRAY_BYTES)

    searched, long = trains.choose(len(intervals.pairs))
    found = trains.search.between(long, intervals.pairs)
    short = list(compress(trains.spans, [not chosen for chosen in searched]))

    def located() -> Iterator[tuple[Array, Indices, Indices]]:
        return ((train, *intervals.locate(train)) for train in trains.search.load(short))

    spikes = sum(high - low for low, high in found)
    most = spikes + intervals.depth() * sum(high - low for low, high in short)
    if not fits_in_memory(most * itemsize + arrays * ARRAY_BYTES):
        spikes += sum(int(counts.sum()) for _, _, counts in located())
        check_bytes_fit(name, f"{spikes} spikes", spikes * itemsize + arrays * ARRAY_BYTES)

    parts, loaded = trains.search.load(found), located()
    return [
        intervals.spread([part.copy() for part in islice(parts, len(intervals.pairs))], trains)
        if chosen
        else intervals.spread(_cut(*next(loaded)), trains)
        for chosen in searched
    ]


def _cut(train: Array, firsts: Indices, counts: Indices) -> list[Array]:
    """Views of one new array, which holds only the spikes in the intervals."""
    offsets = offsets_of(counts).tolist()
    if offsets[-1] > settings.costs.long_run_rows * len(counts):
        spans = zip(firsts.tolist(), (firsts + counts).tolist(), strict=True)
        kept = np.concatenate([train[low:high] for low, high in spans], dtype=train.dtype)
    else:
        kept = train[expand_runs(firsts, counts)]
    return [kept[start:stop] for start, stop in pairwise(offsets)]


class _Intervals:
    """The intervals that have both ends."""

    def __init__(self, starts: Seconds, stops: Seconds, name: str) -> None:
        firsts, lasts = as_intervals(starts, stops, name)
        self.real = ~(np.isnan(firsts) | np.isnan(lasts))
        self.starts, self.stops = firsts[self.real], lasts[self.real]
        # NumPy's own scalars, since it would compare a Python float in the precision of the times.
        self.pairs = list(zip(self.starts, self.stops, strict=True))

    def depth(self) -> int:
        """The most intervals that one spike can lie in."""
        real = self.starts <= self.stops
        ended = np.sort(self.stops[real]).searchsorted(np.sort(self.starts[real]))
        return int((np.arange(1, len(ended) + 1) - ended).max(initial=0))

    def locate(self, train: Array) -> tuple[Indices, Indices]:
        """The first spike of each interval, and how many it has."""
        if len(self.pairs) > 1 and ascends(train):
            firsts = train.searchsorted(self.starts, "left")
            return firsts, np.maximum(train.searchsorted(self.stops, "right") - firsts, 0)
        # Only the very comparisons that pynwb makes are sure to give its result.
        spans = np.array([bisect_train(train, *pair) for pair in self.pairs], np.int64)
        firsts, ends = spans.reshape(-1, 2).T
        return firsts, ends - firsts

    def spread(self, parts: list[Array], trains: Trains) -> list[Array]:
        """Put in an empty array for each interval that lacks an end."""
        if len(parts) == len(self.real):
            return parts
        rest, dtype = iter(parts), trains.search.times.dtype
        return [next(rest) if real else np.empty(0, dtype) for real in self.real.tolist()]
