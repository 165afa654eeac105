"""Split the points of a key with paired arrays into reads that the planner can plan.

``data[[7, 2, 7], [1, 5, 5]]`` has three points. They can be taken from the `Product` of rows [2, 7]
and columns [1, 5], which has one element too many. Where a product would waste too much, HDF5 gets
a list of `Elements` instead.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from fastnwb._common.settings import Settings
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.selection.axes import Axis, Indices, from_indices
from fastnwb._engine.selection.keys import Pairs


class Product(NamedTuple):
    """Some points, to be taken from the outer product of their coordinates."""

    # The positions of the points in the result.
    members: Indices
    # What to read.
    axes: tuple[Axis, ...]
    # The key that takes the points from what was read, once the paired axes are moved to the front.
    inner: tuple[Indices, ...]


class Elements(NamedTuple):
    """Some points, to be read element by element."""

    # The positions of the points in the result.
    members: Indices
    # A row for each element of each point, and a column for each dimension of the array.
    coordinates: Indices


def split_pairs(pairs: Pairs, layout: Layout, settings: Settings) -> Iterator[Product | Elements]:
    """Yield reads of bounded size that between them hold every point."""
    chunk_lengths = np.array([layout.chunk_shape[dim] for dim in pairs.coordinates])
    for members, points in pairs.batches(layout.shape, settings.costs):
        # A filtered chunk is decoded whole, so each column of chunks makes a product of its own,
        # which then touches no chunk without a point. Other data is all one group.
        columns = points[1:] // chunk_lengths[1:, None] if layout.filtered else points[:0]
        order = np.lexsort((points[0], *columns))
        changes = np.flatnonzero(np.diff(columns[:, order]).any(axis=0)) + 1
        for group in np.split(order, changes):
            yield from _split_group(pairs, members[group], points[:, group], layout, settings)


def _split_group(
    pairs: Pairs, members: Indices, points: Indices, layout: Layout, settings: Settings
) -> Iterator[Product | Elements]:
    """Split points that are sorted by row. Here a row is an index of the first paired axis."""
    costs = settings.costs
    point_size = prod(axis.count for axis in pairs.slices.values())
    rows, *others = map(np.unique, points)
    row_bytes = prod(map(len, others)) * point_size * layout.itemsize
    may_list_elements = not layout.virtual and not layout.filtered
    is_sparse = len(rows) * row_bytes > len(members) * point_size * costs.point_bytes
    avoids_gaps = not layout.filtered and (settings.max_gap_bytes is not None or layout.has_objects)
    max_bytes = max(costs.step_bytes, layout.chunk_bytes if layout.filtered else 0)
    if row_bytes <= max_bytes and not avoids_gaps and not (may_list_elements and is_sparse):
        # Products of many rows. If they can, they end where a filtered chunk does.
        max_rows = max_bytes // row_bytes
        chunk_rows = layout.chunk_shape[next(iter(pairs.coordinates))]
        unit = chunk_rows if layout.filtered and chunk_rows <= max_rows else 1
        cuts = np.unique(points[0].searchsorted(rows[max_rows::max_rows] // unit * unit))
        for some in np.split(np.arange(len(members)), cuts[cuts > 0]):
            yield _product(pairs, members[some], points[:, some])
    elif may_list_elements and point_size <= costs.points_per_hyperslab * costs.elements_per_read:
        count = max(1, costs.batch_indices // point_size)
        for start in range(0, len(members), count):
            yield _elements(pairs, members[start : start + count], points[:, start : start + count])
    else:
        # The product of a single point wastes nothing.
        for i in range(len(members)):
            yield _product(pairs, members[i : i + 1], points[:, i : i + 1])


def _product(pairs: Pairs, members: Indices, points: Indices) -> Product:
    axes: dict[int, Axis] = {**pairs.slices}
    inner = []
    for dim, coordinates in zip(pairs.coordinates, points, strict=True):
        distinct, inverse = np.unique(coordinates, return_inverse=True)
        axes[dim] = from_indices(distinct)
        inner.append(inverse)
    return Product(members, tuple(axes[dim] for dim in sorted(axes)), tuple(inner))


def _elements(pairs: Pairs, members: Indices, points: Indices) -> Elements:
    # The coordinates for each dimension, which broadcast to the shape (points, *slices).
    numbers, *mesh = np.ix_(np.arange(len(members)), *(s.indices() for s in pairs.slices.values()))
    by_dim = dict(zip(pairs.coordinates, points[:, numbers], strict=True))
    by_dim.update(zip(pairs.slices, mesh, strict=True))
    coordinates = np.stack(np.broadcast_arrays(*(by_dim[dim] for dim in sorted(by_dim))), -1)
    return Elements(members, coordinates.reshape(-1, len(by_dim)))
