"""Compare the calls that read by time with NumPy, on clocks and trains that are out of order."""

import tempfile
import traceback
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import pandas as pd
import pytest
from pynwb import NWBHDF5IO, TimeSeries

import fastnwb
from tests.support import tables, tuning
from tests.support.checks import assert_same
from tests.support.long_run import long_run
from tests.support.timed import counts_or_nan, mean_of_observed, store_as, with_trains

CONTAINERS = [
    np.array,
    np.ndarray.tolist,
    lambda times: tuple(times.tolist()),
    lambda times: pd.Series(times, index=np.arange(len(times), 0, -1)),
    pd.Index,
    lambda times: pd.Series(times).astype("Float64"),
    lambda times: pd.array(times, "Float64"),
    lambda times: times.astype(object),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def with_faults(rng, ticks, faults):
    """Whole numbers of ticks with up to three faults, often at an end or a border of segments."""
    for _ in range(rng.integers(4) if len(ticks) > 1 else 0):
        count = len(ticks)
        at = pick(rng, [0, 1, count - 1, rng.integers(count), rng.integers(count) // 12 * 12])
        some = slice(at, at + pick(rng, [1, 1, 3, 20]))
        match pick(rng, faults):
            case "step back":
                ticks[at:] -= pick(rng, [2, 3, 30, 5000])
            case "pause":
                ticks[at:] += pick(rng, [3, 50])
            case "stray":
                ticks[at] += pick(rng, [-3000, -40, 40, 3000])
            case "swap":
                ticks[[at - 1, at]] = ticks[[at, at - 1]]
            case "not finite":
                ticks[some] = pick(rng, [np.nan, np.nan, np.inf, -np.inf])
            case "padding":
                ticks[pick(rng, [some, np.s_[-20:]])] = rng.choice(ticks)
            case "repeat":
                ticks[some] = ticks[at]
            case "shuffle":
                rng.shuffle(ticks[at:])
            case "reverse":
                ticks = ticks[::-1].copy()
    return ticks


def is_in_order(times):
    return np.isfinite(times).all() and (times[1:] >= times[:-1]).all()


@contextmanager
def warns_if(expected, text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(warning.message) for warning in caught]
    assert [text in message for message in messages] == [True] * bool(expected), messages


def check_between(rng, series, stamps):
    exact = stamps.astype(float)
    ends = np.r_[exact, exact + 0.001, -np.inf, np.inf, np.nan]
    starts = rng.choice(ends, rng.integers(6))
    stops = pick(rng, [rng.choice(ends, len(starts)), starts + rng.integers(30)])
    rows = [((exact >= a) & (exact <= b)).nonzero()[0] for a, b in zip(starts, stops, strict=True)]
    with warns_if(not is_in_order(stamps), "at index"):
        got = fastnwb.read_between(series, *(pick(rng, CONTAINERS)(t) for t in (starts, stops)))
    assert_same(got, (rows, [stamps[some] for some in rows]))
    if rows:
        with warns_if(not is_in_order(stamps), "at index"):
            got = fastnwb.read_between(series, float(starts[0]), stops[0])
        assert_same(got, (rows[0], stamps[rows[0]]))


def pieces_of(ticks):
    """The number of each sample's piece, and whether the sample is a stray."""
    pieces = np.r_[0, np.cumsum(ticks[1:] < ticks[:-1])]
    strays = np.zeros(len(ticks), bool)
    for piece in np.unique(pieces):
        own = ticks[pieces == piece]
        for end in own[[0, -1]]:
            strays[(pieces == piece) & (ticks == end)] = not (np.abs(own - end) == 1).any()
    return pieces, strays


def expected_window(ticks, slots, offset, linear):
    """The rows for the times ``offset`` ticks after ``slots``, and what is said of the window."""
    pieces, strays = pieces_of(ticks)
    inside = np.isin(ticks, slots)
    met, sound, remark = set(pieces[inside]), set(pieces[inside & ~strays]), ""
    if len(met) > 1 and len(sound) == 1:
        met, remark = sound, "stray"
    if len(met) != 1 or (own := pieces == min(met)).sum() == 1:
        return np.full(len(slots), np.nan), "ambiguous" if met else ""
    # Of two samples with one time, a window may hold either.
    if not np.diff(ticks[own & (ticks >= slots[0] - 1) & (ticks <= slots[-1] + 1)]).all():
        return None
    row_of = dict(zip(ticks[own].tolist(), own.nonzero()[0].tolist(), strict=True))
    rows = np.array([row_of.get(slot, np.nan) for slot in slots], float)
    if linear and offset:
        beside = np.array([row_of.get(slot + np.sign(offset), np.nan) for slot in slots])
        rows += (beside - rows) * abs(offset)
    return rows, remark


def repeats_only_at_breaks(ticks):
    """Other repeated times count towards the rate, which is then not the one of the oracle."""
    steps = np.r_[1, np.diff(ticks[np.isfinite(ticks)]), 1]
    moves = steps.nonzero()[0]
    return ((np.diff(moves) == 1) | (steps[moves[:-1]] < 0) | (steps[moves[1:]] < 0)).all()


def check_windows(rng, series, ticks, rate):
    lags, linear = np.arange(-rng.integers(5), rng.integers(1, 6)), rng.random() < 0.3
    # A sample without a finite time counts as deleted, so the oracle numbers only the others.
    kept = np.isfinite(ticks).nonzero()[0]
    ticks = ticks[kept]
    odd = (np.diff(ticks, prepend=np.nan, append=np.nan) != 1).nonzero()[0]
    near = ticks[np.r_[odd - 1, odd, rng.integers(len(ticks), size=4)].clip(0, len(ticks) - 1)]
    centres = rng.choice(near, 8) + rng.integers(-7, 8, 8)
    offsets = rng.choice([-0.25, 0.25], 8)
    cases = [
        expected_window(ticks, centre + lags, offset, linear)
        for centre, offset in zip(centres, offsets, strict=True)
    ]
    is_certain = np.array([case is not None for case in cases])
    centres, offsets, cases = centres[is_certain], offsets[is_certain], list(filter(None, cases))
    if not cases:
        return
    remarks = np.array([remark for _, remark in cases])
    want, events = np.array([rows for rows, _ in cases]), (centres + offsets) / rate

    def read(times, **options):
        method = "linear" if linear else "nearest"
        reach = -lags[0] / rate, lags[-1] / rate
        rows = fastnwb.read_windows(series, times, *reach, method=method, **options)
        assert np.isin(rows[~np.isnan(rows)], kept).all() or linear
        return np.interp(rows, kept, np.arange(len(kept)))

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(windows are ambiguous|stray timestamps)")
        got = read(pick(rng, CONTAINERS)(np.r_[events, np.nan]), fill=np.nan)
    assert np.isnan(got[-1]).all()
    # In a piece of a few samples, a long step may not count as a gap, as in a series so short.
    bridged = np.isnan(want) & ~np.isnan(got[:-1])
    for event, sample in np.argwhere(bridged):
        row, time = got[event, sample], centres[event] + offsets[event] + lags[sample]
        beside = ticks[[int(np.floor(row)), int(np.ceil(row))]]
        assert remarks[event] != "ambiguous"
        assert np.abs(beside - time).min() < 1
        assert not is_in_order(ticks[max(int(row) - 16, 0) : int(row) + 17])
    np.testing.assert_allclose(got[:-1][~bridged], want[~bridged], atol=1e-3)
    whole = ~np.isnan(want).any(axis=1)
    with warns_if("stray" in remarks[whole], "stray timestamps"):
        np.testing.assert_allclose(read(events[whole]), want[whole], atol=1e-3)
    for event in np.isnan(got[:-1]).any(axis=1).nonzero()[0][:2]:
        told = "ambiguous" if remarks[event] == "ambiguous" else "windows"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*stray timestamps")
            with pytest.raises(ValueError, match=told):
                read(events[[event]])


def check_held(rng, series, stamps):
    """The timestamps as those of values that hold until the next."""
    exact = stamps.astype(float)
    finite = np.isfinite(exact).nonzero()[0]
    if len(np.unique(exact[finite])) < 2:
        return
    events = rng.choice(exact[finite], 6) + rng.choice([0, 0.013, -0.013, 50.013], 6)
    options = {"fill": -1, "return_lags": True, "method": pick(rng, ["nearest", "linear"])}
    with patch.dict(series.fields, continuity="step"):
        if not is_in_order(exact[finite[0] : finite[-1] + 1]):
            with pytest.raises(ValueError, match="until when each value holds"):
                fastnwb.read_windows(series, events, 3, 3, **options)
            return
        got, lags = fastnwb.read_windows(series, events, 3, 3, **options)
    times = events[:, None] + lags + 1e-8
    rows = exact[finite].searchsorted(times, "right") - 1
    is_known = times < exact[finite[-1]] + 2e-8
    np.testing.assert_array_equal(got[is_known], np.where(rows < 0, -1, finite[rows])[is_known])


def check_spikes(rng, units, trains, observed, is_adopted):
    rows = pick(rng, [None, rng.integers(len(trains), size=3)])
    chosen = range(len(trains)) if rows is None else rows
    times = np.concatenate([*trains, [1.0]]).astype(float)
    events = rng.choice(times[np.isfinite(times)], rng.integers(1, 4)) + pick(rng, [0, 1e-9, 0.3])
    edges = np.sort(rng.integers(-8, 9, rng.integers(2, 6))) / pick(rng, [1, 10])
    mark = pick(rng, [None, -1])
    if mark and rng.random() < 0.3:
        events = np.r_[events, np.nan]
    grid = events[:, None] + edges
    want = []
    for row in chosen:
        train = trains[row].astype(float)[:, None, None]
        counts = ((train >= grid[:, :-1]) & (train < grid[:, 1:])).sum(axis=0)
        inside = [(a <= grid[:, :-1]) & (grid[:, 1:] <= b) for a, b in observed[row]]
        want.append(counts if mark is None else np.where(np.any(inside, axis=0), counts, mark))
    with warns_if(not all(is_in_order(trains[row]) for row in chosen), "at index"):
        given = pick(rng, CONTAINERS)(events), pick(rng, CONTAINERS)(edges)
        got = fastnwb.bin_spikes(units, *given, rows=rows, unobserved=mark)
    assert_same(got, np.array(want, "i4"))

    def compared(train, start, stop):
        return train[(train.astype(float) >= start) & (train.astype(float) <= stop)]

    want = [[compared(trains[row], *pair) for pair in grid[:, [0, -1]]] for row in chosen]
    starts, stops = (pick(rng, CONTAINERS)(grid[:, end]) for end in (0, -1))
    assert_same(fastnwb.read_spikes(units, starts, stops, rows=rows), want)
    if is_adopted:
        interval, rows = tuple(grid[0, [0, -1]]), [int(row) for row in chosen]
        assert_same(units.get_unit_spike_times(rows, interval), [own[0] for own in want])
        assert_same(units.get_unit_spike_times(rows[0], interval), want[0][0])


def check_means(rng, units, trains, observed=None):
    """Means over labels, and edges that differ from event to event."""
    times = np.concatenate([*trains, [1.0]]).astype(float)
    events = rng.choice(np.r_[times[np.isfinite(times)], np.nan], rng.integers(1, 9))
    shape = pick(rng, [(), (len(events),)])
    edges = np.sort(rng.integers(-8, 9, (*shape, rng.integers(2, 9)))) / pick(rng, [1, 10])
    if shape:
        edges[rng.random(edges.shape) < 0.1] = np.nan
    labels = pick(rng, [False, True, rng.integers(3, size=len(events))])
    want = counts_or_nan([train.astype(float) for train in trains], events, edges, observed)
    with warns_if(not all(map(is_in_order, trains)), "at index"):
        got = fastnwb.bin_spikes(units, events, edges, unobserved=np.nan, average=labels)
    assert_same(got, want if labels is False else mean_of_observed(want, labels))


def check_seed(seed, path):
    rng = np.random.default_rng(seed)
    dtype = pick(rng, ["f8", "f8", "f4", ">f8", ">f4", "i4", ">i8", "u2"])
    is_float = np.dtype(dtype).kind == "f"
    # Windows need a clock that has a rate in spite of its faults.
    gentle = ["step back", "pause", "stray", "padding", "swap", *["not finite"] * is_float]
    harsh = [*gentle, "repeat", "shuffle", "reverse"]
    has_rate, rate = rng.random() < 0.6, pick(rng, [1, 10, 32]) if is_float else 1
    length = rng.integers(150, 400) if has_rate else pick(rng, [0, 1, 2, 24, 100, 300])
    ticks = with_faults(rng, np.arange(length) + 16_000.0, gentle if has_rate else harsh)
    # As float32, tenths are too coarse for the samples that the oracle expects.
    rate = 32 if rate == 10 and has_rate and dtype.endswith("f4") else rate
    stamps = (ticks / rate).astype(dtype)
    counts = rng.choice([0, 1, 2, 30, 200], rng.integers(1, 5))
    trains = [np.sort(rng.integers(16_000, 16_300, count)).astype(float) for count in counts]
    trains = [(with_faults(rng, train, harsh) / rate).astype(dtype) for train in trains]
    # Apart from each other, and in any order.
    borders = np.sort(rng.choice(300, 6, replace=False)).reshape(3, 2) + 16_000
    observed = [rng.permutation(borders) / rate for _ in trains]

    nwb = with_trains(trains, observed)
    first = TimeSeries(name="a", data=np.arange(length), unit="V", timestamps=stamps)
    nwb.add_acquisition(first)
    nwb.add_acquisition(TimeSeries(name="b", data=np.arange(length), unit="V", timestamps=first))
    with ExitStack() as stack:
        source = pick(rng, ["memory", "stock", "fast", "fast", "writable", "file object"])
        if source == "memory":
            trains = [train.astype(nwb.units.spike_times.data.dtype) for train in trains]
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tables.save(nwb, path)
            sizes = {"acquisition/a/timestamps": length, "units/spike_times": counts.sum()}
            for name, size in sizes.items():
                packed = {"chunks": (7,), "compression": "gzip"} if size >= 7 else {}
                store_as(path, name, dtype, **pick(rng, [{}, packed]))
            nwb = stack.enter_context(opened(stack, path, source)).read()
        stack.enter_context(tuning.small(pick(rng, [False, True])))
        stack.enter_context(tuning.order_checked_in_segments_of(pick(rng, [1, 5, 12, 4096])))
        for name in "aba":
            check_between(rng, nwb.acquisition[name], stamps)
            check_held(rng, nwb.acquisition[name], stamps)
            if has_rate and repeats_only_at_breaks(ticks):
                check_windows(rng, nwb.acquisition[name], ticks, rate)
            check_spikes(rng, nwb.units, trains, observed, source not in ("memory", "stock"))
        check_means(rng, nwb.units, trains, observed)
        check_means(rng, nwb.acquisition["b"], [stamps])
        check_means(rng, [*trains, nwb.acquisition["a"]], [*trains, stamps])


def opened(stack, path, source):
    if source == "file object":
        file = h5py.File(stack.enter_context(path.open("rb")))
        return fastnwb.FastNWBHDF5IO(file=file)
    kind = NWBHDF5IO if source == "stock" else fastnwb.FastNWBHDF5IO
    return kind(path, "r+" if source == "writable" else "r")


def check(seeds, folder):
    """Returns a report for each seed that fails."""
    failures = []
    for seed in seeds:
        try:
            check_seed(seed, Path(folder) / "times.nwb")
        except (Exception, pytest.fail.Exception):
            failures.append(f"seed {seed}: {traceback.format_exc()}")
    return failures


def main():
    with tempfile.TemporaryDirectory() as folder:
        return long_run(__doc__, lambda seeds: check(seeds, folder), most_failures=10)


if __name__ == "__main__":
    raise SystemExit(main())
