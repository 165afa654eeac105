"""One table of many files, as one frame."""

import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fastnwb._common.errors import Errors, QueryError
from fastnwb._common.paths import close_paths, paths_of
from fastnwb._common.user_warnings import warn_user
from fastnwb._engine.selection.axes import Indices
from fastnwb._surveys.contents import table_paths
from fastnwb._surveys.fields import FIELD_PATTERNS, FIELDS
from fastnwb._surveys.listing import Files, ListedFile, list_files
from fastnwb._surveys.queries import FileOperands, Query
from fastnwb._surveys.runner import Skipped, outcomes_on_files, printable, warn_of_skipped
from fastnwb._surveys.surveyed_files import SurveyedFile, SurveyedTable, open_file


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
    """Read one table of many files into one frame.

    Parameters
    ----------
    files : str, path, iterable of them, or pandas.DataFrame
        A path, a URL, a local folder, a local pattern, the name of a dandiset, any iterable of
        paths, URLs and such names, or a frame from a survey. HDF5 files and Zarr stores may be
        mixed.
    table : str
        ``"units"``, ``"trials"``, ``"epochs"``, ``"electrodes"``, or the table's path in the files.
    columns : str or list of str, optional
        By default, each column with one number, boolean or text for each row. Any other may be
        named. A name such as ``"electrodes.location"`` follows a region, and the columns of an
        aligned table's categories are ``"category.column"``.
    where : str, optional
        A pandas query on the rows of all the files together. It may name any column, ``id``,
        ``file``, a field of `read_sessions`, and ``@variables``. Other columns are read for the
        matching rows only.
    session : str or list of str, optional
        Fields of `read_sessions` to add as columns.
    storage_options : dict, optional
        Options for the fsspec file system of the URLs.
    errors : {"raise", "skip"}, default "raise"
        With ``"skip"``, files that cannot be read are left out, and one warning names them.
    executor : concurrent.futures.Executor, optional
        Reads the files, for instance on a cluster. By default, URLs are read on 16 threads, and
        local files one after another.

    Returns
    -------
    pandas.DataFrame
        The rows of all the files, indexed by ``(file, id)``. Values and dtypes are those of
        ``to_dataframe()``, joined by ``pd.concat``. A reference is the path of its target.

    Raises
    ------
    KeyError
        If no file has a column that is named. The message lists the columns that there are.
    NameError
        If ``where`` uses a variable that is not defined.
    ValueError
        If ``where`` cannot be evaluated, if the several values of a cell disagree on it, or if a
        name is both a column and a field of a session.
    FileNotFoundError
        If a file does not exist, or a folder, a pattern or a dandiset has none.
    OSError
        If a file cannot be read. The message names it, and the original error is the cause.

    Warns
    -----
    UserWarning
        If some files lack the table, or if no column is read by default. If no file has the table,
        the message gives the paths that came close.

    Notes
    -----
    :doc:`/surveys` tells how files are found, and has the rules for queries.

    Examples
    --------
    >>> import fastnwb
    >>> good = fastnwb.read_table(
    ...     "*.nwb", "units", columns=["spike_times"], where="quality == 'good'"
    ... )
    >>> list(good.index.names), list(good.columns)
    (['file', 'id'], ['spike_times'])
    """
    if not isinstance(table, str) or not isinstance(where, (str, type(None))):
        raise TypeError(f"table and where must be text, not {table!r:.40} and {where!r:.40}")
    caller = sys._getframe(1)
    scope = ChainMap(caller.f_locals, caller.f_globals)
    query = None if where is None else Query(where, scope)
    wanted = _as_names("columns", columns)
    fields = _as_names("session", session) or []
    unknown = [name for name in fields if name not in FIELDS]
    if unknown:
        raise KeyError(f"a session has no {unknown}; its fields are: {', '.join(FIELDS)}")

    task = _ReadRows(paths_of([table.strip("/")])[0], wanted, query, fields, errors)
    listed = list_files(files, storage_options)
    outcomes = [outcome for _, outcome in outcomes_on_files(task, listed, errors, executor)]
    lacking = [file for file, outcome in zip(listed, outcomes, strict=True) if outcome is None]
    file_rows = list(_with_table(outcomes).values())
    if lacking:
        total = len(lacking) + len(file_rows)
        warn_user(_describe_lack(table, lacking, total, executor))
    all_columns = list(dict.fromkeys(name for rows in file_rows for name in rows.all_columns))
    try:
        _check_names(table, file_rows, all_columns)
        _read_again(task, listed, outcomes, errors, executor)
    finally:  # a skipped file may be why a name is unknown
        warn_of_skipped(outcomes)

    frames = [(listed[number].name, rows.frame) for number, rows in _with_table(outcomes).items()]
    joined = _join(frames, wanted, fields)
    if wanted is None and all_columns and list(joined.columns) == fields:
        warn_user(
            f"no column of '{table}' has one number, boolean or text for each row, so none was "
            f"read; name the ones that you want in columns=, out of: {', '.join(all_columns)}"
        )
    return joined


def _as_names(argument: str, given: str | Iterable[str] | None) -> list[str] | None:
    """The distinct names in an argument that takes one name or several."""
    if given is None:
        return None
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a list of names, not {given!r:.80}")
    return list(dict.fromkeys(names))


@dataclass
class _FileRows:
    """What one file adds to the frame, and what it tells about the names that were asked for."""

    all_columns: list[str]
    # The names that it does not have, each with a hint if it leads into a region.
    unknown: dict[str, str | None]
    # The names that were taken for columns, and those taken for fields of the session.
    used_columns: set[str]
    used_fields: set[str]
    # The rows that were read, or None for all, and their cells.
    rows: Indices | None
    frame: pd.DataFrame = field(init=False)
    # Only with a query, and from the first reading of the file.
    operands: FileOperands = field(init=False)


_Outcome: TypeAlias = _FileRows | Skipped | None


@dataclass(frozen=True)
class _ReadRows:
    """The `FileTask` that reads rows of a table. It gives None without the table.

    With a query, it reads what that needs, and the rows that are likely to match.
    """

    path: str
    columns: list[str] | None
    query: Query | None
    fields: list[str]
    errors: Errors
    # Without a query, the rows to read. By default all.
    rows: Indices | None = None

    def open(self, file: ListedFile) -> AbstractContextManager[SurveyedFile]:
        names = [*self.fields, *(self.query.names if self.query else ())]
        for_fields = FIELD_PATTERNS if FIELDS.keys() & names else ()
        return open_file(file, (f"{self.path}/**", *for_fields), self.errors)

    def __call__(self, file: SurveyedFile, name: str) -> _FileRows | None:
        read = partial(self._read, file, name)
        try:
            table = file.table(self.path)
            return None if table is None else read(table)
        except Exception as error:
            if self.errors == "raise" or isinstance(error, QueryError):
                raise
            return file.retry_table(self.path, read, error)

    def _read(self, file: SurveyedFile, name: str, table: SurveyedTable) -> _FileRows:
        scalars = [column for column, is_scalar in table.is_scalar.items() if is_scalar]
        wanted = scalars if self.columns is None else self.columns
        present = [column for column in wanted if table.has_column(column)]
        unknown = {column: table.spelling_hint(column) for column in set(wanted) - set(present)}
        result = _FileRows(
            list(table.is_scalar), unknown, set(present), set(self.fields), self.rows
        )
        if self.query is not None:
            columns = _read_operands(self.query, file, table, name, result)
            result.operands = self.query.operands_of(columns, printable(name))
            result.rows = self.query.likely_rows(result.operands)
        result.frame = table.read(slice(None) if result.rows is None else result.rows, present)
        _add_constants(result.frame, file.fields(self.fields))
        return result


def _with_table(outcomes: list[_Outcome]) -> dict[int, _FileRows]:
    """The results of the files that have the table, by their positions."""
    return {number: rows for number, rows in enumerate(outcomes) if isinstance(rows, _FileRows)}


def _read_again(
    task: _ReadRows,
    files: list[ListedFile],
    outcomes: list[_Outcome],
    errors: Errors,
    executor: Executor | None,
) -> None:
    """Put right each outcome that, now that all files are known, has other rows or columns."""
    found = _with_table(outcomes)
    matching: dict[int, Indices] = {}
    if task.query is not None:
        index = _joined_index([(files[n].name, rows.operands.ids) for n, rows in found.items()])
        operands = [rows.operands for rows in found.values()]
        matching = dict(zip(found, task.query.matching_rows(operands, index), strict=True))
    # A column that is read by default in one file may have an index in another.
    read = {name for rows in found.values() for name in rows.frame} - set(task.fields)
    tasks = {}
    for number, first in found.items():
        rows, own = matching.get(number), [name for name in first.all_columns if name in read]
        has_other_rows = rows is not None and not np.array_equal(rows, np.asarray(first.rows))
        if has_other_rows or not set(own) <= set(first.frame):
            columns = own if task.columns is None else task.columns
            tasks[number] = replace(task, columns=columns, query=None, rows=rows)
    again = outcomes_on_files(list(tasks.values()), [files[n] for n in tasks], errors, executor)
    for number, (_, outcome) in zip(tasks, again, strict=True):
        if isinstance(outcome, _FileRows):
            found[number].rows, found[number].frame = outcome.rows, outcome.frame
        else:
            outcomes[number] = outcome
    if len(_with_table(outcomes)) < len(found):  # a file that is skipped has no say in an aggregate
        _read_again(task, files, outcomes, errors, executor)


def _read_operands(
    query: Query, file: SurveyedFile, table: SurveyedTable, name: str, result: _FileRows
) -> pd.DataFrame:
    """All rows of the columns and fields that the query mentions. Notes them in ``result``."""
    columns = [column for column in query.names if table.has_column(column)]
    others = set(query.names) - set(columns)
    fields = file.fields(others & FIELDS.keys()) | {"file": name}
    constants = {key: fields[key] for key in others if fields.get(key) is not None}
    result.unknown |= {key: table.spelling_hint(key) for key in others - fields.keys()}
    result.used_columns.update(columns)
    result.used_fields.update(constants)
    operands = table.read(slice(None), [column for column in columns if column != "id"])
    if "id" in columns:
        operands["id"] = operands.index  # int64, as in the joined frame, however it is stored
    _add_constants(operands, constants)
    return operands


def _add_constants(frame: pd.DataFrame, constants: Mapping[str, object]) -> None:
    """Add a column for each value, with that value in every row."""
    for name, value in constants.items():
        column = pd.Series([value])
        # pandas 2 infers nanoseconds, which reach back only to 1677, and else leaves an object.
        if isinstance(value, datetime) and column.dtype == object and hasattr(pd.NaT, "as_unit"):
            column = pd.Series([value], dtype=pd.DatetimeTZDtype("us", value.tzinfo))
        frame[name] = column.array.repeat(len(frame))


def _describe_lack(
    table: str, lacking: list[ListedFile], total: int, executor: Executor | None
) -> str:
    """Name all the files that lack the table. If none has it, say what may have been meant."""
    names = ", ".join(printable(file.name) for file in lacking)
    message = f"{len(lacking)} of {total} files have no table '{table}': {names}"
    if len(lacking) < total:
        return message
    close = close_paths(table, table_paths(lacking, executor))
    if close:
        return f"{message}. These paths came close: {', '.join(map(repr, close))}"
    return (
        f"{message}. Name it units, trials, epochs or electrodes, or by its path in the files, "
        "which read_contents lists"
    )


def _check_names(table: str, results: list[_FileRows], all_columns: list[str]) -> None:
    """Refuse a name that no file has, and one that means two things."""
    lacked = {name for result in results for name in result.unknown}
    unknown = sorted(lacked.intersection(*(result.unknown for result in results)))
    if unknown:
        hints = dict.fromkeys(result.unknown[name] for result in results for name in unknown)
        asked, present = ", ".join(map(repr, unknown)), ", ".join(["id", *all_columns])
        message = f"no file's table '{table}' has {asked}; there are: {present}"
        raise KeyError(". ".join([message, *filter(None, hints)]))
    columns = {name for result in results for name in result.used_columns}
    both = sorted(columns & {name for result in results for name in result.used_fields})
    if both:
        raise ValueError(
            f"{both} would be both a column of '{table}' and a field of a session; "
            "ask for one of the two in a call of its own, with the files that have it"
        )


def _join(
    found: list[tuple[str, pd.DataFrame]], columns: list[str] | None, fields: list[str]
) -> pd.DataFrame:
    """The frames of the files end to end, indexed by ``(file, id)``."""
    seen = dict.fromkeys(name for _, frame in found for name in frame if name not in fields)
    order = [*(seen if columns is None else columns), *fields]
    # A frame without rows, or a column without values, would have a say in the dtypes.
    with_rows = [(name, frame) for name, frame in found if len(frame)]
    found = with_rows if with_rows else found[:1]
    frames = [frame for _, frame in found]
    if fields:
        for number, frame in enumerate(frames):
            without_values = [name for name in fields if frame[name].isna().all()]
            frames[number] = frame.drop(columns=without_values)
    joined = pd.concat(frames) if frames else pd.DataFrame(index=np.zeros(0, np.int64))
    joined.index = _joined_index([(name, frame.index) for name, frame in found])
    return joined if list(joined.columns) == order else joined.reindex(columns=order)


def _joined_index(found: list[tuple[str, "pd.Index[Any]"]]) -> pd.MultiIndex:
    """The ``(file, id)`` of all rows, from the name and the ids of each file."""
    indexes = [ids for _, ids in found] or [pd.Index(np.zeros(0, np.int64))]
    file_codes, names = pd.factorize(pd.Index([name for name, _ in found]), sort=True)
    id_codes, ids = pd.factorize(indexes[0].append(indexes[1:]), sort=True)
    codes = [file_codes.repeat([len(own) for _, own in found]), id_codes]
    return pd.MultiIndex([names, ids], codes, names=["file", "id"])  # type: ignore[arg-type, list-item]
