"""`save_part` with the filters of hdf5plugin, some of which rewrite their parameters."""

import h5py
import hdf5plugin
import numpy as np
import pytest
from pynwb import H5DataIO, TimeSeries

import fastnwb
from tests.support import tables


@pytest.mark.parametrize("between", [None, (100, 250), (3, 50)])
@pytest.mark.parametrize("name", ["Bitshuffle", "Blosc", "Zstd", "LZ4", "Zfp", "SZ3"])
def test_the_values_stay(tmp_path, path, name, between):
    options = {"SZ3": {"absolute": 0.1}, "Zfp": {"accuracy": 0.1}}.get(name, {})
    plugin, values = getattr(hdf5plugin, name)(**options), np.sin(np.arange(3000.0)).reshape(-1, 10)
    data = H5DataIO(values, chunks=(100, 10), allow_plugin_filters=True, **plugin)
    nwb = tables.new_file()
    nwb.add_acquisition(TimeSeries(name="s", data=data, unit="V", rate=1.0))
    source = tables.save(nwb, tmp_path / "source.nwb")
    fastnwb.save_part(source, path, between=between)
    rows = slice(None) if between is None else slice(between[0], between[1] + 1)
    with h5py.File(source) as old, h5py.File(path) as new:
        was, now = (file["acquisition/s/data"] for file in (old, new))
        np.testing.assert_array_equal(now[:], was[rows])
        assert options or now._filters.keys() == was._filters.keys()
