"""Average the counts of a train over the events of each label, a batch of events at a time."""

from itertools import pairwise

import numpy as np
import pandas as pd
from hdmf.common import DynamicTableRegion, VectorIndex
from hdmf.container import Data

from fastnwb._analysis.bins import Bins, Intervals
from fastnwb._analysis.inputs import as_array
from fastnwb._engine.selection.axes import Array, Indices
from fastnwb._engine.times.search import Times

# From this many bins for each label of a batch, a sum for each beats one ``np.add.reduceat``.
SUMMED_APART_BINS = 1024


class Groups:
    """The events with each label. Group ``i`` has the label ``np.unique(labels)[i]``."""

    def __init__(self, average: object, events: int, name: str) -> None:
        # This puts the events of each group side by side. None if they are one group.
        self.order: Indices | None = None
        self.sizes = np.array([events])
        if not isinstance(average, (bool, np.bool_)):
            groups = _groups_of(average, events, name)
            self.order, self.sizes = groups.argsort(kind="stable"), np.bincount(groups)
        # Where each group starts in that order.
        self._heads = self.sizes.cumsum() - self.sizes

    def mean(
        self,
        train: Times,
        batches: list[tuple[slice, Bins]],
        observed: Intervals | None,
        empty: float,
        out: Array,
    ) -> None:
        """Put the mean of each group and bin in place of the zeros of ``out``.

        The batches are in the order of the groups. A mean of no observed bin is ``empty``.
        """
        divisors = self.sizes[:, None].repeat(out.shape[1], axis=1)
        for batch, bins in batches:
            first, last = self._heads.searchsorted([batch.start, batch.stop - 1], "right") - 1
            own = slice(first, last + 1)
            heads = np.maximum(self._heads[own] - batch.start, 0)
            counts = np.zeros(bins.shape, np.int32)
            bins.count(train, counts)
            if (unobserved := bins.unobserved(observed)) is not None:
                counts *= ~unobserved
                divisors[own] -= _sum_runs(unobserved, heads)
            out[own] += _sum_runs(counts, heads)
        out /= np.maximum(divisors, 1)
        out[divisors == 0] = empty


def _sum_runs(rows: Array, heads: Indices) -> Array:
    """Sum the rows from each head to the next."""
    if rows.size < SUMMED_APART_BINS * len(heads):
        return np.add.reduceat(rows, heads, dtype=np.int64)
    sums = np.empty((len(heads), rows.shape[1]), np.int64)
    for i, (first, stop) in enumerate(pairwise([*heads.tolist(), len(rows)])):
        rows[first:stop].sum(axis=0, out=sums[i])
    return sums


def _groups_of(labels: object, events: int, name: str) -> Indices:
    """Return the rank of each event's label among the distinct ones."""
    subject = f"average for '{name}'"
    if isinstance(labels, VectorIndex):
        raise TypeError(f"{subject} must have one label for each event, not a ragged column")
    if isinstance(labels, Data):
        labels = labels.data[:] if isinstance(labels, DynamicTableRegion) else labels[:]
    # NumPy would turn a NaN or a number in a list with text into text.
    values = np.array(labels, object) if isinstance(labels, (list, tuple)) else as_array(labels)
    if not values.ndim:
        raise TypeError(
            f"{subject} must be True, or a label for each event, such as trials['stimulus'], "
            f"not {labels!r}"
        )
    if values.shape != (events,):
        several = "; to combine columns, write frame.groupby(names).ngroup()"
        raise ValueError(
            f"{subject} must have a label for each of the {events} events, not the shape "
            f"{values.shape}{several if values.ndim > 1 else ''}"
        )
    if (is_missing := pd.isna(values)).any():
        raise ValueError(
            f"{is_missing.sum()} of {events} labels in {subject} are missing, starting with event "
            f"{is_missing.argmax()}; leave those events out, or give them a label with "
            "pd.Series(labels).fillna(label)"
        )
    if values.dtype == object and not all(map(pd.api.types.is_scalar, values)):
        raise TypeError(f"each label in {subject} must be a single text, number or boolean")
    try:
        return np.unique(values).searchsorted(values)
    except TypeError as error:
        raise TypeError(
            f"the labels in {subject} cannot be sorted: {error}; "
            "write [str(label) for label in labels]"
        ) from None
