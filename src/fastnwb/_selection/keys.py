"""Turn any key into one normal form: a `Selection`, or `Pairs` where NumPy pairs arrays."""

import operator
from types import EllipsisType
from typing import SupportsIndex, TypeAlias, TypeGuard

import numpy as np

from fastnwb._errors import KeyShapeError, MaskLengthError, OutOfRangeError
from fastnwb._selection.axes import Array, Axis, Indices, Stride
from fastnwb._selection.flags import looks_like_flags, warn_of_flags
from fastnwb._selection.forms import AxisKey, Listed, Pairs, Selection, from_start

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
            parts[dim] = spell_out(picks, shape[dim], dim, may_slice=len(listed) == 1)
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


def _is_stride(axis: Axis | Listed) -> TypeGuard[Stride]:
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


def spell_out(picks: range, length: int, dim: int = 0, may_slice: bool = True) -> slice | Indices:
    """A range as a slice if that means the same, and else as an array."""
    ends = [position_in(end, length, dim) for end in (*picks[:1], *picks[-1:])]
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
    axes: list[Axis | Listed] = []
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
            axes.append(Stride(position_in(part, length, dim), 1))
        elif isinstance(part, AxisKey):
            if part.axis.count and part.axis.stop > length:
                raise OutOfRangeError(part.axis.stop - 1, length, dim)
            axes.append(part.axis)
            result_shape.append(part.axis.count)
            exact = part.exact
        else:
            assert isinstance(part, np.ndarray)
            indices = part.reshape(-1)
            axes.append(Listed(indices, length, _check_range(indices, length, dim)))
            result_shape += part.shape
    return Selection(tuple(axes), tuple(result_shape), flipped, None, exact)


def position_in(index: int, length: int, dim: int = 0) -> int:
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
    position_in(least, length, dim)
    position_in(most, length, dim)
    return bool(least < 0)


def in_range(indices: Array, length: int) -> Indices:
    """Check the indices, and count negative ones from the end. Leaves the input as it is."""
    return from_start(indices, length, _check_range(indices, length, 0))
