"""Flat columns, and what all columns have in common."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from hdmf.common import DynamicTableRegion, VectorData, VectorIndex
from hdmf.query import HDMFDataset
from hdmf.utils import StrDataset

from fastnwb._planning.axes import Array, Axis, Stride, requested_indices
from fastnwb._planning.keys import Picked
from fastnwb._storage.dataset import FastDataset

Stock: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=Stock)


def unwrap(data: Any) -> Any:
    """The dataset inside hdmf's wrappers for text, references and compounds."""
    if isinstance(data, StrDataset):
        return data.dset
    return data.dataset if isinstance(data, HDMFDataset) else data


def is_fast(data: Any) -> bool:
    return type(data) is FastDataset or type(unwrap(data)) is FastDataset


def takes_picked(function: Function) -> Function:
    """Marks a stand-in for ``get`` that accepts a `Picked` key."""
    function.takes_picked = True  # type: ignore[attr-defined]
    return function


def has_known_get(column: Any) -> bool:
    get = type(column).get
    return get is VectorData.get or getattr(get, "takes_picked", False)


def key_for(column: Any, axis: Axis) -> Any:
    """The key that asks for just these elements."""
    if isinstance(axis, Stride) and axis.step == 1:
        return slice(axis.first, axis.stop)
    if has_known_get(column) and is_fast(column.data):
        return Picked(axis, exact=True)
    return requested_indices(axis)


def data_get(stock: Stock, container: Any, args: Any) -> Any:
    # Stock turns an array into a list, which takes longer than the read.
    if isinstance(args, np.ndarray) and is_fast(container.data):
        return container.data[args]
    return stock(container, args)


class ArrayProtocol:
    """An ``__array__`` that only flat columns of fast files have.

    Without one, NumPy takes a column for a sequence and reads it element by element.
    """

    def __get__(self, column: Any, owner: type | None = None) -> Any:
        if column is None:
            return self  # hdmf looks at every attribute of a new subclass
        flat = not isinstance(column, (VectorIndex, DynamicTableRegion))
        if flat and is_fast(column.data) and _reads_elementwise(type(column)):
            return partial(_to_array, column)
        raise AttributeError("__array__")


def _reads_elementwise(kind: Any) -> bool:
    """Whether ``column[:]`` is known to list what ``column[0]``, ``column[1]``, ... give."""
    methods = (kind.get, kind.__getitem__)
    known = all(method.__module__.split(".")[0] in ("hdmf", "pynwb") for method in methods)
    return known and not hasattr(kind, "__iter__")


def _to_array(column: Any, dtype: Any = None, copy: bool | None = None) -> Array:
    if copy is False:
        raise ValueError("a column cannot be read without making a copy")
    values = column[:]
    numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biufc" and len(values)
    if numeric and (dtype is None or np.dtype(dtype).kind in "biufc"):
        # Stock goes through scalars, which have native byte order.
        own = values.dtype if values.ndim > 1 and len(values) == 1 else values.dtype.type
        return values.astype(own if dtype is None else dtype, copy=False)
    return np.array(list(values), dtype)
