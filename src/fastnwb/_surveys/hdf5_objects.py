"""The groups and datasets of an HDF5 file, without hdmf's builders or containers."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5g
from hdmf.utils import StrDataset

from fastnwb._hdf5.dataset import adopt_dataset
from fastnwb._hdf5.file_info import FileInfo
from fastnwb._hdf5.metadata.decoding import DatasetDescription, MetadataReader
from fastnwb._hdf5.metadata.handles import ObjectID, address_of, links_of
from fastnwb._hdf5.metadata.links import BrokenLinkError, breakage_of, follow
from fastnwb._hdf5.metadata.parsing import ObjectHeader
from fastnwb._hdf5.prefetch.objects import prefetch_all
from fastnwb._hdf5.scalars import read_scalar
from fastnwb._reopening.read_only import ReadOnlyFile
from fastnwb._selection.axes import Array


class NeedsPynwb(Exception):
    """The file has something unusual here, and only pynwb can tell what it means."""


class NeedsWholeFile(NeedsPynwb):
    """pynwb has to build the whole file, since the meaning depends on objects elsewhere in it."""


class HDF5Object(NamedTuple):
    """An open group or dataset. One in another file has neither an address nor a header."""

    handle: ObjectID
    address: int | None
    header: ObjectHeader | None

    @property
    def is_dataset(self) -> bool:
        return isinstance(self.handle, h5d.DatasetID)

    def check_one_name(self) -> None:
        """Refuse an object with several hard links, as hdmf names it after the first it meets."""
        if h5g.get_objinfo(self.handle).nlink > 1:
            raise NeedsWholeFile


class HDF5Objects:
    """Opens the objects of one file by their low-level handles, and reads their metadata."""

    def __init__(self, file: ReadOnlyFile) -> None:
        self._file = file
        self.metadata = MetadataReader(
            file.file.id, file.info, b"/general", partial(prefetch_all, file.remote)
        )
        self.root = self._describe(self.metadata.root)
        self.metadata.paths.known[address_of(self.root.handle)] = b"/"

    def open(self, group: HDF5Object, path: str) -> HDF5Object | None:
        """The object at a path below the group, or None. A broken link on the way is an error."""
        handle = group.handle
        for name in filter(None, path.encode().split(b"/")):
            if not (isinstance(handle, h5g.GroupID) and handle.links.exists(name)):
                return None
            parent, handle = handle, follow(handle, name)
            if handle is None:
                raise BrokenLinkError(f"{name.decode()}: {breakage_of(parent, name).cause}")
        if handle.fileno == self.root.handle.fileno:
            return self._describe(handle)
        return HDF5Object(handle, None, None)

    def _describe(self, handle: ObjectID) -> HDF5Object:
        """Add its address and its header to the handle of an object in this file."""
        address = address_of(handle)
        return HDF5Object(handle, address, self.metadata.header(address))

    def group(self, parent: HDF5Object, path: str) -> HDF5Object | None:
        """The group at a path below ``parent``, or None if no group is there."""
        found = self.open(parent, path)
        return found if found and isinstance(found.handle, h5g.GroupID) else None

    def links(self, group: HDF5Object) -> dict[str, int | None]:
        """The names in a group, each with the address of its object if it is a hard link."""
        return {link.name.decode(): link.address for link in links_of(group.handle)}

    def attributes(self, item: HDF5Object) -> dict[str, object]:
        """The attributes of an object, with text for bytes."""
        values = self.metadata.attributes(item.header, lambda: item.handle)
        return {name: decoded(value) for name, value in values.items()}

    def description(self, dataset: HDF5Object) -> DatasetDescription:
        """The dtype and the shape of a dataset."""
        return self.metadata.describe(dataset.handle, dataset.header)

    def scalar(self, dataset: HDF5Object) -> object:
        """The value of a dataset without dimensions."""
        info = self._file.info if dataset.address else FileInfo(h5py.Dataset(dataset.handle).file)
        return decoded(read_scalar(dataset.handle, self.description(dataset).dtype, info))

    def array(self, dataset: HDF5Object) -> h5py.Dataset:
        """The dataset as hdmf would hand it out, and read through fastnwb."""
        dtype = self.description(dataset).dtype
        array = h5py.Dataset(dataset.handle, readonly=True)
        is_external = dataset.address is None
        adopt_dataset(array, FileInfo(array.file) if is_external else self._file.info, dtype)
        return StrDataset(array, None) if h5py.check_vlen_dtype(dtype) is str else array

    def paths_at(self, addresses: Array) -> Array:
        """The paths of the objects that references point at."""
        distinct, inverse = np.unique(addresses, return_inverse=True)
        paths = [self.metadata.paths.at(address) for address in distinct.tolist()]
        if None in paths:
            raise OSError("it has a null reference, or one to an object without a path")
        return np.array([decoded(path) for path in paths], object)[inverse]


def column_names(attribute: object) -> list[str]:
    """The distinct names in ``colnames``. Writers store none, or one, in several ways."""
    if attribute is None or isinstance(attribute, h5py.Empty):
        return []
    names = np.asarray(attribute).ravel().tolist()
    return list(dict.fromkeys(str(decoded(name)) for name in names if name))


def decoded(value: object) -> object:
    """Text for bytes. Bytes that are not UTF-8 stay as they are, as pynwb leaves them in a list."""
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return value
