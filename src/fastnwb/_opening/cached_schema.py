"""The schema that a file carries."""

import json
import os
from collections.abc import Container
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5s
from hdmf.backends.hdf5.h5tools import SPEC_LOC_ATTR
from hdmf.spec.namespace import SpecReader

from fastnwb._hdf5.metadata.objects import links_of

# The name of the dataset that describes a namespace.
NAMESPACE = "namespace"


def schema_group(file: h5py.File) -> h5py.Group | None:
    """The group, if there is one, with a name that HDF5 need not search the file for."""
    place = file.attrs.get(SPEC_LOC_ATTR)
    if place is None:
        return None
    group, usual = file[place], file.get("specifications")
    hard = isinstance(file.get("specifications", getlink=True), h5py.HardLink)
    return usual if hard and usual == group else group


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
    group, found = schema_group(file), {}
    for name, _ in () if group is None else links_of(group.id):
        assert group is not None
        namespace = h5g.open(group.id, name)
        numbers = [link.name for link in links_of(namespace)]
        # Old writers stored a namespace without a version under one of these.
        ranked = sorted(numbers, key=lambda number: (number != b"unversioned", number != b"None"))
        path = f"{group.name}/{name.decode()}/{ranked[-1].decode()}"
        found[name.decode()] = CachedNamespace(h5g.open(namespace, ranked[-1]), path, registered)
    return found


def _text(group: h5g.GroupID, name: str) -> bytes:
    dataset = h5d.open(group, name.encode())
    if dataset.shape not in ((), (1,)) or not h5py.check_string_dtype(dataset.dtype):
        raise ValueError(f"{name} is not one string")
    value = np.zeros(1, dataset.dtype)
    dataset.read(h5s.ALL, h5s.ALL, value)
    return bytes(value[0])
