"""Whatever goes wrong, the source and the target are as they were, and no scrap is left."""

import io
import itertools
import os
import shutil
import signal
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from pynwb import H5DataIO

from fastnwb import save_part
from fastnwb._saving.draft import Draft
from tests.saving.conftest import series
from tests.support import tables, tuning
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
        if frame.f_code is Draft.write.__code__ and next(calls) == call:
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
        fastnwb.save_part(source, path, only=[])
        before = open(path, "rb").read()
        for limit in range(0, os.path.getsize(source) - 50_000, 23_000):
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
        tuning.costs(BOX_BYTES=2**20, PROGRESS_AFTER_SECONDS=0),
        mock.patch.object(sys, "stderr", shown),
    ):
        tracemalloc.start()
        save_part(source, path, between=(5, 250_000), overwrite=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 32e6 / 4
    assert "/32.0M" in shown.getvalue()
