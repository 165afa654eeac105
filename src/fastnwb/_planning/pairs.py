"""Split paired index arrays into selections that the planner can read."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from fastnwb._planning.layout import Layout
from fastnwb._selection.axes import Axis, Indices, from_indices
from fastnwb._selection.keys import Pairs
from fastnwb._settings import Settings


class Product(NamedTuple):
    """Read ``axes``, move the paired ones first, and pick ``inner``: that is points ``members``."""

    members: Indices
    axes: tuple[Axis, ...]
    inner: tuple[Indices, ...]


class Elements(NamedTuple):
    """The elements at ``coordinates`` are those of the points ``members``."""

    members: Indices
    coordinates: Indices


def split_pairs(pairs: Pairs, layout: Layout, settings: Settings) -> Iterator[Product | Elements]:
    for members, points in pairs.batches(layout.shape, settings.costs):
        # A filtered chunk is decoded whole, so each column of chunks makes a product of its own,
        # which then touches no chunk without a point.
        lengths = [layout.chunk_shape[dim] for dim in pairs.coordinates][1:]
        columns = points[1:] // np.array(lengths)[:, None] if layout.filtered else points[:0]
        order = np.lexsort((points[0], *columns))
        changes = np.flatnonzero(np.diff(columns[:, order]).any(axis=0)) + 1
        for group in np.split(order, changes):
            yield from _split_group(pairs, members[group], points[:, group], layout, settings)


def _split_group(
    pairs: Pairs, members: Indices, points: Indices, layout: Layout, settings: Settings
) -> Iterator[Product | Elements]:
    """``points`` ascend along the first paired dimension."""
    costs, elements = settings.costs, pairs.elements_per_point
    rows, *others = map(np.unique, points)
    row_bytes = prod(map(len, others)) * elements * layout.itemsize
    by_element = not layout.virtual and not layout.filtered
    sparse = len(rows) * row_bytes > len(members) * elements * costs.point_bytes
    wasteful = not layout.filtered and (
        settings.max_gap_bytes is not None or layout.has_objects or (by_element and sparse)
    )
    max_bytes = max(costs.step_bytes, layout.chunk_bytes * layout.filtered)
    if not wasteful and row_bytes <= max_bytes:
        step = max_bytes // row_bytes
        chunk_rows = layout.chunk_shape[next(iter(pairs.coordinates))]
        unit = chunk_rows if layout.filtered and chunk_rows <= step else 1
        cuts = np.unique(points[0].searchsorted(rows[step::step] // unit * unit))
        for part in np.split(np.arange(len(members)), cuts[cuts > 0]):
            yield _product(pairs, members[part], points[:, part])
    elif by_element and elements <= costs.points_per_hyperslab * costs.elements_per_read:
        step = max(1, costs.batch_indices // elements)
        for start in range(0, len(members), step):
            yield _elements(pairs, members[start : start + step], points[:, start : start + step])
    else:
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
    numbers, *mesh = np.ix_(np.arange(len(members)), *(s.indices() for s in pairs.slices.values()))
    columns = dict(zip(pairs.coordinates, points[:, numbers], strict=True))
    columns |= zip(pairs.slices, mesh, strict=True)
    coordinates = np.stack(np.broadcast_arrays(*(columns[dim] for dim in sorted(columns))), -1)
    return Elements(members, coordinates.reshape(-1, len(columns)))
