"""Boxes: the normal form of small keys, which h5py answers in a few microseconds."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from fastnwb._selection.axes import Array, Axis, Indices, Stride, from_indices
from fastnwb._selection.keys import as_part, is_mask, looks_like_flags, normalize_indices


class IndexList:
    """Listed indices that do not descend. As of a range, [0] and [-1] give the two ends."""

    __slots__ = ("distinct", "indices", "span")

    def __init__(self, indices: Indices, distinct: bool) -> None:
        self.indices, self.distinct = indices, distinct
        self.span = range(indices.item(0), indices.item(-1) + 1)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, end: int) -> int:
        return self.span[end]


# No axis descends. An integer drops its axis from the result. At most one axis is listed.
Box: TypeAlias = tuple[int | range | IndexList, ...]
Key: TypeAlias = tuple[int | slice | Indices, ...]

ALL = slice(None)


def parse_box(key: Any, extents: tuple[range, ...], max_listed: int) -> Box | None:
    """None for a key that is no box, a bad one included.

    ``extents`` holds ``range(length)`` for each axis. Indexing that checks and normalises a part.
    """
    try:
        if type(key) is slice:
            rows = extents[0][key]
            return (rows,) + extents[1:] if rows.step > 0 else None  # noqa: RUF005 (it is quicker)
        parts = key if type(key) is tuple else (key,)
        box: list[int | range | IndexList] = [*extents]
        dim, skipped = 0, len(extents) - len(parts) + 1
        for part in parts:
            kind = type(part)
            if kind is int:
                box[dim] = extents[dim][part]
            elif kind is slice:
                picks: range = extents[dim][part]  # type: ignore[assignment]
                box[dim] = picks
                if picks.step < 0:
                    return None
            elif part is Ellipsis and skipped >= 0:
                dim, skipped = dim + skipped - 1, -1
            elif isinstance(part, np.integer):
                box[dim] = extents[dim][part]
            elif (other := _other_part(part, extents[dim], max_listed)) is None:
                return None
            else:
                # NumPy would pair a second array with the first.
                box[dim], max_listed = other, max_listed if type(other) is int else -1
            dim += 1
    except (IndexError, TypeError, ValueError):
        return None
    return tuple(box)


def _other_part(part: object, extent: range, max_listed: int) -> int | range | IndexList | None:
    # A long list would be converted again by whoever takes it next.
    if isinstance(part, (list, tuple)) and len(part) > max_listed:
        return None
    picks = as_part(part)
    if isinstance(picks, int):
        return extent[picks]
    if isinstance(picks, range):
        ascends = 0 <= picks.start < picks.stop <= len(extent) and 0 < picks.step <= len(extent)
        return picks if ascends and max_listed >= 0 else None
    if not isinstance(picks, np.ndarray) or picks.ndim != 1:
        return None
    if is_mask(picks):
        if len(picks) != len(extent) or np.count_nonzero(picks) > max_listed:
            return None
        picks = picks.nonzero()[0]
    if not 0 < len(picks) <= max_listed:
        return None if len(picks) or max_listed < 0 else range(0)
    if len(picks) == len(extent) and looks_like_flags(picks, len(extent)):
        return None  # `parse_key` warns
    # If the indices do not descend, then all are in range when both ends are.
    if picks.item(0) < 0 or not 0 <= picks.item(-1) < len(extent):
        picks = normalize_indices(picks, len(extent))
    if np.count_nonzero(picks[1:] < picks[:-1]):
        return None
    return IndexList(
        picks.astype(np.int64, copy=False), not np.count_nonzero(picks[1:] == picks[:-1])
    )


def box_shape(box: Box) -> list[int]:
    return [len(picks) for picks in box if not isinstance(picks, int)]


def box_size(box: Box) -> int:
    size = 1
    for picks in box:
        if not isinstance(picks, int):
            size *= len(picks)
    return size


def box_key(box: Box) -> Key:
    """The key that h5py takes for a box."""
    key: Key = ()
    for picks in box:
        if isinstance(picks, int):
            key += (picks,)
        elif isinstance(picks, range):
            key += (slice(picks.start, picks.stop, picks.step),)
        else:
            key += (picks.indices,)
    return key


def box_axes(box: Box) -> list[Axis]:
    return [_as_axis(range(p, p + 1) if isinstance(p, int) else p) for p in box]


def _as_axis(picks: range | IndexList) -> Axis:
    if isinstance(picks, IndexList):
        return from_indices(picks.indices)
    return Stride(picks.start, len(picks), picks.step)


def index_like_h5py(block: Array, key: Key) -> Any:
    """``block[key]`` as h5py gives it: a copy, with a listed axis left in its place."""
    for dim, part in enumerate(key):
        if type(part) is np.ndarray:
            place = sum(type(earlier) is slice for earlier in key[:dim])
            return block[(*key[:dim], ALL, *key[dim + 1 :])].take(part, place)
    values = block[key]
    return values.copy() if isinstance(values, (np.ndarray, np.void)) else values


def count_box_chunks(box: Box, chunk_shape: tuple[int, ...]) -> int:
    """At least as many as the box touches."""
    count = 1
    for picks, length in zip(box, chunk_shape):  # noqa: B905 (the keyword doubles the time)
        if not isinstance(picks, int):
            spanned = picks[-1] // length - picks[0] // length + 1
            count *= spanned if spanned < 3 else min(spanned, len(picks))
    return count


# For each touched chunk: its first index, the picks counted from there, and their places.
Cuts: TypeAlias = tuple[Sequence[int], Sequence[slice | Indices], Sequence[slice]]


@lru_cache(maxsize=256)  # a loop tends to repeat all axes of its key but one
def _cut_range(picks: range, length: int) -> Cuts:
    index, stop, step = picks.start, picks.stop, picks.step
    origins, sources, targets, done = [], [], [], 0
    while index < stop:
        first = index % length
        end = length if stop - index > length - first else first + stop - index
        count = (end - first - 1) // step + 1
        origins.append(index - first)
        sources.append(slice(first, end, step))
        targets.append(slice(done, done := done + count))
        index += count * step
    return origins, sources, targets


def cut_into_chunks(picks: int | range | IndexList, length: int) -> Cuts:
    """Cut one axis of a box into chunks of ``length``."""
    if isinstance(picks, int):
        first = picks % length
        return (picks - first,), (slice(first, first + 1),), (slice(0, 1),)
    if isinstance(picks, range):
        return _cut_range(picks, length)
    origins, targets, done = [], [], 0
    sources: list[slice | Indices] = []
    inner = picks.indices % length
    for chunk, members in groupby((picks.indices // length).tolist()):
        place = slice(done, done := done + len([*members]))
        origins.append(chunk * length)
        # NumPy takes a slice several times as fast as an array.
        alone = place.stop == place.start + 1
        sources.append(slice(i := inner.item(place.start), i + 1) if alone else inner[place])
        targets.append(place)
    return origins, sources, targets
