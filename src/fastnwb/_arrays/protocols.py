"""What `explain` returns.

The interfaces on both sides of the engine: what tables see, and what a format supplies.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from fastnwb._arrays.chunk_cache import ArrayCache, ChunkOrigin
from fastnwb._planning.layout import Layout
from fastnwb._planning.planner import Plan, Way
from fastnwb._selection.axes import Array, Axis, Indices
from fastnwb._selection.boxes import Box

MEANINGS: dict[Way, str] = {
    "hyperslabs": "just what is wanted, through HDF5 or zarr",
    "points": "single elements, through HDF5",
    "spans": "covering spans through HDF5, gathered in memory",
    "pread": "byte ranges of the file",
    "map": "gathered from a memory map",
    "fetch": "byte ranges, requested together",
    "chunks": "whole chunks, each decoded once unless it is cached",
    "nothing": "the selection is empty",
}


@dataclass(frozen=True)
class Explanation:
    """How a key would be read. ``runs`` counts the blocks of consecutive indices."""

    dataset: str
    shape: tuple[int, ...]
    way: Way
    runs: int
    reads: int
    bytes_wanted: int
    bytes_to_read: int

    def __repr__(self) -> str:
        return (
            f"{self.dataset} -> {self.shape}\n"
            f"  way            {self.way} ({MEANINGS[self.way]})\n"
            f"  runs           {self.runs:,}\n"
            f"  reads          {self.reads:,}\n"
            f"  bytes wanted   {self.bytes_wanted:,}\n"
            f"  bytes to read  {self.bytes_to_read:,}"
        )


# An array, or a single element if the key was all integers.
Values: TypeAlias = Any
# Work that may run on any thread.
Job: TypeAlias = Callable[[], object]


class Indexable(Protocol):
    """Any array, whoever reads it. It takes at least integers and slices."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, key: Any, /) -> Values: ...


# For each way of resolving references: what the callers have made of each token.
KnownTargets: TypeAlias = dict[Hashable, dict[Hashable, tuple[object, object]]]


class References(Protocol):
    """The object references in an array, each as a hashable token that stands for its target."""

    # The fields of a compound that hold them, or None if the elements are references.
    fields: tuple[str, ...] | None
    # Of the elements, once there is an object in place of each reference.
    dtype: np.dtype[Any]
    # Shared by the arrays of one open file.
    known: KnownTargets

    def read(self, key: object) -> Array:
        """The elements, with a token in place of each reference."""

    def explain(self, key: object) -> Explanation:
        """How `read` would go about it."""

    def targets(self, rows: Mapping[Hashable, int], field: str | None) -> Iterator[object]:
        """The stored object for each token, which comes with a row that holds it."""


class ArrayReader(Protocol):
    """All that tables and analysis know of an array that fastnwb reads."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def read(self, key: object) -> Values:
        """``array[key]``, where an `AxisKey` may stand for any axis."""

    def explain(self, key: object) -> Explanation:
        """How `read` would go about it."""

    def storage(self) -> "Storage":
        """For its layout, from which a search tells what a read costs."""

    def version_of(self, low: int, high: int) -> Hashable | None:
        """Something that stays equal for as long as these rows do. None if nothing can tell."""

    def check_open(self) -> None:
        """Raise if the file is closed."""

    def prefetch(self, reads: Iterable[tuple["ArrayReader", Axis]]) -> None:
        """If this array is behind a URL, fetch those rows of its file's arrays together."""

    def references(self) -> References | None:
        """None unless the array holds object references, and no other kind."""


def reader_of(data: object) -> ArrayReader | None:
    """The reader of an array that fastnwb has adopted."""
    # Not getattr, which hdmf's wrappers would pass on to the array inside them.
    reader: ArrayReader | None = getattr(data, "__dict__", {}).get("_fastnwb_reader")
    return reader


def read_from(data: Indexable, key: object) -> Values:
    """``data[key]``. An adopted array need not go through its reader when it is indexed."""
    reader = reader_of(data)
    return data[key] if reader is None else reader.read(key)


class ByteSource(Protocol):
    """The bytes of a file, by offset. Safe on any thread."""

    def read_bytes(self, offset: int, size: int) -> bytes:
        """For metadata. There may be fewer, as at the end of the file."""

    def read_into(self, block: Array, offset: int) -> None:
        """Fill a C-contiguous array."""

    def read_ranges(self, block: Array, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        """Fill a C-contiguous array with the ranges, end to end."""


class ReadCost(NamedTuple):
    """Reads of storage and their bytes, and how many of those reads the chunk cache saves."""

    reads: int
    nbytes: int
    cached: int = 0


class Step(NamedTuple):
    """A bounded part of a read. Listing steps reads nothing, so `explain` can add them up."""

    cost: ReadCost
    # Takes the array to fill, on the calling thread. Returns what is left for any thread to do.
    start: Callable[[Array], Iterable[Job] | None]


class Storage(Protocol):
    """One stored array, as the engine sees it. A format implements this to be read by it.

    Reads may open further ways in `layout`, as they come to pay.
    """

    dtype: np.dtype[Any]
    layout: Layout
    cache: ArrayCache
    file_name: str
    # Both are there if the layout is addressable. Addresses are a grid, with one for each chunk.
    source: ByteSource | None
    addresses: Indices | None
    # Whether `note_read` has a use.
    watches_reads: bool

    @property
    def name(self) -> str: ...

    def is_open(self) -> bool: ...

    def copy(self) -> "Storage":
        """One that reads may change without touching this one, for `explain`."""

    def layout_for(self, axes: Sequence[Axis]) -> Layout:
        """The layout, once the chunks are listed if that pays for this read."""

    def note_read(self, row: int) -> None:
        """Hear where a read was, since a loop can make another layout pay."""

    def prefetch(self, selections: Sequence[Sequence[Axis]]) -> None:
        """From a URL, fetch together what is about to be read one by one."""

    def read_box(self, box: Box) -> Values:
        """One call of the format's own library."""

    def steps(self, plan: Plan) -> Iterator[Step]:
        """The ways through the format's own library: hyperslabs, spans and points."""

    def load_chunks(self, origins: Sequence[ChunkOrigin]) -> list[Callable[[], Array]]:
        """Read the chunks, and give for each a function that decodes it on any thread."""


# Each way of reading is a function of this type.
StepsOf: TypeAlias = Callable[[Storage, Plan], Iterator[Step]]
