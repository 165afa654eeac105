"""The schema that a file carries."""

import json
import os
from collections.abc import Container
from typing import Any

import h5py
import h5py.h5l as h5l
import numpy as np
from h5py import h5d, h5g, h5r, h5s
from hdmf.backends.hdf5.h5tools import SPEC_LOC_ATTR
from hdmf.spec.namespace import SpecReader

from fastnwb._hdf5.metadata.handles import address_of, links_of

# The name of the dataset that describes a namespace.
NAMESPACE = "namespace"
USUAL_PATH = "/specifications"


def schema_group(file: h5py.File) -> tuple[h5g.GroupID, str] | None:
    """The group and its path, if there is one. HDF5 would search the file for the path."""
    place = file.attrs.get(SPEC_LOC_ATTR)
    if place is None:
        return None
    links = file.id.links
    if type(place) is h5py.Reference and place and links.exists(USUAL_PATH.encode()):
        target, usual = h5r.dereference(place, file.id), links.get_info(USUAL_PATH.encode())
        is_hard = usual.type == h5l.TYPE_HARD
        if isinstance(target, h5g.GroupID) and is_hard and usual.u == address_of(target):
            return target, USUAL_PATH
    group = file[place]
    return group.id, group.name


class CachedNamespace(SpecReader):
    """One version of a namespace, read into memory as far as loading it needs."""

    def __init__(self, version: h5g.GroupID, path: str, registered: Container[str]) -> None:
        super().__init__(source=f"{os.path.abspath('/')}:{path}")  # as hdmf's reader names it
        self.texts = {NAMESPACE: _text(version, NAMESPACE)}
        new = [ns for ns in self.read_namespace(NAMESPACE) if ns["name"] not in registered]
        self.is_new = bool(new)
        for entry in (entry for namespace in new for entry in namespace["schema"]):
            if "source" in entry:
                self.texts[entry["source"]] = _text(version, entry["source"])

    def read_spec(self, path: str) -> dict[str, Any]:  # type: ignore[override]
        return json.loads(self.texts[path].decode())

    def read_namespace(self, path: str) -> list[dict[str, Any]]:  # type: ignore[override]
        return self.read_spec(path)["namespaces"]


def cached_namespaces(file: h5py.File, registered: Container[str]) -> dict[str, CachedNamespace]:
    """The version of each that hdmf would load."""
    if (schema := schema_group(file)) is None:
        return {}
    (group, group_path), found = schema, {}
    for name, _ in links_of(group):
        namespace = h5g.open(group, name)
        numbers = [link.name for link in links_of(namespace)]
        # Old writers stored a namespace without a version under one of these.
        ranked = sorted(numbers, key=lambda number: (number != b"unversioned", number != b"None"))
        path = f"{group_path}/{name.decode()}/{ranked[-1].decode()}"
        found[name.decode()] = CachedNamespace(h5g.open(namespace, ranked[-1]), path, registered)
    return found


def _text(group: h5g.GroupID, name: str) -> bytes:
    dataset = h5d.open(group, name.encode())
    if dataset.shape not in ((), (1,)) or not h5py.check_string_dtype(dataset.dtype):
        raise ValueError(f"{name} is not one string")
    value = np.zeros(1, dataset.dtype)
    dataset.read(h5s.ALL, h5s.ALL, value)
    return bytes(value[0])
