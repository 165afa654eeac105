"""Whole jobs: opening a file, and reading what is wanted of it."""

import gc
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from pynwb import NWBHDF5IO

from benchmarks.measure import Options
from benchmarks.report import Table, ms, require_same, times
from fastnwb import FastNWBHDF5IO

PROCESSES = 3
# A process does its job again up to this often, while that takes less than a second in all.
MOST_REPEATS = 5


class Job(NamedTuple):
    file: str
    read: Callable[[Any], object]
    only: str | None = None


def _members(nwb: Any) -> list[Any]:
    return nwb.all_children()


JOBS = {
    "open a session with 800 units": Job("neuropixels", _members),
    "open 600 series": Job("many_series", _members),
    "open 200 patch-clamp sweeps": Job("sweeps", _members),
    "one of the 600 series, with only=": Job(
        "many_series", lambda nwb: nwb.acquisition["s300"].data[:], "acquisition/s300"
    ),
    "800 units as a frame": Job("neuropixels", lambda nwb: nwb.units.to_dataframe()),
    "172 units with waveforms as a frame": Job("waveforms", lambda nwb: nwb.units.to_dataframe()),
    "5,000 epochs as a frame": Job("trials", lambda nwb: nwb.epochs.to_dataframe()),
    "a whole gzip series": Job("lfp_gzip", lambda nwb: nwb.acquisition["big_chunks"].data[:]),
    "one second of that series": Job(
        "lfp_gzip", lambda nwb: nwb.acquisition["big_chunks"].data[300_000:301_000]
    ),
}


def _run(label: str, path: Path, fast: bool) -> object:
    job = JOBS[label]
    with (FastNWBHDF5IO if fast else NWBHDF5IO)(path) as io:
        return job.read(io.read(only=job.only) if fast else io.read())


def _turns(label: str, path: Path, fast: bool) -> tuple[float, float]:
    """The seconds that it takes the first time, and at best after that."""
    taken: list[float] = []
    while len(taken) < 2 or (len(taken) <= MOST_REPEATS and sum(taken) < 1):
        gc.collect()
        start = time.perf_counter()
        result = _run(label, path, fast)
        taken.append(time.perf_counter() - start)
        del result
    return taken[0], min(taken[1:])


def _in_new_process(label: str, path: Path, fast: bool) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_turns, label, path, fast).result()


def jobs(options: Options) -> dict[str, tuple[float, float]]:
    """Returns stock's seconds and ours for each job, when it is not a process's first."""
    headings = ("stock ms", "fastnwb ms", "gain", "first: stock ms", "fastnwb ms", "gain")
    table, seconds = Table("whole jobs", "job", *headings), {}
    for label, job in JOBS.items():
        path = options.path(job.file)
        require_same(label, [_run(label, path, fast) for fast in (False, True)])
        turns = [[_in_new_process(label, path, f) for f in (False, True)] for _ in range(PROCESSES)]
        first, later = (
            (min(stock[i] for stock, _ in turns), min(fast[i] for _, fast in turns)) for i in (0, 1)
        )
        seconds[label] = later
        cells = [(ms(stock), ms(fast), times(stock / fast)) for stock, fast in (later, first)]
        table.row(label, *cells[0], *cells[1])
    return seconds
