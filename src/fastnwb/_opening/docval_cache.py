"""A cache of docval's checks of arguments, which are then made once for each type, not each call.

Nothing is judged here. A call skips hdmf's checks only if hdmf has already accepted all that the
call consists of: the type of each argument, its shape where one is prescribed, and the default of
each argument that is left out. After hdmf has accepted ``f(name="a", data=np.ones((3, 2)))``:

    f(name="b", data=np.zeros((3, 2)))    is not checked again
    f(name="b", data=np.zeros((3, 5)))    goes to hdmf, if the docval of data has a shape
    f(name="b")                           goes to hdmf, which has not yet accepted that default
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import h5py
import hdmf.utils
import numpy as np
from hdmf.term_set import TermSetWrapper

from fastnwb._common.locks import ProcessLock
from fastnwb._common.settings import settings
from fastnwb._opening import hdmf_private
from fastnwb._opening.hdmf_private import Argument, ParseArguments
from fastnwb._patching.technique import Calls, Technique

# pynwb has some hundreds. Each opening of a file with an extension adds those of its classes.
MAX_SIGNATURES = 1000
# The most keys in the ``accepted`` of one signature. Each length of series adds one.
MAX_ACCEPTED = 1000

# docval copies each default that it hands out, which makes no difference for these.
IMMUTABLE_TYPES = frozenset([type(None), bool, int, float, str, bytes])
# Any other key of an argument asks for a check that may depend on the value, so it is not cached.
KNOWN_KEYS = frozenset(["name", "doc", "help", "type", "shape", "enum", "default", "allow_none"])


class Signature:
    """The docval of one function, and what hdmf has accepted for its arguments."""

    def __init__(self, validator: Sequence[Argument]) -> None:
        self.validator = validator
        self._snapshot = [dict(argument) for argument in validator]
        self.defaults = {argument["name"]: argument.get("default") for argument in validator}
        self.names = tuple(self.defaults)
        # The arguments whose defaults are copied for each call.
        self.copied = [n for n in self.names if type(self.defaults[n]) not in IMMUTABLE_TYPES]
        # (name, type) for each accepted argument, or (name, type, shape) if its shape is checked.
        self.accepted: set[tuple[object, ...]] = set()
        # The accepted types of a function's only argument, once that has been taken by position.
        self.accepted_alone: set[type] = set()
        # Whether a call with positional arguments has been accepted. docval may discourage those.
        self.takes_positions = False
        # The arguments that no accepted call has left out.
        self.required = set(self.names)

    def learn(self, given: dict[str, object], parsed: dict[str, object], by_position: bool) -> None:
        """Remember a call that hdmf has accepted. ``parsed`` is what it made of the arguments."""
        self.required &= given.keys()
        self.takes_positions |= by_position
        for argument in self.validator:
            name = argument["name"]
            value = given.get(name)
            # Proxies fake ``__class__`` or wrap a value, so their verdict cannot be cached by type.
            is_proxy = value.__class__ is not type(value) or isinstance(value, TermSetWrapper)
            if name not in given or is_proxy or parsed[name] is not value:
                continue
            if not argument.keys() <= KNOWN_KEYS:
                continue
            if value is None or not ("shape" in argument or "enum" in argument):
                self.accepted.add((name, type(value)))
                if by_position and len(self.names) == 1:
                    self.accepted_alone.add(type(value))
            elif "enum" not in argument and len(self.accepted) < MAX_ACCEPTED:
                key = _array_key(name, value)
                if key is not None:
                    self.accepted.add(key)

    def is_current(self) -> bool:
        """Whether the docval is unchanged. Programs do edit one, to loosen or tighten a check."""
        try:
            return self.validator == self._snapshot
        except ValueError:  # one array has replaced another
            return False


def _array_key(name: str, value: object) -> tuple[str, type, tuple[int, ...]] | None:
    """The key in ``accepted`` for an array, which hdmf judges by its type and shape alone."""
    shape = value.shape if isinstance(value, (np.ndarray, h5py.Dataset)) else None
    return (name, type(value), shape) if shape else None


# By the id of the validator, which each signature keeps alive.
_signatures: dict[int, Signature] = {}
_original_parser: ParseArguments


def _parse(
    validator: Sequence[Argument],
    args: Sequence[object],
    kwargs: dict[str, object],
    enforce_type: bool = True,
    enforce_shape: bool = True,
    allow_extra: bool = False,
    allow_positional: object = True,
) -> Mapping[str, Any]:
    """The patch of docval's parser. It runs very often, so it calls as little as it can."""
    signature = _signatures.get(id(validator))
    if signature is None:
        signature = _signatures[id(validator)] = Signature(validator)
    # Most calls have one argument.
    if not kwargs and len(args) == 1 and type(args[0]) in signature.accepted_alone:
        return {"args": {signature.names[0]: args[0]}}
    given = kwargs
    is_cacheable = True
    if args:
        given = dict(zip(signature.names, args), **kwargs)  # noqa: B905 (the next line checks)
        is_cacheable = signature.takes_positions and len(given) == len(args) + len(kwargs)
    if is_cacheable and given.keys() >= signature.required:
        accepted = signature.accepted
        for name, value in given.items():
            if (name, type(value)) not in accepted and _array_key(name, value) not in accepted:
                break
        else:
            values = {**signature.defaults, **given}
            for name in signature.copied:
                if name not in given:
                    values[name] = deepcopy(values[name])
            return {"args": values}
    verdict = _original_parser(
        validator, args, kwargs, enforce_type, enforce_shape, allow_extra, allow_positional
    )
    if not any(problems for key, problems in verdict.items() if key != "args"):
        signature.learn(given, verdict["args"], by_position=bool(args))
    return verdict


_lock = ProcessLock()
# How often `cached_docval_checks` is in force, in all threads.
_users = 0


@contextmanager
def cached_docval_checks() -> Iterator[None]:
    """Use the cache during a ``with`` block. Other threads use it too, and see no difference."""
    global _original_parser, _users
    if not (settings.fast_open and DOCVAL_CACHE.is_on()):
        yield
        return
    with _lock():
        # Prune at the start of each, since the uses by several threads can overlap without end.
        for key, signature in _signatures.copy().items():
            if len(_signatures) > MAX_SIGNATURES or not signature.is_current():
                del _signatures[key]
        if not _users:
            _original_parser = hdmf_private.argument_parser()
            hdmf_private.set_argument_parser(_parse)
        _users += 1
    try:
        yield
    finally:
        with _lock():
            _users -= 1
            if not _users:
                hdmf_private.set_argument_parser(_original_parser)


@contextmanager
def _probe() -> Iterator[Calls]:
    """Teach the cache a call, and then make others of the same types that hdmf might refuse."""
    global _original_parser
    stock = _original_parser = hdmf_private.argument_parser()
    thread = threading.get_ident()

    def parse(*args: Any, **kwargs: Any) -> object:
        # Other threads must not meet a cache that may not fit.
        is_cached = threading.get_ident() == thread and DOCVAL_CACHE.is_on()
        return (_parse if is_cached else stock)(*args, **kwargs)

    function = hdmf.utils.docval(
        {"name": "text", "type": str, "doc": ""},
        {"name": "number", "type": (int, float), "default": 1, "doc": ""},
        {"name": "data", "type": "array_data", "shape": (None, 2), "default": None, "doc": ""},
        {"name": "items", "type": list, "default": [], "doc": ""},
        is_method=False,
    )(lambda **kwargs: kwargs)
    calls: list[Callable[[], object]] = [
        lambda: function("a", 1, data=np.ones((1, 2)))["items"].append(1),
        lambda: function("", -1, data=np.full((1, 2), np.nan, "f4")),
        lambda: function(text=" Ä/ ", number=0, data=np.ones((1, 2), object)),
        lambda: function("a", data=np.ones((1, 3))),
        lambda: function("a", text="a"),
        lambda: function("a", other=1),
        lambda: function(number=1),
    ]
    hdmf_private.set_argument_parser(parse)  # type: ignore[arg-type]
    try:
        yield {"calls under docval": lambda: list(map(_result_or_error, calls))}
    finally:
        hdmf_private.set_argument_parser(stock)


def _result_or_error(call: Callable[[], object]) -> object:
    try:
        return call()
    except (TypeError, ValueError) as error:
        return repr(error)


DOCVAL_CACHE = Technique("docval cache", "Opening files is slower now", _probe)
