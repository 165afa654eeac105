"""Read the builders that ``HDF5IO.read_builder`` makes, from h5py's low-level handles.

`BuilderReader` follows hdmf's own reader closely, and shares its records. It hands that reader
whatever is rare: compound datasets, named types and the objects of other files.
"""

import os
import posixpath
import warnings
from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import h5py
import numpy as np
from h5py import h5d, h5g
from hdmf.backends.hdf5 import HDF5IO
from hdmf.backends.hdf5.h5_utils import BuilderH5ReferenceDataset
from hdmf.backends.hdf5.h5tools import ROOT_NAME, SPEC_LOC_ATTR
from hdmf.backends.warnings import BrokenLinkWarning
from hdmf.build import Builder, DatasetBuilder, GroupBuilder, LinkBuilder

from fastnwb._opening.cached_schema import schema_group
from fastnwb._opening.hdmf_private import ReaderState
from fastnwb._opening.parts.faults import cause_in_a_line, is_fault_of_medium
from fastnwb._storage.hdf5.metadata.decoding import Address, MetadataReader, Opener
from fastnwb._storage.hdf5.metadata.handles import Link, ObjectID, address_of, high_level, links_of
from fastnwb._storage.hdf5.metadata.links import follow
from fastnwb._storage.hdf5.metadata.parsing import ObjectHeader
from fastnwb._storage.hdf5.other_files import is_stored_elsewhere, read_scalar
from fastnwb._storage.hdf5.stored_objects import as_text

BuilderT = TypeVar("BuilderT", GroupBuilder, DatasetBuilder, LinkBuilder)
# An object's parsed header, or None if only HDF5 can read that.
Header: TypeAlias = ObjectHeader | None
# Takes the path of a group. Returns the names of the members to read, or None for all of them.
NamesIn: TypeAlias = Callable[[str], Iterable[bytes] | None]


class Route(NamedTuple):
    """How the reader reached an object, which decides the names that hdmf gives to its members."""

    path: str
    # The paths that get no builder: that of the cached schema, but not behind a reference.
    ignored: set[str]
    # Whether a reference led here, or to a group above. HDF5 then chooses each object's path.
    by_reference: bool


class Members(NamedTuple):
    """What a group holds, as ``GroupBuilder`` takes it. A broken link is a dataset of None."""

    groups: dict[str, Builder]
    datasets: dict[str, Builder | None]
    links: dict[str, LinkBuilder]


class BuildersByAddress:
    """The builders of one file, in place of hdmf's dict of them by handle.

    The keys are the objects' addresses, so that no object has to be opened to look it up.
    """

    def __init__(self, keeps_open: bool) -> None:
        self.by_address: dict[int, Builder] = {}
        # In a writable file, the address of an object that is not held open could go to another.
        self._open_handles: list[ObjectID] | None = [] if keeps_open else None

    def get(self, handle: ObjectID) -> Builder | None:
        return self.by_address.get(address_of(handle))

    def setdefault(self, handle: ObjectID, builder: Builder, address: int | None = None) -> None:
        self.by_address.setdefault(address_of(handle) if address is None else address, builder)
        if self._open_handles is not None:
            self._open_handles.append(handle)


class BuilderReader:
    """Reads the builders of one file, once, and records them in its IO as hdmf would.

    With ``names_in``, it reads only a part of the file. The paths in ``skipped`` are not read where
    they are stored. With ``faults``, a member that cannot be read is left out, and noted there.
    One without elements still gets a builder. An attribute is noted in ``faulty_attributes``.
    ``may_lack_data`` tells afterwards whether it has met a broken link, or a way to another file.
    """

    def __init__(
        self,
        io: HDF5IO,
        metadata: MetadataReader,
        names_in: NamesIn | None = None,
        skipped: Container[str] = (),
        faults: dict[str, str] | None = None,
    ) -> None:
        self.skipped, self.faults = skipped, faults
        # The path of the object, the name of the attribute and the cause.
        self.faulty_attributes: list[tuple[str, str, str]] = []
        self.io, self.may_lack_data = io, False
        self.metadata = metadata
        self.names_in = names_in
        self.state = ReaderState(io)
        self.file = self.state.file
        self.source = os.path.abspath(self.file.filename)
        self.readonly = self.file.mode == "r"
        self.built = self.state.built[self.file.filename] = BuildersByAddress(not self.readonly)

    def read(self) -> GroupBuilder:
        """Return the builder of the root group, with all that is below it."""
        schema, schema_path = schema_group(self.file)
        route = Route("/", set() if schema is None else {schema_path}, by_reference=False)
        root = self.metadata.root
        builder = self._group(root, self.metadata.header(address_of(root)), route, ROOT_NAME)
        self.state.roots[self.file] = builder
        return builder

    def _object(self, handle: ObjectID, address: int, header: Header, route: Route) -> Builder:
        """The builder of an object of this file, which is made when it is first reached."""
        builder = self.built.by_address.get(address)
        if builder is None:
            name = route.path.rpartition("/")[2]
            if isinstance(handle, h5d.DatasetID):
                builder = self._dataset(handle, header, route.path, name)
            elif isinstance(handle, h5g.GroupID):
                builder = self._group(handle, header, route, name)
            else:  # a named type, which hdmf takes for a group
                builder = self.state.read_group(high_level(handle), name, route.ignored)
            self.built.setdefault(handle, builder, address)
        return builder

    def _target(self, handle: ObjectID, route: Route) -> Builder:
        """The builder of an object of this file that a link or a reference leads to."""
        address = address_of(handle)
        return self._object(handle, address, self.metadata.header(address), route)

    def _group(self, handle: h5g.GroupID, header: Header, route: Route, name: str) -> GroupBuilder:
        attributes = self._attributes(header, lambda: handle, route.path)
        members = Members({}, {}, {})
        names = self.names_in(route.path) if self.names_in else None
        links = links_of(handle, names)
        if handle is self.metadata.root:
            # Older releases of h5py list a file by name, even if its root tracks another order.
            order = {name: position for position, name in enumerate(self.file.id)}
            links.sort(key=lambda link: order[link.name])
        for link in links:
            try:
                self._add_member(members, handle, route, link)
            except Exception as error:
                if self.faults is None:
                    raise
                path = posixpath.join(route.path, as_text(link.name))
                self.faults[path] = cause_in_a_line(error)
        group = _new_group(name, self.source, attributes, members)
        return self._finished(group, posixpath.dirname(route.path))

    def _add_member(self, members: Members, group: h5g.GroupID, route: Route, link: Link) -> None:
        (path, ignored, by_reference), (raw_name, address, _) = route, link
        member_name = raw_name.decode()
        child_path = f"{path.rstrip('/')}/{member_name}"
        if child_path in self.skipped:
            return
        open_child = partial(h5py.h5o.open, group, raw_name)
        header = None if address is None else self.metadata.header(address)
        if address is not None and address not in self.built.by_address and not by_reference:
            # Most datasets are scalars, and need not be opened at all.
            scalar = self.metadata.known_scalar(header)
            if scalar is not None:
                builder: Builder = self._scalar(header, open_child, child_path, *scalar)
                members.datasets[member_name] = self.built.by_address.setdefault(address, builder)
                return
        try:
            child = follow(group, raw_name) if address is None else open_child()
        except KeyError:  # a damaged object
            if self.faults is not None:
                raise
            child = None
        if child is None:
            # These are stock's words. `read` gives the cause, with what it leaves out.
            message = "Path to Group altered/broken at " + os.path.join(path, member_name)
            warnings.warn(message, BrokenLinkWarning, 1)
            members.datasets[member_name], self.may_lack_data = None, True
            return
        if address is None:
            for key, found in self._link(group, route, member_name, child).items():
                self.may_lack_data |= key in members.links
                members.links[key] = found
            return
        if by_reference:
            child_path = self.metadata.paths.of(child).decode()
        if child_path not in ignored:
            builder = self._object(child, address, header, Route(child_path, ignored, by_reference))
            kind = members.datasets if isinstance(child, h5d.DatasetID) else members.groups
            kind[builder.name] = builder

    def _link(
        self, group: h5g.GroupID, route: Route, member_name: str, target: ObjectID
    ) -> dict[str, LinkBuilder]:
        """The builder of a soft or external link by hdmf's key, which is its target's name."""
        if h5py.h5i.get_name(target).decode() in route.ignored:
            return {}
        value = group.links.get_val(member_name.encode())
        is_external = group.links.get_info(member_name.encode()).type == h5py.h5l.TYPE_EXTERNAL
        if is_external:  # first, so that the IO closes its file even if it cannot be read
            self.state.open_links.append(high_level(target))
        target_path = (value[1] if is_external else value).decode()
        name = os.path.basename(target_path)
        is_absolute = not is_external and target_path.startswith("/")
        builder = self.built.get(target) if is_absolute and self._is_in_file(target) else None
        if builder is None:
            file = high_level(target).file
            found = file.get(target_path)
            # hdmf goes by that path, though it may be relative, or begin in another file.
            if found is None or found.id != target:
                found = file[high_level(target).ref]
                name = os.path.basename(found.name)
            builder = self._link_target(found, file.filename, name, route.ignored)
        # A field goes by the link's name, so that two links to datasets called "data" both stay.
        is_field = isinstance(builder, DatasetBuilder) and "namespace" not in builder.attributes
        link = self._finished(LinkBuilder(builder, member_name, source=self.source), route.path)
        return {f"/{member_name}" if is_field else name: link}

    def _link_target(
        self, target: h5py.HLObject, file_name: str, name: str, ignored: set[str]
    ) -> Builder:
        """The builder of a link's target. hdmf reads one in another file, or under another name."""
        is_in_file = self._is_in_file(target.id) and file_name == self.file.filename
        if is_in_file and target.name.endswith(f"/{name}"):
            return self._target(target.id, Route(target.name, ignored, by_reference=False))
        self.may_lack_data = True
        built = self.state.built.setdefault(file_name, {})
        builder = built.get(target.id)
        if builder is None:
            if isinstance(target, h5py.Dataset):
                builder = self.state.read_dataset(target, name)
            else:
                builder = self.state.read_group(target, name, ignored)
            built.setdefault(target.id, builder)
        return builder

    def _is_in_file(self, handle: ObjectID) -> bool:
        return bool(handle.fileno == self.metadata.root.fileno)

    def _dataset(
        self, handle: h5d.DatasetID, header: Header, path: str, name: str
    ) -> DatasetBuilder:
        """The builder of numbers, text or references. Any other dataset goes to hdmf."""
        dtype, shape, maxshape, _ = self.metadata.describe(handle, header)
        is_plain = dtype.kind in "biuf" or h5py.check_string_dtype(dtype) is not None
        if is_plain and shape == ():
            try:
                value = read_scalar(handle, dtype, self.metadata.file)
            except OSError:
                if not is_stored_elsewhere(handle):
                    raise
                value, self.may_lack_data = None, True  # which counts as a broken link
            return self._scalar(header, lambda: handle, path, dtype, value)
        dataset = h5py.Dataset(handle, readonly=self.readonly)
        is_reference = not is_plain and h5py.check_ref_dtype(dtype) is h5py.Reference
        if not shape or not (is_plain or is_reference) or (dtype.kind == "O" and 0 in shape):
            try:
                return self.state.read_dataset(dataset, name)
            except Exception as error:
                if self.faults is None or dataset.size or is_fault_of_medium(error):
                    raise
                self.faults[path] = "it has no elements"
                return self._scalar(header, lambda: handle, path, dtype, np.empty(0))
        attributes = self._attributes(header, lambda: handle, path)
        if is_reference:
            data = BuilderH5ReferenceDataset(dataset, self.io)
            dtype = data.dtype
        else:
            data = self.state.wrap_text(dataset) if dtype.kind == "O" else dataset
        builder = _new_dataset(name, self.source, attributes, data, dtype, maxshape)
        return self._finished(builder, path.rpartition("/")[0])

    def _scalar(
        self, header: Header, opener: Opener, path: str, dtype: np.dtype[Any], value: object
    ) -> DatasetBuilder:
        parent_path, _, name = path.rpartition("/")
        attributes = self._attributes(header, opener, path)
        data = value.decode() if isinstance(value, bytes) else value
        builder = _new_dataset(name, self.source, attributes, data, dtype, ())
        return self._finished(builder, parent_path)

    def _attributes(self, header: Header, opener: Opener, path: str) -> dict[str, object]:
        """An object's attributes, with text decoded and a builder in place of each reference."""
        values = self.metadata.attributes(header, opener)
        values.pop(SPEC_LOC_ATTR, None)
        for name in [name for name, value in values.items() if type(value) is not str]:
            try:
                values[name] = self._attribute(name, values[name], opener)
            except Exception as error:
                if self.faults is None:
                    raise
                self.faulty_attributes.append((path, name, cause_in_a_line(error)))
                del values[name]
        return values

    def _attribute(self, name: str, value: object, opener: Opener) -> object:
        if isinstance(value, Address):
            if value in self.built.by_address:
                return self.built.by_address[value]
            return self._reference_target(high_level(opener()).attrs[name])
        if isinstance(value, h5py.RegionReference):  # which some releases refuse
            return self.state.read_attributes(high_level(opener()))[name]
        if isinstance(value, h5py.Reference):
            return self._reference_target(value)
        return value.decode() if isinstance(value, bytes) else value

    def _reference_target(self, reference: h5py.Reference) -> Builder:
        target = self.file[reference]
        if isinstance(target, h5py.Datatype):
            raise ValueError(f"h5obj must be a Dataset or a Group - got {target}")
        builder = self.built.get(target.id)
        if builder is not None:
            return builder
        path = self.metadata.paths.of(target.id)
        if path is None and self.faults is not None:
            raise ValueError("it refers to an object that is no longer in the file")
        return self._target(target.id, Route(path.decode(), set(), by_reference=True))

    def _finished(self, builder: BuilderT, parent_path: str) -> BuilderT:
        """Note where a new builder is, and that it needs no writing. An empty path is the root."""
        builder.location = parent_path or "/"  # type: ignore[attr-defined]
        self.state.mark_written(builder)
        return builder


def _new_group(
    name: str, source: str, attributes: dict[str, object], members: Members
) -> GroupBuilder:
    """Make a ``GroupBuilder``. Adding its attributes in one go saves two calls for each."""
    groups, datasets, links = members
    make = partial(
        GroupBuilder, name=name, groups=groups, datasets=datasets, links=links, source=source
    )
    group = make(attributes={})
    if bytes in map(type, attributes) or not group.obj_type.keys().isdisjoint(attributes):
        # A name that is not UTF-8, or is also that of a member: hdmf has the error.
        return make(attributes=attributes)
    group.attributes.update(attributes)
    group.obj_type = dict.fromkeys(attributes, "attributes") | group.obj_type
    return group


def _new_dataset(
    name: str,
    source: str,
    attributes: dict[str, object],
    data: object,
    dtype: object,
    maxshape: tuple[int | None, ...],
) -> DatasetBuilder:
    """Make a ``DatasetBuilder``, and add its attributes as `_new_group` does."""
    checked = attributes if bytes in map(type, attributes) else {}
    dataset = DatasetBuilder(
        name=name, data=data, dtype=dtype, attributes=checked, maxshape=maxshape, source=source
    )
    dataset.attributes.update(attributes)
    return dataset
