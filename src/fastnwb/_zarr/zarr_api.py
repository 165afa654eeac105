"""All that fastnwb asks of zarr, and where its versions 2 and 3 differ."""

import os
import sys
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from operator import floordiv
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np

from fastnwb._arrays.chunk_cache import ChunkOrigin, VersionOf
from fastnwb._arrays.protocols import Values
from fastnwb._planning.layout import Medium
from fastnwb._selection.axes import Array
from fastnwb._urls import redact

# The stores of zarr that answer at once. Any other may be a round trip away.
FOLDER_STORES = ("DirectoryStore", "LocalStore")
OTHER_LOCAL_STORES = ("KVStore", "MemoryStore", "ZipStore")


class ZarrArray(Protocol):
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]
    fill_value: object
    path: str
    read_only: bool

    def __getitem__(self, key: Any, /) -> Values: ...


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
    """numcodecs will not unpickle unless it is told to, which is no fault of the chunk."""
    pickles = sys.modules.get("numcodecs.pickles")
    return isinstance(error, getattr(pickles, "UnsafeDecodeError", ()))


def may_be_missing(array: ZarrArray, chunk: Array) -> bool:
    """Whether it holds what zarr gives for a chunk that is not there."""
    if array.fill_value is None and not chunk.dtype.hasobject:
        return True  # zarr 2 then leaves the memory as it finds it
    blank = np.empty_like(chunk)
    blank[...] = array.fill_value
    if chunk.dtype.hasobject:
        return all(map(_is_fill, chunk.ravel().tolist(), blank.ravel().tolist()))
    return chunk.tobytes() == blank.tobytes()


def _is_fill(value: object, fill: object) -> bool:
    """A stored object may be an array, for which ``==`` has no one answer."""
    return type(value) is type(fill) and repr(value) == repr(fill)


class Store(NamedTuple):
    """Where the chunks of an array are."""

    name: str
    medium: Medium
    # Whether zarr itself decodes the chunks of one call side by side.
    has_threads: bool
    # None unless the chunks are local files.
    version_of: VersionOf | None


def store_of(array: Any) -> Store:
    is_zarr_2 = hasattr(array, "chunk_store")
    store = array.chunk_store if is_zarr_2 else array.store
    name = str(getattr(store, "root", None) or getattr(store, "path", None) or store)
    if not _is_one_of(store, FOLDER_STORES):
        medium: Medium = "local" if _is_one_of(store, OTHER_LOCAL_STORES) else "url"
        return Store(redact(name), medium, not is_zarr_2, None)
    keys_of: Callable[[tuple[int, ...]], Iterable[str]]
    if is_zarr_2:
        cell, keys_of = array.chunks, _either_spelling
    else:
        cell, encode = array.shards or array.chunks, array.metadata.encode_chunk_key
        keys_of = lambda position: [encode(position)]  # noqa: E731
    folder = os.path.join(name, array.path, "")
    return Store(name, "local", not is_zarr_2, partial(_file_version, folder, cell, keys_of))


def _is_one_of(store: object, names: tuple[str, ...]) -> bool:
    stores = sys.modules["zarr"].storage
    return isinstance(store, tuple(getattr(stores, name, ()) for name in names))


def _either_spelling(position: tuple[int, ...]) -> Iterable[str]:
    """zarr 2 does not tell which separator an array has."""
    return dict.fromkeys(separator.join(map(str, position)) for separator in "./")


def _file_version(
    folder: str,
    cell: tuple[int, ...],
    keys_of: Callable[[tuple[int, ...]], Iterable[str]],
    origin: ChunkOrigin,
) -> Hashable:
    """A store has no lock, so anyone may write to it while it is open for reading."""
    for key in keys_of(tuple(map(floordiv, origin, cell))):
        try:
            status = os.stat(folder + key)
        except OSError:
            continue
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
