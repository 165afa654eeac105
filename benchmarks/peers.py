"""Other readers of gzip data: hidefix, and SpikeInterface with and without fastnwb."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import hidefix
import numpy as np
from spikeinterface.extractors import read_nwb_timeseries

from benchmarks.cases import Keys, opened
from benchmarks.measure import Options, side_by_side
from benchmarks.report import Table, ms, require_same, times
from fastnwb import FastNWBHDF5IO, enable


@contextmanager
def _hidefix(path: Path, series: str) -> Iterator[Callable[[], Any]]:
    dataset = hidefix.Index(str(path)).dataset("data", f"acquisition/{series}")
    yield lambda: [dataset[:, :]]


@contextmanager
def _traces(path: Path, fast: bool) -> Iterator[Callable[[], Any]]:
    def job() -> Any:
        with enable() if fast else nullcontext():
            name = "acquisition/small_chunks"
            recording = read_nwb_timeseries(path, timeseries_path=name, use_pynwb=fast)
        return recording.get_traces(channel_ids=recording.channel_ids[[3, 17, 30, 44, 60]])

    yield job


def peers(options: Options) -> None:
    table = Table("hidefix", "read", "hidefix ms", "fastnwb ms", "gain")
    path = options.path("lfp_gzip")
    for label, series in (("10 MB", "big_chunks"), ("128 kB", "small_chunks")):
        ours = partial(opened, FastNWBHDF5IO, path, Keys(series, [np.s_[:]]))
        peer, fast = side_by_side(partial(_hidefix, path, series), ours, path=path)
        require_same(label, [peer.result, fast.result])
        gain = times(peer.seconds / fast.seconds)
        table.row(f"{label} chunks: whole", ms(peer.seconds), ms(fast.seconds), gain)

    table = Table("SpikeInterface, opening included", "job", "h5py ms", "fastnwb ms", "gain")
    peer, fast = side_by_side(*(partial(_traces, path, on) for on in (False, True)), path=path)
    require_same("get_traces", [peer.result, fast.result])
    gain = times(peer.seconds / fast.seconds)
    table.row("get_traces: 5 of 64 channels", ms(peer.seconds), ms(fast.seconds), gain)
