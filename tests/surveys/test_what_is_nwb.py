"""All calls agree on what an NWB file is, in HDF5 and in stores, by path and by URL."""

import h5py
import numpy as np
import pytest

import fastnwb
from fastnwb import FastNWBHDF5IO
from tests.support import tables

VERSIONS = {"2.7.0": True, "2.0b": True, "10.0.0": True, "1.0.6": False}


def session():
    nwb = tables.new_file()
    nwb.add_trial(0.0, 1.0)
    return nwb


def check_surveys(location, is_nwb):
    if is_nwb:
        assert len(fastnwb.read_table(location, "trials")) == 1
        assert len(fastnwb.read_sessions(location)) == 1
    else:
        for survey in (fastnwb.read_sessions, lambda file: fastnwb.read_table(file, "trials")):
            with pytest.raises(OSError, match="no NWB file of version 2"):
                survey(location)
    assert len(fastnwb.read_contents(location)) == 1  # since its root has a type


@pytest.mark.parametrize("form", [str, np.bytes_])
@pytest.mark.parametrize("version", VERSIONS)
def test_hdf5(path, serve, version, form):
    with h5py.File(tables.save(session(), path), "r+") as file:
        file.attrs["nwb_version"] = form(version)
    for location in (str(path), serve(path).url):
        assert FastNWBHDF5IO.can_read(location) == VERSIONS[version]
        check_surveys(location, VERSIONS[version])


@pytest.mark.parametrize("version", ["2.7.0", "1.0.6"])
def test_a_store(tmp_path, version):
    zarr = pytest.importorskip("zarr")
    pytest.importorskip("hdmf_zarr")
    from tests.support import stores

    store = str(stores.save(session(), tmp_path / "session.nwb.zarr"))
    zarr.open_group(store, mode="r+").attrs["nwb_version"] = version
    zarr.consolidate_metadata(store)
    check_surveys(store, VERSIONS[version])
