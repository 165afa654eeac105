"""List the groups, datasets and links of a part, with the objects of other files brought in."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import h5py
import numpy as np
from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import DatasetBuilder, GroupBuilder

from fastnwb._opening.builder_trees import Node, members_of
from fastnwb._opening.cached_schema import schema_group
from fastnwb._opening.schema_types import SchemaTypes
from fastnwb._plugin.io_state import state_of
from fastnwb._storage.hdf5.dataset_references import referred_addresses
from fastnwb._storage.hdf5.metadata.handles import ObjectPaths, address_of, links_of
from fastnwb._tables.columns import unwrap

# Tells an object from all others: HDF5's number for its file, and its address there.
ObjectKey: TypeAlias = tuple[object, int]


def key_of(stored: h5py.HLObject) -> ObjectKey:
    return stored.id.fileno, address_of(stored.id)


@dataclass(eq=False)
class Place:
    """A name in the new file, and the object of the source that it stands for.

    ``home`` is the place at which the object is written. For any other place there is a link.
    ``types`` are the names of its type and that type's ancestors.
    """

    path: str
    stored: Any
    builder: Node | None
    types: tuple[str, ...]
    members: dict[str, "Place"]
    home: "Place | None" = None
    is_hard_link: bool = False
    # Whether the read has left out one of its members.
    is_shortened: bool = False

    @property
    def is_home(self) -> bool:
        return self.home is self

    def __str__(self) -> str:
        return f"'{self.path.lstrip('/')}'"


class Places:
    """All places of the new file, by path. A group comes before its members.

    The builders tell what a read has kept. All else is taken from the file itself, since hdmf and
    pynwb alter builders as they construct.
    """

    def __init__(self, io: HDF5IO, file: h5py.File, root: GroupBuilder) -> None:
        self._io, self._types = io, SchemaTypes(io.manager.namespace_catalog)
        # Finds the targets of references in each other file, by HDF5's number for that.
        self._paths: dict[object, ObjectPaths] = {}
        self.by_path: dict[str, Place] = {}
        self.homes: dict[ObjectKey, Place] = {}
        self._file_number = file.id.fileno
        # Objects of other files that are needed, and have no home yet.
        self._needed: list[h5py.HLObject] = []
        pruning = state_of(io).pruning
        self._shortened = pruning.shortened if pruning else set()
        self._schema_path = schema_group(file)[1]
        self.root = self._add("/", file["/"], root)
        while self._needed:
            self._bring_in(self._needed.pop())
        for place in self.by_path.values():
            place.home = self.home_of(place.stored, place)

    def close(self) -> None:
        """Let go of the objects, which would keep linked files open until a garbage collection."""
        self._paths.clear()
        for place in self.by_path.values():
            place.stored = None

    def home_of(self, stored: h5py.HLObject, needed_by: Place) -> Place:
        """The place at which an object is written. Raises a ValueError if there is none."""
        home = self.homes.get(key_of(stored))
        if home is None:
            raise ValueError(f"{needed_by} needs '{stored.name}', which is not among what is saved")
        return home

    def _add(self, path: str, stored: h5py.HLObject, builder: Any, is_link: bool = False) -> Place:
        """Add a place. Unless it is a link, its object is written there, with all its members."""
        data = unwrap(builder.data) if isinstance(builder, DatasetBuilder) else None
        # The builder's own handle reads through fastnwb, with all that it has learnt.
        stored = data if isinstance(data, h5py.Dataset) else stored
        types = () if builder is None else self._types.hierarchy(builder.attributes)
        place = self.by_path[path] = Place(path, stored, builder, types, {})
        place.is_shortened = id(builder) in self._shortened
        if path != "/":
            self.by_path[posixpath.dirname(path)].members[posixpath.basename(path)] = place
        is_foreign = stored.id.fileno != self._file_number
        if is_link:
            if is_foreign:
                self._needed.append(stored)
        elif self.homes.setdefault(key_of(stored), place) is not place:
            place.is_hard_link = True
        else:
            if is_foreign:
                self._needed += self._referred_objects(stored)
            if isinstance(stored, h5py.Group):
                self._add_members(place)
        return place

    def _add_members(self, group: Place) -> None:
        for raw_name, is_hard, builder in self._chosen_in(group):
            name = raw_name.decode(errors="surrogateescape")
            path = posixpath.join(group.path, name)
            stored = group.stored.get(raw_name)
            if stored is None or path in state_of(self._io).unloaded:  # None is a broken link
                continue
            is_external = stored.id.fileno != group.stored.id.fileno
            # What another file holds replaces the link, unless the schema wants a link there.
            is_copied = is_external and key_of(stored) not in self.homes
            is_copied = is_copied and not self._is_link_in_schema(group, name)
            self._add(path, stored, builder, is_link=not (is_hard or is_copied))

    def _chosen_in(self, group: Place) -> Iterator[tuple[bytes, bool, Node | None]]:
        """The name of each member that the read has kept, if it is a hard link, and its builder."""
        parent, handle = group.builder, group.stored.id
        if not isinstance(parent, GroupBuilder):  # as in the cached schema
            yield from ((name, address is not None, None) for name, address, _ in links_of(handle))
            return
        members = {**parent.groups, **parent.datasets}
        builders: dict[str, Node | None] = {**members_of(parent)}
        if self._schema_path and posixpath.dirname(self._schema_path) == group.path:
            builders[posixpath.basename(self._schema_path)] = None
        # hdmf lists an object with several hard links under the first name that it met. Otherwise
        # no other names are looked at, which by URL would have to be fetched.
        shared = {id(member) for member in members.values() if member.parent is not parent}
        for raw_name, address, _ in links_of(handle, None if shared else map(str.encode, builders)):
            if raw_name.decode(errors="replace") in builders:
                yield raw_name, address is not None, builders[raw_name.decode()]
            elif address is not None:
                builder = self._known_builder(group.stored[raw_name])
                if id(builder) in shared:
                    yield raw_name, True, builder

    def _known_builder(self, stored: h5py.HLObject) -> Node | None:
        try:
            return self._io.get_builder(stored)
        except ValueError:  # hdmf has not read it
            return None

    def _referred_objects(self, stored: h5py.HLObject) -> list[h5py.HLObject]:
        """The objects that the attributes and the cells of an object refer to."""
        addresses = referred_addresses(stored.id, dict(stored.attrs))
        targets = (self._object_at(stored.file, address) for address in addresses)
        return [target for target in targets if target is not None]

    def _object_at(self, file: h5py.File, address: int) -> h5py.HLObject | None:
        """An object of another file, opened by the path at which it is stored."""
        if file.id.fileno not in self._paths:
            self._paths[file.id.fileno] = ObjectPaths(file["/"].id, b"/general", lambda: None)
        path = self._paths[file.id.fileno].at(address)
        return None if path is None else file[path]

    def spec_of(self, place: Place) -> Any:
        """The spec of a place's type, or None."""
        return None if place.builder is None else self._types.spec(place.builder.attributes)

    def names_in_core(self, place: Place) -> set[str]:
        """The datasets that an object's type has from NWB itself, and not from an extension."""
        core = self._io.manager.namespace_catalog.get_namespace("core").catalog
        specs = filter(None, map(core.get_spec, place.types))
        return {inner.name for spec in specs for inner in getattr(spec, "datasets", ())}

    def _is_link_in_schema(self, group: Place, name: str) -> bool:
        return any(link.name == name for link in getattr(self.spec_of(group), "links", ()))

    def _bring_in(self, stored: h5py.HLObject) -> None:
        """Give an object of another file a home, at the path that it has in that file."""
        if key_of(stored) in self.homes:
            return
        # HDF5 names an object after the link by which it was reached.
        stored = self._object_at(stored.file, address_of(stored.id)) or stored
        path = stored.name
        taken = self.by_path.get(path)
        if taken is not None and key_of(taken.stored) != key_of(stored):
            if not _is_same_object(stored, taken.stored):
                raise ValueError(
                    f"'{path}' of the linked file {stored.file.filename} is needed too, but "
                    "another object has that path"
                )
            self._take_for_same(stored, taken)
            return
        parent = stored.parent
        group = self.by_path.get(parent.name)
        if group is None:
            if "neurodata_type" in parent.attrs or parent.parent.name not in self.by_path:
                self._needed += [stored, parent]  # which is saved whole, and this with it
                return
            self._add(parent.name, parent, GroupBuilder(posixpath.basename(parent.name)))
        elif self.homes.get(key_of(group.stored)) is not group:
            return  # a link is in its way, so it has no home, and `home_of` will say so
        self._add(path, stored, self._known_builder(stored))

    def _take_for_same(self, stored: h5py.HLObject, place: Place) -> None:
        home = self.homes.get(key_of(place.stored))
        if home is None:  # the place is itself a link to another file
            self._needed += [stored, place.stored]
        else:
            self.homes[key_of(stored)] = home


def _is_same_object(one: h5py.HLObject, other: h5py.HLObject) -> bool:
    """Whether objects of two files stand for the same, as after an export or ``NWBFile.copy``."""
    object_id = one.attrs.get("object_id")
    if object_id is not None and object_id == other.attrs.get("object_id"):
        return True
    if not (isinstance(one, h5py.Group) and isinstance(other, h5py.Group)):
        return False
    if "id" not in one or "id" not in other:
        return False
    # The copy of a table has an id of its own, and links to the columns of the original.
    columns = [name for name in one if name != "id"]
    is_linked = all(name in other and key_of(one[name]) == key_of(other[name]) for name in columns)
    return is_linked and np.array_equal(one["id"], other["id"])
