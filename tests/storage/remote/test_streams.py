"""``enable(streams=True)`` on fsspec's HTTP files. tests/ecosystem runs the same on the others."""

import gc
import itertools
import pickle
import shutil
import weakref

import aiohttp
import fsspec
import h5py
import numpy as np
import pytest
from fsspec.implementations.http import HTTPFile
from hdmf.backends.hdf5 import HDF5IO
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import hdf5, network
from tests.support.checks import assert_same
from tests.support.network import collection_paused, stand_in_of
from tests.support.process import run_python

VALUES = np.random.default_rng(0).random((300_000, 4))
ROWS = np.arange(20_000, 290_000, 9000)


def http_file(url, **options):
    return fsspec.filesystem("http", skip_instance_cache=True, **options).open(url)


def read_rows(stream):
    """Check some rows, and return whether they came through fastnwb's client."""
    with HDF5IO(file=h5py.File(stream, "r"), mode="r") as io:
        got, count = hdf5.counted(io.read_builder()["x"].data, ROWS)
    assert_same(got, VALUES[ROWS])
    return count.ways == {"fetch"}


def is_ours(handler):
    return (
        handler.headers.get("Accept-Encoding") == "identity" and "X-Amz-Date" not in handler.headers
    )


def refusing_us(handler):
    handler.reply(403) if is_ours(handler) else handler.send_file()


def demanding(name, value):
    return lambda h: h.send_file() if h.headers.get(name) == value else h.reply(401)


@pytest.fixture(autouse=True)
def _streams():
    fastnwb.enable(streams=True)
    # h5py on one of fsspec's own objects hangs if fsspec's thread collects what earlier tests left.
    with collection_paused():
        yield


@pytest.fixture
def server(path, serve):
    return serve(hdf5.write(path, VALUES))


class TestAnyStream:
    @pytest.fixture
    def open_stream(self):
        return lambda server: http_file(server.url, block_size=2**16)

    @pytest.mark.parametrize("kind", [NWBHDF5IO, fastnwb.FastNWBHDF5IO])
    def test_a_session_reads_as_by_url(self, demo, serve, open_stream, kind):
        stream = open_stream(serve(demo))
        with kind(file=h5py.File(stream, "r"), mode="r") as io, NWBHDF5IO(demo) as local:
            nwb, want = io.read(), local.read()
            assert_same(nwb.units.to_dataframe(), want.units.to_dataframe())
            got, count = hdf5.counted(nwb.acquisition["position"].data, np.s_[-5:])
            assert_same(got, want.acquisition["position"].data[-5:])
            assert nwb.acquisition["position"].data.file.filename == repr(stream)
        assert count.ways == {"fetch"}

    def test_requests_go_together(self, server, open_stream):
        stream = open_stream(server)
        server.delay_seconds = 0.2
        assert read_rows(stream)
        assert server.most_in_flight > 10

    def test_the_switch(self, server, open_stream):
        fastnwb.disable()
        original = h5py.File.__init__
        with fastnwb.enable():
            assert h5py.File.__init__ is original
            assert not read_rows(open_stream(server))
            with fastnwb.enable(streams=True), fastnwb.enable():
                assert read_rows(open_stream(server))
            assert not read_rows(open_stream(server))
            fastnwb.enable(streams=True)
        assert h5py.File.__init__ is original

    @pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
    def test_closing_in_any_order(self, server, open_stream, order):
        stream = open_stream(server)
        file = h5py.File(stream, "r")
        io = HDF5IO(file=file, mode="r")
        data = io.read_builder()["x"].data
        for done, i in enumerate(order, 1):
            (stream, file, io)[i].close()
            assert stream.closed == (0 in order[:done])
            if order[:done] != (0,):
                assert not file
                with pytest.raises(ValueError, match="closed"):
                    data[ROWS]
        assert network.remote_of(io).closed

    def test_closing_through_h5py_alone_frees_what_was_fetched(self, server, open_stream):
        with h5py.File(open_stream(server), "r") as file:
            assert_same(file["x"][:100_000], VALUES[:100_000])
            blocks = weakref.ref(stand_in_of(file).blocks)
        assert blocks() is None

    def test_another_handle_outlives_the_io(self, server, open_stream):
        file = h5py.File(open_stream(server), "r")
        with h5py.File(file.id.reopen()) as other:
            HDF5IO(file=file, mode="r").close()
            assert_same(other["x"][ROWS], VALUES[ROWS])

    def test_the_object_can_be_opened_again(self, server, open_stream):
        stream = open_stream(server)
        assert read_rows(stream)
        assert read_rows(stream)
        stream.seek(0)
        assert stream.read(4) == b"\x89HDF"

    def test_an_io_that_fails_leaves_the_file_usable(self, server, open_stream):
        with h5py.File(open_stream(server), "r") as file:
            with pytest.raises(TypeError):
                NWBHDF5IO(file=file, mode=5)
            gc.collect()
            assert_same(file["x"][ROWS], VALUES[ROWS])

    def test_a_server_with_a_new_tag_for_each_reply(self, server, open_stream):
        def send(handler):
            server.extra = {"ETag": f'"{server.requests}"'}
            handler.send_file()

        server.fault = send
        assert not read_rows(open_stream(server))

    def test_the_object_takes_over_again(self, server, open_stream):
        with HDF5IO(file=h5py.File(open_stream(server), "r"), mode="r") as io:
            data = io.read_builder()["x"].data
            server.fault = refusing_us
            assert_same(data[:], VALUES)
            assert network.is_handed_back(io)

    @pytest.mark.parametrize("fault", [None, "refusal"])
    def test_a_file_corrected_in_place_is_an_error(self, server, open_stream, fault):
        with HDF5IO(file=h5py.File(open_stream(server), "r"), mode="r") as io:
            data = io.read_builder()["x"].data
            data[200_000]
            with h5py.File(server.path, "r+") as file:
                file["x"][100_000:] = 2
            server.fault = fault and refusing_us
            with pytest.raises(OSError, match="has changed"):
                data[150_000:250_000]

    def test_a_replaced_file_is_an_error(self, server, open_stream, tmp_path):
        with HDF5IO(file=h5py.File(open_stream(server), "r"), mode="r") as io:
            data = io.read_builder()["x"].data
            shutil.copy(hdf5.write(tmp_path / "other.h5", -VALUES), server.path)
            with pytest.raises(OSError, match="has changed"):
                data[ROWS]

    def test_what_is_no_hdf5_file_gets_h5pys_error(self, serve, open_stream):
        with pytest.raises(OSError, match="signature not found"):
            h5py.File(open_stream(serve(__file__)), "r")

    def test_a_dataset_can_be_pickled(self, server, open_stream):
        with HDF5IO(file=h5py.File(open_stream(server), "r"), mode="r") as io:
            copy = pickle.loads(pickle.dumps(io.read_builder()["x"].data))
        assert_same(copy[ROWS], VALUES[ROWS])


def test_a_server_that_refuses_the_client(server):
    stream = http_file(server.url)
    server.fault = refusing_us
    assert not read_rows(stream)


@pytest.mark.parametrize("where", ["system", "session", "file", "login", "later"])
def test_credentials_go_along(server, where):
    login = {"Authorization": "Basic dXNlcjpodW50ZXIy"}
    server.fault = demanding("Authorization", login["Authorization"])
    if where == "file":
        stream = fsspec.filesystem("http").open(server.url, headers=login)
    elif where == "login":
        stream = http_file(server.url.replace("//", "//user:hunter2@"))
    elif where == "later":
        stream = fsspec.filesystem("http", skip_instance_cache=True).open(
            server.url, size=server.path.stat().st_size
        )
        stream.session.headers.update(login)
    else:
        options = {"headers": login}
        stream = http_file(
            server.url, **{"client_kwargs": options} if where == "session" else options
        )
    assert read_rows(stream)


def test_the_environment_counts_only_if_it_does_for_the_object(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login user password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert read_rows(http_file(server.url))
    assert not any("Authorization" in headers for headers in server.headers)


def test_a_closed_object_fails_as_it_did(server):
    stream = http_file(server.url)
    with h5py.File(stream, "r") as file:
        stream.close()
        with pytest.raises(ValueError, match="closed file"):
            file["x"][-1]


class Subclass(HTTPFile):
    pass


async def own_session(**options):
    return aiohttp.ClientSession(**options)


@pytest.mark.parametrize("kind", ["subclass", "blockcache", "filecache", "mmap", "own session"])
def test_other_objects_do_their_own_reading(server, tmp_path, kind):
    if kind == "subclass":
        stream = http_file(server.url)
        stream.__class__ = Subclass
    elif kind == "mmap":
        stream = http_file(server.url, cache_type="mmap")
    elif kind == "own session":
        stream = http_file(server.url, get_client=own_session)
    else:
        cached = fsspec.filesystem(kind, target_protocol="http", cache_storage=str(tmp_path / "c"))
        stream = cached.open(server.url)
    server.reset()
    with stream:
        assert not read_rows(stream)
    assert not any(headers["Accept-Encoding"] == "identity" for headers in server.headers)


def test_a_bad_argument():
    with pytest.raises(TypeError, match="streams must be True or False"):
        fastnwb.enable(streams="yes")


@pytest.mark.slow
def test_python_ends_with_the_file_open(server):
    code = """
        import fsspec
        fastnwb.enable(streams=True)
        data = h5py.File(fsspec.open(url).open(), "r")["x"]
        assert data[-1].shape == (4,)
        """
    run_python(code, url=server.url)
