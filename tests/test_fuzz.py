"""The short run of tests/fuzz.py."""

from tests import fuzz


def test_datasets():
    ways, failures = fuzz.check_in_child([(fuzz.check_dataset, seed) for seed in range(150)])
    assert not failures
    assert ways == {"hyperslabs", "points", "spans", "pread", "map", "chunks"}


def test_tables():
    assert not fuzz.check_in_child([(fuzz.check_table, seed) for seed in range(12)])[1]
