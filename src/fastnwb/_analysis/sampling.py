"""Tell from the steps between timestamps what the period is, and where samples are missing."""

from math import log

import numpy as np

from fastnwb._selection.axes import Array, Indices

# Only a step of more than this many periods can be a gap. The excess is for rounding errors.
LONG_STEP_PERIODS = 1.5 + 1e-6
# A long step is judged by this many timestamps around it...
NEIGHBOURS = 64
# ...of which this many on each side tell how late the clock runs.
SIDE = 7
# Over this many steps, jitter and rounding hardly change the mean step.
SMOOTHING_STEPS = 8
# Steps and periods that differ by less than this share count as equal.
SAME_PERIOD = 0.03
# Times that differ by this share of a period, or by a few rounding errors, are the same.
SAME_TIME_PERIODS = 1e-7
# A regular clock is off by the first share of a period if it was rounded to microseconds, and
# by up to the second if it went through float32.
REGULAR_PERIODS = 1e-4, 1e-2


def slack_of(largest_time: float, rate: float) -> float:
    """In periods: how far apart two times may be and still count as the same."""
    return SAME_TIME_PERIODS + 4 * float(np.spacing(largest_time)) * rate


class Sampling:
    """How a clock ticks, as rows of consecutive, ascending timestamps show it.

    ``stored`` has those timestamps as the file has them, which differ if a row was `mended`.
    """

    def __init__(self, runs: Array, stored: Array, name: str) -> None:
        if not (period := estimate_period(runs)):
            raise ValueError(
                f"the timestamps of '{name}' do not advance from most samples to the next"
            )
        self.rate = rate = 1 / period
        self.slack = slack_of(np.abs(runs).max(), rate)
        with np.errstate(over="ignore"):
            single = stored.astype(np.float32)
        rounding = 2 * float(np.spacing(np.abs(single).max())) if (single == stored).all() else 0
        # In periods: how far the timestamps of a regular clock are off, as they were stored.
        self.evenness = max(self.slack, float(np.clip(rounding * rate, *REGULAR_PERIODS)))
        uneven = np.abs(np.diff(runs) * rate - 1) > self.evenness
        self.is_regular = bool(2 * np.count_nonzero(uneven) <= uneven.size)


def mended(run: Array) -> Array | None:
    """As many timestamps, made by repeating the sound steps. None if too few steps advance."""
    steps = np.diff(run)
    back, forward = steps < 0, np.count_nonzero(steps > 0)
    # Of shuffled times, half the steps advance.
    if forward <= 2 * np.count_nonzero(back) or forward <= np.count_nonzero(steps == 0):
        return None
    if (steps >= 0).all():
        return run
    usual = np.median(steps[steps >= 0])
    # Beside a step back, a stray time makes a long step, and padding makes steps of zero.
    levels = np.r_[0, np.cumsum(steps != 0)]
    at_break = np.isin(levels, [levels[:-1][back], levels[1:][back]])
    stray = (at_break[:-1] | at_break[1:]) & ((steps > LONG_STEP_PERIODS * usual) | (steps == 0))
    sound = np.resize(steps[(steps >= 0) & ~stray], len(steps))
    return np.median(run) + np.r_[0, sound.cumsum()]


def neighbourhoods(steps: Indices, length: int) -> tuple[Indices, int]:
    """Where the timestamps that `are_gaps` needs start for each step, and how many they are."""
    count = min(NEIGHBOURS, length)
    return (steps + 1 - count // 2).clip(0, length - count), count


def are_gaps(stamps: Array, steps: Indices, period: float) -> Array:
    """For each row of ``stamps``, whether samples are missing after the one at ``steps``.

    After a gap, all timestamps are late by the missing periods. Jitter and rounding make a long
    step too, but its neighbours make up for it.
    """
    count = stamps.shape[1]
    lag = min(SMOOTHING_STEPS, max(1, count // 8))
    local = np.median(stamps[:, lag:] - stamps[:, :-lag], axis=1) / lag
    # Frequent gaps would pass for a lower rate, but most steps then still have the period.
    lengths = np.diff(stamps)
    local[np.abs(np.median(lengths, axis=1) - period) < 2 * SAME_PERIOD * period] = period
    # A longer step nearby answers for its own delay.
    longer = lengths > np.take_along_axis(lengths, steps[:, None], 1)
    due = np.zeros(stamps.shape)
    due[:, 1:] = np.where(longer, lengths, local[:, None]).cumsum(axis=1)
    sides = (steps[:, None] + np.arange(1 - SIDE, 1 + SIDE)).clip(0, count - 1)
    lateness = np.take_along_axis(stamps - stamps[:, :1] - due, sides, 1)
    before, after = np.median(lateness.reshape(-1, 2, SIDE), axis=2).T
    return after - before > period / 2


def estimate_period(runs: Array) -> float:
    """From rows of consecutive timestamps. 0 if they do not advance."""
    steps = np.diff(runs)
    if steps.max() < (1 + SAME_PERIOD) * steps.min():
        return float(steps.ravel().mean())
    plain = np.array([_plain_steps(run) for run in runs])
    periods = (steps * plain).sum(axis=1) / plain.sum(axis=1)
    # A row at another rate is outvoted.
    typical = np.sort(periods)[(len(periods) - 1) // 2]
    plain[np.abs(periods - typical) > SAME_PERIOD * typical] = False
    return float(steps[plain].mean())


def _plain_steps(run: Array) -> Array:
    """A mask of the steps that are no gaps."""
    steps = np.diff(run)
    period = _first_guess(run, float(np.sort(steps)[(len(steps) - 1) // 2]))
    plain = steps <= LONG_STEP_PERIODS * period
    if period and len(long := (~plain).nonzero()[0]):
        firsts, count = neighbourhoods(long, len(run))
        plain[long] = ~are_gaps(run[firsts[:, None] + np.arange(count)], long - firsts, period)
    return plain


def _first_guess(run: Array, median: float) -> float:
    """The median step, unless that is merely what the timestamps were rounded to.

    800 Hz rounded to milliseconds has steps of 1, 1, 1, 2. Unlike dropped frames, the long steps
    are both frequent and evenly spread.
    """
    lag = 2 * SMOOTHING_STEPS
    if not median or len(run) < NEIGHBOURS:
        return median
    # Rounding to decimals leaves a power of 10, and a passage through float32 a power of 2.
    is_round = any(abs(median / base ** round(log(median, base)) - 1) < 1e-3 for base in (10, 2))
    spans = (run[lag:] - run[:-lag]) / median
    least, most = np.percentile(spans, (10, 90))
    rounded = is_round and most - least < 1.5 and least > lag + 1.5
    return median * float(spans[spans < most + 0.5].mean()) / lag if rounded else median
