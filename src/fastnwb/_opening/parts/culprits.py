"""Find the optional fields and members that keep an object from being built, by trying without."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from hdmf.build import BuildManager, DatasetBuilder, GroupBuilder
from hdmf.spec import DatasetSpec, GroupSpec

from fastnwb._opening.builder_trees import Node, members_of
from fastnwb._opening.parts.faults import cause_in_a_line, is_fault_of_medium
from fastnwb._opening.parts.meaning import bears_meaning, is_empty_text, is_unused_alternative
from fastnwb._opening.parts.pruning import LISTS_OF_COLUMNS, Pruning, column_of, listed_columns
from fastnwb._opening.schema_types import SchemaTypes, member_spec
from fastnwb._patching.signatures import parameters_of
from fastnwb._storage.hdf5.stored_objects import listed_names, looks_like_table

# At most this many fields get a trial of their own beside all others. That is more than the schema
# names in an object, and keeps the time linear for a group of thousands.
MAX_SINGLE_TRIALS = 32


@dataclass(eq=False)
class Field:
    """What an object may do without: an attribute, a member, or a column with its indexes."""

    # The builder that has it, and that builder's path.
    holder: Node
    path: str
    name: str
    is_attribute: bool = False
    # Whether it is one of any number of objects, such as a series in a module.
    is_one_of_many: bool = False
    # Where the holder keeps it: each dict, with the key and the value.
    entries: list[tuple[dict[str, Any], str, Any]] = field(default_factory=list)
    # Why the last trial with it has failed.
    cause: str = ""


def mend(builder: Node, pruning: Pruning, manager: BuildManager) -> bool:
    """Change the least that lets an object be built, and return whether that was possible.

    All that the object contains or refers to must be sound. Those stay in the manager's cache, so
    a trial constructs only the object itself.
    """
    spec = SchemaTypes(manager.namespace_catalog).spec(builder.attributes)
    own_path = pruning.paths_of(builder)[0]
    if spec is None or pruning.builder_at(own_path) is not builder:  # it has gone with another
        return False
    try:
        arguments = parameters_of(manager.get_cls(builder).__init__)
    except Exception as error:  # no class can be generated for the type
        if is_fault_of_medium(error):
            raise
        return False
    with_default = {a.name for a in arguments if a.default not in (a.empty, None, (), [], {})}
    fields: list[Field] = []
    has_mended = False
    for holder, path, holder_spec in _own_parts(builder, own_path, spec):
        has_mended |= _mend_texts(holder, path, holder_spec, pruning)
        fields += _optional_fields(holder, path, holder_spec, with_default)
    with _trials(builder, fields, manager) as builds_with:
        if builds_with(fields):
            return has_mended
        kept = _most_that_build(fields, builds_with)
    if kept is None:
        return False
    culprits = [found for found in fields if found not in kept]
    columns = listed_columns(builder)
    if columns and columns <= {found.name for found in culprits}:  # rather, its ids are at fault
        return False
    members = (found for found in culprits if not found.is_attribute)
    pruning.leave_out({posixpath.join(found.path, found.name): found.cause for found in members})
    for found in culprits:
        if found.is_attribute:
            pruning.leave_out_attribute(found.path, found.name, found.cause)
    return True


def _own_parts(builder: Node, path: str, spec: Any) -> Iterator[tuple[Node, str, Any]]:
    """An object, and the datasets and groups without a type that the schema names in it.

    A dataset may have a type, since a table takes attributes from its columns: ``resolution``, say.
    """
    yield builder, path, spec
    if isinstance(builder, GroupBuilder):
        for name, member in (builder.groups | builder.datasets).items():
            inner = member_spec(spec, name)
            is_own_dataset = isinstance(inner, DatasetSpec) and member.parent is builder
            if is_own_dataset or getattr(inner, "data_type", "") is None:
                yield from _own_parts(member, posixpath.join(path, name), inner)


def _mend_texts(holder: Node, path: str, spec: Any, pruning: Pruning) -> bool:
    """Put empty text in place of each empty array where text belongs. Returns whether any is."""
    names: list[str | None] = [
        inner.name
        for inner in spec.attributes
        if is_empty_text(holder.attributes.get(inner.name), inner)
    ]
    if isinstance(holder, DatasetBuilder) and is_empty_text(holder.data, spec):
        names.append(None)
    for name in names:
        pruning.read_as_empty_text(path, name)
    return bool(names)


def _optional_fields(holder: Node, path: str, spec: Any, with_default: set[str]) -> Iterator[Field]:
    """The attributes and the members of one builder that its object can do without."""

    def is_needed(name: str, inner: Any) -> bool:
        has_default = not with_default.isdisjoint((name, f"{holder.name}__{name}"))
        return inner is not None and (inner.required or bears_meaning(name, inner, has_default))

    for inner in spec.attributes:
        if inner.name in holder.attributes and not is_needed(inner.name, inner):
            entry = holder.attributes, inner.name, holder.attributes[inner.name]
            yield Field(holder, path, inner.name, is_attribute=True, entries=[entry])
    if not isinstance(holder, GroupBuilder):
        return
    is_table, columns = looks_like_table(holder.attributes), listed_columns(holder)
    found = {name: Field(holder, path, name) for name in sorted(columns)}
    for members in (holder.datasets, holder.links, holder.groups):
        for key, member in members.items():
            name = column_of(key, columns) if is_table else key
            entries = found.setdefault(name, Field(holder, path, name)).entries
            entries += [(members, key, member), (holder.obj_type, key, holder.obj_type[key])]
    members = members_of(holder)
    for name, member in found.items():
        inner = member_spec(spec, name)
        member.is_one_of_many = inner is None and not is_table
        is_folder = _is_folder(inner) and name in holder.groups and members[name].parent is holder
        if is_unused_alternative(holder, name) or not (is_needed(name, inner) or is_folder):
            yield member


def _is_folder(spec: Any) -> bool:
    """Whether a group without a type requires nothing, so that only its members can be at fault."""
    if not isinstance(spec, GroupSpec) or spec.data_type is not None:
        return False
    return not any(
        s.required for s in (*spec.attributes, *spec.datasets, *spec.groups, *spec.links)
    )


@contextmanager
def _trials(
    builder: Node, fields: list[Field], manager: BuildManager
) -> Iterator[Callable[[list[Field]], bool]]:
    """Give a call that tells whether the object can be built with only some of these fields.

    It takes time only for the fields that it is given. All is as before after the block.
    """
    touched = [builder.attributes, *(entry[0] for found in fields for entry in found.entries)]
    originals = [(d, dict(d)) for d in {id(d): d for d in touched}.values()]
    lists = {key: listed_names(builder.attributes, key) for key in LISTS_OF_COLUMNS}
    optional = {found.name for found in fields if not found.is_attribute}

    def take_out(some: list[Field]) -> None:
        for members, key, _ in (entry for found in some for entry in found.entries):
            members.pop(key, None)

    def builds_with(some: list[Field]) -> bool:
        for members, key, value in (entry for found in some for entry in found.entries):
            members[key] = value
        present = {found.name for found in some}
        for key, names in lists.items():
            if not optional.isdisjoint(names):
                kept = [name for name in names if name in present or name not in optional]
                builder.attributes[key] = np.array(kept, object) if kept else None
        try:
            manager.type_map.construct(builder, manager, None)
        except Exception as error:
            cause = cause_in_a_line(error)
            if some:
                some[-1].cause = cause
            return False
        finally:
            take_out(some)
        return True

    take_out(fields)
    try:
        yield builds_with
    finally:
        for members, original in originals:
            members.clear()
            members.update(original)


def _most_that_build(
    fields: list[Field], builds_with: Callable[[list[Field]], bool]
) -> set[Field] | None:
    """Fields with which the object can be built, and to which no other can be added, or None."""

    def sound(base: list[Field], some: list[Field], together: bool) -> list[Field]:
        """Those that build beside the base. Unless ``together``, each half is tried by itself."""
        if not some or builds_with(base + some):
            return some
        if len(some) == 1:
            return []
        first = sound(base, some[: len(some) // 2], together)
        return first + sound(base + first if together else base, some[len(some) // 2 :], together)

    # A class may want at least one of its members, though the schema requires none.
    many = [found for found in fields if found.is_one_of_many]
    starts = [many, [], *([found] for found in (many or fields)[:MAX_SINGLE_TRIALS])]
    base = next(filter(builds_with, starts), None)
    if base is None:
        return None
    taken = set(base)
    others = [found for found in fields if found not in taken]
    kept = base + sound(base, sound(base, others, together=False), together=True)
    taken = set(kept)
    # A field may have failed only for the lack of another.
    for found in [found for found in others if found not in taken][:MAX_SINGLE_TRIALS]:
        if builds_with([*kept, found]):
            kept.append(found)
    return set(kept)
