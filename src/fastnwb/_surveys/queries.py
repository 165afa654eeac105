"""The ``where`` of `read_table`: a pandas query, evaluated on the columns of one file at a time."""

import ast
import io
import keyword
import re
import tokenize
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionDtype

from fastnwb._selection.axes import Indices

Dtype: TypeAlias = np.dtype[Any] | ExtensionDtype

# What follows one of these belongs to pandas, and is no part of a column's name.
ACCESSORS = ("str", "dt", "cat", "values")
CONSTANTS = ("inf", "Inf")
LOGICAL_OPERATORS = ("and", "or", "&", "|")
# The methods and accessors that make sense of a column with several values for each row.
TAKING_LISTS = ("str", "map", "apply", "isna", "notna", "isnull", "notnull")
# Those that pandas applies to bytes as they are.
TAKING_BYTES = (".str.decode", ".str.len", ".map", ".apply")
# The dtype that pandas infers for text, which depends on its version.
TEXT_DTYPE = pd.Series([""]).dtype
FLOAT_DTYPE: Dtype = np.dtype(float)
OBJECT_DTYPE: Dtype = np.dtype(object)

_BACKTICK_QUOTED = re.compile(r"`((?:[^`]|``)+)`")


class QueryError(ValueError):
    """A query cannot be evaluated. That is no fault of a file, so it is never skipped."""


class Operand(NamedTuple):
    """One mention of a column in a query."""

    name: str
    # The accessors and methods after the name, such as ".str.len".
    suffix: str
    # Whether bytes are to be decoded here, because the query treats them as text.
    wants_text: bool
    # Whether the column is a condition by itself, as in "~flag and snr > 1".
    is_condition: bool

    @property
    def accessor(self) -> str:
        """The first attribute after the name, such as "str", or "" if there is none."""
        return self.suffix[1:].partition(".")[0]

    @property
    def nullable_dtype(self) -> Dtype:
        """A dtype whose missing values pandas accepts where the column is mentioned."""
        by_accessor = {"str": "string", "dt": "datetime64[ns]"}
        name = by_accessor.get(self.accessor, "boolean" if self.is_condition else "object")
        return pd.api.types.pandas_dtype(name)


@dataclass(frozen=True)
class Query:
    """A parsed ``where``, with the variables that it uses. It can be pickled if they can.

    ``given`` is the user's text. In ``expression``, ``operands[i]`` is written as ``c{i}``, so
    ``peak.time.abs() > @limit`` becomes ``c0.abs ( ) > @limit``.
    """

    given: str
    expression: str
    operands: tuple[Operand, ...]
    variables: Mapping[str, object]

    @property
    def names(self) -> list[str]:
        """The columns that it mentions."""
        return list(dict.fromkeys(operand.name for operand in self.operands))

    def own_dtypes(self, columns: pd.DataFrame) -> dict[str, Dtype]:
        """The dtype of each column in one file, and a guess for those that the file lacks."""
        guesses = dict.fromkeys(self.names, FLOAT_DTYPE)
        guesses |= {op.name: TEXT_DTYPE for op in self.operands if op.wants_text}
        return guesses | {str(name): dtype for name, dtype in columns.dtypes.items()}

    def matching_rows(
        self, columns: pd.DataFrame, file: str, joined_dtypes: Mapping[str, Dtype] | None = None
    ) -> Indices:
        """The positions of the rows that match. A column that is absent has only missing values.

        ``joined_dtypes`` are those of the columns once all files are joined. Without them, the
        query is evaluated with `own_dtypes`.
        """
        own = self.own_dtypes(columns)
        if joined_dtypes is None:
            return self._evaluate(columns, [own[op.name] for op in self.operands], file)
        dtypes = [
            own[op.name] if keeps_dtype(own[op.name]) else joined_dtypes.get(op.name, OBJECT_DTYPE)
            for op in self.operands
        ]
        try:
            return self._evaluate(columns, dtypes, file)
        except QueryError:
            # pandas refuses `~flag` or `date.dt.year` on objects. Try dtypes that allow for gaps.
            for number, operand in enumerate(self.operands):
                if dtypes[number] == OBJECT_DTYPE:
                    is_present = operand.name in columns
                    dtypes[number] = own[operand.name] if is_present else operand.nullable_dtype
            return self._evaluate(columns, dtypes, file)

    def check_cells(self, columns: pd.DataFrame) -> None:
        """Refuse to compare lists, which pandas would take as a whole, and find nothing."""
        for operand in self.operands:
            name = operand.name
            first = columns[name].iloc[0] if name in columns else None
            is_list = isinstance(first, (list, tuple, np.ndarray, pd.DataFrame))
            if is_list and operand.accessor not in TAKING_LISTS:
                raise QueryError(
                    f"'{name}' has several values for each row; in where, pick one, "
                    f"as in {name}.str[0], or test them with {name}.map(@function)"
                )

    def _evaluate(self, columns: pd.DataFrame, dtypes: Sequence[Dtype], file: str) -> Indices:
        """The positions of the rows that match, with one of ``dtypes`` for each operand."""
        try:
            operands = {
                f"c{number}": _values(operand, columns, dtypes[number])
                for number, operand in enumerate(self.operands)
            }
            found = pd.eval(
                self.expression, engine="python", resolvers=[operands],
                local_dict=dict(self.variables), global_dict={}, level=1,
            )  # fmt: skip
            if isinstance(found, pd.Series) and not found.index.equals(columns.index):
                raise TypeError("it gives a Series with other rows than the table has")
            mask = pd.Series(found, columns.index)
            if pd.api.types.infer_dtype(mask.dropna()) not in ("boolean", "empty") and mask.count():
                raise TypeError(f"it gives {mask.dtype}, and not True or False for each row")
        except Exception as error:  # pandas raises all kinds
            raise QueryError(f"cannot evaluate where={self.given!r} in {file}: {error}") from error
        return mask.to_numpy(bool, na_value=False).nonzero()[0]


def keeps_dtype(dtype: Dtype) -> bool:
    """Whether a column stays as it is for a query, even if joining makes objects of it.

    That happens to booleans with gaps and to dates of several zones, and only makes queries fail.
    """
    return dtype.kind in "bM"


def _values(operand: Operand, columns: pd.DataFrame, dtype: Dtype) -> "pd.Series[Any]":
    """The column that pandas is given for an operand, converted to ``dtype``."""
    if operand.name not in columns:
        return pd.Series(np.nan, columns.index).astype(dtype)
    column = columns[operand.name]
    column = column if column.dtype == dtype else column.astype(dtype)
    if operand.wants_text and isinstance(column.iloc[0], bytes):  # as some writers store text
        texts = [cell.decode(errors="replace") for cell in column.tolist()]
        return pd.Series(texts, column.index)
    return column


def parse_query(given: str, scope: Mapping[str, object]) -> Query:
    """Find the columns and the variables in a query. ``scope`` has the caller's variables."""
    operands: list[Operand] = []
    expression: list[str] = []
    try:
        words, quoted_names = _words(given)
        for clause in _clauses(words):
            for word, operand in _with_operands(clause, quoted_names, scope):
                if operand is not None:
                    word = f"c{len(operands)}{operand.suffix}"
                    operands.append(operand)
                expression.append(word)
        # Without the "@" of its variables, a query is Python.
        ast.parse(" ".join(word.removeprefix("@") or word for word in expression), mode="eval")
    except (SyntaxError, tokenize.TokenError) as error:
        raise QueryError(f"cannot evaluate where={given!r}: {error.args[0]}") from error
    names = (word[1:].partition(".")[0] for word in words if _is_variable(word))
    variables = {name: scope[name] for name in names}
    return Query(given, " ".join(expression), tuple(operands), variables)


def _with_operands(
    clause: list[str], quoted_names: Mapping[str, str], scope: Mapping[str, object]
) -> Iterator[tuple[str, Operand | None]]:
    """Each word of a clause, with an `Operand` if it names a column."""
    values = [_value_of(word, scope) for word in clause]
    has_text, has_bytes = _holds(values, str), _holds(values, bytes)
    terms = [word for word in clause if word not in (*LOGICAL_OPERATORS, "not", "~", "(", ")")]
    is_condition = len(terms) == 1
    for word, next_word in pairwise([*clause, ""]):
        name, suffix = _split_column(word, next_word, quoted_names)
        as_text = has_text or suffix.startswith(".str.")
        as_bytes = has_bytes or suffix.startswith(TAKING_BYTES)
        yield word, Operand(name, suffix, as_text and not as_bytes, is_condition) if name else None


def _is_variable(word: str) -> bool:
    """Whether the word is one like "@limit". A lone "@" multiplies matrices."""
    return word.startswith("@") and word != "@"


def _words(query: str) -> tuple[list[str], dict[str, str]]:
    """Python's tokens without comments, in which ``a.b.c`` and ``@a.b`` are one word each.

    A name in backticks is replaced by an identifier. The second result gives the name for each.
    """
    lines = io.StringIO(query.strip()).readlines()
    quoted_names: dict[str, str] = {}
    while True:
        # What stands in backticks need not be Python, so tokenizing starts anew after each pair.
        backtick = next((token for token in _tokens(lines) if token.string == "`"), None)
        if backtick is None:
            break
        row, column = backtick.start[0] - 1, backtick.start[1]
        quoted = _BACKTICK_QUOTED.match(lines[row], column)
        if quoted is None:
            raise SyntaxError("a backtick is not closed")
        identifier = f"_quoted_name_{len(quoted_names)}"
        quoted_names[identifier] = quoted[1].replace("``", "`")
        lines[row] = f"{lines[row][:column]} {identifier} {lines[row][quoted.end() :]}".lstrip()
    words: list[str] = []
    previous = ""
    for token in _tokens(lines):
        if token.type != tokenize.COMMENT and token.string.strip():
            continues_name = token.string == "." and previous.isidentifier()
            if continues_name or (previous in (".", "@") and token.type == tokenize.NAME):
                words[-1] += token.string
            else:
                words.append(token.string)
            previous = token.string
    return words, quoted_names


def _tokens(lines: list[str]) -> Iterator[tokenize.TokenInfo]:
    """Python's tokens of the lines, made only as they are asked for."""
    return tokenize.generate_tokens(io.StringIO("".join(lines)).readline)


def _clauses(words: Sequence[str]) -> list[list[str]]:
    """The words, cut before each logical operator."""
    clauses: list[list[str]] = [[]]
    for word in words:
        if word in LOGICAL_OPERATORS:
            clauses.append([])
        clauses[-1].append(word)
    return clauses


def _value_of(word: str, scope: Mapping[str, object]) -> object:
    """The value of a variable or of a string literal. None for any other word."""
    if word.endswith(("'", '"')):
        return ast.literal_eval(word) if word[0] not in "fF" else None
    if not _is_variable(word):
        return None
    variable, *attributes = word[1:].split(".")
    if variable not in scope:
        raise NameError(f"where uses @{variable}, which is not defined")
    value = scope[variable]
    for attribute in attributes:
        inner = getattr(value, attribute, None)
        if callable(inner):
            break
        value = inner
    return value


def _holds(value: object, kind: type[str] | type[bytes]) -> bool:
    """Whether the value is of that kind, or is a collection with such an item."""
    if isinstance(value, (str, bytes)):
        return isinstance(value, kind)
    if isinstance(value, (np.ndarray, pd.Series, pd.Index, pd.DataFrame)):
        array = np.asarray(value)
        return array.dtype.kind in "OSU" and _holds(array.ravel().tolist(), kind)
    items = value.values() if isinstance(value, Mapping) else value
    return isinstance(items, Collection) and any(_holds(item, kind) for item in items)


def _split_column(word: str, next_word: str, quoted_names: Mapping[str, str]) -> tuple[str, str]:
    """The column that a word starts with, and the rest of the word. Empty if it names none."""
    parts = word.split(".")
    if parts[0] in quoted_names:
        return quoted_names[parts[0]], word[len(parts[0]) :]
    is_name = parts[0].isidentifier() and not keyword.iskeyword(parts[0])
    if not is_name or parts[0] in CONSTANTS or next_word == "=":
        return "", ""
    accessors = (number for number, part in enumerate(parts) if number and part in ACCESSORS)
    # The last part of a call is a method or a function.
    length = next(accessors, len(parts) - (next_word == "("))
    name = ".".join(parts[:length])
    return name, word[len(name) :]
