"""Go through hdmf's builders, and take one out."""

import posixpath
from collections.abc import Iterator
from typing import TypeAlias, cast

from hdmf.build import DatasetBuilder, GroupBuilder

Node: TypeAlias = GroupBuilder | DatasetBuilder


def walk_builders(top: Node, seen: set[int] | None = None) -> Iterator[Node]:
    """Yield once each group and dataset below ``top``, or that a link or a reference leads to.

    ``top`` comes first. Builders whose ids are in ``seen`` are passed over, and the others join it.
    """
    pending: list[object] = [top]
    seen = set() if seen is None else seen
    for builder in pending:  # which grows
        # Each builder is a dict. Its own class is abstract, for which isinstance is slow.
        if not isinstance(builder, dict) or id(builder) in seen:
            continue
        seen.add(id(builder))
        if "attributes" in dict.keys(builder):  # which a link and a reference lack
            yield cast(Node, builder)
        # The values are dicts of attributes and of members, the data, or the target of a link.
        for value in dict.values(builder):
            pending += value.values() if type(value) is dict else (value,)


def members_of(builder: Node) -> dict[str, Node]:
    """The members of a group by name, with the target in place of each link. A dataset has none."""
    if not isinstance(builder, GroupBuilder):
        return {}
    targets = {name: link.builder for name, link in builder.links.items()}
    return builder.groups | builder.datasets | targets


def stored_path(builder: Node) -> str:
    """The absolute path in its own file of a builder that is not the root."""
    return posixpath.join(builder.location, builder.name)


def take_out(group: GroupBuilder, name: str) -> None:
    """Remove a member from a group, if it has one of that name."""
    for members in (group.groups, group.datasets, group.links):
        if name in members:
            del members[name], group.obj_type[name]
