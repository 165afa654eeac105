"""One table of many files, as one frame."""

import sys
import warnings
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastnwb._opening.parts import paths_of
from fastnwb._selection.axes import Indices
from fastnwb._surveys.fields import PATTERNS, PLACES
from fastnwb._surveys.files import Errors, Files, ask, shown
from fastnwb._surveys.queries import Query
from fastnwb._surveys.sources import Source


def read_table(
    files: Files,
    table: str,
    *,
    columns: str | Iterable[str] | None = None,
    where: str | None = None,
    session: str | Iterable[str] | None = None,
    storage_options: Mapping[str, object] | None = None,
    errors: Errors = "raise",
    executor: Executor | None = None,
) -> pd.DataFrame:
    """One frame of a table's rows in all the files, indexed by ``(file, id)``.

    :param files: A path, a URL, a folder, a pattern, or any iterable of paths and URLs.
    :param table: ``"units"``, ``"trials"``, ``"epochs"``, ``"electrodes"`` or a path in the files.
    :param columns: By default, those with one number, boolean or text for each row. A name such as
        ``"electrodes.location"`` follows a region.
    :param where: A pandas query on columns and on fields of the session, evaluated in each file.
    :param session: Fields of `read_sessions` to add as columns.
    :param storage_options: Options for the fsspec file system of the URLs.
    :param errors: ``"skip"`` warns of a file that cannot be read, in place of an ``OSError``.
    :param executor: Reads the files, for instance on a cluster. By default, URLs go to threads.

    >>> good = read_table("*.nwb", "units", columns=["spike_times"], where="quality == 'good'")
    >>> list(good.index.names), list(good.columns)
    (['file', 'id'], ['spike_times'])
    """
    if not isinstance(table, str) or not isinstance(where, (str, type(None))):
        raise TypeError(f"table and where must be text, not {table!r:.40} and {where!r:.40}")
    caller = sys._getframe(1)
    query = (
        None if where is None else Query.parse(where, ChainMap(caller.f_locals, caller.f_globals))
    )
    wanted, fields = _names("columns", columns), _names("session", session) or []
    if unknown := [name for name in fields if name not in PLACES]:
        raise KeyError(f"a session has no {unknown}; its fields are: {', '.join(PLACES)}")
    question = _Rows(paths_of([table.strip("/")])[0], wanted, query, fields)
    answers = ask(question, files, storage_options, errors, executor)
    if lacking := [shown(name) for name, answer in answers if answer is None]:
        message = f"{len(lacking)} of {len(answers)} files have no table '{table}': "
        hint = ". Name it units, trials, epochs or electrodes, or by its path in the files"
        message += ", ".join(lacking) + (hint if len(lacking) == len(answers) else "")
        warnings.warn(message, stacklevel=2)
    found = [(name, answer) for name, answer in answers if answer is not None]
    if found and (absent := set.intersection(*(answer.lacking for _, answer in found))):
        present = dict.fromkeys(name for _, answer in found for name in answer.columns)
        raise KeyError(
            f"no file's table '{table}' has {', '.join(map(repr, sorted(absent)))}; "
            f"there are: {', '.join(('id', *present))}"
        )
    as_columns = {name for _, answer in found for name in answer.as_columns}
    if both := sorted({name for _, answer in found for name in answer.as_fields} & as_columns):
        raise ValueError(
            f"{both} would be both a column of '{table}' and a field of a session; "
            "ask for one of the two in a call of its own, with the files that have it"
        )
    return _joined([(name, answer.frame) for name, answer in found], wanted, fields)


def _names(argument: str, given: str | Iterable[str] | None) -> list[str] | None:
    if given is None:
        return None
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a list of names, not {given!r:.80}")
    return list(dict.fromkeys(names))


class _Answer(NamedTuple):
    frame: pd.DataFrame
    # All that the table has, and what was named that it has not.
    columns: list[str]
    lacking: set[str]
    # The names that were taken for columns, and for fields of the session.
    as_columns: set[str]
    as_fields: set[str]


@dataclass(frozen=True)
class _Rows:
    path: str
    columns: list[str] | None
    query: Query | None
    fields: list[str]

    @property
    def patterns(self) -> Sequence[str]:
        named = [*self.fields, *(self.query.names if self.query else ())]
        of_session = PATTERNS if PLACES.keys() & named else ()
        return (f"{self.path}/**", *of_session)

    def __call__(self, file: Source, name: str) -> _Answer | None:
        table = file.table(self.path)
        if table is None:
            return None
        present = table.is_scalar
        scalars = [name for name, is_scalar in present.items() if is_scalar]
        wanted = scalars if self.columns is None else self.columns
        lacking = {name for name in wanted if not table.has(name)}
        rows: slice | Indices = slice(None)
        named, as_fields = set(wanted) - lacking, set(self.fields)
        if self.query is not None:
            own = [column for column in self.query.names if table.has(column)]
            others = set(self.query.names) - set(own)
            known = file.fields(others & PLACES.keys()) | {"file": name}
            values = {n: known[n] for n in others if known.get(n) is not None}
            rows = self.query.matches(_with(table.read(rows, own), values), shown(name))
            lacking |= others - known.keys()
            named, as_fields = named | set(own), as_fields | values.keys()
        frame = table.read(rows, [column for column in wanted if column not in lacking])
        frame = _with(frame, file.fields(self.fields)) if self.fields else frame
        return _Answer(frame, list(present), lacking, named, as_fields)


def _with(frame: pd.DataFrame, fields: Mapping[str, object]) -> pd.DataFrame:
    for name, value in fields.items():
        frame[name] = pd.Series([value]).array.repeat(len(frame))
    return frame


def _joined(
    found: list[tuple[str, pd.DataFrame]], columns: list[str] | None, fields: list[str]
) -> pd.DataFrame:
    seen = dict.fromkeys(name for _, frame in found for name in frame if name not in fields)
    order = [*(seen if columns is None else columns), *fields]
    # A frame without rows, or a column without values, would have a say in the dtypes.
    found = [(name, frame) for name, frame in found if len(frame)] or found[:1]
    frames = [
        frame.drop(columns=[name for name in fields if frame[name].isna().all()])
        if fields
        else frame
        for _, frame in found
    ]
    joined = pd.concat(frames) if frames else pd.DataFrame(index=np.zeros(0, np.int64))
    codes, names = pd.factorize(pd.Index([name for name, _ in found]))
    files = names[codes.repeat([len(frame) for frame in frames])] if frames else names
    joined.index = pd.MultiIndex.from_arrays([files, joined.index], names=["file", "id"])
    return joined if list(joined.columns) == order else joined.reindex(columns=order)
