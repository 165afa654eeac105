"""The fetched blocks of one file in memory, and the guess at which will be wanted next.

A block is ``Costs.block_bytes`` of the file. Blocks are numbered from its start.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np

from fastnwb._common.costs import Costs
from fastnwb._storage.remote.ranges import Fetch, fetch_into

# Fetched before a miss, as HDF5 often comes to the middle of a cluster of metadata first.
READ_BEHIND_BYTES = 192 * 2**10
# However many objects are missed at once, the rest of each mostly follows within this much.
LEAST_READ_AHEAD_BYTES = 4 * 2**10
# Reading ahead across a longer gap to the next read of data costs more than that read's request.
USEFUL_GAP_BYTES = 128 * 2**10
# It stops after this many reads in a row that are so far from the ends of the latest reads. Those
# are many, since a loop may go through several datasets side by side.
FAR_READS, REMEMBERED_READS = 3, 64


class BlockCache:
    """The blocks of one file that have been fetched. When it is full, the oldest go first.

    Threads may share it, at the risk of fetching a block twice. With ``guess``, a method also
    fetches the blocks around those that it misses.
    """

    def __init__(self, fetch: Fetch, size: int, first_bytes: bytes, costs: Costs) -> None:
        self._fetch, self._file_size, self._costs = fetch, size, costs
        self._block_bytes = costs.block_bytes
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        # The block at which the latest read-ahead ended, and how many bytes long it was.
        self._read_ahead = len(first_bytes) // self._block_bytes, len(first_bytes)
        self._ends: deque[int] = deque(maxlen=REMEMBERED_READS)
        self._far_reads = 0
        self._keep(self._blocks_of(0, len(first_bytes)), memoryview(first_bytes))

    def peek(self, offset: int, size: int) -> bytes | None:
        """Return bytes without fetching any: None if one is missing, fewer at the file's end."""
        size = min(size, self._file_size - offset)
        if size <= 0:
            return b""
        first, start = divmod(offset, self._block_bytes)
        try:
            if start + size <= self._block_bytes:
                return self._blocks[first][start : start + size]
            return b"".join([self._blocks[i] for i in self._blocks_of(offset, size)])[start:][:size]
        except KeyError:
            return None

    def read_into(
        self, buffer: memoryview, offsets: Sequence[int], sizes: Sequence[int], guess: bool
    ) -> None:
        """Fill ``buffer`` with byte ranges, end to end. Missing blocks take one round trip."""
        spans = list(map(self._blocks_of, offsets, sizes))
        blocks = {i: self._blocks.get(i, b"") for span in spans for i in span}
        blocks |= self._fetch_blocks(sorted(i for i, block in blocks.items() if not block), guess)
        done = 0
        for offset, size, span in zip(offsets, sizes, spans, strict=True):
            data = blocks[span[0]] if len(span) == 1 else b"".join([blocks[i] for i in span])
            start = offset % self._block_bytes
            buffer[done : done + size] = memoryview(data)[start : start + size]
            done += size

    def is_worth_guessing(self, offset: int, size: int) -> bool:
        """Note a read of data, and tell whether such reads have lately used what lay around."""
        is_near = any(abs(offset - end) <= USEFUL_GAP_BYTES for end in self._ends.copy())
        self._ends.append(offset + size)
        self._far_reads = 0 if is_near else self._far_reads + 1
        return self._far_reads <= FAR_READS

    def prefetch(self, ranges: Iterable[tuple[int, int]], guess: bool, most_bytes: int) -> int:
        """Fetch (offset, size) ranges until ``most_bytes`` is reached. Return the bytes spent."""
        missing: set[int] = set()
        for offset, size in ranges:
            span = self._blocks_of(offset, min(size, self._file_size - offset, most_bytes))
            missing.update(i for i in span if i not in self._blocks)
            if len(missing) * self._block_bytes >= most_bytes:
                break
        return len(self._fetch_blocks(sorted(missing), guess)) * self._block_bytes

    def _blocks_of(self, offset: int, size: int) -> range:
        """The numbers of the blocks that a byte range touches."""
        stop = (offset + size - 1) // self._block_bytes + 1 if size > 0 else 0
        return range(offset // self._block_bytes, stop)

    def _fetch_blocks(self, missing: list[int], guess: bool) -> dict[int, bytes]:
        """Fetch blocks into the cache. They are also returned, as it may lose them at any time."""
        if not missing:
            return {}
        numbers = self._with_guesses(missing) if guess else missing
        offsets = [i * self._block_bytes for i in numbers]
        sizes = [min(self._block_bytes, self._file_size - offset) for offset in offsets]
        fetched = np.empty(sum(sizes), np.uint8).data
        fetch_into(self._fetch, fetched, offsets, sizes)
        return self._keep(numbers, fetched)

    def _keep(self, numbers: Iterable[int], data: memoryview) -> dict[int, bytes]:
        """Cut ``data`` into the blocks with these numbers, cache them, and return them."""
        size = self._block_bytes
        blocks = {i: bytes(data[n * size : (n + 1) * size]) for n, i in enumerate(numbers)}
        self._blocks.update(blocks)
        with suppress(KeyError):  # another thread has emptied the cache
            while len(self._blocks) * size > self._costs.block_cache_bytes:
                self._blocks.popitem(last=False)
        return blocks

    def _with_guesses(self, missing: list[int]) -> list[int]:
        """Add to the sorted ``missing`` blocks those around them that may be read next.

        Misses that are near each other are a cluster. The clusters of one round trip share one
        allowance of bytes before and after them, so that few get much, and many get little.
        """
        costs, block_bytes = self._costs, self._block_bytes
        near = costs.stream_gap_bytes // block_bytes
        cluster_starts = {missing[0], *(b for a, b in pairwise(missing) if b - a > near)}
        ahead_bytes = max(costs.read_ahead_bytes // len(cluster_starts), LEAST_READ_AHEAD_BYTES)
        behind_bytes = READ_BEHIND_BYTES // len(cluster_starts)
        if len(cluster_starts) == 1:
            # Read-ahead doubles while reads are sequential.
            ended_at, earlier_bytes = self._read_ahead
            if 0 <= missing[0] - ended_at <= near:
                ahead_bytes, behind_bytes = min(2 * earlier_bytes, costs.step_bytes), 0
            ends_at = max(missing[-1] + 1, missing[0] + ahead_bytes // block_bytes)
            self._read_ahead = ends_at, ahead_bytes
        wanted: list[int] = []
        block_count = self._blocks_of(0, self._file_size).stop
        for i in missing:
            reach_bytes = ahead_bytes if i in cluster_starts else LEAST_READ_AHEAD_BYTES
            start = max(i - behind_bytes // block_bytes, wanted[-1] + 1 if wanted else 0)
            wanted += range(start, min(i + 1 + reach_bytes // block_bytes, block_count))
        needed = set(missing)
        return [i for i in wanted if i in needed or i not in self._blocks]
