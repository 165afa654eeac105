"""Read one file with stock pynwb and with fastnwb, compare the results, and time both.

Each table is read as a frame, and each series as a sample of windows with gaps between them.
Where the two differ, the raw arrays may show that stock is the one that is wrong.
"""

import gc
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from math import prod
from typing import Any, NamedTuple, TypeGuard

import h5py
import numpy as np
from hdmf.build import BuildManager
from hdmf.common import DynamicTable, DynamicTableRegion, EnumData, VectorData, VectorIndex
from hdmf.container import Container
from pynwb import NWBHDF5IO, TimeSeries

from fastnwb._command.file_faults import missing_members, storage_fault
from fastnwb._command.stock_faults import column_fault, needs_any, with_categories
from fastnwb._common.errors import Errors, cause_of, in_one_line
from fastnwb._engine.arrays.protocols import Indexable, read_from
from fastnwb._engine.selection.axes import Indices
from fastnwb._patching.compare import difference
from fastnwb._patching.recorded_warnings import recording_warnings
from fastnwb._plugin.io import FastNWBHDF5IO
from fastnwb._plugin.store_opening import open_store, read_fast
from fastnwb._storage.zarr.detection import is_store
from fastnwb._storage.zarr.zarr_api import is_zarr_array
from fastnwb._tables.columns import unwrap
from fastnwb._tables.offsets import levels_of

# Stock loads a ragged column whole whatever the rows, and spends some 10 microseconds on each
# of its offsets, so larger columns are left out.
MAX_TABLE_BYTES = 256 * 2**20
MAX_OFFSETS = 500_000
# A series is sampled within this many bytes from its start, since stock may inflate all of them.
MAX_SERIES_SPAN_BYTES = 128 * 2**20
MAX_SAMPLE_BYTES = 16 * 2**20
# A sample is like the windows around a unit's spikes.
MAX_WINDOWS = 1000
MAX_WINDOW_ROWS = 11
# What a string or a reference takes as a Python object.
OBJECT_BYTES = 100
# Each side is timed on this many opens of the file, so neither pays alone for a cold disk.
ROUNDS = 2
# A read that takes this long is dominated by its own work, and is not repeated.
REPEAT_BELOW_SECONDS = 1.0

# The two lines of the report that are not about a table or a series.
OPENING = "opening"
WHOLE_JOB = "whole job"


class CannotOpenError(Exception):
    """A file cannot be compared. The message says why, in one line."""


class Outcome(NamedTuple):
    """One line of the report."""

    # The path of a table or a series, `OPENING` or `WHOLE_JOB`.
    path: str
    # Stock's time and fastnwb's, unless the object was skipped or fastnwb failed.
    seconds: tuple[float, float] | None = None
    # The first difference between the two results, if there is one.
    difference: str | None = None
    # Why the object, or some of it, was skipped.
    note: str = ""
    # What the raw arrays show stock to have wrong. That is no difference.
    stock_faults: tuple[str, ...] = ()


class TimedOpening(NamedTuple):
    """A file as stock or fastnwb has opened it, and how long that took."""

    seconds: float
    # Every container, with the names of its fields.
    members: list[tuple[Container, list[str]]]
    # The tables and series, by their paths.
    readable: dict[str, DynamicTable | TimeSeries]
    manager: BuildManager


class TrialRead(NamedTuple):
    """What to read of a table or a series."""

    # Takes the container and reads it. None if nothing is read.
    run: Callable[[Any], object] | None
    # Why the object, or some of it, is skipped.
    note: str = ""
    # The rows of a series that are read, and the columns of a table that are not.
    rows: Indices | None = None
    left_out: Collection[str] = ()


def check_file(path: str, progress: Callable[[str], None]) -> list[Outcome]:
    """The outcomes of opening a file, of each table and series, and of all that together."""
    outcomes: dict[str, Outcome] = {}

    def add(outcome: Outcome) -> None:
        outcomes[outcome.path] = _merge(outcomes.get(outcome.path, outcome), outcome)

    for round_number in range(1, ROUNDS + 1):
        with ExitStack() as files:
            progress(OPENING)
            try:
                stock = _open(files, path, fast=False)
            except Exception as error:  # pynwb raises all kinds for a file that it does not take
                raise CannotOpenError(
                    in_one_line(error).rstrip(".") + _what_skipping_gives(path)
                ) from None
            missing = {}
            if not is_store(path):
                missing = dict(missing_members(files.enter_context(h5py.File(path)), set()))
            try:
                fast = _open(files, path, fast=True, errors="skip" if missing else "raise")
            except Exception as error:
                return [Outcome(OPENING, None, f"only fastnwb fails ({in_one_line(error)})")]
            stock = _without_incomplete(stock, fast, missing)
            found = difference(fast.members, stock.members, "objects")
            faults = tuple(f"it goes on, though {cause}" for cause in missing.values())
            add(Outcome(OPENING, (stock.seconds, fast.seconds), found, stock_faults=faults))
            for i, name in enumerate(stock.readable, 1):
                progress(f"round {round_number} of {ROUNDS}, {i} of {len(stock.readable)}: {name}")
                earlier = outcomes.get(name)
                if not earlier or (earlier.seconds and sum(earlier.seconds) < REPEAT_BELOW_SECONDS):
                    add(_compare(name, stock, fast))
    timed = [outcome.seconds for outcome in outcomes.values() if outcome.seconds]
    stock_seconds, fast_seconds = map(sum, zip(*timed, strict=True))
    return [*outcomes.values(), Outcome(WHOLE_JOB, (stock_seconds, fast_seconds))]


def _what_skipping_gives(path: str) -> str:
    """For a file that stock refuses: how to read the rest of it, or why that fails too."""
    if is_store(path) or not h5py.is_hdf5(path):
        return ""
    try:
        with recording_warnings():
            nwb = FastNWBHDF5IO.read_nwb(path, errors="skip")
        with nwb.read_io:
            count = sum(isinstance(found, TimeSeries) for found in nwb.all_children())
    except Exception as error:
        return "" if isinstance(error, OSError) else f". With errors='skip' too: {cause_of(error)}"
    return (
        f". fastnwb.FastNWBHDF5IO.read_nwb(path, errors='skip') reads it, with {count} series, "
        "and names what it leaves out"
    )


def _open(files: ExitStack, path: str, fast: bool, errors: Errors = "raise") -> TimedOpening:
    start = time.perf_counter()
    if is_store(path):
        io = files.enter_context(open_store(path))
        nwb = read_fast(io) if fast else io.read()
    else:
        io = files.enter_context((FastNWBHDF5IO if fast else NWBHDF5IO)(path, "r"))
        nwb = io.read(errors=errors) if errors == "skip" else io.read()
    seconds = time.perf_counter() - start
    # Keeps the collector from going over this file in the middle of a later timing.
    gc.collect()
    gc.freeze()
    files.callback(gc.unfreeze)
    children = (child for child in nwb.all_children() if not _is_part_of_enum(child))
    members = [(child, sorted(child.fields)) for child in children]
    return TimedOpening(seconds, members, containers(nwb, io.manager), io.manager)


def _is_part_of_enum(container: Container) -> bool:
    """Stock loses a part of a ragged enum. Whether that matters shows when its table is read."""
    values = levels_of(container)[1] if isinstance(container, VectorIndex) else container
    return isinstance(values, EnumData)


def _without_incomplete(
    stock: TimedOpening, fast: TimedOpening, missing: Collection[str]
) -> TimedOpening:
    """Stock's objects, less those that fastnwb has left out since they need a missing path."""
    if not missing:
        return stock
    kept = {container.object_id for container, _ in fast.members}
    incomplete = set()
    for container, _ in stock.members:
        builder = stock.manager.get_builder(container)
        if container.object_id not in kept and builder and needs_any(builder, missing):
            incomplete |= {id(child) for child in container.all_children()}
    members = [member for member in stock.members if id(member[0]) not in incomplete]
    readable = {
        path: found for path, found in stock.readable.items() if id(found) not in incomplete
    }
    return stock._replace(members=members, readable=readable)


def containers(nwb: Container, manager: BuildManager) -> dict[str, DynamicTable | TimeSeries]:
    """The tables and series of a file, by their paths in it."""
    found = {}
    for container in nwb.all_children():
        builder = manager.get_builder(container)
        if builder is not None and isinstance(container, (DynamicTable, TimeSeries)):
            found[builder.path.removeprefix("root")] = container
    return dict(sorted(found.items()))


def _compare(path: str, stock: TimedOpening, fast: TimedOpening) -> Outcome:
    """Read one table or series on both sides."""
    found = stock.readable[path]
    trial = _series_read(found) if isinstance(found, TimeSeries) else _table_read(found)
    if trial.run is None:
        return Outcome(path, note=trial.note)
    outcome = _run_on_both(path, trial.run, stock, fast, trial.note)
    if (outcome.seconds and not outcome.difference) or path not in fast.readable:
        return outcome
    # Without its samples or its ids there is nothing to compare, and fastnwb is right to refuse.
    data = found.id.data if isinstance(found, DynamicTable) else found.data
    is_refused = outcome.difference and not outcome.seconds
    if is_refused and (fault := storage_fault(unwrap(data), trial.rows)):
        return Outcome(path, stock_faults=(fault,))
    if isinstance(found, TimeSeries):
        return outcome
    return _compare_by_column(path, trial, stock, fast) or outcome


def _compare_by_column(
    path: str, trial: TrialRead, stock: TimedOpening, fast: TimedOpening
) -> Outcome | None:
    """Compare each column that stock has wrong with the raw arrays, and the others with stock.

    None if there is no such column.
    """
    sides = (with_categories(side.readable[path]) for side in (stock, fast))
    evidence, differences, excluded = [], [], []
    for owner, fast_owner in zip(*sides, strict=False):
        excluded.append(set(trial.left_out))
        for name in owner.colnames:
            if name not in trial.left_out and (fault := column_fault(owner, name, stock.manager)):
                excluded[-1].add(name)
                evidence.append(fault.evidence)
                if found := fault.difference(fast_owner):
                    differences.append(f"column '{name}': {found}")
    if not evidence:
        return None

    def run(table: DynamicTable) -> object:
        owners = zip(with_categories(table), excluded, strict=True)
        return [DynamicTable.to_dataframe(owner, exclude=names) for owner, names in owners]

    others = _run_on_both(path, run, stock, fast, trial.note)
    first = differences[0] if differences else others.difference
    return others._replace(difference=first, stock_faults=tuple(evidence))


def _run_on_both(
    path: str, run: Callable[[Any], object], stock: TimedOpening, fast: TimedOpening, note: str
) -> Outcome:
    try:
        want, stock_seconds = _timed(run, stock.readable[path])
    except Exception as error:
        return Outcome(path, note=f"stock cannot read it ({in_one_line(error)})")
    try:
        got, fast_seconds = _timed(run, fast.readable[path])
    except Exception as error:
        return Outcome(path, None, f"only fastnwb fails ({in_one_line(error)})", note)
    return Outcome(path, (stock_seconds, fast_seconds), difference(got, want), note)


def _timed(run: Callable[[Container], object], container: Container) -> tuple[object, float]:
    start = time.perf_counter()
    result = run(container)
    return result, time.perf_counter() - start


def _merge(first: Outcome, second: Outcome) -> Outcome:
    """Join the outcomes of two rounds: one that differs or was skipped, or else the best times."""
    if first.difference or first.seconds is None:
        return first
    if second.difference or second.seconds is None:
        return second
    stock, fast = map(min, first.seconds, second.seconds)
    return first._replace(seconds=(stock, fast))


def _table_read(table: DynamicTable) -> TrialRead:
    """Read a table as a frame, without the columns that would take stock too long."""
    left_out = []
    nbytes = offsets = 0
    for owner in with_categories(table):
        costs = []
        for name in owner.colnames:
            loaded = list(_loaded_with(DynamicTable.get(owner, name), set()))
            looped = [c for c in loaded if isinstance(c, (VectorIndex, DynamicTableRegion))]
            costs.append((sum(_nbytes(c.data) for c in loaded), sum(map(len, looped)), name))
        for column_bytes, column_offsets, name in sorted(costs):
            if nbytes + column_bytes > MAX_TABLE_BYTES or offsets + column_offsets > MAX_OFFSETS:
                left_out.append(name)
            else:
                nbytes += column_bytes
                offsets += column_offsets
    if not left_out:
        return TrialRead(lambda table: table.to_dataframe())
    note = f"too large for stock to load in good time: {', '.join(left_out)}"
    # The frame of an aligned table cannot leave out a column, and no frame can leave out the ids.
    if hasattr(table, "category_tables") or _nbytes(table.id.data) > MAX_TABLE_BYTES:
        return TrialRead(None, note)
    return TrialRead(lambda table: table.to_dataframe(exclude=set(left_out)), note, None, left_out)


def _loaded_with(column: VectorData, seen: set[int]) -> Iterator[VectorData]:
    """The column, and all the columns that stock loads with it."""
    if id(column) in seen:
        return
    seen.add(id(column))
    yield column
    if isinstance(column, VectorIndex):
        yield from _loaded_with(column.target, seen)
    elif isinstance(column, DynamicTableRegion) and column.table is not None:
        for table in with_categories(column.table):
            for other in table.columns:
                yield from _loaded_with(other, seen)


def _series_read(series: TimeSeries) -> TrialRead:
    """Read windows of a series at random, but at the same rows in every run."""
    data = unwrap(series.data)
    if not _is_stored(data) or not data.shape or not all(data.shape):
        return TrialRead(None, "no samples in the file")
    row_bytes = _nbytes(data) // len(data)
    if row_bytes > MAX_SAMPLE_BYTES:
        return TrialRead(None, f"one sample takes {row_bytes / 2**20:,.0f} MiB")
    length = min(len(data), MAX_SERIES_SPAN_BYTES // row_bytes)
    max_rows = MAX_SAMPLE_BYTES // row_bytes
    # The windows cover at most a quarter of a short series, so that gaps remain.
    width = max(1, min(MAX_WINDOW_ROWS, length // 8, max_rows))
    count = max(1, min(MAX_WINDOWS, length // (4 * width), max_rows // width))
    starts = np.random.default_rng(0).integers(0, length - width + 1, count)
    rows = np.unique(starts[:, None] + np.arange(width))
    # A Zarr array stays stock's, so fastnwb's side reads it as `read_windows` does.
    return TrialRead(lambda series: read_from(series.data, rows), rows=rows)


def _is_stored(data: object) -> TypeGuard[Indexable]:
    return isinstance(data, h5py.Dataset) or is_zarr_array(data)


def _nbytes(data: object) -> int:
    """The memory that loading an array from its file takes. 0 for one that is not in a file."""
    dataset = unwrap(data)
    if not _is_stored(dataset):
        return 0
    itemsize = OBJECT_BYTES if dataset.dtype.hasobject else dataset.dtype.itemsize
    return prod(dataset.shape) * itemsize
