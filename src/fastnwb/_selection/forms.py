"""The normal forms of a key, and their batches, which bound the memory that indices take."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import prod

import numpy as np

from fastnwb._costs import Costs
from fastnwb._selection.axes import (
    Array,
    Axis,
    Indices,
    Points,
    Runs,
    Stride,
    from_indices,
    requested_indices,
)


@dataclass(slots=True)
class AxisKey:
    """A key for one axis that is already in normal form, and can be used for many arrays."""

    axis: Axis
    # Rows of a ragged column come with the promise that other rows are not fetched.
    exact: bool = False

    def indices(self) -> Indices:
        return requested_indices(self.axis)


@dataclass(slots=True)
class Listed:
    """Indices as the user gave them: within range, but of any dtype, sign and order."""

    indices: Array
    length: int
    has_negative: bool

    @property
    def count(self) -> int:
        return len(self.indices)

    def axis(self, members: slice | Indices = slice(0, None)) -> Axis:
        """The picks that land at ``members``."""
        picks = from_start(self.indices[members], self.length, self.has_negative)
        if isinstance(members, slice):
            return from_indices(picks, members.start)
        # The members are sorted by index already, but for the negative ones.
        order = picks.argsort(kind="stable")
        return Points(picks[order], members[order])


@dataclass(slots=True)
class Selection:
    """The outer product of one axis for each dimension of the array."""

    axes: tuple[Axis | Listed, ...]
    shape: tuple[int, ...]
    # The dimensions that a slice with a negative step runs through backwards.
    flipped: tuple[int, ...] = ()
    # The dimensions in the order in which the result has them, if that differs.
    order: tuple[int, ...] | None = None
    exact: bool = False

    def arrange(self, result: Array) -> Array:
        """A view of ``result`` with the array's dimensions, in which every slice ascends."""
        if self.order is None:
            view = result.reshape([axis.count for axis in self.axes])
        else:
            view = result.reshape([self.axes[dim].count for dim in self.order])
            view = view.transpose(np.argsort(self.order))
        return np.flip(view, self.flipped) if self.flipped else view

    @property
    def is_contiguous(self) -> bool:
        """Whether the view that `arrange` gives is C-contiguous."""
        if self.order is None and not self.flipped:
            return True
        spread = [dim for dim in self.order or () if self.axes[dim].count > 1]
        return spread == sorted(spread) and all(self.axes[dim].count < 2 for dim in self.flipped)

    def batches(self, costs: Costs) -> Iterator[tuple[Axis, ...]]:
        """Selections that fill the result between them, and go through storage once."""
        sizes = [0 if type(axis) is Stride else axis.count for axis in self.axes]
        # The result holds the product of the sizes, so all but the largest are small.
        dim = sizes.index(max(sizes))
        before, after = (tuple(map(as_axis, s)) for s in (self.axes[:dim], self.axes[dim + 1 :]))
        for batch in _batches_of(self.axes[dim], costs):
            yield (*before, batch, *after)


@dataclass(slots=True)
class Pairs:
    """Points given by paired arrays for some dimensions, with slices of the other ones."""

    # By dimension. The arrays are broadcast to one shape, and may hold negative indices.
    coordinates: dict[int, Array]
    slices: dict[int, Stride]
    shape: tuple[int, ...]
    flipped: tuple[int, ...]
    # How many of the sliced dimensions come before the points in the result.
    position: int

    @property
    def count(self) -> int:
        return next(iter(self.coordinates.values())).size

    @property
    def elements_per_point(self) -> int:
        return prod(axis.count for axis in self.slices.values())

    def arrange(self, result: Array) -> Array:
        """A view of ``result`` with the points first, and then the slices, ascending."""
        counts = [axis.count for axis in self.slices.values()]
        counts.insert(self.position, self.count)
        view = np.moveaxis(result.reshape(counts), self.position, 0)
        return np.flip(view, tuple(i for i, d in enumerate(self.slices, 1) if d in self.flipped))

    def batches(self, shape: tuple[int, ...], costs: Costs) -> Iterator[tuple[Indices, Indices]]:
        """Where some points land, and their coordinates, with a row for each paired dimension."""
        leading = next(iter(self.coordinates.values())).reshape(-1)
        for members in _ascending_batches(leading, costs.batch_indices):
            if isinstance(members, slice):
                members = np.arange(*members.indices(self.count))
            paired = self.coordinates.items()
            yield members, np.array([from_start(c.flat[members], shape[d]) for d, c in paired])


def as_axis(axis: Axis | Listed) -> Axis:
    return axis.axis() if isinstance(axis, Listed) else axis


def from_start(indices: Array, length: int, has_negative: bool = True) -> Indices:
    """Indices that are within range, as positions. Leaves the input as it is."""
    indices = indices.astype(np.int64, copy=False)
    return np.where(indices < 0, indices + length, indices) if has_negative else indices


def _batches_of(axis: Axis | Listed, costs: Costs) -> Iterator[Axis]:
    size = costs.batch_indices
    if isinstance(axis, Listed):
        yield from map(axis.axis, _ascending_batches(axis.indices, size))
    elif isinstance(axis, Points) and axis.count > size:
        for start in range(0, axis.count, size):
            part = slice(start, start + size)
            targets = None if axis.targets is None else axis.targets[part]
            yield Points(axis.source[part], targets, axis.base + start)
    elif isinstance(axis, Runs) and axis.run_count > (size := size // costs.indices_per_run):
        for start in range(0, axis.run_count, size):
            part = slice(start, start + size)
            lengths = axis.lengths[part]
            count = int(lengths.sum())
            yield Runs(axis.starts[part], lengths, axis.targets[part], count, axis.ordered)
    else:
        yield axis


def _ascending_batches(indices: Array, size: int) -> Iterator[slice | Indices]:
    """Positions in ``indices``, such that no batch has an index below one of the batch before."""
    batches = [slice(start, start + size) for start in range(0, len(indices), size)]
    if len(batches) == 1 or all(
        indices[earlier].max() <= indices[later].min() for earlier, later in pairwise(batches)
    ):
        return iter(batches)
    return map(indices.argsort().__getitem__, batches)
