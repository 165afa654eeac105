"""Choose the samples of a series that a stretch of time needs, and cut the series to them."""

from functools import partial
from math import inf, ulp
from typing import Any, NamedTuple

import h5py
import numpy as np

from fastnwb._analysis.between import samples_between
from fastnwb._analysis.windows import continuity_of
from fastnwb._engine.selection.axes import Indices
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.cutting import Cutting, row_count
from fastnwb._saving.places import Place, Places
from fastnwb._saving.schema_axes import TIME_AXIS, aligned_with, further_datasets, looks_like_times
from fastnwb._saving.stored_rows import batches, holds_numbers, length_of
from fastnwb._saving.stretch import Stretch

# Each try doubles the change of a rate, and far fewer undo any rounding.
MOST_CLOCK_TRIES = 64


class Samples(NamedTuple):
    """The samples that lie in a stretch, and those that are saved for it, which may be more."""

    inside: KeptRows
    kept: KeptRows


def has_frames_elsewhere(series: Place) -> bool:
    files = series.members.get("external_file")
    return bool(files and files.stored.size)


def has_rate(series: Any) -> bool:
    return series.timestamps is None and 0 < (series.rate or 0) < inf


def find_samples(place: Place, series: Any, stretch: Stretch) -> Samples:
    """Find the samples for a stretch. ``series`` is the container of the place."""
    start, stop, length = stretch.start, stretch.stop, row_count(place)
    if series.timestamps is None and not has_rate(series):
        # Without a rate only the first sample has a time, and any others cannot be told apart.
        inside = KeptRows.from_to(0, length * (start <= (series.starting_time or 0) <= stop))
        return Samples(inside, KeptRows.from_to(0, length) if length > 1 else inside)
    try:
        rows = samples_between(series, start, stop)
    except ValueError as error:
        # What follows the fault is advice for a series in memory.
        fault = str(error).partition("; ")[0]
        raise ValueError(
            f"cannot cut {place} by time: {fault}; leave it out with skip={place}, or save it "
            "without between="
        ) from error
    inside = (
        KeptRows.from_to(rows.start, rows.stop) if isinstance(rows, range) else KeptRows.of(rows)
    )
    if "IntervalSeries" in place.types and holds_numbers(place.members["data"]):
        needed = _marks_around(place, series, stretch)
    elif continuity_of(series) == "step":
        needed = _in_force(place, series, rows, start)
    else:
        return Samples(inside, inside)
    return Samples(inside, with_samples(series, inside, needed))


def with_samples(series: Any, kept: KeptRows, further: Indices) -> KeptRows:
    """Add samples to those that are kept. With a rate, all between them come too."""
    rows = kept.union(KeptRows.of(np.unique(further)))
    if series.timestamps is None and rows.count:
        return KeptRows.from_to(rows.starts[0], rows.starts[-1] + rows.lengths[-1])
    return rows


def _in_force(place: Place, series: Any, inside: range | Indices, start: float) -> Indices:
    """The sample whose value holds at the start, if that is an earlier one."""
    latest, row = -inf, None
    if not isinstance(inside, range):
        for rows, times in batches(place.members["timestamps"]):
            earlier = np.where(times.astype(float) <= start, times, -inf)
            if -inf < earlier.max() >= latest:
                latest, row = earlier.max(), rows[earlier == earlier.max()][-1]
    elif inside.start and not (inside and _time_of(series, inside.start) == start):
        # With a rate, the last value holds for one period.
        has_ended = has_rate(series) and start >= _time_of(series, inside.start)
        row = None if has_ended else inside.start - 1
    return np.array([] if row is None else [row], np.int64)


def _marks_around(place: Place, series: Any, stretch: Stretch) -> Indices:
    """The marks of all intervals that reach into a stretch. A mark's size tells its kind."""
    marks = np.ravel(place.members["data"].stored[:]).astype(float)
    times = _time_of(series, np.arange(len(marks))) if has_rate(series) else series.timestamps[:]
    times = np.asarray(times, float)
    found = [np.empty(0, np.int64)]
    for kind in np.unique(np.abs(marks[marks != 0])):
        rows = np.flatnonzero((np.abs(marks) == kind) & ~np.isnan(times))
        rows = rows[times[rows].argsort(kind="stable")]
        # How many are open after each mark. An end without a start closes nothing.
        total = np.r_[0, np.sign(marks[rows]).cumsum()]
        closed = np.flatnonzero(total == np.minimum.accumulate(total))
        before = times[rows].searchsorted(stretch.start)
        until = times[rows].searchsorted(stretch.stop, "right")
        first, later = closed[closed <= before][-1], closed[closed >= until]
        found.append(rows[first : later[0] if len(later) else len(rows)])
    return np.concatenate(found)


def _time_of(series: Any, rows: Any) -> Any:
    if series.timestamps is not None:
        return float(series.timestamps[rows])
    return rows / float(series.rate) + float(series.starting_time or 0)


def cut_samples(cutting: Cutting, places: Places, series: Place, kept: KeptRows) -> bool:
    """Cut all that a series has for each sample. Returns False if nothing tells what that is."""
    further = aligned_with(places, series, "data", 0, TIME_AXIS)
    if further.doubtful:
        return False
    cutting.kept[series] = kept
    for name in ("data", "timestamps", "control"):
        if name in series.members and length_of(series.members[name]):
            cutting.cut_axis(series.members[name], 0, kept)
    for place, axis in further.proven:
        cutting.cut_axis(place, axis, kept)
    uncut = (e for _, e in further_datasets(places, series) if e not in dict(further.proven))
    cutting.left_whole += filter(looks_like_times, uncut)
    if count := series.members.get("num_samples"):
        cutting.edit(count, lambda old, _: np.full_like(old, kept.count))
    return True


def move_clock(
    cutting: Cutting, place: Place, series: Any, samples: Samples, stretch: Stretch
) -> None:
    """Give a cut series with a rate the starting time of its first kept sample."""
    stored = place.members.get("starting_time")
    if stored is None or not (has_rate(series) and samples.kept.count):
        return
    skipped = int(samples.kept.starts[0])
    time, rate = _time_of(series, skipped), float(series.rate)
    if samples.inside.count:
        first = int(samples.inside.starts[0]) - skipped
        time, rate = _fitted_clock(time, rate, first, first + samples.inside.count - 1, stretch)
    cutting.edit(stored, lambda old, _: np.full_like(old, time), np.dtype("f8"))
    if rate != float(series.rate):
        cutting.additions[stored] = partial(_set_rate, rate)


def _fitted_clock(
    time: float, rate: float, first: int, last: int, stretch: Stretch
) -> tuple[float, float]:
    """A starting time and a rate with which rounding moves neither of two rows out of a stretch.

    The rate changes, in its last digits, only if both rows lie on the very ends.
    """
    rounding = ulp(abs(time) + last / rate)
    for doublings in range(MOST_CLOCK_TRIES):
        if first / rate + time < stretch.start:
            time += rounding
        elif last / rate + time <= stretch.stop:
            break
        elif first / rate + (time - rounding) >= stretch.start:
            time -= rounding
        else:
            rate += ulp(rate) * 2**doublings
    return time, rate


def _set_rate(rate: float, starting_time: h5py.Dataset) -> None:
    shape = np.shape(starting_time.attrs["rate"])
    starting_time.attrs["rate"] = np.full(shape, rate)
