"""Copy and compare type maps. hdmf's own copy registers each type anew."""

from collections import OrderedDict
from copy import copy
from operator import is_
from typing import Any, TypeVar

from hdmf.build import ObjectMapper, TypeMap, classgenerator
from hdmf.spec import NamespaceCatalog
from hdmf.term_set import TypeConfigurator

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
