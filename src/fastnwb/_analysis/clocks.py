"""Clocks, which find the rows of a series at given times, from a rate or from timestamps.

A window has a sample at each *lag*, which is its time from the event, here in whole periods. With
a row every 0.1 s from 0 s on, an event at 0.13 s and the lags -2 to 1:

    lag            -2        -1          0           1
    time           -0.07     0.03        0.13        0.23
    nearest row    missing   0           1           2
    linear         missing   0 and 1     1 and 2     2 and 3     each later row weighs 0.3

If a window has another rate than the series, its lags in these periods are floats.

Every clock answers three questions about windows:

- `runs_off`: which windows reach beyond an end of the data?
- `runs`: which are just consecutive rows, and from which row on? Those are read in one go.
- `locate`: which row does each sample come from? This is for all other windows.

If each value holds until the next, `holding` gives a clock that takes the last row at or before a
time, in place of the nearest.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from fastnwb._analysis.gaps import LONG_INTERVAL_PERIODS, SHORTEST_GAP_PERIODS, find_gaps
from fastnwb._analysis.rounding import spread_repeats
from fastnwb._analysis.sampling import (
    SAME_TIME_PERIODS,
    Sampling,
    choose_excerpts,
    float_error,
    slack_of,
)
from fastnwb._common.settings import settings
from fastnwb._engine.arrays.taking import take_rows
from fastnwb._engine.selection.axes import Array, Indices, from_runs
from fastnwb._engine.times.order import is_in_order
from fastnwb._engine.times.search import Mask, Span, Times, TimeSearch, ascends, spans_of

# Far beyond any recording, and safe to add to in 64 bits.
FAR_ROWS = 2**60
# For samples more periods apart, a search for each is cheaper than all the timestamps between.
SPARSE_PERIODS = 16

# The lags of the first and the last sample of a window.
EndLags: TypeAlias = tuple[float, float]


class SampleRows(NamedTuple):
    """Where the samples of some windows come from. Each field has the shape (events, lags)."""

    # The nearest row, or the earlier of the two rows between which to interpolate.
    rows: Indices
    # True for a sample that the series does not have, whose row then means nothing.
    missing: Mask
    # Only to interpolate: the weight of the next row, from 0 up to 1.
    weights: Array | None = None


def window_batches(windows: Indices, width: int, most: int) -> Iterator[tuple[Indices, slice]]:
    """Yield some of the windows and a slice of their samples, ``most`` samples at a time."""
    count = max(1, most // width)
    for first in range(0, len(windows), count):
        for sample in range(0, width, most):
            yield windows[first : first + count], slice(sample, min(sample + most, width))


def _round_to_rows(periods: Times) -> Indices:
    """Round numbers of periods to integers. Huge ones and NaN end up far outside any data."""
    bounded = np.where(periods < FAR_ROWS, np.maximum(periods, -FAR_ROWS), FAR_ROWS)
    return np.rint(bounded).astype(np.int64)


class RateClock:
    """The clock of a series that has a starting time and a rate. It reads nothing."""

    def __init__(self, starting_time: float, rate: float, length: int) -> None:
        self.starting_time, self.rate, self.length = starting_time, rate, length

    @property
    def _largest_time(self) -> float:
        return abs(self.starting_time) + self.length / self.rate

    def times(self, firsts: Indices, counts: Indices) -> Times:
        """Return the times of these runs of rows, end to end, as ``get_timestamps`` gives them."""
        times = np.empty(counts.sum())
        done = 0
        for first, stop in spans_of(firsts, counts):
            for low in range(first, stop, settings.costs.batch_indices):
                rows = np.arange(low, min(low + settings.costs.batch_indices, stop))
                times[done : done + len(rows)] = self._time_of(rows)
                done += len(rows)
        return times

    def count_before(self, times: Times) -> Indices:
        """Count the rows that come before each time."""
        counts = _round_to_rows(self._periods(times)).clip(0, self.length)
        # That is a guess. Only the very times that the rows have can settle it.
        while (too_many := (counts > 0) & (self._time_of(counts - 1) >= times)).any():
            counts[too_many] -= 1
        while (too_few := (counts < self.length) & (self._time_of(counts) < times)).any():
            counts[too_few] += 1
        return counts

    def runs_off(self, events: Times, ends: EndLags, linear: bool) -> Mask:
        """Tell which windows reach beyond an end of the data."""
        missing = self.locate(events, np.array(ends), linear).missing
        return missing[:, 0] | missing[:, 1]

    def runs(self, events: Times, lags: range) -> tuple[Indices, Mask]:
        """Return the first row of each window, and whether consecutive rows fill it from there."""
        firsts = _round_to_rows(self._periods(events)) + lags[0]
        return firsts, (firsts >= 0) & (firsts + len(lags) <= self.length)

    def locate(self, events: Times, lags: Array, linear: bool) -> SampleRows:
        """Find the row for each event and lag."""
        periods = self._periods(events)[:, None]
        if lags.dtype.kind == "f":
            # Each sample then lies differently between two rows, as each event does otherwise.
            periods, lags = periods + lags, np.zeros(1, np.int64)
            periods = periods if linear else self._break_ties(periods)
        nearest = _round_to_rows(periods)
        if not linear:
            rows = nearest + lags
            return SampleRows(rows, (rows < 0) | (rows >= self.length))
        slack = slack_of(self._largest_time, self.rate)
        fractions = periods - nearest
        # An event within the slack of a row is on it. One that is huge or NaN has no fraction.
        fractions[~((np.abs(fractions) > slack) & (np.abs(fractions) <= 0.5))] = 0
        rows = np.where(fractions < 0, nearest - 1, nearest) + lags
        last_row = np.where(fractions == 0, self.length - 1, self.length - 2)
        weights = np.broadcast_to(fractions % 1, rows.shape)
        return SampleRows(rows, (rows < 0) | (rows > last_row), weights)

    def holding(self) -> "HoldingRateClock":
        # The last row at or before a time is the row that is nearest half a period earlier.
        start = self.starting_time + 0.5 / self.rate - float_error(self._largest_time)
        return HoldingRateClock(start, self.rate, self.length)

    def _break_ties(self, periods: Times) -> Times:
        """Move samples a little, so that all that are half way between rows take the earlier."""
        slack = slack_of(self._largest_time, self.rate)
        return periods + np.where(periods > 0, -slack, slack)

    def _time_of(self, rows: Indices) -> Times:
        return rows / self.rate + self.starting_time

    def _periods(self, times: Times) -> Times:
        with np.errstate(over="ignore"):
            return (times - self.starting_time) * self.rate


class TimestampClock:
    """The clock of timestamps that ascend. It reads only those near the times asked for.

    It has the methods of `RateClock`, and counts rows from the start of ``span``. Interval ``i``
    is the time from row ``i`` to the next. A piece of a longer clock is given the ``known``
    sampling of the whole.
    """

    def __init__(
        self, search: TimeSearch, span: Span, name: str, known: Sampling | None = None
    ) -> None:
        self._search, self._span, self._name, self._known = search, span, name, known
        self.first, self.length = span[0], span[1] - span[0]

    @property
    def rate(self) -> float:
        return self.sampling.rate

    def times(self, firsts: Indices, counts: Indices) -> Array:
        """Read the timestamps of these runs of rows, end to end, in their stored dtype."""
        return take_rows(self._search.times, from_runs(firsts + self.first, counts), exact=True)

    def count_before(self, times: Times) -> Indices:
        return self._search.find([self._span], times)[0] - self.first

    def runs_off(self, events: Times, ends: EndLags, linear: bool) -> Mask:
        first, last = (events + lag / self.rate for lag in ends)
        return self._is_beyond_ends(first, linear) | self._is_beyond_ends(last, linear)

    def runs(self, events: Times, lags: range) -> tuple[Indices, Mask]:
        """Find the windows in which every interval is one period, and the first row of each."""
        firsts, is_run = np.zeros(len(events), np.int64), np.zeros(len(events), bool)
        if not self.sampling.is_regular:
            return firsts, is_run
        period, tolerance = 1 / self.rate, self.sampling.tolerance / self.rate
        is_recorded = events == self._clip_to_ends(events)
        runs_off = self.runs_off(events, (lags[0], lags[-1]), linear=False)
        inside = (is_recorded & ~runs_off).nonzero()[0]
        firsts[inside] = self._nearest(events[inside])[0] + lags[0]
        inside = inside[(firsts[inside] >= 0) & (firsts[inside] + len(lags) <= self.length)]
        is_run[inside] = True
        # A neighbour on each side shows that no row outside the run is nearer.
        count = min(len(lags) + 2, self.length)
        lows = (firsts - 1).clip(0, self.length - count)
        for batch, cut in window_batches(inside, count - 1, max(1, self._search.batch_times // 4)):
            starts = lows[batch] + cut.start
            stamps = self._read_runs(starts, cut.stop - cut.start + 1)
            spacings = np.diff(stamps)
            is_run[batch] &= spacings.max(axis=1) <= period + tolerance
            is_run[batch] &= spacings.min(axis=1) >= period - tolerance
            # Small errors must not add up to half a period by either end.
            for end in (0, spacings.shape[1]):
                wanted = events[batch] + (starts + end - firsts[batch] + lags[0]) * period
                is_run[batch] &= np.abs(stamps[:, end] - wanted) <= period / 2 + tolerance
        return firsts, is_run

    def locate(self, events: Times, lags: Array, linear: bool) -> SampleRows:
        if self.sampling.is_regular and not linear and lags.dtype.kind != "f":
            events = self._break_ties(events)
        times = events[:, None] + lags / self.rate
        missing = self._is_beyond_ends(times, linear)
        clipped = self._clip_to_ends(times)
        is_sparse = len(lags) > 1 and lags[1] - lags[0] > SPARSE_PERIODS
        found = self._intervals_around(clipped.reshape(-1, 1) if is_sparse else clipped)
        intervals = found[0].reshape(times.shape)
        earlier, later = (stamps.reshape(times.shape) for stamps in found[1:])
        # The periods since the earlier row of the interval, and until the later one.
        since, until = (clipped - earlier) * self.rate, (later - clipped) * self.rate
        distance = np.minimum(since, until)
        slack = self.sampling.slack
        missing |= distance > self.sampling.reach
        # A sample that no row is close enough to is missing if its interval is a gap.
        is_apart = distance > slack if linear else (since > 0.5 + slack) & (until > 0.5 - slack)
        periods = since + until
        doubtful = is_apart & ~missing & (periods > SHORTEST_GAP_PERIODS)
        missing[doubtful] = find_gaps(
            intervals[doubtful], periods[doubtful], 1 / self.rate, self.length, self._read_runs
        )
        if not linear:
            return SampleRows(np.where(until < since - slack, intervals + 1, intervals), missing)
        weights = np.divide(since, periods, out=np.zeros_like(since), where=is_apart)
        return SampleRows(
            np.where(~is_apart & (until < since), intervals + 1, intervals), missing, weights
        )

    @cached_property
    def _excerpts(self) -> Times:
        """The timestamps at the start, the middle and the end, as the rows of an array."""
        if self.length < 2:
            fault = "has too few timestamps to tell its sampling rate"
            raise ValueError(f"'{self._name}' {fault}; use read_between")
        excerpts = self._read_runs(*choose_excerpts(self.length))
        if not (all(map(is_in_order, excerpts)) and ascends(excerpts[:, 0])):
            raise ValueError(
                f"the timestamps of '{self._name}' are out of order, though max_checked_times "
                "says that so many need no check; call fastnwb.configure(max_checked_times=None)"
            )
        return excerpts

    @cached_property
    def sampling(self) -> Sampling:
        return self._known or Sampling(self._excerpts, self._excerpts, self._name)

    def _read_runs(self, firsts: Indices, count: int) -> Times:
        """Read ``count`` timestamps from each first row on, as the rows of a float64 array."""
        stamps = self.times(firsts, np.full(len(firsts), count))
        return stamps.astype(float, copy=False).reshape(len(firsts), count)

    def holding(self) -> "HoldingTimestampClock":
        return HoldingTimestampClock(self._search, self._span, self._name)

    def _clip_to_ends(self, times: Times) -> Times:
        """Clip times to the first and the last timestamp. NaN becomes the first."""
        return np.fmin(np.fmax(times, self._excerpts[0, 0]), self._excerpts[-1, -1])

    def _is_beyond_ends(self, times: Times, linear: bool) -> Mask:
        reach = (self.sampling.slack + (0 if linear else 0.5)) / self.rate
        first, last = self._excerpts[0, 0], self._excerpts[-1, -1]
        return ~((times >= first - reach) & (times <= last + reach))

    def _interval_of(self, times: Times) -> Indices:
        return (self.count_before(times) - 1).clip(0, self.length - 2)

    def _nearest(self, times: Times) -> tuple[Indices, Times]:
        """Return the row nearest to each time, and the two timestamps of the time's interval."""
        # Up to the first gap in regular timestamps, the rate tells the interval without a search.
        periods = (times - self._excerpts[0, 0]) * self.rate
        intervals = _round_to_rows(periods - 0.5).clip(0, self.length - 2)
        pairs = self._read_runs(intervals, 2)
        slack = self.sampling.slack / self.rate
        wrong = ((times < pairs[:, 0] - slack) | (times > pairs[:, 1] + slack)).nonzero()[0]
        if len(wrong):
            intervals[wrong] = self._interval_of(times[wrong])
            pairs[wrong] = self._read_runs(intervals[wrong], 2)
        return np.where(pairs[:, 1] - times < times - pairs[:, 0], intervals + 1, intervals), pairs

    def _break_ties(self, events: Times) -> Times:
        """Move each event that is half way between two rows a little towards one of them.

        Otherwise rounding errors would decide anew at each lag, and repeat or skip rows.
        """
        clipped = self._clip_to_ends(events)
        earlier, later = self._nearest(clipped)[1].T
        nearest = np.where(later - clipped < clipped - earlier, later, earlier)
        periods = (events - nearest) * self.rate
        # In a gap or beyond an end, measure from where a row would have been.
        lacks_row = (events != clipped) | ((later - earlier) * self.rate > LONG_INTERVAL_PERIODS)
        fractions = np.where(lacks_row, periods - _round_to_rows(periods), periods)
        is_tied = np.abs(np.abs(fractions) - 0.5) <= self.sampling.slack
        nudges = np.where(is_tied, np.sign(fractions), 0) * 4 * self.sampling.slack
        return events - nudges / self.rate

    def _intervals_around(self, times: Times) -> tuple[Indices, Times, Times]:
        """Return the interval of each time and its two timestamps. Each row of ``times`` ascends.

        Only the ends of each row are searched for. All timestamps between them are then read. If
        they are so coarse that many are equal, they are spread out among their neighbours.
        """
        lows, highs = self._interval_of(times[:, [0, -1]].ravel()).reshape(-1, 2).T
        if margin := 3 * self.sampling.most_repeats:
            lows, highs = np.maximum(lows - margin, 0), np.minimum(highs + margin, self.length - 2)
        cover = from_runs(lows + self.first, np.maximum(highs - lows, 0) + 2).cover(0)
        stamps = take_rows(self._search.times, cover, exact=True).astype(float, copy=False)
        if margin:
            stamps = spread_repeats(stamps, 1 / self.rate)
        positions = (stamps.searchsorted(times) - 1).clip(0, len(stamps) - 2)
        shifts = lows - cover.position_of(lows + self.first)
        return positions + shifts[:, None], stamps[positions], stamps[positions + 1]


class HoldingRateClock(RateClock):
    """A `RateClock` for the windows of values that each hold for a period."""

    def locate(self, events: Times, lags: Array, linear: bool) -> SampleRows:
        return super().locate(events, lags, linear=False)

    def _break_ties(self, periods: Times) -> Times:
        # Here a tie is a sample at the very time of the later row.
        return periods + SAME_TIME_PERIODS


class HoldingTimestampClock(TimestampClock):
    """A `TimestampClock` for the windows of values that hold until the next. It has no gaps.

    Nothing tells how long the last value holds, so it is trusted for one period.
    """

    def runs(self, events: Times, lags: range) -> tuple[Indices, Mask]:
        return np.zeros(len(events), np.int64), np.zeros(len(events), bool)

    def locate(self, events: Times, lags: Array, linear: bool) -> SampleRows:
        times = events[:, None] + lags / self.rate
        limits = self._clip_to_ends(self._just_after(times))
        rows = self.count_before(np.nextafter(limits, np.inf).ravel()).reshape(times.shape) - 1
        return SampleRows(rows, self._is_beyond_ends(times, linear))

    def _is_beyond_ends(self, times: Times, linear: bool) -> Mask:
        times = self._just_after(times)
        return ~((times >= self._excerpts[0, 0]) & (times < self._excerpts[-1, -1] + 1 / self.rate))

    def _just_after(self, times: Times) -> Times:
        """Move times on a little, so that one that is on a timestamp is not just before it."""
        return times + float_error(float(np.median(np.abs(self._excerpts[-1]))) + 1 / self.rate)
