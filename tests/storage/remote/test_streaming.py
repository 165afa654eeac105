"""Reading from file objects and URLs, where each call and each byte is expensive."""

import gc
import os
import sys
import traceback
from unittest import mock

import aiohttp
import fsspec
import h5py
import numpy as np
import pytest
from hdmf.backends.warnings import BrokenLinkWarning
from pynwb import NWBHDF5IO, H5DataIO, TimeSeries
from pynwb.misc import Units

import fastnwb
from fastnwb import FastNWBHDF5IO
from tests.support import hdf5, network, tables
from tests.support.checks import assert_same
from tests.support.network import Costs, display_name, redact, retrying
from tests.support.process import run_python

RNG = np.random.default_rng(0)
SIGNAL = RNG.random((300_000, 8))
SPIKES = RNG.random(1_600_000)
WINDOWS = (np.arange(100)[:, None] * 2900 + np.arange(11)).ravel()
SECRETS = "user:hunter2@"


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    nwb = tables.new_file()
    stored = {
        "plain": SIGNAL,
        "gzip": H5DataIO(SIGNAL[:80_000], chunks=(2000, 8), compression="gzip"),
        "tiles": H5DataIO(SIGNAL[:80_000], chunks=(20_000, 4)),
    }
    for name, data in stored.items():
        nwb.add_acquisition(TimeSeries(name=name, data=data, unit="V", rate=1.0))
    times = tables.column("spike_times", H5DataIO(SPIKES, chunks=(2**19,)))
    columns = [*tables.ragged(times, [10_000] * 160), tables.column("label", ["a"] * 160)]
    nwb.units = Units(name="units", id=np.arange(160), columns=columns)
    return tables.save(nwb, tmp_path_factory.mktemp("streaming") / "session.nwb")


@pytest.fixture
def streamed(session):
    with hdf5.CountingFile(session) as file, FastNWBHDF5IO(file=h5py.File(file)) as io:
        nwb = io.read()
        file.reset()
        yield nwb, file


def test_two_units_take_few_reads_of_a_file_object(streamed):
    nwb, file = streamed
    assert_same(nwb.units["spike_times"][[0, 159]], [SPIKES[:10_000], SPIKES[-10_000:]])
    assert file.calls <= 20
    assert file.nbytes <= 2**20


def test_one_channel_is_read_in_spans(streamed):
    nwb, file = streamed
    assert_same(nwb.acquisition["plain"].data[:100_000, 7], SIGNAL[:100_000, 7])
    assert file.calls <= 50


def test_far_windows_bring_nothing_else(streamed):
    nwb, file = streamed
    assert_same(nwb.acquisition["plain"].data[WINDOWS], SIGNAL[WINDOWS])
    assert file.nbytes == SIGNAL[WINDOWS].nbytes


def test_a_loop_over_units_does_not_make_a_call_for_each(streamed):
    nwb, file = streamed
    times = nwb.units.spike_times
    trains = [times[start : start + 10_000] for start in range(0, len(SPIKES), 10_000)]
    assert_same(np.concatenate(trains), SPIKES)
    assert file.calls <= 30


def test_part_of_each_row_of_chunks_is_no_call_for_each(streamed):
    nwb, file = streamed
    assert_same(nwb.acquisition["tiles"].data[:50_000, 1:7], SIGNAL[:50_000, 1:7])
    assert file.calls <= 10


@pytest.mark.parametrize("settings", [{}, {"direct": False}, {"max_gap_bytes": 0}], ids=str)
def test_a_url_gives_stocks_results(session, serve, settings):
    url = serve(session).url
    with FastNWBHDF5IO(url) as io, NWBHDF5IO(session) as stock, fastnwb.configure(**settings):
        nwb = io.read()
        assert io.source == url
        assert_same(nwb.units.to_dataframe(), stock.read().units.to_dataframe())
        for series in nwb.acquisition.values():
            want = SIGNAL[: len(series.data)]
            for key in (np.s_[:], 5, WINDOWS[:200][::-1], np.s_[:90, 3], np.s_[::1700, [5, 0]]):
                assert_same(series.data[key], want[key], f"{series.name}[{key}]")


@pytest.mark.parametrize(("name", "way"), [("plain", "fetch"), ("gzip", "chunks")])
def test_ranges_are_fetched_together_within_a_bound(session, serve, name, way):
    server = serve(session)
    with FastNWBHDF5IO(server.url) as io:
        data = io.read().acquisition[name].data
        key = WINDOWS if name == "plain" else np.arange(0, 80_000, 4000)
        server.reset()
        server.delay_seconds = 0.05
        got, count = hdf5.counted(data, key)
    assert_same(got, SIGNAL[key])
    assert count.ways == {way}
    assert 8 <= server.most_in_flight <= Costs().requests_in_flight
    assert server.nbytes < 3 * 2**20


def test_near_ranges_are_merged_and_small_reads_kept(session, serve):
    server = serve(session)
    with FastNWBHDF5IO(server.url) as io:
        nwb = io.read()
        assert server.requests <= 12
        server.reset()
        for _ in range(2):
            assert_same(nwb.acquisition["plain"].data[100_000:110_000:9], SIGNAL[100_000:110_000:9])
        assert server.requests <= 2
        server.reset()
        nwb.units["spike_times"][[40, 120]]
    assert server.requests <= 20
    assert server.nbytes <= 2**20


IMPATIENT = {"timeout": aiohttp.ClientTimeout(sock_read=0.2)}


@pytest.mark.parametrize("fault", [500, 503, 429, "reset", "short", "stall"])
@pytest.mark.slow
def test_passing_faults_are_retried(session, serve, fault):
    server = serve(session)
    server.faults = [fault]
    with FastNWBHDF5IO(server.url, storage_options=IMPATIENT if fault == "stall" else {}) as io:
        data = io.read().acquisition["plain"].data
        server.faults = [fault, fault]
        assert_same(data[WINDOWS], SIGNAL[WINDOWS])
    assert not server.faults


@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [
        (404, FileNotFoundError, "HTTP 404"),
        (403, PermissionError, "HTTP 403"),
        (502, OSError, "HTTP 502.*after 5 attempts"),
        ("reset", OSError, "connection failed"),
        ("short", OSError, "too short"),
        ("no range", OSError, "ignores Range"),
        ("wrong range", OSError, "the server sent"),
    ],
)
@pytest.mark.parametrize("when", ["open", "metadata", "data", "chunks", "hdf5"])
@pytest.mark.slow
def test_lasting_faults_are_clear_and_keep_secrets(session, serve, fault, kind, cause, when):
    server = serve(session)
    url = server.url.replace("://", f"://{SECRETS}") + "?token=" + "swordfish"

    def read():
        server.faults, server.fault = [None] * {"open": 0, "metadata": 1}.get(when, 99), fault
        with FastNWBHDF5IO(url) as io, fastnwb.configure(direct=when != "hdf5"):
            data = io.read().acquisition["gzip" if when == "chunks" else "plain"].data
            server.faults = []
            data[20_000:60_000:1500]

    with pytest.raises(kind, match=rf"127\.0\.0\.1:\d+/file\.nwb: .*{cause}") as caught:
        read()
    shown = "".join(traceback.format_exception(caught.value, limit=0))
    assert "hunter2" not in shown
    assert "swordfish" not in shown
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:SEC/RET@bucket/f.nwb", "s3://bucket/f.nwb"),
        ("https://user:p@ss@host:8/f.nwb?a=b@c#d", "https://host:8/f.nwb"),
        ("https://host:8/a@b/f.nwb", "https://host:8/a@b/f.nwb"),
    ],
)
def test_names_leave_out_secrets(url, shown):
    assert display_name(url) == shown
    assert redact(f"<File {url} >") == f"<File {shown} >"


def test_the_name_of_a_file_object_keeps_its_secrets_too(session, serve):
    with fsspec.open(serve(session).url + "?token=swordfish") as file:
        with FastNWBHDF5IO(file=h5py.File(file)) as io:
            data = io.read().acquisition["plain"].data
        with pytest.raises(ValueError, match=r"file\.nwb: the file is closed"):
            data[0]


def test_a_server_that_ignores_range_does_not_get_to_send_the_file(session, serve):
    server = serve(session)
    server.fault = "no range"
    with pytest.raises(OSError, match="ignores Range"):
        FastNWBHDF5IO(server.url)
    assert server.requests == 1
    assert server.nbytes < session.stat().st_size / 3


def test_a_read_works_again_after_a_fault(session, serve):
    server = serve(session)
    with FastNWBHDF5IO(server.url) as io:
        data = io.read().acquisition["plain"].data
        server.reset()
        server.fault = 500
        with pytest.raises(OSError, match="HTTP 500"):
            data[WINDOWS]
        assert server.requests <= 2 * Costs().requests_in_flight * retrying.ATTEMPTS
        server.fault = None
        assert_same(data[WINDOWS], SIGNAL[WINDOWS])


@pytest.mark.parametrize("scheme", ["http", "file"])
def test_a_file_that_changes_between_requests(path, serve, scheme):
    hdf5.write(path, SIGNAL)
    with hdf5.opened(serve(path).url if scheme == "http" else path.as_uri()) as dataset:
        os.utime(hdf5.write(path, -SIGNAL), (0, 0))
        with pytest.raises(OSError, match="has changed since it was opened"):
            dataset[WINDOWS]


def test_any_fsspec_url(session):
    fsspec.filesystem("memory").pipe("/session.nwb", session.read_bytes())
    with FastNWBHDF5IO("memory://session.nwb") as io:
        got, count = hdf5.counted(io.read().acquisition["plain"].data, WINDOWS)
    fsspec.filesystem("memory").rm("/session.nwb")
    assert_same(got, SIGNAL[WINDOWS])
    assert count.ways == {"fetch"}
    with pytest.raises(FileNotFoundError, match=r"memory://session\.nwb: no such file"):
        FastNWBHDF5IO("memory://session.nwb")


def test_export_from_a_url(demo, serve, path):
    with FastNWBHDF5IO(serve(demo).url) as source, NWBHDF5IO(path, "w") as target:
        target.export(source)
    with NWBHDF5IO(path) as copy, NWBHDF5IO(demo) as original:
        assert_same(
            copy.read().acquisition["lfp"].data[:], original.read().acquisition["lfp"].data[:]
        )


def test_no_other_file_is_mistaken_for_this_one(path, serve):
    other = str(hdf5.write(path.with_name("other.h5"), [9, 9, 9]))
    with h5py.File(hdf5.write(path, [1, 2, 3]), "r+") as file:
        file["a/b/link"], file["a/near"] = h5py.ExternalLink(other, "/x"), h5py.SoftLink("/x")
        file["a/lost"], file["a/same"] = (h5py.ExternalLink(other, p) for p in ("/y", "/a/same"))
        for name, source in (("virtual", other), ("inner", ".")):
            layout = h5py.VirtualLayout((3,), "i8")
            layout[:] = h5py.VirtualSource(source, "x", (3,))
            file.create_virtual_dataset(name, layout)
        file.create_dataset("raw", (3,), "u1", external=[(other, 0, 3)])
    with fastnwb.FastHDF5IO(serve(path).url, "r") as io:
        with pytest.warns(BrokenLinkWarning) as caught:
            root = io.read_builder()
        assert (len(caught), list(root["a"].links), root["a/b"].links) == (3, ["near"], {})
        assert root["inner"].data[:].tolist() == [1, 2, 3]
        for name in ("virtual", "raw"):
            with pytest.raises(OSError, match=f"/{name} from .*: its data is in other files"):
                root[name].data[:]


def test_misuse(session, serve, path):
    server = serve(session)
    with pytest.raises(ValueError, match="mode 'r' only"):
        FastNWBHDF5IO(server.url, "r+")
    with pytest.raises(ValueError, match="storage_options needs a URL"):
        FastNWBHDF5IO(session, storage_options={})
    assert server.requests == 0
    path.write_text("<html>Please log in</html>")
    with pytest.raises(OSError, match=r"cannot open http.* as an HDF5 file"):
        FastNWBHDF5IO(serve(path).url)


def test_ros3_is_left_to_stock(session, serve):
    url = serve(session).url
    with mock.patch.object(NWBHDF5IO, "__init__", return_value=None) as stock:
        FastNWBHDF5IO(url, driver="ros3")
    assert stock.call_args.kwargs == {"path": url, "driver": "ros3"}


def test_a_missing_extra_says_what_to_install(session, serve):
    url = serve(session).url
    with mock.patch.dict(sys.modules, {"aiohttp": None}):
        sys.modules.pop(network.http.__name__, None)
        with pytest.raises(ImportError, match=r"fastnwb\[remote\].*pip install"):
            FastNWBHDF5IO(url)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_threads_and_forks_share_a_url(session, serve):
    run_python(
        """
        from concurrent.futures import ThreadPoolExecutor

        want = h5py.File(path)["acquisition/plain/data"][:]
        with fastnwb.FastNWBHDF5IO(url) as io:
            data = io.read().acquisition["plain"].data

            def read(seed):
                key = np.random.default_rng(seed).integers(0, len(want), 20)
                assert_same(data[key], want[key])

            with ThreadPoolExecutor(8) as pool:
                list(pool.map(read, range(24)))
            child = os.fork()
            if child == 0:
                read(100)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            read(101)
        """,
        path=session,
        url=serve(session).url,
    )


@pytest.mark.slow
def test_a_file_that_is_still_open_at_exit(session, serve):
    run_python(
        """
        def hold(nwb):
            time.sleep(999)

        nwb = fastnwb.FastNWBHDF5IO.read_nwb(url)
        threading.Thread(target=hold, args=[nwb], daemon=True).start()
        """,
        url=serve(session).url,
    )


@pytest.mark.slow
def test_objects_that_outlive_their_files_until_exit(session, serve, path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["x"], file["link"] = [1, 2], h5py.ExternalLink("other.h5", "/x")
        file.attrs["a"] = 1
    done = run_python(
        """
        import atexit, gc, io, os, threading, time, weakref
        import h5py

        # These run after fastnwb's handler, which must leave the program's own files open.
        own = [h5py.File(path), h5py.File(io.BytesIO(), "w")]
        atexit.register(own[1].close)
        atexit.register(lambda: all(own) or os._exit(1))

        import fastnwb
        from tests.support.network import RemoteFile

        def hold(objects):
            time.sleep(999)

        def opened():
            return RemoteFile(small_url, {}).open_hdf5()

        kept = [fastnwb.FastNWBHDF5IO(url).read().acquisition["plain"].data]
        kept += [opened()["/"], h5py.h5a.open(opened().id, b"a"), opened().get("link")]
        threading.Thread(target=hold, args=[kept], daemon=True).start()

        remote = RemoteFile(small_url, {})
        remote.open_hdf5()
        dropped = weakref.ref(remote)
        del remote
        gc.collect()
        assert dropped() is None
        """,
        prelude="",
        path=path,
        url=serve(session).url,
        small_url=serve(path).url,
    )
    assert "Traceback" not in done.stderr
