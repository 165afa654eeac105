"""Patches for the methods of pynwb's own types that loop over elements in Python."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from hdmf.common.table import VectorData, VectorIndex
from pynwb.base import TimeSeriesReferenceVectorData
from pynwb.misc import Units

from fastnwb._engine.arrays.protocols import reader_of
from fastnwb._engine.selection.axes import Array, axis_of_rows
from fastnwb._engine.selection.keys import normalize_index
from fastnwb._engine.times.search import Span, spans_of
from fastnwb._engine.times.trains import compare_each, spikes_between
from fastnwb._patching.originals import ColumnGet, DocvalMethod
from fastnwb._tables.columns import is_fast, takes_axis_key
from fastnwb._tables.offsets import bounds, offsets_reader, row_bounds
from fastnwb._tables.row_keys import parse_rows
from fastnwb._tables.tables import is_fast_table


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
    """Find the spikes in an interval in a few reads, and take an array of units as a list.

    Stock bisects a train even if it is unsorted, and then gives other spikes than the interval's.
    """
    index, interval = _parse_arguments(*args, **kwargs)
    column = None if index is None else units.get("spike_times")
    if not isinstance(column, VectorIndex):
        return original(units, *args, **kwargs)
    if (
        isinstance(index, (list, tuple))
        and is_fast_table(units)
        and _has_only_zeros_and_ones(index)
    ):
        # Stock would take a mask, or flags, for the units 0 and 1.
        rows = np.asarray(parse_rows(index, len(column))).tolist()
        return [units.get_unit_spike_times(row, interval) for row in rows]
    if isinstance(index, np.ndarray) and index.ndim == 1 and is_fast_table(units):
        if interval is not None:
            rows = np.asarray(parse_rows(index, len(column))).tolist()
            return units_get_unit_spike_times(original, units, rows, interval)
        # Stock makes one array of the trains, and fails if their lengths differ.
        trains = column[index]
        with suppress(ValueError):
            return np.asarray(trains)
        return trains
    times = column.target.data
    if interval is None and type(index) is int and is_fast(times):
        return np.asarray(column[index])  # as in stock, less docval's checks
    if interval is None or (reader := reader_of(times)) is None:
        return original(units, *args, **kwargs)
    start, stop = (_as_compared(time, reader.dtype) for time in interval)
    is_one = isinstance(index, (int, np.integer))
    if spans := _spans_of_trains(column, index):
        trains = spikes_between(times, spans, start, stop)
        return trains[0] if is_one else trains
    if is_one:
        train = np.asarray(original(units, index))
        return compare_each(train.ravel(), start, stop).reshape(-1, *train.shape[1:])
    # Stock calls this method again for each unit of a list.
    return original(units, *args, **kwargs)


def _has_only_zeros_and_ones(index: Sequence[object]) -> bool:
    return all(isinstance(row, (int, np.integer, np.bool_)) and row in (0, 1) for row in index)


def _spans_of_trains(column: VectorIndex, index: object) -> list[Span]:
    """Return where the spikes of one unit are, or those of a plain list of units.

    There are no spans for any other key, or for an unusual column.
    """
    offsets, times = offsets_reader(column), reader_of(column.target.data)
    if not (offsets and times and type(column.target) is VectorData and len(times.shape) == 1):
        return []
    length = offsets.shape[0]
    if isinstance(index, (int, np.integer)):
        return [row_bounds(column, offsets.read, normalize_index(int(index), length))]
    if not (type(index) is list or type(index) is tuple) or not index:
        return []
    if not all(type(row) is int or isinstance(row, np.integer) for row in index):
        return []
    rows = axis_of_rows(parse_rows(index, length), length)
    return spans_of(*bounds(column, offsets.read, rows))


def _as_compared(time: float, dtype: np.dtype[Any]) -> float:
    """Return a time as stock compares it with a spike. NumPy 2 rounds a plain float to float32."""
    if dtype.kind != "f" or dtype.itemsize >= 8:
        return float(time)
    with np.errstate(over="ignore"):
        return float(dtype.type(0) + time)


def _parse_arguments(
    index: object = None, in_interval: Any = None, *others: object, **unknown: object
) -> tuple[object, tuple[float, float] | None]:
    """Return the units and any interval. The units are None if pynwb must check the call."""
    if others or unknown:
        return None, None
    if in_interval is None:
        return index, None
    is_pair = isinstance(in_interval, (tuple, list)) and len(in_interval) == 2
    if is_pair and all(map(_is_number, in_interval)):
        return index, in_interval
    return None, None


def _is_number(time: object) -> bool:
    is_scalar_array = isinstance(time, np.ndarray) and not time.ndim and time.dtype.kind in "iuf"
    return is_scalar_array or isinstance(time, (int, float, np.number))
