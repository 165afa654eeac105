"""What the planner needs to know about a dataset."""

from dataclasses import dataclass
from enum import Enum, auto
from math import prod


class Medium(Enum):
    """Where the bytes come from, which sets the price of a call."""

    LOCAL = auto()
    FILE_OBJECT = auto()
    URL = auto()


@dataclass(slots=True)
class Layout:
    shape: tuple[int, ...]
    itemsize: int
    chunks: tuple[int, ...] | None = None
    medium: Medium = Medium.LOCAL
    filtered: bool = False
    # HDF5 builds a Python object for each element, wanted or not.
    has_objects: bool = False
    # The file offset of every element is known, and the bytes there are the value.
    addressable: bool = False
    mappable: bool = False
    # fastnwb can undo the filters itself.
    decodable: bool = False
    # The size of the chunk cache, if decoded chunks may go there.
    cache_bytes: int = 0

    @property
    def piece_shape(self) -> tuple[int, ...]:
        """The shape of what is stored in one piece: a chunk, or the whole dataset."""
        return self.chunks or self.shape

    @property
    def piece_bytes(self) -> int:
        return prod(self.piece_shape) * self.itemsize

    @property
    def row_major(self) -> bool:
        """Whether each index of the first axis is one stretch of bytes."""
        return self.piece_shape[1:] == self.shape[1:]
