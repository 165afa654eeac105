"""Check on your own files that fastnwb gives the results of stock pynwb, and how much sooner."""

import argparse
import shutil
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from fastnwb import __version__
from fastnwb._command.terminal import show
from fastnwb._command.tree import print_contents
from fastnwb._common.errors import escaped
from fastnwb._common.urls import display_name, is_url
from fastnwb._storage.zarr.detection import is_store

# The exit codes.
ALL_SAME = 0
DIFFERENT = 1
CANNOT_OPEN = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code.

    What needs pynwb is imported where it is used, so that ``--list`` starts quickly.
    """
    parser = argparse.ArgumentParser(
        prog="fastnwb",
        description=__doc__,
        epilog="Exits with 0 if all results are the same, or stock's are shown to be wrong, "
        "with 1 if one differs, and otherwise with 2 if a file cannot be opened.",
    )
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="NWB files or Zarr stores; none runs a demo"
    )
    parser.add_argument("--version", action="version", version=f"fastnwb {__version__}")
    parser.add_argument(
        "--versions", action="store_true", help="print versions and which techniques are on"
    )
    parser.add_argument(
        "--list",
        action="store_true",
        help="only show what each FILE holds, which may also be a folder, a URL or a dandiset",
    )
    parser.add_argument("--save-demo", metavar="PATH", type=Path, help="only write the demo file")
    options = parser.parse_args(arguments)
    files = options.files
    if options.versions:
        from fastnwb._command import versions

        print(versions.report())
        return ALL_SAME
    if options.list and not files:
        parser.error("--list needs a FILE")
    if options.save_demo is not None:
        if files or options.save_demo.exists() or not options.save_demo.parent.is_dir():
            parser.error("--save-demo takes a new file in an existing folder, and no FILE")
        if options.save_demo.suffix == ".zarr":
            parser.error("--save-demo writes an HDF5 file, which hdmf-zarr can export to a store")
        from fastnwb._command.demo import write_demo

        write_demo(options.save_demo)
        return ALL_SAME
    try:
        if options.list:
            return ALL_SAME if print_contents(files) else CANNOT_OPEN
        codes = [_check(path, path) for path in files] if files else [_demo()]
    except KeyboardInterrupt:
        _show_progress("")
        return INTERRUPTED
    return DIFFERENT if DIFFERENT in codes else max(codes)


def _demo() -> int:
    from fastnwb._command.demo import write_demo

    with tempfile.TemporaryDirectory(prefix="fastnwb-") as folder:
        _show_progress("demo.nwb: writing")
        return _check(str(write_demo(Path(folder) / "demo.nwb")), "demo.nwb (made-up data)")


def _check(path: str, title: str) -> int:
    """Compare both sides on one file, print its report, and return the exit code for it."""
    from fastnwb._command.check import CannotOpenError, check_file, report

    try:
        if is_url(path):
            title = display_name(path)
            raise CannotOpenError("stock pynwb needs a local file to compare on")
        if not (Path(path).is_file() or is_store(path)):
            raise CannotOpenError("it is a folder" if Path(path).is_dir() else "no such file")
        with warnings.catch_warnings(record=True) as caught:
            # pynwb's remarks on the schema would bury the table.
            warnings.simplefilter("ignore")
            warnings.filterwarnings("default", module="fastnwb")
            outcomes = check_file(path, lambda task: _show_progress(f"{Path(path).name}: {task}"))
    except CannotOpenError as error:
        _show_progress("")
        show([f"fastnwb: cannot open {title}: {error}"], sys.stderr)
        return CANNOT_OPEN
    _show_progress("")
    notes = [f"warning: {message}" for message in dict.fromkeys(str(w.message) for w in caught)]
    show([title, *(f"  {line}" for line in report(outcomes) + notes), ""], sys.stdout)
    return DIFFERENT if any(outcome.difference for outcome in outcomes) else ALL_SAME


def _show_progress(line: str) -> None:
    """Overwrite the line of progress, if stderr is a terminal. An empty line clears it."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r{escaped(line)[:width]:{width}}\r", end="", file=sys.stderr, flush=True)
