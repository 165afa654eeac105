"""Adopts the datasets that an IO has opened, so that they read through fastnwb."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from hdmf.build import DatasetBuilder, GroupBuilder

from fastnwb._engine.arrays.protocols import reader_of
from fastnwb._opening.builder_trees import walk_builders
from fastnwb._plugin.patches import install_patches
from fastnwb._storage.hdf5.dataset import adopt_dataset, fast_copy, is_stock_dataset
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.zarr.zarr_api import is_zarr_array
from fastnwb._storage.zarr.zarr_reader import proxy_for
from fastnwb._tables.columns import unwrap


def adopt_builders(root: GroupBuilder, file: FileInfo) -> None:
    """Adopt the dataset of every builder of an HDF5 file."""
    files = {root.source: file}
    for builder in dataset_builders(root):
        dataset = unwrap(builder.data)
        if is_stock_dataset(dataset):
            # An external link leads to a file of its own.
            if builder.source not in files:
                files[builder.source] = FileInfo(dataset.file)
            # Asking HDF5 for the dtype again would take longer than all the rest.
            dtype = builder.dtype if isinstance(builder.dtype, np.dtype) else None
            adopt_dataset(dataset, files[builder.source], dtype)


def as_fast_array(data: object) -> object:
    """Return a second, fast array for one that stock has opened, and anything else as it is."""
    if is_zarr_array(data):
        return data if reader_of(data) else proxy_for(data)
    # The patches see to it that closing the file frees its cached chunks.
    return fast_copy(data) if is_stock_dataset(data) and install_patches() else data


def dataset_builders(root: GroupBuilder) -> Iterator[DatasetBuilder]:
    """Each dataset builder below the root, or that a link or a reference leads to."""
    return (cast(DatasetBuilder, b) for b in walk_builders(root) if type(b) is DatasetBuilder)
