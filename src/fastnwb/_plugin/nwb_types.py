"""Patches for the methods of pynwb's own types that loop over elements in Python."""

from contextlib import suppress
from typing import Any

import numpy as np
from hdmf.common.table import VectorData, VectorIndex
from pynwb.base import TimeSeriesReferenceVectorData
from pynwb.misc import Units

from fastnwb._arrays.protocols import reader_of
from fastnwb._selection.axes import Array
from fastnwb._selection.keys import normalize_index
from fastnwb._tables.columns import is_fast, takes_axis_key
from fastnwb._tables.offsets import bounds_and_damage, offsets_reader, row_bounds
from fastnwb._tables.originals import ColumnGet, DocvalMethod
from fastnwb._tables.row_keys import axis_of_rows, parse_rows
from fastnwb._tables.tables import is_fast_table
from fastnwb._tables.time_search import times_between


@takes_axis_key
def series_references_get(
    original: ColumnGet[TimeSeriesReferenceVectorData],
    column: TimeSeriesReferenceVectorData,
    /,
    key: object,
    **kwargs: Any,
) -> Any:
    """Read several references to stretches of a series, as a list of pynwb's named tuples."""
    if isinstance(key, (int, np.integer)) or not is_fast(column.data):
        return original(column, key, **kwargs)
    values = super(TimeSeriesReferenceVectorData, column).get(key)
    if not isinstance(values, np.ndarray) or values.ndim != 1 or len(values.dtype) != 3:
        return original(column, key, **kwargs)
    starts, counts, series = (values[name] for name in values.dtype.names or ())
    references = list(map(column.TIME_SERIES_REFERENCE_TUPLE, starts, counts, series))
    # A negative start or count marks a missing reference.
    for row in ((starts < 0) | (counts < 0)).nonzero()[0].tolist():
        references[row] = column.TIME_SERIES_REFERENCE_NONE_TYPE
    return references


def units_get_unit_spike_times(
    original: DocvalMethod[Units, Array | list[Array]], units: Units, *args: Any, **kwargs: Any
) -> Array | list[Array]:
    """Search the trains for an interval in a few reads, and take an array of units as a list."""
    index, interval = _parse_arguments(*args, **kwargs)
    column = None if index is None else units.get("spike_times")
    if not isinstance(column, VectorIndex):
        return original(units, *args, **kwargs)
    if isinstance(index, np.ndarray) and index.ndim == 1 and is_fast_table(units):
        if interval is not None:
            rows = np.asarray(parse_rows(index, len(column))).tolist()
            return units_get_unit_spike_times(original, units, rows, interval)
        # Stock makes one array of the trains, and fails if their lengths differ.
        trains = column[index]
        with suppress(ValueError):
            return np.asarray(trains)
        return trains
    found = None if interval is None else _spikes_between(column, index, *interval)
    return original(units, *args, **kwargs) if found is None else found


def _spikes_between(
    column: VectorIndex, index: object, start: float, stop: float
) -> Array | list[Array] | None:
    """Return the spikes of one unit, or of a plain list of units.

    Return None to leave the call to stock: for any other key, or an unusual or damaged column.
    """
    offsets = offsets_reader(column)
    times = reader_of(column.target.data) if type(column.target) is VectorData else None
    if offsets is None or times is None or len(times.shape) != 1:
        return None
    length = offsets.shape[0]
    if isinstance(index, (int, np.integer)):
        low, high = row_bounds(column, offsets.read, normalize_index(int(index), length))
        if not 0 <= low <= high <= times.shape[0]:
            return None
        return times_between(column.target.data, [(low, high)], start, stop)[0]
    if not (type(index) is list or type(index) is tuple) or not index:
        return None
    if not all(type(row) is int or isinstance(row, np.integer) for row in index):
        return None
    rows = axis_of_rows(parse_rows(index, length), length)
    firsts, counts, is_damaged = bounds_and_damage(column, offsets.read, rows)
    spans = list(zip(firsts.tolist(), (firsts + counts).tolist(), strict=True))
    return None if is_damaged else times_between(column.target.data, spans, start, stop)


def _parse_arguments(
    index: object = None, in_interval: Any = None, *others: object, **unknown: object
) -> tuple[object, tuple[float, float] | None]:
    """Return the units and any interval. The units are None if pynwb must check the call."""
    if others or unknown:
        return None, None
    if in_interval is None:
        return index, None
    is_pair = type(in_interval) in (tuple, list) and len(in_interval) == 2
    if is_pair and all(isinstance(time, (int, float, np.number)) for time in in_interval):
        return index, in_interval
    return None, None
