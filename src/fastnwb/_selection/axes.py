"""What a key picks along one axis, and where each pick lands in the result.

Picks are always held in ascending order, since that is the order of storage. An axis is
*ordered* if its picks are distinct and land one after another, starting at ``base``. All three
kinds have ``source`` and ``target``, such that ``result[target] = array[source]``.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]


def offsets_of(lengths: Indices) -> Indices:
    """Where each run starts when runs are laid end to end, followed by their total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def expand_runs(starts: Indices, lengths: Indices) -> Indices:
    """Every index of the runs, in the order of the runs."""
    offsets = offsets_of(lengths)
    indices = (starts - offsets[:-1]).repeat(lengths)
    indices += np.arange(len(indices))
    return indices


class Stride:
    """Evenly spaced picks."""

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
        if self.step == 1:
            return np.array([self.first], np.int64), np.array([self.count], np.int64)
        return self.indices(), np.ones(self.count, np.int64)

    def cover(self, max_gap: int) -> "Cover":
        """The distinct picks, together with every gap of at most ``max_gap`` between them."""
        if self.step - 1 <= max_gap:
            return Stride(self.first, self.stop - self.first)
        return Stride(self.first, self.count, self.step)

    def cut(self, edges: Sequence[int]) -> Iterator["Axis"]:
        """The picks from each edge up to the next, counted from that edge."""
        done = 0
        for i, edge in enumerate(edges, 1):
            end = self.count
            if i < len(edges):
                end = max(0, min(end, -((self.first - edges[i]) // self.step)))
            first = self.first + done * self.step - edge
            yield Stride(first, end - done, self.step, self.base + done)
            done = end

    def packed(self, cover: "Cover") -> "Axis":
        """The same picks, made from an array that holds only ``cover``."""
        if isinstance(cover, Stride):
            first = (self.first - cover.first) // cover.step
            return Stride(first, self.count, max(1, self.step // cover.step), self.base)
        return Points(cover.position_of(self.indices()), None, self.base)

    def position_of(self, indices: Indices) -> Indices:
        """Where these indices are in an array that holds only the picks."""
        positions = indices - self.first
        return positions if self.step == 1 else positions // self.step

    def index_at(self, positions: Indices) -> Indices:
        """The inverse of `position_of`."""
        return positions * self.step + self.first

    def section(self, start: int, stop: int) -> "Cover":
        """The picks from position ``start`` to position ``stop``."""
        return Stride(self.first + start * self.step, stop - start, self.step)


class Points:
    """Single picks. Pick ``i`` lands at ``targets[i]``, or at ``base + i`` without targets."""

    __slots__ = ("_steps", "base", "count", "source", "targets")

    def __init__(
        self, source: Indices, targets: Indices | None, base: int = 0, steps: Indices | None = None
    ) -> None:
        self.source = source
        self.targets = targets
        self.base = base
        self.count = len(source)
        self._steps = steps

    @property
    def first(self) -> int:
        return int(self.source[0])

    @property
    def stop(self) -> int:
        return int(self.source[-1]) + 1

    @property
    def steps(self) -> Indices:
        if self._steps is None:
            self._steps = self.source[1:] - self.source[:-1]
        return self._steps

    @property
    def ordered(self) -> bool:
        return self.targets is None and np.count_nonzero(self.steps) == self.count - 1

    @property
    def target(self) -> slice | Indices:
        return slice(self.base, self.base + self.count) if self.targets is None else self.targets

    @property
    def run_count(self) -> int:
        return int(np.count_nonzero(self.steps > 1)) + 1

    def cover(self, max_gap: int) -> "Cover":
        breaks = (self.steps > max_gap + 1).nonzero()[0]
        return _cover_between(self.source, self.source, 1, breaks)

    def cut(self, edges: Sequence[int]) -> Iterator["Axis"]:
        ends = [*self.source.searchsorted(edges[1:]).tolist(), self.count]
        done = 0
        for edge, end in zip(edges, ends, strict=True):
            targets = None if self.targets is None else self.targets[done:end]
            yield Points(self.source[done:end] - edge, targets, self.base + done)
            done = end

    def packed(self, cover: "Cover") -> "Axis":
        return Points(cover.position_of(self.source), self.targets, self.base)


class Runs:
    """Runs of consecutive picks, which may overlap. Run ``i`` lands at ``targets[i]``."""

    __slots__ = ("count", "lengths", "ordered", "starts", "targets")

    def __init__(
        self, starts: Indices, lengths: Indices, targets: Indices, count: int, ordered: bool
    ) -> None:
        self.starts = starts
        self.lengths = lengths
        self.targets = targets
        self.count = count
        self.ordered = ordered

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
            np.maximum.accumulate(stops, out=stops)
        breaks = (self.starts[1:] - stops[:-1] > max_gap).nonzero()[0]
        return _cover_between(self.starts, stops, 0, breaks)

    def cut(self, edges: Sequence[int]) -> Iterator["Axis"]:
        bounds = np.array([*edges, max(self.stop, edges[-1] + 1)], np.int64)
        stops = self.starts + self.lengths
        # Each run becomes one piece for each cell that it touches.
        first_cells = bounds.searchsorted(self.starts, "right") - 1
        pieces = bounds.searchsorted(stops) - first_cells
        cells = expand_runs(first_cells, pieces)
        run = np.arange(len(pieces)).repeat(pieces)
        if not self.ordered:
            by_cell = cells.argsort(kind="stable")
            cells, run = cells[by_cell], run[by_cell]
        origins, run_starts = bounds[cells], self.starts[run]
        starts = np.maximum(run_starts, origins)
        lengths = np.minimum(stops[run], bounds[cells + 1]) - starts
        targets = self.targets[run]
        targets += starts - run_starts
        starts -= origins
        ends = cells.searchsorted(np.arange(len(edges)), "right")
        counts = np.diff(offsets_of(lengths)[ends], prepend=0)
        done = 0
        for end, count in zip(ends.tolist(), counts.tolist(), strict=True):
            if end - done == 1:
                yield Stride(int(starts[done]), count, 1, int(targets[done]))
            else:
                part = slice(done, end)
                yield Runs(starts[part], lengths[part], targets[part], count, self.ordered)
            done = end

    def packed(self, cover: "Cover") -> "Axis":
        starts = cover.position_of(self.starts)
        return Runs(starts, self.lengths, self.targets, self.count, self.ordered)

    def position_of(self, indices: Indices) -> Indices:
        run = self.starts.searchsorted(indices, "right") - 1
        return indices - (self.starts - self.targets)[run]

    def index_at(self, positions: Indices) -> Indices:
        run = self.targets.searchsorted(positions, "right") - 1
        return positions + (self.starts - self.targets)[run]

    def section(self, start: int, stop: int) -> "Cover":
        if stop - start == self.count:
            return self
        low, high = self.targets.searchsorted((start + 1, stop)).tolist()
        starts, lengths = self.starts[low - 1 : high].copy(), self.lengths[low - 1 : high].copy()
        lengths[-1] = stop - self.targets[high - 1]
        skipped = start - self.targets[low - 1]
        starts[0] += skipped
        lengths[0] -= skipped
        return _ordered_runs(starts, lengths)


Axis: TypeAlias = Stride | Points | Runs
# An ordered axis that lands at 0: the form in which storage is asked for data.
Cover: TypeAlias = Stride | Runs


def _ordered_runs(starts: Indices, lengths: Indices) -> Cover:
    if len(starts) == 1:
        return Stride(int(starts[0]), int(lengths[0]))
    offsets = offsets_of(lengths)
    return Runs(starts, lengths, offsets[:-1], int(offsets[-1]), True)


def _cover_between(starts: Indices, ends: Indices, past_end: int, breaks: Array) -> Cover:
    """Join pieces into runs, with a new run after each piece listed in ``breaks``."""
    if not len(breaks):
        return Stride(int(starts[0]), int(ends[-1] - starts[0]) + past_end)
    firsts = np.concatenate((starts[:1], starts[1:][breaks]))
    return _ordered_runs(firsts, np.concatenate((ends[breaks], ends[-1:])) - firsts + past_end)


def from_indices(indices: Indices, base: int = 0) -> Axis:
    """The axis that picks ``indices``, and lands them in the order given from ``base`` on."""
    count = len(indices)
    if count < 2:
        return Stride(int(indices[0]) if count else 0, count, 1, base)
    steps = indices[1:] - indices[:-1]
    least = steps.item(steps.argmin())
    if least < 0:
        order = indices.argsort()
        return Points(indices[order], order + base if base else order)
    first = int(indices[0])
    if least and first + least * (count - 1) == indices[-1]:
        return Stride(first, count, least, base)
    return Points(indices, None, base, steps)


def from_runs(starts: Indices, lengths: Indices) -> Axis:
    """The axis that picks the runs, in the order given. Runs may be empty or overlap."""
    if np.count_nonzero(lengths) < len(lengths):
        filled = lengths.nonzero()[0]
        starts, lengths = starts[filled], lengths[filled]
    if not len(starts):
        return Stride(0, 0)
    stops = starts + lengths
    gaps = starts[1:] - stops[:-1]
    if not len(gaps) or gaps[gaps.argmin()] >= 0:
        return _cover_between(starts, stops, 0, gaps.nonzero()[0])
    offsets = offsets_of(lengths)
    order = starts.argsort()
    return Runs(starts[order], lengths[order], offsets[order], int(offsets[-1]), False)


def requested_indices(axis: Axis) -> Indices:
    """The index that each position of the result comes from."""
    source = axis.indices() if isinstance(axis, Stride) else axis.source
    target = axis.target
    if isinstance(target, slice):
        return source
    indices = np.empty(axis.count, np.int64)
    indices[target] = source
    return indices
