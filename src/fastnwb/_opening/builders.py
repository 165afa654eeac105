"""The builders that ``HDF5IO.read_builder`` makes, from h5py's low-level handles.

This follows hdmf's own reader step by step, shares its records, and hands it whatever is rare.
"""

import os
import posixpath
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import h5py
import h5py.h5l as h5l
import h5py.h5o as h5o
import numpy as np
from h5py import h5d, h5g
from h5py.h5i import get_name
from hdmf.backends.hdf5 import HDF5IO
from hdmf.backends.hdf5.h5_utils import BuilderH5ReferenceDataset
from hdmf.backends.hdf5.h5tools import ROOT_NAME, SPEC_LOC_ATTR
from hdmf.backends.warnings import BrokenLinkWarning
from hdmf.build import Builder, DatasetBuilder, GroupBuilder, LinkBuilder

from fastnwb._hdf5.metadata.decoding import Address, Metadata, read_scalar
from fastnwb._hdf5.metadata.handles import ObjectID, address_of, high_level, links_of
from fastnwb._hdf5.metadata.parsing import Header
from fastnwb._opening.cached_schema import schema_group
from fastnwb._opening.hdmf_private import ReaderState, new_dataset, new_group

Finished = TypeVar("Finished", GroupBuilder, DatasetBuilder, LinkBuilder)
Opener = Callable[[], ObjectID]


class Place(NamedTuple):
    """How an object was come to, which decides the names that hdmf gives it and its members."""

    path: str
    ignored: set[str]
    by_reference: bool


class BuildersByAddress:
    """Stands in for hdmf's dict of a file's builders, so that no object has to be opened for it."""

    def __init__(self, keeps_open: bool) -> None:
        self.at: dict[int, Builder] = {}
        # In a writable file, an address could otherwise go to another object.
        self._open: list[ObjectID] | None = [] if keeps_open else None

    def get(self, handle: ObjectID) -> Builder | None:
        return self.at.get(address_of(handle))

    def setdefault(self, handle: ObjectID, builder: Builder, address: int | None = None) -> None:
        self.at.setdefault(address_of(handle) if address is None else address, builder)
        if self._open is not None:
            self._open.append(handle)


class BuilderReader:
    """Reads one file once. ``names_in`` tells which entries of a group to read, or None for all."""

    def __init__(
        self,
        io: HDF5IO,
        metadata: Metadata,
        names_in: Callable[[str], Iterable[bytes] | None] | None,
    ) -> None:
        self.io, self.metadata, self.names_in, self.state = io, metadata, names_in, ReaderState(io)
        file = self.file = self.state.file
        self.source, self.readonly = os.path.abspath(file.filename), file.mode == "r"
        self.built = self.state.built[file.filename] = BuildersByAddress(not self.readonly)
        schema = schema_group(file)
        self.ignored = set() if schema is None else {schema[1]}

    def read(self) -> GroupBuilder:
        root = self.metadata.root
        header = self.metadata.header(address_of(root))
        builder = self._group(root, header, Place("/", self.ignored, False), ROOT_NAME)
        self.state.roots[self.file] = builder
        return builder

    def _object(
        self, handle: ObjectID, address: int, header: Header | None, place: Place
    ) -> Builder:
        builder = self.built.at.get(address)
        if builder is None:
            name = place.path.rpartition("/")[2]
            if isinstance(handle, h5d.DatasetID):
                builder = self._dataset(handle, header, place.path, name)
            elif isinstance(handle, h5g.GroupID):
                builder = self._group(handle, header, place, name)
            else:
                builder = self.state.read_group(high_level(handle), name)
            self.built.setdefault(handle, builder, address)
        return builder

    def _target(self, handle: ObjectID, place: Place) -> Builder:
        address = address_of(handle)
        return self._object(handle, address, self.metadata.header(address), place)

    def _group(
        self, handle: h5g.GroupID, header: Header | None, place: Place, name: str
    ) -> GroupBuilder:
        attributes = self._attributes(header, lambda: handle)
        groups: dict[str, Builder] = {}
        datasets: dict[str, Builder | None] = {}
        links: dict[str, LinkBuilder] = {}
        path, ignored, by_reference = place
        for raw_name, address in links_of(handle, self.names_in(path) if self.names_in else None):
            entry = raw_name.decode()
            child_path = f"{path.rstrip('/')}/{entry}"
            opened = partial(h5o.open, handle, raw_name)
            child_header = None if address is None else self.metadata.header(address)
            is_new = address is not None and address not in self.built.at and not by_reference
            if is_new and (scalar := self.metadata.known_scalar(child_header)):
                assert address is not None
                builder: Builder = self._scalar(child_header, opened, child_path, *scalar)
                datasets[entry] = self.built.at.setdefault(address, builder)
                continue
            try:
                child = opened()
            except KeyError:
                message = "Path to Group altered/broken at " + os.path.join(path, entry)
                warnings.warn(message, BrokenLinkWarning, stacklevel=1)
                datasets[entry] = None
                continue
            if address is None:
                self._link(handle, path, entry, child, ignored, links)
                continue
            if by_reference:
                child_path = self.metadata.paths.of(child).decode()
            if child_path not in ignored:
                inner = Place(child_path, ignored, by_reference)
                builder = self._object(child, address, child_header, inner)
                (datasets if isinstance(child, h5d.DatasetID) else groups)[builder.name] = builder
        group = new_group(
            name, self.source, attributes, groups=groups, datasets=datasets, links=links
        )
        return self._finished(group, posixpath.dirname(path))

    def _link(
        self,
        group: h5g.GroupID,
        path: str,
        entry: str,
        child: ObjectID,
        ignored: set[str],
        links: dict[str, LinkBuilder],
    ) -> None:
        if get_name(child).decode() in ignored:
            return
        value = group.links.get_val(entry.encode())
        is_external = group.links.get_info(entry.encode()).type == h5l.TYPE_EXTERNAL
        target_path = (value[1] if is_external else value).decode()
        name = os.path.basename(target_path)
        absolute = not is_external and target_path.startswith("/")
        builder = self.built.get(child) if absolute and self._is_here(child) else None
        if builder is None:
            file = high_level(child).file
            builder = self._in_any_file(file[target_path], file.filename, name, ignored)
        links[name] = self._finished(LinkBuilder(builder, entry, source=self.source), path)
        if is_external:
            self.state.open_links.append(high_level(child))

    def _in_any_file(
        self, target: h5py.HLObject, file_name: str, name: str, ignored: set[str]
    ) -> Builder:
        if (
            self._is_here(target.id)
            and file_name == self.file.filename
            and target.name.endswith(f"/{name}")
        ):
            return self._target(target.id, Place(target.name, ignored, False))
        built = self.state.built.setdefault(file_name, {})
        builder = built.get(target.id)
        if builder is None:
            if isinstance(target, h5py.Dataset):
                builder = self.state.read_dataset(target, name)
            else:
                builder = self.state.read_group(target, name, ignore=ignored)
            built.setdefault(target.id, builder)
        return builder

    def _is_here(self, handle: ObjectID) -> bool:
        return bool(handle.fileno == self.metadata.root.fileno)

    def _dataset(
        self, handle: h5d.DatasetID, header: Header | None, path: str, name: str
    ) -> DatasetBuilder:
        dtype, shape, maxshape, _ = self.metadata.describe(handle, header)
        plain = dtype.kind in "biuf" or h5py.check_string_dtype(dtype) is not None
        if plain and shape == ():
            return self._scalar(header, lambda: handle, path, dtype, read_scalar(handle, dtype))
        dataset = h5py.Dataset(handle, readonly=self.readonly)
        is_reference = not plain and h5py.check_ref_dtype(dtype) is h5py.Reference
        if not shape or not (plain or is_reference) or (dtype.kind == "O" and 0 in shape):
            return self.state.read_dataset(dataset, name)
        attributes = self._attributes(header, lambda: handle)
        if is_reference:
            data = BuilderH5ReferenceDataset(dataset, self.io)
            builder = new_dataset(name, self.source, attributes, data, data.dtype, maxshape)
        else:
            text = self.state.wrap_text(dataset) if dtype.kind == "O" else dataset
            builder = new_dataset(name, self.source, attributes, text, dtype, maxshape)
        return self._finished(builder, path.rpartition("/")[0] or "/")

    def _scalar(
        self, header: Header | None, opened: Opener, path: str, dtype: np.dtype[Any], value: object
    ) -> DatasetBuilder:
        location, _, name = path.rpartition("/")
        attributes = self._attributes(header, opened)
        data = value.decode() if isinstance(value, bytes) else value
        return self._finished(
            new_dataset(name, self.source, attributes, data, dtype, ()), location or "/"
        )

    def _attributes(self, header: Header | None, opened: Opener) -> dict[str, object]:
        values = self.metadata.attributes(header, opened)
        values.pop(SPEC_LOC_ATTR, None)
        for name, value in values.items():
            if type(value) is str:
                continue
            if isinstance(value, Address):
                if value in self.built.at:
                    values[name] = self.built.at[value]
                else:
                    values[name] = self._referred(high_level(opened()).attrs[name])
            elif isinstance(value, h5py.Reference):
                values[name] = self._referred(value)
            elif isinstance(value, bytes):
                values[name] = value.decode()
        return values

    def _referred(self, reference: h5py.Reference) -> Builder:
        target = self.file[reference]
        if isinstance(target, h5py.Datatype):
            raise ValueError(f"h5obj must be a Dataset or a Group - got {target}")
        builder = self.built.get(target.id)
        if builder is not None:
            return builder
        return self._target(
            target.id, Place(self.metadata.paths.of(target.id).decode(), set(), True)
        )

    def _finished(self, builder: Finished, location: str) -> Finished:
        builder.location = location  # type: ignore[attr-defined]
        self.state.mark_written(builder)
        return builder
