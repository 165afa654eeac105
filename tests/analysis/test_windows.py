"""read_windows."""

import threading
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from pynwb import NWBHDF5IO, H5DataIO, TimeSeries
from pynwb.ecephys import ElectricalSeries

import fastnwb
from fastnwb import FastNWBHDF5IO, read_between, read_windows
from tests.support import tables, tuning
from tests.support.checks import assert_fresh, assert_same, refusal, with_peak
from tests.support.hdf5 import inflations
from tests.support.timed import nearest, opened_series

RNG = np.random.default_rng(0)
DATA = RNG.integers(-999, 999, (5000, 4), "i2")
REGULAR = 2 + np.arange(5000) / 1000
# Three samples are missing after the 1,000th, and a minute after the 3,000th.
SLOTS = np.arange(5000) + 3 * (np.arange(5000) >= 1000) + 60_000 * (np.arange(5000) >= 3000)
JITTERED = REGULAR + RNG.uniform(-1e-4, 1e-4, 5000)


def build():
    nwb = tables.new_file()
    clocks = {
        "rate": {"rate": 1000.0, "starting_time": 2.0},
        "regular": {"timestamps": REGULAR},
        "jittered": {"timestamps": JITTERED},
        "gaps": {"timestamps": 2 + SLOTS / 1000},
    }
    for name, clock in clocks.items():
        data = H5DataIO(DATA, chunks=(512, 2), compression="gzip") if name == "regular" else DATA
        nwb.add_acquisition(TimeSeries(name=name, data=data, unit="V", **clock))
    linked = TimeSeries(name="list", data=DATA[:, 0].tolist(), unit="V", **clocks["rate"])
    nwb.add_acquisition(linked)
    return nwb


@pytest.fixture(scope="module", params=["memory", "stock", "fast"])
def series(request, tmp_path_factory):
    with ExitStack() as stack:
        nwb = build()
        if request.param != "memory":
            path = tables.save(nwb, tmp_path_factory.mktemp("windows") / "windows.nwb")
            kind = NWBHDF5IO if request.param == "stock" else FastNWBHDF5IO
            nwb = stack.enter_context(kind(path)).read()
        yield nwb.acquisition


@pytest.mark.parametrize("name", ["rate", "regular", "jittered"])
@pytest.mark.parametrize("events", [0, 1, 500])
def test_each_lag_gets_the_nearest_sample(series, name, events):
    times = np.random.default_rng(events).uniform(2.01, 6.98, events)
    stamps = JITTERED if name == "jittered" else REGULAR
    lags = np.arange(-5, 8) / 1000
    got, got_lags = read_windows(series[name], times, 0.005, 0.0071, return_lags=True)
    np.testing.assert_allclose(got_lags, lags, rtol=1e-3 if name == "jittered" else 1e-12)
    assert_same(got, DATA[nearest(stamps, times[:, None] + got_lags)])
    assert_fresh(got)


@pytest.mark.parametrize("channels", [2, -1, [3, 0, 0], np.s_[1:3], [True, False, False, True]])
def test_channels(series, channels):
    got = read_windows(series["regular"], [3, 2.5, 3], 0.005, 0.005, channels=channels)
    rows = np.array([1000, 500, 1000])[:, None] + np.arange(-5, 6)
    assert_same(got, np.ascontiguousarray(DATA[:, channels][rows]))


def test_one_dimension_and_a_window_after_the_event(series):
    got = read_windows(series["list"], [2.1], -0.002, 0.004)
    assert got.tolist() == [DATA[102:105, 0].tolist()]


@pytest.mark.parametrize("name", ["rate", "regular", "gaps"])
@pytest.mark.parametrize(("lead", "trail"), [(5, 5), (50, -45), (-3, 9)])
def test_missing_samples_are_filled_at_their_lags(series, name, lead, trail):
    slots = SLOTS if name == "gaps" else np.arange(5000)
    timeline = np.full((70_000, 4), np.nan)
    timeline[slots + 100] = DATA
    centres = np.array(
        [
            -50,
            -3,
            0,
            48,
            500,
            1020,
            5020,
            63_020,
            997,
            1001,
            1004,
            3000,
            3005,
            4998,
            5003,
            30_000,
            63_001,
        ]
    )
    times = [np.nan, np.inf, *(2.0002 + centres / 1000)]
    got = read_windows(series[name], times, lead / 1000, trail / 1000, fill=np.nan)
    want = timeline[centres[:, None] + 100 + np.arange(-lead, trail + 1)]
    assert_same(got, np.concatenate([np.full_like(want[:2], np.nan), want]))
    assert read_windows(series[name], times, 0.005, 0.005, fill=0).dtype == DATA.dtype
    assert (read_windows(series[name], [np.nan], 0, 0, fill=7) == 7).all()


@pytest.mark.parametrize(
    ("name", "time"),
    [("rate", 2.001), ("rate", np.nan), ("regular", 7.0), ("gaps", 2.998), ("gaps", 30.0)],
)
def test_without_fill_the_first_bad_events_are_named(series, name, time):
    with pytest.raises(
        ValueError, match=rf"5 of 6 windows .* event 1 at {time} s, event 2"
    ) as error:
        read_windows(series[name], [2.5] + [time] * 5, 0.005, 0.005)
    assert "event 5" not in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "options", "error"),
    [
        ((3.0, 0.1, 0.1), {}, ValueError), (([[3.0]], 0.1, 0.1), {}, ValueError),
        ((["a"], 0.1, 0.1), {}, TypeError), (([3], np.nan, 0), {}, ValueError),
        (([3], -0.2, 0.1), {}, ValueError), (([3], 0, 0), {"channels": 4}, IndexError),
        (([3], 0, 0), {"fill": [0]}, TypeError), (([3], 0, 0), {"fill": "x"}, TypeError),
        (([3], 0, 0), {"method": "cubic"}, ValueError), (([3.0], 1e300, 1e308), {}, ValueError),
    ],
)  # fmt: skip
def test_bad_arguments(series, arguments, options, error):
    with pytest.raises(error):
        read_windows(series["rate"], *arguments, **options)


def test_timestamps_out_of_order():
    series = TimeSeries(name="s", data=DATA, unit="V", timestamps=REGULAR[::-1])
    with pytest.raises(ValueError, match="timestamps of 's' decrease"):
        read_windows(series, [3], 0, 0)


@pytest.mark.parametrize("channels", [None, 1, [2, 0]], ids=str)
@pytest.mark.slow
def test_units_are_pynwbs(path, channels):
    nwb = tables.new_file()
    device = nwb.create_device(name="probe")
    group = nwb.create_electrode_group(name="g", description="", location="CA1", device=device)
    for _ in range(4):
        nwb.add_electrode(group=group, location="CA1")

    region = nwb.create_electrode_table_region([0, 1, 2, 3], "all")
    scales = {"conversion": 1e-6, "offset": 0.25, "channel_conversion": np.arange(1, 5, dtype="f4")}
    nwb.add_acquisition(
        ElectricalSeries(name="e", data=DATA, electrodes=region, rate=1e3, **scales)
    )
    with tables.both(tables.save(nwb, path)) as (fast, stock):
        want = stock.acquisition["e"].get_data_in_units()[None, :3]
        got = read_windows(
            fast.acquisition["e"], [0], 0.001, 0.002, channels=channels, in_units=True, fill=-1
        )
    assert_same(got[:, 1:], want if channels is None else want[:, :, channels])
    assert (got[:, 0] == -1).all()


@pytest.mark.parametrize("kind", [NWBHDF5IO, FastNWBHDF5IO])
def test_a_few_events_take_one_read_of_data_and_few_timestamps(path, kind):
    stamps = np.arange(10**6) / 1000 + 500 * (np.arange(10**6) > 700_000)
    nwb = tables.new_file()
    nwb.add_acquisition(TimeSeries(name="s", data=np.arange(10**6), unit="V", timestamps=stamps))
    with kind(tables.save(nwb, path)) as io:
        series = io.read().acquisition["s"]
        read_windows(series, [0], 0, 0)  # checks the order
        with fastnwb.count_reads() as reads:
            got = read_windows(series, stamps[[900_000, 5, 650_000]], 0.001, 0.001)
    assert got[:, 1].tolist() == [900_000, 5, 650_000]
    assert reads["/acquisition/s/data"].calls == 1
    assert reads["/acquisition/s/timestamps"].bytes < stamps.nbytes / 40


@pytest.mark.parametrize("name", ["rate", "regular", "gaps"])
@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.slow
def test_no_result_depends_on_the_costs(series, name, method):
    times = [2.9991, 2.0015, 3.2, np.nan, 6.9985, 2.5, 65.0045]
    options = {"channels": [3, 1], "fill": np.nan, "method": method, "in_units": True}
    want = read_windows(series[name], times, 0.02, 0.03, **options)
    with tuning.small():
        assert_same(read_windows(series[name], times, 0.02, 0.03, **options), want)


@pytest.mark.parametrize("name", ["rate", "regular"])
def test_an_event_half_way_between_samples_gets_consecutive_ones(series, name):
    times = 2.0105 + np.arange(0, 4000, 7) / 1000
    early = np.searchsorted(REGULAR, times) - 1
    centres = early + (REGULAR[early + 1] - times < times - REGULAR[early])
    if name == "rate":
        centres = np.rint((times - 2) * 1000).astype(int)
    want = DATA[centres[:, None] + np.arange(-5, 6)]
    assert_same(read_windows(series[name], times, 0.005, 0.005), want)
    for time, window in zip(times[:40], want, strict=False):
        assert_same(read_windows(series[name], [time], 0.005, 0.005), window[None])


@pytest.mark.parametrize("name", ["rate", "regular", "gaps"])
def test_half_way_events_at_an_end_or_a_gap_get_each_sample_once(series, name):
    times = np.r_[1.9965:2.004:0.001, 2.9965:3.006:0.001, 6.9955:7.004:0.001]
    got = read_windows(series[name], times, 0.008, 0.008, channels=[0, 1], fill=np.nan)
    timeline = np.full((70_000, 2), np.nan)
    timeline[(SLOTS if name == "gaps" else np.arange(5000)) + 100] = DATA[:, :2]
    for window, slot in zip(got, np.floor((times - 2) * 1000).astype(int) + 100, strict=True):
        either = timeline[slot - 8 : slot + 9], timeline[slot - 7 : slot + 10]
        assert any(np.array_equal(window, want, equal_nan=True) for want in either)


@pytest.mark.parametrize("name", ["rate", "regular", "jittered"])
def test_linear_interpolates_at_exactly_each_lag(series, name):
    stamps = JITTERED if name == "jittered" else REGULAR
    times = np.r_[np.random.default_rng(0).uniform(1.99, 7.01, 300), 2.0015, 6.9975]
    got, lags = read_windows(
        series[name], times, 0.004, 0.002, method="linear", fill=np.nan, return_lags=True
    )
    want = [np.interp(times[:, None] + lags, stamps, each, np.nan, np.nan) for each in DATA.T]
    np.testing.assert_allclose(got, np.stack(want, axis=-1), atol=1e-6)
    assert got.dtype == np.float64


@pytest.mark.parametrize("clock", [{"rate": 10.0}, {"timestamps": np.arange(5) / 10}], ids=len)
def test_linear_takes_a_sample_that_it_lands_on_as_it_is(path, clock):
    data = np.array([1, np.nan, 3, np.inf, 5], "f4")
    with opened_series(path, data, **clock) as series:
        assert_same(read_windows(series, [0.3], 0.3, 0.1, method="linear"), data[None])
        with pytest.raises(ValueError, match="lack samples of 's'"):
            read_windows(series, [0.31], 0.3, 0.1, method="linear")


def test_linear_bridges_no_gap(series):
    got = read_windows(series["gaps"], [3.0005], 0.002, 0.003, method="linear", fill=np.nan)
    assert np.isnan(got[0, :, 0]).tolist() == [False, True, True, True, True, False]


@pytest.mark.parametrize("clock", ["rate", "timestamps"])
@pytest.mark.slow
def test_memory_stays_near_the_result(path, clock):
    clock = {"rate": 1000.0} if clock == "rate" else {"timestamps": np.arange(200_000) / 1000}
    small = tuning.steps_of(2**18, indices=2**12)
    with opened_series(path, np.ones(200_000, "i2"), **clock) as series, small:
        times = np.r_[0, np.linspace(10, 190, 99)]
        for options in ({"fill": 0}, {"fill": np.nan, "in_units": True}):
            got, peak = with_peak(lambda o=options: read_windows(series, times, 10, 9, **o))
            assert peak < got.nbytes + 2 * 2**20
            assert np.nansum(got) == got.size - 10_000

        error, peak = refusal(ValueError, lambda: read_windows(series, times, 200, 500))
        assert "are in seconds" in error
        assert peak < 2**19
        error, peak = refusal(MemoryError, lambda: read_windows(series, times, 1e9, 0, fill=0))
        assert "the windows of 's'" in error
        assert peak < 2**19


@pytest.mark.parametrize("stock", [False, True])
def test_pandas_keys_that_would_pick_other_channels_are_refused(path, stock):
    nwb = tables.new_file()
    device = nwb.create_device(name="probe")
    group = nwb.create_electrode_group(name="g", description="", location="CA1", device=device)
    for i in range(8):
        nwb.add_electrode(group=group, location="CA1" if i < 4 else "DG")
    region = nwb.create_electrode_table_region([0, 2, 6, 4], "some")
    nwb.add_acquisition(ElectricalSeries(name="e", data=DATA, electrodes=region, rate=1e3))
    with tables.both(tables.save(nwb, path)) as files:
        series = files[stock].acquisition["e"]
        mask = series.electrodes[:].location == "CA1"
        ids, reordered = mask.index[mask], mask.sort_values()
        for read in (
            lambda key: read_windows(series, [0], 0, 0, channels=key)[0],
            lambda key: read_between(series, 0, 0, channels=key)[0],
        ):
            with pytest.raises(ValueError, match=r"holds ids.*channels=frame"):
                read(ids)
            with pytest.raises(ValueError, match="order of the channels of 'e'"):
                read(reordered)
            index = series.electrodes[:].index
            for key in (mask, reordered.loc[index], pd.DataFrame(index=ids), pd.Series([0, 1])):
                assert_same(read(key), DATA[:1, :2].copy())


@pytest.mark.parametrize("options", [{"in_units": True}, {"fill": np.nan}], ids=str)
@pytest.mark.parametrize("clock", ["rate", "timestamps"])
def test_converted_windows_are_decoded_on_all_threads(path, clock, options):
    stored = np.random.default_rng(0).integers(-99, 99, (2**17, 64), "i2")
    data = H5DataIO(stored, chunks=(2**14, 64), compression="gzip", compression_opts=1)
    clock = {"rate": 1000.0} if clock == "rate" else {"timestamps": np.arange(2**17) / 1000}
    centres = np.random.default_rng(0).permutation(np.arange(200, 2**17 - 200, 1000))
    with opened_series(path, data, conversion=0.5, **clock) as series:
        with fastnwb.configure(threads=2), tuning.steps_of(2**18), inflations() as threads:
            got = read_windows(series, centres / 1000, 0.1, 0.1, **options)
    want = stored[centres[:, None] + np.arange(-100, 101)]
    np.testing.assert_array_equal(got, want * (0.5 if "in_units" in options else 1))
    assert len(threads) == 8
    assert len(set(threads) - {threading.current_thread()}) == 2
