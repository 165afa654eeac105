"""A part says what it is, and its paths still lead somewhere."""

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO
from pynwb.image import ImageSeries

from fastnwb import save_part
from tests.saving.conftest import series
from tests.support import tables


@pytest.fixture
def session(tmp_path):
    nwb = tables.new_file()
    nwb.notes = "Slept well."
    nwb.add_acquisition(series("long", np.arange(9.0), rate=1.0))
    nwb.add_acquisition(series("short", np.arange(2.0), rate=1.0))
    nwb.add_trial(start_time=0.0, stop_time=1.0)
    nwb.add_trial(start_time=2.0, stop_time=3.0)
    videos = {"external_file": ["videos/a.avi", "https://example.org/b.avi"], "format": "external"}
    frames = {"starting_frame": [0, 1], "timestamps": [0.0, 1.0]}
    nwb.add_acquisition(ImageSeries(name="camera", unit="", **videos, **frames))
    (tmp_path / "private").mkdir()
    return tables.save(nwb, tmp_path / "private/session.nwb")


def object_ids(path):
    with h5py.File(path) as file:
        names = ("/", "acquisition/long", "acquisition/short", "intervals/trials")
        return {name: file[name].attrs["object_id"] for name in names}


def test_its_own_fields(session, path):
    save_part(session, path, rows={"trials": [1]}, between=(0, 4), skip="*camera")
    with NWBHDF5IO(session) as old, NWBHDF5IO(path) as new:
        whole, part = old.read(), new.read()
        assert part.identifier != whole.identifier
        assert part.file_create_date[:-1] == whole.file_create_date
        assert part.file_create_date[-1] > whole.file_create_date[-1]
        notes = part.notes
    assert notes.startswith("Slept well.")
    assert "private" not in notes
    for said in ("'session.nwb'", "'test'", "trials': 1", "(0, 4)", "*camera", "whole session"):
        assert said in notes
    before, after = object_ids(session), object_ids(path)
    assert [name for name in before if before[name] == after[name]] == ["acquisition/short"]


def test_a_part_of_a_part(session, tmp_path, path):
    save_part(session, tmp_path / "first.nwb", identifier="première")
    save_part(tmp_path / "first.nwb", path, identifier="second")
    with NWBHDF5IO(path) as io:
        nwb = io.read()
        assert (nwb.identifier, len(nwb.file_create_date)) == ("second", 3)
        assert nwb.notes.index("session.nwb") < nwb.notes.index("première")


def test_no_secret_of_a_url(session, path, serve):
    url = serve(session).url
    save_part(f"{url}?token=SECRET", path)
    assert b"SECRET" not in path.read_bytes()
    with h5py.File(path) as file:
        video = file["acquisition/camera/external_file"].asstr()[0]
    assert video == f"{url.rpartition('/')[0]}/videos/a.avi"


@pytest.mark.parametrize(("folder", "video"), [(".", "private/videos"), ("private", "videos")])
def test_a_relative_path_to_a_video(session, tmp_path, folder, video):
    save_part(session, tmp_path / folder / "part.nwb")
    with NWBHDF5IO(tmp_path / folder / "part.nwb") as io:
        camera = io.read().acquisition["camera"]
        assert list(camera.external_file) == [f"{video}/a.avi", "https://example.org/b.avi"]
        assert list(camera.starting_frame) == [0, 1]


@pytest.mark.parametrize("name", ["session.h5", "session"])
def test_a_video_beside_a_url_of_any_name(session, path, serve, name):
    url = f"{serve(session).root}/{name}"
    save_part(url, path)
    with h5py.File(path) as file:
        video = file["acquisition/camera/external_file"].asstr()[0]
    assert video == f"{url.rpartition('/')[0]}/videos/a.avi"


def test_a_download_link_has_no_folder(session, path, serve):
    url = f"{serve(session).root}/download/"
    with pytest.warns(UserWarning, match="camera/external_file.* has relative paths"):
        save_part(url, path)
    with h5py.File(path) as file:
        assert file["acquisition/camera/external_file"].asstr()[0] == "videos/a.avi"
