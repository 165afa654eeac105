"""Ragged columns: one read for each level, of only the rows asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable, DynamicTableRegion, VectorData, VectorIndex

from fastnwb._arrays.protocols import Values
from fastnwb._selection.axes import (
    Array,
    Axis,
    Cover,
    Indices,
    Stride,
    from_runs,
    offsets_of,
    requested_indices,
)
from fastnwb._selection.keys import AxisKey
from fastnwb._tables import frames
from fastnwb._tables.columns import Stock, has_known_get, is_fast, key_for, takes_axis_key
from fastnwb._tables.offsets import bounds, levels_of, offsets_reader, report_damage, row_bounds
from fastnwb._tables.regions import first_target_row, follow, region_of
from fastnwb._tables.row_keys import axis_of_rows, parse_rows, refuse_misleading

# What the `get` of a column gives for several rows.
Cells = Array | pd.DataFrame | Sequence[object]


@takes_axis_key
def get(stock: Stock, column: VectorIndex, arg: object, **kwargs: Any) -> Values:
    offsets = offsets_reader(column)
    if offsets is None:
        return stock(column, arg.indices() if isinstance(arg, AxisKey) else arg, **kwargs)
    if (
        type(arg) is tuple
        and len(arg) == 2
        and isinstance(arg[1], str)
        and region_of(column) is not None
    ):
        if isinstance(column.parent, DynamicTable):
            refuse_misleading(arg[0], column.parent)
        return follow(column, arg[0], arg[1])
    target: VectorData = column.target
    if isinstance(arg, AxisKey):
        rows = arg.axis
    else:
        # Stock takes a mask of any length here, as long as its true rows exist.
        length = offsets.shape[0]
        parsed = parse_rows(arg, length, any_mask_length=True)
        if isinstance(parsed, int):
            return target.get(slice(*row_bounds(column, offsets.read, parsed)), **kwargs)
        rows = axis_of_rows(parsed, length)
    if not rows.count:
        offsets.check_open()
        return []
    levels_of(column)  # raises for a cycle
    starts, lengths = bounds(column, offsets.read, rows)
    elements = from_runs(starts, lengths)
    if not elements.count:
        return _split(_without_elements(target, kwargs), lengths)
    if not has_known_get(target):
        cells = _through_own_get(target, elements, starts, lengths, kwargs)
        return cells or stock(column, requested_indices(rows).tolist(), **kwargs)
    if shared := overlapping_cover(rows, lengths, elements):
        report_damage(column)
    if not is_fast(target.data):
        # Whatever else holds the values, it takes a slice.
        shared = Stride(elements.first, elements.stop - elements.first)
    if shared is None:
        return _split(target.get(key_for(elements), **kwargs), lengths)
    places = shared.position_of(starts)
    return _slices(
        target.get(key_for(shared), **kwargs), places.tolist(), (places + lengths).tolist()
    )


def overlapping_cover(rows: Axis, lengths: Indices, elements: Axis) -> Cover | None:
    """If different rows overlap, what holds them all. Only a damaged index makes them.

    Each may then span all the values, so they must not get a copy each.
    """
    if not elements.count or elements.ordered:
        return None
    if (cover := elements.cover(0)).count == elements.count:
        return None
    _, distinct = np.unique(requested_indices(rows), return_index=True)
    return cover if lengths[distinct].sum() > cover.count else None


def _through_own_get(
    target: VectorData, elements: Axis, starts: Indices, lengths: Indices, kwargs: dict[str, Any]
) -> list[Cells] | None:
    """Stock gives the `get` of a target nothing but slices, so this gives it one for each run."""
    firsts, counts = elements.cover(0).runs()
    spans = list(zip(firsts.tolist(), (firsts + counts).tolist(), strict=True))
    pieces = [target.get(slice(*span), **kwargs) for span in spans]
    if list(map(len, pieces)) != counts.tolist():
        # It does not give one value for each element, so only stock's call gives stock's result.
        return None
    homes = np.maximum(firsts.searchsorted(starts, "right") - 1, 0)
    inner = np.maximum(starts - firsts[homes], 0)
    rows = zip(homes.tolist(), inner.tolist(), (inner + lengths).tolist(), strict=True)
    return [_slices(pieces[home], [start], [stop])[0] for home, start, stop in rows]


def _without_elements(target: VectorData, kwargs: dict[str, Any]) -> Cells:
    """Something to cut empty rows from, of the type and dtypes that stock's rows have."""
    if not has_known_get(target):
        return target.get(slice(0, 1), **kwargs)
    if isinstance(target, DynamicTableRegion) and len(target):
        # A frame has the dtypes of its columns only if it was made with a row.
        return first_target_row(target, **kwargs)
    return target.get(slice(0, 0), **kwargs)


def _split(values: Cells, lengths: Indices) -> list[Cells]:
    count, length = len(lengths), int(lengths[0])
    if type(values) is np.ndarray and length and not np.count_nonzero(lengths != length):
        # Iterating makes views three times as fast as slicing does.
        return list(values.reshape(count, length, *values.shape[1:]))
    offsets = offsets_of(lengths).tolist()
    return _slices(values, offsets[:-1], offsets[1:])


def _slices(values: Cells, starts: list[int], stops: list[int]) -> list[Cells]:
    if isinstance(values, pd.DataFrame):
        return [*frames.slices(values, starts, stops)]
    return [values[start:stop] for start, stop in zip(starts, stops, strict=True)]
