"""Wrap the methods of hdmf and pynwb that fastnwb stands in for. Done once, at the first read."""

import functools
import threading
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

from hdmf.build import ObjectMapper
from hdmf.common import ElementIdentifiers, VectorData

from fastnwb._arrays.chunk_cache import chunk_cache
from fastnwb._hdf5.dataset import FastDataset
from fastnwb._plugin import nwb_types, part_guards, writing
from fastnwb._tables import columns, ragged_columns, references, regions, tables
from fastnwb._tables.columns import Stock

# A module, a class, a method, and its stand-in unless the method is only called. They are named
# rather than imported, so that a release without one of them is no reason to fail.
Seam: TypeAlias = tuple[str, str, str, Stock | None]


class Patches:
    """The methods of a library that fastnwb stands in for."""

    def __init__(self, library: str, *seams: Seam, then: Callable[[], None] = lambda: None) -> None:
        self.library, self.seams, self._then = library, seams, then
        self._lock = threading.Lock()
        self._installed: bool | None = None

    def install(self) -> bool:
        """Whether all are in place. If one is missing, none is touched."""
        if self._installed is None:
            with self._lock:
                if self._installed is None:
                    missing = self._install()
                    self._installed = not missing
                    if missing:
                        warnings.warn(
                            f"this version of {self.library} lacks {', '.join(missing)}, so "
                            "fastnwb reads as stock pynwb does; a newer fastnwb may support it",
                            RuntimeWarning,
                            stacklevel=2,
                        )
        return bool(self._installed)

    def _install(self) -> list[str]:
        found = [(_find(seam[0], seam[1]), *seam[1:]) for seam in self.seams]
        missing = [
            f"{name}.{method}" for owner, name, method, _ in found if not hasattr(owner, method)
        ]
        if not missing:
            for owner, _, method, stand_in in found:
                if stand_in is not None:
                    setattr(owner, method, wrap(getattr(owner, method), stand_in))
            self._then()
        return missing


def _close(stock: Stock, io: object, *args: Any, **kwargs: Any) -> object:
    try:
        return stock(io, *args, **kwargs)
    finally:
        chunk_cache.sweep()
        if (remote := vars(io).get("_fastnwb_remote")) is not None:
            remote.close()


def _prepare_classes() -> None:
    ObjectMapper.no_convert(FastDataset)
    for kind in (VectorData, ElementIdentifiers):
        if not hasattr(kind, "__array__"):
            setattr(kind, "__array__", columns.ArrayProtocol())  # noqa: B010


_WRAPPERS = "hdmf.backends.hdf5.h5_utils"
PATCHES = Patches(
    "hdmf or pynwb",
    ("hdmf.build", "ObjectMapper", "no_convert", None),
    ("hdmf.backends.hdf5", "HDF5IO", "close", _close),
    ("hdmf.backends.io", "HDMFIO", "export", part_guards.export),
    ("hdmf.backends.hdf5", "HDF5IO", "write_builder", writing.write_builder),
    ("hdmf.backends.hdf5", "HDF5IO", "write_dataset", writing.write_dataset),
    ("pynwb", "NWBFile", "copy", part_guards.file_copy),
    ("pynwb", "NWBFile", "__repr__", part_guards.file_repr),
    ("pynwb", "NWBFile", "_repr_html_", part_guards.file_repr_html),
    ("hdmf.container", "Data", "get", columns.data_get),
    ("hdmf.utils", "StrDataset", "__getitem__", columns.text_getitem),
    ("hdmf.utils", "StrDataset", "refresh", columns.text_refresh),
    ("hdmf.utils", "StrDataset", "read_direct", columns.text_read_direct),
    ("hdmf.common", "VectorIndex", "get", ragged_columns.get),
    ("hdmf.common", "DynamicTableRegion", "get", regions.get),
    ("hdmf.common", "DynamicTableRegion", "to_dataframe", tables.region_to_dataframe),
    ("hdmf.common", "DynamicTable", "__getitem__", tables.getitem),
    ("hdmf.common", "DynamicTable", "get", tables.get),
    ("hdmf.common", "DynamicTable", "to_dataframe", tables.to_dataframe),
    ("hdmf.common", "AlignedDynamicTable", "get", tables.aligned_get),
    ("hdmf.common", "AlignedDynamicTable", "get_category", tables.aligned_get_category),
    (_WRAPPERS, "AbstractH5ReferenceDataset", "__getitem__", references.reference_getitem),
    (_WRAPPERS, "AbstractH5ReferenceDataset", "__iter__", references.reference_iter),
    (_WRAPPERS, "AbstractH5TableDataset", "__getitem__", references.compound_getitem),
    ("pynwb.base", "TimeSeriesReferenceVectorData", "get", nwb_types.series_references_get),
    ("pynwb.misc", "Units", "get_unit_spike_times", nwb_types.get_unit_spike_times),
    then=_prepare_classes,
)
install_patches = PATCHES.install


def _find(module: str, name: str) -> type | None:
    try:
        return getattr(import_module(module), name, None)
    except ImportError:
        return None


def wrap(stock: Stock, stand_in: Stock) -> Stock:
    @functools.wraps(stock)
    def method(*args: Any, **kwargs: Any) -> Any:
        return stand_in(stock, *args, **kwargs)

    vars(method).update(vars(stand_in))
    return method
