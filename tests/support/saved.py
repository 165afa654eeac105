"""What `save_part` must write, from what stock pynwb reads in the source."""

import warnings
from itertools import compress

import h5py
import numpy as np
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable, DynamicTableRegion, VectorIndex
from hdmf.container import AbstractContainer, Data
from hdmf.query import HDMFDataset
from hdmf.validate.errors import DtypeError
from pynwb import NWBHDF5IO, TimeSeries, validate
from pynwb.base import TimeSeriesReference
from pynwb.ecephys import FeatureExtraction
from pynwb.epoch import TimeIntervals
from pynwb.misc import AbstractFeatureSeries, DecompositionSeries, IntervalSeries, Units
from pynwb.ophys import PlaneSegmentation

import fastnwb
from tests.support.checks import assert_same

PER_SAMPLE = ("data", "timestamps", "control", "confidence")
PER_SPIKE = ("spike_times", "waveforms", "amplitudes")
CLIPPED = ("intervals/epochs", "intervals/invalid_times")
REGIONS = ("electrodes", "rois", "source_channels")
CHANNEL_AXES = {"data": 1, "features": 1, "channel_conversion": 0}
NOT_COMPARED = ("timestamp_link", "data_link", "starting_time", "columns", "id", "colnames")
NOT_COMPARED += ("identifier", "file_create_date", "notes", "external_file")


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


def inside(times, between):
    times = np.asarray(times, float)
    return (times >= between[0]) & (times <= between[1])


def has_own_clock(series):
    # In some public files, stock gives a series that a reference leads to no parent.
    templates = getattr(series.get_ancestor("NWBFile"), "stimulus_template", {}).values()
    return any(series is t for t in templates) or isinstance(series.parent, PlaneSegmentation)


def kept_samples(series, between):
    """The rows that are kept, or None if the series is not cut."""
    is_external = getattr(series, "external_file", None) is not None
    if between is None or is_external or has_own_clock(series):
        return None
    times = times_of(series)[: len(series.data)]
    is_kept = inside(times, between)
    if isinstance(series, IntervalSeries):
        marks = series.data[:]
        for kind in set(np.abs(marks)):
            for on, off in np.flatnonzero(np.abs(marks) == kind).reshape(-1, 2):
                is_kept[[on, off]] = times[on] <= between[1] and times[off] >= between[0]
    elif series.continuity == "step" or isinstance(series, AbstractFeatureSeries):
        has_ended = series.rate and between[0] >= len(times) / series.rate + times[0]
        is_kept[np.flatnonzero(times <= between[0])[-1:]] |= not has_ended
    return np.flatnonzero(is_kept)


def clipped(intervals, between):
    """The positions of the intervals that reach into a range, and their parts in it."""
    (start, stop), kept, parts = between, [], []
    for row, (first, last) in enumerate(np.reshape(intervals, (-1, 2)).tolist()):
        low, high = max(first, start), min(last, stop)
        if low < high or (low == high and (first == last or start == stop)):
            kept, parts = [*kept, row], [*parts, [low, high]]
    return kept, parts


def intervals_of(table):
    return np.column_stack([table.start_time.data[:], table.stop_time.data[:]])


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
        """The times of the kept samples that are referred to."""
        if start is None or start < 0:
            return None
        rows, kept = np.arange(start, start + count), kept_samples(series, self.between)
        rows = rows if kept is None else rows[np.isin(rows, kept)]
        rows = rows[rows < len(series.data)]
        return [series.name, times_of(series)[rows].round(9)] if len(rows) else None

    def cell(self, column, row):
        """A cell, with the ids of the target's rows for a region."""
        if isinstance(column, VectorIndex):
            start = int(column.data[row - 1]) if row else 0
            return [self.cell(column.target, i) for i in range(start, int(column.data[row]))]
        if isinstance(column, DynamicTableRegion):
            target = int(column.data[row])
            return None if target == -1 else int(column.table.id[target])
        return self.plain(column[row])


def check_saved(source, target, rows=None, between=None, **choice):
    """Stock finds in the target what it finds in the source, less what was to be cut."""
    found = complaints(target)
    assert not found or found <= complaints(source), found
    with warnings.catch_warnings(), NWBHDF5IO(source, "r") as old, NWBHDF5IO(target, "r") as new:
        warnings.simplefilter("ignore")
        originals, saved = by_path(old, old.read()), by_path(new, new.read())
        with fastnwb.FastNWBHDF5IO(source) as io:
            chosen = by_path(io, io.read(**choice))
        # What has lost all that it must hold is no valid object, and goes with what needs it.
        # A series that shares the timestamps of a skipped one is saved, though it is not read.
        further = set(saved) - set(originals if "skip" in choice else chosen)
        assert all("/obs_intervals" in path or "invalid_times" in path for path in further)
        missing = set(chosen) - set(saved)
        if "only" in choice:  # the rest is read for the sake of something that may not be saved
            named = tuple(f"{path}/" for path in np.atleast_1d(choice["only"]))
            missing = {path for path in missing if f"{path}/".startswith(named)}
        assert not missing or "skip" in choice
        for path in missing:
            lost = chosen[path]
            is_aligned = lost.get_ancestor("AlignedDynamicTable") or "Aligned" in str(type(lost))
            assert is_aligned or not isinstance(lost, (TimeSeries, DynamicTable)), path
        rows = dict(rows or {})
        for path, table in originals.items():
            if isinstance(table, AlignedDynamicTable) and path in rows:
                rows |= {f"{path}/{name}": rows[path] for name in table.categories}
        expected = Expected(originals, saved, rows, between)
        for path, got in saved.items():
            if path in originals:
                expected.check(path, got, originals[path])
        if between is not None:
            _check_analyses(originals, saved, expected)
    return saved


class Expected:
    """What is kept of each object of the source."""

    def __init__(self, originals, saved, keys, between):
        self.between, self.comparison, self.keys = between, Comparison(between), keys
        self.paths = {id(container): path for path, container in originals.items()}
        tables = {p: originals[p] for p, c in saved.items() if isinstance(c, DynamicTable)}
        self.rows = {
            path: np.atleast_1d(np.arange(len(table))[keys.get(path, slice(None))]).tolist()
            for path, table in tables.items()
        }
        timed = [p for p, t in tables.items() if between and isinstance(t, TimeIntervals)]
        timed = [path for path in timed if path not in keys]
        for path in timed:
            intervals = intervals_of(tables[path])
            whole = np.flatnonzero(inside(intervals, between).all(axis=1)).tolist()
            self.rows[path] = clipped(intervals, between)[0] if path in CLIPPED else whole
        for path, table in tables.items():
            for name in saved[path].colnames:
                column = DynamicTable.get(table, name)
                if isinstance(column, DynamicTableRegion) and self.path(column.table) in timed:
                    target = self.path(column.table)
                    needed = set(column.data[:][self.rows[path]].tolist()) - {-1}
                    self.rows[target] = sorted({*self.rows[target], *needed})

    def path(self, container):
        return self.paths[id(container)]

    def channels(self, region):
        kept = self.rows[self.path(region.table)]
        return [i for i, row in enumerate(region.data[:]) if row in kept or row == -1]

    def check(self, path, got, want):
        assert type(got).__name__ == type(want).__name__, path
        if isinstance(got, DynamicTable):
            self.check_table(path, got, want)
        elif not isinstance(got, Data):
            self.check_fields(path, got, want)
        elif not isinstance(got.parent, DynamicTable):
            plain, is_region = self.comparison.plain, isinstance(got, DynamicTableRegion)
            read = self.comparison.cell if is_region else lambda data, row: plain(data[row])
            rows = range(len(want) if np.ndim(want.data) else 0)
            rows = self.channels(want) if is_region else rows
            assert not is_region or len(got) == len(rows), path
            ours = [read(got, row) for row in range(len(rows))]
            assert_same(ours, [read(want, row) for row in rows], path)

    def check_table(self, path, got, want):
        kept, cell = self.rows[path], self.comparison.cell
        assert [int(i) for i in got.id[:]] == [int(want.id[row]) for row in kept], path
        for name in got.colnames:
            cells = [cell(DynamicTable.get(got, name), row) for row in range(len(got))]
            if name not in want.colnames:
                assert (name, type(got)) == ("obs_intervals", Units)
                for ((start, stop),) in cells:
                    assert self.between[0] <= start <= stop <= self.between[1], path
                    # Only time in which no unit has a spike may be missing.
                    spikes = want.spike_times.data[:]
                    first, last = np.clip([spikes.min(), spikes.max()], *self.between)
                    assert start <= first <= last <= stop, path
                continue
            expected = [self.cut_cell(path, want, name, row) for row in kept]
            assert_same(cells, expected, f"{path}/{name}")

    def cut_cell(self, path, table, name, row):
        between, value = self.between, self.comparison.cell(DynamicTable.get(table, name), row)
        if between and isinstance(table, Units) and name == "obs_intervals":
            return [np.array(pair, float) for pair in clipped(value, between)[1]]
        if between and isinstance(table, Units) and name in PER_SPIKE:
            is_kept = inside(table["spike_times"][row], between)
            return list(compress(value, is_kept)) if len(is_kept) == len(value) else value
        is_clipped = between and path in CLIPPED and path not in self.keys
        return np.clip(value, *between) if is_clipped and name.endswith("_time") else value

    def check_fields(self, path, got, want):
        samples = kept_samples(want, self.between) if isinstance(want, TimeSeries) else None
        events = None
        if self.between and isinstance(want, FeatureExtraction):
            events = np.flatnonzero(inside(want.times[:], self.between))
        regions = [want.fields[name] for name in REGIONS if name in got.fields]
        regions = [region for region in regions if isinstance(region, DynamicTableRegion)]
        for name, value in got.fields.items():
            expected = want.fields.get(name)
            if name in PER_SAMPLE and isinstance(want, TimeSeries):
                value, expected = getattr(got, name), getattr(want, name)
                expected = expected if samples is None else expected[:][samples]
            elif name in ("times", "features") and events is not None:
                value, expected = np.asarray(value[:]), np.asarray(expected[:])[events]
            is_cut = regions and len(self.channels(regions[0])) < len(regions[0])
            if is_cut and name in CHANNEL_AXES and np.ndim(expected) > CHANNEL_AXES[name]:
                expected = np.take(expected[:], self.channels(regions[0]), CHANNEL_AXES[name])
            if name == "data" and isinstance(want, DecompositionSeries) and "bands" in got.fields:
                expected = np.take(expected[:], self.rows[self.path(want.bands)], 2)
            if name == "rate":
                assert value == pytest.approx(expected, rel=1e-12), path
            # A collection holds only what was chosen.
            elif name not in NOT_COMPARED and not isinstance(value, dict):
                plain = self.comparison.plain
                assert_same(plain(value), plain(expected), f"{path}.{name}")
        if samples is not None:
            times = times_of(want)[samples]
            np.testing.assert_allclose(times_of(got), times, rtol=1e-12, atol=1e-12)
            assert_same(inside(times_of(got), self.between), inside(times, self.between), path)


def _check_analyses(originals, saved, expected):
    """Spike counts in the part's own trials, and rates in its own epochs, are the source's."""
    between = expected.between
    for path, units in saved.items():
        if not isinstance(units, Units) or "spike_times" not in units.colnames:
            continue
        for new_row, old_row in enumerate(expected.rows[path]):
            ours, theirs = units["spike_times"][new_row], originals[path]["spike_times"][old_row]
            if (name := "intervals/trials") in saved and name not in expected.keys:
                trials = intervals_of(originals[name])[expected.rows[name]]
                for new, old in zip(intervals_of(saved[name]), trials, strict=True):
                    # Any other is there because a row points to it.
                    if inside(old, between).all():
                        assert inside(ours, new).sum() == inside(theirs, old).sum(), path
            if (name := "intervals/epochs") in saved and name not in expected.keys:
                epochs = clipped(intervals_of(originals[name]), between)[1]
                for new, old in zip(intervals_of(saved[name]), epochs, strict=True):
                    assert _rate(ours, new) == _rate(theirs, old), path


def _rate(spikes, interval):
    return inside(spikes, interval).sum() / (interval[1] - interval[0] or 1)


def check_random_part(source, target, rng):
    """Save and check a random part. Returns False if it was refused, as it may rightly be."""
    with warnings.catch_warnings(), NWBHDF5IO(source, "r") as io:
        warnings.simplefilter("ignore")
        found = by_path(io, io.read())
        paths = [p for p, c in found.items() if p != "root" and not isinstance(c, Data)]
        paths = [path for path in paths if not path.endswith("/bands")]  # which pynwb must have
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
                if getattr(table, "categories", True)
            }
        series = [s for s in found.values() if isinstance(s, TimeSeries) and len(s.data)]
        between = None
        if series and rng.random() < 0.7:
            times = np.nan_to_num(times_of(series[rng.integers(len(series))]))
            between = tuple(np.sort(rng.choice(times, 2) + rng.choice([0, 1e-4, 100], 2, p=ODDS)))
        try:
            fastnwb.save_part(source, target, rows=rows, between=between, overwrite=True, **choice)
        except ValueError as error:
            causes = ["would be dropped", "nothing was record"]
            # A public file has more electrodes than channels, so nothing tells which to cut.
            labelled = [s for s in series if "electrodes" in s.fields and s.data.ndim > 1]
            if any(len(s.electrodes) != s.data.shape[1] for s in labelled):
                causes.append("labels for axis")
            if not any(words in str(error) for words in causes):
                raise
            return False
    check_saved(source, target, rows, between, **choice)
    return True


ODDS = [0.5, 0.4, 0.1]


def _random_key(length, rng):
    keys = [rng.random(length) < 0.6, rng.integers(-length, length, rng.integers(4)).tolist()]
    keys += [slice(rng.integers(length), None), slice(None, None, -1), int(rng.integers(length))]
    return keys[rng.integers(len(keys))]
