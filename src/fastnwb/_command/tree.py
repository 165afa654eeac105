"""``fastnwb --list``: what `read_contents` gives, as a tree for each file."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from math import isfinite

from fastnwb._command.terminal import show
from fastnwb._common.errors import cause_of, escaped
from fastnwb._common.urls import redact
from fastnwb._common.user_warnings import warn_user
from fastnwb._engine.arrays.protocols import Indexable, reader_of
from fastnwb._storage.hdf5.stored_objects import as_text, single
from fastnwb._surveys.listing import ListedFile, list_files
from fastnwb._surveys.runner import Skipped, outcomes_on_files, printable
from fastnwb._surveys.series_times import Extent, extent_of
from fastnwb._surveys.typed_objects import Item, ListObjects, ObjectRow

# A description or a field is cut to this many characters, which with the rest is about a line.
MAX_TEXT_CHARACTERS = 60
# Names and types are padded up to this width. A longer one shifts only its own line.
MAX_PADDED_CHARACTERS = 48
# Timestamps in larger compressed chunks take seconds to decode, so their ends are not shown.
MAX_CHUNK_BYTES = 64 * 2**20
# The words for the line below the name of a file, and the datasets that fill it.
SESSION_FIELDS = {"subject": "general/subject/subject_id", "session of": "session_start_time"}


def print_contents(arguments: Sequence[str]) -> bool:
    """Print the tree of each file, and what went wrong. Return whether all could be read."""
    files, outcomes, faults = [], [], []
    with warnings.catch_warnings(record=True) as caught:
        for argument in arguments:
            try:
                files += list_files(argument, None)
            except (OSError, ValueError, ImportError) as error:
                faults.append(str(error))
        try:
            outcomes = outcomes_on_files(_DescribeFile(), files, "skip", None)
        except ImportError as error:
            faults.append(str(error))
    for name, outcome in outcomes:
        if isinstance(outcome, Skipped):
            faults.append(outcome.message)
        else:
            show([printable(name), *outcome, ""], sys.stdout)
    for message in [*(f"warning: {warning.message}" for warning in caught), *faults]:
        show([f"fastnwb: {message}"], sys.stderr)
    return not faults


class _DescribeFile:
    """The `FileTask` that gives the lines for a file. Unreadable values get warnings."""

    def open(self, file: ListedFile) -> AbstractContextManager[Item]:
        return ListObjects().open(file)

    def __call__(self, file: Item, name: str) -> list[str]:
        tree = _tree(ListObjects(partial(_quick_extent, name))(file, name))
        said = []
        for words, path in SESSION_FIELDS.items():
            with _warning_of_faults(f"{path!r} in {printable(name)}"):
                if text := _text_at(file, path):
                    said.append(f"{words} {_shortened(text)}")
        return [f"  ({', '.join(said)})", *tree] if said else tree


def _quick_extent(file_name: str, timestamps: Indexable, path: str) -> Extent:
    with _warning_of_faults(f"the timestamps of {path!r} in {printable(file_name)}"):
        layout = reader.storage().layout if (reader := reader_of(timestamps)) else None
        if not (layout and layout.filtered and layout.chunk_bytes > MAX_CHUNK_BYTES):
            return extent_of(timestamps)
    return Extent()


@contextmanager
def _warning_of_faults(place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # HDF5, zarr and their codecs raise all kinds
        warn_user(f"cannot read {place}: {redact(cause_of(error))}")


def _text_at(root: Item, path: str) -> str | None:
    """The one value of a dataset as it is stored, if the file has that."""
    item: Item | None = root
    for name in path.split("/"):
        item = item.member(name) if item else None
    value = single(item.single_value()) if item and item.is_dataset else None
    return None if value is None else as_text(value)


def _tree(objects: Mapping[str, ObjectRow]) -> list[str]:
    """The lines for the objects of a file, in three columns: name, type and all else."""
    rows = list(_rows(objects))
    name_width, type_width = (
        min(max((len(row[column]) for row in rows), default=0), MAX_PADDED_CHARACTERS)
        for column in (0, 1)
    )
    return [
        f"{name:{name_width}}  {kind:{type_width}}  {rest}".rstrip() for name, kind, rest in rows
    ]


def _rows(objects: Mapping[str, ObjectRow]) -> Iterator[tuple[str, str, str]]:
    """A row for each object, and before it one for each group without a type on its path."""
    previous: list[str] = []
    for path, item in objects.items():
        names = path.split("/")
        for depth, name in enumerate(names, 1):
            if names[:depth] == previous[:depth]:
                continue
            indented = "  " * depth + escaped(name)
            if depth < len(names):
                yield f"{indented}/", "", ""
            else:
                yield indented, escaped(item.type), _details(item)
        previous = names


def _details(item: ObjectRow) -> str:
    details = []
    if item.columns is not None:
        rows = f"{item.shape[0]:,}" if item.shape else "?"
        details.append(f"{rows} {'row' if rows == '1' else 'rows'} ({', '.join(item.columns)})")
    elif item.shape is not None:
        shape = " x ".join(f"{length:,}" for length in item.shape) or "scalar"
        details.append(f"{shape} {item.dtype or ''}".rstrip())
    if item.nbytes is not None:
        details.append(_size(item.nbytes))
    if item.unit:
        details.append(f"in {item.unit}")
    if times := _times(item):
        details.append(times)
    description = _shortened(item.description or "")
    if description and description != "no description":  # which is pynwb's default
        details.append(f'"{description}"')
    return ", ".join(details)


def _times(item: ObjectRow) -> str:
    """Such as "30 Hz from 0 s to 9.5 s", or "timestamps at a mean 30 Hz from 0 s to 9.5 s"."""
    said = ["timestamps"] if item.has_timestamps else []
    if item.rate is not None and isfinite(item.rate):
        said.append(f"{'at a mean ' if said else ''}{item.rate:g} Hz")
    for word, time in (("from", item.starting_time), ("to", item.stop_time)):
        if time is not None and isfinite(time):
            said.append(f"{word} {round(time, 6):.13g} s")
    return " ".join(said)


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= MAX_TEXT_CHARACTERS else f"{text[:MAX_TEXT_CHARACTERS]}..."


def _size(nbytes: int) -> str:
    """A size such as "6.4 MB"."""
    prefixes = ("", "k", "M", "G", "T", "P", "E")
    power = (len(str(nbytes)) - 1) // 3
    return f"{nbytes / 1000**power:.{1 if power else 0}f} {prefixes[power]}B"
