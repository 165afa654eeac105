"""The files that the benchmarks read. Written by stock pynwb, from a fixed seed."""

from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
from hdmf.common import DynamicTable, DynamicTableRegion, VectorData, VectorIndex
from pynwb import NWBHDF5IO, H5DataIO, NWBFile, TimeSeries
from pynwb.base import TimeSeriesReferenceVectorData
from pynwb.epoch import TimeIntervals
from pynwb.file import Subject
from pynwb.icephys import CurrentClampSeries, CurrentClampStimulusSeries
from pynwb.misc import Units
from pynwb.ophys import ImageSegmentation, OpticalChannel, PlaneSegmentation

Rng = np.random.Generator


def column(name: str, data: object) -> VectorData:
    return VectorData(name=name, description=name, data=data)


def index(target: VectorData, lengths: np.ndarray) -> VectorIndex:
    return VectorIndex(name=f"{target.name}_index", target=target, data=np.cumsum(lengths))


def add_series(nwb: NWBFile, name: str, data: object) -> TimeSeries:
    series = TimeSeries(name=name, data=data, unit="volts", rate=1000.0)
    nwb.add_acquisition(series)
    return series


def lfp(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """Uncompressed series, stored contiguously."""
    add_series(nwb, "lfp", rng.random((300_000 * scale, 16)))
    add_series(nwb, "narrow", rng.random((800_000 * scale, 8)))
    add_series(nwb, "vector", rng.random(5_000_000 * scale))


def _signal(rng: Rng, rows: int) -> np.ndarray:
    """64 channels of a slow wave with noise, as int16."""
    slow = 300 * np.sin(np.arange(rows, dtype="f4")[:, None] / 40 + np.arange(64, dtype="f4"))
    return (slow + 25 * rng.standard_normal((rows, 64), dtype="f4")).astype("i2")


def lfp_gzip(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """A signal in gzip chunks, with and without shuffle."""
    signal = _signal(rng, 600_000 * scale)
    add_series(nwb, "big_chunks", H5DataIO(signal, chunks=(78_125, 64), compression="gzip"))
    add_series(
        nwb, "small_chunks", H5DataIO(signal, chunks=(4096, 16), compression="gzip", shuffle=True)
    )


def lfp_codecs(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """A signal in zstd and Blosc chunks."""
    import hdf5plugin

    signal = _signal(rng, 600_000 * scale)
    for name, codec in {"zstd": hdf5plugin.Zstd(), "Blosc": hdf5plugin.Blosc("zstd", 3)}.items():
        data = H5DataIO(signal, chunks=(32_768, 64), allow_plugin_filters=True, **codec)
        add_series(nwb, name, data)


def texts(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """A million events, each with one of three labels and the name of an image."""
    count = 10**6 * scale
    labels = rng.choice(["lick", "reward", "tone"], count).tolist()
    images = [f"stimuli/image_{i}.png" for i in rng.integers(0, 10**8, count).tolist()]
    columns = [column("label", labels), column("image", images)]
    nwb.add_acquisition(
        DynamicTable(name="events", description="", columns=columns, id=np.arange(count))
    )


def waveforms(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """172 units with about 212,000 spikes and one 64-sample waveform a spike."""
    spikes = rng.integers(500, 1963, 172 * scale)
    total = int(spikes.sum())
    times = column("spike_times", np.concatenate([np.sort(rng.random(n)) * 3600 for n in spikes]))
    shapes = column("waveforms", rng.random((total, 64)))
    per_spike = index(shapes, np.ones(total, int))
    nwb.units = Units(
        name="units",
        id=np.arange(len(spikes)),
        columns=[times, index(times, spikes), shapes, per_spike, index(per_spike, spikes)],
    )


def neuropixels(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """800 sorted units on two probes, each pointing at 8 of 768 electrodes."""
    device = nwb.create_device(name="probe")
    groups = [
        nwb.create_electrode_group(name=f"probe{i}", description="", location="CA1", device=device)
        for i in range(2)
    ]
    for i in range(768):
        nwb.add_electrode(group=groups[i // 384], location="CA1", x=0.0, y=20.0 * i, z=0.0)
    count = 800 * scale
    spikes = rng.integers(100, 20_000, count)
    times = column("spike_times", np.concatenate([np.sort(rng.random(n)) * 3600 for n in spikes]))
    first = rng.integers(0, 760, count)
    sites = DynamicTableRegion(
        name="electrodes",
        description="electrodes",
        data=(first[:, None] + np.arange(8)).ravel(),
        table=nwb.electrodes,
    )
    observed = column("obs_intervals", np.tile([0.0, 3600.0], (count, 1)))
    nwb.units = Units(
        name="units",
        id=np.arange(count),
        columns=[
            times,
            index(times, spikes),
            sites,
            index(sites, np.full(count, 8)),
            observed,
            index(observed, np.ones(count, int)),
            column("electrode_group", [groups[i // 384] for i in first]),
            column("waveform_mean", rng.random((count, 82, 8), dtype="f4")),
            column("quality", [str(q) for q in rng.choice(["good", "mua", "noise"], count)]),
            *(column(f"metric_{i}", rng.random(count)) for i in range(12)),
        ],
    )


def trials(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """5,000 trials with 1 to 20 licks each; 5,000 epochs with tags and series references."""
    count = 5000 * scale
    start = 10.0 * np.arange(count)
    licks = rng.integers(1, 21, count)
    positions = column("lick_positions", rng.random((int(licks.sum()), 2)))
    nwb.trials = TimeIntervals(
        name="trials",
        id=np.arange(count),
        columns=[
            column("start_time", start),
            column("stop_time", start + 5),
            column("correct", rng.random(count) < 0.5),
            positions,
            index(positions, licks),
        ],
    )
    series = add_series(nwb, "stimulus", rng.random(count))
    tag_counts = rng.integers(0, 4, count)
    tags = column("tags", [f"tag{i}" for i in rng.integers(0, 9, tag_counts.sum())])
    links = TimeSeriesReferenceVectorData(data=[(i, 1, series) for i in range(count)])
    nwb.epochs = TimeIntervals(
        name="epochs",
        id=np.arange(count),
        columns=[
            column("start_time", start),
            column("stop_time", start + 5),
            tags,
            index(tags, tag_counts),
            links,
            index(links, np.ones(count, int)),
        ],
    )


def rois(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """2,000 regions of interest with a ragged compound pixel mask."""
    plane = nwb.create_imaging_plane(
        name="plane",
        optical_channel=OpticalChannel(name="green", description="", emission_lambda=500.0),
        description="plane",
        device=nwb.create_device(name="microscope"),
        excitation_lambda=920.0,
        indicator="GCaMP",
        location="V1",
    )
    pixels = rng.integers(50, 250, 2000 * scale)
    mask = np.empty(pixels.sum(), [("x", "u4"), ("y", "u4"), ("weight", "f4")])
    mask["x"], mask["y"] = rng.integers(0, 512, (2, len(mask)))
    mask["weight"] = rng.random(len(mask))
    masks = column("pixel_mask", mask)
    table = PlaneSegmentation(
        name="rois",
        description="rois",
        imaging_plane=plane,
        id=np.arange(len(pixels)),
        columns=[masks, index(masks, pixels)],
    )
    module = nwb.create_processing_module(name="ophys", description="ophys")
    module.add(ImageSegmentation(plane_segmentations=[table]))


def many_series(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """600 series of 100 kB, whose metadata lies scattered between their data."""
    for i in range(600 * scale):
        add_series(nwb, f"s{i}", rng.random(25_000, dtype="f4"))


def sweeps(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """200 patch-clamp sweeps: a stimulus, a response, and a row that refers to both."""
    amplifier = nwb.create_device(name="amplifier")
    pipette = nwb.create_icephys_electrode(name="pipette", description="", device=amplifier)
    for i in range(200 * scale):
        pair = [
            kind(
                name=f"{role}{i}",
                data=rng.random(12_500, dtype="f4"),
                electrode=pipette,
                gain=1.0,
                rate=20_000.0,
                sweep_number=np.uint64(i),
            )
            for role, kind in (("in", CurrentClampStimulusSeries), ("out", CurrentClampSeries))
        ]
        nwb.add_intracellular_recording(electrode=pipette, stimulus=pair[0], response=pair[1])


def stamped(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """An hour of 8 channels at 1 kHz, with a timestamp for each sample."""
    rows = 3_600_000 * scale
    data = rng.integers(-999, 999, (rows, 8), dtype="i2")
    nwb.add_acquisition(
        TimeSeries(name="stamped", data=data, unit="volts", timestamps=np.arange(rows) / 1000)
    )


def probe_gzip(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """26 s of a 384-channel probe, chunked like the ecephys file of NWB's own benchmark suite."""
    blocks = (8 * rng.standard_normal((262_144, 384), dtype="f4") for _ in range(3 * scale))
    signal = np.concatenate([block.astype("i2") for block in blocks])
    data = H5DataIO(signal, chunks=(262_144, 32), compression="gzip", compression_opts=1)
    nwb.add_acquisition(TimeSeries(name="raw", data=data, unit="volts", rate=30_000.0))


def movie_gzip(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """200 noisy frames, chunked like the ophys file of NWB's own benchmark suite."""
    image = (100 + 60 * rng.gamma(2, 1, (796, 512))).astype("f4")
    noise = rng.standard_normal((200 * scale, 796, 512), dtype="f4")
    frames = (image + 3 * np.sqrt(image) * noise).astype("i2")
    data = H5DataIO(frames, chunks=(20, 796, 512), compression="gzip", compression_opts=1)
    nwb.add_acquisition(TimeSeries(name="raw", data=data, unit="counts", rate=30.0))


def experiment(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """The units and the trials above, and 10 minutes of 32 channels in gzip chunks."""
    neuropixels(nwb, rng, scale)
    trials(nwb, rng, scale)
    signal = (30 * rng.standard_normal((600_000 * scale, 32), dtype="f4")).astype("i2")
    add_series(nwb, "lfp", H5DataIO(signal, chunks=True, compression="gzip"))


BUILDERS: list[Callable[[NWBFile, Rng, int], None]] = [
    lfp,
    lfp_gzip,
    lfp_codecs,
    texts,
    waveforms,
    neuropixels,
    trials,
    rois,
    many_series,
    sweeps,
    stamped,
    probe_gzip,
    movie_gzip,
    experiment,
]


def session(nwb: NWBFile, rng: Rng, scale: int) -> None:
    """One file of a survey: a subject, 300 units with 15 scalar columns, and 10 series."""
    nwb.subject = Subject(subject_id=f"m{rng.integers(99)}", species="Mus musculus")
    count = 300 * scale
    spikes = rng.integers(100, 6000, count)
    times = column("spike_times", np.concatenate([np.sort(rng.random(n)) * 3600 for n in spikes]))
    quality = column("quality", rng.choice(["good", "mua", "noise"], count).tolist())
    metrics = [column(f"metric_{i}", rng.random(count)) for i in range(14)]
    columns = [times, index(times, spikes), quality, *metrics]
    nwb.units = Units(name="units", id=np.arange(count), columns=columns)
    for i in range(10):
        add_series(nwb, f"s{i}", rng.random(25_000, dtype="f4"))


def _save(path: Path, build: Callable[[NWBFile, Rng, int], None], seed: int, scale: int) -> Path:
    """Return the path, after writing the file if it is missing."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        nwb = NWBFile(path.stem, path.stem, datetime(2024, 1, 1, tzinfo=timezone.utc))
        build(nwb, np.random.default_rng(seed), scale)
        partial = path.with_name("partial_" + path.name)
        with NWBHDF5IO(partial, "w") as io:
            io.write(nwb)
        partial.rename(path)
    return path


def write(folder: Path, name: str, scale: int = 1) -> Path:
    path = folder / (f"{name}.nwb" if scale == 1 else f"{name}_x{scale}.nwb")
    return _save(path, next(b for b in BUILDERS if b.__name__ == name), 923, scale)


def write_sessions(folder: Path, count: int) -> list[str]:
    return [str(_save(folder / f"session{i:02}.nwb", session, i, 1)) for i in range(count)]
