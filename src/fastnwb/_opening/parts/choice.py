"""What ``only=``, ``skip=`` and ``errors=`` ask for, and the paths that their entries stand for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from glob import escape
from typing import TypeAlias

from h5py import h5l

from fastnwb._common.paths import SHORT_NAMES, close_paths, paths_of
from fastnwb._opening.cached_schema import USUAL_PATH
from fastnwb._opening.parts.faults import is_fault_of_medium
from fastnwb._opening.schema_types import SchemaTypes
from fastnwb._storage.hdf5.stored_objects import TYPE_ATTRIBUTES, StoredObject, listed_names

# A path, a short name or a pattern; or a class.
Entry: TypeAlias = str | type
Entries: TypeAlias = Entry | Iterable[Entry]

# An error lists this many members of a group, which is enough to recognise a slip by.
MAX_LISTED_NAMES = 30


@dataclass(frozen=True)
class Choice:
    """The objects of a file that a read is to give. ``only`` is None for all of them.

    A choice without ``metadata`` leaves out the session's fields, and so gives no ``NWBFile``.
    A choice ``for_saving`` is to become a file of its own. It has the invalid times, a pattern in
    its ``skip`` takes columns too, and `Pruning` keeps what is left valid.
    """

    only: tuple[Entry, ...] | None = None
    skip: tuple[Entry, ...] = ()
    metadata: bool = True
    for_saving: bool = False

    @classmethod
    def of(cls, only: Entries | None, skip: Entries | None) -> "Choice":
        """Check the arguments of a user's call."""
        skipped = () if skip is None else _sorted(skip, "skip")
        return cls(None if only is None else _sorted(only, "only"), skipped)

    def arguments(self) -> list[str]:
        """The choice as it would be written in a call, for a message."""
        given = {"only": self.only, "skip": self.skip or None}
        return [
            f"{name}=[{', '.join(map(_spelling, entries))}]"
            for name, entries in given.items()
            if entries is not None
        ]


def _spelling(entry: Entry) -> str:
    return repr(entry) if isinstance(entry, str) else entry.__name__


def _sorted(given: Entries, argument: str) -> tuple[Entry, ...]:
    entries = [given] if isinstance(given, (str, type)) else list(given)
    if not all(isinstance(entry, str) or _type_name(entry) for entry in entries):
        raise TypeError(
            f"{argument} must be a list of paths in the file, patterns, or classes of the schema's "
            f"types such as pynwb.TimeSeries, not {given!r}"
        )
    distinct = {str(entry).strip("/") if isinstance(entry, str) else entry for entry in entries}
    return tuple(sorted(distinct, key=_spelling))


def _type_name(entry: object) -> str | None:
    """The type that a class is registered for. A type that it only inherits does not count."""
    own = vars(entry) if isinstance(entry, type) else {}
    names = (own.get(key) for key in ("neurodata_type", "data_type"))
    return next((name for name in names if isinstance(name, str)), None)


def is_match(path: str, pattern: str) -> bool:
    """Whether an absolute path fits a pattern. One at the root fits "*/name" too."""
    return fnmatchcase(path[1:], pattern) or fnmatchcase(path, pattern)


def is_named_by(entry: Entry, path: str, hierarchy: tuple[str, ...]) -> bool:
    """Whether an entry names an object of these types at an absolute path."""
    if isinstance(entry, str):
        return f"{path}/".startswith(f"{paths_of([entry])[0]}/") or is_match(path, entry)
    return _type_name(entry) in hierarchy


class EntryFinder:
    """Finds the absolute paths of what entries name in one file.

    A plain path is only looked up. For a pattern, a class or a slip the whole file is listed, after
    a call of ``before_listing``.
    """

    def __init__(
        self, root: StoredObject, types: SchemaTypes, before_listing: Callable[[], None]
    ) -> None:
        self._root, self._types, self._before_listing = root, types, before_listing

    def paths(self, entries: Iterable[Entry], with_hidden: bool = False) -> list[str]:
        """Raises a KeyError for an entry that matches nothing.

        With ``with_hidden``, a pattern or a class also takes broken links that may hide a match.
        """
        return [path for entry in entries for path in self._matches(entry, with_hidden)]

    def paths_with_columns(self, entries: Iterable[Entry]) -> tuple[set[str], dict[Entry, str]]:
        """`paths` and the columns that patterns match. Each entry without any gets a message."""
        found: set[str] = set()
        unmatched = {}
        for entry in entries:
            try:
                found.update(self._matches(entry, with_hidden=False, with_columns=True))
            except KeyError as error:
                if is_fault_of_medium(error):
                    raise
                unmatched[entry] = error.args[0]
        return found, unmatched

    def _matches(self, entry: Entry, with_hidden: bool, with_columns: bool = False) -> list[str]:
        if isinstance(entry, str):
            is_at_root = entry in SHORT_NAMES and self._root.link(entry)
            (path,) = [f"/{entry}"] if is_at_root else paths_of([entry])
            reached, last = self._follow(path)
            if reached == path or last is None:
                return [reached]
            found = self._matching(entry, with_columns)
            found += self._hidden(with_hidden and escape(entry) != entry)
            if not found:
                raise KeyError(self._not_found(path, reached, last))
        else:
            found = [*self._of_type(_type_name(entry)), *self._hidden(with_hidden)]
            if not found:
                names = sorted({hierarchy[0] for _, hierarchy in self._typed()})
                raise KeyError(f"the file has no {entry.__name__}; its types are: {_listed(names)}")
        return found

    def _follow(self, path: str) -> tuple[str, StoredObject | None]:
        """Follow a path as far as it exists. The object there is None for a broken link."""
        here: StoredObject | None = self._root
        reached = ""
        for name in filter(None, path.split("/")):
            if here is None or name in (".", "..") or not here.link(name):
                break
            here, reached = here.member(name), f"{reached}/{name}"
        return reached or "/", here

    @cached_property
    def _links(self) -> dict[str, tuple[StoredObject, str, int]]:
        """The group, name and type of each link outside the cached schema, by its absolute path."""
        self._before_listing()
        found = ((f"/{path}", (group, name, kind)) for path, group, name, kind in self._root.walk())
        return {path: link for path, link in found if not f"{path}/".startswith(f"{USUAL_PATH}/")}

    def _hidden(self, is_wanted: bool) -> list[str]:
        """The broken links to other files that stand for objects, and not for fields or columns."""
        hidden = []
        for path, (group, name, kind) in self._links.items() if is_wanted else ():
            if kind == h5l.TYPE_EXTERNAL and group.member(name) is None:
                attributes = group.attributes(TYPE_ATTRIBUTES)
                is_plain = group is self._root or self._types.spec(attributes) is None
                if is_plain or self._types.is_collection(attributes):
                    hidden.append(path)
        return hidden

    def _matching(self, pattern: str, with_columns: bool) -> list[str]:
        """The objects that match. Fields, and by default columns, count only if none does."""
        found = [path for path in self._links if is_match(path, pattern)]
        objects = list(filter(self._is_object, found))
        if objects and with_columns:
            objects += filter(self._is_column, found)
        return objects or found

    def _is_column(self, path: str) -> bool:
        group, name, _ = self._links[path]
        return name in listed_names(group.attributes(frozenset(["colnames"])), "colnames")

    def _is_object(self, path: str) -> bool:
        group, name, _ = self._links[path]
        member = group.member(name)
        if member is None or not member.is_dataset:
            return member is not None
        is_typed = self._types.spec(member.attributes(TYPE_ATTRIBUTES)) is not None
        return is_typed and not self._types.is_table(group.attributes(TYPE_ATTRIBUTES))

    def _typed(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The path and the hierarchy of each object of a known type, but not at a soft link."""
        for path, (group, name, kind) in self._links.items():
            member = None if kind == h5l.TYPE_SOFT else group.member(name)
            if member and (hierarchy := self._types.hierarchy(member.attributes(TYPE_ATTRIBUTES))):
                yield path, hierarchy

    def _of_type(self, name: str | None) -> Iterator[str]:
        for path, hierarchy in self._typed():
            # pynwb gives the electrodes of an older file a type that they are not stored with.
            is_retyped = (name, path[1:]) == ("ElectrodesTable", SHORT_NAMES["electrodes"])
            if is_retyped or name in hierarchy:
                yield path

    def _not_found(self, path: str, reached: str, last: StoredObject) -> str:
        """The message for a path that leads only as far as ``reached``, where ``last`` is."""
        close = close_paths(path[1:].replace("*", ""), (other[1:] for other in self._links))
        hint = f"; these come close: {', '.join(close)}" if close else ""
        names = _listed(sorted(last.links()))
        return f"the file has no '{path[1:]}'; '{reached}' holds: {names}{hint}"


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + more if names else "nothing"
