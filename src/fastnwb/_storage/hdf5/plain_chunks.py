"""Keeps HDF5 from fetching large unfiltered chunks whole through a file object."""

from h5py import h5d, h5f, h5o, h5p

from fastnwb._common.settings import settings
from fastnwb._engine.planning import chunk_rules
from fastnwb._engine.planning.layout import Layout, Medium
from fastnwb._storage.hdf5.metadata.handles import links_below


def open_without_chunk_cache(
    file_id: h5f.FileID, medium: Medium, among: list[bytes] | None
) -> list[h5d.DatasetID]:
    """Open the datasets that have large unfiltered chunks, with HDF5's chunk cache turned off.

    HDF5 reads such a chunk whole if it fits the cache, and so would fetch megabytes through a file
    object to give a few rows. The first handle of a dataset sets the size of its cache, so these
    handles must live until hdmf has its own. ``among`` has the paths to look at; None is all.
    """
    paths = among
    if paths is None:
        paths = [path for path, address, _ in links_below(file_id) if address is not None]
    access = h5p.create(h5p.DATASET_ACCESS)
    access.set_chunk_cache(0, 0, 0.0)
    wanted = [path for path in paths if _has_large_plain_chunks(h5o.open(file_id, path), medium)]
    return [h5d.open(file_id, path, access) for path in wanted]


def _has_large_plain_chunks(handle: object, medium: Medium) -> bool:
    if not isinstance(handle, h5d.DatasetID):
        return False
    creation = handle.get_create_plist()
    if creation.get_layout() != h5d.CHUNKED or creation.get_nfilters():
        return False
    layout = Layout(handle.shape, handle.get_type().get_size(), creation.get_chunk(), medium)
    return chunk_rules.is_fetched_in_parts(layout, settings.costs)
