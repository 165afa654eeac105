"""Turn wanted byte ranges into few requests of bounded size.

The fetched blocks of one file, and the guess at which will be wanted next.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np

from fastnwb._costs import Costs
from fastnwb._planning.covers import split_runs
from fastnwb._selection.axes import offsets_of
from fastnwb._settings import settings

# Fetched before a miss, as HDF5 often comes to the middle of a cluster of metadata first.
READ_BEHIND_BYTES = 192 * 2**10
# However many objects are missed at once, the rest of each mostly follows within this much.
LEAST_READ_AHEAD_BYTES = 4 * 2**10

Fetch = Callable[[Sequence[int], Sequence[int]], list[bytes]]


def fetch_into(
    fetch: Fetch, buffer: memoryview, offsets: Sequence[int], sizes: Sequence[int], gap_bytes: int
) -> None:
    """Fill ``buffer`` with the ranges, end to end. They must not overlap."""
    max_bytes = settings.costs.request_bytes
    starts, lengths = split_runs(np.array(offsets, np.int64), np.array(sizes, np.int64), max_bytes)
    order = starts.argsort()
    targets, starts, lengths = offsets_of(lengths)[order], starts[order], lengths[order]
    stops = starts + lengths
    opens = np.ones(len(starts), bool)
    opens[1:] = (starts[1:] - stops[:-1] > gap_bytes) | (np.diff(starts // max_bytes) > 0)
    request = opens.cumsum() - 1
    firsts = starts[opens]
    bodies = fetch(firsts.tolist(), stops[np.roll(opens, -1)].tolist())
    pieces = (request, starts - firsts[request], lengths, targets)
    for i, start, length, target in zip(*(column.tolist() for column in pieces), strict=True):
        buffer[target : target + length] = memoryview(bodies[i])[start : start + length]


class BlockCache:
    """The oldest blocks go first. Threads may share it, at the risk of fetching a block twice."""

    def __init__(self, fetch: Fetch, size: int, first_bytes: bytes, costs: Costs) -> None:
        self._fetch, self._size, self._costs, self._unit = fetch, size, costs, costs.block_bytes
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        # The block at which read-ahead ended, and its length in bytes.
        self._ahead = len(first_bytes) // self._unit, len(first_bytes)
        self._keep(range(-(-len(first_bytes) // self._unit)), memoryview(first_bytes))

    def peek(self, offset: int, size: int) -> bytes | None:
        """The bytes if they are here, and fewer at the end of the file."""
        size = min(size, self._size - offset)
        if size <= 0:
            return b""
        first, start = divmod(offset, self._unit)
        try:
            if start + size <= self._unit:
                return self._blocks[first][start : start + size]
            return b"".join([self._blocks[i] for i in self._span(offset, size)])[start:][:size]
        except KeyError:
            return None

    def read_into(
        self, buffer: memoryview, offsets: Sequence[int], sizes: Sequence[int], guess: bool
    ) -> None:
        spans = list(map(self._span, offsets, sizes))
        blocks = {i: self._blocks.get(i, b"") for span in spans for i in span}
        blocks |= self._bring(sorted(i for i, block in blocks.items() if not block), guess)
        done, unit = 0, self._unit
        for offset, size, span in zip(offsets, sizes, spans, strict=True):
            data = blocks[span[0]] if len(span) == 1 else b"".join([blocks[i] for i in span])
            buffer[done : done + size] = memoryview(data)[offset % unit : offset % unit + size]
            done += size

    def prefetch(self, ranges: Iterable[tuple[int, int]], guess: bool, most_bytes: int) -> int:
        """Bring ranges, each an offset and a size, as far as they fit. Returns the bytes spent."""
        missing: set[int] = set()
        for offset, size in ranges:
            span = self._span(offset, min(size, self._size - offset, most_bytes))
            missing.update(i for i in span if i not in self._blocks)
            if len(missing) * self._unit >= most_bytes:
                break
        return len(self._bring(sorted(missing), guess)) * self._unit

    def _bring(self, missing: list[int], guess: bool) -> dict[int, bytes]:
        """Also returns the blocks, as the cache may lose them again at any time."""
        if not missing:
            return {}
        missing = self._with_guesses(missing) if guess else missing
        offsets = [i * self._unit for i in missing]
        lengths = [min(self._unit, self._size - offset) for offset in offsets]
        fetched = np.empty(sum(lengths), np.uint8).data
        fetch_into(self._fetch, fetched, offsets, lengths, 0)
        return self._keep(missing, fetched)

    def _span(self, offset: int, size: int) -> range:
        return range(offset // self._unit, (offset + size - 1) // self._unit + 1 if size > 0 else 0)

    def _keep(self, numbers: Iterable[int], data: memoryview) -> dict[int, bytes]:
        unit = self._unit
        blocks = {i: bytes(data[n * unit : (n + 1) * unit]) for n, i in enumerate(numbers)}
        self._blocks.update(blocks)
        with suppress(KeyError):  # another thread got there first
            while len(self._blocks) * unit > self._costs.block_cache_bytes:
                self._blocks.popitem(last=False)
        return blocks

    def _with_guesses(self, missing: list[int]) -> list[int]:
        """The misses of one round trip share one allowance: few get much, and many get little."""
        costs, unit = self._costs, self._unit
        near = costs.stream_gap_bytes // unit
        clusters = 1 + sum(b - a > near for a, b in pairwise(missing))
        ahead = max(costs.read_ahead_bytes // clusters, LEAST_READ_AHEAD_BYTES)
        behind = READ_BEHIND_BYTES // clusters
        if clusters == 1:
            # Read-ahead doubles while reads are sequential.
            ended_at, earlier = self._ahead
            if 0 <= missing[0] - ended_at <= near:
                ahead, behind = min(2 * earlier, costs.step_bytes), 0
            self._ahead = max(missing[-1] + 1, missing[0] + ahead // unit), ahead
        wanted: list[int] = []
        end, last = 0, -(-self._size // unit)
        for before, i in zip([-near - 1, *missing], missing, strict=False):
            reach = ahead if i - before > near else LEAST_READ_AHEAD_BYTES
            start, end = max(end, i - behind // unit), max(end, min(i + 1 + reach // unit, last))
            wanted += range(start, end)
        needed = set(missing)
        return [i for i in wanted if i in needed or i not in self._blocks]
