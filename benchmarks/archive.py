"""Data that is chunked as archives have it, streamed beside remfile and lindi."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple
from zlib import crc32

import h5py
import lindi
import numpy as np
import remfile
from pynwb import NWBHDF5IO

import fastnwb
from benchmarks.measure import Options
from benchmarks.processes import in_own_process
from benchmarks.report import Table, mib, ms
from benchmarks.streaming import Network, Traffic, server_process

# An object store from nearby, where one connection carries a quarter of what the line does.
NETWORK = Network(0.03, 50e6, 12e6)
SAMPLES_PER_SECOND = 30_000


class Job(NamedTuple):
    label: str
    file: str
    # The rows of each read.
    keys: list[Any]


def _jobs() -> list[Job]:
    def slices(starts: Any, length: int) -> list[slice]:
        return [slice(start, start + length) for start in starts]

    second = SAMPLES_PER_SECOND
    scrolling = slices(range(0, 20 * second, second), second)
    events = np.random.default_rng(0).integers(0, 780_000, 10)
    return [
        Job("probe: 0.1 s", "probe_gzip", slices([400_000], 3000)),
        Job("probe: scrolling by 1 s", "probe_gzip", scrolling),
        Job("probe: scrolling back", "probe_gzip", scrolling[::-1]),
        Job("probe: 10 snippets", "probe_gzip", slices(np.sort(events).tolist(), 3000)),
        Job("probe: all", "probe_gzip", [slice(None)]),
        Job("movie: frame by frame", "movie_gzip", list(range(200))),
        Job("movie: all", "movie_gzip", [slice(None)]),
    ]


def _remfile(url: str) -> NWBHDF5IO:
    return NWBHDF5IO(file=h5py.File(remfile.File(url), "r"), mode="r")


def _lindi(url: str) -> NWBHDF5IO:
    return NWBHDF5IO(file=lindi.LindiH5pyFile.from_hdf5_file(url), mode="r")


@contextmanager
def _remfile_taken_over(url: str) -> Iterator[NWBHDF5IO]:
    with fastnwb.enable(streams=True), _remfile(url) as io:
        yield io


READERS: dict[str, Callable[[str], AbstractContextManager[NWBHDF5IO]]] = {
    "remfile": _remfile,
    "lindi": _lindi,
    "streams=True": _remfile_taken_over,
    "by URL": fastnwb.FastNWBHDF5IO,
}


def _stored_bytes(data: h5py.Dataset, keys: list[Any]) -> int:
    """The size in the file of the chunks that the keys touch."""
    length, rows = data.chunks[0], np.arange(len(data))
    touched = {row for key in keys for row in np.unique(rows[key] // length * length).tolist()}
    chunks = map(data.id.get_chunk_info, range(data.id.get_num_chunks()))
    return sum(chunk.size for chunk in chunks if chunk.chunk_offset[0] in touched)


def _measure(reader: str, job: Job, url: str, traffic: Traffic) -> tuple[float, int, list[int]]:
    """Seconds, bytes fetched, and a checksum of each result. Opening does not count."""
    with READERS[reader](url) as io:
        data = io.read().acquisition["raw"].data
        traffic()
        start = time.perf_counter()
        results = [data[key] for key in job.keys]
        seconds = time.perf_counter() - start
    return seconds, traffic()[1], [crc32(np.ascontiguousarray(values)) for values in results]


def archive(options: Options) -> None:
    headings = [f"{reader} ms / MiB" for reader in READERS]
    table = Table("archive layouts, at 30 ms and 50 MB/s", "job", *headings, "of the line")
    for job in _jobs():
        path = options.path(job.file)
        with h5py.File(path) as file:
            least_bytes = _stored_bytes(file["acquisition/raw/data"], job.keys)
        with server_process(path, NETWORK) as (url, traffic):
            outcomes = {
                reader: in_own_process(_measure, reader, job, url, traffic) for reader in READERS
            }
        for reader, (_, _, checksums) in outcomes.items():
            if checksums != outcomes["remfile"][2]:
                raise SystemExit(f"{job.label}: the values differ for {reader}")
        cells = [f"{ms(seconds)} / {mib(nbytes)}" for seconds, nbytes, _ in outcomes.values()]
        share = least_bytes / NETWORK.bytes_per_second / outcomes["by URL"][0]
        table.row(job.label, *cells, f"{share:.0%}")
