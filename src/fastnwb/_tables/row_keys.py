"""Parses keys that select rows, and refuses pandas keys that would select the wrong ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from hdmf.common.table import DynamicTable

from fastnwb._common.errors import RowKeyError
from fastnwb._engine.selection import keys
from fastnwb._engine.selection.axes import Indices, Rows


def parse_rows(key: object, length: int) -> Rows:
    """Check a key for an axis of this length, and return its rows. A mask becomes positions."""
    if isinstance(key, bool):
        raise RowKeyError(f"cannot select rows with {key!r}")
    try:
        item = keys.as_key_item(key)
    except TypeError as error:
        raise RowKeyError(str(error)) from None
    if isinstance(item, int):
        return keys.normalize_index(item, length)
    if isinstance(item, range):
        item = keys.range_to_key(item, length)
    if isinstance(item, slice):
        return item
    if not isinstance(item, np.ndarray) or item.ndim != 1:
        what = f"an array of {item.ndim} dimensions" if hasattr(item, "ndim") else repr(key)
        raise RowKeyError(f"cannot select rows with {what}")
    if keys.is_mask(item):
        keys.check_mask(item, (length,))
        item = item.nonzero()[0]
    elif keys.looks_like_flags(item, (length,)):
        keys.refuse_flags(key, length)
    return keys.normalize_indices(item, length)


class LabelledAxis(NamedTuple):
    """What `refuse_mislabelled` must know of an axis that goes by position, but has ids too."""

    owner: str  # the name of the table or series
    items: str  # what lies along the axis, such as "rows"
    length: int
    id_name: str  # what frames call the ids
    ids: Callable[[], Indices]  # reads the ids, which few keys need
    # The advice in an error quotes these two pieces of code.
    usage: str  # how a key is used, such as "table[{}]"
    ids_code: str  # how to get the ids, such as "table.id[:]"


def refuse_misleading(key: object, table: DynamicTable) -> None:
    """Raise for a pandas key that would select the wrong rows of a table. Other keys pass."""
    if isinstance(key, (pd.Series, pd.Index)):
        ids = table.id
        code = ("table[{}]", "table.id[:]")
        axis = LabelledAxis(table.name, "rows", len(table), ids.name, lambda: ids[:], *code)
        refuse_mislabelled(key, axis)


def refuse_mislabelled(key: "pd.Series[int] | pd.Index[int]", axis: LabelledAxis) -> None:
    """Raise for a pandas key that selects other items by position than its labels say.

    There are two such keys: a mask from a frame that was sorted, such as
    ``frame.sort_values("x").x > 0``, and ``frame.index`` where the ids are not 0, 1, 2, ...
    """
    use = axis.usage.format
    if pd.api.types.infer_dtype(key, skipna=True) == "boolean":
        if isinstance(key, pd.Series) and _is_reordered(key.index, axis):
            by_id = _is_id_name(key.index.name, axis) or key.index.max() >= axis.length
            restore = f"mask.loc[{axis.ids_code}]" if by_id else "mask.sort_index()"
            raise ValueError(
                f"the index of this boolean Series is not in the order of the {axis.items} of "
                f"'{axis.owner}', so it would select other {axis.items}; "
                f"write {use(restore)}, or {use('mask.to_numpy()')} to go by position"
            )
    elif _is_id_name(key.name, axis) and not np.array_equal(axis.ids(), np.arange(axis.length)):
        look_up = f"pd.Index({axis.ids_code}).get_indexer(ids)"
        raise ValueError(
            f"this {type(key).__name__} holds ids, but '{axis.owner}' is indexed by position and "
            f"its ids are not 0, 1, 2, ...; write {use(look_up)}, "
            f"or {use('key.to_numpy()')} if these are positions"
        )


def _is_id_name(name: object, axis: LabelledAxis) -> bool:
    # The frames of an aligned table have (category, column) for names.
    column = name[-1] if isinstance(name, tuple) and name else name
    return column == axis.id_name


def _is_reordered(labels: "pd.Index[int]", axis: LabelledAxis) -> bool:
    """Whether the labels are the ids of the axis, or its positions, in another order."""
    if len(labels) != axis.length or not pd.api.types.is_integer_dtype(labels.dtype):
        return False
    ids, positions = axis.ids(), np.arange(axis.length)
    values = labels.to_numpy()
    are_positions = np.array_equal(values, positions) and not _is_id_name(labels.name, axis)
    if are_positions or np.array_equal(values, ids):
        return False
    ascending = np.sort(values)
    return np.array_equal(ascending, np.sort(ids)) or np.array_equal(ascending, positions)
