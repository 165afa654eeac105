"""Count a train in the bins around a batch of events, and tell which bins were observed."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from fastnwb._common.settings import settings
from fastnwb._engine.selection.axes import Array, Indices, expand_runs
from fastnwb._engine.times.search import Mask, Times

# Up to this many edges of bins, looking each up in a train takes less than binning its spikes.
SEARCHED_EDGES = 2048

# The starts and the stops of intervals that ascend and are apart.
Intervals: TypeAlias = tuple[Times, Times]


class Bins:
    """The bins around a batch of events, in which one train after another is counted.

    Each edge is the very sum that ``events[:, None] + edges`` has, with its rounding. A bin with a
    NaN for an edge is *timeless*, and its count means nothing.
    """

    def __init__(
        self, events: Times, edges: Times, own: slice | Indices, per_second: float | None
    ) -> None:
        """``own`` selects the batch among the events, and among the rows of 2-D edges."""
        self._own, self._edges, self._per_second = own, edges, per_second
        dtype = np.result_type(events, edges)
        self._events = np.where(np.isfinite(events[own]), events[own], np.nan).astype(dtype)
        self.shape = len(self._events), edges.shape[-1] - 1
        # A mask for each batch must not add up to a part of the cube.
        self._keeps_mask = len(events) * self.shape[1] <= settings.costs.step_bytes
        self._kept: tuple[Intervals | None, Mask | None] | None = None
        self._ends = edges[[0, -1]] if edges.ndim == 1 else _ends_of_rows(edges[own])
        self._has_timeless = bool(np.isnan(self._events).any()) or (
            edges.ndim == 2 and bool(np.isnan(edges[own]).any())
        )

    def limits(self) -> Times:
        """Return when the first bin of each event starts, and when its last ends."""
        return self._events[:, None] + self._ends

    def count(self, train: Times, out: Array) -> None:
        """Count a sorted train into ``out``, which has a zero for each event and bin.

        It looks up whichever are fewer: the edges in the train, or the spikes among the edges.
        """
        if out.size > SEARCHED_EDGES and self._edges.ndim == 1:
            firsts, ends = train.searchsorted(self.limits()).T
            counts = ends - firsts
            total = counts.sum()
            if total < out.size // 2:
                if total:
                    self._count_spikes(train[expand_runs(firsts, counts)], counts, out)
                return
        before = train.searchsorted(self._grid())
        np.subtract(before[:, 1:], before[:, :-1], out=out, casting="unsafe")

    def unobserved(self, intervals: Intervals | None) -> Mask | None:
        """Tell which bins are timeless, or lie wholly in none of the intervals. None if none is."""
        if self._kept and self._kept[0] is intervals:
            return self._kept[1]
        mask = None
        if self._has_timeless:
            is_nan = np.isnan(self._grid())
            mask = is_nan[:, :-1] | is_nan[:, 1:]
        if intervals and len(doubtful := _are_outside(self.limits(), *intervals).nonzero()[0]):
            mask = np.zeros(self.shape, bool) if mask is None else mask
            mask[doubtful] |= _are_outside(self._grid(doubtful), *intervals)
        if self._keeps_mask:
            self._kept = intervals, mask
        return mask

    def _grid(self, some: slice | Indices = np.s_[:]) -> Times:
        """Return the times of the edges, in a row for each event."""
        edges = self._edges if self._edges.ndim == 1 else self._edges[self._own][some]
        return self._events[some, None] + edges

    def _count_spikes(self, spikes: Times, counts: Indices, out: Array) -> None:
        """Find the bin of each spike. ``spikes`` has ``counts[i]`` in the bins of event ``i``."""
        events, edges, per_event = self._events.repeat(counts), self._edges, self.shape[1]
        if self._per_second:
            bins = ((spikes - events - edges[0]) * self._per_second).astype(np.int64)
        else:
            bins = edges.searchsorted(spikes - events, "right") - 1
        np.maximum(np.minimum(bins, per_event - 1, out=bins), 0, out=bins)
        # A difference is rounded otherwise than a sum, so a spike near an edge may have to move.
        while (is_early := spikes < events + edges[bins]).any():
            bins[is_early] -= 1
        while (is_late := spikes >= events + edges[1:][bins]).any():
            bins[is_late] += 1
        # Numbered through all events, the bins ascend, so the spikes of each lie side by side.
        bins += np.arange(0, out.size, per_event).repeat(counts)
        changes = np.ones(len(bins) + 1, bool)
        np.not_equal(bins[1:], bins[:-1], out=changes[1:-1])
        heads = changes.nonzero()[0]
        out.reshape(-1)[bins[heads[:-1]]] = heads[1:] - heads[:-1]


def batches_of(count: int, edges: Times) -> Iterator[slice]:
    """Cut ``count`` events into batches with a bounded number of edges."""
    most = max(1, settings.costs.batch_indices // edges.shape[-1])
    return (slice(first, first + most) for first in range(0, count, most))


def bins_in_batches(events: Times, edges: Times, order: Indices | None) -> list[tuple[slice, Bins]]:
    """Return the bins of each batch of events, with its place among all, which may be reordered."""
    per_second = None
    if edges.ndim == 1:
        edges = edges.astype(np.result_type(events, edges), copy=False)
        per_second = _bins_per_second(edges)
    return [
        (batch, Bins(events, edges, batch if order is None else order[batch], per_second))
        for batch in batches_of(len(events), edges)
    ]


def covering_intervals(batches: list[tuple[slice, Bins]]) -> tuple[Times, Times]:
    """Return the starts and the stops of intervals that hold all the bins."""
    limits = (bins.limits() for _, bins in batches)
    # No train is worth searching for so many events, so one interval for each batch will do.
    if sum(bins.shape[0] for _, bins in batches) > settings.costs.batch_indices:
        limits = (_ends_of_rows(each.reshape(1, -1)) for each in limits)
    starts, stops = np.concatenate([*limits], dtype=float).T
    return starts, stops


def _ends_of_rows(edges: Times) -> Times:
    """Return the least and the greatest of each row, leaving out NaN."""
    return np.column_stack([np.fmin.reduce(edges, axis=1), np.fmax.reduce(edges, axis=1)])


def _bins_per_second(edges: Times) -> float | None:
    """Return None unless the bins are so even that a multiplication tells the bin of a spike."""
    count, duration = len(edges) - 1, float(edges[-1]) - float(edges[0])
    if not 0 < duration < np.inf:
        return None
    per_second = count / duration
    return per_second if np.abs(np.diff(edges) * per_second - 1).max() < 0.01 / count else None


def _are_outside(edges: Times, starts: Times, stops: Times) -> Mask:
    """Tell which bins between rows of edges lie wholly in none of the intervals."""
    # A bin before the first start is compared with NaN.
    stops = np.concatenate([[np.nan], stops])
    return ~(edges[:, 1:] <= stops[starts.searchsorted(edges[:, :-1], "right")])
