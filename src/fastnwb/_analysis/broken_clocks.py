"""Find the samples at given times among timestamps that are out of order.

Breaks cut such timestamps into *pieces*, each of which ascends and is a clock of its own.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fastnwb._analysis.clocks import Places, TimestampClock, sample_runs
from fastnwb._analysis.order import BLOCK_TIMES, Disorder
from fastnwb._analysis.sampling import LONG_STEP_PERIODS, Sampling, mended
from fastnwb._selection.axes import Array, Indices, from_indices
from fastnwb._tables.taking import take_rows
from fastnwb._tables.time_search import TimeSearch, merge_intervals

# In place of the start of a window's piece.
NO_PIECE, SEVERAL_PIECES = -1, -2


class BrokenClock:
    """Timestamps that step back, or are not all finite. Windows need `without_nan` first."""

    def __init__(self, search: TimeSearch, disorder: Disorder, name: str) -> None:
        self.search, self.disorder, self.name = search, disorder, name
        self.fault = f"the timestamps of '{name}' {disorder.where}"

    @cached_property
    def sampling(self) -> Sampling:
        disorder, length = self.disorder, int(self.disorder.borders[-1])
        # The usual runs may all be padding. The blocks in which time passes come next.
        heads = disorder.borders[:-1][disorder.least < disorder.greatest]
        count = min(length, BLOCK_TIMES)
        others = np.minimum(heads[len(heads) // 4 :: len(heads) // 4 + 1], length - count), count
        for firsts, count in (sample_runs(length), others):
            spans = [(first, first + count) for first in firsts.tolist()]
            stored = np.array([*self.search.load(spans)], float)
            if runs := [run for run in map(mended, stored) if run is not None]:
                return Sampling(np.array(runs), stored, self.name)
        raise ValueError(f"{self.fault}, and too few are in order to tell the sampling rate")

    @property
    def rate(self) -> float:
        return self.sampling.rate

    def pieces_in(self, starts: Array, stops: Array, skip_strays: bool = False) -> Indices:
        """For each interval, the start and the end of the only piece that has times in it."""
        disorder, period = self.disorder, 1 / self.rate
        pieces = np.full((len(starts), 2), NO_PIECE)
        margin = LONG_STEP_PERIODS * period
        blocks = disorder.blocks_in(*merge_intervals(starts - margin, stops + margin))
        blocks = blocks[disorder.borders[blocks] < disorder.borders[blocks + 1]]
        # With the time before it, a block shows all of its breaks.
        lows, highs = np.maximum(disorder.borders[blocks] - 1, 0), disorder.borders[blocks + 1]
        spans = list(zip(lows.tolist(), highs.tolist(), strict=True))
        for (low, high), stamps in zip(spans, self.search.load(spans), strict=True):
            breaks = stamps[1:] < stamps[:-1]
            before, after = disorder.breaks.searchsorted([low + 1, high])
            inner = breaks.nonzero()[0] + low + 1
            ends = np.r_[disorder.breaks[before - 1], inner, disorder.breaks[after]]
            stamps, owners = stamps.astype(float), np.r_[0, breaks.cumsum()]
            if skip_strays:
                sound = ~self._are_strays(stamps, ends, owners)
                stamps, owners = stamps[sound], owners[sound]
                if not len(stamps):
                    continue
            times, owners = _covered(stamps, owners, period)
            near = ((starts <= times[-1]) & (stops >= times[0])).nonzero()[0]
            firsts = times.searchsorted(starts[near])
            lasts = times.searchsorted(stops[near], "right") - 1
            near, firsts, lasts = (each[firsts <= lasts] for each in (near, firsts, lasts))
            changes = np.r_[0, np.cumsum(owners[1:] != owners[:-1])]
            found, earlier = ends[owners[firsts, None] + [0, 1]], pieces[near, 0]
            elsewhere = (earlier != NO_PIECE) & (earlier != found[:, 0])
            found[elsewhere | (changes[firsts] != changes[lasts])] = SEVERAL_PIECES
            pieces[near] = found
        return pieces

    def _are_strays(self, stamps: Array, ends: Indices, owners: Indices) -> Array:
        """Tell which timestamps of a block are stray.

        A stray is the first or the last time of its piece, and the clock does not tick to it or
        from it. A stray that ends one block may prove sound in the next, which has it too.
        """
        earliest = take_rows(self.search.times, from_indices(ends[:-1]), exact=True)
        latest = take_rows(self.search.times, from_indices(ends[1:] - 1), exact=True)
        steps = np.diff(stamps) * self.rate
        ticks = (steps > 0) & (steps <= LONG_STEP_PERIODS)
        is_outermost = (stamps == earliest[owners]) | (stamps == latest[owners])
        return is_outermost & ~np.r_[False, ticks] & ~np.r_[ticks, False]


def _covered(stamps: Array, owners: Indices, period: float) -> tuple[Array, Indices]:
    """Ascending times, and the number of the piece that covers half a period around each.

    They are the timestamps, and the middles of the steps that jitter may have made longer.
    """
    steps, same_piece = np.diff(stamps), owners[1:] == owners[:-1]
    long = (same_piece & (steps > period) & (steps < 2 * period)).nonzero()[0]
    times = np.r_[stamps, stamps[long] + steps[long] / 2]
    order = times.argsort(kind="stable")
    return times[order], np.r_[owners, owners[long]][order]


class PiecewiseClock:
    """A clock for the windows of certain events, each of which it finds in its own piece.

    A window is ambiguous if it meets several pieces, or one that is a lone sample. It then has no
    samples. Stray timestamps do not count if just one piece is left without them.
    """

    def __init__(self, whole: BrokenClock, events: Array, lags: range) -> None:
        self._whole, self._events = whole, np.unique(events)
        self._clocks: dict[int, TimestampClock] = {}
        self._pieces = np.full((len(self._events), 2), NO_PIECE)
        has_strays = np.zeros(len(self._events), bool)
        # A sample over half a period from a window counts only if there is none that is nearer.
        for reach in (0.5 + whole.sampling.evenness, 1 + whole.sampling.evenness):
            starts = self._events + (lags[0] - reach) / whole.rate
            stops = self._events + (lags[-1] + reach) / whole.rate
            some = (self._pieces[:, 0] == NO_PIECE).nonzero()[0]
            self._pieces[some] = whole.pieces_in(starts[some], stops[some])
            some = some[self._pieces[some, 0] == SEVERAL_PIECES]
            pieces = whole.pieces_in(starts[some], stops[some], skip_strays=True)
            is_sole = pieces[:, 0] >= 0
            self._pieces[some[is_sole]] = pieces[is_sole]
            has_strays[some[is_sole]] = True
        self._pieces[self._pieces[:, 1] - self._pieces[:, 0] == 1] = SEVERAL_PIECES
        self.ambiguous = (self._pieces_of(events)[:, 0] == SEVERAL_PIECES).nonzero()[0]
        self.with_strays = has_strays[self._events.searchsorted(events)].nonzero()[0]

    def _pieces_of(self, events: Array) -> Indices:
        return self._pieces[self._events.searchsorted(events)]

    def _by_piece(self, events: Array) -> Iterator[tuple[TimestampClock, Indices]]:
        """Each piece as a clock, and which of the events are in it."""
        pieces, whole = self._pieces_of(events), self._whole
        order = pieces[:, 0].argsort()
        for some in np.split(order, np.diff(pieces[order, 0]).nonzero()[0] + 1):
            if len(some) and pieces[some[0], 0] >= 0:
                low, high = pieces[some[0]].tolist()
                if low not in self._clocks:
                    clock = TimestampClock(whole.search, (low, high), whole.name, whole.sampling)
                    self._clocks[low] = clock
                yield self._clocks[low], some

    def runs_off(self, events: Array, lags: range, linear: bool) -> Array:
        off = np.ones(len(events), bool)
        for clock, some in self._by_piece(events):
            off[some] = clock.runs_off(events[some], lags, linear)
        return off

    def runs(self, events: Array, lags: range) -> tuple[Indices, Array]:
        firsts, regular = np.zeros(len(events), np.int64), np.zeros(len(events), bool)
        for clock, some in self._by_piece(events):
            firsts[some], regular[some] = clock.runs(events[some], lags)
            firsts[some] += clock.first
        return firsts, regular

    def locate(self, events: Array, lags: Indices, linear: bool) -> Places:
        shape = len(events), len(lags)
        samples, missing = np.zeros(shape, np.int64), np.ones(shape, bool)
        weights = np.zeros(shape) if linear else None
        for clock, some in self._by_piece(events):
            places = clock.locate(events[some], lags, linear)
            samples[some], missing[some] = places.samples + clock.first, places.missing
            if weights is not None:
                weights[some] = places.weights
        return Places(samples, missing, weights)
