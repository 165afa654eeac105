"""Gather from short-lived memory maps of a local file."""

import mmap
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from fastnwb._planning.axes import Array, Axis, Indices
from fastnwb._planning.gather import gather, opaque
from fastnwb._planning.planner import Plan
from fastnwb._planning.tiles import bounded_cell, byte_strides, tiles
from fastnwb._storage import pool
from fastnwb._storage.stored import StoredDataset
from fastnwb._storage.ways import Tally
from fastnwb._storage.ways.ranges import ShortReadError

# Mapped pages count as the process's memory, so this is all that the threads map between them.
MAPPED_BYTES = 16 * 2**20
# A map that holds a huge page whole takes one fault for it, in place of up to 32.
HUGE_PAGE_BYTES = 2 * 2**20
# Bounds the memory that the description of tiny chunks takes.
MAX_BLOCKS_PER_MAP = 1024
# On smaller chunks, threads would only pass the GIL to and fro.
MIN_THREADED_PIECE_BYTES = 512 * 2**10


class Block(NamedTuple):
    """A C-ordered array in the file, and the picks to make from it."""

    offset: int
    nbytes: int
    shape: tuple[int, ...]
    picks: tuple[Axis, ...]


def read(stored: StoredDataset, plan: Plan, out: Array) -> Tally:
    out = out.view(opaque(out.itemsize))
    threads, window_bytes = _share_out(plan)
    blocks = 0

    def jobs(descriptor: int) -> Iterator[pool.Job]:
        nonlocal blocks
        for window in _windows(_blocks(plan, stored.addresses, window_bytes), window_bytes):
            blocks += len(window)
            yield partial(_read_window, descriptor, stored.file.size, window, out)

    try:
        with stored.descriptor() as descriptor:
            pool.run(jobs(descriptor), threads)
    except ShortReadError:
        raise stored.truncated() from None
    return blocks, out.nbytes


def predict(plan: Plan, contiguous: bool) -> Tally:
    blocks = sum(1 for _ in _blocks(plan, None, _share_out(plan)[1]))
    return blocks, prod(axis.count for axis in plan.axes) * plan.layout.itemsize


def _share_out(plan: Plan) -> tuple[int, int]:
    """The number of threads, and the bytes that each may map."""
    threads = pool.copy_threads(prod(axis.count for axis in plan.axes) * plan.layout.itemsize)
    if plan.layout.piece_bytes < MIN_THREADED_PIECE_BYTES:
        threads = 1
    return threads, MAPPED_BYTES // threads


def _blocks(plan: Plan, addresses: Indices | None, max_bytes: int) -> Iterator[Block]:
    shape, itemsize, nbytes = plan.layout.piece_shape, plan.layout.itemsize, plan.layout.piece_bytes
    cell, strides = bounded_cell(shape, itemsize, max_bytes), byte_strides(shape, itemsize)
    for origin, picks in tiles(plan.axes, shape):
        place = tuple(map(int.__floordiv__, origin, shape))
        address = 0 if addresses is None else addresses.item(place)
        if nbytes <= max_bytes:
            yield Block(address, nbytes, shape, picks)
            continue
        for corner, inner in tiles(picks, cell):
            extent = tuple(map(min, cell, map(int.__sub__, shape, corner)))
            offset = address + sum(map(mul, corner, strides))
            yield Block(offset, prod(extent) * itemsize, extent, inner)


def _windows(blocks: Iterator[Block], max_bytes: int) -> Iterator[list[Block]]:
    """Group blocks that lie close together in the file, as each map has a price."""
    window: list[Block] = []
    start = stop = 0
    for block in blocks:
        end = block.offset + block.nbytes
        start, stop = min(start, block.offset), max(stop, end)
        if not window or stop - start > max_bytes or len(window) == MAX_BLOCKS_PER_MAP:
            if window:
                yield window
            window, start, stop = [], block.offset, end
        window.append(block)
    yield window


def _read_window(descriptor: int, file_size: int, window: list[Block], out: Array) -> None:
    start = min(block.offset for block in window)
    stop = max(block.offset + block.nbytes for block in window)

    def gather_blocks(pages: mmap.mmap, first: int) -> None:
        for offset, _, shape, picks in window:
            gather(
                np.frombuffer(pages, out.dtype, prod(shape), offset - first).reshape(shape),
                picks,
                out,
            )

    with_map(descriptor, start, stop, file_size, gather_blocks)


def with_map(
    descriptor: int, start: int, stop: int, file_size: int, use: Callable[[mmap.mmap, int], None]
) -> None:
    """Call ``use`` with a map that includes these bytes, and the offset at which it starts.

    Views must be made with ``np.frombuffer``, which keeps the map from being closed under them.
    """
    start -= start % HUGE_PAGE_BYTES
    stop = max(stop, min(stop + -stop % HUGE_PAGE_BYTES, file_size))
    try:
        # Python checks the size of the file. Touching a page past its end kills the process.
        pages = mmap.mmap(descriptor, stop - start, access=mmap.ACCESS_READ, offset=start)
    except ValueError:
        raise ShortReadError from None
    try:
        use(pages, start)
    except BaseException as error:
        # A traceback would keep the views, and with them the map and the file's lock.
        traceback.clear_frames(error.__traceback__)
        with suppress(BufferError):
            pages.close()
        raise
    pages.close()
