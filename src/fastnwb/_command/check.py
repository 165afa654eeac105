"""What to read from a file: each table, and a gapped sample of each series.

Read one file both ways, and time it.
"""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeGuard

import h5py
import numpy as np
from hdmf.build import BuildManager
from hdmf.common import DynamicTable, DynamicTableRegion, VectorData, VectorIndex
from hdmf.container import Container
from pynwb import NWBHDF5IO, TimeSeries

from fastnwb._arrays.protocols import Indexable, read_from
from fastnwb._command.compare import difference
from fastnwb._errors import cause_of
from fastnwb._plugin.io import FastNWBHDF5IO
from fastnwb._reopening.read_only import open_store, read_fast
from fastnwb._selection.axes import Indices
from fastnwb._tables.columns import unwrap
from fastnwb._zarr.detection import is_store
from fastnwb._zarr.zarr_api import is_zarr_array

# Stock loads a ragged column whole whatever the rows, and spends some 10 microseconds on each
# of its offsets, so larger columns are left out.
MAX_TABLE_BYTES = 256 * 2**20
MAX_OFFSETS = 500_000
# A series is sampled within its first stretch of this size, since stock may inflate all of that.
MAX_SERIES_SPAN_BYTES = 128 * 2**20
MAX_SAMPLE_BYTES = 16 * 2**20
# Like the windows around a unit's spikes.
WINDOWS, WINDOW_ROWS = 1000, 11
# What a string or a reference takes as a Python object.
OBJECT_BYTES = 100


class Read(NamedTuple):
    """``run`` takes the container at ``path``. Without one, ``note`` says why not."""

    path: str
    run: Callable[[Any], object] | None
    note: str = ""


def containers(nwb: Container, manager: BuildManager) -> dict[str, Container]:
    """The tables and series of a file, by their paths in it."""
    found = {}
    for container in nwb.all_children():
        builder = manager.get_builder(container)
        if builder is not None and isinstance(container, (DynamicTable, TimeSeries)):
            found[builder.path.removeprefix("root")] = container
    return dict(sorted(found.items()))


def plan(path: str, container: Container) -> Read:
    if isinstance(container, DynamicTable):
        return _table(path, container)
    assert isinstance(container, TimeSeries)
    return _series(path, container)


def _is_stored(data: object) -> TypeGuard[Indexable]:
    return isinstance(data, h5py.Dataset) or is_zarr_array(data)


def _nbytes(data: object) -> int:
    dataset = unwrap(data)
    if not _is_stored(dataset):
        return 0
    return prod(dataset.shape) * (
        OBJECT_BYTES if dataset.dtype.hasobject else dataset.dtype.itemsize
    )


def _parts(column: VectorData, seen: set[int]) -> Iterator[VectorData]:
    """The column, and all that stock loads with it."""
    if id(column) in seen:
        return
    seen.add(id(column))
    yield column
    if isinstance(column, VectorIndex):
        yield from _parts(column.target, seen)
    elif isinstance(column, DynamicTableRegion) and column.table is not None:
        for table in _with_categories(column.table):
            for other in table.columns:
                yield from _parts(other, seen)


def _with_categories(table: DynamicTable) -> list[DynamicTable]:
    return [table, *getattr(table, "category_tables", {}).values()]


def _table(path: str, table: DynamicTable) -> Read:
    left_out, nbytes, offsets = [], 0, 0
    for owner in _with_categories(table):
        costs = []
        for name in owner.colnames:
            parts = list(_parts(DynamicTable.get(owner, name), set()))
            looped = [p for p in parts if isinstance(p, (VectorIndex, DynamicTableRegion))]
            costs.append((sum(_nbytes(p.data) for p in parts), sum(map(len, looped)), name))
        for column_bytes, column_offsets, name in sorted(costs):
            if nbytes + column_bytes > MAX_TABLE_BYTES or offsets + column_offsets > MAX_OFFSETS:
                left_out.append(name)
            else:
                nbytes, offsets = nbytes + column_bytes, offsets + column_offsets
    if not left_out:
        return Read(path, lambda table: table.to_dataframe())
    note = f"too large for stock to load in good time: {', '.join(left_out)}"
    if hasattr(table, "category_tables") or _nbytes(table.id.data) > MAX_TABLE_BYTES:
        return Read(path, None, note)
    return Read(path, lambda table: table.to_dataframe(exclude=set(left_out)), note)


def _series(path: str, series: TimeSeries) -> Read:
    data = unwrap(series.data)
    if not _is_stored(data) or not data.shape or not all(data.shape):
        return Read(path, None, "no samples in the file")
    row_bytes = _nbytes(data) // len(data)
    if row_bytes > MAX_SAMPLE_BYTES:
        return Read(path, None, f"one sample takes {row_bytes / 2**20:,.0f} MiB")
    length = min(len(data), MAX_SERIES_SPAN_BYTES // row_bytes)
    width = max(1, min(WINDOW_ROWS, length // 8, MAX_SAMPLE_BYTES // row_bytes))
    count = max(1, min(WINDOWS, length // (4 * width), MAX_SAMPLE_BYTES // (width * row_bytes)))
    firsts = np.random.default_rng(0).integers(0, length - width + 1, count)
    return Read(path, partial(_sample, np.unique(firsts[:, None] + np.arange(width))))


def _sample(rows: Indices, series: TimeSeries) -> object:
    # A Zarr array stays stock's, so fastnwb's side reads it as `read_windows` does.
    return read_from(series.data, rows)


# Each side is timed on this many opens of the file, so neither pays alone for a cold disk.
ROUNDS = 2
# A read that takes this long is dominated by its own work, and is not repeated.
REPEAT_BELOW_SECONDS = 1.0

OPENING, WHOLE_JOB = "opening", "whole job"


class CannotOpenError(Exception):
    """Says in one line why a file cannot be compared."""


class Outcome(NamedTuple):
    """``seconds`` holds stock's time and ours, unless the object was skipped."""

    path: str
    seconds: tuple[float, float] | None = None
    difference: str | None = None
    note: str = ""


class ReadOnlyFile(NamedTuple):
    seconds: float
    # Every container, with the names of its fields.
    members: list[tuple[Container, list[str]]]
    readable: dict[str, Container]


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(cause_of(error).split())}"[:300]


def check_file(path: str, progress: Callable[[str], None]) -> list[Outcome]:
    """The outcomes of opening it, of each table and series, and of all that together."""
    outcomes: dict[str, Outcome] = {}

    def note(outcome: Outcome) -> None:
        outcomes[outcome.path] = _best(outcomes.get(outcome.path, outcome), outcome)

    for round_ in range(ROUNDS):
        with ExitStack() as files:
            progress("opening")
            try:
                stock = _open(files, path, fast=False)
            except Exception as error:  # pynwb raises all kinds for a file that it does not take
                raise CannotOpenError(one_line(error)) from None
            try:
                fast = _open(files, path, fast=True)
            except Exception as error:
                return [Outcome(OPENING, None, f"only fastnwb fails ({one_line(error)})")]
            found = difference(fast.members, stock.members, "objects")
            note(Outcome(OPENING, (stock.seconds, fast.seconds), found))
            for i, (name, container) in enumerate(stock.readable.items(), 1):
                progress(f"round {round_ + 1} of {ROUNDS}, {i} of {len(stock.readable)}: {name}")
                earlier = outcomes.get(name)
                if not earlier or (earlier.seconds and sum(earlier.seconds) < REPEAT_BELOW_SECONDS):
                    note(_compare(plan(name, container), stock.readable, fast.readable))
    timed = [outcome.seconds for outcome in outcomes.values() if outcome.seconds]
    stock_seconds, fast_seconds = map(sum, zip(*timed, strict=True))
    return [*outcomes.values(), Outcome(WHOLE_JOB, (stock_seconds, fast_seconds))]


def _open(files: ExitStack, path: str, fast: bool) -> ReadOnlyFile:
    start = time.perf_counter()
    if is_store(path):
        io = files.enter_context(open_store(path))
        nwb = read_fast(io) if fast else io.read()
    else:
        io = files.enter_context((FastNWBHDF5IO if fast else NWBHDF5IO)(path, "r"))
        nwb = io.read()
    seconds = time.perf_counter() - start
    # Keeps the collector from going over this file in the middle of a later timing.
    gc.collect()
    gc.freeze()
    files.callback(gc.unfreeze)
    members = [(child, sorted(child.fields)) for child in nwb.all_children()]
    return ReadOnlyFile(seconds, members, containers(nwb, io.manager))


def _timed(run: Callable[[Container], object], container: Container) -> tuple[object, float]:
    start = time.perf_counter()
    result = run(container)
    return result, time.perf_counter() - start


def _compare(read: Read, stock: dict[str, Container], fast: dict[str, Container]) -> Outcome:
    if read.run is None:
        return Outcome(read.path, note=read.note)
    try:
        want, stock_seconds = _timed(read.run, stock[read.path])
    except Exception as error:
        return Outcome(read.path, note=f"stock cannot read it ({one_line(error)})")
    try:
        got, fast_seconds = _timed(read.run, fast[read.path])
    except Exception as error:
        return Outcome(read.path, None, f"only fastnwb fails ({one_line(error)})", read.note)
    return Outcome(read.path, (stock_seconds, fast_seconds), difference(got, want), read.note)


def _best(first: Outcome, second: Outcome) -> Outcome:
    if first.difference or first.seconds is None:
        return first
    if second.difference or second.seconds is None:
        return second
    stock, fast = map(min, first.seconds, second.seconds)
    return first._replace(seconds=(stock, fast))
