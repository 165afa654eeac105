"""Check any key, and turn it into a normal form: a `Selection`, or `Pairs`.

    data[[7, 2], 10:20]            a Selection: every combination of these rows and columns
    data[np.ix_([7, 2], [1, 5])]   a Selection too
    data[[7, 2], [1, 5]]           Pairs: only the points (7, 1) and (2, 5)

Both forms are read in *batches* of a bounded number of indices, each planned on its own. That
bounds the memory that the work on a long key takes.

An *item* is what a key has between two commas.
"""

import inspect
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from types import EllipsisType
from typing import SupportsIndex, TypeAlias, TypeGuard, cast

import numpy as np

from fastnwb._common.costs import Costs
from fastnwb._common.errors import KeyShapeError, MaskLengthError, OutOfRangeError
from fastnwb._common.user_warnings import library_frames
from fastnwb._engine.selection import axes
from fastnwb._engine.selection.axes import Array, Axis, Indices, Points, Runs, Stride
from fastnwb._engine.selection.grid import sections

# On a shorter axis, a key such as [0, 1, 1] may well mean what it says, so it is not refused.
FEWEST_FLAGS = 4


@dataclass(slots=True)
class AxisKey:
    """An item of a key that is already in normal form, so many arrays can be read with it."""

    axis: Axis
    # Whether to read no gaps from a local file. Ragged columns promise to read no other rows.
    exact: bool = False

    def indices(self) -> Indices:
        """Return the indices in the order of the result."""
        return axes.requested_indices(self.axis)


# An item of a key that is about one axis, and any item.
AxisItem: TypeAlias = int | slice | range | Array | AxisKey
KeyItem: TypeAlias = AxisItem | EllipsisType


@dataclass(slots=True)
class UnsortedIndices:
    """The indices for one axis as the user gave them, before fastnwb has sorted them.

    They are in range, but of any dtype, sign and order. They become an `Axis` only batch by batch,
    since that takes several copies.
    """

    indices: Array
    length: int  # of the axis
    has_negative: bool

    @property
    def count(self) -> int:
        return len(self.indices)

    def axis(self, positions: slice | Indices = slice(0, None)) -> Axis:
        """Make the axis that fills these positions of the result."""
        indices = _non_negative(self.indices[positions], self.length, self.has_negative)
        if isinstance(positions, slice):
            return axes.from_indices(indices, positions.start)
        # The positions are sorted by index already, except for indices that were negative.
        order = indices.argsort(kind="stable")
        return Points(indices[order], positions[order])


@dataclass(slots=True)
class Selection:
    """The normal form of a key that selects the outer product of one axis for each dimension."""

    axes: tuple[Axis | UnsortedIndices, ...]
    # The shape of the result.
    shape: tuple[int, ...]
    # The dimensions that have a slice with a negative step. Their axes ascend like any other.
    flipped: tuple[int, ...] = ()
    # The array's dimensions in the order that the result has them, where NumPy may reorder them.
    order: tuple[int, ...] | None = None
    # As in `AxisKey`.
    exact: bool = False

    def arrange(self, result: Array) -> Array:
        """Return the view of ``result`` to fill: it has the array's dimensions, none flipped."""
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
        # An axis of one index may be moved or flipped without effect.
        order = [dim for dim in self.order or () if self.axes[dim].count > 1]
        return order == sorted(order) and all(self.axes[dim].count < 2 for dim in self.flipped)

    def _longest_dim(self) -> int:
        sizes = [0 if type(axis) is Stride else axis.count for axis in self.axes]
        return sizes.index(max(sizes))

    def batched_dim(self, costs: Costs) -> int | None:
        """Return the axis that is cut into batches, or None if there is only one batch."""
        dim = self._longest_dim()
        return dim if _is_long(self.axes[dim], costs) else None

    def batches(
        self, costs: Costs, strip_shape: Sequence[int] | None = None
    ) -> Iterator[tuple[Axis, ...]]:
        """Yield the axes of each batch. In turn, the batches go through storage once.

        With ``strip_shape``, they go through one cell of that grid after another. Its length on
        the axis that is cut is ignored.
        """
        # Only the longest axis is cut. The result holds the product of all, so the rest are short.
        dim = self._longest_dim()
        others = tuple(map(as_axis, self.axes[:dim] + self.axes[dim + 1 :]))
        strips: Iterable[tuple[Axis, ...]] = [others]
        if strip_shape is not None:
            strips = sections(others, [*strip_shape[:dim], *strip_shape[dim + 1 :]])
        for strip in strips:
            for batch in _batches_of(self.axes[dim], costs):
                yield (*strip[:dim], batch, *strip[dim:])


@dataclass(slots=True)
class Pairs:
    """The normal form of a key whose arrays NumPy pairs into points. Other dimensions have slices.

    ``data[[7, 2], :, [1, 5]]`` has two points, each of which is a whole slice of dimension 1.
    """

    # The array of each paired dimension. All are broadcast to one shape, and may be negative.
    coordinates: dict[int, Array]
    # The axis of each other dimension.
    slices: dict[int, Stride]
    # As in `Selection`.
    shape: tuple[int, ...]
    flipped: tuple[int, ...]
    # How many of the sliced dimensions come before the points in the result.
    slices_before: int

    @property
    def count(self) -> int:
        """The number of points."""
        return next(iter(self.coordinates.values())).size

    def arrange(self, result: Array) -> Array:
        """Return the view of ``result`` to fill: the points first, then the slices, ascending."""
        counts = [axis.count for axis in self.slices.values()]
        counts.insert(self.slices_before, self.count)
        view = np.moveaxis(result.reshape(counts), self.slices_before, 0)
        return np.flip(view, tuple(i for i, d in enumerate(self.slices, 1) if d in self.flipped))

    def batches(self, shape: tuple[int, ...], costs: Costs) -> Iterator[tuple[Indices, Indices]]:
        """Yield the positions in the result and the coordinates of the points of each batch.

        The coordinates have a row for each paired dimension. ``shape`` is that of the array.
        """
        leading = next(iter(self.coordinates.values())).reshape(-1)
        for batch in _ascending_batches(leading, costs.batch_indices):
            positions = np.arange(*batch.indices(self.count)) if isinstance(batch, slice) else batch
            paired = self.coordinates.items()
            points = np.array([_non_negative(c.flat[positions], shape[dim]) for dim, c in paired])
            yield positions, points


def as_axis(axis: Axis | UnsortedIndices) -> Axis:
    return axis.axis() if isinstance(axis, UnsortedIndices) else axis


def _is_long(axis: Axis | UnsortedIndices, costs: Costs) -> bool:
    """Tell whether an axis is too long for one batch."""
    if isinstance(axis, Runs):
        return axis.run_count > costs.batch_indices // costs.indices_per_run
    return type(axis) is not Stride and axis.count > costs.batch_indices


def _batches_of(axis: Axis | UnsortedIndices, costs: Costs) -> Iterator[Axis]:
    max_indices = costs.batch_indices
    max_runs = max_indices // costs.indices_per_run
    if isinstance(axis, UnsortedIndices):
        yield from map(axis.axis, _ascending_batches(axis.indices, max_indices))
    elif isinstance(axis, Stride) or not _is_long(axis, costs):
        yield axis
    elif isinstance(axis, Points):
        for start in range(0, axis.count, max_indices):
            batch = slice(start, start + max_indices)
            targets = None if axis.targets is None else axis.targets[batch]
            yield Points(axis.source[batch], targets, axis.base + start)
    else:
        for start in range(0, axis.run_count, max_runs):
            batch = slice(start, start + max_runs)
            starts, lengths = axis.starts[batch], axis.lengths[batch]
            yield Runs(starts, lengths, axis.targets[batch], int(lengths.sum()), axis.ordered)


def _ascending_batches(indices: Array, size: int) -> Iterator[slice | Indices]:
    """Cut the positions in ``indices`` into batches, none with an index below an earlier batch's.

    The batches are slices if that will do, which saves sorting the whole key.
    """
    batches = [slice(start, start + size) for start in range(0, len(indices), size)]
    in_order = (indices[one].max() <= indices[other].min() for one, other in pairwise(batches))
    if len(batches) == 1 or all(in_order):
        return iter(batches)
    return map(indices.argsort().__getitem__, batches)


# ---- Parsing a key ----


def parse_key(key: object, shape: tuple[int, ...]) -> Selection | Pairs:
    """Check ``key`` against the array's ``shape``, and bring it into normal form.

    With one array in the key, no axis moves, as in h5py. With several, NumPy's rules hold.
    """
    given = key if isinstance(key, tuple) else (key,)
    items, written_at = _one_item_for_each_axis([*map(as_key_item, given)], shape)
    listed = [dim for dim, item in enumerate(items) if isinstance(item, (np.ndarray, range))]
    for dim in listed:
        item = items[dim]
        if isinstance(item, range):
            items[dim] = range_to_key(item, shape[dim], dim, may_slice=len(listed) == 1)
    parsed = _parse_product(items, shape) if len(listed) < 2 else _pair(items, written_at, shape)
    # Paired arrays are coordinates, which often repeat.
    if isinstance(parsed, Selection):
        for dim in listed:
            item = items[dim]
            if isinstance(item, np.ndarray) and looks_like_flags(item, shape[dim:]):
                refuse_flags(given[written_at[dim]], shape[dim])
    return parsed


def as_key_item(item: object) -> KeyItem:
    """Convert one item of a key to one of a few types. An array then holds integers or booleans."""
    if isinstance(item, (slice, range, AxisKey, EllipsisType)):
        return item
    if isinstance(item, (int, np.integer)):
        return int(item)
    if type(item) is not list and not hasattr(item, "shape") and isinstance(item, SupportsIndex):
        return operator.index(item)
    try:
        array = np.asarray(item)
    except ValueError:
        raise _wrong_kind("lists of unequal length") from None
    if array.dtype.kind == "O" and array.ndim:
        array = np.array(array.tolist())
    if array.dtype.kind in "iu":
        return array if array.ndim else int(array)
    if array.ndim == 0:
        raise _wrong_kind(f"{item!r} ({type(item).__name__})")
    if array.dtype.kind == "b":
        return array
    if array.size == 0:
        return array.astype(np.int64)
    # NumPy has no integer dtype for huge integers, or for a mix of signed and unsigned ones.
    objects = np.asarray(item, object)
    if all(isinstance(index, (int, np.integer)) for index in objects):
        return np.array([int(index) for index in objects], dtype=object)
    raise _wrong_kind(f"an array of {array.dtype}")


def _wrong_kind(what: str) -> TypeError:
    advice = "use integers, slices, or arrays of integers or booleans"
    return TypeError(f"cannot index with {what}: {advice}")


def _one_item_for_each_axis(
    items: list[KeyItem], shape: tuple[int, ...]
) -> tuple[list[AxisItem], list[int]]:
    """Replace the Ellipsis with slices, and each mask with an array for each of its dimensions.

    Also return, for each axis, the position in the key of the item that it comes from.
    """
    ellipses = used_dims = 0
    for item in items:
        if item is Ellipsis:
            ellipses += 1
        else:
            used_dims += item.ndim if is_mask(item) else 1
    if ellipses > 1:
        raise KeyShapeError("a key may hold only one ellipsis")
    if used_dims > len(shape):
        raise KeyShapeError(f"{used_dims} indices for data of {len(shape)} dimensions")
    expanded: list[AxisItem] = []
    written_at: list[int] = []
    for position, item in enumerate(items if ellipses else [*items, Ellipsis]):
        if isinstance(item, EllipsisType):
            expanded += [slice(None)] * (len(shape) - used_dims)
        elif is_mask(item):
            check_mask(item, shape[len(expanded) : len(expanded) + item.ndim])
            expanded += item.nonzero()
        else:
            expanded.append(item)
        written_at += [position] * (len(expanded) - len(written_at))
    return expanded, written_at


def _parse_product(items: list[AxisItem], shape: tuple[int, ...]) -> Selection:
    """Check each item against its axis, and select every combination of their indices."""
    parsed: list[Axis | UnsortedIndices] = []
    result_shape: list[int] = []
    flipped: tuple[int, ...] = ()
    exact = False
    for dim, (item, length) in enumerate(zip(items, shape, strict=True)):
        if isinstance(item, slice):
            indices = range(*item.indices(length))
            if indices.step < 0:
                indices = indices[::-1]
                flipped += (dim,)
            parsed.append(Stride(indices.start, len(indices), indices.step))
            result_shape.append(len(indices))
        elif isinstance(item, int):
            parsed.append(Stride(normalize_index(item, length, dim), 1))
        elif isinstance(item, AxisKey):
            if item.axis.count and item.axis.stop > length:
                raise OutOfRangeError(item.axis.stop - 1, length, dim)
            parsed.append(item.axis)
            result_shape.append(item.axis.count)
            exact = item.exact
        else:
            assert isinstance(item, np.ndarray)
            flat = item.reshape(-1)
            parsed.append(UnsortedIndices(flat, length, _check_range(flat, length, dim)))
            result_shape += item.shape
    return Selection(tuple(parsed), tuple(result_shape), flipped, None, exact)


def _pair(
    items: list[AxisItem], written_at: list[int], shape: tuple[int, ...]
) -> Selection | Pairs:
    """Apply NumPy's rules to a key with several arrays, which are broadcast against each other."""
    shapes = {dim: item.shape for dim, item in enumerate(items) if isinstance(item, np.ndarray)}
    try:
        joint_shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise IndexError(
            f"index arrays of shapes {' and '.join(map(str, shapes.values()))} cannot be paired; "
            "use np.ix_ to select every combination"
        ) from None
    selection = _parse_product(items, shape)
    indexed = [dim for dim, item in enumerate(items) if not isinstance(item, slice)]
    sliced = [dim for dim in range(len(shape)) if dim not in indexed]
    # NumPy puts the joint axes first if a slice or an Ellipsis was written between their items.
    written = {written_at[dim] for dim in indexed}
    slices_before = indexed[0] if max(written) - min(written) < len(written) else 0
    counts = [selection.axes[dim].count for dim in sliced]
    selection.shape = (*counts[:slices_before], *joint_shape, *counts[slices_before:])

    mesh = _mesh_order(shapes, len(joint_shape))
    if mesh is not None:
        scalars = [dim for dim in indexed if dim not in shapes]
        selection.order = (*sliced[:slices_before], *scalars, *mesh, *sliced[slices_before:])
        return selection
    coordinates = {dim: np.broadcast_to(np.asarray(items[dim]), joint_shape) for dim in indexed}
    slices = {dim: cast(Stride, selection.axes[dim]) for dim in sliced}
    return Pairs(coordinates, slices, selection.shape, selection.flipped, slices_before)


def _mesh_order(shapes: dict[int, tuple[int, ...]], joint_ndim: int) -> list[int] | None:
    """Recognize arrays that select an outer product, as those of ``np.ix_`` do.

    ``shapes`` has the shape of the array for each dimension. If no two arrays vary along the same
    joint axis, return their dimensions in the order of the result. Otherwise return None.
    """
    varying_axes = {
        dim: [axis for axis, length in enumerate(shape, joint_ndim - len(shape)) if length != 1]
        for dim, shape in shapes.items()
    }
    order = sorted(varying_axes, key=varying_axes.__getitem__)
    varying = [axis for dim in order for axis in varying_axes[dim]]
    return order if varying == sorted(set(varying)) else None


# ---- Checking one item ----


def range_to_key(
    indices: range, length: int, dim: int = 0, may_slice: bool = True
) -> slice | Indices:
    """Check a range, and turn it into a slice if one means the same, or else into an array.

    No slice means the same as ``range(-2, 2)``, which wraps around the end of the axis.
    """
    ends = [normalize_index(end, length, dim) for end in (*indices[:1], *indices[-1:])]
    # A range of one index may have a step that is too large for NumPy.
    if len(indices[:2]) < 2:
        indices = range(indices.start, indices.start + len(indices))
    if may_slice and indices and (indices[0] < 0) == (indices[-1] < 0):
        stop = ends[1] + 1 if indices.step > 0 else ends[1] - 1
        return slice(ends[0], stop if stop >= 0 else None, indices.step)
    return np.arange(indices.start, indices.stop, indices.step)


def is_mask(item: KeyItem) -> TypeGuard[Array]:
    return isinstance(item, np.ndarray) and item.dtype.kind == "b"


def check_mask(mask: Array, shape: tuple[int, ...]) -> None:
    if mask.shape != shape:
        raise MaskLengthError(f"a boolean mask of shape {mask.shape} does not match shape {shape}")


def normalize_index(index: int, length: int, dim: int = 0) -> int:
    """Check an index, and count a negative one from the end."""
    if not -length <= index < length:
        raise OutOfRangeError(index, length, dim)
    return index + length if index < 0 else index


def normalize_indices(indices: Array, length: int) -> Indices:
    """Check indices, and count negative ones from the end. The input is not changed."""
    return _non_negative(indices, length, _check_range(indices, length, 0))


def _check_range(indices: Array, length: int, dim: int) -> bool:
    """Raise if an index is out of range. Return whether any is negative."""
    if not indices.size:
        return False
    # Compare Python integers, because a cast could wrap a bad index into the range. argmin starts
    # in a fraction of the time of min, but copies an array that has gaps or is read-only.
    if indices.flags.c_contiguous and indices.flags.writeable:
        lowest, highest = indices.item(indices.argmin()), indices.item(indices.argmax())
    else:
        lowest, highest = int(indices.min()), int(indices.max())
    normalize_index(lowest, length, dim)
    normalize_index(highest, length, dim)
    return bool(lowest < 0)


def _non_negative(indices: Array, length: int, has_negative: bool = True) -> Indices:
    """Convert checked indices to int64, none of them negative. The input is not changed."""
    indices = indices.astype(np.int64, copy=False)
    return np.where(indices < 0, indices + length, indices) if has_negative else indices


# ---- Flags: a column of 0 and 1 that is used as a key, where a mask was meant ----


def looks_like_flags(indices: Array, shape: tuple[int, ...]) -> bool:
    """Tell whether integers are all 0 or 1, and would fit as a mask of the first axes of ``shape``.

    A mask of one axis may have further axes of length 1, as ``np.ix_`` adds them.
    """
    fits_one_axis = indices.size == shape[0] and indices.size in indices.shape
    fits = fits_one_axis or indices.shape == shape[: indices.ndim]
    if not fits or indices.size < FEWEST_FLAGS or indices.dtype.kind not in "iu":
        return False
    return bool(indices.item(-1) <= 1 and indices.max() <= 1 and indices.min() >= 0)


def refuse_flags(key: object, length: int) -> None:
    """Raise for a key that looks like flags, but only if it is the user who passed it.

    Regions, enums and ragged columns make such keys of their own, and these come through the
    same methods as the user's. Only the arguments of the outermost call tell them apart.
    """
    names, positional, keywords, values = inspect.getargvalues(library_frames()[-1])
    if any(_holds(values.get(name), key) for name in (*names, positional, keywords) if name):
        raise TypeError(
            "this key has a 0 or a 1 for each element, so it may hold flags or positions. For "
            "flags, write np.asarray(key).astype(bool). For positions, count them from the end: "
            f"np.asarray(key).astype(int) - {length}"
        )


def _holds(argument: object, key: object) -> bool:
    """Tell whether ``argument`` is ``key``, or has it somewhere among its tuples and dicts."""
    if type(argument) is dict:
        argument = tuple(argument.values())
    return argument is key or (type(argument) is tuple and any(_holds(a, key) for a in argument))
