"""Cut a selection along a regular grid: the chunks of a dataset, or cells of bounded size."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from operator import add, sub
from typing import NamedTuple, TypeAlias

from fastnwb._selection.axes import Axis, Stride, expand_runs

# The picks in one cell: the cell's first index along each axis, and the picks counted from there.
Tile: TypeAlias = tuple[tuple[int, ...], tuple[Axis, ...]]


def touched_edges(axis: Axis, cell: int) -> Sequence[int]:
    """The first index of each cell that holds a pick."""
    first, stop = axis.first // cell * cell, axis.stop
    if stop - first > 2 * cell:
        # A gap shorter than a cell cannot skip one.
        cover = axis.cover(cell - 1)
        if not isinstance(cover, Stride) or cover.step > 1:
            starts, lengths = cover.runs()
            firsts = starts // cell
            return (
                expand_runs(firsts, (starts + lengths - 1) // cell - firsts + 1) * cell
            ).tolist()
    return range(first, stop, cell)


def grid_shape(shape: Sequence[int], cell: Sequence[int]) -> tuple[int, ...]:
    """How many cells it takes to span each axis."""
    return tuple(-(-n // c) for n, c in zip(shape, cell, strict=True))


def extent_at(origin: Sequence[int], cell: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
    """The shape of the part of a cell that lies within ``shape``."""
    return tuple(map(min, cell, map(sub, shape, origin)))


def block_of(origin: Sequence[int], cell: Sequence[int]) -> tuple[slice, ...]:
    return tuple(map(slice, origin, map(add, origin, cell)))


class Block(NamedTuple):
    """Cells that make up one box."""

    key: tuple[slice, ...]
    origins: list[tuple[int, ...]]


def adjacent_blocks(origins: Sequence[tuple[int, ...]], cell: Sequence[int]) -> list[Block]:
    """Join cells that follow each other, in the list and along an axis. Their order stays."""
    blocks = [Block(block_of(origin, cell), [origin]) for origin in origins]
    for dim in reversed(range(len(cell))):
        joined = blocks[:1]
        for key, members in blocks[1:]:
            last, head, tail = joined[-1], key[:dim], key[dim + 1 :]
            if last.key == (*head, slice(last.key[dim].start, key[dim].start), *tail):
                last.origins.extend(members)
                span = slice(last.key[dim].start, key[dim].stop)
                joined[-1] = Block((*head, span, *tail), last.origins)
            else:
                joined.append(Block(key, members))
        blocks = joined
    return blocks


def stack_blocks(blocks: Sequence[Block], most_rows: int) -> list[list[Block]]:
    """Group the short blocks that differ only in their rows, top to bottom. Others stay alone."""
    groups: dict[object, list[Block]] = {}
    for block in sorted(blocks, key=lambda block: block.origins[0]):
        rows, *others = block.key
        is_short = rows.stop - rows.start <= most_rows
        columns = tuple((part.start, part.stop) for part in others) if is_short else id(block)
        groups.setdefault(columns, []).append(block)
    return [*groups.values()]


def count_tiles(axes: Sequence[Axis], cell: Sequence[int]) -> int:
    return prod(len(touched_edges(axis, n)) for axis, n in zip(axes, cell, strict=True))


def _parts(axis: Axis, cell: int) -> Iterator[tuple[int, Axis]]:
    if axis.stop <= cell:
        return iter([(0, axis)])
    edges = touched_edges(axis, cell)
    return zip(edges, axis.cut(edges), strict=True)


def tiles(axes: Sequence[Axis], cell: Sequence[int]) -> Iterator[Tile]:
    """Each cell that holds a pick, in C order."""
    if not axes:
        yield (), ()
        return
    columns = [
        (tuple(edge for edge, _ in column), tuple(part for _, part in column))
        for column in product(*map(_parts, axes[1:], cell[1:]))
    ]
    for edge, head in _parts(axes[0], cell[0]):
        for origin, rest in columns:
            yield (edge, *origin), (head, *rest)


def bounded_cell(
    shape: Sequence[int], itemsize: int, max_bytes: int, least: Sequence[int] | None = None
) -> tuple[int, ...]:
    """The largest cell within ``max_bytes``, grown from ``least`` with the last axis first.

    Without ``least``, such a cell is one stretch of a C-ordered array.
    """
    cell = list(map(min, shape, least)) if least else [1] * len(shape)
    for dim in reversed(range(len(shape))):
        times = max(1, max_bytes // (prod(cell) * itemsize))
        cell[dim] = min(shape[dim], cell[dim] * times)
        if cell[dim] < shape[dim]:
            break
    return tuple(cell)


def byte_strides(shape: Sequence[int], itemsize: int) -> list[int]:
    strides = [itemsize] * len(shape)
    for dim in range(len(shape) - 1, 0, -1):
        strides[dim - 1] = strides[dim] * shape[dim]
    return strides
