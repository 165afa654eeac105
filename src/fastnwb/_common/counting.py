"""Counts of what was read, for each dataset."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class ReadCount:
    """How much fastnwb read, of one dataset or of several. Two counts can be added with ``+``.

    Attributes
    ----------
    calls : int
        The number of keys that were served.
    reads : int
        The number of reads of storage that those took.
    bytes : int
        The bytes that the reads brought.
    ways : frozenset of str
        The ways of reading that were used, such as ``"pread"``. :doc:`/design` lists them.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     lfp = io.read().acquisition["lfp"]
    ...     with fastnwb.count_reads() as reads:
    ...         samples = lfp.data[[5, 150_000]]
    >>> reads.total
    ReadCount(calls=1, reads=2, bytes=1280000, ways=frozenset({'chunks'}))
    """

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
    """A mapping from the path of each dataset that was read to its `ReadCount`.

    `count_reads` gives one, and it prints as a table. Datasets with the same path in several
    files share a count.

    Attributes
    ----------
    total : ReadCount
        The counts of all datasets, added up.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     lfp = io.read().acquisition["lfp"]
    ...     with fastnwb.count_reads() as reads:
    ...         samples = lfp.data[[5, 150_000]]
    >>> print(reads)
    dataset                  calls    reads          bytes  ways
    /acquisition/lfp/data        1        2      1,280,000  chunks
    """

    def __init__(self) -> None:
        # Appending needs no lock, so threads and forks cannot trip over one.
        self._logs: dict[str, list[ReadCount]] = {}

    def __getitem__(self, path: str) -> ReadCount:
        return sum(self._logs[path], ReadCount())

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._logs))  # a copy, as other threads may go on reading

    def __len__(self) -> int:
        return len(self._logs)

    @property
    def total(self) -> ReadCount:
        return sum(self.values(), ReadCount())

    def __repr__(self) -> str:
        totals = dict(self)
        width = max(map(len, [*totals, "dataset"]))
        lines = [f"{'dataset':{width}}  {'calls':>7}  {'reads':>7}  {'bytes':>13}  ways"]
        for path, count in totals.items():
            numbers = f"{count.calls:7,}  {count.reads:7,}  {count.bytes:13,}"
            lines.append(f"{path:{width}}  {numbers}  {' '.join(sorted(count.ways))}")
        return "\n".join(lines)


# The counts of the `count_reads` blocks that are open, by their ids.
active_counters: dict[int, ReadCounts] = {}
_is_counted = ContextVar("is_counted", default=True)


@contextmanager
def uncounted() -> Iterator[None]:
    """Leave this thread's reads out of all counts, as they are not of the user's data."""
    token = _is_counted.set(False)
    try:
        yield
    finally:
        _is_counted.reset(token)


def record(path: str, way: str, reads: int, nbytes: int) -> None:
    """Add one key that was served to the counts of every open `count_reads` block."""
    count = ReadCount(1, reads, nbytes, frozenset([way]))
    for counter in list(active_counters.values()) if _is_counted.get() else ():
        counter._logs.setdefault(path, []).append(count)


@contextmanager
def count_reads() -> Iterator[ReadCounts]:
    """Count what fastnwb reads during a ``with`` block, on any thread.

    Yields
    ------
    ReadCounts
        A mapping from the path of each dataset that was read to its ``calls``, ``reads``,
        ``bytes`` and ``ways``. Its ``total`` adds them up. It can still be used after the block.

    Notes
    -----
    What stock pynwb reads is not counted. Neither is reading ahead by the system, by HDF5 or by
    the block cache of a URL.

    A chunk counts with its decoded size, and a cached chunk as no read. Datasets with the same path
    in several files share a count.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     units = io.read().units
    ...     with fastnwb.count_reads() as reads:
    ...         trains = units["spike_times"][[7, 2]]
    >>> sorted(reads)
    ['/units/spike_times', '/units/spike_times_index']
    >>> reads.total.calls
    2
    """
    counter = ReadCounts()
    active_counters[id(counter)] = counter
    try:
        yield counter
    finally:
        del active_counters[id(counter)]
