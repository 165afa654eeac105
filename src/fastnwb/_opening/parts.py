"""Find the objects of an NWB file that make up the part that ``only=`` asks for."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

import h5py.h5l as h5l
import h5py.h5o as h5o
from h5py import Reference, h5d, h5g
from hdmf.build import GroupBuilder
from hdmf.spec import GroupSpec, NamespaceCatalog

from fastnwb._hdf5.dataset_references import referred_addresses
from fastnwb._hdf5.metadata.decoding import Address, MetadataReader
from fastnwb._hdf5.metadata.handles import ObjectID, address_of, high_level, links_of

# The entries that ``only=`` takes in place of a path.
SHORT_NAMES = {
    "trials": "intervals/trials",
    "epochs": "intervals/epochs",
    "electrodes": "general/extracellular_ephys/electrodes",
}
# What every part of a file needs, for a URL to fetch ahead.
METADATA_PATTERNS = ("*", "stimulus/*", "intervals/*", "general/**", "specifications/**")
# An error lists this many entries of a group, which is enough to recognise a slip by.
MAX_LISTED_NAMES = 30


def paths_of(only: Sequence[str]) -> list[str]:
    """The absolute paths that the entries of ``only=`` stand for."""
    return ["/" + SHORT_NAMES.get(entry, entry) for entry in only]


class FilePart:
    """The objects that ``only=`` reads: the named ones, their targets, and the session's metadata.

    An object is taken whole, with all that it links or refers to. A collection is a group of any
    number of objects, such as a processing module. One that lies on the way to an object is read
    with nothing else in it. For ``only="processing/ecephys/LFP/low"``:

        /processing/ecephys and its LFP            collections, with only the way to "low"
        /processing/ecephys/LFP/low                whole
        /general/extracellular_ephys/electrodes    whole, as "low" refers to it
        /identifier, /general/subject, ...         the metadata, which is in every part

    ``datasets`` lists the paths of the part's datasets.
    """

    def __init__(
        self, only: Sequence[str], metadata: MetadataReader, catalog: NamespaceCatalog
    ) -> None:
        self._metadata = metadata
        self._catalog = catalog
        self.datasets: list[bytes] = []
        # By absolute path: the groups that are read in part, and the entries that are read of each.
        self._collections = {"/"}
        self._kept: defaultdict[str, set[bytes]] = defaultdict(set)
        # The addresses of the objects that have been taken whole.
        self._scanned: set[int] = set()
        # What is still to be added: paths, and the addresses that references lead to.
        self._wanted = paths_of(only)
        self._referred: list[int] = []
        for path in self._wanted:
            self._check_exists(path)
        root_spec = self._spec_of(metadata.root)
        if root_spec is not None:
            self._add_metadata(metadata.root, "/", root_spec)
        while self._wanted or self._referred:
            if self._wanted:
                self._add(self._wanted.pop())
                continue
            # References come last, since most lead to what has been scanned by then.
            address = self._referred.pop()
            found = None if address in self._scanned else metadata.paths.at(address)
            if found:
                self._wanted.append(found.decode())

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

    def _check_exists(self, path: str) -> None:
        """Raise a KeyError that lists what is there, unless the file has this path."""
        here = self._metadata.root
        walked = ""
        for name in filter(None, path.split("/")):
            may_exist = isinstance(here, h5g.GroupID) and name not in (".", "..")
            if not may_exist or name.encode() not in here:
                raise KeyError(_not_found(path, walked or "/", here))
            here = h5o.open(here, name.encode())
            walked += f"/{name}"

    def _add_metadata(self, group: h5g.GroupID, path: str, spec: GroupSpec) -> None:
        """Add what the schema gives a name and no type, and all of /general but its tables."""
        self._collections.add(path)
        is_general = path.startswith("/general")
        specs = {s.name.encode(): s for s in (*spec.groups, *spec.datasets) if s.name}
        # Any other group may have thousands of entries, so only those that are named are looked at.
        for name, address in links_of(group, None if is_general or path == "/" else specs):
            child = posixpath.join(path, name.decode())
            child_spec = specs.get(name)
            if child_spec is not None and child_spec.data_type is None:
                self._kept[path].add(name)
                handle = None if address is None else _try_open(group, name)
                if isinstance(handle, h5g.GroupID) and isinstance(child_spec, GroupSpec):
                    self._add_metadata(handle, child, child_spec)
                else:
                    self._wanted.append(child)
            elif is_general and not self._is_table(_try_open(group, name)):
                self._wanted.append(child)

    def _add(self, path: str) -> None:
        """Add the collections along a path, and the whole of the first object that is not one."""
        here = self._metadata.root
        walked = "/"
        for name in filter(None, path.split("/")):
            if walked not in self._collections and not self._is_collection(here):
                break
            self._collections.add(walked)
            self._kept[walked].add(name.encode())
            walked = posixpath.join(walked, name)
            if _link_type(here, name.encode()) != h5l.TYPE_HARD:
                self._follow_link(here, name.encode())
                return
            here = _try_open(here, name.encode())
            if here is None or address_of(here) in self._scanned:
                return
        self._scan(here, address_of(here), walked)

    def _scan(self, handle: ObjectID, address: int, path: str) -> None:
        """Take an object whole, and note all that it and its members link or refer to."""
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
                    self._follow_link(handle, entry)
                    continue
                child = _try_open(handle, entry)
                if child is not None:
                    self._scan(child, child_address, posixpath.join(path, entry.decode()))

    def _follow_link(self, group: h5g.GroupID, name: bytes) -> None:
        """Note the target of a soft link. An external link needs nothing more of this file."""
        if _link_type(group, name) == h5l.TYPE_SOFT:
            target = group.links.get_val(name).decode()
            if _try_open(self._metadata.root, target.encode()) is not None:
                self._wanted.append(posixpath.normpath("/" + target))

    def _attributes(self, handle: ObjectID, address: int) -> dict[str, object]:
        return self._metadata.attributes(self._metadata.header(address), lambda: handle)

    def _type_of(self, handle: ObjectID | None) -> tuple[str, str] | None:
        """The namespace and the name of an object's type, or None if the schema lacks it."""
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
        """Whether an object's type holds any number of objects and nothing else."""
        spec = self._spec_of(handle)
        if spec is None or spec.datasets or spec.links:
            return False
        any_number = all(inner.name is None and inner.is_many() for inner in spec.groups)
        return any_number and (len(spec.groups) == 1 or not any(g.required for g in spec.groups))


def _link_type(group: h5g.GroupID, name: bytes) -> int | None:
    """Whether an entry is a hard, soft or external link, or None if the group lacks it."""
    return group.links.get_info(name).type if group.links.exists(name) else None


def _try_open(group: h5g.GroupID, name: bytes) -> ObjectID | None:
    """Open an entry of a group. Returns None for a broken link, which the builders warn of."""
    try:
        return h5o.open(group, name)
    except (KeyError, RuntimeError):
        return None


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _not_found(path: str, walked: str, here: ObjectID) -> str:
    """The message for a path that leads only as far as ``walked``, whose handle is ``here``."""
    links = links_of(here) if isinstance(here, h5g.GroupID) else []
    names = sorted(link.name.decode() for link in links)
    shown = ", ".join(names[:MAX_LISTED_NAMES]) if names else "nothing"
    more = f", and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
    return f"the file has no '{path.lstrip('/')}'; '{walked}' holds: {shown}{more}"
