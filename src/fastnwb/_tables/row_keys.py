"""Keys that select rows."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable

from fastnwb._errors import RowKeyError
from fastnwb._selection.axes import Axis, Indices, Stride, from_indices
from fastnwb._selection.keys import as_part, check_mask, in_range, is_mask, position_in, spell_out

Rows: TypeAlias = int | slice | Indices


def parse_rows(key: object, length: int, any_mask_length: bool = False) -> Rows:
    """One row, a slice, or an array of rows; all in range and counted from the start."""
    try:
        part = as_part(key)
    except TypeError as error:
        raise RowKeyError(str(error)) from None
    if isinstance(part, int):
        return position_in(part, length)
    if isinstance(part, range):
        part = spell_out(part, length)
    if isinstance(part, slice):
        return part
    if not isinstance(part, np.ndarray) or part.ndim != 1:
        what = f"an array of {part.ndim} dimensions" if hasattr(part, "ndim") else repr(key)
        raise RowKeyError(f"cannot select rows with {what}")
    if is_mask(part):
        if not any_mask_length:
            check_mask(part, (length,))
        part = part.nonzero()[0]
    return in_range(part, length)


def axis_of_rows(rows: Rows, length: int) -> Axis:
    if isinstance(rows, int):
        return Stride(rows, 1)
    if isinstance(rows, slice):
        start, stop, step = rows.indices(length)
        if step > 0:
            return Stride(start, len(range(start, stop, step)), step)
        rows = np.arange(start, stop, step)
    return from_indices(rows)


def refuse_misleading(key: object, table: DynamicTable) -> None:
    """Refuse pandas keys that carry labels, where taking them by position picks other rows."""
    if not isinstance(key, (pd.Series, pd.Index)):
        return
    if pd.api.types.infer_dtype(key, skipna=True) == "boolean":
        if isinstance(key, pd.Series) and _is_reordered(key.index, table):
            by_id = _names_ids(key.index.name, table) or key.index.max() >= len(table)
            restore = "loc[table.id[:]]" if by_id else "sort_index()"
            raise ValueError(
                f"the index of this boolean Series is not in the order of the rows of "
                f"'{table.name}', so it would select other rows; "
                f"write table[mask.{restore}], or table[mask.to_numpy()] to go by position"
            )
    elif _names_ids(key.name, table) and not np.array_equal(table.id[:], np.arange(len(table))):
        raise ValueError(
            f"this {type(key).__name__} holds ids, but '{table.name}' is indexed by position and "
            "its ids are not 0, 1, 2, ...; write table[pd.Index(table.id[:]).get_indexer(ids)], "
            "or table[key.to_numpy()] if these are positions"
        )


def _names_ids(name: object, table: DynamicTable) -> bool:
    # The frames of an aligned table have (category, column) for names.
    return bool((name[-1] if isinstance(name, tuple) and name else name) == table.id.name)


def _is_reordered(labels: "pd.Index[int]", table: DynamicTable) -> bool:
    if len(labels) != len(table) or not pd.api.types.is_integer_dtype(labels.dtype):
        return False
    values, ids, positions = labels.to_numpy(), table.id[:], np.arange(len(table))
    if np.array_equal(values, ids):
        return False
    if np.array_equal(values, positions) and not _names_ids(labels.name, table):
        return False
    ascending = np.sort(values)
    return np.array_equal(ascending, np.sort(ids)) or np.array_equal(ascending, positions)
