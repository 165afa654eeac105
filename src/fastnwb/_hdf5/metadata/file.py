"""The metadata of one open file."""

from collections.abc import Callable
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5g, h5s

from fastnwb._hdf5.calls import MemoryType
from fastnwb._hdf5.files import OpenFile
from fastnwb._hdf5.metadata.attributes import decode_attributes
from fastnwb._hdf5.metadata.objects import ObjectID, Paths, high_level
from fastnwb._hdf5.metadata.parsing import Header, Unsupported, parse_header, stored_bytes
from fastnwb._hdf5.metadata.superblock import has_headers_in_place
from fastnwb._hdf5.metadata.values import Form, Memo, Strings, form_of, size_of


class Description(NamedTuple):
    """What HDF5 has said about a dataset. Only a scalar has a form."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None
    maxshape: tuple[int | None, ...]
    form: Form


_descriptions: Memo[Description] = Memo()


class Metadata:
    """What is learnt while a file opens. It is dropped afterwards, as a file may be written to."""

    def __init__(
        self,
        file_id: h5py.h5f.FileID,
        file: OpenFile,
        likely_targets: bytes,
        before_search: Callable[[], None],
    ) -> None:
        self.root: h5g.GroupID = h5g.open(file_id, b"/")
        self.paths = Paths(self.root, likely_targets, before_search)
        source = file.remote or file.local
        usual = file.has_usual_sizes and not file.user_block_bytes
        self._strings: Strings | None = None
        if source and usual and has_headers_in_place(source.read_bytes):
            self._strings = Strings(source.read_bytes)

    def header(self, address: int) -> Header | None:
        """None if the object is for HDF5 alone to read."""
        try:
            return None if self._strings is None else parse_header(self._strings.read, address)
        except Unsupported:
            return None

    def attributes(
        self, header: Header | None, opened: Callable[[], ObjectID]
    ) -> dict[str, object]:
        """As h5py gives them, and in its order, but that a reference may come as an `Address`."""
        try:
            if header is not None and self._strings is not None:
                return decode_attributes(header, opened, self._strings)
        except Unsupported:
            pass
        return dict(high_level(opened()).attrs.items())

    def describe(self, dataset: h5d.DatasetID, header: Header | None) -> Description:
        known = None if header is None else _descriptions.get(header.description)
        if known is None:
            dtype, space = dataset.dtype, dataset.get_space()
            limits = space.get_simple_extent_dims(True) or ()
            maxshape = tuple(None if limit == h5s.UNLIMITED else limit for limit in limits)
            form = form_of(dtype, dataset.get_type()) if space.shape == () else "other"
            known = Description(dtype, space.shape, maxshape, form)
            if header is not None:
                _descriptions.add(header.description, known)
        return known

    def known_scalar(self, header: Header | None) -> tuple[np.dtype[Any], object] | None:
        """The dtype and the value, for a number or a string like one that HDF5 has opened.

        Opening it would take ten times as long as this.
        """
        known = _descriptions.get(header.description) if header and header.fully_checked else None
        if not (known and header and self._strings) or known.form not in ("numbers", "strings"):
            return None
        try:
            data = stored_bytes(self._strings.read, header, size_of(known.form, known.dtype))
            if known.form == "strings":
                return known.dtype, self._strings.at(data, 0)
        except Unsupported:
            return None
        return known.dtype, np.ndarray((), known.dtype, data)[()]


def read_scalar(dataset: h5d.DatasetID, dtype: np.dtype[Any]) -> object:
    scalar = np.zeros((), dtype)
    dataset.read(h5s.ALL, h5s.ALL, scalar, MemoryType.of(dtype).type_id)
    return scalar[()]
