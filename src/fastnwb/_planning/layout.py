"""What the planner needs to know about an array."""

from dataclasses import dataclass, field
from math import prod
from typing import Literal, TypeAlias

from fastnwb._selection.grid import grid_shape

# Where the bytes come from, which sets the price of a call.
Medium: TypeAlias = Literal["local", "file object", "url"]


@dataclass(slots=True)
class Layout:
    """How an array is stored, and which ways can read it. "The library" is HDF5 or zarr."""

    shape: tuple[int, ...]
    itemsize: int
    # The shape of a chunk, or None for contiguous data.
    chunks: tuple[int, ...] | None = None
    medium: Medium = "local"
    # Chunks pass through filters or codecs, so each can only be read whole.
    filtered: bool = False
    # The library builds a Python object for each element that it reads, wanted or not.
    has_objects: bool = False
    # h5py has a compiled reader for this dtype, so one more call costs little.
    quick_calls: bool = True
    # The array is made of others, of any layout. HDF5 crashes on some lists of points in it.
    virtual: bool = False
    # True for Zarr: the library takes only slices and listed rows, and caches no decoded chunk.
    only_slices: bool = False
    # The size of the library's own cache of chunks.
    library_cache_bytes: int = 0
    # The file offset of every element is known, and the bytes there are its value.
    addressable: bool = False
    # Those bytes may also be mapped into memory.
    mappable: bool = False
    # fastnwb's own threads can undo the filters.
    decodable: bool = False
    # Whole chunks go to fastnwb's cache.
    cached: bool = False
    # Zarr only: True once the array has been read. A scan that is the first read skips the cache.
    read_before: bool = False

    # The rest follows from the above. It is computed once, since each small read needs it.
    # The shape and decoded size of a chunk. Contiguous data counts as one chunk.
    chunk_shape: tuple[int, ...] = field(init=False)
    chunk_bytes: int = field(init=False)
    # The library may have to sort a selection into chunks.
    in_chunks: bool = field(init=False)
    # The shape and size of a row, which is one index of the first axis.
    row_shape: tuple[int, ...] = field(init=False)
    row_bytes: int = field(init=False)
    # Chunks hold whole rows, so each row is one stretch of bytes.
    row_major: bool = field(init=False)
    # The boxes that select the whole array, and a whole row.
    extents: tuple[range, ...] = field(init=False)
    row_extents: tuple[range, ...] = field(init=False)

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
