"""The parameters of a function of hdmf or pynwb, whether docval or Python describes them."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import hdmf.utils

BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def docval_of(function: object) -> tuple[dict[str, Any], ...]:
    """The arguments in a function's docval. There are none if it, or hdmf, does without docval."""
    get_docval = getattr(hdmf.utils, "get_docval", None)
    return () if get_docval is None else tuple(get_docval(function))


def parameters_of(function: Callable[..., object]) -> list[Parameter]:
    """The parameters of a function, or those of a method without ``self``."""
    described = [
        Parameter(a["name"], BY_POSITION[1], default=a.get("default", Parameter.empty))
        for a in docval_of(function)
    ]
    return described or [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]


def takes(function: Callable[..., object], name: str) -> bool:
    """Whether a function has a parameter of this name."""
    return any(parameter.name == name for parameter in parameters_of(function))


def arguments_by_name(
    method: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments of a call to a method, with the positional ones named.

    If there are too many, or one is given twice, the result has fewer than were given.
    """
    parameters = parameters_of(method) if args else []
    names = (parameter.name for parameter in parameters if parameter.kind in BY_POSITION)
    return dict(zip(names, args, strict=False)) | kwargs
