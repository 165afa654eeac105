"""Find the objects of an NWB file that make up the part that ``only=`` asks for."""

import posixpath
from collections import defaultdict
from collections.abc import Container, Sequence

import h5py.h5l as h5l
from hdmf.build import GroupBuilder
from hdmf.spec import GroupSpec

from fastnwb._common.paths import SHORT_NAMES
from fastnwb._opening.builder_trees import members_of, take_out
from fastnwb._opening.parts.faults import is_fault_of_medium
from fastnwb._opening.schema_types import SchemaTypes
from fastnwb._storage.hdf5.stored_objects import TYPE_ATTRIBUTES, StoredObject

# What every part of a file needs, for a URL to fetch ahead.
METADATA_PATTERNS = ("*", "stimulus/*", "intervals/*", "general/**", "specifications/**")


class FilePart:
    """The objects that ``only=`` reads: the named ones, their targets, and the session's metadata.

    An object is taken whole, with all that it links or refers to. A collection is a group of any
    number of objects, such as a processing module. One that lies on the way to an object is read
    with nothing else in it. For ``only="processing/ecephys/LFP/low"``:

        /processing/ecephys and its LFP            collections, with only the way to "low"
        /processing/ecephys/LFP/low                whole
        /general/extracellular_ephys/electrodes    whole, as "low" refers to it
        /identifier, /general/subject, ...         the metadata, which is in every part

    ``only`` and ``skipped`` are absolute paths. Nothing is taken for the sake of a skipped object.
    ``datasets`` lists the paths of the part's datasets.
    """

    def __init__(
        self,
        root: StoredObject,
        only: Sequence[str],
        skipped: Container[str],
        types: SchemaTypes,
        with_metadata: bool,
    ) -> None:
        self._root, self._paths = root, root.metadata.paths
        self._types, self._skipped = types, skipped
        self.datasets: list[bytes] = []
        # By absolute path: the groups that are read in part, and the members that are read of each.
        self._collections = {"/"}
        self._kept: defaultdict[str, set[bytes]] = defaultdict(set)
        # The addresses of the objects that have been taken whole.
        self._scanned: set[int] = set()
        # What is still to be added: paths, and the addresses that references lead to.
        self._wanted = list(only)
        self._referred: list[int] = []
        root_spec = types.spec_of_root(root.attributes(TYPE_ATTRIBUTES))
        if isinstance(root_spec, GroupSpec) and with_metadata:
            self._add_metadata(root, "/", root_spec)
        while self._wanted or self._referred:
            if self._wanted:
                self._add(self._wanted.pop())
                continue
            # References come last, since most lead to what has been scanned by then.
            address = self._referred.pop()
            found = None if address in self._scanned else self._paths.at(address)
            if found:
                self._wanted.append(found.decode())

    def names_in(self, path: str) -> set[bytes] | None:
        """The members of a group that belong to the part, or None if all do."""
        return self._kept[path] if path in self._collections else None

    def __contains__(self, path: str) -> bool:
        """Whether a member of a group that is read belongs to the part."""
        parent, name = posixpath.split(path)
        return parent not in self._collections or name.encode() in self._kept[parent]

    def prune(self, group: GroupBuilder, path: str = "/") -> None:
        """Cut the builders of a whole file down to this part."""
        for name in members_of(group):
            child = posixpath.join(path, name)
            if child not in self:
                take_out(group, name)
            elif child in self._collections and name in group.groups:
                self.prune(group.groups[name], child)

    def _add_metadata(self, group: StoredObject, path: str, spec: GroupSpec) -> None:
        """Add what the schema gives a name and no type, and all of /general but its tables."""
        self._collections.add(path)
        is_general = path.startswith("/general")
        specs = {inner.name: inner for inner in (*spec.groups, *spec.datasets) if inner.name}
        # Any other group may have thousands of members, so only those that are named are looked at.
        is_listed = is_general or path == "/"
        links = group.links() if is_listed else {name: group.link(name) for name in specs}
        for name, link in ((name, link) for name, link in links.items() if link):
            child, child_spec = posixpath.join(path, name), specs.get(name)
            if child_spec is not None and child_spec.data_type is None:
                self._kept[path].add(link.name)
                is_group = link.address is not None and isinstance(child_spec, GroupSpec)
                member = group.member(name) if is_group else None
                if member and not member.is_dataset and isinstance(child_spec, GroupSpec):
                    self._add_metadata(member, child, child_spec)
                else:
                    self._wanted.append(child)
            # The electrodes are known to be a table, even if their link is broken.
            elif is_general and child[1:] != SHORT_NAMES["electrodes"]:
                member = group.member(name)
                if not (member and self._types.is_table(member.attributes(TYPE_ATTRIBUTES))):
                    self._wanted.append(child)

    def _add(self, path: str) -> None:
        """Add the collections along a path, and the whole of the first object that is not one."""
        here, walked = self._root, "/"
        for name in filter(None, path.split("/")):
            is_open = walked in self._collections
            if not (is_open or self._types.is_collection(here.attributes(TYPE_ATTRIBUTES))):
                break
            self._collections.add(walked)
            self._kept[walked].add(name.encode())
            parent_path, walked = walked, posixpath.join(walked, name)
            member = None if walked in self._skipped else self._enter(here, parent_path, name)
            if member is None or member.address in self._scanned:
                return
            here = member
        self._scan(here, walked)

    def _enter(self, group: StoredObject, path: str, name: str) -> StoredObject | None:
        """The member at a hard link. For a soft link, its target is noted as wanted instead.

        An external link needs nothing more of this file.
        """
        link = group.link(name)
        kind = link and link.type
        if kind == h5l.TYPE_SOFT and group.member(name) is not None:
            handle = group.open()  # which its `links` do not keep open
            target = handle.links.get_val(name.encode()).decode()
            self._wanted.append(posixpath.normpath(posixpath.join(path, target)))
        return group.member(name) if kind == h5l.TYPE_HARD else None

    def _scan(self, item: StoredObject, path: str) -> None:
        """Take an object whole, and note all that it and its members link or refer to."""
        self._collections.discard(path)
        if item.address in self._scanned or path in self._skipped:
            return
        self._scanned.add(item.address)
        self._paths.known.setdefault(item.address, path.encode())
        try:
            self._referred += item.referred_addresses()
        except (KeyError, ValueError) as error:  # the builders meet it too, and may pass over it
            if is_fault_of_medium(error):
                raise
        if item.is_dataset:
            self.datasets.append(path.encode())
        for name in item.links():
            if member := self._enter(item, path, name):
                self._scan(member, posixpath.join(path, name))
