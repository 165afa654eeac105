"""What the planner needs to know about an array."""

from dataclasses import dataclass, field
from math import prod
from typing import Literal, TypeAlias

from fastnwb._selection.grid import grid_shape

# Where the bytes come from, which sets the price of a call.
Medium: TypeAlias = Literal["local", "file object", "url"]


@dataclass(slots=True)
class Layout:
    """How an array is stored, and which ways can read it."""

    shape: tuple[int, ...]
    itemsize: int
    # None for contiguous data.
    chunks: tuple[int, ...] | None = None
    medium: Medium = "local"
    filtered: bool = False
    # The library builds a Python object for each element, wanted or not.
    has_objects: bool = False
    # The library has a compiled reader for these elements, so one more call of it costs little.
    quick_calls: bool = True
    # Made of other arrays, of any layout. HDF5 crashes on some lists of points in such a one.
    virtual: bool = False
    # The library takes only slices and listed rows, decodes each chunk touched, and keeps none.
    only_slices: bool = False
    # The size of the library's own cache of chunks.
    library_cache_bytes: int = 0
    # The file offset of every element is known, and the bytes there are the value.
    addressable: bool = False
    mappable: bool = False
    # fastnwb's own threads can undo the filters.
    decodable: bool = False
    # Whole chunks go to fastnwb's cache.
    cached: bool = False
    # Told only where the library takes only slices.
    read_before: bool = False

    # The rest follows from the above, and is worked out once since each small read needs it.
    # Contiguous data counts as one chunk.
    chunk_shape: tuple[int, ...] = field(init=False)
    chunk_bytes: int = field(init=False)
    # Whether the library may have to sort a selection into chunks.
    in_chunks: bool = field(init=False)
    row_shape: tuple[int, ...] = field(init=False)
    row_bytes: int = field(init=False)
    # Whether each index of the first axis is one stretch of bytes.
    row_major: bool = field(init=False)
    # The boxes that hold the whole array, and a whole row.
    extents: tuple[range, ...] = field(init=False)
    row_extents: tuple[range, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.chunk_shape = self.chunks or self.shape
        self.chunk_bytes = prod(self.chunk_shape) * self.itemsize
        self.in_chunks = self.virtual or self.chunks is not None
        self.row_shape = self.shape[1:]
        self.row_bytes = prod(self.row_shape) * self.itemsize
        self.row_major = self.chunk_shape[1:] == self.shape[1:]
        self.extents = tuple(map(range, self.shape))
        self.row_extents = self.extents[1:]

    @property
    def chunk_count(self) -> int:
        return prod(grid_shape(self.shape, self.chunks)) if self.chunks else 1
