"""The two sides of a ``TimeSeries``: a reader of its data, and the clock of its rows."""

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
from fastnwb._analysis.inputs import PositionKey, as_indexable
from fastnwb._analysis.order import OrderCheck
from fastnwb._arrays.memory import check_fits
from fastnwb._arrays.protocols import Indexable, read_from, reader_of
from fastnwb._selection.axes import Array, Axis, Indices, Stride
from fastnwb._settings import settings
from fastnwb._tables.row_keys import LabelledAxis, Rows, parse_rows, refuse_mislabelled
from fastnwb._tables.taking import RowSubset, take_rows
from fastnwb._tables.time_search import TimeSearch


class SeriesLike(Protocol):
    """The fields of a ``TimeSeries`` that are read. hdmf makes them only at run time."""

    name: str
    data: object
    timestamps: object
    starting_time: float | None
    rate: float | None
    conversion: float
    offset: float
    fields: Mapping[str, object]


class SeriesReader:
    """Reads rows of a series' data: all channels or some, as they are stored or in units."""

    def __init__(self, series: SeriesLike, channels: PositionKey | None, in_units: bool) -> None:
        if not hasattr(series, "timestamps"):
            raise TypeError(f"expected a TimeSeries, not {type(series).__name__}")
        self.series, self.in_units = series, in_units
        self._data: Indexable = series.data  # type: ignore[assignment]
        self._reader = reader_of(self._data)
        if self._reader is None:
            self._data = as_indexable(self._data, self.series.name)
            self._reader = reader_of(self._data)
        shape = self._reader.shape if self._reader else self._data.shape
        self.length = shape[0]
        self._channels = None if channels is None else _parse_channels(series, channels, shape)

    def subset(self, spans: Indices) -> "SeriesReader":
        """Return a reader of only the rows in these spans, as if the others were deleted."""
        subset = copy(self)
        subset._data = RowSubset(self._data, spans)
        subset._reader = None
        subset.length = len(subset._data)
        return subset

    def take_run(self, first: int, count: int) -> Array:
        """Read consecutive rows. A user's loop over events spends its time here."""
        if self._reader and self._channels is None and not self.in_units:
            return self._reader.read(slice(first, first + count))
        return self.take(Stride(first, count))

    def take(self, rows: Axis) -> Array:
        # A reader checks by itself that stored values fit in memory.
        if not self._reader or self.in_units:
            empty = self.empty()
            check_fits(f"'{self.series.name}'", (rows.count, *empty.shape[1:]), empty.dtype)
        stored = take_rows(self._data, rows, self._channels)
        if not self.in_units:
            return stored
        values = stored if empty.dtype == stored.dtype else np.empty(stored.shape, empty.dtype)
        scale = self._scale(stored.ndim)
        # A few rows at a time keep the temporary arrays small.
        most = max(1, settings.costs.buffer_bytes // max(1, values[:1].nbytes))
        for first in range(0, len(stored), most):
            values[first : first + most] = stored[first : first + most] * scale + self.series.offset
        return values

    def empty(self) -> Array:
        """Return an array without rows, which has the channels and the dtype of any other read."""
        stored = take_rows(self._data, Stride(0, 0), self._channels)
        if not self.in_units:
            return stored
        if stored.dtype.kind not in "biufc":
            raise TypeError(f"'{self.series.name}' holds {stored.dtype}, which has no units")
        return stored * self._scale(stored.ndim) + self.series.offset

    def _scale(self, ndim: int) -> float | Array:
        """Return the factor into units, shaped to multiply rows that have ``ndim`` dimensions."""
        if "channel_conversion" not in self.series.fields:
            return self.series.conversion
        each = self.series.conversion * np.asarray(self.series.fields["channel_conversion"])
        scale = each if self._channels is None else each[self._channels]
        return np.reshape(scale, (-1, *[1] * (ndim - 2))) if np.ndim(scale) else scale


def clock_of(reader: SeriesReader, searches: int) -> RateClock | TimestampClock | BrokenClock:
    """Make the clock of a series, in which about ``searches`` times will be looked for."""
    series = reader.series
    stored = series.timestamps
    if stored is None:
        rate = series.rate
        if rate is None or not 0 < rate < inf:
            raise ValueError(f"'{series.name}' has no timestamps, and its rate is {rate}")
        start = series.starting_time
        return RateClock(float(start) if start else 0.0, float(rate), reader.length)
    timestamps = as_indexable(stored, series.name)
    if timestamps.shape[0] and not reader.length:
        raise ValueError(f"'{series.name}' has timestamps but no data, which may be external")
    length = min(reader.length, timestamps.shape[0])
    search = TimeSearch(timestamps)
    check = OrderCheck(search, (0, length))
    if search.is_short(length, searches):
        search = TimeSearch(np.asarray(read_from(timestamps, slice(length))))
    if disorder := check.disorder(search):
        return BrokenClock(search, disorder, series.name)
    return TimestampClock(search, (0, length), series.name)


def without_nan(
    reader: SeriesReader, clock: BrokenClock
) -> tuple[SeriesReader, TimestampClock | BrokenClock]:
    """Return the reader and the clock as if the rows with a NaN or infinite time were deleted."""
    disorder = clock.disorder
    if len(disorder.finite_spans) == 1:
        return reader, clock
    reader = reader.subset(disorder.finite_spans)
    # A copy keeps the prices of the medium that holds the timestamps.
    search = copy(clock.search)
    search.times = timestamps = RowSubset(search.times, disorder.finite_spans)
    if len(disorder.breaks) == 2:  # only the start and the end
        return reader, TimestampClock(search, (0, reader.length), clock.name)
    fault = f"decrease at index {disorder.breaks[1]}"
    borders, breaks = map(timestamps.count_before, (disorder.borders, disorder.breaks))
    disorder = replace(disorder, fault=fault, borders=borders, breaks=breaks)
    return reader, BrokenClock(search, disorder, clock.name)


def _parse_channels(series: SeriesLike, channels: PositionKey, shape: tuple[int, ...]) -> Rows:
    if len(shape) < 2:
        raise ValueError(f"'{series.name}' has one dimension, and so no channels")
    if isinstance(channels, (pd.Series, pd.Index)):
        code, ids = _channel_ids(series, shape[1])
        usage = "channels={}"
        axis = LabelledAxis(series.name, "channels", shape[1], "id", lambda: ids, usage, code)
        refuse_mislabelled(channels, axis)
    return parse_rows(channels, shape[1])


def _channel_ids(series: SeriesLike, count: int) -> tuple[str, Indices]:
    """Return code that gives the ids of the channels' electrodes or ROIs, and those ids."""
    for name, field in series.fields.items():
        if isinstance(field, DynamicTableRegion) and len(field) == count:
            ids = np.asarray(field.table.id[:])[np.asarray(field.data[:])]
            return f"series.{name}[:].index", ids
    return "ids_of_channels", np.arange(count)
