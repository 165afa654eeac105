"""Lists of trains, and objects with timestamps, in place of a table of units."""

import re
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pynwb
import pytest
from hdmf.common import DynamicTable
from pynwb import NWBHDF5IO, TimeSeries

import fastnwb
from fastnwb import FastNWBHDF5IO, bin_spikes, read_between, read_spikes
from tests.support import tables
from tests.support.checks import assert_same, with_peak
from tests.support.timed import counts_or_nan, opened_series, with_trains

TRAINS = np.sort(np.random.default_rng(0).integers(0, 1000, (3, 200))) / 10
LICKS = TRAINS[0]
EVENTS, EDGES = np.array([50.0, 3.1, 99.0]), np.array([-1, 0, 0.5, 4])


def check(units, trains, **options):
    want = counts_or_nan(trains, EVENTS, EDGES).astype("i4")
    assert_same(bin_spikes(units, EVENTS, EDGES, **options), want)
    want = [[train[(train >= t) & (train <= t + 2)] for t in EVENTS] for train in trains]
    assert_same(read_spikes(units, EVENTS, EVENTS + 2, **options), want)


def series_of(times, name="licks"):
    return TimeSeries(name=name, data=np.ones(len(times)), unit="n/a", timestamps=times)


def table_of(times):
    if not hasattr(pynwb, "event"):
        return DynamicTable(
            name="licks", description="", columns=[tables.column("timestamp", times)]
        )
    table = pynwb.event.EventsTable(name="licks", description="")
    for time in times:
        table.add_row(timestamp=time)
    return table


LISTS = {
    "2-D array": np.array,
    "arrays": list,
    "tuple": tuple,
    "lists": np.ndarray.tolist,
    "pandas column": lambda trains: pd.Series(list(trains), ["timestamps", "b", "c"]),
    "array of arrays": lambda trains: pd.Series(list(trains)).to_numpy(),
    "pandas columns": lambda trains: [pd.Series(train, dtype="Float64") for train in trains],
    "ragged column": lambda trains: with_trains(trains).units["spike_times"],
    "Ragged": lambda trains: fastnwb.read_ragged(with_trains(trains).units["spike_times"]),
    "objects": lambda trains: [series_of(trains[0]), table_of(trains[1]), trains[2]],
    "columns": lambda trains: [tables.column("times", train) for train in trains],
}
EVENT_FORMS = {
    "object": lambda times: SimpleNamespace(timestamps=times),
    "object with a list": lambda times: SimpleNamespace(timestamps=list(times), data=None),
    "table": table_of,
    "frame": lambda times: table_of(times).to_dataframe(),
}


@pytest.mark.parametrize("form", LISTS)
def test_a_list_of_trains(form):
    check(LISTS[form](TRAINS), TRAINS)
    check(LISTS[form](TRAINS), TRAINS[[2, 0, 2]], rows=[2, 0, 2])


def test_trains_keep_their_dtypes_and_may_be_empty():
    trains = [np.arange(100), np.empty(0), LICKS.astype("f4"), np.array([50.0])]
    check([range(100), [], trains[2], [50.0]], trains)
    assert bin_spikes([], EVENTS, EDGES).shape == (0, 3, 3)
    assert bin_spikes([[1.0], [3.0]], [0], [0, 2]).tolist() == [[[1]], [[0]]]


@pytest.mark.parametrize("form", [series_of, *EVENT_FORMS.values()])
def test_one_train_keeps_the_axis_of_units(form):
    check(form(LICKS), [LICKS])
    assert bin_spikes(form(LICKS), EVENTS, EDGES, average=True).shape == (1, 3)
    check(form(LICKS[:0]), [LICKS[:0]])


@pytest.mark.parametrize("kind", [NWBHDF5IO, FastNWBHDF5IO])
def test_stored_trains(path, kind):
    nwb = tables.new_file()
    for each in (first := series_of(LICKS, "first"), table_of(TRAINS[1])):
        nwb.add_acquisition(each)
    nwb.add_acquisition(TimeSeries(name="linked", data=TRAINS.T, unit="s", timestamps=first))
    with kind(tables.save(nwb, path)) as io:
        first, table, linked = map(io.read().acquisition.get, ["first", "licks", "linked"])
        check(linked, [LICKS])
        check([table, first.timestamps, table["timestamp"], first], TRAINS[[1, 0, 1, 0]])
        assert_same(read_between(table, 0, np.inf)[1], TRAINS[1])


def test_the_rows_of_a_dataset(path):
    with h5py.File(path, "w") as file:
        check(file.create_dataset("trains", data=TRAINS), TRAINS)


@pytest.mark.parametrize("form", [lambda times: [times], series_of, table_of])
def test_times_out_of_order_give_what_comparing_each_gives(form):
    times = np.r_[LICKS[::-1], np.nan, 50.0]
    with pytest.warns(UserWarning, match="row 0 of '(trains|licks/timestamps?)' decrease"):
        check(form(times), [times])


def test_long_stored_timestamps_are_searched(path):
    times = np.arange(4_000_000) / 1000
    with opened_series(path, np.zeros(len(times), "u1"), timestamps=times) as series:
        with fastnwb.configure(threads=2):
            peak = with_peak(lambda: bin_spikes(series, EVENTS, EDGES))[1]
        with fastnwb.count_reads() as reads:
            check([series], [times])
    assert peak < times.nbytes / 4
    assert 0 < reads["/acquisition/s/timestamps"].bytes < times.nbytes / 20


@pytest.mark.parametrize(
    ("units", "told"),
    [
        (LICKS, r"write \[times\]"), ([1, 2.5], r"write \[times\]"), (LICKS[:0], "flat"),
        (pd.Series(LICKS), "flat"), (tables.column("times", LICKS), "flat"),
        (LICKS[:, None], r"times\[:, 0\]"), ({"a": LICKS}, "not this dict"), (None, "NoneType"),
        (1.5, "not this float"), ("licks", "not this str"), ([LICKS, 1.0], "row 1 of 'trains'"),
        ([LICKS, None], "row 1 of 'trains'"), ([["a"]], "list of times"), ([TRAINS], "shape"),
        ([LICKS > 5], "not bool"), ([with_trains(TRAINS).units], "list of times"),
        (with_trains(TRAINS, [[[0, 1]]] * 3).units["obs_intervals"], "list of times"),
    ],
)  # fmt: skip
def test_what_is_no_list_of_trains(units, told):
    with pytest.raises(TypeError, match=told):
        bin_spikes(units, EVENTS, EDGES)


def test_a_list_has_no_ids():
    with pytest.raises(TypeError, match="rows must be positions"):
        bin_spikes(TRAINS, EVENTS, EDGES, rows=pd.DataFrame(index=[1]))


def test_the_advice_for_a_series_with_a_rate(path):
    with opened_series(path, np.arange(100) % 2, rate=1.0) as series:
        with pytest.raises(TypeError, match="'s' has no timestamps") as error:
            read_spikes(series, [0], [1])
        advised = eval(re.search(r"write (.*)", str(error.value))[1], {"series": series, "np": np})
    check(advised, [np.arange(1.0, 100, 2)])


def test_the_events_of_several_files_are_not_one_train():
    frame = pd.concat({n: pd.DataFrame({"timestamp": TRAINS[n]}) for n in (0, 1)}, names=["file"])
    with pytest.raises(ValueError, match="several files"):
        bin_spikes(frame, EVENTS, EDGES)
    check([events for _, events in frame.groupby("file")], TRAINS[:2])


@pytest.mark.parametrize("form", EVENT_FORMS)
def test_read_between_gives_the_times_of_events(form):
    events = EVENT_FORMS[form](LICKS)
    want = [LICKS[(t <= LICKS) & (t + 9 >= LICKS)] for t in EVENTS]
    assert_same(read_between(events, EVENTS, EVENTS + 9), (want, want))
    values, times = read_between(events, 50, 59)
    assert_same((values, times), (want[0], want[0]))
    assert not np.shares_memory(values, times)
    with pytest.raises(TypeError, match="only times"):
        read_between(events, 0, 1, in_units=True)
    with pytest.raises(TypeError, match="expected a TimeSeries"):
        fastnwb.read_windows(events, [1], 0, 1)


def test_read_between_points_to_read_spikes_where_it_cannot_give_values():
    with pytest.raises(TypeError, match="read_spikes gives its timestamps"):
        read_between(SimpleNamespace(timestamps=LICKS, data=LICKS), 0, 1)
    series = series_of(LICKS)
    series.fields.update(data=np.empty(0))
    with pytest.raises(ValueError, match="read_spikes gives the times"):
        read_between(series, 0, 1)
    check(series, [LICKS])


def test_the_events_of_several_files_stay_apart_after_reset_index():
    halves = {"a.nwb": LICKS[:100], "b.nwb": LICKS[100:]}
    frames = {file: pd.DataFrame({"timestamp": times}) for file, times in halves.items()}
    frame = pd.concat(frames, names=["file", "id"]).reset_index()
    for call in (lambda: bin_spikes(frame, EVENTS, EDGES), lambda: read_between(frame, 0, 1)):
        with pytest.raises(ValueError, match="several files") as error:
            call()
    apart, joined = re.search(
        "write (.*), or if they share a clock, (.*)", str(error.value)
    ).groups()
    check(eval(apart, {"frame": frame}), list(halves.values()))
    check(eval(joined, {"frame": frame}), [LICKS])


def test_a_list_refuses_keys_that_go_by_labels():
    frame = pd.DataFrame({"snr": [5, 1, 3], "spike_times": list(TRAINS)}, pd.Index([1, 2, 0]))
    frame = frame.rename_axis("id")
    for key in (frame.index[:2], frame.reset_index()["id"], frame.snr.sort_values() > 4):
        with pytest.raises(TypeError, match="has no ids"):
            bin_spikes(list(frame.spike_times), EVENTS, EDGES, rows=key)
    check(TRAINS, TRAINS[[0, 2]], rows=np.asarray(frame.snr > 2))
    check(TRAINS, TRAINS[[0, 2]], rows=pd.Series([True, False, True]))
    check(TRAINS, TRAINS[[2, 0]], rows=pd.Series([2, 0], [9, 3]))


def test_a_table_in_the_place_of_one_train_is_refused_unread(path):
    nwb = with_trains([[1.0], [2.0, 3.0]])
    nwb.add_trial_column("timestamps", "", index=True)
    for times in ([1.0], [2.0, 3.0]):
        nwb.add_trial(start_time=0.0, stop_time=9.0, timestamps=times)
    with FastNWBHDF5IO(tables.save(nwb, path)) as io:
        nwb = io.read()
        for units in ([nwb.units] * 2, [nwb.units["spike_times"]], nwb.trials):
            with fastnwb.count_reads() as reads, pytest.raises(TypeError, match="by itself"):
                bin_spikes(units, EVENTS, EDGES)
            assert not reads
        check(nwb.trials["timestamps"], [np.array([1.0]), np.array([2.0, 3.0])])


def test_read_between_points_to_read_spikes_for_units_and_bare_times():
    for trains in (with_trains(TRAINS).units, LICKS, [LICKS]):
        with pytest.raises(TypeError, match="read_spikes takes"):
            read_between(trains, 0, 1)
