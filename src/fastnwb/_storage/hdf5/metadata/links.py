"""Follow soft and external links, and say why one cannot be followed.

HDF5 does not always fail where the other file is out of reach. Through a Python file object, and so
by URL, it opens that same object again, whatever file the link names. Where a link's file is
missing, it tries other folders, and may come upon the linking file. Both count as broken here.
"""

import os
from typing import NamedTuple

import h5py
from h5py import h5f, h5g, h5i, h5l, h5o

from fastnwb._common.urls import redact
from fastnwb._storage.hdf5.metadata.handles import ObjectID

# HDF5's own limit on the links in one path, which ends a cycle.
MAX_LINKS_IN_PATH = 16


class BrokenLinkError(OSError):
    """What is asked for lies behind a link that cannot be followed."""


class Breakage(NamedTuple):
    """Why a link cannot be followed. A dangling one is a soft link to a path that is not there."""

    cause: str
    is_dangling: bool = False


def follow(group: h5g.GroupID, name: bytes) -> ObjectID | None:
    """Open a member of a group. Returns None for a broken link, a damaged object or no member."""
    try:
        target = h5o.open(group, name)
    except (KeyError, RuntimeError) as error:  # the second is for a cycle of links
        # A read that failed says nothing about the link, unless it was the opening of its file.
        if "errno = " in str(error) and group.links.get_info(name).type == h5l.TYPE_HARD:
            raise
        return None
    if target.fileno != group.fileno:
        return target if _is_own_file(target) else None
    is_external = group.links.get_info(name).type == h5l.TYPE_EXTERNAL
    return None if is_external and not _names_own_file(group, name) else target


def _is_own_file(target: ObjectID) -> bool:
    """Whether HDF5 has opened the file that a link names, and not the linking one's bytes again."""
    file = h5py.File(h5i.get_file_id(target))
    return file.driver != "fileobj" and (file.driver != "core" or os.path.isfile(file.filename))


def _names_own_file(group: h5g.GroupID, name: bytes) -> bool:
    """Whether an external link has the name of the file that it is in."""
    own = h5f.get_name(group)
    return os.path.exists(os.path.join(os.path.dirname(own), group.links.get_val(name)[0]))


def breakage_of(group: h5g.GroupID, name: bytes) -> Breakage:
    """Explain a member for which `follow` gives None, with what to do about it."""
    external = _broken_external_link(group, name, MAX_LINKS_IN_PATH)
    if external is None:
        if group.links.get_info(name).type != h5l.TYPE_SOFT:
            return Breakage("it is damaged, and HDF5 cannot open it")
        path = os.fsdecode(group.links.get_val(name))
        return Breakage(f"it links to {path!r}, where the file has nothing", is_dangling=True)
    file, path = map(os.fsdecode, external)
    link = f"it links to {path!r} in {redact(file)!r}"
    if h5py.File(h5i.get_file_id(group)).driver == "fileobj":
        return Breakage(
            f"{link}, which HDF5 cannot reach from a URL or a file object; "
            "put both files on a disk, and open this one by its path"
        )
    return Breakage(f"{link}, which is missing, locked or lacks that; put the right file there")


def _broken_external_link(
    start: h5g.GroupID, path: bytes, links_left: int
) -> tuple[bytes, bytes] | None:
    """The file and the path in the external link at which a path ends, if it ends at one."""
    here = h5g.open(start, b"/") if path.startswith(b"/") else start
    for name in (name for name in path.split(b"/") if name not in (b"", b".")):
        if not (isinstance(here, h5g.GroupID) and here.links.exists(name)):
            break
        target, kind = follow(here, name), here.links.get_info(name).type
        if target is None and kind == h5l.TYPE_EXTERNAL:
            return here.links.get_val(name)
        if target is None and kind == h5l.TYPE_SOFT and links_left:
            return _broken_external_link(here, here.links.get_val(name), links_left - 1)
        here = target
    return None
