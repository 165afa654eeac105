"""The names that pickles hold. Users store pickles, so this module and `restore` never move.

A new pickle names only `restore`, with a kind and plain fields. Those of releases 0.2.0 and 0.3.0
name modules that have since moved, and `provide_earlier_modules` stands in for them.
"""

import sys
from collections.abc import Callable
from dataclasses import fields
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# What is called with the fields of each kind. Each is imported only once a pickle needs it.
MAKERS = {
    "dataset": "fastnwb._workers.pickling:reopen_dataset",
    "file": "fastnwb._common.identity:FileIdentity",
    "dask source": "fastnwb._workers.dask_array:PortableDataset",
    "ragged": "fastnwb._analysis.ragged:Ragged",
    "folder": "fastnwb._storage.remote.remote_folder:reopen_folder",
    "store system": "fastnwb._storage.zarr.url_store:StoreSystem",
    "zarr 3 store": "fastnwb._storage.zarr.zarr_3_store:URLStore.of",
}
# The kind that each name in an earlier module stands for. `Ragged` has not moved.
EARLIER_MODULES = {
    "fastnwb._identity": {"FileIdentity": "file"},
    "fastnwb._places": {},
    "fastnwb._places.reopening": {"reopen_dataset": "dataset"},
    "fastnwb._reopening": {},
    "fastnwb._reopening.pickling": {"reopen_dataset": "dataset"},
    "fastnwb._dask": {},
    "fastnwb._dask.array": {"PortableDataset": "dask source"},
}


def restore(kind: str, *values: object) -> Any:
    """Make the object that a pickle stands for."""
    return resolve_name(MAKERS[kind])(*values)


def reduced(kind: str, instance: Any) -> tuple[Callable[..., Any], tuple[object, ...]]:
    """The result of ``__reduce__`` for a dataclass, whose fields must keep their order."""
    return restore, (kind, *(getattr(instance, field.name) for field in fields(instance)))


class _EarlierModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        kinds = EARLIER_MODULES[self.__name__]
        if name not in kinds:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return resolve_name(MAKERS[kinds[name]])


def provide_earlier_modules() -> None:
    sys.modules.update({name: _EarlierModule(name) for name in EARLIER_MODULES})
