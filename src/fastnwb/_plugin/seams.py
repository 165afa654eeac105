"""Wrap the methods of hdmf and pynwb that fastnwb stands in for. Done once, at the first read."""

import functools
import threading
import warnings
from importlib import import_module
from typing import Any

from hdmf.build import ObjectMapper
from hdmf.common import ElementIdentifiers, VectorData

from fastnwb._arrays.cache import cache
from fastnwb._hdf5.dataset import FastDataset
from fastnwb._plugin import nwb_types
from fastnwb._tables import aligned, columns, ragged, references, regions, tables, text
from fastnwb._tables.columns import Stock


def _close(stock: Stock, io: object, *args: Any, **kwargs: Any) -> object:
    try:
        return stock(io, *args, **kwargs)
    finally:
        cache.sweep()
        if (remote := vars(io).get("_fastnwb_remote")) is not None:
            remote.close()


def _export(stock: Stock, io: object, *args: Any, **kwargs: Any) -> object:
    source = args[0] if args else kwargs.get("src_io")
    if (only := getattr(source, "_fastnwb_only", None)) is not None:
        raise ValueError(
            f"cannot export a file of which only {only} was read, since the rest would be lost; "
            "open it again, and read all of it"
        )
    return stock(io, *args, **kwargs)


_WRAPPERS = "hdmf.backends.hdf5.h5_utils"
# Named rather than imported, so that a release without one of them is no reason to fail.
SEAMS: list[tuple[str, str, str, Stock]] = [
    ("hdmf.backends.hdf5", "HDF5IO", "close", _close),
    ("hdmf.backends.io", "HDMFIO", "export", _export),
    ("hdmf.container", "Data", "get", columns.data_get),
    ("hdmf.utils", "StrDataset", "__getitem__", text.getitem),
    ("hdmf.utils", "StrDataset", "refresh", text.refresh),
    ("hdmf.common", "VectorIndex", "get", ragged.get),
    ("hdmf.common", "DynamicTableRegion", "get", regions.get),
    ("hdmf.common", "DynamicTableRegion", "to_dataframe", tables.region_to_dataframe),
    ("hdmf.common", "DynamicTable", "get", tables.get),
    ("hdmf.common", "DynamicTable", "to_dataframe", tables.to_dataframe),
    ("hdmf.common", "AlignedDynamicTable", "get", aligned.get),
    (_WRAPPERS, "AbstractH5ReferenceDataset", "__getitem__", references.reference_getitem),
    (_WRAPPERS, "AbstractH5ReferenceDataset", "__iter__", references.reference_iter),
    (_WRAPPERS, "AbstractH5TableDataset", "__getitem__", references.compound_getitem),
    ("pynwb.base", "TimeSeriesReferenceVectorData", "get", nwb_types.series_references_get),
    ("pynwb.misc", "Units", "get_unit_spike_times", nwb_types.get_unit_spike_times),
]

_lock = threading.Lock()
_installed: bool | None = None


def install() -> bool:
    """Whether all seams are in place. If one is missing, none is touched."""
    global _installed
    if _installed is None:
        with _lock:
            if _installed is None:
                missing = _install()
                _installed = not missing
                if missing:
                    warnings.warn(
                        f"this version of hdmf or pynwb lacks {', '.join(missing)}, so fastnwb "
                        "reads as stock pynwb does; a newer fastnwb may support it",
                        RuntimeWarning,
                        stacklevel=2,
                    )
    return bool(_installed)


def _install() -> list[str]:
    owners = [_find(module, name) for module, name, _, _ in SEAMS]
    missing = [
        f"{name}.{method}"
        for owner, (_, name, method, _) in zip(owners, SEAMS, strict=True)
        if owner is None or not hasattr(owner, method)
    ]
    if not hasattr(ObjectMapper, "no_convert"):
        missing.append("ObjectMapper.no_convert")
    if missing:
        return missing
    ObjectMapper.no_convert(FastDataset)
    for owner, (_, _, method, stand_in) in zip(owners, SEAMS, strict=True):
        setattr(owner, method, wrap(getattr(owner, method), stand_in))
    for kind in (VectorData, ElementIdentifiers):
        if not hasattr(kind, "__array__"):
            setattr(kind, "__array__", columns.ArrayProtocol())  # noqa: B010
    return []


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
