"""Files that change or close under a read, threads, processes, and limits."""

import os
import shutil
import sys
import zlib
from textwrap import dedent

import h5py
import numpy as np
import pytest
from hdmf.backends.hdf5 import H5DataIO
from hdmf.common import DynamicTable
from pynwb import NWBHDF5IO, TimeSeries

import fastnwb
from tests.support import hdf5, tables
from tests.support.checks import assert_same
from tests.support.process import run_python

pytestmark = pytest.mark.slow

DATA = np.random.default_rng(0).integers(1, 1000, (200_000, 8))
LAYOUTS = {
    "contiguous": {},
    "row chunks": {"chunks": (20_000, 8)},
    "tiles": {"chunks": (20_000, 4)},
    "gzip": {"chunks": (20_000, 4), "compression": "gzip", "compression_opts": 1},
}
PRELUDE = """
want = np.random.default_rng(0).integers(1, 1000, (200_000, 8))
dense = np.unique(np.random.default_rng(1).integers(0, 200_000, 20_000))
keys = [
    np.s_[:], -1, np.s_[-9:], np.s_[-9:, 2], [-1, 3], dense, dense[::-1], dense[::150],
    np.s_[:, [5, 1]], np.s_[-3, 4], np.s_[[-1, -2], [0, 5]],
]
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or RLIMIT_AS")


def run(code, path, **names):
    return run_python(PRELUDE + dedent(code), path=path, **names)


@pytest.fixture(params=LAYOUTS)
def file(request, path):
    return hdf5.write(path, DATA, **LAYOUTS[request.param])


@pytest.fixture
def gzip_file(path):
    return hdf5.write(path, DATA, **LAYOUTS["gzip"])


def test_a_truncated_file(file):
    run(
        """
        with hdf5.opened(path) as dataset:
            os.truncate(path, os.path.getsize(path) // 2)
            for settings in ({}, {"max_gap_bytes": 0}, {"direct": False}):
                for key in keys:
                    with fastnwb.configure(**settings), pytest.raises(OSError, match="truncated"):
                        dataset[key]
        """,
        file,
    )


@pytest.mark.parametrize("file", ["contiguous", "tiles"], indirect=True)
def test_a_file_that_is_cut_during_a_read(file):
    run(
        """
        import threading

        with hdf5.opened(path) as dataset, pytest.raises(OSError, match="truncated"):
            threading.Timer(0.05, os.truncate, [path, 0]).start()
            while True:
                assert_same(dataset[:, 3], want[:, 3])
        """,
        file,
    )


def write_series(path, values, **options):
    nwb = tables.new_file()
    nwb.add_acquisition(TimeSeries(name="first", data=[0], rate=1.0, unit="V"))
    nwb.add_acquisition(TimeSeries(name="s", data=H5DataIO(values, **options), rate=1.0, unit="V"))
    return tables.save(nwb, path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_that_was_overwritten_gives_none_of_the_new_values(path, layout):
    other = write_series(path.with_name("other.nwb"), -DATA, **LAYOUTS[layout])
    with fastnwb.FastNWBHDF5IO(write_series(path, DATA, **LAYOUTS[layout])) as io:
        data = io.read().acquisition["s"].data
        assert_same(data[0], DATA[0])
        path.write_bytes(other.read_bytes() + bytes(2**20))
        for key in (-1, np.s_[-9:, 2], [-1, 100_000], np.s_[:], np.s_[:, 3]):
            with pytest.raises(OSError, match=r"/acquisition/s/data .* overwritten"):
                data[key]
    with fastnwb.FastNWBHDF5IO(path) as io:
        assert_same(io.read().acquisition["s"].data[-1], -DATA[-1])


def test_a_file_that_was_touched_or_appended_to_is_still_read(path):
    longer = shutil.copy(write_series(path, DATA), path.with_name("longer.nwb"))
    with NWBHDF5IO(longer, "a") as io:
        nwb = io.read()
        nwb.add_acquisition(TimeSeries(name="new", data=[1, 2], rate=1.0, unit="V"))
        io.write(nwb)
    with fastnwb.FastNWBHDF5IO(path) as io:
        data = io.read().acquisition["s"].data
        os.utime(path, (0, 0))
        assert_same(data[:, 3], DATA[:, 3])
        path.write_bytes(longer.read_bytes())
        assert_same(data[:, 4], DATA[:, 4])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("was_read", [False, True])
def test_a_child_does_not_share_its_parents_file_object(file, was_read):
    run(
        """
        import io, multiprocessing

        def in_child():
            for key in (-1, np.s_[:], [-1, 100_000]):
                with pytest.raises(OSError, match="after a fork"):
                    shared[key]
                assert_same(in_memory[key], want[key])
            with pytest.raises(OSError, match="after a fork"):
                shared.read_direct(np.empty_like(want))
            with pytest.raises(OSError, match="after a fork"):
                fastnwb.FastHDF5IO(file=unread, mode="r").read_builder()
            with hdf5.opened(path, "fileobj") as own:
                assert_same(own[:], want)

        with (
            h5py.File(open(path, "rb")) as unread,
            hdf5.opened(path, "fileobj") as shared,
            hdf5.opened(io.BytesIO(open(path, "rb").read()), "fileobj") as in_memory,
        ):
            if was_read == "True":
                shared[0]
            child = multiprocessing.get_context("fork").Process(target=in_child)
            child.start()
            child.join(60)
            assert child.exitcode == 0
            assert_same(shared[:], want)
        """,
        file,
        was_read=was_read,
    )


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot delete or replace an open file")
@pytest.mark.parametrize("fate", ["replaced", "deleted"])
def test_a_file_that_is_gone_still_gives_what_was_opened(file, fate):
    with hdf5.opened(file) as dataset:
        if fate == "replaced":
            hdf5.write(file.with_name("new"), -DATA).replace(file)
        else:
            file.unlink()
        for key in (np.s_[:], 5, np.arange(0, 200_000, 7) // 2 * 2, np.s_[:, 1]):
            assert_same(dataset[key], DATA[key])


@linux
def test_a_thousand_cycles_leave_nothing_behind(path):
    with h5py.File(path, "w") as file:
        file["plain"] = DATA[:20_000]
        file.create_dataset("gzip", data=DATA[:3000], chunks=(1500, 8), compression=1)
    run(
        """
        from tests.support.cache import cached_bytes

        def cycle():
            with fastnwb.FastHDF5IO(path, "r") as io:
                root = io.read_builder()
                plain, gzip = root["plain"].data, root["gzip"].data
                return [plain[dense[:1500]], plain[:, 3], plain[5], gzip[::2], gzip[7]], root

        def counts():
            gc.collect()
            identifiers = h5py.h5f.get_obj_count(h5py.h5f.OBJ_ALL, h5py.h5f.OBJ_ALL)
            maps = open("/proc/self/maps").read().count(path)
            return len(os.listdir("/proc/self/fd")), maps, cached_bytes(), identifiers

        first, root = cycle()
        assert counts()[1:3] == (0, 0)
        # The lock is free while results and datasets are still referred to.
        with h5py.File(path, "r+") as file:
            file["plain"][5] = -1
        assert_same(first[2], want[5])
        del root
        before = counts()
        for _ in range(1000):
            cycle()
        assert counts() == before, (counts(), before)
        """,
        path,
    )


@pytest.mark.parametrize("file", ["contiguous", "tiles", "gzip"], indirect=True)
def test_eight_threads(file):
    run(
        """
        from concurrent.futures import ThreadPoolExecutor

        with hdf5.opened(path) as dataset, fastnwb.configure(threads=2, cache_bytes=2**22):
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda key: assert_same(dataset[key], want[key]), keys * 4))
        """,
        file,
    )


def test_eight_threads_on_tables(demo):
    run_python(
        """
        from concurrent.futures import ThreadPoolExecutor

        def read(nwb, i):
            return nwb.units.get(([i, 0], ["spike_times", "electrodes"]), index=False)

        with fastnwb.FastNWBHDF5IO(path) as io, ThreadPoolExecutor(8) as pool:
            nwb = io.read()
            got = list(pool.map(read, [nwb] * 40, range(40)))
            assert_same(got, [read(nwb, i) for i in range(40)])
        """,
        path=demo,
    )


@pytest.mark.parametrize("file", ["contiguous", "tiles", "gzip"], indirect=True)
def test_a_close_during_reads(file):
    other = hdf5.write(file.with_name("other"), -DATA)
    run(
        """
        from concurrent.futures import ThreadPoolExecutor
        from tests.support.cache import cached_bytes

        def read_until_closed(dataset, key):
            with pytest.raises(ValueError, match="the file is closed"):
                while True:
                    assert_same(dataset[key], want[key])

        with ThreadPoolExecutor(4) as pool:
            for attempt in range(12):
                with hdf5.opened(path) as dataset:
                    some = (keys * 2)[attempt % len(keys) :][:4]
                    readers = [pool.submit(read_until_closed, dataset, key) for key in some]
                    time.sleep(0.003 * attempt)
                with open(other, "rb"):  # takes the number of the closed descriptor
                    for reader in readers:
                        reader.result()
                assert cached_bytes() == 0
        """,
        file,
        other=other,
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("removal", ["", "vars(os).pop('preadv', 0); del os.register_at_fork"])
@pytest.mark.parametrize("file", ["contiguous", "gzip"], indirect=True)
def test_fork_after_the_pool_was_used(file, removal):
    run_python(
        f"{removal}\n{PRELUDE}\n"
        """
import multiprocessing

def check():
    for key in keys:
        assert_same(dataset[key], want[key])

with hdf5.opened(path) as dataset, fastnwb.configure(threads=2, cache_bytes=2**22):
    check()
    children = [multiprocessing.get_context("fork").Process(target=check) for _ in range(2)]
    for child in children:
        child.start()
    check()
    for child in children:
        child.join(60)
        assert child.exitcode == 0
""",
        path=file,
    )


def read_in_child(path):
    with hdf5.opened(path) as dataset:
        return hdf5.counted(dataset, np.s_[::-1])


def test_spawn(gzip_file):
    run(
        """
        import multiprocessing
        from tests.engine.arrays.test_faults import read_in_child

        read_in_child(path)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            got, count = pool.apply(read_in_child, [path])
        assert_same(got, want[::-1])
        assert count.ways == {"chunks"}
        """,
        gzip_file,
    )


def test_a_job_that_got_no_thread_does_not_run_later(path):
    other = hdf5.write(path.with_name("other"), -DATA)
    run(
        """
        from unittest import mock

        fastnwb.configure(threads=2)
        refusal = mock.patch("threading.Thread.start", side_effect=RuntimeError("no new thread"))
        with hdf5.opened(path) as dataset, refusal:
            first = dataset[:]
        with hdf5.opened(other) as dataset:
            assert_same(dataset[:], -want)
        assert_same(first, want)
        """,
        hdf5.write(path, DATA),
        other=other,
    )


def test_a_read_while_python_exits(gzip_file):
    done = run(
        """
        import atexit

        io = fastnwb.FastHDF5IO(path, "r")
        dataset = io.read_builder()["x"].data
        fastnwb.configure(threads=2, cache_bytes=0)
        dataset[:]
        atexit.register(lambda: print("at exit:", np.array_equal(dataset[:], want)))
        """,
        gzip_file,
    )
    assert "at exit: True" in done.stdout


def test_ctrl_c_stops_a_long_read(path):
    hdf5.write(path, DATA, chunks=(1000, 8), compression=1)
    run(
        """
        import deflate, signal
        from tests.support.process import press_ctrl_c

        inflate, calls = deflate.zlib_decompress, []

        def interrupting(*arguments):
            calls.append(time.sleep(0.002))
            if len(calls) == 5:
                press_ctrl_c()
            return inflate(*arguments)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        deflate.zlib_decompress = interrupting
        with hdf5.opened(path) as dataset, fastnwb.configure(threads=2):
            with pytest.raises(KeyboardInterrupt):
                dataset[:]
            stopped_at = len(calls)
            time.sleep(0.1)
            assert len(calls) == stopped_at < 100
            assert_same(dataset[:], want)
        """,
        path,
    )


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_writable_file_shows_writes_and_resizes_at_once(path, compression):
    hdf5.write(path, DATA[:10], maxshape=(None, 8), chunks=(4, 8), compression=compression)
    with hdf5.opened(path, "r+") as dataset:
        dataset[[9, 0]]
        dataset.resize(14, axis=0)
        dataset[9:] = DATA[100:105]
        assert_same(dataset[[13, 9, 0]], DATA[[104, 100, 0]])
        assert_same(dataset[-2:], DATA[103:105])
        dataset.resize(3, axis=0)
        assert_same(dataset[:], DATA[:3])
        with pytest.raises(IndexError, match="length 3"):
            dataset[[9, 0]]


def test_rows_added_to_a_table_show_at_once(path):
    builder = tables.Builder(np.random.default_rng(0))
    builder.save(path, builder.columns("c", "float", [2, 1], rows=2), range(2))
    for name in ("id", "c", "c_index"):
        tables.rewrite(path, f"acquisition/table/{name}", maxshape=(None,))
    with fastnwb.FastNWBHDF5IO(path, "r+") as io:
        table = io.read().acquisition["table"]
        table.to_dataframe()
        table.add_row(c=[7.0, 8.0])
        assert table[[2, 0]]["c"].iloc[0].tolist() == table["c"][-1].tolist() == [7, 8]


def test_a_swmr_reader_follows_its_writer(path):
    run(
        """
        import subprocess

        writer = subprocess.Popen(
            [sys.executable, "-c", f'''
        import h5py
        with h5py.File({path!r}, "w", libver="latest") as file:
            x = file.create_dataset("x", data=[1, 2], maxshape=(None,), chunks=(2,), compression=1)
            file.swmr_mode = True
            print(flush=True), input()
            x.resize((5,))
            x[:] = [10, 20, 30, 40, 50]
            x.flush()
            print(flush=True), input()
        '''],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
        )
        writer.stdout.readline()
        with hdf5.opened(path, "swmr") as dataset:
            assert dataset[[1, 0]].tolist() == [2, 1] and dataset[:].tolist() == [1, 2]
            print(file=writer.stdin, flush=True)
            writer.stdout.readline()
            dataset.refresh()
            assert dataset[[4, 0]].tolist() == [50, 10] and dataset[-1] == 50
            assert dataset[:].tolist() == [10, 20, 30, 40, 50]
        writer.communicate("\\n")
        """,
        path,
    )


CAP = """
import resource
def cap():
    used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, -1))
    resource.setrlimit(resource.RLIMIT_CPU, (60, -1))
"""


def run_capped(code, path):
    return run_python(CAP + dedent(code), path=path)


def test_a_result_beyond_any_memory_is_refused(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (2**34, 64), "i2", chunks=(4096, 64), compression=1)
    with hdf5.opened(path) as dataset, pytest.raises(MemoryError, match=r"/x in .* 2,048.0 GiB"):
        dataset[:]


@linux
def test_a_result_that_cannot_fit_is_refused_at_once(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (2**34, 64), "i2", chunks=(4096, 64), compression=1)
    run_capped(
        """
        with hdf5.opened(path) as dataset:
            cap()
            huge = [np.s_[: 2**23], np.s_[::-1, 3], range(2**33), np.ix_(*[[0] * 2**16] * 2)]
            for key in huge:
                with pytest.raises(MemoryError, match=r"/x in .* GiB"):
                    dataset[key]
            with pytest.raises(MemoryError, match="/x"):
                np.asarray(dataset)
            assert not dataset[[2**34 - 1, 0]].any()
        """,
        path,
    )


@linux
def test_a_chunk_never_inflates_past_its_size(path):
    compressor = zlib.compressobj(9)
    start = compressor.compress(bytes(2**24)) + compressor.flush(zlib.Z_FULL_FLUSH)
    more = compressor.compress(bytes(2**24)) + compressor.flush(zlib.Z_FULL_FLUSH)
    two_gibibytes = start + more * 127
    size = len(two_gibibytes)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (size + 5,), "u1", chunks=(size,), compression=1)
        for origin in (0, size):
            dataset.id.write_direct_chunk((origin,), two_gibibytes)
    run_capped(
        """
        with hdf5.opened(path) as dataset:
            cap()
            for key in (0, -1, np.s_[:]):
                with pytest.raises(OSError, match="does not inflate to"):
                    dataset[key]
        """,
        path,
    )


@linux
def test_deep_nesting_and_cycles(path):
    builder = tables.Builder(np.random.default_rng(0))
    columns = builder.columns("deep", "float", *[[1]] * 33, rows=1)
    columns += builder.columns("fine", "float", *[[1]] * 32, rows=1)
    loop, ring = (builder.values("loop", "region", 1) for _ in range(2))
    loop.data[0] = ring.data[0] = 0
    builder.nwb.add_acquisition(DynamicTable(name="ring", description="", columns=[ring]))
    builder.save(path, [*columns, loop], [0])
    run_capped(
        """
        with fastnwb.FastNWBHDF5IO(path) as io:
            table = io.read().acquisition["table"]
            cap()
            assert np.ndim(fastnwb.read_ragged(table["fine"]).offsets) == 2
            assert len(table["fine"][[0, 0]]) == 2
            for read in (lambda c: c[:], lambda c: c[[0]], fastnwb.read_ragged):
                with pytest.raises(RecursionError, match="more than 32 deep"):
                    read(table["deep"])

            # hdmf cannot open a file with a cycle, so these are closed after opening.
            table["loop"].fields["table"] = table.parent.acquisition["ring"]
            table["loop"].table["loop"].fields["table"] = table["loop"].table
            for key in (0, [0]):
                with pytest.raises(RecursionError, match="'loop' .* cycle"):
                    table["loop"].get(key)
            assert table.get((0, ["loop"]))["loop"].tolist() == [0]
            table["fine"].target.fields["target"] = table["fine"]
            for key in (0, [0]):
                with pytest.raises(RecursionError, match="cycle"):
                    table["fine"][key]
        """,
        path,
    )


@linux
@pytest.mark.parametrize("link", ["c_index", "region"])
def test_a_file_with_a_cycle_fails_to_open_as_in_stock(path, link):
    builder = tables.Builder(np.random.default_rng(0))
    columns = builder.columns("c", "float", [1], rows=1) + builder.columns(
        "region", "region", rows=1
    )
    with h5py.File(builder.save(path, columns, [0]), "r+") as file:
        table = file["acquisition/table"]
        name, target = ("target", table[link]) if link == "c_index" else ("table", table)
        table[link].attrs[name] = target.ref
    run_capped(
        """
        import pynwb

        cap()
        for kind in (pynwb.NWBHDF5IO, fastnwb.FastNWBHDF5IO):
            with kind(path) as io, pytest.raises(RecursionError):
                io.read()
        """,
        path,
    )
