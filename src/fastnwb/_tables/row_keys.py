"""Keys that select rows."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable

from fastnwb._errors import RowKeyError
from fastnwb._selection.axes import Axis, Indices, Stride, from_indices
from fastnwb._selection.keys import (
    as_part,
    check_mask,
    is_mask,
    looks_like_flags,
    normalize_index,
    normalize_indices,
    range_to_key,
    warn_of_flags,
)

Rows: TypeAlias = int | slice | Indices


def parse_rows(key: object, length: int, any_mask_length: bool = False) -> Rows:
    """One row, a slice, or an array of rows; all in range and counted from the start."""
    try:
        part = as_part(key)
    except TypeError as error:
        raise RowKeyError(str(error)) from None
    if isinstance(part, int):
        return normalize_index(part, length)
    if isinstance(part, range):
        part = range_to_key(part, length)
    if isinstance(part, slice):
        return part
    if not isinstance(part, np.ndarray) or part.ndim != 1:
        what = f"an array of {part.ndim} dimensions" if hasattr(part, "ndim") else repr(key)
        raise RowKeyError(f"cannot select rows with {what}")
    if is_mask(part):
        if not any_mask_length:
            check_mask(part, (length,))
        part = part.nonzero()[0]
    elif looks_like_flags(part, length):
        warn_of_flags(key)
        part = part.copy()  # no longer the user's, so that each column does not warn again
    return normalize_indices(part, length)


def axis_of_rows(rows: Rows, length: int) -> Axis:
    if isinstance(rows, int):
        return Stride(rows, 1)
    if isinstance(rows, slice):
        start, stop, step = rows.indices(length)
        if step > 0:
            return Stride(start, len(range(start, stop, step)), step)
        rows = np.arange(start, stop, step)
    return from_indices(rows)


class LabelledAxis(NamedTuple):
    """An axis that is indexed by position, though frames label it with ids."""

    owner: str
    items: str
    length: int
    id_name: str
    ids: Callable[[], Indices]
    # For advice: how a key is used, and how the ids are spelled.
    usage: str
    ids_code: str


def refuse_misleading(key: object, table: DynamicTable) -> None:
    """Refuse pandas keys that carry labels, where taking them by position picks other rows."""
    if isinstance(key, (pd.Series, pd.Index)):
        ids, spelling = table.id, ("table[{}]", "table.id[:]")
        labels = LabelledAxis(table.name, "rows", len(table), ids.name, lambda: ids[:], *spelling)
        refuse_mislabelled(key, labels)


def refuse_mislabelled(key: "pd.Series[int] | pd.Index[int]", axis: LabelledAxis) -> None:
    use, positions = axis.usage.format, np.arange(axis.length)
    if pd.api.types.infer_dtype(key, skipna=True) == "boolean":
        if isinstance(key, pd.Series) and _is_reordered(key.index, axis):
            by_id = _names_ids(key.index.name, axis) or key.index.max() >= axis.length
            restore = f"mask.loc[{axis.ids_code}]" if by_id else "mask.sort_index()"
            raise ValueError(
                f"the index of this boolean Series is not in the order of the {axis.items} of "
                f"'{axis.owner}', so it would select other {axis.items}; "
                f"write {use(restore)}, or {use('mask.to_numpy()')} to go by position"
            )
    elif _names_ids(key.name, axis) and not np.array_equal(axis.ids(), positions):
        look_up = f"pd.Index({axis.ids_code}).get_indexer(ids)"
        raise ValueError(
            f"this {type(key).__name__} holds ids, but '{axis.owner}' is indexed by position and "
            f"its ids are not 0, 1, 2, ...; write {use(look_up)}, "
            f"or {use('key.to_numpy()')} if these are positions"
        )


def _names_ids(name: object, axis: LabelledAxis) -> bool:
    # The frames of an aligned table have (category, column) for names.
    return bool((name[-1] if isinstance(name, tuple) and name else name) == axis.id_name)


def _is_reordered(labels: "pd.Index[int]", axis: LabelledAxis) -> bool:
    if len(labels) != axis.length or not pd.api.types.is_integer_dtype(labels.dtype):
        return False
    values, ids, positions = labels.to_numpy(), axis.ids(), np.arange(axis.length)
    if np.array_equal(values, ids):
        return False
    if np.array_equal(values, positions) and not _names_ids(labels.name, axis):
        return False
    ascending = np.sort(values)
    return np.array_equal(ascending, np.sort(ids)) or np.array_equal(ascending, positions)
