"""read_between."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from pynwb import NWBHDF5IO, H5DataIO, TimeSeries

import fastnwb
from fastnwb import FastNWBHDF5IO, read_between
from tests.support import tables, tuning
from tests.support.checks import assert_fresh, assert_same, refusal, with_peak
from tests.support.timed import opened_series, store_as

pytestmark = pytest.mark.filterwarnings("ignore:.*float32 is being converted")

RNG = np.random.default_rng(0)
DATA = RNG.integers(-999, 999, (3000, 3), "i2")
TIMES = {
    "rate": np.arange(3000) / 29.97 + 0.1,
    "licks": np.sort(RNG.integers(0, 1000, 3000)) / 10,
    "float32": (np.arange(3000) / 30).astype("f4"),
    "one": np.array([5.0]),
    "none": np.empty(0),
}


@pytest.fixture(scope="module", params=["memory", "stock", "fast"])
def series(request, tmp_path_factory):
    nwb = tables.new_file()
    for name, times in TIMES.items():
        stamps = H5DataIO(times, chunks=(64,), compression="gzip") if name == "licks" else times
        clock = {"rate": 29.97, "starting_time": 0.1} if name == "rate" else {"timestamps": stamps}
        units = {"unit": "V", "conversion": 0.5, "offset": 1.0}
        nwb.add_acquisition(TimeSeries(name=name, data=DATA[: len(times)], **units, **clock))
    with ExitStack() as stack:
        if request.param != "memory":
            path = tables.save(nwb, tmp_path_factory.mktemp("between") / "between.nwb")
            store_as(path, "acquisition/float32/timestamps", "f4")
            kind = NWBHDF5IO if request.param == "stock" else FastNWBHDF5IO
            nwb = stack.enter_context(kind(path)).read()
        yield nwb.acquisition


@pytest.mark.parametrize("is_small", [False, True], ids=["default", "small"])
@pytest.mark.parametrize("name", TIMES)
@pytest.mark.slow
def test_a_range_has_the_samples_from_start_to_stop(series, name, is_small):
    rng, times = np.random.default_rng(1), TIMES[name]
    exact = times.astype(float)
    # On samples, and a rounding error to either side of them.
    first = rng.integers(0, 2950, 30)
    ends = np.resize(np.r_[exact, 5.0], 3000)[[first, first + rng.integers(0, 50, 30)]]
    ends = np.nextafter(ends, ends + rng.integers(-1, 2, ends.shape))
    starts = np.r_[ends[0], -np.inf, 7, np.nan, 1, -9, 200, 99, np.inf]
    stops = np.r_[ends[1], 5, 3, 4, np.nan, -1, 300, np.inf, np.inf]
    masks = [(exact >= a) & (exact <= b) for a, b in zip(starts, stops, strict=True)]
    want = [DATA[: len(times)][mask] for mask in masks], [times[mask] for mask in masks]
    with tuning.small(is_small):
        assert_same(read_between(series[name], pd.Series(starts), stops.tolist()), want)
        for i in range(25, len(starts)):
            got = read_between(series[name], starts[i], stops[i])
            assert_same(got, (want[0][i], want[1][i]))
            assert_fresh(got[0])
    assert read_between(series[name], [], []) == ([], [])


@pytest.mark.parametrize("channels", [1, [2, 0], np.s_[::-1], [True, False, True]], ids=str)
def test_channels_and_units(series, channels):
    got, _ = read_between(series["licks"], [2, 1], [3, 2.5], channels=channels, in_units=True)
    rows = (TIMES["licks"] >= 1) & (TIMES["licks"] <= 2.5)
    assert_same(got[1], np.ascontiguousarray(DATA[rows][:, channels] * 0.5 + 1))


@pytest.mark.parametrize(
    ("start", "stop", "error"),
    [(1, [2], ValueError), ([1], [2, 3], ValueError), ("1", 2, TypeError), (True, 2, TypeError)],
)
def test_bad_arguments(series, start, stop, error):
    with pytest.raises(error, match="for 'rate' must"):
        read_between(series["rate"], start, stop)


def test_few_timestamps_are_read_and_the_data_in_one_call(path, serve):
    stamps = np.arange(10**6) / 1000
    starts, stops = [900, 5, 650], [900.002, 5.001, 650]
    with opened_series(path, np.arange(10**6, dtype="i4"), timestamps=stamps) as series:
        read_between(series, 0, 0)  # checks the order
        with fastnwb.count_reads() as reads:
            got, _ = read_between(series, starts, stops)
        assert [part[-1] for part in got] == [900_002, 5001, 650_000]
        assert reads["/acquisition/s/data"].calls == 1
        assert reads["/acquisition/s/timestamps"].bytes < stamps.nbytes / 50

        (values, times), peak = with_peak(lambda: read_between(series, 0, 1e9, in_units=True))
        assert peak < 1.5 * (values.nbytes + times.nbytes)
        with tuning.memory_of(2**30):
            error, peak = refusal(
                MemoryError, lambda: read_between(series, [0] * 10**4, [1e9] * 10**4)
            )
        assert error.startswith("'s': a result of")
        assert peak < 64 * 2**20

    with FastNWBHDF5IO(serve(path).url) as io, tuning.remote_search_prices(round_trip=2**20):
        series = io.read().acquisition["s"]
        with fastnwb.count_reads() as reads, fastnwb.configure(max_checked_times=10**5):
            assert_same(read_between(series, starts, stops)[0], got)
    assert reads["/acquisition/s/timestamps"].calls <= 3
