"""The patches that every file needs. `install_patches` installs them when the first is read.

They stay for good, and each leaves to its original whatever fastnwb did not read.
"""

from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import ObjectMapper
from hdmf.common import ElementIdentifiers, VectorData

from fastnwb._engine.arrays.chunk_cache import chunk_cache
from fastnwb._patching.originals import Method, P, R
from fastnwb._patching.patch import Patch, PatchSet
from fastnwb._plugin import nwb_types, part_guards, table_repairs, writing
from fastnwb._plugin import table_probes as probes
from fastnwb._plugin.io_state import state_of
from fastnwb._plugin.table_patch import TablePatch
from fastnwb._storage.hdf5.dataset import FastDataset
from fastnwb._tables import columns, ragged_columns, references, regions, tables


def hdf5io_close(
    original: Method[HDF5IO, P, R], io: HDF5IO, /, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Also free the cached chunks of the file, and close its connection."""
    try:
        return original(io, *args, **kwargs)
    finally:
        chunk_cache.sweep()
        remote = state_of(io, attach=False).remote
        if remote is not None:
            remote.release()


def _prepare_classes() -> None:
    # hdmf is to write an adopted dataset as it does an h5py.Dataset, without converting it.
    ObjectMapper.no_convert(FastDataset)
    for kind in (VectorData, ElementIdentifiers):
        if not hasattr(kind, "__array__"):
            setattr(kind, "__array__", columns.ArrayMethod())  # noqa: B010


_REFERENCE_DATASET = "hdmf.backends.hdf5.h5_utils:AbstractH5ReferenceDataset"
_TABLE_DATASET = "hdmf.backends.hdf5.h5_utils:AbstractH5TableDataset"

PATCHES = PatchSet(
    "patches of hdmf and pynwb",
    "All reading is slower now, and takes only stock's keys",
    # These pass their arguments on, and their results are the original's.
    Patch("hdmf.backends.hdf5:HDF5IO.close", hdf5io_close),
    Patch("hdmf.backends.io:HDMFIO.export", part_guards.hdmfio_export),
    Patch("hdmf.backends.hdf5:HDF5IO.write_builder", writing.hdf5io_write_builder),
    Patch("hdmf.backends.hdf5:HDF5IO.write_dataset", writing.hdf5io_write_dataset),
    Patch("pynwb:NWBFile.copy", part_guards.nwbfile_copy),
    Patch("pynwb:NWBFile.__repr__", part_guards.nwbfile_repr),
    Patch("pynwb:NWBFile._repr_html_", part_guards.nwbfile_repr_html),
    Patch("hdmf.utils:StrDataset.refresh", columns.str_dataset_refresh),
    Patch("hdmf.utils:StrDataset.read_direct", columns.str_dataset_read_direct),
    Patch("hdmf.utils:StrDataset.__reduce_ex__", columns.str_dataset_reduce_ex),
    Patch("hdmf.common:DynamicTable.generate_html_repr", tables.dynamic_table_generate_html_repr),
    Patch("hdmf.common:DynamicTable.__getitem__", tables.dynamic_table_getitem),
    Patch("hdmf.common:AlignedDynamicTable.get_category", tables.aligned_table_get_category),
    # These mend faults of hdmf, which would lose data.
    Patch("hdmf.common:DynamicTable.__init__", table_repairs.dynamic_table_init),
    Patch("hdmf.common:DynamicTable.add_row", table_repairs.dynamic_table_add_row),
    Patch("hdmf.common:VectorIndex.add_vector", table_repairs.vector_index_add_vector),
    # These make the result themselves.
    TablePatch("hdmf.container:Data.get", columns.data_get, probes.flat_column),
    TablePatch("hdmf.common:EnumData.get", columns.enum_data_get, probes.enumerated_column),
    TablePatch("hdmf.utils:StrDataset.__getitem__", columns.str_dataset_getitem, probes.text),
    TablePatch(
        "hdmf.common:VectorIndex.get", ragged_columns.vector_index_get, probes.ragged_column
    ),
    TablePatch("hdmf.common:DynamicTableRegion.get", regions.region_get, probes.region),
    TablePatch(
        "hdmf.common:DynamicTableRegion.to_dataframe",
        tables.region_to_dataframe,
        probes.region_as_frame,
    ),
    TablePatch(
        "hdmf.common:DynamicTable.get",
        tables.dynamic_table_get,
        probes.table,
        passes_on=tables.asks_for_column,
    ),
    TablePatch(
        "hdmf.common:DynamicTable.to_dataframe",
        tables.dynamic_table_to_dataframe,
        probes.table_as_frame,
    ),
    TablePatch(
        "hdmf.common:AlignedDynamicTable.get", tables.aligned_table_get, probes.aligned_table
    ),
    TablePatch(
        f"{_REFERENCE_DATASET}.__getitem__", references.reference_dataset_getitem, probes.references
    ),
    TablePatch(
        f"{_REFERENCE_DATASET}.__iter__", references.reference_dataset_iter, probes.references
    ),
    TablePatch(f"{_TABLE_DATASET}.__getitem__", references.table_dataset_getitem, probes.compounds),
    TablePatch(
        "pynwb.base:TimeSeriesReferenceVectorData.get",
        nwb_types.series_references_get,
        probes.series_references,
    ),
    TablePatch(
        "pynwb.misc:Units.get_unit_spike_times",
        nwb_types.units_get_unit_spike_times,
        probes.spike_times,
    ),
    needs=["hdmf.build:ObjectMapper.no_convert"],
    finish=_prepare_classes,
)
install_patches = PATCHES.install
