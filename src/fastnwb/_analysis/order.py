"""Check that stored times ascend, and find times among those that do not."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import isfinite
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from fastnwb._arrays.protocols import ArrayReader, Indexable, read_from, reader_of
from fastnwb._selection.axes import Array, Indices
from fastnwb._settings import settings
from fastnwb._tables.time_search import Span, TimeSearch, ascends, merge_intervals

# Over four hours at 1 kHz. As float64 they take 128 MiB, which a disk gives in under a second.
CHECKED_LOCAL_TIMES = 2**24
# As float64 they take 8 MiB, which come from a URL as soon as the rounds of a search would.
CHECKED_REMOTE_TIMES = 2**20
# Going through a block of this many times takes about as long as one small read.
BLOCK_TIMES = 4096


@dataclass(frozen=True)
class Disorder:
    """A summary of times that do not ascend, which takes a few numbers for each block of them.

    A *break* is the index of a finite time that is below the finite time before it.
    """

    # The first fault, in words.
    where: str
    # The index at which each block starts, and at last the end.
    borders: Indices
    # The extremes of each block. They are NaN only if all its times are.
    least: Array
    greatest: Array
    # The first and the last break of each block, between the start and the end of all the times.
    breaks: Indices
    # The start and the stop of each run of finite times. Some runs may be empty.
    finite_spans: Indices

    def blocks_in(self, starts: Array, stops: Array) -> Indices:
        """The blocks that may hold a time in one of the intervals, which ascend and are apart."""
        later = np.append(starts, np.nan)[stops.searchsorted(self.least)]
        return (later <= self.greatest).nonzero()[0]

    def within(
        self, search: TimeSearch, starts: Array, stops: Array
    ) -> Iterator[tuple[Indices, Array]]:
        """Block by block, the indices and the values of the times in any of these intervals."""
        starts, stops = merge_intervals(starts, stops)
        blocks = self.blocks_in(starts, stops)
        spans = np.column_stack([self.borders[blocks], self.borders[blocks + 1]]).tolist()
        starts = np.append(starts, np.nan)
        for (low, _), times in zip(spans, search.load(spans), strict=True):
            inside = (starts[stops.searchsorted(times)] <= times).nonzero()[0]
            yield inside + low, times[inside]


# For each array and span: the version of the times that was checked, and what was found.
Findings: TypeAlias = dict[Span, tuple[Hashable, Disorder | None]]
_findings: WeakKeyDictionary[ArrayReader, Findings] = WeakKeyDictionary()


class OrderCheck:
    """The check of one span of times. What it finds is kept for as long as it is sure to hold."""

    def __init__(self, times: Indexable, span: Span) -> None:
        reader, self._span = reader_of(times), span
        # False if the times are too many to check.
        self.applies = span[1] - span[0] <= _most_checked(times)
        self._version = reader.version_of(*span) if reader and self.applies else None
        self._findings: Findings = {}
        if reader and self._version is not None:
            self._findings = _findings.setdefault(reader, {})

    @property
    def is_due(self) -> bool:
        found = self._findings.get(self._span)
        return self.applies and (found is None or found[0] != self._version)

    def disorder(self, search: TimeSearch) -> Disorder | None:
        """None if they ascend, or are too many to check. ``search`` may be of a copy of them."""
        if self.is_due:
            self._findings[self._span] = self._version, _scan(search, self._span)
        return self._findings[self._span][1] if self.applies else None

    def note_in_order(self) -> None:
        """For a caller that has loaded the times anyway."""
        self._findings[self._span] = self._version, None


def _most_checked(times: Indexable) -> int:
    if settings.max_checked_times is not None:
        return settings.max_checked_times
    # A file object, or an array of another library, may well fetch what it is asked for.
    reader = reader_of(times)
    local = reader.storage().layout.medium == "local" if reader else isinstance(times, np.ndarray)
    return CHECKED_LOCAL_TIMES if local else CHECKED_REMOTE_TIMES


def is_in_order(times: Array) -> bool:
    """Whether they are all finite, and ascend."""
    return not len(times) or (ascends(times) and isfinite(times[0]) and isfinite(times[-1]))


def first_fault(times: Array, first: int = 0) -> str:
    """Words for the first time that is out of order. ``first`` is the index of ``times[0]``."""
    is_fault = ~np.isfinite(times)
    is_fault[1:] |= times[1:] < times[:-1]
    at = int(is_fault.argmax())
    if isfinite(times[at]):
        return f"decrease at index {first + at}, from {times[at - 1]} s to {times[at]} s"
    return f"hold {'NaN' if np.isnan(times[at]) else times[at]} at index {first + at}"


def _scan(search: TimeSearch, span: Span) -> Disorder | None:
    """Read the times in batches, and summarize them if they are out of order."""
    low, high = span
    if low == high:
        return None
    step = _times_per_read(search)
    borders, least, greatest, breaks, finite_edges = [], [], [], [], []
    where = ""
    # The last finite time so far, in an array that is empty until there is one.
    previous = np.empty(0, search.times.dtype)
    for first, stop in pairwise([low, *range(low - low % step + step, high, step), high]):
        times = np.asarray(read_from(search.times, slice(first, stop)))
        heads = np.arange(0, len(times), BLOCK_TIMES)
        borders.append(heads + first)
        if is_in_order(times) and (not len(previous) or previous[0] <= times[0]):
            least.append(times[heads])
            greatest.append(times[np.minimum(heads + BLOCK_TIMES, len(times)) - 1])
            previous = times[-1:].copy()
            continue
        if not where:
            where = first_fault(np.concatenate([previous, times]), first - len(previous) - low)
        least.append(np.fmin.reduceat(times, heads))
        greatest.append(np.fmax.reduceat(times, heads))
        is_finite = np.isfinite(times)
        finite_edges.append(np.diff(is_finite, prepend=True, append=True).nonzero()[0] + first)
        finite = np.concatenate([previous, times[is_finite]])
        steps_back = (finite[1:] < finite[:-1]).nonzero()[0]
        if len(steps_back):
            found = is_finite.nonzero()[0][steps_back + 1 - len(previous)]
            breaks.append(_outermost_in_blocks(found) + first)
        previous = finite[-1:].copy()
    if not where:
        return None
    return Disorder(
        where,
        np.concatenate([*borders, [high]]),
        np.concatenate(least, dtype=float),
        np.concatenate(greatest, dtype=float),
        np.concatenate([[low], *breaks, [high]]),
        np.concatenate([[low], *finite_edges, [high]]).reshape(-1, 2),
    )


def _outermost_in_blocks(indices: Indices) -> Indices:
    """Of ascending indices, keep the first and the last in each block."""
    changes = np.diff(indices // BLOCK_TIMES, prepend=-1, append=-1) != 0
    return indices[changes[:-1] | changes[1:]]


def _times_per_read(search: TimeSearch) -> int:
    """So few that the processor's cache still has them, unless they are decoded or fetched."""
    reader = reader_of(search.times)
    layout = reader.storage().layout if reader else None
    if layout is None or (layout.medium == "local" and not layout.filtered):
        return max(1, settings.costs.buffer_bytes // search.times.dtype.itemsize)
    chunk = layout.chunk_shape[0] if layout.filtered else 1
    return max(1, search.batch // chunk) * chunk
