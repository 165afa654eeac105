"""The least that a read could cost on this machine."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import deflate
import h5py
import numpy as np

import fastnwb
from benchmarks.cases import Case, Keys, opened


@contextmanager
def limit(case: Case, path: Path) -> Iterator[Callable[[], Any]]:
    keys = case.read
    if not isinstance(keys, Keys):
        yield _raw_read(case, path)
        return
    with h5py.File(path) as file:
        dataset = file[f"acquisition/{keys.series}/data"]
        read = (_inflate if dataset.compression else _gather)(dataset, keys.keys)
    yield read


def _raw_read(case: Case, path: Path) -> Callable[[], Any]:
    """As many bytes as fastnwb reads, in one call."""
    with opened(fastnwb.FastNWBHDF5IO, path, case.read) as read, fastnwb.count_reads() as reads:
        read()
    nbytes = reads.total.bytes
    return lambda: np.fromfile(path, np.uint8, nbytes)


def _gather(dataset: h5py.Dataset, keys: list[Any]) -> Callable[[], Any]:
    """The same picks from an array that is already in memory."""
    array = dataset[:]

    def pick(key: Any) -> Any:
        if isinstance(key, np.ndarray):
            return array.take(key, 0)
        if isinstance(key, tuple) and isinstance(key[1], list):
            return array.take(key[1], 1)
        return np.array(array[key])

    return lambda: [pick(key) for key in keys]


def _inflate(dataset: h5py.Dataset, keys: list[Any]) -> Callable[[], Any]:
    """Only inflating the chunks that are touched, from memory, on every core."""
    origins = set()
    for key in keys:
        parts = key if isinstance(key, tuple) else (key, np.s_[:])
        axes = zip(parts, dataset.shape, dataset.chunks, strict=True)
        origins.update(product(*(np.unique(np.arange(n)[p] // c * c).tolist() for p, n, c in axes)))
    stored = [dataset.id.read_direct_chunk(origin)[1] for origin in sorted(origins)]
    nbytes, cores = prod(dataset.chunks) * dataset.dtype.itemsize, os.cpu_count() or 1

    def share(first: int) -> None:
        for chunk in stored[first::cores]:
            deflate.zlib_decompress(chunk, nbytes)

    def inflate() -> None:
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(share, range(cores)))

    return inflate
