"""The patches that an IO of hdmf-zarr needs, beyond those that every file does."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pkgutil import resolve_name
from typing import Any, Protocol, cast

import numpy as np
from hdmf.backends.io import HDMFIO
from hdmf.build import BuildManager, DatasetBuilder, GroupBuilder
from hdmf.query import HDMFDataset

from fastnwb._engine.arrays.protocols import KnownTargets, reader_of
from fastnwb._engine.selection.axes import Array
from fastnwb._patching.originals import Method, P, R
from fastnwb._patching.patch import Patch, PatchSet
from fastnwb._patching.technique import Calls
from fastnwb._plugin import table_probes
from fastnwb._plugin.adoption import dataset_builders
from fastnwb._plugin.bad_dates import naming_bad_dates
from fastnwb._plugin.building import building
from fastnwb._plugin.io_state import state_of
from fastnwb._plugin.patches import install_patches
from fastnwb._plugin.table_patch import TablePatch
from fastnwb._storage.zarr.remote_arrays import StandIns, own_folder
from fastnwb._storage.zarr.unpickling import restricted_unpickling
from fastnwb._storage.zarr.zarr_api import is_zarr_array
from fastnwb._storage.zarr.zarr_reader import adopt_array
from fastnwb._tables import references
from fastnwb._tables.columns import unwrap

# With "r-", hdmf-zarr reads without consolidated metadata.
READ_MODES = ("r", "r-")


class ZarrIO(Protocol):
    """What is used here of hdmf-zarr's class, which is never imported before it is wanted."""

    manager: BuildManager
    mode: str

    def resolve_ref(self, reference: object) -> tuple[str, object]: ...


def hdmfio_read(
    original: Method[HDMFIO, P, R], io: HDMFIO, /, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Read a store, and adopt its arrays. Any other IO passes through.

    This patches the base class, since hdmf-zarr may be imported after `enable`.
    """
    is_zarr = isinstance(io, getattr(sys.modules.get("hdmf_zarr"), "ZarrIO", ()))
    if not (is_zarr and install_patches() and ZARR_PATCHES.install()):
        return original(io, *args, **kwargs)
    with guarding(io), building(), naming_bad_dates(io.read_builder):
        container = original(io, *args, **kwargs)
    adopt_store(io, io.manager.get_builder(container))
    return container


@contextmanager
def guarding(io: HDMFIO) -> Iterator[None]:
    """Within the block, keep hdmf-zarr from unpickling code and from hiding a failed request."""
    group = getattr(io, "_file", None)
    folder = own_folder(getattr(group, "chunk_store", getattr(group, "store", None)))
    reporting = nullcontext() if folder is None else folder.reporting_faults()
    with reporting, restricted_unpickling(unless_allowed=True):
        yield


def adopt_store(io: HDMFIO, root: GroupBuilder) -> None:
    """Have the arrays of a store's builders read through fastnwb."""
    if install_patches() and ZARR_PATCHES.install():
        _adopt_arrays(cast(ZarrIO, io), (builder.data for builder in dataset_builders(root)))


def _adopt_arrays(io: ZarrIO, contents: Iterable[object]) -> None:
    """Adopt the arrays among the contents of datasets, and those inside hdmf-zarr's wrappers."""
    known: KnownTargets = {}
    stand_ins: StandIns = {}
    for data in contents:
        array = unwrap(data)
        if is_zarr_array(array) and reader_of(array) is None:
            # The IO's mode decides, since hdmf-zarr opens the target of a link for reading even
            # in the store that it writes.
            reader = adopt_array(array, io.mode in READ_MODES, stand_ins)
            state_of(io).zarr_readers.append(reader)
            if isinstance(data, HDMFDataset):  # references, or compounds
                fields = _reference_fields(data, array.dtype.names)
                reader.declare_references(fields, lambda stored: io.resolve_ref(stored)[1], known)


def _reference_fields(wrapper: object, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return the fields of a compound that hold references, or None if there are none."""
    kinds = zip(names or (), getattr(wrapper, "types", ()), strict=True)
    return tuple(name for name, kind in kinds if kind == DatasetBuilder.OBJECT_REF_TYPE) or None


def zarrio_close(
    original: Method[ZarrIO, P, R], io: ZarrIO, /, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Also free the cached chunks of the store."""
    for reader in state_of(io, attach=False).zarr_readers:
        reader.release()
    return original(io, *args, **kwargs)


def _references_probe() -> AbstractContextManager[Calls]:
    paths = np.array(["/one", "/other", "/one"])
    return nullcontext(table_probes.wrapper_calls(_wrapped("BuilderZarrReferenceDataset", paths)))


def _compounds_probe() -> AbstractContextManager[Calls]:
    rows = [(0.1, " Ä ", path) for path in ("/one", "/other", "/one")]
    values = np.array(rows, [("number", "f4"), ("text", "U8"), ("target", "U8")])
    types = ["float32", str, DatasetBuilder.OBJECT_REF_TYPE]
    wrapper = _wrapped("BuilderZarrTableDataset", values, types)

    # With zarr 2 real references are pickled objects, which a process may refuse to load. These
    # are text, so that the dtype of their field says nothing.
    def read(key: object) -> object:
        result = wrapper[key]
        return type(result), result.tolist()

    return nullcontext({f"the key {key}": partial(read, key) for key in table_probes.KEYS})


def _wrapped(class_name: str, values: Array, *arguments: object) -> Any:
    """Put values into an array in memory, and that into one of hdmf-zarr's wrappers."""
    array = resolve_name("zarr:array")(values)
    io = table_probes.stand_in_for(resolve_name("hdmf_zarr:ZarrIO"))
    wrapper = resolve_name(f"hdmf_zarr.zarr_utils:{class_name}")(array, io, *arguments)
    _adopt_arrays(io, [wrapper])
    return wrapper


_REFERENCE_DATASET = "hdmf_zarr.zarr_utils:AbstractZarrReferenceDataset"
_TABLE_DATASET = "hdmf_zarr.zarr_utils:AbstractZarrTableDataset"

ZARR_PATCHES = PatchSet(
    "patches of hdmf-zarr",
    "Reading Zarr stores is slower now, and takes only stock's keys",
    Patch("hdmf_zarr:ZarrIO.close", zarrio_close),
    TablePatch(
        f"{_REFERENCE_DATASET}.__getitem__", references.reference_dataset_getitem, _references_probe
    ),
    TablePatch(
        f"{_REFERENCE_DATASET}.__iter__", references.reference_dataset_iter, _references_probe
    ),
    TablePatch(f"{_TABLE_DATASET}.__getitem__", references.table_dataset_getitem, _compounds_probe),
)
