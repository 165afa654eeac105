"""Run code in a process of its own, where a crash or a hang is a failure and nothing worse."""

import atexit
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 180
PYTHON = [sys.executable, "-X", "faulthandler", "-c"]
PRELUDE = """
import gc, os, sys, threading, time, warnings
import h5py, numpy as np, pytest
import fastnwb
from tests.support import hdf5
from tests.support.checks import assert_same
"""
# Importing takes longer than most scripts, so one process imports and then forks for each script.
# The child leaves the loop, runs its script as the main module, and ends as any Python does.
FORK_SERVER = f"""{PRELUDE}
import json, signal
for request in sys.stdin:
    script, folder = json.loads(request)
    child = os.fork()
    if not child:
        for descriptor in (0, 1, 2):
            stream = os.open(os.path.join(folder, str(descriptor)), os.O_RDWR | os.O_CREAT)
            os.dup2(stream, descriptor)
            os.close(stream)
        signal.alarm({TIMEOUT_SECONDS})
        exec(compile(script, "<string>", "exec"))
        break
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def run_python(code, prelude=PRELUDE, **names):
    """``names`` become variables that hold strings. The code must reach its last line.

    With another prelude, the process is a new one that has imported nothing else.
    """
    given = "".join(f"{name} = {str(value)!r}\n" for name, value in names.items())
    script = f"{prelude}{given}{textwrap.dedent(code)}\nprint('reached the end')"
    if prelude == PRELUDE and sys.platform == "linux":
        done = _run_in_fork(script)
    else:
        done = subprocess.run(
            [*PYTHON, script], capture_output=True, text=True, cwd=ROOT, timeout=TIMEOUT_SECONDS
        )
    assert done.returncode == 0, done.stderr[-4000:]
    assert "reached the end" in done.stdout
    return done


def press_ctrl_c():
    """From any thread, do to this process what Ctrl-C does."""
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)


def _run_in_fork(script):
    environment = (item for item in os.environ.items() if item[0] != "PYTEST_CURRENT_TEST")
    server = _fork_server(frozenset(environment), threading.get_ident())
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps([script, folder]), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        stdout, stderr = (Path(folder, name).read_text("utf-8") for name in "12")
    return subprocess.CompletedProcess(script, status, stdout, stderr)


@cache
def _fork_server(environment, thread):
    """One for each environment, since libraries read that as they are imported.

    And one for each thread: a server runs one script at a time, and its replies name none.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen(
        [*PYTHON, FORK_SERVER], text=True, cwd=ROOT, env=dict(environment), **pipes
    )
    atexit.register(server.terminate)
    return server
