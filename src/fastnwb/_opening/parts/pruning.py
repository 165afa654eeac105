"""Take objects out of a file's builders, together with all that cannot do without them.

For example, to leave out the electrodes table:

    /general/extracellular_ephys/electrodes    goes
    /acquisition/lfp/electrodes                goes, as it refers to that table
    /acquisition/lfp                           goes, as the schema requires that dataset
    /units/electrodes, and its index           go, but the table stays without that column
"""

import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterator, Mapping
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import h5py
import numpy as np
from hdmf.build import DatasetBuilder, GroupBuilder, ReferenceBuilder
from hdmf.query import HDMFDataset
from hdmf.spec import DatasetSpec, GroupSpec

from fastnwb._opening.builder_trees import Node, members_of, stored_path, take_out, walk_builders
from fastnwb._opening.schema_types import SchemaTypes
from fastnwb._storage.hdf5.dataset_references import referred_addresses
from fastnwb._storage.hdf5.stored_objects import as_text, listed_names, looks_like_table

# The attributes of a table that list its columns, and the categories of an aligned one.
LISTS_OF_COLUMNS = ("colnames", "categories")
# The data of an IndexSeries counts the frames or the images behind one of these links, and means
# nothing without all of them.
LINKS_OF_INDEX_SERIES = ("indexed_timeseries", "indexed_images")
# The endings of the datasets that belong to the column whose name they extend.
PARTS_OF_COLUMN = re.compile(r"(_index|_elements)$")


class Pruning:
    """Removes builders by their absolute paths, and keeps an account of what went.

    ``causes`` has the reason for each path that went without the user naming it. ``shortened`` has
    the ids of the builders that lost a member. ``path_at`` gives the path at an address.

    With ``for_saving``, an object goes once it has none of a type of which the schema wants one,
    and an object of another file may lose a member.
    """

    def __init__(
        self,
        root: GroupBuilder,
        types: SchemaTypes,
        path_at: Callable[[int], bytes | None],
        for_saving: bool,
    ) -> None:
        self._for_saving = for_saving
        self._root, self._types, self._path_at = root, types, path_at
        self.causes: dict[str, str] = {}
        self.shortened: set[int] = set()
        self._gone: set[str] = set()

    def leave_out(self, causes: Mapping[str, str | None], whole: bool = False) -> None:
        """Remove what is at these paths, and all that needs it. The user named those without cause.

        A path need not have a builder. Raises a ValueError if the file itself needs one of them.
        With ``whole``, only a group of objects may lose a member. A table goes with any column.
        """
        pending = deque(causes.items())
        dependents = self._dependents if pending else {}  # found while all is still there
        while pending:
            path, cause = pending.popleft()
            if not self.is_gone(path):
                self._gone.add(path)
                if cause is not None:
                    self.causes[path] = cause
                pending += self._remove(path, cause is None, whole)
                pending += ((other, f"it needs {_shown(path)}") for other in dependents[path])

    def leave_out_column(self, table: GroupBuilder, path: str) -> bool:
        """Remove an optional column of a table that is not below the root, by a path made for it.

        Returns whether it is one.
        """
        folder, name = posixpath.split(path)
        is_column = name in listed_names(table.attributes)
        if not is_column or getattr(self._spec_of(table, [name]), "required", False):
            return False
        self.shortened.add(id(table))
        for part in _drop_column(table, name):
            take_out(table, part)
            self._gone.add(posixpath.join(folder, part))
        return True

    def unshare_timestamps(self, skipped: Container[str]) -> None:
        """Give each series a builder of its own for shared timestamps, to outlast their owner."""
        for group in [found for found in self._own_builders() if isinstance(found, GroupBuilder)]:
            shared = members_of(group).get("timestamps")
            if not isinstance(shared, DatasetBuilder) or shared.parent is group:
                continue
            is_field = self._types.type_key not in shared.attributes
            if is_field and shared.source == group.source and self._path(shared) not in skipped:
                own = DatasetBuilder(
                    "timestamps", shared.data, attributes=shared.attributes, source=group.source
                )
                own.location = self._path(group)
                take_out(group, "timestamps")
                group.set_dataset(own)

    def paths_of(self, builder: Node) -> list[str]:
        """Where a builder is stored. For one of another file, those are the links to it."""
        path = self._path(builder)
        return [path] if builder.source == self._root.source else self._dependents[path]

    def _path(self, builder: Node) -> str:
        """A builder's absolute path, or for one of another file a name that is no path."""
        if builder.source != self._root.source:
            return str(id(builder))
        return "/" if builder is self._root else stored_path(builder)

    def is_gone(self, path: str) -> bool:
        """Whether a path, or a group above it, has been left out."""
        return not self._gone.isdisjoint(_with_parents(path))

    @cached_property
    def _dependents(self) -> defaultdict[str, list[str]]:
        """For each path, the paths of whatever links or refers to it, or to something below it."""
        dependents: defaultdict[str, list[str]] = defaultdict(list)
        for builder in self._own_builders():
            for path, target in self._needs(builder, self._path(builder)):
                for needed in _with_parents(target):
                    dependents[needed].append(path)
        return dependents

    def _own_builders(self) -> Iterator[Node]:
        return (found for found in walk_builders(self._root) if found.source == self._root.source)

    def _needs(self, builder: Node, path: str) -> Iterator[tuple[str, str]]:
        """Each link and reference of a builder, as its path and that of its target."""
        targets: list[Any] = [*builder.attributes.values(), dict.get(builder, "data")]
        for target in (t.builder if type(t) is ReferenceBuilder else t for t in targets):
            if type(target) in (GroupBuilder, DatasetBuilder):
                yield path, self._path(target)
            elif type(builder) is DatasetBuilder and isinstance(target, HDMFDataset):
                yield from ((path, found) for found in self._referred_paths(target.dataset))
        if isinstance(builder, GroupBuilder):
            for name, link in builder.links.items():
                target = self._path(link.builder)
                yield posixpath.join(path, name), target
                if name in LINKS_OF_INDEX_SERIES:
                    yield path, f"{target}/order_of_images"
            for name, member in (*builder.groups.items(), *builder.datasets.items()):
                inner = posixpath.join(path, name)
                if self._path(member) != inner:  # a further hard link
                    yield inner, self._path(member)

    def _referred_paths(self, dataset: h5py.Dataset) -> Iterator[str]:
        paths = map(self._path_at, referred_addresses(dataset.id, {}))
        return (path.decode() for path in paths if path)

    def _groups_to(self, names: list[str]) -> list[GroupBuilder]:
        """The root and the groups along these names, as far as those are read and are no links."""
        groups = [self._root]
        for name in names:
            group, link = groups[-1].groups.get(name), groups[-1].links.get(name)
            if self._for_saving and link is not None and link.builder.source != link.source:
                group = link.builder
            if not isinstance(group, GroupBuilder):
                break
            groups.append(group)
        return groups

    def _depth_of_owner(self, groups: list[GroupBuilder]) -> int:
        """Which of the groups on its way is the object with a type to which a member belongs."""
        return max(n for n, g in enumerate(groups) if not n or self._types.type_key in g.attributes)

    def holds_data(self, path: str) -> bool:
        """Whether a path is the place of a dataset in the schema, or of a table's column."""
        *names, name = PurePosixPath(path).parts[1:]
        columns = _listed_columns(self._groups_to(names)[-1])
        return isinstance(self._spec_at(path), DatasetSpec) or _column_of(name, columns) in columns

    def _spec_at(self, path: str) -> Any:
        """The spec of the member at a path, if the schema names it."""
        names = list(PurePosixPath(path).parts[1:])
        groups = self._groups_to(names[:-1])
        depth = self._depth_of_owner(groups)
        return self._spec_of(groups[depth], names[depth:])

    def _remove(self, path: str, is_named: bool, whole: bool) -> Iterator[tuple[str, str]]:
        """Take one member out of its group, and list what has to go with it, with the reasons."""
        *names, name = PurePosixPath(path).parts[1:] or ("",)
        groups = self._groups_to(names)
        group = groups[-1]
        if len(groups) <= len(names):
            # The group was not read, or is behind a link and so is stored under another path.
            if names[len(groups) - 1] in group.links:
                yield self._behind_link(group, path, len(groups))
            return
        take_out(group, name)
        depth = self._depth_of_owner(groups)
        owner, owner_path = groups[depth], "/" + "/".join(names[:depth])
        self.shortened.add(id(owner))
        spec = self._spec_of(owner, [*names[depth:], name])
        is_untyped = getattr(spec, "data_type", "") is None
        is_required = spec is not None and spec.required
        # pynwb 4 cannot build such a series without its bands, though the schema allows it.
        if name == "bands" and group is owner:
            is_required |= "DecompositionSeries" in self._types.hierarchy(owner.attributes)
        is_table = looks_like_table(group.attributes)
        if whole:
            # What the schema names would read as None, where any other object gives a KeyError.
            holds_objects = owner is self._root or self._types.is_collection(owner.attributes)
            is_required = spec is not None or not holds_objects or is_table
        elif is_required and is_untyped and isinstance(spec, GroupSpec):
            self._add_empty(group, spec, posixpath.dirname(path))
            return
        # Without the link to its timestamps, say, it would build a series that has no times.
        is_field = is_untyped and isinstance(spec, DatasetSpec) and owner is not self._root
        if whole or self._for_saving:
            is_required |= self._is_emptied(group, owner, names[depth:])
        if not name or is_required or (is_field and not is_named):
            if owner is self._root:
                cause = f" ({self.causes[path]})" if path in self.causes else ""
                raise ValueError(f"the file cannot do without '{_shown(path)}'{cause}")
            yield owner_path, f"it needs {_shown(path)}"
        elif group is owner and is_table:
            for other in _drop_column(group, name):
                yield posixpath.join(owner_path, other), f"it belongs with {_shown(path)}"
            # hdmf refuses an empty list of categories, though a valid file must have the list.
            if not (self._for_saving or np.size(group.attributes.get("categories", 1))):
                del group.attributes["categories"]

    def _is_emptied(self, group: GroupBuilder, owner: GroupBuilder, names: list[str]) -> bool:
        """Whether a group has no member left of some type, of which the schema wants one."""
        spec = self._spec_of(owner, names)
        inner = (*getattr(spec, "groups", ()), *getattr(spec, "datasets", ()))
        for kind in (s.data_type for s in inner if s.name is None and s.required):
            members = members_of(group).values()
            if not any(kind in self._types.hierarchy(member.attributes) for member in members):
                return True
        return False

    def _add_empty(self, parent: GroupBuilder, spec: GroupSpec, location: str) -> None:
        """Put back, empty, a required group that only holds objects, such as /acquisition."""
        group = GroupBuilder(spec.name, source=parent.source)
        group.location = location
        parent.set_group(group)
        for inner in spec.groups:
            if inner.required and inner.data_type is None:
                self._add_empty(group, inner, posixpath.join(location, spec.name))

    def of_unknown_types(self) -> Iterator[tuple[str, str]]:
        """The path of each object whose type the schema lacks, with that as the cause."""
        for group in self._own_builders():
            for name, member in members_of(group).items():
                attributes = member.attributes
                if self._types.type_key in attributes and not self._types.spec(attributes):
                    path = posixpath.join(self._path(group), name)
                    # Where the schema names a field, pynwb reads it whatever type it claims.
                    if getattr(self._spec_at(path), "data_type", "") is not None:
                        namespace, kind = self._types.names(attributes)
                        yield path, f"the schema has no type {kind} in {namespace}"

    def _behind_link(self, group: GroupBuilder, path: str, depth: int) -> tuple[str, str]:
        """What goes in place of a path that leads through a link, which is its part ``depth``."""
        parts = PurePosixPath(path).parts
        target = self._path(group.links[parts[depth]].builder)
        if not target.startswith("/"):  # nothing is taken out of another file
            return posixpath.join(*parts[: depth + 1]), f"it needs {_shown(path)}"
        return posixpath.join(target, *parts[depth + 1 :]), f"it is {_shown(path)}"

    def _spec_of(self, owner: GroupBuilder, names: list[str]) -> Any:
        """The spec of the member that these names lead to from an object, if the schema has it."""
        spec: Any = self._types.spec(owner.attributes)
        for name in names:
            inner = (getattr(spec, members, ()) for members in ("groups", "datasets", "links"))
            spec = next((s for specs in inner for s in specs if s.name == name), None)
        return spec


def _with_parents(path: str) -> Iterator[str]:
    """The path, and those of the groups above it but the root."""
    while path not in ("/", ""):
        yield path
        path = path.rpartition("/")[0]


def _shown(path: str) -> str:
    return path.lstrip("/") or "/"


def _listed_columns(table: GroupBuilder) -> set[str]:
    """The names of a table's columns and categories."""
    return {name for key in LISTS_OF_COLUMNS for name in listed_names(table.attributes, key)}


def _column_of(name: str, columns: set[str]) -> str:
    """The name of the column that a dataset belongs to, which may be its own."""
    while name not in columns and PARTS_OF_COLUMN.search(name):
        name = PARTS_OF_COLUMN.sub("", name)
    return name


def _drop_column(table: GroupBuilder, name: str) -> list[str]:
    """Strike the column that a dataset belongs to from a table, and list its other datasets."""
    columns = _listed_columns(table)
    column = _column_of(name, columns)
    for key in LISTS_OF_COLUMNS:
        names = np.ravel(table.attributes.get(key, []))
        if column in map(as_text, names):
            table.attributes[key] = names[[as_text(other) != column for other in names]]
    members = (*table.datasets, *table.links)
    return [other for other in members if _column_of(other, columns) == column]
