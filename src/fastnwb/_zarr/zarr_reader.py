"""Object references, which hdmf-zarr stores as the paths of their targets.

A Zarr array as an `ArrayReader`. The array itself stays as stock gives it.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastnwb._arrays import reading
from fastnwb._arrays.protocols import ArrayReader, Explanation, KnownTargets, Storage, Values
from fastnwb._selection.axes import Array, Axis, Stride
from fastnwb._selection.grid import count_tiles, tiles
from fastnwb._selection.keys import AxisKey
from fastnwb._settings import settings
from fastnwb._zarr.zarr_api import Store, ZarrArray, store_of
from fastnwb._zarr.zarr_storage import ZarrStorage, together

# From a reference, as it is stored, to the group or array that it points at.
Resolve: TypeAlias = Callable[[object], object]


class ZarrReferences:
    """The `References` of an array. They are text from hdmf-zarr 0.14 on, and dicts before."""

    def __init__(
        self,
        storage: Callable[[], Storage],
        dtype: np.dtype[Any],
        fields: tuple[str, ...] | None,
        resolve: Resolve,
        known: KnownTargets,
    ) -> None:
        self._storage, self._resolve = storage, resolve
        self.fields, self.known = fields, known
        members = [(n, object if n in (fields or ()) else dtype[n]) for n in dtype.names or ()]
        self.dtype = np.dtype(members or object)

    def read(self, key: object) -> Array:
        values: Array = reading.read(self._storage(), key).astype(self.dtype, copy=False)
        for stored in [values[name] for name in self.fields] if self.fields else [values]:
            stored[:] = np.fromiter(map(_token, stored.tolist()), object, len(stored))
        return values

    def explain(self, key: object) -> Explanation:
        return reading.explain(self._storage(), key)

    def targets(self, rows: Mapping[Hashable, int], field: str | None) -> Iterator[object]:
        return (self._resolve(dict(t) if isinstance(t, tuple) else t) for t in rows)


def _token(stored: object) -> object:
    return tuple(stored.items()) if isinstance(stored, dict) else stored


UNCHANGING = frozenset([str, bytes, int, float, bool, type(None)])


class _LeftBehind:
    """zarr 3 pickles all attributes of an array, and that must load without fastnwb."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class ZarrReader(_LeftBehind):
    """Describes its array at the first read, and again whenever that has changed."""

    def __init__(self, array: ZarrArray, read_only: bool) -> None:
        self._array, self._read_only = array, read_only
        self._store: Store | None = None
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
        store = self._store = self._store or store_of(array)
        # Once the IO is closed, a store is likely to be written to, and only files show that.
        cached = self._read_only and array.read_only and not (self._closed and not store.version_of)
        if storage is None or (storage.layout.cached, storage.layout.shape) != (
            cached,
            array.shape,
        ):
            storage = self._storage = ZarrStorage(array, store, cached)
        return storage

    def version_of(self, low: int, high: int) -> Hashable | None:
        storage = self.storage()
        layout, version_of = storage.layout, storage.cache.version_of
        # A chunk that a server failed to send reads as if it was never written, and later not.
        if not layout.cached or layout.medium != "local":
            return None
        if version_of is None:
            return ()
        rows = [Stride(low, high - low), *(Stride(0, length) for length in layout.shape[1:])]
        return tuple(version_of(origin) for origin, _ in tiles(rows, layout.chunk_shape))

    def release(self) -> None:
        """The IO has closed. Its chunks go with the storage that owns them."""
        self._closed, self._storage = True, None

    def check_open(self) -> None:
        """As in stock, an array outlives its IO."""

    def read(self, key: object) -> Values:
        if any(isinstance(part, str) for part in (key if isinstance(key, tuple) else (key,))):
            return self._array[key]  # the fields of a compound
        storage = self.storage()
        values = reading.read(storage, key)
        shares = storage.layout.cached and storage.layout.has_objects and _may_change(values)
        return deepcopy(values) if shares else values

    def explain(self, key: object) -> Explanation:
        return reading.explain(self.storage(), key)

    def prefetch(self, reads: Iterable[tuple[ArrayReader, Axis]]) -> None:
        layout = self.storage().layout
        if layout.medium != "url" or not (layout.cached and settings.direct):
            return
        # So little that each chunk is kept, and is still there when its turn comes.
        room, wanted = settings.cache_bytes // 8, []
        for reader, rows in reads:
            if not (isinstance(reader, ZarrReader) and rows.count and rows.stop <= reader.shape[0]):
                continue
            own = (storage := reader.storage()).layout
            nbytes = count_tiles([rows], own.chunk_shape[:1]) * own.chunk_shape[0] * own.row_bytes
            if own.cached and nbytes <= min(room, settings.costs.box_bytes):
                room -= nbytes
                wanted.append(partial(reading.read, storage, AxisKey(rows)))
        together(wanted)

    def holds_references(
        self, fields: tuple[str, ...] | None, resolve: Resolve, known: KnownTargets
    ) -> None:
        self._references = ZarrReferences(self.storage, self._array.dtype, fields, resolve, known)

    def references(self) -> ZarrReferences | None:
        return self._references


class ArrayProxy(_LeftBehind):
    """For an array that stock has opened, whose tables must not notice."""

    def __init__(self, array: ZarrArray) -> None:
        self._fastnwb_reader = ZarrReader(array, read_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._fastnwb_reader.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._fastnwb_reader.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: object) -> Values:
        return self._fastnwb_reader.read(key)


def _may_change(values: Values) -> bool:
    """Whether one is a list or a dict, through which a caller could reach the cache."""
    if not isinstance(values, np.ndarray):
        return type(values) not in UNCHANGING
    if values.dtype.kind != "O":
        return values.dtype.names is not None
    return not UNCHANGING.issuperset(map(type, values.flat))


def adopt_array(array: ZarrArray, read_only: bool) -> ZarrReader:
    reader = vars(array)["_fastnwb_reader"] = ZarrReader(array, read_only)
    return reader


def proxy_for(array: ZarrArray) -> ArrayProxy:
    """For a folder it is the same at each call, so that a loop finds its chunks in the cache.

    Any other store may change unseen once its IO has closed, of which nobody tells the stand-in.
    """
    stand_in = vars(array).get("_fastnwb_stand_in")
    if stand_in is None:
        stand_in = ArrayProxy(array)
        if stand_in._fastnwb_reader.storage().cache.version_of is not None:
            vars(array)["_fastnwb_stand_in"] = stand_in
    return stand_in
