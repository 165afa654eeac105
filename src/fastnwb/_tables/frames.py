"""Put the cells of a table together into the frames that hdmf makes, at less cost."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable
from hdmf.container import AbstractContainer

from fastnwb._selection.axes import Array

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # before pandas 3
    create_dataframe_from_blocks = None

# pandas infers no dtype from a column that holds one of these.
OPAQUE = (np.ndarray, list, tuple, pd.DataFrame, AbstractContainer)


def one_row(table: DynamicTable, identifier: object, cells: dict[str, object]) -> pd.DataFrame:
    columns = {name: _cell(cell) for name, cell in cells.items()}
    return _named(_frame(np.array([identifier]), columns, table.id.name), table)


def many_rows(
    table: DynamicTable, ids: Array | list[int], cells: dict[str, object]
) -> pd.DataFrame:
    return _named(from_cells(ids, cells, table.id.name), table)


def from_cells(
    ids: Array | list[int], cells: dict[str, object], id_name: str = "id"
) -> pd.DataFrame:
    return _frame(ids, {name: _column(values) for name, values in cells.items()}, id_name)


def slices(frame: pd.DataFrame, starts: Iterable[int], stops: Iterable[int]) -> list[pd.DataFrame]:
    # `iloc` spends a third of its time checking the key, and then calls `_slice`.
    cut = getattr(type(frame), "_slice", None)
    rows = map(slice, starts, stops)
    return [cut(frame, some) for some in rows] if cut else [frame.iloc[some] for some in rows]


def single_rows(frame: pd.DataFrame) -> list[pd.DataFrame]:
    return slices(frame, range(len(frame)), range(1, len(frame) + 1))


def _cell(cell: object) -> object:
    if isinstance(cell, (np.integer, np.floating, np.bool_)):
        return np.array([cell])
    return _objects([cell]) if type(cell) is str or isinstance(cell, OPAQUE) else cell


def _column(values: object) -> object:
    if isinstance(values, pd.DataFrame):
        values = single_rows(values)
    elif isinstance(values, np.ndarray) and values.ndim > 1:
        values = list(values)
    if type(values) is list and values and isinstance(values[0], OPAQUE):
        return _objects(values)
    return values


def _objects(items: list[object]) -> Array:
    """Spares pandas a look inside each item, which for a frame means converting it."""
    return np.fromiter(items, object, len(items))


def _frame(ids: Array | list[int], columns: dict[str, object], id_name: str) -> pd.DataFrame:
    index: pd.Index[Any] = pd.Index(np.asarray(ids, np.int64), name=id_name, copy=False)
    frame = _from_blocks(columns, index)
    return pd.DataFrame(columns, index=index) if frame is None else frame


def _named(frame: pd.DataFrame, table: DynamicTable) -> pd.DataFrame:
    # `frame.name = ...` would overwrite a column of that name, and first build a table of names.
    vars(frame)["name"] = table.name
    return frame


def _from_blocks(columns: dict[str, object], index: "pd.Index[int]") -> pd.DataFrame | None:
    """The constructor's result in half its time, or None if a column needs its judgement."""
    if create_dataframe_from_blocks is None or not columns or not len(index):
        return None
    labels = pd.Index(list(columns))
    blocks: list[tuple[Any, Array]] = []
    alike: dict[Any, tuple[list[Array], list[int]]] = {}
    for place, values in enumerate(columns.values()):
        if type(values) is not np.ndarray or values.shape != (len(index),):
            return None
        kind = values.dtype.kind
        if kind == "O" and isinstance(values[0], str):
            if pd.api.types.infer_dtype(values, skipna=False) != "string":
                return None
            # The labels are text too, so their dtype is the one that pandas infers for text.
            if labels.dtype != object:
                blocks.append(
                    (pd.array(values, cast(pd.StringDtype, labels.dtype)), np.array([place]))
                )
                continue
        elif kind not in "biuf" and not (kind == "O" and isinstance(values[0], OPAQUE)):
            return None
        arrays, places = alike.setdefault(values.dtype, ([], []))
        arrays.append(values)
        places.append(place)
    blocks += [(np.array(a, dtype), np.array(p)) for dtype, (a, p) in alike.items()]
    return create_dataframe_from_blocks(blocks, index, labels)
