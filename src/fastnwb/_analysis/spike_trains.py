"""Find the spike trains of some units, and the intervals in which each was observed."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from hdmf.common import VectorIndex

from fastnwb._analysis.inputs import PositionKey, as_indexable
from fastnwb._analysis.ragged import level_bounds, select_rows, take_ragged
from fastnwb._analysis.train_inputs import Column, UnitsLike, ragged_column, trains_in
from fastnwb._common.settings import settings
from fastnwb._engine.selection.axes import Array, Axis, from_indices, requested_indices
from fastnwb._engine.times.search import Times, TimeSearch, merge_intervals, spans_of
from fastnwb._engine.times.trains import Spikes, spikes_near, spikes_of_arrays_near
from fastnwb._tables.row_keys import by_position, goes_by_labels


class SpikeTrains:
    """Where the spike times of the selected units are stored. Making it reads no spike."""

    def __init__(self, units: UnitsLike, rows: PositionKey | None) -> None:
        self._column = column = trains_in(units)
        self.name, cells = column.name, column.cells
        if column.table is not None:
            rows = by_position(rows, column.table, "rows={}")
        elif goes_by_labels(rows):
            raise TypeError(
                f"'{self.name}' has no ids, so rows must be positions or a mask in its order, not "
                f"this {type(rows).__name__}; pass the table or the frame that has the trains, or "
                "np.asarray(rows) if that holds such positions or such a mask"
            )
        self.rows = select_rows(rows, len(cells))
        if isinstance(cells, VectorIndex):
            starts, counts = level_bounds(cells, self.rows)
            times = as_indexable(cells.target.data, cells.target.name)
            is_flat = len(times.shape) == 1 and not isinstance(cells.target, VectorIndex)
            if not is_flat or (counts.any() and times.dtype.kind not in "iuf"):
                raise TypeError(f"each row of '{self.name}' must be a list of times")
            self.nbytes: int = sum(counts.tolist()) * times.dtype.itemsize
            self._near = partial(spikes_near, TimeSearch(times), spans_of(starts, counts))
        else:
            trains = [column.cell(row) for row in requested_indices(self.rows).tolist()]
            self.nbytes = sum(train.shape[0] * train.dtype.itemsize for train in trains)
            self._near = partial(spikes_of_arrays_near, trains)

    def __len__(self) -> int:
        return self.rows.count

    def near(self, starts: Times, stops: Times) -> Iterator[Spikes]:
        """Yield the spikes of each train in closed intervals and maybe more, in no order."""
        return self._near(starts, stops)

    def observed_intervals(self) -> "ObservedIntervals | None":
        """Return the ``obs_intervals`` of the selected units. None if there is no such column."""
        column = ragged_column(self._column.table, "obs_intervals")
        return ObservedIntervals(column, self.rows) if column else None


class ObservedIntervals:
    """The ``obs_intervals`` of some units, which are loaded for a batch of units at a time.

    With an interval for each unit and trial, all of them can be far larger than a mean.
    """

    def __init__(self, column: Column, rows: Axis) -> None:
        self._column, self._rows = column, requested_indices(rows)
        self._loaded: dict[int, Array] = {}
        self._pairs: Array = np.empty((0, 2))
        self._merged = merge_intervals(*self._pairs.T)
        if isinstance(column.cells, VectorIndex):
            nbytes = level_bounds(column.cells, rows)[1] * 2 * np.float64().itemsize
            self._batch_of = nbytes.cumsum() // settings.costs.step_bytes

    def of(self, unit: int) -> tuple[Times, Times]:
        """Return the starts and the stops of a unit's intervals, joined where they touch.

        Consecutive calls return the very same object if their units have the same intervals.
        """
        pairs = self._read(unit)
        if not np.array_equal(pairs, self._pairs):
            self._pairs = np.array(pairs, float).reshape(-1, 2)
            self._merged = merge_intervals(*self._pairs.T)
        return self._merged

    def _read(self, unit: int) -> Array:
        cells = self._column.cells
        if not isinstance(cells, VectorIndex):
            return np.asarray(self._column.cell(self._rows[unit], (2,)))
        if unit not in self._loaded:
            self._loaded = {}
            units = (self._batch_of == self._batch_of[unit]).nonzero()[0]
            ragged = take_ragged(cells, from_indices(self._rows[units]))
            if len(ragged.values) and (ragged.values.shape[1:] != (2,) or len(ragged.offsets) > 1):
                raise ValueError(f"the cells of '{self._column.name}' are not pairs of times")
            self._loaded = dict(zip(units.tolist(), ragged[:], strict=True))
        return self._loaded[unit]
