from unittest import mock

import h5py
import numpy as np
import pytest
from hdmf.backends.hdf5 import HDF5IO
from pynwb import NWBHDF5IO, TimeSeries
from pynwb.ecephys import LFP, ElectricalSeries
from pynwb.file import Subject

from tests.support import opening, tables


def write_session(path, **file_options):
    """Series that share timestamps, a module, tables with references, and a subject."""
    nwb = tables.new_file()
    nwb.subject, nwb.lab, nwb.keywords = Subject(subject_id="m1"), "é", ["a", "b"]
    device = nwb.create_device(name="probe")
    shank = nwb.create_electrode_group(name="shank", description="", location="CA1", device=device)
    for _ in range(3):
        nwb.add_electrode(group=shank, location="CA1")
    clock = TimeSeries(name="z_clock", data=[1, 2, 3], unit="V", timestamps=[0.0, 1.0, 2.0])
    nwb.add_acquisition(clock)
    nwb.add_acquisition(TimeSeries(name="follower", data=[4, 5, 6], unit="V", timestamps=clock))
    for i in range(10):
        nwb.add_acquisition(TimeSeries(name=f"s{9 - i}", data=[i], unit="V", rate=i + 1.0))
    lfp = nwb.create_processing_module("ecephys", "").add(LFP())
    for name in ("low", "high"):
        sites = nwb.create_electrode_table_region([0, 2], "")
        lfp.add_electrical_series(
            ElectricalSeries(name=name, data=np.ones((4, 2)), electrodes=sites, rate=1.0)
        )
    nwb.add_trial(0.0, 1.0)
    nwb.add_epoch(0.0, 1.0, tags=["a"], timeseries=[nwb.acquisition["s3"]])
    nwb.add_unit(spike_times=[0.5, 0.7], electrodes=[1])
    with NWBHDF5IO(file=h5py.File(path, "w", **file_options), mode="w") as io:
        io.write(nwb)
    return path


@pytest.fixture(scope="session")
def session(tmp_path_factory):
    return write_session(tmp_path_factory.mktemp("session") / "session.nwb")


@pytest.fixture
def stock_reader():
    """Counts the objects that hdmf's own reader is given."""
    read_attributes = HDF5IO._HDF5IO__read_attrs
    with mock.patch.object(HDF5IO, "_HDF5IO__read_attrs", autospec=True) as spy:
        spy.side_effect = read_attributes
        yield spy


@pytest.fixture(params=[True, False], ids=["fast builders", "stock builders"])
def either_reader(request):
    with opening.fast_builders(request.param):
        yield
