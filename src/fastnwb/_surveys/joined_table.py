"""One table of many files, as one frame."""

import sys
import warnings
from collections import ChainMap
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np
import pandas as pd

from fastnwb._errors import Errors, close_paths
from fastnwb._opening.choice import paths_of
from fastnwb._selection.axes import Indices
from fastnwb._surveys.contents import table_paths
from fastnwb._surveys.fields import FIELD_PATTERNS, FIELDS
from fastnwb._surveys.listing import Files, ListedFile, list_files
from fastnwb._surveys.queries import Dtype, Query, QueryError, keeps_dtype, parse_query
from fastnwb._surveys.runner import printable, run_on_files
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
        A pandas query that selects rows. It may name any column, ``id``, ``file``, a field of
        `read_sessions`, and ``@variables``. Other columns are read for the matching rows only.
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
        If ``where`` cannot be evaluated, or a name is both a column and a field of a session.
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
    query = None if where is None else parse_query(where, scope)
    wanted = _as_names("columns", columns)
    fields = _as_names("session", session) or []
    unknown = [name for name in fields if name not in FIELDS]
    if unknown:
        raise KeyError(f"a session has no {unknown}; its fields are: {', '.join(FIELDS)}")

    task = _ReadRows(paths_of([table.strip("/")])[0], wanted, query, fields)
    listed = list_files(files, storage_options)
    by_name = {file.name: file for file in listed}
    results = run_on_files(task, listed, errors, executor)
    lacking = [by_name[name] for name, result in results if result is None]
    if lacking:
        warnings.warn(_describe_lack(table, lacking, len(results), executor), stacklevel=2)
    found = [(name, result) for name, result in results if result is not None]
    file_rows = [result for _, result in found]
    all_columns = list(dict.fromkeys(name for rows in file_rows for name in rows.all_columns))
    _check_names(table, file_rows, all_columns)

    # A query's meaning can depend on the dtypes that its columns have once they are joined.
    joined_dtypes = _joined_dtypes(file_rows)
    repeated = [name for name, result in found if result.needs_repeating(joined_dtypes)]
    task = replace(task, joined_dtypes=joined_dtypes)
    again = dict(run_on_files(task, [by_name[name] for name in repeated], errors, executor))
    # A file that was skipped the second time is left out.
    final = [(name, again.get(name) if name in repeated else result) for name, result in found]

    frames = [(name, result.frame) for name, result in final if result and result.frame is not None]
    joined = _join(frames, wanted, fields)
    if wanted is None and all_columns and list(joined.columns) == fields:
        warnings.warn(
            f"no column of '{table}' has one number, boolean or text for each row, so none was "
            f"read; name the ones that you want in columns=, out of: {', '.join(all_columns)}",
            stacklevel=2,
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
    # The dtypes of the query's columns that the file has.
    stored_dtypes: dict[str, Dtype] = field(default_factory=dict)
    # The dtypes that the query was evaluated with, which include guesses for the other columns.
    query_dtypes: dict[str, Dtype] = field(default_factory=dict)
    # None if the query failed with those dtypes.
    frame: pd.DataFrame | None = None

    def needs_repeating(self, joined_dtypes: Mapping[str, Dtype]) -> bool:
        """Whether the query may select other rows with the dtypes of the joined frame.

        For instance, ``snr > 0.1`` is false for a float32 of 0.1, and true once it is a float64.
        """
        return self.frame is None or any(
            dtype != joined_dtypes.get(name, dtype) and not keeps_dtype(dtype)
            for name, dtype in self.query_dtypes.items()
        )


@dataclass(frozen=True)
class _ReadRows:
    """The `FileTask` that reads the matching rows of a table. It gives None without the table."""

    path: str
    columns: list[str] | None
    query: Query | None
    fields: list[str]
    # Known only once every file has been seen.
    joined_dtypes: Mapping[str, Dtype] | None = None

    def open(self, file: ListedFile) -> AbstractContextManager[SurveyedFile]:
        names = [*self.fields, *(self.query.names if self.query else ())]
        for_fields = FIELD_PATTERNS if FIELDS.keys() & names else ()
        return open_file(file, (f"{self.path}/**", *for_fields))

    def __call__(self, file: SurveyedFile, name: str) -> _FileRows | None:
        table = file.table(self.path)
        if table is None:
            return None
        scalars = [column for column, is_scalar in table.is_scalar.items() if is_scalar]
        wanted = scalars if self.columns is None else self.columns
        present = [column for column in wanted if table.has_column(column)]
        unknown = {column: table.spelling_hint(column) for column in set(wanted) - set(present)}
        result = _FileRows(list(table.is_scalar), unknown, set(present), set(self.fields))
        rows: slice | Indices = slice(None)
        if self.query is not None:
            operands = _read_operands(self.query, file, table, name, result)
            if len(operands):
                self.query.check_cells(operands)
                result.query_dtypes = self.query.own_dtypes(operands)
                result.stored_dtypes = {str(key): dtype for key, dtype in operands.dtypes.items()}
                try:
                    rows = self.query.matching_rows(operands, printable(name), self.joined_dtypes)
                except QueryError:
                    if self.joined_dtypes is None:
                        return result  # to be tried again, with those
                    raise
        result.frame = table.read(rows, present)
        _add_constants(result.frame, file.fields(self.fields))
        return result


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


def _joined_dtypes(results: list[_FileRows]) -> dict[str, Dtype]:
    """The dtypes that ``pd.concat`` would give the columns that the query mentions."""
    distinct = {frozenset(rows.stored_dtypes.items()) for rows in results if rows.query_dtypes}
    if len(distinct) < 2:
        return dict(distinct.pop()) if distinct else {}
    samples = [
        pd.DataFrame({name: pd.Series([0]).astype(dtype) for name, dtype in dtypes}, index=[0])
        for dtypes in distinct
    ]
    return {str(name): dtype for name, dtype in pd.concat(samples).dtypes.items()}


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
    file_codes, names = pd.factorize(pd.Index([name for name, _ in found]), sort=True)
    id_codes, ids = pd.factorize(joined.index, sort=True)
    codes = [file_codes.repeat([len(frame) for frame in frames]), id_codes]
    joined.index = pd.MultiIndex([names, ids], codes, names=["file", "id"])  # type: ignore[arg-type, list-item]
    return joined if list(joined.columns) == order else joined.reindex(columns=order)
