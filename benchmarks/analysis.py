"""The three analysis calls, each against what it replaces or the least that it has to do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from pynwb import NWBHDF5IO

import fastnwb
from benchmarks.cases import Keys, opened
from benchmarks.measure import Options, side_by_side
from benchmarks.report import Table, ms, require_same, times

# The whole stock loop takes about half a minute, so only this share of the units is timed.
STOCK_LOOP_EVERY = 40

fast = partial(opened, fastnwb.FastNWBHDF5IO)


@contextmanager
def _raw_waveforms(path: Path) -> Iterator[Callable[[], Any]]:
    with h5py.File(path) as file:
        datasets = [file[f"units/waveforms{level}"] for level in ("", "_index", "_index_index")]
        yield lambda: [dataset[:] for dataset in datasets]


def _ragged(options: Options) -> tuple[float, float]:
    path = options.path("waveforms")
    ours = partial(fast, path, lambda nwb: fastnwb.read_ragged(nwb.units["waveforms"]))
    raw, call = side_by_side(partial(_raw_waveforms, path), ours, path=path, cold=options.cold)
    require_same("read_ragged", [raw.result[0], call.result.values])
    return raw.seconds, call.seconds


def _spikes(options: Options) -> tuple[float, float]:
    path, starts = options.path("neuropixels"), np.linspace(10, 3500, 200)

    def loop(nwb: Any) -> list[Any]:
        read = nwb.units.get_unit_spike_times
        rows = range(0, 800, STOCK_LOOP_EVERY)
        return [[read(row, in_interval=(a, a + 2)) for a in starts] for row in rows]

    def ours(nwb: Any) -> list[Any]:
        return fastnwb.read_spikes(nwb.units, starts, starts + 2, rows=np.s_[:800])

    sides = partial(opened, NWBHDF5IO, path, loop), partial(fast, path, ours)
    stock, call = side_by_side(*sides, path=path, cold=options.cold)
    require_same("read_spikes", [stock.result, call.result[::STOCK_LOOP_EVERY]])
    return stock.seconds * STOCK_LOOP_EVERY, call.seconds


def _windows(options: Options, file: str, series: str, length: int) -> tuple[float, float]:
    path = options.path(file)
    centres = np.random.default_rng(0).choice(length * options.scale - 20, 2500, replace=False) + 9
    rows, places = np.unique((centres[:, None] + np.arange(-5, 6)).ravel(), return_inverse=True)

    def ours(nwb: Any) -> Any:
        return fastnwb.read_windows(nwb.acquisition[series], centres / 1000, 0.005, 0.005)

    sides = partial(fast, path, Keys(series, [rows])), partial(fast, path, ours)
    plain, call = side_by_side(*sides, path=path, cold=options.cold)
    require_same("read_windows", [plain.result[0][places.reshape(-1, 11)], call.result])
    return plain.seconds, call.seconds


def analysis(options: Options) -> None:
    table = Table("analysis", "call", "ms", "against".rjust(38), "ms", "ratio".rjust(10))
    raw, call = _ragged(options)
    against = "the three datasets, raw by h5py"
    table.row("read_ragged: all waveforms", ms(call), against, ms(raw), f"{call / raw:.2f} of it")
    loop, call = _spikes(options)
    against = f"stock loop, timed on 1 unit in {STOCK_LOOP_EVERY}"
    table.row("read_spikes: 800 units, 200 trials", ms(call), against, ms(loop), times(loop / call))
    for label, *where in (
        ("contiguous", "lfp", "lfp", 300_000),
        ("gzip", "lfp_gzip", "big_chunks", 600_000),
    ):
        plain, call = _windows(options, *where)
        against, share = "the same rows, sorted, by fastnwb", f"{call / plain:.2f} of it"
        table.row(f"read_windows: 2,500, {label}", ms(call), against, ms(plain), share)
