"""Read the spikes of many units in many intervals: `read_spikes`.

The *train* of a unit is its spike times. A long train is searched in storage for the ends of the
intervals, and a short one is loaded whole and searched in memory.
"""

from itertools import compress, islice, pairwise
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable, VectorIndex

from fastnwb._analysis.frame_cells import FRAME_NAME, join_cells, refuse_misleading_for_frame
from fastnwb._analysis.inputs import PositionKey, Seconds, as_indexable, as_intervals
from fastnwb._analysis.ragged import Ragged, level_bounds, select_rows, take_ragged
from fastnwb._arrays.memory import check_bytes_fit, fits_in_memory
from fastnwb._selection.axes import Array, Indices, expand_runs, offsets_of
from fastnwb._settings import settings
from fastnwb._tables.row_keys import refuse_misleading
from fastnwb._tables.time_search import TimeSearch, ascends, bisect_train, spans_of

# The memory that an array takes without its values, together with its entry in a list.
ARRAY_BYTES = 120

# The units of `read_spikes` and `bin_spikes`.
UnitsTable: TypeAlias = DynamicTable | pd.DataFrame


class SpikeTrains:
    """Where the spike times of the selected units are stored. Making it reads no spike."""

    def __init__(self, units: UnitsTable, rows: PositionKey | None) -> None:
        self._units = units
        self.table_name = (
            FRAME_NAME if isinstance(units, pd.DataFrame) else getattr(units, "name", "")
        )
        self.name = f"{self.table_name}/spike_times"
        column = _ragged_column(units, "spike_times")
        if column is None:
            kind = type(units).__name__
            raise TypeError(f"expected a table with a ragged 'spike_times' column, not this {kind}")
        if isinstance(column, VectorIndex):
            refuse_misleading(rows, cast(DynamicTable, units))
            self.rows = select_rows(rows, len(column))
            starts, counts = level_bounds(column, self.rows)
            times = as_indexable(column.target.data, column.target.name)
        else:
            refuse_misleading_for_frame(rows, column.index)
            self.rows = select_rows(rows, len(column))
            ragged = join_cells(column, self.rows, ())
            starts, counts = ragged.offsets[0][:-1], np.diff(ragged.offsets[0])
            times = ragged.values
        # Where each train is among the spike times that ``search`` reads.
        self.spans = spans_of(starts, counts)
        self.search = TimeSearch(times)

    def observed_intervals(self) -> Ragged | None:
        """Read the ``obs_intervals`` of the selected units. None if there is no such column."""
        column = _ragged_column(self._units, "obs_intervals")
        if isinstance(column, VectorIndex):
            return take_ragged(column, self.rows)
        return None if column is None else join_cells(column, self.rows, (2,))


def _ragged_column(units: UnitsTable, name: str) -> "VectorIndex | pd.Series[Any] | None":
    """The ragged column of a table, or the column of a frame, if it has one of that name."""
    if isinstance(units, pd.DataFrame):
        column = units.get(name)
        return column if isinstance(column, pd.Series) else None
    column = units.get(name) if hasattr(units, "colnames") else None
    return column if isinstance(column, VectorIndex) else None


def read_spikes(
    units: UnitsTable, starts: Seconds, stops: Seconds, *, rows: PositionKey | None = None
) -> list[list[Array]]:
    """Read the spike times of each unit in each interval.

    Parameters
    ----------
    units : pynwb.misc.Units or pandas.DataFrame
        A table with a ragged ``spike_times`` column. It may be in memory, or in a file that stock
        pynwb opened. Or a frame with such a column, as `read_table` and ``to_dataframe()`` give.
    starts, stops : list, array or pandas column of float
        When each interval starts and stops, in seconds. Both ends are included.
    rows : int, slice, range, sequence, array, pandas.Series or pandas.Index, optional
        The positions (not the ids) of the units, in the order wanted, or a mask. All units by
        default.

    Returns
    -------
    list of list of numpy.ndarray
        A list for each unit, with an array of spike times for each interval.

    Raises
    ------
    TypeError
        If the table has no ragged ``spike_times`` column, or a start or a stop is not a number.
    ValueError
        If starts and stops differ in length, if a selected row of a frame has no spike times, or
        if ``rows`` is a pandas key that tables refuse (see :doc:`/usage`).
    IndexError
        If a row is out of range.
    MemoryError
        If the result cannot fit in memory.

    See Also
    --------
    bin_spikes : For counts of spikes around events.

    Notes
    -----
    Each array equals ``units.get_unit_spike_times(row, in_interval=(start, stop))``. But an
    interval with a NaN for an end, such as a missed trial, has no spikes.

    The order of a train is not checked. An unsorted train gives what stock's bisection gives, which
    may miss spikes. See :doc:`/reading-by-time`.

    Starts and stops count as ``np.float64``, in whatever container they come. Given Python floats,
    stock's method under NumPy 2 would compare float32 spike times in float32.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     units = io.read().units
    ...     spikes = fastnwb.read_spikes(units, [5.0, 9.0, 12.0], [6.0, 9.5, 13.0], rows=[7, 2])
    >>> len(spikes), len(spikes[0])
    (2, 3)
    >>> all(9.0 <= time <= 9.5 for time in spikes[0][1])  # row 7, in the second interval
    True
    """
    trains = SpikeTrains(units, rows)
    search = trains.search
    intervals = _Intervals(starts, stops, trains.name)
    arrays = len(trains.spans) * len(intervals.has_ends)
    check_bytes_fit(f"'{trains.name}'", f"{arrays} arrays", arrays * ARRAY_BYTES)

    is_long = search.worth_searching(trains.spans, len(intervals.pairs))
    found = search.between(list(compress(trains.spans, is_long)), intervals.pairs)
    short = list(compress(trains.spans, [not long for long in is_long]))

    # The spikes of the short trains are counted only if the most that there could be do not fit.
    itemsize = search.times.dtype.itemsize
    spikes = sum(high - low for low, high in found)
    most = spikes + intervals.most_overlapping() * sum(high - low for low, high in short)
    if not fits_in_memory(most * itemsize + arrays * ARRAY_BYTES):
        spikes += sum(int(intervals.locate(train)[1].sum()) for train in search.load(short))
        nbytes = spikes * itemsize + arrays * ARRAY_BYTES
        check_bytes_fit(f"'{trains.name}'", f"{spikes} spikes", nbytes)

    found_spikes, short_trains = search.load(found), search.load(short)
    result = []
    for long in is_long:
        if long:
            own = [run.copy() for run in islice(found_spikes, len(intervals.pairs))]
        else:
            own = intervals.cut(next(short_trains))
        result.append(intervals.pad(own, search.times.dtype))
    return result


class _Intervals:
    """The intervals of one call. Those with a NaN for an end are left out until `pad`."""

    def __init__(self, starts: Seconds, stops: Seconds, name: str) -> None:
        firsts, lasts = as_intervals(starts, stops, name)
        self.has_ends = ~(np.isnan(firsts) | np.isnan(lasts))
        self.starts, self.stops = firsts[self.has_ends], lasts[self.has_ends]
        # These are NumPy's scalars, as it would compare a Python float in the spikes' precision.
        self.pairs = list(zip(self.starts, self.stops, strict=True))

    def most_overlapping(self) -> int:
        """Return the most intervals that one spike can lie in."""
        valid = self.starts <= self.stops
        ended = np.sort(self.stops[valid]).searchsorted(np.sort(self.starts[valid]))
        return int((np.arange(1, len(ended) + 1) - ended).max(initial=0))

    def locate(self, train: Array) -> tuple[Indices, Indices]:
        """Return the index of the first spike in each interval, and how many spikes it has."""
        if len(self.pairs) > 1 and ascends(train):
            firsts = train.searchsorted(self.starts, "left")
            return firsts, np.maximum(train.searchsorted(self.stops, "right") - firsts, 0)
        # Only the very comparisons that pynwb makes are sure to give its result.
        spans = np.array([bisect_train(train, *pair) for pair in self.pairs], np.int64)
        firsts, ends = spans.reshape(-1, 2).T
        return firsts, ends - firsts

    def cut(self, train: Array) -> list[Array]:
        """Return the spikes in each interval, as views of a new array that holds no others."""
        firsts, counts = self.locate(train)
        offsets = offsets_of(counts).tolist()
        if offsets[-1] > settings.costs.long_run_rows * len(counts):
            runs = [train[low:high] for low, high in spans_of(firsts, counts)]
            kept = np.concatenate(runs, dtype=train.dtype)
        else:
            kept = train[expand_runs(firsts, counts)]
        return [kept[start:stop] for start, stop in pairwise(offsets)]

    def pad(self, spikes: list[Array], dtype: np.dtype[np.generic]) -> list[Array]:
        """Put in an empty array for each interval that lacks an end."""
        if len(spikes) == len(self.has_ends):
            return spikes
        rest = iter(spikes)
        return [next(rest) if kept else np.empty(0, dtype) for kept in self.has_ends.tolist()]
