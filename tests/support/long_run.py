"""The command line of the fuzzers."""

import argparse
import time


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
