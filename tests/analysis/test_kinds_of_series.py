"""Series that are not plain samples: values that hold, events, and data without a time per row."""

import re

import h5py
import numpy as np
import pytest
from pynwb import TimeSeries
from pynwb.behavior import SpatialSeries
from pynwb.ecephys import ElectricalSeries
from pynwb.image import ImageSeries
from pynwb.misc import AbstractFeatureSeries, IntervalSeries

from fastnwb import FastNWBHDF5IO, read_between, read_windows
from tests.support import tables
from tests.support.checks import assert_same
from tests.support.timed import opened_series

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not match|transposed|first 3)")

RNG = np.random.default_rng(0)
CALLS = [lambda s: read_between(s, 0, 1), lambda s: read_windows(s, [0.5], 0, 0, fill=0)]


def in_memory(stamps, **fields):
    return TimeSeries(name="s", data=np.arange(len(stamps)), unit="V", timestamps=stamps, **fields)


def follow_advice(series, told):
    """See both calls refuse the series, and run the code that their message gives."""
    for call in CALLS:
        with pytest.raises(ValueError, match=told) as error:
            call(series)
    exec(
        re.search(r"series\.fields\.update\(.*\)", str(error.value))[0],
        {"series": series, "np": np},
    )


def replace_data(path, name, data):
    with h5py.File(path, "r+") as file:
        attributes = dict(file[name].pop("data").attrs)
        file[name].create_dataset("data", data=data).attrs.update(attributes)


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("clock", ["rate", "regular", "irregular", "pause"])
def test_a_value_holds_until_the_next(path, clock, method):
    stamps = 2 + np.arange(300) / 10
    if clock == "irregular":
        stamps = 2 + RNG.exponential(0.1, 300).cumsum()
    stamps[100:] += 50 * (clock == "pause")
    fields = {"rate": 10.0, "starting_time": 2.0} if clock == "rate" else {"timestamps": stamps}
    events = np.r_[RNG.uniform(1, stamps[-1] + 1, 200), stamps[::7]]
    with opened_series(path, np.arange(300), continuity="step", **fields) as series:
        got, lags = read_windows(series, events, 0.3, 0.5, method=method, fill=-1, return_lags=True)
        assert read_windows(series, [float(stamps[6] - 1e-11)], 0, 0, method=method).item() == 5
        for time in (1.99, stamps[-1] + 5, np.nan):
            with pytest.raises(ValueError, match="lack samples"):
                read_windows(series, [time], 0, 0, method=method)
    times = events[:, None] + lags + 1e-10
    want = np.where(times < stamps[-1] + lags[1] - lags[0], stamps.searchsorted(times) - 1, -1)
    assert_same(got, want.astype(float if method == "linear" else np.arange(1).dtype))


def test_the_schema_says_of_some_types_that_their_values_hold():
    stamps = [0.0, 10.0, 20.0]
    marks = IntervalSeries(name="s", data=[1, -1, 1], timestamps=stamps)
    names = {"features": ["angle"], "feature_units": ["degrees"]}
    angles = AbstractFeatureSeries(name="s", data=[[0], [45], [90]], timestamps=stamps, **names)
    assert read_windows(marks, [9, 19], 0, 0).ravel().tolist() == [1, -1]
    assert read_windows(angles, [9, 19], 0, 0).ravel().tolist() == [0, 45]


@pytest.mark.parametrize("stamps", [[0, 1, np.nan, 3, 4], [0, 1, 2, 1.5, 4]])
def test_values_do_not_hold_across_times_that_are_out_of_order(stamps):
    with pytest.raises(ValueError, match="until when each value holds; use read_between"):
        read_windows(in_memory(np.array(stamps), continuity="step"), [2.5], 0, 0, fill=0)
    padded = in_memory(np.array([np.nan, 1, 2, 3, np.nan]), continuity="step")
    assert read_windows(padded, [2.9], 0, 0).item() == 2


INTERVALS = {
    "poisson": lambda n: RNG.exponential(0.4, n),
    "in ms": lambda n: RNG.exponential(0.4, n).round(3),
    "in frames": lambda n: np.ceil(RNG.exponential(10, n)) / 30,
    "gamma": lambda n: RNG.gamma(4, 0.1, n),
    "refractory": lambda n: 0.1 + RNG.exponential(0.2, n),
    "of trials": lambda n: np.resize([0.6, 2, 1.2, 0.02], n) * RNG.uniform(0.8, 1.2, n),
    "bouts": lambda n: np.where(np.arange(n) % 9, RNG.normal(0.14, 0.015, n), RNG.uniform(1, 9, n)),
}


@pytest.mark.parametrize("continuity", [None, "instantaneous"])
@pytest.mark.parametrize("count", [100, 5000])
@pytest.mark.parametrize("name", INTERVALS)
def test_irregular_events_are_refused(name, count, continuity):
    stamps = INTERVALS[name](count).cumsum()
    series = in_memory(stamps, continuity=continuity)
    for options in ({}, {"fill": 0}, {"fill": np.nan, "method": "linear"}):
        with pytest.raises(ValueError, match=r"irregular events.*read_between") as error:
            read_windows(series, [10.0], 1, 3, **options)
    times = np.array([10.0])
    assert_same(read_between(series, times - 1, times + 3)[1], [stamps[abs(stamps - 11) <= 2]])
    exec(re.search(r"series\.fields\.update\(.*?\)", str(error.value))[0], {"series": series})
    assert stamps[read_windows(series, stamps[50:51], 0, 0).item()] == stamps[50]


def test_rhythmic_events_are_refused_only_if_they_are_declared_as_events():
    stamps = RNG.normal(0.14, 0.02, 500).cumsum()
    assert read_windows(in_memory(stamps), stamps[50:51], 0, 0).item() == 50
    with pytest.raises(ValueError, match="read_between"):
        read_windows(in_memory(stamps, continuity="instantaneous"), stamps[50:51], 0, 0)
    frames = in_memory(np.round(np.arange(500) / 30, 3), continuity="instantaneous")
    assert read_windows(frames, [1.0], 0.04, 0.04).tolist() == [[29, 30, 31]]


@pytest.mark.parametrize("count", [12, 30, 200, 5000])
def test_a_clock_with_strong_jitter_is_no_series_of_events(count):
    stamps = np.arange(count) + RNG.uniform(-0.3, 0.3, count)
    assert read_windows(in_memory(stamps), stamps[5:6], 0, 0).item() == 5


@pytest.mark.parametrize(("frame", "pauses"), [(1e-6, 0.02), (1 / 30, 0.1)], ids=["long", "filmed"])
def test_bouts_of_rhythmic_licks_are_refused(frame, pauses):
    rng = np.random.default_rng(0)
    is_pause = rng.random(3000) < pauses
    times = np.where(is_pause, rng.uniform(1, 9, 3000), rng.normal(0.14, 0.018, 3000)).cumsum()
    with pytest.raises(ValueError, match="irregular events"):
        read_windows(in_memory(np.rint(times / frame) * frame), [10.0], 1, 3, fill=0)


@pytest.mark.parametrize("continuity", [None, "instantaneous"])
@pytest.mark.parametrize("jitter", [0.02, 0.1])
@pytest.mark.parametrize("lost", ["none", "at random", "between trials"])
def test_a_camera_is_no_series_of_events(lost, jitter, continuity):
    rng, slots = np.random.default_rng(0), np.arange(9000)
    kept = {"none": slots >= 0, "at random": rng.random(9000) > 0.1}.get(lost, slots % 100 < 20)
    stamps = ((slots + rng.normal(0, jitter, 9000)) / 29.97)[kept].round(3)
    got = read_windows(in_memory(stamps, continuity=continuity), stamps[::9], 0, 0)
    assert got.ravel().tolist() == list(range(0, len(stamps), 9))


@pytest.mark.parametrize("continuity", [None, "instantaneous"])
@pytest.mark.parametrize("rate", [400, 600, 750, 976.5625])
def test_a_rounded_clock_that_runs_in_trials_is_no_series_of_events(rate, continuity):
    stamps = (np.arange(20_000).reshape(-1, 500)[:, :200].ravel() / rate).round(3)
    assert read_windows(in_memory(stamps, continuity=continuity), stamps[5:6], 0, 0).item() == 5


def test_one_coordinate_in_a_row_is_transposed():
    series = SpatialSeries(name="s", data=np.arange(50)[None], rate=10.0, reference_frame="start")
    follow_advice(series, "stored transposed")
    assert read_between(series, 1, 1.1)[0].tolist() == [[10], [11]]


def with_electrodes(nwb, count):
    device = nwb.create_device(name="probe")
    group = nwb.create_electrode_group(name="g", description="", location="CA1", device=device)
    for _ in range(count):
        nwb.add_electrode(group=group, location="CA1")
    return nwb.create_electrode_table_region(list(range(count)), "all")


@pytest.mark.parametrize(
    "evidence", ["timestamps", "electrodes", "coordinates", "frames", "control"]
)
def test_a_transposed_series_is_refused(path, evidence):
    nwb, data = tables.new_file(), RNG.random((100, 3, 5) if evidence == "frames" else (100, 3))
    control = {"control": np.zeros(100, "u1"), "control_description": ["none"]}
    kind, fields = {
        "timestamps": (TimeSeries, {"unit": "V", "timestamps": np.arange(100) / 10}),
        "electrodes": (ElectricalSeries, {"rate": 10.0, "electrodes": with_electrodes(nwb, 3)}),
        "coordinates": (SpatialSeries, {"rate": 10.0, "reference_frame": "corner"}),
        "frames": (ImageSeries, {"rate": 10.0, "unit": "n.a.", "dimension": [3, 5]}),
        "control": (TimeSeries, {"rate": 10.0, "unit": "V", **control}),
    }[evidence]
    nwb.add_acquisition(kind(name="s", data=data, **fields))
    assert_same(read_between(nwb.acquisition["s"], 1, 2)[0], data[10:21])
    replace_data(tables.save(nwb, path), "acquisition/s", np.moveaxis(data, 0, -1))
    with FastNWBHDF5IO(path) as io:
        series = io.read().acquisition["s"]
        follow_advice(series, f"'s' is stored transposed: .*{evidence}")
        assert_same(read_between(series, 1, 2)[0], data[10:21])


@pytest.mark.parametrize("rows", [99, 101])
def test_data_and_timestamps_of_different_lengths_are_refused(path, rows):
    nwb = tables.new_file()
    nwb.add_acquisition(in_memory(np.arange(100) / 10))
    replace_data(tables.save(nwb, path), "acquisition/s", np.arange(rows))
    with FastNWBHDF5IO(path) as io:
        series = io.read().acquisition["s"]
        follow_advice(series, f"100 timestamps for {rows} rows")
        assert read_windows(series, [5.0], 0.1, 0.1).tolist() == [[49, 50, 51]]


@pytest.mark.parametrize("placeholder", [None, np.zeros((1, 1, 1))], ids=["empty", "one pixel"])
@pytest.mark.parametrize(
    "clock", [{"rate": 10.0}, {"timestamps": np.arange(20) / 10}], ids=["rate", "timestamps"]
)
def test_frames_in_external_files_are_refused(path, clock, placeholder):
    nwb = tables.new_file()
    files = {"external_file": ["a.avi"], "starting_frame": [0], "format": "external"}
    if "num_samples" in ImageSeries.__init__.__doc__ and "rate" in clock:
        files["num_samples"] = np.uint32(20)
    nwb.add_acquisition(ImageSeries(name="s", unit="n.a.", **files, **clock))
    tables.save(nwb, path)
    if placeholder is not None:
        replace_data(path, "acquisition/s", placeholder)
    with FastNWBHDF5IO(path) as io:
        for series in (nwb.acquisition["s"], io.read().acquisition["s"]):
            for call in CALLS:
                with pytest.raises(ValueError, match="frames of 's' are in external files"):
                    call(series)


@pytest.mark.parametrize("start", [1e300, -1e300, 1.7e18, np.inf, np.nan])
def test_an_absurd_starting_time_is_refused_at_once(start):
    data = np.broadcast_to(7, 10**12)
    series = TimeSeries(name="s", data=data, unit="V", rate=1000.0, starting_time=start)
    follow_advice(series, "'s' starts at .* no distinct times")
    assert read_between(series, 1, 1.002)[0].tolist() == [7, 7, 7]
