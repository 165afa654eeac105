"""Read a key from one stored array.

A key takes one of two paths. Both examples index a contiguous dataset of shape (1_000_000, 16) in
a local, read-only file, and begin in ``FastDataset.__getitem__`` in _storage/hdf5/dataset.py.

A small read, ``data[100:110, 3]``, goes through `read_small`. It makes no plan, because h5py
answers such a key in a few microseconds, which is less than a plan takes.

1. `parse_box` in selection/boxes.py turns the key into the box ``(range(100, 110), 3)``.
2. `way_for_box` in planning/planner.py looks at the dataset's `Layout`, and chooses "pread".
3. The function for that way in small_reads.py reads the ten rows with one call of
   local_bytes.py, and NumPy takes column 3 from them.

Once such reads follow closely on one another, bands.py answers them from rows that were read ahead.

A planned read, ``data[[900_000, 5, 6]]``, is no box, since its indices do not ascend. So
`read_small` returns None, and `read_planned` takes over.

1. `parse_key` in selection/keys.py turns the key into a `Selection`. For each axis, that holds
   the indices in the order of storage, and their positions in the result.
2. memory.py allocates the result.
3. A long selection is cut into batches; this one is a single batch. For each, `plan_read` in
   planning/planner.py chooses a way. Here it is "pread" again.
4. The way lists its steps, which are bounded pieces of work. by_offset.py has those of "pread"
   and "fetch", and by_chunk.py those of "chunks". The storage itself lists the steps that go
   through its library, as in _storage/hdf5/h5dread.py. Here one step reads two ranges of bytes.
5. Each step is started, and threads.py runs the jobs that it returns. A job reads straight into
   the result, or into a buffer from which selection/gather.py copies the values.

`explain` takes the same path and adds up the costs of the steps, but starts none.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from copy import copy
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from fastnwb._common.counting import active_counters, record
from fastnwb._common.settings import settings
from fastnwb._engine.arrays.bands import Loop
from fastnwb._engine.arrays.by_chunk import chunk_steps
from fastnwb._engine.arrays.by_offset import range_steps
from fastnwb._engine.arrays.chunk_cache import chunk_cache, chunks_that_fit, new_stamp
from fastnwb._engine.arrays.memory import allocate
from fastnwb._engine.arrays.protocols import Explanation, Job, ReadCost, Step, Storage
from fastnwb._engine.arrays.read_errors import raise_with_name
from fastnwb._engine.arrays.small_reads import BOX_READERS, cost_of_box
from fastnwb._engine.arrays.threads import run_jobs
from fastnwb._engine.planning.chunk_rules import strip_shape
from fastnwb._engine.planning.pairs import Elements, Product, split_pairs
from fastnwb._engine.planning.planner import Plan, Way, plan_read, way_for_box
from fastnwb._engine.selection.axes import Array, Stride
from fastnwb._engine.selection.boxes import Box, box_key, parse_box
from fastnwb._engine.selection.keys import Pairs, Selection, as_axis, parse_key

# The ways that work alike for all formats. `Storage.steps` lists the steps of the others.
STEPS_BY_WAY: dict[Way, Callable[[Storage, Plan], Iterator[Step]]] = {
    "pread": range_steps,
    "fetch": range_steps,
    "chunks": chunk_steps,
}


def read(storage: Storage, key: object) -> Any:
    """Return ``array[key]``."""
    values = read_small(storage, key)
    return read_planned(storage, key) if values is None else values


def read_small(storage: Storage, key: object) -> Any:
    """Return ``array[key]`` if the key is a box too small to be worth a plan, and else None."""
    loop, layout = storage.loop, storage.layout
    if loop is not None and loop.band is not None and (values := loop.take(key)) is not None:
        return _counted(storage, loop, values) if active_counters else values
    box = parse_box(key, layout.extents, settings.costs.box_indices)
    if box is None:
        return None
    if loop is not None:
        # The band may have a key that is spelled in another way, as with -1 or an Ellipsis.
        if loop.band is not None and (values := loop.take_box(box)) is not None:
            return _counted(storage, loop, values) if active_counters else values
        band = loop.band_for(box, layout)
        if band is not None and (values := _read_band(storage, loop, band, box)) is not None:
            return values
    way = way_for_box(box, layout, settings)
    return None if way is None else _read_box(storage, box, way)


def _counted(storage: Storage, loop: Loop, values: object) -> Any:
    """Count a key that a band has answered, and return its values."""
    record(storage.name, loop.way, 0, 0)
    return values


def _read_box(storage: Storage, box: Box, way: Way) -> Any:
    # The cost is taken first, because the read changes what is cached.
    cost = cost_of_box(storage, box, way) if active_counters and way != "nothing" else None
    try:
        values = BOX_READERS[way](storage, box)
        if storage.watches_reads and way != "nothing":
            storage.note_read(box[0] if isinstance(box[0], int) else box[0][0])
    except Exception as error:
        raise_with_name(storage, error)
        raise
    if cost is not None:
        record(storage.name, way, *_uncached(cost))
    return values


def _read_band(storage: Storage, loop: Loop, band: Box, box: Box) -> Any:
    """Read a band, and return the box from it. With None, the box is to be read alone."""
    stamp, way = new_stamp(), way_for_box(band, storage.layout, settings)
    try:
        if way is None:
            rows, way = _read_planned(storage, box_key(band))
        else:
            rows = _read_box(storage, band, way)
    except OSError:
        # The fault may be in a row that the loop never comes to, so the box alone is to decide.
        storage.loop = None
        return None
    is_cached = loop.keep(band, rows, stamp, storage.layout)
    values, loop.way = loop.take_box(box), way
    if not is_cached:
        loop.band = None
    if not storage.is_open():  # another thread has closed the file, before the band was cached
        chunk_cache.sweep()
    return values


def read_planned(storage: Storage, key: object) -> Any:
    """Return ``array[key]`` for any key, by making plans and starting their steps."""
    return _read_planned(storage, key)[0]


def _read_planned(storage: Storage, key: object) -> tuple[Any, Way]:
    try:
        selection = parse_key(key, storage.layout.shape)
        result = _allocate(storage, selection.shape)
        reading = _Reading(storage)
        if result.size:
            reading.read(selection, selection.arrange(result))
        storage.check_same_file()
    except Exception as error:
        raise_with_name(storage, error)
        raise
    if active_counters and result.size:
        record(storage.name, reading.way, reading.reads, reading.nbytes)
    return result if result.ndim else result[()], reading.way


def explain(storage: Storage, key: object) -> Explanation:
    """Add up the steps of a read without starting any, as if no chunk were cached."""
    selection = parse_key(key, storage.layout.shape)
    wanted = prod(selection.shape) * storage.layout.itemsize
    if not wanted:
        return Explanation(storage.name, selection.shape, "nothing", 0, 0, 0, 0)
    # A storage learns from the plans that are made for it, so these are made for a copy.
    reading = _Reading(copy(storage), use_cache=False)
    box = parse_box(key, storage.layout.extents, settings.costs.box_indices)
    if box is not None and (way := way_for_box(box, storage.layout, settings)):
        reading.count(way, cost_of_box(storage, box, way))
    else:
        reading.read(selection, None)
    if isinstance(selection, Pairs):
        runs = selection.count
    else:
        runs = prod(as_axis(axis).cover(0).run_count for axis in selection.axes)
    reads, nbytes = reading.reads, reading.nbytes
    return Explanation(storage.name, selection.shape, reading.way, runs, reads, wanted, nbytes)


def _allocate(storage: Storage, shape: tuple[int, ...]) -> Array:
    # HDF5 may write nothing for a missing chunk. Addressable data has no missing chunk.
    make = np.empty if storage.layout.addressable else np.zeros
    return allocate(make, shape, storage.dtype, lambda: f"{storage.name} in {storage.file_name}")


def _uncached(cost: ReadCost) -> tuple[int, int]:
    """Return the reads and the bytes that are left once the chunk cache has served its share."""
    reads = cost.reads - cost.cached
    return reads, cost.nbytes * reads // cost.reads


class _Reading:
    """One planned read, which makes the plans, starts their steps and adds up their costs.

    Its methods take the array to fill as ``out``. If that is None, they start no step.
    """

    def __init__(self, storage: Storage, use_cache: bool = True) -> None:
        self._storage = storage
        self._use_cache = use_cache
        self._bytes_by_way: dict[Way, int] = {}
        self.reads = self.nbytes = 0

    @property
    def way(self) -> Way:
        """The way that brought most bytes. Each batch of a long key may take another."""
        return max(self._bytes_by_way, key=self._bytes_by_way.__getitem__, default="nothing")

    def count(self, way: Way, cost: ReadCost) -> None:
        reads, nbytes = _uncached(cost) if self._use_cache else (cost.reads, cost.nbytes)
        self.reads += reads
        self.nbytes += nbytes
        self._bytes_by_way[way] = self._bytes_by_way.get(way, 0) + cost.nbytes

    def read(self, selection: Selection | Pairs, out: Array | None) -> None:
        if isinstance(selection, Pairs):
            self._read_pairs(selection, out)
            return
        layout = self._storage.layout
        uses_cache = layout.cached and settings.direct and not layout.addressable
        dim = selection.batched_dim(settings.costs) if uses_cache else None
        strip = (
            None if dim is None else strip_shape(layout, dim, chunks_that_fit(layout.chunk_bytes))
        )
        for axes in selection.batches(settings.costs, strip):
            plan = plan_read(axes, self._storage.layout_for(axes), settings, selection.exact)
            plan.into_contiguous = selection.is_contiguous
            plan.batched_dim = dim
            self._follow(plan, out)

    def _read_pairs(self, pairs: Pairs, out: Array | None) -> None:
        """Read a key with paired index arrays, as in ``data[[1, 8], [0, 3]]``, piece by piece."""
        layout, costs = self._storage.layout, settings.costs
        pieces = split_pairs(pairs, layout, settings)
        # From a URL, the small pieces of a group are fetched together before they are read.
        group_size = costs.requests_in_flight if layout.medium == "url" and out is not None else 1
        max_elements = costs.read_ahead_bytes // layout.itemsize
        while group := list(islice(pieces, group_size)):
            if len(group) > 1:
                products = [piece.axes for piece in group if isinstance(piece, Product)]
                small = [axes for axes in products if prod(a.count for a in axes) <= max_elements]
                self._storage.prefetch(small)
            for piece in group:
                self._read_piece(pairs, piece, out)

    def _read_piece(self, pairs: Pairs, piece: Product | Elements, out: Array | None) -> None:
        if isinstance(piece, Elements):
            positions = (Stride(0, len(piece.coordinates)),)
            plan = Plan("points", positions, self._storage.layout, coordinates=piece.coordinates)
        else:
            plan = plan_read(piece.axes, self._storage.layout_for(piece.axes), settings, False)
        if out is None:
            self._follow(plan, None)
            return
        buffer = _allocate(self._storage, tuple(axis.count for axis in plan.axes))
        self._follow(plan, buffer)
        if isinstance(piece, Elements):
            out[piece.members] = buffer.reshape(-1, *out.shape[1:])
            return
        buffer = np.moveaxis(buffer, list(pairs.coordinates), range(len(pairs.coordinates)))
        # A few distinct points can be selected very many times, so copy a bounded number at once.
        at_once = max(1, settings.costs.gather_bytes // out[:1].nbytes)
        for start in range(0, len(piece.members), at_once):
            some = slice(start, start + at_once)
            out[piece.members[some]] = buffer[tuple(inner[some] for inner in piece.inner)]

    def _follow(self, plan: Plan, out: Array | None) -> None:
        with closing(self._jobs(plan, out)) as jobs:
            run_jobs(jobs, plan.threads)
        if self._storage.watches_reads:
            self._storage.note_read(plan.axes[0].first)

    def _jobs(self, plan: Plan, out: Array | None) -> Generator[Job]:
        """Count and start each step only once its jobs are wanted, which bounds the memory."""
        steps_of = STEPS_BY_WAY.get(plan.way, type(self._storage).steps)
        for step in steps_of(self._storage, plan):
            self.count(plan.way, step.cost)
            if out is not None and (jobs := step.start(out)) is not None:
                yield from jobs
