"""Tell which trains of times an argument means: those of a table, of a list, or of one object."""

from collections.abc import Collection
from numbers import Real
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable, VectorIndex
from hdmf.container import Data

from fastnwb._analysis.inputs import as_array, as_indexable, as_seconds
from fastnwb._analysis.ragged import Ragged
from fastnwb._engine.arrays.protocols import Indexable, reader_of
from fastnwb._tables.frame_keys import files_of

# What messages call a frame, which has no name of its own.
FRAME_NAME = "frame"


class HasTimestamps(Protocol):
    """An object with the times of something, such as a ``TimeSeries`` or ndx-events' ``Events``."""

    @property
    def timestamps(self) -> object: ...


Table: TypeAlias = DynamicTable | pd.DataFrame
# The units of `read_spikes` and `bin_spikes`.
UnitsLike: TypeAlias = Table | VectorIndex | Ragged | Collection[Any] | HasTimestamps


class Column(NamedTuple):
    """A list of times for each row: a ragged column, or cells that are yet to be checked."""

    name: str
    cells: VectorIndex | Collection[Any]
    # Where the rows have their ids and their other columns.
    table: Table | None = None

    def cell(self, row: int, item_shape: tuple[int, ...] = ()) -> Indexable:
        """Return the times in a cell, without reading any that are stored."""
        cell, place = self.cells[row], f"row {row} of '{self.name}'"  # type: ignore[index]
        if not isinstance(cell, np.ndarray):
            cell = events.cells[0] if (events := events_in(cell)) else cell  # type: ignore[index]
            if isinstance(cell, (DynamicTable, pd.DataFrame, VectorIndex)):
                raise TypeError(
                    f"{place} must be a list of times, not a {type(cell).__name__}; a table of "
                    "units or a ragged column goes by itself to read_spikes or bin_spikes"
                )
            cell = as_indexable(cell.data if isinstance(cell, Data) else cell, self.name)
        times = cell if reader_of(cell) else as_array(cell)
        if times.shape and not times.shape[0]:
            is_numeric = times.dtype.kind in "iuf"
            return np.empty((0, *item_shape), times.dtype if is_numeric else float)
        if times.dtype == object and len(times.shape) == 1 and _are_numbers(times):
            times = as_seconds(times, "times", self.name)
        if times.shape and times.shape[1:] == item_shape and times.dtype.kind in "iuf":
            return times
        if not times.shape and self.table is not None and pd.isna(np.asarray(times)):
            label = self.name.removeprefix(f"{FRAME_NAME}/")
            without = f", or take them without it, with frame.drop(columns='{label}')"
            raise ValueError(
                f"{place} is missing, as when its file lacks the column; leave such rows out with "
                f"frame.dropna(subset=['{label}']){without if item_shape else ''}"
            )
        expected = "pairs of times" if item_shape else "times"
        raise TypeError(
            f"{place} must be a list of {expected}, not {times.dtype} of shape {times.shape}"
        )


def trains_in(units: object) -> Column:
    """Return the trains that the first argument of `read_spikes` or `bin_spikes` means."""
    if isinstance(units, VectorIndex):
        if isinstance(table := units.parent, DynamicTable):
            return Column(f"{table.name}/{units.target.name}", units, table)
        return Column(units.target.name, units)
    if column := ragged_column(units, "spike_times") or events_in(units):
        return column
    listed = units.data if isinstance(units, Data) else units
    listed = listed[:] if isinstance(listed, Ragged) else listed
    is_array = bool(getattr(listed, "shape", ())) and not isinstance(listed, pd.DataFrame)
    if not (is_array or isinstance(listed, (list, tuple))):
        hint = "; read_table reads that column only if columns= names it"
        raise TypeError(
            "expected a table with a ragged 'spike_times' column, a list of trains, or an object "
            f"with timestamps, not this {type(units).__name__}"
            f"{hint if isinstance(units, pd.DataFrame) else ''}"
        )
    _refuse_ambiguous(listed)
    if isinstance(listed, pd.Series):
        name = "spike_times" if listed.name is None else listed.name
        return Column(f"{FRAME_NAME}/{name}", listed.to_numpy(object), listed.to_frame(name))
    return Column("trains", as_array(listed) if is_array else listed)


def ragged_column(table: object, name: str) -> Column | None:
    """Return the ragged column of a table, or the column of a frame, if it has one of that name."""
    if isinstance(table, pd.DataFrame) and isinstance(cells := table.get(name), pd.Series):
        return Column(f"{FRAME_NAME}/{name}", cells.to_numpy(object), table)
    if isinstance(table, DynamicTable) and name in table.colnames:
        index = table[name]
        return (
            Column(f"{table.name}/{name}", index, table) if isinstance(index, VectorIndex) else None
        )
    return None


def events_in(source: object) -> Column | None:
    """Return the one train of an object with timestamps, or of a table with a column of them."""
    if isinstance(source, (DynamicTable, pd.DataFrame)):
        return _events_in_table(source)
    if isinstance(source, pd.Series) or not hasattr(source, "timestamps"):
        return None
    name = getattr(source, "name", type(source).__name__)
    if source.timestamps is None:
        raise TypeError(
            f"'{name}' has no timestamps, and samples at a rate are no events; if its values tell "
            "when they happened, write [np.asarray(series.get_timestamps())[series.data[:] > 0]]"
        )
    return Column(f"{name}/timestamps", [source.timestamps])


def _events_in_table(table: Table) -> Column | None:
    names = table.columns if isinstance(table, pd.DataFrame) else table.colnames
    # An EventsTable has the first.
    name = next((name for name in ("timestamp", "timestamps") if name in names), None)
    if name is None:
        return None
    if isinstance(table, DynamicTable):
        return Column(f"{table.name}/{name}", [table[name]])
    if (files := files_of(table)) is not None and files.nunique() > 1:
        raise ValueError(
            "the frame has the events of several files, each with its own clock; for a train "
            "from each, write [events for _, events in frame.groupby('file')], or if they share "
            f"a clock, frame[['{name}']].reset_index(drop=True)"
        )
    return Column(f"{FRAME_NAME}/{name}", [table[name]])


def _refuse_ambiguous(listed: Any) -> None:
    """Raise for what may be one train, or a train for each of its numbers."""
    shape = getattr(listed, "shape", (len(listed),))
    if len(shape) == 1 and _are_numbers(listed):
        raise TypeError(
            "expected a list of trains, not a flat list of numbers; write [times] if they are one "
            "train, or pass the table if they are the values of its 'spike_times' column"
        )
    if shape[1:] == (1,) and shape[0] > 1:
        raise TypeError(
            f"an array of shape {shape} may be one train or {shape[0]}; write [times[:, 0]] for "
            "one, or list(times) for one in each row"
        )


def _are_numbers(items: Any) -> bool:
    if getattr(getattr(items, "dtype", None), "kind", "O") != "O":
        return items.dtype.kind in "iuf"
    present = (item for item in items if item is not None and item is not pd.NA)
    are_numbers = (isinstance(item, Real) and not isinstance(item, bool) for item in present)
    return next(are_numbers, False) and all(are_numbers)
