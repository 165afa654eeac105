"""Read a key from one dataset: normal form, plan, read, result."""

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from fastnwb._counting import counters, record
from fastnwb._planning import pairs as pairing
from fastnwb._planning.axes import Array, Axis
from fastnwb._planning.gather import BATCH_BYTES
from fastnwb._planning.keys import Pairs, Selection, parse_key
from fastnwb._planning.layout import Layout
from fastnwb._planning.planner import Plan, Way, plan_read
from fastnwb._planning.tiles import count_tiles
from fastnwb._settings import settings
from fastnwb._storage.chunk_source import ChunkSource
from fastnwb._storage.files import OpenFile
from fastnwb._storage.hdf5_reads import read_points
from fastnwb._storage.memory import allocate
from fastnwb._storage.stored import Element, StoredDataset
from fastnwb._storage.ways import Tally, chunks, hyperslabs, mapped, points, ranges

WAYS: dict[Way, Any] = {
    Way.HYPERSLABS: hyperslabs,
    Way.SPANS: hyperslabs,
    Way.POINTS: points,
    Way.PREAD: ranges,
    Way.FETCH: ranges,
    Way.MAP: mapped,
    Way.CHUNKS: chunks,
}


class Reader:
    def __init__(self, dataset: h5py.Dataset, file: OpenFile) -> None:
        self.stored = StoredDataset(dataset, file)
        self.chunks = ChunkSource(self.stored)

    def read(self, key: Any, element: Element | None = None) -> Any:
        """With ``element``, HDF5 converts the values to it."""
        stored = self.stored
        stored.check_open()
        try:
            result = self._read(parse_key(key, stored.shape), element)
        except (OSError, RuntimeError, ValueError, TypeError):
            stored.check_open()
            raise
        return result if result.ndim else result[()]

    def _read(self, selection: Selection | Pairs, element: Element | None) -> Array:
        stored = self.stored
        dtype = stored.dtype if element is None else element.dtype
        by_offset = element is None and settings.direct and stored.addressable
        # HDF5 may leave the place of a missing chunk as it finds it.
        result = allocate(stored, selection.shape, dtype, zeroed=not by_offset)
        if not result.size:
            return result
        out = selection.arrange(result)
        if isinstance(selection, Pairs):
            way, tally = self._read_pairs(selection, out, element)
        else:
            plan = self.plan(selection, element)
            way, tally = plan.way, self._run(plan, out, element)
        if counters:
            record(stored.name, way.value, *tally)
        return result

    def _run(self, plan: Plan, out: Array, element: Element | None) -> Tally:
        stored = self.stored
        if plan.way in (Way.PREAD, Way.MAP, Way.FETCH):
            return WAYS[plan.way].read(stored, plan, out)
        stored.check_whole()
        if plan.way is Way.CHUNKS:
            return chunks.read(self.chunks, plan, out)
        return WAYS[plan.way].read(stored, plan, out, element or stored.element)

    def _read_pairs(self, pairs: Pairs, out: Array, element: Element | None) -> tuple[Way, Tally]:
        stored = self.stored
        way, reads, nbytes = Way.POINTS, 0, 0
        for batch in self.batches(pairs):
            if isinstance(batch, pairing.PointBatch):
                stored.check_whole()
                converted = element or stored.element
                values = read_points(stored, batch.coordinates, out.dtype, converted)
                out[batch.members] = values.reshape(-1, *pairs.slice_counts)
                tally = 1, values.nbytes
            else:
                selection = parse_key(batch.key, stored.shape)
                assert isinstance(selection, Selection)
                block = np.zeros(selection.shape, out.dtype)
                plan = self.plan(selection, element)
                way, tally = plan.way, self._run(plan, selection.arrange(block), element)
                block = np.moveaxis(block, pairs.dims, range(len(pairs.dims)))
                # In slices, as a few distinct points can be picked very many times.
                step = max(1, BATCH_BYTES // out[:1].nbytes)
                for start in range(0, len(batch.members), step):
                    part = slice(start, start + step)
                    out[batch.members[part]] = block[tuple(inner[part] for inner in batch.inner)]
            reads, nbytes = reads + tally[0], nbytes + tally[1]
        return way, (reads, nbytes)

    def batches(self, pairs: Pairs) -> Iterator[pairing.ProductBatch | pairing.PointBatch]:
        stored = self.stored
        if stored.filters and stored.chunks:
            return pairing.chunk_batches(pairs, stored.chunks, stored.dtype.itemsize)
        may_read_gaps = settings.max_gap_bytes is None
        return pairing.batches(pairs, stored.shape, stored.dtype.itemsize, may_read_gaps)

    def plan(self, selection: Selection, element: Element | None = None) -> Plan:
        layout = self._layout(selection.axes, element)
        return plan_read(selection.axes, layout, settings.max_gap_bytes, selection.exact)

    def _layout(self, axes: tuple[Axis, ...], element: Element | None) -> Layout:
        stored = self.stored
        dtype = stored.dtype if element is None else element.dtype
        layout = Layout(
            stored.shape,
            dtype.itemsize,
            stored.chunks,
            stored.file.medium,
            bool(stored.filters),
            dtype.hasobject,
        )
        if element is None and settings.direct and stored.stable:
            if stored.awaits_map:
                stored.note_unmapped_read(count_tiles(axes, layout.piece_shape))
            layout.addressable = stored.addressable
            layout.mappable = stored.file.mappable
            layout.decodable = stored.decodable and stored.cached
            layout.cache_bytes = settings.cache_bytes if stored.cached else 0
        return layout
