"""Ctrl-C during an opening is a KeyboardInterrupt, also while HDF5 calls back into Python."""

import sys

import h5py
import pytest

import fastnwb
from fastnwb import FastNWBHDF5IO
from tests.opening.conftest import write_session

CALLS = {
    "whole": lambda where: FastNWBHDF5IO.read_nwb(**where),
    "part": lambda where: FastNWBHDF5IO.read_nwb(**where, only="*/low", errors="skip"),
    "contents": lambda where: fastnwb.read_contents(where["path"], errors="skip"),
    "table": lambda where: fastnwb.read_table(where["path"], "units", errors="skip"),
}
# The functions that HDF5 calls: for each link, for each attribute, and for a file object's bytes.
CALLBACKS = ("note", "iter_cb", "readinto", "seek")
# How many of a callback's calls are tried, from its first to its last.
SAMPLES = 4


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """A file with attributes that only HDF5 can list."""
    path = write_session(tmp_path_factory.mktemp("dense") / "dense.nwb", libver="latest")
    with h5py.File(path, "r+") as file:
        file["units"].attrs.update({f"extra{i}": i for i in range(20)})
    return path


def run(call, name, interrupted_at=None):
    """Interrupt a callback as it is entered, where a signal would. Returns its number of calls."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        if frame.f_code.co_name == name:
            count += 1
            if count == interrupted_at:
                raise KeyboardInterrupt

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        result = call()
    finally:
        sys.settrace(earlier)
    if hasattr(result, "read_io"):
        result.read_io.close()
    return count


@pytest.mark.slow
@pytest.mark.parametrize("by_url", [False, True])
@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_in_a_callback(dense, serve, call, by_url):
    where = {"path": serve(dense).url if by_url else dense}
    CALLS[call](where)  # since the first opening does more
    counts = {name: run(lambda: CALLS[call](where), name) for name in CALLBACKS}
    assert counts["note"]
    for name, count in counts.items():
        for number in range(1, count + 1, count // SAMPLES + 1):
            with pytest.raises(KeyboardInterrupt):
                run(lambda: CALLS[call](where), name, number)
