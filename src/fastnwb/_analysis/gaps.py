"""Tell the gaps in a clock from its jitter.

An *interval* is the time from one timestamp to the next, and has the index of the earlier one. A
*gap* is an interval in which samples are missing. Its length alone does not tell it from jitter.
But after a gap the clock stays late, whereas after jitter it catches up. With a period of 1:

    timestamps   0  1  2  4    5  6  7        0  1  2  3.6  4  5  6
    late by      0  0  0  1    1  1  1        0  0  0  0.6  0  0  0
                 interval 2 is a gap          interval 2 is long, but no gap
"""

import numpy as np

from fastnwb._analysis.rounding import ReadRuns, find_skips
from fastnwb._common.settings import settings
from fastnwb._engine.selection.axes import Indices
from fastnwb._engine.times.search import Mask, Times

# Beyond this many periods, an interval is nearer to two than to one. The excess is for rounding.
LONG_INTERVAL_PERIODS = 1.5 + 1e-6
# Jitter does not shorten the interval of a dropped frame to less than this many periods.
SHORTEST_GAP_PERIODS = 1.2
# Rounding lengthens few intervals to this many periods, and shortens few gaps to less.
SHORTEST_ROUNDED_GAP_PERIODS = 1.6
# A tick that rounding skips leaves an interval of less than this many periods.
LONGEST_SKIP_PERIODS = 2.5
# An interval is judged by this many timestamps around it.
NEARBY_TIMESTAMPS = 64
# Of those, this many on each side tell how late the clock runs there.
SIDE_TIMESTAMPS = 7
# Over this many intervals, jitter and rounding hardly change their mean.
SMOOTHING_INTERVALS = 8
# Intervals and periods that differ by less than this share count as equal.
SAME_PERIOD_SHARE = 0.03


def find_gaps(
    intervals: Indices, periods: Times, period: float, length: int, read_runs: ReadRuns
) -> Mask:
    """Tell which intervals are gaps, in a clock that has ``length`` timestamps.

    ``periods`` has the length of each interval, once any repeated timestamps are spread out.
    """
    distinct, index, inverse = np.unique(intervals, return_index=True, return_inverse=True)
    periods = periods[index]
    count = min(NEARBY_TIMESTAMPS, length)
    firsts = (distinct + 1 - count // 2).clip(0, length - count)
    gaps = np.empty(len(distinct), bool)
    most = settings.costs.batch_indices // NEARBY_TIMESTAMPS + 1
    for batch in (slice(i, i + most) for i in range(0, len(distinct), most)):
        nearby = read_runs(firsts[batch], count)
        gaps[batch] = _are_gaps(nearby, distinct[batch] - firsts[batch], periods[batch], period)
    doubtful = gaps & (periods > LONG_INTERVAL_PERIODS) & (periods < LONGEST_SKIP_PERIODS)
    gaps[doubtful] = ~find_skips(distinct[doubtful], period, length, read_runs)
    return gaps[inverse]


def _are_gaps(stamps: Times, intervals: Indices, periods: Times, period: float) -> Mask:
    """Judge one interval in each row of ``stamps``, by that row alone."""
    spacings = np.diff(stamps)
    is_long = periods > LONG_INTERVAL_PERIODS
    gaps = np.zeros(len(stamps), bool)
    gaps[is_long] = _stays_late(stamps[is_long], intervals[is_long], period)
    if stamps.shape[1] == NEARBY_TIMESTAMPS:
        gaps[~is_long] = _jumps_a_period(stamps[~is_long], intervals[~is_long], period)
    repeats = (spacings == 0).any(axis=1)
    # Jitter that is rounded to about a period goes to and fro: it both skips and repeats ticks.
    skips_often = (spacings > LONG_INTERVAL_PERIODS * period).sum(axis=1) > 1
    gaps &= ~(repeats & skips_often & (periods < LONGEST_SKIP_PERIODS))
    # A unit that is well over a period hides any jitter.
    is_coarse = repeats & ((spacings == 0) | (spacings > SHORTEST_GAP_PERIODS * period)).all(axis=1)
    return np.where(is_coarse, is_long, gaps)


def _stays_late(stamps: Times, intervals: Indices, period: float) -> Mask:
    """Tell for each row of ``stamps`` whether its interval leaves the clock half a period late."""
    count = stamps.shape[1]
    apart = min(SMOOTHING_INTERVALS, max(1, count // 8))
    local_period = np.median(stamps[:, apart:] - stamps[:, :-apart], axis=1) / apart
    # Frequent gaps would pass for a lower rate, but most intervals then still have the period.
    spacings = np.diff(stamps)
    # If they are rounded, they have it only on average.
    is_short = spacings < SHORTEST_ROUNDED_GAP_PERIODS * period
    shorts = is_short.sum(axis=1)
    mean = np.where(shorts > 0.7 * count, spacings.sum(axis=1, where=is_short) / shorts.clip(1), 0)
    usual = np.stack([np.median(spacings, axis=1), mean])
    local_period[(np.abs(usual - period) < 2 * SAME_PERIOD_SHARE * period).any(axis=0)] = period
    # The delay from a longer interval nearby is not blamed on this one.
    is_longer = spacings > np.take_along_axis(spacings, intervals[:, None], 1) + period / 100
    due = np.zeros(stamps.shape)
    due[:, 1:] = np.where(is_longer, spacings, local_period[:, None]).cumsum(axis=1)
    sides = intervals[:, None] + np.arange(1 - SIDE_TIMESTAMPS, 1 + SIDE_TIMESTAMPS)
    lateness = np.take_along_axis(stamps - stamps[:, :1] - due, sides.clip(0, count - 1), 1)
    before, after = np.median(lateness.reshape(-1, 2, SIDE_TIMESTAMPS), axis=2).T
    return after - before > period / 2


def _jumps_a_period(stamps: Times, intervals: Indices, period: float) -> Mask:
    """Tell for each row whether the clock is steady but for one lost period, at its interval.

    An interval that is not long is a gap only on this stronger evidence. A clock that drifts or
    wanders also ends up late, but not all at once.
    """
    count = stamps.shape[1]
    lateness = (stamps - stamps[:, :1]) / period - np.arange(count)
    lateness -= lateness.mean(axis=1, keepdims=True)
    is_after = np.arange(count) > intervals[:, None]
    before, after = (lateness.mean(axis=1, where=side) for side in (~is_after, is_after))
    jitter = lateness - np.where(is_after, after[:, None], before[:, None])
    is_steady = jitter.std(axis=1) < np.diff(jitter).std(axis=1)
    is_at_jump = lateness.cumsum(axis=1).argmin(axis=1) == intervals
    return is_steady & is_at_jump & (np.abs(after - before - 1) < 0.25)
