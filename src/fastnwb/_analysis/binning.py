"""Counts of spikes in bins around events."""

import warnings
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np
from hdmf.common import DynamicTable, VectorIndex

from fastnwb._analysis.inputs import Seconds, as_seconds, holding, take_values
from fastnwb._analysis.order import OrderCheck, first_fault, is_in_order
from fastnwb._analysis.ragged import level_bounds
from fastnwb._analysis.spikes import Trains
from fastnwb._arrays.memory import check_fits
from fastnwb._selection.axes import (
    Array,
    Indices,
    expand_runs,
    from_runs,
    offsets_of,
    requested_indices,
)
from fastnwb._settings import settings
from fastnwb._tables.time_search import ascends, merge_intervals

# Up to this many edges of bins, looking each up in a train takes less than binning its spikes.
SEARCHED_EDGES = 2048

# Enough to see a pattern in a warning.
NAMED_ROWS = 3


def bin_spikes(
    units: DynamicTable,
    times: Seconds,
    edges: Seconds,
    *,
    rows: object = None,
    unobserved: float | None = None,
) -> Array:
    """int32 counts of (units, events, bins). A bin is ``[a, b)`` on ``times[:, None] + edges``.

    :param units: A table with a ragged ``spike_times`` column. A train that is out of order is
        counted all the same, with a warning.
    :param times: The events, in seconds, in the order wanted. A NaN event has no spikes, and
        gives a warning unless ``unobserved`` marks its bins.
    :param edges: The edges of the bins, in seconds from the event, ascending. They may be uneven.
    :param rows: Positions (not ids), a slice or a mask, in the order wanted. All units by default.
    :param unobserved: The value for bins that are not wholly inside a unit's ``obs_intervals``.
        The counts are float64 if int32 cannot hold it, as with NaN.

    >>> bin_spikes(units, [5.0, 9.0, 12.0], [-0.1, 0.0, 0.1, 0.2, 0.5], rows=[7, 2]).shape
    (2, 3, 4)
    """
    trains = Trains(units, rows)
    events, edges = as_seconds(times, "times", trains.name), as_seconds(edges, "edges", trains.name)
    if len(edges) < 2 or not ascends(edges):
        raise ValueError(f"edges for '{trains.name}' must be two or more, ascending, and not NaN")
    dtype: np.dtype[np.generic] = np.dtype(np.int32)
    if unobserved is not None:
        dtype = holding(dtype, unobserved, "unobserved", trains.name)
    shape = (len(trains.spans), len(events), len(edges) - 1)
    check_fits(f"the counts of '{trains.name}'", shape, dtype)
    observed = [] if unobserved is None else _observed(units, trains)
    timeless = ~np.isfinite(events)
    if unobserved is None and timeless.any():
        warnings.warn(
            f"{timeless.sum()} of {len(events)} times for '{trains.name}' are NaN or infinite, "
            f"starting with event {timeless.argmax()}; they count as no spikes, which lowers any "
            "mean over events, so leave them out",
            stacklevel=2,
        )
    counts = np.zeros(shape, dtype)
    if not counts.size:
        return counts

    events = np.where(timeless, events.dtype.type(np.nan), events)
    step = max(1, settings.costs.batch_indices // len(edges))
    blocks = [slice(first, first + step) for first in range(0, len(events), step)]
    grids = [_Grid(events[block], edges) for block in blocks]
    faults: dict[int, str] = {}
    for unit, train, fault in _trains_near(trains, events + edges[:1], events + edges[-1:]):
        if fault:
            faults[unit] = fault
        for block, grid in zip(blocks, grids, strict=True):
            grid.count(train, counts[unit, block])
            if unobserved is not None:
                grid.mark_outside(*observed[unit], counts[unit, block], unobserved)
    if faults:
        warnings.warn(_out_of_order(trains, faults), stacklevel=2)
    return counts


def _out_of_order(trains: Trains, faults: dict[int, str]) -> str:
    rows = requested_indices(trains.rows)
    by_row = sorted({rows[unit]: fault for unit, fault in faults.items()}.items())
    named = [f"the times of row {row} of '{trains.name}' {fault}" for row, fault in by_row]
    if len(named) > NAMED_ROWS:
        named[NAMED_ROWS:] = [f"{len(named)} rows in all are out of order"]
    return "; ".join([*named, "each spike is counted where its time lies, and NaN nowhere"])


def _trains_near(trains: Trains, starts: Array, stops: Array) -> Iterator[tuple[int, Array, str]]:
    """For each unit: its number, its spikes in and near the intervals, sorted, and any disorder."""
    starts, stops = merge_intervals(starts.astype(float), stops.astype(float))
    search, worth_searching = trains.search, trains.choose(len(starts))[0]
    searched: list[int] = []
    loaded: dict[int, OrderCheck | None] = {}
    for unit, (low, high) in enumerate(trains.spans):
        check = OrderCheck(search.times, (low, high)) if worth_searching[unit] else None
        # The check reads all of a train, so one that fits in a batch is counted from that read.
        if check is None or (check.is_due and high - low <= search.batch):
            loaded[unit] = check
        elif disorder := check.disorder(search):
            parts = (times for _, times in disorder.within(search, starts, stops))
            yield unit, np.sort(np.concatenate([np.empty(0), *parts])), disorder.where
        else:
            searched.append(unit)
    for unit, train in zip(searched, _search(trains, searched, starts, stops), strict=True):
        yield unit, train, ""
    for unit, train in zip(loaded, search.load([trains.spans[u] for u in loaded]), strict=True):
        if not is_in_order(train):
            yield unit, np.sort(train[~np.isnan(train)].astype(float)), first_fault(train)
            continue
        if check := loaded[unit]:
            check.note_in_order()
        yield unit, train.astype(float, copy=False), ""


def _search(trains: Trains, units: list[int], starts: Array, stops: Array) -> Iterator[Array]:
    """The spikes of each unit in the intervals. Disorder that the search meets is an error."""
    search, spans = trains.search, [trains.spans[unit] for unit in units]

    def refusal(number: int) -> ValueError:
        row, (low, high) = requested_indices(trains.rows)[units[number]], spans[number]
        return ValueError(
            f"the times of row {row} of '{trains.name}' decrease (go backwards) or hold NaN; to "
            f"bin them all the same, call fastnwb.configure(max_checked_times={high - low})"
        )

    limits = np.column_stack([starts, stops]).ravel()
    found = search.find(
        search.stretches(spans, len(limits)),
        np.tile(limits, len(spans)),
        disorder=lambda i: refusal(i // len(limits)),
    )
    parts = search.load(list(zip(found[::2], found[1::2], strict=True)))
    for number in range(len(units)):
        train = np.concatenate([np.empty(0), *islice(parts, len(starts))])
        if not ascends(train):
            raise refusal(number)
        yield train


def _observed(units: DynamicTable, trains: Trains) -> list[tuple[Array, Array]]:
    """For each unit, the starts and stops of its intervals, joined where they touch."""
    column = units.get("obs_intervals")
    if not isinstance(column, VectorIndex):
        raise ValueError(f"unobserved= needs a column 'obs_intervals', which '{units.name}' lacks")
    firsts, counts = level_bounds(column, trains.rows)
    values = np.asarray(take_values(column.target, from_runs(firsts, counts)), float)
    if len(values) and values.shape[1:] != (2,):
        raise ValueError(f"the 'obs_intervals' of '{units.name}' are not pairs of times")
    pairs = values.reshape(-1, 2)
    return [
        merge_intervals(*pairs[low:high].T) for low, high in pairwise(offsets_of(counts).tolist())
    ]


class _Grid:
    """The bins of some events. Each edge is the very sum that ``events[:, None] + edges`` has."""

    def __init__(self, events: Array, edges: Array) -> None:
        dtype = np.result_type(events, edges)
        self.events, self.edges = events.astype(dtype), edges.astype(dtype, copy=False)
        self.bins = len(edges) - 1
        self.limits = self.events[:, None] + self.edges[[0, -1]]
        self.bins_per_second = 0.0
        if 0 < (length := float(edges[-1]) - float(edges[0])) < np.inf:
            even = np.abs(np.diff(edges) * (self.bins / length) - 1).max() < 0.01 / self.bins
            self.bins_per_second = even * self.bins / length

    def count(self, train: Array, out: Array) -> None:
        """Fill ``out``, which holds zeros. Whichever are fewer, edges or spikes, are looked up."""
        if out.size > SEARCHED_EDGES:
            firsts, ends = train.searchsorted(self.limits).T
            spikes = ends - firsts
            if (total := spikes.sum()) < out.size // 2:
                if total:
                    self._count_spikes(train[expand_runs(firsts, spikes)], spikes, out)
                return
        places = train.searchsorted(self.events[:, None] + self.edges)
        np.subtract(places[:, 1:], places[:, :-1], out=out, casting="unsafe")

    def _count_spikes(self, times: Array, spikes: Indices, out: Array) -> None:
        """``times`` has ``spikes[i]`` times for event ``i``, each of which lies in a bin."""
        events, edges = self.events.repeat(spikes), self.edges
        if self.bins_per_second:
            bins = ((times - events - edges[0]) * self.bins_per_second).astype(np.int64)
        else:
            bins = edges.searchsorted(times - events, "right") - 1
        np.maximum(np.minimum(bins, self.bins - 1, out=bins), 0, out=bins)
        # A difference is rounded otherwise than a sum, so a spike near an edge may have to move.
        while (early := times < events + edges[bins]).any():
            bins -= early
        while (late := times >= events + edges[1:][bins]).any():
            bins += late
        bins += np.arange(0, out.size, self.bins).repeat(spikes)
        # The cells ascend, so the spikes of each lie side by side.
        changes = np.ones(len(bins) + 1, bool)
        np.not_equal(bins[1:], bins[:-1], out=changes[1:-1])
        heads = changes.nonzero()[0]
        out.reshape(-1)[bins[heads[:-1]]] = heads[1:] - heads[:-1]

    def mark_outside(self, starts: Array, stops: Array, out: Array, mark: float) -> None:
        """Mark the bins that lie in none of the intervals, which ascend and are apart."""
        stops = np.concatenate([[np.nan], stops])

        def inside(edges: Array) -> Array:
            return edges[:, 1:] <= stops[starts.searchsorted(edges[:, :-1], "right")]

        partly = (~inside(self.limits)[:, 0]).nonzero()[0]
        if len(partly):
            out[partly] = np.where(
                inside(self.events[partly, None] + self.edges), out[partly], mark
            )
