"""Ragged columns of every kind."""

from functools import partial
from itertools import product

import h5py
import numpy as np
import pytest

import fastnwb
from fastnwb import read_ragged
from tests.support import tables
from tests.support.checks import assert_same, bytes_kept_alive

LENGTHS = [2, 0, 3, 1, 0]
INNER = [1, 2, 0, 3, 1, 2]
# Stock loses the index of an enum, and is no oracle for it.
KINDS = [k for k in tables.KINDS if k != "enum" and not (tables.OLD_HDMF and k == "region")]
TABLE = "/acquisition/table/"


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "gzip"])
def pair(request, tmp_path_factory):
    builder, columns = tables.Builder(np.random.default_rng(0), compress=request.param), []
    for kind in KINDS:
        columns += builder.columns(kind, kind, LENGTHS, rows=5)
        columns += builder.columns(f"double_{kind}", kind, LENGTHS, INNER, rows=5)
    columns += builder.columns("triple", "matrix", LENGTHS, INNER, [2, 0, 1] * 3, rows=5)
    path = builder.save(tmp_path_factory.mktemp("ragged") / "ragged.nwb", columns, [7, 3, 9, 1, 5])
    with tables.both(path) as files:
        yield tuple(nwb.acquisition["table"] for nwb in files)


@pytest.mark.parametrize("name", [*KINDS, *(f"double_{kind}" for kind in KINDS), "triple"])
def test_every_key_of_a_column(pair, name):
    fast, stock = (table[name] for table in pair)
    rows = stock[:]
    for row in range(-5, 5):
        assert_same(fast[row], stock[row % 5], f"[{row}]")
    keys = [*product(range(5), repeat=2), (4, 1, -5, 2), np.array([3, 0], "u1"), range(1, 4), []]
    keys += [np.s_[:], np.s_[::-1], np.s_[1:2], np.s_[::3], np.s_[3:1], [False, True] * 2 + [True]]
    for key in keys:
        picked = np.arange(5)[list(key) if isinstance(key, tuple) else key]
        assert_same(fast[key], [rows[i] for i in picked], f"[{key}]")


@pytest.mark.parametrize("key", [2, [0, 3], [3, 0, 0], np.s_[:], np.s_[::2]], ids=str)
@pytest.mark.parametrize(("name", "levels"), [("float", 2), ("double_cube", 3), ("triple", 4)])
def test_one_planned_read_for_each_level(pair, name, levels, key):
    with fastnwb.count_reads() as reads:
        pair[0][name][key]
    assert [count.calls for count in reads.values()] == [1] * levels


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("rows", [[0, 3], list(range(0, 400, 3))], ids=["two", "many"])
def test_other_rows_are_not_fetched_or_kept_alive(path, mode, rows):
    builder = tables.Builder(np.random.default_rng(0))
    builder.save(path, builder.columns("w", "matrix", [3] * 400, [2] * 1200, rows=400), range(400))
    with fastnwb.FastNWBHDF5IO(path, mode) as io:
        column = io.read().acquisition["table"]["w"]
        with fastnwb.count_reads() as reads:
            got = column[rows]
        plan = fastnwb.explain(column, rows)
    wanted = len(rows) * 3 * 2 * 3 * 4
    assert reads[TABLE + "w"].bytes == plan.bytes_to_read == bytes_kept_alive(got[0][0]) == wanted
    assert reads[TABLE + "w_index"].bytes <= len(rows) * 4 * 2
    assert got[0][0].flags.writeable


@pytest.mark.parametrize("key", [1, [1, 4]], ids=str)
@pytest.mark.parametrize("name", [*KINDS, "double_float"])
def test_a_column_whose_rows_are_empty_is_not_read(pair, name, key):
    with fastnwb.count_reads() as reads:
        got = pair[0][name][key]
    assert_same(got, pair[1][name][key])
    assert len([path for path in reads if path.startswith(TABLE)]) == 1


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_targets_without_elements_and_tables_without_rows(path, kind, rows):
    builder = tables.Builder(np.random.default_rng(0))
    columns = builder.columns("c", kind, [1, 1, 1], rows=3) + builder.columns("f", kind, rows=3)
    builder.save(path, columns, range(3))
    tables.rewrite(path, TABLE + "c", keep=0)
    tables.rewrite(path, TABLE + "c_index", np.zeros(rows, "u1"))
    for name in ("id", "f"):
        tables.rewrite(path, TABLE + name, keep=rows)
    with tables.both(path) as files:
        fast, stock = (nwb.acquisition["table"] for nwb in files)
        for read in (lambda t: t["c"][:], lambda t: t[:], lambda t: t.to_dataframe()):
            if not kind.endswith("compound"):
                assert_same(read(fast), read(stock))
        assert_same(fast["c"][:], stock["c"][:])
        for row in range(rows):
            assert_same(fast["c"][row], stock["c"][row])


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u4", "u8", "i4", "i8"])
@pytest.mark.slow
def test_index_dtypes_and_narrow_keys(path, dtype):
    builder = tables.Builder(np.random.default_rng(0))
    builder.save(path, builder.columns("c", "float", [1] * 255, rows=255), range(255))
    tables.rewrite(path, TABLE + "c_index", np.arange(1, 256).astype(dtype))
    with tables.both(path) as files:
        fast, stock = (nwb.acquisition["table"]["c"] for nwb in files)
        assert_same(fast[np.int8(-128)], stock[127])
        assert_same(fast[np.array([254, 0], "u1")], stock[[254, 0]])


@pytest.mark.parametrize("name", ["reference", "series_reference", "text", "double_float"])
def test_explain_foretells_the_read_of_the_values(pair, name):
    column = pair[0][name]
    for read, key in ((column, [0, 3]), (getattr(pair[0], name), [0, 5])):
        read[key]  # which looks up the targets of references
        plan = fastnwb.explain(read, key)
        with fastnwb.count_reads() as reads:
            read[key]
        assert reads[plan.dataset].ways == {plan.way}
        assert plan.way == "chunks" or reads[plan.dataset].bytes == plan.bytes_to_read


def test_a_repeated_row_is_a_copy(pair):
    first, second = pair[0]["float"][[0, 0]]
    assert not np.shares_memory(first, second)


def test_undecodable_text_in_another_row_does_no_harm(path):
    builder = tables.Builder(np.random.default_rng(0))
    builder.save(path, builder.columns("c", "text", [1, 1], rows=2), range(2))
    tables.rewrite(path, TABLE + "c", [b"ok", b"\xff"], dtype=h5py.string_dtype())
    with fastnwb.FastNWBHDF5IO(path) as io:
        column = io.read().acquisition["table"]["c"]
        assert column[[0]][0].tolist() == ["ok"]
        with pytest.raises(UnicodeDecodeError):
            column[1]


def test_bad_keys(pair):
    fast, stock = (table["float"] for table in pair)
    for key, index in ((5, 5), (-6, -6), ([0, 5], 5)):
        with pytest.raises(IndexError, match=f"index {index} is out of range for length 5"):
            fast[key]
    for key in (1.0, "a", None, [0.5], np.zeros((2, 2), int), Ellipsis):
        with pytest.raises(TypeError):
            fast[key]
    for mask in ([True, False, True], np.arange(6) < 2):
        for read in (
            fast.get,
            lambda key: pair[0][key, "double_float"],
            partial(read_ragged, fast),
        ):
            with pytest.raises(IndexError, match=r"mask of shape .* does not match shape"):
                read(mask)
    assert_same(list(fast), list(stock))
