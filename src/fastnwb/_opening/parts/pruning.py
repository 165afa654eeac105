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
from functools import cached_property, reduce
from pathlib import PurePosixPath
from typing import Any, cast

import h5py
import numpy as np
from hdmf.build import DatasetBuilder, GroupBuilder, ReferenceBuilder
from hdmf.query import HDMFDataset
from hdmf.spec import DatasetSpec, GroupSpec

from fastnwb._common.errors import in_one_line
from fastnwb._opening.builder_trees import Node, members_of, stored_path, take_out, walk_builders
from fastnwb._opening.parts.meaning import bears_meaning, is_empty_text, is_unused_alternative
from fastnwb._opening.schema_types import SchemaTypes, member_spec
from fastnwb._storage.hdf5.dataset_references import referred_addresses
from fastnwb._storage.hdf5.stored_objects import (
    TYPE_ATTRIBUTES,
    as_text,
    is_nwb,
    listed_names,
    looks_like_table,
)

# The attributes of a table that list its columns, and the categories of an aligned one.
LISTS_OF_COLUMNS = ("colnames", "categories")
# The data of an IndexSeries counts the frames or the images behind one of these links, and means
# nothing without all of them.
LINKS_OF_INDEX_SERIES = ("indexed_timeseries", "indexed_images")
# The endings of the datasets that belong to the column whose name they extend.
PARTS_OF_COLUMN = re.compile(r"(_index|_elements)$")
# Whatever type an extension has given to these, it is a subtype that only adds fields.
CORE_TYPES = {
    "/": "NWBFile",
    "/general/subject": "Subject",
    "/general/extracellular_ephys/electrodes": "DynamicTable",
}
CONTENTS_ADVICE = (
    "fastnwb.read_contents(path) still lists its objects, with their paths, types, shapes and "
    "rates, and h5py can read their values"
)


class Pruning:
    """Removes builders by their absolute paths, and keeps an account of what went.

    ``causes`` has the reason for each path that went without the user naming it. ``shortened`` has
    a lost path for the id of each builder that lost any. ``path_at`` gives the path at an address.

    What stays, but not as it is stored, has a path and a remark in ``remarks``. For saving it,
    ``attributes`` has the new values by path, or None, and ``empty_texts`` the paths of datasets.
    ``steps`` grows with each change.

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
        self.shortened: dict[int, str] = {}
        self.remarks: list[tuple[str, str]] = []
        self.attributes: defaultdict[str, dict[str, str | None]] = defaultdict(dict)
        self.empty_texts: list[str] = []
        self.steps = 0
        self._gone: set[str] = set()
        # Under errors="skip", a series keeps the timestamps that it shares with a faulty one.
        self.skips_faults = False
        self._unshared: set[str] = set()

    def leave_out(self, causes: Mapping[str, str | None], whole: bool = False) -> None:
        """Remove what is at these paths, and all that needs it. The user named those without cause.

        A path need not have a builder. Raises a ValueError if the file itself needs one of them.
        With ``whole``, only a group of objects may lose a member. A table goes with any column.
        """
        pending = deque(causes.items())
        dependents = self._dependents if pending else {}  # found while all is still there
        named = set()
        while pending:
            path, cause = pending.popleft()
            if not self.is_gone(path):
                self._gone.add(path)
                self.steps += 1
                if cause is not None:
                    self.causes[path] = cause
                # The other datasets of a column go at the user's wish as well.
                column = column_of(path, set())
                if cause is None:
                    named.add(column)
                pending += self._remove(path, column in named, whole)
                for other in dependents[path]:
                    if not (cause and self.skips_faults and self._outlasts_owner(other)):
                        pending.append((other, f"it needs {_shown(path)}"))

    def leave_out_attribute(self, path: str, name: str, cause: str) -> None:
        """Remove an attribute, or what has it if that cannot do without."""
        builder = self.builder_at(path)
        if builder is None:
            return
        specs = (self._spec_of(builder, []), None if builder is self._root else self._spec_at(path))
        found = [a for spec in specs for a in getattr(spec, "attributes", ()) if a.name == name]
        if name in TYPE_ATTRIBUTES or any(a.required or bears_meaning(name, a) for a in found):
            self.leave_out({path: f"it needs its attribute '{name}': {cause}"})
        else:
            self._change(path, {name: None}, f"only its attribute '{name}': {cause}")

    def read_as_empty_text(self, path: str, attribute: str | None = None) -> None:
        """Put empty text in place of the value of a dataset, or of an attribute."""
        if attribute is None:
            dict.__setitem__(cast(Node, self.builder_at(path)), "data", "")
            self.empty_texts.append(path)
            self._change(path, {}, "it has no elements, and is read as empty text")
        else:
            remark = f"its attribute '{attribute}' has no elements, and is read as empty text"
            self._change(path, {attribute: ""}, remark)

    def is_empty_text(self, path: str) -> bool:
        """Whether the dataset at a path has no elements, where the schema wants one text."""
        builder = self.builder_at(path)
        return builder is not None and is_empty_text(dict.get(builder, "data"), self._spec_at(path))

    def read_as_core_type(self, builder: Node, error: Exception | None = None) -> bool:
        """Give an object its type of `CORE_TYPES`, if it has one. Returns whether that is new.

        Without an ``error`` of its own, the cause is that the schema lacks the type.
        """
        path = self._path(builder)
        namespace, kind = self._types.names(builder.attributes)
        core = CORE_TYPES.get(path)
        is_standard = namespace in ("core", "hdmf-common") and self._types.spec(builder.attributes)
        is_present = self.builder_at(path) is builder
        if not (core and is_present and is_nwb(self._root.attributes)) or is_standard:
            return False
        cause = in_one_line(error) if error else f"the schema has no type {kind} in {namespace}"
        attributes: dict[str, str | None] = {"namespace": "core", self._types.type_key: core}
        extra = ", ".join(self._without_place(builder, self._types.spec(attributes), ""))
        without = f", which has no place for {extra}" if extra else ""
        self._change(path, attributes, f"it is read as a plain {core}{without}: {cause}")
        return True

    def _without_place(self, group: Node, spec: Any, prefix: str) -> Iterator[str]:
        """The members of a group that its spec takes neither by name nor by type."""
        kinds = {inner.data_type for inner in (*spec.groups, *spec.datasets) if inner.name is None}
        for name, member in members_of(group).items():
            inner = member_spec(spec, name)
            if isinstance(inner, GroupSpec) and inner.data_type is None:
                yield from self._without_place(member, inner, f"{prefix}{name}/")
            elif inner is None and kinds.isdisjoint(self._types.hierarchy(member.attributes)):
                yield prefix + name

    def _change(self, path: str, attributes: Mapping[str, str | None], remark: str) -> None:
        """Set attributes, of which None removes one, and keep an account of it."""
        builder = cast(Node, self.builder_at(path))
        for name, value in attributes.items():
            builder.attributes.pop(name, None)
            if value is not None:
                builder.set_attribute(name, value)
        self.attributes[path] |= attributes
        self.remarks.append((path, remark))
        self.steps += 1

    def builder_at(self, path: str) -> Node | None:
        """The builder that is stored at a path, if it has been read and is still there."""
        *names, name = PurePosixPath(path).parts[1:] or ("",)
        groups = self._groups_to(names)
        if len(groups) <= len(names):
            return None
        return groups[-1].groups.get(name, groups[-1].datasets.get(name)) if name else self._root

    def leave_out_column(self, table: GroupBuilder, path: str) -> bool:
        """Remove an optional column of a table that is not below the root, by a path made for it.

        Returns whether it is one.
        """
        folder, name = posixpath.split(path)
        is_column = name in listed_names(table.attributes)
        if not is_column or getattr(self._spec_of(table, [name]), "required", False):
            return False
        self.shortened[id(table)] = path
        for part in _drop_column(table, name):
            take_out(table, part)
            self._gone.add(posixpath.join(folder, part))
        return True

    def unshare_timestamps(self, skipped: Container[str]) -> None:
        """Give each series a builder of its own for shared timestamps, to outlast their owner."""
        for group in list(self._own_builders()):
            self._unshare(group, skipped)

    def _unshare(self, group: Node, lost: Container[str]) -> None:
        """Do so for one series, unless the timestamps themselves are among the lost paths."""
        shared = members_of(group).get("timestamps")
        if not isinstance(shared, DatasetBuilder) or shared.parent is group:
            return
        assert isinstance(group, GroupBuilder)
        is_field = self._types.type_key not in shared.attributes
        if is_field and shared.source == group.source and self._path(shared) not in lost:
            own = DatasetBuilder(
                "timestamps", shared.data, attributes=shared.attributes, source=group.source
            )
            own.location = self._path(group)
            take_out(group, "timestamps")
            group.set_dataset(own)
            self._unshared.add(stored_path(own))

    def _outlasts_owner(self, path: str) -> bool:
        """Whether a link is one to sound timestamps, which its series now has for itself."""
        folder, name = posixpath.split(path)
        if name == "timestamps" and (series := self.builder_at(folder)) is not None:
            self._unshare(series, self._gone)
        return path in self._unshared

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
        columns = listed_columns(self._groups_to(names)[-1])
        return isinstance(self._spec_at(path), DatasetSpec) or column_of(name, columns) in columns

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
        # An index may have any name, and without it a ragged column would pass for a flat one.
        target = getattr(group.datasets.get(name), "attributes", {}).get("target")
        if isinstance(target, DatasetBuilder) and target.parent is group:
            yield posixpath.join("/", *names, target.name), f"it belongs with {_shown(path)}"
        is_dispensable = is_named or is_unused_alternative(group, name)
        take_out(group, name)
        depth = self._depth_of_owner(groups)
        owner, owner_path = groups[depth], "/" + "/".join(names[:depth])
        self.shortened.setdefault(id(owner), path)
        spec = self._spec_of(owner, [*names[depth:], name])
        is_untyped = getattr(spec, "data_type", "") is None
        is_required = spec is not None and spec.required
        if name == "bands" and "DecompositionSeries" in self._types.hierarchy(group.attributes):
            is_required = False  # as in later schemas, and in pynwb's class all along
        is_table = looks_like_table(group.attributes)
        if whole:
            # What the schema names would read as None, where any other object gives a KeyError.
            holds_objects = owner is self._root or self._types.is_collection(owner.attributes)
            is_required = spec is not None or not holds_objects or is_table
        elif is_required and is_untyped and isinstance(spec, GroupSpec):
            self._add_empty(group, spec, posixpath.dirname(path))
            return
        if whole or self._for_saving:
            is_required |= self._is_emptied(group, owner, names[depth:])
        # Without the link to its timestamps, say, it would build a series that has no times.
        if not name or is_required or (not is_dispensable and bears_meaning(name, spec)):
            if owner is self._root:
                message = f"the file cannot do without '{_shown(path)}'"
                if path in self.causes:
                    message += f" ({self.causes[path]})"
                if path in self.causes and not whole:
                    by_name = f"If you can, pass skip='{_shown(path)}'"
                    message += f". {CONTENTS_ADVICE if is_required or not name else by_name}"
                raise ValueError(message)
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
        """The path of each object whose type the schema lacks, with that as the cause.

        The root, the subject and the electrodes get NWB's own types instead.
        """
        if not (is_nwb(self._root.attributes) or self._types.spec(self._root.attributes)):
            return  # no schema applies, as in NWB 1
        for builder in map(self.builder_at, CORE_TYPES):
            if isinstance(builder, GroupBuilder) and not self._types.spec(builder.attributes):
                self.read_as_core_type(builder)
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

    def _spec_of(self, owner: Node, names: list[str]) -> Any:
        """The spec of the member that these names lead to from an object, if the schema has it."""
        lookup = self._types.spec_of_root if owner is self._root else self._types.spec
        return reduce(member_spec, names, lookup(owner.attributes))


def _with_parents(path: str) -> Iterator[str]:
    """The path, and those of the groups above it but the root."""
    while path not in ("/", ""):
        yield path
        path = path.rpartition("/")[0]


def _shown(path: str) -> str:
    return path.lstrip("/") or "/"


def listed_columns(table: Node) -> set[str]:
    """The names of a table's columns and categories."""
    return {name for key in LISTS_OF_COLUMNS for name in listed_names(table.attributes, key)}


def column_of(name: str, columns: set[str]) -> str:
    """The name of the column that a dataset belongs to, which may be its own."""
    while name not in columns and PARTS_OF_COLUMN.search(name):
        name = PARTS_OF_COLUMN.sub("", name)
    return name


def _drop_column(table: GroupBuilder, name: str) -> list[str]:
    """Strike the column that a dataset belongs to from a table, and list its other datasets."""
    columns = listed_columns(table)
    column = column_of(name, columns)
    for key in LISTS_OF_COLUMNS:
        names = np.ravel(table.attributes.get(key, []))
        if column in map(as_text, names):
            table.attributes[key] = names[[as_text(other) != column for other in names]]
    members = (*table.datasets, *table.links)
    return [other for other in members if column_of(other, columns) == column]
