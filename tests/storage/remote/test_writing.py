"""A new file never links to a URL."""

import h5py
import pytest
from pynwb import NWBHDF5IO, H5DataIO, TimeSeries

from fastnwb import FastNWBHDF5IO
from tests.opening.conftest import write_session
from tests.support import tables
from tests.support.checks import assert_same


@pytest.fixture
def source(tmp_path, serve):
    with FastNWBHDF5IO(serve(write_session(tmp_path / "source.nwb")).url) as io:
        yield io


@pytest.mark.parametrize("link_data", [None, True, False])
def test_datasets_are_copied(source, path, link_data):
    def given(data):
        return data if link_data is None else H5DataIO(data, link_data=link_data)

    clock, nwb = source.read().acquisition["z_clock"], tables.new_file()
    values = {"data": given(clock.data), "timestamps": given(clock.timestamps)}
    nwb.add_acquisition(TimeSeries(name="s", unit="V", **values))
    with NWBHDF5IO(path, "w") as io:
        io.write(nwb)
    with h5py.File(path) as file:
        assert file["acquisition/s/data"][:].tolist() == [1, 2, 3]
        assert file["acquisition/s/timestamps"][:].tolist() == [0, 1, 2]


@pytest.mark.parametrize("link_data", [True, False])
@pytest.mark.slow
def test_an_export_is_whole(source, path, link_data):
    if not link_data and h5py.version.version_tuple < (3, 9):
        pytest.skip("on the oldest versions stock cannot export this file so either")
    with NWBHDF5IO(path, "w") as io:
        io.export(source, write_args={"link_data": link_data})
    with NWBHDF5IO(path) as io:
        nwb = io.read()
        assert nwb.acquisition["follower"].timestamps[:].tolist() == [0, 1, 2]
        assert_same(nwb.electrodes.location[:], source.read().electrodes.location[:])


def test_a_link_to_a_container_is_refused(source, path):
    nwb = tables.new_file()
    nwb.add_acquisition(source.read().acquisition["s1"])
    with NWBHDF5IO(path, "w", manager=source.manager) as io:
        with pytest.raises(ValueError, match="link to a URL"):
            io.write(nwb)
