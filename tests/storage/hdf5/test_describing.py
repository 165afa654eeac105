"""When a dataset is described, and when that is forgotten."""

import subprocess
import sys
from unittest import mock

import h5py
import numpy as np
import pytest

import fastnwb
from tests.support import hdf5
from tests.support.checks import assert_same

GROW = """
import sys, h5py
with h5py.File(sys.argv[1], "r+", locking=False) as file:
    file["x"].resize((150,))
    file["x"][90:] = -1
"""


def test_a_dataset_is_described_at_its_first_read_and_only_once(demo):
    with hdf5.descriptions() as describe:
        with fastnwb.FastNWBHDF5IO(demo) as io:
            data = io.read_builder()["acquisition/lfp/data"].data
            assert (len(data), describe.call_count) == (200_000, 0)
            data[0], data[[9, 3]]
            assert describe.call_count == 1


@pytest.mark.parametrize("options", [{}, {"fletcher32": True}], ids=str)
@pytest.mark.parametrize("adopted", [True, False], ids=["fast", "stock"])
@pytest.mark.slow
def test_refresh_shows_what_another_process_wrote(path, options, adopted):
    hdf5.write(path, np.arange(100.0), chunks=(2**18,), maxshape=(None,), **options)
    series = mock.Mock(timestamps=None, rate=1.0, starting_time=0)
    with fastnwb.FastHDF5IO(file=(file := h5py.File(path, locking=False)), mode="r") as io:
        data = series.data = io.read_builder()["x"].data if adopted else file["x"]

        def read():
            with fastnwb.count_reads() as reads:
                values = fastnwb.read_windows(series, [0], 0, len(data) - 1)[0]
            assert reads.total.ways <= {"pread", "chunks", "hyperslabs"}
            assert reads.total.calls == 1
            return values

        assert_same(read(), np.arange(100.0))
        subprocess.run([sys.executable, "-c", GROW, path], check=True)
        data.refresh()
        assert_same(read(), np.r_[0:90, [-1.0] * 60])
        assert_same(data[:], read())


def test_refresh_reaches_through_the_wrapper_of_text(path):
    hdf5.write(path, ["a"] * 100, dtype=h5py.string_dtype(), chunks=(200,), maxshape=(None,))
    with fastnwb.FastHDF5IO(file=h5py.File(path, locking=False), mode="r") as io:
        text = io.read_builder()["x"].data
        assert text[-1] == "a"
        subprocess.run(
            [sys.executable, "-c", GROW.replace('file["x"][90:] = -1', ""), path], check=True
        )
        text.refresh()
        assert (len(text), len(text[:]), text[-1]) == (150, 150, "")


def test_damage_to_the_chunk_index_fails_only_the_reads_that_need_that_part(path):
    data = np.arange(300 * 1024).reshape(-1, 4)
    stored = bytearray(hdf5.write(path, data, chunks=(256, 4)).read_bytes())
    stored[stored.rindex(b"TREE")] = 0
    path.write_bytes(stored)
    with hdf5.opened(path) as dataset, h5py.File(path) as file:
        for one in (dataset, file["x"]):
            with pytest.raises(OSError, match="B-tree"):
                one[:]
            assert_same(one[:9000], data[:9000])
