"""All that fastnwb asks of zarr, and where its versions 2 and 3 differ."""

import os
import sys
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from operator import floordiv
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np

from fastnwb._common.urls import redact
from fastnwb._engine.arrays.chunk_cache import ChunkOrigin, VersionOf
from fastnwb._engine.planning.layout import Medium
from fastnwb._engine.selection.axes import Array

# The stores of zarr that answer at once. Any other may be a round trip away.
FOLDER_STORES = ("DirectoryStore", "LocalStore")
OTHER_LOCAL_STORES = ("KVStore", "MemoryStore", "ZipStore")

# Takes a cell of the grid of an array's files, and returns the names that its file may have.
NamesOf = Callable[[tuple[int, ...]], Iterable[str]]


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


def is_refusal(error: Exception) -> bool:
    """Whether numcodecs has refused to unpickle without permission, which is no damage."""
    pickles = sys.modules.get("numcodecs.pickles")
    return isinstance(error, getattr(pickles, "UnsafeDecodeError", ()))


def may_be_missing(array: ZarrArray, chunk: Array) -> bool:
    """Whether a chunk holds just what zarr would give for a chunk that is not there."""
    if array.fill_value is None and not chunk.dtype.hasobject:
        return True  # zarr 2 then leaves the memory as it finds it
    blank = np.empty_like(chunk)
    blank[...] = array.fill_value
    if chunk.dtype.hasobject:
        return all(map(_is_fill, chunk.ravel().tolist(), blank.ravel().tolist()))
    return chunk.tobytes() == blank.tobytes()


def _is_fill(value: object, fill: object) -> bool:
    """Compare without ``==``, which has no single answer if the stored object is an array."""
    return type(value) is type(fill) and repr(value) == repr(fill)


class Store(NamedTuple):
    """A description of the zarr store that holds the chunks of an array. It reads nothing."""

    # Its location, without secrets.
    name: str
    medium: Medium
    # Whether zarr itself decodes the chunks of one call side by side, as zarr 3 does.
    has_threads: bool
    # Tells when a chunk has changed. It is set only if the chunks are local files.
    version_of: VersionOf | None


def store_of(array: Any) -> Store:
    """Describe the store of an array of zarr 2 or zarr 3, whose attributes differ."""
    is_zarr_2 = hasattr(array, "chunk_store")
    store = array.chunk_store if is_zarr_2 else array.store
    locations = getattr(store, "root", None), getattr(store, "path", None)
    name = str(next(filter(None, locations), store))
    if not _is_one_of(store, FOLDER_STORES):
        medium: Medium = "local" if _is_one_of(store, OTHER_LOCAL_STORES) else "url"
        return Store(redact(name), medium, not is_zarr_2, None)
    folder = os.path.join(name, array.path, "")
    if is_zarr_2:
        return Store(name, "local", False, partial(_file_version, folder, array.chunks, _v2_names))
    # If the array has shards, each file is a shard of several chunks.
    file_shape = array.chunks if array.shards is None else array.shards
    encode = array.metadata.encode_chunk_key
    version_of = partial(_file_version, folder, file_shape, lambda cell: [encode(cell)])
    return Store(name, "local", True, version_of)


def _is_one_of(store: object, class_names: tuple[str, ...]) -> bool:
    stores = sys.modules["zarr"].storage
    return isinstance(store, tuple(getattr(stores, name, ()) for name in class_names))


def _v2_names(cell: tuple[int, ...]) -> Iterable[str]:
    """Return both names that a chunk's file may have, as zarr 2 does not tell: "3.0" and "3/0"."""
    return dict.fromkeys(separator.join(map(str, cell)) for separator in "./")


def _file_version(
    folder: str, file_shape: tuple[int, ...], names_of: NamesOf, origin: ChunkOrigin
) -> Hashable:
    """Return a value that changes with the file that holds a chunk, or None if there is no file.

    A store has no lock, so anyone may write to it while it is open for reading.
    """
    for name in names_of(tuple(map(floordiv, origin, file_shape))):
        try:
            status = os.stat(folder + name)
        except OSError:
            continue
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
