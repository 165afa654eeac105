"""The process-wide settings."""

import operator
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

# Inflating scales further, but memory grows with each thread and nodes are often shared.
MAX_DEFAULT_THREADS = 8
# Holds four rows of the 10 MB chunks that NeuroConv writes for 384 channels.
DEFAULT_CACHE_BYTES = 256 * 2**20

_UNCHANGED: Any = type("Unchanged", (), {"__repr__": lambda self: "<unchanged>"})()


def _default_threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MAX_DEFAULT_THREADS)


@dataclass(slots=True)
class Settings:
    direct: bool = True
    max_gap_bytes: int | None = None
    threads: int = field(default_factory=_default_threads)
    cache_bytes: int = DEFAULT_CACHE_BYTES


settings = Settings()
on_change: list[Callable[[], None]] = []


class Undo(AbstractContextManager[None]):
    """Returned by calls that act at once. In a ``with`` block, it undoes them on exit."""

    def __init__(self, undo: Callable[[], object], summary: str) -> None:
        self._undo = undo
        self._summary = summary

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exc_info: object) -> None:
        self._undo()

    def __repr__(self) -> str:
        return self._summary


def configure(
    *,
    direct: bool = _UNCHANGED,
    max_gap_bytes: int | None = _UNCHANGED,
    threads: int | None = _UNCHANGED,
    cache_bytes: int = _UNCHANGED,
) -> AbstractContextManager[None]:
    """Change settings for the whole process, or for the length of a ``with`` block.

    :param direct: ``False`` reads through ``H5Dread`` only: no bytes by offset, no inflating by
        fastnwb and no chunk cache.
    :param max_gap_bytes: The longest stretch of unwanted bytes that may be read to save a call.
        ``0`` never reads an element that was not asked for. ``None`` lets the planner choose.
    :param threads: How many threads may inflate and copy. ``None`` is the number of CPUs that
        the process may use, up to 8.
    :param cache_bytes: The bound on decoded chunks kept for the whole process. ``0`` keeps none.
    """
    changes: dict[str, object] = {}
    if direct is not _UNCHANGED:
        if not isinstance(direct, bool):
            raise TypeError(f"direct must be True or False, not {direct!r}")
        changes["direct"] = direct
    if max_gap_bytes is None:
        changes["max_gap_bytes"] = None
    elif max_gap_bytes is not _UNCHANGED:
        changes["max_gap_bytes"] = _whole_number("max_gap_bytes", max_gap_bytes, least=0)
    if threads is None:
        changes["threads"] = _default_threads()
    elif threads is not _UNCHANGED:
        changes["threads"] = _whole_number("threads", threads, least=1)
    if cache_bytes is not _UNCHANGED:
        changes["cache_bytes"] = _whole_number("cache_bytes", cache_bytes, least=0)
    earlier = {name: getattr(settings, name) for name in changes}
    _apply(changes)
    return Undo(lambda: _apply(earlier), f"<fastnwb {settings}>")


def _apply(changes: dict[str, object]) -> None:
    for name, value in changes.items():
        setattr(settings, name, value)
    for listener in on_change:
        listener()


def _whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)
