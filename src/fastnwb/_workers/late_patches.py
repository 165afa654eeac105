"""Install the patches in a process that has unpickled a dataset, once it has a use for them.

Reading the dataset needs no hdmf. But the program may import pynwb afterwards and write the
dataset, which hdmf does rightly only with the patches. So an import hook waits for hdmf.
"""

import sys
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType

from fastnwb._common.pickling import let_datasets_pickle

# The patches import from these packages, and so must wait while one of them is half imported.
WATCHED_PACKAGES = ("fastnwb", "hdmf", "hdmf_zarr", "pynwb")


def install_patches() -> None:
    """Install the patches now if hdmf is imported, and else as soon as it is."""
    let_datasets_pickle()
    if "hdmf" in sys.modules:
        _hook.install_patches()
    elif _hook not in sys.meta_path:
        sys.meta_path.insert(0, _hook)


class _ImportHook:
    """A finder that finds what the others do, and learns when a watched import has ended.

    It stays in ``sys.meta_path`` when its work is done, as another thread may be iterating that.
    """

    def __init__(self) -> None:
        self._is_waiting = True
        self._importing: set[str] = set()

    def install_patches(self) -> None:
        self._is_waiting = False
        from fastnwb._plugin.patches import install_patches

        install_patches()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self._is_waiting or name.partition(".")[0] not in WATCHED_PACKAGES:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = copy(spec.loader)  # since one loader may serve many modules
            vars(spec.loader)["exec_module"] = partial(self._execute, spec.loader.exec_module)
        return spec

    def _execute(self, exec_module: Callable[[ModuleType], None], module: ModuleType) -> None:
        self._importing.add(module.__name__)
        try:
            exec_module(module)
        finally:
            self._importing.discard(module.__name__)
        if self._is_waiting and not self._importing and "hdmf" in sys.modules:
            self.install_patches()


_hook = _ImportHook()
