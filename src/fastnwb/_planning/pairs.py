"""Split paired index arrays into selections that the planner can read."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fastnwb._planning.axes import Indices, from_indices
from fastnwb._planning.keys import Pairs, Picked

# Bounds the outer product that one batch of points is picked from.
BATCH_BYTES = 8 * 2**20
# Reading an outer product loses to HDF5's point selection once it is this many times too large.
MAX_PRODUCT_PER_POINT = 1024
# With this many elements in its slices, a point is better read alone, as one hyperslab.
HYPERSLAB_ELEMENTS = 512
# Bounds the coordinates that one point selection takes.
BATCH_ELEMENTS = 2**16


class ProductBatch(NamedTuple):
    """Read ``key``, move the paired axes first, and pick ``inner``: that is points ``members``."""

    members: Indices
    key: tuple[Any, ...]
    inner: tuple[Indices, ...]


class PointBatch(NamedTuple):
    """The elements at ``coordinates`` are those of the points ``members``."""

    members: Indices
    coordinates: Indices


def batches(
    pairs: Pairs, shape: tuple[int, ...], itemsize: int, may_read_gaps: bool
) -> Iterator[ProductBatch | PointBatch]:
    elements = prod(pairs.slice_counts)
    order = np.lexsort(pairs.coordinates[::-1])
    leading, *others = [np.unique(c) for c in pairs.coordinates]
    per_leading = prod(map(len, others))
    affordable = len(leading) * per_leading <= MAX_PRODUCT_PER_POINT * len(order)
    step = BATCH_BYTES // (per_leading * elements * itemsize)
    if may_read_gaps and affordable and step:
        edges = pairs.coordinates[0][order].searchsorted(leading[step::step])
        for members in np.split(order, edges):
            yield _product(pairs, members)
    elif elements >= HYPERSLAB_ELEMENTS:
        for members in order[:, None]:
            yield _product(pairs, members)
    else:
        step = BATCH_ELEMENTS // elements
        for start in range(0, len(order), step):
            yield _points(pairs, order[start : start + step], shape)


def _product(pairs: Pairs, members: Indices) -> ProductBatch:
    key: list[Any] = list(pairs.slices)
    inner = []
    for dim, coordinates in zip(pairs.dims, pairs.coordinates, strict=True):
        distinct, inverse = np.unique(coordinates[members], return_inverse=True)
        key.insert(dim, Picked(from_indices(distinct)))
        inner.append(inverse)
    return ProductBatch(members, tuple(key), tuple(inner))


def _points(pairs: Pairs, members: Indices, shape: tuple[int, ...]) -> PointBatch:
    sliced = [dim for dim in range(len(shape)) if dim not in pairs.dims]
    spans = [np.arange(*s.indices(shape[dim])) for dim, s in zip(sliced, pairs.slices, strict=True)]
    points, *mesh = np.ix_(members, *spans)
    coordinates = np.empty((len(members), *pairs.slice_counts, len(shape)), np.int64)
    for dim, values in zip(pairs.dims, pairs.coordinates, strict=True):
        coordinates[..., dim] = values[points]
    for dim, values in zip(sliced, mesh, strict=True):
        coordinates[..., dim] = values
    return PointBatch(members, coordinates.reshape(-1, len(shape)))
