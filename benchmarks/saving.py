"""`save_part` on a file and on one ten times as large, whose memory should be the same."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import fastnwb
from benchmarks import workloads
from benchmarks.measure import Options, side_by_side
from benchmarks.report import Table, mib, ms

# The workload, and the arguments. The series have 1,000 samples a second.
JOBS: dict[str, tuple[str, dict[str, Any]]] = {
    "gzip, whole": ("lfp_gzip", {}),
    "gzip, without the first 0.5 s": ("lfp_gzip", {"between": (0.5, float("inf"))}),
    "uncompressed, whole": ("lfp", {}),
}


def _measure(source: Path, arguments: dict[str, Any]) -> tuple[float, int | None]:
    """The seconds, and the peak of resident memory above what the process had before."""
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:

        def save() -> None:
            fastnwb.save_part(source, Path(folder, "part.nwb"), overwrite=True, **arguments)

        (timing,) = side_by_side(lambda: nullcontext(save))
    return timing.seconds, timing.peak_bytes


def saving(options: Options) -> None:
    table = Table("save_part, at two sizes", "job", *(["file MiB", "ms", "peak MiB"] * 2))
    for label, (name, arguments) in JOBS.items():
        cells = []
        for scale in (options.scale, 10 * options.scale):
            source = workloads.write(options.folder, name, scale)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, peak_bytes = process.submit(_measure, source, arguments).result()
            cells += [mib(source.stat().st_size), ms(seconds), mib(peak_bytes)]
        table.row(label, *cells)
