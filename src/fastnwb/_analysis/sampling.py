"""Estimate the period of a clock from its timestamps, and tell a clock from irregular events."""

from math import ulp

import numpy as np

from fastnwb._analysis.gaps import LONG_INTERVAL_PERIODS, SAME_PERIOD_SHARE, find_gaps
from fastnwb._analysis.rounding import float32_error
from fastnwb._engine.selection.axes import Indices
from fastnwb._engine.times.search import Mask, Times

# Times that differ by this share of a period, or by a few rounding errors, are the same.
SAME_TIME_PERIODS = 1e-7
# A regular clock is off by the first share of a period if it was rounded to microseconds, and
# by up to the second if it went through float32.
REGULAR_PERIODS = 1e-4, 1e-2
# The rate is estimated from this many timestamps at the start, the middle and the end.
EXCERPT_TIMESTAMPS = 1024
# If this share of the timestamps repeat, their unit is about 1.5 periods or more.
COARSE_REPEATED_SHARE = 0.3
# An interval of this many usual ones is a pause, which a few dropped frames are not.
PAUSE_INTERVALS = 3.5
# Events that come in bouts, such as licks, have more pauses than this share of their intervals.
MOST_PAUSES_SHARE = 0.03
# If their bouts are long, several pauses still take more than this share of the time.
MOST_PAUSED_SHARE = 0.2


def float_error(largest_time: float) -> float:
    """Return how many seconds a few float operations may add to times up to this one."""
    return 4 * ulp(largest_time)


def slack_of(largest_time: float, rate: float) -> float:
    """Return how many periods apart two times may be and still count as the same."""
    return SAME_TIME_PERIODS + float_error(largest_time) * rate


def choose_excerpts(length: int) -> tuple[Indices, int]:
    """Choose the runs of timestamps that tell the rate. Return their starts and their length."""
    count = min(length, EXCERPT_TIMESTAMPS)
    return np.unique([0, (length - count) // 2, length - count]), count


class Sampling:
    """The rate of a clock and how evenly it ticks, as some excerpts of its timestamps show.

    Each row of ``excerpts`` is a run of ascending timestamps. ``stored`` has them as the file
    does, which differs if `mend` made the excerpts.
    """

    def __init__(self, excerpts: Times, stored: Times, name: str) -> None:
        period = _estimate_period(excerpts)
        if not period:
            raise ValueError(
                f"the timestamps of '{name}' do not advance from most samples to the next, so "
                "they tell no sampling rate; use read_between"
            )
        self.rate = 1 / period
        # How many periods apart two times may be and still count as the same. One absurd timestamp
        # must not decide that.
        middles = excerpts[:, (excerpts.shape[1] - 1) // 2]
        self.slack = slack_of(float(np.abs(middles).max()) + excerpts.shape[1] * period, self.rate)
        self._error = float32_error(stored)
        # How many periods the timestamps of a regular clock may be off, from how they were stored.
        rounding = float(np.clip(2 * self._error * self.rate, *REGULAR_PERIODS))
        self.tolerance = max(self.slack, rounding)
        # How many periods from a time its nearest sample may be.
        self.reach = 1 + self.slack + min(self._error * self.rate, 0.25)
        self._spacings = np.diff(excerpts)
        uneven = np.count_nonzero(np.abs(self._spacings * self.rate - 1) > self.tolerance)
        # Whether at least half the intervals are one period, within the tolerance.
        self.is_regular = bool(2 * uneven <= self._spacings.size)
        self._is_even = not uneven
        # The most samples that share a timestamp, if the unit is much longer than a period, or 0.
        coarse = [] if self._is_even else map(_samples_per_tick, self._spacings)
        self.most_repeats = int(max((counts.max(initial=0) for counts in coarse), default=0))

    def is_periodic(self, strictly: bool) -> bool:
        """Tell whether most excerpts are those of a clock, and not of irregular events.

        ``strictly`` allows for little jitter.
        """
        if self._is_even:
            return True
        votes = [self._keeps_time(spacings, strictly) for spacings in self._spacings]
        return 2 * sum(votes) > len(votes)

    def _keeps_time(self, spacings: Times, strictly: bool) -> bool:
        counts = _samples_per_tick(spacings)
        if len(counts) and _are_usual(counts).mean() < 0.8:
            return False
        spacings = spacings[spacings > 0]
        if len(spacings) < 2:
            return True
        usual = np.sort(spacings)[(len(spacings) - 1) // 2]
        multiples = spacings / usual
        is_pause = multiples > PAUSE_INTERVALS
        # How far the intervals are from one, two or three usual ones. The usual one proves nothing.
        beats = np.rint(multiples).clip(1, 3)
        deviations = np.abs(multiples - beats) - self._error / usual
        counts_as_evidence = ~is_pause
        counts_as_evidence[np.abs(multiples - 1).argmin()] = False
        deviations, beats = deviations[counts_as_evidence], beats[counts_as_evidence]

        def are_on_beat(share: float, tolerance: float) -> bool:
            """Tell whether this share of them is so close to the beat, and many drop no frame."""
            is_close = deviations < tolerance
            singles = np.count_nonzero(is_close & (beats == 1)) / (len(spacings) - 1)
            return bool(singles >= (0.7 if strictly else 0.4) and is_close.mean() >= share)

        # The events of trials may alternate as jitter does, but many then come close together.
        are_apart = np.mean(multiples < 0.4) < 0.15
        periods = spacings * self.rate
        correlation = min(_correlation(periods, 1), _correlation(periods, 2)) if are_apart else 0
        in_bouts = is_pause.mean() > MOST_PAUSES_SHARE or (
            is_pause.sum() > 1 and spacings[is_pause].sum() > MOST_PAUSED_SHARE * spacings.sum()
        )
        if strictly or in_bouts:
            # Licks have a rhythm too, but it is loose, and never catches up.
            return (
                are_on_beat(0.75, 0.02)
                or are_on_beat(0.9, 0.05 if in_bouts else 0.1)
                or correlation < -0.35
            )
        # However it was rounded, and even if it drops many frames, a clock repeats one interval.
        if are_on_beat(0, 0.02) or np.count_nonzero(deviations < 0.3) >= 0.75 * (len(spacings) - 1):
            return True
        # Strong jitter stays within a period, and even among dropped frames it catches up.
        lateness = np.cumsum(spacings / spacings.mean() - 1)
        stays_near = len(lateness) >= 8 and np.ptp(lateness) < 1
        return bool(stays_near or correlation < -0.2)


def _correlation(periods: Times, apart: int) -> float:
    """Return the correlation of intervals so far apart, or 0 if chance could have made it.

    It is -0.5 for neighbours with jitter around a beat, as a long interval follows a short one.
    Rounding halves to even makes up for a short interval only with the next but one.
    """
    pairs = np.c_[periods[:-apart], periods[apart:]]
    pairs = pairs[(pairs < 1.75).all(axis=1)]
    if len(pairs) < 2 or not pairs.std(axis=0).all():
        return 0.0
    correlation = float(np.corrcoef(pairs.T)[0, 1])
    return correlation if abs(correlation) > 3 / len(pairs) ** 0.5 else 0.0


def _samples_per_tick(spacings: Times) -> Indices:
    """Count the samples at each time but the first and the last, if many repeat. Else none."""
    counts = np.diff(spacings.nonzero()[0])
    is_coarse = (counts > 1).sum() > 1 and len(counts) < (1 - COARSE_REPEATED_SHARE) * counts.sum()
    return counts if is_coarse else counts[:0]


def _are_usual(counts: Indices) -> Mask:
    """Tell which ticks have as many samples as most, give or take rounding and some jitter."""
    return np.abs(counts - np.median(counts)) <= 1 + counts / 10


def mend(excerpt: Times) -> Times | None:
    """Make an ascending excerpt of the same length, by repeating the sound intervals of this one.

    Returns None if too few of its intervals advance to tell a rate.
    """
    spacings = np.diff(excerpt)
    back = spacings < 0
    # Even of shuffled times, half the intervals advance.
    if (spacings > 0).sum() <= max(2 * back.sum(), (spacings == 0).sum()):
        return None
    if not back.any():
        return excerpt
    # Beside a jump back, a stray time makes a long interval, and padding makes intervals of zero.
    is_odd = (spacings > LONG_INTERVAL_PERIODS * np.median(spacings[~back])) | (spacings == 0)
    # Equal times in a row share a level, so all of some padding is beside the jump back.
    levels = np.r_[0, np.cumsum(spacings != 0)]
    at_break = np.isin(levels, [levels[:-1][back], levels[1:][back]])
    stray = is_odd & (at_break[:-1] | at_break[1:])
    sound = np.resize(spacings[~back & ~stray], len(spacings))
    return np.median(excerpt) + np.r_[0, sound.cumsum()]


def _estimate_period(excerpts: Times) -> float:
    """Return the mean of the intervals that are no gaps. It is 0 if the clock does not advance."""
    spacings = np.diff(excerpts)
    if spacings.max() < (1 + SAME_PERIOD_SHARE) * spacings.min():
        return float(spacings.ravel().mean())
    counted = np.array([_without_gaps(excerpt) for excerpt in excerpts])
    periods = (spacings * counted).sum(axis=1) / counted.sum(axis=1).clip(1)
    if not periods.any():
        return 0.0
    # An excerpt at another rate is outvoted.
    typical = np.sort(periods[periods > 0])[(np.count_nonzero(periods) - 1) // 2]
    counted[np.abs(periods - typical) > SAME_PERIOD_SHARE * typical] = False
    return float(spacings[counted].mean())


def _without_gaps(excerpt: Times) -> Mask:
    """Tell which intervals of an excerpt count towards its period, before that is known."""
    spacings = np.diff(excerpt)
    advances = spacings.nonzero()[0]
    counted = np.zeros(len(spacings), bool)
    if not len(advances):
        return counted
    usual = float(np.sort(spacings[advances])[(len(advances) - 1) // 2])
    is_long = spacings > LONG_INTERVAL_PERIODS * usual
    if len(counts := _samples_per_tick(spacings)):
        # Only whole ticks count, each with all the samples that share it.
        is_whole = ~is_long[advances[1:]] & _are_usual(counts)
        counted[advances[0] + 1 : advances[-1] + 1] = is_whole.repeat(counts)
        return counted
    # Many equal timestamps at an end are padding.
    counted[advances[0] : advances[-1] + 1] = True
    # If timestamps are rounded, no single interval need be near the period.
    usual = float(spacings[(spacings > 0) & ~is_long].mean())
    long = (spacings > LONG_INTERVAL_PERIODS * usual).nonzero()[0]

    def read_runs(firsts: Indices, count: int) -> Times:
        return excerpt[firsts[:, None] + np.arange(count)]

    counted[long] = ~find_gaps(long, spacings[long] / usual, usual, len(excerpt), read_runs)
    return counted
