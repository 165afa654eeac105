"""Patches for hdmf's wrappers around arrays of object references and of compounds.

Stock resolves every reference that it reads. Here a reference is read as a *token*, a hashable
value that stands for its target, and each distinct token is resolved once for a file. The same
patches serve HDF5 and Zarr.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from hdmf.backends.io import HDMFIO
from hdmf.container import AbstractContainer

from fastnwb._common.errors import RowKeyError
from fastnwb._engine.arrays.protocols import ArrayReader, References, reader_of
from fastnwb._engine.selection.axes import Array, Indices, Rows
from fastnwb._engine.selection.keys import AxisKey
from fastnwb._tables.row_keys import parse_rows

# How many references a loop resolves at a time. One that stops early has resolved few in vain.
ITERATION_BATCH_ROWS = 64


class HDMFWrapper(Protocol):
    """What hdmf and hdmf-zarr put around an array of references or compounds."""

    dataset: object
    io: HDMFIO
    # For a compound: hdmf's name for the type of each field, and the type if it is special.
    dtype: Sequence[str]
    types: Sequence[type | None]

    def get_object(self, stored: object) -> object:
        """Return the container or the builder of a stored group or dataset."""

    def __len__(self) -> int: ...

    def __getitem__(self, arg: object) -> Any: ...


GetItem: TypeAlias = Callable[[HDMFWrapper, object], Any]
RowsKey: TypeAlias = slice | Indices | AxisKey


def reference_dataset_getitem(original: GetItem, wrapper: HDMFWrapper, arg: object) -> Any:
    """Return the object that one reference points at, or a list for several."""
    reader = _reader_if_1d(wrapper)
    references = reader.references() if reader else None
    rows = _rows_or_none(reader, arg) if reader else None
    if references is None or rows is None:
        return original(wrapper, arg)
    key = slice(rows, rows + 1) if isinstance(rows, int) else rows
    objects = _resolve(wrapper, references, key, references.read(key), None)
    return objects[0] if isinstance(rows, int) else objects


def reference_dataset_iter(
    original: Callable[[HDMFWrapper], Iterator[object]], wrapper: HDMFWrapper
) -> Iterator[object]:
    """Iterate over the objects, reading a batch of references at a time."""
    reader = _reader_if_1d(wrapper)
    return _iterate_in_batches(wrapper) if reader and reader.references() else original(wrapper)


def _iterate_in_batches(wrapper: HDMFWrapper) -> Iterator[object]:
    rows = range(len(wrapper))
    for start in rows[::ITERATION_BATCH_ROWS]:
        batch = slice(start, start + ITERATION_BATCH_ROWS)
        try:
            objects: Iterable[object] = wrapper[batch]
        except (KeyError, ValueError):
            # A bad reference must raise when the loop gets to it, and no sooner.
            objects = map(wrapper.__getitem__, rows[batch])
        yield from objects


def table_dataset_getitem(original: GetItem, wrapper: HDMFWrapper, arg: object) -> Any:
    """Read compounds, which hdmf calls a table dataset, with objects and text in their fields."""
    reader = _reader_if_1d(wrapper)
    rows = _rows_or_none(reader, arg) if reader else None
    if reader is None or rows is None or reader.dtype.names is None:
        return original(wrapper, arg)
    references = reader.references()
    if references is None and "region" in wrapper.dtype:
        return original(wrapper, arg.indices() if isinstance(arg, AxisKey) else arg)
    key = slice(rows, rows + 1) if isinstance(rows, int) else rows
    if references is None:
        values = reader.read(key)
    else:
        stored = references.read(key)
        values = np.zeros(len(stored), references.dtype)
        for name in reader.dtype.names:
            if references.fields and name in references.fields:
                objects = _resolve(wrapper, references, key, stored[name], name)
                values[name] = np.fromiter(objects, object, len(stored))
            else:
                values[name] = stored[name]
    for name, kind in zip(reader.dtype.names, wrapper.types, strict=True):
        if kind is str:
            values[name] = [v.decode() if isinstance(v, bytes) else v for v in values[name]]
    return values[0] if isinstance(rows, int) else values


def _reader_if_1d(wrapper: HDMFWrapper) -> ArrayReader | None:
    reader = reader_of(wrapper.dataset)
    if reader is None:
        return None
    reader.check_open()
    return reader if len(reader.shape) == 1 else None


def _rows_or_none(reader: ArrayReader, key: object) -> Rows | AxisKey | None:
    """Return the rows of a key, or None for one that is left to stock, such as a field's name."""
    if isinstance(key, AxisKey):
        return key
    if isinstance(key, tuple) and not key:
        return slice(None)
    try:
        return parse_rows(key, reader.shape[0])
    except RowKeyError:
        return None


def _resolve(
    wrapper: HDMFWrapper, references: References, key: RowsKey, tokens: Array, field: str | None
) -> list[object]:
    """Return the container, or the builder, for each of the tokens that were read at ``key``."""
    manager = wrapper.io.manager
    # Some wrappers give containers and some builders, so each kind remembers its own.
    known = references.known.setdefault(type(wrapper).get_object, {})
    listed = tokens.tolist()
    objects = {}
    unresolved = {}  # for each such token, a position that holds it
    for token, position in dict(zip(listed, range(len(listed)), strict=True)).items():
        objects[token], builder = known.get(token, (None, None))
        # An export empties the manager, which from then on hands out new containers.
        is_stale = builder is not None and manager.get_builder(objects[token]) is not builder
        if is_stale or token not in known:
            unresolved[token] = position
    if unresolved:
        rows = _row_numbers(key, len(wrapper))
        row_of_token = {token: int(rows[position]) for token, position in unresolved.items()}
        for token, target in zip(unresolved, references.targets(row_of_token, field), strict=True):
            found = objects[token] = wrapper.get_object(target)
            builder = manager.get_builder(found) if isinstance(found, AbstractContainer) else None
            known[token] = found, builder
    return list(map(objects.__getitem__, listed))


def _row_numbers(key: RowsKey, length: int) -> range | Indices:
    if isinstance(key, slice):
        return range(length)[key]
    return key.indices() if isinstance(key, AxisKey) else key
