"""Whole jobs over HTTP, opening included, from a server on loopback that delays each request."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import remfile
from pynwb import NWBHDF5IO

import fastnwb
from benchmarks.cases import Keys, windows
from benchmarks.measure import Options
from benchmarks.processes import in_own_process
from benchmarks.report import Table, mib, ms, require_same, times
from tests.support.server import RangeServer


class Network(NamedTuple):
    delay_seconds: float
    # The limits on all requests together, and on each.
    bytes_per_second: float | None = None
    request_bytes_per_second: float | None = None


# Returns the requests and the bytes since its last call.
Traffic = Callable[[], tuple[int, int]]

# A round trip to an object store from nearby, and a line from another continent.
NETWORKS = {"30 ms a request": Network(0.03), "100 ms a request and 10 MB/s": Network(0.1, 10e6)}
REPEATS = 3
# A side that takes this long is not repeated.
LONG_SECONDS = 3


class Job(NamedTuple):
    label: str
    file: str
    read: Callable[[Any], object]
    only: str | None = None
    from_disk: bool = False
    through_remfile: bool = False


class Outcome(NamedTuple):
    seconds: float
    requests: int
    nbytes: int
    result: object


def _serve(path: Path, network: Network, pipe: Any) -> None:
    server = RangeServer(path, **network._asdict())
    pipe.send(server.url)
    while pipe.recv():
        pipe.send((server.requests, server.nbytes))
        server.reset()


@contextmanager
def server_process(path: Path, network: Network) -> Iterator[tuple[str, Traffic]]:
    """In a process of its own, so that it does not compete for the GIL."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_serve, args=(path, network, theirs)
    )
    process.start()

    def traffic() -> tuple[int, int]:
        ours.send(True)
        return ours.recv()

    try:
        yield ours.recv(), traffic
    finally:
        ours.send(False)
        process.join()


def _stock(job: Job, url: str) -> object:
    with NWBHDF5IO(file=h5py.File(remfile.File(url), "r")) as io:
        return job.read(io.read())


def _fast(job: Job, url: str) -> object:
    if job.through_remfile:
        with fastnwb.enable(streams=True):
            return _stock(job, url)
    with fastnwb.FastNWBHDF5IO(url) as io:
        return job.read(io.read(only=job.only))


def _best(run: Callable[[], object], traffic: Traffic) -> Outcome:
    turns: list[Outcome] = []
    while len(turns) < REPEATS and not (turns and turns[-1].seconds > LONG_SECONDS):
        traffic()
        start = time.perf_counter()
        result = run()
        turns.append(Outcome(time.perf_counter() - start, *traffic(), result))
    return min(turns, key=lambda turn: turn.seconds)


def _jobs(scale: int) -> list[Job]:
    scattered = windows(np.random.default_rng(0), 800_000 * scale, 200)

    def members(nwb: Any) -> object:
        return nwb.all_children()

    def two_trains(nwb: Any) -> object:
        return nwb.units["spike_times"][[9, 700]]

    def frame(nwb: Any) -> object:
        return nwb.units.to_dataframe()

    return [
        Job("open a session", "neuropixels", members),
        Job("open 600 series", "many_series", members),
        Job("the same, remfile with streams=True", "many_series", members, through_remfile=True),
        Job("open 200 sweeps", "sweeps", members),
        Job("one of the 600 series", "many_series", Keys("s300", [np.s_[:]]), "acquisition/s300"),
        Job("spike times of two units", "neuropixels", two_trains),
        Job("800 units as a frame", "neuropixels", frame),
        Job("the same, from the disk cache", "neuropixels", frame, from_disk=True),
        Job("200 windows of 11 rows", "lfp", Keys("narrow", [scattered])),
        Job("gzip: 5 of 64 channels", "lfp_gzip", Keys("small_chunks", [np.s_[:99_999, 1:6]])),
    ]


def streaming(options: Options) -> None:
    headings = ("remfile ms", "requests", "MiB", "fastnwb ms", "requests", "MiB", "gain")
    for network in NETWORKS:
        table, by_stock = Table(f"streaming, at {network}", "job", *headings), {}
        for job in _jobs(options.scale):
            with (
                server_process(options.path(job.file), NETWORKS[network]) as (url, traffic),
                tempfile.TemporaryDirectory() as folder,
                fastnwb.configure(cache_dir=folder if job.from_disk else None),
            ):
                if job.from_disk:
                    in_own_process(_fast, job, url)
                else:
                    by_stock[job.file] = in_own_process(_best, partial(_stock, job, url), traffic)
                stock = by_stock[job.file]
                fast = in_own_process(_best, partial(_fast, job, url), traffic)
            require_same(job.label, [stock.result, fast.result])
            cells = [(ms(o.seconds), f"{o.requests:,}", mib(o.nbytes)) for o in (stock, fast)]
            table.row(job.label, *cells[0], *cells[1], times(stock.seconds / fast.seconds))
