"""Which objects of an NWB file make up the part that was asked for."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import h5py.h5l as h5l
import h5py.h5o as h5o
from h5py import Reference, h5d, h5g
from hdmf.build import GroupBuilder
from hdmf.spec import GroupSpec, NamespaceCatalog

from fastnwb._hdf5.dataset_references import referred_addresses
from fastnwb._hdf5.metadata.decoding import Address, Metadata
from fastnwb._hdf5.metadata.handles import ObjectID, address_of, high_level, links_of

SHORT_NAMES = {
    "trials": "intervals/trials",
    "epochs": "intervals/epochs",
    "electrodes": "general/extracellular_ephys/electrodes",
}
# What every part of a file needs, for a URL to fetch ahead.
METADATA_PATTERNS = ("*", "stimulus/*", "intervals/*", "general/**", "specifications/**")
# Enough to recognise a slip by, in a group of any size.
LISTED_NAMES = 30


def paths_of(only: Sequence[str]) -> list[str]:
    return ["/" + SHORT_NAMES.get(entry, entry) for entry in only]


class FilePart:
    """The session's metadata, the named objects, and all that those link or refer to.

    Each is taken whole. The collections on the way to them hold nothing else.
    """

    def __init__(self, only: Sequence[str], metadata: Metadata, catalog: NamespaceCatalog) -> None:
        self._metadata, self._catalog = metadata, catalog
        # By absolute path: the groups that are read in part, and what is read of each.
        self._collections: set[str] = set()
        self._kept: defaultdict[str, set[bytes]] = defaultdict(set)
        self._scanned: set[int] = set()
        self.datasets: list[bytes] = []
        self._wanted = paths_of(only)
        self._referred: list[int] = []
        for path in self._wanted:
            self._check(path)
        root = metadata.root
        self._add_metadata(root, "/", self._spec_of(root))
        while self._wanted or self._referred:
            if self._wanted:
                self._add(self._wanted.pop())
            # Last, since most references stay within what has been gone through.
            elif (address := self._referred.pop()) not in self._scanned:
                self._wanted += [found.decode()] if (found := metadata.paths.at(address)) else []

    def names_in(self, path: str) -> set[bytes] | None:
        """The entries of a group that belong to the part, or None if all do."""
        return self._kept[path] if path in self._collections else None

    def prune(self, group: GroupBuilder, path: str = "/") -> None:
        """Cut the builders of a whole file down to this part."""
        for members in (group.groups, group.datasets, group.links):
            for name, builder in list(members.items()):
                child = posixpath.join(path, name)
                if path in self._collections and name.encode() not in self._kept[path]:
                    del members[name], group.obj_type[name]
                elif child in self._collections and isinstance(builder, GroupBuilder):
                    self.prune(builder, child)

    def _check(self, path: str) -> None:
        here, walked = self._metadata.root, ""
        for name in filter(None, path.split("/")):
            names = isinstance(here, h5g.GroupID) and name not in (".", "..")
            if not (names and name.encode() in here):
                raise KeyError(_not_found(path, walked, here))
            here, walked = h5o.open(here, name.encode()), f"{walked}/{name}"

    def _add_metadata(self, group: h5g.GroupID, path: str, spec: GroupSpec | None) -> None:
        """What the schema gives a name and no type, and everything in /general but its tables."""
        self._collections.add(path)
        for name, _ in (
            links_of(group) if path == "/" or path.startswith("/general") else _named(group, spec)
        ):
            child = posixpath.join(path, name.decode())
            inner = spec and (spec.get_group(name.decode()) or spec.get_dataset(name.decode()))
            if inner is not None and inner.data_type is None:
                self._kept[path].add(name)
                is_hard = group.links.get_info(name).type == h5l.TYPE_HARD
                handle = _opened(group, name) if is_hard else None
                if isinstance(handle, h5g.GroupID) and isinstance(inner, GroupSpec):
                    self._add_metadata(handle, child, inner)
                else:
                    self._wanted.append(child)
            elif path.startswith("/general") and not self._is_table(_opened(group, name)):
                self._wanted.append(child)

    def _add(self, path: str) -> None:
        """Keep the way to the object, and all of the first thing on it that is no collection."""
        here, walked = self._metadata.root, "/"
        for name in filter(None, path.split("/")):
            if walked not in self._collections:
                if not self._is_collection(here):
                    break
                self._collections.add(walked)
            self._kept[walked].add(name.encode())
            walked = posixpath.join(walked, name)
            if (
                not here.links.exists(name.encode())
                or here.links.get_info(name.encode()).type != h5l.TYPE_HARD
            ):
                return self._follow(here, name.encode())
            child = _opened(here, name.encode())
            if child is None or address_of(child) in self._scanned:
                return None
            here = child
        return self._scan(here, address_of(here), walked)

    def _scan(self, handle: ObjectID, address: int, path: str) -> None:
        self._collections.discard(path)
        if address in self._scanned:
            return
        self._scanned.add(address)
        self._metadata.paths.known.setdefault(address, path.encode())
        for name, value in self._attributes(handle, address).items():
            if isinstance(value, Address) and not name.startswith("."):
                self._referred.append(value)
            elif isinstance(value, Reference) and value and not name.startswith("."):
                self._referred.append(address_of(high_level(handle).file[value].id))
        if isinstance(handle, h5d.DatasetID):
            self.datasets.append(path.encode())
            self._referred += referred_addresses(handle)
        elif isinstance(handle, h5g.GroupID):
            for entry, child_address in links_of(handle):
                if child_address is None:
                    self._follow(handle, entry)
                elif (child := _opened(handle, entry)) is not None:
                    self._scan(child, child_address, posixpath.join(path, entry.decode()))

    def _follow(self, group: h5g.GroupID, name: bytes) -> None:
        """An external link needs nothing more of this file."""
        if group.links.exists(name) and group.links.get_info(name).type == h5l.TYPE_SOFT:
            target = group.links.get_val(name).decode()
            if _opened(self._metadata.root, target.encode()) is not None:
                self._wanted.append(posixpath.normpath("/" + target))

    def _attributes(self, handle: ObjectID, address: int) -> dict[str, object]:
        return self._metadata.attributes(self._metadata.header(address), lambda: handle)

    def _type_of(self, handle: ObjectID | None) -> tuple[str, str] | None:
        """The namespace and the name of its type, if the schema has that."""
        if handle is None or handle.fileno != self._metadata.root.fileno:
            return None
        attributes = self._attributes(handle, address_of(handle))
        namespace, name = (_text(attributes.get(key)) for key in ("namespace", "neurodata_type"))
        if namespace not in self._catalog.namespaces:
            return None
        spec = self._catalog.get_namespace(namespace).catalog.get_spec(name)
        return None if spec is None else (namespace, name)

    def _spec_of(self, handle: ObjectID) -> GroupSpec | None:
        found = self._type_of(handle)
        spec = self._catalog.get_spec(*found) if found else None
        return spec if isinstance(spec, GroupSpec) else None

    def _is_table(self, handle: ObjectID | None) -> bool:
        found = self._type_of(handle)
        return found is not None and "DynamicTable" in self._catalog.get_hierarchy(*found)

    def _is_collection(self, handle: ObjectID) -> bool:
        """Whether it holds any number of objects and nothing else, as a processing module does."""
        spec = self._spec_of(handle)
        if spec is None or spec.datasets or spec.links:
            return False
        any_number = all(inner.name is None and inner.is_many() for inner in spec.groups)
        return any_number and (len(spec.groups) == 1 or not any(g.required for g in spec.groups))


def _named(group: h5g.GroupID, spec: GroupSpec | None) -> Iterator[tuple[bytes, None]]:
    """The entries that the schema names. The others may be thousands, and are not listed."""
    members: Iterable[GroupSpec] = (*spec.groups, *spec.datasets) if spec else ()
    return ((m.name.encode(), None) for m in members if m.name and m.name.encode() in group)


def _opened(group: h5g.GroupID, name: bytes) -> ObjectID | None:
    """None for a broken link, which the builders warn of."""
    try:
        return h5o.open(group, name)
    except (KeyError, RuntimeError):
        return None


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _not_found(path: str, walked: str, here: ObjectID) -> str:
    names = (
        sorted(link.name.decode() for link in links_of(here))
        if isinstance(here, h5g.GroupID)
        else []
    )
    shown = ", ".join(names[:LISTED_NAMES]) or "nothing"
    more = f", and {len(names) - LISTED_NAMES} more" if len(names) > LISTED_NAMES else ""
    return f"the file has no '{path.lstrip('/')}'; '{walked or '/'}' holds: {shown}{more}"
