"""Whatever goes wrong, the source and the target are as they were, and no scrap is left."""

import io
import itertools
import os
import shutil
import signal
import stat
import sys
import tracemalloc
from unittest import mock

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO, H5DataIO

from fastnwb import save_part
from tests.saving.conftest import series
from tests.support import tables, tuning
from tests.support.drafts import DRAFT_WRITE, while_writing
from tests.support.process import run_python


def test_an_existing_target(source, path):
    path.write_text("old")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        save_part(source, path)
    assert path.read_text() == "old"
    save_part(source, path, only="units", overwrite=True)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_source_under_any_name(source, tmp_path, overwrite):
    own = shutil.copy(source, tmp_path / "own.nwb")
    os.link(own, tmp_path / "hard.nwb")
    for given in (own, f"file://{own.as_posix()}"):
        for target in (own, tmp_path / "hard.nwb", f"{tmp_path}/../{tmp_path.name}/own.nwb"):
            with pytest.raises(ValueError, match="is the source"):
                save_part(given, target, overwrite=overwrite)
    assert own.read_bytes() == source.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"rows": [0]}, TypeError, "rows must map"),
        ({"rows": {"unit": [0]}}, KeyError, "there are: units"),
        ({"rows": {"units": [0]}, "only": "epochs"}, KeyError, "no table that is saved"),
        ({"rows": {"units": [7]}}, IndexError, "out of range"),
        ({"identifier": 3}, TypeError, "identifier must be text"),
        ({"identifier": ""}, ValueError, "must not be empty"),
        ({"skip": "nowhere"}, KeyError, "no 'nowhere'"),
        ({"between": 3}, TypeError, "must be .start, stop."),
        ({"between": (2, 1)}, ValueError, "stop before it starts"),
        ({"between": (np.nan, 1)}, ValueError, "stop before it starts"),
        ({"only": "nowhere"}, KeyError, "no 'nowhere'"),
    ],
)
def test_bad_arguments(source, path, arguments, kind, message):
    with pytest.raises(kind, match=message):
        save_part(source, path, **arguments)
    assert not os.listdir(path.parent)


def test_a_store_and_bad_targets(source, tmp_path, path):
    (tmp_path / "a.zarr").mkdir()
    (tmp_path / "a.zarr/.zgroup").write_text("{}")
    with pytest.raises(ValueError, match="Zarr store"):
        save_part(tmp_path / "a.zarr", path)
    with pytest.raises(FileNotFoundError, match="folder of the target"):
        save_part(source, tmp_path / "no/part.nwb")
    with pytest.raises(ValueError, match="local path"):
        save_part(source, "memory://part.nwb")


@pytest.mark.parametrize("call", [0, 5, 60])
@pytest.mark.slow
def test_ctrl_c_while_hdf5_writes(source, path, call):
    def interrupt(frame, event, argument):
        if frame.f_code is DRAFT_WRITE and next(calls) == call:
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    path.write_text("old")
    calls, tracer = itertools.count(), sys.gettrace()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            save_part(source, path, overwrite=True)
    finally:
        sys.settrace(tracer)
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert (os.listdir(path.parent), path.read_text()) == ([path.name], "old")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on the size of a file")
def test_a_full_disk(source, path):
    run_python(
        """
        import resource
        fastnwb.save_part(source, path)
        size = os.path.getsize(path)
        fastnwb.save_part(source, path, only=[], overwrite=True)
        before = open(path, "rb").read()
        for limit in range(0, size - 10_000, size // 10):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            with pytest.raises(OSError, match="cannot write .*test.nwb: File too large"):
                fastnwb.save_part(source, path, overwrite=True)
            assert len(os.listdir(os.path.dirname(path))) == 1
            assert open(path, "rb").read() == before
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        fastnwb.save_part(source, path, overwrite=True)
        """,
        source=source,
        path=path,
    )


@pytest.mark.parametrize("options", [{}, {"chunks": (1000, 8), "compression": "gzip"}])
@pytest.mark.slow
def test_memory_is_bounded_and_progress_shows(tmp_path, path, options):
    nwb = tables.new_file()
    nwb.add_acquisition(series("s", H5DataIO(np.ones((250_000, 16)), **options), rate=1.0))
    source = tables.save(nwb, tmp_path / "source.nwb")
    save_part(source, path, only=[])
    shown = io.StringIO()
    shown.isatty = lambda: True
    with (
        tuning.saving_in_steps_of(2**20),
        tuning.progress_at_once(),
        mock.patch.object(sys, "stderr", shown),
    ):
        tracemalloc.start()
        save_part(source, path, between=(5, 250_000), overwrite=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 32e6 / 4
    assert "/32.0M" in shown.getvalue()


@pytest.fixture
def plain(tmp_path):
    nwb = tables.new_file()
    nwb.add_acquisition(series("s", np.arange(9.0), rate=1.0))
    (tmp_path / "from").mkdir()
    return tables.save(nwb, tmp_path / "from/plain.nwb")


@pytest.mark.parametrize("way", ["link", "chain", "virtual", "external", "broken"])
def test_a_linked_file_that_is_not_saved_is_no_target(plain, way):
    raw, middle = (shutil.copy(plain, plain.with_name(name)) for name in ("raw.nwb", "middle.nwb"))
    with h5py.File(middle, "a") as file:
        file["acquisition/far"] = h5py.ExternalLink("raw.nwb", "/acquisition/s")
    with h5py.File(plain, "a") as file:
        if way == "virtual":
            layout = h5py.VirtualLayout((9,), "f8")
            layout[:] = h5py.VirtualSource("raw.nwb", "acquisition/s/data", (9,))
            file["acquisition/s"].create_virtual_dataset("x", layout)
        elif way == "external":
            file["acquisition/s"].create_dataset("x", (8,), "u1", external=[(str(raw), 0, 8)])
        else:
            name = "middle.nwb" if way == "chain" else "raw.nwb"
            file["analysis/other"] = h5py.ExternalLink(name, "/acquisition/s")
    if way == "broken":
        raw.unlink()
    for given in (plain, plain.as_uri()):
        with pytest.raises(ValueError, match="a file that it links to"):
            save_part(given, f"{raw.parent}/../from/raw.nwb", only=[], overwrite=True)


@pytest.mark.parametrize("which", ["plain.nwb", "raw.nwb"])
def test_a_source_that_changes_midway(plain, path, which):
    shutil.copy(plain, plain.with_name("raw.nwb"))
    with h5py.File(plain, "a") as file:
        file["analysis/other"] = h5py.ExternalLink("raw.nwb", "/acquisition/s")
    with (
        while_writing(lambda _: os.utime(plain.with_name(which), (1, 1))),
        pytest.raises(OSError, match=f"{which} has changed"),
    ):
        save_part(plain, path)
    assert os.listdir(path.parent) == ["from"]


def test_a_source_that_is_open_for_writing(plain, path):
    with NWBHDF5IO(plain, "a"), pytest.raises(ValueError, match="close it"):
        save_part(plain, path)
    save_part(plain, path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
@pytest.mark.parametrize(
    ("of_source", "of_target", "expected"),
    [(0o600, None, 0o600), (0o444, None, 0o644), (0o644, 0o600, 0o600), (0o640, 0o666, 0o640)],
)
def test_no_more_readable_than_the_source(plain, path, of_source, of_target, expected):
    plain.chmod(of_source)
    if of_target:
        path.touch()
        path.chmod(of_target)
    modes, umask = [], os.umask(0o022)
    try:
        with while_writing(lambda draft: modes.append(os.stat(draft).st_mode)):
            save_part(plain, path, overwrite=True)
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(mode) for mode in (*modes, path.stat().st_mode)] == [expected] * 2


def test_an_abandoned_draft_is_removed_and_one_in_use_is_not(plain, path):
    def save_again(draft):
        save_part(plain, path)
        assert os.path.exists(draft)
        drafts.append(draft)

    drafts = []
    with while_writing(save_again):
        save_part(plain, path, overwrite=True)
    shutil.copy(plain, drafts[0])  # as a killed process leaves it
    save_part(plain, other := path.with_name("other.nwb"))
    assert os.path.exists(drafts[0])
    save_part(plain, path, overwrite=True)
    assert set(os.listdir(path.parent)) == {"from", path.name, other.name}
