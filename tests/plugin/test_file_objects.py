"""A new file never links to a Python file object, which HDF5 could not open again."""

from io import BytesIO

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO, H5DataIO, TimeSeries

from fastnwb import FastNWBHDF5IO
from tests.opening.conftest import write_session
from tests.support import tables


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return write_session(tmp_path_factory.mktemp("session") / "session.nwb")


def opened(kind, session, name=None, mode="r"):
    class Named(BytesIO):
        def __repr__(self):
            return name or f"<file of {kind.__name__} at https://host/a.nwb?token=hunter2>"

    return kind(file=h5py.File(Named(session.read_bytes()), mode), mode=mode)


def write_series(data, path):
    nwb = tables.new_file()
    nwb.add_acquisition(TimeSeries(name="s", data=data, unit="V", rate=1.0))
    with NWBHDF5IO(path, "w") as io:
        io.write(nwb)
    with h5py.File(path) as file:
        return type(file["acquisition/s"].get("data", getlink=True))


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: H5DataIO(data, link_data=True)])
def test_datasets_are_copied(session, path, wrap):
    with opened(FastNWBHDF5IO, session) as io:
        assert write_series(wrap(io.read().acquisition["z_clock"].data), path) is h5py.HardLink
    with NWBHDF5IO(path) as io:
        assert io.read().acquisition["s"].data[:].tolist() == [1, 2, 3]


def test_a_file_that_only_stock_read_stays_as_in_stock(session, path, monkeypatch):
    monkeypatch.chdir(path.parent)  # on Windows, hdmf links only within one drive
    with opened(FastNWBHDF5IO, session, "<x>") as fast, opened(NWBHDF5IO, session, "<x>") as io:
        fast.read()
        assert write_series(io.read().acquisition["z_clock"].data, path) is h5py.ExternalLink


def test_a_file_object_that_is_named_by_its_path_is_linked(session, path):
    with opened(FastNWBHDF5IO, session, str(session)) as io:
        assert write_series(io.read().acquisition["z_clock"].data, path) is h5py.ExternalLink
    with NWBHDF5IO(path) as io:
        assert io.read().acquisition["s"].data[:].tolist() == [1, 2, 3]


def test_links_within_a_file_object_stay_links(session):
    with opened(FastNWBHDF5IO, session, mode="r+") as io:
        nwb = io.read()
        clock = nwb.acquisition["z_clock"]
        nwb.add_acquisition(TimeSeries(name="s", data=clock.data, unit="V", timestamps=clock))
        nwb.create_processing_module("new", "").add(clock)
        io.write(nwb)
        file = clock.data.file
        for name in ("acquisition/s/data", "acquisition/s/timestamps", "processing/new/z_clock"):
            assert isinstance(file.get(name, getlink=True), h5py.SoftLink)


def test_an_export_is_whole(session, path):
    with opened(FastNWBHDF5IO, session) as source, NWBHDF5IO(path, "w") as io:
        io.export(source)
    with NWBHDF5IO(path) as io:
        assert np.array_equal(io.read().acquisition["follower"].timestamps, [0, 1, 2])


def test_a_link_to_a_container_is_refused(session, path):
    with opened(FastNWBHDF5IO, session) as source:
        nwb = tables.new_file()
        nwb.add_acquisition(source.read().acquisition["s1"])
        with NWBHDF5IO(path, "w", manager=source.manager) as io:
            with pytest.raises(ValueError, match="or a file object") as caught:
                io.write(nwb)
    assert "hunter2" not in str(caught.value)
