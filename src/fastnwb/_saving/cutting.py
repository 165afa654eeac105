"""Decide which rows of each dataset are saved, and how whatever counts those rows must change."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import h5py
import numpy as np

from fastnwb._engine.selection.axes import Array, Indices
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.places import Place, Places

# The names that schemas give to the axis of time.
TIME_AXIS = re.compile(r"time|frame|sample|event", re.IGNORECASE)
REFERENCE_FIELDS = ("idx_start", "count", "timeseries")
# The types that hold numbers of samples: in which dataset, and by which link to the series.
SAMPLE_NUMBERS = {
    "IndexSeries": ("data", "indexed_timeseries"),
    "EventDetection": ("source_idx", "source_electricalseries"),
}

# Takes some rows of a dataset and the number of the first in the new file, and returns new values.
Edit: TypeAlias = Callable[[Array, int], Array]


@dataclass
class Change:
    """How a saved dataset differs from its source. Whatever is None stays as it is."""

    rows: KeptRows | None = None
    edit: Edit | None = None
    dtype: np.dtype[Any] | None = None


class Cutting:
    """The changes of the datasets, by place. Call the two ``cut`` methods first, then `finish`."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self.changes: dict[Place, Change] = {}
        # The rows that are kept of each table, and the samples of each series, if that is not all.
        self._kept: dict[Place, KeptRows] = {}
        # The objects that may hold times of the session, and cannot be cut safely.
        self.left_whole: list[Place] = []
        # Each adds to the new file what the source lacks.
        self.additions: list[Callable[[h5py.File], None]] = []

    def kept_rows(self, dataset: Place) -> KeptRows | None:
        """The rows that are saved of a dataset, such as a column's values. None stands for all."""
        return self.changes.get(dataset, Change()).rows

    def cut_objects(self) -> set[Place]:
        """The datasets that differ from their source, and the objects that they are in."""
        cut = set()
        for place, change in self.changes.items():
            if change.edit or (change.rows and not change.rows.is_all(len(place.stored))):
                cut |= {place, self._parent_of(place)}
        return cut

    def add_columns(self, file: h5py.File) -> None:
        for add in self.additions:
            add(file)

    def cut_table(self, table: Place, rows: KeptRows) -> None:
        if table in self._kept and not self._kept[table].is_same(rows):
            raise ValueError(f"rows has two different keys for {table}")
        self._kept[table] = rows
        names = {"id", *_texts(table.stored.attrs.get("colnames", ()))}
        is_column = {e: n in names or "VectorData" in e.types for n, e in table.members.items()}
        self._cut_columns([place for place in is_column if is_column[place]], rows)
        for name in _texts(table.stored.attrs.get("categories", ())):
            if name in table.members:
                self.cut_table(_home(table.members[name]), rows)

    def cut_series(self, series: Place, samples: KeptRows) -> None:
        data = series.members["data"].stored
        if samples.is_all(len(data)):
            return
        self._kept[series] = samples
        self._cut_columns(list(self._for_each_sample(series, data.shape)), samples)
        start = series.members.get("starting_time")
        if start is not None and samples.count and "timestamps" not in series.members:
            shift = int(samples.starts[0]) / float(np.ravel(start.stored.attrs["rate"])[0])
            self.changes[start] = Change(edit=lambda time, _: time + shift, dtype=np.dtype("f8"))
        if count := series.members.get("num_samples"):
            self.changes[count] = Change(edit=lambda old, _: np.full_like(old, samples.count))

    def _for_each_sample(self, series: Place, shape: tuple[int, ...]) -> Iterator[Place]:
        """The datasets of a series that have a row for each sample, and their ragged values."""
        spec = self._places.spec_of(series)
        axes = {inner.name: _first_axes(inner) for inner in spec.datasets}
        for name, place in _datasets_of(series):
            length = place.stored.shape[:1]
            is_timed = any(TIME_AXIS.search(axis) for axis in axes.get(name, ()))
            if name in ("data", "timestamps", "control"):
                if any(length):
                    yield place
            elif is_timed and length == shape[:1]:
                yield place
            elif length == shape[:1] and not self._is_of_other_axis(series, name):
                if shape[0] in shape[1:]:
                    raise ValueError(
                        f"cannot cut {series} by time: nothing tells whether {place} has a row for "
                        "each sample or for each channel"
                    )
                yield place

    def _is_of_other_axis(self, series: Place, name: str) -> bool:
        """Whether the schema says that a dataset's rows are no samples, though as many."""
        spec = self._places.spec_of(series)
        inner = spec.get_dataset(name)
        if inner is None:
            return False
        data_axes = {
            axis for dims in _alternatives(spec.get_dataset("data").dims) for axis in dims[1:]
        }
        has_fixed_length = any(shape[0] is not None for shape in _alternatives(inner.shape))
        is_of_core = name in self._places.names_in_core(series)
        return is_of_core or has_fixed_length or not data_axes.isdisjoint(_first_axes(inner))

    def _cut_columns(self, columns: list[Place], rows: KeptRows) -> None:
        """Cut datasets to these rows, but for those that hold the values or labels of others."""
        inner = {self._referred(e, name) for e in columns for name in ("target", "elements")}
        for place in columns:
            if _home(place) not in inner:
                self._cut_levels(place, rows)

    def _cut_levels(self, place: Place, rows: KeptRows) -> None:
        """Cut a dataset. If it is the index of a ragged column, cut the values to suit."""
        length = place.stored.shape[0] if place.stored.shape else 0
        if rows.count and (rows.starts + rows.lengths).max() > length:
            raise ValueError(f"cannot cut {place}, which has only {length} rows")
        if place in self.changes:
            raise ValueError(f"cannot cut {place}, which belongs to two columns")
        change = self.changes[place] = Change(rows)
        target = self._referred(place, "target")
        if target is None:
            return
        # A run of rows has one run of elements, from the offset before it to its last offset.
        before, last = (_offsets_at(place, at) for at in (rows.starts, rows.starts + rows.lengths))
        if (last < before).any():
            raise ValueError(f"cannot cut {place}, whose offsets decrease")
        elements = KeptRows(before, last - before)
        change.edit = partial(_shift_offsets, place, rows, elements)
        change.dtype = _holding(elements.count, place.stored.dtype)
        self._cut_levels(target, elements)

    def _referred(self, place: Place, attribute: str) -> Place | None:
        reference = place.stored.attrs.get(attribute) if place.types else None
        if not isinstance(reference, h5py.Reference):
            return None
        return self._places.home_of(place.stored.file[reference], place)

    def finish(self) -> None:
        """Renumber all that counts the rows or samples of what was cut."""
        if not self._kept:
            return
        for place in self._places.by_path.values():
            if place.is_home and isinstance(place.stored, h5py.Dataset):
                self._renumber_dataset(place)
            for kind, (dataset, link) in SAMPLE_NUMBERS.items():
                if place.is_home and kind in place.types and link in place.members:
                    self._renumber(place.members[dataset], _home(place.members[link]), "sample")
        for place in self._places.by_path.values():
            if not place.is_home and not self._is_changed_alike(place, _home(place)):
                if place.types:
                    raise ValueError(f"{place} is also {place.home}, so both must be cut alike")
                place.home = place  # shared timestamps, say, of which it needs others

    def _renumber_dataset(self, place: Place) -> None:
        if "DynamicTableRegion" in place.types and (table := self._referred(place, "table")):
            self._renumber(place, table, "row")
        elif place.stored.dtype.names == REFERENCE_FIELDS:
            series_at = {
                key[1]: kept
                for key, home in self._places.homes.items()
                if key[0] == place.stored.id.fileno and (kept := self._kept.get(home))
            }
            edit = partial(_clip_references, place, series_at)
            self.changes.setdefault(place, Change()).edit = edit

    def _renumber(self, place: Place, target: Place, unit: str) -> None:
        """Have a dataset of row numbers of ``target`` get the new numbers."""
        kept = self._kept.get(target)
        if kept is None:
            return
        length = len(target.members["id" if unit == "row" else "data"].stored)
        owner = self._parent_of(place)

        def renumber(values: Array, first: int) -> Array:
            values = values.astype(np.int64)
            # In a second column, an event has its channel.
            old = values if values.ndim == 1 or unit == "row" else values[:, 0]
            new = kept.renumber(np.where(old < 0, old + length, old))
            if (new < 0).any():
                raise ValueError(
                    f"{owner} needs {unit} {old[new < 0][0]} of {target}, which would be dropped; "
                    f"keep that {unit}, or leave out {place} with skip="
                )
            old[...] = new
            return values

        change = self.changes.setdefault(place, Change())
        change.edit, change.dtype = renumber, _holding(kept.count - 1, place.stored.dtype)

    def _parent_of(self, place: Place) -> Place:
        return self._places.by_path[place.path.rpartition("/")[0] or "/"]

    def _is_changed_alike(self, link: Place, home: Place) -> bool:
        """Whether the object at its home is what a link to it needs."""
        if not isinstance(link.stored, h5py.Dataset):
            return True
        wanted, made = (self.changes.get(place, Change()) for place in (link, home))
        if link.types and wanted.rows is None:  # it follows its target, unless it is a column
            return made.rows is None or "DynamicTable" not in self._parent_of(link).types
        if wanted.rows is None or made.rows is None:
            return wanted.rows is made.rows and wanted.edit is made.edit
        return wanted.rows.is_same(made.rows) and (bool(link.types) or wanted.edit is made.edit)


def _home(place: Place) -> Place:
    assert place.home is not None
    return place.home


def _datasets_of(group: Place, prefix: str = "") -> Iterator[tuple[str, Place]]:
    """The datasets of an object by their paths in it, with those in groups without a type."""
    for name, place in group.members.items():
        if isinstance(place.stored, h5py.Dataset):
            yield prefix + name, place
        elif place.is_home and not place.types:
            yield from _datasets_of(place, f"{prefix}{name}/")


def _alternatives(dims_or_shape: Any) -> list[Any]:
    """A spec has one list of axes, or several to choose from."""
    if not dims_or_shape:
        return []
    return dims_or_shape if isinstance(dims_or_shape[0], (list, tuple)) else [dims_or_shape]


def _first_axes(spec: Any) -> list[str]:
    return [str(dims[0]) for dims in _alternatives(spec.dims)]


def _texts(values: Iterable[object]) -> list[str]:
    return [v.decode() if isinstance(v, bytes) else str(v) for v in np.ravel(values)]  # type: ignore


def _holding(largest: int, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """A wider dtype if this one cannot hold a number, which only repeated rows lead to."""
    is_enough = dtype.kind not in "iu" or largest <= np.iinfo(dtype).max
    return None if is_enough else np.dtype(f"{dtype.kind}8")


def _offsets_at(index: Place, rows: Indices) -> Indices:
    """The offsets at which the elements of these rows start."""
    offsets = np.zeros(len(rows), np.int64)
    if rows.any():
        offsets[rows > 0] = index.stored[rows[rows > 0] - 1]
    return offsets


def _shift_offsets(
    index: Place, rows: KeptRows, elements: KeptRows, offsets: Array, first: int
) -> Array:
    run = rows.run_of(np.arange(first, first + len(offsets)))
    in_run = offsets.astype(np.int64) - elements.starts[run]
    shifted = in_run + elements.offsets[run]
    if (in_run < 0).any() or (in_run > elements.lengths[run]).any() or (np.diff(shifted) < 0).any():
        raise ValueError(f"cannot cut {index}, whose offsets decrease")
    return shifted


def _clip_references(
    column: Place, series_at: dict[int, KeptRows], values: Array, first: int
) -> Array:
    """Shift and clip references to samples. Their third field holds the address of the series."""
    for address in set(values["timeseries"].tolist()) & series_at.keys():
        kept = series_at[address]
        rows = (
            (values["timeseries"] == address) & (values["idx_start"] >= 0) & (values["count"] >= 0)
        )
        starts = values["idx_start"][rows].astype(np.int64)
        new_starts = kept.count_before(starts)
        counts = kept.count_before(starts + values["count"][rows]) - new_starts
        if not counts.all() and "u" in (values["idx_start"].dtype.kind, values["count"].dtype.kind):
            raise ValueError(f"{column} is unsigned, and so cannot mark a reference as missing")
        values["idx_start"][rows] = np.where(counts, new_starts, -1)
        values["count"][rows] = np.where(counts, counts, -1)
    return values
