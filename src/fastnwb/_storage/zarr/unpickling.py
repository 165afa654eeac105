"""Read the pickles in a store of Zarr's format 2 without running code of the store's choosing.

hdmf-zarr 0.13 pickles references, and compounds that hold them. A pickle may call whatever it can
name, and NumPy's own classes can be told to take raw bytes for objects. So a pickle gets only
*recipes*, which record their arguments. The arrays are then built by NumPy's public functions.
"""

import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from math import prod
from pkgutil import resolve_name
from typing import Any

import numpy as np


class RefusedPickleError(pickle.UnpicklingError):
    """A pickle names something that is not known to be harmless."""


# The refusals of the innermost block of `restricted_unpickling`, or None outside of any.
_refusals: ContextVar[list[RefusedPickleError] | None] = ContextVar("refusals", default=None)


@contextmanager
def restricted_unpickling(unless_allowed: bool = False) -> Iterator[None]:
    """Within the block, have numcodecs unpickle only arrays, plain containers and references.

    A refusal is raised at the end too, since hdmf-zarr may leave out what it cannot read. With
    ``unless_allowed``, a program that has told numcodecs to unpickle anything gets that.
    """
    is_allowed = getattr(sys.modules.get("numcodecs.pickles"), "ALLOW_UNSAFE_PICKLE_DECODE", False)
    if _refusals.get() is not None or (unless_allowed and is_allowed):
        yield
        return
    _wrap_codec()
    refusals: list[RefusedPickleError] = []
    _refusals.set(refusals)
    try:
        yield
    finally:
        _refusals.set(None)
        if refusals:
            raise refusals[0] from None


@cache
def _wrap_codec() -> None:
    """Wrap the codec for good. It is no `Patch`, since a failed check switches those off."""
    codec = resolve_name("numcodecs:Pickle")
    original = codec.decode

    def decode(self: object, buf: Any, out: Any = None) -> Any:
        refusals = _refusals.get()
        if refusals is None:
            return original(self, buf, out)
        try:
            values = _built(_Unpickler(io.BytesIO(buf)).load(), {})
        except RefusedPickleError as error:
            refusals.append(error)
            raise
        if out is None:
            return values
        np.copyto(out, values)
        return out

    codec.decode = decode


class _Recipe:
    """What a pickle would have called a function or a class with, and the state for the result."""

    arguments: tuple[Any, ...] = ()
    state: Any = None
    make: Callable[..., object]

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Reference(dict[str, object]):
    """The items of a ``ZarrReference``."""

    def __setstate__(self, state: object) -> None:
        """Ignore any attributes. Without this method, a pickle could set those of the class."""


def _dtype(state: Any, code: str, *flags: object) -> object:
    _, order, subarray, names, fields, itemsize, *rest = state
    if subarray is not None:
        return np.dtype(subarray)
    if names is not None:
        formats, offsets = ([fields[name][i] for name in names] for i in (0, 1))
        layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize}
        return np.dtype(layout)
    if code in ("M8", "m8"):
        unit, count, *_ = rest[-1][1]
        code = f"{code}[{count}{unit.decode()}]"
    return np.dtype("O" if code.startswith("O") else code).newbyteorder(order)


def _array(state: Any, *arguments: object) -> object:
    _, shape, dtype, is_fortran, content = state
    if not dtype.hasobject:
        values = _from_buffer(None, content, dtype, shape, "F" if is_fortran else "C")
        return values if dtype.names else values.astype(dtype.newbyteorder("="))  # as NumPy does
    if len(content) != prod(shape):
        raise ValueError("the pickle of an array has the wrong number of elements")
    return np.fromiter(content, dtype, len(content)).reshape(shape)


def _from_buffer(state: None, content: bytes, dtype: Any, shape: Any, order: Any) -> Any:
    return np.frombuffer(content, dtype).reshape(shape, order=order).copy(order)


def _scalar(state: None, dtype: Any, content: Any) -> object:
    return np.array(content, dtype)[()] if dtype.hasobject else np.frombuffer(content, dtype)[0]


def _recipe(make: Callable[..., object]) -> type[_Recipe]:
    return type("Recipe", (_Recipe,), {"make": staticmethod(make)})


# What stands for each name. NumPy's modules have moved, so only the package is compared.
_ALLOWED: dict[tuple[str, str], object] = {
    ("numpy", "dtype"): _recipe(_dtype),
    ("numpy", "_reconstruct"): _recipe(_array),
    ("numpy", "_frombuffer"): _recipe(_from_buffer),
    ("numpy", "scalar"): _recipe(_scalar),
    ("numpy", "ndarray"): None,  # only ever an argument of `_reconstruct`
    ("hdmf_zarr", "ZarrReference"): _Reference,
    ("builtins", "complex"): complex,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return _ALLOWED[module.partition(".")[0], name]
        except KeyError:
            raise RefusedPickleError(
                f"the store has a pickle of {module}.{name}, and unpickling that could run any "
                "code. If you trust the store, read it with hdmf-zarr alone, without fastnwb"
            ) from None


def _built(value: Any, done: dict[int, object]) -> Any:
    """Replace each recipe by what it describes. ``done`` has the results so far, by ``id``."""
    kind = type(value)
    if kind not in (list, tuple, dict, _Reference) and not isinstance(value, _Recipe):
        return value
    if id(value) not in done:
        result: object
        if isinstance(value, _Recipe):
            result = value.make(_built(value.state, done), *_built(value.arguments, done))
        elif kind in (list, tuple):
            result = kind(_built(item, done) for item in value)
        else:
            result = items = {key: _built(item, done) for key, item in value.items()}
            if kind is _Reference:
                # As unpickling does, this passes over the checks of its ``__init__``.
                result = reference = dict.__new__(resolve_name("hdmf_zarr.utils:ZarrReference"))
                dict.update(reference, items)
        done[id(value)] = result
    return done[id(value)]
