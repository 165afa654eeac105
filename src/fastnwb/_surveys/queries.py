"""A pandas query, and the names that it uses."""

import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastnwb._selection.axes import Indices
from fastnwb._surveys.files import BadQuestionError

_TOKEN = re.compile(
    r"""(?P<text>[rRbBuU]?(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"))
    | `(?P<quoted>[^`]+)`
    | @(?P<variable>\w+)
    | (?<![\w.])(?P<chain>[^\W\d]\w*(?:\.[^\W\d]\w*)*)(?=\s*(?P<next>\(|=(?!=))|)""",
    re.VERBOSE,
)
# What follows one of these belongs to pandas, and is no part of a column's name.
ACCESSORS = ("str", "dt", "cat", "values")
CONSTANTS = ("inf", "Inf")


class Use(NamedTuple):
    """A name in a query, with the text before and after it."""

    name: str
    before: str
    after: str

    def missing_dtype(self) -> str:
        """One whose missing values pandas takes in this place."""
        if accessor := re.match(r"\.(str|dt)\b", self.after):
            return {"str": "string", "dt": "datetime64[ns]"}[accessor[1]]
        starts_operand = re.search(r"(^|[~&|]|\b(and|or|not))[\s(]*$", self.before)
        if starts_operand and re.match(r"[\s)]*($|[&|]|(and|or)\b)", self.after):
            return "boolean"
        compared = re.search(r"[<>=]\s*$", self.before) or re.match(r"\s*[<>=!]", self.after)
        return "object" if compared else "float64"

    def takes_lists(self) -> bool:
        return re.match(r"\.(str|map|apply|isna|notna|isnull|notnull)\b", self.after) is not None


@dataclass(frozen=True)
class Query:
    """In ``text``, ``uses[i]`` is written as ``c{i}``."""

    given: str
    text: str
    uses: tuple[Use, ...]
    variables: Mapping[str, object]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(use.name for use in self.uses))

    @classmethod
    def parse(cls, given: str, scope: Mapping[str, object]) -> "Query":
        uses: list[Use] = []
        variables: dict[str, object] = {}

        def replace(token: re.Match[str]) -> str:
            if name := token["variable"]:
                if name not in scope:
                    raise NameError(f"where uses @{name}, which is not defined")
                variables[name] = scope[name]
            name, rest = (token["quoted"], "") if token["quoted"] else _column_in(token)
            if not name:
                return token[0]
            uses.append(Use(name, given[: token.start()], rest + given[token.end() :]))
            return f"c{len(uses) - 1}{rest}"

        return cls(given, _TOKEN.sub(replace, given), tuple(uses), variables)

    def matches(self, columns: pd.DataFrame, file: str) -> Indices:
        """The positions of the rows. A column that is not there has only missing values."""
        operands = {f"c{i}": _operand(use, columns) for i, use in enumerate(self.uses)}
        try:
            found = pd.eval(
                self.text, engine="python", resolvers=[operands], local_dict=dict(self.variables),
                global_dict={}, level=1,
            )  # fmt: skip
            mask = pd.Series(found, columns.index)
            if len(mask) and pd.api.types.infer_dtype(mask.dropna()) not in ("boolean", "empty"):
                raise TypeError(f"it gives {mask.dtype}, and not True or False for each row")
        except Exception as error:  # pandas raises all kinds
            message = f"cannot evaluate where={self.given!r} in {file}: {error}"
            raise BadQuestionError(message) from None
        return mask.to_numpy(bool, na_value=False).nonzero()[0]


def _column_in(token: re.Match[str]) -> tuple[str, str]:
    """The name, if a chain of words starts with one, and what is left of the chain."""
    if not (chain := token["chain"]) or token["next"] == "=":
        return "", ""
    parts = chain.split(".")
    if keyword.iskeyword(parts[0]) or parts[0] in CONSTANTS:
        return "", ""
    count = next((i for i, part in enumerate(parts) if i and part in ACCESSORS), None)
    name = ".".join(parts[: count or len(parts) - (token["next"] == "(")])
    return name, chain[len(name) :]


def _operand(use: Use, columns: pd.DataFrame) -> "pd.Series[Any]":
    if use.name not in columns or not len(columns):
        return pd.Series(np.nan, columns.index).astype(
            pd.api.types.pandas_dtype(use.missing_dtype())
        )
    column = columns[use.name]
    first = column.iloc[0]
    # pandas would compare each list as a whole, and find nothing.
    if isinstance(first, (list, tuple, np.ndarray, pd.DataFrame)) and not use.takes_lists():
        raise BadQuestionError(
            f"'{use.name}' has several values for each row; in where, pick one, "
            f"as in {use.name}.str[0], or test them with {use.name}.map(@function)"
        )
    # Some writers store text as bytes.
    return column.map(bytes.decode) if isinstance(first, bytes) else column
