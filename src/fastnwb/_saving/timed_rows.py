"""Cut the tables of intervals and of events to a stretch of time."""

from collections.abc import Iterator

import numpy as np

from fastnwb._engine.selection.axes import Array, Indices
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.cutting import Cutting, rows_in
from fastnwb._saving.places import Place, Places
from fastnwb._saving.schema_axes import looks_like_times
from fastnwb._saving.stored_rows import batches, cells_of, holds_numbers, read_rows
from fastnwb._saving.stretch import Stretch

# These divide up the session, so a row that reaches into the stretch describes a part of it.
CLIPPED_TABLES = ("/intervals/epochs", "/intervals/invalid_times")


def time_columns(cutting: Cutting, table: Place) -> tuple[Place, Place] | None:
    """The columns that tell when each row starts and stops. For events they are the same."""
    flat = {
        column.path.rpartition("/")[2]: column
        for column, *inner in cutting.columns_of(table)
        if not inner and holds_numbers(column) and column.stored.ndim == 1
    }
    if "start_time" in flat and "stop_time" in flat:
        return flat["start_time"], flat["stop_time"]
    if "EventsTable" in table.types and "timestamp" in flat:
        return flat["timestamp"], flat["timestamp"]
    stamps = [column for column in flat.values() if "TimestampVectorData" in column.types]
    # Only a plain table is known to have rows that happen at their time.
    is_plain = table.types[0] == "DynamicTable"
    return (stamps[0], stamps[0]) if is_plain and len(stamps) == 1 else None


def cut_timed_tables(
    cutting: Cutting, places: Places, tables: dict[Place, tuple[Place, Place]], stretch: Stretch
) -> None:
    """Cut tables by their `time_columns`, but for those whose rows are chosen already."""
    found = {table: _rows_for(table, *columns, stretch) for table, columns in tables.items()}
    masks = {table: mask for table, mask in found.items() if table not in cutting.kept}
    _keep_pointed_to(cutting, places, masks)
    for table, mask in masks.items():
        if not mask.all():
            if "id" not in table.members:
                raise ValueError(
                    f"{table} is stored without ids, so its rows would lose theirs; keep it whole "
                    f"with rows={{{table}: slice(None)}}"
                )
            cutting.cut_table(table, KeptRows.of(np.flatnonzero(mask)))
        if table.path in CLIPPED_TABLES:
            _clip(cutting, tables[table], np.flatnonzero(mask), stretch)
            if any(cutting.changes[e].edit for e in tables[table] if e in cutting.changes):
                # A clipped row may list times that lie outside it.
                lists = (levels[-1] for levels in cutting.columns_of(table) if len(levels) > 1)
                cutting.left_whole += filter(looks_like_times, lists)


def _rows_for(table: Place, starts: Place, stops: Place, stretch: Stretch) -> Array:
    """A mask of the rows that belong to the stretch."""
    test = stretch.overlaps if table.path in CLIPPED_TABLES else stretch.contains
    masks, ends = [np.empty(0, bool)], Stretch(stretch.start, stretch.stop)
    for rows, first in batches(starts):
        last = first if stops is starts else read_rows(stops, rows)
        masks.append(test(first, last))
        ends.note(np.concatenate([first, last]))
    stretch.note(np.array([ends.first, ends.last]))
    return np.concatenate(masks)


def _clip(cutting: Cutting, columns: tuple[Place, Place], rows: Indices, stretch: Stretch) -> None:
    starts, stops = (read_rows(column, rows).astype(float) for column in columns)
    # A row that stays only since another points to it has nothing inside to be clipped to.
    overlaps = stretch.overlaps(starts, stops)
    for column, times in zip(columns, (starts, stops), strict=True):
        clipped = np.where(overlaps, stretch.clip(times), times)
        if not np.array_equal(clipped, times, equal_nan=True):
            cutting.replace(column, clipped, np.dtype("f8"))


def _keep_pointed_to(cutting: Cutting, places: Places, masks: dict[Place, Array]) -> None:
    """Add to the masks all rows that a saved region points to, and those that these point to."""
    pointing: dict[Place, list[tuple[list[Place], Place]]] = {}
    for owner, levels in _regions(cutting, places) if masks else ():
        table = cutting.referred(levels[-1], "table")
        if table is not None and (table := _with_same_rows(cutting, table)) in masks:
            pointing.setdefault(_with_same_rows(cutting, owner), []).append((levels, table))
    due = [
        (owner, KeptRows.of(np.flatnonzero(masks[owner])) if owner in masks else None)
        for owner in pointing
    ]
    while due:
        owner, rows = due.pop()
        for levels, table in pointing.get(owner, ()):
            mask = masks[table]
            for _, values in batches(levels[-1], _value_rows(cutting, owner, levels, rows)):
                wanted = np.unique(rows_in(table, values))
                wanted = wanted[(wanted >= 0) & (wanted < len(mask))]
                if len(added := wanted[~mask[wanted]]):
                    mask[added] = True
                    due.append((table, KeptRows.of(added)))


def _with_same_rows(cutting: Cutting, table: Place) -> Place:
    """The aligned table of which a table is a category, or else itself."""
    owner = cutting.owner_of(table)
    return owner if "AlignedDynamicTable" in owner.types else table


def _regions(cutting: Cutting, places: Places) -> Iterator[tuple[Place, list[Place]]]:
    """Each region with its owner, as the levels of a column."""
    for place in places.by_path.values():
        if place.is_home and "DynamicTable" in place.types:
            columns = cutting.columns_of(place)
            yield from ((place, c) for c in columns if "DynamicTableRegion" in c[-1].types)
        elif "DynamicTableRegion" in place.types:
            owner = cutting.owner_of(place)
            if "DynamicTable" not in owner.types:
                yield owner, [place]


def _value_rows(
    cutting: Cutting, owner: Place, levels: list[Place], rows: KeptRows | None
) -> KeptRows | None:
    """The values of a region in these rows of its owner, or else in all rows that are saved."""
    if "DynamicTable" not in owner.types:
        return cutting.kept_rows(levels[-1])
    rows = rows or cutting.kept.get(owner)
    for index in levels[:-1]:
        if index in cutting.cells:
            rows = cutting.cells[index][0]
        elif rows is not None:
            rows = cells_of(index, rows)
    return rows
