"""The members of groups, without builders or containers."""

from functools import partial
from typing import NamedTuple

import h5py
import h5py.h5o as h5o
import numpy as np
from h5py import h5d, h5g
from hdmf.utils import StrDataset

from fastnwb._arrays.protocols import Values
from fastnwb._hdf5.dataset import adopt_in_place
from fastnwb._hdf5.files import OpenFile
from fastnwb._hdf5.metadata.file import Metadata, read_scalar
from fastnwb._hdf5.metadata.objects import ObjectID, address_of, links_of
from fastnwb._hdf5.metadata.parsing import Header
from fastnwb._hdf5.prefetch.objects import prefetch_all
from fastnwb._places.opened import Opened
from fastnwb._selection.axes import Array


class Member(NamedTuple):
    """Only a member of this very file has an address and a header."""

    handle: ObjectID
    address: int | None
    header: Header | None


class Members:
    def __init__(self, file: Opened) -> None:
        self.file = file
        self._metadata = Metadata(
            file.file.id, file.facts, b"/general", partial(prefetch_all, file.remote)
        )
        self.root = self._metadata.root
        self._metadata.paths.known[address_of(self.root)] = b"/"

    def at(self, group: h5g.GroupID, path: str) -> Member | None:
        """None if there is none, or the link to it is broken."""
        try:
            handle = h5o.open(group, path.encode())
        except KeyError:
            return None
        if handle.fileno == self.root.fileno:
            address = address_of(handle)
            return Member(handle, address, self._metadata.header(address))
        if self.file.remote is not None:
            raise OSError(f"'{path}' is in another file, which a URL cannot reach")
        return Member(handle, None, None)

    def names_in(self, group: h5g.GroupID) -> list[str]:
        return [link.name.decode() for link in links_of(group)]

    def attributes(self, member: Member) -> dict[str, object]:
        values = self._metadata.attributes(member.header, lambda: member.handle)
        return {name: decoded(value) for name, value in values.items()}

    def scalar_or_array(self, member: Member) -> Values:
        """A scalar as its value, and any other dataset as hdmf wraps it. None for a group."""
        if not isinstance(member.handle, h5d.DatasetID):
            return None
        dtype, shape, _, _ = self._metadata.describe(member.handle, member.header)
        if shape == ():
            return decoded(read_scalar(member.handle, dtype))
        dataset = h5py.Dataset(member.handle, readonly=True)
        is_here = member.address is not None
        adopt_in_place(dataset, self.file.facts if is_here else OpenFile(dataset.file), dtype)
        return StrDataset(dataset, None) if h5py.check_vlen_dtype(dtype) is str else dataset

    def paths_at(self, addresses: Array) -> Array:
        """The targets of object references."""
        distinct, inverse = np.unique(addresses, return_inverse=True)
        paths = [self._metadata.paths.at(address) for address in distinct.tolist()]
        if None in paths:
            raise OSError("it has a null reference, or one to an object without a path")
        return np.array([decoded(path) for path in paths], object)[inverse]

    def dtype_and_shape(self, member: Member) -> tuple[np.dtype[np.generic], tuple[int, ...]]:
        dtype, shape, _, _ = self._metadata.describe(member.handle, member.header)
        return dtype, shape or ()


def decoded(value: object) -> object:
    return value.decode() if isinstance(value, bytes) else value


def texts(values: object) -> list[str]:
    """An attribute that lists names. Writers store none, or one, in several ways."""
    listed = [] if values is None or isinstance(values, h5py.Empty) else np.ravel(values).tolist()  # type: ignore[call-overload]
    return [str(decoded(value)) for value in listed if value]
