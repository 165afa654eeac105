"""Read a small box without a plan. `BOX_READERS` has a function for each way.

Such a read takes a few microseconds in all, so each call and each temporary here counts.
"""

from collections.abc import Callable
from contextlib import closing
from itertools import product
from typing import Any

import numpy as np

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.by_chunk import chunk_steps
from fastnwb._engine.arrays.chunk_cache import ChunkOrigin, new_stamp
from fastnwb._engine.arrays.protocols import ReadCost, Storage
from fastnwb._engine.arrays.threads import run_jobs
from fastnwb._engine.planning.chunk_rules import decoding_threads
from fastnwb._engine.planning.planner import Plan, Way, rows_to_read
from fastnwb._engine.selection import boxes
from fastnwb._engine.selection.axes import Array
from fastnwb._engine.selection.boxes import Box, IndexList, box_axes


def _read_nothing(storage: Storage, box: Box) -> Array:
    storage.check_open()
    return np.zeros(boxes.box_shape(box), storage.dtype)


def _read_span(storage: Storage, box: Box) -> Any:
    """Have the library read all rows from the first to the last, and NumPy select from them."""
    rows = box[0]
    span = _span(rows)
    values = storage.read_box((span, *storage.layout.row_extents))
    if isinstance(rows, IndexList):
        return boxes.index_like_h5py(values, (rows.indices - span.start, *boxes.box_key(box[1:])))
    row_key = 0 if isinstance(rows, int) else slice(None, None, rows.step)
    return boxes.index_like_h5py(values, (row_key, *boxes.box_key(box[1:])))


def _span(rows: int | range | IndexList) -> range:
    return range(rows, rows + 1) if isinstance(rows, int) else range(rows[0], rows[-1] + 1)


def _read_by_offset(storage: Storage, box: Box) -> Any:
    """Read the bytes of whole rows, and let NumPy select from them.

    Row ``i`` is in chunk ``i // chunk_rows``, after ``i % chunk_rows`` other rows.
    """
    layout, source, addresses = storage.layout, storage.source, storage.addresses
    assert source is not None
    assert addresses is not None
    chunk_rows, row_bytes = layout.chunk_shape[0], layout.row_bytes
    wanted = box[0]
    rows = rows_to_read(wanted, layout, settings) if type(wanted) is IndexList else wanted
    if isinstance(rows, int):
        values = np.empty(layout.row_shape, storage.dtype)
        source.read_into(values, addresses.item(rows // chunk_rows) + rows % chunk_rows * row_bytes)
    else:
        values = np.empty((len(rows), *layout.row_shape), storage.dtype)
        if isinstance(rows, range) and rows.start % chunk_rows + len(rows) <= chunk_rows:
            address = addresses.item(rows.start // chunk_rows)
            source.read_into(values, address + rows.start % chunk_rows * row_bytes)
        else:
            firsts, counts = _runs_within_chunks(rows, chunk_rows)
            offsets = [addresses.item(i // chunk_rows) + i % chunk_rows * row_bytes for i in firsts]
            source.read_ranges(values, offsets, [count * row_bytes for count in counts])
        if rows is not wanted and isinstance(wanted, IndexList):  # the gaps were read too
            values = values.take(wanted.indices - wanted[0], 0)
    storage.check_same_file()
    if box[1:] == layout.row_extents:
        return values if values.ndim else values[()]
    key = boxes.box_key(box[1:])
    return boxes.index_like_h5py(values, key if isinstance(rows, int) else (boxes.ALL, *key))


def _runs_within_chunks(rows: range | IndexList, chunk_rows: int) -> tuple[list[int], list[int]]:
    """Cut the rows into runs that stay in one chunk. Return their first rows and their lengths.

    With 10 rows in a chunk, the rows 3, 8, 9 and 10 give ``[3, 8, 10]`` and ``[1, 2, 1]``.
    """
    if isinstance(rows, range):
        origins, _, targets = boxes.cut_into_chunks(rows, chunk_rows)
        return [rows[0], *origins[1:]], [target.stop - target.start for target in targets]
    firsts: list[int] = []
    counts: list[int] = []
    for row in rows.indices.tolist():
        if firsts and row == firsts[-1] + counts[-1] and row % chunk_rows:
            counts[-1] += 1
        else:
            firsts.append(row)
            counts.append(1)
    return firsts, counts


def _read_from_chunks(storage: Storage, box: Box) -> Any:
    """Read a box from decoded chunks. Mostly it lies in one, which is then simply indexed."""
    origin: list[int] = []
    key_in_chunk: list[int | slice] = []
    for indices, length in zip(box, storage.layout.chunk_shape):  # noqa: B905 (it doubles the time)
        if isinstance(indices, int):
            edge = indices - indices % length
            key_in_chunk.append(indices - edge)
        elif isinstance(indices, range) and indices.start // length == indices[-1] // length:
            edge = indices.start - indices.start % length
            key_in_chunk.append(slice(indices.start - edge, indices.stop - edge, indices.step))
        else:
            return _read_from_several_chunks(storage, box)
        origin.append(edge)
    chunks = _cached_chunks(storage, box, [tuple(origin)])
    if chunks is None:
        return _decode_chunks(storage, box)
    return boxes.index_like_h5py(chunks[0], tuple(key_in_chunk))


def _read_from_several_chunks(storage: Storage, box: Box) -> Array:
    cuts = map(boxes.cut_into_chunks, box, storage.layout.chunk_shape)
    # Each of these has a list for each axis, with an item for each chunk along that axis.
    origins, sources, targets = zip(*cuts, strict=True)
    chunks = _cached_chunks(storage, box, list(product(*origins)))
    if chunks is None:
        return _decode_chunks(storage, box)
    result = np.empty(boxes.box_shape(box), storage.dtype)
    # This view keeps the axes that an integer drops from the result.
    out = result.reshape([slices[-1].stop for slices in targets])
    for chunk, source, target in zip(chunks, product(*sources), product(*targets), strict=True):
        out[target] = chunk[source]
    return result


def _cached_chunks(storage: Storage, box: Box, origins: list[ChunkOrigin]) -> list[Array] | None:
    """Return the decoded chunks in the order of ``origins``, or None if the cache lacks any."""
    storage.check_open()
    found = storage.cache.look_up(origins, new_stamp())
    if len(found) < len(origins):
        return None
    storage.cache.latest_box = box
    return [*found.values()]


def _decode_chunks(storage: Storage, box: Box) -> Any:
    """Read a box as a plan would, since decoding takes far longer than making one."""
    axes = tuple(box_axes(box))
    layout = storage.layout_for(axes)
    out = np.empty([axis.count for axis in axes], storage.dtype)
    threads = decoding_threads(boxes.count_box_chunks(box, layout.chunk_shape), layout, settings)
    for step in chunk_steps(storage, Plan("chunks", axes, layout, threads)):
        if (jobs := step.start(out)) is not None:
            with closing(jobs):
                run_jobs(jobs, threads)
    storage.check_same_file()
    out.resize(boxes.box_shape(box), refcheck=False)
    return out if out.ndim else out[()]


BOX_READERS: dict[Way, Callable[[Storage, Box], Any]] = {
    "nothing": _read_nothing,
    "hyperslabs": lambda storage, box: storage.read_box(box),
    "spans": _read_span,
    "pread": _read_by_offset,
    "fetch": _read_by_offset,
    "chunks": _read_from_chunks,
}


def cost_of_box(storage: Storage, box: Box, way: Way) -> ReadCost:
    """Return what ``BOX_READERS[way]`` would read for a box that is not empty."""
    layout = storage.layout
    if way == "chunks":
        cuts = map(boxes.cut_into_chunks, box, layout.chunk_shape)
        origins = list(product(*(edges for edges, _, _ in cuts)))
        cached = storage.cache.count_decoded(origins)
        return ReadCost(len(origins), len(origins) * layout.chunk_bytes, cached)
    if way == "hyperslabs":
        return ReadCost(1, boxes.box_size(box) * layout.itemsize)
    span = _span(box[0])
    if way == "spans":
        return ReadCost(1, len(span) * layout.row_bytes)
    rows = rows_to_read(box[0], layout, settings) if isinstance(box[0], IndexList) else span
    firsts, _ = _runs_within_chunks(rows, layout.chunk_shape[0])
    return ReadCost(len(firsts), len(rows) * layout.row_bytes)
