"""Any key on any Zarr array gives NumPy's answer."""

import gc
from unittest.mock import patch

import numpy as np
import pytest
import zarr

import fastnwb
from tests import fuzz
from tests.support import stores, tuning
from tests.support.checks import assert_same, numpy_answer
from tests.support.stores import chunk_cache, proxy_for

pytestmark = pytest.mark.filterwarnings("ignore")
DTYPES = ("u1", "i2", ">i4", "f8", "c16", "?", "S3", "U3", [("a", "u1"), ("b", "f8")])


def write(rng, folder, values):
    chunks = tuple(int(rng.integers(1, n + 3)) for n in values.shape)
    options = {"store": folder, "shape": values.shape, "dtype": values.dtype, "chunks": chunks}
    if stores.ZARR_2:
        spelling = {"dimension_separator": fuzz.pick(rng, "./"), "order": fuzz.pick(rng, "CF")}
        array = zarr.create(**options, **spelling, compressor=fuzz.pick(rng, ("default", None)))
    else:
        shards = fuzz.pick(rng, (None, tuple(2 * n for n in chunks)))
        array = zarr.create_array(**options, shards=shards)
    written = slice(fuzz.pick(rng, (0, 0, len(values) // 2)), None)
    array[written] = values[written]


@pytest.mark.parametrize("seed", range(60))
def test_random_keys(seed, tmp_path):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(1, 40), *rng.integers(1, 6, rng.integers(3)))
    write(rng, str(tmp_path), rng.integers(0, 99, shape).astype(fuzz.pick(rng, DTYPES)))
    array = zarr.open(str(tmp_path), mode=fuzz.pick(rng, ("r", "r", "r+")))
    values, fast = array[:], proxy_for(array)
    for _ in range(12):
        key = fuzz.random_key(rng, array.shape)
        costs, settings = fuzz.pick(rng, (None, tuning.SMALL)), fuzz.pick(rng, fuzz.SETTINGS)
        with tuning.costs(costs), fastnwb.configure(**settings), fastnwb.count_reads() as reads:
            plan, got = fastnwb.explain(array, key), fast[key]
        assert_same(got, numpy_answer(values, key), f"x[{key}]")
        assert reads.total.ways == {plan.way} - {"nothing"}
        assert reads.total.reads <= plan.reads


def test_explain_does_not_count_as_the_first_read(tmp_path):
    array = zarr.open(str(tmp_path), mode="w", shape=(100_000,), chunks=(10_000,), dtype="f8")
    array[:] = 1
    array = zarr.open(str(tmp_path), mode="r")
    # A first scan is left to zarr, and only a later one fills the cache.
    assert fastnwb.explain(array, [90_000, 5]).way == "chunks"
    assert fastnwb.explain(array, np.s_[:]).way == "hyperslabs"
    proxy_for(array)[[90_000, 5]]
    assert fastnwb.explain(array, np.s_[:]).way == "chunks"


def test_a_result_shares_nothing_with_the_cache(tmp_path):
    zarr.save_array(str(tmp_path), np.arange(10))
    fast = proxy_for(zarr.open(str(tmp_path), mode="r"))
    for key in (np.s_[:], np.s_[2:4], [3, 2]):
        fast[key][...] = -1
    assert fast[:].tolist() == list(range(10))


@pytest.mark.skipif(not stores.ZARR_2, reason="zarr 3 stores no Python objects")
def test_nor_does_an_element_that_is_a_list(tmp_path):
    lists = np.fromiter([[1], [2, 3]], object)
    zarr.array(lists, store=str(tmp_path), dtype=object, object_codec=stores.numcodecs.JSON())
    fast = proxy_for(zarr.open(str(tmp_path), mode="r"))
    with stores.loaded_chunks() as loaded:
        fast[0].clear()
        fast[:][1].clear()
        assert fast[:].tolist() == [[1], [2, 3]]
    assert loaded == {"0": 1}


def test_text_counts_with_its_length_in_the_cache(tmp_path):
    array = zarr.open(str(tmp_path), mode="w", shape=(40,), chunks=(10,), dtype=str)
    array[:] = np.array([f"{i:10000}" for i in range(40)], object)
    gc.collect()  # or the chunks of earlier tests could go in the middle of this one
    fast, before = proxy_for(zarr.open(str(tmp_path), mode="r")), chunk_cache.nbytes
    with fastnwb.configure(cache_bytes=before + 2**20):
        assert [int(text) for text in fast[[0, 39]]] == [0, 39]
        assert 200_000 < chunk_cache.nbytes - before < 220_000


def test_a_result_that_cannot_fit_is_refused(tmp_path):
    zarr.open(str(tmp_path), mode="w", shape=(2**40,), chunks=(2**20,), dtype="f8")
    with pytest.raises(MemoryError, match="does not fit"):
        proxy_for(zarr.open(str(tmp_path), mode="r"))[:]


@pytest.mark.parametrize("key", [np.s_[:], np.s_[5:-5], np.s_[::7]], ids=str)
def test_a_sweep_leaves_its_chunks_only_if_it_is_not_the_first_read(tmp_path, key):
    values = np.arange(40_000)
    zarr.open(str(tmp_path), mode="w", shape=values.shape, chunks=(9000,), dtype="i8")[:] = values
    fast, loads = proxy_for(zarr.open(str(tmp_path), mode="r")), []
    for _ in range(3):
        with stores.loaded_chunks() as loaded:
            assert_same(fast[key], values[key])
        loads.append(loaded.total())
    assert loads == [5, 5, 0]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("length", [330, 1700])
@pytest.mark.parametrize("by_url", [False, True])
def test_a_loop_loads_each_chunk_once_if_a_row_fits(tmp_path, by_url, length, direction):
    values = np.arange(1, 1 + 4500 * 12).reshape(-1, 12)
    options = {"shape": values.shape, "chunks": (1000, 2), "dtype": "i8"}
    zarr.open(str(tmp_path / "a"), mode="w", **options)[:] = values
    with stores.FolderServer(tmp_path) as server, fastnwb.configure(cache_bytes=120_000):
        location = f"{server.root}/a" if by_url else str(tmp_path / "a")
        fast = proxy_for(zarr.open_array(location, mode="r"))
        with fastnwb.count_reads() as reads:
            for start in range(0, len(values), length)[::direction]:
                assert_same(fast[start : start + length], values[start : start + length])
    assert (reads.total.ways, reads.total.reads) == ({"chunks"}, 30)


@pytest.mark.skipif(stores.ZARR_2, reason="a call of zarr 2 is cheap, and it has no shards")
def test_scattered_chunks_of_a_shard_are_one_call(tmp_path):
    values = np.arange(3 * 995).reshape(995, 3)
    zarr.create_array(str(tmp_path), data=values, chunks=(10, 2), shards=(500, 4))
    fast, rows = proxy_for(zarr.open(str(tmp_path), mode="r")), [994, *range(0, 900, 37)]
    with patch.object(zarr.Array, "__getitem__", autospec=True, side_effect=zarr.Array.__getitem__):
        assert_same(fast[rows], values[rows])
        assert zarr.Array.__getitem__.call_count == 1


def test_a_later_call_sees_a_remote_array_that_stock_opened_as_it_is_then(tmp_path):
    array = zarr.open(str(tmp_path / "a"), mode="w", shape=(4,), chunks=(2,), dtype="f8")
    with stores.FolderServer(tmp_path) as server:
        remote = zarr.open_array(f"{server.root}/a", mode="r")
        for value in (1.0, 2.0):
            array[:] = value
            assert proxy_for(remote)[0] == value
