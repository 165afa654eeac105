"""Time reads side by side."""

import ctypes
import gc
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.processes import own_process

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
    """The sides take turns, each in a process of its own.

    Each turn opens the file anew, so no cache of theirs carries over.
    """
    timings = [Timing() for _ in sides]
    if path is not None and not cold:
        _warm(path)
    with ExitStack() as stack:
        turns = [partial(_turn, side, path if cold else None) for side in sides]
        processes = [stack.enter_context(own_process(turn)) for turn in turns]
        for number in range(MOST_REPEATS):
            for take_turn, timing in zip(processes, timings, strict=True):
                allowed = SECONDS_FOR_THREE_TURNS if number < 3 else SECONDS_PER_SIDE
                if sum(timing.times) > allowed:
                    continue
                seconds, peak_bytes, result = take_turn(number)
                timing.times.append(seconds)
                if peak_bytes is not None:
                    timing.peak_bytes = peak_bytes
                if number == 0:
                    timing.result = result
    return timings


def _turn(side: Side, evicted: Path | None, number: int) -> tuple[float, int | None, Any]:
    """The seconds, the peak of memory in the first two turns, and the result of the first.

    The second peak is the better one, as the first also holds the code that the process loads.
    """
    with side() as read:
        gc.collect()
        if evicted is not None:
            _evict(evicted)
        before = _reset_peak() if number < 2 else None
        start = time.perf_counter()
        result = read()
        seconds = time.perf_counter() - start
        peak_bytes = None if before is None else _resident("VmHWM:") - before
    return seconds, peak_bytes, result if number == 0 else None


def _warm(path: Path) -> None:
    """Read the file afresh, as the cost of a read depends on how its pages got into the cache."""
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
