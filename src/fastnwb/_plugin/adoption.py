"""Make the datasets that an IO has opened read through fastnwb."""

from collections.abc import Iterator
from math import prod
from typing import Any

import h5py
from h5py import h5d, h5o, h5p
from hdmf.build import Builder, DatasetBuilder, GroupBuilder, LinkBuilder, ReferenceBuilder

from fastnwb._plugin.seams import install
from fastnwb._storage.dataset import retag
from fastnwb._storage.files import OpenFile
from fastnwb._storage.shortcuts.choice import MIN_PARTLY_READ_CHUNK_BYTES
from fastnwb._tables.columns import Stock, unwrap


def read_builder(stock: Stock, io: Any, *args: Any, **kwargs: Any) -> Any:
    file = getattr(io, "_file", None)
    # Under MPI every rank has to make the same calls, so reads stay as the user wrote them.
    if not file or vars(io).get("_fastnwb_adopted") or file.driver == "mpio" or not install():
        return stock(io, *args, **kwargs)
    facts = OpenFile.of(file, getattr(io, "_fastnwb_remote", None))
    handles = open_without_chunk_cache(file) if facts.stable and facts.is_streamed else []
    root = stock(io, *args, **kwargs)
    del handles
    files = {root.source: facts}
    for builder in _dataset_builders(root):
        dataset = unwrap(builder.data)
        if type(dataset) is h5py.Dataset:
            # An external link leads to a file of its own.
            if builder.source not in files:
                files[builder.source] = OpenFile.of(dataset.file)
            retag(dataset, files[builder.source])
    io._fastnwb_adopted = True
    return root


def _dataset_builders(root: GroupBuilder) -> Iterator[DatasetBuilder]:
    """Links and references can lead to builders that are nowhere below the root."""
    pending: list[Any] = [root]
    seen: set[int] = set()
    while pending:
        builder = pending.pop()
        if not isinstance(builder, (Builder, ReferenceBuilder)) or id(builder) in seen:
            continue
        seen.add(id(builder))
        if isinstance(builder, (LinkBuilder, ReferenceBuilder)):
            pending.append(builder.builder)
            continue
        pending += builder.attributes.values()
        if isinstance(builder, GroupBuilder):
            pending += (*builder.groups.values(), *builder.datasets.values())
            pending += builder.links.values()
        else:
            pending.append(builder.data)
            yield builder


def open_without_chunk_cache(file: h5py.File) -> list[Any]:
    """Open the datasets for which HDF5 would fetch megabytes to give a few rows.

    It reads an unfiltered chunk whole if that fits the cache, and the size of the cache is set
    by the first handle of a dataset. These handles must live until hdmf has its own.
    """
    names: list[bytes] = []
    file.id.links.visit(
        lambda name, link: names.append(name) if link.type == h5py.h5l.TYPE_HARD else None,
        info=True,
    )
    access = h5p.create(h5p.DATASET_ACCESS)
    access.set_chunk_cache(0, 0, 0.0)
    handles = []
    for name in names:
        if _has_large_plain_chunks(h5o.open(file.id, name)):
            handles.append(h5d.open(file.id, name, access))
    return handles


def _has_large_plain_chunks(handle: Any) -> bool:
    if not isinstance(handle, h5d.DatasetID):
        return False
    creation = handle.get_create_plist()
    if creation.get_layout() != h5d.CHUNKED or creation.get_nfilters():
        return False
    chunks = creation.get_chunk()
    large = prod(chunks) * handle.get_type().get_size() >= MIN_PARTLY_READ_CHUNK_BYTES
    # Without a cache, a chunk that holds part of each row would be read row by row.
    return large and chunks[1:] == handle.shape[1:]
