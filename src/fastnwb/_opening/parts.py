"""Find the objects of an NWB file that make up the part that ``only=`` asks for."""

import posixpath
from collections import defaultdict
from collections.abc import Container, Sequence

import h5py.h5l as h5l
from h5py import Reference, h5d, h5g
from hdmf.build import GroupBuilder
from hdmf.spec import GroupSpec

from fastnwb._hdf5.dataset_references import referred_addresses
from fastnwb._hdf5.metadata.decoding import Address
from fastnwb._hdf5.metadata.handles import ObjectID, address_of, high_level, links_of
from fastnwb._hdf5.metadata.links import follow
from fastnwb._opening.faults import is_fault_of_medium
from fastnwb._opening.stored_types import StoredTypes

# What every part of a file needs, for a URL to fetch ahead.
METADATA_PATTERNS = ("*", "stimulus/*", "intervals/*", "general/**", "specifications/**")
ELECTRODES_PATH = "/general/extracellular_ephys/electrodes"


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
        self, only: Sequence[str], skipped: Container[str], types: StoredTypes, with_metadata: bool
    ) -> None:
        self._metadata = metadata = types.metadata
        self._types, self._skipped = types, skipped
        self.datasets: list[bytes] = []
        # By absolute path: the groups that are read in part, and the entries that are read of each.
        self._collections = {"/"}
        self._kept: defaultdict[str, set[bytes]] = defaultdict(set)
        # The addresses of the objects that have been taken whole.
        self._scanned: set[int] = set()
        # What is still to be added: paths, and the addresses that references lead to.
        self._wanted = list(only)
        self._referred: list[int] = []
        root_spec = types.group_spec(metadata.root)
        if root_spec is not None and with_metadata:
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

    def __contains__(self, path: str) -> bool:
        """Whether a member of a group that is read belongs to the part."""
        parent, name = posixpath.split(path)
        return parent not in self._collections or name.encode() in self._kept[parent]

    def prune(self, group: GroupBuilder, path: str = "/") -> None:
        """Cut the builders of a whole file down to this part."""
        for members in (group.groups, group.datasets, group.links):
            for name, builder in list(members.items()):
                child = posixpath.join(path, name)
                if path in self._collections and name.encode() not in self._kept[path]:
                    del members[name], group.obj_type[name]
                elif child in self._collections and isinstance(builder, GroupBuilder):
                    self.prune(builder, child)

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
                handle = None if address is None else follow(group, name)
                if isinstance(handle, h5g.GroupID) and isinstance(child_spec, GroupSpec):
                    self._add_metadata(handle, child, child_spec)
                else:
                    self._wanted.append(child)
            # The electrodes are known to be a table, even if their link is broken.
            elif is_general and not (
                child == ELECTRODES_PATH or self._types.is_table(follow(group, name))
            ):
                self._wanted.append(child)

    def _add(self, path: str) -> None:
        """Add the collections along a path, and the whole of the first object that is not one."""
        here = self._metadata.root
        walked = "/"
        for name in filter(None, path.split("/")):
            if walked not in self._collections and not self._types.is_collection(here):
                break
            self._collections.add(walked)
            self._kept[walked].add(name.encode())
            walked = posixpath.join(walked, name)
            if walked in self._skipped:
                return
            if _link_type(here, name.encode()) != h5l.TYPE_HARD:
                self._follow_link(here, name.encode())
                return
            here = follow(here, name.encode())
            if here is None or address_of(here) in self._scanned:
                return
        self._scan(here, address_of(here), walked)

    def _scan(self, handle: ObjectID, address: int, path: str) -> None:
        """Take an object whole, and note all that it and its members link or refer to."""
        self._collections.discard(path)
        if address in self._scanned or path in self._skipped:
            return
        self._scanned.add(address)
        self._metadata.paths.known.setdefault(address, path.encode())
        try:
            self._note_references(handle, address)
        except (KeyError, ValueError) as error:  # the builders meet it too, and may pass over it
            if is_fault_of_medium(error):
                raise
        if isinstance(handle, h5d.DatasetID):
            self.datasets.append(path.encode())
        elif isinstance(handle, h5g.GroupID):
            for entry, child_address in links_of(handle):
                if child_address is None:
                    self._follow_link(handle, entry)
                    continue
                child = follow(handle, entry)
                if child is not None:
                    self._scan(child, child_address, posixpath.join(path, entry.decode()))

    def _note_references(self, handle: ObjectID, address: int) -> None:
        attributes = self._metadata.attributes(self._metadata.header(address), lambda: handle)
        for name, value in attributes.items():
            if isinstance(value, Address) and not name.startswith("."):
                self._referred.append(value)
            elif isinstance(value, Reference) and value and not name.startswith("."):
                self._referred.append(address_of(high_level(handle).file[value].id))
        if isinstance(handle, h5d.DatasetID):
            self._referred += referred_addresses(handle)

    def _follow_link(self, group: h5g.GroupID, name: bytes) -> None:
        """Note the target of a soft link. An external link needs nothing more of this file."""
        if _link_type(group, name) == h5l.TYPE_SOFT:
            path = group.links.get_val(name)
            if not path.startswith(b"/"):
                path = b"%s/%s" % (self._metadata.paths.at(address_of(group)) or b"", path)
            if follow(group, name) is not None:
                self._wanted.append(posixpath.normpath(path.decode()))


def _link_type(group: h5g.GroupID, name: bytes) -> int | None:
    """Whether an entry is a hard, soft or external link, or None if the group lacks it."""
    return group.links.get_info(name).type if group.links.exists(name) else None
