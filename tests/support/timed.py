"""Files and oracles for reading by time."""

from contextlib import contextmanager

import h5py
import numpy as np
from pynwb import TimeSeries
from pynwb.misc import Units

from fastnwb import FastNWBHDF5IO
from tests.support import tables


def with_trains(trains, observed=None):
    nwb = tables.new_file()
    columns = []
    for name, rows in (("spike_times", trains), ("obs_intervals", observed)):
        if rows is not None:
            values = tables.column(name, np.concatenate(rows))
            columns += tables.ragged(values, list(map(len, rows)))
    nwb.units = Units(name="units", id=np.arange(len(trains)), columns=columns)
    return nwb


def store_as(path, name, dtype, **storage):
    """pynwb writes all times as float64, but other writers do not."""
    with h5py.File(path, "r+") as file:
        values, attributes = file[name][:], dict(file[name].attrs)
        del file[name]
        file.create_dataset(name, data=values.astype(dtype), **storage).attrs.update(attributes)
        if f"{name}_index" in file:
            file[f"{name}_index"].attrs["target"] = file[name].ref


@contextmanager
def opened_series(path, data, **clock):
    nwb = tables.new_file()
    nwb.add_acquisition(TimeSeries(name="s", data=data, unit="V", **clock))
    with FastNWBHDF5IO(tables.save(nwb, path)) as io:
        yield io.read().acquisition["s"]


def nearest(stamps, times):
    """The index of the nearest timestamp."""
    stamps = np.asarray(stamps, float)
    return np.searchsorted((stamps[1:] + stamps[:-1]) / 2, times)


def counts_or_nan(trains, events, edges, observed=None):
    """The counts of each train, with NaN in unobserved bins. No two intervals may touch."""
    grid = np.where(np.isfinite(events), events, np.nan)[:, None] + edges
    lows, highs = grid[:, :-1], grid[:, 1:]
    counts = np.array([np.diff(np.sort(train).searchsorted(grid)) for train in trains], float)
    counts[:, np.isnan(lows) | np.isnan(highs)] = np.nan
    for own, pairs in zip(counts, observed or (), strict=False):
        starts, stops = np.sort(np.reshape(pairs, (-1, 2)), axis=0).T
        # A bin is in an interval if more start by its start than stop before its end.
        own[starts.searchsorted(lows, "right") <= stops.searchsorted(highs)] = np.nan
    return counts


def mean_of_observed(counts, labels):
    """The mean over all events if ``labels`` is True, and else over those with each label."""
    if labels is not True:
        groups = [counts[:, np.asarray(labels) == label] for label in np.unique(labels)]
        return np.stack([mean_of_observed(group, True) for group in groups], axis=1)
    seen = (~np.isnan(counts)).sum(axis=1)
    return np.where(seen, np.nansum(counts, axis=1) / np.maximum(seen, 1), np.nan)
