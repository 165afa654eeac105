"""Search ascending times in storage for many values at once, with one read for each round.

Values that are known to belong in the same range of indices share a *bracket*. A *round* reads the
middle time of every bracket, its *pivot*, and sends each value on to one half. A bracket that is
cheaper to read than to halve is loaded, and its values are found in memory.

To find 12.5, 13.5 and 80.5 among the times 0, 1, ..., 99, if 25 times are cheap to read:

    round 1   reads 50        0:50 has 12.5 and 13.5    51:100 has 80.5
    round 2   reads 25, 75    0:25 has 12.5 and 13.5    76:100 has 80.5
    the end   one read loads 0:25 and 76:100, and the results are 13, 14 and 81
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.protocols import Indexable, read_from, reader_of
from fastnwb._engine.arrays.taking import as_array, take_rows
from fastnwb._engine.selection.axes import Array, Indices, from_indices, from_runs

# One more pivot in a round of bisection takes as long as reading this much.
PIVOT_BYTES = 8 * 2**10
# One more round of bisection takes as long as reading this much.
SEARCH_ROUND_BYTES = 64 * 2**10
# The same for a pivot from a URL, where it is a request.
REMOTE_PIVOT_BYTES = 256 * 2**10
# The same for a round from a URL, where it is a round trip.
REMOTE_SEARCH_ROUND_BYTES = 4 * 2**20
# Finding both ends of an interval and reading it takes about this many rounds.
INTERVAL_ROUNDS = 8
# Times are loaded from a URL in batches of this size, which keeps all requests in flight.
REMOTE_TIMES_BYTES = 64 * 2**20

# Seconds as floats. Times as a file stores them are a plain `Array`, since they may be integers.
Times: TypeAlias = NDArray[np.floating[Any]]
Mask: TypeAlias = NDArray[np.bool_]
# A start and a stop, as in a slice.
Span: TypeAlias = tuple[int, int]


class Bracket(NamedTuple):
    """A range of indices, and the values that are known to belong in it."""

    low: int
    high: int
    # The position of its span among those that are searched.
    span: int
    # The positions of its values among all, which are sorted.
    values: range


def spans_of(firsts: Indices, counts: Indices) -> list[Span]:
    return list(zip(firsts.tolist(), (firsts + counts).tolist(), strict=True))


def ascends(times: Array) -> bool:
    """Tell whether no time is NaN, or less than the one before it."""
    return bool((times[1:] >= times[:-1]).all()) and not (len(times) and times[0] != times[0])


def merge_intervals(starts: Times, stops: Times) -> tuple[Times, Times]:
    """Return the union of closed intervals, in ascending order. Those with a NaN are left out."""
    valid = starts <= stops
    order = starts[valid].argsort()
    starts, stops = starts[valid][order], np.maximum.accumulate(stops[valid][order])
    opens = np.ones(len(starts), bool)
    opens[1:] = starts[1:] > stops[:-1]
    return starts[opens], stops[np.roll(opens, -1)]


class TimeSearch:
    """Searches and loads one array of times, in the way that is cheapest on its medium.

    The *price* of a pivot or a round is the number of times that could be read instead.
    """

    def __init__(self, times: Indexable) -> None:
        self.times = times
        reader = reader_of(times)
        self.layout = layout = reader.storage().layout if reader else None
        pivot_bytes, round_bytes = PIVOT_BYTES, SEARCH_ROUND_BYTES
        batch_bytes = settings.costs.step_bytes
        self._pivots_at_once = 1
        if layout and layout.medium != "local":
            pivot_bytes = round_bytes = REMOTE_SEARCH_ROUND_BYTES
            batch_bytes = REMOTE_TIMES_BYTES
            if layout.medium == "url":
                pivot_bytes = REMOTE_PIVOT_BYTES
                self._pivots_at_once = settings.costs.requests_in_flight
        if layout and layout.filtered:
            pivot_bytes = max(pivot_bytes, layout.chunk_bytes)
        itemsize = layout.itemsize if layout else times.dtype.itemsize
        self._pivot_price, self._round_price = pivot_bytes // itemsize, round_bytes // itemsize
        # Closer pivots would be fetched with all that lies between them.
        self._least_spacing = settings.costs.stream_gap_bytes // itemsize + 2
        # The most times to hold at once.
        self.batch_times = max(1, batch_bytes // itemsize)

    def worth_searching(self, spans: Sequence[Span], intervals: int) -> list[bool]:
        """Tell for each span whether finding so many intervals in it beats reading all of it."""
        price = 2 * INTERVAL_ROUNDS * self._pivot_price * intervals
        savings = [high - low - price for low, high in spans]
        pays = sum(saving for saving in savings if saving > 0) > INTERVAL_ROUNDS * self._round_price
        return [pays and saving > 0 for saving in savings]

    def is_short(self, length: int, searches: int) -> bool:
        """Tell whether ``length`` times fit in a batch, and the searches would read most anyway."""
        price = self._round_price + searches * self._pivot_price
        return length <= min(self.batch_times, 2 * price)

    def load(self, spans: Sequence[Span]) -> Iterator[Array]:
        """Yield the times of each span. A read brings a batch of them, or one longer span."""
        offsets = [0, *accumulate([high - low for low, high in spans])]
        first = 0
        while first < len(spans):
            stop = max(bisect_right(offsets, offsets[first] + self.batch_times) - 1, first + 1)
            if stop == first + 1:
                yield as_array(read_from(self.times, slice(*spans[first])))
            else:
                lows, highs = np.array(spans[first:stop], np.int64).T
                times = take_rows(self.times, from_runs(lows, highs - lows), exact=True)
                for i in range(first, stop):
                    yield times[offsets[i] - offsets[first] : offsets[i + 1] - offsets[first]]
            first = stop

    def find(self, spans: Sequence[Span], values: Times) -> Indices:
        """Return the index of the first time that is not below each value, in a row for each span.

        The times of each span must ascend, and no value may be NaN.
        """
        order = values.argsort()
        values = values[order]
        brackets = [Bracket(*span, i, range(len(values))) for i, span in enumerate(spans)]
        short: list[Bracket] = []
        while sum(b.high - b.low for b in brackets) > min(self._round_price, self.batch_times):
            long: list[Bracket] = []
            for bracket in brackets:
                most = min(self.batch_times, 2 * self._pivot_price * len(bracket.values))
                is_long = bracket.values and bracket.high - bracket.low > most
                (long if is_long else short).append(bracket)
            brackets = list(self._round(long, values)) if long else []
        short = sorted((b for b in short + brackets if b.values), key=lambda b: b.low)
        found = np.empty((len(spans), len(values)), np.int64)
        for bracket, times in zip(short, self.load([b[:2] for b in short]), strict=True):
            own = slice(bracket.values.start, bracket.values.stop)
            found[bracket.span, order[own]] = bracket.low + times.searchsorted(values[own])
        return found

    def _round(self, brackets: list[Bracket], values: Times) -> Iterator[Bracket]:
        """Halve each bracket with one read, or cut it finer if further pivots are free."""
        room = min(b.high - b.low for b in brackets) // self._least_spacing
        parts = max(2, min(self._pivots_at_once // len(brackets) + 1, room))
        pivots = [
            [b.low + (b.high - b.low) * i // parts for i in range(1, parts)] for b in brackets
        ]
        indices = sorted({i for own in pivots for i in own})
        time_at = dict(zip(indices, self._read_pivots(indices).tolist(), strict=True))
        for (low, high, span, sought), own in zip(brackets, pivots, strict=True):
            first = sought.start
            for end in [*own, high]:
                time = time_at[end] if end < high else inf
                stop = bisect_right(values, time, first, sought.stop)
                if stop > first:
                    yield Bracket(low, end, span, range(first, stop))
                low, first = end + 1, stop

    def _read_pivots(self, indices: list[int]) -> Array:
        if len(indices) == 1:
            return as_array(read_from(self.times, slice(indices[0], indices[0] + 1)))
        if len(indices) <= settings.costs.plan_reads and reader_of(self.times):
            return read_from(self.times, np.array(indices))
        return take_rows(self.times, from_indices(np.array(indices)), exact=True)
