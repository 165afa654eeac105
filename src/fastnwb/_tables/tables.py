"""Patches that select rows and columns of a ``DynamicTable`` or an ``AlignedDynamicTable``.

A key is parsed once, and then each column that is wanted reads just those rows. ``df`` and
``index`` are hdmf's options: whether to return a frame, and whether a region gives row numbers.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeGuard

import numpy as np
from hdmf.common.alignedtable import AlignedDynamicTable
from hdmf.common.table import DynamicTable, DynamicTableRegion, VectorData, VectorIndex
from pandas import DataFrame, Index

from fastnwb._common.errors import (
    DamagedIndexError,
    OutOfRangeError,
    RowKeyError,
    UnknownColumnError,
)
from fastnwb._engine.arrays.protocols import ArrayReader, read_from, reader_of
from fastnwb._engine.selection.axes import Axis, Rows, Stride, axis_of_rows
from fastnwb._tables import frames, regions
from fastnwb._tables.columns import is_fast, unwrap
from fastnwb._tables.offsets import is_checked
from fastnwb._tables.regions import has_column, title_of, unknown_column_message
from fastnwb._tables.row_keys import by_position, parse_rows

# The parameters of `DynamicTable.to_dataframe` in their order, and the types that each takes.
FRAME_OPTIONS: dict[str, tuple[type, ...]] = {
    "exclude": (set, type(None)),
    "index": (bool, np.bool_),
}
# Whether a notebook's preview is being made.
_is_previewing = ContextVar("is_previewing", default=False)


def is_fast_table(table: DynamicTable) -> bool:
    # A table that is stored without ids is given a list of them, so a column must tell.
    return is_fast(table.id.data) or any(is_fast(column.data) for column in table.columns[:1])


def asks_for_column(args: tuple[object, ...]) -> bool:
    """Whether these are the arguments of ``table.get(name)``, which stock answers."""
    return len(args) > 1 and isinstance(args[1], str)


def dynamic_table_get(
    original: Callable[..., Any],
    table: DynamicTable,
    /,
    key: object,
    default: object = None,
    df: bool = True,
    index: bool = True,
    **kwargs: Any,
) -> Any:
    """Read by a key of the form ``rows``, ``[names]``, ``(rows, name)`` or ``(rows, [names])``."""
    if df and not kwargs:
        # Loops ask for a column or a cell, for which stock's own look-up is right and quickest.
        kind = type(key)
        if kind is str:
            return original(table, key, default)
        if kind is tuple and _is_cell(table, key):  # type: ignore[arg-type]
            return original(table, key, default)
        if kind is int and is_fast_table(table):
            return read_columns(table, parse_table_rows(table, key), table.colnames, df, index)
    if isinstance(key, str) or not (df or index) or not is_fast_table(table):
        return original(table, key, default, df, index, **kwargs)
    key = _with_all_rows(key)
    if not isinstance(key, tuple):
        return _read_all_columns(table, parse_table_rows(table, key), df, index, **kwargs)
    if len(key) < 2:
        raise RowKeyError("a tuple key is (rows, column) or (rows, [columns])")
    rows, names = key[:2]
    if _is_list_of_names(names):
        _check_names(table, names)
        return read_columns(table, parse_table_rows(table, rows), list(names), df, index, **kwargs)
    rows = by_position(rows, table)
    if not isinstance(names, str):
        return original(table, (rows, *key[1:]), default, df, index, **kwargs)
    _check_names(table, [names])
    if dotted := regions.split_dotted(table, names):
        return regions.follow(dotted[0], parse_table_rows(table, rows), dotted[1])
    return original(table, names)[rows]


def _is_cell(table: DynamicTable, key: tuple[object, ...]) -> bool:
    return (
        len(key) == 2 and type(key[0]) is int and type(key[1]) is str and key[1] in table.colnames
    )


def dynamic_table_getitem(
    original: Callable[[DynamicTable, object], Any], table: DynamicTable, key: object
) -> Any:
    """List the columns in the error for an unknown name. Stock's error only repeats the name."""
    try:
        return original(table, key)
    except KeyError as error:
        if isinstance(key, str) and error.args == (key,) and is_fast_table(table):
            raise _lookup_error(table, key) from None
        raise


def dynamic_table_to_dataframe(
    original: Callable[..., DataFrame], table: DynamicTable, *args: Any, **kwargs: Any
) -> DataFrame:
    """Read the whole table."""
    options = dict(zip(FRAME_OPTIONS, args, strict=False)) | kwargs
    is_valid = len(options) == len(args) + len(kwargs) and _are_valid_frame_options(options)
    if not is_valid or not is_fast_table(table):
        return original(table, *args, **kwargs)
    return _read_all_columns(table, parse_table_rows(table, slice(None)), **options)


def dynamic_table_generate_html_repr(
    original: Callable[..., str], table: DynamicTable, /, *args: Any, **kwargs: Any
) -> str:
    """Show a table even if a column has a damaged index. The cells of that column say so."""
    token = _is_previewing.set(True)
    try:
        return original(table, *args, **kwargs)
    finally:
        _is_previewing.reset(token)


def region_to_dataframe(
    original: Callable[..., DataFrame], region: DynamicTableRegion, /, **kwargs: Any
) -> DataFrame:
    """Read only the rows that the region points at. Stock makes a frame of the whole target."""
    if not (is_fast(region.data) and len(region.data)):
        return original(region, **kwargs)
    table = region.table
    distinct, inverse = regions.distinct_rows(region, read_from(region.data, slice(None)))
    is_overridden = type(table).to_dataframe is not DynamicTable.to_dataframe
    if is_overridden or not _are_valid_frame_options(kwargs) or not is_fast_table(table):
        return original(region, **kwargs)
    return _read_all_columns(table, parse_table_rows(table, distinct), **kwargs).iloc[inverse]


def _are_valid_frame_options(options: dict[str, object]) -> bool:
    # Any others go to stock, which has the error for them.
    return all(isinstance(value, FRAME_OPTIONS.get(name, ())) for name, value in options.items())


def parse_table_rows(table: DynamicTable, key: object, usage: str = "table[{}]") -> Rows:
    """Do what `parse_rows` does, with the checks and the errors of a table."""
    if reader := reader_of(table.id.data):
        reader.check_open()
        if type(key) is int and 0 <= key < reader.shape[0]:
            return key
    try:
        return parse_rows(by_position(key, table, usage), len(table))
    except OutOfRangeError as error:
        raise IndexError(
            f"Row index {error.index} out of range for {title_of(table)} (length {len(table)})."
        ) from None


def _is_list_of_names(item: object) -> TypeGuard[Sequence[str]]:
    sequences = (list, tuple, np.ndarray, Index)
    return isinstance(item, sequences) and all(isinstance(name, str) for name in item)


def _with_all_rows(key: object) -> object:
    """Turn ``[names]`` into ``(slice(None), [names])``, and leave any other key as it is."""
    if isinstance(key, (list, np.ndarray, Index)) and getattr(key, "ndim", 1) == 1:
        return (slice(None), key) if len(key) and _is_list_of_names(key) else key
    return key


def _check_names(table: DynamicTable, names: Sequence[str]) -> None:
    if unknown := [str(name) for name in names if not has_column(table, name)]:
        message = unknown_column_message(table, unknown[0])
        if unknown[1:]:
            message += f". Also unknown: {', '.join(map(repr, unknown[1:]))}"
        raise UnknownColumnError(unknown[0], message)


def _lookup_error(table: DynamicTable, name: str) -> UnknownColumnError:
    """Return the error for ``table[name]``. A dotted name is valid, but only together with rows."""
    if not has_column(table, name):
        return UnknownColumnError(name, unknown_column_message(table, name))
    advice = f"to read {name!r} from {title_of(table)}, use table[:, {name!r}]"
    return UnknownColumnError(name, f"{advice}; {regions.list_columns(table)}")


def _read_all_columns(
    table: DynamicTable, rows: Rows, df: bool = True, index: bool = False, **kwargs: Any
) -> Any:
    """Call `read_columns` for every column. The defaults are those of ``to_dataframe``."""
    return read_columns(table, rows, table.colnames, df, index, **kwargs)


def read_columns(
    table: DynamicTable,
    rows: Rows,
    names: Sequence[str],
    df: bool,
    index: bool,
    exclude: Container[str] | None = None,
    **kwargs: Any,
) -> Any:
    """Return a frame, or without ``df`` a list of the ids and of each column's values."""
    if exclude:
        names = [name for name in names if name not in exclude]
    id_column = table.id
    if reader := reader_of(id_column.data):
        reader.prefetch(reads_to_prefetch(table, rows, names))
    ids = id_column[rows]
    cells = {}
    for name in names:
        if "." in name and (dotted := regions.split_dotted(table, name)):
            cells[name] = regions.follow(dotted[0], rows, dotted[1])
            continue
        column = DynamicTable.get(table, name)
        if column is id_column:
            cells[name] = ids
            continue
        if type(column) is VectorData:  # which takes no options
            cells[name] = column.get(rows)
            continue
        values = column.target if isinstance(column, VectorIndex) else column
        gives_numbers = index and isinstance(values, DynamicTableRegion)
        try:
            cells[name] = column.get(rows, df=df and not gives_numbers, index=index, **kwargs)
        except DamagedIndexError:
            if not _is_previewing.get():
                raise
            cells[name] = "(damaged index)"
    if not df:
        return [ids, *cells.values()]
    make_frame = frames.one_row if isinstance(rows, int) else frames.many_rows
    return make_frame(table, ids, cells)


def reads_to_prefetch(
    table: DynamicTable, rows: Rows, names: Sequence[str]
) -> Iterator[tuple[ArrayReader, Axis]]:
    """Yield the reads for these cells that are known beforehand, for a URL to fetch together.

    Which values of a ragged column are needed depends on its offsets, unless all rows are wanted.
    """
    axis = axis_of_rows(rows, len(table))
    columns = (DynamicTable.get(table, name) for name in names if name in table.colnames)
    for column in (table.id, *columns):
        if reader := reader_of(unwrap(column.data)):
            is_read_whole = isinstance(column, VectorIndex) and not is_checked(column)
            yield reader, Stride(0, len(column)) if is_read_whole and axis.count else axis
        if isinstance(column, VectorIndex) and axis.count == len(table):
            reader = reader_of(unwrap(column.target.data))
            if reader is not None:
                yield reader, Stride(0, len(column.target))


def aligned_table_get(
    original: Callable[..., Any], table: AlignedDynamicTable, /, item: object, **kwargs: Any
) -> Any:
    """Let an aligned table take every key that a plain one does. Stock knows only a few."""
    if _is_category_key(item) or not is_fast_table(table):
        return original(table, item, **kwargs)
    item = _with_all_rows(item)
    if not isinstance(item, tuple):
        return original(table, parse_table_rows(table, item), **kwargs)
    if len(item) not in (2, 3):
        return original(table, item, **kwargs)
    if _is_category_key(item[0]):
        return original(table, (*item[:-1], by_position(item[-1], table)), **kwargs)
    columns = item[1:] if len(item) == 3 else item[1]
    is_one_row = isinstance(item[0], (int, np.integer))
    if is_one_row and (len(item) == 3 or not _are_own_columns(table, columns)):
        try:
            return original(table, item, **kwargs)
        except KeyError:
            _check_column_of_category(table, item[1])
            raise
    # Stock refuses the rest: several rows first, or a column without its category. `columns` is
    # (category, name), one or more categories, or one or more of the table's own columns.
    rows = parse_table_rows(table, item[0])
    if isinstance(columns, tuple) and len(columns) == 2 and columns[0] in _categories(table):
        return DynamicTable.get(table.get_category(columns[0]), (rows, columns[1]), **kwargs)
    names = _as_names(columns)
    if names and all(name in table.category_tables for name in names):
        return original(table, rows, **kwargs)[columns]
    return DynamicTable.get(table, (rows, columns), **kwargs)


def aligned_table_get_category(
    original: Callable[..., DynamicTable],
    table: AlignedDynamicTable,
    *args: Any,
    **kwargs: Any,
) -> DynamicTable:
    """List the columns in the error, as stock looks for any unknown name among the categories."""
    try:
        return original(table, *args, **kwargs)
    except KeyError:
        if not is_fast_table(table):
            raise
        raise _lookup_error(table, args[0] if args else kwargs["name"]) from None


def _check_column_of_category(table: AlignedDynamicTable, key: object) -> None:
    """List the columns if ``(category, name)`` is unknown. Stock's error comes from pandas."""
    if isinstance(key, tuple) and len(key) == 2 and _is_list_of_names(key):
        category = table.get_category(key[0])
        if not has_column(category, key[1]):
            raise UnknownColumnError(key, unknown_column_message(category, key[1])) from None


def _is_category_key(item: object) -> bool:
    return item is None or isinstance(item, str)


def _as_names(item: object) -> list[str]:
    """Return one name or several as a list, which is empty for anything else."""
    names = [item] if isinstance(item, str) else item
    return list(names) if _is_list_of_names(names) else []


def _are_own_columns(table: AlignedDynamicTable, item: object) -> bool:
    names = _as_names(item)
    return bool(names) and not any(name in _categories(table) for name in names)


def _categories(table: AlignedDynamicTable) -> list[str]:
    return [table.name, *table.category_tables]
