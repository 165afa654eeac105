"""What a survey asks of one file, whatever its format."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import Protocol

import pandas as pd
from hdmf.backends.io import HDMFIO
from hdmf.build import GroupBuilder
from hdmf.common import DynamicTable
from pynwb import NWBFile

from fastnwb._places.opened import Opened
from fastnwb._places.stores import open_store, read_fast
from fastnwb._plugin.urls import is_nwb
from fastnwb._selection.axes import Indices
from fastnwb._surveys.built import BuiltTable
from fastnwb._surveys.columns import StoredTable
from fastnwb._surveys.fields import built_fields, stored_fields
from fastnwb._surveys.members import Members
from fastnwb._zarr.places import is_store


class Table(Protocol):
    @property
    def is_scalar(self) -> dict[str, bool]:
        """Each column, and whether it has one number, boolean or text for each row."""

    def has(self, name: str) -> bool:
        """Also for "id", and for a name that follows a region."""

    def read(self, rows: slice | Indices, names: list[str]) -> pd.DataFrame:
        """A frame that outlives the file."""


class Source(Protocol):
    def fields(self, names: Collection[str]) -> dict[str, object]:
        """As pynwb has them, but that any list is a tuple. None for what the file lacks."""

    def table(self, path: str) -> Table | None: ...


@contextmanager
def opened(place: str, options: Mapping[str, object], patterns: Sequence[str]) -> Iterator[Source]:
    """``patterns`` are the objects that an HDF5 file behind a URL is to fetch ahead."""
    if is_store(place):
        with open_store(place, options) as io:
            yield _ZarrSource(io)
        return
    if os.path.isdir(place):
        raise OSError("it is a folder, which is searched only if it is given alone")
    with (
        closing(Opened(place, options, needed=patterns)) as file,
        nullcontext() if file.remote is None else file.remote.reporting_faults(),
    ):
        if not is_nwb(file.file):
            raise OSError("it is no NWB file of version 2 or later")
        yield _HDF5Source(file)


class _HDF5Source:
    def __init__(self, file: Opened) -> None:
        self._members = Members(file)

    def fields(self, names: Collection[str]) -> dict[str, object]:
        return stored_fields(self._members, names)

    def table(self, path: str) -> Table | None:
        return StoredTable.at(self._members, path)


class _ZarrSource:
    """It is built whole, since only hdmf-zarr knows how each of its releases lays out a store."""

    def __init__(self, io: HDMFIO) -> None:
        self._manager, self._nwb = io.manager, read_fast(io)
        if not isinstance(self._nwb, NWBFile):
            raise OSError("it is no NWB file of version 2 or later")

    def fields(self, names: Collection[str]) -> dict[str, object]:
        return built_fields(self._nwb, names)

    def table(self, path: str) -> Table | None:
        group = self._manager.get_builder(self._nwb)
        for name in filter(None, path.split("/")):
            group = group.links[name].builder if name in group.links else group.groups.get(name)
            if not isinstance(group, GroupBuilder):
                return None
        table = self._manager.construct(group) if "colnames" in group.attributes else None
        return BuiltTable(table, self._manager) if isinstance(table, DynamicTable) else None
