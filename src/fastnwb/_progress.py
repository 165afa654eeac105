"""The progress bar of long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    from tqdm import tqdm

    options = {"unit": unit, "unit_scale": unit != "file", "delay": PROGRESS_AFTER_SECONDS}
    with tqdm(total=total, desc=label, leave=False, **options) as bar:  # type: ignore[call-overload]
        yield bar.update
