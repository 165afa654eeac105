"""Cut a selection along a regular grid, such as the chunks of a dataset.

A *cell* is one unit of the grid, and its *origin* is its first index along each axis. A *tile* is
what a selection has in one cell. With cells of 10 rows, ``data[[25, 3, 7]]`` has two tiles:

    origin    indices in the cell    positions in the result
    (0,)      [3, 7]                 [1, 2]
    (20,)     [5]                    [0]
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from operator import add, sub
from typing import NamedTuple, TypeAlias

from fastnwb._engine.selection.axes import Axis, Stride, expand_runs

# The origin of a cell, and the selected indices in the cell, counted from the origin.
Tile: TypeAlias = tuple[tuple[int, ...], tuple[Axis, ...]]


def tiles(axes: Sequence[Axis], cell_shape: Sequence[int]) -> Iterator[Tile]:
    """Yield a tile for each cell that holds a selected element, in C order."""
    if not axes:
        yield (), ()
        return
    columns = [
        (tuple(edge for edge, _ in column), tuple(axis for _, axis in column))
        for column in product(*map(_cut_axis, axes[1:], cell_shape[1:]))
    ]
    for edge, rows in _cut_axis(axes[0], cell_shape[0]):
        for other_edges, other_axes in columns:
            yield (edge, *other_edges), (rows, *other_axes)


def sections(axes: Sequence[Axis], cell_shape: Sequence[int]) -> Iterator[tuple[Axis, ...]]:
    """Yield the axes of each tile, with their indices counted from the start of the array."""
    for origin, in_cell in tiles(axes, cell_shape):
        # Seen from the cell, the array starts at -edge.
        yield tuple(next(axis.cut([-edge])) for axis, edge in zip(in_cell, origin, strict=True))


def touched_origins(axes: Sequence[Axis], cell_shape: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yield the origin of each cell that holds a selected element, in C order."""
    return product(*map(_touched_edges, axes, cell_shape))


def count_tiles(axes: Sequence[Axis], cell_shape: Sequence[int]) -> int:
    return prod(len(_touched_edges(axis, n)) for axis, n in zip(axes, cell_shape, strict=True))


def _cut_axis(axis: Axis, cell_length: int) -> Iterator[tuple[int, Axis]]:
    if axis.stop <= cell_length:
        return iter([(0, axis)])
    edges = _touched_edges(axis, cell_length)
    return zip(edges, axis.cut(edges), strict=True)


def _touched_edges(axis: Axis, cell_length: int) -> Sequence[int]:
    """Return the first index of each cell that holds a selected index."""
    spanned = range(axis.first // cell_length * cell_length, axis.stop, cell_length)
    if len(spanned) <= 2:
        return spanned
    # A gap shorter than a cell cannot skip one.
    cover = axis.cover(cell_length - 1)
    if isinstance(cover, Stride) and cover.step == 1:
        return spanned
    starts, lengths = cover.runs()
    first_cells = starts // cell_length
    cell_counts = (starts + lengths - 1) // cell_length - first_cells + 1
    return (expand_runs(first_cells, cell_counts) * cell_length).tolist()


def grid_shape(shape: Sequence[int], cell_shape: Sequence[int]) -> tuple[int, ...]:
    """Count the cells that it takes to span each axis."""
    return tuple(-(-length // cell) for length, cell in zip(shape, cell_shape, strict=True))


def extent_at(origin: Sequence[int], cell: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
    """Return the shape of the cell at ``origin``: ``cell``, or less at the array's edge."""
    return tuple(map(min, cell, map(sub, shape, origin)))


def cell_slices(origin: Sequence[int], cell_shape: Sequence[int]) -> tuple[slice, ...]:
    """Return the slices that select the cell at ``origin``."""
    return tuple(map(slice, origin, map(add, origin, cell_shape)))


def bounded_cell(
    shape: Sequence[int], itemsize: int, max_bytes: int, least: Sequence[int] | None = None
) -> tuple[int, ...]:
    """Return the largest shape of a cell within ``max_bytes``, growing the last axis first.

    The cell grows in multiples of the shape ``least``, which it has even if that is too large.
    Without ``least``, each such cell is consecutive bytes of a C-ordered array.
    """
    cell = list(map(min, shape, least)) if least else [1] * len(shape)
    for dim in reversed(range(len(shape))):
        factor = max(1, max_bytes // (prod(cell) * itemsize))
        cell[dim] = min(shape[dim], cell[dim] * factor)
        if cell[dim] < shape[dim]:
            break
    return tuple(cell)


def byte_strides(shape: Sequence[int], itemsize: int) -> list[int]:
    """Return the ``strides`` of a C-ordered array."""
    return [prod(shape[dim + 1 :]) * itemsize for dim in range(len(shape))]


class CellGroup(NamedTuple):
    """Adjacent cells that form a rectangle, which one key of slices selects."""

    key: tuple[slice, ...]
    origins: list[tuple[int, ...]]  # of each cell in the group


def group_adjacent_cells(
    origins: Sequence[tuple[int, ...]], cell_shape: Sequence[int]
) -> list[CellGroup]:
    """Join into groups the cells that follow each other both in ``origins`` and along an axis.

    The cells keep their order.
    """
    groups = [CellGroup(cell_slices(origin, cell_shape), [origin]) for origin in origins]
    for dim in reversed(range(len(cell_shape))):
        joined = groups[:1]
        for key, members in groups[1:]:
            last = joined[-1]
            start = last.key[dim].start
            before, after = key[:dim], key[dim + 1 :]
            if last.key == (*before, slice(start, key[dim].start), *after):
                last.origins.extend(members)
                joined[-1] = CellGroup((*before, slice(start, key[dim].stop), *after), last.origins)
            else:
                joined.append(CellGroup(key, members))
        groups = joined
    return groups


def stack_cell_groups(groups: Sequence[CellGroup], max_rows: int) -> list[list[CellGroup]]:
    """Stack the groups that differ only in their rows, each stack from top to bottom.

    A group of more than ``max_rows`` rows gets a stack of its own.
    """
    stacks: dict[object, list[CellGroup]] = {}
    for group in sorted(groups, key=lambda group: group.origins[0]):
        rows, *others = group.key
        is_short = rows.stop - rows.start <= max_rows
        columns = tuple((item.start, item.stop) for item in others) if is_short else id(group)
        stacks.setdefault(columns, []).append(group)
    return [*stacks.values()]
