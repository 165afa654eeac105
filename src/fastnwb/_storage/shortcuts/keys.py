"""Take apart the keys that shortcuts know."""

from typing import Any, NamedTuple

import numpy as np

from fastnwb._planning.axes import Indices
from fastnwb._planning.keys import Selection, parse_key
from fastnwb._planning.tiles import tiles

# Enough for a loop over the channels of a probe.
MAX_REMEMBERED_KEYS = 1024
MAX_BANDS = 128

ALL = slice(None)
INTEGERS = frozenset([int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])])


def listed_rows(key: Any, length: int) -> tuple[Indices, int, int] | None:
    """The rows of a list or an array of integers, with their start and stop."""
    try:
        rows = np.asarray(key)
    except ValueError:
        return None
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or not len(rows):
        return None
    # These take a fraction of the time of min and max to get going.
    start, stop = rows.item(rows.argmin()), rows.item(rows.argmax()) + 1
    if start < 0 or stop > length:
        return None
    return rows.astype(np.int64, copy=False), start, stop


class Band(NamedTuple):
    """One column of chunks: copy ``source`` of its rows to ``target`` of the result's rows."""

    origin: tuple[int, ...]
    source: tuple[Any, ...]
    target: tuple[Any, ...]


class Columns(NamedTuple):
    """What a key picks from each row."""

    counts: tuple[int, ...]
    shape: tuple[int, ...]
    bands: list[Band]
    has_list: bool


class ColumnKeys:
    """Parses the part of a key after the first axis, which loops tend to repeat."""

    def __init__(self, shape: tuple[int, ...], piece_shape: tuple[int, ...]) -> None:
        self._shape = shape[1:]
        self._piece_shape = piece_shape[1:]
        self._known: dict[tuple[Any, ...], Columns | None] = {}

    def parse(self, parts: tuple[Any, ...]) -> Columns | None:
        hashable: list[Any] = []
        for part in parts:
            kind = type(part)
            if kind in INTEGERS or part is Ellipsis:
                hashable.append(part)
            elif kind is slice:
                # 1.0 equals 1, but is not a valid bound.
                part.indices(0)
                hashable.append((None, part.start, part.stop, part.step))
            elif kind is list and INTEGERS.issuperset(map(type, part)):
                hashable.append(tuple(part))
            elif kind is np.ndarray and part.ndim == 1 and part.dtype.kind in "iu":
                hashable.append(tuple(part.tolist()))
            else:
                return None
        try:
            return self._known[tuple(hashable)]
        except KeyError:
            if len(self._known) >= MAX_REMEMBERED_KEYS:
                self._known.clear()
            columns = self._known[tuple(hashable)] = self._parse(parts)
            return columns
        except TypeError:  # a slice with arrays for bounds
            return None

    def _parse(self, parts: tuple[Any, ...]) -> Columns | None:
        lists = sum(type(part) in (list, np.ndarray) for part in parts)
        try:
            selection = parse_key(parts, self._shape)
        except IndexError:
            return None
        if lists > 1 or not isinstance(selection, Selection) or selection.flipped:
            return None
        if 0 in selection.shape:
            return None
        bands: list[Band] = []
        for origin, picks in tiles(selection.axes, self._piece_shape):
            if len(bands) == MAX_BANDS:
                return None
            # Copied, since the caller may change its array.
            sources = [s if type(s) is slice else np.array(s) for s in (a.source for a in picks)]
            bands.append(Band(origin, tuple(sources), tuple(axis.target for axis in picks)))
        counts = tuple(axis.count for axis in selection.axes)
        return Columns(counts, selection.shape, bands, lists > 0)
