"""Each way of reading: that it is chosen, right, counted, foretold, and bounded in memory."""

import os
import shutil
from unittest import mock

import h5py
import numpy as np
import pandas as pd
import pytest

import fastnwb
from tests.support import hdf5, planning, seeking, tuning
from tests.support.checks import assert_fresh, assert_same, numpy_answer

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
needs_preadv = pytest.mark.skipif(not hasattr(os, "preadv"), reason="needs os.preadv")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways")
    return {name: hdf5.write(folder / name, a, **options) for name, (a, options) in STORED.items()}


@pytest.mark.parametrize(
    ("name", "key", "settings", "way"),
    [
        ("matrix", DENSE, {}, "pread"),
        ("matrix", SHUFFLED, {}, "pread"),
        ("matrix", np.s_[:, [5, 1]], {}, "pread"),
        ("matrix", np.ix_(DENSE, [0, 1, 6]), {}, "pread"),
        ("row chunks", DENSE, {}, "pread"),
        ("tiles", SHUFFLED, {}, "pread"),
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


SPELLINGS = [
    [5, (5,), np.s_[5, :], np.s_[5, ...], np.s_[..., 5, :], np.int8(5), np.array(5), 5 - 200_000],
    [np.s_[5:9], (np.s_[5:9],), np.s_[5:9, ...], np.s_[5:9:1, 0:8], range(5, 9), np.s_[5:9, :99]],
    [np.s_[5:9, 2], np.s_[range(5, 9), np.uint64(2)], np.s_[5:9, ..., -6]],
    [np.s_[:], (), Ellipsis, np.s_[:, :], range(200_000)],
    [np.s_[:, 3], np.s_[..., 3], np.s_[range(200_000), 3]],
    [np.s_[::100], np.s_[::100, ...], range(0, 200_000, 100)],
    [
        [3, 7, 199_999], [3, 7, -1], np.array([3, 7, 199_999], "u4"), pd.Series([3, 7, 199_999]),
        np.isin(np.arange(200_000), [3, 7, 199_999]), np.s_[(3, 7, -1), ...],
    ],
]  # fmt: skip


@pytest.mark.parametrize("how", ["r", "r+", "fileobj"])
@pytest.mark.parametrize("name", ["matrix", "row chunks", "tiles", "gzip"])
@pytest.mark.slow
def test_how_a_key_is_spelled_does_not_change_its_cost(files, name, how, tmp_path):
    file = shutil.copy(files[name], tmp_path) if how == "r+" else files[name]
    for keys in SPELLINGS:
        costs = set()
        for key in keys:
            with (
                hdf5.opened(file, how) as dataset,
                planning.plans_made() as planner,
            ):
                got, count = hdf5.counted(dataset, key)
            assert_same(got, MATRIX[keys[0]], repr(key))
            costs.add((count, planner.call_count))
        assert len(costs) == 1, keys
        assert got.size > 100 or not planner.called


def test_explain_changes_nothing_that_a_read_depends_on(path):
    hdf5.write(path, MATRIX, chunks=(1024, 8))
    with hdf5.opened(path) as dataset:
        assert fastnwb.explain(dataset, np.s_[:]).way == "pread"
        for row in range(0, 200_000, 500):
            assert fastnwb.explain(dataset, row).way == "hyperslabs"
        ways = [hdf5.explained(dataset, row)[1].ways for row in range(0, 200_000, 250)]
    assert (ways[0], ways[-1]) == ({"hyperslabs"}, {"pread"})


def test_explain_knows_the_keys_that_only_h5py_reads(path):
    records = np.zeros((9, 4), [("a", "i2"), ("b", "f8")])
    records["a"] = np.arange(36).reshape(9, 4)
    with hdf5.opened(hdf5.write(path, records), "r+") as dataset, h5py.File(path, "r+") as file:
        region, blocks = file["x"].regionref[2:5, 1:], h5py.MultiBlockSlice(0, 3, 2, 2)
        for key in ("a", ("b", "a", [1, 5]), (2, "a", 1), blocks, ("a", blocks, 1), region):
            got, count = hdf5.explained(dataset, key)
            assert_same(got, file["x"][key])
            assert count.calls == 1
        with pytest.raises(ValueError, match="no field 'c'; its fields are: a, b"):
            dataset["c"]


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("name", ["matrix", "row chunks", "tiles"])
@pytest.mark.parametrize("key", [DENSE, [1, 3], np.s_[:900:2], np.s_[:50, 3], np.s_[9, [0, 2]]])
def test_no_gap_means_only_what_was_asked_for(files, name, key, direct):
    with hdf5.opened(files[name]) as dataset, fastnwb.configure(max_gap_bytes=0, direct=direct):
        got, count = hdf5.counted(dataset, key)
    assert_same(got, MATRIX[key])
    assert count.bytes == got.nbytes


@needs_preadv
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
        with tuning.hyperslabs_in_groups_of(50):
            _, count = hdf5.counted(dataset, DENSE)
        assert h5py.h5f.get_obj_count(h5py.h5f.OBJ_ALL, h5py.h5f.OBJ_ALL) <= before
        assert fastnwb.explain(dataset, DENSE).runs == runs
    assert count.reads == -(-runs // 50)


def test_direct_false_reads_only_through_hdf5(files):
    for name in ("matrix", "row chunks", "gzip"):
        with (
            hdf5.opened(files[name]) as dataset,
            fastnwb.configure(direct=False),
            mock.patch("os.preadv", create=True, side_effect=AssertionError),
            seeking.forbidden(),
        ):
            for key in (3, np.s_[5:9], DENSE, np.s_[:], np.s_[:9, 2]):
                assert_same(dataset[key], MATRIX[key])


@pytest.mark.parametrize("name", ["matrix", "row chunks", "tiles"])
def test_close_rows_are_swept_with_few_reads_and_no_memory_map(files, name):
    with mock.patch("mmap.mmap", side_effect=AssertionError), hdf5.opened(files[name]) as dataset:
        got, count = hdf5.counted(dataset, DENSE)
    assert_same(got, MATRIX[DENSE])
    assert count.ways == {"pread"}
    assert count.reads < 100


@needs_preadv
def test_a_short_pread_is_continued(files):
    def stingy(descriptor, buffers, offset, preadv=os.preadv):
        return preadv(descriptor, [memoryview(buffers[0]).cast("B")[:100]], offset)

    with hdf5.opened(files["matrix"]) as dataset, mock.patch("os.preadv", stingy):
        assert_same(dataset[3:30], MATRIX[3:30])
        assert_same(dataset[SPARSE], MATRIX[SPARSE])


@pytest.mark.skipif(not hasattr(h5py.h5d.DatasetID, "chunk_iter"), reason="h5py cannot list chunks")
def test_an_index_of_many_chunks_is_listed_only_when_it_pays(path):
    with hdf5.opened(hdf5.write(path, MATRIX, chunks=(64, 8))) as dataset:
        assert hdf5.counted(dataset, np.s_[5:9])[1].ways == {"hyperslabs"}
        assert hdf5.counted(dataset, np.s_[:])[1].ways == {"pread"}
        got, count = hdf5.counted(dataset, np.s_[60:70])
    assert_same(got, MATRIX[60:70])
    assert count.ways == {"pread"}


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
        assert fastnwb.explain(dataset, DENSE).way == "pread"
        assert type(dataset) is h5py.Dataset
    with pytest.raises(TypeError, match="not ndarray"):
        fastnwb.explain(MATRIX, 0)


def test_a_sparse_list_is_not_left_to_hdf5(path):
    values, rows = np.arange(2_000_000.0), np.arange(150) * 13_001 + np.arange(150) % 7
    with hdf5.opened(hdf5.write(path, values)) as dataset:
        got, count = hdf5.explained(dataset, rows)
    assert_same(got, values[rows])
    assert count.ways == {"pread"}
