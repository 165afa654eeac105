"""Small reads: one box at a time, from its rows, from cached chunks, or through the library."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from fastnwb._arrays.cache import ChunkOrigin, cache
from fastnwb._arrays.faults import closed
from fastnwb._arrays.protocols import Step, Storage, Values
from fastnwb._arrays.ways.chunks import decode_and_keep
from fastnwb._planning.plan import Plan, Way
from fastnwb._selection.axes import Array
from fastnwb._selection.boxes import Box, PlacedBox, box_key, box_shape, box_size, cut_range


def _nothing(storage: Storage, box: Box) -> Array:
    if not storage.is_open():
        raise closed(storage.file_name)
    return np.zeros(box_shape(box), storage.dtype)


def _through_library(storage: Storage, box: Box) -> Values:
    return storage.read_box(box)


def _by_offset(storage: Storage, box: Box) -> Values:
    """Read the rows from the box's first to its last, and let NumPy pick from them."""
    layout, source, addresses, rows = storage.layout, storage.source, storage.addresses, box[0]
    assert source is not None
    assert addresses is not None
    first, last = (rows.start, rows[-1]) if isinstance(rows, range) else (rows, rows)
    block = np.empty((last - first + 1, *layout.shape[1:]), storage.dtype)
    chunk_rows, row_bytes = layout.chunk_shape[0], layout.row_bytes
    chunk, row = divmod(first, chunk_rows)
    if last // chunk_rows == chunk:
        source.read_into(block, addresses.item(chunk) + row * row_bytes)
    else:
        origins, parts, _ = cut_range(range(first, last + 1), chunk_rows)
        starts = [addresses.item(origin // chunk_rows) for origin in origins]
        starts[0] += row * row_bytes
        source.read_ranges(block, starts, [(part.stop - part.start) * row_bytes for part in parts])
    if not storage.is_open():
        raise closed(storage.file_name)
    if isinstance(rows, range) and rows.step == 1 and box[1:] == layout.row_extents:
        return block
    head = slice(None, None, rows.step) if isinstance(rows, range) else 0
    return _detached(block[(head, *box_key(box[1:]))] if len(box) > 1 else block[head])


def _from_chunks(storage: Storage, box: Box) -> Values:
    origin: list[int] = []
    inner: list[int | slice] = []
    for picks, length in zip(box, storage.layout.chunk_shape):  # noqa: B905 (it doubles the time)
        if isinstance(picks, range):
            edge = picks.start - picks.start % length
            if picks[-1] >= edge + length:
                return _from_several_chunks(storage, box)
            inner.append(slice(picks.start - edge, picks.stop - edge, picks.step))
        else:
            edge = picks - picks % length
            inner.append(picks - edge)
        origin.append(edge)
    return _detached(_chunks(storage, [tuple(origin)])[0][tuple(inner)])


def _from_several_chunks(storage: Storage, box: Box) -> Array:
    origins, sources, targets = _cut(box, storage.layout.chunk_shape)
    result = np.empty(box_shape(box), storage.dtype)
    chunks = _chunks(storage, list(product(*origins)))
    for chunk, source, target in zip(chunks, product(*sources), product(*targets), strict=True):
        result[target] = chunk[source]
    return result


def _cut(
    box: Box, chunk_shape: tuple[int, ...]
) -> tuple[list[list[int]], list[Sequence[int | slice]], list[list[slice]]]:
    """For each axis, the three lists of `cut_range`. An integer has no place in the result."""
    origins, targets = [], []
    sources: list[Sequence[int | slice]] = []
    for picks, length in zip(box, chunk_shape, strict=True):
        if isinstance(picks, range):
            edges, parts, places = cut_range(picks, length)
            origins.append(edges)
            sources.append(parts)
            targets.append(places)
        else:
            origins.append([picks - picks % length])
            sources.append([picks % length])
    return origins, sources, targets


def _chunks(storage: Storage, origins: list[ChunkOrigin]) -> list[Array]:
    if not storage.is_open():
        raise closed(storage.file_name)
    found = cache.use(storage.cache, origins)
    if len(found) < len(origins):
        found |= decode_and_keep(storage, [origin for origin in origins if origin not in found])
        return [found[origin] for origin in origins]
    return [*found.values()]


def _detached(values: Values) -> Values:
    """A view would keep its block alive, or let the user write to a cached chunk."""
    return values.copy() if type(values) is np.ndarray or type(values) is np.void else values


READ_BOX: dict[Way, Callable[[Storage, Box], Values]] = {
    "nothing": _nothing,
    "hyperslabs": _through_library,
    "pread": _by_offset,
    "fetch": _by_offset,
    "chunks": _from_chunks,
}


def steps(storage: Storage, plan: Plan) -> Iterator[Step]:
    yield step_for(storage, plan.way, plan.boxes)


def step_for(storage: Storage, way: Way, placed: Sequence[PlacedBox]) -> Step:
    layout = storage.layout
    reads = nbytes = 0
    missing: list[ChunkOrigin] = []
    if way == "chunks":
        cuts = (_cut(box, layout.chunk_shape)[0] for box, _ in placed)
        origins = dict.fromkeys(origin for edges in cuts for origin in product(*edges))
        missing = [origin for origin in origins if origin not in storage.cache.entries]
        reads, nbytes = len(origins), len(origins) * layout.chunk_bytes
    elif way == "hyperslabs":
        reads, nbytes = len(placed), sum(box_size(box) for box, _ in placed) * layout.itemsize
    elif way != "nothing":
        for (rows, *_), _ in placed:
            first, last = (rows.start, rows[-1]) if isinstance(rows, range) else (rows, rows)
            reads += last // layout.chunk_shape[0] - first // layout.chunk_shape[0] + 1
            nbytes += (last - first + 1) * layout.row_bytes
    cached = reads - len(missing) if way == "chunks" else 0
    return Step(reads, nbytes, partial(_read_each, storage, way, placed, missing), cached)


def _read_each(
    storage: Storage, way: Way, placed: Sequence[PlacedBox], missing: list[ChunkOrigin], out: Array
) -> None:
    if missing:
        # Together, so that they are requested at once and decoded side by side.
        decode_and_keep(storage, missing)
    read_box = READ_BOX[way]
    for box, place in placed:
        out[place] = read_box(storage, box)
