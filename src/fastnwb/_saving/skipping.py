"""Keep what ``skip`` names from coming into a part by way of a linked file."""

from contextlib import closing

import h5py
from h5py import h5l
from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import GroupBuilder

from fastnwb._opening.parts.choice import is_named_by
from fastnwb._plugin.io_state import state_of
from fastnwb._saving.places import Place, Places
from fastnwb._saving.sameness import ObjectKey, key_of
from fastnwb._storage.hdf5.metadata.handles import links_of


def places_without_skipped(io: HDF5IO) -> Places:
    """The places of what has been read, less all that needs a skipped object of another file.

    Raises a KeyError for an entry of ``skip`` that matches nothing there either.
    """
    state = state_of(io)
    pruning = state.pruning
    assert pruning is not None
    while True:
        places = Places(io)
        skipped = _skipped_places(io, places)
        if not skipped:
            break
        with closing(places):
            # A table can do without a column, where all else takes along whatever needs it.
            tables = {p.path: places.parent_of(p).builder for p in skipped if p.is_brought_in}
            groups = [(t, path) for path, t in tables.items() if isinstance(t, GroupBuilder)]
            if sum(pruning.leave_out_column(*column) for column in groups):
                continue
            causes = _needing(places, skipped)
        if not causes:
            raise ValueError(f"cannot leave {skipped[0]} of a linked file out of the part")
        if stuck := [path for path in causes if pruning.is_gone(path)]:
            path = stuck[0]
            raise ValueError(f"cannot save '{path[1:]}', as {causes[path]}; skip its parent too")
        pruning.leave_out(causes)
    for message in state.unmatched.values():
        places.close()
        raise KeyError(message)
    return places


def _skipped_places(io: HDF5IO, places: Places) -> list[Place]:
    """The places of other files' objects that ``skip`` names, there or in the source."""
    state = state_of(io)
    foreign = [p for p in places.by_path.values() if p.stored.id.fileno != places.file_number]
    if not (foreign and state.choice.skip):
        return []
    skipped = _skipped_keys(io, places)
    found = []
    for place in foreign:
        entries = state.choice.skip if place.is_brought_in and not place.is_collection else ()
        naming = [entry for entry in entries if _names(entry, place, places)]
        for entry in naming:
            state.unmatched.pop(entry, None)
        is_shared_clock = place.path.endswith("/timestamps")
        if naming or (key_of(place.stored) in skipped and not is_shared_clock):
            found.append(place)
    return found


def _needing(places: Places, skipped: list[Place]) -> dict[str, str]:
    """The paths in the source that lead to any of these places, with the causes."""
    # For each place that cannot be saved, the skipped one that is the reason.
    barred = {place: place for place in skipped}
    needers: dict[Place | None, list[Place]] = {}
    for place, needed in places.foreign_needs:
        needers.setdefault(places.homes.get(key_of(needed)), []).append(place)
    pending = list(barred)
    for place in pending:  # which grows
        if place.is_brought_in:
            parent = places.parent_of(place)
            owners = [] if parent.is_collection else [parent]
            for other in (*owners, *needers.get(place, ())):
                if other not in barred:
                    barred[other] = barred[place]
                    pending.append(other)
    return {
        place.path: f"it needs {reason} of a linked file, which is skipped"
        for place, reason in barred.items()
        if not place.is_brought_in
    }


def _names(entry: str | type, place: Place, places: Places) -> bool:
    """Whether an entry names a place or a group above it. A pattern does not take a mere field."""
    is_plain_member = places.is_field(place) or place.path.endswith("/id")
    if is_plain_member and isinstance(entry, str):
        return place.path == f"/{entry}"
    parent = places.parent_of(place)
    return is_named_by(entry, place.path, place.types) or (
        parent is not places.root and parent.is_collection and _names(entry, parent, places)
    )


def _skipped_keys(io: HDF5IO, places: Places) -> set[ObjectKey]:
    """The objects at or below the skipped paths, with those that collections there link to."""
    found = set()
    pending = [places.root.stored.get(path) for path in state_of(io).skipped]
    for stored in pending:  # which grows
        if stored is None or key_of(stored) in found:
            continue
        found.add(key_of(stored))
        if isinstance(stored, h5py.Group):
            kinds = [h5l.TYPE_HARD]
            kinds += [h5l.TYPE_EXTERNAL] if places.only_holds_objects(stored.attrs) else []
            pending += (stored.get(name) for name, _, kind in links_of(stored.id) if kind in kinds)
    return found
