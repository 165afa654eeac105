"""Whole processes, from the start of Python to its end, with their imports."""

import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import workloads
from benchmarks.measure import Options
from benchmarks.processes import in_own_process
from benchmarks.report import Table, ms, require_same, times
from fastnwb import FastNWBHDF5IO

REPEATS = 5
SESSIONS = 24
ENABLE = "import fastnwb; fastnwb.enable()\n"
READ = "import pynwb, sys; read = lambda path: pynwb.NWBHDF5IO(path).read()\n"


def _run(arguments: list[object]) -> tuple[float, str]:
    """The seconds that Python takes, and what it prints."""
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return time.perf_counter() - start, done.stdout


def _row(table: Table, label: str, *sides: list[object], print_the_same: bool = True) -> None:
    turns = [[_run(side) for side in sides] for _ in range(REPEATS)]
    if print_the_same:
        require_same(label, [printed for _, printed in turns[0]])
    stock, fast = (min(turn[side][0] for turn in turns) for side in (0, 1))
    table.row(label, ms(stock), ms(fast), times(stock / fast))


def _pickle_a_dataset(session: str, target: Path) -> None:
    with FastNWBHDF5IO(session) as io:
        target.write_bytes(pickle.dumps(io.read().acquisition["s0"].data))


def scripts(options: Options) -> None:
    table = Table("whole processes", "script", "stock ms", "fastnwb ms", "gain")
    path, sessions = options.path("experiment"), workloads.write_sessions(options.folder, SESSIONS)

    notebook = Path(__file__).with_name("notebook.py").read_text("utf-8")
    _row(
        table, "a notebook, with enable()", ["-c", notebook, path], ["-c", ENABLE + notebook, path]
    )

    stock = ["-c", READ + "print(read(sys.argv[1]))", path]
    _row(table, "fastnwb --list", stock, ["-m", "fastnwb", "--list", path], print_the_same=False)

    with tempfile.TemporaryDirectory() as folder:
        in_own_process(_pickle_a_dataset, sessions[0], pickled := Path(folder, "dataset"))
        stock = ["-c", READ + "print(read(sys.argv[1]).acquisition['s0'].data[:9])", sessions[0]]
        ours = [
            "-c",
            "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))[:9])",
            pickled,
        ]
        _row(table, "a worker's first read", stock, ours)

    frames = "[read(p).units.to_dataframe(exclude={'spike_times'}) for p in sys.argv[1:]]"
    survey = "import fastnwb, sys; print(len(fastnwb.read_table(sys.argv[1:], 'units')))"
    stock = ["-c", f"{READ}print(sum(map(len, {frames})))", *sessions]
    _row(table, f"the units of {SESSIONS} files", stock, ["-c", survey, *sessions])
