"""One way to read from fast datasets, stock datasets, arrays and lists."""

from typing import Any

import h5py
import numpy as np
from hdmf.data_utils import AbstractDataChunkIterator, DataIO
from hdmf.term_set import TermSetWrapper

from fastnwb._planning.axes import Array, Axis, Stride, requested_indices
from fastnwb._planning.keys import Picked
from fastnwb._plugin.seams import install
from fastnwb._storage.dataset import FastDataset, fast_twin
from fastnwb._tables.columns import is_fast


def readable(data: Any, name: str) -> Any:
    """``data`` as something with a shape that takes arrays of indices."""
    while isinstance(data, (DataIO, TermSetWrapper)):
        data = data.data if isinstance(data, DataIO) else data.value
    if isinstance(data, AbstractDataChunkIterator):
        raise TypeError(f"the data of '{name}' is an iterator, which reading would use up")
    if type(data) is h5py.Dataset:
        # The seams see to it that closing the file empties the cache of its chunks.
        return fast_twin(data) if install() else data
    if isinstance(data, (list, tuple)):
        numbers = not data or isinstance(data[0], (bool, int, float, list, np.number, np.ndarray))
        numbers = numbers or isinstance(data[0], np.bool_) or _is_tuple_of_numbers(data[0])
        return np.asarray(data) if numbers else np.fromiter(data, object, len(data))
    return data


def _is_tuple_of_numbers(item: Any) -> bool:
    return type(item) is tuple and all(isinstance(part, (int, float, np.number)) for part in item)


def take_rows(data: Any, rows: Axis, columns: Any = None, exact: bool = False) -> Array:
    """``data[rows]``, or ``data[rows, columns]``, as a new array."""
    if type(data) is FastDataset:
        if columns is None:
            return data[rows.source if isinstance(rows, Stride) else Picked(rows, exact)]
        return data[Picked(rows, exact), columns]
    indices = requested_indices(rows)
    if isinstance(data, np.ndarray):
        values = data[indices]
    elif not len(indices):
        values = _as_array(data[0:0])
    else:
        # Any other store takes at least slices.
        starts, lengths = (cover := rows.cover(0)).runs()
        spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        values = np.concatenate([_as_array(data[a:b]) for a, b in spans])
        values = values[cover.position_of(indices)]
    return values if columns is None else np.ascontiguousarray(values[:, columns])


def _as_array(values: Any) -> Array:
    return np.fromiter(values, object, len(values)) if isinstance(values, list) else values


def take_values(column: Any, rows: Axis) -> Array:
    """The stored values of a column, with text decoded and references resolved."""
    data = readable(column.data, column.name)
    if is_fast(data) and type(data) is not FastDataset:
        return _as_array(data[Picked(rows, exact=True)])
    return take_rows(data, rows, exact=True)
