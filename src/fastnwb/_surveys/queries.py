"""Evaluate the ``where`` of `read_table` with pandas, on its columns joined over all files."""

import ast
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import pandas as pd

from fastnwb._common.errors import QueryError
from fastnwb._engine.selection.axes import Array, Indices
from fastnwb._surveys.query_syntax import THROUGH_ELECTRODES, Operand, decoded, parse

Column: TypeAlias = "pd.Series[Any]"

# The types of a cell with several values.
LISTS = (list, tuple, np.ndarray, pd.DataFrame)


class FileOperands(NamedTuple):
    """What a query needs of one file."""

    ids: "pd.Index[Any]"
    # The operands that the file has.
    columns: dict[str, Column]
    # The operands to which `Operand.on_cells` has been applied already.
    applied: set[str]


class Query:
    """A parsed ``where``, with the variables that it uses. It can be pickled if they can."""

    def __init__(self, given: str, scope: Mapping[str, object]) -> None:
        self._given = given
        self._tree, self._operands, self._variables = parse(given, scope)
        # The columns that it mentions.
        self.names = list(dict.fromkeys(operand.name for operand in self._operands.values()))

    def operands_of(self, columns: pd.DataFrame, file: str) -> FileOperands:
        """The operands in one file, from all rows of the columns that it has."""
        found, applied = {}, set()
        for key, operand in self._operands.items():
            if operand.name not in columns or not len(columns):
                continue
            cells = columns[operand.name]
            cells = cells if operand.goes_to_function else _as_text(cells)
            # Spike trains are not kept for all files, and a date is taken in its own time zone.
            is_ragged = operand.name.startswith(THROUGH_ELECTRODES) or _has_lists(cells)
            if operand.on_cells and (is_ragged or cells.dtype.kind == "M"):
                with self._explaining(f" in {file}"):
                    cells = self._on_cells(operand, _as_lists(cells) if is_ragged else cells)
                applied.add(key)
            found[key] = cells
        return FileOperands(columns.index, found, applied)

    def likely_rows(self, file: FileOperands) -> Indices:
        """The rows that match if this is the only file, or none if that says little.

        A guess, which saves opening the file again if `matching_rows` confirms it.
        """
        if all(operand.is_row_wise for operand in self._operands.values()):
            try:
                return self._mask([file], file.ids, is_guess=True).nonzero()[0]
            except Exception:  # `matching_rows` reports it, if the joined columns give it too
                pass
        return np.zeros(0, np.intp)

    def matching_rows(self, files: Sequence[FileOperands], index: "pd.Index[Any]") -> list[Indices]:
        """The positions of the matching rows of each file. ``index`` is that of all their rows."""
        mask = np.zeros(0, bool)
        if len(index):
            with self._explaining():
                mask = self._mask([file for file in files if len(file.ids)], index)
        ends = np.cumsum([len(file.ids) for file in files], dtype=np.intp)
        return [part.nonzero()[0] for part in np.split(mask, ends)[:-1]]

    @contextmanager
    def _explaining(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # pandas raises all kinds
            raise QueryError(f"cannot evaluate where={self._given!r}{place}: {error}") from error

    def _mask(
        self, files: Sequence[FileOperands], index: "pd.Index[Any]", is_guess: bool = False
    ) -> Array:
        """Whether each row matches. All values of a cell must agree; a guess asks the first."""
        columns = {key: self._joined(key, files, index) for key in self._operands}
        ragged = {key: _flattened(columns[key]) for key in self._ragged_operands(columns)}

        def answer(position: int) -> Array:
            """The answer by one value of each cell. A cell that is shorter gives its last."""
            for key, (values, starts, lengths) in ragged.items():
                chosen = starts + np.minimum(position, lengths - 1)
                columns[key] = values.iloc[chosen].set_axis(index)
            return self._truth(self._tree, columns, index).to_numpy(bool, na_value=False)

        first = answer(0)
        longest = max((flat.lengths.max() for flat in ragged.values()), default=1)
        for position in range(1, 1 if is_guess else longest):
            if len(differing := index[answer(position) != first]):
                name = self._operands[next(iter(ragged))].name
                raise ValueError(
                    f"the row with id {differing[0][1]} has several values of '{name}', which "
                    f"give different answers; {_advice(name)}"
                )
        return first

    def _joined(self, key: str, files: Sequence[FileOperands], index: "pd.Index[Any]") -> Column:
        """An operand for the rows of all files. Those of a file that lacks it are missing."""
        operand = self._operands[key]
        is_applied = any(key in file.applied for file in files)
        gap_dtype = "datetime64[ns, UTC]" if operand.on_cells.startswith("cells.dt.") else "O"
        parts, has_part = [], []
        for ids, columns, applied in files:
            part = columns.get(key)
            if is_applied and key not in applied:  # other files have several values, or dates
                part = pd.Series(np.nan, ids, gap_dtype) if part is None else _as_lists(part)
                part = self._on_cells(operand, part)
            has_part.append(part is not None)
            parts += [] if part is None else [part]
        column = _concatenated(parts) if parts else pd.Series([], dtype=gap_dtype)
        if not all(has_part):
            is_present = np.repeat(has_part, [len(file.ids) for file in files])
            column = column.set_axis(is_present.nonzero()[0]).reindex(range(len(index)))
        column = column if column.index is index else column.set_axis(index)
        return self._on_cells(operand, column) if operand.on_cells and not is_applied else column

    def _ragged_operands(self, columns: Mapping[str, Column]) -> list[str]:
        """The operands with several values for a row. Refuses unless each can be tried in turn."""
        keys = [key for key, column in columns.items() if _has_lists(column)]
        # The values of two columns belong together only if one region leads to both.
        regions = set()
        for key in keys:
            name, _, is_row_wise, _ = self._operands[key]
            regions.add(name.rpartition(".")[0] or name)
            lists = (cell for cell in columns[key] if isinstance(cell, LISTS))
            is_text = all(isinstance(value, str) for cell in lists for value in cell)
            if not is_row_wise or len(regions) > 1 or not (is_text or "." in name):
                raise TypeError(f"'{name}' has several values for each row; {_advice(name)}")
        return keys

    def _on_cells(self, operand: Operand, cells: Column) -> Column:
        return _as_text(self._evaluate(operand.on_cells, {"cells": cells}))

    def _truth(
        self, node: ast.expr, columns: Mapping[str, Column], index: "pd.Index[Any]"
    ) -> pd.arrays.BooleanArray:
        """A condition for each row.

        On objects and numbers, pandas' own logic makes -2 of ``not True``, False of ``2 and True``,
        and False of ``nan or True``.
        """
        match node:
            case ast.BoolOp(kind, parts):
                truths = (self._truth(part, columns, index).fillna(False) for part in parts)
                return reduce(operator.and_ if isinstance(kind, ast.And) else operator.or_, truths)
            case ast.UnaryOp(ast.Not() | ast.Invert(), part):
                return ~self._truth(part, columns, index)
        found = self._evaluate(_with_dates_parsed(node, columns), columns)
        if not isinstance(found, pd.Series):
            found = pd.Series(found, index)
        elif not found.index.equals(index):
            raise TypeError("it gives a Series with other rows than the table has")
        try:
            return pd.array(found.to_numpy(), "boolean")
        except (TypeError, ValueError):
            raise TypeError(f"it gives {found.dtype}, and not True or False for each row") from None

    def _evaluate(self, expression: str, names: Mapping[str, object]) -> Any:
        resolvers: list[Mapping[str, object]] = [
            {**names, **self._variables, "contains": _contains, "is_at": _is_at}
        ]
        return pd.eval(
            expression, engine="python", resolvers=resolvers, local_dict={}, global_dict={}, level=1
        )


class _Flattened(NamedTuple):
    """The values of all cells end to end, and where those of each cell are."""

    values: Column
    starts: Indices
    lengths: Indices


def _flattened(cells: Column) -> _Flattened:
    """The values of the cells. One without any counts as one missing value."""
    lists = _as_lists(cells)
    # pandas would also crash if it were to explode the frames of a region.
    if _has_lists(lists, pd.DataFrame) or any(isinstance(c[0], LISTS) for c in lists if len(c)):
        raise TypeError("a cell has rows of several values; test it with .map(@function)")
    lengths = np.array([max(len(cell), 1) for cell in lists], np.intp)
    values = lists.explode(ignore_index=True)
    # Numbers are compared in the dtype in which they are stored, as they are without an index.
    dtypes = {cell.dtype for cell in lists if isinstance(cell, np.ndarray) and len(cell)}
    if len(dtypes) == 1 and (dtype := dtypes.pop()).kind == "f":
        values = values.astype(dtype)
    return _Flattened(values.infer_objects(), lengths.cumsum() - lengths, lengths)


def _contains(cells: Any, wanted: Any) -> "Column | bool":
    """``wanted in cell`` for each cell. Of several wanted values, one is enough."""
    if not isinstance(cells, pd.Series):  # such as the result of `unique()`
        return wanted in cells
    values, starts, _ = _flattened(cells)
    is_wanted = values.isin(wanted if pd.api.types.is_list_like(wanted) else [wanted])
    return pd.Series(np.logical_or.reduceat(is_wanted.to_numpy(), starts), cells.index)


def _with_dates_parsed(node: ast.expr, columns: Mapping[str, Column]) -> str:
    """The source of a condition. To pandas' query, no date is equal to the text of that date."""
    match node:
        case ast.Compare(ast.Name(key), [ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()], [right]):
            has_column = any(getattr(inner, "id", None) in columns for inner in ast.walk(right))
            if key in columns and columns[key].dtype.kind == "M" and not has_column:
                negation = "~" if isinstance(node.ops[0], (ast.NotEq, ast.NotIn)) else ""
                return f"{negation}is_at({key}, {ast.unparse(right)})"
    return ast.unparse(node)


def _is_at(dates: Column, wanted: Any) -> Column:
    """Whether each date is one of these. Unlike ``==``, this raises for one without a zone."""
    several = wanted if pd.api.types.is_list_like(wanted) else [wanted]
    found = (dates.between(date, date) for date in map(pd.to_datetime, several))
    return reduce(operator.or_, found, pd.Series(False, dates.index))


def _advice(name: str) -> str:
    return (
        f"take the first with {name}.str[0], ask for any of them with `value in {name}`, "
        f"or test them all with {name}.map(@function)"
    )


def _has_lists(cells: Column, kinds: type | tuple[type, ...] = LISTS) -> bool:
    types = set(map(type, cells.to_numpy())) if cells.dtype == object else ()
    return any(issubclass(kind, kinds) for kind in types)


def _as_lists(cells: Column) -> Column:
    """The cells, with each single value as an array of one, as an index would give it."""
    values = cells.to_numpy()
    lists = (
        cell if isinstance(cell, LISTS) else values[i : i + 1] for i, cell in enumerate(values)
    )
    return pd.Series(np.fromiter(lists, object, len(cells)), cells.index)


def _as_text(cells: Column) -> Column:
    """The cells with text in place of bytes. The frames of a region are left as they are."""
    return cells if _has_lists(cells, pd.DataFrame) else cast(Column, decoded(cells))


def _concatenated(parts: list[Column]) -> Column:
    """The parts end to end. Dates stay dates, though their zones or units differ."""
    dtypes = {part.dtype for part in parts}
    if len(dtypes) > 1 and all(isinstance(dtype, pd.DatetimeTZDtype) for dtype in dtypes):
        # Nanoseconds reach back only to 1677, but pandas 1 has no other unit.
        unit = "us" if hasattr(pd.NaT, "as_unit") else "ns"
        parts = [
            part.astype(pd.api.types.pandas_dtype(f"datetime64[{unit}, UTC]")) for part in parts
        ]
    return pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]
