"""Cut a cover into parts of bounded size, each to be read and then gathered from."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import TypeAlias

import numpy as np

from fastnwb._selection.axes import Axis, Cover
from fastnwb._selection.grid import bounded_cell

# What to read, and the picks to make from it once it is in memory.
Stage: TypeAlias = tuple[tuple[Cover, ...], tuple[Axis, ...]]


def stages(
    axes: Sequence[Axis],
    cover: Sequence[Cover],
    itemsize: int,
    max_bytes: int,
    chunks: Sequence[int] | None = None,
) -> Iterator[Stage]:
    """With ``chunks``, no chunk is shared by two stages, even if that exceeds ``max_bytes``."""
    cell = bounded_cell([axis.count for axis in cover], itemsize, max_bytes, chunks)
    first, *others = map(_sections, axes, cover, cell, chunks or [1] * len(axes))
    columns = list(product(*others))
    for head in first:
        for column in columns:
            sections, picks = zip(head, *column, strict=True)
            if all(part.count for part in picks):
                yield sections, picks


def _sections(axis: Axis, cover: Cover, cell: int, chunk: int) -> Iterator[tuple[Cover, Axis]]:
    packed = axis.packed(cover)
    if cell >= cover.count:
        yield cover, packed
        return
    edges: Sequence[int] = range(0, cover.count, cell)
    if chunk > 1:
        edges = _back_to_chunk_starts(np.asarray(edges), cover, chunk)
    bounds = pairwise([*edges, cover.count])
    for (start, stop), part in zip(bounds, packed.cut(edges), strict=True):
        yield cover.section(start, stop), part


def _back_to_chunk_starts(positions: np.ndarray, cover: Cover, chunk: int) -> list[int]:
    indices = cover.index_at(positions)
    starts, _ = cover.runs()
    run_starts = starts[starts.searchsorted(indices, "right") - 1]
    moved = positions - (indices - np.maximum(indices // chunk * chunk, run_starts))
    return np.unique(moved).tolist()
