"""What `explain` returns."""

from dataclasses import dataclass

from fastnwb._planning.plan import Way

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
