"""Find the spike trains of some units, in a ragged column or in the cells of a frame."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable, VectorIndex

from fastnwb._analysis.inputs import PositionKey, as_indexable
from fastnwb._analysis.ragged import Ragged, level_bounds, select_rows, take_ragged
from fastnwb._engine.arrays.memory import check_bytes_fit
from fastnwb._engine.selection.axes import Array, Axis, offsets_of, requested_indices
from fastnwb._engine.times.search import TimeSearch, spans_of
from fastnwb._tables.row_keys import by_position

# What messages call a frame, which has no name of its own.
FRAME_NAME = "frame"

# The units of `read_spikes` and `bin_spikes`.
UnitsTable: TypeAlias = DynamicTable | pd.DataFrame


class SpikeTrains:
    """Where the spike times of the selected units are stored. Making it reads no spike."""

    def __init__(self, units: UnitsTable, rows: PositionKey | None) -> None:
        self._units = units
        self.table_name = (
            FRAME_NAME if isinstance(units, pd.DataFrame) else getattr(units, "name", "")
        )
        self.name = f"{self.table_name}/spike_times"
        column = _ragged_column(units, "spike_times")
        if column is None:
            kind = type(units).__name__
            raise TypeError(f"expected a table with a ragged 'spike_times' column, not this {kind}")
        self.rows = select_rows(by_position(rows, units, "rows={}"), len(column))
        if isinstance(column, VectorIndex):
            starts, counts = level_bounds(column, self.rows)
            times = as_indexable(column.target.data, column.target.name)
        else:
            ragged = _join_cells(column, self.rows, ())
            starts, counts = ragged.offsets[0][:-1], np.diff(ragged.offsets[0])
            times = ragged.values
        # Where each train is among the spike times that ``search`` reads.
        self.spans = spans_of(starts, counts)
        self.search = TimeSearch(times)

    def observed_intervals(self) -> Ragged | None:
        """Read the ``obs_intervals`` of the selected units. None if there is no such column."""
        column = _ragged_column(self._units, "obs_intervals")
        if isinstance(column, VectorIndex):
            return take_ragged(column, self.rows)
        return None if column is None else _join_cells(column, self.rows, (2,))


def _ragged_column(units: UnitsTable, name: str) -> "VectorIndex | pd.Series[Any] | None":
    """The ragged column of a table, or the column of a frame, if it has one of that name."""
    if isinstance(units, pd.DataFrame):
        column = units.get(name)
        return column if isinstance(column, pd.Series) else None
    column = units.get(name) if hasattr(units, "colnames") else None
    return column if isinstance(column, VectorIndex) else None


def _join_cells(column: "pd.Series[Any]", rows: Axis, item_shape: tuple[int, ...]) -> Ragged:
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
