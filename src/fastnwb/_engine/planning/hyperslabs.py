"""Describe a cover as few hyperslabs, and share those out among calls of HDF5.

The indices 0, 2, 3, 4, 6, 8, ..., 998 are 499 runs, but only two hyperslabs: the stride 0:1000:2,
and the index 3. HDF5 takes quadratic time to join hyperslabs, so one call gets a bounded number.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnwb._engine.selection.axes import Cover, Indices, Stride, expand_runs, from_runs


class HyperslabGroup(NamedTuple):
    """What one call of HDF5 selects along one axis."""

    # The group fills ``size`` consecutive positions of the cover, from ``position`` on.
    position: int
    size: int
    # The start, count and step of each hyperslab.
    hyperslabs: list[tuple[int, int, int]]


def group_reads(
    cover: Sequence[Cover], limit: int, find_strides: bool = True
) -> Iterator[tuple[HyperslabGroup, ...]]:
    """Yield a group for each axis, for each call. Their product has at most ``limit`` hyperslabs.

    Only the axis with the most hyperslabs is cut, unless the others alone have too many.
    """
    strides = [axis for axis in cover if isinstance(axis, Stride)]
    if len(strides) == len(cover):  # the usual case, which is a single hyperslab
        yield tuple(HyperslabGroup(0, s.count, [(s.first, s.count, s.step)]) for s in strides)
        return
    decomposed = [decompose(axis, find_strides) for axis in cover]
    counts = [len(strides) + len(starts) for strides, starts, _ in decomposed]
    *others, longest = sorted(range(len(cover)), key=counts.__getitem__)
    groups: list[list[HyperslabGroup]] = [[] for _ in cover]
    for dim in others:
        groups[dim] = list(_group_axis(cover[dim], *decomposed[dim], limit))
        limit //= min(limit, counts[dim])
    for group in _group_axis(cover[longest], *decomposed[longest], limit):
        groups[longest] = [group]
        yield from product(*groups)


def _group_axis(
    cover: Cover, strides: list[Stride], starts: Indices, lengths: Indices, limit: int
) -> Iterator[HyperslabGroup]:
    """Cut a decomposed axis into groups of some runs, and what each stride has among those."""
    if not len(starts) and len(strides) <= limit:
        yield HyperslabGroup(0, cover.count, [(s.first, s.count, s.step) for s in strides])
        return
    if len(strides) >= limit:
        strides = []
        starts, lengths = cover.runs()
    runs_per_group = limit - len(strides)
    edges = starts[::runs_per_group].copy()
    edges[0] = cover.first
    positions = [*cover.position_of(edges).tolist(), cover.count]
    for i, (low, high) in enumerate(pairwise([*edges.tolist(), cover.stop])):
        members = slice(i * runs_per_group, (i + 1) * runs_per_group)
        runs = zip(starts[members].tolist(), lengths[members].tolist(), strict=True)
        hyperslabs = [(start, length, 1) for start, length in runs]
        # Strides come last, as HDF5 walks all that is selected so far at each join.
        for stride in strides:
            skipped = max(0, -((stride.first - low) // stride.step))
            inside = range(stride.first, min(stride.stop, high), stride.step)[skipped:]
            if inside:
                hyperslabs.append((inside.start, len(inside), stride.step))
        yield HyperslabGroup(positions[i], positions[i + 1] - positions[i], hyperslabs)


def decompose(cover: Cover, find_strides: bool = True) -> tuple[list[Stride], Indices, Indices]:
    """Split a cover into strides, and the starts and lengths of the remaining runs.

    Each pass looks for one stride among the isolated indices. A pass is made only while those are
    over half of what remains, and the search ends unless it takes a quarter, so the number of
    passes is logarithmic. Any two indices are evenly spaced, so a stride needs at least three.
    """
    if isinstance(cover, Stride):
        return [cover], np.empty(0, np.int64), np.empty(0, np.int64)
    strides: list[Stride] = []
    starts, lengths, remaining = cover.starts, cover.lengths, cover.count
    while find_strides and remaining > 3 and 2 * np.count_nonzero(lengths == 1) > remaining:
        indices = expand_runs(starts, lengths)
        stride, taken = _longest_stride(indices, starts[lengths == 1])
        if 4 * stride.count < remaining or stride.count < 3:
            break
        strides.append(stride)
        remaining -= stride.count
        if not remaining:
            return strides, starts[:0], lengths[:0]
        starts, lengths = from_runs(indices[~taken], np.ones(remaining, np.int64)).cover(0).runs()
    return strides, starts, lengths


def _longest_stride(indices: Indices, isolated: Indices) -> tuple[Stride, NDArray[np.bool_]]:
    """Find the longest stride in ``indices`` with the median step and phase of the isolated ones.

    Also return a mask of the indices that belong to it.
    """
    diffs = np.diff(isolated)
    step = int(np.partition(diffs, len(diffs) // 2)[len(diffs) // 2])
    phases = isolated[:-1][diffs == step] % step
    phase = np.partition(phases, len(phases) // 2)[len(phases) // 2]
    on_grid = (indices % step == phase).nonzero()[0]
    breaks = (np.diff(indices[on_grid]) != step).nonzero()[0] + 1
    bounds = np.concatenate(([0], breaks, [len(on_grid)]))
    longest = np.diff(bounds).argmax()
    members = on_grid[bounds[longest] : bounds[longest + 1]]
    taken = np.zeros(len(indices), bool)
    taken[members] = True
    return Stride(int(indices[members[0]]), len(members), step), taken
