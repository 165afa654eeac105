"""Take a column of a frame whose cells are arrays, such as spike times, as a ragged column."""

from typing import Any

import numpy as np
import pandas as pd

from fastnwb._analysis.ragged import Ragged
from fastnwb._engine.arrays.memory import check_bytes_fit
from fastnwb._engine.selection.axes import Array, Axis, offsets_of, requested_indices
from fastnwb._tables.row_keys import LabelledAxis, refuse_mislabelled

# What messages call a frame, which has no name of its own.
FRAME_NAME = "frame"


def join_cells(column: "pd.Series[Any]", rows: Axis, item_shape: tuple[int, ...]) -> Ragged:
    """Put the cells of the selected rows end to end. Each must be a list of times of that shape."""
    cells = column.to_numpy(object)
    arrays = [_as_times(cells[row], column, row, item_shape) for row in requested_indices(rows)]
    counts = np.array([len(array) for array in arrays], np.int64)
    # An empty list would count as float64.
    filled = [array for array in arrays if len(array)]
    nbytes = sum(array.nbytes for array in filled)
    check_bytes_fit(f"'{FRAME_NAME}/{column.name}'", f"{counts.sum()} times", nbytes)
    values = np.concatenate(filled) if filled else np.empty((0, *item_shape))
    return Ragged(values, (offsets_of(counts),))


def _as_times(
    cell: object, column: "pd.Series[Any]", row: int, item_shape: tuple[int, ...]
) -> Array:
    times = np.asarray(cell)
    if times.ndim and (
        not len(times) or (times.shape[1:] == item_shape and times.dtype.kind in "iuf")
    ):
        return times
    place = f"row {row} of '{FRAME_NAME}/{column.name}'"
    if not times.ndim and pd.isna(times):
        raise ValueError(
            f"{place} is missing, as when its file lacks the column; "
            f"leave such rows out with frame.dropna(subset=['{column.name}'])"
        )
    expected = "pairs of times" if item_shape else "times"
    raise TypeError(
        f"{place} must be a list of {expected}, not {times.dtype} of shape {times.shape}"
    )


def refuse_misleading_for_frame(key: object, index: "pd.Index[Any]") -> None:
    """Raise for a pandas key that selects other rows of a frame by position than its labels say."""
    if not isinstance(key, (pd.Series, pd.Index)):
        return
    if pd.api.types.infer_dtype(key, skipna=True) != "boolean":
        ids = index.get_level_values(-1)
        code = ("rows={}", "frame.index.get_level_values(-1)")
        axis = LabelledAxis(FRAME_NAME, "rows", len(ids), "id", ids.to_numpy, *code)
        refuse_mislabelled(key, axis)
    elif isinstance(key, pd.Series) and len(key) == len(index) and not key.index.equals(index):
        raise ValueError(
            "the index of this boolean Series is not that of the frame, so it may select other "
            "rows; write rows=mask.loc[frame.index], or rows=mask.to_numpy() to go by position"
        )
