"""A pandas query, and the names that it uses."""

import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Query:
    """In ``text``, the column ``names[i]`` is written as ``c{i}``."""

    given: str
    text: str
    names: tuple[str, ...]
    variables: Mapping[str, object]

    @classmethod
    def parse(cls, given: str, scope: Mapping[str, object]) -> "Query":
        names: dict[str, str] = {}
        variables: dict[str, object] = {}

        def replace(token: re.Match[str]) -> str:
            if name := token["variable"]:
                if name not in scope:
                    raise NameError(f"where uses @{name}, which is not defined")
                variables[name] = scope[name]
            if name := token["quoted"]:
                return names.setdefault(name, f"c{len(names)}")
            if not token["chain"] or token["next"] == "=":
                return token[0]
            parts = token["chain"].split(".")
            count = next((i for i, p in enumerate(parts) if i and p in ACCESSORS), None)
            count = count or len(parts) - (token["next"] == "(")
            if not count or keyword.iskeyword(parts[0]) or parts[0] in CONSTANTS:
                return token[0]
            column = names.setdefault(".".join(parts[:count]), f"c{len(names)}")
            return ".".join([column, *parts[count:]])

        return cls(given, _TOKEN.sub(replace, given), tuple(names), variables)

    def matches(self, columns: pd.DataFrame) -> Indices:
        """The positions of the rows. A column that is not there has only missing values."""
        missing = np.full(len(columns), np.nan, object)
        renamed = {
            f"c{i}": columns[name] if name in columns else pd.Series(missing, columns.index, object)
            for i, name in enumerate(self.names)
        }
        try:
            found = pd.eval(
                self.text, engine="python", resolvers=[renamed], local_dict=dict(self.variables),
                global_dict={}, level=1,
            )  # fmt: skip
            mask = pd.Series(found, columns.index)
            if len(mask) and pd.api.types.infer_dtype(mask.dropna()) not in ("boolean", "empty"):
                raise TypeError(f"it gives {mask.dtype}, and not True or False for each row")
        except Exception as error:  # pandas raises all kinds
            raise BadQuestionError(f"cannot evaluate where={self.given!r}: {error}") from None
        return mask.to_numpy(bool, na_value=False).nonzero()[0]
