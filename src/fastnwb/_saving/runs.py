"""The rows that are kept of a dataset, as runs of consecutive rows."""

import numpy as np

from fastnwb._selection.axes import Axis, Indices, from_runs, offsets_of


class KeptRows:
    """Runs of a dataset's rows, in the order in which they are saved.

    For the rows 7, 8, 9 and 2, ``starts`` is [7, 2], ``lengths`` [3, 1] and ``offsets`` [0, 3, 4].
    Its size depends on the number of runs, and not on that of the rows.
    """

    def __init__(self, starts: Indices, lengths: Indices) -> None:
        self.starts, self.lengths = starts.astype(np.int64), lengths.astype(np.int64)
        self.offsets = offsets_of(self.lengths)
        self.count = int(self.offsets[-1])

    @classmethod
    def of(cls, rows: Indices) -> "KeptRows":
        firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        return cls(rows[firsts], np.diff(firsts, append=len(rows)))

    @classmethod
    def from_to(cls, start: int, stop: int) -> "KeptRows":
        return cls(np.array([start]), np.array([stop - start]))

    def is_same(self, other: "KeptRows") -> bool:
        return np.array_equal(self.starts, other.starts) and np.array_equal(
            self.lengths, other.lengths
        )

    def is_all(self, length: int) -> bool:
        return self.count == length and (not length or self.is_same(self.from_to(0, length)))

    def run_of(self, saved_rows: Indices) -> Indices:
        """The run that each of these rows of the new dataset comes from."""
        return self.offsets.searchsorted(saved_rows, "right") - 1

    def source_of(self, start: int, stop: int) -> Axis:
        """The rows of the source that become the rows from ``start`` to ``stop``."""
        first, last = self.run_of(np.array([start, stop - 1])).tolist()
        bounds = self.offsets[first : last + 2].clip(start, stop)
        skipped = bounds[:-1] - self.offsets[first : last + 1]
        return from_runs(self.starts[first : last + 1] + skipped, np.diff(bounds))

    def kept_before(self, rows: Indices) -> Indices:
        """How many rows are kept before each of these rows of the source. The runs must ascend."""
        run = np.maximum(self.starts.searchsorted(rows, "right") - 1, 0)
        if not len(self.starts):
            return np.zeros_like(rows)
        return self.offsets[run] + (rows - self.starts[run]).clip(0, self.lengths[run])

    def renumber(self, rows: Indices) -> Indices:
        """The new number of each of these rows of the source, or -1 for one that is dropped."""
        if not self.count:
            return np.full(rows.shape, -1)
        # Runs may overlap if a key repeats rows. Of those that start early enough, take the one
        # that reaches furthest.
        order = self.starts.argsort(kind="stable")
        stops = (self.starts + self.lengths)[order]
        reaches_further = stops == np.maximum.accumulate(stops)
        furthest = order[np.maximum.accumulate(np.arange(len(order)) * reaches_further)]
        run = furthest[np.maximum(self.starts[order].searchsorted(rows, "right") - 1, 0)]
        in_run = rows - self.starts[run]
        return np.where(
            (in_run >= 0) & (in_run < self.lengths[run]), self.offsets[run] + in_run, -1
        )
