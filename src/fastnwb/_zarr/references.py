"""Object references, which hdmf-zarr stores as the paths of their targets."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from fastnwb._arrays import reading
from fastnwb._arrays.explanation import Explanation
from fastnwb._arrays.protocols import KnownTargets, Storage
from fastnwb._selection.axes import Array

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
