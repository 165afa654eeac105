"""bin_spikes with ``average``, and with a row of edges for each event."""

from contextlib import ExitStack, nullcontext

import numpy as np
import pandas as pd
import pytest
from hdmf.common import VectorData
from pynwb import NWBHDF5IO

import fastnwb
from fastnwb import FastNWBHDF5IO, bin_spikes
from tests.support import tables, tuning
from tests.support.checks import assert_fresh, assert_same, refusal, with_peak
from tests.support.timed import counts_or_nan, mean_of_observed, with_trains

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
# On a grid of 10 ms, so that many spikes lie on an edge or a rounding error from it.
TRAINS = [np.sort(RNG.integers(0, 10_000, count)) / 100 for count in (300, 0, 900, 2000, 20_000)]
OBSERVED = [[[0, 100]], [], [[10, 20], [50.2, 50.7]], [[10, 20], [50.2, 50.7]], [[-9, 999]]]
EVENTS = np.r_[RNG.integers(-100, 10_100, 58) / 100, 50, 50]
EDGES = np.linspace(-0.5, 1.5, 101)
DURATIONS = RNG.integers(0, 5, len(EVENTS)) / 2
TRIAL_EDGES = np.linspace(0, DURATIONS, 51, axis=1)
CODES = RNG.integers(3, size=len(EVENTS))
WORDS = np.array(["right", "Left", "été"])[CODES]


@pytest.fixture(scope="module", params=["memory", "stock", "fast", "frame"])
def units(request, tmp_path_factory):
    nwb = with_trains(TRAINS, [np.reshape(each, (-1, 2)) for each in OBSERVED])
    with ExitStack() as stack:
        if request.param != "memory":
            path = tables.save(nwb, tmp_path_factory.mktemp("means") / "means.nwb")
            kind = NWBHDF5IO if request.param == "stock" else FastNWBHDF5IO
            nwb = stack.enter_context(kind(path)).read()
        yield nwb.units.to_dataframe() if request.param == "frame" else nwb.units


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("edges", [EDGES, EDGES[::50], TRIAL_EDGES], ids=np.shape)
@pytest.mark.parametrize("labels", [True, WORDS, np.arange(60)[::-1]], ids=["all", "few", "many"])
def test_means_leave_out_the_unobserved_bins(units, labels, edges, small):
    want = mean_of_observed(counts_or_nan(TRAINS, EVENTS, edges, OBSERVED), labels)
    with tuning.always_searching() if small else nullcontext():
        got = bin_spikes(units, EVENTS, edges, average=labels)
    assert_same(got, want)
    assert_fresh(got)
    got = bin_spikes(units, EVENTS, edges, average=labels, rows=[3, 1, 0, 3], unobserved=-1)
    assert_same(got, np.nan_to_num(want[[3, 1, 0, 3]], nan=-1))


@pytest.mark.parametrize(
    "labels",
    [
        WORDS.tolist(), tuple(CODES.tolist()), CODES > 0, (CODES > 0).tolist(), CODES / -2,
        np.char.encode(WORDS), WORDS.astype(object), pd.Series(WORDS), pd.Index(WORDS),
        pd.Series(WORDS, dtype="string"), pd.array(CODES, "Int64"), pd.array(CODES > 0, "boolean"),
        pd.Categorical(WORDS, ["été", "unused", "right", "Left"], ordered=True),
        pd.Series(CODES * 5).astype("category"),
        VectorData(name="side", description="", data=WORDS.tolist()), ["one"] * 60,
    ],
    ids=lambda labels: type(labels).__name__,
)  # fmt: skip
def test_labels_are_in_the_order_of_unique(labels):
    want = mean_of_observed(counts_or_nan(TRAINS, EVENTS, EDGES), np.array(list(labels[:])))
    assert_same(bin_spikes(TRAINS, EVENTS, EDGES, average=labels), want)


@pytest.mark.parametrize("kind", [NWBHDF5IO, FastNWBHDF5IO])
def test_labels_from_a_stored_table(path, kind):
    nwb = with_trains(TRAINS)
    nwb.add_trial_column("side", "")
    for event, word in zip(EVENTS, WORDS.tolist(), strict=True):
        nwb.add_trial(start_time=event, stop_time=event + 1, side=word, tags=[word])
    want = mean_of_observed(counts_or_nan(TRAINS, EVENTS, EDGES), WORDS)
    with kind(tables.save(nwb, path)) as io:
        nwb = io.read()
        times, side = nwb.trials["start_time"], nwb.trials["side"]
        for labels in (side, side.data, side[:], nwb.trials.to_dataframe().side):
            assert_same(bin_spikes(nwb.units, times, EDGES, average=labels), want)
        for labels in (nwb.trials["tags"], nwb.trials.to_dataframe().tags):
            with pytest.raises(TypeError, match=r"ragged column|single text"):
                bin_spikes(nwb.units, times, EDGES, average=labels)


@pytest.mark.parametrize(
    ("labels", "error", "told"),
    [
        (["a", np.nan, None], ValueError, "2 of 3 labels .* missing, starting with event 1"),
        (np.array([1, 2, np.nan]), ValueError, "missing"),
        (pd.Categorical(["a", None, "a"]), ValueError, "missing"),
        (pd.array([1, None, 2], "Int64"), ValueError, "missing"),
        (["a", "b"], ValueError, "each of the 3 events"), ([], ValueError, "each of the 3 events"),
        (np.zeros((3, 2)), ValueError, "ngroup"), ([1, "1", 2], TypeError, "cannot be sorted"),
        ("abc", TypeError, "must be True, or a label"), (1, TypeError, "must be True"),
    ],
)  # fmt: skip
def test_bad_labels(labels, error, told):
    with pytest.raises(error, match=told):
        bin_spikes(TRAINS, [1, 2, 3], [0, 1], average=labels)


def test_pandas_arguments_in_another_order_than_the_times_are_refused():
    trials = pd.DataFrame({"start": [1.0, 0.0], "side": ["b", "a"], "from": 0.0, "to": [1, 0.1]})
    times, train = trials.start.sort_values(), [[0.5, 1.5, 1.6]]
    with pytest.raises(ValueError, match=r"average\.loc\[times\.index\]"):
        bin_spikes(train, times, [0, 1], average=trials.side)
    with pytest.raises(ValueError, match=r"edges\.loc\[times\.index\]"):
        bin_spikes(train, times, trials[["from", "to"]])
    ordered = trials.loc[times.index]
    got = bin_spikes(train, times, ordered[["from", "to"]], average=ordered.side)
    assert got.tolist() == [[[0], [2]]]


def test_nan_events_are_refused_or_left_out(units):
    events, labels = np.array([15, np.nan, 12, np.inf]), ["a", "a", "a", "missed"]
    with pytest.raises(ValueError, match=r"2 of 4 times .* unobserved=np\.nan"):
        bin_spikes(units, events, EDGES, average=True)
    want = mean_of_observed(counts_or_nan(TRAINS, events, EDGES, OBSERVED), labels)
    assert np.isnan(want[:, 1]).all()
    assert_same(bin_spikes(units, events, EDGES, average=labels, unobserved=np.nan), want)


def test_no_events_and_no_units(units):
    assert_same(bin_spikes(units, [], [0, 1, 2], average=True), np.full((5, 2), np.nan))
    assert_same(bin_spikes(units, [], [0, 1], average=np.True_, unobserved=0), np.zeros((5, 1)))
    assert bin_spikes(units, [], np.zeros((0, 3)), average=[]).shape == (5, 0, 2)
    assert bin_spikes(units, [1], [0, 1, 2], average=True, rows=[]).shape == (0, 2)
    assert bin_spikes(units, [1], [0, 1, 2], average=None).shape == (5, 1, 2)


@pytest.mark.parametrize(
    "form", [np.array, np.ndarray.tolist, list, pd.DataFrame, lambda rows: pd.Series(list(rows))]
)
def test_a_row_of_edges_for_each_event(units, form):
    assert 0 in DURATIONS
    want = counts_or_nan(TRAINS, EVENTS, TRIAL_EDGES).astype("i4")
    assert_same(bin_spikes(units, EVENTS, form(TRIAL_EDGES)), want)


@pytest.mark.parametrize("small", [False, True])
def test_a_bin_with_a_nan_edge_is_unobserved(units, small):
    events, edges = np.r_[np.nan, EVENTS[1:]], np.tile(EDGES, (len(EVENTS), 1))
    edges[edges > DURATIONS[:, None]] = np.nan
    edges[1], edges[2, :9], edges[3, 5] = np.nan, np.nan, np.nan
    with pytest.raises(ValueError, match=r"rows of edges .* hold NaN.* unobserved=np\.nan"):
        bin_spikes(units, EVENTS, edges)
    want = counts_or_nan(TRAINS, events, edges, OBSERVED)
    with tuning.always_searching() if small else nullcontext():
        assert_same(bin_spikes(units, events, edges, unobserved=np.nan), want)
        got = bin_spikes(units, events, edges, unobserved=np.nan, average=WORDS)
    assert_same(got, mean_of_observed(want, WORDS))


@pytest.mark.parametrize(
    ("edges", "error", "told"),
    [
        ([[0, 1]], ValueError, "each of the 2 events"), ([[0], [1]], ValueError, "two or more"),
        ([[0, 1], [0, -1]], ValueError, "those of event 1 decrease"),
        ([[1, np.nan, 0], [0, 1, 2]], ValueError, "those of event 0 decrease"),
        ([[0, 1], [0, 1, 2]], ValueError, "pad them with NaN"),
        (np.zeros((2, 2, 2)), ValueError, "shape"), ([["a", "b"]] * 2, TypeError, "numbers"),
    ],
)  # fmt: skip
def test_bad_rows_of_edges(edges, error, told):
    with pytest.raises(error, match=told):
        bin_spikes(TRAINS, [1, 2], edges, unobserved=-1)


def test_a_mean_that_cannot_fit_is_refused_at_once():
    many = np.arange(10**5)
    peak = refusal(MemoryError, lambda: bin_spikes([[]] * 999, many, many, average=many))[1]
    assert peak < 16 * 2**20


@pytest.mark.slow
@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    ("count", "events", "bins"), [(100, 1000, 50), (2, 25_000, 100), (1, 500, 10_000)]
)
def test_a_mean_holds_neither_all_counts_nor_all_trains_and_intervals(
    path, count, events, bins, as_frame
):
    times, edges = np.arange(events) * 2.0, np.linspace(0, 1, bins + 1, dtype="f4")
    train, observed = np.linspace(0, 2 * events, 5000), np.c_[times, times + 0.9]
    with FastNWBHDF5IO(tables.save(with_trains([train] * count, [observed] * count), path)) as io:
        units = io.read().units.to_dataframe() if as_frame else io.read().units
        with fastnwb.count_reads() as reads, tuning.steps_of(2**17, indices=2**13):
            got, peak = with_peak(lambda: bin_spikes(units, times, edges, average=True))
    assert_same(got[-1:], mean_of_observed(counts_or_nan([train], times, edges, [observed]), True))
    # The counts take 20 MB.
    assert peak < 5 * 2**20
    if not as_frame:
        assert reads["/units/spike_times"].bytes < 1.1 * count * train.nbytes
        assert reads["/units/obs_intervals"].bytes < 1.1 * count * observed.nbytes


@pytest.mark.parametrize("ids", [[0, 1, 2], [2, 0, 1], [7, 8, 9]])
def test_a_sorted_frame_is_not_paired_with_the_table(ids, path):
    nwb = tables.new_file()
    nwb.add_trial_column("side", "")
    nwb.add_trial_column("edges", "", index=True)
    for id_, start, side in zip(ids, [0.0, 2.0, 4.0], "cab", strict=True):
        nwb.add_trial(id=id_, start_time=start, stop_time=start + 1, side=side, edges=[0.0, 1.0])
    trains, trials = [[0.5, 2.2, 2.4]], nwb.trials
    whole, surveyed = trials.to_dataframe(), fastnwb.read_table(tables.save(nwb, path), "trials")
    for frame in (whole, whole.reset_index(), surveyed):
        by_side = frame.sort_values("side")
        for table in (trials, frame if frame is not surveyed else whole):
            for call, arguments, options in (
                (bin_spikes, (by_side.start_time, [0, 1]), {"average": table["side"]}),
                (bin_spikes, (table["start_time"], [0, 1]), {"average": by_side.side}),
                (bin_spikes, (by_side.start_time, table["edges"]), {}),
                (fastnwb.read_spikes, (by_side.start_time, table["stop_time"]), {}),
            ):
                with pytest.raises(ValueError, match="two orders"):
                    call(trains, *arguments, **options)
        for times, labels in ((frame, trials), (trials, frame), (by_side, by_side)):
            means = bin_spikes(trains, times["start_time"], [0, 1], average=labels["side"])
            assert means.ravel().tolist() == [2, 0, 1]
        means = bin_spikes(trains, by_side.start_time, [0, 1], average=np.asarray(trials["side"]))
        assert means.ravel().tolist() == [0, 1, 2]


def test_durations_among_the_edges_get_advice_that_works():
    starts, stops = np.array([0.0, 2.0, 4.0]), np.array([1.0, 3.5, 4.1])
    for edges in ([0, stops - starts], [0 * starts, stops - starts]):
        with pytest.raises(ValueError, match="for one bin in each trial") as error:
            bin_spikes([[0.5, 2.2, 3.4, 4.5]], starts, edges)
        code = str(error.value).rpartition("write ")[2]
        advised = eval(code, {"np": np, "starts": starts, "stops": stops})
        assert bin_spikes([[0.5, 2.2, 3.4, 4.5]], starts, advised).ravel().tolist() == [1, 2, 0]
