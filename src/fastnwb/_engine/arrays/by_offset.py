"""The ways that go around the format's library, and take values from their offsets in the file.

"pread" reads ranges of bytes from a local file, and "fetch" from a URL. Both need an addressable
layout, in which the bytes in the file are the values themselves.

Neither maps the file into memory, which would kill the process if the file were cut meanwhile.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import chain
from math import prod
from operator import floordiv
from typing import NamedTuple

import numpy as np

from fastnwb._common.costs import MIB
from fastnwb._common.settings import settings
from fastnwb._engine.arrays.protocols import ByteSource, Job, ReadCost, Step, Storage
from fastnwb._engine.planning import covers
from fastnwb._engine.planning.chunk_rules import MAX_COPY_THREADS
from fastnwb._engine.planning.planner import Plan
from fastnwb._engine.selection.axes import Array, Axis, Indices, Stride
from fastnwb._engine.selection.gather import gather
from fastnwb._engine.selection.grid import tiles

# Bounds the lists of offsets and sizes of a step, whose ranges may be a few bytes each.
RANGES_PER_STEP = 8192
# The line is idle between steps. Slices that need no buffer are fetched this many steps at a time.
FETCHED_IN_PLACE_STEPS = 32
# Each thread takes an equal share of a sweep, but at most this much at once, for Ctrl-C's sake.
SWEPT_STEP_BYTES = 32 * MIB
# A stage of a sweep fills this many of the usual buffers, as its Python holds up the other threads.
SWEPT_BUFFERS = 4

# Buffers are used again, since the first use of new memory takes longer than a read into it.
_spare_buffers: deque[Array] = deque(maxlen=MAX_COPY_THREADS)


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

    def target_in(self, out: Array) -> Array | None:
        """Return the piece of the result that the ranges can be read straight into, if any."""
        target = out[tuple(axis.target for axis in self.selection)] if self.exact else None
        return target if target is not None and target.flags.c_contiguous else None


def range_steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    """List the steps of "pread" and "fetch".

    Small stages share a step, which from a URL is a round trip, and locally a job for a thread.
    """
    assert storage.source is not None
    assert storage.addresses is not None
    is_fetched = plan.way == "fetch"
    max_bytes = settings.costs.step_bytes
    if not is_fetched and plan.gap_bytes and plan.threads > 1:
        span_bytes = (plan.axes[0].stop - plan.axes[0].first) * plan.layout.row_bytes
        share_bytes = span_bytes // plan.threads + SWEPT_BUFFERS * settings.costs.buffer_bytes // 2
        max_bytes = min(SWEPT_STEP_BYTES, share_bytes)
    read = partial(_read_together if is_fetched else _read_in_turn, storage.source)
    stages: list[_RangeStage] = []
    reads = nbytes = 0
    for stage in _range_stages(plan, storage.addresses):
        stage_bytes = prod(stage.shape) * plan.layout.itemsize
        if stages and (nbytes + stage_bytes > max_bytes or reads > RANGES_PER_STEP):
            yield _range_step(read, stages, ReadCost(reads, nbytes))
            stages = []
            reads = nbytes = 0
        stages.append(stage)
        reads += len(stage.offsets)
        nbytes += stage_bytes
    yield _range_step(read, stages, ReadCost(reads, nbytes))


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
        if not in_place and plan.threads > 1:
            max_bytes *= SWEPT_BUFFERS
        if in_place and plan.way == "fetch" and all(isinstance(axis, Stride) for axis in axes):
            max_bytes = costs.step_bytes * FETCHED_IN_PLACE_STEPS
        # Their number is bounded too, as a list of tiny ranges takes more memory than their bytes.
        cover_bytes = prod(axis.count for axis in cover) * itemsize
        range_bytes = cover_bytes // covers.count_byte_ranges(cover, shape)
        max_bytes = min(max_bytes, range_bytes * costs.batch_indices // costs.indices_per_run)
        for stage, selection in covers.split_into_stages(axes, cover, itemsize, max_bytes):
            offsets, sizes = covers.byte_ranges(stage, shape, itemsize, column_addresses)
            yield _RangeStage(offsets, sizes, [axis.count for axis in stage], selection, exact)


def _range_step(
    read: Callable[[list[_RangeStage], Array], None], stages: list[_RangeStage], cost: ReadCost
) -> Step:
    def start(out: Array) -> Generator[Job]:
        yield partial(read, stages, out)

    return Step(cost, start)


def _read_in_turn(source: ByteSource, stages: list[_RangeStage], out: Array) -> None:
    """Read each stage into the result, or else through one buffer that is used again."""
    kept_bytes = SWEPT_BUFFERS * settings.costs.buffer_bytes
    for stage in stages:
        offsets, sizes = stage.offsets.tolist(), stage.sizes.tolist()
        if (target := stage.target_in(out)) is not None:
            source.read_ranges(target, offsets, sizes)
            continue
        nbytes = prod(stage.shape) * out.itemsize
        try:
            buffer = _spare_buffers.pop()
        except IndexError:
            buffer = np.empty(0, np.uint8)
        buffer = buffer if nbytes <= len(buffer) else np.empty(nbytes, np.uint8)
        source.read_ranges(buffer[:nbytes], offsets, sizes)
        gather(np.ndarray(stage.shape, out.dtype, buffer), stage.selection, out, settings.costs)
        if len(buffer) <= kept_bytes:
            _spare_buffers.append(buffer)


def _read_together(source: ByteSource, stages: list[_RangeStage], out: Array) -> None:
    """Read all stages with one call, so that their requests go out together."""
    if len(stages) == 1:
        return _read_in_turn(source, stages, out)
    offsets = [*chain.from_iterable(stage.offsets.tolist() for stage in stages)]
    sizes = [*chain.from_iterable(stage.sizes.tolist() for stage in stages)]
    buffer = np.empty(sum(prod(stage.shape) for stage in stages), out.dtype)
    source.read_ranges(buffer, offsets, sizes)
    for stage in stages:
        size = prod(stage.shape)
        gather(buffer[:size].reshape(stage.shape), stage.selection, out, settings.costs)
        buffer = buffer[size:]
