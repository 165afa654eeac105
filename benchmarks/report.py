"""Tables that read well in a terminal, and are Markdown too."""

from collections.abc import Sequence
from typing import Any

from fastnwb._patching.compare import difference

FIRST_COLUMN_WIDTH = 38
COLUMN_WIDTH = 9


class Table:
    def __init__(self, title: str, *headings: str) -> None:
        self.widths = [FIRST_COLUMN_WIDTH, *(max(COLUMN_WIDTH, len(h)) for h in headings[1:])]
        print(f"\n{title}\n")
        self.row(*headings)
        self.row(":".ljust(self.widths[0], "-"), *(":".rjust(w, "-") for w in self.widths[1:]))

    def row(self, label: str, *cells: str) -> None:
        padded = [cell.rjust(width) for cell, width in zip(cells, self.widths[1:], strict=True)]
        print("|", " | ".join([label.ljust(self.widths[0]), *padded]), "|", flush=True)


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"


def mib(nbytes: int | None) -> str:
    return "" if nbytes is None else f"{nbytes / 2**20:,.1f}"


def times(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 20 else 1 if ratio >= 2 else 2}f}x"


def require_same(label: str, results: Sequence[Any]) -> None:
    """A fast wrong answer is no result."""
    for other in results[1:]:
        if found := difference(other, results[0]):
            raise SystemExit(f"{label}: {found}")
