"""The table of faults, on a store and on a file alike."""

import os
import pickle
import ssl
import traceback
from contextlib import contextmanager

import aiohttp
import numpy as np
import pytest
import trustme
from hdmf_zarr import NWBZarrIO, ZarrDataIO
from pynwb import TimeSeries

import fastnwb
from tests.support import network, stores, tables
from tests.support.checks import assert_same

SIGNAL = np.random.default_rng(0).random(400_000)
STARTS = [100_000.0, 200_000.0, 300_000.0]
WINDOWS = SIGNAL[np.array(STARTS, int)[:, None] + np.arange(3)]


def session(data):
    nwb = tables.new_file()
    nwb.add_acquisition(TimeSeries(name="s", data=data, unit="V", rate=1.0))
    return nwb


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    store = stores.save(session(ZarrDataIO(SIGNAL, chunks=[10_000])), folder / "a.zarr")
    return {"file": tables.save(session(SIGNAL), folder / "a.nwb"), "store": store}


@pytest.fixture(params=["file", "store"])
def source(request, sources, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return sources[request.param]


@contextmanager
def opened(url, **options):
    io_class = NWBZarrIO if ".zarr" in url else fastnwb.FastNWBHDF5IO
    with fastnwb.enable(), io_class(url, "r", storage_options=options) as io:
        yield io.read().acquisition["s"]


def windows(series):
    return fastnwb.read_windows(series, STARTS, 0, 2)


def check(url, **options):
    with opened(url, **options) as series:
        assert_same(windows(series), WINDOWS)


@pytest.mark.parametrize("fault", [500, 503, 429, 408, "reset", "short", "stall"])
def test_passing_faults_are_retried(source, serve, fault):
    server = serve(source)
    server.faults = [fault] * (1 if fault == "stall" else 4)
    options = {"timeout": aiohttp.ClientTimeout(sock_read=0.3)} if fault == "stall" else {}
    with opened(server.url, **options) as series:
        server.faults = [fault] * (1 if fault == "stall" else 3)
        assert_same(windows(series), WINDOWS)
    assert not server.faults


@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [
        (403, PermissionError, "HTTP 403"),
        (401, PermissionError, "HTTP 401"),
        (502, OSError, "HTTP 502.*after 5 attempts"),
        (429, OSError, "HTTP 429.*after 15 attempts"),
        ("reset", OSError, "connection failed"),
        ("short", OSError, "too short"),
        (lambda handler: handler.reply(503, **{"Retry-After": 999}), OSError, "again in 999 s"),
    ],
)
@pytest.mark.parametrize("when", ["open", "metadata", "data"])
def test_lasting_faults_are_clear_and_keep_secrets(source, serve, fault, kind, cause, when):
    server = serve(source)
    url = server.url.replace("://", "://me:" + "hunter2@") + "?token=" + "swordfish"

    def read():
        sound = {"open": 0, "metadata": 4 if source.is_dir() else 1, "data": 999}[when]
        server.faults, server.fault = [None] * sound, fault
        with network.first_pause(0.0002), opened(url) as series:
            server.faults = []
            windows(series)

    with pytest.raises(kind, match=rf"127\.0\.0\.1:\d+/file\.nwb.*{cause}") as caught:
        read()
    shown = "".join(traceback.format_exception(caught.value, limit=0))
    assert "hunter2" not in shown
    assert "swordfish" not in shown


def test_silence_gets_two_attempts_and_a_later_read_works(source, serve):
    server = serve(source)
    with opened(server.url) as series:
        server.fault = "stall"
        with network.timeouts((0.05, 0.1)), pytest.raises(OSError, match="2 attempts"):
            windows(series)
        server.fault = None
        assert_same(windows(series), WINDOWS)


def test_what_is_not_there(source, serve):
    server = serve(source)
    server.fault = 404
    with pytest.raises(FileNotFoundError, match=r"file\.nwb"):
        check(server.url)


def test_credentials_do_not_follow_a_redirect(source, serve):
    front, storage = serve(source), serve(source)
    front.fault = lambda handler: handler.reply(302, Location=storage.root + handler.path)
    check(front.url, headers={"X-Api-Key": "hunter2"})
    assert {headers["X-Api-Key"] for headers in front.headers} == {"hunter2"}
    assert {headers["X-Api-Key"] for headers in storage.headers} == {None}


def test_a_proxy_is_used(source, serve, monkeypatch):
    origin, proxy = serve(source), serve(source)
    monkeypatch.setenv("http_proxy", proxy.root)
    check(origin.url)
    assert origin.requests == 0


def test_certificates(source, serve, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    url = serve(source, tls=tls).url
    with pytest.raises(OSError, match="CertificateError"):
        check(url)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    check(url)


def test_a_login_from_netrc_is_sent_and_not_pickled(source, serve, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server = serve(source)
    with opened(server.url) as series:
        pickled = pickle.dumps(series.data)
    assert_same(pickle.loads(pickled)[200_000:200_003], WINDOWS[1])
    (login,) = {headers["Authorization"] for headers in server.headers}
    assert b"hunter2" not in pickled
    assert login.split()[1].encode() not in pickled
