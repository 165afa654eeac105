"""Write the demo file, a small made-up session with sorted units, trials and an LFP."""

from datetime import datetime, timezone
from pathlib import Path

import numpy as np
from hdmf.common import DynamicTableRegion, VectorData, VectorIndex
from numpy.typing import ArrayLike
from pynwb import NWBHDF5IO, H5DataIO, NWBFile, TimeSeries
from pynwb.ecephys import ElectricalSeries
from pynwb.epoch import TimeIntervals
from pynwb.misc import Units

from fastnwb._engine.selection.axes import Array

# Large enough to show the gain, and small enough for stock to read in seconds.
SECONDS = 200
LFP_RATE_HZ = 1000
CHANNELS = 16
UNITS = 40
TRIALS = 180
WAVEFORM_SAMPLES = 32
RHYTHM_HZ = 8


def write_demo(path: Path) -> Path:
    """Write the demo file, with the same data each time, and return its path.

    Its good units answer the stimulus, and fire near the troughs of a rhythm in the LFP.
    """
    rng = np.random.default_rng(0)
    nwb = NWBFile("made-up data", "fastnwb-demo", datetime(2024, 1, 1, tzinfo=timezone.utc))
    onsets = 5 + 1.05 * np.arange(TRIALS) + rng.uniform(0, 0.2, TRIALS)
    columns = [_column("start_time", onsets), _column("stop_time", onsets + 0.5)]
    nwb.trials = TimeIntervals(name="trials", description="one stimulus each", columns=columns)
    _add_series(nwb, rng)
    _add_units(nwb, rng, onsets)
    with NWBHDF5IO(path, "w") as io:
        io.write(nwb)
    return path


def _column(name: str, data: object) -> VectorData:
    return VectorData(name=name, description=name, data=data)


def _index(target: VectorData, lengths: ArrayLike) -> VectorIndex:
    return VectorIndex(name=f"{target.name}_index", target=target, data=np.cumsum(lengths))


def _add_series(nwb: NWBFile, rng: np.random.Generator) -> None:
    device = nwb.create_device(name="probe")  # type: ignore[attr-defined]
    shank = nwb.create_electrode_group(  # type: ignore[attr-defined]
        name="shank", description="", location="CA1", device=device
    )
    for _ in range(CHANNELS):
        nwb.add_electrode(group=shank, location="CA1")
    time = np.arange(SECONDS * LFP_RATE_HZ) / LFP_RATE_HZ
    rhythm = np.outer(np.cos(2 * np.pi * RHYTHM_HZ * time), np.linspace(100, 400, CHANNELS))
    signal = (rhythm + rng.normal(0, 80, rhythm.shape)).astype(np.int16)
    lfp = ElectricalSeries(
        name="lfp",
        data=H5DataIO(signal, chunks=(20_000, CHANNELS), compression="gzip"),
        electrodes=nwb.create_electrode_table_region(list(range(CHANNELS)), "all electrodes"),
        rate=float(LFP_RATE_HZ),
        conversion=1e-6,
    )
    nwb.add_acquisition(lfp)
    position = rng.normal(0, 1, (len(time), 2)).cumsum(axis=0)
    nwb.add_acquisition(TimeSeries(name="position", data=position, unit="mm", rate=lfp.rate))


def _spike_train(rng: np.random.Generator, onsets: Array, good: bool) -> Array:
    times = rng.uniform(0, SECONDS, rng.integers(500, 1500))
    if good:
        troughs = (np.floor(times * RHYTHM_HZ) + 0.5) / RHYTHM_HZ
        evoked = rng.choice(onsets, 300) + rng.gamma(3, 0.03, 300)
        times = np.concatenate([troughs + rng.normal(0, 0.02, len(times)), evoked])
    return np.sort(times.clip(0, SECONDS))


def _add_units(nwb: NWBFile, rng: np.random.Generator, onsets: Array) -> None:
    quality = rng.choice(["good", "mua", "noise"], UNITS).tolist()
    trains = [_spike_train(rng, onsets, label == "good") for label in quality]
    counts = [len(train) for train in trains]
    times = _column("spike_times", np.concatenate(trains))
    shape = -np.exp(-(((np.arange(WAVEFORM_SAMPLES) - 10) / 2) ** 2))
    noise = rng.normal(0, 0.1, (sum(counts), WAVEFORM_SAMPLES))
    waveforms = _column("waveforms", (shape + noise).astype(np.float32))
    per_spike = _index(waveforms, np.ones(sum(counts), int))
    sites = DynamicTableRegion(
        name="electrodes",
        description="where the unit is largest",
        data=rng.integers(0, CHANNELS, UNITS),
        table=nwb.electrodes,
    )
    columns = [times, _index(times, counts), waveforms, per_spike, _index(per_spike, counts)]
    columns += [sites, _index(sites, np.ones(UNITS, int)), _column("quality", quality)]
    nwb.units = Units(name="units", id=np.arange(UNITS), columns=columns)
