"""Count spikes in bins around events: `bin_spikes`."""

import warnings
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import TypeAlias

import numpy as np

from fastnwb._analysis.inputs import PositionKey, Seconds, as_seconds, dtype_holding
from fastnwb._analysis.order import OrderCheck, first_fault, is_in_order
from fastnwb._analysis.spikes import SpikeTrains, UnitsTable
from fastnwb._arrays.memory import check_fits
from fastnwb._selection.axes import Array, Indices, expand_runs, requested_indices
from fastnwb._settings import settings
from fastnwb._tables.time_search import Mask, Times, ascends, merge_intervals

# Up to this many edges of bins, looking each up in a train takes less than binning its spikes.
SEARCHED_EDGES = 2048
# A warning names this many rows, which is enough to see a pattern.
NAMED_ROWS = 3

# The position of a unit, its sorted spikes, and any fault in their stored order, in words.
UnitSpikes: TypeAlias = tuple[int, Times, str]


def bin_spikes(
    units: UnitsTable,
    times: Seconds,
    edges: Seconds,
    *,
    rows: PositionKey | None = None,
    unobserved: float | None = None,
) -> Array:
    """Count the spikes of each unit in bins around each event.

    Parameters
    ----------
    units : pynwb.misc.Units or pandas.DataFrame
        A table with a ragged ``spike_times`` column. It may be in memory, or in a file that stock
        pynwb opened. Or a frame with such a column, as `read_table` and ``to_dataframe()`` give.
    times : list, array or pandas column of float
        The events, in seconds, in the order wanted. Their bins may overlap.
    edges : list, array or pandas column of float
        The edges of the bins, in seconds from the event. They must ascend, and may be uneven.
    rows : int, slice, range, sequence, array, pandas.Series or pandas.Index, optional
        The positions (not the ids) of the units, in the order wanted, or a mask. All units by
        default.
    unobserved : float, optional
        The value for bins that are not wholly inside a unit's ``obs_intervals``. Intervals that
        touch count as one. By default, all bins are counted.

    Returns
    -------
    numpy.ndarray
        The counts, of shape (units, events, bins). They are int32, unless that cannot hold
        ``unobserved``: ``np.nan`` makes them float64, and ``-1`` leaves them int32.

    Raises
    ------
    ValueError
        If ``edges`` are fewer than two, decrease or hold NaN, if ``unobserved`` is given and the
        table has no ``obs_intervals``, if a selected row of a frame has no spike times, or if
        ``rows`` is a pandas key that tables refuse (see :doc:`/usage`). Also if the search meets
        disorder in a train of more spikes than the setting ``max_checked_times`` lets it check.
    TypeError
        If the table has no ragged ``spike_times`` column, or a time is not a number.
    IndexError
        If a row is out of range.
    MemoryError
        If the result cannot fit in memory.

    Warns
    -----
    UserWarning
        If an event is NaN or infinite, unless ``unobserved`` marks its bins. Such an event has no
        spikes, which lowers any mean over events. Also if a train is out of order.

    See Also
    --------
    read_spikes : For the spike times themselves.

    Notes
    -----
    A bin includes its start and excludes its end. Its edges are ``times[:, None] + edges``, and its
    count is exactly what ``np.searchsorted`` on the sorted train gives.

    A train that is out of order has the counts that comparing every time gives. See
    :doc:`/reading-by-time`.

    Examples
    --------
    >>> import fastnwb
    >>> import numpy as np
    >>> edges = [-0.1, 0.0, 0.1, 0.2, 0.5]
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     counts = fastnwb.bin_spikes(io.read().units, [5.0, 9.0, 12.0], edges, rows=[7, 2])
    >>> counts.shape
    (2, 3, 4)
    >>> rates = counts.mean(axis=1) / np.diff(edges)  # in Hz, for each unit and bin
    >>> rates.shape
    (2, 4)
    """
    trains = SpikeTrains(units, rows)
    events, edges = as_seconds(times, "times", trains.name), as_seconds(edges, "edges", trains.name)
    if len(edges) < 2 or not ascends(edges):
        raise ValueError(f"edges for '{trains.name}' must be two or more, ascending, and not NaN")
    dtype: np.dtype[np.generic] = np.dtype(np.int32)
    if unobserved is not None:
        dtype = dtype_holding(dtype, unobserved, "unobserved", trains.name)
    shape = (len(trains.spans), len(events), len(edges) - 1)
    check_fits(f"the counts of '{trains.name}'", shape, dtype)
    observed = [] if unobserved is None else _observed_intervals(trains)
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
    most = max(1, settings.costs.batch_indices // len(edges))
    batches = {i: _Bins(events[i : i + most], edges) for i in range(0, len(events), most)}
    faults: dict[int, str] = {}
    for unit, train, fault in _trains_near(trains, events + edges[:1], events + edges[-1:]):
        if fault:
            faults[unit] = fault
        for first, bins in batches.items():
            out = counts[unit, first : first + most]
            bins.count(train, out)
            if unobserved is not None:
                bins.mark_outside(*observed[unit], out, unobserved)
    if faults:
        warnings.warn(_describe_faults(trains, faults), stacklevel=2)
    return counts


def _describe_faults(trains: SpikeTrains, faults: dict[int, str]) -> str:
    rows = requested_indices(trains.rows)
    by_row = sorted({rows[unit]: fault for unit, fault in faults.items()}.items())
    named = [f"the times of row {row} of '{trains.name}' {fault}" for row, fault in by_row]
    if len(named) > NAMED_ROWS:
        named[NAMED_ROWS:] = [f"{len(named)} rows in all are out of order"]
    return "; ".join([*named, "each spike is counted where its time lies, and NaN nowhere"])


def _trains_near(trains: SpikeTrains, starts: Times, stops: Times) -> Iterator[UnitSpikes]:
    """Yield the spikes of each unit in the intervals, and maybe more, in no order of units."""
    starts, stops = merge_intervals(starts.astype(float), stops.astype(float))
    search = trains.search
    is_long = search.worth_searching(trains.spans, len(starts))
    searched: list[int] = []
    loaded: dict[int, OrderCheck | None] = {}
    for unit, (low, high) in enumerate(trains.spans):
        check = OrderCheck(search, (low, high)) if is_long[unit] else None
        # The check reads all of a train, so one that fits in a batch is counted from that read.
        if check is None or (check.is_due and high - low <= search.batch_times):
            loaded[unit] = check
        elif disorder := check.disorder(search):
            spikes = (times for _, times in disorder.within(search, starts, stops))
            yield unit, np.sort(np.concatenate([np.empty(0), *spikes])), disorder.fault
        else:
            searched.append(unit)
    yield from _search_trains(trains, searched, starts, stops)
    for unit, train in zip(loaded, search.load([trains.spans[u] for u in loaded]), strict=True):
        if not is_in_order(train):
            yield unit, np.sort(train[~np.isnan(train)].astype(float)), first_fault(train)
            continue
        if check := loaded[unit]:
            check.note_in_order()
        yield unit, train.astype(float, copy=False), ""


def _search_trains(
    trains: SpikeTrains, units: list[int], starts: Times, stops: Times
) -> Iterator[UnitSpikes]:
    """Yield the spikes of each unit in the intervals. Disorder that is met is an error."""
    spans = [trains.spans[unit] for unit in units]

    def order_error(position: int) -> ValueError:
        row = requested_indices(trains.rows)[units[position]]
        low, high = spans[position]
        return ValueError(
            f"the times of row {row} of '{trains.name}' decrease (go backwards) or hold NaN; to "
            f"bin them all the same, call fastnwb.configure(max_checked_times={high - low})"
        )

    limits = np.column_stack([starts, stops]).ravel()
    found = trains.search.find(spans, limits, lambda i: order_error(i // len(limits)))
    runs = trains.search.load(list(zip(found[::2], found[1::2], strict=True)))
    for position, unit in enumerate(units):
        train = np.concatenate([np.empty(0), *islice(runs, len(starts))])
        if not ascends(train):
            raise order_error(position)
        yield unit, train, ""


def _observed_intervals(trains: SpikeTrains) -> list[tuple[Times, Times]]:
    """Return the starts and the stops of each unit's ``obs_intervals``, joined where they touch."""
    ragged, name = trains.observed_intervals(), trains.table_name
    if ragged is None:
        raise ValueError(f"unobserved= needs a column 'obs_intervals', which '{name}' lacks")
    if len(ragged.values) and (ragged.values.shape[1:] != (2,) or len(ragged.offsets) > 1):
        raise ValueError(f"the 'obs_intervals' of '{name}' are not pairs of times")
    pairs = np.asarray(ragged.values, float).reshape(-1, 2)
    return [merge_intervals(*pairs[a:b].T) for a, b in pairwise(ragged.offsets[0].tolist())]


class _Bins:
    """The bins around some events, in which one train after another is counted.

    Each edge is the very sum that ``events[:, None] + edges`` has, with its rounding.
    """

    def __init__(self, events: Times, edges: Times) -> None:
        dtype = np.result_type(events, edges)
        self.events, self.edges = events.astype(dtype), edges.astype(dtype, copy=False)
        self.per_event = len(edges) - 1
        # When the first bin of each event starts, and when its last ends.
        self.limits = self.events[:, None] + self.edges[[0, -1]]
        # Set only if the bins are so even that a multiplication tells the bin of a spike.
        self.per_second: float | None = None
        duration = float(edges[-1]) - float(edges[0])
        if 0 < duration < np.inf:
            per_second = self.per_event / duration
            if np.abs(np.diff(edges) * per_second - 1).max() < 0.01 / self.per_event:
                self.per_second = per_second

    def count(self, train: Times, out: Array) -> None:
        """Count a sorted train into ``out``, which has a zero for each event and bin.

        It looks up whichever are fewer: the edges in the train, or the spikes among the edges.
        """
        if out.size > SEARCHED_EDGES:
            firsts, ends = train.searchsorted(self.limits).T
            counts = ends - firsts
            total = counts.sum()
            if total < out.size // 2:
                if total:
                    self._count_spikes(train[expand_runs(firsts, counts)], counts, out)
                return
        before = train.searchsorted(self.events[:, None] + self.edges)
        np.subtract(before[:, 1:], before[:, :-1], out=out, casting="unsafe")

    def _count_spikes(self, spikes: Times, counts: Indices, out: Array) -> None:
        """Find the bin of each spike. ``spikes`` has ``counts[i]`` in the bins of event ``i``."""
        events, edges = self.events.repeat(counts), self.edges
        if self.per_second:
            bins = ((spikes - events - edges[0]) * self.per_second).astype(np.int64)
        else:
            bins = edges.searchsorted(spikes - events, "right") - 1
        np.maximum(np.minimum(bins, self.per_event - 1, out=bins), 0, out=bins)
        # A difference is rounded otherwise than a sum, so a spike near an edge may have to move.
        while (is_early := spikes < events + edges[bins]).any():
            bins[is_early] -= 1
        while (is_late := spikes >= events + edges[1:][bins]).any():
            bins[is_late] += 1
        # Numbered through all events, the bins ascend, so the spikes of each lie side by side.
        bins += np.arange(0, out.size, self.per_event).repeat(counts)
        changes = np.ones(len(bins) + 1, bool)
        np.not_equal(bins[1:], bins[:-1], out=changes[1:-1])
        heads = changes.nonzero()[0]
        out.reshape(-1)[bins[heads[:-1]]] = heads[1:] - heads[:-1]

    def mark_outside(self, starts: Times, stops: Times, out: Array, mark: float) -> None:
        """Mark the bins that lie wholly in none of the intervals, which ascend and are apart."""
        # A bin before the first start is compared with NaN.
        stops = np.concatenate([[np.nan], stops])

        def is_inside(edges: Times) -> Mask:
            return edges[:, 1:] <= stops[starts.searchsorted(edges[:, :-1], "right")]

        doubtful = (~is_inside(self.limits)[:, 0]).nonzero()[0]
        if len(doubtful):
            inside = is_inside(self.events[doubtful, None] + self.edges)
            out[doubtful] = np.where(inside, out[doubtful], mark)
