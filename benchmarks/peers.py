"""Other fast readers: hidefix for gzip data, and lazynwb for tables."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import hidefix
import numpy as np
import uv

from benchmarks.cases import Keys, opened
from benchmarks.measure import Options, side_by_side
from benchmarks.report import Table, ms, require_same, times
from fastnwb import FastNWBHDF5IO

TABLES = [
    ("neuropixels", "/units"),
    ("neuropixels", "/general/extracellular_ephys/electrodes"),
    ("trials", "/intervals/trials"),
    ("trials", "/intervals/epochs"),
    ("waveforms", "/units"),
    ("rois", "/processing/ophys/ImageSegmentation/rois"),
]


@contextmanager
def _hidefix(path: Path, series: str) -> Iterator[Callable[[], Any]]:
    dataset = hidefix.Index(str(path)).dataset("data", f"acquisition/{series}")
    yield lambda: [dataset[:, :]]


def _lazynwb_python(folder: Path) -> Path:
    """An environment of its own, as its pins do not fit ours; pip would backtrack for minutes."""
    home = folder / "lazynwb-environment"
    python = home / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not python.exists():
        subprocess.run([uv.find_uv_bin(), "venv", "-q", "-p", sys.executable, home], check=True)
    subprocess.run([uv.find_uv_bin(), "pip", "install", "-q", "-p", python, "lazynwb"], check=True)
    return python


def _open_and_read(path: Path, name: str) -> Any:
    with FastNWBHDF5IO(path) as io:
        io.read(only=name)
        return io.get_container(io._file[name]).to_dataframe(index=True)


def peers(options: Options) -> None:
    table = Table("hidefix", "read", "hidefix ms", "fastnwb ms", "gain")
    path = options.path("lfp_gzip")
    for label, series in (("10 MB", "big_chunks"), ("128 kB", "small_chunks")):
        ours = partial(opened, FastNWBHDF5IO, path, Keys(series, [np.s_[:]]))
        peer, fast = side_by_side(partial(_hidefix, path, series), ours, path=path)
        require_same(label, [peer.result, fast.result])
        gain = times(peer.seconds / fast.seconds)
        table.row(f"{label} chunks: whole", ms(peer.seconds), ms(fast.seconds), gain)

    python, script = _lazynwb_python(options.folder), Path(__file__).with_name("time_lazynwb.py")
    title = "lazynwb, with the opening of the file included on both sides"
    table = Table(title, "table", "lazynwb ms", "fastnwb ms", "gain", "remark".rjust(24))
    for file, name in TABLES:
        path = options.path(file)
        done = subprocess.run([python, script, path, name], capture_output=True, check=True)
        peer = json.loads(done.stdout.splitlines()[-1])
        (fast,) = side_by_side(partial(nullcontext, partial(_open_and_read, path, name)))
        label = f"{file}: {name.split('/')[-1]}"
        if "error" in peer:
            table.row(label, "", ms(fast.seconds), "", f"fails: {peer['error']}")
            continue
        lacking = [column for column in fast.result.columns if column not in peer["columns"]]
        remark = f"lacks {', '.join(lacking)}" if lacking else ""
        gain = times(peer["seconds"] / fast.seconds)
        table.row(label, ms(peer["seconds"]), ms(fast.seconds), gain, remark)
