"""Stand-ins for the methods of pynwb's own types that loop over elements."""

from typing import Any

import numpy as np
from hdmf.common import VectorData, VectorIndex
from pynwb.base import TimeSeriesReferenceVectorData

from fastnwb._storage.dataset import FastDataset
from fastnwb._tables.columns import Stock, is_fast, takes_picked
from fastnwb._tables.intervals import times_between
from fastnwb._tables.offsets import row_bounds
from fastnwb._tables.ragged import fast_length
from fastnwb._tables.row_keys import parse_rows


@takes_picked
def series_references_get(stock: Stock, column: Any, key: Any, **kwargs: Any) -> Any:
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


def get_unit_spike_times(stock: Stock, units: Any, *args: Any, **kwargs: Any) -> Any:
    call = _interval_call(*args, **kwargs)
    column = units.get("spike_times") if call else None
    length = fast_length(column) if isinstance(column, VectorIndex) else None
    if call and column is not None and length is not None:
        target = column.target
        if type(target) is VectorData and type(target.data) is FastDataset:
            row = parse_rows(call[0], length)
            assert isinstance(row, int)
            low, high = row_bounds(column, column.data, row)
            shape = target.data.shape
            if len(shape) == 1 and 0 <= low <= high <= shape[0]:
                return times_between(target.data, low, high, *call[1])
    return stock(units, *args, **kwargs)


def _interval_call(
    index: Any = None, in_interval: Any = None, *others: Any, **unknown: Any
) -> tuple[Any, Any] | None:
    """The arguments, if they are one unit and one interval. pynwb checks all others."""
    if others or unknown or not isinstance(index, (int, np.integer)):
        return None
    if type(in_interval) not in (tuple, list) or len(in_interval) != 2:
        return None
    numbers = all(isinstance(time, (int, float, np.number)) for time in in_interval)
    return (index, in_interval) if numbers else None
