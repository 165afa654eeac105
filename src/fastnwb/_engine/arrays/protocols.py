"""The interfaces on both sides of the code that reads arrays.

    tables, analysis  ->  ArrayReader  ->  reading.py  ->  Storage  ->  HDF5 or zarr

Tables and analysis know an array only as an `ArrayReader`, which `reader_of` finds. A format
supplies a `Storage`, and `reading.py` reads keys from that.
"""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, overload

import numpy as np

from fastnwb._engine.arrays.bands import Loop
from fastnwb._engine.arrays.chunk_cache import ArrayCache, ChunkOrigin, LoadedChunk
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.planning.planner import Plan, Way
from fastnwb._engine.selection.axes import Array, Axis, Indices
from fastnwb._engine.selection.boxes import Box
from fastnwb._engine.selection.keys import AxisKey

WAY_DESCRIPTIONS: dict[Way, str] = {
    "hyperslabs": "just what is wanted, through HDF5 or zarr",
    "points": "single elements, through HDF5",
    "spans": "covering spans through HDF5, gathered in memory",
    "pread": "byte ranges of the file",
    "fetch": "byte ranges, requested together",
    "chunks": "whole chunks, each decoded once unless it is cached",
    "heaps": "strings cut out of the file's heaps in bulk",
    "nothing": "the selection is empty",
}


@dataclass(frozen=True)
class Explanation:
    """How a key would be read, as :func:`explain` returns it.

    The numbers are those of a single read that finds nothing in the cache. A loop of small reads
    makes fewer and larger ones. Printing it shows them all.

    Attributes
    ----------
    dataset : str
        The path of the dataset in its file.
    shape : tuple of int
        The shape of the result.
    way : str
        The way of reading: ``"pread"``, ``"fetch"``, ``"chunks"``, ``"heaps"``, ``"spans"``,
        ``"hyperslabs"`` or ``"points"``, which :doc:`/design` describes, or ``"nothing"`` for an
        empty selection. A long key is read in batches. If their ways differ, this is the one that
        brings most bytes.
    runs : int
        The number of runs of consecutive indices, multiplied over the axes.
    reads : int
        The number of reads. Depending on the way, they are calls of HDF5, zarr or ``preadv``,
        byte ranges, or decoded chunks.
    bytes_wanted : int
        The size of the result.
    bytes_to_read : int
        The size of what the reads bring.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     data = io.read().acquisition["lfp"].data
    ...     plan = fastnwb.explain(data, [5, 6, 150_000])
    >>> plan.dataset, plan.shape
    ('/acquisition/lfp/data', (3, 16))
    >>> plan.way, plan.runs, plan.reads, plan.bytes_wanted
    ('chunks', 2, 2, 96)
    """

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
            f"  way            {self.way} ({WAY_DESCRIPTIONS[self.way]})\n"
            f"  runs           {self.runs:,}\n"
            f"  reads          {self.reads:,}\n"
            f"  bytes wanted   {self.bytes_wanted:,}\n"
            f"  bytes to read  {self.bytes_to_read:,}"
        )


# A piece of work that may run on any thread.
Job: TypeAlias = Callable[[], object]
# The references that the arrays of one open file have resolved so far. For each function that
# resolves references, it maps a token to the object that was made of it, and that one's builder.
KnownTargets: TypeAlias = dict[Hashable, dict[Hashable, tuple[object, object]]]


class Indexable(Protocol):
    """An array of any library, adopted or not. Only integers and slices are sure to work as keys.

    A slice gives an array, except that hdmf's wrappers of references give a list.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __len__(self) -> int: ...

    @overload
    def __getitem__(self, key: int, /) -> Any: ...
    @overload
    def __getitem__(self, key: slice, /) -> Array | list[object]: ...


class References(Protocol):
    """The object references in an array, read as tokens.

    A token is a cheap, hashable value that is equal for references to the same target. So a
    million references to four groups need only four targets to be opened.
    """

    # The fields of a compound that hold references, or None if the elements are references.
    fields: tuple[str, ...] | None
    # The dtype of the elements once there is an object in place of each reference.
    dtype: np.dtype[Any]
    known: KnownTargets

    def read(self, key: object) -> Array:
        """Read the elements, with a token in place of each reference."""

    def explain(self, key: object) -> Explanation:
        """Tell how `read` would read the key."""

    def targets(self, rows: Mapping[Hashable, int], field: str | None) -> Iterator[object]:
        """Open the target of each token. ``rows`` maps each token to a row that holds it."""


class ArrayReader(Protocol):
    """All that tables and analysis know of an adopted array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def read(self, key: object) -> Any:
        """Return ``array[key]``. An `AxisKey` may stand for any axis of the key."""

    def explain(self, key: object) -> Explanation:
        """Tell how `read` would read the key."""

    def storage(self) -> "Storage":
        """Return the array's storage, from whose layout a search can tell what a read costs."""

    def version_of(self, low: int, high: int) -> Hashable | None:
        """Return a value that stays equal while rows ``low:high`` do, or None if there is none."""

    def check_open(self) -> None:
        """Raise if the file is closed."""

    def prefetch(self, reads: Iterable[tuple["ArrayReader", Axis]]) -> None:
        """If this array is behind a URL, fetch these rows of its file's arrays together."""

    def references(self) -> References | None:
        """Return the array's object references. None if it has none, or also another kind."""


def reader_of(data: object) -> ArrayReader | None:
    """Return the reader of an adopted array, and None for anything else."""
    # Not getattr, which hdmf's wrappers would pass on to the array inside them.
    return getattr(data, "__dict__", {}).get("_fastnwb_reader")


@overload
def read_from(data: Indexable, key: slice | AxisKey | Indices | list[int]) -> Array: ...
@overload
def read_from(data: Indexable, key: object) -> Any: ...
def read_from(data: Indexable, key: Any) -> Any:
    """Return ``data[key]``, through the array's reader if it has one.

    Plain indexing is not enough, as an adopted Zarr array keeps its own ``__getitem__``.
    """
    reader = reader_of(data)
    return data[key] if reader is None else reader.read(key)


class ByteSource(Protocol):
    """The bytes of a file, by offset. All methods are safe on any thread."""

    def read_bytes(self, offset: int, size: int, /) -> bytes:
        """Read some metadata. The result may be shorter, as at the end of the file."""

    def read_into(self, out: Array, offset: int, /) -> None:
        """Fill a C-contiguous array with the bytes from ``offset`` on."""

    def read_ranges(self, out: Array, offsets: Sequence[int], sizes: Sequence[int], /) -> None:
        """Fill a C-contiguous array with several ranges of bytes, laid end to end."""


class ReadCost(NamedTuple):
    """What a piece of work asks of storage."""

    # The number of reads and their total size, if nothing is cached.
    reads: int
    nbytes: int
    # How many of those reads the chunk cache saves.
    cached: int = 0


class Step(NamedTuple):
    """One bounded piece of a planned read.

    Making a step reads nothing, so `explain` can add up the costs of the very steps of a read.
    """

    cost: ReadCost
    # Called with the array to fill, on the caller's thread. It may return jobs that finish the
    # work on any thread.
    start: Callable[[Array], Generator[Job] | None]


class Storage(Protocol):
    """One stored array. A format implements this, and `reading.py` does the rest.

    A storage may learn from its reads, but only by assigning to its own attributes. So `explain`
    can work on a shallow copy, and leave the original as it was.
    """

    dtype: np.dtype[Any]
    # Replaced by a new one when a further way of reading has come to pay. The new one has the same
    # shape and chunks, and allows all that the old one did, so a read may hold on to either.
    layout: Layout
    cache: ArrayCache
    # None if rows may not be read ahead, as where they may change.
    loop: Loop | None
    file_name: str
    # The bytes of the file, and a grid with the address of each chunk. Both are set if the layout
    # is addressable.
    source: ByteSource | None
    addresses: Indices | None
    # Whether `note_read` is to be called after each read.
    watches_reads: bool

    @property
    def name(self) -> str:
        """The path of the array in its file."""

    def is_open(self) -> bool: ...

    def check_open(self) -> None:
        """Raise if the file is closed."""

    def check_same_file(self) -> None:
        """Raise if the bytes that were just read may be another file's, as after it was closed."""

    def layout_for(self, axes: Sequence[Axis]) -> Layout:
        """Return the layout to plan this selection with, first listing the chunks if that pays."""

    def note_read(self, row: int) -> None:
        """Note that a read began at this row, since a loop can make another layout pay."""

    def prefetch(self, selections: Sequence[Sequence[Axis]]) -> None:
        """From a URL, fetch together the selections that are about to be read one by one."""

    def read_box(self, box: Box) -> Any:
        """Read a box with one call of the format's own library."""

    def steps(self, plan: Plan) -> Iterator[Step]:
        """List the steps of a way through the format's library: hyperslabs, spans or points."""

    def load_chunks(self, origins: Sequence[ChunkOrigin]) -> Generator[LoadedChunk]:
        """Read the chunks in turn. Later ones may be on their way until the generator is closed."""
