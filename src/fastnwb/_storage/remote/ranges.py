"""Turn the byte ranges that a reader wants into requests, and their bodies back into ranges."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fastnwb._common.settings import settings
from fastnwb._engine.planning.covers import split_runs
from fastnwb._engine.selection.axes import Indices, offsets_of

# Takes the starts and the stops of byte ranges, and fetches them all in one round trip.
Fetch: TypeAlias = Callable[[Sequence[int], Sequence[int]], list[bytes]]
# Waits for ranges that were requested, and returns their bytes. It is called at most once.
Arrival: TypeAlias = Callable[[], list[bytes]]
# As `Fetch`, but it returns as soon as the requests are on their way.
StartFetch: TypeAlias = Callable[[Sequence[int], Sequence[int]], Arrival]


class Batch(NamedTuple):
    """Requests that are sent together, and the wanted pieces of their bodies."""

    starts: list[int]
    stops: list[int]
    # For each piece, in the order wanted: its request, its start within that, and its length.
    pieces: list[tuple[int, int, int]]

    @property
    def nbytes(self) -> int:
        return sum(self.stops) - sum(self.starts)

    def cut(self, bodies: list[bytes]) -> Iterator[memoryview]:
        return (memoryview(bodies[i])[start : start + length] for i, start, length in self.pieces)


def _pieces_of(offsets: Sequence[int], sizes: Sequence[int]) -> tuple[Indices, Indices]:
    """Split ranges into pieces that each fit a request, and return their starts and lengths."""
    starts, lengths = np.array(offsets, np.int64), np.array(sizes, np.int64)
    return split_runs(starts[lengths > 0], lengths[lengths > 0], settings.costs.request_bytes)


def _batch_of(starts: Indices, lengths: Indices, gap_bytes: int) -> Batch:
    """Have pieces share a request if they are at most ``gap_bytes`` apart."""
    order = starts.argsort()
    sorted_starts = starts[order]
    # Pieces overlap only in a damaged file.
    stops = np.maximum.accumulate(sorted_starts + lengths[order])
    # A piece is the first of a request if it follows a wide gap, or a multiple of request_bytes.
    is_first = np.ones(len(starts), bool)
    is_first[1:] = sorted_starts[1:] - stops[:-1] > gap_bytes
    is_first[1:] |= np.diff(sorted_starts // settings.costs.request_bytes) > 0
    request_starts, request_stops = sorted_starts[is_first], stops[np.roll(is_first, -1)]
    requests = np.empty_like(order)
    requests[order] = is_first.cumsum() - 1
    columns = requests, starts - request_starts[requests], lengths
    pieces = list(zip(*(column.tolist() for column in columns), strict=True))
    return Batch(request_starts.tolist(), request_stops.tolist(), pieces)


def fill(buffer: memoryview, pieces: Iterable[memoryview]) -> None:
    """Copy pieces into a buffer, end to end."""
    done = 0
    for piece in pieces:
        buffer[done : done + len(piece)] = piece
        done += len(piece)


def fetch_into(fetch: Fetch, buffer: memoryview, offsets: list[int], sizes: list[int]) -> None:
    """Fill ``buffer`` with byte ranges, end to end, in one round trip."""
    batch = _batch_of(*_pieces_of(offsets, sizes), gap_bytes=0)
    fill(buffer, batch.cut(fetch(batch.starts, batch.stops)))


def batches_of(
    offsets: Sequence[int], sizes: Sequence[int], gap_bytes: int, batch_bytes: int
) -> Iterator[Batch]:
    """Cut ranges into batches of about ``batch_bytes``, which keep their order."""
    starts, lengths = _pieces_of(offsets, sizes)
    # Counted from here, consecutive ranges are cut where their requests are.
    positions = offsets_of(lengths)[:-1] + starts[:1] % settings.costs.request_bytes
    firsts = np.flatnonzero(np.diff(positions // batch_bytes, prepend=-1)).tolist()
    for first, stop in zip(firsts, [*firsts[1:], None], strict=False):
        yield _batch_of(starts[first:stop], lengths[first:stop], gap_bytes)


def fetch_ahead(
    start: StartFetch, batches: Iterable[Batch], ahead_bytes: int
) -> Iterator[Iterator[memoryview]]:
    """Yield the pieces of each batch. Meanwhile up to ``ahead_bytes`` of later ones are fetched."""
    started: deque[tuple[Batch, Arrival]] = deque()
    started_bytes = 0

    def take_oldest() -> Iterator[memoryview]:
        nonlocal started_bytes
        batch, arrival = started.popleft()
        started_bytes -= batch.nbytes
        return batch.cut(arrival())

    for batch in batches:
        while started and started_bytes + batch.nbytes > ahead_bytes:
            yield take_oldest()
        started.append((batch, start(batch.starts, batch.stops)))
        started_bytes += batch.nbytes
    while started:
        yield take_oldest()
