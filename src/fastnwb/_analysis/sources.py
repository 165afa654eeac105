"""One way to read from fast arrays, stock datasets, arrays in memory and lists."""

from typing import cast

import numpy as np
from hdmf.container import Data
from hdmf.data_utils import AbstractDataChunkIterator, DataIO
from hdmf.term_set import TermSetWrapper

from fastnwb._arrays.protocols import Indexable, reader_of
from fastnwb._plugin.adoption import adopted
from fastnwb._selection.axes import Array, Axis
from fastnwb._selection.forms import AxisKey
from fastnwb._tables.columns import is_fast
from fastnwb._tables.taking import as_array, take_rows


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
    return cast(Indexable, adopted(data))


def _is_tuple_of_numbers(item: object) -> bool:
    return type(item) is tuple and all(isinstance(part, (int, float, np.number)) for part in item)


def take_values(column: Data, rows: Axis) -> Array:
    """The stored values of a column, with text decoded and references resolved."""
    data = readable(column.data, column.name)
    if is_fast(data) and reader_of(data) is None:
        return as_array(data[AxisKey(rows, exact=True)])
    return take_rows(data, rows, exact=True)
