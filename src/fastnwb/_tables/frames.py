"""Builds the same data frames as hdmf does from the cells of a table, at less cost.

``cells`` maps the name of each column to what its ``get`` returned for the rows.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from hdmf.common.table import DynamicTable
from hdmf.container import AbstractContainer
from pandas.api.extensions import ExtensionArray

from fastnwb._engine.selection.axes import Array

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # before pandas 3
    create_dataframe_from_blocks = None

Ids: TypeAlias = Array | list[int]
# The dtype of a column: one of NumPy's, ``str`` for text, or None if pandas must infer it.
ColumnType: TypeAlias = np.dtype[Any] | type[str] | None

# A column that holds one of these has the dtype object, whatever else it holds.
OPAQUE_TYPES = (np.ndarray, list, tuple, pd.DataFrame, AbstractContainer)
# pandas takes longer to make an array of text than a loop takes to read a row. So those of the
# names of columns, and of single texts up to this length, are remembered.
LABEL_CHARACTERS = 100


def one_row(table: DynamicTable, row_id: object, cells: Mapping[str, object]) -> pd.DataFrame:
    """Return the frame for an integer key, where each cell is a single value."""
    index = _index(np.array([row_id], np.int64), table.id.name)
    dtypes = tuple(map(_dtype_of_cell, map(type, cells.values())))
    frame = _from_blocks(cells, dtypes, index, _block_of_cells)
    if frame is None:
        frame = pd.DataFrame({name: _column_of_one(cell) for name, cell in cells.items()}, index)
    return _named(frame, table)


def many_rows(table: DynamicTable, ids: Ids, cells: Mapping[str, object]) -> pd.DataFrame:
    """Return the frame for a key that is no integer, where each cell has a value for each row."""
    return _named(from_cells(ids, cells, table.id.name), table)


def from_cells(ids: Ids, cells: Mapping[str, object], id_name: str = "id") -> pd.DataFrame:
    """Return a frame of several rows, without the name of a table."""
    index = _index(np.asarray(ids, np.int64), id_name)
    columns = {name: _column(values) for name, values in cells.items()}
    dtypes = tuple(_dtype_of_column(values, len(index)) for values in columns.values())
    frame = _from_blocks(columns, dtypes, index, _block_of_columns)
    return pd.DataFrame(columns, index) if frame is None else frame


def slices(frame: pd.DataFrame, starts: Iterable[int], stops: Iterable[int]) -> list[pd.DataFrame]:
    """Return ``frame.iloc[start:stop]`` for each start and stop."""
    # `iloc` spends a third of its time checking the key, and then calls `_slice`.
    cut = getattr(type(frame), "_slice", None)
    keys = map(slice, starts, stops)
    return [cut(frame, key) for key in keys] if cut else [frame.iloc[key] for key in keys]


def single_rows(frame: pd.DataFrame) -> list[pd.DataFrame]:
    """Return each row as a frame of its own, which is what a cell of a region column holds."""
    return slices(frame, range(len(frame)), range(1, len(frame) + 1))


def _column_of_one(cell: object) -> object:
    if isinstance(cell, (np.integer, np.floating, np.bool_)):
        return np.array([cell])
    return _object_array([cell]) if type(cell) is str or isinstance(cell, OPAQUE_TYPES) else cell


def _column(values: object) -> object:
    """Return the values with one item for each row, as a column of a frame must have them."""
    if isinstance(values, pd.DataFrame):
        values = single_rows(values)
    elif isinstance(values, np.ndarray) and values.ndim > 1:
        values = list(values)
    if type(values) is list and values and isinstance(values[0], OPAQUE_TYPES):
        return _object_array(values)
    return values


def _object_array(items: list[object]) -> Array:
    # Given the list, pandas would look inside each item, which for a frame means converting it.
    return np.fromiter(items, object, len(items))


def _index(values: Array | ExtensionArray, name: str | None = None) -> "pd.Index[Any]":
    # `Index` spends most of its time on checking the values, and then calls `_simple_new`.
    if create_dataframe_from_blocks is not None and (new := getattr(pd.Index, "_simple_new", None)):
        return new(values, name)
    return pd.Index(values, name=name, copy=False)


def _named(frame: pd.DataFrame, table: DynamicTable) -> pd.DataFrame:
    # Stock's `frame.name = ...` overwrites a column of that name, and builds a table of names.
    if "name" not in table.colnames or "name" not in frame:
        vars(frame)["name"] = table.name
    return frame


def _dtype_of_column(values: object, length: int) -> ColumnType:
    if type(values) is not np.ndarray or values.shape != (length,) or not length:
        return None
    if values.dtype.kind in "biuf" or (
        values.dtype == object and isinstance(values[0], OPAQUE_TYPES)
    ):
        return values.dtype
    is_text = values.dtype == object and pd.api.types.infer_dtype(values, skipna=False) == "string"
    return str if is_text else None


@lru_cache(maxsize=64)
def _dtype_of_cell(kind: type) -> ColumnType:
    if issubclass(kind, np.generic) and np.dtype(kind).kind in "biuf":
        return np.dtype(kind)
    return np.dtype(object) if issubclass(kind, OPAQUE_TYPES) else str if kind is str else None


def _from_blocks(
    columns: Mapping[str, Any],
    dtypes: tuple[ColumnType, ...],
    index: "pd.Index[int]",
    make_block: Callable[[list[Any], Any], Array | ExtensionArray],
) -> pd.DataFrame | None:
    """Return what ``pd.DataFrame`` would in half its time, or None if it must infer a dtype."""
    if create_dataframe_from_blocks is None:
        return None
    arrangement = _arrange(tuple(columns), dtypes, pd.api.types.pandas_dtype(str))
    if arrangement is None:
        return None
    labels, groups = arrangement
    values = list(columns.values())
    blocks = [(make_block([values[p] for p in own], dtype), np.array(own)) for dtype, own in groups]
    # A copy, since labels can be changed in place.
    return create_dataframe_from_blocks(blocks, index, _index(labels.copy()))


@lru_cache(maxsize=64)
def _arrange(
    names: tuple[str, ...], dtypes: tuple[ColumnType, ...], text_dtype: object
) -> tuple[Array | ExtensionArray, list[tuple[object, list[int]]]] | None:
    """Return the labels of the columns, and the dtype and the positions of each block.

    pandas keeps the columns of one dtype in a 2-D array, which it calls a block. In its string
    dtype, each column is a block of its own. Its options change ``text_dtype``.
    """
    labels = pd.Index(list(names))
    groups: dict[object, tuple[object, list[int]]] = {}
    for position, given in enumerate(dtypes):
        if given is None:
            return None
        # The labels are text too, so their dtype is the one that pandas infers for text.
        dtype = labels.dtype if given is str else given
        block = dtype if isinstance(dtype, np.dtype) else position
        groups.setdefault(block, (dtype, []))[1].append(position)
    return (labels.values, list(groups.values())) if groups else None


def _block_of_columns(columns: list[Array], dtype: Any) -> Array | ExtensionArray:
    if isinstance(dtype, np.dtype):
        return np.array(columns, columns[0].dtype)  # `dtype` is equal, but may have other metadata
    return pd.array(columns[0], dtype)


def _block_of_cells(cells: list[Any], dtype: Any) -> Array | ExtensionArray:
    if isinstance(dtype, np.dtype):
        return np.fromiter(cells, dtype, len(cells))[:, None]
    is_label = len(cells[0]) <= LABEL_CHARACTERS
    return _label(cells[0], dtype).copy() if is_label else pd.array(cells, dtype)


@lru_cache(maxsize=1024)
def _label(text: str, dtype: pd.StringDtype) -> ExtensionArray:
    return pd.array([text], dtype)
