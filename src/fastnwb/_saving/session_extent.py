"""Find from when to when a session recorded anything, also in the objects that are not saved."""

from collections.abc import Iterator
from math import inf

import h5py
import numpy as np

from fastnwb._engine.selection.axes import Array
from fastnwb._saving.sameness import key_of
from fastnwb._saving.stretch import Stretch

# The datasets that have times of the session, in any order.
NAMES_OF_TIMES = ("spike_times", "obs_intervals", "start_time", "stop_time", "timestamp", "times")
# These groups hold nothing that happens in the session's time.
TIMELESS_GROUPS = ("specifications", "general", "templates", "reference_images", "sync")
# Half a megabyte of times, which is one request by URL.
TIMES_PER_READ = 2**16


def note_session(root: h5py.Group, stretch: Stretch) -> None:
    """Tell the stretch of each recording in a file."""
    for group in _timed_groups(root):
        stretch.note_all(times for name in NAMES_OF_TIMES for times in _all_times(group, name))
        if (stamps := _numbers(group, "timestamps")) is not None and stamps.ndim:
            # Long timestamps may take gigabytes, and their ends tell enough.
            stretch.note(np.append(stamps[:TIMES_PER_READ], stamps[-TIMES_PER_READ:]))
        elif (starting_time := _numbers(group, "starting_time")) is not None:
            _note_regular(group, starting_time, stretch)


def _timed_groups(root: h5py.Group) -> list[h5py.Group]:
    groups, seen, indexed = [root], {key_of(root)}, set()
    for group in groups:  # which grows
        for name in group:
            member = None if name in TIMELESS_GROUPS else _member(group, name)
            if not isinstance(member, h5py.Group):
                continue
            if name == "indexed_timeseries":
                indexed.add(key_of(member))
            elif key_of(member) not in seen:
                seen.add(key_of(member))
                groups.append(member)
    return [group for group in groups if key_of(group) not in indexed]


def _member(group: h5py.Group, name: str) -> h5py.HLObject | None:
    try:
        return group.get(name)
    except RuntimeError:  # soft links that lead in a circle
        return None


def _numbers(group: h5py.Group, name: str) -> h5py.Dataset | None:
    found = _member(group, name)
    if isinstance(found, h5py.Dataset) and found.size and found.dtype.kind in "iuf":
        return found
    return None


def _all_times(group: h5py.Group, name: str) -> Iterator[Array]:
    if (times := _numbers(group, name)) is not None and times.ndim:
        for first in range(0, len(times), TIMES_PER_READ):
            yield times[first : first + TIMES_PER_READ]


def _note_regular(series: h5py.Group, starting_time: h5py.Dataset, stretch: Stretch) -> None:
    """Note a series that has a rate."""
    start = float(np.ravel(starting_time[()])[0])
    rate = float(np.ravel(starting_time.attrs.get("rate", 0))[0])
    count = (getattr(_member(series, "data"), "shape", None) or (0,))[0]
    if not count and (frames := _numbers(series, "num_samples")) is not None:
        count = int(np.ravel(frames[()])[0])
    if count and 0 < rate < inf:
        stretch.note(np.array([start, start + (count - 1) / rate]))
    elif count or getattr(_member(series, "external_file"), "size", 0):
        stretch.note(np.array([start]))
        # Nothing tells how long several samples without a rate, or the frames of other files, last.
        stretch.is_recorded |= count != 1 and start <= stretch.stop
