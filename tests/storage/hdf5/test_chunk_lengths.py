"""A gzip chunk that inflates to another length is an error, whoever decodes it."""

import zlib

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

import fastnwb
from tests.support import hdf5
from tests.support.checks import assert_same

NUMBERS = np.arange(3000)
TEXT = NUMBERS.astype(str).astype(object)
RECORD = np.dtype([("n", "i2"), ("text", h5py.string_dtype()), ("more", h5py.vlen_dtype("f4"))])
RECORDS = np.array([(n, str(n), np.ones(1, "f4")) for n in NUMBERS], RECORD)
# The values, the length of a chunk, and other options.
STORED = {
    "tiny chunks": (NUMBERS, 10, {}),
    "large chunks": (NUMBERS, 1000, {}),
    "shuffled": (NUMBERS, 10, {"shuffle": True}),
    "text": (TEXT, 1000, {"dtype": h5py.string_dtype()}),
    "records": (RECORDS, 1000, {}),
}
READS = {
    "one": lambda data: data[1009],
    "slice": lambda data: data[990:1020],
    "all": lambda data: data[:],
    "list": lambda data: data[[2999, 1009, 0]],
    "blocks": lambda data: data[h5py.MultiBlockSlice(1000, 4, 3, 2)],
    "direct": lambda data: data.read_direct(np.empty(5, data.dtype), np.s_[1005:1010]),
}


def write_damaged(path, name, change):
    values, length, options = STORED[name]
    hdf5.write(path, values, chunks=(length,), compression="gzip", **options)
    with h5py.File(path, "r+") as file:
        sound = zlib.decompress(file["x"].id.read_direct_chunk((1000,))[1])
        damaged = sound[:change] if change < 0 else sound + bytes(change)
        file["x"].id.write_direct_chunk((1000,), zlib.compress(damaged))
    return values


@pytest.mark.parametrize("how", ["r", "r+", "fileobj", "url"])
@pytest.mark.parametrize("change", [-16, 16])
@pytest.mark.parametrize("name", STORED)
def test_every_read_of_the_chunk_fails_and_no_other(path, name, change, how):
    write_damaged(path, name, change)
    with hdf5.opened(path, how) as data:
        for direct in (True, False):
            with fastnwb.configure(direct=direct):
                for read in READS.values():
                    with pytest.raises(OSError, match=r"chunk at \(1000,\) of /x"):
                        read(data)
        got = data[[2999, 0]], data[2000:]
    with h5py.File(path) as file:
        assert repr(got) == repr((file["x"][[0, 2999]][::-1], file["x"][2000:]))


def test_values_that_hdf5_converts(path):
    write_damaged(path, "large chunks", -8)
    with hdf5.opened(path) as data:
        for read in (lambda: data.astype("f4")[1999], lambda: np.asarray(data, "c16")):
            with pytest.raises(OSError, match=r"chunk at \(1000,\)"):
                read()
        assert_same(data.astype("f4")[:1000], NUMBERS[:1000].astype("f4"))


@pytest.mark.parametrize(
    "order", ["fletcher32 shuffle deflate", "deflate shuffle", "deflate fletcher32 shuffle"]
)
def test_filters_in_other_orders(path, order):
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_chunk((7,))
    for name in order.split():
        getattr(creation, f"set_{name}")()
    with h5py.File(path, "w") as file:
        created = h5d.create(file.id, b"x", h5t.STD_I64LE, h5s.create_simple((3000,)), creation)
        h5py.Dataset(created)[:] = NUMBERS
    with hdf5.opened(path, "r+") as data:
        assert_same(data[:], NUMBERS)
        data.id.write_direct_chunk((7,), zlib.compress(bytes(8)))
    with hdf5.opened(path) as data, pytest.raises(OSError, match=r"chunk at \(7,\)"):
        data[9]


@pytest.mark.parametrize("dtype", [h5py.ref_dtype, h5py.regionref_dtype])
def test_sound_references_and_unwritten_chunks_are_read(path, dtype):
    with h5py.File(path, "w") as file:
        target = file.create_dataset("target", data=NUMBERS)
        reference = target.ref if dtype is h5py.ref_dtype else target.regionref[:3]
        file.create_dataset("x", (40,), dtype, chunks=(8,), compression="gzip")[:9] = reference
    with h5py.File(path) as file:
        assert [bool(item) for item in hdf5.fast(file["x"])[:]] == [True] * 9 + [False] * 31


def test_each_chunk_is_checked_once(path):
    with hdf5.opened(hdf5.write(path, NUMBERS, chunks=(10,), compression=1)) as data:
        with hdf5.inflations() as inflated:
            assert [data[row] for row in (5, 25, 2999)] == [5, 25, 2999]
            assert len(inflated) == 3
            assert_same(data[:], NUMBERS)
            assert_same(data[:], NUMBERS)
    assert len(inflated) == 300


def test_a_large_read_of_a_writable_file_inflates_once_and_sees_writes(path):
    values = np.zeros((40, 2**17))
    with hdf5.opened(hdf5.write(path, values, chunks=(1, 2**17), compression=1), "r+") as data:
        data[3, 5] = values[3, 5] = 7
        with hdf5.inflations() as inflated:
            got, count = hdf5.counted(data, np.s_[:])
        assert_same(got, values)
        assert (count.ways, len(inflated)) == ({"chunks"}, 40)
        data[3, 5] = 8
        assert data[:][3, 5] == 8
