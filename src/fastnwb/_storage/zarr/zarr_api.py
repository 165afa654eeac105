"""All that fastnwb asks of zarr, and where its versions 2 and 3 differ."""

import os
import sys
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from operator import floordiv
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeGuard

import numpy as np

from fastnwb._common.urls import redact
from fastnwb._engine.arrays.chunk_cache import ChunkOrigin, VersionOf
from fastnwb._engine.planning.layout import Medium
from fastnwb._storage.zarr.remote_arrays import own_folder
from fastnwb._storage.zarr.unpickling import RefusedPickleError

if TYPE_CHECKING:
    from fastnwb._storage.remote.remote_folder import RemoteFolder

# The stores of zarr that answer at once. Any other may be a round trip away.
FOLDER_STORES = ("DirectoryStore", "LocalStore")
OTHER_LOCAL_STORES = ("KVStore", "MemoryStore", "ZipStore")

# Takes the origin of a chunk, and returns the keys that its file may have in the store.
KeysOf = Callable[[ChunkOrigin], Iterable[str]]


class ZarrArray(Protocol):
    """What the arrays of zarr 2 and zarr 3 have in common."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]
    fill_value: object
    path: str
    read_only: bool

    def __getitem__(self, key: Any, /) -> Any: ...


def is_zarr_array(data: object) -> TypeGuard[ZarrArray]:
    """Whether it is a Zarr array with axes, and a regular grid of chunks."""
    if not isinstance(data, getattr(sys.modules.get("zarr"), "Array", ())):
        return False
    array: Any = data
    try:
        return bool(array.chunks)
    except NotImplementedError:
        return False


def is_no_damage(error: Exception) -> bool:
    """Whether the error of a read is that of a failed request or of a refusal to unpickle."""
    is_failed_request = getattr(error, "is_failed_request", False)  # as `RemoteFolder` marks it
    return is_failed_request or isinstance(error, (MemoryError, RefusedPickleError))


class Store(NamedTuple):
    """A description of the zarr store that holds the chunks of an array. It reads nothing."""

    # Its location, without secrets.
    name: str
    medium: Medium
    # Whether zarr itself decodes the chunks of one call side by side, as zarr 3 does.
    has_threads: bool
    # Tells when a chunk has changed. It is set only if the chunks are local files.
    version_of: VersionOf | None
    # These are set only if fastnwb's client fetches the chunks.
    folder: "RemoteFolder | None" = None
    keys_of: KeysOf | None = None


def store_of(array: Any) -> Store:
    """Describe the store of an array of zarr 2 or zarr 3, whose attributes differ."""
    is_zarr_2 = hasattr(array, "chunk_store")
    store = array.chunk_store if is_zarr_2 else array.store
    locations = getattr(store, "root", None), getattr(store, "path", None)
    name = str(next(filter(None, locations), store))
    if _is_one_of(store, FOLDER_STORES):
        version_of = partial(_file_version, os.path.join(name, ""), _keys_of(array, is_zarr_2))
        return Store(name, "local", not is_zarr_2, version_of)
    if (folder := own_folder(store)) is not None:
        return Store(name, "url", not is_zarr_2, None, folder, _keys_of(array, is_zarr_2))
    medium: Medium = "local" if _is_one_of(store, OTHER_LOCAL_STORES) else "url"
    return Store(redact(name), medium, not is_zarr_2, None)


def _is_one_of(store: object, class_names: tuple[str, ...]) -> bool:
    stores = sys.modules["zarr"].storage
    return isinstance(store, tuple(getattr(stores, name, ()) for name in class_names))


def _keys_of(array: Any, is_zarr_2: bool) -> KeysOf:
    prefix = f"{array.path}/".lstrip("/")
    # If the array has shards, each file is a shard of several chunks.
    file_shape = array.chunks if is_zarr_2 or array.shards is None else array.shards
    encode = None if is_zarr_2 else array.metadata.encode_chunk_key

    def keys_of(origin: ChunkOrigin) -> Iterable[str]:
        cell = tuple(map(floordiv, origin, file_shape))
        if encode is not None:
            return [prefix + encode(cell)]
        # zarr 2 does not tell whether it is "3.0" or "3/0".
        return dict.fromkeys(prefix + separator.join(map(str, cell)) for separator in "./")

    return keys_of


def _file_version(folder: str, keys_of: KeysOf, origin: ChunkOrigin) -> Hashable:
    """Return a value that changes with the file that holds a chunk, or None if there is no file.

    A store has no lock, so anyone may write to it while it is open for reading.
    """
    for key in keys_of(origin):
        try:
            status = os.stat(folder + key)
        except OSError:
            continue
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
