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
    addresses = wrapper.dataset._fastnwb_reader.read(key, Element(ADDRESS, h5t.STD_REF_OBJ))
    objects = _resolve(wrapper, key, addresses, None).tolist()
    return objects[0] if isinstance(rows, int) else objects


def reference_iter(stock: Stock, wrapper: Any) -> Iterator[Any]:
    if _rows(wrapper, slice(None)) is None:
        return stock(wrapper)
    starts = range(0, len(wrapper), ITERATION_BATCH_ROWS)
    return (item for start in starts for item in wrapper[start : start + ITERATION_BATCH_ROWS])


def compound_getitem(stock: Stock, wrapper: Any, arg: Any) -> Any:
    rows = _rows(wrapper, arg)
    if rows is None or wrapper.dataset.dtype.names is None:
        return stock(wrapper, arg)
    key = slice(rows, rows + 1) if isinstance(rows, int) else rows
    dataset = wrapper.dataset
    kinds = dict(zip(dataset.dtype.names, wrapper.types, strict=True))
    references = [name for name, kind in kinds.items() if kind is h5py.Reference]
    if references:
        raw = dataset._fastnwb_reader.read(key, _with_addresses(dataset, references))
        values = np.zeros(len(raw), dataset.dtype)
        for name in kinds:
            is_reference = name in references
            values[name] = _resolve(wrapper, key, raw[name], name) if is_reference else raw[name]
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


def _with_addresses(dataset: FastDataset, references: list[str]) -> Element:
    """The compound with a plain file address in place of each reference object."""
    known = dataset._fastnwb_file.resolved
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


def _resolve(wrapper: Any, key: slice | Indices | Picked, addresses: Array, field: Any) -> Array:
    """The containers, or the builders, at the addresses that ``key`` holds."""
    dataset, manager = wrapper.dataset, wrapper.io.manager
    known = dataset._fastnwb_file.resolved.setdefault(type(wrapper).get_object, {})
    if len(addresses) < 2:
        distinct, inverse = addresses, np.zeros(len(addresses), np.intp)
    else:
        distinct, inverse = np.unique(addresses, return_inverse=True)
    objects = np.empty(len(distinct), object)
    unknown = []
    for i, address in enumerate(distinct.tolist()):
        found, builder = known.get(address, (None, None))
        # An export empties the manager, which from then on hands out new containers.
        if found is None or (builder is not None and manager.get_builder(found) is not builder):
            unknown.append(i)
        objects[i] = found
    if unknown:
        # h5py cannot make a reference from an address, so read one row that holds each.
        holders = np.empty(len(distinct), np.int64)
        holders[inverse] = _positions(key, len(dataset))
        stored, file = dataset[holders[unknown]], dataset.file
        for i, reference in zip(unknown, stored if field is None else stored[field], strict=True):
            found = objects[i] = wrapper.get_object(file[reference])
            builder = manager.get_builder(found) if isinstance(found, AbstractContainer) else None
            known[int(distinct[i])] = found, builder
    return objects[inverse]


def _positions(key: slice | Indices | Picked, length: int) -> Indices:
    if isinstance(key, slice):
        return np.arange(*key.indices(length))
    return key.indices() if isinstance(key, Picked) else key
