"""Many keys against many layouts, to find where fastnwb gains least."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

import h5py
import numpy as np
from hdmf.backends.hdf5 import HDF5IO

from benchmarks.cases import Read
from benchmarks.measure import Options, side_by_side
from benchmarks.report import Table, require_same, times
from fastnwb import FastHDF5IO

ROWS, CHANNELS = 100_000, 64
LAYOUTS: dict[str, dict[str, Any]] = {
    "contiguous": {},
    "chunks of 2,048 rows": {"chunks": (2048, CHANNELS)},
    "h5py's own chunks": {"chunks": True},
    "gzip, h5py's own chunks": {"chunks": True, "compression": "gzip", "shuffle": True},
    "gzip, chunks of 1 kB": {"chunks": (8, CHANNELS), "compression": "gzip"},
    "lzf": {"chunks": (4096, 32), "compression": "lzf"},
}


def _keys(rng: np.random.Generator) -> dict[str, list[Any]]:
    starts = rng.integers(0, ROWS - 100, 300).tolist()
    return {
        "whole": [np.s_[:]],
        "one channel": [np.s_[:, 3]],
        "4 channels": [np.s_[:, [1, 5, 6, 40]]],
        "every 100th row": [np.s_[::100]],
        "1,000 rows": [np.sort(rng.choice(ROWS, 1000, replace=False))],
        "loop: next row": list(range(1000)),
        "loop: any row": starts,
        "loop: one element": [(row, 5) for row in range(1000)],
        "loop: 100 rows": [np.s_[a : a + 100] for a in starts],
        "loop: part of a channel": [np.s_[a : a + 100, a % 50] for a in range(1000)],
        "loop: 3 rows": [sorted(starts[i : i + 3]) for i in range(0, 120, 3)],
    }


@contextmanager
def _reading(kind: type, path: Path, read: Read) -> Iterator[Callable[[], Any]]:
    with kind(path, "r") as io:
        yield partial(read, io.read_builder()["data"].data)


@cache
def _written(layout: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"layout{list(LAYOUTS).index(layout)}.h5"
    signal = np.random.default_rng(0).normal(0, 30, (ROWS, CHANNELS)).astype("i2")
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=signal, **LAYOUTS[layout])
    return path


def gain(layout: str, label: str, read: Read, options: Options) -> float:
    """Stock's time over fastnwb's, for ``read(data)``."""
    path = _written(layout, options.folder)
    sides = [partial(_reading, kind, path, read) for kind in (HDF5IO, FastHDF5IO)]
    stock, fast = side_by_side(*sides, path=path, cold=options.cold)
    require_same(f"{layout}, {label}", [stock.result, fast.result])
    return stock.seconds / fast.seconds


def _take(keys: list[Any], data: Any) -> list[Any]:
    return [data[key] for key in keys]


def layouts(options: Options) -> None:
    reads = {label: partial(_take, keys) for label, keys in _keys(np.random.default_rng(0)).items()}
    table = Table("layouts", "layout", "best", "median", "worst", "worst key".rjust(23))
    for layout in LAYOUTS:
        gains = {label: gain(layout, label, read, options) for label, read in reads.items()}
        summary = (times(pick(gains.values())) for pick in (max, median, min))
        table.row(layout, *summary, min(gains, key=gains.__getitem__))
