"""Read the schema that is cached in a file, without loading it.

hdmf stores each version of each namespace as a group of JSON texts:

    /specifications/core/2.9.0/namespace    the description, which lists the sources
    /specifications/core/2.9.0/nwb.base     one source
"""

import json
from collections.abc import Container, Iterator

import h5py
import numpy as np
from h5py import h5d, h5g, h5r, h5s
from hdmf.backends.hdf5.h5tools import SPEC_LOC_ATTR

from fastnwb._storage.hdf5.metadata.handles import address_of, links_of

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


def schema_texts(file: h5py.File, registered: Container[str]) -> tuple[tuple[str, bytes], ...]:
    """The paths and texts that decide what comes of loading a file's schema.

    Every version counts, whichever hdmf may choose. Of a namespace that pynwb has registered,
    hdmf reads only the description.
    """
    texts = {}
    for path, version in _versions(file):
        description = texts[f"{path}/{NAMESPACE}"] = _read_text(version, NAMESPACE)
        new = [ns for ns in json.loads(description)["namespaces"] if ns["name"] not in registered]
        sources = [item["source"] for ns in new for item in ns["schema"] if "source" in item]
        texts.update({f"{path}/{source}": _read_text(version, source) for source in sources})
    return tuple(texts.items())


def _versions(file: h5py.File) -> Iterator[tuple[str, h5g.GroupID]]:
    """The path and the group of each version of each namespace."""
    group, group_path = schema_group(file)
    for name, *_ in [] if group is None else links_of(group):
        namespace = h5g.open(group, name)
        versions = links_of(namespace)
        if not versions:
            raise ValueError(f"the namespace {name!r} has no version")
        for version, *_ in versions:
            yield f"{group_path}/{name.decode()}/{version.decode()}", h5g.open(namespace, version)


class SchemaFile(h5py.File):
    """A second handle on a file, through which stock loads the schema without a search.

    Stock follows a reference to the schema and then asks for the path of each namespace, for which
    HDF5 searches the whole file. This handle answers the reference with the group at its path.
    """

    def __init__(self, file: h5py.File) -> None:
        super().__init__(file.id.reopen())
        self._schema_path = schema_group(file)[1]

    def __getitem__(self, name: object) -> h5py.HLObject:
        if isinstance(name, h5py.Reference) and self._schema_path:
            schema = super().__getitem__(self._schema_path)
            if h5r.dereference(name, self.id) == schema.id:
                return schema
        return super().__getitem__(name)


def _read_text(group: h5g.GroupID, name: str) -> bytes:
    dataset = h5d.open(group, name.encode())
    if dataset.shape not in ((), (1,)) or not h5py.check_string_dtype(dataset.dtype):
        raise ValueError(f"{name} is not one string")
    value = np.zeros(1, dataset.dtype)
    dataset.read(h5s.ALL, h5s.ALL, value)
    return bytes(value[0])
