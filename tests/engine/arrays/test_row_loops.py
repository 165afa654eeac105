"""Loops over rows and cells are answered from rows that were read ahead, and nothing else shows."""

import multiprocessing
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import h5py
import numpy as np
import pytest
from hdmf.backends.hdf5 import H5DataIO
from pynwb import TimeSeries

import fastnwb
from tests.support import hdf5, tables
from tests.support.checks import assert_fresh, assert_same

SIGNAL = np.random.default_rng(0).integers(-99, 99, (6000, 16)).astype(">i4")
RECORDS = np.array([(a, b / 2) for a, b in SIGNAL[:, :2].tolist()], [("a", "i2"), ("b", "f8")])
STORED = {
    "contiguous": (SIGNAL, {}),
    "row chunks": (SIGNAL, {"chunks": (700, 16)}),
    "tiles": (SIGNAL, {"chunks": (700, 5)}),
    "gzip": (SIGNAL, {"chunks": (700, 5), "compression": 1}),
    "tiny gzip": (SIGNAL, {"chunks": (2, 16), "compression": 1}),
    "lzf": (SIGNAL, {"chunks": (700, 5), "compression": "lzf"}),
    "vector": (SIGNAL[:, 0], {}),
    "records": (RECORDS, {}),
    "text": (SIGNAL[:, 0].astype("S").astype(object), {"dtype": h5py.string_dtype()}),
}
LOOPS = {
    "rows": list(range(1500)),
    "down": list(range(-1, -1500, -1)),
    "NumPy's": list(np.arange(5, 3000, 2, dtype="u2")),
    "slices": [np.s_[i : i + 7] for i in range(4500, 6000)],
    "ellipsis": [np.s_[i, ...] for i in range(1500)],
}
CELLS = [np.s_[i, 5] for i in range(900)] + [np.s_[i : i + 3, i % 9 :: 2] for i in range(900)]


@pytest.mark.parametrize("how", ["r", "fileobj", "url"])
@pytest.mark.parametrize("name", STORED)
@pytest.mark.slow
def test_a_loop_gives_stocks_values_from_few_reads(path, name, how):
    values, options = STORED[name]
    hdf5.write(path, values, **options)
    with hdf5.opened(path, how) as data, h5py.File(path) as file:
        stock = file["x"]
        for keys in [*LOOPS.values(), *[CELLS] * (values.ndim > 1)]:
            with fastnwb.count_reads() as reads:
                got = [data[key] for key in keys]
            assert_same(got[::7], [stock[key] for key in keys[::7]])
            assert reads.total.calls == len(keys)
            assert reads.total.reads < len(keys) / 10 or name == "tiny gzip"
        with fastnwb.count_reads() as reads:
            assert_same(list(islice(data, 2000)), list(stock[:2000]))
        assert reads.total.calls < 40


@pytest.mark.parametrize("name", ["contiguous", "gzip", "records"])
def test_results_are_fresh(path, name):
    values, options = STORED[name]
    with hdf5.opened(hdf5.write(path, values, **options)) as data:
        for _ in range(2):
            for row, got in enumerate(islice(data, 20)):
                for result in (got, data[row], data[row : row + 2][0]):
                    assert_same(result, values[row])
                    result[0] = 1000
        assert_fresh(data[15:17])


def test_arrays_in_cells_are_not_shared(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (50,), h5py.vlen_dtype("i8"))[:] = [
            np.arange(n) for n in range(1, 51)
        ]
    with h5py.File(path) as file:
        data = hdf5.fast(file["x"])
        for row in [*range(10)] * 2:
            assert data[row][0] == 0
            data[row][0] = 7


def test_bad_keys_fail_as_they_do_outside_a_loop(path):
    with hdf5.opened(hdf5.write(path, SIGNAL)) as data:
        for key in (6000, (5995, 16), (5995, 0, 0), 5995.0, np.s_[5995.0:5997], (5995, None)):
            [data[row] for row in range(5990, 6000)]
            with pytest.raises((IndexError, TypeError)):
                data[key]


def test_a_closed_file_raises(path):
    with hdf5.opened(hdf5.write(path, SIGNAL)) as data:
        rows = iter(data)
        list(islice(rows, 10))
        data.file.close()
        for read in (lambda: data[11], lambda: next(rows)):
            with pytest.raises(ValueError, match="closed"):
                read()


def test_writes_and_refreshes_are_seen(path):
    with hdf5.opened(hdf5.write(path, SIGNAL), "r+") as data:
        for row, values in enumerate(islice(data, 20)):
            assert row == 0 or values[0] == row
            data[row + 1, 0] = row + 1
        offset = data.id.get_offset()
    with hdf5.opened(path) as data:
        rows = iter(data)
        list(islice(rows, 10))
        with open(path, "r+b") as file:
            file.seek(offset + 10 * SIGNAL[0].nbytes)
            file.write(bytes(SIGNAL[:2].nbytes))
        data.refresh()
        assert not next(rows).any()
        assert not data[11].any()


@pytest.mark.parametrize("settings", [{"max_gap_bytes": 0}, {"cache_bytes": 0}])
def test_settings_that_forbid_reading_ahead(path, settings):
    with hdf5.opened(hdf5.write(path, SIGNAL)) as data, fastnwb.configure(**settings):
        with fastnwb.count_reads() as reads:
            assert_same(list(islice(data, 50)), list(SIGNAL[:50]))
    assert reads.total.bytes == SIGNAL[:50].nbytes


def test_scattered_reads_bring_nothing_else(path):
    rows = np.random.default_rng(0).integers(0, 600_000, 500).tolist()
    with hdf5.opened(hdf5.write(path, np.tile(SIGNAL, (100, 1)))) as data:
        with fastnwb.count_reads() as reads:
            [data[row] for row in rows]
    assert reads.total.bytes == len(rows) * SIGNAL[0].nbytes


def test_damage_beyond_a_loop_does_not_end_it(path):
    with h5py.File(hdf5.write(path, SIGNAL, chunks=(2, 16), compression=1), "r+") as file:
        file["x"].id.write_direct_chunk((40, 0), zlib.compress(b"short"))
    with hdf5.opened(path) as data:
        rows = iter(data)
        assert_same(list(islice(rows, 40)), list(SIGNAL[:40]))
        with pytest.raises(OSError, match=r"chunk at \(40, 0\)"):
            next(rows)


def test_one_channel_decodes_only_its_own_large_chunks(path):
    values = np.tile(SIGNAL, (20, 1))
    with hdf5.opened(hdf5.write(path, values, chunks=(60_000, 4), compression=1)) as data:
        with hdf5.inflations() as inflated:
            assert [data[row, 5] for row in range(59_000, 60_000)] == [*values[59_000:60_000, 5]]
    assert len(inflated) == 1


def loop_from(data, first):
    assert_same(
        np.array([data[row] for row in range(first, first + 1400)], ">i4"), SIGNAL[first:][:1400]
    )


@pytest.mark.slow
def test_threads_and_forks_share_a_dataset(path):
    with hdf5.opened(hdf5.write(path, SIGNAL, chunks=(700, 5), compression=1)) as data:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(loop_from, [data] * 8, range(0, 4000, 500)))
        if hasattr(os, "fork"):
            child = multiprocessing.get_context("fork").Process(target=loop_from, args=[data, 4000])
            child.start()
            child.join(60)
            assert child.exitcode == 0


@pytest.mark.slow
def test_by_default_as_much_is_kept_as_stock_would(path):
    nwb, values = tables.new_file(), np.zeros((3 * 2**17, 8))
    for number in range(12):
        stored = H5DataIO(values, chunks=(2**17, 8), compression="gzip", compression_opts=1)
        nwb.add_acquisition(TimeSeries(name=f"s{number}", data=stored, rate=1.0, unit="V"))
    tables.save(nwb, path)

    def decoded_again():
        with fastnwb.FastNWBHDF5IO(file=h5py.File(path, rdcc_nbytes=2**25), mode="r") as io:
            datasets = [series.data for series in io.read().acquisition.values()]
            for _ in range(2):
                with fastnwb.count_reads() as reads:
                    [data[row] for data in datasets for row in range(0, len(values), 2**17)]
        return reads.total.reads

    assert decoded_again() == 0
    with fastnwb.configure(cache_bytes=2**28):
        assert decoded_again() == 36
