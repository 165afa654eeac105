"""Take the words of what is not saved out of enumerations and the file's ontology terms."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import h5py
import numpy as np

from fastnwb._engine.selection.axes import Array
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.cutting import Cutting
from fastnwb._saving.places import Place, Places
from fastnwb._saving.sameness import ObjectKey, key_of
from fastnwb._storage.hdf5.stored_objects import as_text

# The tables of a HERD, which holds the terms, and which of them each column of indices counts.
HERD_TABLES = ("files", "objects", "keys", "entities", "object_keys", "entity_keys")
COUNTED = {f"{name}_idx": name for name in HERD_TABLES}


def orphaned_labels(places: Places) -> set[ObjectKey]:
    """The labels of the enumerations that tables have lost, unless another column has them."""
    orphans = set()
    for table in places.by_path.values():
        if table.is_shortened and table.is_home and "DynamicTable" in table.types:
            lost = (table.stored.get(name) for name in table.stored if name not in table.members)
            orphans |= {_labels_of(column) for column in lost if column is not None}
    return set(filter(None, orphans)) - _enumerations(places).keys() if orphans else set()


def drop_unused_labels(places: Places, cutting: Cutting) -> None:
    """Have the enumerations that are cut keep only the labels of their saved rows."""
    for key, columns in _enumerations(places).items():
        labels = places.homes[key]
        if labels in cutting.changes or not any(map(cutting.kept_rows, columns)):
            continue
        used = np.unique(np.concatenate([_saved(column, cutting).ravel() for column in columns]))
        is_valid = not len(used) or 0 <= used[0] <= used[-1] < len(labels.stored)
        if is_valid and len(used) < len(labels.stored):
            cutting.cut_axis(labels, 0, KeptRows.of(used.astype(np.int64)))
            for column in columns:
                cutting.edit(column, partial(_recoded, used))


def _recoded(used: Array, codes: Array, first_row: int) -> Array:
    return used.searchsorted(codes)


def _enumerations(places: Places) -> dict[ObjectKey, list[Place]]:
    """The saved enumerations, by their labels."""
    found = defaultdict(list)
    for place in places.by_path.values():
        if place.is_home and "EnumData" in place.types and (key := _labels_of(place.stored)):
            found[key].append(place)
    return found


def _labels_of(column: h5py.HLObject) -> ObjectKey | None:
    reference = column.attrs.get("elements")
    return key_of(column.file[reference]) if isinstance(reference, h5py.Reference) else None


def _saved(dataset: Place, cutting: Cutting) -> Array:
    """The values of the rows that are saved."""
    rows = cutting.kept_rows(dataset)
    if rows is None or not rows.count:
        return np.asarray(dataset.stored[() if rows is None else slice(0)])
    return dataset.stored[np.unique(rows.indices())]


def remaining_terms(
    places: Places, cutting: Cutting, new_ids: Mapping[Place, str]
) -> dict[str, Array]:
    """The tables of each HERD by path, with only the terms of saved values, and the new ids."""
    herds = [place for place in places.by_path.values() if place.is_home and "HERD" in place.types]
    if not herds:
        return {}
    homes = (place for place in places.by_path.values() if place.is_home)
    by_id = {as_text(place.stored.attrs.get("object_id", "")): place for place in homes}
    renamed = {old: new_ids[place] for old, place in by_id.items() if place in new_ids}
    found = {}
    for herd in herds:
        tables = {name: herd.members[name].stored[()] for name in HERD_TABLES}
        kept = _kept_terms(tables, by_id, cutting)
        for name, table in tables.items():
            rows = found[herd.members[name].path] = table[kept[name]]
            for field in rows.dtype.names or ():
                if field in COUNTED:
                    rows[field] = kept[COUNTED[field]].searchsorted(rows[field])
                elif field.endswith("object_id"):
                    rows[field] = [renamed.get(as_text(old), old) for old in rows[field]]
    return found


def _kept_terms(
    tables: Mapping[str, Any], by_id: Mapping[str, Place], cutting: Cutting
) -> dict[str, Array]:
    """The rows to keep of each table of a HERD."""
    objects, keys, uses = tables["objects"], tables["keys"], tables["object_keys"]
    words = [_words_at(row, by_id, cutting) for row in objects]
    pairs = zip(uses["objects_idx"].tolist(), uses["keys_idx"].tolist(), strict=True)
    is_saved = [words[row] is None or as_text(keys["key"][key]) in words[row] for row, key in pairs]
    kept = {"object_keys": np.flatnonzero(is_saved)}
    for name in ("objects", "keys"):
        kept[name] = np.unique(uses[f"{name}_idx"][kept["object_keys"]])
    kept["entity_keys"] = np.flatnonzero(np.isin(tables["entity_keys"]["keys_idx"], kept["keys"]))
    kept["entities"] = np.unique(tables["entity_keys"]["entities_idx"][kept["entity_keys"]])
    kept["files"] = np.unique(objects["files_idx"][kept["objects"]])
    return kept


def _words_at(row: Any, by_id: Mapping[str, Place], cutting: Cutting) -> Any:
    """The texts that are saved of what a row of ``objects`` names. None if that is saved whole."""
    place = by_id.get(as_text(row["object_id"]))
    for name in filter(None, as_text(row["relative_path"]).split("/")):
        if place is not None and name not in place.members and name in place.stored.attrs:
            return None
        place = place and place.members.get(name)
    if place is None:
        return set()
    rows = cutting.kept_rows(place)
    if rows is None:
        return None
    values, field = _saved(place, cutting), as_text(row["field"])
    if _labels_of(place.stored):
        values = place.stored.file[place.stored.attrs["elements"]][()][values]
    return {as_text(value) for value in (values[field] if field else values).ravel().tolist()}
