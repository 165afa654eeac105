"""Check the arguments that the analysis calls share.

One way to read from fast arrays, stock datasets, arrays in memory and lists.
"""

from collections.abc import Collection
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from hdmf.container import Data
from hdmf.data_utils import AbstractDataChunkIterator, DataIO
from hdmf.term_set import TermSetWrapper

from fastnwb._arrays.protocols import Indexable, reader_of
from fastnwb._plugin.adoption import as_fast_array
from fastnwb._selection.axes import Array, Axis
from fastnwb._selection.keys import AxisKey
from fastnwb._tables.columns import is_fast
from fastnwb._tables.taking import as_array, take_rows

# A list, an array or a pandas column of times.
Seconds: TypeAlias = Collection[float]
Fill: TypeAlias = complex | str | bytes | np.generic


def as_seconds(times: object, argument: str, name: str) -> Array:
    """A vector of floats, in the precision that they have. pandas' missing values become NaN."""
    seconds = np.asarray(times)
    if seconds.dtype.kind == "O" and not any(isinstance(t, (str, bytes)) for t in seconds.flat):
        seconds = np.where(pd.isna(seconds), np.nan, seconds).astype(float)
    if seconds.dtype.kind not in "iuf":
        raise TypeError(f"{argument} for '{name}' must be numbers of seconds, not {seconds.dtype}")
    if seconds.ndim != 1:
        raise ValueError(
            f"{argument} for '{name}' must be a sequence of seconds, not of shape {seconds.shape}"
        )
    return seconds if seconds.dtype.kind == "f" else seconds.astype(float)


def as_intervals(starts: object, stops: object, name: str) -> tuple[Array, Array]:
    """Two vectors of float64."""
    firsts, lasts = as_seconds(starts, "starts", name), as_seconds(stops, "stops", name)
    if len(firsts) != len(lasts):
        raise ValueError(
            f"starts and stops for '{name}' must have one length, "
            f"not {len(firsts)} and {len(lasts)}"
        )
    return firsts.astype(float, copy=False), lasts.astype(float, copy=False)


def holding(dtype: np.dtype[Any], fill: Fill, argument: str, name: str) -> np.dtype[Any]:
    """``dtype`` if it can hold ``fill``, and else the smallest that holds both."""
    value = np.asarray(fill)
    if value.ndim:
        raise TypeError(f"{argument} for '{name}' must be a single value")
    if value.dtype.kind not in "biufc" or dtype.kind not in "biuf":
        if dtype.kind in "biufc" and value.dtype.kind not in "biufc":
            raise TypeError(f"{argument} for '{name}' must be a number, not {fill!r}")
        return dtype
    if dtype.kind == "f" and value.dtype.kind != "c":
        return dtype
    with np.errstate(invalid="ignore"):
        fits = value.dtype.kind != "c" and value.astype(dtype) == value
    return dtype if fits else np.promote_types(dtype, value.dtype)


def readable(data: object, name: str) -> Indexable:
    """``data`` as something that has a shape and takes slices."""
    while isinstance(data, (DataIO, TermSetWrapper)):
        data = data.data if isinstance(data, DataIO) else data.value
    if isinstance(data, AbstractDataChunkIterator):
        raise TypeError(f"the data of '{name}' is an iterator, which reading would use up")
    if isinstance(data, (list, tuple)):
        numbers = not data or isinstance(data[0], (bool, int, float, list, np.number, np.ndarray))
        numbers = numbers or isinstance(data[0], np.bool_) or _is_tuple_of_numbers(data[0])
        return np.asarray(data) if numbers else np.fromiter(data, object, len(data))
    return cast(Indexable, as_fast_array(data))


def _is_tuple_of_numbers(item: object) -> bool:
    return type(item) is tuple and all(isinstance(part, (int, float, np.number)) for part in item)


def take_values(column: Data, rows: Axis) -> Array:
    """The stored values of a column, with text decoded and references resolved."""
    data = readable(column.data, column.name)
    if is_fast(data) and reader_of(data) is None:
        return as_array(data[AxisKey(rows, exact=True)])
    return take_rows(data, rows, exact=True)
