"""Rows and columns of a DynamicTable.

Row keys for an AlignedDynamicTable, whose own `get` knows only a few.
"""

from collections.abc import Container, Iterator, Sequence
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
from hdmf.common import AlignedDynamicTable, DynamicTable, DynamicTableRegion, VectorIndex

from fastnwb._arrays.protocols import ArrayReader, Values, read_from, reader_of
from fastnwb._errors import OutOfRangeError, RowKeyError, UnknownColumnError
from fastnwb._selection.axes import Axis, Stride
from fastnwb._tables import frames
from fastnwb._tables.columns import Stock, is_fast, unwrap
from fastnwb._tables.regions import (
    follow,
    has_column,
    list_columns,
    split_name,
    title_of,
    unknown_column_message,
)
from fastnwb._tables.row_keys import Rows, axis_of_rows, parse_rows, refuse_misleading


def is_fast_table(table: DynamicTable) -> bool:
    # A table stored without ids is given a list of them.
    return is_fast(table.id.data) or any(is_fast(c.data) for c in table.columns[:1])


def table_rows(table: DynamicTable, key: object) -> Rows:
    if isinstance(key, bool):
        raise RowKeyError(f"cannot select rows with {key!r}")
    if ids := reader_of(table.id.data):
        ids.check_open()
    refuse_misleading(key, table)
    try:
        return parse_rows(key, len(table))
    except OutOfRangeError as error:
        raise IndexError(
            f"Row index {error.index} out of range for {title_of(table)} (length {len(table)})."
        ) from None


def is_names(part: object) -> TypeGuard[Sequence[str]]:
    sequences = (list, tuple, np.ndarray, pd.Index)
    return isinstance(part, sequences) and all(isinstance(name, str) for name in part)


def with_all_rows(key: object) -> object:
    """A list of names stands for all rows of those columns."""
    if isinstance(key, (list, np.ndarray, pd.Index)) and getattr(key, "ndim", 1) == 1:
        return (slice(None), key) if len(key) and is_names(key) else key
    return key


def get(
    stock: Stock,
    table: DynamicTable,
    key: object,
    default: object = None,
    df: bool = True,
    index: bool = True,
    **kwargs: Any,
) -> Values:
    if isinstance(key, str) or not (df or index) or not is_fast_table(table):
        return stock(table, key, default, df, index, **kwargs)
    key = with_all_rows(key)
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
    if followed := split_name(table, names):
        return follow(followed[0], table_rows(table, rows), followed[1])
    return stock(table, names)[rows]


def _check_names(table: DynamicTable, names: Sequence[str]) -> None:
    unknown = [str(name) for name in names if not has_column(table, name)]
    if unknown:
        message = unknown_column_message(table, unknown[0])
        if unknown[1:]:
            message += f". Also unknown: {', '.join(map(repr, unknown[1:]))}"
        raise UnknownColumnError(unknown[0], message)


def getitem(stock: Stock, table: DynamicTable, key: object) -> Values:
    """Stock's error for an unknown name only repeats it."""
    try:
        return stock(table, key)
    except KeyError as error:
        if isinstance(key, str) and error.args == (key,) and is_fast_table(table):
            raise failed_lookup(table, key) from None
        raise


def failed_lookup(table: DynamicTable, name: str) -> UnknownColumnError:
    """For a name that stock did not find, which may yet be one that works together with rows."""
    if not has_column(table, name):
        return UnknownColumnError(name, unknown_column_message(table, name))
    advice = f"to read {name!r} from {title_of(table)}, use table[:, {name!r}]"
    return UnknownColumnError(name, f"{advice}; {list_columns(table)}")


def to_dataframe(stock: Stock, table: DynamicTable, *args: Any, **kwargs: Any) -> pd.DataFrame:
    if args or not _are_frame_options(kwargs) or not is_fast_table(table):
        return stock(table, *args, **kwargs)
    rows = table_rows(table, slice(None))
    return _all_columns(table, rows, True, **{"index": False, **kwargs})


def region_to_dataframe(stock: Stock, region: DynamicTableRegion, **kwargs: Any) -> pd.DataFrame:
    """Stock makes a frame of the whole target table, and then picks the region's rows."""
    table = region.table
    plain = type(table).to_dataframe is DynamicTable.to_dataframe and _are_frame_options(kwargs)
    if not (plain and is_fast(region.data) and is_fast_table(table) and len(region.data)):
        return stock(region, **kwargs)
    distinct, inverse = np.unique(read_from(region.data, slice(None)), return_inverse=True)
    rows = table_rows(table, distinct)
    return _all_columns(table, rows, True, **{"index": False, **kwargs}).iloc[inverse]


def _are_frame_options(kwargs: dict[str, Any]) -> bool:
    """Anything else goes to stock, which knows what to say about it."""
    kinds = {"exclude": (set, type(None)), "index": (bool,)}
    return all(isinstance(value, kinds.get(name, ())) for name, value in kwargs.items())


def _all_columns(table: DynamicTable, rows: Rows, df: bool, index: bool, **kwargs: Any) -> Values:
    selected = select(table, rows, table.colnames, df, index, **kwargs)
    if df and "name" in table.colnames and "name" in selected:
        # Stock overwrites this column by accident, and existing code must see no difference.
        del selected.__dict__["name"]
        selected.name = table.name
    return selected


def reads_to_prefetch(
    table: DynamicTable, rows: Rows, names: Sequence[str]
) -> Iterator[tuple[ArrayReader, Axis]]:
    """What these cells are known to need before anything has been read."""
    axis = Stride(rows, 1) if isinstance(rows, int) else axis_of_rows(rows, len(table))
    own = (DynamicTable.get(table, name) for name in names if name in table.colnames)
    for column in (table.id, *own):
        if reader := reader_of(unwrap(column.data)):
            yield reader, axis
        takes_all_values = isinstance(column, VectorIndex) and axis.count == len(table)
        if takes_all_values and (reader := reader_of(unwrap(column.target.data))):
            yield reader, Stride(0, len(column.target))


def select(
    table: DynamicTable,
    rows: Rows,
    names: Sequence[str],
    df: bool,
    index: bool,
    exclude: Container[str] | None = None,
    **kwargs: Any,
) -> Values:
    names = [name for name in names if exclude is None or name not in exclude]
    if reader := reader_of(table.id.data):
        reader.prefetch(reads_to_prefetch(table, rows, names))
    ids = table.id[rows]
    cells = {}
    for name in names:
        if followed := split_name(table, name):
            cells[name] = follow(followed[0], rows, followed[1])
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


def aligned_get(stock: Stock, table: AlignedDynamicTable, item: object, **kwargs: Any) -> Values:
    if item is None or isinstance(item, str) or not is_fast_table(table):
        return stock(table, item, **kwargs)
    item = with_all_rows(item)
    if not isinstance(item, tuple):
        return stock(table, table_rows(table, item), **kwargs)
    if len(item) not in (2, 3):
        return stock(table, item, **kwargs)
    if _is_category(item[0]):
        refuse_misleading(item[-1], table)
        return stock(table, item, **kwargs)
    if isinstance(item[0], (int, np.integer)) and not _names_own_columns(table, item[1:]):
        try:
            return stock(table, item, **kwargs)
        except KeyError:
            _check_cell_name(table, item[1])
            raise

    # Stock takes neither several rows first, nor a column without its category.
    rows = table_rows(table, item[0])
    columns = item[1:] if len(item) == 3 else item[1]
    if isinstance(columns, tuple) and len(columns) == 2 and columns[0] in _categories(table):
        return DynamicTable.get(table.get_category(columns[0]), (rows, columns[1]), **kwargs)
    names = [columns] if isinstance(columns, str) else columns
    if is_names(names) and len(names) and all(name in table.category_tables for name in names):
        return stock(table, rows, **kwargs)[columns]
    return DynamicTable.get(table, (rows, columns), **kwargs)


def aligned_get_category(
    stock: Stock, table: AlignedDynamicTable, *args: Any, **kwargs: Any
) -> DynamicTable:
    """Stock takes any name that is no column for a category, and its error only repeats it."""
    try:
        return stock(table, *args, **kwargs)
    except KeyError:
        if not is_fast_table(table):
            raise
        raise failed_lookup(table, args[0] if args else kwargs["name"]) from None


def _check_cell_name(table: AlignedDynamicTable, key: object) -> None:
    """Stock looks up ``(category, column)`` in a frame, whose error does not list the columns."""
    if isinstance(key, tuple) and len(key) == 2 and is_names(key):
        category = table.get_category(key[0])
        if not has_column(category, key[1]):
            raise UnknownColumnError(key, unknown_column_message(category, key[1])) from None


def _is_category(part: object) -> bool:
    return part is None or isinstance(part, str)


def _names_own_columns(table: AlignedDynamicTable, parts: tuple[object, ...]) -> bool:
    names = [parts[0]] if isinstance(parts[0], str) else parts[0]
    if len(parts) != 1 or not is_names(names) or not len(names):
        return False
    return not any(name in _categories(table) for name in names)


def _categories(table: AlignedDynamicTable) -> list[str]:
    return [table.name, *table.category_tables]
