"""Turn any key into one normal form: a `Selection`, or `Pairs` where NumPy pairs arrays."""

import operator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from fastnwb._errors import KeyShapeError, MaskLengthError
from fastnwb._planning.axes import Array, Axis, Indices, Stride, from_indices, requested_indices


@dataclass(slots=True)
class Picked:
    """A key for one axis that is already in normal form, and can be used for many datasets."""

    axis: Axis
    # Rows of a ragged column come with the promise that other rows are not fetched.
    exact: bool = False

    def indices(self) -> Indices:
        return requested_indices(self.axis)


@dataclass(slots=True)
class Selection:
    """The outer product of one axis for each dimension of the dataset."""

    axes: tuple[Axis, ...]
    shape: tuple[int, ...]
    flipped: tuple[int, ...] = ()
    # The dataset's axes in the order in which the result has them, if that differs.
    order: tuple[int, ...] | None = None
    exact: bool = False

    def arrange(self, result: Array) -> Array:
        """A view of ``result`` with the dataset's axes, in which every slice ascends."""
        if self.order is None:
            view = result.reshape([axis.count for axis in self.axes])
        else:
            view = result.reshape([self.axes[i].count for i in self.order])
            view = view.transpose(np.argsort(self.order))
        return np.flip(view, self.flipped) if self.flipped else view


@dataclass(slots=True)
class Pairs:
    """Points given by one array for each axis in ``dims``, and slices of the other axes."""

    dims: tuple[int, ...]
    coordinates: tuple[Indices, ...]
    slices: tuple[slice, ...]
    slice_counts: tuple[int, ...]
    # How many of the sliced axes come before the points in the result.
    position: int
    shape: tuple[int, ...]

    def arrange(self, result: Array) -> Array:
        """A view of ``result`` with the points first, and then the sliced axes."""
        counts = list(self.slice_counts)
        counts.insert(self.position, len(self.coordinates[0]))
        return np.moveaxis(result.reshape(counts), self.position, 0)


def parse_key(key: Any, shape: tuple[int, ...]) -> Selection | Pairs:
    """Check ``key`` against ``shape``, and bring it into normal form.

    One array leaves its axes in place, as in h5py. With several, NumPy's rules hold.
    """
    parts = [as_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    parts, written_at = _one_for_each_axis(parts, shape)
    arrays = [i for i, part in enumerate(parts) if isinstance(part, (np.ndarray, range))]
    for i in arrays:
        if type(parts[i]) is range:
            parts[i] = spell_out(parts[i], shape[i], i, may_slice=len(arrays) == 1)
    if len(arrays) < 2:
        return _product(parts, shape)

    try:
        joint = np.broadcast_shapes(*(parts[i].shape for i in arrays))
    except ValueError:
        shapes = " and ".join(str(parts[i].shape) for i in arrays)
        raise IndexError(
            f"index arrays of shapes {shapes} cannot be paired; "
            "use np.ix_ to select every combination"
        ) from None
    indexed = [i for i, part in enumerate(parts) if not isinstance(part, slice)]
    sliced = [i for i, part in enumerate(parts) if isinstance(part, slice)]
    places = {written_at[i] for i in indexed}
    position = indexed[0] if max(places) - min(places) < len(places) else 0
    counts = tuple(len(range(*parts[i].indices(shape[i]))) for i in sliced)
    result_shape = (*counts[:position], *joint, *counts[position:])

    mesh = _mesh_order({i: parts[i].shape for i in arrays}, len(joint))
    if mesh is not None:
        selection = _product(parts, shape)
        scalars = [i for i in indexed if i not in arrays]
        selection.order = (*sliced[:position], *scalars, *mesh, *sliced[position:])
        selection.shape = result_shape
        return selection
    coordinates = tuple(
        np.broadcast_to(in_range(np.asarray(parts[i]), shape[i], i), joint).ravel() for i in indexed
    )
    slices = tuple(parts[i] for i in sliced)
    return Pairs(tuple(indexed), coordinates, slices, counts, position, result_shape)


def as_part(part: Any) -> Any:
    """One part of a key as an int, a slice, a range, an integer or bool array, or an Ellipsis."""
    if type(part) in (int, slice, range, Picked) or part is Ellipsis:
        return part
    if isinstance(part, (int, np.integer)):
        return int(part)
    if hasattr(part, "__index__") and not hasattr(part, "shape"):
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
    if all(isinstance(item, (int, np.integer)) for item in part):
        # Huge integers, or a mix of signed and unsigned ones.
        return np.array([int(item) for item in part], dtype=object)
    raise _wrong_kind(f"an array of {array.dtype}")


def spell_out(picks: range, length: int, dim: int = 0, may_slice: bool = True) -> Any:
    """A range as a slice if that means the same, and else as an array."""
    ends = [position_in(end, length, dim) for end in (*picks[:1], *picks[-1:])]
    if may_slice and picks and picks.step > 0 and (picks[0] >= 0 or picks[-1] < 0):
        return slice(ends[0], ends[1] + 1, picks.step)
    if may_slice and picks and picks.step < 0 and (picks[-1] >= 0 or picks[0] < 0):
        return slice(ends[0], ends[1] - 1 if ends[1] else None, picks.step)
    return np.arange(picks.start, picks.stop, picks.step)


def _wrong_kind(what: str) -> TypeError:
    return TypeError(
        f"cannot index with {what}: use integers, slices, or arrays of integers or booleans"
    )


def _one_for_each_axis(parts: list[Any], shape: tuple[int, ...]) -> tuple[list[Any], list[int]]:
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
    spelled: list[Any] = []
    written_at: list[int] = []
    for place, part in enumerate(parts if ellipses else [*parts, Ellipsis]):
        if part is Ellipsis:
            spelled += [slice(None)] * (len(shape) - used)
        elif is_mask(part):
            check_mask(part, shape[len(spelled) : len(spelled) + part.ndim])
            spelled += part.nonzero()
        else:
            spelled.append(part)
        written_at += [place] * (len(spelled) - len(written_at))
    return spelled, written_at


def is_mask(part: Any) -> bool:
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


def _product(parts: list[Any], shape: tuple[int, ...]) -> Selection:
    axes: list[Axis] = []
    result_shape: list[int] = []
    flipped: tuple[int, ...] = ()
    exact = False
    for dim, (part, length) in enumerate(zip(parts, shape, strict=True)):
        axis: Axis
        if type(part) is slice:
            picks = range(*part.indices(length))
            if picks.step < 0:
                picks = picks[::-1]
                flipped += (dim,)
            axis = Stride(picks.start, len(picks), picks.step)
            result_shape.append(axis.count)
        elif type(part) is int:
            axis = Stride(position_in(part, length, dim), 1)
        elif type(part) is Picked:
            axis, exact = part.axis, part.exact
            if axis.count and axis.stop > length:
                raise OutOfRangeError(axis.stop - 1, length, dim)
            result_shape.append(axis.count)
        else:
            axis = axis_of(part.reshape(prod(part.shape)), length, dim)
            result_shape += part.shape
        axes.append(axis)
    return Selection(tuple(axes), tuple(result_shape), flipped, None, exact)


class OutOfRangeError(IndexError):
    def __init__(self, index: int, length: int, dim: int) -> None:
        super().__init__(index, length, dim)
        self.index = index

    def __str__(self) -> str:
        return "index {} is out of range for length {} (axis {})".format(*self.args)


def position_in(index: int, length: int, dim: int = 0) -> int:
    if not -length <= index < length:
        raise OutOfRangeError(index, length, dim)
    return index + length if index < 0 else index


def in_range(indices: Array, length: int, dim: int = 0) -> Indices:
    """Check the indices, and count negative ones from the end. Leaves the input as it is."""
    if not indices.size:
        return indices.astype(np.int64)
    # Compared as Python integers, because a cast could wrap a bad index into the range.
    least, most = indices.item(indices.argmin()), indices.item(indices.argmax())
    position_in(least, length, dim)
    position_in(most, length, dim)
    indices = indices.astype(np.int64, copy=False)
    return np.where(indices < 0, indices + length, indices) if least < 0 else indices


def axis_of(indices: Array, length: int, dim: int = 0) -> Axis:
    """The axis for a 1-D array of unchecked indices."""
    return from_indices(in_range(indices, length, dim))
