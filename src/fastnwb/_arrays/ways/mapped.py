"""Gather from short-lived memory maps of a local file."""

import mmap
from collections.abc import Iterator
from functools import partial
from math import prod
from operator import floordiv, mul
from typing import NamedTuple

import numpy as np

from fastnwb._arrays.faults import closed
from fastnwb._arrays.local_bytes import LocalBytes
from fastnwb._arrays.protocols import Job, ReadCost, Step, Storage
from fastnwb._planning.plan import Plan
from fastnwb._selection.axes import Array, Axis, Indices
from fastnwb._selection.gather import gather
from fastnwb._selection.grid import bounded_cell, byte_strides, extent_at, tiles
from fastnwb._settings import settings


class Block(NamedTuple):
    """A C-ordered array in the file, and the picks to make from it."""

    start: int
    stop: int
    shape: tuple[int, ...]
    picks: tuple[Axis, ...]


def steps(storage: Storage, plan: Plan) -> Iterator[Step]:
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
            raise closed(storage.file_name)
        for offset, _, shape, picks in blocks:
            block = np.frombuffer(pages, out.dtype, prod(shape), offset - first)
            gather(block.reshape(shape), picks, out, settings.costs)

    def jobs(out: Array) -> list[Job]:
        return [partial(source.with_map, start, stop, partial(gather_blocks, out))]

    count = sum(prod(axis.count for axis in block.picks) for block in blocks)
    return Step(ReadCost(len(blocks), count * storage.layout.itemsize), jobs)
