"""Byte ranges by offset: with preadv from a local file, or fetched from a remote one."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from math import prod
from operator import floordiv
from typing import NamedTuple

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


class Part(NamedTuple):
    """The ranges, laid end to end, are an array of ``shape`` to make ``picks`` from."""

    offsets: Indices
    sizes: Indices
    shape: list[int]
    picks: tuple[Axis, ...]
    exact: bool


def steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    """From a URL, small parts go together, since each step is a round trip."""
    costs, source, itemsize = settings.costs, storage.source, plan.layout.itemsize
    assert source is not None
    most_bytes = costs.step_bytes if plan.way == "fetch" else 0
    parts: list[Part] = []
    reads = nbytes = 0
    for part in _parts(storage, plan):
        size = prod(part.shape) * itemsize
        if parts and (nbytes + size > most_bytes or reads > costs.box_indices):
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
        for part, picks in stages(axes, cover, itemsize, max_bytes):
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
