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
    leading, per_leading = _spread(pairs, order)
    affordable = len(leading) * per_leading <= MAX_PRODUCT_PER_POINT * len(order)
    if may_read_gaps and affordable and per_leading * elements * itemsize <= BATCH_BYTES:
        yield from _products(pairs, order, itemsize, 1)
    elif elements >= HYPERSLAB_ELEMENTS:
        for members in order[:, None]:
            yield _product(pairs, members)
    else:
        step = BATCH_ELEMENTS // elements
        for start in range(0, len(order), step):
            yield _points(pairs, order[start : start + step], shape)


def chunk_batches(pairs: Pairs, chunks: tuple[int, ...], itemsize: int) -> Iterator[ProductBatch]:
    """Batches that touch only chunks with a point in them, and no chunk twice."""
    others = zip(pairs.dims[1:], pairs.coordinates[1:], strict=True)
    cells = np.array([values // chunks[dim] for dim, values in others])
    order = np.lexsort((pairs.coordinates[0], *cells))
    for members in np.split(order, np.flatnonzero(np.diff(cells[:, order]).any(axis=0)) + 1):
        yield from _products(pairs, members, itemsize, chunks[pairs.dims[0]])


def _spread(pairs: Pairs, members: Indices) -> tuple[Indices, int]:
    """The distinct indices of the first paired axis, and the size of the others' product."""
    leading, *others = (np.unique(values[members]) for values in pairs.coordinates)
    return leading, prod(map(len, others))


def _products(pairs: Pairs, members: Indices, itemsize: int, chunk: int) -> Iterator[ProductBatch]:
    """``members`` ascend along the first paired axis, and are cut at multiples of ``chunk``."""
    leading, per_leading = _spread(pairs, members)
    step = max(1, BATCH_BYTES // (per_leading * prod(pairs.slice_counts) * itemsize))
    cuts = pairs.coordinates[0][members].searchsorted(leading[step::step] // chunk * chunk)
    for batch in np.split(members, np.unique(cuts[cuts > 0])):
        yield _product(pairs, batch)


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
