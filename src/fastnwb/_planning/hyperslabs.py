"""Describe picks as few hyperslabs, and share those out among HDF5 reads."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple, TypeAlias

import numpy as np

from fastnwb._selection.axes import Array, Cover, Indices, Stride, from_runs

# Start, count and step along one axis.
Shape: TypeAlias = tuple[int, int, int]


class Group(NamedTuple):
    """Shapes that between them fill ``count`` consecutive positions from ``position``."""

    position: int
    size: int
    shapes: list[Shape]


def decompose(cover: Cover, find_strides: bool = True) -> tuple[list[Stride], Indices, Indices]:
    """Split picks into strided blocks, and the starts and lengths of the remaining runs.

    A pass looks for one block among the isolated indices. It is made only while those are over
    half of what remains, and counts only if it takes a quarter, so passes are logarithmic. Any two
    indices are evenly spaced, so a block has at least three.
    """
    if isinstance(cover, Stride):
        return [cover], np.empty(0, np.int64), np.empty(0, np.int64)
    if not find_strides:
        return [], *cover.runs()
    blocks: list[Stride] = []
    starts, lengths, remaining = cover.starts, cover.lengths, cover.count
    while remaining > 3 and 2 * np.count_nonzero(lengths == 1) > remaining:
        rest = from_runs(starts, lengths)
        indices = rest.indices() if isinstance(rest, Stride) else rest.source
        block, taken = _longest_stride(indices, starts[lengths == 1])
        if 4 * block.count < remaining or block.count < 3:
            break
        blocks.append(block)
        remaining -= block.count
        if not remaining:
            return blocks, starts[:0], lengths[:0]
        left = indices[~taken]
        starts, lengths = from_runs(left, np.ones(remaining, np.int64)).cover(0).runs()
    return blocks, starts, lengths


def _longest_stride(indices: Indices, isolated: Indices) -> tuple[Stride, Array]:
    """The longest unbroken progression with the typical step, and a mask of its members."""
    steps = np.diff(isolated)
    middle = len(steps) // 2
    step = int(np.partition(steps, middle)[middle])
    phases = isolated[:-1][steps == step] % step
    phase = np.partition(phases, len(phases) // 2)[len(phases) // 2]
    on_grid = (indices % step == phase).nonzero()[0]
    breaks = (np.diff(indices[on_grid]) != step).nonzero()[0] + 1
    bounds = np.concatenate(([0], breaks, [len(on_grid)]))
    longest = np.diff(bounds).argmax()
    members = on_grid[bounds[longest] : bounds[longest + 1]]
    taken = np.zeros(len(indices), bool)
    taken[members] = True
    return Stride(int(indices[members[0]]), len(members), step), taken


def _groups(
    cover: Cover, blocks: list[Stride], starts: Indices, lengths: Indices, limit: int
) -> Iterator[Group]:
    if not len(starts) and len(blocks) <= limit:
        yield Group(0, cover.count, [(b.first, b.count, b.step) for b in blocks])
        return
    if len(blocks) >= limit:
        blocks, (starts, lengths) = [], cover.runs()
    runs_per_group = limit - len(blocks)
    edges = starts[::runs_per_group].copy()
    edges[0] = cover.first
    positions = [*cover.position_of(edges).tolist(), cover.count]
    for i, (low, high) in enumerate(pairwise([*edges.tolist(), cover.stop])):
        part = slice(i * runs_per_group, (i + 1) * runs_per_group)
        runs = zip(starts[part].tolist(), lengths[part].tolist(), strict=True)
        shapes = [(start, length, 1) for start, length in runs]
        # Blocks come last, as HDF5 walks all that is selected so far at each join.
        for block in blocks:
            skipped = max(0, -((block.first - low) // block.step))
            inside = range(block.first, min(block.stop, high), block.step)[skipped:]
            if inside:
                shapes.append((inside.start, len(inside), block.step))
        yield Group(positions[i], positions[i + 1] - positions[i], shapes)


def group_reads(
    cover: Sequence[Cover], limit: int, find_strides: bool = True
) -> Iterator[tuple[Group, ...]]:
    """One group for each axis at a time, with at most ``limit`` hyperslabs in their product.

    The axis with the most shapes is the one that is cut, unless the others alone are too many.
    """
    parts = [decompose(axis, find_strides) for axis in cover]
    sizes = [len(blocks) + len(starts) for blocks, starts, _ in parts]
    *others, longest = sorted(range(len(cover)), key=sizes.__getitem__)
    groups: list[list[Group]] = [[] for _ in cover]
    for dim in others:
        groups[dim] = list(_groups(cover[dim], *parts[dim], limit))
        limit //= min(limit, sizes[dim])
    for group in _groups(cover[longest], *parts[longest], limit):
        groups[longest] = [group]
        yield from product(*groups)
