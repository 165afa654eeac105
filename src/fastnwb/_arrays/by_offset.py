"""Byte ranges by offset: with preadv from a local file, or fetched from a remote one.

Gather from short-lived memory maps of a local file.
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
from fastnwb._arrays.protocols import ByteSource, Job, ReadCost, Step, Storage
from fastnwb._arrays.read_errors import closed_error
from fastnwb._planning.covers import (
    byte_cover,
    byte_ranges,
    count_stretches,
    is_exact,
    split_into_stages,
)
from fastnwb._planning.planner import Plan
from fastnwb._selection.axes import Array, Axis, Indices
from fastnwb._selection.gather import gather
from fastnwb._selection.grid import bounded_cell, byte_strides, extent_at, tiles
from fastnwb._settings import settings

# Bounds the lists of offsets and sizes of a step, whose ranges may be a few bytes each.
RANGES_PER_STEP = 8192


class Part(NamedTuple):
    """The ranges, laid end to end, are an array of ``shape`` to make ``picks`` from."""

    offsets: Indices
    sizes: Indices
    shape: list[int]
    picks: tuple[Axis, ...]
    exact: bool


def range_steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    """From a URL, small parts go together, since each step is a round trip."""
    costs, source, itemsize = settings.costs, storage.source, plan.layout.itemsize
    assert source is not None
    most_bytes = costs.step_bytes if plan.way == "fetch" else 0
    parts: list[Part] = []
    reads = nbytes = 0
    for part in _parts(storage, plan):
        size = prod(part.shape) * itemsize
        if parts and (nbytes + size > most_bytes or reads > RANGES_PER_STEP):
            yield Step(ReadCost(reads, nbytes), partial(_jobs, source, parts))
            parts, reads, nbytes = [], 0, 0
        parts.append(part)
        reads, nbytes = reads + len(part.offsets), nbytes + size
    yield Step(ReadCost(reads, nbytes), partial(_jobs, source, parts))


def _parts(storage: Storage, plan: Plan) -> Iterator[Part]:
    layout, costs = plan.layout, settings.costs
    shape, itemsize = layout.chunk_shape, layout.itemsize
    assert storage.addresses is not None
    # Within one column of chunks, the address of a row is a matter of arithmetic.
    for origin, rest in tiles(plan.axes[1:], shape[1:]):
        addresses = storage.addresses[(slice(None), *map(floordiv, origin, shape[1:]))]
        axes = (plan.axes[0], *rest)
        cover = byte_cover(axes, shape, itemsize, plan.gap_bytes)
        exact = is_exact(axes, cover)
        in_place = exact and plan.into_contiguous and layout.row_major
        max_bytes = costs.step_bytes if in_place or plan.way == "fetch" else costs.buffer_bytes
        # The list of tiny ranges would take more memory than their bytes.
        range_bytes = prod(axis.count for axis in cover) * itemsize // count_stretches(cover, shape)
        max_bytes = min(max_bytes, range_bytes * costs.batch_indices // costs.indices_per_run)
        for part, picks in split_into_stages(axes, cover, itemsize, max_bytes):
            ranges = byte_ranges(part, shape, itemsize, addresses)
            yield Part(*ranges, [axis.count for axis in part], picks, exact)


def _jobs(source: ByteSource, parts: list[Part], out: Array) -> list[Job]:
    def read() -> None:
        offsets = [*chain.from_iterable(part.offsets.tolist() for part in parts)]
        sizes = [*chain.from_iterable(part.sizes.tolist() for part in parts)]
        if len(parts) == 1 and parts[0].exact:
            place = out[tuple(axis.target for axis in parts[0].picks)]
            if place.flags.c_contiguous:
                return source.read_ranges(place, offsets, sizes)
        block, done = np.empty(sum(prod(part.shape) for part in parts), out.dtype), 0
        source.read_ranges(block, offsets, sizes)
        for part in parts:
            values = block[done : (done := done + prod(part.shape))].reshape(part.shape)
            gather(values, part.picks, out, settings.costs)
        return None

    return [read]


class Block(NamedTuple):
    """A C-ordered array in the file, and the picks to make from it."""

    start: int
    stop: int
    shape: tuple[int, ...]
    picks: tuple[Axis, ...]


def map_steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    """One step for each map. Blocks that lie close together share one, as each has a price."""
    assert storage.addresses is not None
    max_bytes = settings.costs.map_bytes // plan.threads
    blocks: list[Block] = []
    start = stop = 0
    for block in _blocks(plan, storage.addresses, max_bytes):
        too_far = max(stop, block.stop) - min(start, block.start) > max_bytes
        if blocks and (too_far or len(blocks) == settings.costs.chunks_per_step):
            yield _step(storage, blocks, start, stop)
            blocks = []
        start = min(start, block.start) if blocks else block.start
        stop = max(stop, block.stop) if blocks else block.stop
        blocks.append(block)
    yield _step(storage, blocks, start, stop)


def _blocks(plan: Plan, addresses: Indices, max_bytes: int) -> Iterator[Block]:
    """The touched chunks, each cut further if it is too large to map whole."""
    shape, itemsize, nbytes = plan.layout.chunk_shape, plan.layout.itemsize, plan.layout.chunk_bytes
    cell, strides = bounded_cell(shape, itemsize, max_bytes), byte_strides(shape, itemsize)
    for origin, picks in tiles(plan.axes, shape):
        address = addresses.item(tuple(map(floordiv, origin, shape)))
        if nbytes <= max_bytes:
            yield Block(address, address + nbytes, shape, picks)
            continue
        for corner, inner in tiles(picks, cell):
            extent = extent_at(corner, cell, shape)
            start = address + sum(map(mul, corner, strides))
            yield Block(start, start + prod(extent) * itemsize, extent, inner)


def _step(storage: Storage, blocks: list[Block], start: int, stop: int) -> Step:
    source = storage.source
    assert isinstance(source, LocalBytes)

    def gather_blocks(out: Array, pages: mmap.mmap, first: int) -> None:
        # If the file is still open, it is the one whose size was checked and that was mapped.
        if not storage.is_open():
            raise closed_error(storage.file_name)
        for offset, _, shape, picks in blocks:
            block = np.frombuffer(pages, out.dtype, prod(shape), offset - first)
            gather(block.reshape(shape), picks, out, settings.costs)

    def jobs(out: Array) -> list[Job]:
        return [partial(source.with_map, start, stop, partial(gather_blocks, out))]

    count = sum(prod(axis.count for axis in block.picks) for block in blocks)
    return Step(ReadCost(len(blocks), count * storage.layout.itemsize), jobs)
