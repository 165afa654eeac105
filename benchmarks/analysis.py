"""The analysis calls, each against the best code that a user of stock pynwb would write."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pynapple
from pynwb import NWBHDF5IO

import fastnwb
from benchmarks.cases import Read, opened
from benchmarks.measure import Options, Side, side_by_side
from benchmarks.report import Table, ms, require_same, times

ONSETS, EDGES = np.linspace(5, 3590, 500), np.linspace(-0.5, 1.5, 101)
TRIALS = np.linspace(10, 3500, 200)
# Events for series of at least 300 s at 1 kHz, and the samples on each side of one.
EVENTS, REACH = np.random.default_rng(0).uniform(1, 299, 2500), 5


class Comparison(NamedTuple):
    label: str
    file: str
    stock: Read
    ours: Read
    with_opening: bool = False


def _count(nwb: Any) -> Any:
    grid = ONSETS[:, None] + EDGES
    trains = nwb.units["spike_times"][:]
    counts = np.empty((len(trains), len(ONSETS), len(EDGES) - 1), np.int32)
    for out, train in zip(counts, trains, strict=True):
        out[:] = np.diff(np.searchsorted(train, grid))
    return counts


def _mean(nwb: Any) -> Any:
    grid = ONSETS[:, None] + EDGES
    trains = nwb.units["spike_times"][:]
    return np.array([np.diff(np.searchsorted(train, grid)).mean(axis=0) for train in trains])


def _between(nwb: Any) -> Any:
    series = nwb.acquisition["stamped"]
    stamps = series.timestamps[:]
    rows = slice(np.searchsorted(stamps, 300.0), np.searchsorted(stamps, 310.0, "right"))
    return series.data[rows], stamps[rows]


def _cut(starts: np.ndarray, stops: np.ndarray, nwb: Any) -> Any:
    spikes = []
    for train in nwb.units["spike_times"][:]:
        firsts, ends = train.searchsorted(starts), train.searchsorted(stops, "right")
        spikes.append([train[a:b] for a, b in zip(firsts.tolist(), ends.tolist(), strict=True)])
    return spikes


def _spikes(label: str, starts: np.ndarray, stops: np.ndarray) -> Comparison:
    def ours(nwb: Any) -> Any:
        return fastnwb.read_spikes(nwb.units, starts, stops)

    return Comparison(f"read_spikes: {label}", "neuropixels", partial(_cut, starts, stops), ours)


def _centres(series: Any, events: np.ndarray) -> np.ndarray:
    if series.timestamps is None:
        return np.rint((events - series.starting_time) * series.rate).astype(int)
    stamps = series.timestamps[:]
    later = stamps.searchsorted(events)
    return later - (events - stamps[later - 1] <= stamps[later] - events)


def _windows(label: str, file: str, name: str, events: np.ndarray) -> Comparison:
    def stock(nwb: Any) -> Any:
        series = nwb.acquisition[name]
        data, centres = series.data, _centres(series, events)
        if data.compression:  # a slice for each event would inflate the same chunks again
            return data[: centres.max() + REACH + 1][
                centres[:, None] + np.arange(-REACH, REACH + 1)
            ]
        return np.stack([data[c - REACH : c + REACH + 1] for c in centres.tolist()])

    def ours(nwb: Any) -> Any:
        return fastnwb.read_windows(nwb.acquisition[name], events, REACH / 1000, REACH / 1000)

    return Comparison(f"read_windows: 2,500, {label}", file, stock, ours)


def _waveforms(nwb: Any) -> Any:
    outer = nwb.units["waveforms"]
    values, *_ = [column.data[:] for column in (outer.target.target, outer.target, outer)]
    return values


COMPARISONS = [
    Comparison(
        "bin_spikes: 800 x 500 x 100",
        "neuropixels",
        _count,
        lambda nwb: fastnwb.bin_spikes(nwb.units, ONSETS, EDGES),
        with_opening=True,
    ),
    Comparison(
        "bin_spikes: the mean of those",
        "neuropixels",
        _mean,
        lambda nwb: fastnwb.bin_spikes(nwb.units, ONSETS, EDGES, average=True),
        with_opening=True,
    ),
    Comparison(
        "read_between: 10 s, timestamps",
        "stamped",
        _between,
        lambda nwb: fastnwb.read_between(nwb.acquisition["stamped"], 300, 310),
        with_opening=True,
    ),
    _spikes("800 units, 200 trials", TRIALS, TRIALS + 2),
    _spikes("800 units, one second", np.array([5.0]), np.array([6.0])),
    _windows("contiguous", "lfp", "lfp", EVENTS),
    _windows("gzip", "lfp_gzip", "big_chunks", EVENTS * 2),
    _windows("timestamps", "stamped", "stamped", EVENTS * 12),
    Comparison(
        "read_ragged: all waveforms",
        "waveforms",
        _waveforms,
        lambda nwb: fastnwb.read_ragged(nwb.units["waveforms"]).values,
    ),
]


@contextmanager
def _with_opening(kind: type, path: Path, read: Read) -> Iterator[Callable[[], Any]]:
    def job() -> Any:
        with kind(path, "r") as io:
            return read(io.read())

    yield job


def _against_stock(options: Options) -> None:
    table = Table("analysis", "call", "opening", "stock ms", "fastnwb ms", "gain")
    for label, file, stock_read, our_read, with_opening in COMPARISONS:
        path, side = options.path(file), _with_opening if with_opening else opened
        stock, ours = side_by_side(
            partial(side, NWBHDF5IO, path, stock_read),
            partial(side, fastnwb.FastNWBHDF5IO, path, our_read),
            path=path,
            cold=options.cold,
        )
        require_same(label, [stock.result, ours.result])
        cells = ms(stock.seconds), ms(ours.seconds), times(stock.seconds / ours.seconds)
        table.row(label, "included" if with_opening else "", *cells)


def _each_event(options: Options) -> None:
    path, events = options.path("lfp"), EVENTS.tolist()

    def slices(nwb: Any) -> Any:
        series = nwb.acquisition["lfp"]
        data, start, rate = series.data, float(series.starting_time), float(series.rate)
        return [data[(c := round((t - start) * rate)) - REACH : c + REACH + 1] for t in events]

    def calls(nwb: Any) -> Any:
        series, reach = nwb.acquisition["lfp"], REACH / 1000
        return [fastnwb.read_windows(series, [t], reach, reach)[0] for t in events]

    fast = partial(opened, fastnwb.FastNWBHDF5IO, path)
    sides: list[Side] = [partial(opened, NWBHDF5IO, path, slices), partial(fast, slices)]
    *plain, ours = side_by_side(*sides, partial(fast, calls), path=path, cold=options.cold)
    require_same("one call for each event", [timing.result for timing in (*plain, ours)])
    title = "read_windows, called once for each of 2,500 events"
    table = Table(title, "against", "slices ms", "calls ms", "ratio".rjust(10))
    for reader, timing in zip(("stock", "fastnwb"), plain, strict=True):
        ratio = f"{ours.seconds / timing.seconds:.2f} of it"
        table.row(f"plain slices by {reader}", ms(timing.seconds), ms(ours.seconds), ratio)


def _beside_pynapple(options: Options) -> None:
    path = options.path("neuropixels")

    def theirs(nwb: Any) -> Any:
        trains = nwb.units["spike_times"][:]
        group = pynapple.TsGroup({unit: pynapple.Ts(train) for unit, train in enumerate(trains)})
        trials = pynapple.IntervalSet(ONSETS + EDGES[0], ONSETS + EDGES[-1])
        return group.trial_count(trials, bin_size=float(EDGES[-1] - EDGES[0]) / (len(EDGES) - 1))

    def ours(nwb: Any) -> Any:
        return fastnwb.bin_spikes(nwb.units, ONSETS, EDGES)

    # numba compiles in the first call, which can take so long that no second turn follows.
    with NWBHDF5IO(path) as io:
        theirs(io.read())
    peer, call = side_by_side(
        partial(_with_opening, NWBHDF5IO, path, theirs),
        partial(_with_opening, fastnwb.FastNWBHDF5IO, path, ours),
        path=path,
        cold=options.cold,
    )
    # pynapple rounds times to nanoseconds, which can move a spike across an edge.
    differing = np.count_nonzero(peer.result != call.result)
    headings = "pynapple ms", "fastnwb ms", "gain", "bins that differ"
    table = Table("binning beside pynapple, with opening", "job", *headings)
    cells = ms(peer.seconds), ms(call.seconds), times(peer.seconds / call.seconds)
    table.row(f"{len(call.result)} units x 500 x 100", *cells, str(differing))


def analysis(options: Options) -> None:
    _against_stock(options)
    _each_event(options)
    _beside_pynapple(options)
