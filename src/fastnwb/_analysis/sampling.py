"""Estimate the period of a clock from its timestamps, and tell gaps from jitter.

A *step* is the time from one timestamp to the next, and has the index of the earlier one. A *gap*
is a step in which samples are missing. Its length alone does not tell it from jitter. But after a
gap the clock stays late, whereas after jitter it catches up. With a period of 1:

    timestamps   0  1  2  4    5  6  7        0  1  2  3.6  4  5  6
    late by      0  0  0  1    1  1  1        0  0  0  0.6  0  0  0
                 step 2 is a gap              step 2 is long, but no gap
"""

from collections.abc import Callable
from math import log

import numpy as np

from fastnwb._selection.axes import Indices
from fastnwb._settings import settings
from fastnwb._tables.time_search import Mask, Times

# Only a step of more than this many periods can be a gap. The excess is for rounding errors.
LONG_STEP_PERIODS = 1.5 + 1e-6
# A long step is judged by this many timestamps around it.
NEARBY_TIMESTAMPS = 64
# Of those, this many on each side tell how late the clock runs there.
SIDE_TIMESTAMPS = 7
# Over this many steps, jitter and rounding hardly change the mean step.
SMOOTHING_STEPS = 8
# Steps and periods that differ by less than this share count as equal.
SAME_PERIOD_SHARE = 0.03
# Times that differ by this share of a period, or by a few rounding errors, are the same.
SAME_TIME_PERIODS = 1e-7
# A regular clock is off by the first share of a period if it was rounded to microseconds, and
# by up to the second if it went through float32.
REGULAR_PERIODS = 1e-4, 1e-2
# The rate is estimated from this many timestamps at the start, the middle and the end.
EXCERPT_TIMESTAMPS = 1024


def slack_of(largest_time: float, rate: float) -> float:
    """Return how many periods apart two times may be and still count as the same."""
    return SAME_TIME_PERIODS + 4 * float(np.spacing(largest_time)) * rate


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
                f"the timestamps of '{name}' do not advance from most samples to the next"
            )
        self.rate = 1 / period
        # How many periods apart two times may be and still count as the same.
        self.slack = slack_of(float(np.abs(excerpts).max()), self.rate)
        with np.errstate(over="ignore"):
            single = stored.astype(np.float32)
        rounding = 2 * float(np.spacing(np.abs(single).max())) if (single == stored).all() else 0
        # How many periods the timestamps of a regular clock may be off, from how they were stored.
        self.tolerance = max(self.slack, float(np.clip(rounding * self.rate, *REGULAR_PERIODS)))
        uneven = np.abs(np.diff(excerpts) * self.rate - 1) > self.tolerance
        # Whether at least half the steps are one period, within the tolerance.
        self.is_regular = bool(2 * np.count_nonzero(uneven) <= uneven.size)


def mend(excerpt: Times) -> Times | None:
    """Make an ascending excerpt of the same length, by repeating the sound steps of this one.

    Returns None if too few of its steps advance to tell a rate.
    """
    steps = np.diff(excerpt)
    back = steps < 0
    # Even of shuffled times, half the steps advance.
    if (steps > 0).sum() <= max(2 * back.sum(), (steps == 0).sum()):
        return None
    if not back.any():
        return excerpt
    # Beside a step back, a stray time makes a long step, and padding makes steps of zero.
    is_odd = (steps > LONG_STEP_PERIODS * np.median(steps[~back])) | (steps == 0)
    # Equal times in a row share a level, so all of some padding is beside the step back.
    levels = np.r_[0, np.cumsum(steps != 0)]
    at_break = np.isin(levels, [levels[:-1][back], levels[1:][back]])
    stray = is_odd & (at_break[:-1] | at_break[1:])
    sound = np.resize(steps[~back & ~stray], len(steps))
    return np.median(excerpt) + np.r_[0, sound.cumsum()]


def find_gaps(
    steps: Indices, period: float, length: int, read_runs: Callable[[Indices, int], Times]
) -> Mask:
    """Tell which of these long steps are gaps, in a clock that has ``length`` timestamps.

    ``read_runs(firsts, count)`` gives a row of ``count`` timestamps from each first index on.
    """
    distinct, inverse = np.unique(steps, return_inverse=True)
    count = min(NEARBY_TIMESTAMPS, length)
    firsts = (distinct + 1 - count // 2).clip(0, length - count)
    gaps = np.empty(len(distinct), bool)
    most = settings.costs.batch_indices // NEARBY_TIMESTAMPS + 1
    for batch in (slice(i, i + most) for i in range(0, len(distinct), most)):
        nearby = read_runs(firsts[batch], count)
        gaps[batch] = _stays_late(nearby, distinct[batch] - firsts[batch], period)
    return gaps[inverse]


def _stays_late(stamps: Times, steps: Indices, period: float) -> Mask:
    """Tell for each row of ``stamps`` whether its step leaves the clock half a period late."""
    count = stamps.shape[1]
    apart = min(SMOOTHING_STEPS, max(1, count // 8))
    local_period = np.median(stamps[:, apart:] - stamps[:, :-apart], axis=1) / apart
    # Frequent gaps would pass for a lower rate, but most steps then still have the period.
    lengths = np.diff(stamps)
    keeps_period = np.abs(np.median(lengths, axis=1) - period) < 2 * SAME_PERIOD_SHARE * period
    local_period[keeps_period] = period
    # The delay from a longer step nearby is not blamed on this one.
    is_longer = lengths > np.take_along_axis(lengths, steps[:, None], 1)
    due = np.zeros(stamps.shape)
    due[:, 1:] = np.where(is_longer, lengths, local_period[:, None]).cumsum(axis=1)
    sides = steps[:, None] + np.arange(1 - SIDE_TIMESTAMPS, 1 + SIDE_TIMESTAMPS)
    lateness = np.take_along_axis(stamps - stamps[:, :1] - due, sides.clip(0, count - 1), 1)
    before, after = np.median(lateness.reshape(-1, 2, SIDE_TIMESTAMPS), axis=2).T
    return after - before > period / 2


def _estimate_period(excerpts: Times) -> float:
    """Return the mean of the steps that are no gaps, which is 0 if the clock does not advance."""
    steps = np.diff(excerpts)
    if steps.max() < (1 + SAME_PERIOD_SHARE) * steps.min():
        return float(steps.ravel().mean())
    counted = np.array([~_gaps_in(excerpt) for excerpt in excerpts])
    periods = (steps * counted).sum(axis=1) / counted.sum(axis=1)
    # An excerpt at another rate is outvoted.
    typical = np.sort(periods)[(len(periods) - 1) // 2]
    counted[np.abs(periods - typical) > SAME_PERIOD_SHARE * typical] = False
    return float(steps[counted].mean())


def _gaps_in(excerpt: Times) -> Mask:
    """Tell which steps of an excerpt are gaps, before its period is known."""
    period = _guess_period(excerpt)
    gaps = np.diff(excerpt) > LONG_STEP_PERIODS * period
    if period and gaps.any():
        long = gaps.nonzero()[0]
        gaps[long] = find_gaps(
            long, period, len(excerpt), lambda firsts, n: excerpt[firsts[:, None] + np.arange(n)]
        )
    return gaps


def _guess_period(excerpt: Times) -> float:
    """Return the median step, unless that is merely what the timestamps were rounded to.

    800 Hz rounded to milliseconds has steps of 1, 1, 1, 2. Unlike dropped frames, the long steps
    are both frequent and evenly spread. The mean over many steps is then the better guess.
    """
    median = float(np.sort(np.diff(excerpt))[len(excerpt) // 2 - 1])
    if not median or len(excerpt) < NEARBY_TIMESTAMPS:
        return median
    # Rounding to decimals leaves a power of 10, and a passage through float32 a power of 2.
    is_round = any(abs(median / base ** round(log(median, base)) - 1) < 1e-3 for base in (10, 2))
    apart = 2 * SMOOTHING_STEPS
    distances = (excerpt[apart:] - excerpt[:-apart]) / median
    least, most = np.percentile(distances, (10, 90))
    if is_round and most - least < 1.5 and least > apart + 1.5:
        return median * float(distances[distances < most + 0.5].mean()) / apart
    return median
