"""Count spikes in bins around events: `bin_spikes`."""

from itertools import pairwise

import numpy as np

from fastnwb._analysis.inputs import PositionKey, Seconds, as_seconds, dtype_holding
from fastnwb._analysis.spike_trains import SpikeTrains, UnitsTable
from fastnwb._common.settings import settings
from fastnwb._common.user_warnings import warn_user
from fastnwb._engine.arrays.memory import check_fits
from fastnwb._engine.selection.axes import Array, Indices, expand_runs, requested_indices
from fastnwb._engine.times.search import Mask, Times, ascends, merge_intervals
from fastnwb._engine.times.trains import spikes_near

# Up to this many edges of bins, looking each up in a train takes less than binning its spikes.
SEARCHED_EDGES = 2048
# A warning names this many rows, which is enough to see a pattern.
NAMED_ROWS = 3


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
        The value for the bins of an event that is NaN or infinite, such as a missed trial. If the
        table has ``obs_intervals``, it is also the value for bins that are not wholly inside those
        of a unit. Intervals that touch count as one.

    Returns
    -------
    numpy.ndarray
        The counts, of shape (units, events, bins). They are int32, unless that cannot hold
        ``unobserved``: ``np.nan`` makes them float64, and ``-1`` leaves them int32.

    Raises
    ------
    ValueError
        If an event is NaN or infinite and ``unobserved`` is not given, if ``edges`` are fewer than
        two, decrease or hold NaN, if a selected row of a frame has no spike times, or if ``rows``
        is a pandas key that tables refuse (see :doc:`/usage`).
    TypeError
        If the table has no ragged ``spike_times`` column, or a time is not a number.
    IndexError
        If a row is out of range.
    MemoryError
        If the result cannot fit in memory.

    Warns
    -----
    UserWarning
        If a train is out of order. Its counts are right all the same.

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
    observed = None if unobserved is None else _observed_intervals(trains)
    timeless = ~np.isfinite(events)
    if unobserved is None and timeless.any():
        raise ValueError(
            f"{timeless.sum()} of {len(events)} times for '{trains.name}' are NaN or infinite, "
            f"starting with event {timeless.argmax()}, and a count of 0 would pass for silence; "
            "leave them out, or pass unobserved=np.nan to mark their bins"
        )
    counts = np.zeros(shape, dtype)
    if not counts.size:
        return counts

    events = np.where(timeless, events.dtype.type(np.nan), events)
    most = max(1, settings.costs.batch_indices // len(edges))
    batches = {i: _Bins(events[i : i + most], edges) for i in range(0, len(events), most)}
    faults: dict[int, str] = {}
    starts, stops = ((events + edge).astype(float) for edge in (edges[:1], edges[-1:]))
    for unit, train, fault in spikes_near(trains.search, trains.spans, starts, stops):
        train = train.astype(float, copy=False)
        if fault:
            faults[unit], train = fault, np.sort(train[~np.isnan(train)])
        for first, bins in batches.items():
            out = counts[unit, first : first + most]
            bins.count(train, out)
            if observed and unobserved is not None:
                bins.mark_outside(*observed[unit], out, unobserved)
    if unobserved is not None:
        counts[:, timeless] = unobserved
    if faults:
        warn_user(_describe_faults(trains, faults))
    return counts


def _describe_faults(trains: SpikeTrains, faults: dict[int, str]) -> str:
    rows = requested_indices(trains.rows)
    by_row = sorted({rows[unit]: fault for unit, fault in faults.items()}.items())
    named = [f"the times of row {row} of '{trains.name}' {fault}" for row, fault in by_row]
    if len(named) > NAMED_ROWS:
        named[NAMED_ROWS:] = [f"{len(named)} rows in all are out of order"]
    return "; ".join([*named, "each spike is counted where its time lies, and NaN nowhere"])


def _observed_intervals(trains: SpikeTrains) -> list[tuple[Times, Times]] | None:
    """Return the starts and the stops of each unit's ``obs_intervals``, joined where they touch."""
    ragged, name = trains.observed_intervals(), trains.table_name
    if ragged is None:
        return None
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
