"""bin_spikes."""

from contextlib import ExitStack, nullcontext

import numpy as np
import pandas as pd
import pytest
from pynwb import NWBHDF5IO

import fastnwb
from fastnwb import FastNWBHDF5IO, bin_spikes
from tests.support import tables, tuning
from tests.support.checks import assert_fresh, assert_same, refusal, with_peak
from tests.support.timed import with_trains

RNG = np.random.default_rng(0)
# On a grid of 10 ms, so that many spikes lie on an edge or a rounding error from it.
TRAINS = [np.sort(RNG.integers(0, 10_000, count)) / 100 for count in (300, 0, 1, 2000, 60_000)]
EVENTS = np.r_[RNG.integers(-100, 10_100, 80) / 100, 50, 50]
OBSERVED = [[[0, 100]], [], [[40, 60.5], [0, 40]], [[10, 20], [15, 17], [50.2, 50.7]], [[-9, 999]]]
EDGES = {
    "even": np.linspace(-0.5, 1.5, 101),
    "uneven": np.r_[-1, np.arange(0, 0.6, 0.01), 0.6, 0.6, 2],
    "one bin": np.array([0, 1]),
    "open ends": np.r_[-np.inf, np.arange(50) / 100, np.inf],
    "float32": np.linspace(-0.5, 1.5, 101, dtype="f4"),
}


def counted(trains, events, edges):
    with np.errstate(invalid="ignore"):
        grid = np.where(np.isinf(events), np.nan, events).astype(events.dtype)[:, None] + edges
    return np.array([np.diff(np.searchsorted(train, grid)) for train in trains], "i4")


@pytest.fixture(scope="module", params=["memory", "stock", "fast"])
def units(request, tmp_path_factory):
    nwb = with_trains(TRAINS, [np.reshape(each, (-1, 2)) for each in OBSERVED])
    with ExitStack() as stack:
        if request.param != "memory":
            path = tables.save(nwb, tmp_path_factory.mktemp("binning") / "binning.nwb")
            kind = NWBHDF5IO if request.param == "stock" else FastNWBHDF5IO
            nwb = stack.enter_context(kind(path)).read()
        yield nwb.units


@pytest.mark.parametrize("searched", [False, True])
@pytest.mark.parametrize("name", EDGES)
def test_counts_are_those_of_searchsorted(units, name, searched):
    edges, events = EDGES[name], EVENTS.astype("f4" if name == "float32" else "f8")
    with tuning.always_searching() if searched else nullcontext():
        got = bin_spikes(units, pd.Series(events), edges)
    assert_same(got, counted(TRAINS, events, edges))
    assert_fresh(got)


@pytest.mark.parametrize("rows", [[4, 0, 0], np.s_[::-2], [], 3, np.arange(5) > 2], ids=str)
def test_rows(units, rows):
    want = counted(TRAINS, EVENTS, EDGES["even"])[np.atleast_1d(np.arange(5)[rows])]
    assert_same(bin_spikes(units, EVENTS, EDGES["even"], rows=rows), want)
    assert bin_spikes(units, [], [0, 1, 2], rows=rows).shape == (len(want), 0, 2)


@pytest.mark.parametrize(("mark", "dtype"), [(np.nan, "f8"), (-1, "i4")])
def test_bins_outside_the_observed_intervals_are_marked(units, mark, dtype):
    edges, events = np.arange(-8, 9) / 4, np.r_[EVENTS, np.nan, np.inf, 0, 40, 60, 100]
    grid, want = events[:, None] + edges, counted(TRAINS, events, edges).astype(dtype)
    for counts, intervals in zip(want, [*OBSERVED[:2], [[0, 60.5]], *OBSERVED[3:]], strict=True):
        inside = np.zeros(counts.shape, bool)
        for start, stop in intervals:
            inside |= (start <= grid[:, :-1]) & (grid[:, 1:] <= stop)
        counts[~inside] = mark
    assert_same(bin_spikes(units, events, edges, unobserved=mark), want)
    assert_same(bin_spikes(units, events, edges, rows=[3, 1], unobserved=mark), want[[3, 1]])


@pytest.mark.parametrize(
    ("times", "edges", "options", "error"),
    [
        ([1], [0], {}, ValueError), ([1], [1, 0], {}, ValueError), ([1], 10, {}, ValueError),
        ([1], [0, np.nan], {}, ValueError), (1, [0, 1], {}, ValueError),
        (["a"], [0, 1], {}, TypeError), ([1], [0, 1], {"unobserved": "x"}, TypeError),
        (np.zeros(10**6), np.arange(10**6), {}, MemoryError),
    ],
)  # fmt: skip
def test_bad_arguments_are_refused_at_once(units, times, edges, options, error):
    message, peak = refusal(error, lambda: bin_spikes(units, times, edges, **options))
    assert "'units/spike_times'" in message
    assert peak < 16 * 2**20


def test_without_observed_intervals_only_events_without_a_time_are_marked():
    got = bin_spikes(with_trains(TRAINS).units, [1, np.nan, -np.inf], [0, 1, 2], unobserved=-1)
    assert_same(got[:, :1].copy(), counted(TRAINS, np.array([1.0]), np.arange(3)))
    assert (got[:, 1:] == -1).all()


@pytest.mark.parametrize("train", [[3.0, 1.0], [np.nan], RNG.random(200_000) * 100], ids=len)
def test_a_train_out_of_order_is_counted_and_named(train):
    units = with_trains([[1.0], train, [2.0]]).units
    with pytest.warns(UserWarning, match="row 1 of 'units/spike_times' .* at index") as caught:
        got = bin_spikes(units, [1], [0, 1], rows=[2, 0, 1])
    assert got.ravel().tolist() == [0, 1, sum(1 <= time < 2 for time in train)]
    assert [warning.filename for warning in caught] == [__file__]


def test_many_trains_out_of_order_give_one_short_warning():
    with pytest.warns(UserWarning, match="row 2 of .*; 50 rows in all") as caught:
        bin_spikes(with_trains([[2.0, 1.0]] * 50).units, [1], [0, 1])
    assert len(caught) == 1
    assert "row 3" not in str(caught[0].message)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("times", [[1, np.nan, 5, np.nan], pd.array([1, None, 5, None], "Int64")])
def test_nan_events_are_refused_unless_they_are_marked(units, times):
    with pytest.raises(ValueError, match=r"2 of 4 times .* NaN .* event 1, .*unobserved=np\.nan"):
        bin_spikes(units, times, [0, 1])
    assert np.isnan(bin_spikes(units, times, [0, 1], unobserved=np.nan)[:, 1::2]).all()


def test_trains_are_read_once_and_memory_stays_near_the_result(path):
    trains, events, edges = [TRAINS[4]] * 20, np.linspace(0, 100, 500), EDGES["even"]
    with FastNWBHDF5IO(tables.save(with_trains(trains), path)) as io:
        units = io.read().units
        with fastnwb.count_reads() as reads, tuning.steps_of(2**20):
            got, peak = with_peak(lambda: bin_spikes(units, events, edges))
    assert_same(got[-1:], counted(trains[:1], events, edges))
    assert reads["/units/spike_times"].bytes < 1.1 * 20 * TRAINS[4].nbytes
    assert peak < got.nbytes + 4 * 2**20


def test_what_a_masked_array_hides_counts_as_nan():
    def second_hidden(values):
        return np.ma.array(values, mask=[False, True, False])

    train, events = [0.5, 1.5, 2.5], [0, 1, 2]
    with pytest.raises(ValueError, match=r"1 of 3 times .* are NaN"):
        bin_spikes([train], second_hidden(events), [0, 1])
    counts = bin_spikes([train], second_hidden(events), [0, 1], unobserved=-1)
    assert counts.ravel().tolist() == [1, -1, 1]
    edges = np.ma.array([[0, 1]] * 3, mask=[[0, 0], [0, 1], [0, 0]])
    assert bin_spikes([train], events, edges, unobserved=-1).ravel().tolist() == [1, -1, 1]
    for trains in ([second_hidden(train)], second_hidden(train)[None]):
        with pytest.warns(UserWarning, match="NaN"):
            assert bin_spikes(trains, events, [0, 1]).ravel().tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match=r"1 of 3 labels .* are missing"):
        bin_spikes([train], events, [0, 1], average=second_hidden(["a", "b", "a"]))
