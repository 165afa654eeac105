"""Stand-ins for the methods of pynwb's own types that loop over elements."""

from contextlib import suppress
from typing import Any

import numpy as np
from hdmf.common import VectorData, VectorIndex
from pynwb.base import TimeSeriesReferenceVectorData
from pynwb.misc import Units

from fastnwb._arrays.protocols import ArrayReader, Values, reader_of
from fastnwb._selection.keys import normalize_index
from fastnwb._tables.columns import Stock, is_fast, takes_axis_key
from fastnwb._tables.offsets import bounds_and_damage, offsets_reader, row_bounds
from fastnwb._tables.row_keys import axis_of_rows, parse_rows
from fastnwb._tables.tables import is_fast_table
from fastnwb._tables.time_search import Span, times_between


@takes_axis_key
def series_references_get(
    stock: Stock, column: TimeSeriesReferenceVectorData, key: object, **kwargs: Any
) -> Values:
    if isinstance(key, (int, np.integer)) or not is_fast(column.data):
        return stock(column, key, **kwargs)
    values = super(TimeSeriesReferenceVectorData, column).get(key)
    if not isinstance(values, np.ndarray) or values.ndim != 1 or len(values.dtype) != 3:
        return stock(column, key, **kwargs)
    starts, counts, series = (values[name] for name in values.dtype.names or ())
    references = list(map(column.TIME_SERIES_REFERENCE_TUPLE, starts, counts, series))
    for row in ((starts < 0) | (counts < 0)).nonzero()[0].tolist():
        references[row] = column.TIME_SERIES_REFERENCE_NONE_TYPE
    return references


def get_unit_spike_times(stock: Stock, units: Units, *args: Any, **kwargs: Any) -> Values:
    index, interval = _arguments(*args, **kwargs)
    column = None if index is None else units.get("spike_times")
    if not isinstance(column, VectorIndex):
        return stock(units, *args, **kwargs)
    if isinstance(index, np.ndarray) and index.ndim == 1 and is_fast_table(units):
        if interval is not None:
            rows = np.asarray(parse_rows(index, len(column))).tolist()
            return get_unit_spike_times(stock, units, rows, interval)
        # Stock makes one array of the trains, and fails if their lengths differ.
        trains = column[index]
        with suppress(ValueError):
            return np.asarray(trains)
        return trains
    offsets = offsets_reader(column)
    times = reader_of(column.target.data) if type(column.target) is VectorData else None
    if offsets and times and interval is not None and len(shape := times.shape) == 1:
        if isinstance(index, (int, np.integer)):
            low, high = row_bounds(
                column, offsets.read, normalize_index(int(index), offsets.shape[0])
            )
            if 0 <= low <= high <= shape[0]:
                return times_between(column.target.data, [(low, high)], *interval)[0]
        elif spans := _spans(column, offsets, index):
            return times_between(column.target.data, spans, *interval)
    return stock(units, *args, **kwargs)


def _spans(column: VectorIndex, offsets: ArrayReader, index: object) -> list[Span] | None:
    """Where the trains of a plain list of units are. Stock takes any other unit by unit."""
    if not (type(index) is list or type(index) is tuple) or not index:
        return None
    if not all(type(row) is int or isinstance(row, np.integer) for row in index):
        return None
    length = offsets.shape[0]
    rows = axis_of_rows(parse_rows(index, length), length)
    firsts, counts, damaged = bounds_and_damage(column, offsets.read, rows)
    return None if damaged else list(zip(firsts.tolist(), (firsts + counts).tolist(), strict=True))


def _arguments(
    index: object = None, in_interval: Any = None, *others: object, **unknown: object
) -> tuple[object, tuple[float, float] | None]:
    """The unit and the interval, if any. No unit if the call is for pynwb to check."""
    if others or unknown:
        return None, None
    if in_interval is None:
        return index, None
    if type(in_interval) not in (tuple, list) or len(in_interval) != 2:
        return None, None
    numbers = all(isinstance(time, (int, float, np.number)) for time in in_interval)
    return (index, in_interval) if numbers else (None, None)
