"""The way "heaps", which reads a long column of text from HDF5's global heaps with NumPy.

The dataset holds a heap id for each string: its length, the address of a heap, and its number
there. A heap is a header and then its objects, each a header and the bytes, padded to 8:

    GCOL, size | 1, size | l i c k . . . . | 2, size | r e w a r d . . | 3, size | ...

A column that was written at once has most heaps to itself, so the lengths tell where each string
is. The headers confirm that. HDF5 reads the strings that come after any other object in a heap.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import gcd
from typing import Any

import numpy as np
from h5py import h5d, h5t
from numpy.typing import NDArray

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.local_bytes import LocalBytes
from fastnwb._engine.arrays.protocols import ReadCost, Step
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.selection.axes import Array, Axis, Indices, Stride, offsets_of
from fastnwb._engine.selection.boxes import cut_into_chunks
from fastnwb._storage.hdf5 import h5dread, stored_chunks
from fastnwb._storage.hdf5.file_info import FileInfo

HEAP_ID = np.dtype([("length", "<u4"), ("address", "<u8"), ("number", "<u4")])
# The headers of a heap and of an object each have two words of 8 bytes.
WORD_BYTES, HEADER_WORDS = 8, 2
# An object's number has 16 bits.
MAX_OBJECTS = 2**16
# "GCOL", and version 1.
SIGNATURE = int.from_bytes(b"GCOL\x01", "little")
# HDF5's time for each string matters only for short ones. This also bounds the buffer of a step.
MAX_STRING_BYTES = 256
# The heaps of this many short strings take at most 17 MiB.
HEAP_STRINGS_PER_STEP = 2**16
# A step also looks at this many rows before its own, which are the most that share its first heap.
STRINGS_IN_A_HEAP = 2**12
# If the first strings of one length have at most this many values, their rows share objects.
SAMPLE_STRINGS, FEW_LABELS = 256, 8


def is_long_text(
    dataset: h5d.DatasetID, layout: Layout, dtype: np.dtype[Any], file: FileInfo
) -> bool:
    """Whether a dataset is a long column of text, whose heap ids fastnwb can find and follow."""
    if layout.row_shape or layout.shape[0] < settings.costs.bulk_strings or file.local is None:
        return False
    is_written = layout.chunks is not None or dataset.get_offset() is not None
    has_plain_addresses = file.has_usual_sizes and not file.user_block_bytes
    return h5t.check_string_dtype(dtype) is not None and is_written and has_plain_addresses


@dataclass
class TextColumn:
    """A dataset for which `is_long_text` holds, and whose filters fastnwb can undo."""

    dataset: h5d.DatasetID
    source: LocalBytes
    layout: Layout
    filters: tuple[int, ...]
    memory_type: h5dread.MemoryType
    # The latest chunk that was read, since one may serve many steps: its origin and its heap ids.
    _latest: tuple[int, Array | None] = (-1, None)

    def steps(self, run: Axis) -> Iterator[Step]:
        """List the steps that read one run of rows."""
        for done in range(0, run.count, HEAP_STRINGS_PER_STEP):
            rows = range(run.first, run.stop)[done : done + HEAP_STRINGS_PER_STEP]
            cost = ReadCost(1, len(rows) * self.layout.itemsize)
            yield Step(cost, partial(self._read, rows, run.base + done))

    def _read(self, rows: range, position: int, out: Array) -> None:
        out = out[position : position + len(rows)]
        ids = self._heap_ids(range(max(rows.start - STRINGS_IN_A_HEAP, 0), rows.stop))
        left = np.flatnonzero(~read_strings(self.source, ids, out))
        if 2 * len(left) > len(rows):
            out[:] = h5dread.read_hyperslab(
                self.dataset, [Stride(rows.start, len(rows))], self.memory_type
            )
        elif len(left):
            out[left] = h5dread.read_points(
                self.dataset, left[:, None] + rows.start, self.memory_type
            )

    def _heap_ids(self, rows: range) -> Array:
        """Read what the dataset itself holds. Where only HDF5 can tell that, it is zeros."""
        ids = np.zeros(len(rows), HEAP_ID)
        layout = replace(self.layout, itemsize=HEAP_ID.itemsize)
        if layout.chunks is None:
            self.source.read_into(ids, self.dataset.get_offset() + rows.start * HEAP_ID.itemsize)
        elif stored_chunks.has_any_chunk(self.dataset):
            for edge, source, target in zip(*cut_into_chunks(rows, layout.chunks[0]), strict=True):
                if edge != self._latest[0]:
                    self._latest = edge, self._ids_in_chunk(edge, layout)
                if self._latest[1] is not None:
                    # NumPy would copy records field by field.
                    ids[target].view(np.int64)[:] = self._latest[1][source].view(np.int64)
        return ids

    def _ids_in_chunk(self, edge: int, layout: Layout) -> Array | None:
        chunk = stored_chunks.read_stored(self.dataset, (edge,))
        if chunk is None or stored_chunks.may_be_raw(chunk, layout):
            return None
        return stored_chunks.decode_stored(chunk, self.filters, layout, HEAP_ID)


def read_strings(source: LocalBytes, ids: Array, out: Array) -> NDArray[np.bool_]:
    """Fill an array of objects with the bytes that the last heap ids lead to. Return where."""
    lead = len(ids) - len(out)
    addresses, numbers = ids["address"].astype(np.int64), ids["number"].astype(np.int64)
    is_short = (ids["length"] <= MAX_STRING_BYTES) & (addresses > 0) & (addresses < source.size)
    rows = np.flatnonzero(is_short & (numbers < MAX_OBJECTS))
    rows = rows[(addresses[rows] * MAX_OBJECTS + numbers[rows]).argsort(kind="stable")]
    # From here on the rows are in the order of the file. Keep those that count up from 1.
    firsts, counts = _equal_runs(addresses[rows])
    rows = rows[numbers[rows] == np.arange(1, len(rows) + 1) - firsts.repeat(counts)]
    is_done = np.zeros(len(out), bool)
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
    wanted = is_sound.repeat(counts) & (rows >= lead)
    rows = rows[wanted] - lead
    is_done[rows] = _cut_strings(heaps, starts[wanted], lengths[wanted], rows, out)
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
            _put(strings, rows[some], out)
            is_whole[some] = strings.view(np.uint8).all()  # HDF5 ends a string at a zero
    return is_whole


def _put(strings: Array, rows: Indices, out: Array) -> None:
    """Do ``out[rows] = strings``, with one object for each of a few labels that repeat."""
    labels = set(strings[:SAMPLE_STRINGS].tolist())
    if len(labels) > FEW_LABELS or len(strings) <= SAMPLE_STRINGS:
        out[rows] = strings
        return
    is_other = np.ones(len(rows), bool)
    # NumPy compares integers many times faster than text.
    words = strings.view(f"u{gcd(strings.itemsize, WORD_BYTES)}").reshape(len(rows), -1)
    for label in labels:
        is_label = np.ones(len(rows), bool)
        for column, word in zip(
            words.T, np.frombuffer(label.ljust(strings.itemsize, b"\0"), words.dtype), strict=True
        ):
            is_label &= column == word
        out[rows.compress(is_label)] = np.array(label, object)
        is_other ^= is_label
    out[rows[is_other]] = strings[is_other]
