"""Rows and columns of a DynamicTable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable, DynamicTableRegion, VectorIndex

from fastnwb._errors import RowKeyError
from fastnwb._planning.keys import OutOfRangeError
from fastnwb._storage.dataset import FastDataset
from fastnwb._tables import frames
from fastnwb._tables.columns import Stock, is_fast
from fastnwb._tables.row_keys import Rows, parse_rows, refuse_misleading


def is_fast_table(table: Any) -> bool:
    # A table stored without ids is given a list of them.
    return type(table.id.data) is FastDataset or any(is_fast(c.data) for c in table.columns[:1])


def table_rows(table: Any, key: Any) -> Rows:
    if isinstance(key, bool):
        raise RowKeyError(f"cannot select rows with {key!r}")
    if type(table.id.data) is FastDataset:
        table.id.data._fastnwb_reader.stored.check_open()
    refuse_misleading(key, table)
    try:
        return parse_rows(key, len(table))
    except OutOfRangeError as error:
        raise IndexError(
            f"Row index {error.index} out of range for {type(table).__name__} '{table.name}' "
            f"(length {len(table)})."
        ) from None


def is_names(part: Any) -> bool:
    sequence = isinstance(part, (list, tuple, np.ndarray, pd.Index))
    return sequence and all(isinstance(name, str) for name in part)


def get(
    stock: Stock,
    table: Any,
    key: Any,
    default: Any = None,
    df: bool = True,
    index: bool = True,
    **kwargs: Any,
) -> Any:
    if isinstance(key, str) or not (df or index) or not is_fast_table(table):
        return stock(table, key, default, df, index, **kwargs)
    if not isinstance(key, tuple):
        return _all_columns(table, table_rows(table, key), df, index, **kwargs)
    if len(key) < 2:
        raise RowKeyError("a tuple key is (rows, column) or (rows, [columns])")
    rows, names = key[:2]
    if is_names(names):
        _check_names(table, names)
        return select(table, table_rows(table, rows), list(names), df, index, **kwargs)
    refuse_misleading(rows, table)
    if not isinstance(names, str):
        return stock(table, key, default, df, index, **kwargs)
    _check_names(table, [names])
    return stock(table, names)[rows]


def _check_names(table: Any, names: Sequence[str]) -> None:
    unknown = [str(name) for name in names if name != "id" and name not in table.colnames]
    if unknown:
        raise KeyError(
            f"{type(table).__name__} '{table.name}' has no column {', '.join(map(repr, unknown))}; "
            f"its columns are: {', '.join(('id', *table.colnames))}"
        )


def to_dataframe(stock: Stock, table: Any, *args: Any, **kwargs: Any) -> Any:
    if args or not _are_frame_options(kwargs) or not is_fast_table(table):
        return stock(table, *args, **kwargs)
    rows = table_rows(table, slice(None))
    return _all_columns(table, rows, True, **{"index": False, **kwargs})


def region_to_dataframe(stock: Stock, region: Any, **kwargs: Any) -> Any:
    """Stock makes a frame of the whole target table, and then picks the region's rows."""
    table = region.table
    plain = type(table).to_dataframe is DynamicTable.to_dataframe and _are_frame_options(kwargs)
    if not (plain and is_fast(region.data) and is_fast_table(table) and len(region.data)):
        return stock(region, **kwargs)
    distinct, inverse = np.unique(region.data[:], return_inverse=True)
    rows = table_rows(table, distinct)
    return _all_columns(table, rows, True, **{"index": False, **kwargs}).iloc[inverse]


def _are_frame_options(kwargs: dict[str, Any]) -> bool:
    """Anything else goes to stock, which knows what to say about it."""
    kinds = {"exclude": (set, type(None)), "index": (bool,)}
    return all(isinstance(value, kinds.get(name, ())) for name, value in kwargs.items())


def _all_columns(table: Any, rows: Rows, df: bool, index: bool, **kwargs: Any) -> Any:
    selected = select(table, rows, table.colnames, df, index, **kwargs)
    if df and "name" in table.colnames and "name" in selected:
        # Stock overwrites this column by accident, and existing code must see no difference.
        del vars(selected)["name"]
        selected.name = table.name
    return selected


def select(
    table: Any,
    rows: Rows,
    names: Sequence[str],
    df: bool,
    index: bool,
    exclude: Any = None,
    **kwargs: Any,
) -> Any:
    ids = table.id[rows]
    cells = {}
    for name in names:
        if exclude is not None and name in exclude:
            continue
        column = DynamicTable.get(table, name)
        if column is table.id:
            cells[name] = ids
            continue
        values = column.target if isinstance(column, VectorIndex) else column
        as_numbers = index and isinstance(values, DynamicTableRegion)
        cells[name] = column.get(rows, df=df and not as_numbers, index=index, **kwargs)
    if not df:
        return [ids, *cells.values()]
    return (frames.one_row if isinstance(rows, int) else frames.many_rows)(table, ids, cells)
