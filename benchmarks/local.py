"""Stock against fastnwb on local files."""

from functools import partial

import numpy as np
from pynwb import NWBHDF5IO

import fastnwb
from benchmarks import cases
from benchmarks.limits import limit
from benchmarks.measure import Options, Timing, side_by_side
from benchmarks.report import Table, mib, ms, require_same, times

KINDS = (NWBHDF5IO, fastnwb.FastNWBHDF5IO)


def measure(case: cases.Case, options: Options) -> list[Timing]:
    path = options.path(case.file)
    sides = [partial(cases.opened, kind, path, case.read) for kind in KINDS]
    timings = side_by_side(*sides, path=path, cold=options.cold)
    require_same(case.label, [timing.result for timing in timings])
    return timings


def compare(group: str, options: Options) -> None:
    headings = ("stock ms", "fastnwb ms", "gain", "limit ms", "stock MiB", "fastnwb MiB")
    table = Table(group, "read", *headings)
    for case in cases.groups(options.scale)[group]:
        stock, fast = measure(case, options)
        stock.result = fast.result = None
        least = ""
        if not options.cold:
            least = ms(side_by_side(partial(limit, case, options.path(case.file)))[0].seconds)
        gain = times(stock.seconds / fast.seconds)
        peaks = mib(stock.peak_bytes), mib(fast.peak_bytes)
        table.row(case.label, ms(stock.seconds), ms(fast.seconds), gain, least, *peaks)


def growth(options: Options) -> None:
    """A constant time for each run is linear growth."""
    headings = ("stock ms", "fastnwb ms", "ns a run", "hyperslabs only ms", "ns a run")
    table = Table("growth", "runs", *headings)
    for count in (2500, 5000, 10_000, 25_000, 50_000):
        key = cases.runs(np.random.default_rng(0), count)
        case = cases.Case(f"{count:,}", "lfp", cases.Keys("narrow", [key]))
        stock, fast = measure(case, options)
        with fastnwb.configure(direct=False, max_gap_bytes=0):
            exact = measure(case, options)[1]
        ours = [(ms(t.seconds), f"{t.seconds / count * 1e9:,.0f}") for t in (fast, exact)]
        table.row(case.label, ms(stock.seconds), *ours[0], *ours[1])
