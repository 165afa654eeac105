"""Reads over HTTP, from a server on loopback that delays each request."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import remfile
from pynwb import NWBHDF5IO

from benchmarks.cases import Case, Keys, windows
from benchmarks.measure import Options
from benchmarks.report import Table, mib, ms, require_same, times
from fastnwb import FastNWBHDF5IO
from tests.support.server import RangeServer

# A typical round trip to an object store.
DELAY_SECONDS = 0.03
REPEATS = 3

OPENERS: dict[str, Callable[[str], Any]] = {
    "stock, remfile": lambda url: NWBHDF5IO(file=h5py.File(remfile.File(url), "r")),
    "fastnwb, remfile": lambda url: FastNWBHDF5IO(file=h5py.File(remfile.File(url), "r")),
    "fastnwb, URL": FastNWBHDF5IO,
}


def _serve(path: Path, pipe: Any) -> None:
    server = RangeServer(path, DELAY_SECONDS)
    pipe.send(server.url)
    while pipe.recv():
        pipe.send((server.requests, server.nbytes))
        server.reset()


@contextmanager
def _server(path: Path) -> Iterator[tuple[str, Callable[[], tuple[int, int]]]]:
    """In a process of its own, so that it does not compete for the GIL."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(path, theirs))
    process.start()

    def traffic() -> tuple[int, int]:
        ours.send(True)
        return ours.recv()

    try:
        yield ours.recv(), traffic
    finally:
        ours.send(False)
        process.join()


def _once(case: Case, opener: Any, url: str, traffic: Any) -> tuple[float, int, int, Any]:
    traffic()
    start = time.perf_counter()
    with opener(url) as io:
        nwb = io.read()
        if case.label != "open":
            traffic()
            start = time.perf_counter()
        result = case.read(nwb)
        return time.perf_counter() - start, *traffic(), result


def streaming(options: Options) -> None:
    scattered = windows(np.random.default_rng(0), 800_000 * options.scale, 200)
    headings = ("opened by".rjust(16), "ms", "gain", "requests", "MiB moved")
    table = Table(f"streaming, at {DELAY_SECONDS * 1e3:.0f} ms a request", "read", *headings)
    for case in (
        Case("open", "neuropixels", lambda nwb: None),
        Case("units: to_dataframe()", "neuropixels", lambda nwb: nwb.units.to_dataframe()),
        Case("spike times of two units", "neuropixels", lambda n: n.units["spike_times"][[9, 700]]),
        Case("200 windows of 11 rows", "lfp", Keys("narrow", [scattered])),
        Case("100,000 samples of one channel", "lfp", Keys("lfp", [np.s_[:100_000, 7]])),
        Case("gzip: 5 of 64 channels", "lfp_gzip", Keys("small_chunks", [np.s_[:99_999, 1:6]])),
    ):
        best: dict[str, tuple[float, int, int, Any]] = {}
        with _server(options.path(case.file)) as (url, traffic):
            for name, opener in list(OPENERS.items()) * REPEATS:
                if name not in best or best[name][0] < 2:
                    outcome = _once(case, opener, url, traffic)
                    best[name] = min(best.get(name, outcome), outcome, key=lambda o: o[0])
        require_same(case.label, [outcome[3] for outcome in best.values()])
        for i, (name, (seconds, requests, nbytes, _)) in enumerate(best.items()):
            gain = times(best["stock, remfile"][0] / seconds) if i else ""
            table.row(
                "" if i else case.label, name, ms(seconds), gain, f"{requests:,}", mib(nbytes)
            )
