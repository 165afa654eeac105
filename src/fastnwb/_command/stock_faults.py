"""Find the columns and the objects that stock reads wrongly, from the arrays that it has opened."""

from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
from hdmf.build import BuildManager, GroupBuilder
from hdmf.common import DynamicTable, DynamicTableRegion, EnumData, VectorData

from fastnwb._command.file_faults import storage_fault
from fastnwb._common.errors import in_one_line
from fastnwb._engine.arrays.protocols import Indexable
from fastnwb._opening.builder_trees import Node, walk_builders
from fastnwb._patching.compare import difference
from fastnwb._tables.columns import unwrap
from fastnwb._tables.offsets import levels_of


class ColumnFault(NamedTuple):
    """A column that stock's frame has wrong."""

    evidence: str
    # Takes the table and reads the column.
    read: Callable[[DynamicTable], object]
    # What that must give. None if the column is damaged, and must be refused.
    cells: object = None

    def difference(self, table: DynamicTable) -> str | None:
        """How the column of fastnwb's table differs from what the raw arrays say."""
        try:
            got = self.read(table)
        except Exception as error:
            is_due = self.cells is None and isinstance(error, (ValueError, OSError))
            return None if is_due else f"fastnwb fails ({in_one_line(error)})"
        if self.cells is None:
            return f"fastnwb gives values, though {self.evidence}"
        return difference(_listed(got), _listed(self.cells), "cells")


def with_categories(table: DynamicTable) -> list[DynamicTable]:
    return [table, *getattr(table, "category_tables", {}).values()]


def column_fault(
    table: DynamicTable, name: str, manager: BuildManager, seen: Collection[int] = ()
) -> ColumnFault | None:
    """What stock has wrong in a column. ``seen`` has the ids of the tables that led to it."""

    def from_frame(table: DynamicTable) -> object:
        return DynamicTable.to_dataframe(table, exclude=set(table.colnames) - {name})[name].tolist()

    column = DynamicTable.get(table, name)
    levels, values = levels_of(column)
    indexes = [index.data for index in reversed(levels)]
    if isinstance(values, EnumData):
        indexes = list(_stored_indexes(manager.get_builder(table), name))
    if evidence := _damage(values, indexes):
        return ColumnFault(f"column '{name}' is damaged: {evidence}", from_frame)
    if isinstance(values, EnumData) and len(indexes) > len(levels):
        cells = np.asarray(values.elements.data[:])[values.data[:]]
        for offsets in indexes:
            cells = [cells[start:stop] for start, stop in pairwise([0, *offsets[:].tolist()])]
        return ColumnFault(f"it loses the index of the ragged enum '{name}'", from_frame, cells)
    if name == "name" and _listed(column[:]) != [table.name] * len(table):
        return ColumnFault("it puts the table's name in column 'name'", from_frame, column[:])
    if isinstance(values, DynamicTableRegion) and id(values.table) not in seen:

        def numbers(table: DynamicTable) -> object:
            return DynamicTable.get(table, name).get(slice(None), index=True, df=False)

        for target in with_categories(values.table):
            for inner in target.colnames:
                if fault := column_fault(target, inner, manager, (*seen, id(values.table))):
                    evidence = (
                        f"column '{name}' has rows of '{target.name}', where {fault.evidence}"
                    )
                    return ColumnFault(evidence, numbers, numbers(table))
    return None


def _stored_indexes(table: GroupBuilder, name: str) -> Iterator[Any]:
    """The offsets that the file has for a column, from the inside out."""
    while (name := f"{name}_index") in table.datasets:
        yield table.datasets[name].data


def _damage(values: VectorData, indexes: list[Any]) -> str | None:
    """What is wrong with the stored values of a column, or with its offsets."""
    elements = [values.elements.data] if isinstance(values, EnumData) else []
    for data in (values.data, *elements, *indexes):
        if fault := storage_fault(unwrap(data)):
            return fault
    for target, index in pairwise([values.data, *indexes]):
        offsets, count = np.asarray(index[:]), cast(Indexable, unwrap(target)).shape[0]
        if np.any(offsets[1:] < offsets[:-1]) or np.any(offsets < 0):
            return "its offsets decrease"
        if len(offsets) and int(offsets[-1]) > count:
            return f"its offsets run past its {count} values"
        if offsets.dtype.kind in "iu" and count > np.iinfo(offsets.dtype).max:
            return f"its offsets of {offsets.dtype} cannot count its {count} values"
    if isinstance(values, (EnumData, DynamicTableRegion)):
        numbers, count = np.asarray(values.data[:]), len(elements[0] if elements else values.table)
        if np.any((numbers < 0) | (numbers >= count)):
            return f"it has numbers outside the {count} that it can point at"
    return None


def _listed(cells: object) -> object:
    """Nested lists of Python's values, whichever sequences hold them."""
    cells = cells.tolist() if isinstance(cells, (np.ndarray, np.generic)) else cells
    return [_listed(cell) for cell in cells] if isinstance(cells, (list, tuple)) else cells


def needs_any(builder: Node, paths: Collection[str]) -> bool:
    """Whether one of these paths lies in the object, or in one that it links or refers to."""
    needed = tuple(f"{node.path.removeprefix('root')}/" for node in walk_builders(builder))
    return any(f"{path}/".startswith(needed) for path in paths)
