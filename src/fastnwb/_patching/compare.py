"""Compare two results. They are the same if their types, dtypes, shapes and values are."""

from collections.abc import Collection, Iterable
from typing import Any

import h5py
import numpy as np
import pandas as pd
from hdmf.container import AbstractContainer

from fastnwb._engine.selection.axes import Array


def difference(got: Any, want: Any, where: str = "result") -> str | None:
    """Describe the first difference between two results, or return None if they are the same.

    The two may come from separate opens of a file. ``where`` names them in the description:

        difference([1, 2], [1, 3]) -> "result[1]: 2 != 3"
    """
    # Not isinstance, which for each new type goes through all the subclasses of an abstract class.
    if AbstractContainer in type(want).__mro__:
        # The classes of an extension are made anew at each open.
        got, want = _container_label(got), _container_label(want)
    if type(got) is not type(want):
        return f"{where}: type {type(got).__name__} != {type(want).__name__}"
    if type(want) is str and got == want:
        return None
    if isinstance(want, pd.DataFrame):
        return _frames(got, want, where)
    if isinstance(want, pd.Series):
        return _frames(got.to_frame(), want.to_frame(), where)
    if isinstance(want, (np.ndarray, np.generic)):
        return _arrays(np.asanyarray(got), np.asanyarray(want), where)
    if type(want) is dict:
        found = _sequences(list(got), list(want), f"the keys of {where}")
        return found or _first(difference(got[key], want[key], f"{where}.{key}") for key in want)
    if isinstance(want, (list, tuple)):
        return _sequences(got, want, where)
    if isinstance(want, h5py.Reference):  # all that it shows is whether it is null
        got, want = bool(got), bool(want)
    both_nan = got != got and want != want
    return None if both_nan or got == want else f"{where}: {got!r} != {want!r}"


def _container_label(container: object) -> str:
    parent = getattr(getattr(container, "parent", None), "name", None)
    return f"{type(container).__name__} {parent}/{getattr(container, 'name', None)}"


def _first(found: Iterable[str | None]) -> str | None:
    return next(filter(None, found), None)


def _sequences(got: Collection[object], want: Collection[object], where: str) -> str | None:
    if len(got) != len(want):
        return f"{where}: length {len(got)} != {len(want)}"
    pairs = enumerate(zip(got, want, strict=True))
    return _first(difference(g, w, f"{where}[{i}]") for i, (g, w) in pairs)


def _arrays(got: Array, want: Array, where: str) -> str | None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{where}: {got.dtype}{got.shape} != {want.dtype}{want.shape}"
    if want.dtype.names:
        return _first(difference(got[n], want[n], f"{where}.{n}") for n in want.dtype.names)
    if want.dtype.hasobject:
        return _sequences(got.ravel(), want.ravel(), where)
    return None if got.tobytes() == want.tobytes() else f"{where}: values differ"


def _frames(got: pd.DataFrame, want: pd.DataFrame, where: str) -> str | None:
    def header(frame: pd.DataFrame) -> tuple[object, ...]:
        labels = list(frame.columns), frame.index.names, vars(frame).get("name")
        return *labels, list(frame.dtypes), frame.index.dtype

    if header(got) != header(want) or not got.index.equals(want.index):
        return f"{where}: index, columns, dtypes or name differ"
    columns = zip(got.items(), want.items(), strict=True)
    return _first(
        _arrays(g.to_numpy(), w.to_numpy(), f"{where}.{name}") for (_, g), (name, w) in columns
    )
