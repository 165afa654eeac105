"""The groups and arrays of a Zarr store, with the methods of an HDF5 file's `StoredObject`."""

from collections import deque
from collections.abc import Iterator
from math import prod
from typing import Any, cast

import numpy as np
from hdmf.build import DatasetBuilder, GroupBuilder, LinkBuilder

from fastnwb._engine.arrays.protocols import Indexable
from fastnwb._plugin.adoption import as_fast_array
from fastnwb._storage.hdf5.stored_objects import Attributes
from fastnwb._storage.zarr.zarr_api import is_zarr_array
from fastnwb._tables.columns import unwrap


class StoreObject:
    """A builder that hdmf-zarr has read. It reads no store that has a broken link."""

    def __init__(self, builder: GroupBuilder | DatasetBuilder) -> None:
        self._builder = builder
        self._data = unwrap(builder.data) if isinstance(builder, DatasetBuilder) else None
        self.identity = id(builder)  # hdmf-zarr makes one for each object
        self.is_dataset = isinstance(builder, DatasetBuilder)
        self._members: dict[str, Any] = {}
        if isinstance(builder, GroupBuilder):
            links = {link.name: link for link in builder.links.values()}
            self._members = builder.groups | builder.datasets | links

    def attributes(self, among: frozenset[str]) -> Attributes:
        return self._builder.attributes

    def links(self) -> dict[str, Any]:
        return self._members

    def member(self, name: str) -> "StoreObject | None":
        member = self._members.get(name)
        if member is None:
            return None
        return StoreObject(member.builder if isinstance(member, LinkBuilder) else member)

    def objects_below(self) -> Iterator[tuple[str, "StoreObject"]]:
        """Each object once, with its path. Links come last, as one may lead to another store."""
        seen = set()
        # Members join on the left, and the targets of links on the right.
        pending = deque([("", self)])
        while pending:
            path, item = pending.popleft()
            if item.identity in seen:
                continue
            seen.add(item.identity)
            yield path, item
            for name, member in item._members.items():
                inner = f"{path}/{name}" if path else name
                if isinstance(member, LinkBuilder):
                    pending.append((inner, StoreObject(member.builder)))
                else:
                    pending.appendleft((inner, StoreObject(member)))

    def describe(self) -> tuple[np.dtype[Any], tuple[int, ...]]:
        data = self._data
        if is_zarr_array(data):
            return data.dtype, data.shape
        # hdmf-zarr has read a scalar, which format 2 stores as an array of one element, or an
        # array of format 2 that zarr 3 cannot open.
        values = np.asarray(data)
        is_scalar = getattr(self._builder, "dtype", None) == "scalar"
        dtype = np.dtype(object) if values.dtype.kind == "U" else values.dtype
        return dtype, () if is_scalar else values.shape

    def array(self) -> Indexable:
        """The values, which read through fastnwb unless hdmf-zarr has read them."""
        data = self._data
        return cast(Indexable, as_fast_array(data)) if is_zarr_array(data) else np.asarray(data)

    def single_value(self) -> object:
        data = self._data
        if not is_zarr_array(data):
            return data
        return data[...] if prod(data.shape) == 1 else None
