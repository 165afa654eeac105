"""Long columns of text are read from the heaps in bulk, and whatever is unusual by HDF5."""

import h5py
import numpy as np
import pytest
from hdmf.common import DynamicTable

from tests.support import hdf5, tables
from tests.support.checks import assert_same

RNG = np.random.default_rng(0)
WORDS = ["", "lick", "exactly8", "réponse", "a label of some more words"]
LABELS = RNG.choice(WORDS, 70_000).astype(object)
KEYS = [np.s_[:], np.s_[12_345:40_000], np.s_[::-1], np.arange(9000, 30_000)]


def assert_as_stock(path):
    with hdf5.opened(path) as data, h5py.File(path) as file:
        want = file["x"][:]
        for key in KEYS:
            got, count = hdf5.explained(data, key)
            assert got.tolist() == want[key].tolist()
            assert_same(got[:9], want[key][:9])
            assert count.ways == {"heaps"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunks": (3000,)},
        {"chunks": (3000,), "compression": 1},
    ],
    ids=str,
)
def test_hdf5_is_left_few_of_the_strings(path, options):
    hdf5.write(path, LABELS, dtype=h5py.string_dtype(), **options)
    assert_as_stock(path)
    with hdf5.opened(path) as data, hdf5.strings_in_bulk() as counts:
        data[:]
    assert sum(counts) > 0.9 * len(LABELS)


@pytest.mark.parametrize("oddity", ["rewritten", "unwritten", "interleaved", "long"])
def test_a_column_that_was_not_written_at_once(path, oddity):
    with h5py.File(path, "w") as file:
        column, other = (
            file.create_dataset(name, LABELS.shape, h5py.string_dtype(), chunks=(500,))
            for name in "xy"
        )
        for start in range(0, len(LABELS), 7000 if oddity == "unwritten" else 700):
            column[start : start + 700] = LABELS[start : start + 700]
            if oddity == "interleaved":
                other[start : start + 700] = "other"
        if oddity in ("rewritten", "long"):
            column[::997] = "new" * (1000 if oddity == "long" else 1)
    assert_as_stock(path)


@pytest.mark.parametrize("damage", [(b"lick", b"li\0k"), (b"GCOL", b"GONE")])
def test_a_damaged_heap_is_left_to_hdf5(path, damage):
    stored = hdf5.write(path, LABELS, dtype=h5py.string_dtype()).read_bytes()
    head, _, tail = stored.rpartition(damage[0])
    path.write_bytes(head + damage[1] + tail)
    if damage[0] == b"lick":
        assert_as_stock(path)
    else:
        with hdf5.opened(path) as data, pytest.raises(OSError, match="heap"):
            data[:]


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_labels_that_turn_into_free_text_are_decoded_as_in_stock(path, mode):
    texts = [*LABELS[:20_000], *(f"é{number}" for number in range(5000))]
    nwb = tables.new_file()
    nwb.add_analysis(DynamicTable(name="t", description="t", columns=[tables.column("x", texts)]))
    with tables.both(tables.save(nwb, path), mode) as (fast, stock):
        for key in (np.s_[:], np.s_[19_000:]):
            assert_same(fast.analysis["t"]["x"][key], stock.analysis["t"]["x"][key])
        assert fast.analysis["t"]["x"][::-1].tolist() == texts[::-1]
