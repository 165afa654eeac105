"""Layouts whose bytes are not what they seem. Each must give stock's result."""

import ctypes
import tracemalloc
import zlib
from itertools import product

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

import fastnwb
from tests.support import hdf5, tuning
from tests.support.checks import assert_same

DATA = np.arange(4000, dtype="i4").reshape(500, 8)
KEYS = [np.s_[:], 7, np.s_[3:400:7], [1, 2, 250, 499], np.s_[:, 1], np.arange(0, 500, 3) // 2 * 2]
BY_OFFSET = {"pread"}


def ways_if_same(path, how="r", name="x"):
    """Check all keys against stock, and return the ways that ran."""
    with h5py.File(path) as file:
        want = file[name][...]
    ways = set()
    for is_small in (False, True):
        with tuning.small(is_small), hdf5.opened(path, how, name) as dataset:
            for key, read in product(KEYS, (hdf5.counted, hdf5.planned)):
                got, count = read(dataset, key)
                assert_same(got, want[key], f"[{key}]")
                ways |= count.ways
    assert ways
    return ways


def create(file, file_type, creation=None, data=DATA):
    dataset = h5d.create(file.id, b"x", file_type, h5s.create_simple(data.shape), creation)
    dataset.write(h5s.ALL, h5s.ALL, data)
    return h5py.Dataset(dataset)


def chunked(*filters):
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_chunk((64, 8))
    for name, *arguments in filters:
        getattr(creation, name)(*arguments)
    return creation


def test_the_plain_case_does_go_by_offset(path):
    assert ways_if_same(hdf5.write(path, DATA)) >= BY_OFFSET


@pytest.mark.parametrize("how", ["core", "r+", "swmr", "fileobj"])
def test_other_drivers_and_modes_go_through_hdf5(path, how):
    hdf5.write(path, DATA, {"libver": "latest"})
    assert not ways_if_same(path, how) & BY_OFFSET


def test_a_reader_beside_a_writer_in_one_process_goes_through_hdf5(path):
    with h5py.File(hdf5.write(path, DATA), "r+") as writer, hdf5.opened(path) as dataset:
        writer["x"][3] = -1
        assert (dataset[3] == -1).all()


def test_an_external_link_is_read_from_its_own_file(path):
    hdf5.write(path.with_name("other.h5"), DATA)
    with h5py.File(path, "w") as file:
        file["pad"] = -DATA
        file["x"] = h5py.ExternalLink("other.h5", "/x")
    assert ways_if_same(path) >= BY_OFFSET


def test_a_reused_descriptor_number_is_not_read(path):
    with hdf5.opened(hdf5.write(path, DATA)) as dataset:
        number = dataset.file.id.get_vfd_handle()
    with open(hdf5.write(path.with_name("other.h5"), -DATA), "rb") as other:
        assert other.fileno() == number
        for key in KEYS:
            with pytest.raises(ValueError, match="the file is closed"):
                dataset[key]


@pytest.mark.parametrize("options", [{}, {"chunks": (64, 8)}, {"chunks": True, "compression": 1}])
def test_a_user_block(path, options):
    ways = ways_if_same(hdf5.write(path, DATA, {"userblock_size": 1024}, **options))
    assert bool(ways & BY_OFFSET) == (not options)


@pytest.mark.parametrize("user_block", [0, 1024])
def test_an_unwritten_dataset(path, user_block):
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file["pad"] = DATA
        file.create_dataset("x", DATA.shape, "i4", fillvalue=7)
    assert not ways_if_same(path) & BY_OFFSET


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_one_unlimited_axis_that_is_not_the_first(path, compression):
    options = {"chunks": (250, 4), "maxshape": (500, None), "compression": compression}
    assert not ways_if_same(hdf5.write(path, DATA, {"libver": "latest"}, **options)) & BY_OFFSET


def test_h5py_without_chunk_iter(path):
    with hdf5.without_chunk_iter():
        assert ways_if_same(hdf5.write(path, DATA, chunks=(64, 8))) & BY_OFFSET
        assert ways_if_same(hdf5.write(path, DATA, chunks=(64, 8), compression=1)) == {"chunks"}


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("written", [slice(0), slice(130, 200)])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("fill", [{"fillvalue": 7}, {"fill_time": "never"}])
@pytest.mark.slow
def test_missing_chunks(path, fill, compression, written, libver):
    creation = chunked(*[("set_deflate", 1)] * bool(compression))
    if "fill_time" in fill:
        creation.set_fill_time(h5d.FILL_TIME_NEVER)
    else:
        creation.set_fill_value(np.array(7, "i4"))
    with h5py.File(path, "w", libver=libver) as file:
        h5d.create(file.id, b"x", h5t.STD_I32LE, h5s.create_simple(DATA.shape), creation)
        file["x"][written] = DATA[written]
    assert not ways_if_same(path) & BY_OFFSET


def test_chunks_beyond_a_shrunken_extent(path):
    with h5py.File(hdf5.write(path, np.tile(DATA, (2, 2)), chunks=(64, 12)), "r+") as file:
        file["x"].resize(DATA.shape)
    assert ways_if_same(path)


def test_edge_chunks_stored_raw(path):
    if not hdf5.LIBRARIES:
        pytest.skip("h5py has no call for this option, and its HDF5 library was not found")
    creation = chunked(("set_shuffle",), ("set_deflate", 1))
    library = ctypes.CDLL(str(hdf5.LIBRARIES[0]))
    assert library.H5Pset_chunk_opts(ctypes.c_int64(creation.id), 2) == 0
    with h5py.File(path, "w", libver="latest") as file:
        create(file, h5t.STD_I32LE, creation)
    with h5py.File(path) as file:
        assert len(file["x"].id.read_direct_chunk((448, 0))[1]) == 64 * 8 * 4
    assert ways_if_same(path) == {"chunks"}


@pytest.mark.parametrize(
    "filters",
    [
        [("set_scaleoffset", h5py.h5z.SO_INT, 0), ("set_deflate", 1)],
        [("set_deflate", 1), ("set_shuffle",)],
        [("set_fletcher32",), ("set_deflate", 1)],
        [("set_deflate", 1), ("set_deflate", 1)],
    ],
    ids=["scale-offset", "shuffle last", "checksum first", "gzip twice"],
)
def test_gzip_in_other_pipelines(path, filters):
    with h5py.File(path, "w") as file:
        assert create(file, h5t.STD_I32LE, chunked(*filters)).compression == "gzip"
    assert ways_if_same(path)


def test_a_filter_mask_skips_filters_for_one_chunk(path):
    hdf5.write(path, DATA, chunks=(64, 8), compression=1, shuffle=True)
    with h5py.File(path, "r+") as file:
        shuffled = DATA[128:192].view("u1").reshape(-1, 4).T.tobytes()
        file["x"].id.write_direct_chunk((0, 0), DATA[:64].tobytes(), 0b11)
        file["x"].id.write_direct_chunk((64, 0), zlib.compress(DATA[64:128].tobytes()), 0b01)
        file["x"].id.write_direct_chunk((128, 0), shuffled, 0b10)
    assert ways_if_same(path) == {"chunks"}
    with hdf5.opened(path) as dataset:
        assert_same(dataset[:], DATA)


@pytest.mark.parametrize("filters", [None, [], [("set_deflate", 1)]])
@pytest.mark.parametrize("kind", ["12 bits", "custom float", "space padded"])
@pytest.mark.slow
def test_types_whose_bytes_are_not_their_values(path, kind, filters):
    if kind == "12 bits":
        file_type, data = h5t.STD_I16LE.copy(), (DATA - 2000).astype("i2")
        file_type.set_precision(12)
        file_type.set_offset(2)
    elif kind == "custom float":
        file_type, data = h5t.IEEE_F32LE.copy(), DATA.astype("f4")
        file_type.set_ebias(100)
    else:
        file_type, data = h5t.C_S1.copy(), DATA.astype("S6")
        file_type.set_size(6)
        file_type.set_strpad(h5t.STR_SPACEPAD)
    with h5py.File(path, "w") as file:
        create(file, file_type, None if filters is None else chunked(*filters), data)
    assert not ways_if_same(path) & {*BY_OFFSET, "chunks"}


@pytest.mark.parametrize("storage", ["compact", "virtual", "external"])
def test_storage_that_is_elsewhere(path, storage):
    other = path.with_name("other")
    with h5py.File(path, "w") as file:
        if storage == "compact":
            creation = h5p.create(h5p.DATASET_CREATE)
            creation.set_layout(h5d.COMPACT)
            create(file, h5t.STD_I32LE, creation)
        elif storage == "virtual":
            layout = h5py.VirtualLayout(DATA.shape, "i4")
            layout[:400] = h5py.VirtualSource(str(hdf5.write(other, DATA[:400])), "x", (400, 8))
            file.create_virtual_dataset("x", layout, fillvalue=-1)
        else:
            file.create_dataset("x", data=DATA, external=[(str(other), 0, DATA.nbytes)])
    assert not ways_if_same(path) & BY_OFFSET


def test_unaligned_data_is_not_copied_whole(path):
    data = np.arange(2**20, dtype="f8")
    with h5py.File(path, "w") as file:
        file["pad"] = np.zeros(5001, "u1")
        assert file.create_dataset("x", data=data).id.get_offset() % 8
    key = np.arange(0, 2**20, 100) // 3 * 3
    with hdf5.opened(path) as dataset, fastnwb.configure(threads=1):
        for read in (hdf5.counted, hdf5.planned):
            tracemalloc.start()
            got, count = read(dataset, key)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert_same(got, data[key])
            assert count.ways == {"pread"}
            assert peak < data.nbytes / 4


@pytest.mark.parametrize("chunks", [None, (9, 3)])
def test_a_strided_block_with_a_stray_index(path, chunks):
    with hdf5.opened(hdf5.write(path, DATA, chunks=chunks)) as dataset:
        for stray, step in product(range(1, 30), (2, 3, 4)):
            rows = np.union1d(np.arange(0, 30, step), [stray])
            with fastnwb.configure(direct=False, max_gap_bytes=0):
                assert_same(hdf5.planned(dataset, (rows, np.s_[1::4]))[0], DATA[rows, 1::4])


def test_reading_leaves_the_file_as_it_was(path):
    before = hdf5.write(path, DATA, chunks=(64, 8)).read_bytes()
    with fastnwb.configure(threads=2):
        ways_if_same(path)
    assert path.read_bytes() == before
