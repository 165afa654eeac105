"""Print text that may come from a file, so that none of it can steer the terminal."""

import os
from collections.abc import Iterable
from typing import TextIO


def escaped(text: str) -> str:
    """The text with Python's escapes for all that is not printable.

    That covers control codes, line breaks, and the marks that turn the direction of writing.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def show(lines: Iterable[str], stream: TextIO) -> None:
    """Print lines, with escapes also for what the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    text = "\n".join(map(escaped, lines)).encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:  # as under `| head`. Python would try to flush the rest as it ends
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
