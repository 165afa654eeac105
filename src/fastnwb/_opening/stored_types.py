"""The types of the objects in an HDF5 file, told from attributes before any builder exists."""

from hdmf.spec import GroupSpec, NamespaceCatalog

from fastnwb._hdf5.metadata.decoding import MetadataReader
from fastnwb._hdf5.metadata.handles import ObjectID, address_of

TYPE_ATTRIBUTES = ("namespace", "neurodata_type")


class StoredTypes:
    """Looks up the objects of one open file in a schema. A handle of None is a broken link."""

    def __init__(self, metadata: MetadataReader, catalog: NamespaceCatalog) -> None:
        self.metadata, self._catalog = metadata, catalog

    def _type_of(self, handle: ObjectID | None) -> tuple[str, str] | None:
        """The namespace and the name of an object's type, or None if the schema lacks it."""
        if handle is None:
            return None
        is_in_file = handle.fileno == self.metadata.root.fileno
        header = self.metadata.header(address_of(handle)) if is_in_file else None
        attributes = self.metadata.attributes(header, lambda: handle, TYPE_ATTRIBUTES)
        namespace, name = (_text(attributes.get(key)) for key in TYPE_ATTRIBUTES)
        if namespace not in self._catalog.namespaces:
            return None
        spec = self._catalog.get_namespace(namespace).catalog.get_spec(name)
        return None if spec is None else (namespace, name)

    def hierarchy(self, handle: ObjectID | None) -> tuple[str, ...]:
        """The name of an object's type and those of its ancestors, or nothing if it has none."""
        found = self._type_of(handle)
        return () if found is None else self._catalog.get_hierarchy(*found)

    def group_spec(self, handle: ObjectID) -> GroupSpec | None:
        found = self._type_of(handle)
        spec = self._catalog.get_spec(*found) if found else None
        return spec if isinstance(spec, GroupSpec) else None

    def is_table(self, handle: ObjectID | None) -> bool:
        return "DynamicTable" in self.hierarchy(handle)

    def is_collection(self, handle: ObjectID) -> bool:
        """Whether an object's type holds any number of objects and nothing else."""
        return is_collection(self.group_spec(handle))


def is_collection(spec: object) -> bool:
    """Whether a spec is that of a group which holds any number of objects and nothing else."""
    if not isinstance(spec, GroupSpec) or spec.datasets or spec.links:
        return False
    any_number = all(inner.name is None and inner.is_many() for inner in spec.groups)
    return any_number and (len(spec.groups) == 1 or not any(g.required for g in spec.groups))


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
