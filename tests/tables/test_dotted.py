"""Columns by their names, and through regions."""

import numpy as np
import pytest
from hdmf.common import DynamicTable, DynamicTableRegion

import fastnwb
from tests.support import tables
from tests.support.checks import assert_same

PLACES = np.array(["a", "b", "ç", "", "e"], object)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    builder = tables.Builder(np.random.default_rng(1))
    columns = builder.columns("flat", "region", rows=4)
    columns += builder.columns("many", "region", [2, 0, 3, 1], rows=4)
    columns += builder.columns("deep", "region", [1, 2, 0, 1], [2, 1, 0, 3], rows=4)
    columns += builder.columns("flat.list", "float", rows=4)
    path = builder.save(tmp_path_factory.mktemp("dotted") / "f.nwb", columns, [5, 6, 7, 8])
    with tables.both(path) as files:
        yield [nwb.acquisition["table"] for nwb in files]


def places(numbers):
    return [*map(places, numbers)] if isinstance(numbers, list) else PLACES[numbers]


@pytest.mark.parametrize("rows", [0, 1, np.s_[:], [1, 3], [1], np.s_[:0]], ids=str)
@pytest.mark.parametrize("name", ["flat", "many", "deep"])
def test_a_dotted_name_follows_a_region(pair, name, rows):
    fast, stock = pair
    want = places(stock[name].get(rows, index=True))
    assert_same(fast[rows, f"{name}.place"], want)
    if name != "flat":
        assert_same(fast[name][rows, "place"], want)
    column = fast[rows, [f"{name}.place", "flat"]][f"{name}.place"]
    assert_same(column.tolist(), [want] if isinstance(rows, int) else list(want))


def test_other_kinds_of_targets_and_unsorted_rows(pair):
    fast, stock = pair
    target, numbers = stock["flat"].table, stock["flat"].data[:][[3, 0, 3]]
    assert_same(fast[[3, 0, 3], "flat.id"], target.id[:][numbers])
    assert_same(fast[[3, 0, 3], "flat.position"], target["position"][:][numbers])
    assert_same(list(fast[[3, 0, 3], "flat.series"]), [target["series"][i] for i in numbers])
    assert_same(
        list(fast[2, "many.list"]), [target["list"][i] for i in stock.many_index.get(2, index=True)]
    )


def test_a_real_column_wins_and_an_unknown_one_is_named(pair):
    fast, stock = pair
    assert_same(fast[:, "flat.list"], stock["flat.list"][:])
    with pytest.raises(KeyError, match=r"no column 'many\.area'"):
        fast[["many.area"]]
    with pytest.raises(KeyError, match="'target' has no column 'area'"):
        fast["many"][:, "area"]
    with pytest.raises(ValueError, match="not in the order of the rows"):
        fast["many"][(fast[["flat"]].flat > 1)[::-1], "place"]


@pytest.mark.parametrize("kind", [list, np.array])
def test_a_list_of_names_selects_columns(pair, kind):
    fast, stock = pair
    with fastnwb.count_reads() as reads:
        got = fast[kind(["flat.list", "flat"])]
    assert got.equals(stock[:][["flat.list", "flat"]])
    assert len(reads) == 3


def test_flat_arrays_have_rows(demo):
    with tables.both(demo) as (fast, stock):
        for name in ("spike_times", "waveforms"):
            ragged, want = fastnwb.read_ragged(fast.units[name], [7, 2]), stock.units[name]
            assert len(ragged) == 2
            assert_same([ragged[-1], *ragged, *ragged[::-1]], [want[i] for i in (2, 7, 2, 2, 7)])
            with pytest.raises(IndexError, match="index 2 is out of range"):
                ragged[2]


OWN = "its columns are: id, flat, many, deep, flat.list$"


@pytest.mark.parametrize(
    "read",
    [
        lambda table: table["typo"],
        lambda table: table[0, "typo"],
        lambda table: table[:, "typo"],
        lambda table: table["flat"]["typo"],
        lambda table: table["flat"][0, "typo"],
    ],
)
def test_an_unknown_name_is_stocks_error_with_the_columns(pair, read):
    fast, stock = pair
    with pytest.raises(KeyError) as expected:
        read(stock)
    assert str(expected.value) == "'typo'"
    with pytest.raises(KeyError, match="has no column 'typo'; its columns are: id, ") as caught:
        read(fast)
    assert caught.value.args == expected.value.args


def test_what_passes_over_an_unknown_name_still_does(pair):
    fast, stock = pair
    assert (fast.get("typo"), fast.get("typo", 3), "typo" in fast) == (None, 3, False)
    options = {"exclude": {"typo"}, "index": True}
    assert_same(fast.to_dataframe(**options), stock.to_dataframe(**options))


@pytest.mark.parametrize("name", ["flat.plaec", "many.plaec", "deep.plaec"])
@pytest.mark.parametrize("key", [lambda n: n, lambda n: [n], lambda n: (0, n), lambda n: (0, [n])])
def test_a_dotted_typo_lists_the_columns_of_the_target(pair, name, key):
    fast, stock = pair
    columns = ", ".join(stock["flat"].table.colnames)
    with pytest.raises(KeyError, match=f"'target', which has no column 'plaec'.*id, {columns}$"):
        fast[key(name)]


def test_other_names_that_go_wrong(pair):
    fast, _ = pair
    for name in ("falt.place", "id.place"):
        with pytest.raises(KeyError, match=f"no column '{name}'; {OWN}"):
            fast[[name]]
    with pytest.raises(KeyError, match=r"no column 'x'; .* Also unknown: 'y', 'z'$"):
        fast[["x", "flat", "y", "z"]]
    with pytest.raises(KeyError, match=r"use table\[:, 'flat.place'\]"):
        fast["flat.place"]


def test_a_typo_at_any_depth(path):
    nwb, target = tables.new_file(), None
    for name in ("inner", "middle", "outer"):
        columns = [tables.column(f"of_{name}", [1, 2])]
        if target is not None:
            columns += [DynamicTableRegion(name="next", description="", data=[1, 0], table=target)]
        nwb.add_acquisition(target := DynamicTable(name=name, description="", columns=columns))
    with tables.both(tables.save(nwb, path)) as (fast, _):
        for name, listed in (("next.next.x", "of_inner"), ("next.nxt.x", "of_middle, next")):
            with pytest.raises(KeyError, match=f"no column '{name}'.*are: id, {listed}$"):
                fast.acquisition["outer"][:, name]
