"""zstd and Blosc are decoded through numcodecs, with the checks that gzip has."""

import h5py
import hdf5plugin
import numpy as np
import pytest

from tests.support import hdf5
from tests.support.checks import assert_same

SIGNAL = np.random.default_rng(0).integers(-30, 30, (9000, 16), "i2")
CODECS = {
    "zstd": hdf5plugin.Zstd(),
    "zstd, shuffled and summed": {**hdf5plugin.Zstd(), "shuffle": True, "fletcher32": True},
    "Blosc": hdf5plugin.Blosc(),
    "Blosc with zstd and bits": hdf5plugin.Blosc("zstd", 3, hdf5plugin.Blosc.BITSHUFFLE),
}


@pytest.mark.parametrize("how", ["r", "url"])
@pytest.mark.parametrize("chunks", [(4000, 16), (1000, 4), (40, 3)])
@pytest.mark.parametrize("codec", CODECS)
def test_values(path, codec, chunks, how):
    with hdf5.opened(hdf5.write(path, SIGNAL, chunks=chunks, **CODECS[codec]), how) as data:
        for key in (np.s_[:], 8999, np.s_[[7000, 3], 2:9]):
            got, count = hdf5.counted(data, key)
            assert_same(got, SIGNAL[key])
            assert count.ways == {"chunks"} or chunks == (40, 3)


def test_a_compressor_that_numcodecs_lacks_is_left_to_hdf5(path):
    hdf5.write(path, SIGNAL, chunks=(4000, 16), **hdf5plugin.Blosc("snappy"))
    with hdf5.opened(path) as data:
        assert_same(data[:], SIGNAL)


@pytest.mark.parametrize("how", ["r", "r+"])
@pytest.mark.parametrize("damage", ["short", "long", "cut"])
@pytest.mark.parametrize("codec", ["zstd", "Blosc"])
def test_a_damaged_chunk_is_named(path, codec, damage, how):
    rows = {"short": 3999, "long": 4001, "cut": 4000}[damage]
    with h5py.File(hdf5.write(path, SIGNAL, chunks=(4000, 16), **CODECS[codec]), "r+") as file:
        other = file.create_dataset("y", data=SIGNAL, chunks=(rows, 16), **CODECS[codec])
        stored = other.id.read_direct_chunk((0, 0))[1]
        file["x"].id.write_direct_chunk((4000, 0), stored[:-99] if damage == "cut" else stored)
    with hdf5.opened(path, how) as data:
        assert_same(data[:4000], SIGNAL[:4000])
        with pytest.raises(OSError, match=r"chunk at \(4000, 0\) of /x"):
            data[7999]
