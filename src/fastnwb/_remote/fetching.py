"""Turn wanted byte ranges into few requests of bounded size."""

from collections.abc import Callable, Sequence

import numpy as np

from fastnwb._planning.byte_ranges import split_runs
from fastnwb._selection.axes import offsets_of
from fastnwb._settings import settings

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
