"""The bound on working memory: 32 MiB beyond the result and its indices."""

import sys

import h5py
import numpy as np
import pytest

import fastnwb
from tests.support import hdf5
from tests.support.checks import assert_same, with_peak
from tests.support.process import run_python

RNG = np.random.default_rng(0)
HDF5 = {"direct": False}
BOUND_BYTES = 32 * 2**20


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """128 MiB, most of it a hole in the file."""
    path = tmp_path_factory.mktemp("large") / "large.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (2**21, 8), "f8")[-1] = 1
    return path


LARGE_KEYS = [
    "np.arange(0, 2**21, 50) // 100 * 101 % 2**21",
    "np.sort(np.random.default_rng(0).integers(0, 2**21, 50_000))",
    "np.s_[:, 3]",
    "np.s_[::-1]",
    "np.s_[:, [7, 0, 3]]",
]


@pytest.mark.parametrize("settings", [{}, HDF5], ids=["direct", "hdf5"])
@pytest.mark.parametrize("key", LARGE_KEYS)
@pytest.mark.slow
def test_allocations_beyond_the_result_are_bounded(large, key, settings):
    key = eval(key)
    with hdf5.opened(large) as dataset, fastnwb.configure(**settings):
        result, peak = with_peak(lambda: dataset[key])
    assert peak - result.nbytes < BOUND_BYTES


@pytest.mark.parametrize("paired", [False, True])
def test_repeated_picks_of_wide_rows_are_bounded(path, paired):
    data, picks = RNG.random((2, 100, 5000)), RNG.integers(0, 100, 1500)
    key = (picks % 2 if paired else 0, picks)
    with hdf5.opened(hdf5.write(path, data)) as dataset:
        result, peak = with_peak(lambda: dataset[key])
    assert_same(result, data[key])
    assert peak - result.nbytes < BOUND_BYTES


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc to reset the peak")
@pytest.mark.slow
def test_resident_memory_is_bounded_too(large):
    run_python(
        """
        def resident(field):
            return int(open("/proc/self/status").read().split(field)[1].split()[0]) * 1024

        with hdf5.opened(path) as dataset:
            for key in map(eval, eval(keys)):
                open("/proc/self/clear_refs", "w").write("5")
                before = resident("VmRSS:")
                result, count = hdf5.counted(dataset, key)
                assert resident("VmHWM:") - before - result.nbytes < 32 * 2**20, (key, count)
                del result
        """,
        path=large,
        keys=LARGE_KEYS,
    )


LONG = np.arange(3_000_000).astype("i2")
LONG_KEYS = {
    "nearly full mask": lambda: np.arange(len(LONG)) % 100_000 > 0,
    "random mask": lambda: RNG.random(len(LONG)) < 0.7,
    "shuffled": lambda: RNG.permutation(len(LONG)),
    "negative int32": lambda: -np.sort(RNG.integers(1, len(LONG), len(LONG), "i4")),
    "windows": lambda: RNG.integers(0, len(LONG) - 30, (100_000, 1)) + np.arange(30),
}


@pytest.mark.parametrize("name", LONG_KEYS)
@pytest.mark.parametrize("options", [{}, {"chunks": (2**17,), "compression": 1}], ids=str)
@pytest.mark.slow
def test_a_long_key_takes_8_bytes_for_each_index(path, name, options):
    key = LONG_KEYS[name]()
    with hdf5.opened(hdf5.write(path, LONG, **options)) as dataset:
        result, peak = with_peak(lambda: dataset[key])
    assert_same(result, LONG[key])
    assert peak - result.nbytes - 8 * result.size < BOUND_BYTES


@pytest.mark.parametrize("as_mask", [False, True])
@pytest.mark.slow
def test_paired_keys_take_8_bytes_for_each_index(path, as_mask):
    data = LONG[:2_000_000].reshape(-1, 100)
    key = RNG.random(data.shape) < 0.9
    key = key if as_mask else tuple(RNG.permutation(indices) for indices in key.nonzero())
    with hdf5.opened(hdf5.write(path, data)) as dataset:
        result, peak = with_peak(lambda: dataset[key])
    assert_same(result, data[key])
    assert peak - result.nbytes - 16 * result.size < BOUND_BYTES


def test_paired_keys_do_not_read_the_product_of_a_whole_chunk_at_once(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (64, 64, 5000), "f8", chunks=(64, 64, 50), compression=1)
    key = (np.arange(64), np.arange(64))
    with hdf5.opened(path) as dataset, fastnwb.configure(direct=False):
        result, peak = with_peak(lambda: dataset[key])
    assert_same(result, np.zeros((64, 5000)))
    assert peak - result.nbytes < BOUND_BYTES


@pytest.mark.parametrize("options", [{}, {"compression": 1}], ids=str)
def test_no_string_is_made_that_was_not_asked_for(path, options):
    hdf5.write(path, [b"x" * 4000] * 4000, dtype=h5py.string_dtype(), **options)
    with hdf5.opened(path) as dataset:
        for key in (np.arange(0, 4000, 16) + np.arange(250) % 2, np.s_[::16], [0, 3999]):
            result, peak = with_peak(lambda key=key: dataset[key])
            assert peak < 2**17 + 1.1 * 4000 * len(result)
