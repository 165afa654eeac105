"""Keep links to a file behind a URL out of a new file, since HDF5 could never follow them."""

import os
from collections.abc import Iterator
from typing import Any, TypeGuard

import h5py
from hdmf.backends.hdf5 import HDF5IO, H5DataIO
from hdmf.build import GroupBuilder, LinkBuilder
from hdmf.utils import get_docval

from fastnwb._tables.columns import Stock
from fastnwb._urls import is_url

# The name of each URL that an IO has read, by the absolute path that hdmf makes of it. That
# path is all that a container keeps of its file.
_urls_by_source: dict[str, str] = {}


def note_streamed(root: GroupBuilder, name: str) -> None:
    _urls_by_source[root.source] = name


def write_dataset(stock: Stock, io: HDF5IO, *args: Any, **kwargs: Any) -> object:
    """Copy a streamed dataset, whatever ``link_data`` says."""
    given = _by_name(stock, args, kwargs)
    builder = given.get("builder")
    data = getattr(builder, "data", None)
    dataset = data.data if isinstance(data, H5DataIO) else data
    if builder is None or not _is_streamed(dataset):
        return stock(io, *args, **kwargs)
    url = dataset.file.filename
    # An export takes along whatever else of the same file a virtual dataset is made of.
    is_exported = given.get("export_source") == os.path.abspath(url)
    if (dataset.is_virtual or dataset.external) and not is_exported:
        raise ValueError(
            f"cannot copy or link to {dataset.name} of {url}, whose values are stored elsewhere; "
            "write data[:] in its place"
        )
    builder["data"] = dataset  # since an H5DataIO would overrule link_data
    try:
        return stock(io, **given | {"link_data": False})
    finally:
        builder["data"] = data


def write_builder(stock: Stock, io: HDF5IO, *args: Any, **kwargs: Any) -> object:
    """Refuse a link to a streamed container, before anything is written."""
    given = _by_name(stock, args, kwargs)
    root = given.get("builder")
    for link in _links_below(root) if _urls_by_source and isinstance(root, GroupBuilder) else ():
        source = link.builder.source
        if source in _urls_by_source and source != (given.get("export_source") or link.source):
            raise ValueError(
                f"cannot write {link.path}: it would be a link to {_urls_by_source[source]}, and "
                "HDF5 cannot follow a link to a URL; make a new container of its datasets, "
                "which are copied, or export the streamed file"
            )
    return stock(io, *args, **kwargs)


def _by_name(stock: Stock, args: tuple[object, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    if not args:
        return kwargs
    names = (argument["name"] for argument in get_docval(stock))
    return dict(zip(names, args, strict=False)) | kwargs


def _is_streamed(data: object) -> TypeGuard[h5py.Dataset]:
    """h5py names a file object by its repr, which for fastnwb's is the URL."""
    if not (isinstance(data, h5py.Dataset) and isinstance(data.id, h5py.h5d.DatasetID) and data):
        return False
    return is_url(data.file.filename) and data.file.driver == "fileobj"


def _links_below(group: GroupBuilder) -> Iterator[LinkBuilder]:
    yield from group.links.values()
    for inner in group.groups.values():
        yield from _links_below(inner)
