"""What ``only=``, ``skip=`` and ``errors=`` ask for, and the paths that their entries stand for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from glob import escape
from typing import TypeAlias

from h5py import h5g, h5l, h5o

from fastnwb._errors import close_paths
from fastnwb._hdf5.metadata.handles import ObjectID, address_of, links_below, links_of
from fastnwb._hdf5.metadata.links import follow
from fastnwb._opening.cached_schema import USUAL_PATH
from fastnwb._opening.stored_types import StoredTypes

# A path, a short name or a pattern; or a class.
Entry: TypeAlias = str | type
Entries: TypeAlias = Entry | Iterable[Entry]

# The entries that are taken in place of a path.
SHORT_NAMES = {
    "trials": "intervals/trials",
    "epochs": "intervals/epochs",
    "electrodes": "general/extracellular_ephys/electrodes",
}
# An error lists this many entries of a group, which is enough to recognise a slip by.
MAX_LISTED_NAMES = 30


def paths_of(entries: Iterable[str]) -> list[str]:
    """The absolute paths that paths and short names stand for."""
    names = (SHORT_NAMES.get(entry, entry).split("/") for entry in entries)
    return ["/" + "/".join(filter(None, path)) for path in names]


@dataclass(frozen=True)
class Choice:
    """The objects of a file that a read is to give. ``only`` is None for all of them.

    A choice without ``metadata`` leaves out the session's fields, and so gives no ``NWBFile``.
    With ``drops_emptied``, an object goes once it has none of a type of which the schema wants one.
    """

    only: tuple[Entry, ...] | None = None
    skip: tuple[Entry, ...] = ()
    metadata: bool = True
    drops_emptied: bool = False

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


class EntryFinder:
    """Finds the absolute paths of what entries name in one file.

    A plain path is only looked up. For a pattern, a class or a slip the whole file is listed, after
    a call of ``before_listing``.
    """

    def __init__(self, types: StoredTypes, before_listing: Callable[[], None]) -> None:
        self._types, self._root = types, types.metadata.root
        self._before_listing = before_listing
        # The broken links that the listing has met in place of objects.
        self._hidden: list[str] = []

    def paths(self, entries: Iterable[Entry], with_hidden: bool = False) -> list[str]:
        """Raises a KeyError for an entry that matches nothing.

        With ``with_hidden``, a pattern or a class also takes broken links that may hide a match.
        """
        return [path for entry in entries for path in self._matches(entry, with_hidden)]

    def _matches(self, entry: Entry, with_hidden: bool) -> list[str]:
        hidden = self._hidden if with_hidden else []  # which the listing fills
        if isinstance(entry, str):
            is_at_root = entry in SHORT_NAMES and self._root.links.exists(entry.encode())
            (path,) = [f"/{entry}"] if is_at_root else paths_of([entry])
            walked, last = self._walk(path)
            if walked == path or last is None:
                return [walked]
            found = self._matching(entry)
            if not (found or (hidden and escape(entry) != entry)):
                raise KeyError(self._not_found(path, walked, last))
        else:
            found = list(self._of_type(_type_name(entry)))
            if not (found or hidden):
                names = sorted({self._types.hierarchy(handle)[0] for _, handle in self._typed()})
                raise KeyError(f"the file has no {entry.__name__}; its types are: {_listed(names)}")
        return found + hidden

    def _walk(self, path: str) -> tuple[str, ObjectID | None]:
        """Follow a path as far as it exists. The handle there is None for a broken link."""
        here: ObjectID | None = self._root
        walked = ""
        for name in filter(None, path.split("/")):
            if not isinstance(here, h5g.GroupID) or name in (".", ".."):
                break
            if not here.links.exists(name.encode()):
                break
            here = follow(here, name.encode())
            walked += f"/{name}"
        return walked or "/", here

    @cached_property
    def _all_paths(self) -> list[str]:
        """Every path outside the cached schema, also in linked files, without its first slash."""
        self._before_listing()
        paths, groups = [], [("", self._root)]
        seen = {(self._root.fileno, address_of(self._root))}
        for prefix, group in groups:  # which grows
            for name, address in links_below(group):
                paths.append(prefix + name.decode(errors="replace"))
                is_external = not address and group.links.get_info(name).type == h5l.TYPE_EXTERNAL
                target = follow(group, name) if is_external else None
                if is_external and target is None and self._holds_objects(paths[-1]):
                    self._hidden.append(f"/{paths[-1]}")
                if (
                    isinstance(target, h5g.GroupID)
                    and (target.fileno, address_of(target)) not in seen
                ):
                    seen.add((target.fileno, address_of(target)))
                    groups.append((f"{paths[-1]}/", target))
        return [path for path in paths if not f"/{path}/".startswith(f"{USUAL_PATH}/")]

    def _holds_objects(self, path: str) -> bool:
        """Whether a path is in a group of objects, and is no field or column."""
        parent = h5o.open(self._root, path.rpartition("/")[0].encode() or b"/")
        kinds = self._types.hierarchy(parent)
        return not kinds or "NWBFile" in kinds or self._types.is_collection(parent)

    def _matching(self, pattern: str) -> list[str]:
        """The objects that match. Columns and fields count only if nothing else does."""
        # With its first slash, a path at the root matches "*/name" too.
        found = [
            p for p in self._all_paths if fnmatchcase(p, pattern) or fnmatchcase(f"/{p}", pattern)
        ]
        return [f"/{path}" for path in list(filter(self._is_object, found)) or found]

    def _is_object(self, path: str) -> bool:
        handle = follow(self._root, path.encode())
        if isinstance(handle, h5g.GroupID):
            return True
        parent = h5o.open(self._root, path.rpartition("/")[0].encode() or b"/")
        return bool(self._types.hierarchy(handle)) and not self._types.is_table(parent)

    def _typed(self) -> Iterator[tuple[str, ObjectID]]:
        """The objects of known types, where they are stored or linked in from another file."""
        for path in self._all_paths:
            name = path.encode()
            handle = follow(self._root, name)
            is_stored = handle is not None and self._root.links.get_info(name).type != h5l.TYPE_SOFT
            if is_stored and self._types.hierarchy(handle):
                yield f"/{path}", handle

    def _of_type(self, name: str | None) -> Iterator[str]:
        for path, handle in self._typed():
            # pynwb gives the electrodes of an older file a type that they are not stored with.
            is_retyped = (name, path[1:]) == ("ElectrodesTable", SHORT_NAMES["electrodes"])
            if is_retyped or name in self._types.hierarchy(handle):
                yield path

    def _not_found(self, path: str, walked: str, last: ObjectID | None) -> str:
        """The message for a path that leads only as far as ``walked``, whose handle is ``last``."""
        links = links_of(last) if isinstance(last, h5g.GroupID) else []
        names = sorted(link.name.decode(errors="replace") for link in links)
        close = close_paths(path.lstrip("/").replace("*", ""), self._all_paths)
        hint = f"; these come close: {', '.join(close)}" if close else ""
        return f"the file has no '{path.lstrip('/')}'; '{walked}' holds: {_listed(names)}{hint}"


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + more if names else "nothing"
