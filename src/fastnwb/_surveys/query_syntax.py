"""Parse the ``where`` of `read_table` into its conditions and the columns that they mention."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastnwb._common.errors import QueryError

# What follows one of these belongs to pandas, and is no part of a column's name.
ACCESSORS = ("str", "dt", "cat", "values")
CONSTANTS = ("inf", "Inf")
# As in pandas, these bind less tightly than a comparison.
LOGICAL_OPERATORS = {"&": "and", "|": "or"}
# The schema gives a unit several electrodes, but some writers store one, without an index.
THROUGH_ELECTRODES = "electrodes."

# Methods are named as `_method_of` names them. These take a cell with several values as a whole.
ON_CELLS = re.compile(r"str\[:?\]|str\.(len|get|join)|map|apply|isna|notna|isnull|notnull|dt\.\w+")
# The result of these for one value does not depend on the other values of the column.
ON_VALUES = re.compile(
    r"str\[:\]|str\.(?!cat$|get$)\w+|dt\.\w+|map|apply|isna|notna|isnull|notnull"
    r"|isin|between|fillna|abs|round|eq|ne|lt|le|gt|ge"
)

_BACKTICK_QUOTED = re.compile(r"`((?:[^`]|``)+)`")
_VARIABLE = "_variable_"


class Operand(NamedTuple):
    """One mention of a column in a query."""

    name: str
    # What is done to each cell first, as an expression such as "cells.str[0]". May be empty.
    on_cells: str
    # Whether the rest of the query is known to treat each of its values by itself.
    is_row_wise: bool
    # Whether the cells go straight to a function of the user's, which gets bytes as bytes.
    goes_to_function: bool


class Method(NamedTuple):
    """A method, subscript or attribute of pandas, and what it is applied to."""

    name: str
    # The node whose ``value`` is the Series.
    holder: ast.Attribute
    arguments: list[ast.expr]


def parse(
    query: str, scope: Mapping[str, object]
) -> tuple[ast.expr, dict[str, Operand], dict[str, object]]:
    """The tree of a query, and the operands and the variables that its names stand for.

    ``peak.time.abs() > @limit`` becomes ``c0.abs() > _variable_0``. ``scope`` has the caller's
    variables.
    """
    try:
        source, quoted_names = _as_python(query)
        names = _NameFinder(quoted_names, scope)
        tree = names.visit(_parsed(source))
    except (SyntaxError, tokenize.TokenError) as error:
        raise QueryError(f"cannot evaluate where={query!r}: {error.args[0]}") from error
    finder = _OperandFinder(tree, names.columns, names.variables)
    return finder.visit(tree), finder.operands, names.variables


class _NameFinder(ast.NodeTransformer):
    """Puts a plain name in place of each column and each variable, and text in place of bytes."""

    def __init__(self, quoted_names: Mapping[str, str], scope: Mapping[str, object]) -> None:
        self._quoted_names, self._scope = quoted_names, scope
        self.columns: dict[str, str] = {}
        self.variables: dict[str, object] = {}

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        first, *rest = parts = ast.unparse(node).split(".")
        if not all(map(str.isidentifier, parts)) or first in CONSTANTS:
            return self.generic_visit(node)
        if first.startswith(_VARIABLE):
            return self._variable(first.removeprefix(_VARIABLE), rest)
        if set(rest) & set(ACCESSORS) or (rest and first in self._quoted_names):
            return self.generic_visit(node)
        placeholder = f"_column_{len(self.columns)}"
        self.columns[placeholder] = self._quoted_names.get(first, ".".join(parts))
        return ast.Name(placeholder)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self.visit_Name(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(decoded(node.value))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        # The last name of a call is a method or a function, and no part of a column's name.
        if isinstance(node.func, ast.Attribute):
            node.func.value = self.visit(node.func.value)
        elif ast.unparse(node.func).startswith(_VARIABLE):
            node.func = self.visit(node.func)
        method = _method_of(node)
        if method and method.name == "str.encode":
            raise SyntaxError("bytes are compared as text, so leave out .str.encode()")
        if method and method.name == "str.decode":  # the column is text by then
            encoded = f"({ast.unparse(method.holder.value)}).str.encode('utf-8', 'surrogateescape')"
            method.holder.value = _parsed(encoded)
        return node

    def _variable(self, name: str, attributes: list[str]) -> ast.Name:
        """The name under which the value of ``@name.attributes`` is kept."""
        if name not in self._scope:
            raise NameError(f"where uses @{name}, which is not defined")
        key = f"{_VARIABLE}{len(self.variables)}"
        try:
            self.variables[key] = decoded(reduce(getattr, attributes, self._scope[name]))
        except AttributeError as error:
            raise SyntaxError(str(error)) from error
        return ast.Name(key)


class _OperandFinder(ast.NodeTransformer):
    """Puts an operand in place of each column and of what is done to its cells."""

    def __init__(
        self, tree: ast.expr, columns: Mapping[str, str], variables: Mapping[str, object]
    ) -> None:
        self._columns, self._variables = columns, variables
        self.operands: dict[str, Operand] = {}
        # The nodes so far whose values the rest of the query takes one at a time.
        self._row_wise: set[ast.AST] = {tree}

    def visit(self, node: Any) -> Any:
        is_row_wise = node in self._row_wise
        node = self._spelled_out(node)
        method = _method_of(node)
        column = self._column_under(node)
        if column and not (method and method.name == "str[:]"):  # at the end, a slice cuts text
            return self._operand(node, column, is_row_wise)
        match node:
            case ast.Call(ast.Name(function), [ast.Name(column) as argument]):
                if function in self._variables and column in self._columns:
                    node.args = [self._operand(argument, column, False, goes_to_function=True)]
        taken = _taken_by_value(node)
        if any(map(_gives_lists, taken)) and not (method and ON_CELLS.fullmatch(method.name)):
            raise QueryError(
                "in where, a text that is split has several values; take one with .str[0], "
                "or ask for any of them with `value in`"
            )
        if is_row_wise:
            self._row_wise.update(taken)
        return self.generic_visit(node)

    def _spelled_out(self, node: ast.AST) -> ast.AST:
        """The node, without a use of ``in`` that pandas would take for something else."""
        match node:
            case ast.Compare(left, [ast.In() | ast.NotIn() as kind], [right]):
                negation, sought = "not" if isinstance(kind, ast.NotIn) else "", ast.unparse(left)
                has_names = any(isinstance(inner, ast.Name) for inner in ast.walk(right))
                if isinstance(right, (ast.List, ast.Tuple)) and has_names:  # only pandas 3 can
                    tests = (f"({sought}) == ({ast.unparse(item)})" for item in right.elts)
                    return _parsed(f"{negation} ({' or '.join(tests)})")
                if (method := _method_of(right)) and method.name == "str.join":
                    raise QueryError("in where, `in` does not search text; use .str.contains()")
                if self._has_column(right) and not self._has_column(left):  # it searches the index
                    return _parsed(f"{negation} contains({ast.unparse(right)}, {sought})")
        return node

    def _column_under(self, node: ast.AST) -> str | None:
        """The placeholder of a column, if the node is that with only `ON_CELLS` applied."""
        match node:
            case ast.Name(name):
                return name if name in self._columns else None
            case ast.Call(ast.Name("contains"), [cells, _]):
                return self._column_under(cells)
        method = _method_of(node)
        if not method or not ON_CELLS.fullmatch(method.name):
            return None
        given = [self._variables.get(ast.unparse(argument)) for argument in method.arguments]
        is_lookup = any(isinstance(value, (Mapping, pd.Series)) for value in given)
        column = self._column_under(method.holder.value)
        if column is None or is_lookup or any(map(self._has_column, method.arguments)):
            return None
        # What is asked is whether the electrode has a value, with or without an index.
        asks_for_missing = method.name.startswith(("is", "not"))
        is_of_electrodes = self._columns[column].startswith(THROUGH_ELECTRODES)
        return None if asks_for_missing and is_of_electrodes else column

    def _has_column(self, node: ast.expr) -> bool:
        return any(getattr(inner, "id", None) in self._columns for inner in ast.walk(node))

    def _operand(
        self, node: ast.expr, column: str, is_row_wise: bool, goes_to_function: bool = False
    ) -> ast.Name:
        """The name of a new operand, which stands for the node."""
        on_cells = "" if isinstance(node, ast.Name) else ast.unparse(node).replace(column, "cells")
        goes_to_function |= "cells.map(" in on_cells or "cells.apply(" in on_cells
        key = f"c{len(self.operands)}"
        self.operands[key] = Operand(self._columns[column], on_cells, is_row_wise, goes_to_function)
        return ast.Name(key)


def _taken_by_value(node: ast.AST) -> list[ast.AST]:
    """The nodes below this one of which it is known to take each value by itself."""
    if method := _method_of(node):
        picks_a_word = method.name == "str[]" and _gives_lists(method.holder.value)
        return [method.holder.value] if ON_VALUES.fullmatch(method.name) or picks_a_word else []
    match node:
        case ast.Compare(left, kinds) if any(isinstance(k, (ast.In, ast.NotIn)) for k in kinds):
            return [left]
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp() | ast.BinOp():
            return list(ast.iter_child_nodes(node))
        case ast.Call(ast.Name("contains")):
            return []
        case ast.Call(ast.Name(function), arguments) if not function.startswith(_VARIABLE):
            return list(arguments)  # pandas' own functions, such as sqrt
    return []


def _gives_lists(node: ast.AST) -> bool:
    """Whether the node makes a list of each text."""
    method = _method_of(node)
    return method is not None and method.name in ("str.split", "str.rsplit", "str.findall")


def _method_of(node: ast.AST) -> Method | None:
    """What the node applies to a Series: "abs", "str.len", "dt.year", "str[]" or "str[:]"."""
    match node:
        case ast.Subscript(ast.Attribute(attr="str") as holder, key):
            return Method("str[:]" if isinstance(key, ast.Slice) else "str[]", holder, [key])
        case ast.Attribute(ast.Attribute(attr="dt") as holder, name):
            return Method(f"dt.{name}", holder, [])
        case ast.Call(ast.Attribute(receiver, name) as holder, arguments, keywords):
            if isinstance(receiver, ast.Attribute) and receiver.attr in ACCESSORS:
                name, holder = f"{receiver.attr}.{name}", receiver
            return Method(name, holder, [*arguments, *(keyword.value for keyword in keywords)])
    return None


def _parsed(source: str) -> ast.expr:
    return ast.parse(source.strip(), mode="eval").body


def decoded(value: Any) -> Any:
    """The value with text in place of bytes, which is how some writers store text."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if type(value) is dict:
        return {decoded(key): decoded(item) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(decoded, value))
    if isinstance(value, np.ndarray) and value.dtype.kind in "OS":
        return np.fromiter(map(decoded, value.flat), object, value.size).reshape(value.shape)
    if isinstance(value, pd.Index) and value.inferred_type == "bytes":
        return value.map(decoded)
    if isinstance(value, pd.Series):
        if value.dtype in (object, bytes) and pd.api.types.infer_dtype(value) != "string":
            value = pd.Series(decoded(value.to_numpy()), value.index, object)
        # A Series may be a lookup by its index.
        return value.set_axis(decoded(value.index)) if value.index.dtype == object else value
    if isinstance(value, pd.DataFrame):
        return value.apply(decoded)
    return value


def _as_python(query: str) -> tuple[str, dict[str, str]]:
    """The query as Python, and the name in backticks that each new identifier stands for."""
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
    words = (token.string.strip() for token in _tokens(lines) if token.type != tokenize.COMMENT)
    spaced = (_VARIABLE if w == "@" else f"{LOGICAL_OPERATORS.get(w, w)} " for w in words if w)
    return "".join(spaced), quoted_names


def _tokens(lines: list[str]) -> Iterator[tokenize.TokenInfo]:
    """Python's tokens of the lines, made only as they are asked for."""
    return tokenize.generate_tokens(io.StringIO("".join(lines)).readline)
