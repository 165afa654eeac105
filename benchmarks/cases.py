"""The reads that stock and fastnwb are compared on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Read = Callable[[Any], Any]


@dataclass(frozen=True)
class Keys:
    """Each key, applied to the data of a series."""

    series: str
    keys: list[Any]

    def __call__(self, nwb: Any) -> list[Any]:
        data = nwb.acquisition[self.series].data
        return [data[key] for key in self.keys]


@dataclass(frozen=True)
class Case:
    label: str
    file: str
    read: Read


@contextmanager
def opened(kind: type, path: Path, read: Read) -> Iterator[Callable[[], Any]]:
    with kind(path, "r") as io:
        yield partial(read, io.read())


def runs(rng: np.random.Generator, count: int) -> np.ndarray:
    """Runs of 1 to 8 rows, with gaps of 1 to 20."""
    lengths = rng.integers(1, 9, count)
    stops = np.cumsum(lengths + rng.integers(1, 21, count))
    return np.concatenate([np.arange(b - n, b) for b, n in zip(stops, lengths, strict=True)])


def windows(rng: np.random.Generator, rows: int, count: int = 2500) -> np.ndarray:
    """The 11 rows around each spike."""
    return np.unique(rng.choice(rows - 20, count, replace=False)[:, None] + np.arange(5, 16))


def _rois(nwb: Any) -> Any:
    return nwb.processing["ophys"]["ImageSegmentation"]["rois"].to_dataframe()


def _in_interval(nwb: Any) -> list[Any]:
    return [nwb.units.get_unit_spike_times(i, in_interval=(100.0, 200.0)) for i in range(800)]


def groups(scale: int) -> dict[str, list[Case]]:
    """In a larger file, a key of a given size is spread over all of it."""
    rng = np.random.default_rng(0)
    ten = sorted(rng.choice(800 * scale, 10, replace=False).tolist())
    points = np.sort(rng.choice(5_000_000 * scale, 100_000, replace=False))
    blocks = [np.s_[a : a + 3] for a in rng.integers(0, 700_000 * scale, 1000).tolist()]
    trials = [np.s_[a : a + 500] for a in rng.integers(0, 599_000 * scale, 100).tolist()]
    scalars = rng.integers(0, 5_000_000 * scale, 2000).tolist()

    def plain(label: str, series: str, *keys: Any) -> Case:
        return Case(label, "lfp", Keys(series, list(keys)))

    def gzip(label: str, series: str, *keys: Any) -> Case:
        return Case(label, "lfp_gzip", Keys(series, list(keys)))

    return {
        "tables": [
            Case("waveforms: to_dataframe()", "waveforms", lambda n: n.units.to_dataframe()),
            Case("waveforms: every other unit", "waveforms", lambda n: n.units[::2]),
            Case("waveforms: two units", "waveforms", lambda n: n.units[[0, len(n.units) - 1]]),
            Case("waveforms: one unit", "waveforms", lambda n: n.units[5]),
            Case("units: to_dataframe()", "neuropixels", lambda n: n.units.to_dataframe()),
            Case("units: spike times of 10", "neuropixels", lambda n: n.units["spike_times"][ten]),
            Case("units: 800 times in_interval", "neuropixels", _in_interval),
            Case(
                "electrodes: to_dataframe()", "neuropixels", lambda n: n.electrodes.to_dataframe()
            ),
            Case(
                "trials: the correct ones",
                "trials",
                lambda n: n.trials[np.flatnonzero(n.trials["correct"][:])],
            ),
            Case("epochs: to_dataframe()", "trials", lambda n: n.epochs.to_dataframe()),
            Case("pixel masks: to_dataframe()", "rois", _rois),
        ],
        "datasets": [
            plain("2,500 spike windows", "lfp", windows(rng, 300_000 * scale)),
            plain("50 spike windows", "lfp", windows(rng, 300_000 * scale, 50)),
            plain("2,500 runs", "narrow", runs(rng, 2500)),
            plain("50,000 runs", "narrow", runs(rng, 50_000)),
            plain("400,000 alternate rows, as an array", "narrow", np.arange(0, 800_000, 2)),
            plain("100,000 points of a vector", "vector", points),
            plain("5 of 16 channels", "lfp", np.s_[:, [1, 4, 5, 9, 14]]),
            plain("1,000 reads of 3 rows", "narrow", *blocks),
        ],
        "guards": [
            plain("whole series", "lfp", np.s_[:]),
            plain("one channel", "lfp", np.s_[:, 3]),
            plain("2,000 scalars", "vector", *scalars),
            Case("whole spike_times", "neuropixels", lambda n: n.units.spike_times[:]),
            Case(
                "spike times of 800, one by one",
                "neuropixels",
                lambda n: [n.units["spike_times"][i] for i in range(800)],
            ),
            Case("100 rows, one by one", "neuropixels", lambda n: [n.units[i] for i in range(100)]),
        ],
        "gzip": [
            gzip("10 MB chunks: whole", "big_chunks", np.s_[:]),
            gzip("10 MB chunks: 2,500 windows", "big_chunks", windows(rng, 600_000 * scale)),
            gzip("10 MB chunks: 100 shuffled reads", "big_chunks", *trials),
            gzip("128 kB chunks: whole", "small_chunks", np.s_[:]),
            gzip("128 kB chunks: 5 of 64 channels", "small_chunks", np.s_[:, [1, 4, 20, 41, 60]]),
        ],
    }
