"""What the planner decides."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from fastnwb._planning.layout import Layout
from fastnwb._selection.axes import Axis, Cover, Indices

Way: TypeAlias = Literal[
    "nothing", "hyperslabs", "points", "spans", "pread", "map", "fetch", "chunks"
]


@dataclass(slots=True)
class Plan:
    """The way to read some axes, and what that way needs to know."""

    way: Way
    axes: tuple[Axis, ...]
    layout: Layout
    threads: int = 1
    # For hyperslabs and spans: what the library is asked for, and in how many hyperslabs at once.
    cover: tuple[Cover, ...] = ()
    hyperslabs_per_read: int = 1
    # For points: a row for each. The one axis then says only where they land.
    coordinates: Indices | None = None
    # For pread and fetch: the longest gap to read.
    gap_bytes: int = 0
    # Whether the array to fill is C-contiguous, so that storage can write straight into it.
    into_contiguous: bool = True
