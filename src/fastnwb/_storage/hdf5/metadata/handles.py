"""Find the links, addresses and paths of objects, through h5py's low-level handles."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import h5py
import h5py.h5i as h5i
import h5py.h5l as h5l
import h5py.h5o as h5o
from h5py import h5d, h5g, h5p, h5t

ObjectID: TypeAlias = h5g.GroupID | h5d.DatasetID | h5t.TypeID


class Link(NamedTuple):
    """A member of a group. Only a hard link has the address of its object."""

    name: bytes
    address: int | None
    # One of h5l's TYPE_HARD, TYPE_SOFT and TYPE_EXTERNAL.
    type: int


def _link(name: bytes, info: h5l.LinkInfo) -> Link:
    kind = info.type
    return Link(name, info.u if kind == h5l.TYPE_HARD else None, kind)


@contextmanager
def passing_on_interrupts() -> Iterator[None]:
    """Have Ctrl-C stay a KeyboardInterrupt if it comes while HDF5 calls back into Python.

    h5py's iterations over links and attributes then return with the exception still set, which
    Python reports as the cause of a SystemError.
    """
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if cause is None:
            raise
        raise cause from None


def links_of(group: h5g.GroupID, among: Iterable[bytes] | None = None) -> list[Link]:
    """List the links of a group in h5py's order, which takes h5py itself quadratic time.

    That is the order of creation if the group tracks it, and else that of the names. With
    ``among``, only the links of those names are looked at.
    """
    found: list[tuple[int, Link]] = []
    has_order = False

    def note(name: bytes, info: h5l.LinkInfo) -> None:
        nonlocal has_order
        has_order = info.corder_valid
        found.append((info.corder, _link(name, info)))

    if among is None:
        with passing_on_interrupts():
            group.links.iterate(note, info=True)
    for name in filter(group.links.exists, sorted(among or ())):
        note(name, group.links.get_info(name))
    if has_order and group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED:
        found.sort()
    return [link for _, link in found]


def links_below(group: h5g.GroupID, path: bytes = b".", around_damage: bool = True) -> list[Link]:
    """List all the links below the group at a path, each named by its path from there.

    HDF5 goes depth first, in the order of the names. It follows only hard links, and enters each
    group once, so a cycle does no harm. A damaged object is an error without ``around_damage``.
    """
    found: list[Link] = []

    def note(name: bytes, info: h5l.LinkInfo) -> None:
        found.append(_link(name, info))

    try:
        with passing_on_interrupts():
            group.links.visit(note, info=True, obj_name=path)
    except RuntimeError as error:
        if not around_damage or "errno = " in str(error):  # the second is a read that failed
            raise
        return list(_links_around_damage(h5g.open(group, path), b"", set()))
    return found


def _links_around_damage(group: h5g.GroupID, prefix: bytes, seen: set[int]) -> Iterator[Link]:
    """`links_below`, where HDF5 gives up. A link to a damaged object has no address."""
    seen.add(address_of(group))
    for name, address, kind in sorted(links_of(group)):
        try:
            member = None if address is None else h5o.open(group, name)
        except (KeyError, RuntimeError):
            member = address = None
        yield Link(prefix + name, address, kind)
        if isinstance(member, h5g.GroupID) and address not in seen:
            yield from _links_around_damage(member, prefix + name + b"/", seen)


def high_level(handle: ObjectID) -> h5py.HLObject:
    if isinstance(handle, h5d.DatasetID):
        return h5py.Dataset(handle)
    return h5py.Group(handle) if isinstance(handle, h5g.GroupID) else h5py.Datatype(handle)


def address_of(handle: ObjectID) -> int:
    """The address of an object's header, which identifies the object within its file."""
    # h5o.get_info would also go through a dataset's whole chunk index, for its size.
    low, high = h5g.get_objinfo(handle).objno
    return int(low | high << 32)


class ObjectPaths:
    """Finds the paths of objects by their addresses, as is needed to follow references.

    HDF5 would search the whole file anew for each. This searches it at most once, and tries the
    group ``likely`` first. ``before_search`` is called before the whole file is searched.
    ``known`` has the paths that have been found so far, and callers may add to it.
    """

    def __init__(self, root: h5g.GroupID, likely: bytes, before_search: Callable[[], None]) -> None:
        self._root, self._before_search = root, before_search
        self._unsearched = [b"/", likely] if likely in root else [b"/"]
        self.known: dict[int, bytes] = {}
        # Stock fails if its search meets a damaged object. A part need not.
        self.around_damage = False

    def at(self, address: int) -> bytes | None:
        """A path to the object at an address, or None if there is no such object."""
        while address not in self.known and self._unsearched:
            self._search(self._unsearched.pop())
        return self.known.get(address)

    def _search(self, group: bytes) -> None:
        if group == b"/":
            self._before_search()
        if group == b"/" or self._root.links.get_info(group).type == h5l.TYPE_HARD:
            for name, address, _ in links_below(self._root, group, self.around_damage):
                if address is not None:
                    self.known.setdefault(address, b"%s/%s" % (group.rstrip(b"/"), name))

    def of(self, handle: ObjectID) -> bytes:
        """The path that HDF5 gives for an object. If there are several, HDF5 has to choose."""
        path = self.at(address_of(handle)) if h5g.get_objinfo(handle).nlink == 1 else None
        return h5i.get_name(handle) if path is None else path
