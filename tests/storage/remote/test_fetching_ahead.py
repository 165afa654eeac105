"""Large reads by URL: later chunks are fetched while earlier ones inflate, each once."""

import gc
import threading
import time
import tracemalloc
from unittest import mock

import deflate
import h5py
import numpy as np
import pytest

import fastnwb
from tests.support import hdf5, tuning
from tests.support.checks import assert_same
from tests.support.network import AHEAD_BYTES, SCALED, UNLISTED

SIGNAL = np.random.default_rng(0).integers(-8, 8, (80_000, 48), "i2")
GZIP = {"chunks": (10_000, 4), "compression": 1}
ROW_BYTES = 10_000 * 48 * 2
# How the chunks are found. HDF5 reads them itself where their index is not listed.
INDEXES = {
    "listed": ({}, {}),
    "latest": ({"libver": "latest"}, {}),
    "unlisted": ({}, UNLISTED),
    "user block": ({"userblock_size": 1024}, {}),
}


@pytest.fixture(params=INDEXES)
def server(request, path, serve):
    file_options, costs = INDEXES[request.param]
    with tuning.costs(SCALED, **costs):
        yield serve(hdf5.write(path, SIGNAL, file_options, **GZIP))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.slow
def test_requests_go_on_while_a_chunk_inflates_but_not_without_end(server, threads):
    inflate, lock, seen = deflate.zlib_decompress, threading.Lock(), []

    def stalling(*arguments):
        with lock:
            if not seen:
                deadline = time.monotonic() + 10
                while server.nbytes < AHEAD_BYTES and time.monotonic() < deadline:
                    time.sleep(0.01)
                time.sleep(0.1)
                seen.append(server.nbytes)
        return inflate(*arguments)

    with hdf5.opened(server.url) as data, fastnwb.configure(threads=threads):
        server.reset()
        with mock.patch("deflate.zlib_decompress", stalling):
            assert_same(data[:], SIGNAL)
        stored_bytes = data.id.get_storage_size()
    assert AHEAD_BYTES <= seen[0] <= AHEAD_BYTES + 5 * stored_bytes / 96
    assert server.nbytes < 1.05 * stored_bytes


@pytest.mark.filterwarnings("ignore:each read of")
@pytest.mark.parametrize("rows_in_cache", [1.2, 0.6])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.slow
def test_a_loop_fetches_each_chunk_once(server, rows_in_cache, direction):
    fastnwb.configure(cache_bytes=int(rows_in_cache * ROW_BYTES))
    with hdf5.opened(server.url) as data:
        server.reset()
        for start in range(0, len(SIGNAL), 3700)[::direction]:
            assert_same(data[start : start + 3700], SIGNAL[start : start + 3700])
        assert server.nbytes < 1.05 * data.id.get_storage_size()


@pytest.mark.slow
def test_a_damaged_chunk_is_named_and_ends_the_requests(server):
    with h5py.File(server.path, "r+") as file:
        stored = file["x"].id.read_direct_chunk((10_000, 8))[1]
        file["x"].id.write_direct_chunk((10_000, 8), stored[:-1] + bytes([stored[-1] ^ 1]))
    threshold = gc.get_threshold()
    with hdf5.opened(server.url) as data:
        for key in (np.s_[:], np.s_[10_005:10_010]):
            with pytest.raises(OSError, match=r"chunk at \(10000, 8\)") as caught:
                data[key]
            # The traceback still holds the read.
            assert caught.tb is not None
            assert gc.get_threshold() == threshold
        assert server.nbytes < data.id.get_storage_size() / 2


@pytest.mark.slow
def test_a_fault_in_the_middle_is_reported(server):
    with hdf5.opened(server.url) as data:
        server.faults, server.fault = [None] * 60, 403
        with pytest.raises(PermissionError, match="HTTP 403"):
            data[:]
        server.fault = None
        assert_same(data[:], SIGNAL)


@pytest.mark.slow
def test_the_disk_cache_has_what_was_fetched_ahead(server, tmp_path):
    for _ in range(2):
        server.reset()
        with fastnwb.configure(cache_dir=tmp_path / "cache"), hdf5.opened(server.url) as data:
            assert_same(data[:], SIGNAL)
    assert server.requests == 1


def test_chunks_that_were_never_written(path, serve):
    with h5py.File(path, "w") as file:
        sparse = file.create_dataset("x", SIGNAL.shape, "i2", fillvalue=7, **GZIP)
        sparse[20_000:50_000, 4:] = SIGNAL[20_000:50_000, 4:]
        want = sparse[:]
    with tuning.costs(SCALED), hdf5.opened(serve(path).url) as data:
        assert_same(data[:], want)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_read(path, serve):
    values = np.random.default_rng(0).integers(0, 256, (6000, 2**14), "u1")
    server = serve(hdf5.write(path, values, chunks=(16, 2**14), compression=1))
    with hdf5.opened(server.url) as data, fastnwb.configure(cache_bytes=0):
        tracemalloc.start()
        got = data[:, 5]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert_same(got, values[:, 5])
    assert peak < 32 * 2**20
