"""Some rows of an array, and the translation between their numbers and those of the array."""

from collections.abc import Iterable

import numpy as np

from fastnwb._engine.selection import axes
from fastnwb._engine.selection.axes import Axis, Indices, Runs, Stride


class KeptRows:
    """Runs of an array's *stored* rows, which are numbered anew as if the others were deleted.

    For the rows 7, 8, 9 and 2, ``starts`` is [7, 2], ``lengths`` [3, 1] and ``offsets`` [0, 3, 4].
    Its size depends on the number of runs, and not on that of the rows.
    """

    def __init__(self, starts: Indices, lengths: Indices) -> None:
        self.starts, self.lengths = starts.astype(np.int64), lengths.astype(np.int64)
        self.offsets = axes.offsets_of(self.lengths)
        self.count = int(self.offsets[-1])
        # How much later each run is stored than it is numbered.
        self._shifts = self.starts - self.offsets[:-1]

    @classmethod
    def of(cls, rows: Indices) -> "KeptRows":
        firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        return cls(rows[firsts], np.diff(firsts, append=len(rows)))

    @classmethod
    def from_to(cls, start: int, stop: int) -> "KeptRows":
        return cls(np.array([start]), np.array([stop - start]))

    @classmethod
    def joined(cls, parts: Iterable["KeptRows"]) -> "KeptRows":
        """The rows of all parts in turn, in as few runs as they can have."""
        runs = [np.stack([part.starts, part.lengths]) for part in parts]
        starts, lengths = np.concatenate([np.empty((2, 0), np.int64), *runs], axis=1)
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        firsts = np.flatnonzero(starts != np.r_[-1, starts + lengths][:-1])
        return cls(starts[firsts], np.diff(axes.offsets_of(lengths)[np.r_[firsts, len(starts)]]))

    def union(self, other: "KeptRows") -> "KeptRows":
        """The rows that are in either, once each and ascending."""
        starts, lengths = np.r_[self.starts, other.starts], np.r_[self.lengths, other.lengths]
        order = starts[lengths > 0].argsort()
        starts, lengths = starts[lengths > 0][order], lengths[lengths > 0][order]
        stops = np.maximum.accumulate(starts + lengths)
        starts = np.maximum(starts, np.r_[0, stops][:-1])
        return self.joined([KeptRows(starts, stops - starts)])

    def indices(self) -> Indices:
        return axes.expand_runs(self.starts, self.lengths)

    def is_same(self, other: "KeptRows") -> bool:
        one, two = self.joined([self]), self.joined([other])
        return np.array_equal(one.starts, two.starts) and np.array_equal(one.lengths, two.lengths)

    def is_all(self, length: int) -> bool:
        return self.count == length and (not length or self.is_same(self.from_to(0, length)))

    def run_of(self, rows: Indices) -> Indices:
        """The run that each of these kept rows is in."""
        return self.offsets.searchsorted(rows, "right") - 1

    def stored(self, rows: Axis) -> Axis:
        """Translate kept rows to stored rows. A run of them is cut where rows are left out."""
        offsets = self.offsets
        if isinstance(rows, Runs):
            order = rows.targets.argsort()
            firsts, counts = rows.starts[order], rows.lengths[order]
        elif isinstance(rows, Stride):
            firsts, counts = rows.runs()
        else:
            indices = axes.requested_indices(rows)
            return axes.from_indices(indices + self._shifts[self.run_of(indices)])
        ends = firsts + counts
        first_runs = self.run_of(firsts)
        run_counts = np.maximum(offsets.searchsorted(ends) - first_runs, 0)
        runs = axes.expand_runs(first_runs, run_counts)
        starts = np.maximum(firsts.repeat(run_counts), offsets[runs])
        stops = np.minimum(ends.repeat(run_counts), offsets[runs + 1])
        return axes.from_runs(starts + self._shifts[runs], stops - starts)

    def count_before(self, rows: Indices) -> Indices:
        """How many rows are kept before each of these stored rows. The runs must ascend."""
        if not len(self.starts):
            return np.zeros_like(rows)
        run = np.maximum(self.starts.searchsorted(rows, "right") - 1, 0)
        return self.offsets[run] + (rows - self.starts[run]).clip(0, self.lengths[run])

    def renumber(self, rows: Indices) -> Indices:
        """The new number of each of these stored rows, or -1 for one that is dropped."""
        if not self.count:
            return np.full(rows.shape, -1)
        # Runs may overlap if a key repeats rows. Of those that start early enough, take the one
        # that reaches furthest.
        order = self.starts.argsort(kind="stable")
        stops = (self.starts + self.lengths)[order]
        reaches_further = stops == np.maximum.accumulate(stops)
        candidates = np.where(reaches_further, np.arange(len(order)), 0)
        furthest = order[np.maximum.accumulate(candidates)]
        run = furthest[np.maximum(self.starts[order].searchsorted(rows, "right") - 1, 0)]
        in_run = rows - self.starts[run]
        return np.where(
            (in_run >= 0) & (in_run < self.lengths[run]), self.offsets[run] + in_run, -1
        )
