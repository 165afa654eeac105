"""Find the user's API key for an embargoed dandiset, in the places where dandi keeps it.

dandi's own login would read a job's input for a key, and echo one that is typed.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from getpass import getpass
from typing import TypeVar

from fastnwb._common.locks import ProcessLock

Result = TypeVar("Result")

# The key that each instance took from a keyring or a prompt, so that neither is asked twice.
_known_keys: dict[str, str] = {}
# The instances for which the user has left the prompt empty. A survey would ask for each file.
_declined: set[str] = set()
# The instance and the number of each dandiset that has asked for a login.
_embargoed: set[tuple[str, str]] = set()
_lock = ProcessLock()
_may_prompt = ContextVar("may_prompt", default=True)


class UnauthorizedError(PermissionError):
    """The API asks for a login, or does not know the key."""


@contextmanager
def without_prompts() -> Iterator[None]:
    """Within the block, a login asks the user nothing, even at a terminal."""
    token = _may_prompt.set(False)
    try:
        yield
    finally:
        _may_prompt.reset(token)


def with_login(
    ask: Callable[[str | None], Result], instance: str, dandiset: str, name: str
) -> Result:
    """Call ``ask`` without an API key, and with the user's if the dandiset needs one."""
    variable = f"{instance.upper().replace('-', '_')}_API_KEY"
    from_environment = os.environ.get(variable, "").strip()
    key = from_environment or _known_keys.get(instance)
    tries = [key, None] if (instance, dandiset) in _embargoed else [None, key]
    for tried in dict.fromkeys(tries):
        with suppress(UnauthorizedError):
            return ask(tried)
        _embargoed.add((instance, dandiset))
    if not from_environment:
        with _lock():
            for key, is_typed in _other_keys(instance):
                with suppress(UnauthorizedError):
                    result = ask(key)
                    _known_keys[instance] = key
                    if is_typed:
                        _save_in_keyring(instance, key)
                    return result
    cause = "no API key was found" if key is None else "the API key was refused"
    raise PermissionError(
        f"cannot read {name}: it is embargoed, and {cause}; set {variable} to a valid API key"
    )


def _other_keys(instance: str) -> Iterator[tuple[str, bool]]:
    """Keys to try in turn, and whether the user has typed each."""
    if instance in _known_keys:  # another thread may have logged in meanwhile
        yield _known_keys[instance], False
    may_prompt = _may_prompt.get() and instance not in _declined and _is_at_terminal()
    if key := _from_keyring(instance, may_prompt):
        yield key, False
    if may_prompt:
        with suppress(EOFError):
            while key := getpass(f"API key for {instance} (or Enter for none): ").strip():
                yield key, True
        _declined.add(instance)


def _is_at_terminal() -> bool:
    return all(file and not file.closed and file.isatty() for file in (sys.stdin, sys.stderr))


def _from_keyring(instance: str, may_prompt: bool) -> str | None:
    import keyring

    try:
        chosen = keyring.get_keyring()
    except Exception:  # the keyring that the user has configured is not available here
        return None
    for backend in getattr(chosen, "backends", [chosen]):
        # A keyring in an encrypted file prompts for this attribute, its password.
        if may_prompt or not hasattr(type(backend), "keyring_key"):
            with suppress(Exception):  # a locked or missing keyring raises any kind
                if key := backend.get_password(f"dandi-api-{instance}", "key"):
                    return key
    return None


def _save_in_keyring(instance: str, key: str) -> None:
    """Keep a key for other processes, as dandi does. Without a keyring it serves only this one."""
    import keyring

    with suppress(Exception):
        keyring.set_password(f"dandi-api-{instance}", "key", key)
