"""Copy a type map or a mapper attribute by attribute, as hdmf's own copy registers each type anew.

No private name of hdmf is written down here. They are learnt by watching a type map.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from copy import deepcopy
from functools import cache
from operator import is_
from typing import Any, TypeVar

from hdmf.build import TypeMap
from hdmf.container import Container

from fastnwb._opening.hdmf_private import registered_type_map
from fastnwb._patching.technique import CheckFailed

DICT_TYPES = frozenset([dict, OrderedDict, defaultdict])
COLLECTION_TYPES = DICT_TYPES | {list, set, deque}
IMMUTABLE_TYPES = frozenset([type(None), bool, int, float, str, bytes, tuple, frozenset])

T = TypeVar("T")


def unshared_types(one: object, other: object) -> Iterator[type]:
    """The types of all that two objects of a kind each have to themselves, their own included."""
    if one is not other and type(one) not in IMMUTABLE_TYPES:
        yield type(one)
        for name, value in getattr(one, "__dict__", {}).items():
            yield from unshared_types(value, getattr(other, name))


@cache
def owned_types() -> frozenset[type]:
    """What a type map has to itself. It shares all else, such as specs and classes, with copies."""
    blank = TypeMap()
    return frozenset(unshared_types(blank, deepcopy(blank))) | COLLECTION_TYPES


@cache
def name_of_mappers() -> str:
    """The attribute of a type map that holds the mappers which it has made, by container class."""
    type_map = clone(registered_type_map())
    mapper = type_map.get_map(Container(name="any"))
    for name, value in vars(type_map).items():
        if type(value) is dict and value.get(Container) is mapper:
            return name
    raise CheckFailed("a TypeMap keeps no dict of its mappers")


def clone(value: T) -> T:
    """Copy an object, and in turn those of its attributes or values that are of `owned_types`."""
    kind: Any = type(value)
    if kind not in COLLECTION_TYPES:
        copied = object.__new__(kind)
        vars(copied).update(clone(vars(value)))
        return copied
    copied, owned = kind.copy(value), owned_types()
    if kind in DICT_TYPES and not owned.isdisjoint(map(type, copied.values())):
        copied.update({key: clone(item) for key, item in copied.items() if type(item) in owned})
    return copied


def is_same(cloned: Any, value: Any) -> bool:
    """Whether nothing has changed in either object since one was cloned from the other."""
    kind = type(value)
    if kind not in owned_types() or type(cloned) is not kind:
        return cloned is value
    if kind not in COLLECTION_TYPES:
        return is_same(vars(cloned), vars(value))
    if kind is set:
        return cloned == value
    if len(cloned) != len(value) or not all(map(is_, cloned, value)):
        return False
    if kind not in DICT_TYPES or all(map(is_, cloned.values(), value.values())):
        return True
    return all(map(is_same, cloned.values(), value.values()))
