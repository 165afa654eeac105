"""Read the schema that is cached in a file, without loading it.

hdmf stores each version of each namespace as a group of JSON texts:

    /specifications/core/2.9.0/namespace    the description, which lists the sources
    /specifications/core/2.9.0/nwb.base     one source
"""

import json
import os
from collections.abc import Container
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5r, h5s
from hdmf.backends.hdf5.h5tools import SPEC_LOC_ATTR
from hdmf.spec.namespace import SpecReader

from fastnwb._hdf5.metadata.handles import address_of, links_of

# The name of the dataset that describes a namespace.
NAMESPACE = "namespace"
USUAL_PATH = "/specifications"


def schema_group(file: h5py.File) -> tuple[h5g.GroupID | None, str]:
    """The group of the cached schema and its path, or ``(None, "")`` if the file has none."""
    reference = file.attrs.get(SPEC_LOC_ATTR)
    if reference is None:
        return None, ""
    # HDF5 would search the file for the path of a reference's target, so try the usual one first.
    links = file.id.links
    if type(reference) is h5py.Reference and reference and links.exists(USUAL_PATH.encode()):
        target = h5r.dereference(reference, file.id)
        usual = links.get_info(USUAL_PATH.encode())
        is_hard = usual.type == h5py.h5l.TYPE_HARD
        if isinstance(target, h5g.GroupID) and is_hard and usual.u == address_of(target):
            return target, USUAL_PATH
    group = file[reference]
    return group.id, group.name


class CachedNamespace(SpecReader):
    """One version of a namespace in a file, with the texts that loading it needs in memory.

    ``texts`` has the JSON of each dataset by its name. ``is_new`` is False if pynwb has already
    registered the namespace, in which case hdmf needs only its description.
    """

    def __init__(self, version: h5g.GroupID, path: str, registered: Container[str]) -> None:
        super().__init__(source=f"{os.path.abspath('/')}:{path}")  # as hdmf's reader names it
        self.texts = {NAMESPACE: _read_text(version, NAMESPACE)}
        new = [ns for ns in self.read_namespace(NAMESPACE) if ns["name"] not in registered]
        self.is_new = bool(new)
        sources = [entry["source"] for ns in new for entry in ns["schema"] if "source" in entry]
        self.texts.update({source: _read_text(version, source) for source in sources})

    def read_spec(self, path: str) -> dict[str, Any]:  # type: ignore[override]
        return json.loads(self.texts[path].decode())

    def read_namespace(self, path: str) -> list[dict[str, Any]]:  # type: ignore[override]
        return self.read_spec(path)["namespaces"]


def cached_namespaces(file: h5py.File, registered: Container[str]) -> dict[str, CachedNamespace]:
    """The namespaces of a file by their names, each in the version that hdmf would load."""
    group, group_path = schema_group(file)
    if group is None:
        return {}
    found = {}
    for name, _ in links_of(group):
        namespace = h5g.open(group, name)
        versions = [link.name for link in links_of(namespace)]
        # The last one counts. Old writers stored a namespace without a version under these names.
        versions.sort(key=lambda version: (version != b"unversioned", version != b"None"))
        path = f"{group_path}/{name.decode()}/{versions[-1].decode()}"
        found[name.decode()] = CachedNamespace(h5g.open(namespace, versions[-1]), path, registered)
    return found


def _read_text(group: h5g.GroupID, name: str) -> bytes:
    dataset = h5d.open(group, name.encode())
    if dataset.shape not in ((), (1,)) or not h5py.check_string_dtype(dataset.dtype):
        raise ValueError(f"{name} is not one string")
    value = np.zeros(1, dataset.dtype)
    dataset.read(h5s.ALL, h5s.ALL, value)
    return bytes(value[0])
