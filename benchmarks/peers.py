"""Another fast reader of gzip data: hidefix."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import hidefix
import numpy as np

from benchmarks.cases import Keys, opened
from benchmarks.measure import Options, side_by_side
from benchmarks.report import Table, ms, require_same, times
from fastnwb import FastNWBHDF5IO


@contextmanager
def _hidefix(path: Path, series: str) -> Iterator[Callable[[], Any]]:
    dataset = hidefix.Index(str(path)).dataset("data", f"acquisition/{series}")
    yield lambda: [dataset[:, :]]


def peers(options: Options) -> None:
    table = Table("hidefix", "read", "hidefix ms", "fastnwb ms", "gain")
    path = options.path("lfp_gzip")
    for label, series in (("10 MB", "big_chunks"), ("128 kB", "small_chunks")):
        ours = partial(opened, FastNWBHDF5IO, path, Keys(series, [np.s_[:]]))
        peer, fast = side_by_side(partial(_hidefix, path, series), ours, path=path)
        require_same(label, [peer.result, fast.result])
        gain = times(peer.seconds / fast.seconds)
        table.row(f"{label} chunks: whole", ms(peer.seconds), ms(fast.seconds), gain)
