"""Which files a survey reads, how, and what it makes of bad ones."""

import io
import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timezone
from pathlib import Path
from unittest import mock

import h5py
import pytest
from pynwb import NWBHDF5IO, NWBFile
from pynwb.file import Subject

from fastnwb import read_sessions, read_table
from tests.support import hdf5, surveys, tables, tuning
from tests.support.checks import assert_same


def test_every_field_is_pynwbs(path):
    fields = read_sessions([]).columns
    texts = {name: f"é {name}" for name in fields if "." not in name}
    texts |= {"keywords": ["a", "b"], "experimenter": ["c"], "was_generated_by": [["d", "1"]]}
    start = texts["session_start_time"] = datetime(2020, 1, 2, 3, 4, 5, 678, timezone.utc)
    texts |= {"timestamps_reference_time": start.replace(day=1), "file_create_date": [start] * 2}
    known = {argument["name"] for argument in NWBFile.__init__.__docval__["args"]}
    nwb = NWBFile(**{name: value for name, value in texts.items() if name in known})
    own = {name: name for name in ("age", "description", "genotype", "sex", "species", "strain")}
    nwb.subject = Subject(**own, weight=0.02, date_of_birth=start, age__reference="gestational")
    with NWBHDF5IO(tables.save(nwb, path)) as stock:
        surveys.check_session(path, stock.read())
    assert {f"subject.{name}" for name in Subject.__nwbfields__} <= set(fields)


@pytest.mark.filterwarnings("ignore:Date is missing timezone")
def test_what_older_files_store_otherwise(files, path):
    with h5py.File(shutil.copy(files[0], path), "r+") as file:
        del file["session_start_time"]
        file["session_start_time"], file["general/experimenter"] = "2019-03-04 05:06", "one"
        file.attrs["nwb_version"] = "2.2.5"
    with NWBHDF5IO(path) as stock:
        surveys.check_session(path, stock.read())


def test_ways_to_name_files(files, monkeypatch):
    folder = Path(files[0]).parents[1]
    (folder / ".git").mkdir(exist_ok=True)
    (folder / ".git" / "copy.nwb").touch()
    for given in (folder, str(folder), map(Path, files), tuple(files)):
        assert read_sessions(given).index.tolist() == files
    assert read_sessions(files[1]).identifier.to_dict() == {files[1]: "n1"}
    assert read_sessions([files[3], files[0], files[3]]).session_id.tolist() == ["s3", "s0", "s3"]
    assert read_sessions([]).shape == (0, len(surveys.session_fields()))
    monkeypatch.chdir(folder)
    assert read_sessions("**/ses[13].nwb").session_id.tolist() == ["s1", "s3"]
    with pytest.raises(FileNotFoundError, match=r"no NWB file was found for \*\.h5"):
        read_sessions("*.h5")
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(folder))
    assert read_sessions(["~/" + os.path.relpath(files[1])]).session_id.tolist() == ["s1"]
    with pytest.raises(TypeError, match="paths or URLs"):
        read_sessions([3])


@pytest.mark.parametrize("kind", ["missing", "folder", "text", "not NWB", "truncated", "URL"])
def test_a_bad_file_is_named(files, path, serve, kind):
    bad = path
    if kind == "folder":
        path.mkdir()
    elif kind == "text":
        path.write_text("hello")
    elif kind == "not NWB":
        hdf5.write(path, [1])
    elif kind == "truncated":
        path.write_bytes(Path(files[0]).read_bytes()[:9000])
    elif kind == "URL":
        (server := serve(path)).fault = 403
        bad = f"{server.root}/test.nwb?token=" + "hunter2"
    with pytest.raises(OSError, match=r"^cannot read \S*test\.nwb: \w") as error:
        read_sessions([files[0], bad])
    with pytest.warns(UserWarning, match="skipped 1 of 3 files") as caught:
        got = read_table([files[0], bad, files[1]], "units", errors="skip")
    assert (len(got), len(caught)) == (6, 1)
    assert str(error.value) in str(caught[0].message)
    assert "hunter2" not in str(error.value)


QUESTION = {"columns": ["spike_times", "electrodes.location"], "where": "snr > 1", "session": "lab"}


@pytest.mark.slow
def test_urls_are_read_at_once(files, serve):
    server = serve(files[0], delay_seconds=0.2)
    urls = [f"{server.url}?copy={i}" for i in range(6)]
    got = read_table(urls, "units", **QUESTION, storage_options={"headers": {"X-Key": "k"}})
    assert got.index.unique("file").tolist() == urls
    assert_same(
        got.droplevel("file"), read_table([files[0]] * 6, "units", **QUESTION).droplevel("file")
    )
    assert (server.most_in_flight, {headers["X-Key"] for headers in server.headers}) == (6, {"k"})


def test_an_interrupt_leaves_the_other_files_unread(files, serve):
    server = serve(files[0], delay_seconds=0.05)
    with surveys.interrupted(urls_at_once=2), pytest.raises(KeyboardInterrupt):
        read_sessions([server.url] * 50)
    assert server.requests <= 2


@pytest.mark.slow
def test_worker_processes(files, monkeypatch):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        executor.submit(os.getpid).result()
        monkeypatch.chdir(Path(files[0]).parents[1])
        got = read_table("sub-[01]/*", "units", **QUESTION, executor=executor)
        assert_same(got, read_table("sub-[01]/*", "units", **QUESTION))
        assert executor.submit(int).result() == 0


def test_no_file_stays_open(files):
    before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    kept = read_table(files[:2] * 5, "units", **QUESTION), read_sessions(files)
    assert (h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) <= before, len(kept[0])) == (True, 15)
    h5py.File(files[0], "r+").close()


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_only_on_a_terminal(files, terminal):
    shown = io.StringIO()
    shown.isatty = lambda: terminal
    with (
        mock.patch.object(sys, "stderr", shown),
        tuning.progress_at_once(),
    ):
        read_sessions(files)
    assert ("1/4" in shown.getvalue()) == terminal
