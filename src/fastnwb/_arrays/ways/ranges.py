"""Byte ranges by offset: with preadv from a local file, or fetched from a remote one."""

from collections.abc import Iterator
from functools import partial
from math import prod
from operator import floordiv

import numpy as np

from fastnwb._arrays.protocols import ByteSource, Job, ReadCost, Step, Storage
from fastnwb._planning.byte_ranges import byte_ranges
from fastnwb._planning.covers import byte_cover, count_stretches, is_exact
from fastnwb._planning.plan import Plan
from fastnwb._planning.stages import stages
from fastnwb._selection.axes import Array, Axis, Indices
from fastnwb._selection.gather import gather
from fastnwb._selection.grid import tiles
from fastnwb._settings import settings


def steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    layout, costs = plan.layout, settings.costs
    shape, itemsize = layout.chunk_shape, layout.itemsize
    assert storage.addresses is not None
    assert storage.source is not None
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
        for part, picks in stages(axes, cover, itemsize, max_bytes):
            ranges = byte_ranges(part, shape, itemsize, addresses)
            counts = [axis.count for axis in part]
            start = partial(_jobs, storage.source, ranges, counts, picks, exact)
            yield Step(ReadCost(len(ranges[0]), prod(counts) * itemsize), start)


def _jobs(
    source: ByteSource,
    ranges: tuple[Indices, Indices],
    shape: list[int],
    picks: tuple[Axis, ...],
    exact: bool,
    out: Array,
) -> list[Job]:
    """The ranges, laid end to end, are an array of ``shape`` to make ``picks`` from."""

    def read() -> None:
        offsets, sizes = (numbers.tolist() for numbers in ranges)
        if exact and (place := out[tuple(axis.target for axis in picks)]).flags.c_contiguous:
            source.read_ranges(place, offsets, sizes)
        else:
            block = np.empty(shape, out.dtype)
            source.read_ranges(block, offsets, sizes)
            gather(block, picks, out, settings.costs)

    return [read]
