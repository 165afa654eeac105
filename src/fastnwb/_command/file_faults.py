"""Find the faults of an HDF5 file in place of which stock gives zeros, garbage or nothing.

This is the command's own evidence. So it uses h5py and zlib, and none of the checks of a read.
"""

import posixpath
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from math import prod
from pathlib import Path

import h5py
import numpy as np
from h5py import h5s

from fastnwb._engine.selection.axes import Indices

CHECKSUM_BYTES = 4
# A string of variable length takes this much more in a chunk than in memory.
STRING_EXTRA_BYTES = 8


def missing_members(group: h5py.Group, seen: set[h5py.Group]) -> Iterator[tuple[str, str]]:
    """The path of each link and each scalar below the group that has no value, and why."""
    seen.add(group)
    for name in group:
        path, link = posixpath.join(group.name, name), group.get(name, getlink=True)
        try:
            member = group[name]
        except (KeyError, RuntimeError):  # the latter for a cycle of links
            target = getattr(link, "filename", getattr(link, "path", ""))
            yield path, f"{path} links to {target!r}, which is not there"
            continue
        if isinstance(member, h5py.Dataset):
            if not member.shape and (fault := storage_fault(member)):
                yield path, fault
        elif isinstance(link, h5py.HardLink) and isinstance(member, h5py.Group):
            yield from () if member in seen else missing_members(member, seen)


def storage_fault(data: object, rows: Indices | None = None) -> str | None:
    """Why a dataset does not have the values that HDF5 gives for it, or for these rows of it."""
    if not isinstance(data, h5py.Dataset):
        return None
    dataset = h5py.Dataset(data.id)  # since hdmf's own class decodes text
    if dataset.is_virtual:
        return _missing_source(dataset)
    if dataset.external:
        return _short_external_file(dataset)
    return _chunk_of_another_length(dataset, rows) if dataset.compression == "gzip" else None


def _missing_source(dataset: h5py.Dataset) -> str | None:
    for filled, file_name, path, taken in dataset.virtual_sources():
        own = Path(dataset.file.filename)
        places = [own] if file_name == "." else [own.parent / file_name, Path(file_name)]
        for place in (*places, own.parent / Path(file_name).name):
            with suppress(OSError, KeyError), h5py.File(place) as file:
                if all(map(int.__lt__, _last_index(taken), file[path].shape)):
                    if fault := storage_fault(file[path]):
                        return fault
                    break
        else:
            # HDF5 may have found the source in yet another place.
            last = _last_index(filled) or (-1,) * dataset.ndim
            value, fill = dataset[last], dataset.fillvalue
            if np.all((value == fill) | (value != value)) or (
                dataset.dtype.hasobject and not value
            ):
                return f"{dataset.name} has its fill value in place of {path!r} of {file_name!r}"
    return None


def _last_index(space: h5s.SpaceID) -> tuple[int, ...]:
    """The last index of a part of a dataset. Empty for the whole, and for a part without end."""
    with suppress(RuntimeError, ValueError):
        if space.get_select_type() == h5s.SEL_HYPERSLABS:
            return tuple(space.get_select_bounds()[1])
    return ()


def _short_external_file(dataset: h5py.Dataset) -> str | None:
    bytes_left = dataset.nbytes
    for name, offset, size in dataset.external:
        needed, file = min(size, bytes_left), Path(name)
        bytes_left -= needed
        if needed and file.is_file() and file.stat().st_size < offset + needed:
            return f"{dataset.name} has zeros in place of what {name!r} is too short to hold"
    return None


def _chunk_of_another_length(dataset: h5py.Dataset, rows: Indices | None) -> str | None:
    dtype = dataset.dtype
    fields = [dtype[name] for name in dtype.names] if dtype.names else [dtype]
    strings = sum(h5py.check_vlen_dtype(field) in (str, bytes) for field in fields)
    itemsize = dataset.id.get_type().get_size() + strings * STRING_EXTRA_BYTES
    length = prod(dataset.chunks) * itemsize
    sound_lengths = (length, length + CHECKSUM_BYTES * dataset.fletcher32)
    axes = zip(dataset.shape, dataset.chunks, strict=True)
    starts = [list(range(0, extent, chunk)) for extent, chunk in axes]
    if rows is not None:
        starts[0] = np.unique(rows - rows % dataset.chunks[0]).tolist()
    for origin in product(*starts):
        # A chunk that was never written, or that is no gzip stream, shows nothing.
        with suppress(OSError, RuntimeError, zlib.error):
            skipped_filters, stored = dataset.id.read_direct_chunk(origin)
            inflated = zlib.decompressobj().decompress(stored, length + CHECKSUM_BYTES + 1)
            if not skipped_filters and len(inflated) not in sound_lengths:
                return f"the chunk at {origin} of {dataset.name} does not inflate to {length} bytes"
    return None
