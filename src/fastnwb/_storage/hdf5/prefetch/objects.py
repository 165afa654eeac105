"""Prefetch the metadata of groups and datasets, and the small values that opening a file reads."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from fastnwb._common.settings import settings
from fastnwb._storage.hdf5.file_info import RemoteSource
from fastnwb._storage.hdf5.metadata import indexes, parsing
from fastnwb._storage.hdf5.metadata.decoding import STRING
from fastnwb._storage.hdf5.prefetch.walk import Walk, find_chunks

# A list of this few strings is a field, such as the experimenters, which opening reads whole.
FEW_STRINGS = 4
# hdmf checks the ids and regions of a table as it opens. Longer ones are a request or two.
CHECKED_COLUMN_BYTES = 256 * 2**10
# No NWB file is nested half as deep. It ends a cycle of soft links.
MAX_ROUTE_NAMES = 32

# The names that are still to be followed from an object. For the pattern "units/*", the route is
# (b"units", ANY) at the root, (ANY,) at /units, and () at each of its columns.
Route: TypeAlias = tuple[bytes, ...]
# In a route, these stand for any one name, and for all that lies below.
ANY, ALL = b"*", b"**"
# Classes of datatypes, and the bits that hold the class in the first byte of a datatype message.
FIXED_POINT, REFERENCE, VARIABLE_LENGTH, CLASS_BITS = 0, 7, 9, 0x0F


def prefetch_objects(
    source: RemoteSource,
    patterns: Iterable[str],
    likely: Sequence[str] = (),
    follow_references: bool = True,
) -> None:
    """Prefetch the metadata of the objects whose paths match ``patterns``.

    In a pattern, "*" is any name, and a last "**" is all that lies below. Soft links are followed.
    With ``follow_references``, an object that an attribute refers to is fetched with all below it.
    Objects that match ``likely`` are fetched only as far as that costs no round trip.
    """
    # The superblock follows the user block, which has 0 or 512 bytes, or a higher power of two.
    bases = (base for base in (0, *(2**n for n in range(9, 24))) if base < source.size)
    base = next((base for base in bases if source.read_bytes(base, 8) == indexes.SIGNATURE), None)
    if base is None:
        return
    walk, speculative_walk = Walk(source, base), Walk(source, base)
    walk.add(_ObjectTasks(walk, follow_references).start, list(patterns))
    speculative_walk.add(_ObjectTasks(speculative_walk, follow_references).start, likely)
    if likely:  # the schema is written last, and other metadata just before
        tail_bytes = min(settings.costs.read_ahead_bytes, source.size - base)
        speculative_walk.add(speculative_walk.read, source.size - base - tail_bytes, tail_bytes)
    walk.run(speculative_walk)


def prefetch_all(source: RemoteSource | None) -> None:
    """Prefetch all the metadata of a file, if it is behind a URL."""
    if source is not None:
        prefetch_objects(source, ["**"])


def _route(path: bytes) -> Route:
    return tuple(name for name in path.split(b"/") if name not in (b"", b"."))


class _ObjectTasks:
    """The tasks of a `Walk` through the objects of a file.

    A group stores its links in one of three forms, each of which ends in `_follow`:

        compact        link messages in its object header
        dense          a fractal heap, indexed by version 2 B-trees
        symbol table   a version 1 B-tree of symbol table nodes, with the names in a local heap

    Attributes are compact or dense in the same way. ``group`` is always the address of the
    group's object header, from which a relative soft link starts.
    """

    def __init__(self, walk: Walk, follows_references: bool) -> None:
        self._walk, self._read = walk, walk.read
        self._follows_references = follows_references
        self._local_heaps: dict[int, bytes] = {}

    def start(self, patterns: Sequence[str]) -> None:
        """The first task, which must run before any other."""
        self._root = indexes.root_address(self._read)
        routes = [_route(pattern.encode()) for pattern in patterns]
        self._visits_all = (ALL,) in routes
        for route in routes:
            self._walk.add_once(self._visit, self._root, route, False)

    def _visit(self, address: int, route: Route, is_named_id: bool) -> None:
        """Read an object header, and add tasks for what its messages point to."""
        messages = parsing.messages_of(self._read, address)
        has_reference = False
        for kind, message in messages:
            if kind == parsing.ATTRIBUTE:
                has_reference |= self._visit_attribute(message) == REFERENCE
            elif kind == parsing.ATTRIBUTE_INFO:
                self._visit_dense(*indexes.dense_storage(message, 2), address, None)
            elif kind == parsing.SYMBOL_TABLE and route:
                tree, heap = indexes.uint(message, 0, 8), indexes.uint(message, 8, 8)
                self._walk.add_once(self._local_heap, heap)
                self._walk.add_once(self._visit_group_node, tree, heap, address, route)
            elif kind == parsing.LINK_INFO and route:
                self._visit_dense(*indexes.dense_storage(message, 8), address, route)
            elif kind == parsing.LINK and route:
                self._follow(indexes.parse_link(message), address, route)
        by_kind = dict(messages)
        if parsing.DATA_LAYOUT in by_kind:
            # A region of a table has an attribute that refers to the table.
            self._want_small_data(by_kind, is_id_or_region=is_named_id or has_reference)

    def _visit_attribute(self, message: bytes) -> int:
        """Add tasks for an attribute's strings or its target. Return the class of its datatype."""
        datatype, data = parsing.attribute_contents(message)
        type_class = datatype[0] & CLASS_BITS
        if type_class == VARIABLE_LENGTH:
            self._want_strings(data)
        elif type_class == REFERENCE and self._follows_references:
            self._walk.add_once(self._visit, indexes.uint(data, 0, 8), (ALL,), False)
        return type_class

    def _want_strings(self, data: bytes) -> None:
        for _, heap, _ in STRING.iter_unpack(data[: len(data) - len(data) % STRING.size]):
            self._walk.want_heap(heap)

    def _follow(self, link: indexes.StoredLink, group: int, route: Route) -> None:
        """Add a task for the target of a link, if the link is on the route."""
        if route[0] not in (ANY, ALL, link.name):
            return
        rest = route if route[0] == ALL else route[1:]
        if isinstance(link.target, int):
            self._walk.add_once(self._visit, link.target, rest, link.name == b"id")
        elif link.target and not self._visits_all:  # else a hard link leads there too
            start = self._root if link.target.startswith(b"/") else group
            rest = _route(link.target) + rest
            if len(rest) <= MAX_ROUTE_NAMES:
                self._walk.add_once(self._visit, start, rest, False)

    def _visit_group_node(self, address: int, heap: int, group: int, route: Route) -> None:
        """Read a node of a symbol table's B-tree, whose keys are offsets of names in the heap."""
        level, children = indexes.btree_v1_node(self._read, address, "Q", indexes.GROUP_CHILDREN)
        if route[0] not in (ANY, ALL):
            # The key of a child is the last name before its own, so only one child can match.
            names = self._local_heap(heap)
            children = [c for c in children if indexes.name_in(names, c[0]) < route[0]][-1:]
        task = self._visit_group_node if level else self._visit_symbols
        for _, child in children:
            self._walk.add_once(task, child, heap, group, route)

    def _local_heap(self, address: int) -> bytes:
        if address not in self._local_heaps:
            self._local_heaps[address] = indexes.local_heap(self._read, address)
        return self._local_heaps[address]

    def _visit_symbols(self, address: int, heap: int, group: int, route: Route) -> None:
        for link in indexes.symbol_table_node(self._read, address, self._local_heap(heap)):
            self._follow(link, group, route)

    def _visit_dense(self, heap: int, trees: list[int], group: int, route: Route | None) -> None:
        """Add tasks for the dense links of a group, or without a route, for dense attributes."""

        def visit_tree(address: int) -> None:
            visit_node(indexes.btree_v2_root(self._read, address), address == trees[0])

        def visit_node(node: indexes.BTreeNode, is_name_index: bool) -> None:
            records, children = indexes.btree_v2_node(self._read, node)
            for child in children:
                self._walk.add(visit_node, child, is_name_index)
            for record in records if is_name_index else ():  # any other has the same objects
                self._walk.add(visit_record, record)

        def visit_record(record: bytes) -> None:
            if route is None:  # an attribute's record starts with its heap ID
                self._visit_attribute(indexes.fractal_heap_object(self._read, heap, record[:8]))
            else:  # a link's has it after the hash of the name
                message = indexes.fractal_heap_object(self._read, heap, record[4:])
                self._follow(indexes.parse_link(message), group, route)

        for tree in trees:
            self._walk.want(heap, 1)
            self._walk.add(visit_tree, tree)

    def _want_small_data(self, messages: dict[int, bytes], is_id_or_region: bool) -> None:
        """Fetch a dataset's values if opening reads them.

        It reads scalars, short lists of strings, and the columns of integers that hdmf checks.
        """
        walk, layout = self._walk, indexes.parse_data_layout(messages[parsing.DATA_LAYOUT])
        type_class = messages[parsing.DATATYPE][0] & CLASS_BITS
        is_scalar = messages[parsing.DATASPACE][1] == 0  # its dimensionality
        is_small = layout.nbytes <= CHECKED_COLUMN_BYTES
        is_checked = is_id_or_region and type_class == FIXED_POINT and is_small
        if layout.layout_class == indexes.CHUNKED:
            if is_checked:
                walk.want(layout.address, 1 if layout.has_btree_v1 else layout.nbytes)
                first_chunk = [(0,) * len(layout.chunk_shape)]
                find_chunks(walk, layout, first_chunk, lambda _, at, size, __: walk.want(at, size))
        elif layout.layout_class == indexes.COMPACT:
            if type_class == VARIABLE_LENGTH:  # the data follows version, class and size
                self._want_strings(messages[parsing.DATA_LAYOUT][4:])
        elif type_class == VARIABLE_LENGTH and layout.nbytes <= FEW_STRINGS * STRING.size:
            walk.add(lambda: self._want_strings(walk.read(layout.address, layout.nbytes)))
        elif is_scalar or is_checked:
            walk.want(layout.address, layout.nbytes)
