"""Flat columns, and what all columns have in common.

Text columns.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from hdmf.common import DynamicTableRegion, EnumData, VectorData, VectorIndex
from hdmf.container import Data
from hdmf.query import HDMFDataset
from hdmf.utils import StrDataset
from numpy.typing import DTypeLike

from fastnwb._arrays.protocols import Values, reader_of
from fastnwb._selection.axes import Array, Axis, Stride
from fastnwb._selection.keys import AxisKey

# A method of hdmf or pynwb, as it was before fastnwb wrapped it.
Stock: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=Stock)


def unwrap(data: object) -> object:
    """The array inside hdmf's wrappers for text, references and compounds."""
    if isinstance(data, StrDataset):
        return data.dset
    return data.dataset if isinstance(data, HDMFDataset) else data


def is_fast(data: object) -> bool:
    return reader_of(data) is not None or reader_of(unwrap(data)) is not None


def takes_axis_key(function: Function) -> Function:
    """Marks a stand-in for ``get`` that accepts an `AxisKey`."""
    vars(function)["takes_axis_key"] = True
    return function


def has_known_get(column: VectorData) -> bool:
    get = type(column).get
    return get is VectorData.get or getattr(get, "takes_axis_key", False)


def key_for(axis: Axis) -> slice | AxisKey:
    """The key that asks for just these elements. Only a slice suits a column that is not fast."""
    if isinstance(axis, Stride) and axis.step == 1:
        return slice(axis.first, axis.stop)
    return AxisKey(axis, exact=True)


def data_get(stock: Stock, container: Data, args: object) -> Values:
    if (reader := reader_of(container.data)) is not None:
        return reader.read(args)
    # Stock turns an array into a list, which takes longer than the read.
    if isinstance(args, np.ndarray) and is_fast(container.data):
        return container.data[args]
    return stock(container, args)


def enum_get(stock: Stock, column: EnumData, arg: object, *args: Any, **kwargs: Any) -> Values:
    """Stock indexes the array itself, which need not go through its reader."""
    if (reader := reader_of(column.data)) is None:
        return stock(column, arg, *args, **kwargs)
    return column._get_helper(reader.read(arg), *args, **kwargs)


class ArrayProtocol:
    """An ``__array__`` that only flat columns of fast files have.

    Without one, NumPy takes a column for a sequence and reads it element by element.
    """

    def __get__(
        self, column: Data | None, owner: type | None = None
    ) -> "ArrayProtocol | Callable[..., Array]":
        if column is None:
            return self  # hdmf looks at every attribute of a new subclass
        flat = not isinstance(column, (VectorIndex, DynamicTableRegion))
        if flat and is_fast(column.data) and _reads_elementwise(type(column)):
            return partial(_to_array, column)
        raise AttributeError("__array__")


def _reads_elementwise(kind: type[Data]) -> bool:
    """Whether ``column[:]`` is known to list what ``column[0]``, ``column[1]``, ... give."""
    methods = (kind.get, kind.__getitem__)
    known = all(method.__module__.split(".")[0] in ("hdmf", "pynwb") for method in methods)
    return known and not hasattr(kind, "__iter__")


def _to_array(column: Data, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    if copy is False:
        raise ValueError("a column cannot be read without making a copy")
    values = column[:]
    numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biufc" and len(values)
    if numeric and (dtype is None or np.dtype(dtype).kind in "biufc"):
        # Stock goes through scalars, which have native byte order.
        own = values.dtype if values.ndim > 1 and len(values) == 1 else values.dtype.type
        return values.astype(own if dtype is None else dtype, copy=False)
    return np.array(list(values), dtype)


# Enough to tell labels from free text.
SAMPLE_STRINGS = 256


def text_refresh(stock: Stock, wrapper: StrDataset) -> None:
    """The wrapper inherits h5py's method, which would go past that of the dataset inside it."""
    return stock(wrapper) if reader_of(wrapper.dset) is None else wrapper.dset.refresh()


def text_read_direct(stock: Stock, wrapper: StrDataset, *args: object, **kwargs: object) -> None:
    """The same, for the method through which ``np.asarray`` reads."""
    if reader_of(wrapper.dset) is None:
        stock(wrapper, *args, **kwargs)
    else:
        wrapper.dset.read_direct(*args, **kwargs)


def text_getitem(stock: Stock, wrapper: StrDataset, args: object) -> Values:
    reader = reader_of(wrapper.dset)
    if reader is None:
        return stock(wrapper, args)
    stored, codec = reader.read(args), (wrapper.encoding, wrapper.errors)
    if not isinstance(stored, np.ndarray):
        return stored.decode(*codec)
    items = stored.ravel().tolist()
    if 4 * len(set(items[:SAMPLE_STRINGS])) <= min(len(items), SAMPLE_STRINGS):
        # The column repeats a few labels, so each is decoded once.
        labels = {item: item.decode(*codec) for item in set(items)}
        decoded = list(map(labels.__getitem__, items))
    else:
        encoding, errors = codec
        decoded = [item.decode(encoding, errors) for item in items]
    return np.fromiter(decoded, object, len(items)).reshape(stored.shape)
