"""Cut the objects that list events and are no tables, such as an ``EventDetection``."""

import numpy as np

from fastnwb._engine.selection.axes import Array, Indices
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.cutting import Cutting, row_count
from fastnwb._saving.places import Place, Places
from fastnwb._saving.schema_axes import TIME_AXIS, aligned_with
from fastnwb._saving.stored_rows import batches, home, length_of

# The dataset that each of these types has for its events, beside ``times``.
EVENT_DATA = {"EventDetection": "source_idx", "FeatureExtraction": "features", "Clustering": "num"}


def event_data(place: Place) -> str | None:
    """The name of the dataset that has a row for each event, if the object is of such a type."""
    names = (EVENT_DATA.get(kind) for kind in place.types)
    return next((name for name in names if name in place.members), None)


def source_of(events: Place) -> Place | None:
    """The series whose samples an ``EventDetection`` counts."""
    is_detection = "EventDetection" in events.types and "source_idx" in events.members
    source = events.members.get("source_electricalseries") if is_detection else None
    return source and home(source)


def cut_events(cutting: Cutting, places: Places, events: Place, kept: KeptRows) -> bool:
    """Cut all that an object has for each event. Returns False if nothing tells what that is."""
    name = event_data(events)
    assert name is not None
    data, times = events.members[name], events.members.get("times")
    if not length_of(data):
        return True
    further = aligned_with(places, events, name, 0, TIME_AXIS)
    if further.doubtful or (times and length_of(times) != length_of(data)):
        return False
    for place, axis in [(data, 0), *([(times, 0)] if times else []), *further.proven]:
        cutting.cut_axis(place, axis, kept)
    return True


def samples_of(source_idx: Array) -> Indices:
    """The sample of each event. In a second column, an event has its channel."""
    return (source_idx if source_idx.ndim == 1 else source_idx[:, 0]).astype(np.int64)


def needed_samples(cutting: Cutting, events: Place, source: Place) -> Indices:
    """The samples at which the saved events were detected."""
    index = events.members["source_idx"]
    found = [np.unique(samples_of(v)) for _, v in batches(index, cutting.kept_rows(index))]
    samples = np.concatenate([np.empty(0, np.int64), *found])
    return samples[(samples >= 0) & (samples < row_count(source))]


def renumber_events(cutting: Cutting, events: Place, source: Place) -> None:
    """Give the events the new numbers of their samples and channels."""
    change = cutting.changes.get(source.members["data"])
    if change is None or not change.axes:
        return

    def renumber(values: Array, first: int) -> Array:
        columns = values.astype(np.int64).reshape(len(values), -1)
        for axis, kept in change.axes.items():
            if axis < columns.shape[1]:
                new = kept.renumber(columns[:, axis])
                if (new < 0).any():
                    raise ValueError(
                        f"{events} needs {('sample', 'channel')[axis]} {columns[new < 0, axis][0]} "
                        f"of {source}, which would be dropped; leave out {events} with skip="
                    )
                columns[:, axis] = new
        return columns.reshape(values.shape)

    cutting.edit(events.members["source_idx"], renumber)
