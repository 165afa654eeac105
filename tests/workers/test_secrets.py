"""No secret is shown. One that the program passed goes to workers, and one that was found not."""

import pickle
import traceback
from base64 import b64encode

import fsspec
import h5py
import pandas as pd
import pytest
from pynwb import NWBHDF5IO

import fastnwb
from fastnwb import FastNWBHDF5IO, read_contents, read_sessions, read_table
from tests.support import loopback
from tests.support.process import run_python
from tests.support.surveys import write_session
from tests.support.workers import PicklingExecutor

SECRET = "hunter" + "2"
LOGIN = b64encode(f"me:{SECRET}".encode()).decode()
# What goes before the host, what goes after the path, and the storage options.
WAYS = {
    "password": (f"me:{SECRET}@", "", None),
    "signature": ("", f"?X-Amz-Signature={SECRET}&versionId=3", None),
    "unknown parameter": ("", f"?download=1&k={SECRET}", None),
    "bare query": ("", f"?{SECRET}", None),
    "header": ("", "", {"headers": {"Authorization": f"Basic {LOGIN}"}}),
    "params": ("", "", {"params": {"token": SECRET}}),
}


@pytest.fixture(autouse=True)
def _only_loopback():
    with loopback.guarded():
        yield


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sessions")
    return [write_session(folder / f"{n}.nwb", n) for n in (0, 1)]


@pytest.fixture
def server(serve, sessions):
    """It refuses a request without the secret."""

    def check(handler):
        is_known = SECRET in handler.path or LOGIN in handler.headers.get("Authorization", "")
        return handler.send_file() if is_known else handler.reply(401)

    server = serve(sessions[0])
    server.fault = check
    return server


@pytest.fixture(params=WAYS)
def given(request, server):
    """A URL and its storage options, one of which holds the secret."""
    login, query, options = WAYS[request.param]
    return f"{server.root.replace('//', '//' + login)}/a b.nwb{query}", options


def assert_no_secret(*shown):
    assert not [text for text in map(str, shown) if SECRET in text or LOGIN in text]


def test_frames_show_none_and_can_be_given_back(given, tmp_path):
    url, options = given
    with PicklingExecutor() as executor:
        sessions = read_sessions(url, storage_options=options, executor=executor)
        contents = read_contents(sessions, storage_options=options, executor=executor)
        units = read_table(contents.reset_index(), "units", storage_options=options)
    [name] = sessions.index
    assert list(units.index.unique("file")) == [name]
    chosen = read_table(url, "units", where=f"file == {name!r}", storage_options=options)
    pd.testing.assert_frame_equal(chosen, units)
    assert_no_secret(*map(pickle.dumps, (sessions, contents, units)), *executor.reprs)

    assert FastNWBHDF5IO.can_read(name, options)
    with FastNWBHDF5IO(name, storage_options=options) as io:
        nwb = io.read()
        ids = nwb.units.id.data
        assert_no_secret(io.source, nwb.container_source, nwb, nwb._repr_html_(), ids.file)
        pickled = pickle.dumps(ids)
    run_python("import pickle; assert len(pickle.loads(eval(ids))[:]) == 3", ids=pickled)
    fastnwb.save_part(name, tmp_path / "part.nwb", storage_options=options)
    assert_no_secret((tmp_path / "part.nwb").read_bytes())


@pytest.mark.parametrize("way", WAYS)
def test_a_store_shows_none_and_can_be_given_back(way, serve, sessions, tmp_path):
    hdmf_zarr = pytest.importorskip("hdmf_zarr")
    from tests.support import stores

    server = serve(stores.export(sessions[0], tmp_path / "a.nwb.zarr"))
    login, query, options = WAYS[way]
    frame = read_sessions(server.url.replace("//", f"//{login}") + query, storage_options=options)
    server.reset()
    units = read_table(frame, "units", storage_options=options)
    [name] = frame.index
    with fastnwb.enable(), hdmf_zarr.NWBZarrIO(name, "r", storage_options=options) as io:
        nwb = io.read()
        ids = nwb.units.id.data
        assert_no_secret(pickle.dumps(units), io.source, nwb.container_source, nwb, ids, ids.store)
        assert pickle.loads(pickle.dumps(ids))[:].tolist() == [10, 11, 12]
    for target, headers in zip(server.targets, server.headers, strict=True):
        assert SECRET in target or LOGIN in headers["Authorization"]


@pytest.mark.parametrize("fault", [403, 404])
def test_errors_and_warnings_show_none(given, server, fault):
    url, options = given
    server.fault = fault
    for call in (read_sessions, FastNWBHDF5IO):
        with pytest.raises(OSError, match="cannot read") as error:
            call(url, storage_options=options)
        assert_no_secret(traceback.format_exception(error.value))
    with pytest.warns(UserWarning, match="skipped") as caught:
        read_contents(url, storage_options=options, errors="skip")
    with pytest.raises(TypeError, match="paths or URLs") as error:
        read_sessions([url.replace(" ", ""), None])
    assert_no_secret(caught[0].message, error.value)


def test_urls_that_differ_only_in_what_is_hidden_stay_apart(serve, sessions):
    servers = [serve(session) for session in sessions]
    front = serve(sessions[0])
    front.fault = lambda h: h.reply(302, Location=servers[h.path.endswith("y")].url)
    urls = [f"{front.url}?token={SECRET}y", f"{front.url}?token={SECRET}x"]
    first, second = (read_sessions(url) for url in urls)
    both = read_sessions([*urls, front.url])
    assert both.identifier.to_dict() == {
        first.index[0]: "n1",
        second.index[0]: "n0",
        front.url: "n0",
    }
    pd.testing.assert_frame_equal(read_sessions(both), both)


def test_a_url_without_secrets_is_its_own_name(serve, sessions):
    url = serve(sessions[0]).url
    urls = [url, f"{url}?download=1&versionId=a3&part=2", "memory://a#1?.nwb"]
    fsspec.filesystem("memory").put_file(str(sessions[0]), urls[-1])
    assert list(read_sessions(urls).index) == urls


def test_a_short_password_is_hidden_too(serve, sessions):
    url = serve(sessions[0]).url
    [name] = read_sessions(f"{url}?part=2&password=123").index
    assert name.partition("#hidden")[0] == f"{url}?part=2"


def test_another_process_refuses_a_name_that_leaves_something_out(server):
    [name] = read_sessions(f"{server.url}?token={SECRET}").index
    code = """
        for call in (fastnwb.read_sessions, fastnwb.FastNWBHDF5IO):
            with pytest.raises(PermissionError, match="pass the URL itself"):
                call(name)
    """
    run_python(code, name=name)


@pytest.fixture
def _netrc(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


@pytest.mark.usefixtures("_netrc")
def test_a_login_from_netrc_is_in_no_pickle(server):
    with PicklingExecutor() as executor:
        assert len(read_sessions(server.url, executor=executor)) == 1
    with FastNWBHDF5IO(server.url) as io:
        pickled = pickle.dumps(io.read().units.id.data)
    assert_no_secret(pickled, *executor.pickles)
    assert pickle.loads(pickled)[:].tolist() == [10, 11, 12]


@pytest.mark.usefixtures("_netrc")
def test_the_login_that_remfile_finds_in_netrc_is_in_no_pickle(server):
    stream = pytest.importorskip("remfile").File(server.url)
    with fastnwb.enable(streams=True), NWBHDF5IO(file=h5py.File(stream, "r")) as io:
        pickled = pickle.dumps(io.read().units.id.data)
    assert_no_secret(pickled)
    assert pickle.loads(pickled)[:].tolist() == [10, 11, 12]


def test_a_file_object_that_is_taken_over_shows_none(server):
    stream = fsspec.filesystem("http").open(f"{server.url}?token={SECRET}")
    with fastnwb.enable(streams=True), NWBHDF5IO(file=h5py.File(stream, "r")) as io:
        source = io.read().container_source
    assert "file.nwb" in source
    assert_no_secret(source)
