"""Errors for bad input. Each also derives from what stock raises, so old handlers still work."""

from typing import Literal, TypeAlias

# What the argument ``errors`` takes.
Errors: TypeAlias = Literal["raise", "skip"]


# A cause is cut to this length, as an error may quote all the values of a dataset.
MAX_CAUSE_CHARACTERS = 300


class MaskLengthError(IndexError, TypeError):
    """A boolean mask does not match its axis. NumPy raises IndexError, and h5py TypeError."""


class KeyShapeError(IndexError, ValueError):
    """A key has more items than there are axes. NumPy raises IndexError, and h5py ValueError."""


class RowKeyError(TypeError, KeyError, ValueError):
    """A key cannot select rows. hdmf raises KeyError or ValueError."""

    __str__ = TypeError.__str__  # KeyError would put the message in quotes


class UnknownColumnError(KeyError):
    """A table has no such column. As in hdmf's error, ``args`` holds only the key."""

    def __init__(self, key: object, message: str = "") -> None:
        super().__init__(key)
        self.message = message

    def __str__(self) -> str:
        return self.message


class DamagedIndexError(ValueError, OSError):
    """The offsets of a ragged column do not tell its rows. To a survey, a bad file is OSError."""


class QueryError(ValueError):
    """A query cannot be evaluated. That is no fault of a file, so it is never skipped."""


class ClosedFileError(ValueError, RuntimeError, OSError):
    """The file is closed. h5py raises any of the three, depending on its version and the key."""


class FileChangedError(OSError):
    """The server reports another version of a file than it did when the file was opened."""


class OutOfRangeError(IndexError):
    """An index lies beyond its axis."""

    def __init__(self, index: int, length: int, dim: int) -> None:
        super().__init__(index, length, dim)
        self.index = index

    def __str__(self) -> str:
        return "index {} is out of range for length {} (axis {})".format(*self.args)


def check_errors(errors: object) -> None:
    if errors not in ("raise", "skip"):
        raise ValueError(f"errors must be 'raise' or 'skip', not {errors!r}")


def escaped(text: str) -> str:
    """The text with Python's escapes for all that is not printable.

    That covers control codes, line breaks, and the marks that turn the direction of writing.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def cause_of(error: BaseException) -> str:
    """The message of an error, without the builder or the error number in front of it."""
    if type(error).__name__ == "ConstructError":  # of hdmf, which may not be imported
        message, cause = str(error.args[-1]), error.__cause__
        # hdmf gives only the name of a column that it does not find.
        is_bare_key = isinstance(cause, KeyError) and " " not in str(cause)
        return f"{message} is missing" if is_bare_key else message
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)


def in_one_line(error: BaseException) -> str:
    """The class and the cause of an error, for a report or a warning."""
    return f"{type(error).__name__}: {' '.join(cause_of(error).split())}"[:MAX_CAUSE_CHARACTERS]
