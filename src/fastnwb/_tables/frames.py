"""Builds the same data frames as hdmf does from the cells of a table, at less cost.

``cells`` maps the name of each column to what its ``get`` returned for the rows.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias, cast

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

# A column that holds one of these has the dtype object, whatever else it holds.
OPAQUE_TYPES = (np.ndarray, list, tuple, pd.DataFrame, AbstractContainer)
# pandas takes longer to make an array of text than a loop takes to read a row. So those of the
# names of columns, and of single texts up to this length, are remembered.
LABEL_CHARACTERS = 100


def one_row(table: DynamicTable, row_id: object, cells: Mapping[str, object]) -> pd.DataFrame:
    """Return the frame for an integer key, where each cell is a single value."""
    columns = {name: _column_of_one(cell) for name, cell in cells.items()}
    return _named(_frame(np.array([row_id]), columns, table.id.name), table)


def many_rows(table: DynamicTable, ids: Ids, cells: Mapping[str, object]) -> pd.DataFrame:
    """Return the frame for a key that is no integer, where each cell has a value for each row."""
    return _named(from_cells(ids, cells, table.id.name), table)


def from_cells(ids: Ids, cells: Mapping[str, object], id_name: str = "id") -> pd.DataFrame:
    """Return a frame of several rows, without the name of a table."""
    return _frame(ids, {name: _column(values) for name, values in cells.items()}, id_name)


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


def _frame(ids: Ids, columns: dict[str, object], id_name: str) -> pd.DataFrame:
    index = _index(np.asarray(ids, np.int64), id_name)
    frame = _from_blocks(columns, index)
    return pd.DataFrame(columns, index=index) if frame is None else frame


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


def _from_blocks(columns: dict[str, object], index: "pd.Index[int]") -> pd.DataFrame | None:
    """Return what ``pd.DataFrame`` would in half its time, or None if it must infer a dtype.

    pandas keeps the columns of one dtype in a 2-D array, which it calls a block, together with
    their positions in the frame. In its string dtype, each column is a block of its own.
    """
    if create_dataframe_from_blocks is None or not columns or not (length := len(index)):
        return None
    labels = _labels(tuple(columns), pd.api.types.pandas_dtype(str))
    # A copy, since labels can be changed in place.
    labels = _index(labels.values.copy())
    blocks: list[tuple[Array | ExtensionArray, Array]] = []
    by_dtype: dict[np.dtype[Any], dict[int, Array]] = {}
    for position, values in enumerate(columns.values()):
        if type(values) is not np.ndarray or values.shape != (length,):
            return None
        kind = values.dtype.kind
        is_text = kind == "O" and isinstance(values[0], str)
        if is_text:
            if len(values) > 1 and pd.api.types.infer_dtype(values, skipna=False) != "string":
                return None
        elif kind not in "biuf" and not (kind == "O" and isinstance(values[0], OPAQUE_TYPES)):
            return None
        # The labels are text too, so their dtype is the one that pandas infers for text.
        if is_text and labels.dtype != object:
            dtype = cast(pd.StringDtype, labels.dtype)
            is_label = len(values) == 1 and len(values[0]) <= LABEL_CHARACTERS
            text = _label(values[0], dtype).copy() if is_label else pd.array(values, dtype)
            blocks.append((text, np.array([position])))
        else:
            by_dtype.setdefault(values.dtype, {})[position] = values
    for common, arrays in by_dtype.items():
        blocks.append((np.array(list(arrays.values()), common), np.array(list(arrays))))
    return create_dataframe_from_blocks(blocks, index, labels)


@lru_cache(maxsize=64)
def _labels(names: tuple[str, ...], text_dtype: object) -> "pd.Index[str]":
    """Return names as an index. ``text_dtype`` is in the key since pandas' options change it."""
    return pd.Index(list(names))


@lru_cache(maxsize=1024)
def _label(text: str, dtype: pd.StringDtype) -> ExtensionArray:
    return pd.array([text], dtype)
