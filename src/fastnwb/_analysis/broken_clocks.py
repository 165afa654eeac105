"""Find the rows of windows among timestamps that go back.

Each jump back starts a new *piece*. A piece ascends, and so is a clock of its own. A window is
read from the one piece that has times in it. It is *ambiguous* if several have, or if that piece
is a lone sample. But *strays* do not count if just one piece is left without them. A stray is the
first or the last time of a piece, if the clock does not tick to it or from it.

    timestamps   0  1  2  3  4  5  |  4  5  6  7  8  9  |  1  11  12  |  0  0  0
    piece        A                 |  B                 |  C          |  D

    a window from 7 to 8    is read from B
    a window from 3 to 4    is ambiguous, since both A and B have the time 4
    a window from 0 to 2    is read from A, since the 1 of C and all of D are strays

The timestamps here are all finite: `series.without_nan` has left out the others.
"""

from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from fastnwb._analysis.clocks import EndLags, SampleRows, TimestampClock
from fastnwb._analysis.gaps import LONG_INTERVAL_PERIODS
from fastnwb._analysis.sampling import Sampling, choose_excerpts, mend
from fastnwb._engine.arrays.taking import take_rows
from fastnwb._engine.selection.axes import Array, Indices, from_indices
from fastnwb._engine.times.order import SEGMENT_TIMES, Disorder
from fastnwb._engine.times.search import Mask, Span, Times, TimeSearch, merge_intervals

# These stand in place of the start and the stop of a piece, for a window without just one.
NO_PIECE, SEVERAL_PIECES = -1, -2


class BrokenClock:
    """The clock of timestamps that are out of order, which cannot locate samples by itself.

    It tells their rate, and which piece covers an interval. `PiecewiseClock` does the rest.
    """

    def __init__(self, search: TimeSearch, disorder: Disorder, name: str) -> None:
        self.search, self.disorder, self.name = search, disorder, name
        # How warnings and errors begin.
        self.fault = f"the timestamps of '{name}' {disorder.fault}"

    @property
    def rate(self) -> float:
        return self.sampling.rate

    @cached_property
    def sampling(self) -> Sampling:
        length = int(self.disorder.borders[-1])
        # The usual excerpts may all be padding. Then a few segments in which time passes serve.
        heads = self.disorder.borders[:-1][self.disorder.least < self.disorder.greatest]
        spare_count = min(length, SEGMENT_TIMES)
        quarter = len(heads) // 4
        spare_firsts = np.minimum(heads[quarter :: quarter + 1], length - spare_count)
        for firsts, count in (choose_excerpts(length), (spare_firsts, spare_count)):
            stored = np.array([*self.search.load([(i, i + count) for i in firsts.tolist()])], float)
            if excerpts := [excerpt for excerpt in map(mend, stored) if excerpt is not None]:
                return Sampling(np.array(excerpts), stored, self.name)
        raise ValueError(f"{self.fault}, and too few are in order to tell the sampling rate")

    def clock_of(self, piece: Span) -> TimestampClock:
        return TimestampClock(self.search, piece, self.name, self.sampling)

    def pieces_in(self, starts: Times, stops: Times, skip_strays: bool = False) -> Indices:
        """Return for each interval the start and the stop of the one piece with times in it."""
        pieces = np.full((len(starts), 2), NO_PIECE)
        for stamps, owners, edges in self._segments(starts, stops):
            if skip_strays:
                is_sound = ~self._are_strays(stamps, owners, edges)
                stamps, owners = stamps[is_sound], owners[is_sound]
                if not len(stamps):
                    continue
            times, owners = _covered_times(stamps, owners, 1 / self.rate)
            near = ((starts <= times[-1]) & (stops >= times[0])).nonzero()[0]
            firsts = times.searchsorted(starts[near])
            lasts = times.searchsorted(stops[near], "right") - 1
            near, firsts, lasts = (each[firsts <= lasts] for each in (near, firsts, lasts))
            found = np.c_[edges[owners[firsts]], edges[owners[firsts] + 1]]
            # An interval may meet a second piece in this segment, or have met one in another.
            changes = np.r_[0, np.cumsum(owners[1:] != owners[:-1])]
            met_another = (pieces[near, 0] != NO_PIECE) & (pieces[near, 0] != found[:, 0])
            found[met_another | (changes[firsts] != changes[lasts])] = SEVERAL_PIECES
            pieces[near] = found
        return pieces

    def _segments(self, starts: Times, stops: Times) -> Iterator[tuple[Times, Indices, Indices]]:
        """Yield the timestamps, owners and edges of each segment that may reach an interval.

        Timestamp ``i`` is in the piece from row ``edges[owners[i]]`` to ``edges[owners[i] + 1]``.
        """
        borders, breaks = self.disorder.borders, self.disorder.breaks
        margin = LONG_INTERVAL_PERIODS / self.rate
        segments = self.disorder.segments_in(*merge_intervals(starts - margin, stops + margin))
        segments = segments[borders[segments] < borders[segments + 1]]
        # With the timestamp before it, a segment shows all of its breaks.
        spans = np.c_[np.maximum(borders[segments] - 1, 0), borders[segments + 1]].tolist()
        for (low, high), stamps in zip(spans, self.search.load(spans), strict=True):
            goes_back = stamps[1:] < stamps[:-1]
            before, after = breaks.searchsorted([low + 1, high])
            edges = np.r_[breaks[before - 1], goes_back.nonzero()[0] + low + 1, breaks[after]]
            yield stamps.astype(float), np.r_[0, goes_back.cumsum()], edges

    def _are_strays(self, stamps: Times, owners: Indices, edges: Indices) -> Mask:
        """Tell which timestamps of a segment are strays.

        The last one may pass for a stray here, and prove sound in the next segment.
        """
        earliest = take_rows(self.search.times, from_indices(edges[:-1]), exact=True)
        latest = take_rows(self.search.times, from_indices(edges[1:] - 1), exact=True)
        intervals = np.diff(stamps) * self.rate
        ticks = (intervals > 0) & (intervals <= LONG_INTERVAL_PERIODS)
        is_outermost = (stamps == earliest[owners]) | (stamps == latest[owners])
        return is_outermost & ~np.r_[False, ticks] & ~np.r_[ticks, False]


def _covered_times(stamps: Times, owners: Indices, period: float) -> tuple[Times, Indices]:
    """Return ascending times, and for each the piece that covers half a period around it.

    They are the timestamps, and the middles of the intervals that jitter may have made longer.
    """
    intervals = np.diff(stamps)
    long = (
        (owners[1:] == owners[:-1]) & (intervals > period) & (intervals < 2 * period)
    ).nonzero()[0]
    times = np.r_[stamps, stamps[long] + intervals[long] / 2]
    order = times.argsort(kind="stable")
    return times[order], np.r_[owners, owners[long]][order]


class PiecewiseClock:
    """The clock for the windows around certain events, which reads each from its own piece.

    Its methods are those of `RateClock`, and take only events that it was made for. A window that
    is ambiguous, or that meets no piece, has no samples.
    """

    def __init__(self, whole: BrokenClock, events: Times, ends: EndLags) -> None:
        self._clock_of = cache(whole.clock_of)
        # The distinct events, and the start and the stop of the piece of each.
        self._events, inverse = np.unique(events, return_inverse=True)
        self._pieces = pieces = np.full((len(self._events), 2), NO_PIECE)
        has_strays = np.zeros(len(pieces), bool)
        # A row over half a period from a window counts only if there is none that is nearer.
        for reach in (0.5 + whole.sampling.tolerance, 1 + whole.sampling.tolerance):
            starts = self._events + (ends[0] - reach) / whole.rate
            stops = self._events + (ends[1] + reach) / whole.rate
            pending = (pieces[:, 0] == NO_PIECE).nonzero()[0]
            pieces[pending] = whole.pieces_in(starts[pending], stops[pending])
            contested = pending[pieces[pending, 0] == SEVERAL_PIECES]
            sound = whole.pieces_in(starts[contested], stops[contested], skip_strays=True)
            is_sole = sound[:, 0] >= 0
            pieces[contested[is_sole]] = sound[is_sole]
            has_strays[contested[is_sole]] = True
        pieces[pieces[:, 1] - pieces[:, 0] == 1] = SEVERAL_PIECES
        # The positions in ``events`` of the ambiguous windows, and of those that ignore strays.
        self.ambiguous = (pieces[inverse, 0] == SEVERAL_PIECES).nonzero()[0]
        self.with_strays = has_strays[inverse].nonzero()[0]

    def runs_off(self, events: Times, ends: EndLags, linear: bool) -> Mask:
        runs_off = np.ones(len(events), bool)
        for clock, own in self._by_piece(events):
            runs_off[own] = clock.runs_off(events[own], ends, linear)
        return runs_off

    def runs(self, events: Times, lags: range) -> tuple[Indices, Mask]:
        firsts, is_run = np.zeros(len(events), np.int64), np.zeros(len(events), bool)
        for clock, own in self._by_piece(events):
            firsts[own], is_run[own] = clock.runs(events[own], lags)
            firsts[own] += clock.first
        return firsts, is_run

    def locate(self, events: Times, lags: Array, linear: bool) -> SampleRows:
        shape = len(events), len(lags)
        rows, missing = np.zeros(shape, np.int64), np.ones(shape, bool)
        weights = np.zeros(shape) if linear else None
        for clock, own in self._by_piece(events):
            found = clock.locate(events[own], lags, linear)
            rows[own], missing[own] = found.rows + clock.first, found.missing
            if weights is not None:
                weights[own] = found.weights
        return SampleRows(rows, missing, weights)

    def _by_piece(self, events: Times) -> Iterator[tuple[TimestampClock, Indices]]:
        """Yield the clock of each piece that has some of the events, and their positions."""
        pieces = self._pieces[self._events.searchsorted(events)]
        order = pieces[:, 0].argsort()
        for own in np.split(order, np.diff(pieces[order, 0]).nonzero()[0] + 1):
            if len(own) and pieces[own[0], 0] >= 0:
                yield self._clock_of(tuple(pieces[own[0]].tolist())), own
