"""The normal forms of a key, and their batches, which bound the memory that indices take.

Turn any key into one normal form: a `Selection`, or `Pairs` where NumPy pairs arrays.

Warn of a column of 0 and 1 that is used as a key, where a mask was meant.
"""

import inspect
import operator
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from types import EllipsisType
from typing import SupportsIndex, TypeAlias, TypeGuard

import numpy as np

from fastnwb._costs import Costs
from fastnwb._errors import KeyShapeError, MaskLengthError, OutOfRangeError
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
class UnsortedIndices:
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

    axes: tuple[Axis | UnsortedIndices, ...]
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


def as_axis(axis: Axis | UnsortedIndices) -> Axis:
    return axis.axis() if isinstance(axis, UnsortedIndices) else axis


def from_start(indices: Array, length: int, has_negative: bool = True) -> Indices:
    """Indices that are within range, as positions. Leaves the input as it is."""
    indices = indices.astype(np.int64, copy=False)
    return np.where(indices < 0, indices + length, indices) if has_negative else indices


def _batches_of(axis: Axis | UnsortedIndices, costs: Costs) -> Iterator[Axis]:
    size = costs.batch_indices
    if isinstance(axis, UnsortedIndices):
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


# What a key may say about one axis, and about any number of them.
AxisPart: TypeAlias = int | slice | range | Array | AxisKey
Part: TypeAlias = AxisPart | EllipsisType


def parse_key(key: object, shape: tuple[int, ...]) -> Selection | Pairs:
    """Check ``key`` against ``shape``, and bring it into normal form.

    One array leaves its axes in place, as in h5py. With several, NumPy's rules hold.
    """
    given = key if isinstance(key, tuple) else (key,)
    written = [as_part(part) for part in given]
    parts, written_at = _one_for_each_axis(written, shape)
    listed = [dim for dim, part in enumerate(parts) if isinstance(part, (np.ndarray, range))]
    for dim in listed:
        if isinstance(picks := parts[dim], range):
            parts[dim] = range_to_key(picks, shape[dim], dim, may_slice=len(listed) == 1)
        elif len(listed) == 1 and looks_like_flags(np.asarray(picks), shape[dim]):
            warn_of_flags(given[written_at[dim]])
    return _product(parts, shape) if len(listed) < 2 else _paired(parts, written_at, shape)


def _paired(
    parts: list[AxisPart], written_at: list[int], shape: tuple[int, ...]
) -> Selection | Pairs:
    arrays = {dim: part.shape for dim, part in enumerate(parts) if isinstance(part, np.ndarray)}
    try:
        joint = np.broadcast_shapes(*arrays.values())
    except ValueError:
        raise IndexError(
            f"index arrays of shapes {' and '.join(map(str, arrays.values()))} cannot be paired; "
            "use np.ix_ to select every combination"
        ) from None
    selection = _product(parts, shape)
    indexed = [dim for dim, part in enumerate(parts) if not isinstance(part, slice)]
    sliced = [dim for dim in range(len(shape)) if dim not in indexed]
    # NumPy leaves the joint axes in place if no slice or Ellipsis was written between them.
    places = {written_at[dim] for dim in indexed}
    position = indexed[0] if max(places) - min(places) < len(places) else 0
    counts = [selection.axes[dim].count for dim in sliced]
    selection.shape = (*counts[:position], *joint, *counts[position:])

    mesh = _mesh_order(arrays, len(joint))
    if mesh is not None:
        scalars = [dim for dim in indexed if dim not in arrays]
        selection.order = (*sliced[:position], *scalars, *mesh, *sliced[position:])
        return selection
    return Pairs(
        {dim: np.broadcast_to(np.asarray(parts[dim]), joint) for dim in indexed},
        {
            dim: axis
            for dim, axis in enumerate(selection.axes)
            if _is_stride(axis) and dim in sliced
        },
        selection.shape,
        selection.flipped,
        position,
    )


def _is_stride(axis: Axis | UnsortedIndices) -> TypeGuard[Stride]:
    return type(axis) is Stride


def as_part(part: object) -> Part:
    """One part of a key, as one of few types. An array holds integers or booleans."""
    if isinstance(part, (slice, range, AxisKey, EllipsisType)):
        return part
    if isinstance(part, (int, np.integer)):
        return int(part)
    if type(part) is not list and not hasattr(part, "shape") and isinstance(part, SupportsIndex):
        return operator.index(part)
    try:
        array = np.asarray(part)
    except ValueError:
        raise _wrong_kind("lists of unequal length") from None
    if array.dtype.kind == "O" and array.ndim:
        array = np.array(array.tolist())
    if array.dtype.kind in "iu":
        return array if array.ndim else int(array)
    if array.ndim == 0:
        raise _wrong_kind(f"{part!r} ({type(part).__name__})")
    if array.dtype.kind == "b":
        return array
    if array.size == 0:
        return array.astype(np.int64)
    items = np.asarray(part, object)
    if all(isinstance(item, (int, np.integer)) for item in items):
        # Huge integers, or a mix of signed and unsigned ones.
        return np.array([int(item) for item in items], dtype=object)
    raise _wrong_kind(f"an array of {array.dtype}")


def range_to_key(
    picks: range, length: int, dim: int = 0, may_slice: bool = True
) -> slice | Indices:
    """A range as a slice if that means the same, and else as an array."""
    ends = [normalize_index(end, length, dim) for end in (*picks[:1], *picks[-1:])]
    picks = picks if len(picks[:2]) > 1 else range(picks.start, picks.start + len(picks))
    if may_slice and picks and picks.step > 0 and (picks[0] >= 0 or picks[-1] < 0):
        return slice(ends[0], ends[1] + 1, picks.step)
    if may_slice and picks and picks.step < 0 and (picks[-1] >= 0 or picks[0] < 0):
        return slice(ends[0], ends[1] - 1 if ends[1] else None, picks.step)
    return np.arange(picks.start, picks.stop, picks.step)


def _wrong_kind(what: str) -> TypeError:
    return TypeError(
        f"cannot index with {what}: use integers, slices, or arrays of integers or booleans"
    )


def _one_for_each_axis(
    parts: list[Part], shape: tuple[int, ...]
) -> tuple[list[AxisPart], list[int]]:
    """Spell out the Ellipsis and masks. Also tell which written part each axis comes from."""
    ellipses = used = 0
    for part in parts:
        if part is Ellipsis:
            ellipses += 1
        else:
            used += part.ndim if is_mask(part) else 1
    if ellipses > 1:
        raise KeyShapeError("a key may hold only one ellipsis")
    if used > len(shape):
        raise KeyShapeError(f"{used} indices for data of {len(shape)} dimensions")
    spelled: list[AxisPart] = []
    written_at: list[int] = []
    for place, part in enumerate(parts if ellipses else [*parts, Ellipsis]):
        if isinstance(part, EllipsisType):
            spelled += [slice(None)] * (len(shape) - used)
        elif is_mask(part):
            check_mask(part, shape[len(spelled) : len(spelled) + part.ndim])
            spelled += part.nonzero()
        else:
            spelled.append(part)
        written_at += [place] * (len(spelled) - len(written_at))
    return spelled, written_at


def is_mask(part: Part) -> TypeGuard[Array]:
    return isinstance(part, np.ndarray) and part.dtype.kind == "b"


def check_mask(mask: Array, shape: tuple[int, ...]) -> None:
    if mask.shape != shape:
        raise MaskLengthError(f"a boolean mask of shape {mask.shape} does not match shape {shape}")


def _mesh_order(shapes: dict[int, tuple[int, ...]], ndim: int) -> list[int] | None:
    """Order arrays that vary along separate dimensions, as those of np.ix_ do; else None."""
    varying = {
        axis: [dim for dim, n in enumerate(shape, ndim - len(shape)) if n != 1]
        for axis, shape in shapes.items()
    }
    order = sorted(varying, key=varying.__getitem__)
    dims = [dim for axis in order for dim in varying[axis]]
    return order if dims == sorted(set(dims)) else None


def _product(parts: list[AxisPart], shape: tuple[int, ...]) -> Selection:
    axes: list[Axis | UnsortedIndices] = []
    result_shape: list[int] = []
    flipped: tuple[int, ...] = ()
    exact = False
    for dim, (part, length) in enumerate(zip(parts, shape, strict=True)):
        if isinstance(part, slice):
            picks = range(*part.indices(length))
            if picks.step < 0:
                picks = picks[::-1]
                flipped += (dim,)
            axes.append(Stride(picks.start, len(picks), picks.step))
            result_shape.append(len(picks))
        elif isinstance(part, int):
            axes.append(Stride(normalize_index(part, length, dim), 1))
        elif isinstance(part, AxisKey):
            if part.axis.count and part.axis.stop > length:
                raise OutOfRangeError(part.axis.stop - 1, length, dim)
            axes.append(part.axis)
            result_shape.append(part.axis.count)
            exact = part.exact
        else:
            assert isinstance(part, np.ndarray)
            indices = part.reshape(-1)
            axes.append(UnsortedIndices(indices, length, _check_range(indices, length, dim)))
            result_shape += part.shape
    return Selection(tuple(axes), tuple(result_shape), flipped, None, exact)


def normalize_index(index: int, length: int, dim: int = 0) -> int:
    if not -length <= index < length:
        raise OutOfRangeError(index, length, dim)
    return index + length if index < 0 else index


def _check_range(indices: Array, length: int, dim: int) -> bool:
    """Raise if an index is out of range. Tell whether one is negative."""
    if not indices.size:
        return False
    # As Python integers, because a cast could wrap a bad index into the range. And argmin takes
    # a fraction of the time of min to get going, but copies an array that has gaps.
    if indices.flags.c_contiguous and indices.flags.writeable:
        least, most = indices.item(indices.argmin()), indices.item(indices.argmax())
    else:
        least, most = int(indices.min()), int(indices.max())
    normalize_index(least, length, dim)
    normalize_index(most, length, dim)
    return bool(least < 0)


def normalize_indices(indices: Array, length: int) -> Indices:
    """Check the indices, and count negative ones from the end. Leaves the input as it is."""
    return from_start(indices, length, _check_range(indices, length, 0))


# On a shorter axis, a key such as [0, 1, 1] may well mean what it says.
FEWEST_FLAGS = 4
LIBRARIES = ("fastnwb", "h5py", "hdmf", "pynwb")


def looks_like_flags(picks: Array, length: int) -> bool:
    """Whether there is an integer for each index of the axis, and none but 0 and 1."""
    if picks.shape != (length,) or length < FEWEST_FLAGS or picks.dtype.kind not in "iu":
        return False
    return bool(picks.item(-1) <= 1 and picks.max() <= 1 and picks.min() >= 0)


def warn_of_flags(key: object) -> None:
    """Warn if ``key`` is what the user passed.

    Regions, enums and ragged columns make such keys of their own, and these come through the
    same methods as the user's. Only the arguments of the outermost call tell them apart.
    """
    frame, level = inspect.currentframe(), 2
    while frame and frame.f_back and _is_library(frame.f_back.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    if frame is None:
        return
    names, positional, keywords, values = inspect.getargvalues(frame)
    if any(_holds(values.get(name), key) for name in (*names, positional, keywords) if name):
        warnings.warn(
            "this key has a 0 or a 1 for each element, and integers are positions, so it selects "
            "elements 0 and 1 over and over; if it holds flags, write np.asarray(key).astype(bool)",
            stacklevel=level,
        )


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _holds(argument: object, key: object) -> bool:
    if type(argument) is dict:
        argument = tuple(argument.values())
    return argument is key or (type(argument) is tuple and any(_holds(a, key) for a in argument))
