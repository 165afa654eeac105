"""The way "heaps", which reads a long column of text from HDF5's global heaps with NumPy.

The dataset holds a heap id for each string: its length, the address of a heap, and its number
there. A heap is a header and then its objects, each a header and the bytes, padded to 8:

    GCOL, size | 1, size | l i c k . . . . | 2, size | r e w a r d . . | 3, size | ...

A column that was written at once has most heaps to itself, so the lengths tell where each string
is. The headers confirm that. HDF5 reads the strings that come after any other object in a heap.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fastnwb._arrays.local_bytes import LocalBytes
from fastnwb._selection.axes import Array, Indices, offsets_of

HEAP_ID = np.dtype([("length", "<u4"), ("address", "<u8"), ("number", "<u4")])
# The headers of a heap and of an object each have two words of 8 bytes.
WORD_BYTES, HEADER_WORDS = 8, 2
# An object's number has 16 bits.
MAX_OBJECTS = 2**16
# "GCOL", and version 1.
SIGNATURE = int.from_bytes(b"GCOL\x01", "little")
# HDF5's time for each string matters only for short ones. This also bounds the buffer of a step.
MAX_STRING_BYTES = 256


def read_strings(source: LocalBytes, ids: Array, out: Array) -> NDArray[np.bool_]:
    """Put the bytes that heap ids lead to into an array of objects. Return where that was done."""
    addresses, numbers = ids["address"].astype(np.int64), ids["number"].astype(np.int64)
    is_short = (ids["length"] <= MAX_STRING_BYTES) & (addresses > 0) & (addresses < source.size)
    rows = np.flatnonzero(is_short & (numbers < MAX_OBJECTS))
    rows = rows[(addresses[rows] * MAX_OBJECTS + numbers[rows]).argsort(kind="stable")]
    # From here on the rows are in the order of the file. Keep those that count up from 1.
    firsts, counts = _equal_runs(addresses[rows])
    rows = rows[numbers[rows] == np.arange(1, len(rows) + 1) - firsts.repeat(counts)]
    is_done = np.zeros(len(ids), bool)
    if not len(rows):
        return is_done

    firsts, counts = _equal_runs(addresses[rows])
    lengths, addresses = ids["length"][rows].astype(np.int64), addresses[rows[firsts]]
    string_words = (lengths + WORD_BYTES - 1) // WORD_BYTES
    words = string_words + HEADER_WORDS
    words[firsts] += HEADER_WORDS
    sizes = np.add.reduceat(words, firsts) * WORD_BYTES
    if (addresses + sizes > source.size).any():
        return is_done
    heaps = np.empty(sizes.sum() // WORD_BYTES, "<i8")
    source.read_ranges(heaps, addresses.tolist(), sizes.tolist())

    heap_starts, starts = offsets_of(sizes)[:-1] // WORD_BYTES, words.cumsum() - string_words
    has_header = (heaps[starts - 2] % MAX_OBJECTS == numbers[rows]) & (heaps[starts - 1] == lengths)
    is_sound = np.logical_and.reduceat(has_header, firsts)
    is_sound &= (heaps[heap_starts] == SIGNATURE) & (heaps[heap_starts + 1] >= sizes)
    is_done[rows] = is_sound.repeat(counts) & _cut_strings(heaps, starts, lengths, rows, out)
    return is_done


def _equal_runs(values: Indices) -> tuple[Indices, Indices]:
    """Return where each series of equal, positive values starts, and its length."""
    firsts = np.flatnonzero(np.diff(values, prepend=0))
    return firsts, np.diff(firsts, append=len(values))


def _cut_strings(
    heaps: Array, starts: Indices, lengths: Indices, rows: Indices, out: Array
) -> NDArray[np.bool_]:
    """Make the objects, all of one length at once. Return which are as HDF5 would give them."""
    is_whole = np.ones(len(rows), bool)
    order = lengths.astype(np.uint16).argsort(kind="stable")
    for length, (low, high) in enumerate(pairwise(offsets_of(np.bincount(lengths)).tolist())):
        some = order[low:high]
        if length == 0:
            out[rows[some]] = b""
        elif len(some):
            count = (heaps.nbytes - length) // WORD_BYTES + 1
            strings = np.ndarray(count, f"S{length}", heaps, strides=WORD_BYTES)[starts[some]]
            out[rows[some]] = strings
            is_whole[some] = strings.view(np.uint8).all()  # HDF5 ends a string at a zero
    return is_whole
