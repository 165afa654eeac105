"""Loops over rows and cells, as existing scripts have them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from pynwb import NWBHDF5IO

from benchmarks import layouts
from benchmarks.cases import Case, Read, opened
from benchmarks.local import measure
from benchmarks.measure import Options, side_by_side
from benchmarks.report import Table, ms, times
from fastnwb import FastNWBHDF5IO

STARTS = np.random.default_rng(0).integers(0, layouts.ROWS - 100, 500).tolist()
OVER_ARRAYS: dict[str, Read] = {
    "data[i]": lambda data: [data[i] for i in range(2000)],
    "data[i, 5]": lambda data: [data[i, 5] for i in range(2000)],
    "data[i : i + 100, channel]": lambda data: [data[i : i + 100, i % 50] for i in range(2000)],
    "data[i : i + 10]": lambda data: [data[i : i + 10] for i in range(0, 20_000, 10)],
    "for row in data": lambda data: list(islice(data, 4000)),
    "rows at random": lambda data: [data[i] for i in STARTS],
    "100 rows at random": lambda data: [data[i : i + 100] for i in STARTS],
}


def _each(label: str, file: str, count: int, read: Callable[[Any, int], Any]) -> Case:
    return Case(f"{count:,} of {label}", file, lambda nwb: [read(nwb, i) for i in range(count)])


CELLS = _each('trials[i, "start_time"]', "trials", 5000, lambda n, i: n.trials[i, "start_time"])
OVER_TABLES = [
    _each('trials["start_time"][i]', "trials", 5000, lambda n, i: n.trials["start_time"][i]),
    CELLS,
    Case('list(trials["start_time"])', "trials", lambda n: list(n.trials["start_time"])),
    _each("a text cell", "neuropixels", 800, lambda n, i: n.units["quality"][i]),
    _each("a short ragged cell", "trials", 5000, lambda n, i: n.trials["lick_positions"][i]),
    _each("a cell of tags", "trials", 2000, lambda n, i: n.epochs["tags"][i]),
    _each(
        "get_unit_spike_times(i)",
        "neuropixels",
        800,
        lambda n, i: n.units.get_unit_spike_times(i)[-1],
    ),
    _each("trials[i]", "trials", 300, lambda n, i: n.trials[i]),
    Case("300 of for row in trials", "trials", lambda n: list(islice(n.trials, 300))),
    _each("units[i]", "neuropixels", 200, lambda n, i: n.units[i].iloc[0, -1]),
]


@contextmanager
def _stock_after_fastnwb(other: Path, path: Path, read: Read) -> Iterator[Callable[[], Any]]:
    with FastNWBHDF5IO(other) as io:
        io.read().units[[3, 1]]
    with opened(NWBHDF5IO, path, read) as timed:
        yield timed


def _arrays(options: Options) -> None:
    table = Table("loops over arrays: the gain", "loop", *layouts.LAYOUTS, "median", "worst")
    for label, loop in OVER_ARRAYS.items():
        gains = [layouts.gain(layout, label, loop, options) for layout in layouts.LAYOUTS]
        table.row(label, *map(times, [*gains, median(gains), min(gains)]))


def _tables(options: Options) -> None:
    table = Table("loops over tables", "loop", "stock ms", "fastnwb ms", "gain")
    for case in OVER_TABLES:
        stock, fast = measure(case, options)
        gain = times(stock.seconds / fast.seconds)
        table.row(case.label, ms(stock.seconds), ms(fast.seconds), gain)


def _beside(options: Options) -> None:
    path = options.path(CELLS.file)
    alone, beside = side_by_side(
        partial(opened, NWBHDF5IO, path, CELLS.read),
        partial(_stock_after_fastnwb, options.path("neuropixels"), path, CELLS.read),
        path=path,
        cold=options.cold,
    )
    title = "stock's own tables, in a process that has read another file with fastnwb"
    table = Table(title, "loop", "alone ms", "beside ms", "speed")
    speed = times(alone.seconds / beside.seconds)
    table.row(CELLS.label, ms(alone.seconds), ms(beside.seconds), speed)


def loops(options: Options) -> None:
    _arrays(options)
    _tables(options)
    _beside(options)
