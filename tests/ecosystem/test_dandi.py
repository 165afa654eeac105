"""DANDI by name, against a mock on loopback. A guard keeps every test from any other host."""

import io
import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import keyring
import numpy as np
import pandas as pd
import pytest
from dandi import consts
from hdmf_zarr import ZarrDataIO
from keyrings.alt.file import EncryptedKeyring
from pynwb import NWBHDF5IO, TimeSeries

import fastnwb
from fastnwb import FastNWBHDF5IO, read_contents, read_sessions, read_table
from tests.support import docs, loopback, network, stores, tables
from tests.support.archive import KEY, Archive, dandi_login, without_logins
from tests.support.checks import assert_same
from tests.support.command import main
from tests.support.process import run_python
from tests.support.surveys import write_session
from tests.support.workers import PicklingExecutor

OLD, NEW = "0.230101.0001", "0.240101.0001"
ODD = "sub-1/a b+c&d#é%41.nwb"
STORE = "sub-1/a.nwb.zarr"
# The NWB assets of a draft in the order of their paths, and the session that each is.
DRAFT = {ODD: "n1", "sub-1/a.nwb": "n0", STORE: "n3", "sub-10/a.nwb": "n1", "sub-2/b.nwb": "n3"}
TOKEN = {"headers": {"Authorization": f"token {KEY}"}}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """The file or store of each path of a draft, in another order and among other assets."""
    folder = tmp_path_factory.mktemp("assets")
    files = {f"n{n}": write_session(folder / f"{n}.nwb", n) for n in (0, 1, 3)}
    found = {path: files[session] for path, session in reversed(DRAFT.items())}
    store = stores.export(files["n3"], folder / "3.nwb.zarr")
    return found | {STORE: store, "sub-1/v.mp4": __file__, "sub-3/i.ome.zarr": store}


@pytest.fixture(autouse=True)
def archive(local, monkeypatch):
    """The mock, which stands in for the instance "dandi"."""
    environment = {"no_proxy": "*"}
    environment["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("DANDI_API_KEY", raising=False)
    with loopback.guarded(), without_logins():
        archive = Archive()
        instance = consts.DandiInstance("dandi", archive.root, f"{archive.root}/api")
        monkeypatch.setitem(consts.known_instances, "dandi", instance)
        for url in instance.urls():
            monkeypatch.setitem(consts.known_instances_rev, url, "dandi")
        archive.add("000003", local)
        archive.add("000003", {"old.nwb": local["sub-1/a.nwb"]}, OLD)
        archive.add("000003", {"new.nwb": local["sub-2/b.nwb"]}, NEW)
        archive.add("000004", local, embargoed=True)
        yield archive
        archive.stop()
    assert not [target for target, login in archive.storage.seen if login]


def sessions_of(files, **options):
    return read_sessions(files, **options).identifier.to_dict()


def test_the_guard_refuses_other_hosts():
    """The events are only announced, so nothing is looked up or sent."""
    events = [("socket.getaddrinfo", "host.invalid"), ("socket.connect", None, ("192.0.2.1", 1))]
    for event in events:
        with pytest.raises(AssertionError, match="tried to reach"), loopback.guarded():
            with pytest.raises(loopback.BeyondLoopback):
                sys.audit(*event)


API, PAGE = "https://api.dandiarchive.org/api/dandisets", "https://dandiarchive.org/dandiset"
SUBJECT_1 = list(DRAFT)[:3]
SPELLINGS = {
    "DANDI:000003": ["new.nwb"],
    f"dandi:000003/{OLD}": ["old.nwb"],
    "DANDI:000003/draft": list(DRAFT),
    "DANDI:000003@draft/sub-1/": SUBJECT_1,
    "https://identifiers.org/DANDI:000003": ["new.nwb"],
    f"https://doi.org/10.48324/dandi.000003/{OLD}": ["old.nwb"],
    "dandi://dandi/000003": ["new.nwb"],
    "dandi://dandi/000003@draft/sub-1/": SUBJECT_1,
    "dandi://dandi/000003@draft/sub-1": SUBJECT_1,
    "dandi://dandi/000003@draft/*/a.nwb": ["sub-1/a.nwb", "sub-10/a.nwb"],
    f"{PAGE}/000003": ["new.nwb"],
    f"{PAGE}/000003?search=mouse&pos=1": ["new.nwb"],
    f"{PAGE}/000003/{OLD}/": ["old.nwb"],
    f"{PAGE}/000003/draft/files?location=&page=1": list(DRAFT),
    f"{PAGE}/000003/draft/files?location=sub-1%2F&page=1": SUBJECT_1,
    "https://dandiarchive.org/#/dandiset/000003/draft/files?location=sub-1": SUBJECT_1,
    f"{API}/000003": ["new.nwb"],
    f"{API}/000003/versions/": ["new.nwb"],
    f"{API}/000003/versions/{OLD}/info/": ["old.nwb"],
    f"{API}/000003/versions/{OLD}/assets": ["old.nwb"],
    f"{API}/000003/versions/draft/assets/?page_size=5&path=sub-1%2F": SUBJECT_1,
    f"{API}/000003/versions/draft/assets/paths/?path_prefix=sub-1": SUBJECT_1,
    f"{API}/000003/versions/draft/assets/?glob=%2Ab.nwb": ["sub-2/b.nwb"],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    versions = {"new.nwb": NEW, "old.nwb": OLD}
    sessions = DRAFT | {"new.nwb": "n3", "old.nwb": "n0"}
    quoted = {ODD: "sub-1/a b+c%26d%23é%2541.nwb"}
    want = [
        (f"dandi://dandi/000003@{versions.get(p, 'draft')}/{quoted.get(p, p)}", sessions[p])
        for p in SPELLINGS[name]
    ]
    assert list(sessions_of(name).items()) == want


@pytest.fixture(params=["public", "embargoed", "other host", "other host, embargoed"])
def dandiset(request, archive, monkeypatch):
    """The name of a draft, and the storage options that it needs."""
    number = "000004" if "embargoed" in request.param else "000003"
    if "other host" in request.param:
        root = archive.other.root.replace("://", "://me:hunter2@")
        name = f"{root}/api/dandisets/{number}/versions/draft/?token=hunter2"
        return name, TOKEN if "embargoed" in request.param else None
    monkeypatch.setenv("DANDI_API_KEY", KEY)
    return f"DANDI:{number}/draft", None


def test_the_index_can_be_given_back(dandiset, local):
    name, options = dandiset
    files = [local[path] for path in DRAFT]
    contents = read_contents(name, storage_options=options)
    names = contents.index.unique("file").tolist()
    assert all(got.endswith(path) for got, path in zip(names[1:], list(DRAFT)[1:], strict=True))
    assert b"hunter2" not in pickle.dumps(contents)
    pd.testing.assert_frame_equal(contents.droplevel(0), read_contents(files).droplevel(0))
    want = dict(zip(names, DRAFT.values(), strict=True))
    assert sessions_of(contents, storage_options=options) == want
    question = {"columns": ["spike_times", "electrodes.location"], "where": "snr > 1"}
    units = read_table(names, "units", **question, storage_options=options)
    assert_same(units.droplevel("file"), read_table(files, "units", **question).droplevel("file"))
    for file, session in want.items():
        nwb = FastNWBHDF5IO.read_nwb(file, storage_options=options)
        assert (nwb.identifier, nwb.units["spike_times"][1].tolist()) == (session, [1.5, 1.5])
        nwb.read_io.close()
        assert FastNWBHDF5IO.can_read(file, options) == (not file.endswith(".zarr"))
    with FastNWBHDF5IO(names[0], storage_options=options) as file:
        pickled = pickle.dumps(file.read(only="units").units.id.data)
    assert pickle.loads(pickled)[:].tolist() == [10, 11, 12]
    assert options or b"hunter2" not in pickled


def test_the_chunks_of_an_embargoed_store(archive, monkeypatch, tmp_path):
    nwb, values = tables.new_file(), np.arange(1.0, 41.0)
    nwb.add_acquisition(
        TimeSeries(name="s", data=ZarrDataIO(values, chunks=[7]), unit="V", rate=1.0)
    )
    archive.add("000005", {STORE: stores.save(nwb, tmp_path / "s.nwb.zarr")}, embargoed=True)
    monkeypatch.setenv("DANDI_API_KEY", KEY)
    nwb = FastNWBHDF5IO.read_nwb(f"dandi://dandi/000005/{STORE}")
    assert_same(nwb.acquisition["s"].data[:], values)
    nwb.read_io.close()


def test_listing_a_store_skips_the_pages_of_its_chunks(archive, tmp_path):
    nwb, store = tables.new_file(), tmp_path / "s.nwb.zarr"
    for name in ("s", "s0", "t"):
        data = ZarrDataIO(np.arange(1.0, 201.0), chunks=[1])
        nwb.add_acquisition(TimeSeries(name=name, data=data, unit="V", rate=1.0))
    with stores.writer(store) as writer:
        writer.write(nwb, consolidate_metadata=False)
    archive.add("000005", {STORE: store})
    assert_same(read_contents("DANDI:000005").droplevel(0), read_contents(store).droplevel(0))
    # The 200 chunks of one series alone fill ten pages.
    assert 1 < sum("prefix=acquisition%2F&" in f"{target}&" for target, _ in archive.api.seen) < 10


def test_a_store_is_no_hdf5_file():
    name = f"dandi://dandi/000003@draft/{STORE}"
    with pytest.raises(OSError, match=r"a Zarr store; read it with FastNWBHDF5IO\.read_nwb"):
        FastNWBHDF5IO(name)
    with pytest.raises(ValueError, match=r"\['only'\] need an HDF5 file"):
        FastNWBHDF5IO.read_nwb(name, only="units")
    with pytest.raises(ValueError, match="mode 'r' only"):
        FastNWBHDF5IO.read_nwb(name, "r+")


def test_a_dandiset_is_no_file():
    with pytest.raises(IsADirectoryError, match=r"DANDI:000003 names no single file"):
        FastNWBHDF5IO("DANDI:000003")
    assert not FastNWBHDF5IO.can_read("DANDI:000003")


def test_stocks_class_takes_a_name_under_enable():
    with fastnwb.enable(), NWBHDF5IO("dandi://dandi/000003/new.nwb") as file:
        assert file.read().identifier == "n3"


def test_the_routes_of_one_asset(archive):
    [asset] = archive.dandisets["000003"][OLD]
    route = f"{archive.other.root}/api/dandisets/000003/versions/{OLD}/assets/"
    assert sessions_of(f"{route}{asset.id}/") == {f"{route}?path=old.nwb": "n0"}
    assert sessions_of(f"{route}{asset.id}/download/") == {f"{route}{asset.id}/download/": "n0"}


def test_dandisets_among_other_files(local):
    got = sessions_of([f"DANDI:000003/{OLD}", local[ODD], "DANDI:000003"])
    assert list(got.values()) == ["n0", "n1", "n3"]


@pytest.mark.parametrize(
    "name",
    [
        "DANDI:000009",
        "DANDI:000009/draft",
        "DANDI:000003/0.1.2",
        "dandi://dandi/000003/nobody/",
        "dandi://dandi/000003/nothing.nwb",
        "dandi://dandi/000003@draft/sub-3/",
        "dandi://dandi/000003@draft/sub-1/v.mp4",
        f"{API}/000009",
    ],
)
def test_what_is_not_there(name):
    with pytest.raises(FileNotFoundError) as error:
        read_contents(name)
    assert str(error.value).count(name) == 1


@pytest.mark.parametrize("name", ["DANDI:3", "dandi://elsewhere/000003"])
def test_a_name_that_dandi_cannot_parse(name):
    with pytest.raises(ValueError, match=f"cannot read {name}"):
        read_sessions(name)


def test_the_name_of_one_asset_loses_its_secrets(archive):
    name = f"{archive.other.root}/api/dandisets/000003/versions/draft/assets/?path=sub-1/a.nwb"
    assert list(sessions_of(name.replace("://", "://me:hunter2@") + "&token=hunter2")) == [name]
    with pytest.raises(ValueError, match="give only one"):
        read_sessions(f"{name[:-5]}&glob=*b.nwb")


def test_a_name_follows_its_draft(archive, local):
    """It leads neither to an asset that was replaced, nor to one whose path starts alike."""
    names = list(sessions_of(f"{archive.other.root}/api/dandisets/000003/versions/draft"))[1:]
    archive.add("000003", {STORE: local[STORE], "sub-10/a.nwb": local["sub-1/a.nwb"]})
    with pytest.warns(UserWarning, match=r"(?s)skipped 2 of 4.*path=sub-1/a\.nwb: no asset"):
        assert sessions_of(names, errors="skip") == {names[1]: "n3", names[2]: "n0"}


@pytest.mark.parametrize("key", [None, "wrong-hunter2"])
def test_an_embargo_without_the_key(key, monkeypatch):
    name = "dandi://dandi/000004@draft/sub-2/b.nwb"
    monkeypatch.setenv("DANDI_API_KEY", KEY)
    assert FastNWBHDF5IO.can_read(name)
    monkeypatch.setenv("DANDI_API_KEY", key or "")
    for call in (lambda: read_sessions("DANDI:000004"), lambda: FastNWBHDF5IO(name)):
        with pytest.raises(PermissionError, match=r"embargoed.*set DANDI_API_KEY") as error:
            call()
        assert "hunter2" not in str(error.value)
    with pytest.raises(PermissionError, match="401"):
        read_sessions(name, storage_options={"headers": {"Authorization": "token wrong"}})


def test_requests_to_the_api(archive, monkeypatch):
    """A listing serves all its files, and one login serves all calls."""
    monkeypatch.setenv("DANDI_API_KEY", KEY)
    sessions = read_sessions("dandi://dandi/000004/sub-*.nwb")
    archive.api.seen.clear()
    read_sessions("dandi://dandi/000004/sub-*.nwb")
    assert len(archive.api.seen) == 1 + 2 + len(sessions)  # the dandiset, its pages, the downloads
    archive.api.seen.clear()
    read_sessions(sessions)
    assert len(archive.api.seen) == 2 * len(sessions)


def test_a_key_is_not_sent_to_a_public_store(archive):
    name = f"dandi://dandi/000003@draft/{STORE}"
    assert sessions_of(name, storage_options=TOKEN) == {name: "n3"}
    assert {login for _, login in archive.storage.seen} == {None}
    assert not [target for target, _ in archive.api.seen if "/zarr/" in target]


def test_workers_find_the_key_by_themselves(archive, monkeypatch):
    """The name has the mock's own host, as another process knows no stand-in for an instance."""
    name = f"{archive.other.root}/api/dandisets/000004/versions/draft/assets/?path=sub-2/"
    variable = f"{archive.other.root.removeprefix('http://')}_API_KEY"
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=loopback.guard_process) as executor:
        executor.submit(int).result()
        monkeypatch.setenv(variable, KEY)
        with pytest.raises(PermissionError, match=f"no API key was found; set {variable}"):
            sessions_of(name, executor=executor)
        executor.submit(set_variable, variable, KEY).result()
        assert list(sessions_of(name, executor=executor).values()) == ["n3"]


def set_variable(name, value):
    os.environ[name] = value


def test_a_pickle_loads_in_another_process(archive, monkeypatch, tmp_path):
    monkeypatch.setenv("DANDI_API_KEY", KEY)
    with FastNWBHDF5IO("dandi://dandi/000004@draft/sub-2/b.nwb") as file:
        (tmp_path / "ids").write_bytes(pickle.dumps(file.read().units.id.data))
    code = """
        import pickle
        from tests.support import loopback
        loopback.guard_process()
        from dandi import consts
        consts.known_instances["dandi"] = consts.DandiInstance("dandi", root, root + "/api")
        consts.known_instances_rev[root + "/api"] = "dandi"
        with open(file, "rb") as stream:
            assert pickle.load(stream)[:].tolist() == [10, 11, 12]
    """
    run_python(code, root=archive.root, file=tmp_path / "ids")


def test_plain_urls_do_not_import_dandi(archive):
    [asset] = archive.dandisets["000003"][OLD]
    code = """
        from tests.support import loopback
        loopback.guard_process()
        assert len(fastnwb.read_contents(url)) and fastnwb.FastNWBHDF5IO.can_read(url)
        assert "dandi" not in sys.modules
    """
    url = f"{archive.root}/api/dandisets/000003/versions/{OLD}/assets/{asset.id}/download/"
    run_python(code, url=url)


def test_a_folder_is_matched_by_its_case(archive, local):
    archive.add("000005", {"sub-A/a.nwb": local[ODD], "sub-a/a.nwb": local["sub-1/a.nwb"]})
    route = f"{API}/000005/versions/draft/assets/"
    names = ["dandi://dandi/000005/sub-A", f"{PAGE}/000005/draft/files?location=sub-A"]
    names += [
        f"{route}paths/?path_prefix=sub-A",
        f"{route}?path=sub-A",
        f"{route}?path=sub-A/a.nwb",
    ]
    for name in names:
        assert list(sessions_of(name).values()) == ["n1"]
    with pytest.raises(FileNotFoundError):
        read_sessions("dandi://dandi/000005/SUB-A/")


def test_a_web_site_that_dandi_does_not_know_tells_its_api(archive):
    name = f"{archive.other.root}/api/dandisets/000003/versions/{NEW}/assets/?path=new.nwb"
    assert sessions_of(f"{archive.other.root}/dandiset/000003") == {name: "n3"}


def api_route(server):
    return f"{server.root}/api/dandisets/000003/versions/draft"


def test_a_silent_api_is_given_up(serve, demo):
    (server := serve(demo)).fault = "stall"
    with network.timeouts((0.05, 0.05)), network.first_pause(0.001):
        with pytest.raises(OSError, match="timed out, after 2 attempts"):
            read_sessions(api_route(server))


def test_a_reply_that_is_no_archives(serve, tmp_path):
    (tmp_path / "page").write_text("<html>")
    with pytest.raises(OSError, match="not that of a DANDI archive"):
        read_sessions(api_route(serve(tmp_path / "page")))


def test_a_busy_api_is_waited_out_in_silence(archive, capfd, caplog):
    archive.api.faults = [429, 503, 500]
    with network.first_pause(0.001):
        assert list(sessions_of("DANDI:000003").values()) == ["n3"]
    assert (archive.api.faults, *capfd.readouterr(), caplog.text) == ([], "", "", "")


@pytest.mark.parametrize("where", ["option", "environment"])
def test_look_ups_go_through_the_proxy(archive, serve, demo, monkeypatch, where):
    (proxy := serve(demo)).fault = 403
    options = {"proxy": proxy.root} if where == "option" else None
    if where == "environment":
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", proxy.root)
    with pytest.raises(PermissionError, match="403"):
        read_sessions("DANDI:000003", storage_options=options)
    assert (proxy.targets, archive.api.seen) == ([f"{archive.root}/api/dandisets/000003/"], [])


def test_dandi_does_not_ask_for_its_latest_release(archive, monkeypatch):
    monkeypatch.delenv("DANDI_NO_ET", raising=False)
    code = """
        from tests.support import loopback
        with loopback.guarded():
            assert len(fastnwb.read_sessions(name)) == 1
        assert "etelemetry" not in sys.modules and "DANDI_NO_ET" not in os.environ
    """
    done = run_python(code, name=f"{archive.other.root}/api/dandisets/000003")
    assert (done.stdout, done.stderr) == ("reached the end\n", "")


EMBARGOED = "dandi://dandi/000004@draft/sub-2/b.nwb"


@pytest.fixture
def keys(monkeypatch):
    """The passwords of a keyring in memory, by service and user."""
    stored = {}
    backend = SimpleNamespace(get_password=lambda *where: stored.get(where))
    monkeypatch.setattr(keyring, "get_keyring", lambda: backend)
    monkeypatch.setattr(
        keyring, "set_password", lambda *given: stored.update({given[:2]: given[2]})
    )
    return stored


@contextmanager
def terminal(*answers):
    """Pretend to be at a terminal. Gives the mock of the prompt without echo."""
    with (
        mock.patch.object(sys, "stdin", mock.Mock(closed=False)),
        mock.patch.object(sys, "stderr", mock.Mock(closed=False)),
        mock.patch.object(dandi_login, "getpass", side_effect=answers) as prompt,
    ):
        yield prompt


def test_a_jobs_input_is_left_alone(archive, monkeypatch, capfd):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{KEY}\n"))
    with pytest.warns(UserWarning, match="no API key was found"):
        assert not sessions_of([EMBARGOED], errors="skip")
    assert (sys.stdin.read(), *capfd.readouterr()) == (f"{KEY}\n", "", "")
    assert {login for _, login in archive.api.seen} == {None}


def test_a_terminal_is_asked_until_the_key_is_right_and_never_by_can_read(keys):
    with terminal("wrong", KEY) as prompt:
        with pytest.warns(UserWarning, match="embargoed"):
            assert not FastNWBHDF5IO.can_read(EMBARGOED)
        assert not prompt.called
        assert list(sessions_of([EMBARGOED] * 3).values()) == ["n3"]
    assert (prompt.call_count, keys) == (2, {("dandi-api-dandi", "key"): KEY})


def test_an_empty_answer_serves_all_files():
    with terminal("") as prompt, pytest.warns(UserWarning, match="skipped 3 of 3"):
        read_sessions([EMBARGOED] * 3, errors="skip")
    assert prompt.call_count == 1


def test_a_keyring_that_would_ask_for_its_password_needs_a_terminal(monkeypatch, tmp_path):
    ask = mock.Mock(return_value="made-up")
    monkeypatch.setattr("getpass.getpass", ask)
    monkeypatch.setattr(EncryptedKeyring, "file_path", str(tmp_path / "keyring"))
    EncryptedKeyring().set_password("dandi-api-dandi", "key", KEY)
    monkeypatch.setattr(keyring, "get_keyring", EncryptedKeyring)
    ask.reset_mock()
    with pytest.raises(PermissionError, match="no API key was found"):
        read_sessions(EMBARGOED)
    assert not ask.called
    with terminal():
        assert sessions_of(EMBARGOED) == {EMBARGOED: "n3"}


@pytest.mark.parametrize("where", ["environment", "keyring"])
def test_a_key_that_was_found_is_in_no_pickle(keys, monkeypatch, where):
    if where == "keyring":
        keys["dandi-api-dandi", "key"] = KEY
    else:
        monkeypatch.setenv("DANDI_API_KEY", KEY)
    with PicklingExecutor() as executor:
        got = sessions_of("DANDI:000004", executor=executor)
    assert list(got.values()) == list(DRAFT.values())
    with FastNWBHDF5IO(EMBARGOED) as file:
        ids = file.read().units.id.data
        pickled = pickle.dumps((ids, fastnwb.to_dask(ids)))
    assert [np.asarray(ids).tolist() for ids in pickle.loads(pickled)] == [[10, 11, 12]] * 2
    store = FastNWBHDF5IO.read_nwb(f"dandi://dandi/000004@draft/{STORE}")
    pickled += pickle.dumps(store.units.id.data)
    store.read_io.close()
    assert b"hunter2" not in pickled + b"".join(executor.pickles)


def test_the_command(capsys):
    assert main(["--list", "DANDI:000003", "DANDI:000009"]) == 2
    out, err = capsys.readouterr()
    assert out.startswith(f"dandi://dandi/000003@{NEW}/new.nwb\n")
    assert "cannot read DANDI:000009" in err


def test_the_manual_goes_from_a_name_to_a_psth(archive, demo, serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    archive.add("000003", {"sub-1/a.nwb": demo, "sub-2/b.nwb": demo}, NEW)
    docs.run_page(docs.DANDI, demo, serve)
    found = docs.run_recipe("Units by brain area", {"ecephys*.nwb": "DANDI:000003"})
    with NWBHDF5IO(demo) as file:
        nwb = file.read()
        grid = nwb.trials["start_time"][:][:, None] + found["edges"]
        trains = nwb.units.to_dataframe().query("quality == 'good'").spike_times
    counts = np.stack([np.diff(train.searchsorted(grid)) for train in trains])
    assert list(found["rates"]) == [
        f"dandi://dandi/000003@{NEW}/sub-{p}.nwb" for p in ("1/a", "2/b")
    ]
    for rates in found["rates"].values():
        np.testing.assert_allclose(rates, counts.mean(axis=1) / np.diff(found["edges"]))
