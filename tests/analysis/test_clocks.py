"""read_windows on the timestamps of real clocks, against plain NumPy."""

import numpy as np
import pytest
from pynwb import TimeSeries

import fastnwb
from fastnwb import FastNWBHDF5IO, read_between, read_windows
from tests.support import tables
from tests.support.checks import assert_same
from tests.support.timed import nearest, opened_series

FRAMES = np.arange(6000)


def jitter(rng, periods=0.15):
    return rng.normal(0, periods, len(FRAMES)).clip(-0.45, 0.45)


def slower(rate):
    return np.where((FRAMES > 1200) & (FRAMES < 2200), 30 / rate, 1).cumsum()


# The rate, and the time at which each frame was taken.
CLOCKS = {
    "regular": (30, lambda rng: 5 + FRAMES / 30),
    "summed": (30, lambda rng: np.full(len(FRAMES), 1 / 30).cumsum()),
    "epoch": (30, lambda rng: 1.7e9 + FRAMES / 30),
    "jitter": (30, lambda rng: (FRAMES + jitter(rng)) / 30),
    "late frames": (30, lambda rng: (FRAMES + 0.8 * (FRAMES % 97 == 50)) / 30),
    "rounded to 10 ms": (30, lambda rng: np.round(FRAMES / 30, 2)),
    "400 Hz in ms": (400, lambda rng: np.round(FRAMES / 400 + 1e-4, 3)),
    "600 Hz in ms": (600, lambda rng: np.round(FRAMES / 600 + 1e-4, 3)),
    "800 Hz in ms": (800, lambda rng: np.round(FRAMES / 800 + 1e-4, 3)),
    "drift": (30, lambda rng: FRAMES / 30 * (1 + FRAMES * 5e-7)),
    "slower stretch": (30, lambda rng: slower(25) / 30),
    "faster stretch": (30, lambda rng: slower(60) / 30),
    "slower with jitter": (30, lambda rng: (slower(25) + jitter(rng, 0.1)) / 30),
    "slower middle": (30, lambda rng: np.where(abs(FRAMES - 3000) < 900, 1.2, 1).cumsum() / 30),
    "float32": (1000, lambda rng: (3000 + FRAMES / 1000).astype("f4")),
    "coarse float32": (3000, lambda rng: (3000 + FRAMES / 3000).astype("f4")),
}


def check(path, stamps, rate, gaps, rng):
    """``gaps`` are the samples after which some are missing."""
    exact = stamps.astype(float)
    times = rng.uniform(exact[0] - 20 / rate, exact[-1] + 20 / rate, 400)
    with opened_series(path, np.arange(len(stamps)), timestamps=exact) as series:
        with fastnwb.count_reads() as reads:
            got, lags = read_windows(series, times, 30 / rate, 60 / rate, fill=-1, return_lags=True)
        assert reads["/acquisition/s/data"].calls <= 2
        np.testing.assert_allclose(lags, np.arange(-30, 61) / rate, rtol=3e-3)
        period, wanted = lags[31], times[:, None] + lags
        want = nearest(exact, wanted)
        distance = np.abs(exact[want] - wanted) / period
        unrecorded = np.isin(exact.searchsorted(wanted) - 1, [-1, *gaps, len(exact) - 1])
        want[(unrecorded & (distance > 0.5)) | (distance > 1)] = -1
        assert_same(got, want)

        whole = (want >= 0).all(axis=1)
        assert_same(read_windows(series, times[whole], 30 / rate, 60 / rate), want[whole])
        for time in times[~whole][:5]:
            with pytest.raises(ValueError, match="lack samples of 's'"):
                read_windows(series, [time], 30 / rate, 60 / rate)


@pytest.mark.parametrize("name", CLOCKS)
@pytest.mark.slow
def test_an_uneven_clock_has_no_gaps(path, name):
    rng, (rate, clock) = np.random.default_rng(0), CLOCKS[name]
    check(path, clock(rng), rate, [], rng)


@pytest.mark.parametrize("name", ["regular", "jitter", "rounded to 10 ms", "drift", "float32"])
def test_dropped_frames_and_pauses_are_gaps(path, name):
    rng, (rate, clock) = np.random.default_rng(1), CLOCKS[name]
    lost = np.r_[150:5900:211, 700:702, 2000:2005, 4000:4100]
    kept = np.delete(FRAMES, lost)
    stamps = clock(rng)[kept]
    check(path, stamps, rate, (np.diff(kept) > 1).nonzero()[0], rng)


def test_a_dropped_frame_is_a_gap_even_if_jitter_shortens_its_interval(path):
    rng, kept = np.random.default_rng(0), np.delete(FRAMES, FRAMES[1100:2400:73])
    gaps, errors = (np.diff(kept) > 1).nonzero()[0], jitter(rng, 0.1)[kept]
    errors[gaps[:, None] + np.arange(-1, 3)] = 0, 0.3, -0.3, 0
    check(path, (kept + errors) / 30, 30, gaps, rng)


@pytest.mark.parametrize("name", ["regular", "float32"])
@pytest.mark.parametrize("share", [0.02, 0.25])
def test_frequent_drops_are_gaps_and_no_lower_rate(path, name, share):
    rng, (rate, clock) = np.random.default_rng(2), CLOCKS[name]
    kept = FRAMES[rng.random(len(FRAMES)) > share]
    stamps = clock(rng)[kept]
    if name == "float32":
        stamps = (kept / rate).astype("f4")
    check(path, stamps, rate, (np.diff(kept) > 1).nonzero()[0], rng)


def test_timestamps_linked_from_another_series(path):
    nwb, stamps = tables.new_file(), CLOCKS["jitter"][1](np.random.default_rng(0))
    nwb.add_acquisition(first := TimeSeries(name="a", data=stamps, unit="s", timestamps=stamps))
    nwb.add_acquisition(TimeSeries(name="b", data=FRAMES, unit="V", timestamps=first))
    times = np.array([70.0, 3.3])
    with FastNWBHDF5IO(tables.save(nwb, path)) as io:
        for series in (nwb.acquisition["b"], io.read().acquisition["b"]):
            got, lags = read_windows(series, times, 1, 2, return_lags=True)
            assert_same(got, nearest(stamps, times[:, None] + lags))
            assert_same(read_between(series, 3, 4)[0], FRAMES[(stamps >= 3) & (stamps <= 4)])


@pytest.mark.parametrize("share", [0.05, 0.1])
def test_frequent_drops_with_jitter(path, share):
    rng = np.random.default_rng(3)
    kept = FRAMES[rng.random(len(FRAMES)) > share]
    stamps = (kept + jitter(rng, 0.03)[kept]) / 30
    check(path, stamps, 30, (np.diff(kept) > 1).nonzero()[0], rng)


@pytest.mark.parametrize("stamps", [np.round(FRAMES / 30, 6), (FRAMES / 30).astype("f4")])
def test_a_regular_clock_that_was_rounded_gives_consecutive_samples(path, stamps):
    with opened_series(path, FRAMES, timestamps=stamps.astype(float)) as series:
        windows = read_windows(series, (FRAMES[100:5900:37] + 0.5) / 30, 0.5, 0.5)
    assert (np.diff(windows) == 1).all()


def test_none_is_no_time(path):
    with opened_series(path, FRAMES, rate=30.0) as series:
        with pytest.raises(TypeError, match=r"'s' must be seconds; open ends are -np\.inf and"):
            read_between(series, 1, None)
        with pytest.raises(TypeError, match="before and after for 's' must be seconds"):
            read_windows(series, [1], None, 1)
