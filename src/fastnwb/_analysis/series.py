"""The clock of a series, and its samples: some channels of them, as stored or in units."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from math import inf
from typing import Protocol

import numpy as np
import pandas as pd
from hdmf.common import DynamicTableRegion

from fastnwb._analysis.broken_clocks import BrokenClock
from fastnwb._analysis.clocks import RateClock, TimestampClock
from fastnwb._analysis.inputs import readable
from fastnwb._analysis.order import OrderCheck
from fastnwb._arrays.memory import check_fits
from fastnwb._arrays.protocols import Indexable, read_from, reader_of
from fastnwb._selection.axes import Array, Axis, Indices, Stride
from fastnwb._settings import settings
from fastnwb._tables.row_keys import LabelledAxis, Rows, parse_rows, refuse_mislabelled
from fastnwb._tables.taking import RowSubset, take_rows
from fastnwb._tables.time_search import TimeSearch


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


class Samples:
    """Reads rows of a series."""

    def __init__(self, series: Series, channels: object, in_units: bool) -> None:
        if not hasattr(series, "timestamps"):
            raise TypeError(f"expected a TimeSeries, not {type(series).__name__}")
        self.series, self.in_units = series, in_units
        data = series.data
        if (reader := reader_of(data)) is None:
            reader = reader_of(data := readable(data, series.name))
        self._data: Indexable = data  # type: ignore[assignment]
        self._reader = reader
        shape = (self._reader or self._data).shape
        self.length = shape[0]
        self._columns = None if channels is None else _parse_channels(series, channels, shape)

    def subset(self, spans: Indices) -> "Samples":
        """Return a reader of only the rows in these spans, as if the others were deleted."""
        subset = copy(self)
        subset._data = RowSubset(self._data, spans)
        subset._reader = None
        subset.length = len(subset._data)
        return subset

    def run(self, first: int, count: int) -> Array:
        """Consecutive samples. A loop over events spends its time here."""
        if self._reader and self._columns is None and not self.in_units:
            return self._reader.read(slice(first, first + count))
        return self.take(Stride(first, count))

    def take(self, rows: Axis) -> Array:
        if not self._reader or self.in_units:
            like = self.nothing()
            check_fits(f"'{self.series.name}'", (rows.count, *like.shape[1:]), like.dtype)
        stored = take_rows(self._data, rows, self._columns)
        if not self.in_units:
            return stored
        values = stored if like.dtype == stored.dtype else np.empty(stored.shape, like.dtype)
        step = max(1, settings.costs.buffer_bytes // max(1, values[:1].nbytes))
        scale = self._scale(stored.ndim)
        for first in range(0, len(stored), step):
            values[first : first + step] = stored[first : first + step] * scale + self.series.offset
        return values

    def nothing(self) -> Array:
        """No samples, in the shape and the dtype that samples have."""
        stored = take_rows(self._data, Stride(0, 0), self._columns)
        if not self.in_units:
            return stored
        if stored.dtype.kind not in "biufc":
            raise TypeError(f"'{self.series.name}' holds {stored.dtype}, which has no units")
        return stored * self._scale(stored.ndim) + self.series.offset

    def _scale(self, ndim: int) -> float | Array:
        series = self.series
        if "channel_conversion" not in series.fields:
            return series.conversion
        each = series.conversion * np.asarray(series.fields["channel_conversion"])
        scale = each if self._columns is None else each[self._columns]
        return np.reshape(scale, (-1, *[1] * (ndim - 2))) if np.ndim(scale) else scale


def clock_of(samples: Samples, searches: int) -> RateClock | TimestampClock | BrokenClock:
    """``searches`` tells about how many times will be looked for."""
    series = samples.series
    if (stored := series.timestamps) is None:
        if (rate := series.rate) is None or not 0 < rate < inf:
            raise ValueError(f"'{series.name}' has no timestamps, and its rate is {rate}")
        return RateClock(float(series.starting_time or 0), float(rate), samples.length)
    timestamps = readable(stored, series.name)
    if timestamps.shape[0] and not samples.length:
        raise ValueError(f"'{series.name}' has timestamps but no data, which may be external")
    length, search = min(samples.length, timestamps.shape[0]), TimeSearch(timestamps)
    check = OrderCheck(timestamps, span := (0, length))
    if search.is_short(length, searches):
        search = TimeSearch(np.asarray(read_from(timestamps, slice(length))))
    if disorder := check.disorder(search):
        return BrokenClock(search, disorder, series.name)
    return TimestampClock(search, span, series.name)


def without_nan(
    samples: Samples, clock: BrokenClock
) -> tuple[Samples, TimestampClock | BrokenClock]:
    """Return the samples and the clock as if those with a NaN or infinite time were deleted."""
    disorder = clock.disorder
    if len(disorder.finite_spans) == 1:
        return samples, clock
    samples = samples.subset(disorder.finite_spans)
    timestamps = RowSubset(clock.search.times, disorder.finite_spans)
    # A copy keeps the prices of the medium that holds the timestamps.
    search = copy(clock.search)
    search.times = timestamps
    breaks = timestamps.count_before(disorder.breaks)
    if len(breaks) == 2:  # only the start and the end
        return samples, TimestampClock(search, (0, samples.length), clock.name)
    borders = timestamps.count_before(disorder.borders)
    where = f"decrease at index {disorder.breaks[1]}"
    disorder = replace(disorder, where=where, borders=borders, breaks=breaks)
    return samples, BrokenClock(search, disorder, clock.name)


def _parse_channels(series: Series, channels: object, shape: tuple[int, ...]) -> Rows:
    if len(shape) < 2:
        raise ValueError(f"'{series.name}' has one dimension, and so no channels")
    if isinstance(channels, (pd.Series, pd.Index)):
        field, ids = _channel_ids(series, shape[1])
        code = f"series.{field}[:].index" if field else "ids_of_channels"
        labels = LabelledAxis(
            series.name, "channels", shape[1], "id", lambda: ids, "channels={}", code
        )
        refuse_mislabelled(channels, labels)
    return parse_rows(channels, shape[1])


def _channel_ids(series: Series, count: int) -> tuple[str | None, Indices]:
    """The region of electrodes or ROIs that the channels stand for, and their ids."""
    for name, field in series.fields.items():
        if isinstance(field, DynamicTableRegion) and len(field) == count:
            return name, np.asarray(field.table.id[:])[np.asarray(field.data[:])]
    return None, np.arange(count)
