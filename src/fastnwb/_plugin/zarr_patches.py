"""What an IO of hdmf-zarr needs beyond the seams that all files share."""

import sys
from typing import Any

from hdmf.backends.io import HDMFIO
from hdmf.build import DatasetBuilder
from hdmf.container import Container
from hdmf.query import HDMFDataset

from fastnwb._arrays.protocols import KnownTargets, reader_of
from fastnwb._plugin.adoption import dataset_builders
from fastnwb._plugin.bad_dates import naming_bad_dates
from fastnwb._plugin.hdf5_opening import building
from fastnwb._plugin.patches import Patches, install_patches
from fastnwb._tables import references
from fastnwb._tables.columns import Stock, enum_get, unwrap
from fastnwb._zarr.zarr_api import is_zarr_array
from fastnwb._zarr.zarr_reader import adopt_array

# The second is how hdmf-zarr reads without consolidated metadata.
READ_MODES = ("r", "r-")


def _close(stock: Stock, io: object, *args: Any, **kwargs: Any) -> object:
    for reader in vars(io).get("_fastnwb_readers", ()):
        reader.release()
    return stock(io, *args, **kwargs)


_WRAPPERS = "hdmf_zarr.zarr_utils"
PATCHES = Patches(
    "hdmf or hdmf-zarr",
    ("hdmf.common", "EnumData", "get", enum_get),
    ("hdmf.common", "EnumData", "_get_helper", None),
    ("hdmf_zarr", "ZarrIO", "close", _close),
    (_WRAPPERS, "AbstractZarrReferenceDataset", "__getitem__", references.reference_getitem),
    (_WRAPPERS, "AbstractZarrReferenceDataset", "__iter__", references.reference_iter),
    (_WRAPPERS, "AbstractZarrTableDataset", "__getitem__", references.compound_getitem),
)


def read(stock: Stock, io: HDMFIO, *args: Any, **kwargs: Any) -> Container:
    """Stands in for the base class's method, since hdmf-zarr may be imported after `enable`."""
    is_zarr = isinstance(io, getattr(sys.modules.get("hdmf_zarr"), "ZarrIO", ()))
    if not (is_zarr and install_patches() and PATCHES.install()):
        return stock(io, *args, **kwargs)
    with building(), naming_bad_dates(io.read_builder):
        container = stock(io, *args, **kwargs)
    _adopt(io, container)
    return container


def _adopt(io: Any, container: Container) -> None:
    readers = vars(io).setdefault("_fastnwb_readers", [])
    known: KnownTargets = {}
    for builder in dataset_builders(io.manager.get_builder(container)):
        data, array = builder.data, unwrap(builder.data)
        if is_zarr_array(array) and reader_of(array) is None:
            # hdmf-zarr opens the target of a link for reading, even in the store that it writes.
            readers.append(reader := adopt_array(array, io.mode in READ_MODES))
            if isinstance(data, HDMFDataset):
                kinds = zip(array.dtype.names or (), getattr(data, "types", ()), strict=True)
                fields = tuple(n for n, kind in kinds if kind == DatasetBuilder.OBJECT_REF_TYPE)
                reader.holds_references(fields or None, lambda r: io.resolve_ref(r)[1], known)
