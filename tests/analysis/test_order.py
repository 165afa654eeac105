"""Timestamps and spike trains that are out of order."""

import sys
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO, TimeSeries

import fastnwb
from fastnwb import FastNWBHDF5IO, bin_spikes, read_between, read_windows
from tests import fuzz_times
from tests.support import tables, tuning
from tests.support.checks import assert_same, refusal, with_peak
from tests.support.timed import nearest, opened_series, store_as, with_trains

STAMPS, SPIKES = "/acquisition/s/timestamps", "/units/spike_times"
LENGTH, CUT = 300_000, 2**17
# The clock steps back by 5 s, right where one read of the check ends.
RESTARTED = (np.arange(LENGTH) - 5000 * (np.arange(LENGTH) >= CUT)) / 1000


def in_memory(stamps):
    return TimeSeries(name="s", data=np.arange(len(stamps)), unit="V", timestamps=stamps)


def save(times, path):
    """The times as a train, and as the timestamps of two series."""
    nwb = with_trains([times])
    nwb.add_acquisition(first := in_memory(times))
    nwb.add_acquisition(TimeSeries(name="t", data=first.data, unit="V", timestamps=first))
    store_as(tables.save(nwb, path), SPIKES, times.dtype)  # without chunks
    return path


def check_range(nwb, times, start, stop, name="s"):
    rows = ((times >= start) & (times <= stop)).nonzero()[0]
    assert_same(read_between(nwb.acquisition[name], start, stop), (rows, times[rows]))
    assert bin_spikes(nwb.units, [0], [start, stop]).item() == (times[rows] < stop).sum()


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    return save(RESTARTED, tmp_path_factory.mktemp("order") / "restarted.nwb")


@pytest.mark.slow
def test_the_short_run_of_the_fuzzer(tmp_path):
    assert fuzz_times.check(range(30), tmp_path) == []


@pytest.mark.parametrize("kind", [NWBHDF5IO, FastNWBHDF5IO])
def test_a_step_back_is_found_once_and_reported_at_each_call(restarted, kind):
    with kind(restarted) as io, tuning.steps_of(2**20):
        nwb = io.read()
        for name, most_reads in (("s", 1.1), ("s", 0.1), ("t", 0.1)):
            with fastnwb.count_reads() as reads:
                with pytest.warns(UserWarning, match=f"index {CUT}, from 131.071 s to") as caught:
                    check_range(nwb, RESTARTED, 128, 128.5, name)
            assert [warning.filename for warning in caught] == [__file__] * 2
            assert max(reads[STAMPS].bytes, reads[SPIKES].bytes) < most_reads * RESTARTED.nbytes


@pytest.mark.filterwarnings("ignore:.*at index")
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_check_takes_bounded_memory(path, shuffled):
    stamps = np.arange(10**6) / 1000
    stamps = np.random.default_rng(0).permutation(stamps) if shuffled else stamps
    with FastNWBHDF5IO(save(stamps, path)) as io:
        nwb = io.read()
        with tuning.steps_of(2**18, buffer=2**17), fastnwb.configure(threads=2):
            got, peak = with_peak(
                lambda: (
                    read_between(nwb.acquisition["s"], 5, 5.01)[0].size,
                    bin_spikes(nwb.units, [5], [0, 1]).item(),
                )
            )
    assert got == (11, 1000)
    assert peak < stamps.nbytes / 4


@pytest.mark.filterwarnings("ignore:.*at index")
@pytest.mark.slow
def test_ranges_that_cannot_fit_are_refused():
    series, count = in_memory(RESTARTED), 10**6
    error, peak = refusal(MemoryError, lambda: read_between(series, [0] * count, [999] * count))
    assert error.startswith("'s': a result of")
    assert peak < 128 * 2**20


@contextmanager
def opened_on(medium, path, serve):
    with path.open("rb") as file:
        source = {"path": serve(path).url if medium == "url" else path}
        if medium == "file object":
            source = {"file": h5py.File(file)}
        with FastNWBHDF5IO(**source) as io:
            yield io.read()


@pytest.mark.filterwarnings("ignore:.*at index")
@pytest.mark.parametrize("medium", ["local", "url", "file object"])
@pytest.mark.parametrize("storage", [{}, {"chunks": (2**16,), "compression": 1}], ids=len)
@pytest.mark.slow
def test_long_times_are_checked_wherever_they_are(path, serve, medium, storage):
    times = np.arange(1_200_000) / 1000
    times[700_123:] -= 2
    save(times, path)
    for name in (STAMPS, SPIKES) if storage else ():
        store_as(path, name, "f8", **storage)
    with opened_on(medium, path, serve) as nwb, tuning.fetching_ahead(2**21):
        with pytest.raises(ValueError, match=r"index 700123.* ambiguous"):
            read_windows(nwb.acquisition["s"], [699.0], 0, 0.001)
        want = times[(times >= 699) & (times <= 699.5)]
        assert_same(nwb.units.get_unit_spike_times(0, (699, 699.5)), want)
        assert_same(fastnwb.read_spikes(nwb.units, [699], [699.5]), [[want]])
        check_range(nwb, times, 699, 699.5)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("fault", [0, np.nan])
def test_each_thread_checks_its_own_chunks_and_each_is_decoded_once(path, threads, fault):
    times = np.arange(LENGTH) / 1000
    times[[CUT, 2 * CUT + 1]] = fault
    store_as(save(times, path), STAMPS, "f8", chunks=(2**12,), compression=1)
    with FastNWBHDF5IO(path) as io, fastnwb.configure(threads=threads, cache_bytes=0):
        series = io.read().acquisition["s"]
        with tuning.steps_of(2**18, buffer=2**18), fastnwb.count_reads() as reads:
            with pytest.warns(UserWarning, match=f"at index {CUT}"):
                assert read_between(series, 5, 5.0015)[0].tolist() == [5000, 5001]
    assert times.nbytes <= reads[STAMPS].bytes < 1.1 * times.nbytes


@pytest.mark.parametrize("medium", ["local", "url", "file object"])
def test_only_the_user_waives_the_check(restarted, serve, medium):
    prices = tuning.remote_search_prices(round_trip=2**12, one_time=2**12)
    with opened_on(medium, restarted, serve) as nwb, prices:
        with fastnwb.configure(max_checked_times=LENGTH - 1), fastnwb.count_reads() as reads:
            check_range(nwb, RESTARTED, 250, 250.5)
        assert max(reads[STAMPS].bytes, reads[SPIKES].bytes) < RESTARTED.nbytes / 10
        with fastnwb.configure(max_checked_times=LENGTH), pytest.warns(UserWarning, match="index"):
            check_range(nwb, RESTARTED, 100, 150)


def test_no_rate_is_made_of_unchecked_times_that_are_out_of_order():
    series = in_memory(np.r_[0:2000, np.nan, 2001:4000] / 1000)
    with fastnwb.configure(max_checked_times=0):
        with pytest.raises(ValueError, match=r"configure\(max_checked_times=None\)"):
            read_windows(series, [1.0], 0, 0)
        with fastnwb.configure(max_checked_times=None):
            assert read_windows(series, [1.0], 0, 0).item() == 1000


@pytest.mark.parametrize("call", ["read_between", "read_spikes"])
def test_a_long_check_shows_a_bar_that_names_the_setting(restarted, capsys, monkeypatch, call):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = []
    with FastNWBHDF5IO(restarted) as io, tuning.progress_at_once():
        nwb = io.read()
        for _ in range(2):
            if call == "read_spikes":
                with tuning.steps_of(2**20):
                    fastnwb.read_spikes(nwb.units, [5], [6])
            else:
                with pytest.warns(UserWarning, match="index"):
                    read_between(nwb.acquisition["s"], 5, 6)
            shown.append("max_checked_times" in capsys.readouterr().err)
    assert shown == [True, False]


@pytest.mark.parametrize(("value", "error"), [(-1, ValueError), (1e6, TypeError)])
def test_the_setting_is_a_count(value, error):
    with pytest.raises(error, match="max_checked_times must be"):
        fastnwb.configure(max_checked_times=value)


@pytest.mark.parametrize("kind", [NWBHDF5IO, FastNWBHDF5IO, None])
def test_times_that_can_be_written_are_checked_anew(path, kind):
    times = np.arange(100_000) / 1000
    with (kind or NWBHDF5IO)(save(times, path), "r+") as io:
        nwb = io.read() if kind else with_trains([times])
        if not kind:
            nwb.add_acquisition(in_memory(times))
        check_range(nwb, times, 5, 6)
        times[77_777] = nwb.acquisition["s"].timestamps[77_777] = 5.5
        nwb.units.spike_times.data[77_777] = 5.5
        with pytest.warns(UserWarning, match="index 77777"):
            check_range(nwb, times, 5, 6)


@pytest.mark.parametrize("kind", [NWBHDF5IO, FastNWBHDF5IO])
def test_a_refresh_forgets_the_order(path, kind):
    times = np.arange(100_000) / 1000
    with kind(save(times, path)) as io:
        nwb = io.read()
        check_range(nwb, times, 5, 6)
        times[77_777] = 5.5
        for dataset in (nwb.acquisition["s"].timestamps, nwb.units.spike_times.data):
            with path.open("r+b") as file:
                file.seek(dataset.id.get_offset())
                file.write(times.tobytes())
            dataset.refresh()
        with pytest.warns(UserWarning, match="index 77777"):
            check_range(nwb, times, 5, 6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_only_ambiguous_windows_are_refused(restarted, method):
    # The last times before and the first after those that the clock passes twice.
    centres = np.array([5000, CUT - 5003, CUT + 5002, 290_000])
    want = centres[:, None] + np.arange(-2, 3)
    with FastNWBHDF5IO(restarted) as io:
        series = io.read().acquisition["s"]

        def read(times, **options):
            return read_windows(series, times, 0.002, 0.002, method=method, **options)

        np.testing.assert_allclose(read(RESTARTED[centres]), want)
        times = [*RESTARTED[centres], 128.0, RESTARTED[CUT - 5002], RESTARTED[CUT + 5001]]
        told = f"index {CUT}.* 3 of 7 windows are ambiguous, starting with event 4 at 128.0 s"
        with pytest.raises(ValueError, match=told):
            read(times)
        with pytest.warns(UserWarning, match=told) as caught:
            np.testing.assert_allclose(read(times, fill=-1), np.r_[want, np.full((3, 5), -1)])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("wrong", "value"),
    [
        (np.s_[-3000:], 0), (np.s_[9000:], 0), (np.s_[9000:], np.nan), (np.s_[:1500], np.nan),
        (np.r_[:4000, 9000:20_000], np.nan), (0, 1e30), (500, 1e30), (500, -np.inf), (-1, 0),
    ],
    ids=lambda part: str(part)[:20],
)  # fmt: skip
def test_padding_and_stray_times_spoil_neither_the_rate_nor_other_windows(wrong, value):
    rng = np.random.default_rng(0)
    stamps = (np.arange(20_000) + rng.uniform(-0.3, 0.3, 20_000)) / 1000
    faulty, times = stamps.copy(), rng.uniform(5, 8, 50)
    faulty[wrong] = value
    got, lags = read_windows(in_memory(faulty), times, 0.01, 0.01, return_lags=True)
    np.testing.assert_allclose(lags, np.arange(-10, 11) / 1000, rtol=2e-3)
    assert_same(got, nearest(stamps, times[:, None] + lags))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("clock", ["regular", "jitter", "no time lost"])
@pytest.mark.slow
def test_samples_without_a_time_count_as_deleted(tmp_path, method, clock):
    rng = np.random.default_rng(0)
    lost = rng.random(30_000) < 0.002
    lost[np.r_[:3, 8000:17_000, -2:0]] = True
    ticks = np.cumsum(~lost) if clock == "no time lost" else np.arange(len(lost))
    stamps = (ticks + (clock == "jitter") * rng.uniform(-0.2, 0.2, len(lost))) / 100
    stamps[lost] = rng.choice([np.nan, np.inf, -np.inf], lost.sum())
    data, times = rng.random((len(lost), 3)), rng.uniform(-1, 301, 400)
    options = {"fill": np.nan, "method": method, "channels": [2, 0], "return_lags": True}
    results, calls = [], []
    for name, rows in (("deleted", ~lost), ("whole", slice(None))):
        with opened_series(tmp_path / f"{name}.nwb", data[rows], timestamps=stamps[rows]) as series:
            with fastnwb.count_reads() as reads:
                results.append(read_windows(series, times, 0.5, 0.5, **options))
        calls.append(reads.total.calls)
    assert_same(results[1], results[0])
    assert 0 < calls[1] <= calls[0] + 2


def test_a_nan_costs_a_window_only_that_sample():
    stamps = np.arange(2000) / 1000
    stamps[1300] = np.nan
    got = read_windows(in_memory(stamps), [1.301], 0.002, 0.002, fill=-1)
    assert got.tolist() == [[1299, -1, 1301, 1302, 1303]]
    with pytest.raises(ValueError, match=r"lack samples of 's'.* NaN among them"):
        read_windows(in_memory(stamps), [1.301], 0.002, 0.002)


def test_an_ambiguous_window_is_blamed_on_the_step_back_and_not_on_a_nan():
    stamps = np.r_[0:1000, 500:1500] / 1000
    stamps[[10, 999]] = np.nan
    with pytest.raises(ValueError, match="decrease at index 1000, and 1 of 2 windows are ambig"):
        read_windows(in_memory(stamps), [0.01, 0.7], 0.002, 0.002)


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("wrong", "value", "centre"),
    [
        (13_000, 2, 2000), (500, 15, 15_000), (13_000, 0, 3), (0, 7, 7000), (-1, 7, 7000),
        (np.s_[-20:], 0, 3), (np.s_[11_000:], 0, 3), (np.s_[6000:15_000], 0, 3),
        ([9000, 13_000], [2, 2.001], 2000), (4095, 15, 15_000), (4096, 2, 2000),
    ],
    ids=lambda part: str(part)[:20],
)  # fmt: skip
@pytest.mark.slow
def test_a_stray_time_in_a_healthy_window_is_left_out(path, method, wrong, value, centre):
    stamps = np.arange(20_000) / 1000
    stamps[wrong] = value
    with opened_series(path, np.arange(len(stamps)), timestamps=stamps) as series:
        with pytest.warns(UserWarning, match="stray .* 1 of 2 windows, .* event 1 at") as caught:
            got = read_windows(series, [1, centre / 1000], 0.003, 0.003, method=method)
    np.testing.assert_allclose(got, np.array([[1000], [centre]]) + np.arange(-3, 4), atol=1e-6)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "again", [[2000, 2001], np.arange(1000, 3000, 10), [1999, 2000, 2000]], ids=len
)
def test_a_second_piece_that_advances_is_no_stray(again):
    stamps = np.r_[0:10_000, again, 10_000:20_000] / 1000
    with pytest.raises(ValueError, match="ambiguous"):
        read_windows(in_memory(stamps), [2], 0.003, 0.003)


def test_a_time_between_two_jittered_samples_counts_as_covered(path):
    stamps = np.r_[0:1000, 500:1500] / 1000
    stamps[[1200, 1201]] += [-2e-4, 2e-4]
    with opened_series(path, np.arange(2000), timestamps=stamps) as series:
        with pytest.raises(ValueError, match="ambiguous"):
            read_windows(series, [0.7004], 0, 0)
