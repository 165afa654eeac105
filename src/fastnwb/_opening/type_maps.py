"""Load each schema once in a process, and give each opening of a file a type map of its own.

`schema_of` finds or loads the `Schema` of a file, and an opening gets a clone of its type map.
The clones are made here, since hdmf's own copy of a type map registers each type anew.
"""

import inspect
import threading
import warnings
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from copy import copy
from operator import is_
from typing import Any, TypeVar

import h5py
import pynwb
from hdmf.build import ObjectMapper, TypeMap, classgenerator
from hdmf.spec import NamespaceCatalog
from hdmf.term_set import TypeConfigurator

from fastnwb._locks import ProcessLock
from fastnwb._opening.cached_schema import NAMESPACE, CachedNamespace, cached_namespaces
from fastnwb._opening.hdmf_private import CLASS_TABLES, MAPPERS

# A schema with an extension takes about a megabyte, and a collection of files has only a few.
MAX_SCHEMAS = 32

CONTAINER_TYPES = frozenset([dict, OrderedDict, list])
# Old releases lack this class, and their type maps are never cloned.
_ClassGenerators = getattr(classgenerator, "ClassGeneratorManager", TypeMap)
# What a type map has to itself. It shares all else, such as specs and classes, with its clones.
OWNED_TYPES = CONTAINER_TYPES | {TypeMap, NamespaceCatalog, _ClassGenerators, TypeConfigurator}

T = TypeVar("T")


class Schema:
    """pynwb's registered types and a file's extensions, loaded once for all files that have them.

    ``registered`` is a clone of pynwb's type map as it was then, to tell when this is outdated.
    ``warnings`` are those that loading gave, which each opening gives again.
    """

    def __init__(self, registered: TypeMap, extensions: dict[str, CachedNamespace]) -> None:
        self.registered = clone(registered)
        self._type_map: TypeMap = pynwb.get_type_map()
        # The classes that reads have generated, and the mappers that they have made.
        self._classes: dict[str, object] = {}
        self._mappers: dict[type, ObjectMapper] = {}
        self.warnings: list[warnings.WarningMessage] = []
        try:
            if extensions:
                with _recording_warnings(self.warnings):
                    self._type_map.load_namespaces(NAMESPACE, reader=extensions)
        except Exception:
            _repeat_warnings(self.warnings)
            raise

    def new_type_map(self) -> TypeMap:
        return clone(self._type_map)

    @contextmanager
    def sharing_with(self, type_map: TypeMap) -> Iterator[None]:
        """Lend a type map the classes and mappers of earlier reads, and keep those that it adds.

        The block is one read. Nothing is shared if the user has registered anything in the type
        map, since its classes and mappers might depend on that.
        """
        if not is_same(self._type_map, type_map):
            yield
            return
        state = vars(type_map)
        state.update(clone(self._classes))
        mappers = state[MAPPERS] = BorrowedMappers(self._mappers)
        try:
            yield
        finally:
            state[MAPPERS] = dict(mappers)
        self._classes = clone({name: state[name] for name in CLASS_TABLES})
        for kind, mapper in mappers.items():
            # An extension's own mapper may hold anything, and so is made anew each time.
            is_stock = type(mapper).__module__.partition(".")[0] in ("hdmf", "pynwb")
            if is_stock and kind not in self._mappers:
                self._mappers[kind] = clone(mapper)


class BorrowedMappers(dict[type, ObjectMapper]):
    """A type map's dict of mappers, which clones a known mapper so that hdmf need not make one."""

    def __init__(self, known: dict[type, ObjectMapper]) -> None:
        self._known = known

    def get(self, kind: type) -> ObjectMapper | None:  # type: ignore[override]
        if kind not in self and kind in self._known:
            self[kind] = clone(self._known[kind])
        return super().get(kind)


# By the texts of their extensions, with the least recently used first.
_schemas: OrderedDict[Hashable, Schema] = OrderedDict()
_lock = ProcessLock()


def schema_of(file: h5py.File) -> Schema | None:
    """The loaded schema of a file, or None if pynwb has to load it itself."""
    registered = pynwb.get_type_map(copy=False)
    catalog = registered.namespace_catalog
    # Term sets are in files of their own, which pynwb reads anew for each opening.
    if registered.type_config.paths:
        return None
    # HDF5 reports a cache image that it cannot load at the first access only, and from then on
    # gives outdated headers. So that access is not among those whose errors are dropped.
    h5py.h5o.open(file.id, b"/")
    try:
        cached = cached_namespaces(file, catalog.namespaces)
    except (AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError):
        return None  # pynwb may not need the part that is odd, and otherwise says what is wrong
    new = {name: namespace for name, namespace in cached.items() if namespace.is_new}
    key = tuple((namespace.source, *namespace.texts.items()) for namespace in new.values())
    with _lock():
        schema = _schemas.pop(key, None)
        if schema is None or not is_same(schema.registered, registered):
            schema = Schema(registered, new)
        _schemas[key] = schema
        if len(_schemas) > MAX_SCHEMAS:
            _schemas.popitem(last=False)
    _repeat_warnings(schema.warnings)
    # Of the others, hdmf only warns if their versions are not the registered ones.
    others = {name: namespace for name, namespace in cached.items() if name not in new}
    copy(catalog).load_namespaces(NAMESPACE, resolve=False, reader=others)
    return schema


@contextmanager
def _recording_warnings(caught: list[warnings.WarningMessage]) -> Iterator[None]:
    """Append the warnings of this thread to a list, in place of showing them."""
    thread = threading.get_ident()
    show = warnings.showwarning

    def keep_ours(*details: Any) -> None:
        if threading.get_ident() == thread:
            caught.append(warnings.WarningMessage(*details))
        else:
            show(*details)

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = keep_ours  # type: ignore[assignment]
        yield


def _repeat_warnings(caught: list[warnings.WarningMessage]) -> None:
    """Warn again as from the same lines, so that the user's filters treat them as in stock."""
    for warning in caught:
        module = inspect.getmodule(None, warning.filename)
        module_globals = vars(warnings if module is None else module)
        warnings.warn_explicit(
            str(warning.message),
            warning.category,
            warning.filename,
            warning.lineno,
            module_globals["__name__"],
            module_globals.setdefault("__warningregistry__", {}),
        )


def clone(value: T) -> T:
    """Copy an object, and in turn those of its attributes or values that are of `OWNED_TYPES`."""
    kind: Any = type(value)
    if kind not in CONTAINER_TYPES:
        copied = object.__new__(kind)
        vars(copied).update(clone(vars(value)))
        return copied
    copied = kind.copy(value)
    if kind is not list and not OWNED_TYPES.isdisjoint(map(type, copied.values())):
        copied.update({k: clone(item) for k, item in copied.items() if type(item) in OWNED_TYPES})
    return copied


def is_same(cloned: Any, value: Any) -> bool:
    """Whether nothing has changed in either object since one was cloned from the other."""
    kind = type(value)
    if kind not in OWNED_TYPES or type(cloned) is not kind:
        return cloned is value
    if kind not in CONTAINER_TYPES:
        return is_same(vars(cloned), vars(value))
    if len(cloned) != len(value) or not all(map(is_, cloned, value)):
        return False
    if kind is list or all(map(is_, cloned.values(), value.values())):
        return True
    return all(map(is_same, cloned.values(), value.values()))
