"""A scalar whose value is in another file is checked as an array is."""

from datetime import datetime, timezone

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO, NWBFile, TimeSeries

from fastnwb import FastNWBHDF5IO, read_contents

PATH = "acquisition/lfp/starting_time"


def write(path, creation):
    nwb = NWBFile("a session", "id", datetime(2020, 1, 1, tzinfo=timezone.utc))
    nwb.add_acquisition(TimeSeries(name="lfp", data=[1.0, 2.0], rate=1.0, unit="V"))
    with NWBHDF5IO(path, "w") as io:
        io.write(nwb)
    with h5py.File(path, "r+") as file:
        attributes, scalar = dict(file.pop(PATH).attrs), h5py.h5s.create(h5py.h5s.SCALAR)
        h5py.h5d.create(file.id, PATH.encode(), h5py.h5t.IEEE_F64LE, scalar, creation)
        file[PATH].attrs.update(attributes)
    return path


def test_a_virtual_scalar_may_equal_its_fill_value(tmp_path):
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file["start"] = 0.0
    creation, scalar = h5py.h5p.create(h5py.h5p.DATASET_CREATE), h5py.h5s.create(h5py.h5s.SCALAR)
    creation.set_virtual(scalar, b"raw.h5", b"start", scalar)
    path = write(tmp_path / "a.nwb", creation)
    with FastNWBHDF5IO(path) as io:
        assert io.read().acquisition["lfp"].starting_time == 0
    assert read_contents(path)["starting_time"].tolist() == [0]


def test_external_storage_of_a_scalar_through_a_file_object(tmp_path):
    raw = tmp_path / "raw.bin"
    np.array([5.0], "<f8").tofile(raw)
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_external(bytes(raw), 0, 8)
    path = write(tmp_path / "a.nwb", creation)
    with path.open("rb") as stream, FastNWBHDF5IO(file=h5py.File(stream), mode="r") as io:
        assert io.read().acquisition["lfp"].starting_time == 5
    raw.write_bytes(b"")
    with path.open("rb") as stream, FastNWBHDF5IO(file=h5py.File(stream), mode="r") as io:
        with pytest.warns(UserWarning, match=r"raw\.bin.*too short"):
            assert not io.read().acquisition
