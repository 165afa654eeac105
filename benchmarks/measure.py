"""Time reads side by side."""

import ctypes
import gc
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import workloads

# A side is repeated until it has had this many turns, or this much time.
MOST_REPEATS = 7
SECONDS_PER_SIDE = 1.2
# A virtual machine can take seconds to back fresh memory, so short of this there are three turns.
SECONDS_FOR_THREE_TURNS = 6.0

# Opens what a read needs, untimed, and gives the read.
Side = Callable[[], AbstractContextManager[Callable[[], Any]]]


@dataclass(frozen=True)
class Options:
    folder: Path
    scale: int
    cold: bool

    def path(self, name: str) -> Path:
        return workloads.write(self.folder, name, self.scale)


@dataclass
class Timing:
    times: list[float] = field(default_factory=list)
    peak_bytes: int | None = None
    result: Any = None

    @property
    def seconds(self) -> float:
        return min(self.times)


def side_by_side(*sides: Side, path: Path | None = None, cold: bool = False) -> list[Timing]:
    """The sides take turns, each on a newly opened file, so no cache of theirs carries over."""
    timings = [Timing() for _ in sides]
    if path is not None and not cold:
        _warm(path)
    for _ in range(MOST_REPEATS):
        for side, timing in zip(sides, timings, strict=True):
            allowed = SECONDS_FOR_THREE_TURNS if len(timing.times) < 3 else SECONDS_PER_SIDE
            if sum(timing.times) > allowed:
                continue
            with side() as read:
                gc.collect()
                if path is not None and cold:
                    _evict(path)
                before = None if timing.times else _reset_peak()
                start = time.perf_counter()
                result = read()
                timing.times.append(time.perf_counter() - start)
                if before is not None:
                    timing.peak_bytes = _resident("VmHWM:") - before
            if len(timing.times) == 1:
                timing.result = result
            del result
    return timings


def _warm(path: Path) -> None:
    """Read the file afresh, as the cost of a map depends on how its pages got into the cache."""
    with suppress(AttributeError):
        _evict(path)
    with open(path, "rb", buffering=0) as file:
        while file.read(2**24):
            pass


def _evict(path: Path) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _resident(name: str) -> int:
    return int(Path("/proc/self/status").read_text().split(name)[1].split()[0]) * 1024


def _reset_peak() -> int | None:
    """The resident memory that the peak now starts from, or None where only Linux could tell."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        return _resident("VmRSS:")
    return None
