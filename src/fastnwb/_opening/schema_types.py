"""Look up the type of an object in a schema, by the attributes of the object or of its builder."""

from typing import Any

from hdmf.spec import DatasetSpec, GroupSpec, NamespaceCatalog

from fastnwb._storage.hdf5.stored_objects import Attributes, text_of


def member_spec(spec: Any, name: str) -> Any:
    """The spec of the group, dataset or link to which a spec gives this name, or None."""
    inner = (getattr(spec, members, ()) for members in ("groups", "datasets", "links"))
    return next((s for specs in inner for s in specs if s.name == name), None)


class SchemaTypes:
    """The types of one schema. An object whose type it lacks counts as one without a type."""

    def __init__(self, catalog: NamespaceCatalog) -> None:
        self._catalog = catalog
        # The name of the attribute that holds the type, which NWB and hdmf call differently.
        self.type_key: str = catalog.group_spec_cls.type_key()
        self._specs: dict[tuple[str | None, str | None], GroupSpec | DatasetSpec | None] = {}

    def names(self, attributes: Attributes) -> tuple[str | None, str | None]:
        """The namespace and the type that an object claims."""
        return text_of(attributes, "namespace"), text_of(attributes, self.type_key)

    def spec(self, attributes: Attributes) -> GroupSpec | DatasetSpec | None:
        names = namespace, name = self.names(attributes)
        if names not in self._specs:
            is_known = name is not None and namespace in self._catalog.namespaces
            types = self._catalog.get_namespace(namespace).catalog if is_known else None
            self._specs[names] = types and types.get_spec(name)
        return self._specs[names]

    def spec_of_root(self, attributes: Attributes) -> GroupSpec | DatasetSpec | None:
        """The spec of a file. One of an unknown type has at least the fields of an NWBFile."""
        return self.spec(attributes) or self.spec({"namespace": "core", self.type_key: "NWBFile"})

    def hierarchy(self, attributes: Attributes) -> tuple[str, ...]:
        """The name of an object's type and those of its ancestors."""
        return self._catalog.get_hierarchy(*self.names(attributes)) if self.spec(attributes) else ()

    def is_table(self, attributes: Attributes) -> bool:
        return "DynamicTable" in self.hierarchy(attributes)

    def is_collection(self, attributes: Attributes) -> bool:
        """Whether an object's type holds any number of objects and nothing else."""
        spec = self.spec(attributes)
        if not isinstance(spec, GroupSpec) or spec.datasets or spec.links:
            return False
        any_number = all(inner.name is None and inner.is_many() for inner in spec.groups)
        return any_number and (len(spec.groups) == 1 or not any(g.required for g in spec.groups))
