"""Read the spikes of many units in many intervals: `read_spikes`."""

from itertools import pairwise

import numpy as np

from fastnwb._analysis.inputs import PositionKey, Seconds, as_intervals
from fastnwb._analysis.spike_trains import SpikeTrains
from fastnwb._analysis.train_inputs import UnitsLike
from fastnwb._common.settings import settings
from fastnwb._engine.arrays.memory import check_bytes_fit, fits_in_memory
from fastnwb._engine.selection.axes import Array, Indices, expand_runs, offsets_of
from fastnwb._engine.times.order import in_stored_order
from fastnwb._engine.times.search import Times, spans_of
from fastnwb._engine.times.trains import Spikes

# The memory that an array takes without its values, together with its place in a list.
ARRAY_BYTES = 120


def read_spikes(
    units: UnitsLike, starts: Seconds, stops: Seconds, *, rows: PositionKey | None = None
) -> list[list[Array]]:
    """Read the spike times of each unit in each interval.

    Parameters
    ----------
    units : pynwb.misc.Units, pandas.DataFrame, list of trains, or object with timestamps
        A table or a frame with a ragged ``spike_times`` column. Or a train of times for each unit,
        in a list, a column or the rows of an array. Or one train, such as licks: any object with
        ``timestamps``, or a table or a frame with a ``timestamp`` column. That counts as one unit,
        and a list may hold several. Each may be in memory, or in a file that stock pynwb opened.
    starts, stops : list, array or pandas column of float
        When each interval starts and stops, in seconds. Both ends are included.
    rows : int, slice, sequence, array or pandas.DataFrame, optional
        The positions (not the ids) of the units, in the order wanted, or a mask. A frame means the
        units with its ids, in its order. All units by default.

    Returns
    -------
    list of list of numpy.ndarray
        A list for each unit, with an array of spike times for each interval.

    Raises
    ------
    TypeError
        If ``units`` has no trains, as for a flat list of numbers or a series with only a rate, or
        if a start or a stop is not a number.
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
    Each array equals ``train[(train >= start) & (train <= stop)]``, whether the train is sorted or
    not. So an interval with a NaN for an end, such as a missed trial, has no spikes.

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
    intervals = _Intervals(*as_intervals(starts, stops, trains.name))
    arrays = len(trains) * len(intervals.starts)
    check_bytes_fit(f"'{trains.name}'", f"{arrays} arrays", arrays * ARRAY_BYTES)
    # The spikes are counted first only if the most that there could be do not fit.
    if not fits_in_memory(intervals.most_overlapping() * trains.nbytes + arrays * ARRAY_BYTES):
        count, nbytes = 0, arrays * ARRAY_BYTES
        for spikes in trains.near(intervals.starts, intervals.stops):
            own = int(intervals.locate(spikes)[1].sum())
            count, nbytes = count + own, nbytes + own * spikes.times.itemsize
        check_bytes_fit(f"'{trains.name}'", f"{count} spikes", nbytes)
    near = trains.near(intervals.starts, intervals.stops)
    found = {spikes.train: intervals.cut(spikes) for spikes in near}
    return [found[unit] for unit in range(len(found))]


class _Intervals:
    """The intervals of one call."""

    def __init__(self, starts: Times, stops: Times) -> None:
        # One that is reversed or lacks an end becomes one that no time can lie in.
        is_valid = starts <= stops
        self.starts = np.where(is_valid, starts, np.inf)
        self.stops = np.where(is_valid, stops, -np.inf)

    def most_overlapping(self) -> int:
        """Return the most intervals that one spike can lie in."""
        valid = self.starts <= self.stops
        ended = np.sort(self.stops[valid]).searchsorted(np.sort(self.starts[valid]))
        return int((np.arange(1, len(ended) + 1) - ended).max(initial=0))

    def locate(self, spikes: Spikes) -> tuple[Indices, Indices]:
        """Return the rank of the first spike in each interval, and how many spikes it has."""
        times = np.sort(spikes.times) if spikes.fault else spikes.times
        firsts = times.searchsorted(self.starts, "left")
        return firsts, np.maximum(times.searchsorted(self.stops, "right") - firsts, 0)

    def cut(self, spikes: Spikes) -> list[Array]:
        """Return the spikes in each interval, as views of a new array that holds no others."""
        times = spikes.times
        firsts, counts = self.locate(spikes)
        offsets = offsets_of(counts).tolist()
        if spikes.fault:
            kept = times[in_stored_order(times.argsort(), firsts, counts)]
        elif offsets[-1] > settings.costs.long_run_rows * len(counts):
            runs = [times[low:high] for low, high in spans_of(firsts, counts)]
            kept = np.concatenate(runs, dtype=times.dtype)
        else:
            kept = times[expand_runs(firsts, counts)]
        return [kept[start:stop] for start, stop in pairwise(offsets)]
