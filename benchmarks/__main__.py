"""Time fastnwb beside stock pynwb and its peers. Run it on an idle machine."""

import argparse
import os
import platform
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import h5py

from benchmarks import jobs, local
from benchmarks.measure import Options
from benchmarks.processes import in_own_process

COMPARISONS = ("tables", "datasets", "guards", "gzip")
# Imported when they are run, as some need the dependency group "benchmarks".
MODULES = (
    "layouts",
    "loops",
    "bulk",
    "scripts",
    "analysis",
    "streaming",
    "archive",
    "surveys",
    "saving",
    "stores",
    "peers",
)
OTHERS = {name: name for name in MODULES} | {"growth": "local"}


def _run_module(group: str, options: Options) -> None:
    getattr(import_module(f"benchmarks.{OTHERS[group]}"), group)(options)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    known = ["jobs", *COMPARISONS, *OTHERS]
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir()) / "fastnwb-benchmarks",
        help="where the files are written and kept: about 4 GB times the scale",
    )
    parser.add_argument("--scale", type=int, default=1, help="multiplies the rows of each file")
    parser.add_argument("--cold", action="store_true", help="empty the page cache for each read")
    parser.add_argument("--chart", type=Path, help="draw the whole jobs to this PNG")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(known):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    if not hasattr(os, "fork"):
        parser.error("the benchmarks need fork, which this system lacks")
    if arguments.cold and not hasattr(os, "posix_fadvise"):
        parser.error("--cold needs posix_fadvise, which this system lacks")

    packages = ", ".join(f"{p} {version(p)}" for p in ("pynwb", "hdmf", "h5py", "numpy", "pandas"))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {packages}, ", end="")
    print(f"HDF5 {h5py.version.hdf5_version}")
    options, charted = Options(arguments.folder, arguments.scale, arguments.cold), {}
    for group in arguments.groups or known:
        if group == "jobs":
            charted = in_own_process(jobs.jobs, options)
        elif group in COMPARISONS:
            in_own_process(local.compare, group, options)
        else:
            in_own_process(_run_module, group, options)
    if arguments.chart and charted:
        import_module("benchmarks.chart").draw(charted, arguments.chart)


if __name__ == "__main__":
    main()
