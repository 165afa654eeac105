"""The `ArrayReader` of a Zarr array, and its references.

An adopted Zarr array keeps its class, and only carries the reader as an attribute. So indexing it
reads as in stock, and only fastnwb's own calls and patches go through the reader.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from fastnwb._common.settings import settings
from fastnwb._engine.arrays import reading
from fastnwb._engine.arrays.protocols import ArrayReader, Explanation, KnownTargets
from fastnwb._engine.selection.axes import Array, Axis, Stride
from fastnwb._engine.selection.grid import count_tiles, tiles
from fastnwb._engine.selection.keys import AxisKey
from fastnwb._storage.zarr.remote_arrays import StandIns, through_client
from fastnwb._storage.zarr.zarr_api import ZarrArray, store_of
from fastnwb._storage.zarr.zarr_storage import ZarrStorage, call_together

# Takes a reference as it is stored, and returns the group or array that it points at.
Resolve: TypeAlias = Callable[[object], object]

IMMUTABLE_TYPES = frozenset([str, bytes, int, float, bool, type(None)])


class _PickledAsNone:
    """A base for what is attached to a Zarr array, which makes it pickle as None.

    zarr 3 pickles all attributes of an array, and such a pickle must load without fastnwb.
    """

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


class ZarrReader(_PickledAsNone):
    """The `ArrayReader` of a Zarr array.

    Its `ZarrStorage` is made at the first read. It is made anew when the array's shape has changed,
    or when its chunks may no longer be cached.
    """

    def __init__(self, array: ZarrArray, read_only: bool, stand_ins: StandIns) -> None:
        self._array = array
        self._stand_ins = stand_ins
        self._read_only = read_only
        self._storage: ZarrStorage | None = None
        self._references: ZarrReferences | None = None
        self._closed = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage().dtype

    def storage(self) -> ZarrStorage:
        array, storage = self._array, self._storage
        # Once the IO is closed, a store is likely to be written to, and only files show that.
        may_change_unseen = self._closed and not self.is_in_folder
        cached = self._read_only and array.read_only and not may_change_unseen
        if (
            storage is None
            or storage.layout.cached != cached
            or storage.layout.shape != array.shape
        ):
            source = through_client(array, self._stand_ins, is_pinned=cached)
            storage = self._storage = ZarrStorage(source, store_of(source), cached)
        return storage

    @cached_property
    def is_in_folder(self) -> bool:
        return store_of(self._array).version_of is not None

    def version_of(self, low: int, high: int) -> Hashable | None:
        storage = self.storage()
        layout, version_of = storage.layout, storage.cache.version_of
        if not layout.cached or layout.medium != "local":
            return None
        if version_of is None:
            return ()
        axes = [Stride(low, high - low), *(Stride(0, length) for length in layout.shape[1:])]
        return tuple(version_of(origin) for origin, _ in tiles(axes, layout.chunk_shape))

    def release(self) -> None:
        """Note that the IO has closed, and drop the storage, which frees its cached chunks."""
        self._closed = True
        self._storage = None

    def check_open(self) -> None:
        """Never raise: as in stock, an array can still be read after its IO has closed."""

    def read(self, key: object) -> Any:
        if any(isinstance(item, str) for item in (key if isinstance(key, tuple) else (key,))):
            return self.storage().ask_zarr(key)  # it names fields of a compound
        storage = self.storage()
        values = storage.read(key)
        # The objects are those in the cache, which the caller must not be able to change.
        if storage.layout.cached and storage.layout.has_objects and _may_hold_mutables(values):
            return deepcopy(values)
        return values

    def explain(self, key: object) -> Explanation:
        return reading.explain(self.storage(), key)

    def prefetch(self, reads: Iterable[tuple[ArrayReader, Axis]]) -> None:
        """Read the rows side by side and throw them away, which leaves their chunks cached."""
        layout = self.storage().layout
        if layout.medium != "url" or not (layout.cached and settings.direct):
            return
        # This is so little that each chunk is kept, and is still there when its turn comes.
        room = settings.cache_bytes // 8
        calls = []
        for reader, rows in reads:
            if not (isinstance(reader, ZarrReader) and rows.count and rows.stop <= reader.shape[0]):
                continue
            storage = reader.storage()
            chunk_rows = storage.layout.chunk_shape[0]
            nbytes = count_tiles([rows], (chunk_rows,)) * chunk_rows * storage.layout.row_bytes
            if storage.layout.cached and nbytes <= min(room, settings.costs.box_bytes):
                room -= nbytes
                calls.append(partial(storage.read, AxisKey(rows)))
        call_together(calls)

    def declare_references(
        self, fields: tuple[str, ...] | None, resolve: Resolve, known: KnownTargets
    ) -> None:
        """Declare that these fields hold references, or with None that the elements are such."""
        stored = self._array.dtype
        members = [(n, object if fields and n in fields else stored[n]) for n in stored.names or ()]
        dtype = np.dtype(members) if members else np.dtype(object)
        self._references = ZarrReferences(self.storage, resolve, fields, dtype, known)

    def references(self) -> "ZarrReferences | None":
        return self._references


def _may_hold_mutables(values: object) -> bool:
    """Whether the result of a read may be, or may hold, something like a list or a dict."""
    if not isinstance(values, np.ndarray):
        return type(values) not in IMMUTABLE_TYPES
    if values.dtype.kind != "O":
        return values.dtype.names is not None
    return not IMMUTABLE_TYPES.issuperset(map(type, values.flat))


@dataclass(eq=False)
class ZarrReferences:
    """The `References` of a Zarr array, which hdmf-zarr stores as the paths of their targets.

    From hdmf-zarr 0.14 on a reference is text, which is its own token. Before that it is a dict,
    whose token is the tuple of its items.
    """

    get_storage: Callable[[], ZarrStorage]
    resolve: Resolve
    # These three are as `References` describes them.
    fields: tuple[str, ...] | None
    dtype: np.dtype[Any]
    known: KnownTargets

    def read(self, key: object) -> Array:
        values: Array = self.get_storage().read(key).astype(self.dtype, copy=False)
        for stored in [values[name] for name in self.fields] if self.fields else [values]:
            stored[:] = np.fromiter(map(_token, stored.tolist()), object, len(stored))
        return values

    def explain(self, key: object) -> Explanation:
        return reading.explain(self.get_storage(), key)

    def targets(self, rows: Mapping[Hashable, int], field: str | None) -> Iterator[object]:
        return (self.resolve(dict(token) if isinstance(token, tuple) else token) for token in rows)


def _token(stored: object) -> object:
    return tuple(stored.items()) if isinstance(stored, dict) else stored


class ArrayProxy(_PickledAsNone):
    """An array that reads a Zarr array through fastnwb, without adopting it.

    It is for an array that stock has opened, whose tables must go on reading as in stock.
    """

    def __init__(self, array: ZarrArray) -> None:
        self._fastnwb_reader = ZarrReader(array, read_only=True, stand_ins={})

    @property
    def shape(self) -> tuple[int, ...]:
        return self._fastnwb_reader.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._fastnwb_reader.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: object) -> Any:
        return self._fastnwb_reader.read(key)


def adopt_array(array: ZarrArray, read_only: bool, stand_ins: StandIns) -> ZarrReader:
    """Attach a reader to the array. ``read_only`` says whether its IO is open only for reading."""
    reader = vars(array)["_fastnwb_reader"] = ZarrReader(array, read_only, stand_ins)
    return reader


def proxy_for(array: ZarrArray) -> ArrayProxy:
    """Return an `ArrayProxy` for an array that stock has opened.

    An array in a folder keeps its proxy, so that a loop finds its chunks in the cache. Any other
    store may change unseen once its IO has closed, and a proxy is not told of that, so each call
    makes a new one.
    """
    proxy = vars(array).get("_fastnwb_proxy")
    if proxy is None:
        proxy = ArrayProxy(array)
        if proxy._fastnwb_reader.is_in_folder:
            vars(array)["_fastnwb_proxy"] = proxy
    return proxy
