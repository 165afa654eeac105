"""Load each schema once a process, and give each opening a type map of its own.

Copy and compare type maps. hdmf's own copy registers each type anew.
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


class Schema:
    """A type map with the registered types and some extensions, and what loading them warned of."""

    def __init__(self, registered: TypeMap, extensions: dict[str, CachedNamespace]) -> None:
        self.registered = clone(registered)
        self._type_map: TypeMap = pynwb.get_type_map()
        self._classes: dict[str, object] = {}
        self._mappers: dict[type, ObjectMapper] = {}
        self.warnings: list[warnings.WarningMessage] = []
        try:
            if extensions:
                with _recording(self.warnings):
                    self._type_map.load_namespaces(NAMESPACE, reader=extensions)
        except Exception:
            _repeat(self.warnings)
            raise

    def new_type_map(self) -> TypeMap:
        return clone(self._type_map)

    @contextmanager
    def sharing_with(self, type_map: TypeMap) -> Iterator[None]:
        """For one read: lend it the classes and mappers of earlier ones, and keep those it adds.

        Not if the user has registered anything in the type map, which they might depend on.
        """
        if not is_same(self._type_map, type_map):
            yield
            return
        state, mappers = vars(type_map), BorrowedMappers(self._mappers)
        state.update(clone(self._classes), **{MAPPERS: mappers})
        try:
            yield
        finally:
            state[MAPPERS] = dict(mappers)
        self._classes = clone({name: state[name] for name in CLASS_TABLES})
        for kind, mapper in mappers.items():
            # An extension's own mapper may hold anything, and so is made anew each time.
            is_stock = type(mapper).__module__.partition(".")[0] in ("hdmf", "pynwb")
            if is_stock and kind not in self._mappers:
                self._mappers[kind] = clone_mapper(mapper)


class BorrowedMappers(dict[type, ObjectMapper]):
    """A type map's mappers, which gets a copy of a known one in place of making another."""

    def __init__(self, known: dict[type, ObjectMapper]) -> None:
        self._known = known

    def get(self, kind: type) -> ObjectMapper | None:  # type: ignore[override]
        if kind not in self and kind in self._known:
            self[kind] = clone_mapper(self._known[kind])
        return super().get(kind)


_schemas: OrderedDict[Hashable, Schema] = OrderedDict()
_lock = ProcessLock()


def schema_of(file: h5py.File) -> Schema | None:
    """What pynwb would make of its registered types and the file's schema. None leaves it to it."""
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
    _repeat(schema.warnings)
    # Of the others, hdmf only warns if their versions are not the registered ones.
    others = {name: namespace for name, namespace in cached.items() if name not in new}
    copy(catalog).load_namespaces(NAMESPACE, resolve=False, reader=others)
    return schema


@contextmanager
def _recording(caught: list[warnings.WarningMessage]) -> Iterator[None]:
    """Hold back the warnings of this thread."""
    thread, show = threading.get_ident(), warnings.showwarning

    def keep_ours(*details: Any) -> None:
        if threading.get_ident() == thread:
            caught.append(warnings.WarningMessage(*details))
        else:
            show(*details)

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = keep_ours  # type: ignore[assignment]
        yield


def _repeat(caught: list[warnings.WarningMessage]) -> None:
    """As from the same line, so that the user's filters treat them as they would."""
    for warning in caught:
        names = vars(inspect.getmodule(None, warning.filename) or warnings)
        warnings.warn_explicit(
            str(warning.message),
            warning.category,
            warning.filename,
            warning.lineno,
            names["__name__"],
            names.setdefault("__warningregistry__", {}),
        )


# What a type map has to itself. It shares specifications and classes with every other.
CONTAINERS = frozenset([dict, OrderedDict, list])
# Old releases lack this one, and their type maps are never cloned.
GENERATORS = getattr(classgenerator, "ClassGeneratorManager", TypeMap)
OWNED = CONTAINERS | {TypeMap, NamespaceCatalog, GENERATORS, TypeConfigurator}

T = TypeVar("T")


def clone(value: T) -> T:
    kind: Any = type(value)
    copied: Any = kind.copy(value) if kind in CONTAINERS else object.__new__(kind)
    if kind not in CONTAINERS:
        vars(copied).update(clone(vars(value)))
    elif kind is not list and not OWNED.isdisjoint(map(type, copied.values())):
        copied.update({key: clone(item) for key, item in copied.items() if type(item) in OWNED})
    return copied


def clone_mapper(mapper: ObjectMapper) -> ObjectMapper:
    other = copy(mapper)
    vars(other).update(clone(vars(mapper)))
    return other


def is_same(cloned: Any, value: Any) -> bool:
    """Whether nothing has changed in either since one was cloned from the other."""
    kind = type(value)
    if kind not in OWNED or type(cloned) is not kind:
        return cloned is value
    if kind not in CONTAINERS:
        return is_same(vars(cloned), vars(value))
    if len(cloned) != len(value) or not all(map(is_, cloned, value)):
        return False
    if kind is list or all(map(is_, cloned.values(), value.values())):
        return True
    return all(map(is_same, cloned.values(), value.values()))
