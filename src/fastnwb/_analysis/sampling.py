"""Estimate the period of a clock from its timestamps, and tell a clock from irregular events."""

from math import ulp

import numpy as np

from fastnwb._analysis.gaps import LONG_INTERVAL_PERIODS, SAME_PERIOD_SHARE, find_gaps
from fastnwb._analysis.rounding import float32_error
from fastnwb._selection.axes import Indices
from fastnwb._tables.time_search import Mask, Times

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
        # How far the others are from the usual interval, as shares of it.
        deviations = np.sort(np.abs(spacings - usual) - self._error)[1:] / usual
        # However it was rounded, and even if it drops many frames, a clock repeats one interval.
        if np.mean(deviations < 0.02) >= (0.75 if strictly else 0.4):
            return True
        if np.mean(spacings > PAUSE_INTERVALS * usual) > MOST_PAUSES_SHARE:
            return False
        if strictly:
            return bool(np.mean(deviations < 0.1) >= 0.9)
        multiples = spacings / usual
        is_on_beat = np.abs(multiples - np.rint(multiples).clip(1, 3)) < 0.3
        if np.count_nonzero(is_on_beat) - 1 >= 0.75 * len(deviations):
            return True
        # Strong jitter stays within a period, and even among dropped frames it catches up.
        lateness = np.cumsum(spacings / spacings.mean() - 1)
        return bool(len(lateness) >= 8 and np.ptp(lateness) < 1) or _catches_up(
            spacings * self.rate
        )


def _catches_up(periods: Times) -> bool:
    """Tell whether a long interval tends to follow a short one, as with jitter around a beat."""
    pairs = np.c_[periods[:-1], periods[1:]]
    pairs = pairs[(pairs < 1.75).all(axis=1)]
    if len(pairs) < 2 or not pairs.std(axis=0).all():
        return False
    # Jitter gives a correlation of -0.5. Few intervals show a weaker one by chance.
    return bool(np.corrcoef(pairs.T)[0, 1] < -max(0.2, 3 / len(pairs) ** 0.5))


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
    long = is_long.nonzero()[0]

    def read_runs(firsts: Indices, count: int) -> Times:
        return excerpt[firsts[:, None] + np.arange(count)]

    counted[long] = ~find_gaps(long, spacings[long] / usual, usual, len(excerpt), read_runs)
    return counted
