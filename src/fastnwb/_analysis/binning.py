"""Count spikes in bins around events: `bin_spikes`."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from hdmf.container import Data

from fastnwb._analysis.bins import batches_of, bins_in_batches, covering_intervals
from fastnwb._analysis.inputs import (
    PositionKey,
    Seconds,
    as_array,
    as_seconds,
    dtype_holding,
    refuse_two_orders,
)
from fastnwb._analysis.means import Groups
from fastnwb._analysis.spike_trains import SpikeTrains
from fastnwb._analysis.train_inputs import UnitsLike
from fastnwb._common.user_warnings import warn_user
from fastnwb._engine.arrays.memory import check_fits
from fastnwb._engine.selection.axes import Array, requested_indices
from fastnwb._engine.times.search import Times, ascends

# A warning names this many rows, which is enough to see a pattern.
NAMED_ROWS = 3


def bin_spikes(
    units: UnitsLike,
    times: Seconds,
    edges: Seconds | Collection[Seconds],
    *,
    rows: PositionKey | None = None,
    unobserved: float | None = None,
    average: bool | Collection[Any] | Data = False,
) -> Array:
    """Count the spikes of each unit in bins around each event, or average that over the events.

    Parameters
    ----------
    units : pynwb.misc.Units, pandas.DataFrame, list of trains, or object with timestamps
        A table or a frame with a ragged ``spike_times`` column. Or a train of times for each unit,
        in a list, a column or the rows of an array. Or one train, such as licks: any object with
        ``timestamps``, or a table or a frame with a ``timestamp`` column. That counts as one unit,
        and a list may hold several. Each may be in memory, or in a file that stock pynwb opened.
    times : list, array or pandas column of float
        The events, in seconds, in the order wanted. Their bins may overlap.
    edges : list, array or pandas column of float, or a row of them for each event
        The edges of the bins, in seconds from the event. They must ascend, and may be uneven or
        equal. A row for each event suits trials of varying length, and may be padded with NaN.
    rows : int, slice, sequence, array or pandas.DataFrame, optional
        The positions (not the ids) of the units, in the order wanted, or a mask. A frame means the
        units with its ids, in its order. All units by default.
    unobserved : float, optional
        The value for unobserved bins. Those are the bins of an event that is NaN or infinite, such
        as a missed trial, and the bins with a NaN for an edge. If the table has ``obs_intervals``,
        they are also the bins that are not wholly inside those of a unit. Intervals that touch
        count as one.
    average : bool, or list, array or column of labels, default False
        True gives the mean count over the events. A label for each event (text, numbers or
        booleans) gives a mean for each label, in the order of ``np.unique(labels)``. Unobserved
        bins are left out, and a mean of none is ``unobserved``, or else NaN. The counts of all the
        events are never in memory together.

    Returns
    -------
    numpy.ndarray
        The counts, of shape (units, events, bins). They are int32, unless that cannot hold
        ``unobserved``: ``np.nan`` makes them float64, and ``-1`` leaves them int32. Means are
        float64, of shape (units, bins), or with labels (units, labels, bins).

    Raises
    ------
    ValueError
        If an event is NaN or infinite, or a row of edges holds NaN, and ``unobserved`` is not
        given. If ``edges`` are fewer than two or decrease, if a label or a frame's spike times are
        missing, or if labels or rows of edges are not one for each event, or have the rows of
        ``times`` in another order. Also if ``rows`` is a pandas key that tables refuse (see
        :doc:`/usage`).
    TypeError
        If ``units`` has no trains, as for a flat list of numbers or a series with only a rate, or
        if a time is not a number.
    IndexError
        If a row is out of range.
    MemoryError
        If the result cannot fit in memory.

    Warns
    -----
    UserWarning
        If a train is out of order. Its counts are those that comparing every time gives.

    See Also
    --------
    read_spikes : For the spike times themselves.

    Notes
    -----
    A bin includes its start and excludes its end. Its edges are ``times[:, None] + edges``, and its
    count is exactly what ``np.searchsorted`` on the sorted train gives.

    Without ``unobserved`` and ``average``, a count is the number of stored spikes, whatever
    ``obs_intervals`` say. So take a mean with ``average``, rather than from those counts.

    Examples
    --------
    >>> import fastnwb
    >>> import numpy as np
    >>> io = fastnwb.FastNWBHDF5IO("session.nwb")
    >>> units, events, edges = io.read().units, [5.0, 9.0, 12.0], [-0.1, 0.0, 0.1, 0.2, 0.5]
    >>> fastnwb.bin_spikes(units, events, edges, rows=[7, 2]).shape
    (2, 3, 4)
    >>> means = fastnwb.bin_spikes(units, events, edges, average=["right", "left", "right"])
    >>> rates = means / np.diff(edges)  # in Hz, for each unit, for left and right, and for each bin
    >>> rates.shape
    (40, 2, 4)
    >>> io.close()

    The spikes of one train in trials of varying length:

    >>> starts, stops = np.array([0.0, 2.0]), np.array([1.0, 5.0])
    >>> edges = np.linspace(0, stops - starts, 2, axis=1)  # one bin for each trial
    >>> fastnwb.bin_spikes([[0.5, 1.5, 2.5, 4.5]], starts, edges).tolist()
    [[[1], [2]]]
    """
    trains = SpikeTrains(units, rows)
    events = as_seconds(times, "times", trains.name)
    given_edges, edges = edges, _as_edges(edges, len(events), trains.name)
    if edges.ndim == 2:
        refuse_two_orders(times, given_edges, ("times", "edges"), trains.name)
    refuse_two_orders(times, average, ("times", "average"), trains.name)
    is_averaged = bool(average) if isinstance(average, bool | np.bool_ | None) else True
    groups = Groups(average, len(events), trains.name) if is_averaged else None
    dtype: np.dtype[Any] = np.dtype(float if groups else np.int32)
    if unobserved is not None:
        dtype = dtype_holding(dtype, unobserved, "unobserved", trains.name)
    shape = (len(trains), len(groups.sizes if groups else events), edges.shape[-1] - 1)
    check_fits(f"the counts of '{trains.name}'", shape, dtype)
    if unobserved is None:
        _refuse_timeless(events, edges, trains.name)
    mark = np.nan if unobserved is None else unobserved
    result = np.zeros(shape, dtype)
    if result.size and len(events):
        _count(trains, events, edges, groups, mark if groups else unobserved, result)
    elif groups:
        result[:] = mark
    return result[:, 0] if groups and groups.order is None else result


def _count(
    trains: SpikeTrains,
    events: Times,
    edges: Times,
    groups: Groups | None,
    mark: float | None,
    result: Array,
) -> None:
    """Fill ``result`` for one train after another. Without a ``mark``, all bins count."""
    observed = None if mark is None else trains.observed_intervals()
    batches = bins_in_batches(events, edges, groups.order if groups else None)
    faults: dict[int, str] = {}
    for unit, train, fault in trains.near(*covering_intervals(batches)):
        train = train.astype(float, copy=False)
        if fault:
            faults[unit], train = fault, np.sort(train[~np.isnan(train)])
        intervals = observed.of(unit) if observed else None
        if groups and mark is not None:
            groups.mean(train, batches, intervals, mark, result[unit])
            continue
        for batch, bins in batches:
            bins.count(train, result[unit, batch])
            if (unobserved := bins.unobserved(intervals)) is not None:
                result[unit, batch][unobserved] = mark
    if faults:
        warn_user(_describe_faults(trains, faults))


def _as_edges(edges: object, events: int, name: str) -> Times:
    """Return one vector of edges, or a row for each event, in which there may be NaN."""
    subject = f"edges for '{name}'"
    of_trials = "for one bin in each trial, write np.linspace(0, stops - starts, 2, axis=1)"
    listed: Any = edges[:] if isinstance(edges, Data) else edges
    listed = listed.to_numpy() if isinstance(listed, pd.Series) else listed
    has_cells = isinstance(listed, np.ndarray) and listed.dtype == object and listed.ndim == 1
    is_listed = has_cells or isinstance(listed, (list, tuple))
    if is_listed and any(hasattr(row, "__len__") for row in listed):
        if len({np.shape(row) for row in listed}) > 1:
            raise ValueError(
                f"the rows of {subject} differ in length; pad them with NaN, and pass "
                f"unobserved=np.nan; {of_trials}"
            )
        listed = list(listed)
    given = as_array(listed)
    if given.ndim != 2:
        seconds = as_seconds(given, "edges", name)
        if len(seconds) < 2 or not ascends(seconds):
            raise ValueError(f"{subject} must be two or more, ascending, and not NaN")
        return seconds
    if len(given) != events or given.shape[1] < 2:
        raise ValueError(
            f"{subject} must be one sequence, or a row of two or more for each of the {events} "
            f"events, not of shape {given.shape}; {of_trials}"
        )
    if given.dtype.kind != "f":
        given = as_seconds(given.ravel(), "edges", name).reshape(given.shape)
    for batch in batches_of(events, given):
        decreases = (given[batch] < np.fmax.accumulate(given[batch], axis=1)).any(axis=1)
        if decreases.any():
            raise ValueError(
                f"{subject} must ascend, but those of event {batch.start + decreases.argmax()} "
                "decrease, as for a trial that stops before it starts"
            )
    return given


def _refuse_timeless(events: Times, edges: Times, name: str) -> None:
    timeless, what = ~np.isfinite(events), f"times for '{name}' are NaN or infinite"
    if edges.ndim == 2 and not timeless.any():
        timeless, what = np.isnan(edges.max(axis=1)), f"rows of edges for '{name}' hold NaN"
    if timeless.any():
        raise ValueError(
            f"{timeless.sum()} of {len(events)} {what}, starting with event {timeless.argmax()}, "
            "and a count of 0 would pass for silence; leave them out, or pass unobserved=np.nan "
            "to mark their bins, or to average without them"
        )


def _describe_faults(trains: SpikeTrains, faults: dict[int, str]) -> str:
    rows = requested_indices(trains.rows)
    by_row = sorted({rows[unit]: fault for unit, fault in faults.items()}.items())
    named = [f"the times of row {row} of '{trains.name}' {fault}" for row, fault in by_row]
    if len(named) > NAMED_ROWS:
        named[NAMED_ROWS:] = [f"{len(named)} rows in all are out of order"]
    return "; ".join([*named, "each spike is counted where its time lies, and NaN nowhere"])
