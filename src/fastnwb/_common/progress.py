"""The progress bar of long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TypeAlias

# Shorter work needs no sign of life.
PROGRESS_AFTER_SECONDS = 1.0

# Moves a bar on by so many units.
Advance: TypeAlias = Callable[[int], object]


@contextmanager
def progress_bar(total: int, unit: str, label: str | None = None) -> Iterator[Advance]:
    """Yield a function that moves a bar on. There is one only in a terminal or a notebook."""
    if not ("ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())):
        yield lambda count: None
        return
    due, done, bar = monotonic() + PROGRESS_AFTER_SECONDS, 0, None

    def advance(count: int) -> None:
        nonlocal done, bar
        done += count
        if bar is not None:
            bar.update(count)
        elif monotonic() >= due:
            # Importing tqdm takes longer than most short work does.
            from tqdm import tqdm

            scaled = unit != "file"
            bar = tqdm(
                desc=label, total=total, initial=done, leave=False, unit=unit, unit_scale=scaled
            )

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()
