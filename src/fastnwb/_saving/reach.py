"""Find which objects of a part nobody asked for, and which of those nothing in it needs."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import h5py
import numpy as np

from fastnwb._engine.arrays.protocols import reader_of
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.places import Place, Places, is_within
from fastnwb._saving.sameness import ObjectKey, key_of
from fastnwb._storage.hdf5.dataset import DatasetReader, fast_copy
from fastnwb._storage.hdf5.dataset_references import address_in, referred_addresses

# Gives the rows that are saved of a dataset, or None for all.
RowsOf: TypeAlias = Callable[[Place], KeptRows | None]


def unasked(places: Places, named: Iterable[str]) -> set[Place]:
    """The objects and collections that are there only because something links or refers to them.

    ``named`` are the absolute paths that were asked for. The session's metadata counts as asked.
    """
    paths = set(named)
    on_the_way = {path[:end] for path in paths for end in range(len(path)) if path[end] == "/"}
    found: set[Place] = set()
    pending = [(places.root, "/" in paths)]
    for group, is_named in pending:  # which grows
        for place in group.members.values():
            is_asked = is_named or place.path in paths
            if place.is_collection:
                pending.append((place, is_asked))
            is_metadata = is_within(place.path, "/general") and "DynamicTable" not in place.types
            is_asked = is_asked or is_metadata or place.path in on_the_way or not place.types
            if place.is_brought_in or not is_asked:
                found.add(place)
    return found


def unneeded(places: Places, optional: set[Place], rows_of: RowsOf) -> set[ObjectKey]:
    """Those of the ``optional`` objects that no link, attribute or saved row leads to."""
    left = set(optional)
    seen: set[Place] = set()
    pending: list[Place] = []

    def take(place: Place) -> None:
        """Note the whole object that a place is in, and the way there."""
        while place is not places.root and not places.parent_of(place).is_collection:
            place = places.parent_of(place)
        pending.extend(inner for inner in place.walk() if inner not in seen)
        seen.update(place.walk())
        while place is not places.root:
            left.discard(place)
            place = places.parent_of(place)

    for place in places.by_path.values() if optional else ():
        is_object = places.parent_of(place).is_collection and not place.is_collection
        if is_object and place not in optional and place.builder is not None:
            take(place)
    while pending and left:
        place = pending.pop()
        left.discard(place)
        for target in _targets(places, place, rows_of(place)):
            if target not in seen and target is not places.root:
                take(target)
    return {key_of(place.stored) for place in left} - {key_of(place.stored) for place in seen}


def _targets(places: Places, place: Place, rows: KeptRows | None) -> Iterator[Place]:
    """The places that one leads to. A link to a field needs only its values, and no place."""
    stored = place.stored
    if not (place.is_home or places.is_field(place)):
        assert place.home is not None
        yield place.home
        return
    addresses = _addresses(stored, rows)
    homes = (places.homes.get((stored.id.fileno, address)) for address in addresses)
    yield from filter(None, homes)


def _addresses(stored: h5py.HLObject, rows: KeptRows | None) -> list[int]:
    """The addresses of what an object refers to, in its attributes and in these rows."""
    has_cells = isinstance(stored, h5py.Dataset) and stored.dtype.hasobject
    reader = reader_of(fast_copy(stored)) if has_cells and rows is not None else None
    references = reader.references() if isinstance(reader, DatasetReader) else None
    attributes = dict(stored.attrs)
    if rows is None or references is None:
        return referred_addresses(stored.id, attributes)
    found = [address_in(stored.id, value) for value in attributes.values()]
    values = references.read(rows.indices())
    for cells in [values[name] for name in references.fields] if references.fields else [values]:
        found += np.unique(cells).tolist()
    return list(filter(None, found))
