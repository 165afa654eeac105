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

import threading
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import isfinite
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from fastnwb._common.progress import Advance, progress_bar
from fastnwb._common.settings import settings
from fastnwb._engine.arrays.protocols import ArrayReader, Indexable, Job, read_from, reader_of
from fastnwb._engine.arrays.threads import lock_checks, run_jobs
from fastnwb._engine.selection.axes import Array, Indices
from fastnwb._engine.times.search import Span, Times, TimeSearch, ascends, merge_intervals, spans_of

# Going through a segment of this many times takes about as long as one small read.
SEGMENT_TIMES = 4096

# A job of the check that waited for jobs of its own could leave no thread to run them. So, like a
# thread that holds a library's lock, it decodes what it reads by itself.
_this_thread = threading.local()
lock_checks.append(lambda: getattr(_this_thread, "is_checking", False))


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
        most = settings.max_checked_times
        self._is_waived = most is not None and span[1] - span[0] > most
        reader = reader_of(search.times)
        self._version = reader.version_of(*span) if reader and not self._is_waived else None
        self._findings: Findings = {}
        if reader and self._version is not None:
            self._findings = _findings.setdefault(reader, {})
        found = self._findings.get(span)
        is_known = self._is_waived or (found is not None and found[0] == self._version)
        # How many times `disorder` would read.
        self.due_times = 0 if is_known else span[1] - span[0]

    def disorder(self, search: TimeSearch, advance: Advance) -> Disorder | None:
        """Return how the times are out of order, or None if they ascend or the user vouches so.

        ``search`` reads the times, or a copy of them in memory. ``advance`` moves a `checking_bar`.
        """
        if self._is_waived or self._span[0] == self._span[1]:
            return None
        if self.due_times:
            self._findings[self._span] = self._version, _join(_scan(search, *self._span, advance))
        return self._findings[self._span][1]

    def note_in_order(self) -> None:
        """Record that the times ascend, which a caller saw when it loaded them anyway."""
        self._findings[self._span] = self._version, None


def checking_bar(count: int) -> AbstractContextManager[Advance]:
    """Return the progress bar for checking so many times."""
    if not count:
        return nullcontext(lambda count: None)
    label = "Checking the order of times (see max_checked_times)"
    return progress_bar(count, " times", label)


def is_in_order(times: Array) -> bool:
    """Tell whether the times are all finite, and ascend."""
    return not len(times) or (ascends(times) and isfinite(times[0]) and isfinite(times[-1]))


def in_stored_order(order: Indices, firsts: Indices, counts: Indices) -> Indices:
    """List the indices of runs of sorted times, each run by index. ``order`` sorts the times."""
    runs = (np.sort(order[low:high]) for low, high in spans_of(firsts, counts))
    return np.concatenate([order[:0], *runs])


def first_fault(times: Array, first: int = 0) -> str:
    """Describe the first time that is out of order. ``first`` is the index of ``times[0]``."""
    at = _first_fault_index(times)
    if isfinite(times[at]):
        return f"decrease at index {first + at}, from {times[at - 1]} s to {times[at]} s"
    return f"hold {'NaN' if np.isnan(times[at]) else times[at]} at index {first + at}"


def _first_fault_index(times: Array) -> int:
    is_fault = ~np.isfinite(times)
    is_fault[1:] |= times[1:] < times[:-1]
    return int(is_fault.argmax())


class _Summary(NamedTuple):
    """What one read of the check has found. Most fields are its share of those of `Disorder`."""

    span: Span
    least: Array
    greatest: Array
    # The indices and the values of the first and the last finite time. Empty if there is none.
    end_indices: Indices
    end_times: Array
    breaks: Indices = np.empty(0, np.int64)
    finite_edges: Indices = np.empty(0, np.int64)
    # The first faulty time and any before it, and the index at which these one or two start.
    fault: tuple[int, Array] | None = None


def _scan(search: TimeSearch, low: int, high: int, advance: Advance) -> list[_Summary]:
    """Read and summarize the times from ``low`` to ``high``, a bounded number at once.

    Each thread reads local times for itself, so few that the processor's cache still has them when
    they are compared. Others come in large reads, which use threads and requests on their own.
    """
    layout, times, costs = search.layout, search.times, settings.costs
    is_local = layout.medium == "local" if layout else isinstance(times, np.ndarray)
    read_bytes = costs.buffer_bytes if is_local else costs.fetch_ahead_bytes
    # Reads end where chunks do, so that no chunk is decoded twice.
    chunk = layout.chunk_shape[0] if layout and layout.filtered else 1
    size = max(1, read_bytes // times.dtype.itemsize // chunk) * chunk
    spans = list(pairwise([low, *range(low - low % size + size, high, size), high]))
    per_job = max(1, costs.step_bytes // (size * times.dtype.itemsize))
    threads = settings.threads if is_local and len(spans) > per_job else 1
    summaries: list[_Summary] = []

    def summarize(some: list[Span]) -> None:
        _this_thread.is_checking = threads > 1
        try:
            summaries.extend([_summarize(times, *span) for span in some])
        finally:
            _this_thread.is_checking = False

    def jobs() -> Iterator[Job]:
        for first in range(0, len(spans), per_job):
            some = spans[first : first + per_job]
            yield partial(summarize, some)
            advance(some[-1][1] - some[0][0])

    run_jobs(jobs(), threads)
    return sorted(summaries, key=lambda summary: summary.span)


def _summarize(stored: Indexable, first: int, stop: int) -> _Summary:
    times = np.asarray(read_from(stored, slice(first, stop)))
    heads = np.arange(0, len(times), SEGMENT_TIMES)
    if is_in_order(times):
        lasts = np.minimum(heads + SEGMENT_TIMES, len(times)) - 1
        ends = np.array([first, stop - 1])
        return _Summary((first, stop), times[heads], times[lasts], ends, times[[0, -1]])
    is_finite = np.isfinite(times)
    indices, finite = is_finite.nonzero()[0], times[is_finite]
    ends = indices[[0, -1]] if len(indices) else indices
    at = _first_fault_index(times)
    return _Summary(
        (first, stop),
        np.fmin.reduceat(times, heads),
        np.fmax.reduceat(times, heads),
        ends + first,
        times[ends],
        _outermost_in_segments(indices[1:][finite[1:] < finite[:-1]]) + first,
        np.diff(is_finite, prepend=True, append=True).nonzero()[0] + first,
        (first + max(at - 1, 0), times[max(at - 1, 0) : at + 1].copy()),
    )


def _join(summaries: list[_Summary]) -> Disorder | None:
    """Put together the summaries of consecutive times. Returns None if the times are in order."""
    faults = [summary.fault for summary in summaries if summary.fault]
    breaks = [summary.breaks for summary in summaries]
    for earlier, later in pairwise(each for each in summaries if len(each.end_times)):
        if later.end_times[0] < earlier.end_times[1]:
            breaks.append(later.end_indices[:1])
            pair = np.r_[earlier.end_times[1], later.end_times[0]]
            faults.append((int(later.end_indices[0]) - 1, pair))
    if not faults:
        return None
    low, high = summaries[0].span[0], summaries[-1].span[1]
    first, times = min(faults, key=lambda fault: fault[0] + len(fault[1]))
    return Disorder(
        first_fault(times, first - low),
        np.concatenate([*(np.arange(*each.span, SEGMENT_TIMES) for each in summaries), [high]]),
        np.concatenate([each.least for each in summaries], dtype=float),
        np.concatenate([each.greatest for each in summaries], dtype=float),
        np.sort(np.concatenate([[low], *breaks, [high]])),
        np.concatenate([[low], *(each.finite_edges for each in summaries), [high]]).reshape(-1, 2),
    )


def _outermost_in_segments(indices: Indices) -> Indices:
    """Of ascending indices, keep the first and the last in each segment."""
    changes = np.diff(indices // SEGMENT_TIMES, prepend=-1, append=-1) != 0
    return indices[changes[:-1] | changes[1:]]
