"""Find what the builders of a file lack because of its links, of which hdmf at most warns.

pynwb would go on to build a series without samples, or a table without a column.
"""

import posixpath
from collections.abc import Callable, Iterator

from h5py import h5g, h5o
from hdmf.build import DatasetBuilder, GroupBuilder, LinkBuilder

from fastnwb._hdf5.file_info import FileInfo
from fastnwb._hdf5.metadata.handles import ObjectID, high_level, links_of
from fastnwb._hdf5.metadata.links import Breakage, breakage_of, follow
from fastnwb._hdf5.scalars import is_stored_elsewhere, read_scalar
from fastnwb._opening.pruning import Node, stored_path, take_out


class BrokenLinkFinder:
    """Compares builders with the links that their groups have in the file.

    A link whose builder stands for the wrong object is removed on the way. ``is_read`` takes the
    path of a member in the first file, and says whether it belongs to what was chosen.
    """

    def __init__(self, root: GroupBuilder, file: FileInfo, is_read: Callable[[str], bool]) -> None:
        self._root, self._file, self._is_read = root, file, is_read
        # The ids of the builders of other files that lack nothing, and need nothing that does.
        self._sound: set[int] = set()

    def find(self, handle: h5g.GroupID) -> dict[str, Breakage]:
        """The broken links below the root, by path. A link to an incomplete object is one too."""
        broken: dict[str, Breakage] = {}
        pending: list[Node] = [self._root]
        for builder in pending:  # which grows
            for path, found in self._links(builder, handle):
                if not isinstance(found, Breakage) and found[0].source != self._root.source:
                    found = self._first_in_other_file(*found) or found
                if isinstance(found, Breakage):
                    broken[path] = found
            pending += _members(builder)
        return broken

    def _first_in_other_file(self, target: Node, handle: ObjectID) -> Breakage | None:
        """A broken link in an object of another file, or in anything that it needs."""
        pending, seen = [(target, handle)], set()
        while pending:
            builder, in_file = pending.pop()
            if id(builder) in seen or id(builder) in self._sound:
                continue
            seen.add(id(builder))
            for path, found in self._links(builder, in_file):
                if isinstance(found, Breakage):
                    return Breakage(f"it needs {path!r} in {builder.source!r}, and {found.cause}")
                pending.append(found)
            referred = [value for value in builder.attributes.values() if isinstance(value, Node)]
            pending += ((other, in_file) for other in (*_members(builder), *referred))
        self._sound |= seen
        return None

    def _links(
        self, builder: Node, in_file: ObjectID
    ) -> Iterator[tuple[str, Breakage | tuple[Node, ObjectID]]]:
        """The path of each link of a builder, with its target or with why it has none.

        ``in_file`` is any object of the same file. A scalar that is stored elsewhere counts as a
        link, since hdmf has read it already.
        """
        path = "/" if builder is self._root else stored_path(builder)
        is_own = builder.source == self._root.source
        if isinstance(builder, DatasetBuilder):
            scalar = None if builder.maxshape else h5o.open(in_file, path.encode())
            if scalar and (cause := _why_unreadable(scalar, self._file if is_own else None)):
                yield path, Breakage(cause)
            return
        group = h5o.open(in_file, path.encode())
        for raw_name, address in links_of(group) if isinstance(group, h5g.GroupID) else ():
            name = raw_name.decode(errors="replace")
            inner = posixpath.join(path, name)
            if address is not None or (is_own and not self._is_read(inner)):
                continue
            target, link = follow(group, raw_name), builder.links.get(name)
            if target is None:
                take_out(builder, name)
                yield inner, breakage_of(group, raw_name)
            elif link is not None and _stands_for(link, target):
                yield inner, (link.builder, target)
            elif link is not None or _is_displaced(builder, group, raw_name, target):
                take_out(builder, name)
                yield inner, Breakage("hdmf takes another object of the same name for its target")


def _members(builder: Node) -> list[Node]:
    if not isinstance(builder, GroupBuilder):
        return []
    members = (*builder.groups.values(), *builder.datasets.values())
    return [member for member in members if member.parent is builder]


def _stands_for(link: LinkBuilder, target: ObjectID) -> bool:
    """Whether hdmf has read the right object. It looks a link's path up in the target's file."""
    read = high_level(target).file.get(stored_path(link.builder))
    return read is not None and bool(read.id == target)


def _is_displaced(builder: GroupBuilder, group: h5g.GroupID, name: bytes, target: ObjectID) -> bool:
    """Whether hdmf has dropped a link, as it keeps only one of those whose targets share a name."""
    value = group.links.get_val(name)
    target_name = posixpath.basename(value if isinstance(value, bytes) else value[1]).decode()
    kept = [link for link in builder.links.values() if link.builder.name == target_name]
    return bool(kept) and not any(_stands_for(link, target) for link in kept)


def _why_unreadable(scalar: ObjectID, file: FileInfo | None) -> str | None:
    """Read a scalar that is stored in other files again, with the checks that hdmf lacks."""
    try:
        if is_stored_elsewhere(scalar):
            read_scalar(scalar, scalar.dtype, file or FileInfo(high_level(scalar).file))
    except OSError as error:
        return str(error)
    return None
