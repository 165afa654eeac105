"""Columns of object references and of compounds. Each object is looked up once for a file."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
from hdmf.backends.io import HDMFIO
from hdmf.container import AbstractContainer

from fastnwb._arrays.protocols import ArrayReader, References, Values, reader_of
from fastnwb._errors import RowKeyError
from fastnwb._selection.axes import Array, Indices
from fastnwb._selection.keys import AxisKey
from fastnwb._tables.columns import Stock
from fastnwb._tables.row_keys import Rows, parse_rows

# A loop that stops early has then resolved few references in vain.
ITERATION_BATCH_ROWS = 64


class Wrapper(Protocol):
    """What hdmf puts around an array of references or compounds."""

    dataset: object
    io: HDMFIO
    # For a compound: hdmf's name for the type of each field, and the type if it is special.
    dtype: Sequence[str]
    types: Sequence[type | None]

    def get_object(self, stored: object) -> object: ...

    def __len__(self) -> int: ...

    def __getitem__(self, arg: object) -> Values: ...


def reference_getitem(stock: Stock, wrapper: Wrapper, arg: object) -> Values:
    reader = _list_reader(wrapper)
    references = reader.references() if reader else None
    rows = _rows(reader, arg) if reader else None
    if reader is None or references is None or rows is None:
        return stock(wrapper, arg)
    key = slice(rows, rows + 1) if isinstance(rows, int) else rows
    objects = _resolve(wrapper, reader, references, key, references.read(key), None)
    return objects[0] if isinstance(rows, int) else objects


def reference_iter(stock: Stock, wrapper: Wrapper) -> Iterator[object]:
    reader = _list_reader(wrapper)
    return _in_batches(wrapper) if reader and reader.references() else stock(wrapper)


def _in_batches(wrapper: Wrapper) -> Iterator[object]:
    rows = range(len(wrapper))
    for start in rows[::ITERATION_BATCH_ROWS]:
        batch = slice(start, start + ITERATION_BATCH_ROWS)
        try:
            objects: Iterable[object] = wrapper[batch]
        except (KeyError, ValueError):
            # A bad reference raises when the loop gets to it, and no sooner.
            objects = map(wrapper.__getitem__, rows[batch])
        yield from objects


def compound_getitem(stock: Stock, wrapper: Wrapper, arg: object) -> Values:
    reader = _list_reader(wrapper)
    rows = _rows(reader, arg) if reader else None
    if reader is None or rows is None or reader.dtype.names is None:
        return stock(wrapper, arg)
    references = reader.references()
    if references is None and "region" in wrapper.dtype:
        return stock(wrapper, arg.indices() if isinstance(arg, AxisKey) else arg)
    key = slice(rows, rows + 1) if isinstance(rows, int) else rows
    if references is None:
        values = reader.read(key)
    else:
        raw = references.read(key)
        values = np.zeros(len(raw), references.dtype)
        for name in reader.dtype.names:
            if name in (references.fields or ()):
                objects = _resolve(wrapper, reader, references, key, raw[name], name)
                values[name] = np.fromiter(objects, object, len(raw))
            else:
                values[name] = raw[name]
    for name, kind in zip(reader.dtype.names, wrapper.types, strict=True):
        if kind is str:
            values[name] = [v.decode() if isinstance(v, bytes) else v for v in values[name]]
    return values[0] if isinstance(rows, int) else values


def _list_reader(wrapper: Wrapper) -> ArrayReader | None:
    reader = reader_of(wrapper.dataset)
    if reader is None:
        return None
    reader.check_open()
    return reader if len(reader.shape) == 1 else None


def _rows(reader: ArrayReader, arg: object) -> Rows | AxisKey | None:
    """None for keys that are stock's business, such as the name of a field."""
    if isinstance(arg, AxisKey):
        return arg
    try:
        return (
            slice(None) if isinstance(arg, tuple) and not arg else parse_rows(arg, reader.shape[0])
        )
    except RowKeyError:
        return None


def _resolve(
    wrapper: Wrapper,
    reader: ArrayReader,
    references: References,
    key: slice | Indices | AxisKey,
    tokens: Array,
    field: str | None,
) -> list[object]:
    """The containers, or the builders, that the references at ``key`` stand for."""
    manager = wrapper.io.manager
    known = references.known.setdefault(type(wrapper).get_object, {})
    listed = tokens.tolist()
    objects, unknown = {}, {}
    for token, position in dict(zip(listed, range(len(listed)), strict=True)).items():
        objects[token], builder = known.get(token, (None, None))
        # An export empties the manager, which from then on hands out new containers.
        stale = builder is not None and manager.get_builder(objects[token]) is not builder
        if stale or token not in known:
            unknown[token] = position
    if unknown:
        rows = _rows_of(key, reader.shape[0])
        holders = {token: int(rows[position]) for token, position in unknown.items()}
        for token, target in zip(unknown, references.targets(holders, field), strict=True):
            found = objects[token] = wrapper.get_object(target)
            builder = manager.get_builder(found) if isinstance(found, AbstractContainer) else None
            known[token] = found, builder
    return list(map(objects.__getitem__, listed))


def _rows_of(key: slice | Indices | AxisKey, length: int) -> range | Indices:
    if isinstance(key, slice):
        return range(length)[key]
    return key.indices() if isinstance(key, AxisKey) else key
