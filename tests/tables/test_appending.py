"""Adding rows to a ragged column of a file, which stock leaves unreadable."""

import numpy as np
import pytest
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import tables
from tests.support.checks import assert_same


def write_growable(path, *lengths):
    builder = tables.Builder(np.random.default_rng(0))
    builder.save(path, builder.columns("c", "float", *lengths, rows=1), [0])
    for name in ("id", *("c" + "_index" * level for level in range(len(lengths) + 1))):
        tables.rewrite(path, f"acquisition/table/{name}", maxshape=(None,))


def rows_in(path):
    with NWBHDF5IO(path) as io:
        return io.read().acquisition["table"]["c"][:]


@pytest.mark.parametrize("count", [2, 300])
@pytest.mark.parametrize("depth", [1, 2])
def test_rows_are_appended(path, count, depth):
    write_growable(path, *[[1]] * (depth - 1), [count])
    rows = [np.array([1.0, 2.0]), np.zeros(0)]
    rows = rows if depth == 1 else [rows, []]
    before = rows_in(path)
    with fastnwb.FastNWBHDF5IO(path, "a") as io:
        table = io.read().acquisition["table"]
        table.add_row(c=rows[0])
        table.add_row({"c": rows[1]})
        assert_same(table["c"][:], before + rows)
    assert_same(rows_in(path), before + rows)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_row_that_an_index_cannot_count_changes_nothing(path, depth):
    write_growable(path, *[[1]] * (depth - 1), [250])
    before = rows_in(path)
    with fastnwb.FastNWBHDF5IO(path, "a") as io:
        with pytest.raises(
            ValueError, match="'c_index' is stored as uint8, which cannot count 256"
        ):
            io.read().acquisition["table"].add_row(c=np.ones((2, 3) if depth == 2 else 6))
    assert_same(rows_in(path), before)
