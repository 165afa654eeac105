"""Keys of datasets: stock's answer where it has a right one, and NumPy's elsewhere."""

from contextlib import ExitStack
from itertools import product

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.support import hdf5
from tests.support.checks import assert_fresh, assert_same, numpy_answer

VECTOR = np.arange(4, dtype=">i4") * 3
CUBE = np.arange(120.0).reshape(6, 4, 5)
LAYOUTS = {
    "contiguous": {},
    "chunks": {"chunks": 3},
    "gzip": {"chunks": 3, "compression": "gzip"},
    "lzf": {"chunks": 3, "compression": "lzf"},
}


@pytest.fixture(scope="module", params=[*LAYOUTS, "r+"])
def data(request, tmp_path_factory):
    """The fast and the stock dataset of the vector, and of the cube."""
    folder, found = tmp_path_factory.mktemp("keys"), {}
    with ExitStack() as stack:
        for array in (VECTOR, CUBE):
            options = dict(LAYOUTS.get(request.param, {}))
            if options:
                options["chunks"] = (3,) * array.ndim
            path = hdf5.write(folder / f"{array.ndim}.h5", array, **options)
            mode = "r+" if request.param == "r+" else "r"
            fast = stack.enter_context(hdf5.opened(path, mode))
            found[array.ndim] = fast, stack.enter_context(h5py.File(path, mode))["x"]
        yield found


def check(dataset, array, key):
    want = numpy_answer(array, key)
    for read in (hdf5.counted, hdf5.planned):
        got, count = read(dataset, key)
        assert_same(got, want, f"[{key}]")
        assert_fresh(got)
        assert count.calls == (np.size(want) > 0)


@pytest.mark.slow
def test_every_slice_of_a_small_vector(data):
    bounds = [None, *range(-5, 6)]
    for key in product(bounds, bounds, [None, 2, 3, -1, -2]):
        check(data[1][0], VECTOR, slice(*key))


def test_every_range_of_a_small_vector(data):
    for key in (range(*bounds) for bounds in product(range(-4, 4), range(-5, 5), [1, 2, -1, -3])):
        assert_same(data[1][0][key], VECTOR[list(key)], str(key))


@pytest.mark.slow
def test_every_short_list_and_mask_of_a_small_vector(data):
    for length in (1, 2, 3):
        for key in product(range(-4, 4), repeat=length):
            check(data[1][0], VECTOR, list(key))
    for mask in product([False, True], repeat=4):
        check(data[1][0], VECTOR, list(mask))
        check(data[1][0], VECTOR, np.array(mask))


@given(hnp.basic_indices(CUBE.shape) | hnp.integer_array_indices(CUBE.shape))
def test_numpy_keys(data, key):
    check(data[3][0], CUBE, key)


@given(st.tuples(*(st.lists(st.integers(-n, n - 1), max_size=7) for n in CUBE.shape)))
@pytest.mark.slow
def test_ix_keeps_the_order_on_every_axis(data, lists):
    check(data[3][0], CUBE, np.ix_(*lists))


@pytest.mark.parametrize(
    "key",
    [
        np.s_[0, :, [0, 1]], (), Ellipsis, np.s_[..., 1], np.s_[1, 2, 3], np.s_[1, 2, 3, ...], True,
        range(3, 4, 2**70),
        range(1, 5, 2), pd.Series([1, 3]), pd.Index([0, 5]), np.array(2), np.int8(-1), [],
        np.s_[(0, 2), :], np.s_[:, []], np.s_[4:2], h5py.MultiBlockSlice(0, 3, 2, 2), CUBE > 50,
        np.s_[:, np.array([True, False, True, False])], np.s_[np.uint64(1) : np.uint8(4)],
    ],
    ids=lambda key: repr(key)[:30],
)  # fmt: skip
def test_what_stock_answers_is_kept(data, key):
    fast, stock = data[3]
    assert_same(fast[key], stock[key])


@pytest.mark.parametrize(
    "key",
    [
        np.array([4, 0, 2], "u2"), np.s_[:, np.array([3, 1], "u8")], np.s_[::-1, ::-2],
        np.array([[5, 0], [2, 2]]), np.s_[0, :, np.array([[4], [1]])], np.s_[[0, 3], [1, 2]],
        np.s_[[0, 3], :, [1, 2]], np.s_[[[0], [3]], :, [1, 2]], np.s_[1, [0, 1], [2, 3]],
        np.s_[:, [0, 1], ..., [2, 3]], CUBE[:, :, 0] > 30, [np.uint64(1), -1],
    ],
    ids=lambda key: repr(key)[:30],
)  # fmt: skip
def test_what_stock_refuses_or_gets_wrong_is_as_in_numpy(data, key):
    oracle_key = [1, -1] if isinstance(key, list) else key
    assert_same(data[3][0][key], numpy_answer(CUBE, oracle_key))


@pytest.mark.parametrize(
    ("key", "index", "length"),
    [
        (6, 6, 6), (-7, -7, 6), ([0, 6], 6, 6), ([-7, 1], -7, 6), (np.s_[:, 4], 4, 4),
        (np.s_[0, 0, [5]], 5, 5), (np.array([2**64 - 1], "u8"), 2**64 - 1, 6), (10**30, 10**30, 6),
        ([1, 10**30], 10**30, 6), (np.s_[0:0, 9], 9, 4), (np.s_[[0, 1], [0, 4]], 4, 4),
    ],
    ids=str,
)  # fmt: skip
def test_out_of_range_names_the_index_and_the_length(data, key, index, length):
    with pytest.raises(IndexError, match=f"index {index} is out of range for length {length}"):
        data[3][0][key]


@pytest.mark.parametrize(
    "key",
    [1.0, [0.5], None, np.s_[:, None], np.s_[1.5:], np.s_[:, 1.0:], {1}, np.True_, [[0], [1, 2]]],
    ids=str,
)
def test_a_key_of_the_wrong_kind(data, key):
    with pytest.raises(TypeError):
        data[3][0][key]


@pytest.mark.parametrize("key", [np.ones(5, bool), [True] * 7, np.s_[:, np.ones(3, bool)]], ids=str)
@pytest.mark.parametrize("kind", [TypeError, IndexError])
def test_a_mask_of_the_wrong_length_is_both_stocks_error_and_numpys(data, key, kind):
    with pytest.raises(kind, match="boolean mask of shape"):
        data[3][0][key]


@pytest.mark.parametrize("key", [(0, 0, 0, 0), (..., 0, ...), np.s_[::0]], ids=str)
def test_malformed_keys_raise_what_stock_raises(data, key):
    for dataset in data[3]:
        with pytest.raises(ValueError, match=r"(?i)dimensions|ellipsis|zero"):
            dataset[key]


def test_arrays_that_do_not_pair_suggest_ix(data):
    with pytest.raises(IndexError, match=r"np\.ix_"):
        data[3][0][[0, 1], [0, 1, 2]]


def test_the_key_is_left_as_it_was(data):
    key = np.array([-1, 3, 0])
    data[3][0][key]
    assert key.tolist() == [-1, 3, 0]


def test_views_and_conversions(data):
    fast, stock = data[3]
    assert_same(fast.astype("f4")[[1, 4]], stock.astype("f4")[[1, 4]])
    assert_same(fast.astype("i2")[[4, 1]], CUBE.astype("i2")[[4, 1]])
    assert_same(np.asarray(fast), np.asarray(stock))
    assert_same(np.asarray(fast, "u1"), np.asarray(stock, "u1"))
    assert_same(list(fast), list(stock))


@pytest.mark.parametrize(
    "dtype",
    [
        h5py.enum_dtype({"a": 0, "b": 1}, "i1"),
        np.dtype([("a", "i1"), ("b", "f8")], align=True),
        h5py.string_dtype(),
        h5py.string_dtype("utf-8", 4),
        h5py.opaque_dtype(np.dtype("M8[s]")),
    ],
    ids=str,
)
def test_unusual_dtypes_keep_their_metadata(path, dtype):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (9,), dtype)
        for i in range(9):
            text = h5py.check_string_dtype(dtype)
            dataset[i] = str(i) if text else np.array(i % 2).astype(dtype)
    with hdf5.opened(path) as fast, h5py.File(path) as file:
        for key in (3, np.s_[:], [1, 2, 7], np.s_[1::3]):
            got, want = fast[key], file["x"][key]
            assert_same(got, want)
            assert np.asarray(got).dtype.metadata == np.asarray(want).dtype.metadata
        assert_same(fast[[7, 1, 1]], file["x"][:][[7, 1, 1]])


def test_fields_of_a_compound(path):
    array = np.array([(i, i / 2) for i in range(6)], [("a", "i4"), ("b", "f8")])
    with hdf5.opened(hdf5.write(path, array)) as dataset:
        assert_same(dataset["b"], array["b"])
        assert_same(dataset["a", [4, 1]], array["a"][[4, 1]])
        assert_same(dataset.fields("b")[::-1], array["b"][::-1])
