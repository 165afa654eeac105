"""Answer a loop over rows or cells from a *band*: consecutive rows that are read ahead and cached.

A small read takes a few microseconds, of which most go to parsing its key and choosing a way. From
a band it takes a few comparisons and a copy. For ``for i in range(n): data[i]``:

    i = 0 to 2     read as usual. `Loop.band_for` sees that they lie close together
    i = 3          the band of rows 3:515 is read as usual, and `Loop.keep` caches it
    i = 4 to 514   `Loop.take` answers
    i = 515        the band has paid, so the next is read at once
"""

from dataclasses import dataclass
from operator import index
from typing import Any, Protocol

import numpy as np

from fastnwb._common.costs import KIB, MIB
from fastnwb._common.settings import settings
from fastnwb._engine.arrays.chunk_cache import ArrayCache, CachedChunk, chunk_cache
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.selection.axes import Array
from fastnwb._engine.selection.boxes import Box, BoxKey, IndexList, box_key, box_size

# Reading this much takes as long as a few small reads, so a band that is not used costs little.
BAND_BYTES = 64 * KIB
# This many close reads in a row are taken for a loop. With two, any close pair would bring a band.
READS_OF_A_LOOP = 4
# Strings, and pieces of rows, take time for each row. Their bands start at this length, and double.
FIRST_SLOW_ROWS = 32
# If a local row of chunks is this small, a band has whole rows even for a loop over some channels.
SMALL_CHUNK_ROW_BYTES = MIB

# In the cache, a band stands among its array's chunks, under an origin that none of them has.
_BAND_ORIGIN = ()
_PLAIN_ITEMS = frozenset([int, slice, np.int64, np.int32])
_VIEWS = frozenset([np.ndarray, np.void])


class Handle(Protocol):
    """An open array. Asking its library whether that is so would take as long as all of `take`."""

    @property
    def id(self) -> int:
        """0 once the file is closed."""


@dataclass(slots=True)
class _Band:
    first: int
    stop: int
    # The items that were applied to the other axes, or none if the band has whole rows.
    others: BoxKey
    # Its values are None once it is evicted.
    cached: CachedChunk


class Loop:
    """Watches the small reads of an array that cannot change, and keeps the band that they are in.

    Threads may share it. The band is replaced whole, and the counts only decide when that happens.
    """

    def __init__(self, cache: ArrayCache, handle: Handle) -> None:
        self._cache, self._handle = cache, handle
        self.band: _Band | None = None
        # The way by which the band was read, and the reads that it has answered.
        self.way, self.hits = "", 0
        # The row at which some close reads began, their number, and the rest of the latest box.
        self._anchor = self._reads = 0
        self._others: Box = ()
        self._slow_rows = FIRST_SLOW_ROWS

    def take(self, key: Any) -> Any:
        """Return ``array[key]`` from the band, or None if that does not have it."""
        band = self.band
        if band is None or not (settings.direct and self._handle.id):
            return None
        values, first, kind = band.cached.values, band.first, type(key)
        others: BoxKey = ()
        if kind is tuple and key:
            key, others = key[0], key[1:]
            kind = type(key)
            for item in others:
                if type(item) not in _PLAIN_ITEMS:
                    return None
        try:
            if kind is int and first <= key < band.stop:
                key -= first
            elif kind is slice:
                low, high = index(key.start), index(key.stop)
                if not first <= low < high <= band.stop or key.step not in (None, 1):
                    return None
                key = slice(low - first, high - first)
            elif kind in _PLAIN_ITEMS and first <= key < band.stop:
                key = index(key) - first
            else:
                return None
            if values is None or (band.others and others != band.others):
                return None
            found = values[(key, *others) if others and not band.others else key]
        except (IndexError, TypeError, ValueError):
            return None  # the usual path says what is wrong with the key
        self.hits += 1
        return found.copy() if type(found) in _VIEWS else found

    def take_box(self, box: Box) -> Any:
        """As `take`, for a key that has been parsed."""
        band, rows = self.band, box[0]
        if band is None or not isinstance(rows, int | range):
            return None
        is_inside = band.first <= (rows if isinstance(rows, int) else rows.start) < band.stop
        return self.take(box_key(box)) if is_inside else None

    def whole_rows_from(self, row: int) -> Array | tuple[()]:
        """Return a copy of the band from this row on, if it has that row whole."""
        band = self.band
        values = None if band is None else band.cached.values
        if band is None or values is None or band.others or not band.first <= row < band.stop:
            return ()
        self.hits += band.stop - row
        return values[row - band.first :].copy()

    def band_for(self, box: Box, layout: Layout) -> Box | None:
        """Note a read that the band has missed. Return the box of a new band if one is due."""
        rows = box[0]
        low = rows if type(rows) is int else rows.start if type(rows) is range else -1
        if low < 0:
            return None
        moved, band = low - self._anchor, self.band
        if band is not None and self.hits >= READS_OF_A_LOOP:
            margin = (band.stop - band.first) // 2
            if band.first - margin <= low < band.stop + margin:
                return self._next_band(box, layout, descends=low < band.first)
        # This bound is cheap, and ends the work on most reads that are no part of a loop.
        if abs(moved) * layout.itemsize > BAND_BYTES:
            self._anchor, self._reads = low, 1
            return None
        self._reads += 1
        if self._reads < READS_OF_A_LOOP:
            self._others = box[1:]
            return None
        self._anchor, self._reads, self._slow_rows = low, 1, FIRST_SLOW_ROWS
        return self._next_band(box, layout, moved < 0, abs(moved))

    def _next_band(self, box: Box, layout: Layout, descends: bool, moved: int = 0) -> Box | None:
        """Choose a band that goes on from a box, if it would answer several more such reads."""
        self.hits = 0
        if settings.max_gap_bytes is not None or not settings.direct:
            return None
        rows = range(box[0], box[0] + 1) if isinstance(box[0], int) else box[0]
        if isinstance(rows, IndexList) or IndexList in map(type, box):
            return None
        if rows.step > 1 or not box_size(box):
            return None
        others: Box = layout.row_extents
        row_bytes = layout.row_bytes
        if box[1:] != others and not _may_take_whole_rows(layout):
            if box[1:] != self._others:
                return None
            others = box[1:]
            row_bytes = box_size(others) * layout.itemsize
        length = min(BAND_BYTES, settings.cache_bytes // READS_OF_A_LOOP) // row_bytes
        if layout.has_objects or others is not layout.row_extents:
            length = min(length, self._slow_rows)
        if max(READS_OF_A_LOOP * len(rows), 2 * moved) > length:
            return None
        low = rows.stop - length if descends else rows.start
        high, chunk_rows = low + length, layout.chunk_shape[0]
        are_large = READS_OF_A_LOOP * chunk_rows * layout.row_bytes > BAND_BYTES
        # A band must not have a large chunk decoded or fetched that the loop may never come to.
        if _is_slow_to_touch(layout) and are_large:
            low = max(low, rows.start - rows.start % chunk_rows)
            high = min(high, rows.stop + -rows.stop % chunk_rows)
        low, high = max(low, 0), min(high, layout.shape[0])
        return (range(low, high), *others) if high - low > len(rows) else None

    def keep(self, box: Box, values: Array, stamp: int, layout: Layout) -> bool:
        """Make the band of a box that `band_for` has returned. Return whether the cache had room.

        With a stamp from before it was read, it evicts none of the chunks that it came from.
        """
        rows = box[0]
        assert isinstance(rows, range)
        cached = CachedChunk(_BAND_ORIGIN, stamp, values=values)
        chunk_cache.keep(self._cache, [cached])
        others = () if box[1:] == layout.row_extents else box_key(box[1:])
        self.band = _Band(rows.start, rows.stop, others, cached)
        if cached.nbytes < BAND_BYTES:
            self._slow_rows = min(2 * self._slow_rows, BAND_BYTES)
        return self._cache.chunks.get(_BAND_ORIGIN) is cached


def _is_slow_to_touch(layout: Layout) -> bool:
    return layout.chunks is not None and (layout.filtered or layout.medium != "local")


def _may_take_whole_rows(layout: Layout) -> bool:
    """Whether a loop over some channels loses little if its band has them all."""
    if layout.has_objects or FIRST_SLOW_ROWS * layout.row_bytes > BAND_BYTES:
        return False
    if layout.row_major or not _is_slow_to_touch(layout):
        return True
    is_local = layout.medium == "local"
    max_bytes = SMALL_CHUNK_ROW_BYTES if is_local else settings.costs.read_ahead_bytes
    return layout.chunk_shape[0] * layout.row_bytes <= max_bytes
