"""hdmf's checks of arguments, made once for each type in place of once for each call.

Nothing is judged here. A call goes to hdmf unless it has let through all that the call consists
of: each type of each argument, each shape where one is prescribed, and each default.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import h5py
import numpy as np
from hdmf.term_set import TermSetWrapper
from hdmf.utils import AllowPositional

from fastnwb._locks import ProcessLock
from fastnwb._opening.hdmf_private import (
    Argument,
    ParseArguments,
    argument_parser,
    may_share,
    set_argument_parser,
)

# pynwb has some hundreds. Each opening of a file with an extension adds those of its classes.
MAX_SIGNATURES = 1000
# For one signature. Each length of series adds an entry.
MAX_ACCEPTED = 1000

UNCHANGING = frozenset([type(None), bool, int, float, str, bytes])
DISCOURAGED = (AllowPositional.WARNING, AllowPositional.ERROR)


class Signature:
    """The arguments of one function, and what hdmf has accepted for them."""

    def __init__(self, validator: Sequence[Argument]) -> None:
        self.validator = validator
        self.as_compiled = [*map(dict, validator)]
        self.defaults = {argument["name"]: argument.get("default") for argument in validator}
        self.names = tuple(self.defaults)
        self.copied = [n for n, value in self.defaults.items() if type(value) not in UNCHANGING]
        # Pairs of a name and a type, or for an array whose shape is checked, triples with that.
        self.accepted: set[tuple[object, ...]] = set()
        # The same for a function's only argument, once that has been taken by position.
        self.accepted_alone: set[type] = set()
        # Those that no accepted call has left out.
        self.required = set(self.names)

    def learn(self, given: dict[str, object], parsed: dict[str, object], by_position: bool) -> None:
        self.required &= given.keys()
        for argument in self.validator:
            name = argument["name"]
            value = given.get(name)
            poses = value.__class__ is not type(value) or isinstance(value, TermSetWrapper)
            if name not in given or poses or parsed[name] is not value:
                continue
            if value is None or not ("shape" in argument or "enum" in argument):
                self.accepted.add((name, type(value)))
                if by_position and len(self.names) == 1:
                    self.accepted_alone.add(type(value))
            elif "enum" not in argument and len(self.accepted) < MAX_ACCEPTED:
                self.accepted.update(filter(None, [_with_shape(name, value)]))

    def is_current(self) -> bool:
        """Programs do edit a docval in place, to loosen or tighten a check."""
        try:
            return self.validator == self.as_compiled
        except ValueError:  # one array has taken the place of another
            return False


def _with_shape(name: str, value: object) -> tuple[object, ...] | None:
    """hdmf judges such an array by its type and its shape alone."""
    shape = value.shape if isinstance(value, (np.ndarray, h5py.Dataset)) else None
    return (name, type(value), shape) if shape else None


# By the identity of the validator, which each keeps alive.
_signatures: dict[int, Signature] = {}
_stock: ParseArguments


def _parse(
    validator: Sequence[Argument],
    args: Sequence[object],
    kwargs: dict[str, object],
    enforce_type: bool = True,
    enforce_shape: bool = True,
    allow_extra: bool = False,
    allow_positional: object = AllowPositional.ALLOWED,
) -> Mapping[str, Any]:
    signature = _signatures.get(id(validator))
    if signature is None:
        signature = _signatures[id(validator)] = Signature(validator)
    # Most calls have one argument.
    if not kwargs and len(args) == 1 and type(args[0]) in signature.accepted_alone:
        return {"args": {signature.names[0]: args[0]}}
    given, plain = kwargs, True
    if args:
        given = dict(zip(signature.names, args), **kwargs)  # noqa: B905 (the next line checks)
        plain = len(given) == len(args) + len(kwargs)
        plain = plain and (allow_positional is True or allow_positional not in DISCOURAGED)
    if plain and given.keys() >= signature.required:
        accepted = signature.accepted
        for name, value in given.items():
            if (name, type(value)) not in accepted and _with_shape(name, value) not in accepted:
                break
        else:
            values = {**signature.defaults, **given}
            for name in signature.copied:
                if name not in given:
                    values[name] = deepcopy(values[name])
            return {"args": values}
    verdict = _stock(
        validator,
        args,
        kwargs,
        enforce_type=enforce_type,
        enforce_shape=enforce_shape,
        allow_extra=allow_extra,
        allow_positional=allow_positional,
    )
    if plain and not any(found for key, found in verdict.items() if key != "args"):
        signature.learn(given, verdict["args"], by_position=bool(args))
    return verdict


_lock = ProcessLock()
_users = 0


@contextmanager
def cached_docval_checks() -> Iterator[None]:
    """For the length of the block. Other threads get them too, and see no difference."""
    global _stock, _users
    if not may_share("arguments"):
        yield
        return
    with _lock():
        # At each entry, since the blocks of several threads can overlap without end.
        for key, signature in _signatures.copy().items():
            if len(_signatures) > MAX_SIGNATURES or not signature.is_current():
                del _signatures[key]
        if not _users:
            _stock = argument_parser()
            set_argument_parser(_parse)
        _users += 1
    try:
        yield
    finally:
        with _lock():
            _users -= 1
            if not _users:
                set_argument_parser(_stock)
