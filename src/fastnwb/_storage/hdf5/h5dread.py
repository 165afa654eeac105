"""Read through HDF5's own H5Dread: single calls, and the ways "points", "hyperslabs" and "spans".

Every array that HDF5 reads into starts as zeros, since HDF5 may write nothing for a missing chunk.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from math import prod
from operator import add
from typing import Any, NamedTuple

import numpy as np
from h5py import h5, h5s, h5t
from h5py.h5d import DatasetID

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.chunk_cache import ChunkOrigin
from fastnwb._engine.arrays.protocols import ReadCost, Step
from fastnwb._engine.arrays.read_errors import DamagedChunkError
from fastnwb._engine.planning.covers import Stage, is_exact, split_into_stages
from fastnwb._engine.planning.hyperslabs import HyperslabGroup, group_reads
from fastnwb._engine.planning.planner import Plan
from fastnwb._engine.selection.axes import Array, Axis, Cover, Indices, Stride
from fastnwb._engine.selection.gather import gather
from fastnwb._engine.selection.grid import count_tiles
from fastnwb._storage.hdf5.filters import check_filters

# Before 2.0, HDF5 can select other elements when a strided hyperslab is joined to a single one.
JOINS_STRIDES = h5.get_libversion() >= (2, 0, 0)

# Is told what the next calls of HDF5 will select, so that it can fetch and check that ahead.
Prepare = Callable[[Sequence[Axis]], None]


class MemoryType(NamedTuple):
    """The type that HDF5 converts elements to as it reads, as NumPy and as HDF5 describe it."""

    dtype: np.dtype[Any]
    type_id: h5t.TypeID

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> "MemoryType":
        # Only plain numbers are cached. Equal dtypes can differ in their metadata, which makes an
        # enum of an integer.
        if dtype.kind in "biuf" and dtype.metadata is None:
            return _number_type(dtype)
        return cls(dtype, h5t.py_create(dtype))


@cache
def _number_type(dtype: np.dtype[Any]) -> MemoryType:
    return MemoryType(dtype, h5t.py_create(dtype))


def read_hyperslab(dataset: DatasetID, axes: Sequence[Axis], memory_type: MemoryType) -> Array:
    """Read one hyperslab into a new array. Each axis must be a `Stride`."""
    strides = [(axis.first, axis.count, axis.step) for axis in axes if isinstance(axis, Stride)]
    start, count, step = zip(*strides, strict=True)
    values = np.zeros(count, memory_type.dtype)
    file_space = dataset.get_space()
    file_space.select_hyperslab(start, count, step)
    dataset.read(h5s.create_simple(count), file_space, values, memory_type.type_id)
    return values


def read_chunk(
    dataset: DatasetID, origin: ChunkOrigin, shape: Sequence[int], memory_type: MemoryType
) -> Array:
    """Read values of ``shape`` from the start of one chunk. An error names the chunk."""
    try:
        return read_hyperslab(dataset, list(map(Stride, origin, shape)), memory_type)
    except OSError as error:
        check_filters(dataset, error)
        raise DamagedChunkError(origin, error) from error


def read_points(dataset: DatasetID, coordinates: Indices, memory_type: MemoryType) -> Array:
    """Read an element for each row of the coordinates."""
    values = np.zeros(len(coordinates), memory_type.dtype)
    file_space = dataset.get_space()
    file_space.select_elements(coordinates)
    dataset.read(h5s.create_simple(values.shape), file_space, values, memory_type.type_id)
    return values


def point_steps(dataset: DatasetID, memory_type: MemoryType, plan: Plan) -> Iterator[Step]:
    """List the one step of "points"."""
    coordinates = plan.coordinates
    assert coordinates is not None

    def read(out: Array) -> None:
        out[plan.axes[0].target] = read_points(dataset, coordinates, memory_type)

    yield Step(ReadCost(1, len(coordinates) * plan.layout.itemsize), read)


def hyperslab_steps(
    dataset: DatasetID, memory_type: MemoryType, plan: Plan, prepare: Prepare
) -> Iterator[Step]:
    """List the steps of "hyperslabs" and "spans", one for each call of H5Dread.

    The plan's cover, which is the selection and any gaps that are read with it, is cut into
    stages of bounded size. A stage takes several calls if it has many hyperslabs. It is read
    straight into the result if the cover is just the selection, and else into a buffer.
    """
    in_place = plan.into_contiguous and is_exact(plan.axes, plan.cover)
    for cover, selection in _stages(plan, in_place):
        reader = _StageReader(dataset, memory_type, cover, selection, in_place, prepare)
        for groups in group_reads(cover, plan.hyperslabs_per_read, JOINS_STRIDES):
            size = prod(group.size for group in groups)
            yield Step(ReadCost(1, size * plan.layout.itemsize), partial(reader.read, groups, size))


def _stages(plan: Plan, in_place: bool) -> Iterable[Stage]:
    """Cut the plan's cover into stages, each bounded in its bytes and in the chunks it touches."""
    layout, costs = plan.layout, settings.costs
    nbytes = max_bytes = prod(axis.count for axis in plan.cover) * layout.itemsize
    if not in_place:
        max_bytes = costs.buffer_bytes if layout.medium == "local" else costs.step_bytes
    if layout.medium == "url":  # so that all of a stage can be fetched ahead
        max_bytes = min(max_bytes, costs.decoded_bytes_per_read)
    if layout.chunks:
        max_chunks = costs.chunks_per_step
        if layout.filtered or layout.medium == "url":
            max_chunks = max(1, min(max_chunks, costs.decoded_bytes_per_read // layout.chunk_bytes))
        if layout.chunk_count > max_chunks:
            touched = count_tiles(plan.cover, layout.chunks)
            max_bytes = min(max_bytes, nbytes * max_chunks // touched)
    if in_place and max_bytes >= nbytes:
        return [(plan.cover, plan.axes)]
    keep_whole = layout.chunks if layout.filtered or in_place else None
    return split_into_stages(plan.axes, plan.cover, layout.itemsize, max_bytes, keep_whole)


@dataclass
class _StageReader:
    """The state that the calls of H5Dread for one stage share.

    The first call sets it up. If the calls fill a buffer, the last one gathers from that.
    """

    dataset: DatasetID
    memory_type: MemoryType
    # What HDF5 is asked for.
    cover: Sequence[Cover]
    # What is selected from that, and where it lands in the result.
    selection: Sequence[Axis]
    in_place: bool
    prepare: Prepare
    # The array that HDF5 fills, from the first call on: the result itself, or a buffer.
    target: Array | None = None

    def read(self, groups: tuple[HyperslabGroup, ...], size: int, out: Array) -> None:
        """Make one call, for the ``size`` elements in the product of the groups."""
        if self.target is None:
            self.prepare(self.cover)
            shape = [axis.count for axis in self.cover]
            self.elements_left = prod(shape)
            self.target = out if self.in_place else np.zeros(shape, out.dtype)
            # Where the stage begins in the target.
            self.corner = [axis.base if self.in_place else 0 for axis in self.selection]
            self.file_space = self.dataset.get_space()
            self.memory_space = h5s.create_simple(self.target.shape)
        operation = h5s.SELECT_SET
        for hyperslab in product(*(group.hyperslabs for group in groups)):
            start, count, step = zip(*hyperslab, strict=True)
            self.file_space.select_hyperslab(start, count, step, None, operation)
            operation = h5s.SELECT_OR
        if size != self.target.size:
            positions, sizes, _ = zip(*groups, strict=True)
            self.memory_space.select_hyperslab(tuple(map(add, self.corner, positions)), sizes)
        self.dataset.read(self.memory_space, self.file_space, self.target, self.memory_type.type_id)
        self.elements_left -= size
        if not self.elements_left and not self.in_place:
            gather(self.target, self.selection, out, settings.costs)
            self.target = None
