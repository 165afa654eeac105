"""Make a dataset like one of the source, and fill it with the kept rows, box by box."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from math import prod
from operator import mul
from typing import Any, TypeAlias

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.threads import run_jobs
from fastnwb._engine.selection import grid
from fastnwb._engine.selection.axes import Array, Axis, Stride
from fastnwb._engine.selection.keys import AxisKey
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.cutting import Change
from fastnwb._saving.exact_text import exact_type, has_fixed_text
from fastnwb._saving.pipelines import filters_for, set_filters, takes_any_chunks
from fastnwb._storage.hdf5 import filters
from fastnwb._storage.hdf5.dataset import DatasetReader
from fastnwb._storage.hdf5.stored_chunks import may_be_raw

# A box is read and written in one go. From a URL this much keeps all requests busy.
BOX_BYTES = 32 * 2**20
# What a string or a reference is taken to need in memory.
OBJECT_BYTES = 256
# The length of a text shows only once it is read. So few are read at first, and then up to four
# times as many each time, to a number that keeps a sudden run of long ones small.
FIRST_TEXTS, TEXTS_GROWTH, MAX_TEXTS = 16, 4, 4096
# Stored chunks are asked for in lists of this length, which bounds the memory for tiny ones.
MAX_BOX_CHUNKS = 4096

Box: TypeAlias = tuple[slice, ...]


class DatasetCopy:
    """A new dataset, and the way to fill it.

    ``reader`` reads the source, unless that is a scalar or has an array dtype. ``finish`` takes the
    values that were read, and gives those to write. A reader gives references as addresses.
    """

    def __init__(
        self,
        source: h5py.Dataset,
        reader: DatasetReader | None,
        change: Change,
        finish: Callable[[Array], Array],
    ) -> None:
        self.source, self._reader, self._change, self._finish = source, reader, change, finish
        self._creation = source.id.get_create_plist()
        shape = source.shape
        self._kept = [
            change.axes.get(axis) or KeptRows.from_to(0, length)
            for axis, length in enumerate(shape or ())
        ]
        self.rows = self._kept[0] if shape else KeptRows.from_to(0, 0)
        self.shape = tuple(kept.count for kept in self._kept) if shape else shape
        self.nbytes = 0 if shape is None else prod(self.shape) * source.dtype.itemsize
        self._chunks = source.chunks
        if self._chunks and takes_any_chunks(source):
            self._chunks = tuple(
                min(chunk, max(self.shape[axis], 1)) if axis in change.axes else chunk
                for axis, chunk in enumerate(self._chunks)
            )
        # Whether its rows are narrower than those of the source.
        self.is_narrowed = any(change.axes)
        is_packed_anew = bool(change.axes or change.edit)
        self._pipeline, self._has_same_filters = filters_for(source, is_packed_anew)
        self._has_fill = self._creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED

    def create(self, group: h5py.Group, name: str) -> h5py.Dataset:
        """Make the dataset. Virtual, external and compact ones become contiguous."""
        source, dtype = self.source, self._change.dtype
        creation = h5p.create(h5p.DATASET_CREATE)
        creation.set_obj_track_times(False)
        creation.set_attr_creation_order(self._creation.get_attr_creation_order())
        space = source.id.get_space()
        if self.shape:
            limits = (
                h5s.UNLIMITED if limit is None else max(size, chunk)
                for size, chunk, limit in zip(
                    self.shape, self._chunks or self.shape, source.maxshape, strict=True
                )
            )
            space = h5s.create_simple(self.shape, tuple(limits) if self._chunks else None)
        if self._chunks:
            creation.set_chunk(self._chunks)
        set_filters(creation, self._pipeline)
        if self._has_fill and source.dtype.kind in "biufc":
            creation.set_fill_value(np.array(source.fillvalue, source.dtype))
        stored_type = source.id.get_type().copy() if dtype is None else h5t.py_create(dtype)
        names = h5p.create(h5p.LINK_CREATE)
        names.set_char_encoding(h5t.CSET_ASCII if name.isascii() else h5t.CSET_UTF8)
        raw_name = name.encode(errors="surrogateescape")
        access = h5p.create(h5p.DATASET_ACCESS)
        if self._chunks and _has_any_length(source.dtype):  # whose chunks are filled bit by bit
            access.set_chunk_cache(MAX_BOX_CHUNKS, BOX_BYTES, 1.0)
        handle = h5d.create(group.id, raw_name, stored_type, space, creation, names, access)
        self._target = h5py.Dataset(handle)
        return self._target

    def fill(self) -> Iterator[int]:
        """Write the values, and yield the number of their bytes after each box."""
        if not self.nbytes:
            return
        if self._reader is None:
            values = np.asarray(self.source[...])
            for axis, kept in self._change.axes.items():
                values = values.take(kept.indices(), axis)
            self._write((), self._finish(self._edited(values, 0)))
            yield self.nbytes
            return
        for box in self._boxes():
            if _has_any_length(self.source.dtype):
                yield from self._copy_texts(box)
                continue
            for rest in self._copy_stored(box) if self._can_copy_stored() else [box]:
                self._write(rest, self._read(rest))
            self._reader.storage().cache.keep_only(self._shared_with_next(box))
            yield prod(axis.count for axis in _axes_of(box)) * self.source.dtype.itemsize

    def _copy_texts(self, box: Box) -> Iterator[int]:
        """Copy a box of values of any length, in as many rows at a time as fit into `BOX_BYTES`."""
        in_row = prod(axis.count for axis in _axes_of(box)[1:])
        start, wanted = box[0].start, FIRST_TEXTS
        while start < box[0].stop:
            stop = min(start + max(wanted // in_row, 1), box[0].stop)
            rows, count = (slice(start, stop), *box[1:]), (stop - start) * in_row
            values = self._read(rows)
            self._write(rows, values)
            fitting = count * BOX_BYTES // max(_bytes_held(values), 1)
            del values
            start, wanted = stop, min(fitting, wanted * TEXTS_GROWTH, MAX_TEXTS) or 1
            yield count * self.source.dtype.itemsize

    def _shared_with_next(self, box: Box) -> set[tuple[int, ...]]:
        """The chunks of the source in which the box below this one starts."""
        chunks, stop = self.source.chunks, box[0].stop
        if not chunks or stop == self.rows.count:
            return set()
        return set(grid.touched_origins(self._in_source((slice(stop, stop + 1), *box[1:])), chunks))

    def _in_source(self, box: Box) -> list[Axis]:
        """The indices of the source that a box of the new dataset holds."""
        return [kept.stored(axis) for kept, axis in zip(self._kept, _axes_of(box), strict=True)]

    def _boxes(self) -> Iterator[Box]:
        """Cut the new dataset into boxes of whole chunks.

        They go down the rows first, since each shares chunks of the source with the one before.
        """
        dtype = self.source.dtype
        unit = self._chunks or (1,) * len(self.shape)
        unit_bytes = prod(unit) * (OBJECT_BYTES if dtype.hasobject else dtype.itemsize)
        most_units = max(BOX_BYTES // unit_bytes, settings.threads)
        if self._chunks:
            most_units = min(most_units, MAX_BOX_CHUNKS)
        units = grid.grid_shape(self.shape, unit)
        least = (1, *units[1:]) if self._change.edit else None  # an edit needs whole rows
        cell = tuple(map(mul, grid.bounded_cell(units, 1, most_units, least), unit))
        whole = [Stride(0, length) for length in self.shape]
        for reversed_origin in grid.touched_origins(whole[::-1], cell[::-1]):
            yield self._box_at(reversed_origin[::-1], cell)

    def _origins(self, box: Box) -> list[tuple[int, ...]]:
        """The origins of the new chunks in a box."""
        return list(grid.touched_origins(_axes_of(box), self._chunks))

    def _box_at(self, origin: tuple[int, ...], cell: tuple[int, ...]) -> Box:
        return grid.cell_slices(origin, grid.extent_at(origin, cell, self.shape))

    def _can_copy_stored(self) -> bool:
        """Whether each new chunk is one of the source."""
        source, change = self.source, self._change
        is_same_form = self._chunks and self._chunks == source.chunks and not source.dtype.hasobject
        is_aligned = is_same_form and len(self.rows.starts) == 1 and not self.is_narrowed
        is_aligned = is_aligned and self.rows.starts[0] % self._chunks[0] == 0
        # Only a number is kept as the fill value. Any other must be written where it is read.
        keeps_fill = not self._has_fill or source.dtype.kind in "biufc"
        return bool(is_aligned and self._has_same_filters and keeps_fill and change.edit is None)

    def _copy_stored(self, box: Box) -> list[Box]:
        """Copy the chunks of a box as they are stored. Returns those for which that fails."""
        assert self._reader is not None
        storage, first = self._reader.storage(), int(self.rows.starts[0])
        # A last chunk that was cut short would take dropped rows along.
        whole_rows = self.rows.count
        if first + whole_rows < self.source.shape[0]:
            whole_rows -= whole_rows % self._chunks[0]
        origins = [origin for origin in self._origins(box) if origin[0] < whole_rows]
        rest = []
        if box[0].stop > whole_rows:
            rest.append((slice(whole_rows, box[0].stop), *box[1:]))
        in_source = [(origin[0] + first, *origin[1:]) for origin in origins]
        with closing(storage.stored_chunks(in_source)) as chunks:
            for origin, chunk in zip(origins, chunks, strict=True):
                if chunk is not None and may_be_raw(chunk, storage.layout):
                    rest.append(self._box_at(origin, self._chunks))
                elif chunk is not None:  # one that was never written is not written now
                    self._target.id.write_direct_chunk(origin, chunk.data, chunk.mask)
        return rest

    def _read(self, box: Box) -> Array:
        assert self._reader is not None
        key = tuple(
            slice(axis.first, axis.stop, axis.step) if isinstance(axis, Stride) else AxisKey(axis)
            for axis in self._in_source(box)
        )
        references = self._reader.references()
        values = (references or self._reader).read(key)
        return self._finish(self._edited(values, box[0].start))

    def _edited(self, values: Array, first_row: int) -> Array:
        dtype, edit = self._change.dtype, self._change.edit
        if edit is None:
            return values
        edited = np.asarray(edit(values if dtype is None else values.astype(dtype), first_row))
        return edited.astype(values.dtype if dtype is None else dtype, copy=False)

    def _write(self, box: Box, values: Array) -> None:
        """Write values. Chunks of gzip are packed on threads, where HDF5 would use one."""
        target, pipeline = self._target, self._pipeline
        stored_type = target.id.get_type()
        # h5py's indexing would cut text short, and take sequences of one length for an axis.
        if has_fixed_text(values.dtype) or (box and _has_any_length(self.source.dtype)):
            space = memory = h5s.ALL
            if box:
                space, memory = target.id.get_space(), h5s.create_simple(values.shape)
                space.select_hyperslab(tuple(s.start for s in box), values.shape)
            memory_type = exact_type(self.source.dtype, stored_type)
            target.id.write(memory, space, np.array(values, order="C"), memory_type)
            return
        is_as_stored = values.dtype.kind in "biufc" and box
        is_as_stored = is_as_stored and stored_type.equal(h5t.py_create(values.dtype, logical=True))
        if not (pipeline and is_as_stored and filters.can_encode(pipeline, values.itemsize)):
            target[box] = values
            return
        packed: dict[tuple[int, ...], filters.Bytes] = {}
        fill_value = target.fillvalue

        def pack(origin: tuple[int, ...]) -> None:
            inside = zip(self._box_at(origin, self._chunks), box, strict=True)
            part = values[tuple(slice(s.start - b.start, s.stop - b.start) for s, b in inside)]
            chunk = np.full(self._chunks, fill_value, values.dtype)
            chunk[tuple(map(slice, part.shape))] = part
            packed[origin] = filters.encode(chunk, pipeline)

        origins = self._origins(box)
        run_jobs((partial(pack, origin) for origin in origins), settings.threads)
        for origin in origins:
            target.id.write_direct_chunk(origin, packed[origin])


def _has_any_length(dtype: np.dtype[Any]) -> bool:
    """Whether a value may be of any size, as a text or a sequence is."""
    fields = (dtype.base[name] for name in dtype.base.names or ())
    return h5t.check_vlen_dtype(dtype.base) is not None or any(map(_has_any_length, fields))


def _bytes_held(values: Array) -> int:
    """The memory that the objects in an array take."""
    if values.dtype.names:
        return sum(_bytes_held(values[name]) for name in values.dtype.names)
    if not values.dtype.hasobject:
        return values.nbytes
    if isinstance(values.flat[0], np.ndarray):
        return sum(cell.nbytes for cell in values.flat)
    return sum(map(sys.getsizeof, values.flat))


def _axes_of(box: Box) -> list[Stride]:
    return [Stride(item.start, item.stop - item.start) for item in box]
