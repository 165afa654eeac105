"""Check and convert what the analysis calls are given: times, fill values and data."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol, SupportsIndex, TypeAlias, cast

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable, VectorData
from hdmf.data_utils import AbstractDataChunkIterator, DataIO
from hdmf.term_set import TermSetWrapper

from fastnwb._engine.arrays.protocols import Indexable
from fastnwb._engine.selection.axes import Array
from fastnwb._engine.times.search import Times
from fastnwb._plugin.adoption import as_fast_array
from fastnwb._tables.frame_keys import is_id_name


class SupportsArray(Protocol):
    """Anything that NumPy makes an array of, such as an ``h5py.Dataset``."""

    def __array__(self) -> Array: ...


# A list, an array or a pandas column of times.
Seconds: TypeAlias = Collection[float]
# The value for samples or bins that have no data.
Fill: TypeAlias = complex | str | bytes | np.generic
# Integers or booleans in a container. pandas' classes take no type arguments at run time.
KeyArray: TypeAlias = Array | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
# A key that selects rows or channels by their positions or by a mask, or a frame with their ids.
PositionKey: TypeAlias = (
    SupportsIndex | slice | range | Sequence[SupportsIndex | np.bool_] | KeyArray | SupportsArray
)


def as_array(values: Any) -> Array:
    """Do as ``np.asarray``, but give NaN for what a masked array hides."""
    array = np.asarray(values)
    if not isinstance(values, np.ma.MaskedArray) or not np.ma.is_masked(values):
        return array
    numbers = array if array.dtype.kind in "iuf" else array.astype(object)
    return np.where(values.mask, np.nan, numbers)


def as_seconds(times: object, argument: str, name: str) -> Times:
    """Return a vector of floats, in the precision that they have. pandas' NA becomes NaN.

    Errors name the ``argument``, and by ``name`` the series or column that it is for.
    """
    seconds = as_array(times)
    if seconds.dtype.kind == "O" and not any(isinstance(t, (str, bytes)) for t in seconds.flat):
        seconds = np.where(pd.isna(seconds), np.nan, seconds).astype(float)
    if seconds.dtype.kind not in "iuf":
        raise TypeError(f"{argument} for '{name}' must be numbers of seconds, not {seconds.dtype}")
    if seconds.ndim != 1:
        raise ValueError(
            f"{argument} for '{name}' must be a sequence of seconds, not of shape {seconds.shape}"
        )
    return seconds if seconds.dtype.kind == "f" else seconds.astype(float)


def as_intervals(starts: object, stops: object, name: str) -> tuple[Times, Times]:
    """Return the starts and the stops as two float64 vectors of one length."""
    refuse_two_orders(starts, stops, ("starts", "stops"), name)
    firsts, lasts = as_seconds(starts, "starts", name), as_seconds(stops, "stops", name)
    if len(firsts) != len(lasts):
        lengths = f"{len(firsts)} and {len(lasts)}"
        raise ValueError(f"starts and stops for '{name}' must have one length, not {lengths}")
    return firsts.astype(float, copy=False), lasts.astype(float, copy=False)


def refuse_two_orders(one: object, other: object, arguments: tuple[str, str], name: str) -> None:
    """Raise if two arguments that are paired by position have the same rows in two orders.

    That shows if one is from a sorted frame, and the other from another frame or from the table.
    """
    if not isinstance(one, (pd.Series, pd.DataFrame)):
        one, other = other, one
    if not isinstance(one, (pd.Series, pd.DataFrame)):
        return
    rows, advice = one.index, ""
    if isinstance(other, (pd.Series, pd.DataFrame)):
        others, advice = other.index, f"{arguments[1]}.loc[{arguments[0]}.index], or "
    elif isinstance(other, VectorData) and isinstance(table := other.parent, DynamicTable):
        has_ids = is_id_name(rows.names[-1], table.id.name)
        others = pd.Index(table.id[:] if has_ids else range(len(table)))
    else:
        return
    if rows.nlevels != others.nlevels:  # as when only one is from `read_table`
        rows, others, advice = rows.get_level_values(-1), others.get_level_values(-1), ""
    if len(rows) == len(others) and not rows.equals(others) and set(rows) == set(others):
        raise ValueError(
            f"{' and '.join(arguments)} for '{name}' have the same rows in two orders; take both "
            f"from one frame, or write {advice}np.asarray({arguments[1]}) to go by position"
        )


def dtype_holding(dtype: np.dtype[Any], fill: Fill, argument: str, name: str) -> np.dtype[Any]:
    """Return ``dtype`` if it can hold ``fill``, and else the smallest dtype that holds both."""
    value = np.asarray(fill)
    if value.ndim:
        raise TypeError(f"{argument} for '{name}' must be a single value")
    if dtype.kind in "biufc" and value.dtype.kind not in "biufc":
        raise TypeError(f"{argument} for '{name}' must be a number, not {fill!r}")
    if dtype.kind not in "biuf" or (dtype.kind == "f" and value.dtype.kind != "c"):
        return dtype
    with np.errstate(invalid="ignore"):
        fits = value.dtype.kind != "c" and value.astype(dtype) == value
    return dtype if fits else np.promote_types(dtype, value.dtype)


def as_indexable(data: object, name: str) -> Indexable:
    """Turn the ``data`` of a series or a column into something that has a shape and takes slices.

    hdmf's wrappers are removed, lists become arrays, and stock datasets are read through fastnwb.
    """
    while isinstance(data, (DataIO, TermSetWrapper)):
        data = data.data if isinstance(data, DataIO) else data.value
    if isinstance(data, AbstractDataChunkIterator):
        raise TypeError(f"the data of '{name}' is an iterator, which reading would use up")
    if not isinstance(data, (list, tuple)):
        return cast(Indexable, as_fast_array(data))
    if not data or _is_numeric(data[0]):
        return np.asarray(data)
    return np.fromiter(data, object, len(data))


def _is_numeric(row: object) -> bool:
    if type(row) is tuple:
        return all(isinstance(item, (int, float, np.number)) for item in row)
    return isinstance(row, (int, float, list, np.number, np.bool_, np.ndarray))
