"""The short run of tests/fuzz.py."""

import pytest

from tests import fuzz


@pytest.mark.parametrize("first", range(0, 240, 60))
def test_datasets(first, tmp_path):
    ways = set().union(*(fuzz.check_dataset(seed, tmp_path) for seed in range(first, first + 60)))
    assert ways == {"hyperslabs", "points", "spans", "pread", "map", "chunks"}


@pytest.mark.parametrize("seed", range(15))
def test_tables(seed, tmp_path):
    fuzz.check_table(seed, tmp_path)
