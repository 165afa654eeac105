"""Find what the builders of a file lack because of its links, of which hdmf at most warns.

pynwb would go on to build a series without samples, or a table without a column.
"""

import os
import posixpath
from collections.abc import Callable, Iterator

from h5py import h5g, h5o
from hdmf.build import DatasetBuilder, GroupBuilder, LinkBuilder

from fastnwb._opening.builder_trees import Node, stored_path, take_out, walk_builders
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.metadata.handles import ObjectID, high_level, links_of
from fastnwb._storage.hdf5.metadata.links import Breakage, breakage_of, follow
from fastnwb._storage.hdf5.other_files import is_stored_elsewhere, read_scalar
from fastnwb._storage.hdf5.stored_objects import as_text


class BrokenLinkFinder:
    """Compares builders with the links that their groups have in the file.

    A link whose builder stands for the wrong object is removed on the way. ``is_read`` takes the
    path of a member in the first file, and says whether it belongs to what was chosen. With
    ``for_saving``, a link that hdmf has dropped for another is sound, as it is saved all the same.
    """

    def __init__(
        self, root: GroupBuilder, file: FileInfo, is_read: Callable[[str], bool], for_saving: bool
    ) -> None:
        self._root, self._file, self._is_read, self._for_saving = root, file, is_read, for_saving
        # The ids of the builders of other files that lack nothing, and need nothing that does.
        self._sound: set[int] = set()
        # Any open object of each file that has been reached, by the ``source`` of its builders.
        self._handles: dict[str, ObjectID] = {}

    def find(self, handle: h5g.GroupID) -> dict[str, Breakage]:
        """The broken links below the root, by path. A link to an incomplete object is one too."""
        self._handles[self._root.source] = handle
        broken: dict[str, Breakage] = {}
        for builder in walk_builders(self._root):
            for path, found in self._links(builder) if builder.source == self._root.source else ():
                breakage = found if isinstance(found, Breakage) else self._first_behind(found)
                if breakage is not None:
                    broken[path] = breakage
        return broken

    def _first_behind(self, target: Node) -> Breakage | None:
        """A broken link in an object of another file, or in anything that it needs."""
        if target.source == self._root.source:
            return None
        for builder in walk_builders(target, self._sound):
            for path, found in self._links(builder):
                if isinstance(found, Breakage):
                    self._sound.clear()  # since those on the way here are not
                    return Breakage(f"it needs {path!r} in {builder.source!r}, and {found.cause}")
        return None

    def _links(self, builder: Node) -> Iterator[tuple[str, Breakage | Node]]:
        """The path of each link of a builder, with its target or with why it has none.

        A damaged member counts as a broken link. So does a scalar whose value is in a missing file.
        """
        in_file = self._handles[builder.source]
        path = "/" if builder is self._root else stored_path(builder)
        is_own = builder.source == self._root.source
        if isinstance(builder, DatasetBuilder):
            scalar = None if builder.maxshape else h5o.open(in_file, path.encode())
            if scalar and (cause := _why_unreadable(scalar, self._file if is_own else None)):
                yield path, Breakage(cause)
            return
        group = h5o.open(in_file, path.encode())
        assert isinstance(builder, GroupBuilder)
        for raw_name, address, _ in links_of(group) if isinstance(group, h5g.GroupID) else ():
            name = as_text(raw_name)
            inner = posixpath.join(path, name)
            is_built = name in builder.groups or name in builder.datasets
            if is_built or (is_own and not self._is_read(inner)):
                continue
            target, link = follow(group, raw_name), builder.links.get(name)
            if target is None:
                take_out(builder, name)
                yield inner, breakage_of(group, raw_name)
            elif address is not None:  # the cached schema, or a further name of an object
                continue
            elif link is not None and _stands_for(link, target):
                self._handles.setdefault(link.builder.source, target)
                yield inner, link.builder
            elif link is None and self._for_saving:
                continue
            elif link is not None or _is_displaced(builder, group, raw_name, target):
                take_out(builder, name)
                yield inner, Breakage("hdmf takes another object of the same name for its target")


def _stands_for(link: LinkBuilder, target: ObjectID) -> bool:
    """Whether hdmf has read the right object. It looks a link's path up in the target's file."""
    read = high_level(target).file.get(stored_path(link.builder))
    return read is not None and bool(read.id == target)


def _is_displaced(builder: GroupBuilder, group: h5g.GroupID, name: bytes, target: ObjectID) -> bool:
    """Whether hdmf has dropped a link, as it keeps only one of those whose targets share a name."""
    value = group.links.get_val(name)
    target_name = posixpath.basename(value if isinstance(value, bytes) else value[1]).decode()
    kept = [link for link in builder.links.values() if link.builder.name == target_name]
    standing = [link for link in kept if _stands_for(link, target)]
    if not isinstance(value, bytes):  # another file may have an object at the same path
        location = os.path.realpath(high_level(target).file.filename)
        standing = [link for link in standing if os.path.realpath(link.builder.source) == location]
    return bool(kept) and not standing


def _why_unreadable(scalar: ObjectID, file: FileInfo | None) -> str | None:
    """Read a scalar that is stored in other files again, with the checks that hdmf lacks."""
    try:
        if is_stored_elsewhere(scalar):
            read_scalar(scalar, scalar.dtype, file or FileInfo(high_level(scalar).file))
    except OSError as error:
        return str(error)
    return None
