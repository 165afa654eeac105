"""Rows and columns of tables, references and regions."""

from itertools import product
from unittest import mock

import h5py
import numpy as np
import pandas as pd
import pytest
from hdmf.backends.hdf5 import HDF5IO

import fastnwb
from tests.fuzz import stock_rows
from tests.support import tables
from tests.support.checks import assert_same

IDS = [7, 3, 9, 1]
FLAT = [kind for kind in tables.KINDS if not kind.endswith("compound") and kind != "big_endian"]
if tables.OLD_HDMF:
    FLAT.remove("enum")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    builder = tables.Builder(np.random.default_rng(1))
    columns = [column for kind in FLAT for column in builder.columns(kind, kind, rows=4)]
    for kind in ("float", "region", "mixed_compound"):
        second = int(tables.OLD_HDMF and kind == "region")
        columns += builder.columns(f"ragged_{kind}", kind, [2, second, 1, 3], rows=4)
    columns.append(tables.column("not_an_index", [4, 2, 0, 1]))
    return builder.save(tmp_path_factory.mktemp("tables") / "tables.nwb", columns, IDS)


@pytest.fixture
def pair(file):
    with tables.both(file) as files:
        yield tuple(nwb.acquisition["table"] for nwb in files)


@pytest.mark.parametrize("index", [True, False])
def test_row_keys(pair, index):
    fast, stock = pair
    keys = [*range(-4, 4), *map(list, product(range(4), repeat=2)), [2, 0, 0], [], [-1, -4]]
    keys += [np.s_[::-1], np.s_[1:], np.s_[2:2], np.array([3, 1, 2], "u4"), np.uint8(2)]
    for key in [*keys, [True, False, True, True], np.zeros(4, bool), range(3, 0, -2)]:
        got = fast.get(key, index=index)
        if len(got) or index or not tables.OLD_HDMF:
            assert_same(got, stock_rows(stock, key, index=index), f"[{key}]")


@pytest.mark.parametrize("name", [*FLAT, "id"])
def test_the_same_keys_on_a_column(pair, name):
    fast, stock = (table[name] for table in pair)
    whole = stock[:]
    for key in ([2, 0, 0], np.s_[::-1], [True, False, True, True], range(2), pd.Series([3, 1])):
        rows = np.arange(4)[key]
        if isinstance(whole, list):
            assert_same(fast[key], [whole[row] for row in rows])
        else:
            assert_same(fast[key], getattr(whole, "iloc", whole)[rows])
    assert_same(fast[-4], stock[0])


@pytest.mark.parametrize(
    "read",
    [
        lambda t: t.to_dataframe(),
        lambda t: t.to_dataframe(index=True),
        lambda t: t.to_dataframe(exclude={"text", "region"}),
        lambda t: t.to_dataframe({"text"}, True),
        lambda t: t.to_dataframe(exclude=set(t.colnames)),
        lambda t: t.get([0, 2], df=False),
        lambda t: t.get(1, df=False),
        lambda t: t.get("nothing", default=5),
        lambda t: t[1:3, "text"],
        lambda t: t[2, 1],
        lambda t: list(t),
        lambda t: t["region"].to_dataframe(),
        lambda t: t["region"].to_dataframe(exclude={"place"}),
        lambda t: t["region"][2, "place"],
        lambda t: t["region"].get([0, 3], index=True, df=False),
        lambda t: t["int16" if tables.OLD_HDMF else "enum"].get([0, 3], index=True),
        lambda t: list(t["reference"].data),
        lambda t: list(t.ragged_mixed_compound.data),
        lambda t: t.ragged_mixed_compound.data[(0, 2)],
        lambda t: t._repr_html_(),
    ],
)
def test_what_stock_answers_is_kept(pair, read):
    with fastnwb.count_reads() as reads:
        got = read(pair[0])
    want = read(pair[1])
    if isinstance(want, str) and "<table" in want:  # which shows the addresses of objects
        got, want = got.count("<td>"), want.count("<td>")
    assert_same(got, want)
    assert reads or got == 5


def test_frames_can_be_changed_like_stocks(pair):
    frames = [table.to_dataframe() for table in pair]
    for frame in frames:
        frame.loc[3, "float"], frame.loc[9, "text"], frame["new"] = 0.5, "other", 1
    assert_same(*frames)
    assert_same(pair[0].to_dataframe(), pair[1].to_dataframe())


def test_bad_keys(pair):
    fast = pair[0]
    for key in (4, -5, [0, 4], np.array([9], "u8")):
        with pytest.raises(IndexError, match=r"Row index -?\d .* 'table' \(length 4\)"):
            fast[key]
    for key in (1.5, None, True, {1}, [0.5], Ellipsis, np.zeros((2, 2), int), (1,)):
        with pytest.raises(TypeError):
            fast[key]
    for table in pair:
        with pytest.raises(KeyError):
            table[1.5]
        with pytest.raises(TypeError):
            table[np.ones(3, bool)]
        with pytest.raises(TypeError):
            table.to_dataframe(exclude=["text"])
    with pytest.raises(ValueError, match="not yet supported"):
        fast.get(0, df=False, index=False)


def test_each_reference_is_resolved_once_for_the_file(pair):
    fast = pair[0]
    with mock.patch.object(
        HDF5IO, "get_container", autospec=True, side_effect=HDF5IO.get_container
    ) as spy:
        frames = [fast.to_dataframe(), fast[2], fast[[3, 0]]]
    assert sorted(call.args[1].name for call in spy.call_args_list) == [
        f"/acquisition/s{i}" for i in range(3)
    ]
    series = frames[0]["reference"].iloc[0]
    assert series is fast.parent.acquisition[series.name]


def test_a_null_reference_raises_when_it_is_reached(path):
    builder = tables.Builder(np.random.default_rng(0))
    builder.save(path, builder.columns("c", "reference", rows=3), range(3))
    with h5py.File(path, "r+") as file:
        file["acquisition/table/c"][1] = h5py.Reference()
    with tables.both(path) as files:
        for items in (iter(nwb.acquisition["table"]["c"].data) for nwb in files):
            assert next(items).name.startswith("s")
            with pytest.raises(ValueError, match="reference"):
                next(items)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8", "u1", "u8", "S2"])
@pytest.mark.slow
def test_frames_have_stocks_dtypes(path, dtype):
    builder = tables.Builder(np.random.default_rng(0))
    builder.save(path, builder.columns("c", "float", rows=2), range(2))
    tables.rewrite(path, "acquisition/table/c", np.arange(2).astype(dtype))
    with tables.both(path) as files:
        for key in (0, np.s_[:], []):
            assert_same(*(nwb.acquisition["table"][key] for nwb in files))


def test_references_follow_the_manager_after_it_is_emptied(pair):
    for table in pair:
        before = table["reference"][0]
        table.get_read_io().manager.clear_cache()
        assert table["reference"][0] is not before


@pytest.mark.parametrize("read", [lambda c: c[:], lambda c: c[[3, 0]], lambda c: c.target[:]])
def test_a_region_reads_its_target_once(pair, read):
    with fastnwb.count_reads() as reads:
        read(pair[0]["ragged_region"])
    assert reads["/acquisition/target/place"].calls == 1


def test_a_region_reads_only_the_rows_it_needs(pair):
    region = pair[0]["region"]
    for read, rows in ((lambda: region[:1], 1), (region.to_dataframe, len(set(region.data[:])))):
        with fastnwb.count_reads() as reads, fastnwb.configure(max_gap_bytes=0):
            read()
        assert reads["/acquisition/target/position"].bytes == rows * 16


def test_pandas_keys(pair):
    fast, stock = pair
    frame = stock.to_dataframe()
    mask = frame["not_an_index"] > 1
    keys = (mask, mask.reset_index(drop=True), mask.astype("boolean"), pd.Index(mask.to_numpy()))
    for key in (*keys, pd.Series([0, 1]), pd.Index([0, 1]), pd.RangeIndex(2), range(2)):
        assert_same(fast[key], stock[:2])
        assert_same(fast[key, "ragged_float"], stock[:2, "ragged_float"])


def test_ids_and_reordered_masks_are_refused_with_advice_that_works(pair):
    table, stock = pair
    frame = stock.to_dataframe()
    for ids in (frame.index[[1, 3]], frame.reset_index()["id"][[1, 3]]):
        for key in (ids, (ids, "text"), (ids, ["text"])):
            with pytest.raises(ValueError, match=r"table\[pd.DataFrame\(index=ids\)\]"):
                table[key]
        assert_same(table[pd.DataFrame(index=ids)], stock[[1, 3]])
    shuffled = (frame.sort_values("not_an_index"), frame.reset_index().sort_values("id"))
    for rows, dtype in product(shuffled, (bool, object, "boolean")):
        mask = (rows["not_an_index"] > 1).astype(dtype)
        names = {"table": table, "mask": mask, "frame": rows}
        with pytest.raises(ValueError, match="not in the order") as caught:
            table[mask]
        advice = str(caught.value).split("write ")[1].split(", or")[0]
        assert_same(eval(advice, names).sort_index(), stock[:2].sort_index())


def test_ids_that_are_positions_are_taken(demo):
    with tables.both(demo) as (fast, stock):
        assert_same(fast.trials[fast.trials[[5, 8]].index], stock.trials[[5, 8]])


def test_chosen_columns_and_no_others(pair):
    fast, stock = pair
    names = ["ragged_float", "region", "bool"]
    for key, index in product((2, [3, 0], np.s_[:]), (True, False)):
        want = stock_rows(stock, key, index=index)[names]
        want.name = "table"
        with fastnwb.count_reads() as reads:
            assert_same(fast.get((key, names), index=index), want)
        read = {path.split("/")[-1] for path in reads if "/table/" in path}
        assert read == {"id", "ragged_float_index", *names}
    assert fast[[2, 0], "id"].tolist() == [9, 7]
    assert fast[:2, ["text", "id"]]["id"].tolist() == [7, 3]


@pytest.mark.parametrize("names", ["nothing", ["text", "nothing"]], ids=str)
def test_an_unknown_column_lists_the_known_ones(pair, names):
    with pytest.raises(KeyError, match=r"no column 'nothing'; its columns are: id, float, int16"):
        pair[0][:, names]


def test_a_column_of_an_unsorted_region(pair):
    fast, stock = (table["region"] for table in pair)
    rows = stock.data[:]
    assert (np.diff(rows) <= 0).any()
    assert_same(fast[:, "place"], stock.table["place"][:][rows])


@pytest.mark.parametrize("dtype", [None, object])
@pytest.mark.parametrize("name", ["id", *(kind for kind in FLAT if kind != "region")])
def test_asarray_of_a_flat_column_is_one_read(pair, name, dtype):
    fast, stock = (table[name] for table in pair)
    fast[:]
    with fastnwb.count_reads() as reads:
        got = np.asarray(fast, dtype)
    assert_same(got, np.asarray(stock, dtype))
    assert reads[f"/acquisition/table/{name}"].calls == 1


def test_a_preview_reads_only_the_rows_shown(demo):
    with fastnwb.FastNWBHDF5IO(demo) as io:
        nwb = io.read()
        spikes = int(nwb.units.spike_times_index.data[3])
        for shown in (nwb.units, nwb):
            with fastnwb.count_reads() as reads:
                assert "waveforms" in shown._repr_html_()
            assert reads["/units/spike_times"].bytes == spikes * 8
            assert reads.total.bytes < spikes * 160
