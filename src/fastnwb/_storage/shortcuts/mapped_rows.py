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
    # Items without alignment, as NumPy would first copy all of an unaligned array.
    item = np.dtype((np.void, out.nbytes // len(rows)))
    target = np.ndarray(len(rows), item, out)
    if windows is None:
        source = np.frombuffer(pages, item, nbytes // item.itemsize, offset)
    else:
        row_bytes = item.itemsize // windows.width
        count = nbytes // row_bytes - windows.width + 1
        source = np.ndarray(count, item, np.frombuffer(pages, np.uint8), offset, (row_bytes,))
    for start, stop in pairwise(cuts):
        if start:
            pages.madvise(mmap.MADV_DONTNEED)
        if windows is None:
            source.take(rows[start:stop], 0, target[start:stop], "clip")
            continue
        step = max(1, BATCH_BYTES // item.itemsize)
        for first in range(start, stop, step):
            batch = slice(first, min(first + step, stop))
            target[windows.places[batch]] = source[rows[batch]]
