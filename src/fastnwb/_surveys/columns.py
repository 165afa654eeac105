"""The columns of a table in HDF5. Plain ones are read as stored, and any other through pynwb."""

from functools import cached_property
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
from h5py import h5d, h5g
from hdmf.common import VectorData, VectorIndex

from fastnwb._arrays.protocols import Values, reader_of
from fastnwb._hdf5.metadata.objects import address_of, high_level
from fastnwb._hdf5.prefetch.objects import prefetch_objects
from fastnwb._opening.parts import METADATA_PATTERNS
from fastnwb._plugin.io import FastNWBHDF5IO
from fastnwb._plugin.seams import install
from fastnwb._selection.axes import Indices
from fastnwb._surveys.built import BuiltTable
from fastnwb._surveys.members import Member, Members, texts
from fastnwb._tables import frames
from fastnwb._tables.columns import unwrap
from fastnwb._tables.row_keys import axis_of_rows

# The schema of any other table may make dates of a text column.
KNOWN_NAMESPACES = ("core", "hdmf-common")


class Column(NamedTuple):
    """``levels`` are its values, and then its indexes from the inside out."""

    levels: list[Member]
    is_scalar: bool
    is_plain: bool
    is_region: bool


class StoredTable:
    def __init__(self, members: Members, path: str, group: Member, own: dict[str, object]) -> None:
        self._members, self._path = members, path
        self.columns = self._columns_in(group, own)
        for category in texts(own.get("categories")):
            if (inner := members.at(group.handle, category)) is not None:
                for name, column in self._columns_in(inner, members.attributes(inner)).items():
                    self.columns.setdefault(f"{category}.{name}", column)
        self.is_scalar = {name: column.is_scalar for name, column in self.columns.items()}
        ids = members.at(group.handle, "id")
        self._ids = self._built.table.id.data if ids is None else members.scalar_or_array(ids)
        self.length = len(self._ids)

    @classmethod
    def at(cls, members: Members, path: str) -> "StoredTable | None":
        group = members.at(members.root, path)
        if group is None or not isinstance(group.handle, h5g.GroupID):
            return None
        own = members.attributes(group)
        return cls(members, path, group, own) if "colnames" in own else None

    def _columns_in(self, group: Member, own: dict[str, object]) -> dict[str, Column]:
        """``own`` are the attributes of the group."""
        members = self._members
        listed = ((name, members.at(group.handle, name)) for name in members.names_in(group.handle))
        stored = {n: m for n, m in listed if m and isinstance(m.handle, h5d.DatasetID)}
        attributes = {name: members.attributes(member) for name, member in stored.items()}
        index_of = {
            _address(stored[name], found["target"]): name
            for name, found in attributes.items()
            if "target" in found
        }
        columns = {}
        for name in texts(own["colnames"]):
            if name not in stored:
                raise OSError(f"table '{self._path}' lacks its column '{name}'")
            chain = [name]
            while (outer := index_of.pop(address_of(stored[chain[-1]].handle), None)) is not None:
                chain.append(outer)
            dtype, shape = members.dtype_and_shape(stored[name])
            is_text, is_region = h5py.check_string_dtype(dtype), "table" in attributes[name]
            is_simple = bool(is_text or dtype.kind in "biufc") and not is_region
            kinds = [attributes[level].get("neurodata_type") for level in chain]
            is_flat = len(chain) == len(shape) == 1
            refers = is_flat and h5py.check_ref_dtype(dtype) is h5py.Reference
            is_plain = (
                (is_simple or (refers and stored[name].address is not None))
                and kinds == ["VectorData", *["VectorIndex"] * (len(chain) - 1)]
                and (not is_text or own.get("namespace") in KNOWN_NAMESPACES)
            )
            levels = [stored[level] for level in chain]
            columns[name] = Column(levels, is_simple and is_flat, is_plain, is_region)
        return columns

    def has(self, name: str) -> bool:
        if name == "id" or name in self.columns:
            return True
        regions = (head for head, column in self.columns.items() if column.is_region)
        through = any(name.startswith(f"{head}.") for head in regions)
        return through and self._built.has(name)

    def read(self, rows: slice | Indices, names: list[str]) -> pd.DataFrame:
        plain = {
            name: [self._members.scalar_or_array(level) for level in self.columns[name].levels]
            for name in names
            if name in self.columns and self.columns[name].is_plain
        }
        outermost = [self._ids, *(levels[-1] for levels in plain.values())]
        if any(len(data) != self.length for data in outermost):
            raise OSError(f"the columns of table '{self._path}' differ in length")
        if ids_reader := reader_of(self._ids):
            axis, readers = axis_of_rows(rows, self.length), map(reader_of, map(unwrap, outermost))
            ids_reader.prefetch((reader, axis) for reader in readers if reader)
        ids = (self._ids if ids_reader else np.asarray(self._ids))[rows]
        cells: dict[str, object] = {}
        for name in names:
            if name in plain:
                cells[name] = self._read_plain(name, plain[name], rows)
            else:
                cells[name] = ids if name == "id" else self._built.cells(name, rows)
        return frames.from_cells(ids, cells)

    def _read_plain(self, name: str, levels: list[Values], rows: slice | Indices) -> object:
        install()
        if len(levels) == 1:
            reader = reader_of(levels[0])
            references = reader.references() if reader and reader.dtype.hasobject else None
            return self._members.paths_at(references.read(rows)) if references else levels[0][rows]
        column = VectorData(name=name, description="", data=levels[0])
        for offsets in levels[1:]:
            column = VectorIndex(name=f"{column.name}_index", data=offsets, target=column)
        return column[rows]

    @cached_property
    def _built(self) -> BuiltTable:
        file = self._members.file
        if file.remote is not None:
            prefetch_objects(file.remote, METADATA_PATTERNS)
        io = FastNWBHDF5IO(file=file.file)
        vars(io)["_fastnwb_remote"] = file.remote
        file.closers.append(io.close)
        io.read(only=[self._path])
        return BuiltTable(io.get_container(file.file[self._path]), io.manager)


def _address(holder: Member, target: object) -> int:
    if isinstance(target, int):
        return target
    return address_of(high_level(holder.handle).file[target].id)
