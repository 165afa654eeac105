"""read_windows on regular clocks whose timestamps were rounded. Each value is its frame."""

import numpy as np
import pytest
from pynwb import TimeSeries

from fastnwb import read_windows
from tests.support.checks import assert_same
from tests.support.timed import opened_series

FRAMES = np.arange(30_000)


def in_ticks(per_second):
    return lambda times: np.round(times * per_second + 0.01) / per_second


def as_float32(start):
    return lambda times: (times + start).astype("f4").astype(float)


# The rate, and what was done to the times.
CLOCKS = {
    **{f"{rate} Hz in ms": (rate, in_ticks(1000)) for rate in (700, 760, 900, 976.5625, 999.8)},
    **{f"{rate} Hz in coarse ms": (rate, in_ticks(1000)) for rate in (1017.25, 1990, 2500, 30_000)},
    "90 Hz in 10 ms": (90, in_ticks(100)),
    "195 Hz in 5 ms": (195, in_ticks(200)),
    "57.3 Hz on a 60 Hz screen": (57.3, in_ticks(60)),
    **{f"float32 from {start} s": (1000, as_float32(start)) for start in (8180, 8500, 16_370, 7e4)},
    "ms, then float32": (976.5625, lambda times: as_float32(1500)(np.round(times, 3))),
    "ms since 1970": (976.5625, lambda times: np.round(times + 1.7e9, 3)),
}


def windows_of(name, kept, **options):
    """Windows that cover nearly all frames, and the frame that is due at each of their samples."""
    rate, rounded = CLOCKS[name]
    stamps = rounded(FRAMES / rate)
    start = np.mean(stamps - FRAMES / rate)
    centres = FRAMES[100:-100:60]
    events = start + (centres + np.random.default_rng(0).uniform(-0.5, 0.5, len(centres))) / rate
    series = TimeSeries(name="s", data=kept, unit="V", timestamps=stamps[kept])
    windows, lags = read_windows(series, events, 40 / rate, 40 / rate, return_lags=True, **options)
    np.testing.assert_allclose(lags, np.arange(-40, 41) / rate, rtol=3e-3)
    return windows, (events[:, None] + lags - start) * rate


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("name", CLOCKS)
def test_rounding_is_no_gap(name, method):
    windows, due = windows_of(name, FRAMES, method=method)
    assert np.abs(windows - due).max() < 1.1


@pytest.mark.parametrize("count", [3, 50])
@pytest.mark.parametrize("name", CLOCKS)
def test_frames_that_a_rounded_clock_lost_are_gaps(name, count):
    firsts = np.array([700, 4321, 9000, 16_017, 16_400, 27_777])
    lost = (firsts[:, None] + np.arange(count)).ravel()
    windows, due = windows_of(name, np.delete(FRAMES, lost), fill=np.nan)
    rate, rounded = CLOCKS[name]
    # Nothing tells where in a tick the frames were lost.
    reach = 2 + rate * np.diff(rounded(FRAMES / rate)).max()
    is_near = np.abs(due[np.isnan(windows)][:, None] - lost) < reach
    assert is_near.any(axis=1).all()
    assert is_near.reshape(-1, len(firsts), count).any(axis=(0, 2)).all()
    assert np.nanmax(np.abs(windows - due)) < reach


@pytest.mark.parametrize("name", ["976.5625 Hz in ms", "float32 from 8500 s"])
def test_one_lost_frame_is_told_from_the_ticks_that_rounding_skips(name):
    lost = np.array([700, 4321, 9000, 16_017, 16_400, 27_777])
    rate, rounded = CLOCKS[name]
    stamps, kept = rounded(FRAMES / rate), np.delete(FRAMES, lost)
    series = TimeSeries(name="s", data=kept, unit="V", timestamps=stamps[kept])
    windows = read_windows(series, (stamps[1:] + stamps[:-1]) / 2, 0, 0, fill=-1, method="linear")
    assert_same((windows[:, 0] < 0).nonzero()[0], np.c_[lost - 1, lost].ravel())


@pytest.mark.parametrize(
    ("rate", "lost"),
    [(1000, [5000]), (1000, [1000, 2000, 3000, 4000]), (30, FRAMES[50::100]), (50, FRAMES[9::100])],
    ids=["one", "evenly for a while", "every 100th at 30 Hz", "every 100th at 50 Hz"],
)
def test_drops_of_an_exact_clock_are_not_taken_for_rounding(path, rate, lost):
    kept = np.delete(FRAMES, lost)
    with opened_series(path, kept, timestamps=kept / rate) as series:
        windows = read_windows(series, np.divide(lost, rate), 1 / rate, 1 / rate, fill=-1)
    assert_same(windows, np.c_[np.subtract(lost, 1), np.full(len(lost), -1), np.add(lost, 1)])


def test_coarse_timestamps_give_consecutive_samples_up_to_their_ends(path):
    stamps = in_ticks(1000)(FRAMES[:3000] / 10_000)
    with opened_series(path, FRAMES[:3000], timestamps=stamps) as series:
        window = read_windows(series, [0.00002], 0, 0.299)[0]
    assert window[0] <= 1
    assert (np.diff(window) == 1).all()


def test_one_absurd_timestamp_at_the_end_does_not_blur_the_others(path):
    with opened_series(path, FRAMES, timestamps=np.r_[FRAMES[:-1] / 1000, 1e30]) as series:
        got = read_windows(series, [5.0002], 0.001, 0.001, method="linear")
    np.testing.assert_allclose(got, [[4999.2, 5000.2, 5001.2]])


@pytest.mark.parametrize(("rate", "unit"), [(29.97, 0.01), (30, 2**-7), (30, 2**-6), (400, 1e-3)])
def test_frequent_drops_of_a_rounded_clock_are_gaps(rate, unit):
    kept = np.random.default_rng(0).random(6000) > 0.1
    times = np.arange(6000) / rate
    stamps = np.rint(times[kept] / unit) * unit
    series = TimeSeries(name="s", data=kept.nonzero()[0], unit="V", timestamps=stamps)
    got, lags = read_windows(series, times[9:-9], 0, 1 / rate, fill=-1, return_lags=True)
    assert lags[1] == pytest.approx(1 / rate, rel=0.01)
    is_wrong = got[:, 0] != np.where(kept, np.arange(6000), -1)[9:-9]
    # If the unit is near half a period, a few drops leave no sure trace.
    assert is_wrong.sum() <= (0 if unit * rate < 0.35 else 0.05 * (~kept).sum())
