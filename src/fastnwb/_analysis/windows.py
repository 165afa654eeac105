"""Windows of a series around events."""

from collections.abc import Mapping
from math import isfinite
from typing import Any, Protocol, TypeAlias

import numpy as np

from fastnwb._analysis.clocks import Placement, RateClock, TimestampClock
from fastnwb._analysis.sources import Seconds, readable, take_rows
from fastnwb._arrays.protocols import Indexable
from fastnwb._selection.axes import Array, from_indices, from_runs
from fastnwb._tables.row_keys import Rows, parse_rows

# Enough to see a pattern in an error message.
NAMED_EVENTS = 3

Fill: TypeAlias = complex | str | bytes | np.generic


class Series(Protocol):
    """What is read of a ``TimeSeries``, whose fields hdmf makes at run time."""

    name: str
    data: object
    timestamps: object
    starting_time: float | None
    rate: float | None
    conversion: float
    offset: float
    fields: Mapping[str, object]


def read_windows(
    series: Series,
    times: Seconds,
    before: float,
    after: float,
    *,
    channels: object = None,
    in_units: bool = False,
    fill: Fill | None = None,
) -> Array:
    """An array of (events, samples, ...) with the samples around each of ``times``.

    The centre of a window is the sample nearest to its time. ``round(before * rate)`` samples
    precede it, and ``round(after * rate)`` follow.

    :param series: A ``TimeSeries`` with a rate or with timestamps.
    :param times: The events, in seconds, in the order wanted. Windows may overlap.
    :param before: Seconds before each event.
    :param after: Seconds after each event.
    :param channels: A key for the second axis of the data. All channels by default.
    :param in_units: Apply conversion, channel conversion and offset.
    :param fill: The value for samples that do not exist. Without it, a NaN time or a window that
        runs off the data or across a gap in the timestamps is a ``ValueError``.
    """
    if not (hasattr(series, "data") and hasattr(series, "timestamps")):
        raise TypeError(f"read_windows needs a TimeSeries, not {type(series).__name__}")
    data = readable(series.data, series.name)
    events = _seconds(times)
    if not (isfinite(before) and isfinite(after)):
        raise ValueError(f"before and after must be finite, not {before} and {after}")
    if fill is not None and np.ndim(fill):
        raise TypeError("fill must be a single value")
    columns = None
    if channels is not None:
        if len(data.shape) < 2:
            raise ValueError(f"'{series.name}' has one dimension, and so no channels")
        columns = parse_rows(channels, data.shape[1])

    clock = _clock(series, data.shape[0])
    lead = round(float(before) * clock.rate)
    width = lead + round(float(after) * clock.rate) + 1
    if width < 1:
        raise ValueError(f"a window from {-before} s to {after} s holds no sample")
    placement = clock.place(events, lead, width)
    if len(placement.samples) and fill is None:
        raise _incomplete(series.name, events, placement)

    windows = _read(data, placement, width, columns)
    if in_units:
        windows = _in_units(series, windows, columns)
    if fill is not None:
        windows = windows.astype(_holding(windows.dtype, fill), copy=False)
        broken, places = (placement.samples < 0).nonzero()
        windows[(~placement.whole).nonzero()[0][broken], places] = fill
    return windows


def _seconds(times: Seconds) -> Array:
    events = np.asarray(times)
    if events.dtype.kind not in "iufO":
        raise TypeError(f"times must be numbers of seconds, not {events.dtype}")
    if events.ndim != 1:
        raise ValueError(f"times must be a sequence of seconds, not of shape {events.shape}")
    return events.astype(float, copy=False)


def _clock(series: Series, length: int) -> RateClock | TimestampClock:
    if series.timestamps is not None:
        timestamps = readable(series.timestamps, series.name)
        return TimestampClock(timestamps, min(length, len(timestamps)), series.name)
    if series.rate is None or not 0 < series.rate < float("inf"):
        raise ValueError(f"'{series.name}' has no timestamps, and its rate is {series.rate}")
    return RateClock(float(series.starting_time or 0), float(series.rate), length)


def _incomplete(name: str, events: Array, placement: Placement) -> ValueError:
    broken = (~placement.whole).nonzero()[0]
    named = ", ".join(f"event {i} at {events[i]} s" for i in broken[:NAMED_EVENTS])
    return ValueError(
        f"{len(broken)} of {len(events)} windows lack samples of '{name}', starting with {named}: "
        "the time is NaN, or the window runs off the data or across a gap in the timestamps; "
        "pass fill= to get a value for the missing samples"
    )


def _read(data: Indexable, placement: Placement, width: int, channels: Rows | None) -> Array:
    firsts, whole, samples = placement
    if not len(samples):
        rows = from_runs(firsts, np.full(len(firsts), width))
    else:
        indices = firsts[:, None] + np.arange(width)
        indices[~whole] = samples
        present = indices[indices >= 0]
        if not len(present):
            empty = take_rows(data, from_indices(present), channels)
            return np.zeros((len(firsts), width, *empty.shape[1:]), empty.dtype)
        # A sample that is read anyway stands in for each missing one.
        rows = from_indices(np.where(indices < 0, present[0], indices).ravel())
    values = take_rows(data, rows, channels)
    return values.reshape(len(firsts), width, *values.shape[1:])


def _in_units(series: Series, windows: Array, channels: Rows | None) -> Array:
    scale: float | Array = series.conversion
    if "channel_conversion" in series.fields:
        each = series.conversion * np.asarray(series.fields["channel_conversion"])
        scale = each if channels is None else each[channels]
        if np.ndim(scale) and windows.ndim > 3:
            scale = np.reshape(scale, (-1, *[1] * (windows.ndim - 3)))
    return windows * scale + series.offset


def _holding(dtype: np.dtype[Any], fill: Fill) -> np.dtype[Any]:
    """``dtype`` if it can hold ``fill``, and else the smallest that holds both."""
    value = np.asarray(fill)
    if value.dtype.kind not in "biufc" or dtype.kind not in "biuf":
        if dtype.kind in "biufc" and value.dtype.kind not in "biufc":
            raise TypeError(f"fill must be a number for data of {dtype}, not {fill!r}")
        return dtype
    if dtype.kind == "f" and value.dtype.kind != "c":
        return dtype
    with np.errstate(invalid="ignore"):
        fits = value.dtype.kind != "c" and value.astype(dtype) == value
    return dtype if fits else np.promote_types(dtype, value.dtype)
