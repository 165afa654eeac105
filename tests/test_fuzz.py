"""The short run of the fuzzers."""

import sys

import pytest

from tests import fuzz
from tests.support.process import run_python

pytestmark = pytest.mark.slow


def test_datasets():
    ways, failures = fuzz.check_in_child([(fuzz.check_dataset, seed) for seed in range(100)])
    assert not failures
    assert ways - {"heaps"} == {"hyperslabs", "points", "spans", "pread", "fetch", "chunks"}


def test_tables():
    assert not fuzz.check_in_child([(fuzz.check_table, seed) for seed in range(8)])[1]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, /proc and RLIMIT_AS")
def test_damaged_metadata(tmp_path):
    run_python(
        """
        from tests.fuzz_metadata import check

        failed, results = check(range(48), folder)
        failed += check(range(2096, 2097), folder)[0]  # a heap in which HDF5 hangs
        assert not failed and 10 < results < 54, (failed, results)
        """,
        folder=tmp_path,
    )
