"""Small reads: a box from its rows, from cached chunks, or through the format's library."""

from collections.abc import Callable
from itertools import product

import numpy as np

from fastnwb._arrays.by_chunk import decode_and_keep
from fastnwb._arrays.chunk_cache import ChunkOrigin, chunk_cache
from fastnwb._arrays.protocols import ReadCost, Storage, Values
from fastnwb._arrays.read_errors import closed_error
from fastnwb._planning.layout import Layout
from fastnwb._planning.planner import Way, rows_to_read
from fastnwb._selection.axes import Array
from fastnwb._selection.boxes import (
    ALL,
    Box,
    IndexList,
    box_key,
    box_shape,
    box_size,
    cut_into_chunks,
    index_like_h5py,
)
from fastnwb._settings import settings


def _nothing(storage: Storage, box: Box) -> Array:
    if not storage.is_open():
        raise closed_error(storage.file_name)
    return np.zeros(box_shape(box), storage.dtype)


def _through_library(storage: Storage, box: Box) -> Values:
    return storage.read_box(box)


def _through_span(storage: Storage, box: Box) -> Values:
    """Have the library read all rows from the first to the last, and let NumPy pick from them."""
    rows, span = box[0], _span(box[0])
    block = storage.read_box((span, *storage.layout.row_extents))
    if isinstance(rows, IndexList):
        return index_like_h5py(block, (rows.indices - span.start, *box_key(box[1:])))
    head = 0 if isinstance(rows, int) else slice(None, None, rows.step)
    return index_like_h5py(block, (head, *box_key(box[1:])))


def _span(rows: int | range | IndexList) -> range:
    return range(rows, rows + 1) if isinstance(rows, int) else range(rows[0], rows[-1] + 1)


def _by_offset(storage: Storage, box: Box) -> Values:
    """Read whole rows, and let NumPy pick from them."""
    layout, source, addresses, picks = storage.layout, storage.source, storage.addresses, box[0]
    assert source is not None
    assert addresses is not None
    chunk_rows, row_bytes = layout.chunk_shape[0], layout.row_bytes
    rows = rows_to_read(picks, layout, settings) if isinstance(picks, IndexList) else picks
    if isinstance(rows, int):
        block = np.empty(layout.row_shape, storage.dtype)
        source.read_into(block, addresses.item(rows // chunk_rows) + rows % chunk_rows * row_bytes)
    else:
        block = np.empty((len(rows), *layout.row_shape), storage.dtype)
        if isinstance(rows, range) and (row := rows.start % chunk_rows) + len(rows) <= chunk_rows:
            source.read_into(block, addresses.item(rows.start // chunk_rows) + row * row_bytes)
        else:
            firsts, counts = _stretches(rows, layout)
            offsets = [addresses.item(i // chunk_rows) + i % chunk_rows * row_bytes for i in firsts]
            source.read_ranges(block, offsets, [count * row_bytes for count in counts])
        if rows is not picks and isinstance(picks, IndexList):
            block = block.take(picks.indices - picks[0], 0)
    if not storage.is_open():
        raise closed_error(storage.file_name)
    if box[1:] == layout.row_extents:
        return block if block.ndim else block[()]
    return index_like_h5py(
        block, box_key(box[1:]) if isinstance(rows, int) else (ALL, *box_key(box[1:]))
    )


def _stretches(rows: range | IndexList, layout: Layout) -> tuple[list[int], list[int]]:
    """The first row and the number of rows of each read."""
    if isinstance(rows, IndexList):
        firsts: list[int] = []
        counts: list[int] = []
        for row in rows.indices.tolist():
            if firsts and row == firsts[-1] + counts[-1] and row % layout.chunk_shape[0]:
                counts[-1] += 1
            else:
                firsts.append(row)
                counts.append(1)
        return firsts, counts
    origins, _, places = cut_into_chunks(rows, layout.chunk_shape[0])
    return [rows[0], *origins[1:]], [place.stop - place.start for place in places]


def _from_chunks(storage: Storage, box: Box) -> Values:
    origin: list[int] = []
    inner: list[int | slice] = []
    for picks, length in zip(box, storage.layout.chunk_shape):  # noqa: B905 (it doubles the time)
        if isinstance(picks, int):
            edge = picks - picks % length
            inner.append(picks - edge)
        elif (
            isinstance(picks, range) and picks[-1] < (edge := picks[0] // length * length) + length
        ):
            inner.append(slice(picks.start - edge, picks.stop - edge, picks.step))
        else:
            return _from_several_chunks(storage, box)
        origin.append(edge)
    return index_like_h5py(_chunks(storage, [tuple(origin)])[0], tuple(inner))


def _from_several_chunks(storage: Storage, box: Box) -> Array:
    origins, sources, targets = zip(
        *map(cut_into_chunks, box, storage.layout.chunk_shape), strict=True
    )
    result = np.empty(box_shape(box), storage.dtype)
    out = result.reshape([places[-1].stop for places in targets])
    chunks = _chunks(storage, list(product(*origins)))
    for chunk, source, target in zip(chunks, product(*sources), product(*targets), strict=True):
        out[target] = chunk[source]
    return result


def _chunks(storage: Storage, origins: list[ChunkOrigin]) -> list[Array]:
    if not storage.is_open():
        raise closed_error(storage.file_name)
    found = chunk_cache.use(storage.cache, origins)
    if len(found) < len(origins):
        found |= decode_and_keep(storage, [origin for origin in origins if origin not in found])
        return [found[origin] for origin in origins]
    return [*found.values()]


READ_BOX: dict[Way, Callable[[Storage, Box], Values]] = {
    "nothing": _nothing,
    "hyperslabs": _through_library,
    "spans": _through_span,
    "pread": _by_offset,
    "fetch": _by_offset,
    "chunks": _from_chunks,
}


def cost_of_box(storage: Storage, box: Box, way: Way) -> ReadCost:
    layout = storage.layout
    if way == "chunks":
        origins = list(
            product(*(edges for edges, _, _ in map(cut_into_chunks, box, layout.chunk_shape)))
        )
        cached = sum(origin in storage.cache.entries for origin in origins)
        return ReadCost(len(origins), len(origins) * layout.chunk_bytes, cached)
    if way == "hyperslabs":
        return ReadCost(1, box_size(box) * layout.itemsize)
    rows: range | IndexList = _span(box[0])
    if way != "spans" and isinstance(box[0], IndexList):
        rows = rows_to_read(box[0], layout, settings)
    reads = 1 if way == "spans" else len(_stretches(rows, layout)[0])
    return ReadCost(reads, len(rows) * layout.row_bytes)
