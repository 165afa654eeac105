"""The process-wide settings."""

import operator
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastnwb._costs import Costs
from fastnwb._locks import ProcessLock

# Inflating scales further, but memory grows with each thread and nodes are often shared.
MAX_DEFAULT_THREADS = 8
# Holds four rows of the 10 MB chunks that NeuroConv writes for 384 channels.
DEFAULT_CACHE_BYTES = 256 * 2**20
# The tables and metadata of some hundred sessions.
DEFAULT_CACHE_DIR_BYTES = 10 * 2**30

_UNCHANGED: Any = type("Unchanged", (), {"__repr__": lambda self: "<unchanged>"})()


def _default_threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MAX_DEFAULT_THREADS)


@dataclass(slots=True)
class Settings:
    """What `configure` and `enable` set, and the costs, which only tests do."""

    direct: bool = True
    fast_open: bool = True
    max_gap_bytes: int | None = None
    threads: int = field(default_factory=_default_threads)
    cache_bytes: int = DEFAULT_CACHE_BYTES
    cache_dir: Path | None = None
    cache_dir_bytes: int = DEFAULT_CACHE_DIR_BYTES
    max_checked_times: int | None = None
    enabled: bool = field(default=False, repr=False)
    costs: Costs = field(default_factory=Costs, repr=False)


settings = Settings()
on_change: list[Callable[[], None]] = []

_lock = ProcessLock()
# The changes that may yet be undone, oldest first. One that nobody kept drops out.
_changes: "weakref.WeakValueDictionary[int, SettingsChange]" = weakref.WeakValueDictionary()


class SettingsChange(AbstractContextManager[None]):
    """Sets values at once. In a ``with`` block, it restores the earlier ones on exit.

    Blocks of different threads need not nest. One that ends while a later one is open leaves
    the setting as it is, for the later one to restore.
    """

    def __init__(self, summary: str | None = None, **values: object) -> None:
        self._thread, self._entered = threading.get_ident(), False
        with _lock():
            self._earlier = {name: getattr(settings, name) for name in values}
            _changes[id(self)] = self
            _apply(values)
        self._summary = summary or f"<fastnwb {settings}>"

    def __enter__(self) -> None:
        self._entered = True

    def __exit__(self, *exc_info: object) -> None:
        with _lock():
            pending = list(_changes.values())
            restored = dict(self._earlier)
            for later in pending[pending.index(self) + 1 :] if self in pending else ():
                # Another thread may be just about to enter its block.
                if later._entered or later._thread != self._thread:
                    for name in restored.keys() & later._earlier.keys():
                        later._earlier[name] = restored.pop(name)
            _changes.pop(id(self), None)
            _apply(restored)

    def __repr__(self) -> str:
        return self._summary


def configure(
    *,
    direct: bool = _UNCHANGED,
    fast_open: bool = _UNCHANGED,
    max_gap_bytes: int | None = _UNCHANGED,
    threads: int | None = _UNCHANGED,
    cache_bytes: int = _UNCHANGED,
    cache_dir: str | os.PathLike[str] | None = _UNCHANGED,
    cache_dir_bytes: int = _UNCHANGED,
    max_checked_times: int | None = _UNCHANGED,
) -> AbstractContextManager[None]:
    """Change settings for the whole process, or for the length of a ``with`` block.

    :param direct: ``False`` reads through ``H5Dread`` or zarr only: no bytes by offset, no
        inflating by fastnwb and no chunk cache.
    :param fast_open: ``False`` keeps open files from sharing the specs of an extension or pynwb's
        mappers, for programs that edit those. Opening is then slower, and reads stay fast.
    :param max_gap_bytes: The longest stretch of unwanted bytes that may be read to save a call.
        ``0`` never reads an element that was not asked for. ``None`` lets the planner choose.
    :param threads: How many threads may inflate and copy. ``None`` is the number of CPUs that
        the process may use, up to 8.
    :param cache_bytes: The bound on decoded chunks kept for the whole process. ``0`` keeps none.
    :param cache_dir: A folder in which files that are opened by URL from now on keep what they
        fetch, for later processes. ``None`` keeps nothing on disk.
    :param cache_dir_bytes: The bound on what is kept there. The default is 10 GiB.
    :param max_checked_times: The longest timestamps or spike train whose order is checked in
        full. ``None`` is 2**24 times locally, and 2**20 by URL or through a file object.

    >>> with configure(threads=1, cache_bytes=64 * 2**20):
    ...     lfp.data[:, 3].shape
    (200000,)
    """
    changes: dict[str, object] = {}
    for name, flag in (("direct", direct), ("fast_open", fast_open)):
        if flag is not _UNCHANGED:
            if not isinstance(flag, bool):
                raise TypeError(f"{name} must be True or False, not {flag!r}")
            changes[name] = flag
    for name, most in (("max_gap_bytes", max_gap_bytes), ("max_checked_times", max_checked_times)):
        if most is not _UNCHANGED:
            changes[name] = None if most is None else _whole_number(name, most, least=0)
    if threads is None:
        changes["threads"] = _default_threads()
    elif threads is not _UNCHANGED:
        changes["threads"] = _whole_number("threads", threads, least=1)
    if cache_bytes is not _UNCHANGED:
        changes["cache_bytes"] = _whole_number("cache_bytes", cache_bytes, least=0)
    if cache_dir is not _UNCHANGED:
        changes["cache_dir"] = None if cache_dir is None else _folder("cache_dir", cache_dir)
    if cache_dir_bytes is not _UNCHANGED:
        changes["cache_dir_bytes"] = _whole_number("cache_dir_bytes", cache_dir_bytes, least=0)
    return SettingsChange(None, **changes)


def _apply(values: dict[str, object]) -> None:
    for name, value in values.items():
        setattr(settings, name, value)
    for listener in on_change:
        listener()


def _folder(name: str, value: str | os.PathLike[str]) -> Path:
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{name} must be a path or None, not {value!r}")
    folder = Path(value).expanduser().absolute()
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{name} must be a folder, and {folder} is a file")
    return folder


def _whole_number(name: str, value: int, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)
