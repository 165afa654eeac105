"""Groups of hyperslabs through H5Dread, into the result or into a buffer to gather from."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from operator import add

import numpy as np
from h5py import h5, h5s

from fastnwb._planning.axes import Array, Cover, Stride
from fastnwb._planning.covers import is_exact
from fastnwb._planning.gather import gather, opaque
from fastnwb._planning.hyperslabs import Group, group_reads
from fastnwb._planning.layout import Medium
from fastnwb._planning.planner import Plan, hyperslabs_per_read
from fastnwb._planning.stages import Stage, stages
from fastnwb._planning.tiles import count_tiles, grid_shape, tiles
from fastnwb._storage.hdf5_reads import read_chunk_part
from fastnwb._storage.stored import Element, StoredDataset
from fastnwb._storage.ways import Tally

# Small enough to still be in the processor's cache when it is gathered from.
LOCAL_STAGE_BYTES = 2**20
# Calls to a file object are dear, so each brings as much as the bound on memory allows.
STREAM_STAGE_BYTES = 8 * 2**20
# HDF5 holds some 5 kB for each chunk of a read.
MAX_CHUNKS_PER_READ = 2048
# Ctrl-C has to wait for the end of a read, and this much is decoded in well under a second.
MAX_DECODED_BYTES_PER_READ = 64 * 2**20
# Before 2.0, HDF5 can select other elements when a strided block is joined to a single one.
JOINS_STRIDES = h5.get_libversion() >= (2, 0, 0)


def read(stored: StoredDataset, plan: Plan, out: Array, element: Element) -> Tally:
    in_place = out.flags.c_contiguous and is_exact(plan.axes, plan.cover)
    reads = nbytes = 0
    moved = out.dtype if out.dtype.hasobject else opaque(out.itemsize)
    for cover, picks in _stages(plan, in_place):
        shape = [axis.count for axis in cover]
        nbytes += prod(shape) * out.itemsize
        if in_place:
            reads += _fill(stored, plan, cover, out, [axis.base for axis in picks], element)
            continue
        # Zeroed, because HDF5 may leave the place of a missing chunk as it finds it.
        buffer = np.zeros(shape, out.dtype)
        reads += _fill(stored, plan, cover, buffer, [0] * len(shape), element)
        if moved.hasobject:
            gather(buffer, picks, out)
        else:
            gather(buffer.view(moved), picks, out.view(moved))
    return reads, nbytes


def predict(plan: Plan, contiguous: bool) -> Tally:
    in_place = contiguous and is_exact(plan.axes, plan.cover)
    reads = sum(1 for cover, _ in _stages(plan, in_place) for _ in _groups(plan, cover))
    return reads, prod(axis.count for axis in plan.cover) * plan.layout.itemsize


def _stages(plan: Plan, in_place: bool) -> Iterable[Stage]:
    layout = plan.layout
    nbytes = max_bytes = prod(axis.count for axis in plan.cover) * layout.itemsize
    if not in_place:
        max_bytes = LOCAL_STAGE_BYTES if layout.medium is Medium.LOCAL else STREAM_STAGE_BYTES
    if layout.chunks:
        most = MAX_CHUNKS_PER_READ
        if layout.filtered:
            most = max(1, min(most, MAX_DECODED_BYTES_PER_READ // layout.piece_bytes))
        if prod(grid_shape(layout.shape, layout.chunks)) > most:
            max_bytes = min(max_bytes, nbytes * most // count_tiles(plan.cover, layout.chunks))
    if in_place and max_bytes >= nbytes:
        return [(plan.cover, plan.axes)]
    whole = layout.chunks if layout.filtered or in_place else None
    return stages(plan.axes, plan.cover, layout.itemsize, max_bytes, whole)


def _groups(plan: Plan, cover: Sequence[Cover]) -> Iterator[tuple[Group, ...]]:
    strides = [axis for axis in cover if isinstance(axis, Stride)]
    if len(strides) == len(cover):
        return iter([tuple(Group(0, s.count, [(s.first, s.count, s.step)]) for s in strides)])
    return group_reads(cover, hyperslabs_per_read(plan.cover, plan.layout), JOINS_STRIDES)


def _fill(
    stored: StoredDataset,
    plan: Plan,
    cover: Sequence[Cover],
    out: Array,
    corner: list[int],
    element: Element,
) -> int:
    file_space, memory_space = stored.id.get_space(), h5s.create_simple(out.shape)
    reads = 0
    for groups in _groups(plan, cover):
        operation = h5s.SELECT_SET
        for shapes in product(*(group.shapes for group in groups)):
            start, count, step = zip(*shapes, strict=True)
            file_space.select_hyperslab(start, count, step, None, operation)
            operation = h5s.SELECT_OR
        positions, sizes, _ = zip(*groups, strict=True)
        if sizes != out.shape:
            memory_space.select_hyperslab(tuple(map(add, corner, positions)), sizes)
        try:
            stored.id.read(memory_space, file_space, out, element.memory_type)
        except OSError:
            name_damaged_chunk(stored, cover)
            raise
        reads += 1
    return reads


def name_damaged_chunk(stored: StoredDataset, cover: Sequence[Cover]) -> None:
    """HDF5 does not say which chunk it failed on, so try each, and raise for the first bad one."""
    if stored.chunks is None or not stored.filters or stored.file.remote is not None:
        return
    for origin, _ in tiles(cover, stored.chunks):
        read_chunk_part(stored, origin, (1,) * len(origin))
