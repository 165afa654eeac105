"""read_spikes, read_ragged, and spike times in an interval."""

import sys
import tracemalloc
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from pynwb import NWBHDF5IO
from pynwb.misc import Units

import fastnwb
from fastnwb import FastNWBHDF5IO, read_ragged, read_spikes
from tests.support import tables, tuning
from tests.support.checks import assert_same, bytes_kept_alive, refusal
from tests.support.process import run_python
from tests.support.timed import store_as, with_trains

RNG = np.random.default_rng(0)
TRAINS = [
    np.sort(RNG.random(500)) * 10,
    np.array([]),
    np.array([1.0, 2.0, 2.0, 3.0]),
    RNG.random(300) * 10,  # unsorted
    np.array([0.5, np.nan, 2.5, 9.0]),
    np.sort(RNG.random(150_000)) * 10,
    RNG.random(40_000) * 10,
]
STARTS, STOPS = [2.0, 0.0, 5.0, 1.5, -np.inf, 11.0], [2.0, 3.0, 4.0, 2.5, 0.1, 12.0]
SPIKES_OF_UNIT, WAVEFORMS_OF_SPIKE = [2, 0, 1, 0, 3, 1, 1], [1, 2, 0, 2, 2, 1, 3, 1]


def build():
    nwb = tables.new_file()
    times = tables.column("spike_times", np.concatenate(TRAINS))
    waveforms = tables.column("waveforms", np.arange(36.0).reshape(12, 3))
    columns = tables.ragged(times, list(map(len, TRAINS)))
    columns += tables.ragged(waveforms, WAVEFORMS_OF_SPIKE, SPIKES_OF_UNIT)
    columns += tables.ragged(tables.column("tags", list("abcdefgh")), SPIKES_OF_UNIT)
    nwb.units = Units(name="units", id=np.arange(7), columns=columns)
    return nwb


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tables.save(build(), tmp_path_factory.mktemp("spikes") / "spikes.nwb")


@pytest.fixture(scope="module")
def stock(file):
    with NWBHDF5IO(file) as io:
        yield io.read().units


@pytest.fixture(scope="module", params=["memory", "stock", "fast"])
def units(request, file):
    with ExitStack() as stack:
        kind = {"stock": NWBHDF5IO, "fast": FastNWBHDF5IO}.get(request.param)
        yield (stack.enter_context(kind(file)).read() if kind else build()).units


def stock_loop(units, starts, stops, rows):
    pairs = list(zip(starts, stops, strict=True))
    return [[units.get_unit_spike_times(int(r), in_interval=pair) for pair in pairs] for r in rows]


def compared_loop(units, starts, stops, rows):
    """What comparing every time gives, in the trains as stock reads them."""
    trains = [units.get_unit_spike_times(int(row)) for row in rows]
    pairs = list(zip(np.array(starts), np.array(stops), strict=True))
    exact = [train.astype(float) for train in trains]
    return [
        [train[(times >= start) & (times <= stop)] for start, stop in pairs]
        for train, times in zip(trains, exact, strict=True)
    ]


@pytest.mark.parametrize("rows", [None, [5, 0, 0], np.s_[::-2], [], [True] + [False] * 6], ids=str)
@pytest.mark.parametrize(("starts", "stops"), [(STARTS, STOPS), ([1.0], [1.1]), ([], [])])
@pytest.mark.slow
def test_read_spikes_equals_comparing_every_time(units, stock, starts, stops, rows):
    want = compared_loop(stock, starts, stops, np.arange(7)[slice(None) if rows is None else rows])
    assert_same(read_spikes(units, starts, stops, rows=rows), want)
    with tuning.small(steps=2**16):
        assert_same(read_spikes(units, starts, stops, rows=rows), want)


@pytest.mark.parametrize("stops", [[0.1, 2, np.nan], pd.Series([0.1, 2, None], dtype="Float64")])
def test_an_interval_without_an_end_has_no_spikes(units, stock, stops):
    none = np.empty(0)
    want = [[none, *unit, none] for unit in compared_loop(stock, [1], [2], range(7))]
    assert_same(read_spikes(units, [np.nan, 1, 9.9], stops), want)


@pytest.mark.parametrize("by_url", [False, True])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.slow
def test_every_search_finds_the_spikes_of_any_train_as_stock_does_of_a_sorted_one(
    path, serve, dtype, by_url
):
    rng = np.random.default_rng(1)
    trains = [rng.integers(0, 100, count) / 10 for count in rng.integers(0, 200, 12)]
    for train in trains[::2]:
        train.sort()
    trains[1][::7] = np.nan
    tables.save(with_trains(trains), path)
    store_as(path, "units/spike_times", dtype)
    starts, stops = [0.7, 3.3, 9.0, np.float64(0.1), 4], [2.1, 3.3, 1.0, np.float64(8.1), 99]
    rows = [*rng.permutation(12).tolist(), 3, -1]
    with NWBHDF5IO(path) as stock_io, FastNWBHDF5IO(serve(path).url if by_url else path) as io:
        stock, units = stock_io.read().units, io.read().units
        with tuning.small(), fastnwb.count_reads() as reads:
            for pair in zip(starts, stops, strict=True):
                for some in ([*range(0, 12, 2), -2], (0,), 2):
                    got = units.get_unit_spike_times(some, in_interval=pair)
                    assert_same(got, stock.get_unit_spike_times(some, in_interval=pair))
            for pair in np.c_[[*starts, np.nan, 5], [*stops, 5, np.nan]]:
                want = [unit[0] for unit in compared_loop(stock, pair[:1], pair[1:], rows)]
                assert_same(units.get_unit_spike_times(rows, tuple(pair)), want)
                assert_same(units.get_unit_spike_times(rows[0], [*map(np.array, pair)]), want[0])
            got = read_spikes(units, starts, stops, rows=rows)
        assert_same(got, compared_loop(stock, starts, stops, rows))
    assert reads["/units/spike_times"].calls > 100


@pytest.fixture(scope="module")
def long_trains(tmp_path_factory):
    """50 units of 160 kB."""
    nwb = with_trains([np.arange(20_000.0)] * 50)
    return tables.save(nwb, tmp_path_factory.mktemp("long") / "long.nwb")


ONE_INTERVAL = {
    "stock's call": lambda units: units.get_unit_spike_times([*range(len(units))], (5, 6.5))[-1],
    "read_spikes": lambda units: read_spikes(units, [5], [6.5])[-1][0],
    "bin_spikes": lambda units: 5 + fastnwb.bin_spikes(units, [5], [0, 1, 2])[-1, 0].nonzero()[0],
}


@pytest.mark.parametrize("call", ONE_INTERVAL)
def test_one_interval_reads_near_it_in_all_units_at_once(long_trains, call):
    with FastNWBHDF5IO(long_trains) as io:
        units = io.read().units
        ONE_INTERVAL[call](units)  # checks the order
        with fastnwb.count_reads() as reads:
            assert ONE_INTERVAL[call](units).tolist() == [5, 6]
    assert reads["/units/spike_times"].bytes < 50 * 160_000 / 5
    assert reads["/units/spike_times"].calls < 16


@pytest.mark.parametrize("call", ONE_INTERVAL)
@pytest.mark.slow
def test_by_url_short_trains_come_whole_and_a_long_one_in_few_rounds(
    long_trains, path, serve, call
):
    with FastNWBHDF5IO((server := serve(long_trains)).url) as io:
        units = io.read().units
        server.reset()
        with fastnwb.count_reads() as reads:
            assert ONE_INTERVAL[call](units).tolist() == [5, 6]
    assert reads["/units/spike_times"].calls == 1
    assert server.requests <= 8

    tables.save(with_trains([np.arange(500_000.0)]), path)
    prices = tuning.remote_search_prices(round_trip=2**17, one_time=2**12)
    with FastNWBHDF5IO(serve(path).url) as io, prices:
        units = io.read().units
        with fastnwb.count_reads() as reads, fastnwb.configure(max_checked_times=10**5):
            assert ONE_INTERVAL[call](units).tolist() == [5, 6]
    assert reads["/units/spike_times"].calls <= 5
    assert reads["/units/spike_times"].bytes < 4e6 / 10


def test_spikes_that_cannot_fit_are_refused_before_they_are_kept(long_trains):
    with tuning.memory_of(2**29), FastNWBHDF5IO(long_trains) as io:
        units = io.read().units
        error, peak = refusal(MemoryError, lambda: read_spikes(units, [0] * 100, [1e9] * 100))
        assert "'units/spike_times': a result of 100000000 spikes" in error
        assert peak < 20 * 2**20
        assert len(read_spikes(units, [0] * 100, [1] * 100)[49][99]) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
@pytest.mark.slow
def test_spikes_beyond_the_limit_of_the_process_are_refused(long_trains):
    run_python(
        """
        import resource

        units = fastnwb.FastNWBHDF5IO(path).read().units
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, resource.RLIM_INFINITY))
        with pytest.raises(MemoryError, match="'units/spike_times': a result of 50000000 spikes"):
            fastnwb.read_spikes(units, [0] * 50, [1e9] * 50)
        assert len(fastnwb.read_spikes(units, [0] * 50, [1] * 50)[49][49]) == 2
        """,
        path=long_trains,
    )


@pytest.mark.parametrize("container", [list, tuple, np.array, pd.Series, pd.Index, pd.array])
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.slow
def test_intervals_compare_as_float64_in_any_container(path, container, count):
    tables.save(with_trains([[3000.0, 3000.5, 3001.0]]), path)
    store_as(path, "units/spike_times", "f4")
    starts, stops = container([3000.0001] * count), container([3000.9999] * count)
    with FastNWBHDF5IO(path) as io:
        got = read_spikes(io.read().units, starts, stops)
    assert_same(got, [[np.array([3000.5], "f4")] * count])


def test_read_spikes_works_in_bounded_batches(long_trains):
    with FastNWBHDF5IO(long_trains) as io, tuning.steps_of(2**19), tuning.search_prices(2**19):
        units = io.read().units
        tracemalloc.start()
        with fastnwb.count_reads() as reads:
            got = read_spikes(units, [5, 90], [6, 90])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert [part.tolist() for part in got[49]] == [[5, 6], [90]]
    assert bytes_kept_alive(got[49][0]) == 3 * 8
    assert peak < 2 * 2**20
    assert reads["/units/spike_times"].calls == 17


def test_bad_arguments(units):
    with pytest.raises(ValueError, match="one length"):
        read_spikes(units, [1, 2], [3])
    with pytest.raises(IndexError, match="index 7 is out of range for length 7"):
        read_spikes(units, [1], [3], rows=[7])
    with pytest.raises(TypeError, match="'spike_times' column"):
        read_spikes(units.spike_times, [1], [3])
    with pytest.raises(TypeError, match="needs a ragged column"):
        read_ragged(units.spike_times)


def test_get_unit_spike_times_is_the_same_in_few_reads(file, stock):
    with FastNWBHDF5IO(file) as io:
        units = io.read().units
        rows = [*range(7), -1]
        want = compared_loop(stock, STARTS, STOPS, rows)
        assert_same(stock_loop(units, STARTS, STOPS, rows), want)
        assert_same(stock_loop(stock, STARTS, STOPS, [0, 1, 2, 5]), [*want[:3], want[5]])
        for call in (
            lambda u: u.get_unit_spike_times([2, 0], [1, 3]),
            lambda u: u.get_unit_spike_times(2),
        ):
            assert_same(call(units), call(stock))
        with fastnwb.count_reads() as reads:
            got = units.get_unit_spike_times(index=0, in_interval=(1.0, 2.0))
        assert reads.total.calls == 2
        assert bytes_kept_alive(got) == got.nbytes
        with pytest.raises(ValueError, match="shape"):
            units.get_unit_spike_times(0, in_interval=(1.0, 2.0, 3.0))


@pytest.mark.parametrize("rows", [None, [4, 0, 0], np.s_[1::2], [1], [], 4], ids=str)
@pytest.mark.parametrize("name", ["waveforms", "spike_times", "tags"])
def test_read_ragged_holds_the_rows_of_stock(units, stock, name, rows):
    ragged = read_ragged(units[name], rows)
    nested = ragged.values
    for offsets in reversed(ragged.offsets):
        assert (offsets.dtype, offsets[0], offsets[-1]) == (np.int64, 0, len(nested))
        nested = [nested[a:b] for a, b in pairwise(offsets)]
    picked = np.atleast_1d(np.arange(7)[slice(None) if rows is None else rows])
    assert_same(nested, [stock[name][int(row)] for row in picked])
    assert isinstance(ragged.offsets, tuple)


def test_read_ragged_makes_no_object_for_each_row(demo):
    with FastNWBHDF5IO(demo) as io, fastnwb.count_reads() as reads:
        column = io.read().units["waveforms"]
        before = reads.total.calls
        tracemalloc.start()
        ragged = read_ragged(column, np.s_[::2])
        blocks = len(tracemalloc.take_snapshot().traces)
        tracemalloc.stop()
    assert reads.total.calls - before == 3
    assert blocks < 1000 < len(ragged.values) / 10


def test_read_ragged_resolves_references(path):
    builder = tables.Builder(np.random.default_rng(0))
    builder.save(path, builder.columns("c", "reference", [2, 1, 2], rows=3), range(3))
    with tables.both(path) as files:
        fast, stock = (nwb.acquisition["table"]["c"] for nwb in files)
        for column in (fast, stock):
            assert_same(read_ragged(column, [2, 0]).values.tolist(), stock[2] + stock[0])
