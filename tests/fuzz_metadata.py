"""Open files whose metadata is damaged, under a cap on memory and time.

fastnwb must give an error, what stock gives, or what the sound file gives.
For a long run: python -m tests.fuzz_metadata --seconds 600 [--first-seed N]
"""

import os
import pickle
import re
import resource
import signal
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
from hdmf.backends.hdf5 import HDF5IO

from fastnwb import FastHDF5IO
from tests.support.long_run import long_run
from tests.support.opened import builders

SECONDS_PER_OPEN = 3
EXTRA_MEMORY_BYTES = 2**29
# Where the datatype float64 has its bits. If that is damaged, HDF5 before 1.14 writes beyond a
# buffer as it converts, for stock too, and it is chance which of the two then dies.
FLOAT_BITS = bytes([0, 0, 64, 0, 52, 11, 0, 52])
CORRUPTS_MEMORY = h5py.h5.get_libversion() < (1, 14)


def write_sound(path, libver):
    """Returns the offsets of the bytes that are worth changing."""
    with h5py.File(path, "w", libver=libver) as file:
        for name in "ab":
            group = file.create_group(name)
            group["number"], group["text"], group["array"] = 1.5, f"text of {name}", np.arange(3)
            for item in (group, *group.values()):
                item.attrs.update(word=f"é{name}", count=7, words=["x", "yz"], pair=[1.0, 2.0])
            group.attrs["first"] = file["a/array"].ref
    content = np.frombuffer(path.read_bytes(), np.uint8)
    used = np.convolve(content > 0, np.ones(9), "same") > 0
    heaps = [found.start() for found in re.finditer(b"GCOL", content.tobytes())]
    return np.concatenate([used.nonzero()[0], *(np.arange(at, at + 600) for at in heaps)])


def read(kind, path):
    with warnings.catch_warnings(record=True) as caught, kind(path, "r") as io:
        warnings.simplefilter("always")
        return builders(io.read_builder(), io), [str(warning.message) for warning in caught]


def read_capped(kind, path):
    """The result, "error", or "died" for a crash or a hang, to which HDF5 itself is prone."""
    answer = path.with_suffix(".answer")
    if not (child := os.fork()):
        try:
            signal.alarm(SECONDS_PER_OPEN)
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + EXTRA_MEMORY_BYTES, -1))
            answer.write_bytes(pickle.dumps(read(kind, path)))
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return pickle.loads(answer.read_bytes()) if code == 0 else "error" if code == 1 else "died"


def check(seeds, folder):
    """Returns the seeds that fail, and how many gave a result."""
    failed, results = [], 0
    for libver, share in (("earliest", seeds), ("latest", seeds[::8])):
        path = Path(folder) / f"{libver}.h5"
        offsets = write_sound(path, libver)
        # From here on, all kinds of attribute and dataset in it are known.
        content, sound = path.read_bytes(), read(FastHDF5IO, path)
        for seed in share:
            rng, damaged = np.random.default_rng(seed), bytearray(content)
            for at in rng.choice(offsets, rng.integers(1, 3)):
                damaged[at] = rng.choice([damaged[at] ^ 1 << rng.integers(8), rng.integers(256), 0])
            if CORRUPTS_MEMORY and damaged.count(FLOAT_BITS) < content.count(FLOAT_BITS):
                continue
            path.write_bytes(damaged)
            ours = read_capped(FastHDF5IO, path)
            results += ours not in ("error", "died")
            if ours not in ("error", sound) and ours != read_capped(HDF5IO, path):
                failed.append((libver, seed))
    return failed, results


def main():
    with tempfile.TemporaryDirectory() as folder:
        return long_run(__doc__, lambda seeds: check(seeds, folder)[0], most_failures=10)


if __name__ == "__main__":
    raise SystemExit(main())
