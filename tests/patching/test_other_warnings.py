"""What other code does with ``warnings`` turns nothing off, and loses no warning of a schema."""

import json
import os
import shutil
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import h5py
import pytest
from hdmf.backends.hdf5 import HDF5IO
from pynwb import NWBHDF5IO

from fastnwb import FastNWBHDF5IO
from tests.support import techniques
from tests.support.opened import outcome
from tests.support.process import run_python


@pytest.fixture
def newer(session, path):
    """A file whose schema makes hdmf warn, and which no other test has loaded."""
    with h5py.File(shutil.copy(session, path), "r+") as file:
        (version,) = file["specifications/core"].values()
        description = json.loads(version.pop("namespace")[()])
        description["namespaces"][0] |= {"version": "99.0.0", "doc": str(path)}
        version["namespace"] = json.dumps(description)
    return path


def check_beside_busy_thread(path, action):
    """Runs in a process of its own, in which fastnwb has not yet read anything."""

    def catch():
        while not done.is_set():
            with warnings.catch_warnings(record=True):
                warnings.simplefilter(action)
                done.wait(0.0001)

    techniques.pose_as_unknown_release()
    done = threading.Event()
    sys.setswitchinterval(0.0001)
    with ThreadPoolExecutor(1) as pool, mock.patch("warnings.warn_explicit"):
        pool.submit(catch)
        try:
            FastNWBHDF5IO.read_nwb(path)
            assert [(t.name, t.cause) for t in techniques.all_techniques() if not t.is_on()] == []
        finally:
            done.set()
    want = outcome(partial(NWBHDF5IO, path))
    assert want[1]
    with mock.patch.object(HDF5IO, "load_namespaces", side_effect=AssertionError):
        assert outcome(partial(FastNWBHDF5IO, path)) == want


@pytest.mark.slow
@pytest.mark.parametrize("action", ["ignore", "error", "always"])
def test_a_busy_thread_turns_nothing_off_and_loses_no_warning(newer, action):
    code = f"from {__name__} import check_beside_busy_thread as check; check(path, action)"
    run_python(code, path=newer, action=action)


def test_other_threads_warn_as_ever_while_a_schema_is_loaded(newer):
    def warn():
        warnings.warn("theirs", stacklevel=1)

    def load(*args, **kwargs):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(warn).result()
        return original(*args, **kwargs)

    original = HDF5IO.load_namespaces
    with (
        mock.patch.object(HDF5IO, "load_namespaces", staticmethod(load)),
        mock.patch("warnings.showwarning"),
    ):
        warnings.simplefilter("always")
        FastNWBHDF5IO(newer).close()
        FastNWBHDF5IO(newer).close()
        shown = [call.args for call in warnings.showwarning.call_args_list]
    assert [file for message, _, file, *_ in shown if str(message) == "theirs"] == [__file__]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Python has no context-aware warnings")
def test_context_aware_warnings_turn_nothing_off(newer):
    with mock.patch.dict(os.environ, PYTHON_CONTEXT_AWARE_WARNINGS="1"):
        code = f"""
        from {__name__} import check_beside_busy_thread
        assert sys.flags.context_aware_warnings
        with warnings.catch_warnings():
            check_beside_busy_thread(path, "ignore")
        """
        run_python(code, path=newer)
