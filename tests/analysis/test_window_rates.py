"""read_windows with a rate of its own, against NumPy."""

import numpy as np
import pytest
from pynwb import TimeSeries

import fastnwb
from fastnwb import read_windows
from tests.support import tuning
from tests.support.checks import assert_same
from tests.support.timed import nearest, opened_series

RANDOM = np.random.default_rng(0)
DATA = RANDOM.integers(-999, 999, (6000, 3), "i2")
EVENTS = RANDOM.uniform(12, 16, 9)
REGULAR = 10 + np.arange(len(DATA)) / 625
JITTERED = REGULAR + RANDOM.uniform(-0.2, 0.2, len(DATA)) / 625
# The timestamps of each clock, and the arguments that give a series that clock.
CLOCKS = {
    "rate": (REGULAR, {"rate": 625.0, "starting_time": 10.0}),
    "regular": (REGULAR, {"timestamps": REGULAR}),
    "jittered": (JITTERED, {"timestamps": JITTERED}),
}
each_clock = pytest.mark.parametrize(("stamps", "clock"), CLOCKS.values(), ids=list(CLOCKS))


def in_memory(data=DATA, **clock):
    return TimeSeries(name="s", data=data, unit="V", **clock)


@each_clock
@pytest.mark.parametrize("rate", [7, 100.0, np.float32(625), 626, 4000])
def test_any_series_gives_the_same_lags(path, stamps, clock, rate):
    lags = np.arange(-round(0.3 * float(rate)), round(0.5 * float(rate)) + 1) / float(rate)
    times = EVENTS[:, None] + lags
    with opened_series(path, DATA, conversion=0.5, **clock) as series, tuning.steps_of(2**14):
        windows, got = read_windows(series, EVENTS, 0.3, 0.5, rate=rate, return_lags=True)
        np.testing.assert_array_equal(got, lags)
        assert_same(windows, DATA[nearest(stamps, times)])
        np.testing.assert_array_equal(
            read_windows(series, EVENTS[:1], 0.3, 0.5, rate=rate), windows[:1]
        )
        mixed = read_windows(
            series, EVENTS, 0.3, 0.5, rate=rate, method="linear", channels=1, in_units=True
        )
    np.testing.assert_allclose(mixed, np.interp(times, stamps, DATA[:, 1] * 0.5), atol=1e-3)


@pytest.mark.parametrize("clock", ["rate", "regular"])
def test_ties_all_go_to_the_earlier_sample(clock):
    series = in_memory(np.arange(len(DATA)), **CLOCKS[clock][1])
    windows = read_windows(series, REGULAR[[0, 1001]], 0, 0.2, rate=1250)
    np.testing.assert_array_equal(windows, np.c_[[0, 1001]] + np.arange(251) // 2)


@pytest.mark.parametrize("clock", ["rate", "regular"])
def test_the_rate_of_the_series_changes_nothing(path, clock):
    events = np.r_[EVENTS, REGULAR[1000:1004] + 0.5 / 625]
    with opened_series(path, DATA, **CLOCKS[clock][1]) as series:
        np.testing.assert_array_equal(
            read_windows(series, events, 0.2, 0.2, rate=625), read_windows(series, events, 0.2, 0.2)
        )


@each_clock
@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("rate", [10, 2000])
def test_samples_beyond_the_ends_are_missing(stamps, clock, method, rate):
    series, events = in_memory(**clock), np.array([10.05003, np.nan, 19.55003])
    options = {"rate": rate, "method": method, "channels": 0}
    for event in events:
        with pytest.raises(ValueError, match="lack samples"):
            read_windows(series, [event], 0.2, 0.2, **options)
    windows, lags = read_windows(series, events, 0.2, 0.2, fill=np.nan, return_lags=True, **options)
    times, reach = events[:, None] + lags, 0.5 / 625 * (method == "nearest")
    is_inside = (times >= stamps[0] - reach) & (times <= stamps[-1] + reach)
    np.testing.assert_array_equal(np.isnan(windows), ~is_inside)


@pytest.mark.parametrize("rate", [10, 2000])
@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("kind", ["gap", "NaN"])
def test_samples_in_a_gap_are_missing(rate, method, kind):
    is_lost = (REGULAR > 13.05) & (REGULAR < 13.35)
    series = in_memory(REGULAR[~is_lost], timestamps=REGULAR[~is_lost])
    if kind == "NaN":
        series = in_memory(REGULAR, timestamps=np.where(is_lost, np.nan, REGULAR))
    options = {"rate": rate, "method": method}
    with pytest.raises(ValueError, match="lack samples"):
        read_windows(series, [13.0], 0.5, 0.5, **options)
    (got,), lags = read_windows(series, [13.0], 0.5, 0.5, fill=-1, return_lags=True, **options)
    assert (got[(lags > 0.052) & (lags < 0.348)] == -1).all()
    is_kept = (lags < 0.048) | (lags > 0.352)
    np.testing.assert_allclose(got[is_kept], 13 + lags[is_kept], atol=0.51 / 625, rtol=0)


@pytest.mark.parametrize("rate", [10, 2000])
def test_timestamps_that_go_back(rate):
    stamps = np.r_[REGULAR[:3000], REGULAR[2900:]]
    series = in_memory(stamps, timestamps=stamps)
    got, lags = read_windows(series, [14.0, 15.5], 0.5, 0.5, rate=rate, return_lags=True)
    np.testing.assert_allclose(got, np.c_[[14.0, 15.5]] + lags, atol=0.51 / 625, rtol=0)
    with pytest.raises(ValueError, match="ambiguous"):
        read_windows(series, [14.3], 0.5, 0.5, rate=rate)


@pytest.mark.parametrize("clock", [{"rate": 10.0}, {"timestamps": np.arange(500) / 10}], ids=list)
@pytest.mark.parametrize("rate", [5, 30, 1000])
def test_values_that_hold_change_at_their_very_times(clock, rate):
    series = in_memory(np.arange(500), continuity="step", **clock)
    rows = np.arange(30, 470, 7)
    windows = read_windows(series, rows / 10, 3, 3, rate=rate, method="linear")
    np.testing.assert_array_equal(
        windows, rows[:, None] + np.arange(-3 * rate, 3 * rate + 1) * 10 // rate
    )


def test_a_low_rate_does_not_read_the_timestamps_between(path):
    stamps = np.arange(2**21) / 30000
    with opened_series(path, np.zeros(len(stamps), "i1"), timestamps=stamps) as series:
        read_windows(series, [1.0], 0, 0)  # which checks their order
        with fastnwb.count_reads() as reads:
            assert read_windows(series, [35.0], 30, 30, rate=0.1).shape == (1, 7)
    assert reads.total.bytes < stamps.nbytes / 8


@each_clock
def test_bad_and_absurd_rates(stamps, clock):
    series = in_memory(**clock)
    for rates, error, message in (
        (("100", True, np.True_, [100], 1j), TypeError, "must be a number"),
        ((0, -1, np.nan, np.inf), ValueError, "positive and finite"),
        ((1e300,), ValueError, r"at 1e\+300 Hz"),
        ((1e15,), MemoryError, "the windows of 's'"),
    ):
        for rate in rates:
            with pytest.raises(error, match=message):
                read_windows(series, EVENTS, 0.1, 0.1, rate=rate)
    for rate, reach in ((5e-324, 1), (1e300, 0)):
        got = read_windows(series, EVENTS, reach, reach, rate=rate)
        np.testing.assert_array_equal(got[:, 0], DATA[nearest(stamps, EVENTS)])
    assert read_windows(series, [], 0.1, 0.1, rate=20).shape == (0, 5, 3)
