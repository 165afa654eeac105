"""The mechanism that installs patches on the classes of hdmf and pynwb, and removes them.

A method is named as "module:Class.method". It is not imported, so that a release without it is no
reason to fail, and so that hdmf-zarr is not imported before it is wanted.
"""

import functools
import inspect
import threading
import warnings
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, Concatenate

from hdmf.utils import get_docval

from fastnwb._tables.originals import P, R


class Patch:
    """A function that replaces a method.

    The function takes the original, and then the original's own arguments. mypy checks that the
    two agree. It takes hdmf's class objects for ``Any``, so a test checks that the class is right.
    """

    def __init__(self, method: str, function: Callable[Concatenate[Callable[P, R], P], R]) -> None:
        self.method = method
        self.function: Callable[..., object] = function
        self.owner_name, _, self.name = method.rpartition(".")
        # Both as the class holds them, which for a static method is not what it hands out.
        self._original: object = None
        self._replacement: object = None

    def install(self, condition: Callable[[], bool] | None = None) -> None:
        """Replace the method. With a condition, calls go to the original while that is false."""
        owner = resolve_name(self.owner_name)
        original = getattr(owner, self.name)

        @functools.wraps(original)  # which keeps docval's description of the arguments
        def patched(*args: Any, **kwargs: Any) -> object:
            if condition is None or condition():
                return self.function(original, *args, **kwargs)
            return original(*args, **kwargs)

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
    """Patches that are installed together and for good, or not at all if a method is missing.

    ``library`` is for the warning about a missing method. ``needs`` names a further method that
    must exist, and ``finish`` makes any changes that are not patches.
    """

    def __init__(
        self, library: str, *patches: Patch, needs: str, finish: Callable[[], None] = lambda: None
    ) -> None:
        self.library, self.patches, self._needs, self._finish = library, patches, needs, finish
        self._lock = threading.Lock()
        self._installed: bool | None = None  # None until it has been tried

    def install(self) -> bool:
        """Install the patches at the first call, and return whether they are installed."""
        if self._installed is None:
            with self._lock:
                if self._installed is None:
                    self._try_to_install()
        return bool(self._installed)

    def _try_to_install(self) -> None:
        methods = [self._needs, *(patch.method for patch in self.patches)]
        missing = [method.partition(":")[2] for method in methods if not _exists(method)]
        if not missing:
            for patch in self.patches:
                patch.install()
            self._finish()
        self._installed = not missing
        if missing:
            message = (
                f"this version of {self.library} lacks {', '.join(missing)}, so fastnwb reads as "
                "stock pynwb does; a newer fastnwb may support it"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)


def _exists(method: str) -> bool:
    try:
        return resolve_name(method) is not None
    except (ImportError, AttributeError):
        return False


def arguments_by_name(
    method: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments of a call to a method under docval, with the positional ones named."""
    names = (argument["name"] for argument in get_docval(method))
    return dict(zip(names, args, strict=False)) | kwargs
