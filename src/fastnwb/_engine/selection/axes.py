"""The indices that a key selects along one axis, and the position of each in the result.

An `Axis` is a `Stride`, `Points` or `Runs`. It holds its indices in ascending order, since that is
the order of storage. For example:

    key                   axis                                                 ordered
    2:9:3                 Stride(first=2, count=3, step=3)                     yes
    [7, 2, 4]             Points(source=[2, 4, 7], targets=[1, 2, 0])          no
    0:3 and then 10:12    Runs(starts=[0, 10], lengths=[3, 2], targets=[0, 3]) yes

All three kinds have these members:

source, target
    Two keys, such that ``result[target] = array[source]``.
count
    How many positions of the result the axis fills.
first, stop
    The lowest index, and one more than the highest.
run_count
    The number of runs. A run is a series of consecutive indices.
ordered, base
    An axis is ordered if its indices are distinct and land one after another, from position
    ``base`` on.
cover(max_gap)
    The `Cover` of the distinct indices and of every gap of at most ``max_gap`` between them.
cut(edges)
    An axis for each edge, with the indices from there up to the next edge, counted from the edge.
    Their positions in the result stay the same.
packed(cover)
    The same selection, made from an array that holds only ``cover``.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
# One row, a slice, or an array of rows. Numbers are in range, and counted from the start.
Rows: TypeAlias = int | slice | Indices


class Stride:
    """An axis of evenly spaced indices: ``count`` of them, from ``first`` on, ``step`` apart."""

    __slots__ = ("base", "count", "first", "step", "stop")
    ordered = True

    def __init__(self, first: int, count: int, step: int = 1, base: int = 0) -> None:
        self.first = first
        self.count = count
        self.step = step if count > 1 else 1
        self.base = base
        self.stop = first + (count - 1) * step + 1 if count else first

    @property
    def source(self) -> slice:
        return slice(self.first, self.stop, self.step)

    @property
    def target(self) -> slice:
        return slice(self.base, self.base + self.count)

    @property
    def run_count(self) -> int:
        return min(self.count, 1) if self.step == 1 else self.count

    def indices(self) -> Indices:
        return np.arange(self.first, self.stop, self.step, dtype=np.int64)

    def runs(self) -> tuple[Indices, Indices]:
        """Return the starts and the lengths of the runs."""
        if self.step == 1:
            return np.array([self.first], np.int64), np.array([self.count], np.int64)
        return self.indices(), np.ones(self.count, np.int64)

    def cover(self, max_gap: int) -> "Cover":
        if self.step - 1 <= max_gap:
            return Stride(self.first, self.stop - self.first)
        return Stride(self.first, self.count, self.step)

    def cut(self, edges: Sequence[int]) -> Iterator["Axis"]:
        done = 0
        for i, edge in enumerate(edges, 1):
            # How many indices lie below the next edge.
            end = -((self.first - edges[i]) // self.step) if i < len(edges) else self.count
            end = max(0, min(end, self.count))
            first = self.first + done * self.step - edge
            yield Stride(first, end - done, self.step, self.base + done)
            done = end

    def packed(self, cover: "Cover") -> "Axis":
        if isinstance(cover, Stride):
            first = (self.first - cover.first) // cover.step
            return Stride(first, self.count, max(1, self.step // cover.step), self.base)
        return Points(cover.position_of(self.indices()), None, self.base)

    def position_of(self, indices: Indices) -> Indices:
        """Find ``indices`` in an array that holds only this cover."""
        positions = indices - self.first
        return positions if self.step == 1 else positions // self.step

    def section(self, start: int, stop: int) -> "Cover":
        """Return the piece of this cover from position ``start`` up to position ``stop``."""
        return Stride(self.first + start * self.step, stop - start, self.step)


class Points:
    """An axis of single indices, which may repeat.

    ``source[i]`` lands at position ``targets[i]``, or at ``base + i`` if ``targets`` is None.
    """

    __slots__ = ("_diffs", "base", "count", "source", "targets")

    def __init__(
        self, source: Indices, targets: Indices | None, base: int = 0, diffs: Indices | None = None
    ) -> None:
        self.source = source
        self.targets = targets
        self.base = base
        self.count = len(source)
        self._diffs = diffs

    @property
    def first(self) -> int:
        return int(self.source[0])

    @property
    def stop(self) -> int:
        return int(self.source[-1]) + 1

    @property
    def diffs(self) -> Indices:
        """The difference between each index and the next, computed at most once."""
        if self._diffs is None:
            self._diffs = self.source[1:] - self.source[:-1]
        return self._diffs

    @property
    def ordered(self) -> bool:
        return self.targets is None and np.count_nonzero(self.diffs) == self.count - 1

    @property
    def target(self) -> slice | Indices:
        return slice(self.base, self.base + self.count) if self.targets is None else self.targets

    @property
    def run_count(self) -> int:
        return int(np.count_nonzero(self.diffs > 1)) + 1

    def cover(self, max_gap: int) -> "Cover":
        breaks = (self.diffs > max_gap + 1).nonzero()[0]
        return _join(self.source, self.source, breaks, end_to_stop=1)

    def cut(self, edges: Sequence[int]) -> Iterator["Axis"]:
        ends = [*self.source.searchsorted(edges[1:]).tolist(), self.count]
        done = 0
        for edge, end in zip(edges, ends, strict=True):
            targets = None if self.targets is None else self.targets[done:end]
            yield Points(self.source[done:end] - edge, targets, self.base + done)
            done = end

    def packed(self, cover: "Cover") -> "Axis":
        return Points(cover.position_of(self.source), self.targets, self.base)


@dataclass(slots=True, eq=False)
class Runs:
    """An axis of runs of consecutive indices. The runs may overlap, and none is empty.

    Run ``i`` has ``lengths[i]`` indices from ``starts[i]`` on, and lands from position
    ``targets[i]`` on. `position_of` and `section` are only for runs that are a `Cover`, and do what
    they do in `Stride`.
    """

    starts: Indices
    lengths: Indices
    targets: Indices
    count: int  # the sum of the lengths
    ordered: bool

    @property
    def first(self) -> int:
        return int(self.starts[0])

    @property
    def stop(self) -> int:
        if self.ordered:
            return int(self.starts[-1] + self.lengths[-1])
        return int((self.starts + self.lengths).max())

    @property
    def base(self) -> int:
        return int(self.targets[0])

    @property
    def source(self) -> Indices:
        return expand_runs(self.starts, self.lengths)

    @property
    def target(self) -> slice | Indices:
        if self.ordered:
            return slice(self.base, self.base + self.count)
        return expand_runs(self.targets, self.lengths)

    @property
    def run_count(self) -> int:
        return len(self.starts)

    def indices(self) -> Indices:
        return self.source

    def runs(self) -> tuple[Indices, Indices]:
        return self.starts, self.lengths

    def cover(self, max_gap: int) -> "Cover":
        if self.ordered and not max_gap and not self.base:
            return self
        stops = self.starts + self.lengths
        if not self.ordered:
            # A run may end before an earlier one does.
            np.maximum.accumulate(stops, out=stops)
        breaks = (self.starts[1:] - stops[:-1] > max_gap).nonzero()[0]
        return _join(self.starts, stops, breaks)

    def cut(self, edges: Sequence[int]) -> Iterator["Axis"]:
        # A cell reaches from one bound to the next. A run has a piece in each cell that it touches.
        bounds = np.array([*edges, max(self.stop, edges[-1] + 1)], np.int64)
        stops = self.starts + self.lengths
        first_cells = bounds.searchsorted(self.starts, "right") - 1
        piece_counts = bounds.searchsorted(stops) - first_cells

        # From here on, each array has an item for each piece, sorted by cell.
        cells = expand_runs(first_cells, piece_counts)
        runs = np.arange(len(piece_counts)).repeat(piece_counts)
        if not self.ordered:
            by_cell = cells.argsort(kind="stable")
            cells, runs = cells[by_cell], runs[by_cell]
        origins = bounds[cells]
        run_starts = self.starts[runs]
        starts = np.maximum(run_starts, origins)
        lengths = np.minimum(stops[runs], bounds[cells + 1]) - starts
        targets = self.targets[runs]
        targets += starts - run_starts
        starts -= origins

        ends = cells.searchsorted(np.arange(len(edges)), "right")
        counts = np.diff(offsets_of(lengths)[ends], prepend=0)
        done = 0
        for end, count in zip(ends.tolist(), counts.tolist(), strict=True):
            if end - done == 1:
                yield Stride(int(starts[done]), count, 1, int(targets[done]))
            else:
                pieces = slice(done, end)
                yield Runs(starts[pieces], lengths[pieces], targets[pieces], count, self.ordered)
            done = end

    def packed(self, cover: "Cover") -> "Axis":
        starts = cover.position_of(self.starts)
        return Runs(starts, self.lengths, self.targets, self.count, self.ordered)

    def position_of(self, indices: Indices) -> Indices:
        runs = self.starts.searchsorted(indices, "right") - 1
        return indices - (self.starts - self.targets)[runs]

    def section(self, start: int, stop: int) -> "Cover":
        if stop - start == self.count:
            return self
        # Take the runs that hold any of these positions, and trim the last and the first.
        low, high = self.targets.searchsorted((start + 1, stop)).tolist()
        starts, lengths = self.starts[low - 1 : high].copy(), self.lengths[low - 1 : high].copy()
        lengths[-1] = stop - self.targets[high - 1]
        skipped = start - self.targets[low - 1]
        starts[0] += skipped
        lengths[0] -= skipped
        return _cover_of_runs(starts, lengths)


Axis: TypeAlias = Stride | Points | Runs
# A cover is what storage is asked for along one axis: the selected indices, and perhaps some gaps.
# It is ordered, and lands at position 0. For [7, 2, 4], `cover(1)` is the runs 2:5 and 7:8.
Cover: TypeAlias = Stride | Runs


def from_indices(indices: Indices, base: int = 0) -> Axis:
    """Make the axis that selects ``indices``, which land in the order given from ``base`` on."""
    count = len(indices)
    if count < 2:
        return Stride(int(indices[0]) if count else 0, count, 1, base)
    diffs = indices[1:] - indices[:-1]
    least_diff = diffs.item(diffs.argmin())
    if least_diff < 0:
        order = indices.argsort()
        return Points(indices[order], order + base if base else order)
    first = int(indices[0])
    if least_diff and first + least_diff * (count - 1) == indices[-1]:
        return Stride(first, count, least_diff, base)
    return Points(indices, None, base, diffs)


def from_runs(starts: Indices, lengths: Indices) -> Axis:
    """Make the axis that selects these runs, in the order given. They may be empty or overlap."""
    if np.count_nonzero(lengths) < len(lengths):
        filled = lengths.nonzero()[0]
        starts, lengths = starts[filled], lengths[filled]
    if not len(starts):
        return Stride(0, 0)
    stops = starts + lengths
    gaps = starts[1:] - stops[:-1]
    if not len(gaps) or gaps[gaps.argmin()] >= 0:
        return _join(starts, stops, gaps.nonzero()[0])
    offsets = offsets_of(lengths)
    order = starts.argsort()
    return Runs(starts[order], lengths[order], offsets[order], int(offsets[-1]), False)


def axis_of_rows(rows: Rows, length: int) -> Axis:
    """Return parsed rows in the normal form of a selection."""
    if isinstance(rows, int):
        return Stride(rows, 1)
    if isinstance(rows, slice):
        start, stop, step = rows.indices(length)
        if step > 0:
            return Stride(start, len(range(start, stop, step)), step)
        rows = np.arange(start, stop, step)
    return from_indices(rows)


def requested_indices(axis: Axis) -> Indices:
    """Return the indices in the order of the result. This undoes `from_indices`."""
    source = axis.indices() if isinstance(axis, Stride) else axis.source
    target = axis.target
    if isinstance(target, slice):
        return source
    indices = np.empty(axis.count, np.int64)
    indices[target] = source
    return indices


def offsets_of(lengths: Indices) -> Indices:
    """Lay runs end to end, and return where each starts and the total: [3, 2] gives [0, 3, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def expand_runs(starts: Indices, lengths: Indices) -> Indices:
    """List every index of the runs: starts [10, 0] and lengths [2, 3] give [10, 11, 0, 1, 2]."""
    indices = (starts - offsets_of(lengths)[:-1]).repeat(lengths)
    indices += np.arange(len(indices))
    return indices


def _join(starts: Indices, ends: Indices, breaks: Indices, end_to_stop: int = 0) -> Cover:
    """Join ascending pieces into runs. A new run begins after each piece listed in ``breaks``.

    Piece ``i`` is ``starts[i] : ends[i] + end_to_stop``. Adding that late saves a long temporary.
    """
    if not len(breaks):
        return Stride(int(starts[0]), int(ends[-1] - starts[0]) + end_to_stop)
    run_starts = np.concatenate((starts[:1], starts[1:][breaks]))
    lengths = np.concatenate((ends[breaks], ends[-1:])) - run_starts + end_to_stop
    return _cover_of_runs(run_starts, lengths)


def _cover_of_runs(starts: Indices, lengths: Indices) -> Cover:
    if len(starts) == 1:
        return Stride(int(starts[0]), int(lengths[0]))
    offsets = offsets_of(lengths)
    return Runs(starts, lengths, offsets[:-1], int(offsets[-1]), True)
