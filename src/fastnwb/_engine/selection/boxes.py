"""Boxes, the normal form of simple keys.

h5py answers a small key in a few microseconds, so this form is made of Python's own integers and
ranges, which cost next to nothing to build. For an array of shape (100, 8):

    key             box
    -1              (99, range(0, 8))
    10:20, ::2      (range(10, 20), range(0, 8, 2))
    [1, 5, 6], 3    (IndexList([1, 5, 6]), 3)
    [5, 1]          none, as the indices descend

Every small read runs this module, so it avoids Python calls where it can.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from fastnwb._engine.selection.axes import Array, Axis, Indices, Stride, from_indices
from fastnwb._engine.selection.keys import as_key_item, is_mask, looks_like_flags, normalize_indices

ALL = slice(None)


class IndexList:
    """An axis of a box that was given as a list or a mask: one or more indices, in sorted order.

    As with a range, ``[0]`` and ``[-1]`` give the first and the last. Only those two may be asked
    for: the others are in ``indices``.
    """

    __slots__ = ("distinct", "indices", "span")

    def __init__(self, indices: Indices, distinct: bool) -> None:
        self.indices = indices
        self.distinct = distinct  # whether no index repeats
        self.span = range(indices.item(0), indices.item(-1) + 1)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, end: int) -> int:
        return self.span[end]


# A box has an item for each axis of the array. No item descends, and at most one is an
# `IndexList`. An integer drops its axis from the result.
Box: TypeAlias = tuple[int | range | IndexList, ...]
# A box, spelled as h5py, zarr and NumPy take it.
BoxKey: TypeAlias = tuple[int | slice | Indices, ...]
# One axis of a box, cut into chunks. The three sequences give, for each chunk that is touched, the
# chunk's first index, the selected indices counted from there, and their positions in the result.
Cuts: TypeAlias = tuple[Sequence[int], Sequence[slice | Indices], Sequence[slice]]


def parse_box(key: object, extents: tuple[range, ...], max_listed: int) -> Box | None:
    """Turn ``key`` into a box. Return None if it is no box, or is invalid: `parse_key` says why.

    ``extents`` holds ``range(length)`` for each axis. Indexing such a range both checks an item of
    the key and normalizes it. A list in a box has at most ``max_listed`` indices.
    """
    try:
        if type(key) is slice:
            rows = extents[0][key]
            return (rows,) + extents[1:] if rows.step > 0 else None  # noqa: RUF005 (it is quicker)
        items: tuple[Any, ...] = key if type(key) is tuple else (key,)
        box: list[int | range | IndexList] = [*extents]
        # How many axes an Ellipsis stands for. It is negative when none may follow.
        ellipsis_dims = len(extents) - len(items) + 1
        dim = 0
        for item in items:
            kind = type(item)
            if kind is int:
                box[dim] = extents[dim][item]
            elif kind is slice:
                indices: range = extents[dim][item]
                box[dim] = indices
                if indices.step < 0:
                    return None
            elif item is Ellipsis and ellipsis_dims >= 0:
                dim += ellipsis_dims - 1
                ellipsis_dims = -1
            elif isinstance(item, np.integer):
                box[dim] = extents[dim][item]
            else:
                parsed = _parse_other_item(item, extents[dim], max_listed)
                if parsed is None:
                    return None
                box[dim] = parsed
                if type(parsed) is not int:
                    max_listed = -1  # NumPy would pair a second array with this one
            dim += 1
    except (IndexError, TypeError, ValueError):
        return None
    return tuple(box)


def _parse_other_item(
    item: object, extent: range, max_listed: int
) -> int | range | IndexList | None:
    """Parse a list, array, mask, range or integer-like object. Return None if no box can hold it.

    With a negative ``max_listed``, only an integer is accepted.
    """
    # Do not convert a long list, as `parse_key` would convert it again.
    if isinstance(item, (list, tuple)) and len(item) > max_listed:
        return None
    indices = as_key_item(item)
    length = len(extent)
    if isinstance(indices, int):
        return extent[indices]
    if isinstance(indices, range) and max_listed >= 0:
        ascends = 0 <= indices.start < indices.stop <= length and 0 < indices.step <= length
        return indices if ascends else None
    if not isinstance(indices, np.ndarray) or indices.ndim != 1 or max_listed < 0:
        return None
    if is_mask(indices):
        if len(indices) != length or np.count_nonzero(indices) > max_listed:
            return None
        indices = indices.nonzero()[0]
    if not len(indices):
        return range(0)
    if len(indices) > max_listed:
        return None
    if len(indices) == length and looks_like_flags(indices, (length,)):  # `parse_key` refuses it
        return None
    # Sorted indices are all in range if both ends are, and unsorted ones are refused below.
    if indices.item(0) < 0 or not 0 <= indices.item(-1) < length:
        indices = normalize_indices(indices, length)
    if np.count_nonzero(indices[1:] < indices[:-1]):
        return None
    distinct = not np.count_nonzero(indices[1:] == indices[:-1])
    return IndexList(indices.astype(np.int64, copy=False), distinct)


def box_shape(box: Box) -> list[int]:
    """Return the shape of the result."""
    return [len(item) for item in box if not isinstance(item, int)]


def box_size(box: Box) -> int:
    """Count the elements of the result."""
    size = 1
    for item in box:
        if not isinstance(item, int):
            size *= len(item)
    return size


def box_key(box: Box) -> BoxKey:
    """Spell a box as a key that h5py takes."""
    key: BoxKey = ()
    for item in box:
        if isinstance(item, int):
            key += (item,)
        elif isinstance(item, range):
            key += (slice(item.start, item.stop, item.step),)
        else:
            key += (item.indices,)
    return key


def box_axes(box: Box) -> list[Axis]:
    """Convert a box to the axes that planned reads use. An integer becomes an axis of one index."""
    return [Stride(item, 1) if isinstance(item, int) else _as_axis(item) for item in box]


def _as_axis(item: range | IndexList) -> Axis:
    if isinstance(item, IndexList):
        return from_indices(item.indices)
    return Stride(item.start, len(item), item.step)


def index_like_h5py(array: Array, key: BoxKey) -> Any:
    """Return ``array[key]`` as h5py would: as a copy, and without moving a listed axis.

    For ``[0, :, [1, 2]]``, NumPy would put the listed axis first.
    """
    for dim, item in enumerate(key):
        if type(item) is np.ndarray:
            result_dim = [*map(type, key[:dim])].count(slice)
            return array[(*key[:dim], ALL, *key[dim + 1 :])].take(item, result_dim)
    values = array[key]
    return values.copy() if isinstance(values, (np.ndarray, np.void)) else values


def count_box_chunks(box: Box, chunk_shape: tuple[int, ...]) -> int:
    """Return an upper bound on the number of chunks that the box touches."""
    count = 1
    for item, length in zip(box, chunk_shape):  # noqa: B905 (the keyword doubles the time)
        if not isinstance(item, int):
            spanned = item[-1] // length - item[0] // length + 1
            count *= spanned if spanned < 3 else min(spanned, len(item))
    return count


def cut_into_chunks(item: int | range | IndexList, length: int) -> Cuts:
    """Cut one axis of a box into chunks of ``length``.

    With chunks of 10, ``range(8, 13)`` gives the origins [0, 10], the sources [8:10, 0:3] and the
    targets [0:2, 2:5].
    """
    if isinstance(item, int):
        first = item % length
        return (item - first,), (slice(first, first + 1),), (slice(0, 1),)
    if isinstance(item, range):
        return _cut_range(item, length)
    origins, targets = [], []
    sources: list[slice | Indices] = []
    in_chunk = item.indices % length
    done = 0
    for chunk, members in groupby((item.indices // length).tolist()):
        count = len([*members])
        origins.append(chunk * length)
        targets.append(slice(done, done + count))
        # NumPy takes a slice several times as fast as an array.
        first = in_chunk.item(done)
        sources.append(slice(first, first + 1) if count == 1 else in_chunk[targets[-1]])
        done += count
    return origins, sources, targets


@lru_cache(maxsize=256)  # a loop tends to repeat all axes of its key but one
def _cut_range(indices: range, length: int) -> Cuts:
    index, stop, step = indices.start, indices.stop, indices.step
    origins, sources, targets = [], [], []
    done = 0
    while index < stop:
        first = index % length
        end = length if stop - index > length - first else first + stop - index
        count = (end - first - 1) // step + 1
        origins.append(index - first)
        sources.append(slice(first, end, step))
        targets.append(slice(done, done + count))
        done += count
        index += count * step
    return origins, sources, targets
