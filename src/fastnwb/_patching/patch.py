"""The mechanism that installs patches on the classes of hdmf and pynwb, and removes them.

A method is named as "module:Class.method". It is not imported, so that a release without it is no
reason to fail, and so that hdmf-zarr is not imported before it is wanted.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any, Concatenate, TypeAlias

from fastnwb._engine.selection.keys import AxisKey
from fastnwb._patching.originals import P, R
from fastnwb._patching.technique import CheckFailed, Technique

# A test of a call, which is given its positional arguments with ``self``.
Condition: TypeAlias = Callable[[tuple[object, ...]], bool]

_NONE = object()  # stands for an argument that was not given


class Patch:
    """A function that replaces a method.

    The function takes the original, and then the original's own arguments. mypy checks that the
    two agree. It takes hdmf's class objects for ``Any``, so a test checks that the class is right.
    """

    # Whether fastnwb would be wrong without it, and not only slower.
    is_needed = True

    def __init__(self, method: str, function: Callable[Concatenate[Callable[P, R], P], R]) -> None:
        self.method = method
        self.function: Callable[..., object] = function
        self.owner_name, _, self.name = method.rpartition(".")
        # Both as the class holds them, which for a static method is not what it hands out.
        self._original: object = None
        self._replacement: object = None
        # Whether every call from now on goes to the function, without a look at the condition.
        self.is_settled = False

    def install(self, condition: Condition | None = None) -> None:
        """Replace the method. A call for which the condition is false goes to the original."""
        owner = resolve_name(self.owner_name)
        original = getattr(owner, self.name)

        function = self.function
        self.is_settled = condition is None

        @functools.wraps(original)  # which keeps docval's description of the arguments
        def patched(first: Any = _NONE, key: Any = _NONE, /, *rest: Any, **kwargs: Any) -> object:
            # Loops call methods with one key, and Python is several times slower with `*args`.
            if self.is_settled and key is not _NONE and not (rest or kwargs):
                return function(original, first, key)
            args = () if first is _NONE else (first,) if key is _NONE else (first, key, *rest)
            if self.is_settled or (condition is not None and condition(args)):
                return function(original, *args, **kwargs)
            # Other patches may pass a key that only this one takes.
            return original(*(a.indices() if type(a) is AxisKey else a for a in args), **kwargs)

        vars(patched).update(vars(self.function))  # the mark of `takes_axis_key`
        self._original = inspect.getattr_static(owner, self.name)
        is_static = isinstance(self._original, staticmethod)
        self._replacement = staticmethod(patched) if is_static else patched
        setattr(owner, self.name, self._replacement)

    def is_outermost(self) -> bool:
        """Whether the patch is installed, and nobody has wrapped it since."""
        return inspect.getattr_static(resolve_name(self.owner_name), self.name) is self._replacement

    def remove(self) -> None:
        setattr(resolve_name(self.owner_name), self.name, self._original)


class PatchSet:
    """Patches that are installed together and for good, or not at all if one that is needed fails.

    ``name`` and ``loss`` are those of its `Technique`. ``needs`` names further methods that must
    exist, and ``finish`` makes any changes that are not patches.
    """

    def __init__(
        self,
        name: str,
        loss: str,
        *patches: Patch,
        needs: Sequence[str] = (),
        finish: Callable[[], None] = lambda: None,
    ) -> None:
        self.patches, self._finish = patches, finish
        self._needs = [*needs, *(patch.method for patch in patches if patch.is_needed)]
        self.technique = Technique(name, loss, prepare=self._install)

    def install(self) -> bool:
        """Install the patches at the first call, and return whether they are installed."""
        return self.technique.is_on()

    def _install(self) -> None:
        missing = [method.partition(":")[2] for method in self._needs if not exists(method)]
        if missing:
            raise CheckFailed(f"there is no {', '.join(missing)}")
        for patch in self.patches:
            patch.install()
        self._finish()


def exists(method: str) -> bool:
    try:
        return resolve_name(method) is not None
    except (ImportError, AttributeError):
        return False
