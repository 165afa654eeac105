"""Row keys for an AlignedDynamicTable, whose own `get` knows only a few."""

from typing import Any

import numpy as np
from hdmf.common import AlignedDynamicTable, DynamicTable

from fastnwb._arrays.protocols import Values
from fastnwb._errors import UnknownColumnError
from fastnwb._tables.columns import Stock
from fastnwb._tables.dotted import has_column, unknown_column_message
from fastnwb._tables.row_keys import refuse_misleading
from fastnwb._tables.tables import failed_lookup, is_fast_table, is_names, table_rows, with_all_rows


def get(stock: Stock, table: AlignedDynamicTable, item: object, **kwargs: Any) -> Values:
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


def get_category(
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
