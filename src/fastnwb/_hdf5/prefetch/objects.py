"""The metadata of objects, and the small datasets that are read as a file opens."""

from collections.abc import Iterable, Sequence
from struct import iter_unpack
from typing import TypeAlias

from fastnwb._hdf5.file_info import RemoteSource
from fastnwb._hdf5.metadata import indexes, parsing
from fastnwb._hdf5.metadata.decoding import STRING
from fastnwb._hdf5.prefetch.walk import Walk, find_chunks
from fastnwb._settings import settings

# A list of this few strings is a field, such as the experimenters, which opening reads whole.
FEW_STRINGS = 4

# hdmf checks the ids and regions of a table as it opens. Longer ones are a request or two.
CHECKED_COLUMN_BYTES = 256 * 2**10

# The names that are still to be followed from an object. These two stand for any, and for all.
Route: TypeAlias = tuple[bytes, ...]
ANY, ALL = b"*", b"**"
# The classes of datatypes.
INTEGER, REFERENCE, VARIABLE_LENGTH = 0, 7, 9
# No NWB file is nested half as deep. It ends a cycle of soft links.
MAX_ROUTE_NAMES = 32


def prefetch_objects(
    source: RemoteSource,
    patterns: Iterable[str],
    likely: Sequence[str] = (),
    follow_references: bool = True,
) -> None:
    """Objects by their paths, in which "*" is any name and a last "**" is all that lies below.

    What they link to and what their attributes refer to is taken whole. ``likely`` ones
    are fetched only as far as that costs no round trip.
    """
    # A user block is 512 bytes, or a power of two above.
    bases = (base for base in (0, *(2**n for n in range(9, 24))) if base < source.size)
    base = next((b for b in bases if source.read_bytes(b, 8) == indexes.SIGNATURE), None)
    if base is not None:
        needed, rider = Walk(source, base), Walk(source, base)
        for walk, some in ((needed, patterns), (rider, likely)):
            walk.then(
                _Objects(walk, follow_references).start,
                [_route(pattern.encode()) for pattern in some],
            )
        if likely:  # the schema is written last, and other metadata just before
            tail_bytes = min(settings.costs.read_ahead_bytes, source.size - base)
            rider.then(rider.read, source.size - base - tail_bytes, tail_bytes)
        needed.run(rider)


def prefetch_all(source: RemoteSource | None) -> None:
    """All the metadata, if the file is behind a URL."""
    if source is not None:
        prefetch_objects(source, ["**"])


def _route(path: bytes) -> Route:
    return tuple(name for name in path.split(b"/") if name not in (b"", b"."))


class _Objects:
    def __init__(self, walk: Walk, follows_references: bool) -> None:
        self.walk, self.read, self.root = walk, walk.read, 0
        self._names: dict[int, bytes] = {}
        self._follows_references, self._takes_all = follows_references, False

    def start(self, routes: list[Route]) -> None:
        self.root = indexes.root_address(self.read(0, 96))
        self._takes_all = (ALL,) in routes
        for route in routes:
            self.walk.once(self.visit, self.root, route, False)

    def visit(self, address: int, route: Route, is_id: bool) -> None:
        walk, messages = self.walk, parsing.messages_of(self.read, address)
        refers = False
        for kind, message in messages:
            if kind == parsing.ATTRIBUTE:
                refers |= self.attribute(message)
            elif kind == parsing.ATTRIBUTE_INFO:
                self.dense(*indexes.dense_storage(message, 2), address, None)
            elif kind == parsing.SYMBOL_TABLE and route:
                tree, heap = (indexes.number(message, at, 8) for at in (0, 8))
                walk.once(self.names_in, heap)
                walk.once(self.group_node, tree, heap, address, route)
            elif kind == parsing.LINK_INFO and route:
                self.dense(*indexes.dense_storage(message, 8), address, route)
            elif kind == parsing.LINK and route:
                self.follow(indexes.link(message), address, route)
        by_kind = dict(messages)
        if parsing.LAYOUT in by_kind:
            self.small_data(by_kind, is_checked=is_id or refers)

    def attribute(self, message: bytes) -> bool:
        """Returns whether it is a reference."""
        datatype, data = parsing.attribute_contents(message)
        if datatype[0] & 15 == VARIABLE_LENGTH:
            self.strings(data)
        elif datatype[0] & 15 == REFERENCE and self._follows_references:
            self.walk.once(self.visit, indexes.number(data, 0, 8), (ALL,), False)
        return datatype[0] & 15 == REFERENCE

    def strings(self, data: bytes) -> None:
        for _, heap, _ in iter_unpack(STRING.format, data[: len(data) & -STRING.size]):
            self.walk.want_heap(heap)

    def follow(self, entry: indexes.Entry, group: int, route: Route) -> None:
        if route[0] not in (ANY, ALL, entry.name):
            return
        rest = route if route[0] == ALL else route[1:]
        if isinstance(entry.target, int):
            self.walk.once(self.visit, entry.target, rest, entry.name == b"id")
        elif entry.target and not self._takes_all:
            start = self.root if entry.target.startswith(b"/") else group
            if len(rest := _route(entry.target) + rest) <= MAX_ROUTE_NAMES:
                self.walk.once(self.visit, start, rest, False)

    def group_node(self, address: int, heap: int, group: int, route: Route) -> None:
        level, children = indexes.tree_node(self.read, address, "Q", indexes.GROUP_CHILDREN)
        if route[0] not in (ANY, ALL):
            # The key of a child is the last name before its own.
            names = self.names_in(heap)
            children = [c for c in children if indexes.name_in(names, c[0]) < route[0]][-1:]
        for _, child in children:
            self.walk.once(self.group_node if level else self.symbols, child, heap, group, route)

    def names_in(self, heap: int) -> bytes:
        if heap not in self._names:
            self._names[heap] = indexes.local_heap(self.read, heap)
        return self._names[heap]

    def symbols(self, address: int, heap: int, group: int, route: Route) -> None:
        for entry in indexes.symbols(self.read, address, self.names_in(heap)):
            self.follow(entry, group, route)

    def dense(self, heap: int, trees: list[int], owner: int, route: Route | None) -> None:
        """The links of a group, or without a route the attributes of an object."""

        def visit(node: indexes.Node, by_name: bool) -> None:
            records, children = indexes.node_contents(self.read, node)
            for child in children:
                self.walk.then(visit, child, by_name)
            for record in records if by_name else ():
                self.walk.then(take, record)

        def take(record: bytes) -> None:
            if route is None:
                self.attribute(indexes.heap_object(self.read, heap, record[:8]))
            else:  # after the hash of the name
                entry = indexes.link(indexes.heap_object(self.read, heap, record[4:]))
                self.follow(entry, owner, route)

        for tree in trees:
            self.walk.want(heap, 1)
            self.walk.then(lambda at: visit(indexes.root_node(self.read, at), at == trees[0]), tree)

    def small_data(self, messages: dict[int, bytes], is_checked: bool) -> None:
        """Scalars and short lists, and the columns of integers that hdmf checks."""
        layout = messages[parsing.LAYOUT]
        kind, placed = messages[parsing.DATATYPE][0] & 15, indexes.placement(layout)
        is_checked = is_checked and kind == INTEGER
        is_scalar = not messages[parsing.DATASPACE][1]
        if placed.kind == indexes.CHUNKED:
            if is_checked and placed.nbytes <= CHECKED_COLUMN_BYTES:
                self.walk.want(placed.address, 1 if placed.has_tree else placed.nbytes)
                first = [(0,) * len(placed.chunk_shape)]
                find_chunks(self.walk, placed, first, lambda _, at, n, __: self.walk.want(at, n))
        elif placed.kind == indexes.COMPACT:
            self.strings(layout[4:] if kind == VARIABLE_LENGTH else b"")
        elif kind == VARIABLE_LENGTH and placed.nbytes <= FEW_STRINGS * STRING.size:
            self.walk.then(lambda: self.strings(self.read(placed.address, placed.nbytes)))
        elif is_scalar or (is_checked and placed.nbytes <= CHECKED_COLUMN_BYTES):
            self.walk.want(placed.address, placed.nbytes)
