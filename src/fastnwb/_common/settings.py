"""The settings of the process, and `configure`, which changes them."""

import operator
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, SupportsIndex

from fastnwb._common.costs import Costs
from fastnwb._common.locks import ProcessLock

# Inflating scales further, but memory grows with each thread and nodes are often shared.
MAX_DEFAULT_THREADS = 8
# Holds four rows of the 10 MB chunks that NeuroConv writes for 384 channels.
DEFAULT_CACHE_BYTES = 256 * 2**20
# The tables and metadata of some hundred sessions.
DEFAULT_CACHE_DIR_BYTES = 10 * 2**30
# What hdmf asks of HDF5. A file's first handle sets it for all, so fastnwb's must ask for no less.
HDF5_CHUNK_CACHE_BYTES = 32 * 2**20

# The default of each argument of `configure`, for which None has a meaning of its own.
_UNCHANGED: Any = type("Unchanged", (), {"__repr__": lambda self: "<unchanged>"})()


def _default_threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MAX_DEFAULT_THREADS)


@dataclass(slots=True)
class Settings:
    """The values that `configure` sets and describes, and a few more.

    `enable` and `disable` set ``enabled`` and ``streams``. Only tests change ``costs``.
    """

    direct: bool = True
    fast_open: bool = True
    max_gap_bytes: int | None = None
    threads: int = field(default_factory=_default_threads)
    cache_bytes: int = DEFAULT_CACHE_BYTES
    cache_dir: Path | None = None
    cache_dir_bytes: int = DEFAULT_CACHE_DIR_BYTES
    max_checked_times: int | None = None
    # Whether the user has set ``cache_bytes``. If not, the cache may grow to what stock would keep.
    cache_is_bounded: bool = field(default=False, repr=False)
    enabled: bool = field(default=False, repr=False)
    streams: bool = field(default=False, repr=False)
    costs: Costs = field(default_factory=Costs, repr=False)


settings = Settings()
# Functions to call after each change of the settings.
on_change: list[Callable[[], None]] = []

_lock = ProcessLock()
# The changes that may yet be undone, oldest first. One that nobody kept drops out.
_changes: "weakref.WeakValueDictionary[int, SettingsChange]" = weakref.WeakValueDictionary()


class SettingsChange(AbstractContextManager[None]):
    """A change of settings, which takes effect when it is made. A ``with`` block undoes it.

    Blocks of different threads need not nest. One that ends while a later one is open leaves
    the setting as it is, for the later one to restore. ``summary`` is the repr, which a prompt
    shows. By default it lists all the settings.
    """

    def __init__(self, summary: str | None = None, **values: object) -> None:
        self._thread = threading.get_ident()
        self._entered = False
        with _lock():
            self._earlier = {name: getattr(settings, name) for name in values}
            _changes[id(self)] = self
            _apply(values)
        self._summary = f"<fastnwb {settings}>" if summary is None else summary

    def __enter__(self) -> None:
        self._entered = True

    def __exit__(self, *exc_info: object) -> None:
        with _lock():
            pending = list(_changes.values())
            later_changes = pending[pending.index(self) + 1 :] if self in pending else []
            restored = dict(self._earlier)
            for later in later_changes:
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
    cache_bytes: int | None = _UNCHANGED,
    cache_dir: str | os.PathLike[str] | None = _UNCHANGED,
    cache_dir_bytes: int = _UNCHANGED,
    max_checked_times: int | None = _UNCHANGED,
) -> AbstractContextManager[None]:
    """Change settings for the whole process, or for the length of a ``with`` block.

    Only the settings that are given change, and they do so at once.

    Parameters
    ----------
    direct : bool
        ``False`` reads through ``H5Dread`` or zarr only: no bytes by offset, no inflating by
        fastnwb and no chunk cache. Initially ``True``.
    fast_open : bool
        ``False`` keeps the files that are opened from now on from sharing the specs of an
        extension or pynwb's mappers, for programs that edit those (see :doc:`/differences`).
        Opening is then slower, and reads stay fast. Initially ``True``.
    max_gap_bytes : int or None
        The longest run of unwanted bytes that may be read to save a call. ``0`` reads no
        element that was not asked for, except that a compressed chunk is always read whole.
        ``None``, the initial value, leaves it to the planner, whose limits are at most 256 KiB.
    threads : int or None
        How many threads may inflate and copy. ``None``, the initial value, is the number of CPUs
        that the process may use, up to 8.
    cache_bytes : int or None
        The bound on the chunks and rows that are kept, over all files. ``0`` keeps none. A loop
        decodes each chunk once if a row of chunks fits (see :doc:`/errors-and-limits`). ``None``,
        the initial value, is 256 MiB, or as much as stock would keep of the datasets that were
        read, up to a quarter of the memory that the process may use.
    cache_dir : str, os.PathLike or None
        A folder in which files that are opened by URL from now on keep what they fetch, for later
        processes (see :doc:`/streaming`). ``None``, the initial value, keeps nothing on disk.
    cache_dir_bytes : int
        The bound on what is kept in that folder. Initially 10 GiB.
    max_checked_times : int or None
        Your word that the timestamps of a series, or the spikes of a train, ascend if there are
        more than this many. They are then searched without the check that reads them all (see
        :doc:`/reading-by-time`). ``None``, the initial value, checks any number of times.

    Returns
    -------
    context manager
        In a ``with`` statement, it restores the earlier values at the end of the block.
        Otherwise it can be ignored. Its repr lists all the settings.

    Raises
    ------
    TypeError
        If a value is of the wrong type. No setting changes if any value is refused.
    ValueError
        If a number is negative, or ``threads`` is 0.
    NotADirectoryError
        If ``cache_dir`` is a file.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     lfp = io.read().acquisition["lfp"]
    ...     with fastnwb.configure(threads=1, cache_bytes=64 * 2**20):
    ...         channel = lfp.data[:, 3]
    >>> channel.shape
    (200000,)
    """
    arguments = dict(locals())
    given = {name: value for name, value in arguments.items() if value is not _UNCHANGED}
    values = {name: _checked(name, value) for name, value in given.items()}
    if "cache_bytes" in given:
        values["cache_is_bounded"] = cache_bytes is not None
    return SettingsChange(None, **values)


def _apply(values: dict[str, object]) -> None:
    for name, value in values.items():
        setattr(settings, name, value)
    for listener in on_change:
        listener()


def _checked(name: str, value: object) -> object:
    """An argument of `configure` as `Settings` holds it. Raises if it is not valid."""
    if value is None and name not in ("direct", "fast_open", "cache_dir_bytes"):
        return getattr(Settings(), name)
    if name in ("direct", "fast_open"):
        if not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False, not {value!r}")
        return value
    if name == "cache_dir":
        return _folder(name, value)
    return _whole_number(name, value, least=1 if name == "threads" else 0)


def _folder(name: str, value: object) -> Path:
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{name} must be a path or None, not {value!r}")
    folder = Path(value).expanduser().absolute()
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{name} must be a folder, and {folder} is a file")
    return folder


def _whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)
