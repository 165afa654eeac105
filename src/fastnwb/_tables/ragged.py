"""Ragged columns: one read for each level, of only the rows asked for."""

from typing import Any

import numpy as np
import pandas as pd
from hdmf.common import DynamicTableRegion

from fastnwb._planning.axes import Axis, Indices, Stride, from_indices, from_runs, offsets_of
from fastnwb._planning.keys import Picked
from fastnwb._storage.dataset import FastDataset
from fastnwb._tables import frames
from fastnwb._tables.columns import Stock, has_known_get, key_for, takes_picked
from fastnwb._tables.offsets import bounds, levels_of, row_bounds
from fastnwb._tables.regions import first_target_row
from fastnwb._tables.row_keys import Rows, parse_rows


def fast_length(index: Any) -> int | None:
    """The number of rows, if the offsets are integers in a file that fastnwb opened."""
    data = index.data
    if type(data) is not FastDataset:
        return None
    stored = data._fastnwb_reader.stored
    stored.check_open()
    shape = stored.shape
    return shape[0] if len(shape) == 1 and stored.dtype.kind in "iu" else None


def axis_of_rows(rows: Rows, length: int) -> Axis:
    if isinstance(rows, int):
        return Stride(rows, 1)
    if isinstance(rows, slice):
        start, stop, step = rows.indices(length)
        if step > 0:
            return Stride(start, len(range(start, stop, step)), step)
        rows = np.arange(start, stop, step)
    return from_indices(rows)


@takes_picked
def get(stock: Stock, column: Any, arg: Any, **kwargs: Any) -> Any:
    length = fast_length(column)
    if length is None:
        return stock(column, arg.indices() if type(arg) is Picked else arg, **kwargs)
    target = column.target
    if type(arg) is Picked:
        axis = arg.axis
    else:
        # Stock takes a mask of any length here, as long as its true rows exist.
        rows = parse_rows(arg, length, any_mask_length=True)
        if type(rows) is int:
            return target.get(slice(*row_bounds(column, column.data, rows)), **kwargs)
        axis = axis_of_rows(rows, length)
    if not axis.count:
        return []
    levels_of(column)
    starts, lengths = bounds(column, column.data, axis)
    elements = from_runs(starts, lengths)
    if not elements.count:
        return _split(_without_elements(target, kwargs), lengths)
    if has_known_get(target):
        return _split(target.get(key_for(target, elements), **kwargs), lengths)
    return _through_own_get(target, elements, starts, lengths, kwargs)


def _through_own_get(
    target: Any, elements: Axis, starts: Indices, lengths: Indices, kwargs: dict[str, Any]
) -> list[Any]:
    """Stock gives the `get` of a target nothing but slices, so this gives it one for each run."""
    firsts, counts = elements.cover(0).runs()
    spans = list(zip(firsts.tolist(), (firsts + counts).tolist(), strict=True))
    pieces = [target.get(slice(*span), **kwargs) for span in spans]
    if list(map(len, pieces)) != counts.tolist():
        # It does not give one value for each element, so only stock's call gives stock's result.
        pieces, firsts = [target.get(slice(None), **kwargs)], np.zeros(1, np.int64)
    homes = np.maximum(firsts.searchsorted(starts, "right") - 1, 0)
    inner = np.maximum(starts - firsts[homes], 0)
    rows = zip(homes.tolist(), inner.tolist(), (inner + lengths).tolist(), strict=True)
    return [_slices(pieces[home], [start], [stop])[0] for home, start, stop in rows]


def _without_elements(target: Any, kwargs: dict[str, Any]) -> Any:
    """Something to cut empty rows from, of the type and dtypes that stock's rows have."""
    if not has_known_get(target):
        return target.get(slice(0, 1), **kwargs)
    if isinstance(target, DynamicTableRegion) and len(target):
        # A frame has the dtypes of its columns only if it was made with a row.
        return first_target_row(target, **kwargs)
    return target.get(slice(0, 0), **kwargs)


def _split(values: Any, lengths: Indices) -> list[Any]:
    count, length = len(lengths), int(lengths[0])
    if type(values) is np.ndarray and length and not np.count_nonzero(lengths != length):
        # Iterating makes views three times as fast as slicing does.
        return list(values.reshape(count, length, *values.shape[1:]))
    offsets = offsets_of(lengths).tolist()
    return _slices(values, offsets[:-1], offsets[1:])


def _slices(values: Any, starts: list[int], stops: list[int]) -> list[Any]:
    if isinstance(values, pd.DataFrame):
        return frames.slices(values, starts, stops)
    return [values[start:stop] for start, stop in zip(starts, stops, strict=True)]
