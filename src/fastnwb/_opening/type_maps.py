"""Load each schema once in a process, and give each opening of a file a type map of its own.

The first file with a schema is loaded by stock's own ``NWBHDF5IO``. `schema_of` keeps the type map
and the warnings that come of it, and each opening gets a clone and the same warnings.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy

import h5py
from hdmf.build import ObjectMapper, TypeMap
from hdmf.container import Container
from pynwb import NWBHDF5IO

from fastnwb._common.settings import settings
from fastnwb._opening.cached_schema import SchemaFile, schema_texts
from fastnwb._opening.cloning import clone, is_same, name_of_mappers, unshared_types
from fastnwb._opening.hdmf_private import registered_type_map
from fastnwb._patching.recorded_warnings import RecordedWarning, recording_warnings
from fastnwb._patching.technique import Calls, Technique, taking_turn

# A schema with an extension takes about a megabyte, and a collection of files has only a few.
MAX_SCHEMAS = 32


class ClassNamespaces:
    """The attribute ``namespace`` of each class of a type map, as it is now.

    Before release 5, hdmf sets it on the shared classes whenever it copies or loads a type map.
    Where fastnwb saves stock that work, `restore` has the same effect.
    """

    def __init__(self, type_map: TypeMap) -> None:
        self._names = {kind: vars(kind).get("namespace") for kind in _classes_of(type_map)}

    def restore(self) -> None:
        for kind, name in self._names.items():
            if vars(kind).get("namespace") != name:
                kind.namespace = name  # type: ignore[attr-defined]


def _classes_of(type_map: TypeMap) -> list[type[Container]]:
    # Older releases also list a placeholder for each class that is still to be generated.
    return [kind for kind in type_map.get_container_classes() if isinstance(kind, type)]


class Schema:
    """pynwb's registered types and a file's cached schema, loaded once for all files that have it.

    ``registered`` is a clone of pynwb's type map as it was then, to tell when this is outdated.
    ``warnings`` are those that loading gave, which each opening gives again.
    """

    def __init__(
        self, registered: TypeMap, loaded: TypeMap, warnings: list[RecordedWarning]
    ) -> None:
        self.registered = clone(registered)
        self.warnings = warnings
        self._type_map = loaded
        self._class_namespaces = ClassNamespaces(loaded)
        self._given_classes = set(_classes_of(loaded))
        # The classes that reads have generated, by namespace and type, and the mappers they made.
        self._generated: dict[tuple[str, str], type[Container]] = {}
        self._mappers: dict[type, ObjectMapper] = {}

    def new_type_map(self) -> TypeMap:
        self._class_namespaces.restore()
        return clone(self._type_map)

    @contextmanager
    def sharing_with(self, type_map: TypeMap) -> Iterator[None]:
        """Lend a type map the classes and mappers of earlier reads, and keep those that it adds.

        It is for one read. Nothing is shared if the user has registered anything in the type
        map, since its classes and mappers might depend on that.
        """
        if not is_same(self._type_map, type_map):
            yield
            return
        for (namespace, name), kind in self._generated.items():
            type_map.register_container_type(namespace, name, kind)
        state, mappers = vars(type_map), name_of_mappers()
        state[mappers] = BorrowedMappers(self._mappers)
        try:
            yield
        finally:
            state[mappers] = dict(state[mappers])
            new = (kind for kind in _classes_of(type_map) if kind not in self._given_classes)
            self._generated = {type_map.get_container_cls_dt(kind): kind for kind in new}


class BorrowedMappers(dict[type, ObjectMapper]):
    """A type map's dict of mappers, which clones a known mapper so that hdmf need not make one."""

    def __init__(self, known: dict[type, ObjectMapper]) -> None:
        self._known = known

    def get(self, kind: type) -> ObjectMapper | None:  # type: ignore[override]
        if kind not in self and kind in self._known:
            super().__setitem__(kind, clone(self._known[kind]))
        return super().get(kind)

    def __setitem__(self, kind: type, mapper: ObjectMapper) -> None:
        """Keep a new mapper as it is before any use, so that it holds nothing of a file."""
        super().__setitem__(kind, mapper)
        # An extension's own mapper may hold anything, and so is made anew each time.
        if type(mapper).__module__.partition(".")[0] in ("hdmf", "pynwb"):
            self._known[kind] = clone(mapper)


# By their texts, with the least recently used first. It is used within a turn.
_schemas: OrderedDict[Hashable, Schema] = OrderedDict()


def schema_of(file: h5py.File) -> Schema | None:
    """The loaded schema of a file, or None if pynwb has to load it itself."""
    registered = registered_type_map()
    # Term sets are in files of their own, which pynwb reads anew for each opening.
    if registered.type_config.config is not None:
        return None
    # HDF5 reports a cache image that it cannot load at the first access only, and from then on
    # gives outdated headers. So that access is not among those whose errors are dropped.
    h5py.h5o.open(file.id, b"/")
    try:
        texts = schema_texts(file, registered.namespace_catalog.namespaces)
    except (AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError):
        return None  # pynwb may not need the part that is odd, and otherwise says what is wrong
    with taking_turn() as has_turn:
        if not has_turn:
            return None
        schema = _schemas.pop(texts, None)
        if schema is None or not is_same(schema.registered, registered):
            schema = _load_as_stock(file, registered)
        _schemas[texts] = schema
        if len(_schemas) > MAX_SCHEMAS:
            _schemas.popitem(last=False)
    for warning in schema.warnings:
        warning.repeat()
    return schema


def _load_as_stock(file: h5py.File, registered: TypeMap) -> Schema:
    """Have stock load the schema of a file. If that fails, its warnings come before the error."""
    recorded: list[RecordedWarning] = []
    try:
        # Under enable() too, a subclass of File is left to stock.
        with (
            SchemaFile(file) as handle,
            recording_warnings() as recorded,
            NWBHDF5IO(file=handle, mode="r", load_namespaces=True) as io,
        ):
            return Schema(registered, io.manager.type_map, recorded)
    except Exception:
        for warning in recorded:
            warning.repeat()
        raise


@contextmanager
def _probe() -> Iterator[Calls]:
    """Copy a type map and get a mapper twice, and see what the results share."""
    blank, registered = TypeMap(), registered_type_map()
    container = Container(name="probe")

    def copy_type_map() -> object:
        copied = clone(blank) if TYPE_MAPS.is_on() else deepcopy(blank)
        kinds = {kind.__name__ for kind in unshared_types(copied, blank)}
        return sorted(kinds), sorted(vars(copied)), copied.type_config.config

    def get_mappers() -> object:
        schema, mappers = Schema(registered, registered, []), []
        for type_map in (clone(registered), clone(registered)):
            with schema.sharing_with(type_map) if TYPE_MAPS.is_on() else nullcontext():
                mappers.append(type_map.get_map(container))
        kinds = [kind.__name__ for kind in unshared_types(*mappers)]
        return kinds, sorted(vars(mappers[1])), type_map.get_container_cls_dt(Container)

    yield {"a copy of a TypeMap": copy_type_map, "the mappers of two TypeMaps": get_mappers}


TYPE_MAPS = Technique("shared schemas", "Opening files is slower now", _probe, name_of_mappers)


def may_share_schemas() -> bool:
    return settings.fast_open and TYPE_MAPS.is_on()
