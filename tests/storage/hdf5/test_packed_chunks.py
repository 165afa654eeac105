"""A gzip chunk is checked for its length also if the scale-offset filter has packed its values."""

import zlib

import h5py
import numpy as np
import pytest

from tests.support import hdf5
from tests.support.checks import assert_same


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("dtype", "scaleoffset"), [("i2", 0), ("i2", 5), ("i2", 16), (">i8", 0), ("u1", 0), ("f4", 2)]
)
def test_sound_chunks_are_read_and_a_short_one_is_refused(path, dtype, scaleoffset, shuffle):
    rng = np.random.default_rng(0)
    # Chunks that need no bits, a few, and all.
    values = np.r_[np.ones(99), rng.integers(0, 30, 99), rng.integers(-(2**63), 2**63 - 1, 130)]
    values = values.astype("i8").astype(dtype)
    options = {"scaleoffset": scaleoffset, "shuffle": shuffle, "compression": "gzip"}
    hdf5.write(path, values, chunks=(99,), **options)
    with h5py.File(path) as file, hdf5.opened(path) as data:
        assert_same(data[:], file["x"][:])
    with h5py.File(path, "r+") as file:
        packed = zlib.decompress(file["x"].id.read_direct_chunk((99,))[1])
        file["x"].id.write_direct_chunk((99,), zlib.compress(packed[:40]))
    with hdf5.opened(path) as data, pytest.raises(OSError, match=r"chunk at \(99,\) .* 40 bytes"):
        data[150]
