"""List the groups, datasets and links of a part, with the objects of other files brought in."""

import posixpath
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

import h5py
from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import DatasetBuilder, GroupBuilder

from fastnwb._opening.builder_trees import Node, members_of
from fastnwb._opening.cached_schema import schema_group
from fastnwb._opening.hdmf_private import ReaderState
from fastnwb._opening.schema_types import SchemaTypes
from fastnwb._plugin.io_state import state_of
from fastnwb._saving.sameness import ObjectKey, is_same_object, key_of
from fastnwb._storage.hdf5.dataset_references import referred_addresses
from fastnwb._storage.hdf5.metadata.handles import ObjectPaths, address_of, links_of
from fastnwb._storage.hdf5.metadata.links import BrokenLinkError, breakage_of, follow
from fastnwb._tables.columns import unwrap

# A member of a group: its name, whether it is a hard link, and its builder.
Member: TypeAlias = tuple[bytes, bool, Node | None]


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
    # Whether it only holds any number of objects, as /acquisition and a processing module do.
    is_collection: bool = False
    # Whether it is of a linked file, and the source has no name for it.
    is_brought_in: bool = False
    # The attributes that the read has given another value, or None for those that it has left out.
    new_attributes: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def is_home(self) -> bool:
        return self.home is self

    def __str__(self) -> str:
        return f"'{self.path.lstrip('/')}'"

    def walk(self) -> Iterator["Place"]:
        """This place and all below it."""
        yield self
        for member in self.members.values():
            yield from member.walk()


class Places:
    """All places of the new file, by path. A group comes before its members.

    The builders tell what a read has kept. All else is taken from the file itself, since hdmf and
    pynwb alter builders as they construct. The objects in ``without`` get no place.

    ``foreign_needs`` has each place that links or refers to an object of another file, with that.
    """

    def __init__(self, io: HDF5IO, without: Container[ObjectKey] = ()) -> None:
        self._io, self._types = io, SchemaTypes(io.manager.namespace_catalog)
        self._state, self._without = state_of(io), without
        file = self._state.file
        assert file is not None
        # Finds the targets of references in each other file, by HDF5's number for that.
        self._paths: dict[object, ObjectPaths] = {}
        self.by_path: dict[str, Place] = {}
        self.homes: dict[ObjectKey, Place] = {}
        self.file_number = file.id.fileno
        self.foreign_needs: list[tuple[Place, h5py.HLObject]] = []
        assert self._state.pruning is not None
        self.pruning = self._state.pruning
        self._schema_path = schema_group(file)[1]
        self.root = self._add("/", file["/"], self._state.root)
        of_source = len(self.by_path)
        for _, needed in self.foreign_needs:  # which grows
            self._bring_in(needed)
        for position, place in enumerate(self.by_path.values()):
            place.is_brought_in = position >= of_source
            if self.is_field(place):  # such as shared timestamps, whose owner is not saved
                self.homes.setdefault(key_of(place.stored), place)
            place.home = place.home or self.home_of(place.stored, place)

    def close(self) -> None:
        """Let go of the objects, which would keep linked files open until a garbage collection."""
        self._paths.clear()
        self.foreign_needs.clear()
        for place in self.by_path.values():
            place.stored = None

    def home_of(self, stored: h5py.HLObject, needed_by: Place) -> Place:
        """The place at which an object is written. Raises a ValueError if there is none."""
        home = self.homes.get(key_of(stored))
        if home is None:
            raise ValueError(f"{needed_by} needs '{stored.name}', which is not among what is saved")
        return home

    def parent_of(self, place: Place) -> Place:
        return self.by_path[posixpath.dirname(place.path)]

    def is_field(self, place: Place) -> bool:
        """Whether it is a dataset without a type, whose values mean the same without its group."""
        return isinstance(place.stored, h5py.Dataset) and not place.types

    def spec_of(self, place: Place) -> Any:
        """The spec of a place's type, or None."""
        return None if place.builder is None else self._types.spec(place.builder.attributes)

    def names_in_core(self, place: Place) -> set[str]:
        """The datasets that an object's type has from NWB itself, and not from an extension."""
        core = self._io.manager.namespace_catalog.get_namespace("core").catalog
        specs = filter(None, map(core.get_spec, place.types))
        return {inner.name for spec in specs for inner in getattr(spec, "datasets", ())}

    # ---- What the source has a name for ----

    def _new_place(self, path: str, stored: h5py.HLObject, builder: Any) -> Place:
        data = unwrap(builder.data) if isinstance(builder, DatasetBuilder) else None
        # The builder's own handle reads through fastnwb, with all that it has learnt.
        stored = data if isinstance(data, h5py.Dataset) else stored
        types = () if builder is None else self._types.hierarchy(builder.attributes)
        place = self.by_path[path] = Place(path, stored, builder, types, {})
        place.is_shortened = id(builder) in self.pruning.shortened
        place.new_attributes = self.pruning.attributes.get(path, {})
        if path == "/":
            place.is_collection = True
            return place
        parent = self.parent_of(place)
        parent.members[posixpath.basename(path)] = place
        if parent.is_collection and isinstance(builder, GroupBuilder):
            place.is_collection = self.only_holds_objects(builder.attributes)
        return place

    def only_holds_objects(self, attributes: Any) -> bool:
        """Whether a group with these attributes has no type, or that of a collection."""
        return self._types.type_key not in attributes or self._types.is_collection(attributes)

    def _add(self, path: str, stored: h5py.HLObject, builder: Any, is_link: bool = False) -> Place:
        """Add a place. Unless it is a link, its object is written there, with all its members."""
        place = self._new_place(path, stored, builder)
        stored, is_foreign = place.stored, stored.id.fileno != self.file_number
        if is_link:
            place.is_collection = False
            if is_foreign and not self.is_field(place):
                self.foreign_needs.append((place, stored))
        elif self.homes.setdefault(key_of(stored), place) is not place:
            place.is_hard_link, place.is_collection = True, False
        else:
            if is_foreign:
                self.foreign_needs += ((place, other) for other in self._referred_objects(stored))
            if isinstance(stored, h5py.Group):
                self._add_members(place)
        return place

    def _add_members(self, group: Place) -> None:
        for raw_name, is_hard, builder in self._chosen_in(group):
            name = raw_name.decode(errors="surrogateescape")
            path = posixpath.join(group.path, name)
            stored = group.stored.get(raw_name)
            if stored is None or path in self._state.unloaded:  # None is a broken link
                continue
            if self._without and key_of(stored) in self._without:
                continue
            is_external = stored.id.fileno != group.stored.id.fileno
            # What another file holds replaces the link, unless the schema wants a link there.
            is_copied = is_external and key_of(stored) not in self.homes
            is_copied = is_copied and not self._is_link_in_schema(group, name)
            self._add(path, stored, builder, is_link=not (is_hard or is_copied))

    def _chosen_in(self, group: Place) -> Iterator[Member]:
        """The members that the read has kept, and those that hdmf has no builder for."""
        parent, handle = group.builder, group.stored.id
        if not isinstance(parent, GroupBuilder):  # as in the cached schema
            yield from ((name, address is not None, None) for name, address, _ in links_of(handle))
            return
        members = {**parent.groups, **parent.datasets}
        builders: dict[str, Node | None] = {**members_of(parent)}
        if self._schema_path and posixpath.dirname(self._schema_path) == group.path:
            builders[posixpath.basename(self._schema_path)] = None
        # hdmf lists an object with several hard links under the first name that it met, and keeps
        # one of the links whose targets share a name. Otherwise no other names are looked at, which
        # by URL would have to be fetched.
        shared = {id(member) for member in members.values() if member.parent is not parent}
        is_foreign = handle.fileno != self.file_number
        may_lack_names = shared or parent.links or group.is_shortened or is_foreign
        among = None if may_lack_names else map(str.encode, builders)
        for raw_name, address, _ in links_of(handle, among):
            name = raw_name.decode(errors="replace")
            if name in builders:
                yield raw_name, address is not None, builders[name]
            elif address is None:
                if self._is_wanted_link(group, name):
                    yield raw_name, False, self._builder_of(group.stored[raw_name])
            elif shared and id(builder := self._known_builder(group.stored[raw_name])) in shared:
                yield raw_name, True, builder

    def _is_wanted_link(self, group: Place, name: str) -> bool:
        """Whether a link without a builder was chosen, and leads to something that was kept."""
        path, pruning = posixpath.join(group.path, name), self.pruning
        is_named = any(is_within(path, named) for named in self._state.named)
        if (group.is_collection and not is_named) or pruning.is_gone(path):
            return False
        target = follow(group.stored.id, name.encode())
        if target is None and group.stored.id.fileno != self.file_number:
            cause = breakage_of(group.stored.id, name.encode()).cause
            raise BrokenLinkError(f"cannot save '{path[1:]}': {cause}, or pass skip={group}")
        if target is None or target.fileno != self.file_number:
            return target is not None
        builder = self._known_builder(group.stored[name])
        return builder is not None and not any(map(pruning.is_gone, pruning.paths_of(builder)))

    def _known_builder(self, stored: h5py.HLObject) -> Node | None:
        try:
            return self._io.get_builder(stored)
        except ValueError:  # hdmf has not read it
            return None

    def _builder_of(self, stored: h5py.HLObject) -> Node | None:
        """The builder of an object, which is read now if hdmf has not come to it."""
        builder = self._known_builder(stored)
        if builder is not None or isinstance(stored, h5py.Datatype):
            return builder
        reader, name = ReaderState(self._io), posixpath.basename(stored.name)
        if isinstance(stored, h5py.Dataset):
            return reader.read_dataset(stored, name)
        return reader.read_group(stored, name, set())

    def _is_link_in_schema(self, group: Place, name: str) -> bool:
        return any(link.name == name for link in getattr(self.spec_of(group), "links", ()))

    # ---- What is brought in from linked files ----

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

    def _bring_in(self, stored: h5py.HLObject) -> None:
        """Give an object of another file a home, if possible at the path that it has there."""
        if key_of(stored) in self.homes:
            return
        # HDF5 names an object after the link by which it was reached.
        stored = self._object_at(stored.file, address_of(stored.id)) or stored
        # An object comes whole, but without the other objects of the collections that it is in.
        group, here = self.root, stored.file["/"]
        *names, last = stored.name.split("/")[1:]
        for name in names:
            if not self.only_holds_objects(here[name].attrs):
                last = name
                break
            if key_of(here[name]) in self._without:
                return
            here = here[name]
            group = self._collection_for(group, name, here)
        if not last or key_of(here[last]) in self.homes or key_of(here[last]) in self._without:
            return
        whole, taken = here[last], group.members.get(last)
        home = taken and self.homes.get(key_of(taken.stored))
        if taken and key_of(taken.stored) == key_of(whole):  # a link, which the object replaces
            self._add(taken.path, whole, self._builder_of(whole))
        elif home and is_same_object(whole, home.stored):
            for place in home.walk():
                twin = whole if place is home else whole.get(place.path[len(home.path) + 1 :])
                if twin is not None and self.homes.get(key_of(place.stored)) is place:
                    self.homes.setdefault(key_of(twin), place)
        else:
            self._add(_free_path(group, last), whole, self._builder_of(whole))

    def _collection_for(self, parent: Place, name: str, stored: h5py.Group) -> Place:
        """The place that stands for a collection of another file. A new one is empty."""
        attributes = {self._types.type_key: None, "namespace": None}
        attributes = {key: stored.attrs[key] for key in attributes if key in stored.attrs}
        types = self._types.hierarchy(attributes)
        for other_name, other in parent.members.items():
            is_alike = other_name == name and other.types == types
            if other.is_collection and (is_alike or key_of(other.stored) == key_of(stored)):
                return other
        builder = GroupBuilder(name, attributes=attributes)
        place = self._new_place(_free_path(parent, name), stored, builder)
        place.home = place
        return place


def is_within(path: str, outer: str) -> bool:
    """Whether an absolute path is another, or lies below it."""
    return f"{path}/".startswith(f"{outer.rstrip('/')}/")


def _free_path(group: Place, name: str) -> str:
    """The path for a new member. If the name is taken, it gets a number."""
    names = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return posixpath.join(group.path, next(name for name in names if name not in group.members))
