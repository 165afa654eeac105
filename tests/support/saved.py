"""What `save_part` must write, from what stock pynwb reads in the source."""

import warnings

import h5py
import numpy as np
from hdmf.common import AlignedDynamicTable, DynamicTable, DynamicTableRegion, VectorIndex
from hdmf.container import AbstractContainer, Data
from hdmf.query import HDMFDataset
from hdmf.validate.errors import DtypeError
from pynwb import NWBHDF5IO, TimeSeries, validate
from pynwb.base import TimeSeriesReference

import fastnwb
from tests.support.checks import assert_same

PER_SAMPLE = ("data", "timestamps", "control", "confidence")
NOT_COMPARED = ("timestamp_link", "data_link", "starting_time", "columns", "id", "colnames")


def by_path(io, nwb):
    """The containers, by the paths that they have in the file."""
    paths = ((io.manager.get_builder(c), c) for c in nwb.all_children())
    return {builder.path.removeprefix("root/"): c for builder, c in paths if builder is not None}


def complaints(path):
    with NWBHDF5IO(path, "r") as io, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            errors = [e for e in validate(io=io) if not _is_about_no_references(e, io)]
            return {(type(error), error.name, error.location) for error in errors}
        except KeyError as error:  # for a cached schema that lacks a source
            return {repr(error)}


def _is_about_no_references(error, io):
    """hdmf's validator takes an empty dataset of references for one of text."""
    stored = io._file.get(error.location or "/")
    is_empty = isinstance(stored, h5py.Dataset) and not stored.size
    return is_empty and h5py.check_ref_dtype(stored.dtype) and isinstance(error, DtypeError)


def times_of(series):
    if series.timestamps is not None:
        return np.asarray(series.timestamps[:], float)
    return series.starting_time + np.arange(len(series.data)) / (series.rate or 1)


def kept_samples(series, between):
    """The rows that are kept, or None if the series is not cut."""
    if between is None or getattr(series, "external_file", None) is not None:
        return None
    times = times_of(series)[: len(series.data)]
    return np.flatnonzero((times >= between[0]) & (times <= between[1]))


class Comparison:
    """Turns values of either file into plain ones, in which what is cut makes no difference."""

    def __init__(self, between):
        self.between = between

    def plain(self, value):
        if isinstance(value, TimeSeriesReference):
            return self.reference(*value)
        if isinstance(value, AbstractContainer):
            return type(value).__name__, value.name
        if isinstance(value, (h5py.Dataset, HDMFDataset)):
            value = value[:]
        if isinstance(value, (np.ndarray, np.void)) and value.dtype.hasobject:
            if value.dtype.names == ("idx_start", "count", "timeseries"):
                return [self.reference(*row) for row in np.atleast_1d(value)]
            value = value.tolist()
        if isinstance(value, dict):
            return {key: self.plain(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.plain(item) for item in value]
        return np.asarray(value).tolist() if getattr(value, "size", 1) == 0 else value

    def reference(self, start, count, series):
        """The values of the kept samples that are referred to."""
        if start is None or start < 0:
            return None
        rows, kept = np.arange(start, start + count), kept_samples(series, self.between)
        rows = rows if kept is None else rows[np.isin(rows, kept)]
        rows = rows[rows < len(series.data)]
        return [series.name, series.data[:][rows]] if len(rows) else None

    def cell(self, column, row):
        """A cell, with the ids of the target's rows for a region."""
        if isinstance(column, VectorIndex):
            start = int(column.data[row - 1]) if row else 0
            return [self.cell(column.target, i) for i in range(start, int(column.data[row]))]
        if isinstance(column, DynamicTableRegion):
            return int(column.table.id[int(column.data[row])])
        return self.plain(column[row])


def check_saved(source, target, rows=None, between=None, **choice):
    """Stock finds in the target what it finds in the source, less what was to be cut."""
    assert complaints(target) <= complaints(source), complaints(target) - complaints(source)
    with warnings.catch_warnings(), NWBHDF5IO(source, "r") as old, NWBHDF5IO(target, "r") as new:
        warnings.simplefilter("ignore")
        originals, saved = by_path(old, old.read()), by_path(new, new.read())
        with fastnwb.FastNWBHDF5IO(source) as io:
            chosen = by_path(io, io.read(**choice))
        # What has lost all that it must hold is no valid object, and goes with what needs it.
        assert set(saved) <= set(chosen)
        assert set(saved) == set(chosen) or "skip" in choice
        for path in set(chosen) - set(saved):
            lost = chosen[path]
            is_aligned = lost.get_ancestor("AlignedDynamicTable") or "Aligned" in str(type(lost))
            assert is_aligned or not isinstance(lost, (TimeSeries, DynamicTable)), path
        rows = dict(rows or {})
        for path, table in originals.items():
            if isinstance(table, AlignedDynamicTable) and path in rows:
                rows |= {f"{path}/{name}": rows[path] for name in table.categories}
        for path, got in saved.items():
            builders = new.manager.get_builder(got), old.manager.get_builder(originals[path])
            assert len({builder.attributes.get("object_id") for builder in builders}) == 1, path
            _check_container(path, got, originals[path], rows, Comparison(between))
    return saved


def _check_container(path, got, want, rows, comparison):
    assert type(got).__name__ == type(want).__name__, path
    plain, cell = comparison.plain, comparison.cell
    if isinstance(got, DynamicTable):
        kept = np.atleast_1d(np.arange(len(want))[rows.get(path, slice(None))]).tolist()
        assert [int(i) for i in got.id[:]] == [int(want.id[row]) for row in kept], path
        for name in got.colnames:
            ours, theirs = (DynamicTable.get(table, name) for table in (got, want))
            cells = [cell(ours, row) for row in range(len(got))]
            assert_same(cells, [cell(theirs, row) for row in kept], f"{path}/{name}")
        return
    if isinstance(got, Data):
        if not isinstance(got.parent, DynamicTable):
            read = cell if isinstance(got, DynamicTableRegion) else lambda c, row: plain(c[row])
            length = len(want) if np.ndim(want.data) else 0
            assert_same(*([read(c, row) for row in range(length)] for c in (got, want)), path)
        return
    samples = kept_samples(want, comparison.between) if isinstance(want, TimeSeries) else None
    for name, value in got.fields.items():
        expected = want.fields[name]
        if name in PER_SAMPLE and isinstance(want, TimeSeries):
            value, expected = getattr(got, name), getattr(want, name)
            expected = expected if samples is None else expected[:][samples]
        # A collection holds only what was chosen.
        if name not in NOT_COMPARED and not isinstance(value, dict):
            assert_same(plain(value), plain(expected), f"{path}.{name}")
    if samples is not None:
        np.testing.assert_allclose(times_of(got), times_of(want)[samples], rtol=1e-12, atol=1e-12)


def check_random_part(source, target, rng):
    """Save and check a random part. Returns False if it was refused, as it may rightly be."""
    with warnings.catch_warnings(), NWBHDF5IO(source, "r") as io:
        warnings.simplefilter("ignore")
        found = by_path(io, io.read())
        paths = [p for p, c in found.items() if p != "root" and not isinstance(c, Data)]
        pick = lambda most: list(rng.choice(paths, rng.integers(1, most)))  # noqa: E731
        choice = {"only": pick(5)} if paths and rng.random() < 0.5 else {}
        choice |= {"skip": pick(3)} if paths and rng.random() < 0.3 else {}
        with fastnwb.FastNWBHDF5IO(source) as fast:
            chosen = by_path(fast, fast.read(**choice))
            rows = {
                path: _random_key(len(table), rng)
                for path, table in chosen.items()
                if isinstance(table, DynamicTable) and len(table) and rng.random() < 0.4
                if not isinstance(table.parent, AlignedDynamicTable)
            }
        series = [s for s in found.values() if isinstance(s, TimeSeries) and len(s.data)]
        between = None
        if series and rng.random() < 0.7:
            times = np.nan_to_num(times_of(series[rng.integers(len(series))]))
            between = tuple(np.sort(rng.choice(times, 2) + rng.choice([0, 1e-4, 100], 2, p=ODDS)))
        try:
            fastnwb.save_part(source, target, rows=rows, between=between, overwrite=True, **choice)
        except ValueError as error:
            if "which would be dropped" not in str(error):
                raise
            return False
    check_saved(source, target, rows, between, **choice)
    return True


ODDS = [0.5, 0.4, 0.1]


def _random_key(length, rng):
    keys = [rng.random(length) < 0.6, rng.integers(-length, length, rng.integers(4)).tolist()]
    keys += [slice(rng.integers(length), None), slice(None, None, -1), int(rng.integers(length))]
    return keys[rng.integers(len(keys))]
