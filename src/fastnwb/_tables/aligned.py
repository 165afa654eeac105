"""Row keys for an AlignedDynamicTable, whose own `get` knows only a few."""

from typing import Any

import numpy as np
from hdmf.common import AlignedDynamicTable, DynamicTable

from fastnwb._arrays.protocols import Values
from fastnwb._tables.columns import Stock
from fastnwb._tables.row_keys import refuse_misleading
from fastnwb._tables.tables import is_fast_table, is_names, table_rows, with_all_rows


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
        return stock(table, item, **kwargs)

    # Stock takes neither several rows first, nor a column without its category.
    rows = table_rows(table, item[0])
    columns = item[1:] if len(item) == 3 else item[1]
    if isinstance(columns, tuple) and len(columns) == 2 and columns[0] in _categories(table):
        return DynamicTable.get(table.get_category(columns[0]), (rows, columns[1]), **kwargs)
    names = [columns] if isinstance(columns, str) else columns
    if is_names(names) and len(names) and all(name in table.category_tables for name in names):
        return stock(table, rows, **kwargs)[columns]
    return DynamicTable.get(table, (rows, columns), **kwargs)


def _is_category(part: object) -> bool:
    return part is None or isinstance(part, str)


def _names_own_columns(table: AlignedDynamicTable, parts: tuple[object, ...]) -> bool:
    names = [parts[0]] if isinstance(parts[0], str) else parts[0]
    if len(parts) != 1 or not is_names(names) or not len(names):
        return False
    return not any(name in _categories(table) for name in names)


def _categories(table: AlignedDynamicTable) -> list[str]:
    return [table.name, *table.category_tables]
