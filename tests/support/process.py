"""Run code in a process of its own, where a crash or a hang is a failure and nothing worse."""

import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 180
PRELUDE = """
import gc, os, sys, threading, time, warnings
import h5py, numpy as np, pytest
import fastnwb
from tests.support import hdf5
from tests.support.checks import assert_same
"""


def run_python(code, prelude=PRELUDE, **names):
    """``names`` become variables that hold strings. The code must reach its last line."""
    given = "".join(f"{name} = {str(value)!r}\n" for name, value in names.items())
    script = f"{prelude}{given}{textwrap.dedent(code)}\nprint('reached the end')"
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", script],
        capture_output=True,
        text=True,
        cwd=ROOT,
        timeout=TIMEOUT_SECONDS,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert "reached the end" in done.stdout
    return done
