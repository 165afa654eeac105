"""All the groups and datasets of an HDF5 file or a Zarr store, in one form and without a schema."""

import warnings
from collections import deque
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Protocol, TypeAlias

import h5py
import h5py.h5l as h5l
import h5py.h5o as h5o
import numpy as np
from h5py import h5d, h5g
from hdmf.backends.warnings import BrokenLinkWarning
from hdmf.build import DatasetBuilder, GroupBuilder, LinkBuilder

from fastnwb._hdf5.dataset import adopt_dataset
from fastnwb._hdf5.file_info import FileInfo
from fastnwb._hdf5.metadata.handles import ObjectID, address_of, links_below
from fastnwb._hdf5.metadata.links import breakage_of, follow
from fastnwb._hdf5.metadata.parsing import ObjectHeader
from fastnwb._hdf5.scalars import is_stored_elsewhere, read_scalar
from fastnwb._reopening.read_only import ReadOnlyFile
from fastnwb._surveys.hdf5_objects import HDF5Objects
from fastnwb._surveys.listing import ListedFile
from fastnwb._surveys.runner import printable
from fastnwb._surveys.surveyed_files import open_hdf5_or_store
from fastnwb._tables.columns import unwrap
from fastnwb._zarr.zarr_api import is_zarr_array

# No other attribute of an HDF5 file is read, so none that h5py cannot read does any harm.
ATTRIBUTES = frozenset({
    "neurodata_type", "namespace", "nwb_version", "description", "notes", "colnames",
    "unit", "rate",
})  # fmt: skip

# Of an HDF5 object: HDF5's number of its file, and its address there.
Identity: TypeAlias = tuple[Hashable, int]


class ArrayFacts(NamedTuple):
    """What is known of a dataset without reading it. ``nbytes`` is its size in memory."""

    shape: tuple[int, ...] | None
    dtype: str | None
    nbytes: int | None


class StoredObject(Protocol):
    """A group or a dataset."""

    @property
    def identity(self) -> Hashable:
        """Equal for all the links that lead to one object."""

    @property
    def is_dataset(self) -> bool: ...

    @property
    def attributes(self) -> Mapping[str, object]:
        """At least those of `ATTRIBUTES` that it has."""

    @property
    def names(self) -> Collection[str]:
        """The names of the members of a group. Those of links come last, as in hdmf."""

    def member(self, name: str) -> "StoredObject | None":
        """The member of a group, or its target if it is a link. None if there is neither."""

    def array(self) -> ArrayFacts:
        """Describe a dataset."""

    def single_value(self) -> object:
        """What a dataset of one element holds, and None for any other."""


# The objects of a file by their paths, of which the root's is "". A group precedes its members.
# Soft links are left out. Links to other files are followed, and come last.
StoredFile: TypeAlias = dict[str, StoredObject]


@contextmanager
def open_objects(file: ListedFile) -> Iterator[StoredFile]:
    """Open a file for its objects, and close it after the block."""
    with open_hdf5_or_store(file, ["**"], load_namespaces=False) as opened:
        if isinstance(opened, ReadOnlyFile):
            with closing(_HDF5File(opened, printable(file.name))) as hdf5:
                yield hdf5.objects()
        else:
            yield _objects_of_store(opened.read_builder())


def _facts(shape: tuple[int, ...] | None, dtype: np.dtype[np.generic]) -> ArrayFacts:
    return ArrayFacts(shape, str(dtype), None if shape is None else prod(shape) * dtype.itemsize)


class _HDF5File:
    """Finds the objects of an HDF5 file, and of the files that it links to."""

    def __init__(self, file: ReadOnlyFile, name: str) -> None:
        self._name = name
        self.metadata = HDF5Objects(file).metadata
        self.fileno = self.metadata.root.fileno
        # The objects that have been listed, by their identity.
        self.known: dict[Identity, _HDF5Object] = {}

    def objects(self) -> StoredFile:
        found: StoredFile = {}
        # Where each listing starts: at the root, and then at the target of each external link.
        starts = deque([("", self.metadata.root)])
        while starts:
            path, handle = starts.popleft()
            identity = handle.fileno, address_of(handle)
            if identity in self.known:
                continue
            found[path] = top = self.known[identity] = _HDF5Object(self, identity, handle)
            if isinstance(handle, h5g.GroupID):
                starts += self._add_below(top, handle, f"{path}/" if path else "", found)
        return found

    def _add_below(
        self, top: "_HDF5Object", handle: h5g.GroupID, prefix: str, found: StoredFile
    ) -> list[tuple[str, ObjectID]]:
        """Add all below a group to ``found``. Return the paths and targets of external links."""
        groups, external = {b"": top}, []
        for inner_path, address in links_below(handle):
            path = prefix + inner_path.decode(errors="backslashreplace")
            parent, _, stored_name = inner_path.rpartition(b"/")
            members, name = groups[parent].members, path.rpartition("/")[2]
            if address is not None:
                identity = members[name] = top.identity[0], address
                if identity not in self.known:
                    self.known[identity] = _HDF5Object(self, identity, handle, inner_path)
                found[path] = groups[inner_path] = self.known[identity]
            elif handle.links.get_info(inner_path).type == h5l.TYPE_SOFT:
                members[name] = stored_name
            elif (target := self.follow(handle, inner_path, path)) is not None:
                members[name] = target.fileno, address_of(target)
                external.append((path, target))
            else:
                members[name] = None
        # An object gets the shortest of its paths, as /general/devices/probe before a link to it.
        return sorted(external, key=lambda link: link[0].count("/"))

    def follow(self, group: ObjectID, name: bytes, path: str) -> ObjectID | None:
        """Open the target of a soft or external link, or warn that it cannot be reached."""
        parent, _, name = name.rpartition(b"/")
        group = h5g.open(group, parent or b".")
        if (target := follow(group, name)) is not None:
            return target
        message = f"{path!r} is left out of {self._name}: {breakage_of(group, name).cause}"
        warnings.warn(message, BrokenLinkWarning, stacklevel=1)
        return None

    def close(self) -> None:
        """Let go of the objects, which would keep linked files open until a garbage collection."""
        self.known.clear()


class _HDF5Object:
    """The `StoredObject` at a path from ``start``. It is opened only if its header will not do."""

    def __init__(
        self, file: _HDF5File, identity: Identity, start: ObjectID, path: bytes = b"."
    ) -> None:
        self._file, self.identity, self._start, self._path = file, identity, start, path
        # For each name: the identity of its object, or the name as it is stored for a soft link.
        self.members: dict[str, Identity | bytes | None] = {}

    @cached_property
    def _header(self) -> ObjectHeader | None:
        fileno, address = self.identity
        return self._file.metadata.header(address) if fileno == self._file.fileno else None

    def _open(self) -> ObjectID:
        return self._start if self._path == b"." else h5o.open(self._start, self._path)

    @property
    def is_dataset(self) -> bool:
        if self._header is None:
            return isinstance(self._open(), h5d.DatasetID)
        return bool(self._header.layout)

    @cached_property
    def attributes(self) -> Mapping[str, object]:
        return self._file.metadata.attributes(self._header, self._open, ATTRIBUTES)

    @property
    def names(self) -> Collection[str]:
        def is_link(name: str) -> bool:
            member = self.members[name]
            return not isinstance(member, tuple) or member[0] != self.identity[0]

        return sorted(self.members, key=is_link)

    def member(self, name: str) -> StoredObject | None:
        member = self.members.get(name)
        if not isinstance(member, bytes):
            return None if member is None else self._file.known[member]
        path = f"{self._path.decode(errors='backslashreplace')}/{name}"
        target = self._file.follow(self._open(), member, path)
        if target is None:
            return None
        return _HDF5Object(self._file, (target.fileno, address_of(target)), target)

    def array(self) -> ArrayFacts:
        dataset = self._open()
        try:
            dtype, shape, _, _ = self._file.metadata.describe(dataset, self._header)
        except TypeError:  # NumPy has no such dtype
            return ArrayFacts(dataset.shape, None, None)
        return _facts(shape, dtype)

    def single_value(self) -> object:
        known = self._file.metadata.known_scalar(self._header)
        if known is not None:
            return known[1]
        shape, dtype, _ = self.array()
        is_single = shape is not None and prod(shape) == 1 and dtype is not None
        if not is_single:
            return None
        dataset = h5py.Dataset(self._open(), readonly=True)
        if shape == ():
            return read_scalar(dataset.id, dataset.dtype, FileInfo(dataset.file))
        if is_stored_elsewhere(dataset.id):
            adopt_dataset(dataset, FileInfo(dataset.file))
        return dataset[()]


def _objects_of_store(root: GroupBuilder) -> StoredFile:
    """The objects of a store, from hdmf-zarr's builders."""
    found: StoredFile = {}
    seen = set()
    links = deque([("", root)])
    while links:
        waiting: list[tuple[str, GroupBuilder | DatasetBuilder]] = [links.popleft()]
        while waiting:
            path, builder = waiting.pop()
            item = _ZarrObject(builder)
            if item.identity in seen:
                continue
            seen.add(item.identity)
            found[path] = item
            prefix = f"{path}/" if path else ""
            for name, member in item.members.items():
                if isinstance(member, LinkBuilder):
                    links.append((prefix + name, member.builder))
                else:
                    waiting.append((prefix + name, member))
    return found


class _ZarrObject:
    """The `StoredObject` of a builder that hdmf-zarr has read."""

    def __init__(self, builder: GroupBuilder | DatasetBuilder) -> None:
        self._data = unwrap(builder.data) if isinstance(builder, DatasetBuilder) else None
        self.identity = id(builder)  # hdmf-zarr makes one for each object
        self.is_dataset = isinstance(builder, DatasetBuilder)
        self.attributes: Mapping[str, object] = builder.attributes
        self.members: dict[str, Any] = {}
        if isinstance(builder, GroupBuilder):
            links = {link.name: link for link in builder.links.values()}
            self.members = builder.groups | builder.datasets | links
        self.names = self.members.keys()

    def member(self, name: str) -> StoredObject | None:
        member = self.members.get(name)
        if member is None:
            return None
        return _ZarrObject(member.builder if isinstance(member, LinkBuilder) else member)

    def array(self) -> ArrayFacts:
        data = self._data
        if is_zarr_array(data):
            return _facts(data.shape, data.dtype)
        # hdmf-zarr has read a scalar, which format 2 stores as an array of one element.
        dtype = np.asarray(data).dtype
        return _facts((), np.dtype(object) if dtype.kind == "U" else dtype)

    def single_value(self) -> object:
        data = self._data
        if not is_zarr_array(data):
            return data
        return data[...] if prod(data.shape) == 1 else None
