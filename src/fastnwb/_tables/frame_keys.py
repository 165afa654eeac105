"""Finds the rows that a frame stands for: those with its ids, in its order.

Ids repeat from table to table and from file to file, so a frame that shows another origin is
refused. ``usage`` is how the call at hand takes a key, such as ``"rows={}"``, for advice in errors.
"""

import os
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from hdmf.common import AlignedDynamicTable, DynamicTable
from hdmf.container import AbstractContainer

from fastnwb._common.urls import display_name, is_dandi_name, is_url
from fastnwb._engine.selection.axes import Indices

Labels: TypeAlias = "pd.Index[Any]"

# A message names this many ids or files, which is enough to see a pattern.
NAMED_LABELS = 3
# Advice for a key that has nothing but ids, and so no origin.
BARE_IDS = "pd.DataFrame({'id': list(ids)})"


def is_id_name(name: object, id_name: str = "id") -> bool:
    # The frames of an aligned table have (category, column) for names.
    column = name[-1] if isinstance(name, tuple) and name else name
    return column in ("id", id_name)


def ids_in_table(frame: pd.DataFrame, table: DynamicTable, usage: str) -> tuple[Labels, Labels]:
    """Return the ids of a frame, and those that the table's rows have in such a frame."""
    ids, files = _ids_of(frame, table.id.name), files_of(frame, table.colnames)
    _refuse_several(files, usage)
    *_, root = _ancestors(table)
    # A table behind an external link is in two files.
    sources = [source for source in (root.container_source, table.container_source) if source]
    if files is not None and len(files) and sources:
        file = str(files[0])
        if not any(_may_be_same_file(file, source) for source in sources):
            raise _origin_error(_shown(file), f"the file of this '{table.name}'", usage)
    origin = _table_of(frame, ids, table, root)
    name = _table_name(frame, ids) if origin is None else origin.name
    # An aligned table and its categories have the same rows, but each has its own ids.
    if origin is None or _aligned_owner(origin) is not _aligned_owner(table):
        raise _origin_error(f"the table '{name}'", f"'{table.name}'", usage)
    return ids, _table_ids(origin)


def ids_in_frame(frame: pd.DataFrame, whole: pd.DataFrame, usage: str) -> tuple[Labels, Labels]:
    """Return the ids of a frame and of the one that it selects from, with files if both have."""
    ids, all_ids = _ids_of(frame), _ids_of(whole)
    name, own_name = _table_name(frame, ids), _table_name(whole, all_ids)
    if name and own_name and name != own_name:
        raise _origin_error(f"the table '{name}'", f"'{own_name}'", usage)
    files, all_files = files_of(frame), files_of(whole)
    if files is None or all_files is None:
        _refuse_several(files, usage)
        return ids, all_ids
    return pd.MultiIndex.from_arrays([files, ids]), pd.MultiIndex.from_arrays([all_files, all_ids])


def positions_of(ids: Labels, all_ids: Labels, owner: str, items: str) -> Indices:
    """Find each id among those of the ``items`` of ``owner``, where it must be just once."""
    is_single = ~all_ids.duplicated(keep=False)
    found = all_ids[is_single].get_indexer(ids)
    if (found < 0).any():
        faulty = ids[found < 0].unique()
        repeated = faulty[faulty.isin(all_ids)]
        if len(repeated):
            raise ValueError(
                f"several {items} of '{owner}' have the same id ({_listed(repeated)}), so a frame "
                "does not tell which is meant; select them by their positions, or with a mask"
            )
        raise ValueError(
            f"the frame has ids that none of the {items} of '{owner}' has: {_listed(faulty)}"
        )
    return is_single.nonzero()[0][found]


def _ids_of(frame: pd.DataFrame, id_name: str = "id") -> Labels:
    """The ids in the index of a frame, or in the column to which ``reset_index`` moves them."""
    names = [name for name in (*frame.index.names, *frame.columns) if is_id_name(name, id_name)]
    if not names:
        raise ValueError(
            "a frame stands for the rows with its ids, but this one has no index or column named "
            "'id'; merge() and set_index() drop the ids, unless reset_index() comes first"
        )
    ids, *others = _labels_named(frame, names[0])
    if not all(map(ids.equals, others)):
        raise ValueError("the frame has different ids under the one name 'id'; drop or rename one")
    return ids


def files_of(frame: pd.DataFrame, own_columns: Container[str] = ()) -> "Labels | None":
    """The file of each row, if the frame is from `read_table`."""
    files = next(_labels_named(frame, "file"), None)
    if files is None or "file" in frame.index.names:
        return files
    # `reset_index` makes a column of them, but the table or the user may have one of that name.
    return files if "file" not in own_columns and all(map(_names_file, files.unique())) else None


def _names_file(name: object) -> bool:
    return isinstance(name, str) and (is_url(name) or ".nwb" in name or os.path.exists(name))


def _labels_named(frame: pd.DataFrame, name: Hashable) -> Iterator[Labels]:
    """The levels of the index that have this name, and then the columns."""
    for level, own in enumerate(frame.index.names):
        if own == name:
            yield frame.index.get_level_values(level)
    for position, own in enumerate(frame.columns):
        if own == name:
            yield pd.Index(frame.iloc[:, position])


def _refuse_several(files: "Labels | None", usage: str) -> None:
    if files is not None and len(distinct := files.unique()) > 1:
        raise ValueError(
            f"the frame has rows of {len(distinct)} files ({_listed(distinct.map(_shown))}), and "
            "ids hold only within one; take each file in turn, as in "
            f"`for file, its_rows in frame.groupby('file')`, and write {usage.format('its_rows')}"
        )


def _may_be_same_file(name: str, source: str) -> bool:
    """Whether a file as a survey names it can be the ``container_source`` of an object."""
    if os.path.exists(name) and os.path.exists(source):
        return os.path.samefile(name, source)
    # A file object tells no location, and only the archive knows the URL behind a DANDI name.
    if source.endswith(">") or (
        is_dandi_name(name) and is_url(source) and not is_dandi_name(source)
    ):
        return True
    path, source_path = os.path.normpath(_shown(name)), os.path.normpath(_shown(source))
    if is_url(name) and not os.path.exists(source):
        return source_path.endswith(path)  # hdmf takes the URL of an HDF5 file for a relative path
    # A download keeps its name, and so does a file whose relative path no longer holds.
    return os.path.basename(path) == os.path.basename(source_path)


def _table_of(
    frame: pd.DataFrame, ids: Labels, table: DynamicTable, root: AbstractContainer
) -> DynamicTable | None:
    """The table that a frame is from: ``table``, unless the frame's name or columns say otherwise.

    None if it names a table that is not at hand.
    """
    if name := _table_name(frame, ids):
        return table if name == table.name else next(_tables_below(root, name), None)
    columns = _first_names(frame.columns) - {"id", "file"}
    own = columns & _column_names(table)
    # A user may add any columns, so only a table that explains them far better counts.
    for other in _tables_below(root) if own != columns else ():
        its = columns & (names := _column_names(other))
        is_better = own < its and (not own or its in (columns, names))
        if is_better and ids.isin(_table_ids(other)).all():
            return other
    return table


def _table_name(frame: pd.DataFrame, ids: Labels) -> str | None:
    """hdmf names a frame, which the first filter forgets, and the ids of an aligned table."""
    name = ids.name[0] if isinstance(ids.name, tuple) else vars(frame).get("name")
    return name if isinstance(name, str) else None


def _table_ids(table: DynamicTable) -> Labels:
    return pd.Index(np.asarray(table.id[:], np.int64))


def _column_names(table: DynamicTable) -> set[str]:
    categories = table.categories if isinstance(table, AlignedDynamicTable) else ()
    return _first_names([*table.colnames, *categories])


def _first_names(columns: Iterable[Hashable]) -> set[str]:
    """The names of columns, of which one that leads into a region or a category is cut there."""
    return {str(c[0] if isinstance(c, tuple) else c).partition(".")[0] for c in columns}


def _ancestors(container: AbstractContainer) -> Iterator[AbstractContainer]:
    while isinstance(container, AbstractContainer):
        yield container
        container = container.parent


def _tables_below(container: AbstractContainer, name: str | None = None) -> Iterator[DynamicTable]:
    if isinstance(container, DynamicTable) and name in (None, container.name):
        yield container
    for child in container.children:
        yield from _tables_below(child, name)


def _aligned_owner(table: DynamicTable) -> DynamicTable:
    return table.parent if isinstance(table.parent, AlignedDynamicTable) else table


def _origin_error(origin: str, wanted: str, usage: str) -> ValueError:
    return ValueError(
        f"the frame seems to be from {origin}, so its ids need not mean the same in {wanted}; "
        f"if they do, write {usage.format(BARE_IDS)}"
    )


def _shown(file: object) -> str:
    return display_name(str(file)) if is_url(file) else str(file)


def _listed(labels: Labels) -> str:
    named = ", ".join(map(repr, labels[:NAMED_LABELS].tolist()))
    return (
        named if len(labels) <= NAMED_LABELS else f"{named} and {len(labels) - NAMED_LABELS} more"
    )
