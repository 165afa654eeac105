"""What to read from a file: each table, and a gapped sample of each series."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeGuard

import h5py
import numpy as np
from hdmf.build import BuildManager
from hdmf.common import DynamicTable, DynamicTableRegion, VectorData, VectorIndex
from hdmf.container import Container
from pynwb import TimeSeries

from fastnwb._arrays.protocols import Indexable, read_from
from fastnwb._selection.axes import Indices
from fastnwb._tables.columns import unwrap
from fastnwb._zarr.library import is_array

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
    return isinstance(data, h5py.Dataset) or is_array(data)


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
