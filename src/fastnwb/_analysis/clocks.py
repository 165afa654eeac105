"""Find the samples around given times, from a rate or from timestamps."""

from typing import NamedTuple

import numpy as np

from fastnwb._analysis.sources import take_rows
from fastnwb._arrays.protocols import Indexable
from fastnwb._selection.axes import Array, Indices, from_indices, from_runs

# Two timestamps further apart than this many periods have at least one sample missing.
GAP_PERIODS = 1.5
# The rate is estimated from this many timestamps at the start, the middle and the end.
RATE_SAMPLE_TIMESTAMPS = 1024
# Bounds the timestamps that are in memory at once.
BATCH_TIMESTAMPS = 2**19
# Far beyond any recording, and safe to add to in 64 bits.
FAR_SAMPLES = 2**60


class Placement(NamedTuple):
    """Where the windows are.

    A whole window is the run of samples from ``firsts``. Each other one has a row in ``samples``,
    which holds the sample for each of its places, or -1.
    """

    firsts: Indices
    whole: Array
    samples: Indices


def _to_samples(periods: Array) -> Indices:
    bounded = np.nan_to_num(periods, nan=FAR_SAMPLES).clip(-FAR_SAMPLES, FAR_SAMPLES)
    return np.rint(bounded).astype(np.int64)


def _cropped(placement: Placement, skip: int, width: int) -> Placement:
    firsts, whole = placement.firsts + skip, placement.whole.copy()
    samples = placement.samples[:, skip : skip + width]
    complete = (samples >= 0).all(axis=1)
    mended = (~whole).nonzero()[0][complete]
    firsts[mended], whole[mended] = samples[complete, 0], True
    return Placement(firsts, whole, samples[~complete])


class RateClock:
    """Places windows in a series that has a starting time and a rate."""

    def __init__(self, starting_time: float, rate: float, length: int) -> None:
        self.starting_time, self.rate, self.length = starting_time, rate, length

    def place(self, times: Array, lead: int, width: int) -> Placement:
        firsts = _to_samples((times - self.starting_time) * self.rate) - lead
        whole = (firsts >= 0) & (firsts + width <= self.length)
        if whole.all():
            return Placement(firsts, whole, np.empty((0, width), np.int64))
        samples = firsts[~whole, None] + np.arange(width)
        samples[(samples < 0) | (samples >= self.length)] = -1
        return Placement(firsts, whole, samples)


class TimestampClock:
    """Places windows in a series with timestamps, of which it reads only those near them."""

    def __init__(self, timestamps: Indexable, length: int, name: str) -> None:
        self.timestamps, self.length, self.name = timestamps, length, name
        if length < 2:
            raise ValueError(f"'{name}' has too few timestamps to tell its sampling rate")
        count = min(length, RATE_SAMPLE_TIMESTAMPS)
        firsts = np.unique([0, (length - count) // 2, length - count])
        sample = self._runs(firsts, count)
        self._check_ascending(sample)
        steps = np.diff(sample).ravel()
        typical = np.median(steps)
        if not typical > 0:
            raise ValueError(f"the timestamps of '{name}' do not advance")
        # The mean evens out jitter and rounding, once the median has told gaps apart.
        self.rate = float(1 / steps[steps <= GAP_PERIODS * typical].mean())
        self.first_time, self.last_time = sample[0, 0], sample[-1, -1]

    def _runs(self, firsts: Indices, count: int) -> Array:
        runs = from_runs(firsts, np.full(len(firsts), count))
        return np.asarray(take_rows(self.timestamps, runs), float).reshape(len(firsts), count)

    def _check_ascending(self, stamps: Array) -> None:
        if not (stamps[:, 1:] >= stamps[:, :-1]).all():
            raise ValueError(f"the timestamps of '{self.name}' decrease or hold NaN")

    def _bracket(self, times: Array) -> tuple[Indices, Array, Array]:
        """For each time, the sample at or before it, its timestamp, and the next timestamp.

        Each round reads a guess from the slope, which settles regular stretches at once, and
        the middle, which bounds the number of rounds.
        """
        low, high = np.zeros(len(times), np.int64), np.full(len(times), self.length - 1)
        early, late = np.full(len(times), self.first_time), np.full(len(times), self.last_time)
        while len(open_ := (high - low > 1).nonzero()[0]):
            a, b, time = low[open_], high[open_], times[open_]
            with np.errstate(divide="ignore", invalid="ignore"):
                share = np.nan_to_num((time - early[open_]) / (late[open_] - early[open_]))
            guess = a + (share.clip(0, 1) * (b - a)).astype(np.int64)
            probes = np.stack([guess - 1, guess, guess + 1, (a + b) // 2]).clip(a + 1, b - 1)
            stamps = take_rows(self.timestamps, from_indices(probes.ravel())).reshape(probes.shape)
            for probe, stamp in zip(probes, stamps, strict=True):
                inside = (probe > low[open_]) & (probe < high[open_])
                if not ((stamp >= early[open_]) & (stamp <= late[open_]))[inside].all():
                    raise ValueError(f"the timestamps of '{self.name}' decrease or hold NaN")
                up, down = inside & (stamp <= time), inside & (stamp > time)
                low[open_[up]], early[open_[up]] = probe[up], stamp[up]
                high[open_[down]], late[open_[down]] = probe[down], stamp[down]
        return low, early, late

    def place(self, times: Array, lead: int, width: int) -> Placement:
        # A window that lies to one side of its event is cut from one that reaches the event.
        skip = max(0, -lead)
        reach = max(skip + width, lead + 1)
        step = max(1, BATCH_TIMESTAMPS // (2 * reach + 4))
        batches = np.split(times, np.arange(step, len(times), step))
        found = [_cropped(self._place(batch, lead + skip, reach), skip, width) for batch in batches]
        return Placement(*map(np.concatenate, zip(*found, strict=True)))

    def _place(self, times: Array, lead: int, width: int) -> Placement:
        within = np.nan_to_num(times, nan=self.first_time).clip(self.first_time, self.last_time)
        low, early, late = self._bracket(within)
        later = late - within < within - early
        nearest = low + later
        # In a gap or beyond an end, the centre is where a sample would have been.
        adrift = (times != within) | ((late - early) * self.rate > GAP_PERIODS)
        shifts = _to_samples((times - np.where(later, late, early)) * self.rate) * adrift

        firsts = nearest - lead
        whole = (shifts == 0) & (firsts >= 0) & (firsts + width <= self.length)
        stamps = self._runs(firsts[whole], width)
        self._check_ascending(stamps)
        whole[whole] = (np.diff(stamps) * self.rate <= GAP_PERIODS).all(axis=1)
        broken = ~whole
        return Placement(
            firsts, whole, self._samples(nearest[broken], lead - shifts[broken], width)
        )

    def _samples(self, nearest: Indices, places: Indices, width: int) -> Indices:
        """Lay out the samples around ``nearest``, which has place ``places`` in its window."""
        count = min(2 * width + 1, self.length)
        firsts = (nearest - width).clip(0, self.length - count)
        stamps = self._runs(firsts, count)
        self._check_ascending(stamps)
        periods = np.diff(stamps) * self.rate
        steps = np.where(periods > GAP_PERIODS, np.rint(periods.clip(0, 2**40)), 1)
        at = np.zeros(stamps.shape, np.int64)
        at[:, 1:] = steps.cumsum(axis=1)
        at += (places - at[np.arange(len(at)), nearest - firsts])[:, None]
        events, offsets = ((at >= 0) & (at < width)).nonzero()
        samples = np.full((len(nearest), width), -1)
        samples[events, at[events, offsets]] = firsts[events] + offsets
        return samples
