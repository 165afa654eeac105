"""Copy whole rows out of a map."""

import mmap
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastnwb._planning.axes import Array, Indices
from fastnwb._planning.gather import BATCH_BYTES


class Windows(NamedTuple):
    """Each listed row starts a run of ``width`` rows, which is run ``places[i]`` of the result."""

    width: int
    places: Indices


def take_rows(
    rows: Indices,
    cuts: list[int],
    windows: Windows | None,
    out: Array,
    pages: mmap.mmap,
    offset: int,
    nbytes: int,
) -> None:
    """Row 0 is at ``offset``. The pages used so far are let go at each of ``cuts``."""
    # As bytes, since NumPy would first copy all of an array that is not aligned.
    item_bytes = out.nbytes // len(rows)
    stored = np.frombuffer(pages, np.uint8, nbytes, offset)
    if windows is None:
        source = stored.reshape(-1, item_bytes)
        target = np.ndarray((len(rows), item_bytes), stored.dtype, out)
    else:
        item, row_bytes = np.dtype((np.void, item_bytes)), item_bytes // windows.width
        source = np.ndarray(nbytes // row_bytes - windows.width + 1, item, stored, 0, (row_bytes,))
        target = np.ndarray(len(rows), item, out)
    for start, stop in pairwise(cuts):
        if start:
            pages.madvise(mmap.MADV_DONTNEED)
        if windows is None:
            source.take(rows[start:stop], 0, target[start:stop], "clip")
            continue
        step = max(1, BATCH_BYTES // item_bytes)
        for first in range(start, stop, step):
            batch = slice(first, min(first + step, stop))
            target[windows.places[batch]] = source[rows[batch]]
