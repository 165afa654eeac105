"""Read one file both ways, and time it."""

import gc
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from hdmf.container import Container
from pynwb import NWBHDF5IO

from fastnwb._command import reads
from fastnwb._command.compare import difference
from fastnwb._errors import cause_of
from fastnwb._places.stores import open_store, read_fast
from fastnwb._plugin.io import FastNWBHDF5IO
from fastnwb._zarr.places import is_store

# Each side is timed on this many opens of the file, so neither pays alone for a cold disk.
ROUNDS = 2
# A read that takes this long is dominated by its own work, and is not repeated.
REPEAT_BELOW_SECONDS = 1.0

OPENING, WHOLE_JOB = "opening", "whole job"


class CannotOpenError(Exception):
    """Says in one line why a file cannot be compared."""


class Outcome(NamedTuple):
    """``seconds`` holds stock's time and ours, unless the object was skipped."""

    path: str
    seconds: tuple[float, float] | None = None
    difference: str | None = None
    note: str = ""


class Opened(NamedTuple):
    seconds: float
    # Every container, with the names of its fields.
    members: list[tuple[Container, list[str]]]
    readable: dict[str, Container]


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(cause_of(error).split())}"[:300]


def check_file(path: str, progress: Callable[[str], None]) -> list[Outcome]:
    """The outcomes of opening it, of each table and series, and of all that together."""
    outcomes: dict[str, Outcome] = {}

    def note(outcome: Outcome) -> None:
        outcomes[outcome.path] = _best(outcomes.get(outcome.path, outcome), outcome)

    for round_ in range(ROUNDS):
        with ExitStack() as files:
            progress("opening")
            try:
                stock = _open(files, path, fast=False)
            except Exception as error:  # pynwb raises all kinds for a file that it does not take
                raise CannotOpenError(one_line(error)) from None
            try:
                fast = _open(files, path, fast=True)
            except Exception as error:
                return [Outcome(OPENING, None, f"only fastnwb fails ({one_line(error)})")]
            found = difference(fast.members, stock.members, "objects")
            note(Outcome(OPENING, (stock.seconds, fast.seconds), found))
            for i, (name, container) in enumerate(stock.readable.items(), 1):
                progress(f"round {round_ + 1} of {ROUNDS}, {i} of {len(stock.readable)}: {name}")
                earlier = outcomes.get(name)
                if not earlier or (earlier.seconds and sum(earlier.seconds) < REPEAT_BELOW_SECONDS):
                    note(_compare(reads.plan(name, container), stock.readable, fast.readable))
    timed = [outcome.seconds for outcome in outcomes.values() if outcome.seconds]
    stock_seconds, fast_seconds = map(sum, zip(*timed, strict=True))
    return [*outcomes.values(), Outcome(WHOLE_JOB, (stock_seconds, fast_seconds))]


def _open(files: ExitStack, path: str, fast: bool) -> Opened:
    start = time.perf_counter()
    if is_store(path):
        io = files.enter_context(open_store(path))
        nwb = read_fast(io) if fast else io.read()
    else:
        io = files.enter_context((FastNWBHDF5IO if fast else NWBHDF5IO)(path, "r"))
        nwb = io.read()
    seconds = time.perf_counter() - start
    # Keeps the collector from going over this file in the middle of a later timing.
    gc.collect()
    gc.freeze()
    files.callback(gc.unfreeze)
    members = [(child, sorted(child.fields)) for child in nwb.all_children()]
    return Opened(seconds, members, reads.containers(nwb, io.manager))


def _timed(run: Callable[[Container], object], container: Container) -> tuple[object, float]:
    start = time.perf_counter()
    result = run(container)
    return result, time.perf_counter() - start


def _compare(read: reads.Read, stock: dict[str, Container], fast: dict[str, Container]) -> Outcome:
    if read.run is None:
        return Outcome(read.path, note=read.note)
    try:
        want, stock_seconds = _timed(read.run, stock[read.path])
    except Exception as error:
        return Outcome(read.path, note=f"stock cannot read it ({one_line(error)})")
    try:
        got, fast_seconds = _timed(read.run, fast[read.path])
    except Exception as error:
        return Outcome(read.path, None, f"only fastnwb fails ({one_line(error)})", read.note)
    return Outcome(read.path, (stock_seconds, fast_seconds), difference(got, want), read.note)


def _best(first: Outcome, second: Outcome) -> Outcome:
    if first.difference or first.seconds is None:
        return first
    if second.difference or second.seconds is None:
        return second
    stock, fast = map(min, first.seconds, second.seconds)
    return first._replace(seconds=(stock, fast))
