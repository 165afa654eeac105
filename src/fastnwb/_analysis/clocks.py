"""Find the samples at given times, from a rate or from timestamps."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastnwb._analysis.sampling import (
    LONG_STEP_PERIODS,
    NEIGHBOURS,
    Sampling,
    are_gaps,
    neighbourhoods,
    slack_of,
)
from fastnwb._selection.axes import Array, Indices, Stride, from_runs
from fastnwb._settings import settings
from fastnwb._tables.taking import take_rows
from fastnwb._tables.time_search import Span, TimeSearch, ascends

# The rate is estimated from this many timestamps at the start, the middle and the end.
RATE_SAMPLE_TIMESTAMPS = 1024
# Far beyond any recording, and safe to add to in 64 bits.
FAR_SAMPLES = 2**60


class Places(NamedTuple):
    """What the places of some windows hold, each as an array of (events, places)."""

    samples: Indices
    missing: Array
    # To interpolate: how far each place is on the way to the next sample.
    weights: Array | None = None


def tiles(events: Indices, width: int, most: int) -> Iterator[tuple[Indices, slice]]:
    """Some events and some of their places, with at most ``most`` places in all."""
    step = max(1, most // width)
    for first in range(0, len(events), step):
        for place in range(0, width, most):
            yield events[first : first + step], slice(place, min(place + most, width))


def _to_samples(periods: Array) -> Indices:
    bounded = np.where(periods < FAR_SAMPLES, np.maximum(periods, -FAR_SAMPLES), FAR_SAMPLES)
    return np.rint(bounded).astype(np.int64)


def sample_runs(length: int) -> tuple[Indices, int]:
    """Where the timestamps start from which the rate is estimated, and how many each run has."""
    count = min(length, RATE_SAMPLE_TIMESTAMPS)
    return np.unique([0, (length - count) // 2, length - count]), count


class RateClock:
    """The times of a series that has a starting time and a rate.

    A window is given by its event and its ``lags``, which are counted in periods.
    """

    def __init__(self, starting_time: float, rate: float, length: int) -> None:
        self.starting_time, self.rate, self.length = starting_time, rate, length

    def times(self, firsts: Indices, counts: Indices) -> Array:
        """The times of the runs, end to end, as ``get_timestamps`` gives them."""
        times, done = np.empty(counts.sum()), 0
        step = settings.costs.batch_indices
        for first, stop in zip(firsts.tolist(), (firsts + counts).tolist(), strict=True):
            for low in range(first, stop, step):
                part = np.arange(low, min(low + step, stop))
                times[done : (done := done + len(part))] = self._time_of(part)
        return times

    def _time_of(self, samples: Indices) -> Array:
        return samples / self.rate + self.starting_time

    def _periods(self, times: Array) -> Array:
        with np.errstate(over="ignore"):
            return (times - self.starting_time) * self.rate

    def count_before(self, times: Array) -> Indices:
        """How many samples come before each time."""
        counts = _to_samples(self._periods(times)).clip(0, self.length)
        while (over := (counts > 0) & (self._time_of(counts - 1) >= times)).any():
            counts -= over
        while (under := (counts < self.length) & (self._time_of(counts) < times)).any():
            counts += under
        return counts

    def runs_off(self, events: Array, lags: range, linear: bool) -> Array:
        """Which windows reach beyond the data."""
        missing = self.locate(events, np.array([lags[0], lags[-1]]), linear).missing
        return missing[:, 0] | missing[:, 1]

    def runs(self, events: Array, lags: range) -> tuple[Indices, Array]:
        """The first sample of each window, and whether consecutive samples fill it from there."""
        firsts = _to_samples(self._periods(events)) + lags[0]
        return firsts, (firsts >= 0) & (firsts + len(lags) <= self.length)

    def locate(self, events: Array, lags: Indices, linear: bool) -> Places:
        periods = self._periods(events)[:, None]
        centres = _to_samples(periods)
        if not linear:
            samples = centres + lags
            return Places(samples, (samples < 0) | (samples >= self.length))
        slack = slack_of(abs(self.starting_time) + self.length / self.rate, self.rate)
        offsets = periods - centres
        offsets[~((np.abs(offsets) > slack) & (np.abs(offsets) <= 0.5))] = 0
        samples = centres - (offsets < 0) + lags
        missing = (samples < 0) | (samples + (offsets != 0) >= self.length)
        return Places(samples, missing, np.broadcast_to(offsets % 1, samples.shape))


class TimestampClock:
    """The same for timestamps that ascend, of which it reads only those near the times.

    It counts samples from the start of ``span``. Disorder that it comes upon is an error.
    """

    def __init__(
        self, search: TimeSearch, span: Span, name: str, sampling: Sampling | None = None
    ) -> None:
        self._search, self._span, self._known_sampling = search, span, sampling
        self.first, self.length, self.name = span[0], span[1] - span[0], name

    def _disorder(self, _search: int = 0) -> ValueError:
        return ValueError(
            f"the timestamps of '{self.name}' decrease (go backwards) or hold NaN; to read them "
            f"all the same, call fastnwb.configure(max_checked_times={self.length})"
        )

    def times(self, firsts: Indices, counts: Indices) -> Array:
        """The timestamps of the runs, end to end."""
        stamps = take_rows(self._search.times, from_runs(firsts + self.first, counts), exact=True)
        rising = np.ones(len(stamps), bool)
        np.greater_equal(stamps[1:], stamps[:-1], out=rising[1:])
        heads = (counts.cumsum() - counts)[counts > 0]
        rising[heads] = stamps[heads] == stamps[heads]
        if not rising.all():
            raise self._disorder()
        return stamps

    def _rows(self, firsts: Indices, count: int) -> Array:
        stamps = self.times(firsts, np.full(len(firsts), count))
        return stamps.astype(float, copy=False).reshape(len(firsts), count)

    def count_before(self, times: Array) -> Indices:
        whole = self._search.stretches([self._span], len(times))
        found = self._search.find(whole, times, disorder=self._disorder)
        return np.array(found, np.int64) - self.first

    @cached_property
    def _sample(self) -> Array:
        if self.length < 2:
            raise ValueError(f"'{self.name}' has too few timestamps to tell its sampling rate")
        sample = self._rows(*sample_runs(self.length))
        if not (ascends(sample[:, 0]) and ascends(sample[:, -1])):
            raise self._disorder()
        if not np.isfinite(sample[[0, -1], [0, -1]]).all():
            raise ValueError(f"the timestamps of '{self.name}' are not finite")
        return sample

    @cached_property
    def _ends(self) -> tuple[float, float]:
        return self._sample.item(0), self._sample.item(-1)

    @cached_property
    def _sampling(self) -> Sampling:
        return self._known_sampling or Sampling(self._sample, self._sample, self.name)

    @property
    def rate(self) -> float:
        return self._sampling.rate

    @property
    def _slack(self) -> float:
        return self._sampling.slack

    def _beyond_ends(self, times: Array, linear: bool) -> Array:
        reach = (self._slack + (0 if linear else 0.5)) / self.rate
        return ~((times >= self._ends[0] - reach) & (times <= self._ends[1] + reach))

    def runs_off(self, events: Array, lags: range, linear: bool) -> Array:
        first, last = (events + lag / self.rate for lag in (lags[0], lags[-1]))
        return self._beyond_ends(first, linear) | self._beyond_ends(last, linear)

    def _step_of(self, times: Array) -> Indices:
        """The sample that begins the step in which each time lies."""
        return (self.count_before(times) - 1).clip(0, self.length - 2)

    def _nearest(self, times: Array) -> tuple[Indices, Array]:
        """The sample nearest to each time, and the timestamps of the step that the time is in."""
        # Up to the first gap in regular timestamps, the rate tells where a time is.
        steps = _to_samples((times - self._ends[0]) * self.rate - 0.5).clip(0, self.length - 2)
        pairs, slack = self._rows(steps, 2), self._slack / self.rate
        wrong = ((times < pairs[:, 0] - slack) | (times > pairs[:, 1] + slack)).nonzero()[0]
        if len(wrong):
            steps[wrong] = self._step_of(times[wrong])
            pairs[wrong] = self._rows(steps[wrong], 2)
        return steps + (pairs[:, 1] - times < times - pairs[:, 0]), pairs

    def _untied(self, events: Array) -> Array:
        """Move events that are half way between two samples a little, so all places tip one way."""
        within = np.fmin(np.fmax(events, self._ends[0]), self._ends[1])
        early, late = self._nearest(within)[1].T
        periods = (events - np.where(late - within < within - early, late, early)) * self.rate
        # In a gap or beyond an end, the event's sample is where one would have been.
        adrift = (events != within) | ((late - early) * self.rate > LONG_STEP_PERIODS)
        offsets = periods - _to_samples(periods) * adrift
        tied = np.abs(np.abs(offsets) - 0.5) <= self._slack
        return events - np.where(tied, np.sign(offsets), 0) * 4 * self._slack / self.rate

    def runs(self, events: Array, lags: range) -> tuple[Indices, Array]:
        """Only regular timestamps make a run, which is then counted from the event's sample."""
        firsts, regular = np.zeros(len(events), np.int64), np.zeros(len(events), bool)
        width, period, slack = len(lags), 1 / self.rate, self._sampling.evenness / self.rate
        if not self._sampling.is_regular:
            return firsts, regular
        recorded = (events >= self._ends[0]) & (events <= self._ends[1])
        inside = (recorded & ~self.runs_off(events, lags, False)).nonzero()[0]
        firsts[inside] = self._nearest(events[inside])[0] + lags[0]
        inside = inside[(firsts[inside] >= 0) & (firsts[inside] + width <= self.length)]
        # A neighbour on each side shows that no sample outside the run is nearer.
        count = min(width + 2, self.length)
        lows = (firsts - 1).clip(0, self.length - count)
        regular[inside] = True
        for some, part in tiles(inside, count - 1, max(1, self._search.batch // 4)):
            starts = lows[some] + part.start
            stamps = self._rows(starts, part.stop - part.start + 1)
            steps = np.diff(stamps)
            regular[some] &= (steps.max(axis=1) <= period + slack) & (
                steps.min(axis=1) >= period - slack
            )
            for end in (0, steps.shape[1]):
                wanted = events[some] + (starts + end - firsts[some] + lags[0]) * period
                regular[some] &= np.abs(stamps[:, end] - wanted) <= period / 2 + slack
        return firsts, regular

    def locate(self, events: Array, lags: Indices, linear: bool) -> Places:
        if self._sampling.is_regular and not linear:
            events = self._untied(events)
        times = events[:, None] + lags / self.rate
        missing = self._beyond_ends(times, linear)
        times = np.fmin(np.fmax(times, self._ends[0]), self._ends[1])
        steps, early, late = self._brackets(times)
        # In periods, from here on.
        since, until, slack = (times - early) * self.rate, (late - times) * self.rate, self._slack
        distance = np.minimum(since, until)
        missing |= distance > 1 + slack
        apart = distance > slack if linear else (since > 0.5 + slack) & (until > 0.5 - slack)
        doubtful = apart & ~missing & (since + until > LONG_STEP_PERIODS)
        missing[doubtful] = self._are_gaps(steps[doubtful])
        if not linear:
            return Places(steps + (until < since - slack), missing)
        weights = np.divide(since, since + until, out=np.zeros_like(since), where=apart)
        return Places(steps + (~apart & (until < since)), missing, weights)

    def _brackets(self, times: Array) -> tuple[Indices, Array, Array]:
        """For rows of ascending times: the step that each lies in, and the two ends of that."""
        lows, highs = self._step_of(times[:, [0, -1]].ravel()).reshape(-1, 2).T
        cover = from_runs(lows + self.first, np.maximum(highs - lows, 0) + 2).cover(0)
        stamps = take_rows(self._search.times, cover, exact=True).astype(float, copy=False)
        if not ascends(stamps):
            raise self._disorder()
        places = (stamps.searchsorted(times) - 1).clip(0, len(stamps) - 2)
        if isinstance(cover, Stride):
            return places + (cover.first - self.first), stamps[places], stamps[places + 1]
        return (
            places + (lows - cover.position_of(lows + self.first))[:, None],
            stamps[places],
            stamps[places + 1],
        )

    def _are_gaps(self, steps: Indices) -> Array:
        distinct, inverse = np.unique(steps, return_inverse=True)
        firsts, count = neighbourhoods(distinct, self.length)
        gaps, most = np.empty(len(distinct), bool), settings.costs.batch_indices // NEIGHBOURS + 1
        for some in (slice(i, i + most) for i in range(0, len(distinct), most)):
            stamps = self._rows(firsts[some], count)
            gaps[some] = are_gaps(stamps, (distinct - firsts)[some], 1 / self.rate)
        return gaps[inverse]
