"""Reads region columns, and follows dotted names through them.

A ``DynamicTableRegion`` holds row numbers of another table, its *target*. The target is read once
for a key, and only the rows that the key needs. A dotted name such as "electrodes.location" means
the column "location" of the table that the region "electrodes" points into.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from hdmf.common.alignedtable import AlignedDynamicTable
from hdmf.common.table import DynamicTable, DynamicTableRegion, VectorData, VectorIndex

from fastnwb._engine.arrays.protocols import reader_of
from fastnwb._engine.selection.axes import Array, Indices
from fastnwb._engine.selection.keys import AxisKey
from fastnwb._tables import frames
from fastnwb._tables.columns import takes_axis_key
from fastnwb._tables.offsets import levels_of
from fastnwb._tables.row_keys import parse_rows

# The icephys tables, the deepest in NWB, chain five. The limit turns a cycle into an error.
MAX_REGION_DEPTH = 32

# What a region gives with index=True. There is a list for each ragged level.
RowNumbers: TypeAlias = "int | Indices | list[RowNumbers]"

# Its attribute `depth` counts the regions that this thread is in the middle of following.
_thread = threading.local()


@takes_axis_key
def region_get(
    original: Callable[..., Any],
    region: DynamicTableRegion,
    /,
    arg: object,
    index: bool = False,
    df: bool = True,
    **kwargs: Any,
) -> Any:
    """Return the target's rows as a frame, or with ``index`` their numbers."""
    reader = reader_of(region.data)
    if reader is None or isinstance(arg, str) or not (df or index):
        return original(region, arg, index, df, **kwargs)
    if isinstance(arg, tuple):  # rows, and columns of the target
        rows = reader.read(arg[0])
        distinct_rows(region, rows)
        return region.table[rows, arg[1]]
    rows = reader.read(arg if isinstance(arg, AxisKey) else parse_rows(arg, reader.shape[0]))
    if index:
        return rows
    if not isinstance(rows, np.ndarray):
        _check_row(region, rows)
        return _read_target(region, rows, df=df, index=index, **kwargs)
    distinct, inverse = distinct_rows(region, rows)
    return _read_target(region, distinct, df=df, index=index, **kwargs).iloc[inverse]


def distinct_rows(region: DynamicTableRegion, numbers: Array) -> tuple[Indices, Indices]:
    """Check row numbers from a region. Return the distinct ones, and where each is among those."""
    distinct, inverse = np.unique(numbers, return_inverse=True)
    if len(distinct):
        _check_row(region, distinct[0])
        _check_row(region, distinct[-1])
    return distinct.astype(np.int64), inverse


def _check_row(region: DynamicTableRegion, number: int) -> None:
    """Raise unless the target has this row. Stock takes -1, often meant as none, for the last."""
    # It is no IndexError, which would end a loop over the region in silence.
    if not 0 <= number < len(region.table):
        raise ValueError(
            f"region '{region.name}' points at row {number} of {title_of(region.table)}, which "
            f"has {len(region.table)} rows. To get the row numbers as they are stored, pass "
            "index=True to get() or to a table's to_dataframe(), or read the region's .data[:]"
        )


def first_target_row(
    region: DynamicTableRegion, index: bool = False, df: bool = True, **kwargs: Any
) -> pd.DataFrame | Indices:
    """Return a result of the kind that ``region.get`` gives, without reading the region."""
    if index or not df:
        return region.get(slice(0, 0), index=index, df=df, **kwargs)
    return _read_target(region, slice(0, 1), df=df, index=index, **kwargs)


def _read_target(region: DynamicTableRegion, rows: object, /, **kwargs: Any) -> pd.DataFrame:
    """Read rows of the target, whose own regions may lead on to further tables."""
    depth = getattr(_thread, "depth", 0)
    if depth == MAX_REGION_DEPTH:
        raise RecursionError(
            f"region column '{region.name}' leads through more than {MAX_REGION_DEPTH} tables, "
            "or around a cycle; pass index=True to get row numbers"
        )
    _thread.depth = depth + 1
    try:
        return region.table.get(rows, **kwargs)
    finally:
        _thread.depth = depth


def region_of(column: VectorData) -> DynamicTableRegion | None:
    """Return the region that a flat or ragged column consists of, if it is one."""
    values = levels_of(column)[1] if isinstance(column, VectorIndex) else column
    return values if isinstance(values, DynamicTableRegion) else None


def has_column(table: DynamicTable, name: str) -> bool:
    """Whether the name is "id", a column of the table, or a dotted name that leads to a column."""
    return name == "id" or name in table.colnames or split_dotted(table, name) is not None


def split_dotted(table: DynamicTable, name: str) -> tuple[VectorData, str] | None:
    """Split a dotted name into its region column and the name in the target.

    Return None if the name is one of the table's own, which may hold a dot, or leads nowhere.
    """
    if "." not in name or name in table.colnames:
        return None
    for column, target, rest in _leading_regions(table, name):
        if has_column(target, rest):
            return column, rest
    return None


def _leading_regions(
    table: DynamicTable, name: str
) -> Iterator[tuple[VectorData, DynamicTable, str]]:
    """Yield each region column that the name starts with, its target, and the rest of the name."""
    for head in sorted(table.colnames, key=len, reverse=True):
        if name.startswith(f"{head}."):
            column = DynamicTable.get(table, head)
            region = region_of(column)
            if region is not None:
                yield column, region.table, name.removeprefix(f"{head}.")


def follow(column: VectorData, rows: object, name: str) -> Any:
    """Return the values of the target's column ``name`` that these rows of a region point at.

    The result is nested as the row numbers are. With the locations ["CA1", "CA3"]:

        row numbers [[1, 1], [0]]  ->  [["CA3", "CA3"], ["CA1"]]
    """
    region = region_of(column)
    assert region is not None
    numbers = column.get(rows, index=True, df=False)
    distinct, _ = distinct_rows(region, np.concatenate([np.zeros(0, np.int64), *_flatten(numbers)]))
    values = DynamicTable.get(region.table, (distinct if len(distinct) else slice(0), name))
    if isinstance(values, pd.DataFrame):
        values = frames.single_rows(values)
    if not isinstance(values, np.ndarray):
        values = np.fromiter(values, object, len(values))
    return _map_nested(lambda some: values[distinct.searchsorted(some)], numbers)


def _flatten(numbers: RowNumbers) -> Iterator[Indices]:
    if isinstance(numbers, list):
        for inner in numbers:
            yield from _flatten(inner)
    else:
        yield np.array(numbers, np.int64, ndmin=1)


def _map_nested(look_up: Callable[[int | Indices], object], numbers: RowNumbers) -> object:
    if isinstance(numbers, list):
        return [_map_nested(look_up, inner) for inner in numbers]
    return look_up(numbers)


def unknown_column_message(table: DynamicTable, name: str) -> str:
    """Say that there is no such column, and list those of the table where the name goes wrong."""
    last_table, rest = table, name
    while inner := _next_table(last_table, rest):
        last_table, rest = inner
    message = f"{title_of(table)} has no column {name!r}"
    if rest != name:
        message += f", as it leads to {title_of(last_table)}, which has no column {rest!r}"
    return f"{message}; {list_columns(last_table)}"


def _next_table(table: DynamicTable, name: str) -> tuple[DynamicTable, str] | None:
    """Return the target or category that a wrong name leads into, and the rest of the name."""
    candidates = [(target, rest) for _, target, rest in _leading_regions(table, name)]
    head, dot, rest = name.partition(".")
    if dot and isinstance(table, AlignedDynamicTable) and head in table.category_tables:
        candidates.append((table.category_tables[head], rest))
    return next((candidate for candidate in candidates if not has_column(*candidate)), None)


def title_of(table: DynamicTable) -> str:
    return f"{type(table).__name__} '{table.name}'"


def list_columns(table: DynamicTable) -> str:
    listed = f"its columns are: {', '.join(('id', *table.colnames))}"
    if isinstance(table, AlignedDynamicTable) and table.category_tables:
        categories = table.category_tables.items()
        each = (f"{name} ({', '.join(category.colnames)})" for name, category in categories)
        listed += f"; its categories are: {', '.join(each)}"
    return listed
