"""Settle what a part consists of: its places, and how each is cut."""

from collections.abc import Mapping
from contextlib import closing
from math import prod
from typing import Any

import h5py
from hdmf.backends.hdf5 import HDF5IO

from fastnwb._common.paths import close_paths, paths_of
from fastnwb._engine.selection.axes import axis_of_rows, requested_indices
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._plugin.io_state import state_of
from fastnwb._saving.channels import cut_channels
from fastnwb._saving.cutting import Change, Cutting
from fastnwb._saving.places import Place, Places
from fastnwb._saving.reach import unasked, unneeded
from fastnwb._saving.sameness import ObjectKey
from fastnwb._saving.seconds import cut_between
from fastnwb._saving.skipping import places_without_skipped
from fastnwb._saving.vocabulary import drop_unused_labels, orphaned_labels
from fastnwb._tables.tables import parse_table_rows


class Part:
    """What an IO has read, less the objects that nobody asked for and nothing that is saved needs.

    ``rows`` and ``cutting`` are set by `cut`. The first is by the absolute paths of the tables.
    """

    def __init__(self, io: HDF5IO) -> None:
        self._io = io
        self._without: set[ObjectKey] = set()
        self.places = places_without_skipped(io)
        self.rows: dict[str, KeptRows] = {}

    def close(self) -> None:
        self.places.close()

    def cut(self, rows: Mapping[str, Any], between: tuple[float, float] | None) -> None:
        self.rows = {_table_named(name, self.places).path: KeptRows.from_to(0, 0) for name in rows}
        # First without any cutting, which might refuse an object that is not needed anyway.
        self._drop(orphaned_labels(self.places))
        self._drop(unneeded(self.places, self._unasked(), lambda _: None))
        while True:
            cutting = self.cutting = Cutting(self.places)
            for name, key in rows.items():
                table = _table_named(name, self.places)
                self.rows[table.path] = _kept_rows(self._io, table, name, key)
                cutting.cut_table(table, self.rows[table.path])
            if between is not None:
                cut_between(cutting, self._io, self.places, *between)
            cut_channels(cutting, self.places)
            cutting.finish()
            if not self._drop(unneeded(self.places, self._unasked(), cutting.kept_rows)):
                break
        drop_unused_labels(self.places, cutting)

    def unasked_series(self) -> dict[str, int]:
        """The series that came along with something else, by path, with their saved bytes."""
        series = (p for top in self._unasked() if not top.is_collection for p in top.walk())
        return {
            place.path: sum(map(self._saved_bytes, place.walk()))
            for place in series
            if place.is_home and "TimeSeries" in place.types
        }

    def _saved_bytes(self, place: Place) -> int:
        stored, axes = place.stored, self.cutting.changes.get(place, Change()).axes
        if not (place.is_home and isinstance(stored, h5py.Dataset) and stored.shape):
            return 0
        lengths = (axes[axis].count if axis in axes else n for axis, n in enumerate(stored.shape))
        return int(prod(lengths) * stored.dtype.itemsize)

    def _unasked(self) -> set[Place]:
        found = unasked(self.places, [*state_of(self._io).named, *self.rows])
        return {place for place in found if place.path not in self.rows}

    def _drop(self, keys: set[ObjectKey]) -> bool:
        """List the places anew without these objects. Returns whether there are any."""
        keys = keys - self._without
        if keys:
            self._without |= keys
            with closing(self.places):
                self.places = Places(self._io, self._without)
        return bool(keys)


def _table_named(name: str, places: Places) -> Place:
    tables = {path: e for path, e in places.by_path.items() if "DynamicTable" in e.types}
    path = f"/{name.strip('/')}"
    table = tables.get(path) or tables.get(paths_of([name.strip("/")])[0])
    if table is None or table.home is None:
        names = [path.lstrip("/") for path in tables]
        listed = ", ".join(close_paths(name, names) or names) or "none"
        raise KeyError(f"rows names {name!r}, which is no table that is saved; there are: {listed}")
    parent = places.by_path[table.home.path.rpartition("/")[0] or "/"]
    if "AlignedDynamicTable" in parent.types:
        raise ValueError(f"{table} is a category, which has the rows of {parent}; name that")
    return table.home


def _kept_rows(io: HDF5IO, table: Place, name: str, key: object) -> KeptRows:
    container = io.manager.construct(table.builder)
    usage = "rows={{" + repr(name).replace("{", "{{").replace("}", "}}") + ": {}}}"
    rows = requested_indices(axis_of_rows(parse_table_rows(container, key, usage), len(container)))
    if "id" not in table.members and not KeptRows.of(rows).is_all(len(rows)):
        raise ValueError(f"{table} is stored without ids, so its rows would lose theirs")
    return KeptRows.of(rows)
