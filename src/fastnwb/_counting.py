"""Counts of what was read, for each dataset."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class ReadCount:
    """``calls`` keys were served by ``reads`` reads of storage, of ``bytes`` in all."""

    calls: int = 0
    reads: int = 0
    bytes: int = 0
    ways: frozenset[str] = frozenset()

    def __add__(self, other: "ReadCount") -> "ReadCount":
        return ReadCount(
            self.calls + other.calls,
            self.reads + other.reads,
            self.bytes + other.bytes,
            self.ways | other.ways,
        )


class ReadCounts(Mapping[str, ReadCount]):
    """Maps the HDF5 path of each dataset that was read to its counts."""

    def __init__(self) -> None:
        # Appending needs no lock, so threads and forks cannot trip over one.
        self._log: list[tuple[str, ReadCount]] = []

    def _totals(self) -> dict[str, ReadCount]:
        totals: dict[str, ReadCount] = {}
        for path, count in self._log:
            totals[path] = totals.get(path, ReadCount()) + count
        return totals

    def __getitem__(self, path: str) -> ReadCount:
        return self._totals()[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._totals())

    def __len__(self) -> int:
        return len(self._totals())

    @property
    def total(self) -> ReadCount:
        """The counts of all datasets, added up."""
        return sum((count for _, count in self._log), ReadCount())

    def __repr__(self) -> str:
        totals = self._totals()
        width = max(map(len, [*totals, "dataset"]))
        lines = [f"{'dataset':{width}}  {'calls':>7}  {'reads':>7}  {'bytes':>13}  ways"]
        lines += [
            f"{path:{width}}  {c.calls:7,}  {c.reads:7,}  {c.bytes:13,}  {' '.join(sorted(c.ways))}"
            for path, c in totals.items()
        ]
        return "\n".join(lines)


active_counters: dict[int, ReadCounts] = {}


def record(path: str, way: str, reads: int, nbytes: int) -> None:
    entry = (path, ReadCount(1, reads, nbytes, frozenset([way])))
    for counter in list(active_counters.values()):
        counter._log.append(entry)


@contextmanager
def count_reads() -> Iterator[ReadCounts]:
    """Count what fastnwb reads during a ``with`` block, on any thread.

    Gives a mapping from the path of each dataset that was read to its ``calls``, ``reads``,
    ``bytes`` and ``ways``. Its ``total`` adds them up. What stock reads is not counted.

    >>> with count_reads() as reads:
    ...     trains = units["spike_times"][[7, 2]]
    >>> sorted(reads), reads.total.calls
    (['/units/spike_times', '/units/spike_times_index'], 2)
    """
    counter = ReadCounts()
    active_counters[id(counter)] = counter
    try:
        yield counter
    finally:
        del active_counters[id(counter)]
