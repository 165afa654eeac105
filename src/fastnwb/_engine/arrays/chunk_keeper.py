"""Choose which chunks of a read are cached.

A read takes what is cached first, and keeps all that it decodes, but for the chunks that a large
read copies out whole. A loop wants again the chunks in which its last read ended, the *front*, so
those count as the more recent:

    rows of chunks     |  0  |  1  |  2  |  3  |
    the read              [===========]             moving up, its front is row 2
    the next read                      [======]     and moving down, row 0

That serves any loop if the cache holds two rows of chunks. With less room, the row that a read
leaves is cropped or dropped at once, and a stream's front that does not fit is kept undecoded.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil, prod
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fastnwb._common.user_warnings import warn_user
from fastnwb._engine.arrays.chunk_cache import (
    ArrayCache,
    CachedChunk,
    ChunkOrigin,
    LoadedChunk,
    Remnant,
    chunk_cache,
    chunks_that_fit,
    new_stamp,
    room_for,
)
from fastnwb._engine.arrays.protocols import Storage
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.selection.axes import Array, Axis, Stride
from fastnwb._engine.selection.boxes import box_axes
from fastnwb._engine.selection.grid import count_tiles, extent_at, grid_shape

# A read is large if the cache holds fewer than this many like it.
SMALL_READS_IN_CACHE = 8


class Front(NamedTuple):
    """The chunks whose origin is ``edge`` on the axis ``dim``. On axis 0 they are in one row."""

    dim: int
    edge: int


@dataclass(slots=True)
class _Trail:
    """What a read of an array leaves for the next, which may be part of the same loop."""

    # The axes on which it began a little below the read before it.
    descending: Sequence[int] = ()
    # The chunks that it touched in its first and its last row.
    end_chunks: set[ChunkOrigin] = field(default_factory=set)
    has_warned: bool = False


_trails: "WeakKeyDictionary[ArrayCache, _Trail]" = WeakKeyDictionary()


class ChunkKeeper:
    """Caches the chunks of one read. Its methods for single chunks are safe on any thread.

    For a batch of a long key, ``batched_dim`` is the axis along which other batches follow.
    """

    def __init__(
        self, storage: Storage, axes: Sequence[Axis], batched_dim: int | None = None
    ) -> None:
        array, layout = storage.cache, storage.layout
        self._storage, self._axes, self.stamp = storage, axes, new_stamp()
        self._capacity = chunks_that_fit(layout.chunk_bytes)
        self._end_rows = _end_edges(axes[0], layout.chunk_shape[0])
        count = count_tiles(axes, layout.chunk_shape)

        self._earlier = [] if array.latest_box is None else box_axes(array.latest_box)
        self._overlaps = bool(self._earlier) and all(map(_overlap, axes, self._earlier))
        self._before = _trails.get(array) or _Trail()
        descending = _descending_dims(axes, self._earlier, self._before, layout)
        self._trail = _trails[array] = _Trail(descending, set(), self._before.has_warned)
        self._front = front = _front_of(axes, descending, batched_dim, layout)

        self._row_count = count // count_tiles(axes[:1], layout.chunk_shape[:1])
        dim = 0 if front is None else front.dim
        front_count = count // count_tiles([axes[dim]], [layout.chunk_shape[dim]])
        # Once all of such a front is cached, later reads decode it as far as there is room.
        self._keeps_stored = front_count > self._capacity and front_count > sum(
            map(self._is_in_front, list(array.chunks))
        )
        # Chunks that a large read copies out whole are seldom wanted again, and take time to keep.
        is_repeated = self._overlaps and count <= self._capacity
        self._keeps_whole = SMALL_READS_IN_CACHE * count <= self._capacity or is_repeated

    def _is_in_front(self, origin: ChunkOrigin) -> bool:
        front = self._front
        return front is not None and origin[front.dim : front.dim + 1] == (front.edge,)

    def _takes_whole(self, origin: ChunkOrigin, selected: Sequence[Axis], first_dim: int) -> bool:
        layout = self._storage.layout
        extent = extent_at(origin, layout.chunk_shape, layout.shape)[first_dim:]
        return prod(axis.count for axis in selected[first_dim:]) >= prod(extent)

    def look_up(self, origins: Collection[ChunkOrigin]) -> dict[ChunkOrigin, Array]:
        """Stamp the cached chunks among those of a step, and return the decoded ones."""
        array = self._storage.cache
        self._trail.end_chunks.update(origin for origin in origins if origin[0] in self._end_rows)
        found = array.look_up(origins, self.stamp)
        for origin in filter(self._is_in_front, origins):
            if cached := array.chunks.get(origin):
                cached.stamp = self.stamp + 1
        return found

    def to_keep(
        self, new: CachedChunk, loaded: LoadedChunk, selected: Sequence[Axis]
    ) -> CachedChunk | None:
        """Return what to cache of a decoded chunk, given what the read selects from it."""
        if not self._is_in_front(new.origin):
            is_spent = not self._keeps_whole and self._takes_whole(new.origin, selected, 0)
            return None if is_spent else new
        new.stamp += 1
        if self._keeps_stored and 0 < loaded.stored_bytes < self._storage.layout.chunk_bytes:
            new.values, new.stored = None, loaded
        return new

    def leave(self, origin: ChunkOrigin, chunk: Array, selected: Sequence[Axis]) -> None:
        """If two rows do not fit, free the room of a cached chunk that a short read has passed."""
        layout, array, front = self._storage.layout, self._storage.cache, self._front
        length, nbytes = layout.chunk_shape[0], layout.chunk_bytes
        if front is None or front.dim or abs(origin[0] - front.edge) != length:
            return
        is_short = self._end_rows[1] - self._end_rows[0] == length
        columns = prod(grid_shape(layout.shape, layout.chunk_shape)[1:])
        if not is_short or 2 * columns <= self._capacity:
            return
        # A loop that takes a row's channels in several reads still needs its other chunks.
        is_done = not self._overlaps and self._takes_whole(origin, selected, 1)
        if is_done and self._row_count < columns:
            return chunk_cache.forget(array, [origin])
        # The next read may want the same rows again, or other channels of them.
        rows = selected[0]
        first, stop = (rows.first, length) if origin[0] < front.edge else (0, rows.stop)
        pair_bytes = room_for(nbytes) + room_for(nbytes // length * (stop - first))
        cached = array.chunks.get(origin)
        if cached and self._row_count * pair_bytes <= chunk_cache.max_bytes:
            remnant = Remnant(first, chunk[first:stop].copy())
            cropped = CachedChunk(origin, self.stamp, cached.version, remnant=remnant)
            chunk_cache.keep(array, [cropped])

    def warn_if_repeated(self, missing: Iterable[ChunkOrigin]) -> None:
        """Warn once if a loop must decode chunks again for lack of room."""
        if self._trail.has_warned or self._before.end_chunks.isdisjoint(missing):
            return
        storage, count, max_bytes = self._storage, self._chunks_for_loop(), chunk_cache.max_bytes
        if max_bytes and count > self._capacity:
            self._trail.has_warned = True
            needed_bytes = count * room_for(storage.layout.chunk_bytes)
            warn_user(
                f"each read of {storage.name} in {storage.file_name} decodes the same chunks "
                f"again, as they do not fit the cache of {max_bytes:,} bytes; "
                f"to keep them, call fastnwb.configure(cache_bytes={needed_bytes})",
                RuntimeWarning,
            )

    def _chunks_for_loop(self) -> int:
        """Count the chunks that a loop of such reads needs room for. 0 if this is no such loop."""
        layout, rows = self._storage.layout, self._axes[0]
        span, length = rows.stop - rows.first, layout.chunk_shape[0]
        if not self._overlaps:
            return self._row_count if self._front is not None and self._front.dim == 0 else 0
        earlier = self._earlier[0]
        # A window that an end of the array has cut short does not tell the length of the others.
        is_as_long = span == earlier.stop - earlier.first
        is_cut = not is_as_long and (rows.first == 0 or rows.stop == layout.shape[0])
        slides = is_as_long and rows.first != earlier.first
        if is_cut or (span > length and not slides):
            return 0
        return self._row_count * (ceil((span - 1) / length) + 1)


def _overlap(one: Axis, other: Axis) -> bool:
    return one.first < other.stop and other.first < one.stop


def _end_edges(axis: Axis, length: int) -> tuple[int, int]:
    """Return where the first and the last chunk that an axis touches begin."""
    return axis.first // length * length, (axis.stop - 1) // length * length


def _descending_dims(
    axes: Sequence[Axis], earlier_axes: Sequence[Axis], before: _Trail, layout: Layout
) -> list[int]:
    """List the axes on which a read moves down. After a long jump, a loop more likely moves up."""
    return [
        dim
        for dim, (axis, earlier) in enumerate(zip(axes, earlier_axes, strict=False))
        if axis.first < earlier.first < axis.stop + layout.chunk_shape[dim]
        or (axis.first == earlier.first and dim in before.descending)
    ]


def _front_of(
    axes: Sequence[Axis], descending: Sequence[int], batched_dim: int | None, layout: Layout
) -> Front | None:
    """Find the front, on the first axis where the read begins or ends in the midst of a chunk."""
    if batched_dim is not None:
        return Front(batched_dim, _end_edges(axes[batched_dim], layout.chunk_shape[batched_dim])[1])
    for dim, axis in enumerate(axes):
        length, step = layout.chunk_shape[dim], axis.step if isinstance(axis, Stride) else 1
        goes_on_below = axis.first % length and axis.first >= step
        goes_on_above = axis.stop % length and axis.stop + step <= layout.shape[dim]
        lowest, highest = _end_edges(axis, length)
        if goes_on_below and (dim in descending or not goes_on_above):
            return Front(dim, lowest)
        if goes_on_above:
            return Front(dim, highest)
    return None
