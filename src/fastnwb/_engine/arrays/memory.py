"""Allocate results, and refuse at once those that cannot fit."""

import mmap
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from fastnwb._engine.selection.axes import Array

# Smaller results are not worth a look at the system's limits.
CHECKED_RESULT_BYTES = 64 * 2**20
# Memory as an array gets it. Windows would count a map that copies on writing twice.
ARRAY_ACCESS = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY


def allocate(
    make: Callable[..., Array],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    name: Callable[[], str],
) -> Array:
    """Return ``make(shape, dtype)``, or raise a MemoryError about what ``name`` returns."""
    nbytes = prod(shape) * dtype.itemsize
    if fits_in_memory(nbytes):
        with suppress(MemoryError):
            return make(shape, dtype)
    raise _too_large(name(), f"shape {shape}", nbytes)


def fits_in_memory(nbytes: int) -> bool:
    """Whether an array of this size could be allocated and filled."""
    if nbytes < CHECKED_RESULT_BYTES:
        return True
    # Systems that overcommit would grant the memory, and kill the process as it is filled.
    if nbytes > _memory_limit():
        return False
    try:
        # This touches no page, but meets the limits of the process, such as ulimit -v.
        mmap.mmap(-1, nbytes, access=ARRAY_ACCESS).close()
    except OSError:
        return False
    return True


def check_fits(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Raise a MemoryError about ``name`` if such an array would not fit in memory."""
    check_bytes_fit(name, f"shape {shape}", prod(shape) * dtype.itemsize)


def check_bytes_fit(name: str, size: str, nbytes: int) -> None:
    """Raise a MemoryError if a result that is put together from several reads would not fit.

    ``size`` describes the result in words, such as "shape (3, 4)".
    """
    if not fits_in_memory(nbytes):
        raise _too_large(name, size, nbytes)


def _too_large(name: str, size: str, nbytes: int) -> MemoryError:
    return MemoryError(
        f"{name}: a result of {size} needs {nbytes / 2**30:,.1f} GiB ({nbytes} bytes), "
        "which does not fit in memory; read it in parts"
    )


def _memory_limit() -> int:
    """Return the bytes of memory and swap that the process may use, as far as the system tells."""
    memory = _physical_bytes() or 2**60
    try:
        swap = int(Path("/proc/meminfo").read_text().split("SwapTotal:")[1].split()[0]) * 1024
    except (OSError, IndexError, ValueError):
        return 4 * memory  # swap grows on demand on macOS
    return min([memory, *_control_group_limits()]) + swap


def usable_memory_bytes() -> int:
    """Return the memory that the process may use without swapping, or 0 if that is not known."""
    limits = [_physical_bytes(), *_control_group_limits()]
    with suppress(ImportError):  # on Windows
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit >= 0)


def _physical_bytes() -> int:
    with suppress(AttributeError, OSError, ValueError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return 0


def _control_group_limits() -> list[int]:
    """Return the limits on memory that containers and cluster schedulers set, in bytes."""
    limits = []
    with suppress(OSError, IndexError):
        group = Path(Path("/proc/self/cgroup").read_text().split("0::/")[1].splitlines()[0])
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):
                limits.append(int(("/sys/fs/cgroup" / folder / "memory.max").read_text()))
    return limits
