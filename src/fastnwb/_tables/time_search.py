"""Search stored times for many values at once, with one read for each round of bisection.

Searches that are known to end in the same range of indices share a *stretch*. A *round* reads the
middle time of every stretch, its *probe*, and sends each search on to one half. A stretch that is
cheaper to read than to halve is loaded, and its searches end in memory.

To find 12.5, 13.5 and 80.5 among the times 0, 1, ..., 99, if 25 times are cheap to read:

    round 1   probes 50        0:50 has 12.5 and 13.5    51:100 has 80.5
    round 2   probes 25, 75    0:25 has 12.5 and 13.5    76:100 has 80.5
    the end   one read loads 0:25 and 76:100, and the results are 13, 14 and 81

The probes are those of Python's `bisect`, so even unsorted times give the result that pynwb gives.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, compress
from math import inf
from operator import le
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastnwb._arrays.protocols import Indexable, read_from, reader_of
from fastnwb._selection.axes import Array, Indices, from_indices, from_runs
from fastnwb._settings import settings
from fastnwb._tables.taking import as_array, take_rows

# One more probe in a round of bisection takes as long as reading this much.
PROBE_BYTES = 8 * 2**10
# One more round of bisection takes as long as reading this much.
SEARCH_ROUND_BYTES = 64 * 2**10
# The same for a probe from a URL, where it is a request.
REMOTE_PROBE_BYTES = 256 * 2**10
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
# The times that are looked for, one for each search.
Sought: TypeAlias = Sequence[float] | Times
# Takes the number of a search that has met NaN or times out of order, and makes its error.
Refusal: TypeAlias = Callable[[int], Exception]


class Stretch(NamedTuple):
    """A range of indices, with the searches that are known to end in it."""

    low: int
    high: int
    # The positions, among all values, of those that are looked for here.
    searches: Sequence[int]
    # The times that earlier probes found just before and just after the range.
    floor: float = -inf
    ceiling: float = inf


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

    The *price* of a probe or a round is the number of times that could be read instead.
    """

    def __init__(self, times: Indexable) -> None:
        self.times = times
        reader = reader_of(times)
        self.layout = layout = reader.storage().layout if reader else None
        probe_bytes, round_bytes = PROBE_BYTES, SEARCH_ROUND_BYTES
        batch_bytes = settings.costs.step_bytes
        self._probes_at_once = 1
        if layout and layout.medium != "local":
            probe_bytes = round_bytes = REMOTE_SEARCH_ROUND_BYTES
            batch_bytes = REMOTE_TIMES_BYTES
            if layout.medium == "url":
                probe_bytes = REMOTE_PROBE_BYTES
                self._probes_at_once = settings.costs.requests_in_flight
        if layout and layout.filtered:
            probe_bytes = max(probe_bytes, layout.chunk_bytes)
        itemsize = layout.itemsize if layout else times.dtype.itemsize
        self._probe_price, self._round_price = probe_bytes // itemsize, round_bytes // itemsize
        # Closer probes would be fetched with all that lies between them.
        self._least_spacing = settings.costs.stream_gap_bytes // itemsize + 2
        # The most times to hold at once.
        self.batch_times = max(1, batch_bytes // itemsize)

    def worth_searching(self, spans: Sequence[Span], intervals: int) -> list[bool]:
        """Tell for each span whether finding so many intervals in it beats reading all of it."""
        price = 2 * INTERVAL_ROUNDS * self._probe_price * intervals
        savings = [high - low - price for low, high in spans]
        pays = sum(saving for saving in savings if saving > 0) > INTERVAL_ROUNDS * self._round_price
        return [pays and saving > 0 for saving in savings]

    def is_short(self, length: int, searches: int) -> bool:
        """Tell whether ``length`` times fit in a batch, and the searches would read most anyway."""
        price = self._round_price + searches * self._probe_price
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

    def between(self, spans: Sequence[Span], intervals: Sequence[Sequence[float]]) -> list[Span]:
        """Find the times in each interval, both ends included, for each span in turn.

        This makes the very comparisons that pynwb makes, so unsorted times give its result too.
        """
        starts, stops = ([interval[end] for interval in intervals] for end in (0, 1))
        firsts = self.find(spans, starts)
        rests = [Stretch(first, spans[i // len(stops)][1], [i]) for i, first in enumerate(firsts)]
        ends = self._bisect(rests, stops * len(spans), True, None)
        return list(zip(firsts, ends, strict=True))

    def find(
        self, spans: Sequence[Span], values: Sought, refusal: Refusal | None = None
    ) -> list[int]:
        """Return what `bisect_left` gives for each value, in each span in turn.

        With a ``refusal``, its error is raised unless all the times that are read ascend.
        """
        n = len(values)
        stretches = [Stretch(*span, range(i * n, (i + 1) * n)) for i, span in enumerate(spans)]
        return self._bisect(stretches, [*values] * len(spans), False, refusal)

    def _bisect(
        self, stretches: list[Stretch], values: Sought, right: bool, refusal: Refusal | None
    ) -> list[int]:
        """Find each value in its stretch, as `bisect_left` does, or `bisect_right` if ``right``.

        A ``refusal`` is that of `find`, and does not go with ``right``.
        """
        short: list[Stretch] = []
        while sum(s.high - s.low for s in stretches) > min(self._round_price, self.batch_times):
            long: list[Stretch] = []
            for stretch in stretches:
                most = min(self.batch_times, 2 * self._probe_price * len(stretch.searches))
                is_long = stretch.searches and stretch.high - stretch.low > most
                (long if is_long else short).append(stretch)
            stretches = self._round(long, values, right, refusal) if long else []
        short = sorted((s for s in short + stretches if s.searches), key=lambda s: s.low)

        found = [0] * len(values)
        bisect = bisect_right if right else bisect_left
        for stretch, times in zip(short, self.load([s[:2] for s in short]), strict=True):
            low, _, searches, floor, ceiling = stretch
            if refusal and len(times):
                if not (floor <= times[0] and times[-1] <= ceiling and ascends(times)):
                    raise refusal(searches[0])
                positions = times.searchsorted([values[i] for i in searches]).tolist()
            else:
                positions = [bisect(times, values[i]) for i in searches]
            for i, position in zip(searches, positions, strict=True):
                found[i] = low + position
        return found

    def _round(
        self, stretches: list[Stretch], values: Sought, right: bool, refusal: Refusal | None
    ) -> list[Stretch]:
        """Halve each stretch with one read, and several times over if further probes are free."""
        room = min(s.high - s.low for s in stretches) // self._least_spacing
        free_depth = min(self._probes_at_once // len(stretches) + 1, room).bit_length() - 1
        depth = max(free_depth, 2 if refusal else 1)
        probed = self._probe(stretches, depth, refusal)
        for _ in range(depth):
            halves = []
            for stretch in stretches:
                low, high, searches, floor, ceiling = stretch
                if low == high:
                    halves.append(stretch)
                    continue
                middle = (low + high) // 2
                time = probed[middle]
                earlier: list[int] = []
                later: list[int] = []
                for i in searches:
                    # These are the comparisons of `bisect`. Others would differ for NaN.
                    is_later = not values[i] < time if right else time < values[i]
                    (later if is_later else earlier).append(i)
                if earlier:
                    halves.append(Stretch(low, middle, earlier, floor, time))
                if later:
                    halves.append(Stretch(middle + 1, high, later, time, ceiling))
            stretches = halves
        return stretches

    def _probe(
        self, stretches: list[Stretch], depth: int, refusal: Refusal | None
    ) -> dict[int, float]:
        """Read the times that halving each stretch ``depth`` times may need, by their indices."""
        probes = [_middles(low, high, depth) for low, high, *_ in stretches]
        if refusal:
            # One wrong time would send the search astray, and only other times can show it up.
            probes = [
                sorted({s.low, s.high - 1, *middles, *(max(i - 1, s.low) for i in middles)})
                for s, middles in zip(stretches, probes, strict=True)
            ]
        indices = sorted({i for own in probes for i in own})
        if len(indices) == 1:
            times: Sought = [read_from(self.times, indices[0])]
        elif len(indices) <= settings.costs.plan_reads and reader_of(self.times):
            times = read_from(self.times, np.array(indices))
        else:
            times = take_rows(self.times, from_indices(np.array(indices)), exact=True)
        probed = dict(zip(indices, times, strict=True))
        if refusal:
            for stretch, own in zip(stretches, probes, strict=True):
                seen = [stretch.floor, *map(probed.__getitem__, own), stretch.ceiling]
                if not all(map(le, seen, seen[1:])):
                    raise refusal(stretch.searches[0])
        return probed


def _middles(low: int, high: int, depth: int) -> list[int]:
    """List every index that bisection may look at while it halves the range ``depth`` times."""
    if low == high:
        return []
    middle = (low + high) // 2
    if depth == 1:
        return [middle]
    return [*_middles(low, middle, depth - 1), middle, *_middles(middle + 1, high, depth - 1)]


def bisect_train(train: Array, start: float, stop: float) -> Span:
    """Find one interval as `TimeSearch.between` does, in times that are in memory."""
    first = bisect_left(train, start)
    return first, bisect_right(train, stop, first)


def times_between(
    times: Indexable, spans: Sequence[Span], start: float, stop: float
) -> list[Array]:
    """Return a new array for each span, of the times that pynwb finds from start to stop."""
    search = TimeSearch(times)
    searched = search.worth_searching(spans, 1)
    if any(searched):
        found = iter(search.between(list(compress(spans, searched)), [(start, stop)]))
        spans = [next(found) if chosen else s for s, chosen in zip(spans, searched, strict=True)]
    return [
        (train if chosen else train[slice(*bisect_train(train, start, stop))]).copy()
        for train, chosen in zip(search.load(spans), searched, strict=True)
    ]
