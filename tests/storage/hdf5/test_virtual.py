"""Virtual datasets, on which HDF5 crashes if it is given points in any order."""

import numpy as np
from pynwb import TimeSeries

from tests.support import tables
from tests.support.process import run_python


def test_unsorted_and_repeated_keys(path):
    nwb, values = tables.new_file(), np.arange(4000.0)
    nwb.add_acquisition(TimeSeries(name="a", data=values, unit="V", timestamps=values / 100))
    for unit in range(50):
        nwb.add_unit(spike_times=[float(unit)])
    tables.save(nwb, path)
    for name in ("acquisition/a/data", "acquisition/a/timestamps", "units/spike_times_index"):
        tables.make_virtual(path, name)
    run_python(
        """
        with fastnwb.FastNWBHDF5IO(path) as io, fastnwb.count_reads() as reads:
            nwb = io.read()
            series = nwb.acquisition["a"]
            for settings in ({}, {"max_gap_bytes": 0}):
                fastnwb.configure(**settings)
                for key in ([5, 5], [7, 2], [3999, 0, 5, 5, 2000, 2]):
                    assert series.data[key].tolist() == key
                assert fastnwb.read_windows(series, [3, 20], 0, 0).tolist() == [[300], [2000]]
                for rows in ([0, 1, 7], [9, 3, 40]):
                    assert np.ravel(nwb.units["spike_times"][rows]).tolist() == rows
        assert reads["/acquisition/a/data"].ways == {"hyperslabs", "spans"}
        """,
        path=path,
    )
