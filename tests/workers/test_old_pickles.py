"""Pickles that releases 0.2.0 and 0.3.0 wrote still load, and new ones name one function."""

import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hdmf.utils import StrDataset

import fastnwb
from tests.support import hdf5
from tests.support.checks import assert_same
from tests.support.pickles import (
    DASK_SOURCE,
    DATASET,
    DATASET_OF_0_3,
    RAGGED,
    RESTORE,
    TEXT_DATASET,
    own_names,
)

VALUES = np.arange(12, dtype="i8").reshape(6, 2)
TEXT = np.array(["a", "é"], object)


@pytest.fixture
def load(path):
    """Load a pickle, with the location and the version of a new file filled in."""
    with h5py.File(path, "w") as file:
        file["x"] = VALUES
        file["text"] = TEXT.astype(h5py.string_dtype())
    return lambda template: pickle.loads(filled(template, path))


def filled(template, path):
    location, status = path.as_posix().encode("raw-unicode-escape"), path.stat()
    return template % (location, status.st_size, status.st_mtime_ns)


@pytest.mark.parametrize("template", [DATASET, DATASET_OF_0_3], ids=["0.2.0", "0.3.0"])
def test_a_dataset(load, template):
    got, count = hdf5.counted(load(template), [4, 1])
    assert_same(got, VALUES[[4, 1]])
    assert count.calls == 1


@pytest.mark.parametrize("template", [DATASET, DATASET_OF_0_3, DASK_SOURCE], ids=len)
def test_in_a_process_that_has_not_imported_fastnwb(load, template, path):
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[5].tolist())"
    pickled = filled(template, path)
    done = subprocess.run([sys.executable, "-c", code], input=pickled, capture_output=True)
    assert done.stdout.strip() == b"[10, 11]", done.stderr


def test_new_pickles_name_one_function(load):
    objects = [load(DATASET), load(TEXT_DATASET), load(DASK_SOURCE), pickle.loads(RAGGED)]
    pickled = pickle.dumps(objects, protocol=0)
    assert own_names(objects) == [RESTORE]
    assert_same([again[:] for again in pickle.loads(pickled)], [each[:] for each in objects])


def test_a_dataset_of_text(load):
    text = load(TEXT_DATASET)
    assert type(text) is StrDataset
    assert_same(text[::-1], TEXT[::-1])


def test_the_source_of_a_dask_array(load):
    source = load(DASK_SOURCE)
    assert (source.shape, source.ndim, source.dtype) == (VALUES.shape, 2, VALUES.dtype)
    assert_same(source[1:4], VALUES[1:4])


def test_a_result_of_read_ragged():
    ragged = pickle.loads(RAGGED)
    assert type(ragged) is fastnwb.Ragged
    assert_same(ragged.offsets, (np.array([0, 2, 3], "i8"),))
    assert_same(ragged[:], [np.array([1, 2], "i2"), np.array([3], "i2")])
