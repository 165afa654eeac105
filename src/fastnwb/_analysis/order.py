"""Check that stored times ascend, and find times among those that do not.

`OrderCheck` reads all the times once, and remembers what it found. Of times that are out of order
it keeps a `Disorder`, with a few numbers for each *segment* of them, so that later calls load only
the segments that can matter. With segments of four times:

    index           0  1  2  3    4    5  6  7    8  9  10  11
    time            0  1  2  3    NaN  5  2  3    4  5  6   7
    borders         0, 4, 8, 12
    least           0             2               4
    greatest        3             5               7
    breaks          0, 6, 12
    finite_spans    0:4, 5:12
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import isfinite
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from fastnwb._arrays.protocols import ArrayReader, read_from, reader_of
from fastnwb._selection.axes import Array, Indices
from fastnwb._settings import settings
from fastnwb._tables.time_search import Span, Times, TimeSearch, ascends, merge_intervals

# Over four hours at 1 kHz. As float64 they take 128 MiB, which a disk gives in under a second.
CHECKED_LOCAL_TIMES = 2**24
# As float64 they take 8 MiB, which come from a URL as soon as the rounds of a search would.
CHECKED_REMOTE_TIMES = 2**20
# Going through a segment of this many times takes about as long as one small read.
SEGMENT_TIMES = 4096


@dataclass(frozen=True)
class Disorder:
    """A summary of times that decrease somewhere, or that are not all finite.

    A *break* is the index of a finite time that is below the finite time before it.
    """

    # The first fault, in words that follow "the timestamps", such as "hold NaN at index 4".
    fault: str
    # The index at which each segment starts, followed by the end of the times.
    borders: Indices
    # The extremes of each segment. They are NaN only if all its times are.
    least: Times
    greatest: Times
    # The start of the times, the first and the last break of each segment, and their end.
    breaks: Indices
    # The start and the stop of each run of finite times. Some runs may be empty.
    finite_spans: Indices

    def segments_in(self, starts: Times, stops: Times) -> Indices:
        """List the segments that may hold a time in the intervals, which ascend and are apart."""
        next_starts = np.append(starts, np.nan)[stops.searchsorted(self.least)]
        return (next_starts <= self.greatest).nonzero()[0]

    def within(
        self, search: TimeSearch, starts: Times, stops: Times
    ) -> Iterator[tuple[Indices, Array]]:
        """Yield the indices and the values of the times in any interval, segment by segment."""
        starts, stops = merge_intervals(starts, stops)
        segments = self.segments_in(starts, stops)
        spans = np.column_stack([self.borders[segments], self.borders[segments + 1]]).tolist()
        # A time after the last stop is compared with NaN.
        starts = np.append(starts, np.nan)
        for (low, _), times in zip(spans, search.load(spans), strict=True):
            inside = (starts[stops.searchsorted(times)] <= times).nonzero()[0]
            yield inside + low, times[inside]


# For each span of an array: the version of the times that was checked, and what was found.
Findings: TypeAlias = dict[Span, tuple[Hashable, Disorder | None]]
_findings: WeakKeyDictionary[ArrayReader, Findings] = WeakKeyDictionary()


class OrderCheck:
    """The check that one span of an array of times is in order.

    What it finds is kept for later calls, for as long as the array's reader gives the same version
    for the span. Times without a version may change unseen, and are checked at each call.
    """

    def __init__(self, search: TimeSearch, span: Span) -> None:
        self._span = span
        self._is_within_limit = span[1] - span[0] <= _most_checked(search)
        reader = reader_of(search.times)
        self._version = reader.version_of(*span) if reader and self._is_within_limit else None
        self._findings: Findings = {}
        if reader and self._version is not None:
            self._findings = _findings.setdefault(reader, {})

    @property
    def is_due(self) -> bool:
        """Whether `disorder` would read the times."""
        found = self._findings.get(self._span)
        return self._is_within_limit and (found is None or found[0] != self._version)

    def disorder(self, search: TimeSearch) -> Disorder | None:
        """Return how the times are out of order, or None if they ascend or are too many to check.

        ``search`` reads the times, or a copy of them in memory.
        """
        if self.is_due:
            self._findings[self._span] = self._version, _scan(search, *self._span)
        return self._findings[self._span][1] if self._is_within_limit else None

    def note_in_order(self) -> None:
        """Record that the times ascend, which a caller saw when it loaded them anyway."""
        self._findings[self._span] = self._version, None


def is_in_order(times: Array) -> bool:
    """Tell whether the times are all finite, and ascend."""
    return not len(times) or (ascends(times) and isfinite(times[0]) and isfinite(times[-1]))


def first_fault(times: Array, first: int = 0) -> str:
    """Describe the first time that is out of order. ``first`` is the index of ``times[0]``."""
    is_fault = ~np.isfinite(times)
    is_fault[1:] |= times[1:] < times[:-1]
    at = int(is_fault.argmax())
    if isfinite(times[at]):
        return f"decrease at index {first + at}, from {times[at - 1]} s to {times[at]} s"
    return f"hold {'NaN' if np.isnan(times[at]) else times[at]} at index {first + at}"


def _most_checked(search: TimeSearch) -> int:
    if settings.max_checked_times is not None:
        return settings.max_checked_times
    # A file object, or an array of another library, may well fetch what it is asked for.
    layout = search.layout
    local = layout.medium == "local" if layout else isinstance(search.times, np.ndarray)
    return CHECKED_LOCAL_TIMES if local else CHECKED_REMOTE_TIMES


def _scan(search: TimeSearch, low: int, high: int) -> Disorder | None:
    """Read the times from ``low`` to ``high``, and summarize them if they are out of order."""
    size = _times_per_read(search)
    borders, least, greatest, breaks, finite_edges = [], [], [], [], []
    fault = ""
    # The last finite time so far, in an array that is empty until there is one.
    previous = np.empty(0, search.times.dtype)
    # Reads end at multiples of their size, so that no chunk is decoded twice.
    for first, stop in pairwise([low, *range(low - low % size + size, high, size), high]):
        times = np.asarray(read_from(search.times, slice(first, stop)))
        heads = np.arange(0, len(times), SEGMENT_TIMES)
        borders.append(heads + first)
        if is_in_order(times) and (not len(previous) or previous[0] <= times[0]):
            least.append(times[heads])
            greatest.append(times[np.minimum(heads + SEGMENT_TIMES, len(times)) - 1])
            previous = times[-1:].copy()
            continue
        if not fault:
            fault = first_fault(np.concatenate([previous, times]), first - len(previous) - low)
        least.append(np.fmin.reduceat(times, heads))
        greatest.append(np.fmax.reduceat(times, heads))
        is_finite = np.isfinite(times)
        finite_edges.append(np.diff(is_finite, prepend=True, append=True).nonzero()[0] + first)
        finite = np.concatenate([previous, times[is_finite]])
        steps_back = (finite[1:] < finite[:-1]).nonzero()[0]
        if len(steps_back):
            found = is_finite.nonzero()[0][steps_back + 1 - len(previous)]
            breaks.append(_outermost_in_segments(found) + first)
        previous = finite[-1:].copy()
    if not fault:
        return None
    return Disorder(
        fault,
        np.concatenate([*borders, [high]]),
        np.concatenate(least, dtype=float),
        np.concatenate(greatest, dtype=float),
        np.concatenate([[low], *breaks, [high]]),
        np.concatenate([[low], *finite_edges, [high]]).reshape(-1, 2),
    )


def _outermost_in_segments(indices: Indices) -> Indices:
    """Of ascending indices, keep the first and the last in each segment."""
    changes = np.diff(indices // SEGMENT_TIMES, prepend=-1, append=-1) != 0
    return indices[changes[:-1] | changes[1:]]


def _times_per_read(search: TimeSearch) -> int:
    """Choose how many times the scan reads at once.

    Plain local times come in reads so small that the processor's cache still has them when they
    are compared. Times that are decoded or fetched come in batches of whole chunks.
    """
    layout = search.layout
    if layout is None or (layout.medium == "local" and not layout.filtered):
        return max(1, settings.costs.buffer_bytes // search.times.dtype.itemsize)
    chunk = layout.chunk_shape[0] if layout.filtered else 1
    return max(1, search.batch_times // chunk) * chunk
