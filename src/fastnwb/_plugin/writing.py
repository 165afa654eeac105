"""Patches that keep dead links out of a new file.

When hdmf writes a dataset or a container of another file, it makes an external link with that
file's name. A *streamed* file, one that is read by URL or through a Python file object, has no
name that HDF5 could open. So its datasets are copied, and links to its containers are refused.
"""

import os
from typing import Any, TypeGuard

import h5py
from hdmf.backends.hdf5 import HDF5IO, H5DataIO
from hdmf.build import GroupBuilder

from fastnwb._common.urls import is_url, redact
from fastnwb._opening.builder_trees import walk_builders
from fastnwb._patching.originals import DocvalMethod, R
from fastnwb._patching.signatures import arguments_by_name

# The name of each streamed file that an IO has read, by the absolute path that hdmf makes of it.
# That path is all that a container keeps of its file.
_streamed_names: dict[str, str] = {}
# HDF5's numbers for the same files. Unlike names, they tell our openings from those of stock.
_streamed_filenos: set[tuple[int, int]] = set()


def note_streamed(file: h5py.File, root: GroupBuilder) -> None:
    """Remember a file that was not opened by path, unless its name is a path all the same."""
    if not os.path.isfile(file.filename):
        _streamed_names[root.source] = redact(file.filename)
        _streamed_filenos.add(file.id.fileno)


def hdf5io_write_dataset(
    original: DocvalMethod[HDF5IO, R], io: HDF5IO, *args: Any, **kwargs: Any
) -> R:
    """Copy a streamed dataset into another file, whatever ``link_data`` says."""
    given = arguments_by_name(original, args, kwargs)
    builder, parent = given.get("builder"), given.get("parent")
    data = getattr(builder, "data", None)
    dataset = data.data if isinstance(data, H5DataIO) else data
    if builder is None or not _is_streamed(dataset) or _is_in_file(parent, dataset):
        return original(io, *args, **kwargs)
    _check_copy_is_whole(dataset, given.get("export_source"))
    builder["data"] = dataset  # since an H5DataIO would overrule link_data
    try:
        return original(io, **given | {"link_data": False})
    finally:
        builder["data"] = data


def hdf5io_write_builder(
    original: DocvalMethod[HDF5IO, R], io: HDF5IO, *args: Any, **kwargs: Any
) -> R:
    """Refuse a link to a streamed container, before anything is written."""
    given = arguments_by_name(original, args, kwargs)
    root = given.get("builder")
    if _streamed_names and isinstance(root, GroupBuilder):
        groups = (found for found in walk_builders(root) if isinstance(found, GroupBuilder))
        for link in (link for group in groups for link in group.links.values()):
            source = link.builder.source
            # For these sources hdmf writes a soft link.
            own_sources = (given.get("export_source") or link.source, io.source)
            if source in _streamed_names and source not in own_sources:
                raise ValueError(
                    f"cannot write {link.path}: it would be a link to {_streamed_names[source]}, "
                    "and HDF5 cannot follow a link to a URL or a file object; make a new container "
                    "of its datasets, which are copied, or export the streamed file"
                )
    return original(io, *args, **kwargs)


def _is_streamed(data: object) -> TypeGuard[h5py.Dataset]:
    if not (isinstance(data, h5py.Dataset) and isinstance(data.id, h5py.h5d.DatasetID) and data):
        return False
    # An unpickled dataset has no IO. h5py names a file object by its repr, and ours gives the URL.
    is_by_url = is_url(data.file.filename) and data.file.driver == "fileobj"
    return is_by_url or data.id.fileno in _streamed_filenos


def _is_in_file(group: object, dataset: h5py.Dataset) -> bool:
    return isinstance(group, h5py.Group) and group.id.fileno == dataset.id.fileno


def _check_copy_is_whole(dataset: h5py.Dataset, export_source: str | None) -> None:
    name = dataset.file.filename
    # An export takes along whatever else of the same file a virtual dataset is made of.
    is_exported = export_source in (name, os.path.abspath(name))
    if (dataset.is_virtual or dataset.external) and not is_exported:
        raise ValueError(
            f"cannot copy or link to {dataset.name} of {redact(name)}, whose values are stored "
            "elsewhere; write data[:] in its place"
        )
