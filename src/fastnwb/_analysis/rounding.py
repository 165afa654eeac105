"""Recognise what rounding has done to the timestamps of a regular clock.

Timestamps that were rounded are whole *ticks* of a unit, such as a millisecond or the precision of
float32. If the unit is a little shorter than the period, they *skip* a tick now and then, as if a
frame were dropped. But skips come evenly, and drops do not. If it is longer, they repeat.

    800 Hz in milliseconds     0  1  2  4  5  6  7  9  10  11  12  14     skips 3, 8 and 13
    2 kHz in milliseconds      0  0  1  1  2  2     spread out, these are -0.25  0.25  0.75 ...
"""

from collections.abc import Callable
from math import log
from typing import TypeAlias

import numpy as np

from fastnwb._engine.selection.axes import Indices
from fastnwb._engine.times.search import Mask, Times

# Skips are looked for among this many timestamps, and among more if they are rare. The last number
# shows those of a clock that is five parts in a million slow.
SEARCHED_TIMESTAMPS = 2**10, 2**15, 2**20
# Among this many intervals of two ticks, the even ones stand out.
ENOUGH_DOUBLE_INTERVALS = 8
# A skip has at least this many others at whole cycles from it, of as many on each side.
NEIGHBOURING_SKIPS = 3
# Skips more frequent than this are likelier to come from a unit such as 5 ms than from drops.
SHORT_CYCLE_TICKS = 50
# Slight jitter moves a skip by up to this many ticks, if that is at most a tenth of a cycle.
JITTER_TICKS = 3
# A whole number of ticks or cycles may be off by this share of one, as from the drift of a clock.
WHOLE_SHARE = 0.02

# Takes first indices and a count, and gives a row of that many timestamps from each index on.
ReadRuns: TypeAlias = Callable[[Indices, int], Times]


def float32_error(stamps: Times) -> float:
    """Return how far an interval may be off if the timestamps went through float32, and else 0."""
    with np.errstate(over="ignore"):
        single = stamps.astype(np.float32)
    if not (single == stamps).all():
        return 0.0
    return float(np.spacing(np.abs(single).max()))


def find_skips(intervals: Indices, period: float, length: int, read_runs: ReadRuns) -> Mask:
    """Tell which of these intervals rounding has made long, among ``length`` timestamps."""
    is_skip = np.zeros(len(intervals), bool)
    pending = np.ones(len(intervals), bool)
    for most in SEARCHED_TIMESTAMPS:
        count = min(most, length)
        # Each interval is in the middle half of its run, and many share a run.
        firsts = (intervals - intervals % (most // 2) - most // 4).clip(0, length - count)
        for first in np.unique(firsts[pending]):
            own = pending & (firsts == first)
            skips, needs_more = _skips_in(read_runs(first[None], count)[0], period)
            is_skip[own] = np.isin(intervals[own] - first, skips)
            pending[own] = needs_more and count < length
    return is_skip


def _skips_in(stamps: Times, period: float) -> tuple[Indices, bool]:
    """Return the intervals that are skips, and whether more timestamps could show others."""
    some = stamps[:: len(stamps) // SEARCHED_TIMESTAMPS[0] + 1]
    cuts = np.empty(0, np.int64)
    if float32_error(some) > period / 4:
        # The unit of float32 doubles at each power of two.
        units = np.maximum(np.spacing(np.abs(stamps).astype(np.float32)), period / 4)
        cuts = np.diff(units).nonzero()[0] + 1
    found = [_skips_of_one_unit(part) for part in np.split(stamps, cuts)]
    skips = [own + first for (own, _), first in zip(found, [0, *cuts], strict=True)]
    return np.concatenate(skips), any(needs_more for _, needs_more in found)


def _skips_of_one_unit(stamps: Times) -> tuple[Indices, bool]:
    """Return what `_skips_in` does, for timestamps that have one unit if they have any."""
    none = np.empty(0, np.int64)
    spacings = np.diff(stamps)
    some = spacings[: SEARCHED_TIMESTAMPS[0]]
    median = np.sort(some)[(len(some) - 1) // 2] if len(some) else 0
    if not median > 0:
        return none, False
    unit = float(some[np.abs(some - median) < median / 2].mean())
    errors = np.abs(some / unit - np.rint(some / unit))
    is_exact = np.median(errors) < WHOLE_SHARE
    if np.percentile(errors, 90) > WHOLE_SHARE + float32_error(stamps[: len(some)]) / unit:
        return none, False
    odd = ((spacings < unit / 2) | (spacings > 1.5 * unit)).nonzero()[0]
    ticks = np.rint(spacings[odd] / unit)
    doubles, at = odd[ticks == 2], (odd + np.cumsum(ticks - 1))[ticks == 2]
    needs_more = _is_round(unit) and len(doubles) < ENOUGH_DOUBLE_INTERVALS
    if len(doubles) <= NEIGHBOURING_SKIPS:
        return none, needs_more
    is_even, cycles = _evenly_spread(at)
    cycle = cycles.mean()
    expected = (len(spacings) + (ticks - 1).clip(max=NEIGHBOURING_SKIPS).sum()) / cycle
    if 2 * min(is_even.sum(), len(cycles)) < max(len(doubles), expected):
        return none, needs_more
    if np.mean(cycles != np.median(cycles)) < 0.05:
        # To lose exactly every nth frame looks the same. Only the unit tells what is likelier.
        factors = (1, 2, 5) if cycle < SHORT_CYCLE_TICKS else (1,)
        if not (is_exact and any(_is_round(unit / factor) for factor in factors)):
            return none, needs_more
    return doubles[is_even], needs_more


def _is_round(unit: float) -> bool:
    """Rounding to decimals leaves a power of 10, and a passage through float32 a power of 2."""
    return any(abs(unit / base ** round(log(unit, base)) - 1) < 1e-3 for base in (10, 2))


def _evenly_spread(ticks: Times) -> tuple[Mask, Times]:
    """Tell which ticks lie whole cycles from others, and list the distances that are one cycle."""
    distances = np.diff(ticks)
    median = np.sort(distances)[len(distances) // 2]
    play = max(1, min(JITTER_TICKS, median / 10), WHOLE_SHARE * median)
    cycles = distances[np.abs(distances - median) <= play]
    multiples = np.r_[-NEIGHBOURING_SKIPS:0, 1 : NEIGHBOURING_SKIPS + 1]
    due = ticks[:, None] + multiples * cycles.mean()
    # A cycle is seldom whole ticks, so a skip is at either tick beside the place where it is due.
    reach = 0.99 if play < 2 else max(0.99, np.ptp(cycles) - 0.01)
    has_neighbour = ticks.searchsorted(due + reach) > ticks.searchsorted(due - reach)
    return has_neighbour.sum(axis=1) >= NEIGHBOURING_SKIPS, cycles


def spread_repeats(stamps: Times, period: float) -> Times:
    """Move equal timestamps a period apart around their time, or less if their neighbours are near.

    Those at either end may be only some of their kind, so they move up to their neighbours.
    """
    heads = np.diff(stamps, prepend=np.nan).nonzero()[0]
    if len(heads) < 2:
        return stamps
    counts, apart = np.diff(heads, append=len(stamps)), np.diff(stamps[heads])
    room = np.minimum(np.r_[apart[0], apart], np.r_[apart, apart[-1]])
    spacings = np.minimum(period, room / counts)
    reaches = (counts - 1) / 2 * spacings
    starts = stamps[heads] - reaches
    for end, inner, inwards in ((0, 1, 1), (-1, -2, -1)):
        lacking = (counts[inner] - counts[end]) * min(period, spacings[inner])
        starts[end] += inwards * max(lacking, 0) / 2
    ranks = np.arange(len(stamps)) - heads.repeat(counts)
    return starts.repeat(counts) + ranks * spacings.repeat(counts)
