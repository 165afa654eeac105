"""``fastnwb --list``: what `read_contents` gives, as a tree for each file."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence

from fastnwb._command.terminal import show
from fastnwb._common.errors import escaped
from fastnwb._surveys.listing import list_files
from fastnwb._surveys.runner import Skipped, outcomes_on_files, printable
from fastnwb._surveys.typed_objects import ListObjects, ObjectRow

# A description is cut to this many characters, which with the rest is about a line.
MAX_DESCRIPTION_CHARACTERS = 60
# Names and types are padded up to this width. A longer one shifts only its own line.
MAX_PADDED_CHARACTERS = 48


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
            outcomes = outcomes_on_files(ListObjects(), files, "skip", None)
        except ImportError as error:
            faults.append(str(error))
    for name, outcome in outcomes:
        if isinstance(outcome, Skipped):
            faults.append(outcome.message)
        else:
            show([printable(name), *_tree(outcome), ""], sys.stdout)
    for message in [*(f"warning: {warning.message}" for warning in caught), *faults]:
        show([f"fastnwb: {message}"], sys.stderr)
    return not faults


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
    if item.rate is not None:
        start = "" if item.starting_time is None else f" from {item.starting_time:g} s"
        details.append(f"{item.rate:g} Hz{start}")
    description = " ".join((item.description or "").split())
    if description and description != "no description":  # which is pynwb's default
        is_long = len(description) > MAX_DESCRIPTION_CHARACTERS
        details.append(f'"{description[:MAX_DESCRIPTION_CHARACTERS]}{"..." if is_long else ""}"')
    return ", ".join(details)


def _size(nbytes: int) -> str:
    """A size such as "6.4 MB"."""
    prefixes = ("", "k", "M", "G", "T", "P", "E")
    power = (len(str(nbytes)) - 1) // 3
    return f"{nbytes / 1000**power:.{1 if power else 0}f} {prefixes[power]}B"
