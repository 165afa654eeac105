"""Parses keys that select rows, and refuses pandas keys that would select the wrong ones.

``usage`` is how the call at hand takes a key, such as ``"rows={}"``, for the advice in errors.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
from hdmf.common.table import DynamicTable

from fastnwb._common.errors import RowKeyError
from fastnwb._engine.selection import keys
from fastnwb._engine.selection.axes import Indices, Rows
from fastnwb._tables.frame_keys import ids_in_frame, ids_in_table, is_id_name, positions_of

PANDAS_KEYS = (pd.DataFrame, pd.Series, pd.Index)


def parse_rows(key: object, length: int) -> Rows:
    """Check a key for an axis of this length, and return its rows. A mask becomes positions."""
    if isinstance(key, bool):
        raise RowKeyError(f"cannot select rows with {key!r}")
    if isinstance(key, pd.DataFrame):
        raise RowKeyError("a frame selects rows only from a table, as in table[frame, 'column']")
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


def by_position(key: Any, table: DynamicTable | pd.DataFrame, usage: str = "table[{}]") -> Any:
    """Return a key for the rows of a table that `parse_rows` takes: for a frame, its positions.

    A Series or an Index that would select the wrong rows is refused. Other keys stay as they are.
    """
    if not isinstance(key, PANDAS_KEYS):
        return key
    if isinstance(table, pd.DataFrame):
        return _by_position_in_frame(key, table, usage)
    if isinstance(key, pd.DataFrame):
        return positions_of(*ids_in_table(key, table, usage), table.name, "rows")
    refuse_mislabelled(key, lambda: table.id[:], table.name, "rows", usage, table.id.name)
    return key


def _by_position_in_frame(key: Any, frame: pd.DataFrame, usage: str) -> Any:
    if isinstance(key, pd.DataFrame):
        return positions_of(*ids_in_frame(key, frame, usage), "frame", "rows")
    if not _is_mask(key):
        refuse_mislabelled(key, frame.index.get_level_values(-1).to_numpy, "frame", "rows", usage)
    elif (
        isinstance(key, pd.Series) and len(key) == len(frame) and not key.index.equals(frame.index)
    ):
        raise ValueError(
            "the index of this boolean Series is not that of the frame, so it may select other "
            f"rows; write {usage.format('frame.loc[mask]')} if the frame has ids, "
            f"or {usage.format('mask.loc[frame.index]')}, "
            f"or {usage.format('mask.to_numpy()')} to go by position"
        )
    return key


def goes_by_labels(key: object) -> bool:
    """Whether a key is a frame, holds ids, or is a mask from a frame that may have been sorted."""
    if not isinstance(key, (pd.Series, pd.Index)):
        return isinstance(key, pd.DataFrame)
    if not _is_mask(key):
        return any(map(is_id_name, _names_of(key)))
    return isinstance(key, pd.Series) and not key.index.is_monotonic_increasing


def refuse_mislabelled(
    key: "pd.Series[Any] | pd.Index[Any]",
    read_ids: Callable[[], Indices],
    owner: str,
    items: str,
    usage: str,
    id_name: str = "id",
) -> None:
    """Raise for a pandas key that selects other ``items`` by position than its labels say.

    There are two such keys: a mask from a frame that was sorted, such as
    ``frame.sort_values("x").x > 0``, and ``frame.index`` where the ids are not 0, 1, 2, ...
    """
    use = usage.format
    if not _is_mask(key):
        names = _names_of(key)
        if not any(is_id_name(name, id_name) for name in names):
            return
        if len(names) > 1 or not np.array_equal(ids := read_ids(), np.arange(len(ids))):
            positions = f", or {use('ids.to_numpy()')} if these are positions"
            raise ValueError(
                f"this {type(key).__name__} holds ids, but such a key selects {items} of '{owner}' "
                f"by position, and only a frame goes by ids; write {use('frame')} with the frame "
                f"that has just these rows, or {use('pd.DataFrame(index=ids)')}"
                f"{positions if len(names) == 1 else ''}"
            )
    elif isinstance(key, pd.Series):
        levels = [n for n, name in enumerate(key.index.names) if is_id_name(name, id_name)]
        labels = key.index.get_level_values(levels[0]) if levels else key.index
        if _is_reordered(labels, read_ids, are_ids=bool(levels)):
            by_id = levels or labels.max() >= len(labels)
            raise ValueError(
                f"the index of this boolean Series is not in the order of the {items} of "
                f"'{owner}', so it would select other {items}; "
                f"write {use('frame[mask]' if by_id else 'mask.sort_index()')}, "
                f"or {use('mask.to_numpy()')} to go by position"
            )


def _names_of(key: "pd.Series[Any] | pd.Index[Any]") -> list[Hashable]:
    return list(key.names) if isinstance(key, pd.Index) else [key.name]


def _is_mask(key: "pd.Series[Any] | pd.Index[Any]") -> bool:
    return pd.api.types.infer_dtype(key, skipna=True) == "boolean"


def _is_reordered(labels: "pd.Index[Any]", read_ids: Callable[[], Indices], are_ids: bool) -> bool:
    """Whether the labels are the ids of an axis, or its positions, in another order."""
    if not pd.api.types.is_integer_dtype(labels.dtype):
        return False
    values, ids = labels.to_numpy(), read_ids()
    positions = np.arange(len(ids))
    if np.array_equal(values, ids) or (np.array_equal(values, positions) and not are_ids):
        return False
    ascending = np.sort(values)
    return np.array_equal(ascending, np.sort(ids)) or np.array_equal(ascending, positions)
