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
