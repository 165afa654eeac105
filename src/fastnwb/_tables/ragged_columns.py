"""Reads rows of a ragged column: one read for each level, of only the rows asked for.

For example, with the offsets [2, 2, 5, 6] and the values [a, b, c, d, e, f], ``column[[3, 0]]``:

    1. reads the offsets of those rows    starts [5, 0], lengths [1, 2]
    2. reads their elements together      target.get(5, 0, 1) -> [f, a, b]
    3. splits them by the lengths         [[f], [a, b]]

If the target is itself ragged, reading its elements comes back here for the next level.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from hdmf.common.table import DynamicTable, DynamicTableRegion, VectorData, VectorIndex

from fastnwb._engine.selection import axes
from fastnwb._engine.selection.axes import Array, Axis, Indices, Stride, axis_of_rows
from fastnwb._engine.selection.keys import AxisKey
from fastnwb._tables import frames, regions
from fastnwb._tables.columns import has_known_get, is_fast, key_for, takes_axis_key
from fastnwb._tables.offsets import bounds, levels_of, offsets_reader, row_bounds
from fastnwb._tables.row_keys import by_position, parse_rows

# What the `get` of a column returns for several rows.
Cells: TypeAlias = Array | pd.DataFrame | Sequence[object]


@takes_axis_key
def vector_index_get(
    original: Callable[..., Any], column: VectorIndex, /, arg: object, **kwargs: Any
) -> Any:
    """Read one row, or a list of rows. A ragged region also takes ``(rows, column name)``."""
    offsets = offsets_reader(column)
    if offsets is None:
        return original(column, arg.indices() if isinstance(arg, AxisKey) else arg, **kwargs)
    if type(arg) is tuple and _names_column_of_region(column, arg):
        if isinstance(column.parent, DynamicTable):
            arg = by_position(arg[0], column.parent), arg[1]
        return regions.follow(column, *arg)
    if type(arg) is AxisKey:  # which only the level above passes
        rows = arg.axis
    else:
        length = offsets.shape[0]
        parsed = arg if type(arg) is int and 0 <= arg < length else parse_rows(arg, length)
        if isinstance(parsed, int):
            start, stop = row_bounds(column, offsets.read, parsed)
            target = column.target
            if type(target) is VectorData:  # which takes no options
                return target.get(slice(start, stop))
            if _is_fast_index(target):
                return target.get(AxisKey(Stride(start, stop - start)), **kwargs)
            return target.get(slice(start, stop), **kwargs)
        rows = axis_of_rows(parsed, length)
    if not rows.count:
        offsets.check_open()
        return []
    levels_of(column)  # raises for a cycle
    starts, lengths = bounds(column, offsets.read, rows, is_inner=isinstance(arg, AxisKey))
    cells = _read_rows(column.target, starts, lengths, kwargs)
    if cells is None:
        return original(column, axes.requested_indices(rows).tolist(), **kwargs)
    return cells


def _names_column_of_region(column: VectorIndex, key: tuple[object, ...]) -> bool:
    return len(key) == 2 and isinstance(key[1], str) and regions.region_of(column) is not None


def _is_fast_index(column: VectorData) -> bool:
    return isinstance(column, VectorIndex) and has_known_get(column) and is_fast(column.data)


def _read_rows(
    target: VectorData, starts: Indices, lengths: Indices, options: dict[str, Any]
) -> list[Cells] | None:
    """Read the elements of the rows and split them. Return None if only stock's way will do."""
    elements = axes.from_runs(starts, lengths)
    if not elements.count:
        return _split(_template_for_empty_rows(target, options), lengths)
    if not has_known_get(target):
        return _read_run_by_run(target, elements, starts, lengths, options)
    if is_fast(target.data):
        key = AxisKey(elements) if isinstance(target, VectorIndex) else key_for(elements)
        return _split(target.get(key, **options), lengths)
    # Whatever else holds the values, it takes a slice.
    values = target.get(slice(elements.first, elements.stop), **options)
    starts = starts - elements.first
    return _slices(values, starts.tolist(), (starts + lengths).tolist())


def _read_run_by_run(
    target: VectorData, elements: Axis, starts: Indices, lengths: Indices, options: dict[str, Any]
) -> list[Cells] | None:
    """Read rows from a target with a ``get`` of its own, to which stock gives only slices.

    It gets one slice for each run of consecutive elements, and the rows are cut from the results.
    """
    firsts, counts = elements.cover(0).runs()
    keys = map(slice, firsts.tolist(), (firsts + counts).tolist())
    runs = [target.get(key, **options) for key in keys]
    if list(map(len, runs)) != counts.tolist():
        # It does not give one value for each element, so only stock's call gives stock's result.
        return None
    # An empty row may start before the first run.
    run_of_row = np.maximum(firsts.searchsorted(starts, "right") - 1, 0)
    in_run = np.maximum(starts - firsts[run_of_row], 0)
    rows = zip(run_of_row.tolist(), in_run.tolist(), (in_run + lengths).tolist(), strict=True)
    return [_slices(runs[run], [start], [stop])[0] for run, start, stop in rows]


def _template_for_empty_rows(target: VectorData, options: dict[str, Any]) -> Cells:
    """Return something to cut empty rows from, of the type and dtypes that stock's rows have."""
    if not has_known_get(target):
        return target.get(slice(0, 1), **options)
    if isinstance(target, DynamicTableRegion) and len(target):
        # A frame has the dtypes of its columns only if it was made with a row.
        return regions.first_target_row(target, **options)
    return target.get(slice(0, 0), **options)


def _split(values: Cells, lengths: Indices) -> list[Cells]:
    """Cut the values into consecutive rows of these lengths."""
    length = int(lengths[0])
    if type(values) is np.ndarray and length and not np.count_nonzero(lengths != length):
        # All are of one length. Iterating makes views three times as fast as slicing does.
        return list(values.reshape(len(lengths), length, *values.shape[1:]))
    offsets = axes.offsets_of(lengths).tolist()
    return _slices(values, offsets[:-1], offsets[1:])


def _slices(values: Cells, starts: list[int], stops: list[int]) -> list[Cells]:
    if isinstance(values, pd.DataFrame):
        return [*frames.slices(values, starts, stops)]
    return [values[start:stop] for start, stop in zip(starts, stops, strict=True)]
