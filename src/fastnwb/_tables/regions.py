"""Region columns: the target table is read once, and only its rows that are needed.

Names such as "electrodes.location", which follow a region to a column of its table.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from hdmf.common import (
    AlignedDynamicTable,
    DynamicTable,
    DynamicTableRegion,
    VectorData,
    VectorIndex,
)

from fastnwb._arrays.protocols import Values, reader_of
from fastnwb._selection.axes import Array, Indices
from fastnwb._selection.keys import AxisKey
from fastnwb._tables import frames
from fastnwb._tables.columns import Stock, takes_axis_key
from fastnwb._tables.offsets import levels_of
from fastnwb._tables.row_keys import parse_rows

# The icephys tables, the deepest in NWB, chain five. The limit turns a cycle into an error.
MAX_REGION_DEPTH = 32

_thread = threading.local()


@contextmanager
def _following(region: DynamicTableRegion) -> Iterator[None]:
    depth = getattr(_thread, "depth", 0)
    if depth == MAX_REGION_DEPTH:
        raise RecursionError(
            f"region column '{region.name}' leads through more than {MAX_REGION_DEPTH} tables, "
            "or around a cycle; pass index=True to get row numbers"
        )
    _thread.depth = depth + 1
    try:
        yield
    finally:
        _thread.depth = depth


@takes_axis_key
def get(
    stock: Stock,
    region: DynamicTableRegion,
    arg: object,
    index: bool = False,
    df: bool = True,
    **kwargs: Any,
) -> Values:
    reader = reader_of(region.data)
    if reader is None or isinstance(arg, (str, tuple)) or not (df or index):
        return stock(region, arg, index, df, **kwargs)
    rows = reader.read(arg if isinstance(arg, AxisKey) else parse_rows(arg, reader.shape[0]))
    if index:
        return rows
    with _following(region):
        if not isinstance(rows, np.ndarray):
            return region.table.get(rows, df=df, index=index, **kwargs)
        distinct, inverse = np.unique(rows, return_inverse=True)
        frame = region.table.get(distinct.astype(np.int64), df=df, index=index, **kwargs)
        return frame.iloc[inverse]


def first_target_row(
    region: DynamicTableRegion, index: bool = False, df: bool = True, **kwargs: Any
) -> Values:
    """A result of the kind that ``region.get`` gives, without reading the region."""
    if index or not df:
        return region.get(slice(0, 0), index=index, df=df, **kwargs)
    with _following(region):
        return region.table.get(slice(0, 1), df=df, index=index, **kwargs)


def region_of(column: VectorData) -> DynamicTableRegion | None:
    values = levels_of(column)[1] if isinstance(column, VectorIndex) else column
    return values if isinstance(values, DynamicTableRegion) else None


def has_column(table: DynamicTable, name: str) -> bool:
    return name == "id" or name in table.colnames or split_name(table, name) is not None


def split_name(table: DynamicTable, name: str) -> tuple[VectorData, str] | None:
    """The column of the region, and the rest of the name. None for a column of the table's own."""
    if "." not in name or name in table.colnames:
        return None
    for column, target, rest in _regions_along(table, name):
        if has_column(target, rest):
            return column, rest
    return None


def _regions_along(
    table: DynamicTable, name: str
) -> Iterator[tuple[VectorData, DynamicTable, str]]:
    """Each region column that the name starts with, its table, and the rest of the name."""
    for head in sorted(table.colnames, key=len, reverse=True):
        if name.startswith(f"{head}."):
            column = DynamicTable.get(table, head)
            if (region := region_of(column)) is not None:
                yield column, region.table, name[len(head) + 1 :]


def unknown_column_message(table: DynamicTable, name: str) -> str:
    """Says that there is no such column, and lists those of the table where the name goes wrong."""
    owner, rest = table, name
    while inner := _next_table(owner, rest):
        owner, rest = inner
    message = f"{title_of(table)} has no column {name!r}"
    if rest != name:
        message += f", as it leads to {title_of(owner)}, which has no column {rest!r}"
    return f"{message}; {list_columns(owner)}"


def _next_table(table: DynamicTable, name: str) -> tuple[DynamicTable, str] | None:
    """The region's table or the category that a name leads into, and the rest that it lacks."""
    ways = [(target, rest) for _, target, rest in _regions_along(table, name)]
    head, dot, rest = name.partition(".")
    if dot and isinstance(table, AlignedDynamicTable) and head in table.category_tables:
        ways.append((table.category_tables[head], rest))
    return next((way for way in ways if not has_column(*way)), None)


def title_of(table: DynamicTable) -> str:
    return f"{type(table).__name__} '{table.name}'"


def list_columns(table: DynamicTable) -> str:
    listed = f"its columns are: {', '.join(('id', *table.colnames))}"
    if isinstance(table, AlignedDynamicTable) and table.category_tables:
        categories = table.category_tables.items()
        each = (f"{name} ({', '.join(category.colnames)})" for name, category in categories)
        listed += f"; its categories are: {', '.join(each)}"
    return listed


def follow(column: VectorData, rows: object, name: str) -> Values:
    """What these rows of a region point at, in the form of its row numbers."""
    region = region_of(column)
    assert region is not None
    numbers = column.get(rows, index=True, df=False)
    distinct = np.unique(np.concatenate([np.zeros(0, np.int64), *_leaves(numbers)]))
    values = _as_array(
        DynamicTable.get(region.table, (distinct if len(distinct) else slice(0), name))
    )
    return _rebuilt(numbers, lambda some: values[distinct.searchsorted(some)])


def _leaves(numbers: object) -> Iterator[Indices]:
    if isinstance(numbers, list):
        for inner in numbers:
            yield from _leaves(inner)
    else:
        yield np.array(numbers, np.int64, ndmin=1)


def _rebuilt(numbers: Values, pick: Callable[[Indices], Values]) -> Values:
    return [_rebuilt(n, pick) for n in numbers] if isinstance(numbers, list) else pick(numbers)


def _as_array(values: Values) -> Array:
    if isinstance(values, pd.DataFrame):
        values = frames.single_rows(values)
    return values if isinstance(values, np.ndarray) else np.fromiter(values, object, len(values))
