"""Read the samples of a series from one time to another: `read_between`."""

from itertools import pairwise
from typing import TypeAlias, cast, overload

import numpy as np
from pynwb import TimeSeries

from fastnwb._analysis.broken_clocks import BrokenClock
from fastnwb._analysis.clocks import RateClock, TimestampClock
from fastnwb._analysis.inputs import PositionKey, Seconds, as_intervals
from fastnwb._analysis.series import SeriesLike, SeriesReader, clock_of
from fastnwb._analysis.spikes import read_spikes
from fastnwb._analysis.train_inputs import HasTimestamps, Table, events_in
from fastnwb._common.user_warnings import warn_user
from fastnwb._engine.arrays.memory import check_bytes_fit
from fastnwb._engine.selection.axes import Array, Indices, from_indices, from_runs, offsets_of
from fastnwb._engine.times.order import in_stored_order
from fastnwb._engine.times.search import Times

# A series, or events that have times and no values.
Timed: TypeAlias = SeriesLike | HasTimestamps | Table


@overload
def read_between(
    series: Timed, start: float, stop: float, *, channels: PositionKey | None = None,
    in_units: bool = False,
) -> tuple[Array, Array]: ...  # fmt: skip
@overload
def read_between(
    series: Timed, start: Seconds, stop: Seconds, *, channels: PositionKey | None = None,
    in_units: bool = False,
) -> tuple[list[Array], list[Array]]: ...  # fmt: skip
def read_between(
    series: Timed,
    start: float | Seconds,
    stop: float | Seconds,
    *,
    channels: PositionKey | None = None,
    in_units: bool = False,
) -> tuple[Array, Array] | tuple[list[Array], list[Array]]:
    """Read the samples with ``start <= time <= stop`` and their times, for one range or many.

    Parameters
    ----------
    series : pynwb.TimeSeries, or events
        A series with a rate, or with timestamps of any spacing. It may be in memory, or in a file
        that stock pynwb opened. Or events, whose values are their times: an object with
        ``timestamps`` and no ``data``, or a table or a frame with a ``timestamp`` column.
    start, stop : float, or list, array or pandas column of float
        When the range starts and stops, or when each range does, in seconds. Both ends are
        included. For an open end, pass ``-np.inf`` or ``np.inf``.
    channels : int, slice, sequence, array or pandas.DataFrame, optional
        The positions on the second axis of the data, or a mask. An integer drops that axis. A frame
        of electrodes or ROIs means the channels with its ids, in its order. All by default.
    in_units : bool, default False
        Apply conversion, channel conversion and offset, as ``get_data_in_units`` does.

    Returns
    -------
    values : numpy.ndarray or list of numpy.ndarray
        The samples. Sequences of starts and stops give a list, with an array for each range.
    times : numpy.ndarray or list of numpy.ndarray
        The time of each sample, in the same form.

    Raises
    ------
    ValueError
        If starts and stops differ in length, or if ``channels`` is a pandas key that tables refuse
        (see :doc:`/usage`). Also if the series does not tell the time of each row of its data, as
        when it is transposed or its frames are in external files (see :doc:`/reading-by-time`).
    TypeError
        If a start or a stop is not a number, or events are given ``channels`` or ``in_units``.
    IndexError
        If a channel is out of range.
    MemoryError
        If the result cannot fit in memory.

    Warns
    -----
    UserWarning
        If the timestamps decrease or are not all finite. It gives the first index at which they do.

    See Also
    --------
    read_windows : For windows of one length, in one array.

    Notes
    -----
    A range without samples, or with a NaN for an end, gives empty arrays. All ranges come from one
    read of the data. Times are compared as float64. A value that was set before ``start`` and still
    holds is not among the samples; `read_windows` gives it.

    If the timestamps are out of order, a range has the samples that comparing every time gives, in
    the order in which they are stored. See :doc:`/reading-by-time`.

    Examples
    --------
    >>> import fastnwb
    >>> io = fastnwb.FastNWBHDF5IO("session.nwb")
    >>> lfp = io.read().acquisition["lfp"]
    >>> values, times = fastnwb.read_between(lfp, 5.0, 5.002, channels=[0, 15])
    >>> values.shape, times.tolist()
    ((3, 2), [5.0, 5.001, 5.002])
    >>> values, times = fastnwb.read_between(lfp, [5.0, 9.0], [5.5, 11.0], channels=0)
    >>> [len(samples) for samples in values]
    [501, 2001]
    >>> io.close()
    """
    # A series without data has lost it, or keeps it elsewhere, which its reader will say.
    has_values = isinstance(series, TimeSeries) or getattr(series, "data", None) is not None
    events = events_in(series) if isinstance(series, Table) or not has_values else None
    if not (events or hasattr(series, "timestamps")):
        raise TypeError(
            f"expected a TimeSeries or events with timestamps, not {type(series).__name__}; "
            "read_spikes takes a table of units, or a list of trains such as [times]"
        )
    if not events:
        reader = SeriesReader(cast(SeriesLike, series), channels, in_units)
    name = events.name if events else reader.series.name
    if start is None or stop is None:
        raise TypeError(
            f"start and stop for '{name}' must be seconds; open ends are -np.inf and np.inf"
        )
    single = np.ndim(start) == np.ndim(stop) == 0  # type: ignore[arg-type]
    starts, stops = as_intervals([start] if single else start, [stop] if single else stop, name)
    if events:
        if channels is not None or in_units:
            raise TypeError(f"'{name}' has only times, so leave out channels and in_units")
        (found,) = read_spikes([series], starts, stops)
        copies = [each.copy() for each in found]
        return (copies[0], found[0]) if single else (copies, found)
    clock = clock_of(reader, 2 * len(starts))
    if isinstance(clock, BrokenClock):
        rows, times, counts = _compare_each_time(reader, clock, starts, stops)
        values = reader.take(from_indices(rows))
    else:
        firsts, counts = _search(clock, starts, stops)
        _check_result_fits(reader, counts, 8)  # each sample has a time
        times, values = clock.times(firsts, counts), reader.take(from_runs(firsts, counts))
    if single:
        return values, times
    cuts = [slice(*span) for span in pairwise(offsets_of(counts).tolist())]
    return [values[cut] for cut in cuts], [times[cut] for cut in cuts]


def samples_between(series: SeriesLike, start: float, stop: float) -> range | Indices:
    """The rows of the samples that `read_between` gives, without reading them."""
    reader = SeriesReader(series, None, in_units=False)
    starts, stops = as_intervals([start], [stop], series.name)
    clock = clock_of(reader, 2)
    if isinstance(clock, BrokenClock):
        return _compare_each_time(reader, clock, starts, stops)[0]
    (first,), (count,) = _search(clock, starts, stops)
    return range(first, first + count)


def _search(
    clock: RateClock | TimestampClock, starts: Times, stops: Times
) -> tuple[Indices, Indices]:
    """The first row of each range and the number of its rows, among times that ascend."""
    valid = starts <= stops
    # What is not after the stop is before the next float, so one search finds both ends.
    limits = np.concatenate([starts[valid], np.nextafter(stops[valid], np.inf)])
    bounds = np.zeros((2, len(starts)), np.int64)
    bounds[:, valid] = clock.count_before(limits).reshape(2, -1)
    return bounds[0], np.maximum(bounds[1] - bounds[0], 0)


def _compare_each_time(
    reader: SeriesReader, clock: BrokenClock, starts: Times, stops: Times
) -> tuple[Indices, Array, Indices]:
    """Find ranges among timestamps that are out of order, and warn of that.

    Returns the rows and the times of all the ranges, end to end, and how many each range has.
    """
    outcome = "a range gets every sample whose time lies in it, in the stored order"
    warn_user(f"{clock.fault}; {outcome}")
    # The empty arrays give the dtypes, even if no segment is near a range.
    empty = np.empty(0, np.int64), np.empty(0, clock.search.times.dtype)
    found = zip(empty, *clock.disorder.within(clock.search, starts, stops), strict=True)
    rows, times = (np.concatenate(arrays, dtype=arrays[0].dtype) for arrays in found)
    if len(starts) == 1:
        return rows, times, np.array([len(rows)])
    order = times.argsort(kind="stable")
    ascending = times[order].astype(float, copy=False)
    firsts = ascending.searchsorted(starts)
    counts = np.where(starts <= stops, ascending.searchsorted(stops, "right") - firsts, 0)
    _check_result_fits(reader, counts, 24)  # each sample has a time and two indices
    positions = in_stored_order(order, firsts, counts)
    return rows[positions], times[positions], counts


def _check_result_fits(reader: SeriesReader, counts: Indices, extra_sample_bytes: int) -> None:
    empty = reader.empty()
    total = sum(counts.tolist())
    sample_bytes = int(np.prod(empty.shape[1:])) * empty.itemsize + extra_sample_bytes
    check_bytes_fit(f"'{reader.series.name}'", f"{total} samples", total * sample_bytes)
