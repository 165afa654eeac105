"""Indexes, regions and codes that point at the wrong thing are errors that say what to write."""

import re

import h5py
import numpy as np
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import tables, tuning
from tests.support.checks import assert_same
from tests.support.timed import with_trains

TABLE = "/acquisition/table/"
DAMAGED = "of ragged column '(c|spike_times)'.* is damaged"


def write(path, *lengths, kind="float"):
    """A table with the column "c", which has these lengths from the outside in, and "other"."""
    builder, rows = tables.Builder(np.random.default_rng(0)), len(lengths[0]) if lengths else 3
    columns = builder.columns("c", kind, *lengths, rows=rows)
    return builder.save(path, columns + builder.columns("other", "float", rows=rows), range(rows))


def table_in(io):
    return io.read().acquisition["table"]


@pytest.mark.parametrize(
    ("offsets", "fault"),
    [
        ([100, 300, 200, 400], "decrease from 300 to 200"),
        (np.array([100, 200, 44, 144], "u1"), "decrease from 200 to 44"),
        ([100, 200, 300, 401], "401 runs past the 400"),
        ([-2, 200, 300, 400], "negative offset -2"),
        (np.array([100, 200, 300, 2**63 + 1], "u8"), "runs past"),
        (np.array([100, 200, 255, 255], "u1"), "uint8 cannot count the 400"),
    ],
    ids=["decreasing", "wrapped", "past the end", "negative", "huge", "clipped"],
)
def test_every_read_of_a_damaged_index_is_refused(path, offsets, fault):
    tables.save(with_trains([unit + np.arange(100) / 100 for unit in range(4)]), path)
    tables.rewrite(path, "units/spike_times_index", np.asarray(offsets))
    reads = [
        *(lambda units, key=key: units["spike_times"][key] for key in (0, 3, [0], np.s_[:1])),
        lambda units: units[0],
        lambda units: units.to_dataframe(),
        lambda units: units.get_unit_spike_times(0),
        lambda units: units.get_unit_spike_times(0, (0, 9)),
        lambda units: units.get_unit_spike_times([0], (0, 9)),
    ]
    calls = [
        lambda units: fastnwb.read_ragged(units["spike_times"], [0]),
        lambda units: fastnwb.read_spikes(units, [0], [9], rows=[0]),
        lambda units: fastnwb.bin_spikes(units, [0], [0, 9], rows=[0]),
    ]
    with pytest.raises(ValueError, match=f"{DAMAGED}: .*{fault}"):
        fastnwb.read_table(path, "units", columns=["spike_times"])
    with tables.both(path) as (fast, stock):
        for units, each in ((fast.units, reads + calls), (stock.units, calls)):
            for read in each:
                with pytest.raises(ValueError, match=f"{DAMAGED}: .*{fault}"):
                    read(units)


def wrap(offsets):
    return offsets % 256


def overshoot(offsets):
    """The last element of row 1 takes in the two after it."""
    offsets[19] = offsets[21]
    return offsets


@pytest.mark.parametrize("damage", [wrap, overshoot])
@pytest.mark.parametrize("rows", [20, 200], ids=["short", "long"])
def test_an_inner_index_is_checked_too(path, rows, damage):
    write(path, [10] * rows, [2] * (10 * rows))
    tables.rewrite(path, TABLE + "c_index", damage(np.arange(1, 10 * rows + 1) * 2))
    with fastnwb.FastNWBHDF5IO(path) as io:
        column = table_in(io)["c"]
        for key in (1, [1], [5, 1], np.s_[:]):
            for read in (column.get, lambda key: fastnwb.read_ragged(column, key)):
                with pytest.raises(ValueError, match=f"'c_index' {DAMAGED}"):
                    read(key)


@pytest.mark.parametrize(
    "stored", [np.zeros(100), np.arange(1, 101) * 2], ids=["unwritten", "counted anew"]
)
@pytest.mark.parametrize("row", [103, 109])
def test_rows_amid_damage_in_a_long_inner_index(path, stored, row):
    write(path, [10] * 200, [2] * 2000)
    offsets = np.arange(1, 2001) * 2
    offsets[995:1095] = stored
    tables.rewrite(path, TABLE + "c_index", offsets)
    with fastnwb.FastNWBHDF5IO(path) as io, pytest.raises(ValueError, match=f"'c_index' {DAMAGED}"):
        table_in(io)["c"][row]


@pytest.mark.parametrize("unused", [0, 7])
def test_a_long_inner_index_gives_stocks_rows_from_their_share(path, unused):
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 9, 400)
    inner = rng.integers(0, 3, lengths.sum())
    write(path, lengths, inner)
    tables.rewrite(path, TABLE + "c", rng.random(inner.sum() + unused))
    with tables.both(path) as files:
        fast, stock = (nwb.acquisition["table"]["c"] for nwb in files)
        want = stock[:]
        fast[0]  # which checks all offsets if some values are unused
        for key in ([0, 399], [399, 0, 0], [], *rng.integers(0, 400, (30, 3)).tolist()):
            with fastnwb.count_reads() as reads, tuning.loops_reading_ahead(0):
                assert_same(fast[key], [want[row] for row in key])
            assert reads.total.bytes < 1000
            assert_same(fastnwb.read_ragged(fast, key)[:], [want[row] for row in key])
        assert_same(list(fast), want)


@pytest.mark.parametrize(("mode", "rows"), [("r", 50), ("r", 2000), ("r+", 2000)])
def test_a_loop_checks_the_index_once(path, mode, rows):
    with fastnwb.FastNWBHDF5IO(write(path, [1] * rows), mode) as io:
        column = table_in(io)["c"]
        with fastnwb.count_reads() as reads:
            assert len(list(column)) == rows
        assert reads[TABLE + "c_index"].bytes <= 3 * column.data.nbytes


@pytest.mark.parametrize(("rows", "keys"), [(50, [0, 9]), (2000, [9, [9], np.s_[8:11]])])
def test_damage_after_the_first_read_of_a_writable_file(path, rows, keys):
    with fastnwb.FastNWBHDF5IO(write(path, [1] * rows), "r+") as io:
        column = table_in(io)["c"]
        column[0]
        column.data[9] = 0
        for key in keys:
            with pytest.raises(ValueError, match=DAMAGED):
                column[key]


def test_the_advice_works_and_the_table_still_shows(path):
    tables.rewrite(write(path, [2, 2, 2]), TABLE + "c_index", [4, 2, 6])
    with fastnwb.FastNWBHDF5IO(path) as io, h5py.File(path) as file:
        nwb = io.read()
        table = nwb.acquisition["table"]
        for shown in (table, nwb):
            assert "table" in repr(shown)
            assert "(damaged index)" in shown._repr_html_()
            assert f"{table['other'][0]:.6f}" in shown._repr_html_()
        with pytest.raises(ValueError, match="in table 'table' is damaged") as caught:
            table[:]
        advice = re.findall(
            r"table(?:\.to_dataframe\(.*?\)|\[:, names]|\[\S+:])", str(caught.value)
        )
        *frames, offsets, values = (eval(c, {"table": table, "names": ["other"]}) for c in advice)
        assert [frame["other"].tolist() for frame in frames] == [list(file[TABLE + "other"])] * 2
        assert_same([offsets, values], [file[TABLE + "c_index"][:], file[TABLE + "c"][:]])


def test_an_aligned_table_with_a_damaged_category_still_shows(path):
    nwb = tables.new_file()
    columns = tables.ragged(tables.column("c", np.arange(4.0)), [2, 2])
    inner = DynamicTable(name="inner", description="", columns=columns)
    nwb.add_acquisition(AlignedDynamicTable(name="table", description="", category_tables=[inner]))
    tables.rewrite(tables.save(nwb, path), TABLE + "inner/c_index", [2, 9])
    with fastnwb.FastNWBHDF5IO(path) as io:
        table = table_in(io)
        assert "(damaged index)" in table._repr_html_()
        with pytest.raises(ValueError, match=DAMAGED):
            table[0]


@pytest.mark.filterwarnings("ignore:DynamicTableRegion values")
@pytest.mark.parametrize("number", [-1, 5])
@pytest.mark.parametrize("lengths", [(), ([1, 1, 1],)], ids=["flat", "ragged"])
def test_a_region_that_points_at_no_row(path, number, lengths):
    tables.rewrite(write(path, *lengths, kind="region"), TABLE + "c", [2, number, 0])
    with fastnwb.FastNWBHDF5IO(path) as io, NWBHDF5IO(path) as stock:
        table = table_in(io)
        for read in (
            lambda: table["c"][1],
            lambda: table["c"][:],
            lambda: list(table["c"]),
            lambda: table["c"][:, "place"],
            lambda: table["c"][1, "place"],
            lambda: table[:, "c.place"],
            lambda: table.c.to_dataframe(),
            lambda: table.to_dataframe(),
        ):
            with pytest.raises(ValueError, match=f"region 'c' points at row {number} of .*target"):
                read()
        for name in ("c", "c.place"):
            with pytest.raises(OSError, match=f"region 'c' points at row {number}"):
                fastnwb.read_table(path, TABLE, columns=[name])
        assert_same(table["c"][0], table_in(stock)["c"][0])
        for numbers in (table.to_dataframe(index=True)["c"], table["c"].get(np.s_[:], index=True)):
            assert np.ravel(list(numbers)).tolist() == [2, number, 0]


@pytest.mark.parametrize("code", [-1, 3])
def test_a_code_without_an_element(path, code):
    tables.rewrite(write(path, kind="enum"), TABLE + "c", [2, code, 0])
    with fastnwb.FastNWBHDF5IO(path) as io:
        table = table_in(io)
        for read in (lambda: table["c"][1], lambda: list(table["c"]), table.to_dataframe):
            with pytest.raises(ValueError, match=f"has the code {code}, and 3 elements"):
                read()
        assert table["c"][[0, 2]].tolist() == ["high", "low"]
        assert table.to_dataframe(index=True)["c"].tolist() == [2, code, 0]


@pytest.mark.parametrize("interval", [None, (0, 9)])
def test_a_tuple_of_flags_or_a_mask_as_units(path, interval):
    tables.save(with_trains([[0.0], [1.0], [2.0], [3.0]]), path)
    with fastnwb.FastNWBHDF5IO(path) as io:
        get = io.read().units.get_unit_spike_times
        assert np.ravel(get((False, False, True, True), interval)).tolist() == [2, 3]
        with pytest.raises(TypeError, match="flags or positions"):
            get((0, 0, 1, 1), interval)
        with pytest.raises(IndexError):
            get((True, False), interval)
