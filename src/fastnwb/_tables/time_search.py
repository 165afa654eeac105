"""Search stored times for many values at once, with one read for each round of bisection."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from math import inf
from operator import le
from typing import NamedTuple, TypeAlias

import numpy as np

from fastnwb._arrays.protocols import Indexable, read_from, reader_of
from fastnwb._selection.axes import Array, from_indices
from fastnwb._settings import settings
from fastnwb._tables.taking import take_each, take_rows

# One more probe in a round of bisection takes as long as reading this much.
PROBE_BYTES = 8 * 2**10
# One more round of bisection takes as long as reading this much.
SEARCH_ROUND_BYTES = 64 * 2**10
# The cost of a probe from a URL, where it is a request.
REMOTE_PROBE_BYTES = 256 * 2**10
# The cost of a round from a URL, where it is a round trip.
REMOTE_SEARCH_ROUND_BYTES = 4 * 2**20
# Finding both ends of an interval and reading it takes about this many rounds.
INTERVAL_ROUNDS = 8
# Times are loaded from a URL in batches of this size, which keeps all requests in flight.
REMOTE_TIMES_BYTES = 64 * 2**20

# From one index up to another.
Span: TypeAlias = tuple[int, int]
# Makes the error for a search, given by its number, that has met times out of order or NaN.
Refusal: TypeAlias = Callable[[int], Exception]


class Stretch(NamedTuple):
    """Where some searches are known to end, and the times that were seen on either side."""

    low: int
    high: int
    searches: Sequence[int]
    floor: float = -inf
    ceiling: float = inf


def ascends(times: Array) -> bool:
    """False also if there is a NaN."""
    return bool((times[1:] >= times[:-1]).all()) and not (len(times) and times[0] != times[0])


def merge_intervals(starts: Array, stops: Array) -> tuple[Array, Array]:
    """The union of closed intervals, in ascending order. Those with a NaN count for nothing."""
    real = starts <= stops
    order = starts[real].argsort()
    starts, stops = starts[real][order], np.maximum.accumulate(stops[real][order])
    opens = np.ones(len(starts), bool)
    opens[1:] = starts[1:] > stops[:-1]
    return starts[opens], stops[np.roll(opens, -1)]


class TimeSearch:
    """Searches one array. Prices are in the times that could be read instead."""

    def __init__(self, times: Indexable) -> None:
        self.times, costs, reader = times, settings.costs, reader_of(times)
        layout = reader.storage().layout if reader else None
        probe, round_, batch = PROBE_BYTES, SEARCH_ROUND_BYTES, costs.step_bytes
        self._probes_at_once = 1
        if layout and layout.medium != "local":
            round_, batch = REMOTE_SEARCH_ROUND_BYTES, REMOTE_TIMES_BYTES
            probe = round_
            if layout.medium == "url":
                probe, self._probes_at_once = REMOTE_PROBE_BYTES, costs.requests_in_flight
        if layout and layout.filtered:
            probe = max(probe, layout.chunk_bytes)
        itemsize = layout.itemsize if layout else times.dtype.itemsize
        self._probe_price, self._round_price = probe // itemsize, round_ // itemsize
        # Closer probes would be fetched with all that lies between them.
        self._least_spacing = costs.stream_gap_bytes // itemsize + 2
        # The most times to hold at once.
        self.batch = max(1, batch // itemsize)

    def worth_searching(self, spans: Sequence[Span], intervals: int) -> list[bool]:
        """For each span, whether finding so many intervals in it beats reading all of it."""
        rounds = INTERVAL_ROUNDS
        price = 2 * rounds * self._probe_price * intervals
        savings = [high - low - price for low, high in spans]
        pays = sum(saving for saving in savings if saving > 0) > rounds * self._round_price
        return [pays and saving > 0 for saving in savings]

    def is_short(self, length: int, searches: int) -> bool:
        """Whether these searches would read about all of so many times, and at once."""
        return length <= min(self.batch, 2 * (self._round_price + searches * self._probe_price))

    def load(self, spans: Sequence[Span]) -> Iterator[Array]:
        return take_each(self.times, spans, self.batch)

    def between(self, spans: Sequence[Span], intervals: Sequence[Sequence[float]]) -> list[Span]:
        """For each span and then each interval, where its times are, with both ends included.

        This makes the very comparisons that pynwb makes, so unsorted times give its result too.
        """
        count = len(intervals)
        starts, stops = ([interval[end] for interval in intervals] * len(spans) for end in (0, 1))
        firsts = self.find(self.stretches(spans, count), starts)
        rests = [Stretch(first, spans[i // count][1], [i]) for i, first in enumerate(firsts)]
        return list(zip(firsts, self.find(rests, stops, right=True), strict=True))

    @staticmethod
    def stretches(spans: Sequence[Span], count: int) -> list[Stretch]:
        """``count`` searches in each span, numbered span by span."""
        return [Stretch(*span, range(i * count, (i + 1) * count)) for i, span in enumerate(spans)]

    def find(
        self,
        stretches: list[Stretch],
        values: Sequence[float] | Array,
        right: bool = False,
        disorder: Refusal | None = None,
    ) -> list[int]:
        """What `bisect_left` or `bisect_right` gives for each value, in its stretch.

        With ``disorder``, all the times that are read must ascend.
        """
        short: list[Stretch] = []
        while stretches:
            if sum(s.high - s.low for s in stretches) <= min(self._round_price, self.batch):
                break
            long: list[Stretch] = []
            for stretch in (s for s in stretches if s.searches):
                most = min(self.batch, 2 * self._probe_price * len(stretch.searches))
                (long if stretch.high - stretch.low > most else short).append(stretch)
            stretches = self._round(long, values, right, disorder) if long else []
        short = sorted((s for s in short + stretches if s.searches), key=lambda s: s.low)

        found, finish = [0] * len(values), bisect_right if right else bisect_left
        for stretch, times in zip(short, self.load([s[:2] for s in short]), strict=True):
            low, _, searches, floor, ceiling = stretch
            if disorder and len(times):
                if not (floor <= times[0] and times[-1] <= ceiling and ascends(times)):
                    raise disorder(searches[0])
                wanted = [values[i] for i in searches]
                places = times.searchsorted(wanted, "right" if right else "left").tolist()
            else:
                places = [finish(times, values[i]) for i in searches]
            for i, place in zip(searches, places, strict=True):
                found[i] = low + place
        return found

    def _round(
        self,
        stretches: list[Stretch],
        values: Sequence[float] | Array,
        right: bool,
        disorder: Refusal | None,
    ) -> list[Stretch]:
        """Halve each stretch, and several times over if further probes go out for free."""
        room = min(s.high - s.low for s in stretches) // self._least_spacing
        depth = max(1, min(self._probes_at_once // len(stretches) + 1, room).bit_length() - 1)
        depth = depth if disorder is None else max(depth, 2)
        places = [_middles(low, high, depth) for low, high, *_ in stretches]
        if disorder:
            # One wrong time would send the search astray, and only others can show it up.
            places = [
                sorted({s.low, s.high - 1, *middles, *(max(i - 1, s.low) for i in middles)})
                for s, middles in zip(stretches, places, strict=True)
            ]
        probed = self._probe(sorted({i for some in places for i in some}))
        for stretch, some in zip(stretches, places, strict=True) if disorder else ():
            seen = [stretch.floor, *map(probed.__getitem__, some), stretch.ceiling]
            if disorder and not all(map(le, seen, seen[1:])):
                raise disorder(stretch.searches[0])
        for _ in range(depth):
            halves = []
            for stretch in stretches:
                low, high, searches, floor, ceiling = stretch
                if low == high:
                    halves.append(stretch)
                    continue
                time = probed[middle := (low + high) // 2]
                earlier: list[int] = []
                later: list[int] = []
                for i in searches:
                    beyond = not values[i] < time if right else time < values[i]
                    (later if beyond else earlier).append(i)
                if earlier:
                    halves.append(Stretch(low, middle, earlier, floor, time))
                if later:
                    halves.append(Stretch(middle + 1, high, later, time, ceiling))
            stretches = halves
        return stretches

    def _probe(self, indices: list[int]) -> dict[int, float]:
        if len(indices) == 1:
            return {indices[0]: read_from(self.times, indices[0])}
        key, reader = np.array(indices), reader_of(self.times)
        if reader and len(key) <= settings.costs.plan_reads:
            times = reader.read(key)
        else:
            times = take_rows(self.times, from_indices(key), exact=True)
        return dict(zip(indices, times, strict=True))


def _middles(low: int, high: int, depth: int) -> list[int]:
    """Every index that ``depth`` steps of bisection may look at."""
    if low == high:
        return []
    middle = (low + high) // 2
    if depth == 1:
        return [middle]
    return [*_middles(low, middle, depth - 1), middle, *_middles(middle + 1, high, depth - 1)]


def bisect_train(train: Array, start: float, stop: float) -> Span:
    """`TimeSearch.between` for times that are in memory."""
    first = bisect_left(train, start)
    return first, bisect_right(train, stop, first)


def times_between(
    times: Indexable, spans: Sequence[Span], start: float, stop: float
) -> list[Array]:
    """For each span, a new array of what pynwb finds from ``start`` to ``stop``."""
    search = TimeSearch(times)
    searched = search.worth_searching(spans, 1)
    if any(searched):
        long = [span for span, chosen in zip(spans, searched, strict=True) if chosen]
        found = iter(search.between(long, [(start, stop)]))
        spans = [next(found) if chosen else s for s, chosen in zip(spans, searched, strict=True)]
    return [
        (train if chosen else train[slice(*bisect_train(train, start, stop))]).copy()
        for train, chosen in zip(search.load(spans), searched, strict=True)
    ]
