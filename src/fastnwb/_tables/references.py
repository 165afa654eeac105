"""Columns of object references and of compounds. Each object is looked up once for a file."""

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5t
from hdmf.container import AbstractContainer

from fastnwb._planning.axes import Array, Indices
from fastnwb._planning.keys import Picked
from fastnwb._storage.dataset import FastDataset
from fastnwb._storage.shortcuts.hdf5 import ThroughHDF5
from fastnwb._storage.stored import Element
from fastnwb._tables.columns import Stock
from fastnwb._tables.row_keys import Rows, parse_rows

# A loop that stops early has then resolved few references in vain.
ITERATION_BATCH_ROWS = 64

ADDRESS = np.dtype(np.uint64)


def reference_getitem(stock: Stock, wrapper: Any, arg: Any) -> Any:
    rows = _rows(wrapper, arg)
    if rows is None or h5py.check_ref_dtype(wrapper.dataset.dtype) is not h5py.Reference:
        return stock(wrapper, arg)
    key = slice(rows, rows + 1) if isinstance(rows, int) else rows
    addresses = _read_as(wrapper.dataset, key, Element(ADDRESS, h5t.STD_REF_OBJ))
    objects = _resolve(wrapper, key, addresses, None)
    return objects[0] if isinstance(rows, int) else objects


def reference_iter(stock: Stock, wrapper: Any) -> Iterator[Any]:
    if _rows(wrapper, slice(None)) is None:
        return stock(wrapper)
    return _in_batches(wrapper)


def _in_batches(wrapper: Any) -> Iterator[Any]:
    rows = range(len(wrapper))
    for start in rows[::ITERATION_BATCH_ROWS]:
        batch = slice(start, start + ITERATION_BATCH_ROWS)
        try:
            objects = wrapper[batch]
        except (KeyError, ValueError):
            # A bad reference raises when the loop gets to it, and no sooner.
            objects = map(wrapper.__getitem__, rows[batch])
        yield from objects


def compound_getitem(stock: Stock, wrapper: Any, arg: Any) -> Any:
    rows = _rows(wrapper, arg)
    if rows is None or wrapper.dataset.dtype.names is None:
        return stock(wrapper, arg)
    key = slice(rows, rows + 1) if isinstance(rows, int) else rows
    dataset = wrapper.dataset
    kinds = dict(zip(dataset.dtype.names, wrapper.types, strict=True))
    references = [name for name, kind in kinds.items() if kind is h5py.Reference]
    if references:
        raw = _read_as(dataset, key, _with_addresses(dataset, references))
        values = np.zeros(len(raw), dataset.dtype)
        for name in kinds:
            if name in references:
                objects = _resolve(wrapper, key, raw[name], name)
                values[name] = np.fromiter(objects, object, len(raw))
            else:
                values[name] = raw[name]
    else:
        values = dataset[key]
    for name in (name for name, kind in kinds.items() if kind is str):
        values[name] = [v.decode() if isinstance(v, bytes) else v for v in values[name]]
    return values[0] if isinstance(rows, int) else values


def _rows(wrapper: Any, arg: Any) -> Rows | Picked | None:
    """None for data and keys that are stock's business, such as the name of a field."""
    dataset = wrapper.dataset
    if type(dataset) is not FastDataset:
        return None
    stored = dataset._fastnwb_reader.stored
    stored.check_open()
    if len(stored.shape) != 1 or arg is Ellipsis or isinstance(arg, (str, h5py.MultiBlockSlice)):
        return None
    if isinstance(arg, tuple) and not arg:
        return slice(None)
    return arg if type(arg) is Picked else parse_rows(arg, stored.shape[0])


def _read_as(dataset: FastDataset, key: Any, element: Element) -> Array:
    shortcut = dataset._fastnwb_shortcut
    values = shortcut.read(dataset, key, element) if isinstance(shortcut, ThroughHDF5) else None
    return dataset._fastnwb_reader.read(key, element) if values is None else values


def _with_addresses(dataset: FastDataset, references: list[str]) -> Element:
    """The compound with a plain file address in place of each reference object."""
    known = dataset._fastnwb_reader.stored.file.resolved
    fields = dataset.dtype
    key = (_with_addresses, dataset._fastnwb_reader)
    if key not in known:
        dtype = np.dtype([(n, ADDRESS if n in references else fields[n]) for n in fields.names])
        memory_type = h5t.create(h5t.COMPOUND, dtype.itemsize)
        for name, (member, offset, *_) in (dtype.fields or {}).items():
            member_type = h5t.STD_REF_OBJ if name in references else h5t.py_create(member)
            memory_type.insert(name.encode(), offset, member_type)
        known[key] = Element(dtype, memory_type)
    return known[key]


def _resolve(wrapper: Any, key: Any, addresses: Array, field: str | None) -> list[Any]:
    """The containers, or the builders, at the addresses that ``key`` holds."""
    dataset, manager = wrapper.dataset, wrapper.io.manager
    known = dataset._fastnwb_reader.stored.file.resolved.setdefault(type(wrapper).get_object, {})
    listed = addresses.tolist()
    objects, unknown = {}, {}
    for address, position in dict(zip(listed, range(len(listed)), strict=True)).items():
        objects[address], builder = known.get(address, (None, None))
        # An export empties the manager, which from then on hands out new containers.
        stale = builder is not None and manager.get_builder(objects[address]) is not builder
        if stale or address not in known:
            unknown[address] = position
    if unknown:
        # h5py cannot make a reference from an address, so read one row that holds each.
        rows = _rows_of(key, len(dataset))
        holders = dataset[[rows[i] for i in unknown.values()]]
        for address, reference in zip(unknown, holders[field] if field else holders, strict=True):
            found = objects[address] = wrapper.get_object(_open(dataset, reference))
            builder = manager.get_builder(found) if isinstance(found, AbstractContainer) else None
            known[address] = found, builder
    return list(map(objects.__getitem__, listed))


def _open(dataset: FastDataset, reference: h5py.Reference) -> Any:
    target = h5py.h5r.dereference(reference, dataset.id) if reference else None
    return h5py.Group(target) if isinstance(target, h5py.h5g.GroupID) else dataset.file[reference]


def _rows_of(key: slice | Indices | Picked, length: int) -> range | Indices:
    if isinstance(key, slice):
        return range(length)[key]
    return key.indices() if isinstance(key, Picked) else key
