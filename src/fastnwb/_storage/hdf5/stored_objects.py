"""The groups and datasets of an HDF5 file, without hdmf's builders and without a schema."""

import re
import weakref
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from math import prod
from typing import Any, TypeAlias

import h5py
import h5py.h5o as h5o
import numpy as np
from h5py import h5d, h5g, h5l

from fastnwb._storage.hdf5.dataset import adopt_dataset
from fastnwb._storage.hdf5.dataset_references import referred_addresses
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.metadata.decoding import MetadataReader
from fastnwb._storage.hdf5.metadata.handles import Link, ObjectID, address_of, links_below, links_of
from fastnwb._storage.hdf5.metadata.links import BrokenLinkError, breakage_of, follow
from fastnwb._storage.hdf5.metadata.parsing import ObjectHeader
from fastnwb._storage.hdf5.other_files import read_scalar

Attributes: TypeAlias = Mapping[str, object]
# What a walk gives for a link: its path, the group that has it, its name there, and its type.
Found: TypeAlias = tuple[str, "StoredObject", str, int]
# The attributes that give an object its type.
TYPE_ATTRIBUTES = frozenset({"namespace", "neurodata_type"})


class StoredObject:
    """A group or a dataset, at ``path`` from the open object ``start``.

    One that `walk` has found is opened only where its header does not tell enough. ``identity`` is
    HDF5's number of its file and its address there, and so the same by whichever link it is found.
    """

    def __init__(
        self, metadata: MetadataReader, start: ObjectID, path: bytes = b"", address: int = 0
    ) -> None:
        self.metadata, self._start, self._path = metadata, start, path
        self.address = address or address_of(start)
        self.identity: tuple[Hashable, int] = start.fileno, self.address
        # Whether it is in another file than the one that was opened.
        self.is_external: bool = start.fileno != metadata.root.fileno
        self._links: dict[str, Link] | None = None
        self._walked_members: dict[str, StoredObject] = {}
        self._attributes: dict[frozenset[str] | None, Attributes] = {}
        # Empty until the header has been parsed.
        self._headers: list[ObjectHeader | None] = []

    @classmethod
    def root_of(
        cls, file: h5py.File, info: FileInfo, before_search: Callable[[], None]
    ) -> "StoredObject":
        """The root group. ``before_search`` is called before the whole file is searched."""
        # Most references lead to the electrodes, or to their groups.
        metadata = MetadataReader(file.id, info, b"/general", before_search)
        root = cls(metadata, metadata.root)
        metadata.paths.known[root.address] = b"/"
        return root

    def open(self) -> ObjectID:
        """The handle. It is not kept, since a dataset's first open handle sets its chunk cache."""
        return h5o.open(self._start, self._path) if self._path else self._start

    def _header(self) -> ObjectHeader | None:
        if not self._headers:
            self._headers.append(None if self.is_external else self.metadata.header(self.address))
        return self._headers[0]

    @property
    def is_dataset(self) -> bool:
        header = self._header() if self._path else None
        return isinstance(self.open(), h5d.DatasetID) if header is None else bool(header.layout)

    def attributes(self, among: frozenset[str] | None = None) -> Attributes:
        """The attributes, or only those of some names, so that no other needs to be readable."""
        if among not in self._attributes:
            self._attributes[among] = self.metadata.attributes(self._header(), self.open, among)
        return self._attributes[among]

    def referred_addresses(self) -> list[int]:
        """The addresses of the objects that its attributes and its cells refer to."""
        return referred_addresses(self.open(), self.attributes())

    # ---- Groups ----

    def links(self) -> dict[str, Link]:
        """The links of a group by name. A dataset has none."""
        if self._links is None:
            self._links = {as_text(link.name): link for link in self._list(None)}
        return self._links

    def link(self, name: str) -> Link | None:
        """One link of a group, for which the group is not listed. None if it has no such link."""
        if self._links is not None:
            return self._links.get(name)
        return next(iter(self._list([name.encode()])), None)

    def _list(self, among: list[bytes] | None) -> list[Link]:
        group = self.open()
        return links_of(group, among) if isinstance(group, h5g.GroupID) else []

    def member(self, name: str) -> "StoredObject | None":
        """A member, or the target of a link. None if there is none, or it cannot be opened."""
        if name in self._walked_members:
            return self._walked_members[name]
        link = self.link(name)
        target = None if link is None else follow(self.open(), link.name)
        if target is None:
            return None
        member = StoredObject(self.metadata, target)
        if member.is_external:
            self.metadata.linked.append(weakref.ref(target))
        return member

    def why_broken(self, name: str) -> str:
        """Explain why `member` gives None for a name that the group has."""
        return breakage_of(self.open(), self.links()[name].name).cause

    def at(self, path: str) -> "StoredObject | None":
        """The object at a path below this one, or None. A broken link on the way is an error."""
        here = self
        for name in filter(None, path.split("/")):
            member = here.member(name)
            if member is None:
                if here.link(name):
                    raise BrokenLinkError(f"{name}: {here.why_broken(name)}")
                return None
            here = member
        return here

    def walk(self) -> Iterator[Found]:
        """Yield each link below this group, with its path from here.

        A group comes before its members, and is entered once. Soft links are not followed. External
        ones are, and come last, so that an object is first found where it is stored.
        """
        seen = {self.identity}
        external = deque((yield from self._walk_file("", seen)))
        while external:
            path, group, name, _ = found = external.popleft()
            yield found
            target = group._walked_members.get(name)
            if target is not None and target.identity not in seen:
                seen.add(target.identity)
                external += yield from target._walk_file(f"{path}/", seen)

    def _walk_file(
        self, prefix: str, seen: set[tuple[Hashable, int]]
    ) -> Generator[Found, None, list[Found]]:
        """Yield the hard and soft links below this object, and return the external ones."""
        top = self.open()
        groups = {b"": self}
        own: list[Found] = []
        external: list[Found] = []
        listed: dict[StoredObject, dict[str, Link]] = {}
        for path, address, kind in links_below(top) if isinstance(top, h5g.GroupID) else ():
            parent, _, raw_name = path.rpartition(b"/")
            group, name = groups[parent], as_text(raw_name)
            group._links = listed.setdefault(group, {})
            group._links[name] = Link(raw_name, address, kind)
            if address is not None:
                member = StoredObject(self.metadata, top, path, address)
                groups[path] = group._walked_members[name] = member
                seen.add(member.identity)
            found = external if kind == h5l.TYPE_EXTERNAL else own
            found.append((prefix + as_text(path), group, name, kind))
        for _, group, name, _ in external:
            if (target := group.member(name)) is not None:
                group._walked_members[name] = target
        yield from own
        # An object gets the shortest of its paths, as /general/devices/rig before a link to it.
        return sorted(external, key=lambda link: link[0].count("/"))

    # ---- Datasets ----

    def describe(self) -> tuple[np.dtype[Any] | None, tuple[int, ...] | None]:
        """The dtype, or None if NumPy has no such one, and the shape."""
        dataset = self.open()
        try:
            return self.metadata.describe(dataset, self._header())[:2]
        except TypeError:
            return None, dataset.shape

    def array(self) -> h5py.Dataset:
        """The dataset, which reads through fastnwb."""
        dataset = h5py.Dataset(self.open(), readonly=True)
        adopt_dataset(dataset, self._file(dataset.id), self.describe()[0])
        return dataset

    def single_value(self) -> object:
        """What a dataset of one element holds, and None for any other."""
        known = self.metadata.known_scalar(self._header())
        if known is not None:
            return known[1]
        dtype, shape = self.describe()
        if dtype is None or shape is None or prod(shape) != 1:
            return None
        dataset = self.open()
        return self.array()[()] if shape else read_scalar(dataset, dtype, self._file(dataset))

    def _file(self, dataset: h5d.DatasetID) -> FileInfo:
        return FileInfo(h5py.Dataset(dataset).file) if self.is_external else self.metadata.file


def single(value: object) -> object:
    """The value itself. MatNWB and Igor store a scalar as an array of one element."""
    if isinstance(value, (np.ndarray, list)):
        items = np.ravel(value)
        return items[0] if len(items) == 1 else None
    return value


def as_text(value: object) -> str:
    """A name or a stored value as text, with escapes for bytes that are not UTF-8."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    # h5py gives such bytes as surrogates, which pandas' strings cannot hold.
    return str(value).encode(errors="backslashreplace").decode()


def text_of(attributes: Attributes, name: str) -> str | None:
    """An attribute that is one text, however a writer has stored it. None for any other."""
    value = attributes.get(name)
    if value is None or (type(value) is str and value.isascii()):  # as most are
        return value
    value = single(value)
    return as_text(value) if isinstance(value, (str, bytes)) else None


def listed_names(attributes: Attributes, name: str = "colnames") -> list[str]:
    """The distinct names in an attribute. Writers store none, or one, in several ways."""
    value: Any = attributes.get(name)
    names = [] if value is None or isinstance(value, h5py.Empty) else np.ravel(value).tolist()
    return list(dict.fromkeys(as_text(name) for name in names if name))


def looks_like_table(attributes: Attributes) -> bool:
    """Whether a group is a table, as far as that can be told without a schema."""
    kind = text_of(attributes, "neurodata_type")
    return "colnames" in attributes or kind in ("DynamicTable", "AlignedDynamicTable")


def is_nwb(root_attributes: Attributes) -> bool:
    """Whether a file or a store is one of NWB 2 or later."""
    major = re.match(r"(?:NWB-)?(\d+)", text_of(root_attributes, "nwb_version") or "")
    return major is not None and int(major[1]) >= 2


def check_nwb(root_attributes: Attributes) -> None:
    if not is_nwb(root_attributes):
        raise OSError("it is no NWB file of version 2 or later")
