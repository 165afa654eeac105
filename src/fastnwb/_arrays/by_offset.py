"""The ways that go around the format's library, and take values from their offsets in the file.

"pread" reads ranges of bytes from a local file, and "fetch" from a URL; see `range_steps`.
"map" gathers from short-lived memory maps of a local file; see `map_steps`.
All three need an addressable layout, in which the bytes in the file are the values themselves.
"""

import mmap
from collections.abc import Iterator
from functools import partial
from itertools import chain
from math import prod
from operator import floordiv, mul
from typing import NamedTuple

import numpy as np

from fastnwb._arrays.local_bytes import LocalBytes
from fastnwb._arrays.protocols import ByteSource, ReadCost, Step, Storage
from fastnwb._planning import covers
from fastnwb._planning.planner import Plan
from fastnwb._selection.axes import Array, Axis, Indices, Stride
from fastnwb._selection.gather import gather
from fastnwb._selection.grid import bounded_cell, byte_strides, extent_at, tiles
from fastnwb._settings import settings

# Bounds the lists of offsets and sizes of a step, whose ranges may be a few bytes each.
RANGES_PER_STEP = 8192
# The line is idle between steps. Slices that need no buffer are fetched this many steps at a time.
FETCHED_IN_PLACE_STEPS = 32


class _RangeStage(NamedTuple):
    """The ranges of bytes in the file that fill one buffer, and what to take from that buffer."""

    offsets: Indices
    sizes: Indices
    # The shape of the array that the ranges make when they are laid end to end.
    shape: list[int]
    # What is selected from that array, and where it lands in the result.
    selection: tuple[Axis, ...]
    # Whether the array is just the selected values in their order, and so needs no gather.
    exact: bool


def range_steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    """List the steps of "pread" and "fetch".

    Locally each stage is a step. From a URL small stages share one, since each is a round trip.
    """
    assert storage.source is not None
    assert storage.addresses is not None
    max_bytes = settings.costs.step_bytes if plan.way == "fetch" else 0
    stages: list[_RangeStage] = []
    reads = nbytes = 0
    for stage in _range_stages(plan, storage.addresses):
        stage_bytes = prod(stage.shape) * plan.layout.itemsize
        if stages and (nbytes + stage_bytes > max_bytes or reads > RANGES_PER_STEP):
            yield _range_step(storage.source, stages, ReadCost(reads, nbytes))
            stages = []
            reads = nbytes = 0
        stages.append(stage)
        reads += len(stage.offsets)
        nbytes += stage_bytes
    yield _range_step(storage.source, stages, ReadCost(reads, nbytes))


def _range_stages(plan: Plan, addresses: Indices) -> Iterator[_RangeStage]:
    layout, costs = plan.layout, settings.costs
    shape, itemsize = layout.chunk_shape, layout.itemsize
    # Within one column of chunks, the address of a row is a matter of arithmetic.
    for origin, other_axes in tiles(plan.axes[1:], shape[1:]):
        column_addresses = addresses[(slice(None), *map(floordiv, origin, shape[1:]))]
        axes = (plan.axes[0], *other_axes)
        cover = covers.byte_cover(axes, shape, itemsize, plan.gap_bytes)
        exact = covers.is_exact(axes, cover)
        in_place = exact and plan.into_contiguous and layout.row_major
        max_bytes = costs.step_bytes if in_place or plan.way == "fetch" else costs.buffer_bytes
        if in_place and plan.way == "fetch" and all(isinstance(axis, Stride) for axis in axes):
            max_bytes = costs.step_bytes * FETCHED_IN_PLACE_STEPS
        # Their number is bounded too, as a list of tiny ranges takes more memory than their bytes.
        cover_bytes = prod(axis.count for axis in cover) * itemsize
        range_bytes = cover_bytes // covers.count_stretches(cover, shape)
        max_bytes = min(max_bytes, range_bytes * costs.batch_indices // costs.indices_per_run)
        for stage, selection in covers.split_into_stages(axes, cover, itemsize, max_bytes):
            offsets, sizes = covers.byte_ranges(stage, shape, itemsize, column_addresses)
            yield _RangeStage(offsets, sizes, [axis.count for axis in stage], selection, exact)


def _range_step(source: ByteSource, stages: list[_RangeStage], cost: ReadCost) -> Step:
    return Step(cost, lambda out: [partial(_read_ranges, source, stages, out)])


def _read_ranges(source: ByteSource, stages: list[_RangeStage], out: Array) -> None:
    """Read the stages straight into the result if possible, and else through one buffer."""
    offsets = [*chain.from_iterable(stage.offsets.tolist() for stage in stages)]
    sizes = [*chain.from_iterable(stage.sizes.tolist() for stage in stages)]
    if len(stages) == 1 and stages[0].exact:
        target = out[tuple(axis.target for axis in stages[0].selection)]
        if target.flags.c_contiguous:
            source.read_ranges(target, offsets, sizes)
            return
    buffer = np.empty(sum(prod(stage.shape) for stage in stages), out.dtype)
    source.read_ranges(buffer, offsets, sizes)
    for stage in stages:
        size = prod(stage.shape)
        gather(buffer[:size].reshape(stage.shape), stage.selection, out, settings.costs)
        buffer = buffer[size:]


class _MappedArray(NamedTuple):
    """A C-ordered array in the file: a chunk, or a piece of a large one."""

    # The offsets at which its bytes begin and end.
    start: int
    stop: int
    shape: tuple[int, ...]
    # What is selected from it, and where that lands in the result.
    selection: tuple[Axis, ...]


def map_steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    """List one step for each memory map. Making a map takes time, so close arrays share one."""
    assert storage.addresses is not None
    max_bytes = settings.costs.map_bytes // plan.threads
    arrays: list[_MappedArray] = []
    start = stop = 0
    for array in _mapped_arrays(plan, storage.addresses, max_bytes):
        too_far = max(stop, array.stop) - min(start, array.start) > max_bytes
        if arrays and (too_far or len(arrays) == settings.costs.chunks_per_step):
            yield _map_step(storage, arrays, start, stop)
            arrays = []
        start = min(start, array.start) if arrays else array.start
        stop = max(stop, array.stop) if arrays else array.stop
        arrays.append(array)
    yield _map_step(storage, arrays, start, stop)


def _mapped_arrays(plan: Plan, addresses: Indices, max_bytes: int) -> Iterator[_MappedArray]:
    """Yield the chunks that the plan touches, each cut further if it is too large to map whole."""
    shape, itemsize, nbytes = plan.layout.chunk_shape, plan.layout.itemsize, plan.layout.chunk_bytes
    cell = bounded_cell(shape, itemsize, max_bytes)
    strides = byte_strides(shape, itemsize)
    for origin, in_chunk in tiles(plan.axes, shape):
        address = addresses.item(tuple(map(floordiv, origin, shape)))
        if nbytes <= max_bytes:
            yield _MappedArray(address, address + nbytes, shape, in_chunk)
            continue
        for corner, in_cell in tiles(in_chunk, cell):
            extent = extent_at(corner, cell, shape)
            start = address + sum(map(mul, corner, strides))
            yield _MappedArray(start, start + prod(extent) * itemsize, extent, in_cell)


def _map_step(storage: Storage, arrays: list[_MappedArray], start: int, stop: int) -> Step:
    """Make the step that maps the bytes from ``start`` to ``stop``, and gathers from the arrays."""
    source = storage.source
    assert isinstance(source, LocalBytes)

    def gather_all(out: Array, pages: mmap.mmap, map_offset: int) -> None:
        # If the file is still open, it is the one whose size was checked and that was mapped.
        storage.check_open()
        for offset, _, shape, selection in arrays:
            values = np.frombuffer(pages, out.dtype, prod(shape), offset - map_offset)
            gather(values.reshape(shape), selection, out, settings.costs)

    count = sum(prod(axis.count for axis in array.selection) for array in arrays)
    cost = ReadCost(len(arrays), count * storage.layout.itemsize)
    return Step(cost, lambda out: [partial(source.with_map, start, stop, partial(gather_all, out))])
