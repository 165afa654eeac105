"""A metadata cache image supersedes the object headers in the file."""

import ctypes

import h5py
import pytest
from pynwb import NWBHDF5IO

from fastnwb import FastNWBHDF5IO
from tests.opening.conftest import write_session
from tests.support import opening
from tests.support.hdf5 import LIBRARIES


def conversion(kind, path):
    try:
        with kind(path) as io:
            return io.read().acquisition["s1"].conversion
    except (KeyError, OSError, RuntimeError):  # HDF5 2.0 cannot load its own images
        return None


@pytest.mark.skipif(not LIBRARIES, reason="h5py cannot ask for an image, so its HDF5 is called")
def test_such_a_file_is_left_to_hdf5(path):
    write_session(path, libver="v108")
    assert opening.may_parse_headers(path)
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_V18, h5py.h5f.LIBVER_LATEST)
    wanted = (ctypes.c_int * 3)(1, 1, -1)  # the version, whether to make one, and no ageing
    ctypes.CDLL(str(LIBRARIES[0])).H5Pset_mdc_image_config(ctypes.c_int64(access.id), wanted)
    with h5py.File(h5py.h5f.open(bytes(path), h5py.h5f.ACC_RDWR, fapl=access)) as file:
        file["acquisition/s1/data"].attrs.modify("conversion", 0.25)
    assert not opening.may_parse_headers(path)
    assert conversion(FastNWBHDF5IO, path) == conversion(NWBHDF5IO, path)
