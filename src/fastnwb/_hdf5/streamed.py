"""Keep HDF5 from fetching megabytes through a file object to give a few rows."""

import h5py.h5l as h5l
import h5py.h5o as h5o
from h5py import h5d, h5f, h5p

from fastnwb._planning.chunk_rules import is_fetched_in_parts
from fastnwb._planning.layout import Layout, Medium
from fastnwb._settings import settings


def open_without_chunk_cache(
    file_id: h5f.FileID, medium: Medium, among: list[bytes] | None
) -> list[h5d.DatasetID]:
    """Open those datasets, of all in the file or of some, that have large unfiltered chunks.

    HDF5 reads such a chunk whole if it fits the cache, and the size of the cache is set by the
    first handle of a dataset. These handles must live until hdmf has its own.
    """
    names = list(among or ())
    if among is None:
        file_id.links.visit(
            lambda name, link: names.append(name) if link.type == h5l.TYPE_HARD else None, info=True
        )
    access = h5p.create(h5p.DATASET_ACCESS)
    access.set_chunk_cache(0, 0, 0.0)
    wanted = [name for name in names if _has_large_plain_chunks(h5o.open(file_id, name), medium)]
    return [h5d.open(file_id, name, access) for name in wanted]


def _has_large_plain_chunks(handle: object, medium: Medium) -> bool:
    if not isinstance(handle, h5d.DatasetID):
        return False
    creation = handle.get_create_plist()
    if creation.get_layout() != h5d.CHUNKED or creation.get_nfilters():
        return False
    layout = Layout(handle.shape, handle.get_type().get_size(), creation.get_chunk(), medium)
    return is_fetched_in_parts(layout, settings.costs)
