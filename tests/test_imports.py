"""A job imports only the libraries that it needs, and loses nothing by that."""

import ast
import inspect
import os
import pickle
import subprocess
import sys
import textwrap
from datetime import datetime, timezone
from pathlib import Path

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO, NWBFile, TimeSeries

import fastnwb

LIBRARIES = ("h5py", "pandas", "hdmf", "pynwb")
VALUES = np.arange(12.0)


def imported_by(code, **names):
    """Run code in a new interpreter, and return which of the libraries it has imported."""
    lines = ["import pickle, sys", f"globals().update({names!r})", textwrap.dedent(code)]
    lines.append(f"print('\\n', *(name for name in {LIBRARIES} if name in sys.modules))")
    environment = os.environ | {"PYTHONPATH": str(Path(fastnwb.__file__).parents[1])}
    command = [sys.executable, "-c", "\n".join(lines)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1].split()


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    nwb = NWBFile("a session", "id", datetime(2020, 1, 1, tzinfo=timezone.utc))
    nwb.add_acquisition(TimeSeries(name="lfp", data=VALUES, rate=1.0, unit="V"))
    nwb.add_unit_column("quality", "how good it is")
    nwb.add_unit(spike_times=[1.0, 2.0], quality="göod")
    path = str(tmp_path_factory.mktemp("imports") / "session.nwb")
    with NWBHDF5IO(path, "w") as io:
        io.write(nwb)
    return path


def pickled(location, part=lambda nwb: nwb.acquisition["lfp"].data):
    with fastnwb.FastNWBHDF5IO(location) as io:
        return pickle.dumps(part(io.read()))


def test_the_package_alone_imports_none_and_lists_its_names():
    code = "import fastnwb; assert [n for n in dir(fastnwb) if n[0] != '_'] == fastnwb.__all__"
    assert imported_by(code) == []
    with pytest.raises(AttributeError, match="no attribute 'read_tables'"):
        fastnwb.read_tables  # noqa: B018


def test_type_checkers_see_the_names_that_programs_get():
    nodes = ast.walk(ast.parse(inspect.getsource(fastnwb)))
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
    seen = {alias.name: node.module for node in imports for alias in node.names}
    names = {}
    exec("from fastnwb import *", names)
    for name in fastnwb.__all__:
        assert names[name] is getattr(sys.modules[seen[name]], name)


def test_listing_a_file_needs_only_h5py(session):
    code = """
        import runpy
        sys.argv[1:] = "--list", session
        try:
            runpy.run_module("fastnwb", run_name="__main__")
        except SystemExit as end:
            assert end.code == 0
    """
    assert imported_by(code, session=session) == ["h5py"]


def test_surveys_of_plain_columns_need_no_hdmf(session):
    code = """
        import fastnwb
        units = fastnwb.read_table(session, "units", where="id == 0", session="identifier")
        assert units.values.tolist() == [["g\\xf6od", "id"]]
        assert len(fastnwb.read_sessions(session)) == 1 and len(fastnwb.read_contents(session)) == 2
    """
    assert imported_by(code, session=session) == ["h5py", "pandas"]


def test_threads_may_be_the_first_to_need_pynwb(session):
    code = """
        import fastnwb
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            units = fastnwb.read_table([session] * 8, "units", columns="spike_times", executor=pool)
        assert [list(cell) for cell in units.spike_times] == [[1, 2]] * 8
    """
    assert imported_by(code, session=session) == list(LIBRARIES)


def test_an_unpickled_dataset_reads_and_pickles_with_only_h5py(session):
    code = "assert pickle.loads(pickle.dumps(pickle.loads(stored)))[3] == 3"
    assert imported_by(code, stored=pickled(session)) == ["h5py"]


def test_a_task_of_dask_needs_no_hdmf(session):
    cloudpickle = pytest.importorskip("cloudpickle")
    pytest.importorskip("dask.array")
    with fastnwb.FastNWBHDF5IO(session) as io:
        stored = cloudpickle.dumps(fastnwb.to_dask(io.read().acquisition["lfp"].data))
    code = "assert pickle.loads(stored).compute()[3] == 3"
    assert "hdmf" not in imported_by(code, stored=stored)


def test_unpickled_text_pickles_again(session):
    code = "assert pickle.loads(pickle.dumps(pickle.loads(stored)))[0] == 'g\\xf6od'"
    assert "hdmf" in imported_by(code, stored=pickled(session, lambda nwb: nwb.units.quality.data))


def test_a_dataset_of_an_unpickled_class_pickles(session):
    code = "pickle.dumps(pickle.loads(stored).read_nwb(session).acquisition['lfp'].data)"
    assert "pynwb" in imported_by(code, stored=pickle.dumps(fastnwb.FastNWBHDF5IO), session=session)


@pytest.mark.parametrize(
    "first", ["import pynwb", "import hdmf.common", "from fastnwb import enable"]
)
def test_pynwb_that_is_imported_later_copies_an_unpickled_url(session, serve, tmp_path, first):
    code = """
        data = pickle.loads(stored)
        assert data[3] == 3 and "hdmf" not in sys.modules
        exec(first)
        import datetime, pynwb
        nwb = pynwb.NWBFile("a copy", "id", datetime.datetime.now().astimezone())
        nwb.add_acquisition(pynwb.TimeSeries(name="lfp", data=data, rate=1.0, unit="V"))
        with pynwb.NWBHDF5IO(copy, "w") as io:
            io.write(nwb)
    """
    copy = str(tmp_path / "copy.nwb")
    imported_by(code, stored=pickled(serve(session).url), copy=copy, first=first)
    with h5py.File(copy) as file:
        assert isinstance(file.get("acquisition/lfp/data", getlink=True), h5py.HardLink)
        np.testing.assert_array_equal(file["acquisition/lfp/data"], VALUES)


def test_opening_keeps_the_size_of_hdmfs_chunk_cache(session):
    def cache_of(io):
        return io.read().acquisition["lfp"].data.id.get_access_plist().get_chunk_cache()

    with NWBHDF5IO(session) as io:
        alone = cache_of(io)
    with fastnwb.FastNWBHDF5IO(session) as io, NWBHDF5IO(session) as beside:
        assert cache_of(io) == cache_of(beside) == alone
        apart = pickle.loads(pickle.dumps(io.read().acquisition["lfp"].data))
        assert apart.id.get_access_plist().get_chunk_cache() == alone
        del apart
    unpickled = pickle.loads(pickled(session))
    with NWBHDF5IO(session) as beside:
        assert cache_of(beside) == unpickled.id.get_access_plist().get_chunk_cache() == alone
