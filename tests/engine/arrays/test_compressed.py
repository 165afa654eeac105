"""Compressed chunks: each is inflated once, kept within a bound, and never served damaged."""

import gc
import os
import threading
import tracemalloc
import zlib
from unittest import mock

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastnwb
from tests.support import cache, hdf5
from tests.support.checks import assert_fresh, assert_same, numpy_answer
from tests.support.hdf5 import inflations

RNG = np.random.default_rng(0)
SIGNAL = RNG.integers(-500, 500, (40_500, 32), "i2")
CHUNKS = (2000, 16)
CHUNK_BYTES = 2000 * 16 * 2
GZIP = {"chunks": CHUNKS, "compression": 1}
KEYS = [
    np.s_[:], np.s_[1990:2010], np.s_[:, [20, 17]], np.s_[::4100], np.s_[::-1, 3], [40_499, 0, 5],
    RNG.integers(8000, 30_000, 4000), np.s_[[5, 39_000], [2, 30]],
]  # fmt: skip


@pytest.fixture(scope="module")
def gzip_file(tmp_path_factory):
    return hdf5.write(tmp_path_factory.mktemp("gzip") / "gzip.h5", SIGNAL, **GZIP, shuffle=True)


def chunks_touched(key):
    rows, columns = np.indices(SIGNAL.shape, sparse=True)
    return len(np.unique(numpy_answer(rows // CHUNKS[0] * 2 + columns // CHUNKS[1], key)))


@pytest.mark.parametrize("how", ["r", "fileobj", "core"])
@pytest.mark.parametrize("key", KEYS, ids=lambda key: repr(key)[:30])
def test_each_touched_chunk_is_inflated_once_and_no_other(gzip_file, key, how):
    with hdf5.opened(gzip_file, how) as dataset, fastnwb.configure(cache_bytes=0):
        with inflations() as threads:
            got, count = hdf5.counted(dataset, key)
        assert_same(got, numpy_answer(SIGNAL, key))
    assert len(threads) == count.reads == chunks_touched(key)


@pytest.mark.parametrize(
    "options", [{"compression": "lzf"}, {"fletcher32": True}, {"compression": 1}]
)
@pytest.mark.parametrize("key", KEYS[:-1], ids=lambda key: repr(key)[:30])
@pytest.mark.slow
def test_hdf5_too_is_asked_for_each_chunk_once(path, key, options):
    hdf5.write(path, SIGNAL, chunks=CHUNKS, **options)
    with hdf5.CountingFile(path) as file, fastnwb.configure(direct=False):
        with fastnwb.FastHDF5IO(file=h5py.File(file, rdcc_nbytes=0), mode="r") as io:
            dataset = io.read_builder()["x"].data
            dataset[:]  # the first read of a gzip chunk also checks its length
            file.reset()
            assert_same(dataset[key], numpy_answer(SIGNAL, key))
        assert file.calls == chunks_touched(key)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "f8", "c16", "S3", "S6", "S12"])
def test_shuffle_and_checksum_for_every_item_size(path, dtype):
    data = RNG.integers(0, 120, (301, np.dtype(dtype).itemsize), "u1").view(dtype).ravel()
    hdf5.write(path, data, chunks=(100,), compression=4, shuffle=True, fletcher32=True)
    with hdf5.opened(path) as dataset, inflations() as threads:
        assert_same(dataset[:], data)
    assert len(threads) == 4


@given(st.binary(min_size=1, max_size=40), st.sampled_from([1, 1, 1, 5000]))
def test_the_checksum_is_hdf5s(piece, times):
    data = np.frombuffer(piece * times, "u1")
    with h5py.File("checksum", "w", driver="core", backing_store=False) as file:
        dataset = file.create_dataset("x", data=data, chunks=data.shape, fletcher32=True)
        stored = dataset.id.read_direct_chunk((0,))[1]
    assert hdf5.checksum(data) == int.from_bytes(stored[-4:], "little")


@pytest.mark.parametrize(("threads", "on_workers"), [(1, False), (2, True)])
def test_threads_setting(gzip_file, threads, on_workers):
    with hdf5.opened(gzip_file) as dataset, fastnwb.configure(threads=threads):
        with inflations() as used:
            dataset[:]
        assert (threading.current_thread() not in used) == on_workers
        assert len(set(used)) <= threads


def test_a_reader_that_holds_h5pys_lock_does_not_wait_for_workers(gzip_file):
    with hdf5.opened(gzip_file) as dataset, inflations() as used:
        got = dataset.file.visit(lambda name: dataset[:].tolist())
    assert got == SIGNAL.tolist()
    assert set(used) == {threading.current_thread()}


def test_memory_is_a_few_chunks_a_thread(path):
    hdf5.write(path, np.zeros((2**20, 32), "i2"), chunks=(2**14, 32), compression=1)
    with hdf5.opened(path) as dataset, fastnwb.configure(cache_bytes=0):
        tracemalloc.start()
        result = dataset[:, 5]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak - result.nbytes < 2 * 4 * 2**20


def test_a_loop_inflates_each_chunk_once(gzip_file):
    with hdf5.opened(gzip_file) as dataset, inflations() as threads:
        for start in RNG.integers(0, 40_000, 300).tolist():
            assert_same(dataset[start : start + 500], SIGNAL[start : start + 500])
    assert len(threads) == chunks_touched(np.s_[:])


def test_large_chunks_of_other_filters_are_kept_too(path):
    data = np.arange(3 * 2**20).reshape(-1, 4)
    hdf5.write(path, data, chunks=(3 * 2**17, 4), compression="lzf")
    with hdf5.opened(path) as dataset, fastnwb.count_reads() as reads:
        for row in (5, len(data) - 1) * 3:
            assert_same(dataset[row], data[row])
    assert reads.total.reads == 2


@pytest.mark.parametrize("key", [np.s_[:2000, :16], np.s_[5:9], 7, [3, 4], np.s_[:]], ids=str)
def test_no_result_aliases_the_cache(gzip_file, key):
    with hdf5.opened(gzip_file) as dataset:
        for _ in range(3):
            got = dataset[key]
            assert_same(got, SIGNAL[key])
            assert_fresh(got)
            got[...] = 0


def test_a_new_working_set_replaces_an_old_one(gzip_file):
    with hdf5.opened(gzip_file) as dataset, fastnwb.configure(cache_bytes=10 * CHUNK_BYTES):
        for first in (0, 10_000, 20_000):
            counts = [hdf5.counted(dataset, row)[1].reads for row in (first, first + 2000) * 3]
            assert counts == [2, 2, 0, 0, 0, 0]


def test_the_bound_is_for_the_whole_process_and_closing_frees(gzip_file, path):
    hdf5.write(path, SIGNAL, **GZIP)
    gc.collect()
    with hdf5.opened(gzip_file) as first:
        first[0]
        one_file = cache.cached_bytes()
        with hdf5.opened(path) as second:
            second[0]
            assert cache.cached_bytes() == 2 * one_file > 0
        assert cache.cached_bytes() == one_file
        with fastnwb.configure(cache_bytes=CHUNK_BYTES + 1000):
            assert cache.cached_bytes() == one_file / 2
    assert cache.cached_bytes() == 0


def test_an_interrupted_change_of_the_cache_does_no_lasting_harm(gzip_file):
    with hdf5.opened(gzip_file) as dataset, fastnwb.configure(cache_bytes=5 * CHUNK_BYTES):
        dataset[0], dataset[4000]
        with cache.interrupted_when_evicting(dataset), pytest.raises(KeyboardInterrupt):
            dataset[2000]
        for row in range(0, 40_000, 2000):
            assert_same(dataset[row], SIGNAL[row])


def test_hdf5_gets_many_chunks_in_parts(path):
    with hdf5.opened(hdf5.write(path, SIGNAL, chunks=(8, 32), compression=1)) as dataset:
        got, count = hdf5.counted(dataset, np.s_[::2])
    assert_same(got, SIGNAL[::2])
    assert count.reads >= len(SIGNAL) / 8 / 2048


def test_writable_files_are_not_cached(path):
    with hdf5.opened(hdf5.write(path, SIGNAL, **GZIP), "r+") as dataset:
        before = cache.cached_bytes()
        assert_same(dataset[[9, 3]], SIGNAL[[9, 3]])
        assert cache.cached_bytes() <= before
        dataset[3] = 1
        assert (dataset[[9, 3]][1] == 1).all()


DAMAGE = {
    "flipped": lambda stored: stored[:99] + bytes([stored[99] ^ 255]) + stored[100:],
    "cut": lambda stored: stored[:500],
    "short": lambda stored: zlib.compress(bytes(CHUNK_BYTES - 2)),
    "long": lambda stored: zlib.compress(bytes(CHUNK_BYTES + 2)),
    "checksum": lambda stored: stored[:-1] + bytes([stored[-1] ^ 1]),
}


def damaged(path, kind, origin=(4000, 16), **options):
    with h5py.File(hdf5.write(path, SIGNAL, **GZIP | options), "r+") as file:
        stored = file["x"].id.read_direct_chunk(origin)[1]
        file["x"].id.write_direct_chunk(origin, DAMAGE[kind](stored))
    return path


@pytest.mark.parametrize(
    "key", [np.s_[:], 4001, np.s_[4001, 20], [4001, 9], np.s_[3990:4010]], ids=str
)
@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.slow
def test_a_damaged_chunk_is_named(path, kind, key):
    with hdf5.opened(damaged(path, kind, fletcher32=kind == "checksum")) as dataset:
        for _ in range(2):
            with pytest.raises(OSError, match=r"chunk at \(4000, 16\) of /x in .*test\.nwb"):
                dataset[key]
        assert_same(dataset[:4000], SIGNAL[:4000])


def test_a_damaged_edge_chunk_is_named(path):
    with hdf5.opened(damaged(path, "short", (40_000, 0))) as dataset:
        with pytest.raises(OSError, match=r"chunk at \(40000, 0\)"):
            dataset[-1]


@pytest.mark.parametrize(
    "key", [np.s_[:], 4001, np.s_[[4001, 9, 3], [20, 1, 2]], SIGNAL > 0], ids=str
)
@pytest.mark.parametrize(("how", "direct"), [("r+", True), ("r", False), ("fileobj", False)])
@pytest.mark.slow
def test_a_damaged_chunk_is_named_when_hdf5_decodes(path, how, direct, key):
    with hdf5.opened(damaged(path, "flipped"), how) as dataset, fastnwb.configure(direct=direct):
        with pytest.raises(OSError, match=r"chunk at \(4000, 16\) of /x"):
            dataset[key]


@pytest.mark.skipif(not hasattr(os, "preadv"), reason="needs os.preadv")
@pytest.mark.skipif(not hasattr(h5py.h5d.DatasetID, "chunk_iter"), reason="h5py cannot list chunks")
def test_small_chunks_are_read_with_few_calls(path):
    with hdf5.opened(hdf5.write(path, SIGNAL, chunks=(200, 32), compression=1)) as dataset:
        with mock.patch("os.preadv", wraps=os.preadv) as spy:
            got, count = hdf5.counted(dataset, np.s_[:])
    assert_same(got, SIGNAL)
    assert 0 < spy.call_count < count.reads / 20
