"""What the planner needs to know about an array."""

# Without the next line, mypy forbids `__post_init__` to set the derived `Final` fields.
# mypy: disable-error-code="misc"

from dataclasses import dataclass, field
from math import prod
from typing import Final, Literal, TypeAlias

from fastnwb._engine.selection.grid import grid_shape

# Where the bytes come from, which sets the price of a call.
Medium: TypeAlias = Literal["local", "file object", "url"]


@dataclass(slots=True)
class Layout:
    """How an array is stored, and which ways can read it. "The library" is HDF5 or zarr.

    A layout never changes, so a plan depends only on its arguments. When reads teach a storage
    something, the storage swaps in a new layout with `dataclasses.replace`. Only these fields may
    differ in the new one, and only by becoming True:

    addressable
        Once reads have made it worth listing the chunk index, and it has every chunk, unfiltered.
    cached
        Once small reads through a file object have kept returning to a large unfiltered chunk.
    read_before
        After the first read of a Zarr array.

    The fields are `Final`, which mypy enforces. A frozen dataclass would be several times slower to
    make, and each dataset makes one at its first read.
    """

    shape: Final[tuple[int, ...]]
    itemsize: Final[int]
    # The shape of a chunk, or None for contiguous data.
    chunks: Final[tuple[int, ...] | None] = None
    medium: Final[Medium] = "local"
    # Chunks pass through filters or codecs, so each can only be read whole.
    filtered: Final[bool] = False
    # The library builds a Python object for each element that it reads, wanted or not.
    has_objects: Final[bool] = False
    # h5py has a compiled reader for this dtype, so one more call costs little.
    has_compiled_reader: Final[bool] = True
    # The array is made of others, of any layout. HDF5 crashes on some lists of points in it.
    virtual: Final[bool] = False
    # True for Zarr: the library takes only slices and listed rows, and caches no decoded chunk.
    is_zarr: Final[bool] = False
    # The size of the library's own cache of chunks.
    library_cache_bytes: Final[int] = 0
    # The file offset of every element is known, and the bytes there are its value.
    addressable: Final[bool] = False
    # A long column of text, which fastnwb can read from the heaps of a local file.
    has_heap_text: Final[bool] = False
    # fastnwb's own threads can undo the filters.
    decodable: Final[bool] = False
    # Whole chunks go to fastnwb's cache.
    cached: Final[bool] = False
    # Zarr only: True once the array has been read. A scan that is the first read skips the cache.
    read_before: Final[bool] = False

    # The rest follows from the above. It is computed once, since each small read needs it.
    # The shape and decoded size of a chunk. Contiguous data counts as one chunk.
    chunk_shape: Final[tuple[int, ...]] = field(init=False)
    chunk_bytes: Final[int] = field(init=False)
    # The library may have to sort a selection into chunks.
    in_chunks: Final[bool] = field(init=False)
    # The shape and size of a row, which is one index of the first axis.
    row_shape: Final[tuple[int, ...]] = field(init=False)
    row_bytes: Final[int] = field(init=False)
    # Chunks hold whole rows, so each row is one range of bytes.
    row_major: Final[bool] = field(init=False)
    # The boxes that select the whole array, and a whole row.
    extents: Final[tuple[range, ...]] = field(init=False)
    row_extents: Final[tuple[range, ...]] = field(init=False)

    def __post_init__(self) -> None:
        self.chunk_shape = self.shape if self.chunks is None else self.chunks
        self.chunk_bytes = prod(self.chunk_shape) * self.itemsize
        self.in_chunks = self.virtual or self.chunks is not None
        self.row_shape = self.shape[1:]
        self.row_bytes = prod(self.row_shape) * self.itemsize
        self.row_major = self.chunk_shape[1:] == self.row_shape
        self.extents = tuple(map(range, self.shape))
        self.row_extents = self.extents[1:]

    @property
    def chunk_count(self) -> int:
        return prod(grid_shape(self.shape, self.chunks)) if self.chunks else 1

    @property
    def library_chunk_count(self) -> int:
        """How many of the chunks the library's own cache would hold."""
        return min(self.chunk_count, self.library_cache_bytes // max(1, self.chunk_bytes))
