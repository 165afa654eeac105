"""Each way of reading: that it is chosen, right, counted, foretold, and bounded in memory."""

import os
import sys
import tracemalloc
from unittest import mock

import h5py
import numpy as np
import pytest

import fastnwb
from fastnwb._costs import Costs
from tests.support import hdf5
from tests.support.checks import assert_fresh, assert_same, numpy_answer
from tests.support.process import run_python

RNG = np.random.default_rng(0)
MATRIX = RNG.integers(0, 1000, (200_000, 8))
VECTOR = MATRIX.ravel()
DENSE = np.unique(RNG.integers(0, len(MATRIX) - 5, 3000)[:, None] + np.arange(5))
SPARSE = np.unique(np.arange(150)[:, None] * 1300 + RNG.integers(0, 9, (150, 1)) + np.arange(3))
SHUFFLED = RNG.choice(DENSE, 9000)
STORED = {
    "matrix": (MATRIX, {}),
    "vector": (VECTOR, {}),
    "row chunks": (MATRIX, {"chunks": (16_384, 8)}),
    "tiles": (MATRIX, {"chunks": (16_384, 4)}),
    "gzip": (MATRIX, {"chunks": (16_384, 4), "compression": 1}),
}
EXACT, HDF5 = {"max_gap_bytes": 0}, {"direct": False}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways")
    return {name: hdf5.write(folder / name, a, **options) for name, (a, options) in STORED.items()}


@pytest.mark.parametrize(
    ("name", "key", "settings", "way"),
    [
        ("matrix", DENSE, {}, "map"),
        ("matrix", SHUFFLED, {}, "map"),
        ("matrix", np.s_[:, [5, 1]], {}, "map"),
        ("matrix", np.ix_(DENSE, [0, 1, 6]), {}, "map"),
        ("row chunks", DENSE, {}, "map"),
        ("tiles", SHUFFLED, {}, "map"),
        ("matrix", SPARSE, {}, "pread"),
        ("matrix", np.s_[:], {}, "pread"),
        ("matrix", np.s_[7:10], {}, "pread"),
        ("matrix", [5, 90_000, 3], {}, "pread"),
        ("matrix", DENSE, EXACT, "pread"),
        ("matrix", (SHUFFLED, slice(2, 4)), EXACT, "pread"),
        ("row chunks", SPARSE[::-1], {}, "pread"),
        ("tiles", SPARSE, {}, "pread"),
        ("matrix", DENSE, HDF5, "spans"),
        ("tiles", SHUFFLED, HDF5, "spans"),
        ("gzip", DENSE, HDF5, "spans"),
        ("matrix", SPARSE, HDF5, "hyperslabs"),
        ("matrix", np.ix_(SHUFFLED, [6, 0, 1]), HDF5 | EXACT, "hyperslabs"),
        ("vector", np.s_[5:1_000_000], HDF5, "hyperslabs"),
        ("vector", RNG.integers(0, len(VECTOR), 300), HDF5, "points"),
        ("vector", SHUFFLED, HDF5 | EXACT, "points"),
        ("gzip", SHUFFLED, {}, "chunks"),
    ],
)
def test_each_way(files, name, key, settings, way):
    with hdf5.opened(files[name]) as dataset, fastnwb.configure(**settings):
        with fastnwb.count_reads() as while_explaining:
            plan = fastnwb.explain(dataset, key)
        got, count = hdf5.counted(dataset, key)
    assert_same(got, numpy_answer(STORED[name][0], key))
    assert_fresh(got)
    assert not while_explaining
    assert (plan.way, count.ways, count.calls) == (way, {way}, 1)
    assert (plan.reads, plan.bytes_to_read) == (count.reads, count.bytes)
    assert (plan.shape, plan.bytes_wanted) == (got.shape, got.nbytes)


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("name", ["matrix", "row chunks", "tiles"])
@pytest.mark.parametrize("key", [DENSE, [1, 3], np.s_[:900:2], np.s_[:50, 3], np.s_[9, [0, 2]]])
def test_no_gap_means_only_what_was_asked_for(files, name, key, direct):
    with hdf5.opened(files[name]) as dataset, fastnwb.configure(max_gap_bytes=0, direct=direct):
        got, count = hdf5.counted(dataset, key)
    assert_same(got, MATRIX[key])
    assert count.bytes == got.nbytes


def test_counts_are_those_of_the_system_calls(files):
    with hdf5.opened(files["matrix"]) as dataset, mock.patch("os.preadv", wraps=os.preadv) as spy:
        _, count = hdf5.counted(dataset, SPARSE)
    assert count.reads == spy.call_count == 150
    assert count.bytes == sum(len(call.args[1][0]) for call in spy.call_args_list)


def test_hyperslabs_go_in_groups_and_leak_no_identifier(files):
    runs = np.count_nonzero(np.diff(DENSE) > 1) + 1
    with hdf5.opened(files["matrix"]) as dataset, fastnwb.configure(**HDF5, **EXACT):
        dataset[DENSE]
        before = h5py.h5f.get_obj_count(h5py.h5f.OBJ_ALL, h5py.h5f.OBJ_ALL)
        _, count = hdf5.counted(dataset, DENSE)
        assert h5py.h5f.get_obj_count(h5py.h5f.OBJ_ALL, h5py.h5f.OBJ_ALL) <= before
        assert fastnwb.explain(dataset, DENSE).runs == runs
    assert count.reads == -(-runs // Costs().hyperslabs_per_read)


def test_direct_false_makes_only_hdf5_calls(files):
    forbidden = {"side_effect": AssertionError}
    for name in ("matrix", "row chunks", "gzip"):
        with (
            hdf5.opened(files[name]) as dataset,
            fastnwb.configure(direct=False),
            mock.patch("os.preadv", **forbidden),
            mock.patch("mmap.mmap", **forbidden),
            mock.patch("deflate.zlib_decompress", **forbidden),
        ):
            for key in (3, np.s_[5:9], DENSE, np.s_[:], np.s_[:9, 2]):
                assert_same(dataset[key], MATRIX[key])


def test_a_file_system_that_cannot_map(files):
    with mock.patch("mmap.mmap", side_effect=OSError(19, "No such device")):
        with hdf5.opened(files["matrix"]) as dataset:
            got, count = hdf5.counted(dataset, DENSE)
        assert_same(got, MATRIX[DENSE])
    assert count.ways == {"pread"}


def test_a_short_pread_is_continued(files):
    def stingy(descriptor, buffers, offset, preadv=os.preadv):
        return preadv(descriptor, [memoryview(buffers[0]).cast("B")[:100]], offset)

    with hdf5.opened(files["matrix"]) as dataset, mock.patch("os.preadv", stingy):
        assert_same(dataset[3:30], MATRIX[3:30])
        assert_same(dataset[SPARSE], MATRIX[SPARSE])


@pytest.mark.skipif(not hasattr(h5py.h5d.DatasetID, "chunk_iter"), reason="h5py cannot list chunks")
def test_a_map_of_many_chunks_is_made_only_when_it_pays(path):
    with hdf5.opened(hdf5.write(path, MATRIX, chunks=(64, 8))) as dataset:
        assert hdf5.counted(dataset, np.s_[5:9])[1].ways == {"hyperslabs"}
        assert hdf5.counted(dataset, np.s_[:])[1].ways == {"pread"}
        got, count = hdf5.counted(dataset, np.s_[60:70])
    assert_same(got, MATRIX[60:70])
    assert count.ways == {"pread"}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """128 MiB, most of it a hole in the file."""
    path = tmp_path_factory.mktemp("large") / "large.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (2**21, 8), "f8")[-1] = 1
    return path


LARGE_KEYS = [
    "np.arange(0, 2**21, 50) // 100 * 101 % 2**21",
    "np.sort(np.random.default_rng(0).integers(0, 2**21, 50_000))",
    "np.s_[:, 3]",
    "np.s_[::-1]",
    "np.s_[:, [7, 0, 3]]",
]


@pytest.mark.parametrize("settings", [{}, HDF5], ids=["direct", "hdf5"])
@pytest.mark.parametrize("key", LARGE_KEYS)
def test_allocations_beyond_the_result_are_bounded(large, key, settings):
    key = eval(key)
    with hdf5.opened(large) as dataset, fastnwb.configure(**settings):
        tracemalloc.start()
        result = dataset[key]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak - result.nbytes < 32 * 2**20


@pytest.mark.parametrize("paired", [False, True])
def test_repeated_picks_of_wide_rows_are_bounded(path, paired):
    data, picks = RNG.random((2, 100, 5000)), RNG.integers(0, 100, 1500)
    key = (picks % 2 if paired else 0, picks)
    with hdf5.opened(hdf5.write(path, data)) as dataset:
        tracemalloc.start()
        result = dataset[key]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert_same(result, data[key])
    assert peak - result.nbytes < 32 * 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc to reset the peak")
def test_mapped_pages_are_bounded_too(large):
    run_python(
        """
        def resident(field):
            return int(open("/proc/self/status").read().split(field)[1].split()[0]) * 1024

        with hdf5.opened(path) as dataset:
            for key in map(eval, eval(keys)):
                open("/proc/self/clear_refs", "w").write("5")
                before = resident("VmRSS:")
                result, count = hdf5.counted(dataset, key)
                assert resident("VmHWM:") - before - result.nbytes < 32 * 2**20, (key, count)
                del result
        """,
        path=large,
        keys=LARGE_KEYS,
    )


def test_the_plan_and_the_counts_are_readable(files):
    with hdf5.opened(files["matrix"]) as dataset:
        plan = repr(fastnwb.explain(dataset, SPARSE))
        assert fastnwb.explain(dataset, []).way == "nothing"
        with fastnwb.count_reads() as outer:
            dataset[0]
            with fastnwb.count_reads() as inner:
                dataset[1]
        dataset[2]
    assert " ".join(plan.split()) == (
        "/x -> (450, 8) way pread (byte ranges of the file) runs 150 reads 150 "
        "bytes wanted 28,800 bytes to read 28,800"
    )
    assert (inner["/x"].calls, outer["/x"].calls) == (1, 2)
    assert repr(outer).split()[5:] == ["/x", "2", "2", "128", "pread"]


def test_explain_takes_stock_datasets_and_refuses_arrays(files):
    with h5py.File(files["matrix"]) as file:
        dataset = file["x"]
        assert fastnwb.explain(dataset, DENSE).way == "map"
        assert type(dataset) is h5py.Dataset
    with pytest.raises(TypeError, match="not ndarray"):
        fastnwb.explain(MATRIX, 0)
