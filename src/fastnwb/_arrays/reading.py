"""Read a key from one array: normal form, plan, steps, result."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import prod

import numpy as np

from fastnwb._arrays import small_reads
from fastnwb._arrays.by_chunk import chunk_steps
from fastnwb._arrays.by_offset import map_steps, range_steps
from fastnwb._arrays.memory import allocate
from fastnwb._arrays.protocols import Explanation, Job, ReadCost, Step, StepsOf, Storage, Values
from fastnwb._arrays.read_errors import closed_error, raise_with_name
from fastnwb._arrays.threads import run_jobs
from fastnwb._counting import active_counters, record
from fastnwb._planning.pairs import Elements, Product, split_pairs
from fastnwb._planning.planner import Plan, Way, plan_read, way_for_box
from fastnwb._selection.axes import Array, Axis, Stride
from fastnwb._selection.boxes import parse_box
from fastnwb._selection.keys import Pairs, Selection, as_axis, parse_key
from fastnwb._settings import settings

# Any other way goes through the format's own library.
WAYS: dict[Way, StepsOf] = {
    "pread": range_steps,
    "fetch": range_steps,
    "map": map_steps,
    "chunks": chunk_steps,
}


def read(storage: Storage, key: object) -> Values:
    """``array[key]``."""
    values = read_small(storage, key)
    return read_planned(storage, key) if values is None else values


def read_small(storage: Storage, key: object) -> Values | None:
    """The small path. None unless the key is a box that is not worth a plan."""
    layout = storage.layout
    box = parse_box(key, layout.extents, settings.costs.box_indices)
    if box is None or (way := way_for_box(box, layout, settings)) is None:
        return None
    cost = (
        small_reads.cost_of_box(storage, box, way) if active_counters and way != "nothing" else None
    )
    try:
        values = small_reads.READ_BOX[way](storage, box)
        if storage.watches_reads and way != "nothing":
            storage.note_read(box[0] if isinstance(box[0], int) else box[0][0])
    except Exception as error:
        raise_with_name(storage, error)
        raise
    if cost is not None:
        _Reading(storage).count(way, cost).record()
    return values


def read_planned(storage: Storage, key: object) -> Values:
    """``array[key]``, for any key that the small path has passed on."""
    try:
        selection = parse_key(key, storage.layout.shape)
        result = allocate(storage, selection.shape)
        reading = _Reading(storage)
        if result.size:
            reading.go_through(selection, selection.arrange(result))
        # If the file is open now, it has been all the while, and the bytes were its own.
        if not storage.is_open():
            raise closed_error(storage.file_name)
    except Exception as error:
        raise_with_name(storage, error)
        raise
    if active_counters and result.size:
        reading.record()
    return result if result.ndim else result[()]


def explain(storage: Storage, key: object) -> Explanation:
    """Go through the steps of a read without starting any, as if no chunk were cached."""
    selection = parse_key(key, storage.layout.shape)
    wanted = prod(selection.shape) * storage.layout.itemsize
    if not wanted:
        return Explanation(storage.name, selection.shape, "nothing", 0, 0, 0, 0)
    reading = _Reading(storage.copy(), use_cache=False)
    box = parse_box(key, storage.layout.extents, settings.costs.box_indices)
    if box is not None and (way := way_for_box(box, storage.layout, settings)):
        reading.count(way, small_reads.cost_of_box(storage, box, way))
    else:
        reading.go_through(selection, None)
    if isinstance(selection, Pairs):
        runs = selection.count
    else:
        runs = prod(as_axis(axis).cover(0).run_count for axis in selection.axes)
    reads, nbytes = reading.reads, reading.nbytes
    return Explanation(storage.name, selection.shape, reading.way, runs, reads, wanted, nbytes)


class _Reading:
    """The plans and steps of one key, and what they cost. Without ``out``, no step is started."""

    def __init__(self, storage: Storage, use_cache: bool = True) -> None:
        self.storage, self.use_cache = storage, use_cache
        self.reads = self.nbytes = 0
        self._bytes_by_way: dict[Way, int] = {}

    @property
    def way(self) -> Way:
        """The batches of a long key are planned one by one. The way with most bytes names all."""
        return max(self._bytes_by_way, key=self._bytes_by_way.__getitem__)

    def count(self, way: Way, cost: ReadCost) -> "_Reading":
        reads = cost.reads - cost.cached * self.use_cache
        self.reads += reads
        self.nbytes += cost.nbytes * reads // cost.reads
        self._bytes_by_way[way] = self._bytes_by_way.get(way, 0) + cost.nbytes
        return self

    def record(self) -> None:
        record(self.storage.name, self.way, self.reads, self.nbytes)

    def go_through(self, selection: Selection | Pairs, out: Array | None) -> None:
        if isinstance(selection, Pairs):
            parts = split_pairs(selection, self.storage.layout, settings)
            streams = self.storage.layout.medium == "url" and out is not None
            while some := list(islice(parts, settings.costs.requests_in_flight if streams else 1)):
                if len(some) > 1:
                    self._prefetch(some)
                for part in some:
                    self._pairs(selection, part, out)
            return
        for axes in selection.batches(settings.costs):
            plan = self._plan(axes, selection.exact)
            plan.into_contiguous = selection.is_contiguous
            self._follow(plan, out)

    def _prefetch(self, parts: list[Product | Elements]) -> None:
        most = settings.costs.read_ahead_bytes // self.storage.layout.itemsize
        products = [part.axes for part in parts if isinstance(part, Product)]
        self.storage.prefetch([axes for axes in products if prod(a.count for a in axes) <= most])

    def _plan(self, axes: tuple[Axis, ...], exact: bool) -> Plan:
        return plan_read(axes, self.storage.layout_for(axes), settings, exact)

    def _pairs(self, pairs: Pairs, part: Product | Elements, out: Array | None) -> None:
        if isinstance(part, Elements):
            places = (Stride(0, len(part.coordinates)),)
            plan = Plan("points", places, self.storage.layout, coordinates=part.coordinates)
        else:
            plan = self._plan(part.axes, False)
        if out is None:
            return self._follow(plan, None)
        block = allocate(self.storage, tuple(axis.count for axis in plan.axes))
        self._follow(plan, block)
        if isinstance(part, Elements):
            out[part.members] = block.reshape(-1, *out.shape[1:])
            return None
        block = np.moveaxis(block, list(pairs.coordinates), range(len(pairs.coordinates)))
        # In slices, as a few distinct points can be picked very many times.
        step = max(1, settings.costs.gather_bytes // out[:1].nbytes)
        for start in range(0, len(part.members), step):
            some = slice(start, start + step)
            out[part.members[some]] = block[tuple(inner[some] for inner in part.inner)]
        return None

    def _follow(self, plan: Plan, out: Array | None) -> None:
        storage = self.storage
        steps_of = WAYS.get(plan.way, type(storage).steps)
        run_jobs(self._jobs(plan.way, steps_of(storage, plan), out), plan.threads)
        if storage.watches_reads:
            storage.note_read(plan.axes[0].first)

    def _jobs(self, way: Way, steps: Iterable[Step], out: Array | None) -> Iterator[Job]:
        for step in steps:
            self.count(way, step.cost)
            if out is not None:
                yield from step.start(out) or ()
