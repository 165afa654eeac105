"""Frames as ``files``, and which texts are names on DANDI. No test here imports dandi."""

import shutil
import sys

import pandas as pd
import pytest

from fastnwb import FastNWBHDF5IO, read_contents, read_sessions, read_table
from tests.support.urls import display_name, hide_dandi, is_dandi_name


def test_a_frame_stands_for_the_files_of_its_rows(files):
    sessions, units = read_sessions(files), read_table([files[3], *files[:2]], "units")
    contents = read_contents(files)
    for frame, numbers in [
        (sessions[sessions.session_id != "s1"][::-1], [3, 2, 0]),
        (units, [3, 0, 1]),
        (units.query("snr == 0.1"), [1]),
        (units.query("snr == 0.1").index, [1]),
        (units.reset_index(), [3, 0, 1]),
        (units.groupby("file").size().to_frame(), [0, 1, 3]),
        (contents.query("type == 'Units'"), [0, 1, 3]),
        (contents.query("type == 'Nothing'"), []),
    ]:
        want = [files[number] for number in numbers]
        assert read_sessions(frame).index.tolist() == want
        assert read_contents(frame).index.unique("file").tolist() == want
        assert read_table(frame, "electrodes").index.unique("file").tolist() == want


def test_a_frame_without_files(files):
    for frame in (read_table(files[0], "units").loc[files[0]], pd.DataFrame()):
        with pytest.raises(TypeError, match="an index or a column named 'file'"):
            read_sessions(frame)


@pytest.mark.parametrize(
    "text",
    [
        "https://host/dandisets/000003/sub-1/a.nwb",
        "https://host/dandiset/000003/a.nwb",
        "https://host/api/dandisets/000003/versions/draft/assets/1-a/download/",
        "https://host/api/dandisets/000003/versions/draft/assets/a.nwb",
        "https://host/api/assets/1-a/download/",
        "https://host/a.nwb?from=/dandiset/000003",
        "https://host?from=/dandiset/000003",
        "s3://dandiarchive/dandisets/000003",
        "dandi.000003",
        "C:000003",
    ],
)
def test_what_is_no_name_on_dandi(text):
    assert not is_dandi_name(text)


@pytest.mark.skipif(sys.platform == "win32", reason="a name cannot have a colon")
def test_a_local_folder_is_never_taken_for_a_dandiset(files, tmp_path, monkeypatch):
    hide_dandi(monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "DANDI:000003").mkdir()
    shutil.copy(files[0], "DANDI:000003/a.nwb")
    assert read_sessions("DANDI:000003").identifier.to_dict() == {"DANDI:000003/a.nwb": "n0"}


def test_without_dandi_the_error_says_what_to_install(monkeypatch):
    hide_dandi(monkeypatch)
    for name in ("DANDI:000003", "dandi://dandi/000003/a.nwb"):
        for call in (FastNWBHDF5IO, lambda files: read_sessions(files, errors="skip")):
            with pytest.raises(ImportError, match=r"needs the extra fastnwb\[dandi\]"):
                call(name)


def test_messages_show_the_path_of_an_asset_and_no_other_parameter():
    route = "host/api/dandisets/000003/versions/draft/assets/?path=a.nwb"
    assert display_name(f"https://me:secret@{route}&token=secret") == f"https://{route}"
