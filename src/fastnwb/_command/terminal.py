"""What the command gives back: exit codes, and text that cannot steer the terminal."""

import os
import shutil
import sys
from collections.abc import Iterable
from typing import TextIO

from fastnwb._common.errors import escaped

# The exit codes.
ALL_SAME = 0
DIFFERENT = 1
CANNOT_OPEN = 2
INTERRUPTED = 130


def show(lines: Iterable[str], stream: TextIO) -> None:
    """Print lines, with escapes also for what the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    text = "\n".join(map(escaped, lines)).encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:  # as under `| head`. Python would try to flush the rest as it ends
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show_progress(line: str) -> None:
    """Overwrite the line of progress, if stderr is a terminal. An empty line clears it."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r{escaped(line)[:width]:{width}}\r", end="", file=sys.stderr, flush=True)
