"""Have fastnwb's client fetch the chunks of an array, also if the user has opened its store."""

import sys
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from fastnwb._storage.remote.remote_folder import RemoteFolder
    from fastnwb._storage.zarr.url_store import StoreSystem

# The file systems that stand in for the user's, by the path of the store. Arrays that share one
# are all read in one version.
StandIns: TypeAlias = "dict[str, StoreSystem]"


def own_folder(store: object) -> "RemoteFolder | None":
    """The folder behind a store of zarr, if that reads through fastnwb's client."""
    system = getattr(store, "fs", None)
    own_class = getattr(sys.modules.get("fastnwb._storage.zarr.url_store"), "StoreSystem", ())
    return vars(system)["folder"] if isinstance(system, own_class) else None


def through_client(array: Any, stand_ins: StandIns, is_pinned: bool) -> Any:
    """Return an array with the same metadata, for which a failed request is an error.

    That is the array itself unless it is in one of zarr's stores on fsspec.
    """
    storage = sys.modules["zarr"].storage
    is_zarr_2 = hasattr(array, "chunk_store")
    store = array.chunk_store if is_zarr_2 else array.store
    if type(store) is not getattr(storage, "FSStore" if is_zarr_2 else "FsspecStore", None):
        return array
    if own_folder(store) is not None:
        return array
    system = _stand_in(store, stand_ins if is_pinned else {}, is_pinned)
    if is_zarr_2:
        # By default, zarr 2 takes any OSError for a missing chunk.
        strict = {"fs": store.fs, "exceptions": (KeyError, FileNotFoundError)}
        path, options = (system.root, system.zarr_2_options()) if system else (store.path, strict)
        # zarr's constructor, which `copy` calls too, would fetch the metadata again.
        twin = object.__new__(type(array))
        vars(twin).update(vars(array))
        twin._chunk_store = storage.FSStore(
            path, store.normalize_keys, store.key_separator, mode="r", **options
        )
        return twin
    if system is None:
        return array
    from fastnwb._storage.zarr.zarr_3_store import URLStore

    path = storage.StorePath(URLStore.of(system), array.path)
    return type(array)(sys.modules["zarr"].AsyncArray(array.metadata, path))


def _stand_in(store: Any, stand_ins: StandIns, is_pinned: bool) -> "StoreSystem | None":
    """A file system in place of the user's own, if fastnwb's client can follow its settings."""
    from fastnwb._storage.remote.stand_in import location_in

    location = location_in(store.fs, store.path)
    if location is None:
        return None
    if store.path not in stand_ins:
        from fastnwb._storage.remote.remote_folder import RemoteFolder
        from fastnwb._storage.zarr.url_store import StoreSystem

        stand_ins[store.path] = StoreSystem(RemoteFolder(*location, is_pinned=is_pinned))
    return stand_ins[store.path]
