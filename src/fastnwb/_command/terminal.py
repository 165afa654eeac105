"""Print text that may come from a file, so that none of it can steer the terminal."""

import os
from collections.abc import Iterable
from typing import TextIO

from fastnwb._common.errors import escaped


def show(lines: Iterable[str], stream: TextIO) -> None:
    """Print lines, with escapes also for what the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    text = "\n".join(map(escaped, lines)).encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:  # as under `| head`. Python would try to flush the rest as it ends
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
