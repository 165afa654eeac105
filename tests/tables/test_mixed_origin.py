"""Files and datasets of other classes, and columns of which fastnwb reads only some levels."""

from itertools import product

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import tables
from tests.support.checks import assert_same


class OwnDataset(h5py.Dataset):
    pass


class OwnFile(h5py.File):
    @property
    def driver(self):
        raise NotImplementedError


ORIGINS = {
    "fast": lambda data: data,
    "stock": lambda data: h5py.Dataset(data.id),
    "subclass": lambda data: OwnDataset(data.id),
    "array": lambda data: data[:],
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    builder = tables.Builder(np.random.default_rng(0))
    columns = builder.columns("c", "matrix", [2, 0, 3, 1], [1, 2, 0, 3, 1, 2], rows=4)
    columns += builder.columns("r", "region", [2, 1, 3, 1], rows=4)
    return builder.save(tmp_path_factory.mktemp("mixed") / "mixed.nwb", columns, range(4))


@pytest.mark.parametrize("names", [("c_index_index", "c_index", "c"), ("id", "r_index", "r")])
@pytest.mark.slow
def test_each_level_may_be_of_any_origin(file, names):
    with tables.both(file) as files:
        fast, stock = (nwb.acquisition["table"] for nwb in files)
        columns = [getattr(fast, name) for name in names]
        stored = [column.data for column in columns]
        want = [stock["c"][[3, 0, 0, 2]], stock["r"][[2, 0]], stock[[0, 2]], stock[3], stock[:]]
        flat = fastnwb.read_ragged(stock["c"], [3, 0, 0]).values
        for origins in product(ORIGINS, repeat=3):
            for column, data, origin in zip(columns, stored, origins, strict=True):
                column.transform(lambda _, new=ORIGINS[origin](data): new)  # noqa: B008
            with fastnwb.count_reads() as reads:
                got = [fast["c"][[3, 0, 0, 2]], fast["r"][[2, 0]], fast[[0, 2]], fast[3], fast[:]]
            assert_same(got, want, str(origins))
            assert_same(fastnwb.read_ragged(fast["c"], [3, 0, 0]).values, flat)
            ran = [f"/acquisition/table/{name}" in reads for name in names]
            assert ran == [origin == "fast" for origin in origins]


def test_a_subclass_of_file_is_read_fast_whatever_it_overrides(file):
    with fastnwb.FastNWBHDF5IO(file=OwnFile(file)) as fast, NWBHDF5IO(file) as stock:
        table = fast.read().acquisition["table"]
        with fastnwb.count_reads() as reads:
            assert_same(table[:], stock.read().acquisition["table"][:])
    assert "/acquisition/table/c" in reads
