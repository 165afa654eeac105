"""Questions to many files, and single tables, beside stock pynwb, raw h5py and lazynwb."""

import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import uv
from pynwb import NWBHDF5IO

import fastnwb
from benchmarks import workloads
from benchmarks.measure import Options, side_by_side
from benchmarks.report import Table, ms, require_same, times

FILES = 24
FIELDS = ["identifier", "session_description", "subject.subject_id"]
TABLES = [
    ("neuropixels", "/units"),
    ("neuropixels", "/general/extracellular_ephys/electrodes"),
    ("trials", "/intervals/trials"),
    ("trials", "/intervals/epochs"),
    ("waveforms", "/units"),
    ("rois", "/processing/ophys/ImageSegmentation/rois"),
]


def _lazynwb(folder: Path) -> Callable[..., dict[str, Any]]:
    """In an environment of its own, as its pins do not fit ours."""
    home = folder / "lazynwb-environment"
    python = home / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not python.exists():
        subprocess.run([uv.find_uv_bin(), "venv", "-q", "-p", sys.executable, home], check=True)
    subprocess.run([uv.find_uv_bin(), "pip", "install", "-q", "-p", python, "lazynwb"], check=True)

    def run(*arguments: object) -> dict[str, Any]:
        command = [python, Path(__file__).with_name("time_lazynwb.py"), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, check=True)
        return json.loads(done.stdout.splitlines()[-1])

    return run


def _by_stock(job: str, paths: list[str]) -> pd.DataFrame:
    frames = {}
    for path in paths:
        with NWBHDF5IO(path) as io:
            nwb = io.read()
            if job == "metadata":
                frames[path] = nwb.identifier, nwb.session_description, nwb.subject.subject_id
            elif job == "scalars":
                frames[path] = nwb.units.to_dataframe(exclude={"spike_times"})
            else:
                good = np.flatnonzero(nwb.units["quality"][:] == "good").tolist()
                ids = pd.Index(nwb.units.id[good], name="id")
                frames[path] = pd.DataFrame({"spike_times": nwb.units["spike_times"][good]}, ids)
    if job == "metadata":
        return pd.DataFrame(list(frames.values()), pd.Index(paths, name="file"), FIELDS)
    return pd.concat(frames, names=["file"])


def _by_h5py(job: str, paths: list[str]) -> list[object]:
    """Only the arrays, and no frame."""
    found: list[object] = []
    for path in paths:
        with h5py.File(path) as file:
            units = file["units"]
            if job == "metadata":
                found += [file[n][()] for n in (*FIELDS[:2], "general/subject/subject_id")]
            elif job == "scalars":
                found += [units[name][:] for name in units if not name.startswith("spike_times")]
            else:
                ends, values = [0, *units["spike_times_index"][:]], units["spike_times"]
                good = np.flatnonzero(units["quality"][:] == b"good")
                found += [values[ends[i] : ends[i + 1]] for i in good]
    return found


def _by_fastnwb(job: str, paths: list[str]) -> pd.DataFrame:
    if job == "metadata":
        return fastnwb.read_sessions(paths)[FIELDS]
    if job == "scalars":
        return fastnwb.read_table(paths, "units")
    return fastnwb.read_table(paths, "units", columns=["spike_times"], where="quality == 'good'")


def _series_by_stock(paths: list[str]) -> list[tuple[object, ...]]:
    found = []
    for path in paths:
        with NWBHDF5IO(path) as io:
            for name, series in io.read().acquisition.items():
                found.append((path, f"acquisition/{name}", series.data.shape, float(series.rate)))
    return sorted(found)


def _series_by_h5py(paths: list[str]) -> list[tuple[object, ...]]:
    """A visit of all objects, which looks only at their types and the shapes of their data."""
    found = []

    def note(name: str, item: h5py.HLObject) -> None:
        if item.attrs.get("neurodata_type") and isinstance(item, h5py.Group) and "data" in item:
            found.append((name, item["data"].shape))

    for path in paths:
        with h5py.File(path) as file:
            file.visititems(note)
    return found


def _series_by_fastnwb(paths: list[str]) -> list[tuple[object, ...]]:
    series = fastnwb.read_contents(paths).query("type == 'TimeSeries'").reset_index()
    return sorted(series[["file", "path", "shape", "rate"]].itertuples(index=False, name=None))


def _cell(peer: dict[str, Any]) -> str:
    return peer.get("error") or ms(peer["seconds"])


def surveys(options: Options) -> None:
    lazynwb, paths = _lazynwb(options.folder), workloads.write_sessions(options.folder, FILES)
    headings = ("stock ms", "lazynwb ms", "raw h5py ms", "fastnwb ms", "gain")
    table = Table(f"{FILES} sessions", "question", *headings)
    labels = {"metadata": "metadata", "scalars": "scalar columns of units"}
    for job, label in (labels | {"spikes": "spikes of good units"}).items():
        readers = (partial(read, job, paths) for read in (_by_stock, _by_h5py, _by_fastnwb))
        stock, raw, fast = side_by_side(*(partial(nullcontext, read) for read in readers))
        require_same(label, [stock.result, fast.result])
        cells = ms(stock.seconds), _cell(lazynwb(job, *paths)), ms(raw.seconds), ms(fast.seconds)
        table.row(label, *cells, times(stock.seconds / fast.seconds))
    readers = (partial(f, paths) for f in (_series_by_stock, _series_by_h5py, _series_by_fastnwb))
    stock, raw, fast = side_by_side(*(partial(nullcontext, read) for read in readers))
    label = "the series that they hold"
    require_same(label, [stock.result, fast.result])
    cells = ms(stock.seconds), "", ms(raw.seconds), ms(fast.seconds)
    table.row(label, *cells, times(stock.seconds / fast.seconds))

    title = "one table, with the columns that lazynwb gives"
    table = Table(title, "table", "lazynwb ms", "fastnwb ms", "gain")
    for file, name in TABLES:
        path = options.path(file)
        peer = lazynwb(name, path)
        with h5py.File(path) as stored:
            columns = list(stored[name].attrs["colnames"])
        columns = [column for column in columns if column in peer.get("columns", columns)]
        read = partial(fastnwb.read_table, path, name, columns=columns)
        (fast,) = side_by_side(partial(nullcontext, read))
        gain = "" if "error" in peer else times(peer["seconds"] / fast.seconds)
        table.row(f"{file}: {name.split('/')[-1]}", _cell(peer), ms(fast.seconds), gain)
