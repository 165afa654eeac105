"""A patch that makes its result by itself, and so must first prove that it is stock's result."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from pkgutil import resolve_name
from typing import Concatenate

from fastnwb._patching.originals import P, R
from fastnwb._patching.patch import Condition, Patch, exists
from fastnwb._patching.signatures import parameters_of
from fastnwb._patching.technique import CheckFailed, Probe, Technique, is_tested_release
from fastnwb._plugin.building import is_building

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# hdmf-zarr has releases of its own, so the patches of its methods are always probed.
TESTED_PACKAGES = ("hdmf.", "pynwb.")


class TablePatch(Patch):
    """A patch of a method of tables or columns, which is a `Technique` of its own.

    It is checked when the method is first called, so that no job pays for a check that it does not
    need. If the method has other parameters or the probe fails, the original gets every call.
    ``passes_on`` tells the calls that the patch leaves to the original, which need no check.
    """

    is_needed = False

    def __init__(
        self,
        method: str,
        function: Callable[Concatenate[Callable[P, R], P], R],
        probe: Probe,
        passes_on: Condition = lambda _: False,
    ) -> None:
        super().__init__(method, function)
        self._passes_on = passes_on
        name = method.partition(":")[2]
        loss = f"{name} is slower now, and fails on any key that only fastnwb takes"
        self.technique = Technique(name, loss, probe, self._check_parameters, self._is_tested)

    def install(self, condition: Condition | None = None) -> None:
        if exists(self.method):
            self._stock = resolve_name(self.method)
            super().install(self._is_on)

    def _is_on(self, args: tuple[object, ...]) -> bool:
        if self.technique.verdict is not None:
            self.is_settled = self.technique.verdict
            return self.technique.verdict
        # Openings call these methods, and gain too little to pay for their checks.
        may_wait = is_building() or (self._passes_on(args) and not self._is_tested())
        return self.technique.is_on(may_check=not may_wait)

    def _is_tested(self) -> bool:
        """Whether the original is that of a tested release, and nobody has put another there."""
        module = getattr(self._stock, "__globals__", {}).get("__name__", "")
        is_stock = all(name.startswith(TESTED_PACKAGES) for name in (module, self.method))
        return is_stock and is_tested_release()

    def _check_parameters(self) -> None:
        if not exists(self.method):
            raise CheckFailed("there is no such method")
        ours = list(inspect.signature(self.function).parameters.values())[2:]
        theirs = parameters_of(self._stock)
        # With *args on either side, the probe alone can tell.
        if all(parameter.kind is not Parameter.VAR_POSITIONAL for parameter in ours + theirs):
            expected, found = _spelling(ours), _spelling(theirs)
            if found != expected:
                raise CheckFailed(f"it takes ({found}), where fastnwb knows ({expected})")


def _spelling(parameters: list[Parameter]) -> str:
    """The names and defaults, without the annotations."""
    named = (p.replace(annotation=p.empty) for p in parameters if p.kind not in VARIADIC)
    return ", ".join(map(str, named))
