"""Print how stock pynwb and fastnwb compare on a file, as a table of times with notes."""

import sys
import tempfile
import warnings
from pathlib import Path

from fastnwb._command.check import WHOLE_JOB, CannotOpenError, Outcome, check_file
from fastnwb._command.demo import write_demo
from fastnwb._command.terminal import ALL_SAME, CANNOT_OPEN, DIFFERENT, show, show_progress
from fastnwb._common.urls import display_name, is_url
from fastnwb._storage.zarr.detection import is_store


def report_on_demo() -> int:
    with tempfile.TemporaryDirectory(prefix="fastnwb-") as folder:
        show_progress("demo.nwb: writing")
        return report_on(str(write_demo(Path(folder) / "demo.nwb")), "demo.nwb (made-up data)")


def report_on(path: str, title: str) -> int:
    """Compare both sides on one file, print its report, and return the exit code for it."""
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
            outcomes = check_file(path, lambda task: show_progress(f"{Path(path).name}: {task}"))
    except CannotOpenError as error:
        show_progress("")
        show([f"fastnwb: cannot open {title}: {error}"], sys.stderr)
        return CANNOT_OPEN
    show_progress("")
    notes = [f"warning: {message}" for message in dict.fromkeys(str(w.message) for w in caught)]
    show([title, *(f"  {line}" for line in _table(outcomes) + notes), ""], sys.stdout)
    return DIFFERENT if any(outcome.difference for outcome in outcomes) else ALL_SAME


def _table(outcomes: list[Outcome]) -> list[str]:
    """The lines of a table of times, and below it those on what difference or was skipped."""
    rows = [("step", "stock", "fastnwb", "ratio", "results")]
    notes = []
    for path, seconds, difference, note, stock_faults in outcomes:
        verdict = "stock is wrong" if stock_faults else "" if path == WHOLE_JOB else "same"
        notes += [f"stock is wrong in {path}: {fault}" for fault in stock_faults]
        if difference:
            verdict = "DIFFERENT"
            notes.append(f"difference in {path}: {difference}")
        if seconds:
            stock, fast = (f"{taken * 1e3:,.2f} ms" for taken in seconds)
            rows.append((path, stock, fast, f"{seconds[0] / seconds[1]:,.1f}x", verdict))
        elif difference or stock_faults:
            rows.append((path, "", "", "", verdict))
        if note:
            notes.append(f"skipped {'part of ' if seconds else ''}{path}: {note}")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    template = "{0:{w[0]}}  {1:>{w[1]}}  {2:>{w[2]}}  {3:>{w[3]}}  {4}"
    return [template.format(*row, w=widths).rstrip() for row in rows] + notes
