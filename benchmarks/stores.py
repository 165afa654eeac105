"""Zarr stores, with whichever version of zarr is installed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from hdmf_zarr import NWBZarrIO, ZarrIO
from pynwb import NWBFile, get_manager

import fastnwb
from benchmarks import workloads
from benchmarks.measure import Options, side_by_side
from benchmarks.report import Table, ms, require_same, times

Read = Callable[[Any], object]
CENTRES = np.random.default_rng(1).integers(10, 599_000, 400)


def _write(options: Options) -> Path:
    """800 units on 768 electrodes, a long table of events, and 64 channels of signal."""
    store = options.folder / f"zarr{zarr.__version__[0]}-{options.scale}.nwb.zarr"
    if not store.exists():
        rng, nwb = np.random.default_rng(0), NWBFile("z", "z", datetime.now(timezone.utc))
        workloads.neuropixels(nwb, rng, options.scale)
        workloads.add_series(nwb, "lfp", rng.integers(-99, 99, (600_000, 64), dtype="i2"))
        starts = np.sort(rng.random(200_000 * options.scale))
        labels = [f"image {i}" for i in rng.integers(0, 999, len(starts))]
        cells = {"start_time": starts, "stop_time": starts + 1, "label": labels}
        columns = [workloads.column(*cell) for cell in cells.items()]
        nwb.trials = workloads.TimeIntervals(name="trials", columns=columns)
        # numcodecs refuses to read what the default codec of zarr 2 pickles.
        codec = {"object_codec_class": numcodecs.JSON} if zarr.__version__[0] == "2" else {}
        partly = store.with_suffix(".part")
        with ZarrIO(str(partly), mode="w", manager=get_manager(), **codec) as io:
            io.write(nwb)
        partly.rename(store)
    return store


def _windows_by_stock(nwb: Any) -> object:
    return np.stack([nwb.acquisition["lfp"].data[i - 5 : i + 6] for i in CENTRES])


def _windows(nwb: Any) -> object:
    return fastnwb.read_windows(nwb.acquisition["lfp"], CENTRES / 1000, 0.005, 0.005)


JOBS: dict[str, tuple[Read, Read | None]] = {
    "open": (lambda nwb: nwb.all_children(), None),
    "800 units as a frame": (lambda nwb: nwb.units.to_dataframe(index=True), None),
    "spike times of 10 units": (lambda nwb: nwb.units["spike_times"][[*range(0, 800, 80)]], None),
    "100 units, one by one": (lambda nwb: [nwb.units[i] for i in range(100)], None),
    "400 windows": (_windows_by_stock, _windows),
}
# Reads that stock makes in one call of zarr, where there is least to gain.
SINGLE_CALLS: dict[str, Read] = {
    "all spike times": lambda nwb: nwb.units.spike_times[:],
    "most spike times": lambda nwb: nwb.units.spike_times[1000:-1000],
    "every 100th spike time": lambda nwb: nwb.units.spike_times[::100],
    "one spike time": lambda nwb: nwb.units.spike_times[500_000],
    "a short column": lambda nwb: nwb.units["metric_0"][:],
    "one cell of it": lambda nwb: nwb.units["metric_0"][5],
    "a long column": lambda nwb: nwb.trials["start_time"][:],
    "a long column of text": lambda nwb: nwb.trials["label"][:],
    "one cell of that": lambda nwb: nwb.trials["label"][5],
    "3 cells of that": lambda nwb: nwb.trials["label"][[5, 99_000, 199_000]],
    "waveform_mean": lambda nwb: nwb.units["waveform_mean"][:],
    "one row of it": lambda nwb: nwb.units["waveform_mean"][5],
}


def _opened(store: Path, fast: bool) -> Any:
    with fastnwb.enable() if fast else nullcontext():
        return NWBZarrIO(str(store), "r").read()


@contextmanager
def _job(store: Path, fast: bool, read: Read) -> Iterator[Callable[[], object]]:
    yield lambda: read(_opened(store, fast))


@contextmanager
def _first_read(store: Path, fast: bool, read: Read) -> Iterator[Callable[[], object]]:
    nwb = _opened(store, fast)
    yield partial(read, nwb)
    nwb.read_io.close()


def stores(options: Options) -> None:
    store = _write(options)
    single = {label: (read, None) for label, read in SINGLE_CALLS.items()}
    for title, side, cases in (("whole jobs", _job, JOBS), ("first reads", _first_read, single)):
        table = Table(f"zarr {zarr.__version__}: {title}", "read", "stock ms", "fastnwb ms", "gain")
        for label, (theirs, ours) in cases.items():
            sides = partial(side, store, False, theirs), partial(side, store, True, ours or theirs)
            stock, fast = side_by_side(*sides)
            require_same(label, [stock.result, fast.result])
            gain = times(stock.seconds / fast.seconds)
            table.row(label, ms(stock.seconds), ms(fast.seconds), gain)
