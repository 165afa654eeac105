"""Byte ranges by offset: with preadv from a local file, or fetched from a remote one."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fastnwb._planning.axes import Array, Axis, Indices
from fastnwb._planning.byte_ranges import byte_ranges
from fastnwb._planning.covers import byte_cover, count_stretches, is_exact
from fastnwb._planning.gather import gather, opaque
from fastnwb._planning.layout import Medium
from fastnwb._planning.planner import Plan
from fastnwb._planning.stages import stages
from fastnwb._planning.tiles import grid_shape, tiles
from fastnwb._storage import pool
from fastnwb._storage.stored import StoredDataset
from fastnwb._storage.ways import Tally

# A buffer of this size is still in the processor's cache when it is gathered from.
LOCAL_STAGE_BYTES = 2**20
# The most that goes into the result at a time: the unit of work for a thread, and of waiting
# for Ctrl-C.
LOCAL_DIRECT_BYTES = 16 * 2**20
# Each stage of a remote read waits for a round trip, and is held twice while it arrives.
REMOTE_STAGE_BYTES = 12 * 2**20
# Bounds the memory that lists of tiny ranges take.
MAX_RANGES_PER_STAGE = 2**14
# Between shorter reads, threads would only pass the GIL to and fro.
MIN_THREADED_READ_BYTES = 64 * 2**10

Fill = Callable[[memoryview, Sequence[int], Sequence[int]], None]


class Batch(NamedTuple):
    """Ranges that, laid end to end, are an array of ``shape`` to make ``picks`` from."""

    offsets: Indices
    sizes: Indices
    shape: list[int]
    picks: tuple[Axis, ...]
    exact: bool


class ShortReadError(Exception):
    """The file ends before the range does."""


def read(stored: StoredDataset, plan: Plan, out: Array) -> Tally:
    out = out.view(opaque(out.itemsize))
    tally = [0, 0]

    def jobs(fill: Fill) -> Iterator[pool.Job]:
        for batch in _batches(plan, stored.addresses, out.flags.c_contiguous):
            tally[0] += len(batch.sizes)
            tally[1] += prod(batch.shape) * out.itemsize
            yield partial(_read_batch, fill, batch, out)

    if stored.file.remote is not None:
        pool.run(jobs(stored.file.remote.read_ranges), 1)
        return tally[0], tally[1]
    threads = pool.copy_threads(out.nbytes)
    if threads > 1 and not _has_long_reads(plan):
        threads = 1
    try:
        with stored.descriptor() as descriptor:
            pool.run(jobs(partial(_pread_all, descriptor)), threads)
    except ShortReadError:
        raise stored.truncated() from None
    return tally[0], tally[1]


def _has_long_reads(plan: Plan) -> bool:
    layout = plan.layout
    cover = byte_cover(plan.axes, layout.shape, layout.itemsize, plan.gap_bytes)
    nbytes = prod(axis.count for axis in cover) * layout.itemsize
    read_bytes = min(nbytes // count_stretches(cover, layout.shape), layout.piece_bytes)
    return layout.row_major and read_bytes >= MIN_THREADED_READ_BYTES


def predict(plan: Plan, contiguous: bool) -> Tally:
    layout = plan.layout
    grid = grid_shape(layout.shape, layout.piece_shape)
    anywhere = np.broadcast_to(np.int64(0), grid)
    counts = [(len(b.sizes), int(b.sizes.sum())) for b in _batches(plan, anywhere, contiguous)]
    return sum(reads for reads, _ in counts), sum(nbytes for _, nbytes in counts)


def _batches(plan: Plan, addresses: Indices | None, contiguous: bool) -> Iterator[Batch]:
    assert addresses is not None
    shape, itemsize = plan.layout.piece_shape, plan.layout.itemsize
    # Within one column of chunks, the address of a row is a matter of arithmetic.
    for origin, rest in tiles(plan.axes[1:], shape[1:]):
        place: Any = (slice(None), *map(int.__floordiv__, origin, shape[1:]))
        column = addresses[place]
        axes = (plan.axes[0], *rest)
        cover = byte_cover(axes, shape, itemsize, plan.gap_bytes)
        exact = is_exact(axes, cover)
        in_place = exact and contiguous and plan.layout.row_major
        max_bytes = LOCAL_DIRECT_BYTES if in_place else LOCAL_STAGE_BYTES
        if plan.layout.medium is Medium.URL:
            max_bytes = REMOTE_STAGE_BYTES
        range_bytes = prod(axis.count for axis in cover) * itemsize // count_stretches(cover, shape)
        max_bytes = min(max_bytes, MAX_RANGES_PER_STAGE * range_bytes)
        for part, picks in stages(axes, cover, itemsize, max_bytes):
            offsets, sizes = byte_ranges(part, shape, itemsize, column)
            yield Batch(offsets, sizes, [axis.count for axis in part], picks, exact)


def _read_batch(fill: Fill, batch: Batch, out: Array) -> None:
    buffer = out[tuple(axis.target for axis in batch.picks)] if batch.exact else None
    in_place = buffer is not None and buffer.flags.c_contiguous
    if buffer is None or not in_place:
        buffer = np.empty(batch.shape, out.dtype)
    fill(as_bytes(buffer), batch.offsets.tolist(), batch.sizes.tolist())
    if not in_place:
        gather(buffer, batch.picks, out)


def as_bytes(array: Array) -> memoryview:
    """Also for dtypes that the buffer protocol cannot describe."""
    return array.reshape(-1).view(np.uint8).data


def _pread_all(
    descriptor: int, buffer: memoryview, offsets: Sequence[int], sizes: Sequence[int]
) -> None:
    preadv, start = os.preadv, 0
    for offset, size in zip(offsets, sizes, strict=True):
        stop = start + size
        if preadv(descriptor, (buffer[start:stop],), offset) != size:
            pread_fully(descriptor, buffer[start:stop], offset)
        start = stop


def pread_fully(descriptor: int, buffer: memoryview, offset: int) -> None:
    """A network file system may return less than was asked for, and the rest next time."""
    while len(buffer):
        got = os.preadv(descriptor, (buffer,), offset)
        if not got:
            raise ShortReadError
        buffer, offset = buffer[got:], offset + got
