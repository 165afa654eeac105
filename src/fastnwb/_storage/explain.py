"""Tell how a key would be read."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from fastnwb._planning.keys import Pairs, Selection, parse_key
from fastnwb._planning.pairs import PointBatch
from fastnwb._planning.planner import Way
from fastnwb._settings import settings
from fastnwb._storage.dataset import FastDataset, is_for_h5py
from fastnwb._storage.reader import WAYS, Reader
from fastnwb._storage.shortcuts.by_offset import ByOffset, DryRun
from fastnwb._storage.shortcuts.from_cache import FromCache
from fastnwb._storage.shortcuts.hdf5 import ThroughHDF5
from fastnwb._storage.ways import Tally

MEANINGS = {
    "hyperslabs": "just what is wanted, through HDF5",
    "points": "single elements, through HDF5",
    "spans": "covering spans through HDF5, gathered in memory",
    "pread": "byte ranges of the file",
    "map": "gathered from a memory map",
    "fetch": "byte ranges, requested together",
    "chunks": "whole chunks, each decoded once unless it is cached",
    "nothing": "the selection is empty",
}


@dataclass(frozen=True)
class Explanation:
    """How a key would be read. ``runs`` counts the blocks of consecutive indices."""

    dataset: str
    shape: tuple[int, ...]
    way: str
    runs: int
    reads: int
    bytes_wanted: int
    bytes_to_read: int

    def __repr__(self) -> str:
        return (
            f"{self.dataset} -> {self.shape}\n"
            f"  way            {self.way} ({MEANINGS[self.way]})\n"
            f"  runs           {self.runs:,}\n"
            f"  reads          {self.reads:,}\n"
            f"  bytes wanted   {self.bytes_wanted:,}\n"
            f"  bytes to read  {self.bytes_to_read:,}"
        )


def explain_dataset(dataset: FastDataset, key: Any) -> Explanation:
    reader = dataset._fastnwb_reader
    stored = reader.stored
    stored.check_open()
    if is_for_h5py(key, stored.shape):
        raise TypeError("this key has no plan, as fastnwb hands it to h5py")
    selection = parse_key(key, stored.shape)
    wanted = prod(selection.shape) * stored.dtype.itemsize
    if not wanted:
        return Explanation(stored.name, selection.shape, "nothing", 0, 0, 0, 0)
    if isinstance(selection, Pairs):
        runs = len(selection.coordinates[0])
        way, tally = _predict_pairs(reader, selection)
    else:
        runs = prod(axis.cover(0).run_count for axis in selection.axes)
        way, tally = _predict_shortcut(dataset, key, wanted) or _predict(reader, selection)
    return Explanation(stored.name, selection.shape, way.value, runs, tally[0], wanted, tally[1])


def _predict_shortcut(dataset: FastDataset, key: Any, wanted: int) -> tuple[Way, Tally] | None:
    stored, shortcut = dataset._fastnwb_reader.stored, dataset._fastnwb_shortcut
    if isinstance(shortcut, FromCache) and shortcut.applies:
        return None
    if settings.direct and isinstance(shortcut, ByOffset):
        dry = DryRun(stored)
        dry.rows(key)
        if dry.outcome is not None:
            return dry.outcome
    through_hdf5 = getattr(shortcut, "through_hdf5", shortcut)
    if not isinstance(through_hdf5, ThroughHDF5):
        return None
    way = through_hdf5.choose(key if type(key) is tuple else (key,))
    return None if way is None else (way, (1, wanted))


def _predict(reader: Reader, selection: Selection) -> tuple[Way, Tally]:
    plan = reader.plan(selection)
    spread = [i for i in selection.order or () if selection.axes[i].count > 1]
    flipped = any(selection.axes[i].count > 1 for i in selection.flipped)
    return plan.way, WAYS[plan.way].predict(plan, spread == sorted(spread) and not flipped)


def _predict_pairs(reader: Reader, pairs: Pairs) -> tuple[Way, Tally]:
    way, total = Way.POINTS, np.zeros(2, np.int64)
    for batch in reader.batches(pairs):
        if isinstance(batch, PointBatch):
            tally = 1, len(batch.coordinates) * reader.stored.dtype.itemsize
        else:
            selection = parse_key(batch.key, reader.stored.shape)
            assert isinstance(selection, Selection)
            way, tally = _predict(reader, selection)
        total += tally
    return way, (int(total[0]), int(total[1]))
