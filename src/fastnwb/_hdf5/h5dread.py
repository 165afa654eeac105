"""Single calls of H5Dread.

The ways through H5Dread: points, and groups of hyperslabs, which may span gaps.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from math import prod
from operator import add
from typing import Any, NamedTuple

import numpy as np
from h5py import h5, h5s, h5t
from h5py.h5d import DatasetID

from fastnwb._arrays.chunk_cache import ChunkOrigin
from fastnwb._arrays.protocols import ReadCost, Step
from fastnwb._arrays.read_errors import DamagedChunkError
from fastnwb._hdf5.filters import check_filters
from fastnwb._planning.covers import Stage, is_exact, split_into_stages
from fastnwb._planning.hyperslabs import Group, group_reads
from fastnwb._planning.planner import Plan
from fastnwb._selection.axes import Array, Axis, Cover, Indices, Stride
from fastnwb._selection.gather import gather
from fastnwb._selection.grid import count_tiles, tiles
from fastnwb._settings import settings


class MemoryType(NamedTuple):
    """What HDF5 converts the elements to, as NumPy and as HDF5 name it."""

    dtype: np.dtype[Any]
    type_id: h5t.TypeID

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> "MemoryType":
        # Equal dtypes can differ in their metadata, which makes an enum of an integer.
        if dtype.kind in "biuf" and dtype.metadata is None:
            return _of_numbers(dtype)
        return cls(dtype, h5t.py_create(dtype))


@cache
def _of_numbers(dtype: np.dtype[Any]) -> MemoryType:
    return MemoryType(dtype, h5t.py_create(dtype))


def read_hyperslab(dataset: DatasetID, axes: Sequence[Axis], memory_type: MemoryType) -> Array:
    strides = [(a.first, a.count, a.step) for a in axes if isinstance(a, Stride)]
    start, count, step = zip(*strides, strict=True)
    # Zeroed, because HDF5 may leave the place of a missing chunk as it finds it.
    values = np.zeros(count, memory_type.dtype)
    file_space = dataset.get_space()
    file_space.select_hyperslab(start, count, step)
    dataset.read(h5s.create_simple(count), file_space, values, memory_type.type_id)
    return values


def read_points(dataset: DatasetID, coordinates: Indices, memory_type: MemoryType) -> Array:
    """One element for each row of ``coordinates``."""
    values = np.zeros(len(coordinates), memory_type.dtype)
    file_space = dataset.get_space()
    file_space.select_elements(coordinates)
    dataset.read(h5s.create_simple(values.shape), file_space, values, memory_type.type_id)
    return values


def read_chunk(
    dataset: DatasetID, origin: ChunkOrigin, shape: Sequence[int], memory_type: MemoryType
) -> Array:
    try:
        return read_hyperslab(dataset, list(map(Stride, origin, shape)), memory_type)
    except OSError as error:
        check_filters(dataset, error)
        raise DamagedChunkError(origin, error) from error


def find_damaged_chunk(
    dataset: DatasetID, axes: Sequence[Axis], chunks: Sequence[int], memory_type: MemoryType
) -> None:
    """HDF5 does not say which chunk it failed on, so try each, and raise for the first bad one."""
    for origin, _ in tiles(axes, chunks):
        read_chunk(dataset, origin, [1] * len(origin), memory_type)


# Before 2.0, HDF5 can select other elements when a strided block is joined to a single one.
JOINS_STRIDES = h5.get_libversion() >= (2, 0, 0)

# Hears what the next calls of HDF5 will select.
Announce = Callable[[Sequence[Axis]], None]


def point_steps(dataset: DatasetID, memory_type: MemoryType, plan: Plan) -> Iterator[Step]:
    coordinates = plan.coordinates
    assert coordinates is not None

    def read(out: Array) -> None:
        out[plan.axes[0].target] = read_points(dataset, coordinates, memory_type)

    yield Step(ReadCost(1, len(coordinates) * plan.layout.itemsize), read)


def hyperslab_steps(
    dataset: DatasetID, memory_type: MemoryType, plan: Plan, announce: Announce
) -> Iterator[Step]:
    """One step for each call. A stage is read into the result, or into a buffer to gather from."""
    in_place = plan.into_contiguous and is_exact(plan.axes, plan.cover)
    for cover, picks in _stages(plan, in_place):
        stage = _StageReader(dataset, memory_type, cover, picks, in_place, announce)
        for groups in _groups(cover, plan.hyperslabs_per_read):
            size = prod(group.size for group in groups)
            yield Step(ReadCost(1, size * plan.layout.itemsize), partial(stage.read, groups, size))


def _stages(plan: Plan, in_place: bool) -> Iterable[Stage]:
    layout, costs = plan.layout, settings.costs
    nbytes = max_bytes = prod(axis.count for axis in plan.cover) * layout.itemsize
    if not in_place:
        max_bytes = costs.buffer_bytes if layout.medium == "local" else costs.step_bytes
    if layout.medium == "url":  # so that all of a stage can be fetched ahead
        max_bytes = min(max_bytes, costs.decoded_bytes_per_read)
    if layout.chunks:
        most = costs.chunks_per_step
        if layout.filtered or layout.medium == "url":
            most = max(1, min(most, costs.decoded_bytes_per_read // layout.chunk_bytes))
        if layout.chunk_count > most:
            max_bytes = min(max_bytes, nbytes * most // count_tiles(plan.cover, layout.chunks))
    if in_place and max_bytes >= nbytes:
        return [(plan.cover, plan.axes)]
    whole = layout.chunks if layout.filtered or in_place else None
    return split_into_stages(plan.axes, plan.cover, layout.itemsize, max_bytes, whole)


def _groups(cover: Sequence[Cover], limit: int) -> Iterable[tuple[Group, ...]]:
    strides = [axis for axis in cover if isinstance(axis, Stride)]
    if len(strides) == len(cover):
        return [tuple(Group(0, s.count, [(s.first, s.count, s.step)]) for s in strides)]
    return group_reads(cover, limit, JOINS_STRIDES)


class _StageReader:
    """Reads the groups of one stage, and gathers from the buffer once the last is in."""

    def __init__(
        self,
        dataset: DatasetID,
        memory_type: MemoryType,
        cover: Sequence[Cover],
        picks: Sequence[Axis],
        in_place: bool,
        announce: Announce,
    ) -> None:
        self.dataset, self.memory_type, self.picks = dataset, memory_type, picks
        self.shape, self.in_place = [axis.count for axis in cover], in_place
        self.corner = [axis.base if in_place else 0 for axis in picks]
        self.elements_left = prod(self.shape)
        self.block: Array | None = None
        self.announce = partial(announce, cover)

    def read(self, groups: tuple[Group, ...], size: int, out: Array) -> None:
        if self.block is None:
            self.announce()
            # Zeroed, because HDF5 may leave the place of a missing chunk as it finds it.
            self.block = out if self.in_place else np.zeros(self.shape, out.dtype)
            self.file_space = self.dataset.get_space()
            self.memory_space = h5s.create_simple(self.block.shape)
        operation = h5s.SELECT_SET
        for shapes in product(*(group.shapes for group in groups)):
            start, count, step = zip(*shapes, strict=True)
            self.file_space.select_hyperslab(start, count, step, None, operation)
            operation = h5s.SELECT_OR
        if size != self.block.size:
            positions, sizes, _ = zip(*groups, strict=True)
            self.memory_space.select_hyperslab(tuple(map(add, self.corner, positions)), sizes)
        type_id = self.memory_type.type_id
        self.dataset.read(self.memory_space, self.file_space, self.block, type_id)
        self.elements_left -= size
        if not self.elements_left and not self.in_place:
            gather(self.block, self.picks, out, settings.costs)
            self.block = None
