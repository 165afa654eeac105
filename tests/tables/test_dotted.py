"""Columns by their names, and through regions."""

import numpy as np
import pytest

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
