"""Collect which rows of each dataset are saved, and change whatever counts those rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import h5py
import numpy as np

from fastnwb._engine.selection.axes import Array, Indices
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.places import Place, Places
from fastnwb._saving.stored_rows import (
    cells_of,
    check_has_rows,
    decreasing_offsets,
    home,
    length_of,
    texts,
)

REFERENCE_FIELDS = ("idx_start", "count", "timeseries")
# What a region holds where it points to no row.
MISSING_ROW = -1

# Takes some rows of a dataset and the number of the first in the new file, and returns new values.
Edit: TypeAlias = Callable[[Array, int], Array]


@dataclass
class Change:
    """How a saved dataset differs from its source. Whatever is None stays as it is."""

    # What is kept of each axis that is cut.
    axes: dict[int, KeptRows] = field(default_factory=dict)
    edit: Edit | None = None
    dtype: np.dtype[Any] | None = None

    @property
    def rows(self) -> KeptRows | None:
        return self.axes.get(0)


class Cutting:
    """The changes of the datasets, by place. They are complete after `finish`."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self.changes: dict[Place, Change] = {}
        # The rows that are kept of tables, and the samples of series.
        self.kept: dict[Place, KeptRows] = {}
        # For a ragged column whose cells are cut: the kept elements, and the new index.
        self.cells: dict[Place, tuple[KeptRows, Indices]] = {}
        # What may hold times of the session, and cannot be cut safely.
        self.left_whole: list[Place] = []
        # For an object, what writes into its copy that which the source lacks.
        self.additions: dict[Place, Callable[[Any], None]] = {}

    def kept_rows(self, dataset: Place) -> KeptRows | None:
        """The rows that are saved of a dataset, such as a column's values. None stands for all."""
        return self.changes.get(dataset, Change()).rows

    def cut_objects(self) -> set[Place]:
        """The datasets that differ from their source, and the objects that they are in."""
        datasets = {place for place, change in self.changes.items() if change.axes or change.edit}
        return datasets | set(map(self.owner_of, datasets)) | set(self.additions)

    def write_additions(self, file: h5py.File) -> None:
        for place, add in self.additions.items():
            if place.path in file:
                add(file[place.path])

    def cut_table(self, table: Place, rows: KeptRows) -> None:
        if table in self.kept and not self.kept[table].is_same(rows):
            raise ValueError(f"rows has two different keys for {table}")
        self.kept[table] = rows
        for name in texts(table.stored.attrs.get("categories", ())):
            if name in table.members:
                self.cut_table(home(table.members[name]), rows)

    def cut_axis(self, dataset: Place, axis: int, kept: KeptRows) -> None:
        """Cut a dataset. If it is the index of a ragged column, cut the values to suit."""
        if not axis:
            check_has_rows(dataset, kept)
        if not dataset.stored.shape:
            return
        if not kept.is_all(dataset.stored.shape[axis]):
            self._change_of(dataset).axes[axis] = kept
        target = None if axis else self.referred(dataset, "target")
        if target is None or not (dataset in self.cells or self.kept_rows(dataset)):
            return
        if dataset in self.cells:
            elements, offsets = self.cells[dataset]
            edit: Edit = partial(_rows_of_array, offsets)
        else:
            elements = cells_of(dataset, kept)
            edit = partial(_shift_offsets, dataset, kept, elements)
        if not (self.kept_rows(target) or elements).is_same(elements):
            raise ValueError(
                f"cannot cut {target}, which belongs to two columns; leave out one with "
                f"skip={dataset}"
            )
        self.edit(dataset, edit, _holding(elements.count, dataset.stored.dtype))
        self.cut_axis(target, 0, elements)

    def edit(self, dataset: Place, edit: Edit, dtype: np.dtype[Any] | None = None) -> None:
        change = self._change_of(dataset)
        change.edit, change.dtype = edit, dtype

    def replace(self, dataset: Place, values: Array, dtype: np.dtype[Any]) -> None:
        """Give the kept rows of a dataset these values."""
        self.edit(dataset, partial(_rows_of_array, values), dtype)

    def _change_of(self, dataset: Place) -> Change:
        return self.changes.setdefault(dataset, Change())

    def columns_of(self, table: Place) -> Iterator[list[Place]]:
        """Each column as its levels: any indices from the outermost on, and then its values."""
        names = {"id", *texts(table.stored.attrs.get("colnames", ()))}
        members = table.members.items()
        columns = [place for name, place in members if name in names or "VectorData" in place.types]
        inner = {self.referred(e, name) for e in columns for name in ("target", "elements")}
        for place in columns:
            if home(place) not in inner:
                levels = [place]
                while (target := self.referred(levels[-1], "target")) and target not in levels:
                    levels.append(target)
                yield levels

    def referred(self, place: Place, attribute: str) -> Place | None:
        reference = place.stored.attrs.get(attribute) if place.types else None
        if not isinstance(reference, h5py.Reference):
            return None
        return self._places.home_of(place.stored.file[reference], place)

    def owner_of(self, place: Place) -> Place:
        """The nearest object with a type that a place is in."""
        parent = self._places.by_path[place.path.rpartition("/")[0] or "/"]
        return parent if parent.types or parent is self._places.root else self.owner_of(parent)

    def finish(self) -> None:
        """Cut the columns of the tables, and renumber all that counts rows or samples."""
        for table, rows in self.kept.items():
            for levels in self.columns_of(table) if "DynamicTable" in table.types else ():
                self.cut_axis(levels[0], 0, rows)
        if not self.changes:
            return
        for place in self._places.by_path.values():
            if not place.is_home and not self._can_stay_link(place):
                if "VectorIndex" in place.types or self._is_in_table(place):
                    raise ValueError(
                        f"{place} is also {place.home}, so both must be cut alike; give rows the "
                        f"same key for both, or leave out one with skip={self.owner_of(place)}"
                    )
                place.home = place  # shared timestamps, say, of which it needs others
        cut = {place: kept for place, kept in self.kept.items() if _is_cut(place, kept)}
        for place in self._places.by_path.values():
            if cut and place.is_home and isinstance(place.stored, h5py.Dataset):
                self._renumber(place, cut)

    def _is_in_table(self, place: Place) -> bool:
        return bool(place.types) and "DynamicTable" in self.owner_of(place).types

    def _can_stay_link(self, link: Place) -> bool:
        """Whether the object at its home is what a link to it needs."""
        if not isinstance(link.stored, h5py.Dataset):
            return True
        wanted, made = (self.changes.get(place, Change()) for place in (link, home(link)))
        if link.types and not wanted.axes and not self._is_field(link):
            return True
        if wanted.axes.keys() != made.axes.keys():
            return False
        if not all(kept.is_same(made.axes[axis]) for axis, kept in wanted.axes.items()):
            return False
        return wanted.edit is made.edit or "VectorIndex" in link.types

    def _is_field(self, link: Place) -> bool:
        """Whether a link stands for values of its owner, and does not just point to an object."""
        owner, name = self.owner_of(link), link.path.rpartition("/")[2]
        spec = self._places.spec_of(owner)
        if spec is None or spec.get_link(name):
            return False
        return "DynamicTable" in owner.types or spec.get_dataset(name) is not None

    def _renumber(self, place: Place, cut: dict[Place, KeptRows]) -> None:
        if "DynamicTableRegion" in place.types:
            table = self.referred(place, "table")
            if table is not None and table in cut:
                edit = partial(self._renumber_region, place, table)
                self.edit(place, edit, _holding(cut[table].count - 1, place.stored.dtype))
        elif place.stored.dtype.names == REFERENCE_FIELDS:
            series_at = {
                key[1]: cut[series]
                for key, series in self._places.homes.items()
                if key[0] == place.stored.id.fileno and series in cut
                if "TimeSeries" in series.types
            }
            if series_at:
                self.edit(place, partial(_clip_references, place, series_at))

    def _renumber_region(self, region: Place, table: Place, values: Array, first: int) -> Array:
        rows = rows_in(table, values)
        new = self.kept[table].renumber(rows)
        dropped = rows[(new < 0) & (rows != MISSING_ROW)]
        if len(dropped):
            owner = self.owner_of(region)
            spec = self._places.spec_of(owner).get_dataset(region.path.rpartition("/")[2])
            is_table = "DynamicTable" in owner.types
            # Leaving out what the schema requires would take its owner along.
            spared = region if is_table and not (spec and spec.required) else owner
            other_way = f", drop the rows of {owner} that need it" if is_table else ""
            raise ValueError(
                f"{owner} needs row {dropped[0]} of {table}, which would be dropped; keep that "
                f"row{other_way}, or leave out {spared} with skip="
            )
        return new


def rows_in(table: Place, region: Array) -> Indices:
    """The rows that a region's values stand for. Other negative ones count from the end."""
    rows = region.astype(np.int64)
    return np.where(rows < MISSING_ROW, rows + row_count(table), rows)


def row_count(place: Place) -> int:
    """The number of a table's rows, or that of a series' samples."""
    rows = place.members.get("data" if "TimeSeries" in place.types else "id")
    return 0 if rows is None else length_of(rows)


def _is_cut(place: Place, kept: KeptRows) -> bool:
    has_ids = "id" in place.members or "TimeSeries" in place.types
    return has_ids and not kept.is_all(row_count(place))


def _holding(largest: int, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """A wider dtype if this one cannot hold a number, which only repeated rows lead to."""
    is_enough = dtype.kind not in "iu" or largest <= np.iinfo(dtype).max
    return None if is_enough else np.dtype(f"{dtype.kind}8")


def _rows_of_array(array: Array, values: Array, first: int) -> Array:
    return array[first : first + len(values)]


def _shift_offsets(
    index: Place, rows: KeptRows, elements: KeptRows, offsets: Array, first: int
) -> Array:
    run = rows.run_of(np.arange(first, first + len(offsets)))
    in_run = offsets.astype(np.int64) - elements.starts[run]
    shifted = in_run + elements.offsets[run]
    if (in_run < 0).any() or (in_run > elements.lengths[run]).any() or (np.diff(shifted) < 0).any():
        raise decreasing_offsets(index)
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
