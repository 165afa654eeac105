"""Check on your own files that fastnwb gives the results of stock pynwb, and how much sooner."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from fastnwb import __version__
from fastnwb._command.terminal import ALL_SAME, CANNOT_OPEN, DIFFERENT, INTERRUPTED, show_progress
from fastnwb._command.tree import print_contents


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
        from fastnwb._command.report import report_on, report_on_demo

        codes = [report_on(path, path) for path in files] if files else [report_on_demo()]
    except KeyboardInterrupt:
        show_progress("")
        return INTERRUPTED
    return DIFFERENT if DIFFERENT in codes else max(codes)
