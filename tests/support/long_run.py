"""The command line of the fuzzers."""

import argparse
import gc
import sys
import tempfile
import time
from pathlib import Path


def long_run(description, check, most_failures):
    """``check`` takes a range of seeds, and returns their failures. True if there is one."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    deadline, stop, failures = time.monotonic() + arguments.seconds, arguments.first_seed, []
    while time.monotonic() < deadline and len(failures) < most_failures:
        failures += check(range(stop, stop := stop + 200))
    summary = f"seeds {arguments.first_seed} to {stop - 1}: {len(failures)} failed"
    print(*failures, summary, sep="\n")
    return bool(failures)


def failures_of(check, seeds):
    """Run ``check(seed, folder)`` on each seed. Gives its errors as text, and its results."""
    failures, results = [], []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            try:
                results.append(check(seed, Path(folder)))
            except Exception as error:
                failures.append(f"seed {seed}: {error!r:.300}")
            if sys.platform == "win32":  # which deletes no file that stock's errors still hold
                gc.collect()
    return failures, results
