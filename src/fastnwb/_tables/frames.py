"""Put the cells of a table together as hdmf does, but without its loop of `iloc` lists."""

from typing import Any

import numpy as np
import pandas as pd


def one_row(table: Any, identifier: Any, cells: dict[str, Any]) -> pd.DataFrame:
    nested = (np.ndarray, list, tuple, pd.DataFrame)
    columns = {
        n: _objects([cell]) if isinstance(cell, nested) else cell for n, cell in cells.items()
    }
    return _frame(table, [identifier], columns)


def many_rows(table: Any, ids: Any, cells: dict[str, Any]) -> pd.DataFrame:
    return _frame(table, ids, {name: _column(values) for name, values in cells.items()})


def _column(values: Any) -> Any:
    if isinstance(values, pd.DataFrame):
        rows = values.iloc
        values = [rows[i : i + 1] for i in range(len(values))]
    elif isinstance(values, np.ndarray) and values.ndim > 1:
        values = list(values)
    if type(values) is list and values and isinstance(values[0], (list, pd.DataFrame)):
        return _objects(values)
    return values


def _objects(items: list[Any]) -> Any:
    """Spares pandas a look inside each item, which for a frame means converting it."""
    return np.fromiter(items, object, len(items))


def _frame(table: Any, ids: Any, columns: dict[str, Any]) -> pd.DataFrame:
    frame = pd.DataFrame(columns, index=pd.Index(ids, dtype=np.int64, name=table.id.name))
    frame.name = table.name
    return frame
