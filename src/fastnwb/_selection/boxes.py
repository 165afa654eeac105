"""Boxes: selections with an integer or an ascending range on each axis, as most small keys are.

h5py answers a small key in a few microseconds, so all of this is plain Python, without NumPy.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from fastnwb._selection.axes import Axis, Points, Stride

# An integer drops its axis from the result, as in NumPy.
Box: TypeAlias = tuple[int | range, ...]
# A box, and the part of the result that it fills.
PlacedBox: TypeAlias = tuple[Box, tuple[slice, ...]]


def parse_box(key: Any, extents: tuple[range, ...]) -> Box | None:
    """The box for a key of integers, slices and an Ellipsis. None for any other, or a bad one.

    ``extents`` holds ``range(length)`` for each axis. Indexing that checks and normalises a part.
    """
    parts = key if type(key) is tuple else (key,)
    box: list[int | range] = [*extents]
    dim, skipped = 0, len(extents) - len(parts) + 1
    try:
        for part in parts:
            if part is Ellipsis and skipped >= 0:
                dim, skipped = dim + skipped, -1
                continue
            box[dim] = extents[dim][part]
            picks = box[dim]
            if picks.step < 0 if type(picks) is range else type(part) is np.bool_:
                return None
            dim += 1
    except (IndexError, TypeError, ValueError):
        return None
    return tuple(box)


def split_into_boxes(axes: Sequence[Axis], most: int) -> list[PlacedBox] | None:
    """The selection as a box for each run, or None if those might be more than ``most``."""
    each = []
    for axis in axes:
        if not isinstance(axis, Stride):
            most //= axis.count if isinstance(axis, Points) else axis.run_count
        if not most:
            return None
        each.append(_ranges(axis))
    return [tuple(zip(*parts, strict=True)) for parts in product(*each)]


def _ranges(axis: Axis) -> list[tuple[range, slice]]:
    if isinstance(axis, Stride):
        return [(range(axis.first, axis.stop, axis.step), axis.target)]
    runs: list[list[int]] = []
    if isinstance(axis, Points):
        base = axis.base
        targets = range(base, base + axis.count) if axis.targets is None else axis.targets.tolist()
        for index, target in zip(axis.source.tolist(), targets, strict=True):
            if runs and index - runs[-1][0] == runs[-1][1] == target - runs[-1][2]:
                runs[-1][1] += 1
            else:
                runs.append([index, 1, target])
    else:
        runs = np.array([axis.starts, axis.lengths, axis.targets]).T.tolist()
    return [(range(start, start + n), slice(target, target + n)) for start, n, target in runs]


def box_shape(box: Box) -> list[int]:
    return [len(picks) for picks in box if type(picks) is range]


def box_size(box: Box) -> int:
    size = 1
    for picks in box:
        if type(picks) is range:
            size *= len(picks)
    return size


def box_key(box: Box) -> tuple[int | slice, ...]:
    """The key that NumPy and h5py take for a box."""
    return tuple([slice(p.start, p.stop, p.step) if isinstance(p, range) else p for p in box])


def box_axes(box: Box) -> list[Stride]:
    return [Stride(p.start, len(p), p.step) if isinstance(p, range) else Stride(p, 1) for p in box]


def count_box_chunks(box: Box, chunk_shape: tuple[int, ...]) -> int:
    count = 1
    for picks, length in zip(box, chunk_shape):  # noqa: B905 (the keyword doubles the time)
        if type(picks) is range:
            touched = picks[-1] // length - picks.start // length + 1
            count *= touched if picks.step <= length else len(picks)
    return count


@lru_cache(maxsize=256)  # a loop tends to repeat all axes of its key but one
def cut_range(picks: range, length: int) -> tuple[list[int], list[slice], list[slice]]:
    """Three lists with an entry for each touched chunk: its first index, the picks counted from
    there, and their places in the result."""
    origins, sources, targets = [], [], []
    done = 0
    while done < len(picks):
        first = picks[done] % length
        count = min(len(picks) - done, (length - first - 1) // picks.step + 1)
        origins.append(picks[done] - first)
        sources.append(slice(first, first + count * picks.step, picks.step))
        targets.append(slice(done, done + count))
        done += count
    return origins, sources, targets
