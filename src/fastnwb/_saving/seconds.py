"""Cut all that happens in the session's time to one stretch of it."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import h5py
from hdmf.backends.hdf5 import HDF5IO

from fastnwb._plugin.io_state import state_of
from fastnwb._saving.cutting import Cutting, row_count
from fastnwb._saving.events import cut_events, event_data, needed_samples, samples_of, source_of
from fastnwb._saving.places import Place, Places
from fastnwb._saving.samples import (
    Samples,
    cut_samples,
    find_samples,
    has_frames_elsewhere,
    move_clock,
    with_samples,
)
from fastnwb._saving.schema_axes import further_datasets, looks_like_times
from fastnwb._saving.session_extent import note_session
from fastnwb._saving.spikes import cut_spikes
from fastnwb._saving.stored_rows import batches, holds_numbers, home, rows_where, texts
from fastnwb._saving.stretch import Stretch
from fastnwb._saving.timed_rows import cut_timed_tables, time_columns

# Each search may hold a few megabytes of timestamps, and mostly waits for them.
SEARCHES_IN_FLIGHT = 8
# The names of integers that are likely to count time.
COUNTS_OF_TIME = re.compile(r"time|frame|sample|event|tick", re.IGNORECASE)
OWN_NAMESPACES = ("core", "hdmf-common", "hdmf-experimental")


def cut_between(cutting: Cutting, io: HDF5IO, places: Places, start: float, stop: float) -> None:
    """Cut to these seconds. The tables whose rows the user has chosen must be cut already."""
    stretch = Stretch(float(start), float(stop))
    timed = _in_session_time(cutting, places)
    series = {e: io.manager.construct(e.builder) for e in timed if "TimeSeries" in e.types}
    found = _samples_of_all(io, series, stretch)
    tables = {}
    for place in timed:
        if "Units" in place.types:
            cut_spikes(cutting, place, stretch)
        elif event_data(place):
            _cut_events(cutting, places, place, found, stretch)
            if (source := source_of(place)) and source in found:
                needed = needed_samples(cutting, place, source)
                kept = with_samples(series[source], found[source].kept, needed)
                found[source] = found[source]._replace(kept=kept)
        elif columns := _own_time_columns(cutting, place):
            tables[place] = columns
        elif place not in series and place not in cutting.kept and _may_hold_times(places, place):
            cutting.left_whole.append(place)
    for place, samples in found.items():
        if samples.kept.is_all(row_count(place)):
            continue
        if cut_samples(cutting, places, place, samples.kept):
            move_clock(cutting, place, series[place], samples, stretch)
        else:
            cutting.left_whole.append(place)
    cut_timed_tables(cutting, places, tables, stretch)
    stretch.is_recorded |= any(samples.inside.count for samples in found.values())
    # The rest of the session is looked at only if what is saved leaves a doubt.
    adds_observed = any("Units" in e.types for e in cutting.additions)
    if not stretch.is_recorded or (adds_observed and stretch.observed() != (start, stop)):
        note_session(places.root.stored, stretch)
    if not stretch.is_recorded and stretch.first <= stretch.last:
        raise ValueError(
            f"nothing was recorded from {start} to {stop} s; the session runs from "
            f"{stretch.first} to {stretch.last} s"
        )


def _in_session_time(cutting: Cutting, places: Places) -> list[Place]:
    """The objects with a type, less those that have a clock of their own."""
    own_clock = set()
    for path, place in places.by_path.items():
        folder, _, name = path.rpartition("/")
        if folder == "/stimulus/templates" or name == "indexed_timeseries":
            own_clock.add(home(place).path)
        elif folder.endswith("/reference_images") and "TimeSeries" in place.types:
            # A link may well lead to the whole movie.
            if place.is_home or row_count(home(place)) == 1:
                own_clock.add(home(place).path)
        elif name == "sync" and "TimeSeries" in cutting.owner_of(place).types and place.is_home:
            own_clock.add(path)
    timed = []
    for path, place in places.by_path.items():
        if path in own_clock or path.rpartition("/")[0] in own_clock:
            own_clock.add(path)
        elif place.is_home and place.types and path != "/" and isinstance(place.stored, h5py.Group):
            timed.append(place)
    return timed


def _samples_of_all(io: HDF5IO, series: dict[Place, Any], stretch: Stretch) -> dict[Place, Samples]:
    """Find the samples of each series. From a URL, several search their timestamps at once."""
    places = [place for place in series if row_count(place) and not has_frames_elsewhere(place)]
    find, containers = partial(find_samples, stretch=stretch), map(series.get, places)
    if state_of(io).remote is None:
        return dict(zip(places, map(find, places, containers), strict=True))
    with ThreadPoolExecutor(SEARCHES_IN_FLIGHT, "fastnwb-save") as threads:
        return dict(zip(places, threads.map(find, places, containers), strict=True))


def _cut_events(
    cutting: Cutting, places: Places, events: Place, found: dict[Place, Samples], stretch: Stretch
) -> None:
    times, source = events.members.get("times"), source_of(events)
    if times and holds_numbers(times) and times.stored.ndim == 1:
        kept = rows_where(times, stretch.has)
        stretch.note_all(values for _, values in batches(times))
    elif source and source in found:
        inside = found[source].inside
        index = events.members["source_idx"]
        kept = rows_where(index, lambda values: inside.renumber(samples_of(values)) >= 0)
    else:
        kept = None
    if kept is None or not cut_events(cutting, places, events, kept):
        cutting.left_whole.append(events)


def _own_time_columns(cutting: Cutting, place: Place) -> tuple[Place, Place] | None:
    """The `time_columns` of a table, unless it has the rows of another."""
    is_category = "AlignedDynamicTable" in cutting.owner_of(place).types
    return (
        time_columns(cutting, place) if "DynamicTable" in place.types and not is_category else None
    )


def _may_hold_times(places: Places, place: Place) -> bool:
    """Whether an object of which NWB itself gives no times is likely to have some."""
    if any(map(looks_like_times, place.members.values())):
        return True
    # What is in /general describes the whole session.
    is_extension = texts(place.stored.attrs.get("namespace", "core"))[0] not in OWN_NAMESPACES
    if not is_extension or place.path.startswith("/general/"):
        return False
    # An object inside it is looked at by itself.
    arrays = [e for name, e in further_datasets(places, place) if "/" not in name]
    return any(
        e.stored.dtype.kind == "f" or COUNTS_OF_TIME.search(e.path.rpartition("/")[2])
        for e in filter(holds_numbers, arrays)
    )
