"""The two sides of a ``TimeSeries``: a reader of its data, and the clock of its rows."""

from collections.abc import Mapping, Sized
from copy import copy
from dataclasses import replace
from math import inf, isfinite, ulp
from typing import Any, Protocol

import numpy as np
import pandas as pd
from hdmf.common import DynamicTableRegion
from pynwb.behavior import SpatialSeries

from fastnwb._analysis.broken_clocks import BrokenClock
from fastnwb._analysis.clocks import RateClock, TimestampClock
from fastnwb._analysis.inputs import PositionKey, as_indexable
from fastnwb._common.settings import settings
from fastnwb._engine.arrays.memory import check_fits
from fastnwb._engine.arrays.protocols import Indexable, read_from, reader_of
from fastnwb._engine.arrays.taking import RowSubset, take_rows
from fastnwb._engine.selection.axes import Array, Axis, Indices, Rows, Stride
from fastnwb._engine.times.order import OrderCheck, checking_bar
from fastnwb._engine.times.search import TimeSearch
from fastnwb._tables.frame_keys import ids_in_table, positions_of
from fastnwb._tables.row_keys import PANDAS_KEYS, parse_rows, refuse_mislabelled

# The fields of a series that have an element for each index of the second axis of its data.
CHANNEL_FIELDS = ("electrodes", "rois", "channel_conversion", "features")
# With so many chunks for each thread in a read, few threads wait for the last chunk.
CHUNKS_PER_THREAD = 2


class SeriesLike(Protocol):
    """The fields of a ``TimeSeries`` that are read. hdmf makes them only at run time."""

    name: str
    data: object
    timestamps: object
    starting_time: float | None
    rate: float | None
    conversion: float
    offset: float
    fields: Mapping[str, Any]
    container_source: str | None


class SeriesReader:
    """Reads rows of a series' data: all channels or some, as they are stored or in units."""

    def __init__(self, series: SeriesLike, channels: PositionKey | None, in_units: bool) -> None:
        if not all(hasattr(series, field) for field in ("timestamps", "data", "fields")):
            pointer = "; read_spikes gives its timestamps" if hasattr(series, "timestamps") else ""
            raise TypeError(f"expected a TimeSeries, not {type(series).__name__}{pointer}")
        self.series, self.in_units = series, in_units
        self._data: Indexable = () if series.data is None else series.data  # type: ignore[assignment]
        self._reader = reader_of(self._data)
        if self._reader is None:
            self._data = as_indexable(self._data, self.series.name)
            self._reader = reader_of(self._data)
        # A `subset` keeps this, though it cannot read through it.
        self._stored_by = self._reader
        shape = self._reader.shape if self._reader else self._data.shape
        _refuse_external(series, shape)
        if series.data is getattr(series, "DEFAULT_DATA", ()) and series.container_source:
            raise ValueError(
                f"'{series.name}' has no data in its file, as when the link to it is broken; open "
                "the file with fastnwb.FastNWBHDF5IO, which names what is missing"
            )
        self.length, self.row_shape = shape[0], shape[1:]
        self._channels = None if channels is None else _parse_channels(series, channels, shape)

    def subset(self, spans: Indices) -> "SeriesReader":
        """Return a reader of only the rows in these spans, as if the others were deleted."""
        subset = copy(self)
        subset._data = RowSubset(self._data, spans)
        subset._reader = None
        subset.length = len(subset._data)
        return subset

    @property
    def stored_itemsize(self) -> int:
        return self.take_stored(Stride(0, 0)).itemsize

    def take_run(self, first: int, count: int) -> Array:
        """Read consecutive rows. A user's loop over events spends its time here."""
        if self._reader and self._channels is None and not self.in_units:
            return self._reader.read(slice(first, first + count))
        return self.take(Stride(first, count))

    def take(self, rows: Axis) -> Array:
        if not self.in_units:
            return self.take_stored(rows)
        empty = self.empty()
        check_fits(f"'{self.series.name}'", (rows.count, *empty.shape[1:]), empty.dtype)
        stored = self.take_stored(rows)
        values = stored if empty.dtype == stored.dtype else np.empty(stored.shape, empty.dtype)
        # A few rows at a time keep the temporary arrays small.
        most = max(1, settings.costs.buffer_bytes // max(1, values[:1].nbytes))
        for first in range(0, len(stored), most):
            values[first : first + most] = self.convert(stored[first : first + most])
        return values

    def take_stored(self, rows: Axis) -> Array:
        """Read rows as they are stored, even if units are wanted."""
        # A reader checks by itself that stored values fit in memory.
        if not self._reader:
            empty = take_rows(self._data, Stride(0, 0), self._channels)
            check_fits(f"'{self.series.name}'", (rows.count, *empty.shape[1:]), empty.dtype)
        return take_rows(self._data, rows, self._channels)

    def convert(self, stored: Array) -> Array:
        """Convert stored rows to units, if those are wanted."""
        if not self.in_units:
            return stored
        if stored.dtype.kind not in "biufc":
            raise TypeError(f"'{self.series.name}' holds {stored.dtype}, which has no units")
        return stored * self._scale(stored.ndim) + self.series.offset

    def empty(self) -> Array:
        """Return an array without rows, which has the channels and the dtype of any other read."""
        return self.convert(take_rows(self._data, Stride(0, 0), self._channels))

    def rows_per_read(self, row_bytes: int) -> int:
        """Choose how many rows to hold at once: few, but enough to give each thread chunks."""
        layout = self._stored_by.storage().layout if self._stored_by else None
        chunk_bytes = layout.chunk_bytes if layout and layout.filtered else 0
        nbytes = max(settings.costs.step_bytes, CHUNKS_PER_THREAD * settings.threads * chunk_bytes)
        return max(1, nbytes // max(1, row_bytes))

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
        _refuse_transposed(reader)
        return _rate_clock(series, reader.length)
    timestamps, length = as_indexable(stored, series.name), reader.length
    if timestamps.shape[0] != length:
        raise _lengths_error(reader, timestamps.shape[0])
    search = TimeSearch(timestamps)
    check = OrderCheck(search, (0, length))
    with checking_bar(check.due_times) as advance:
        if search.is_short(length, searches):
            search = TimeSearch(np.asarray(read_from(timestamps, slice(length))))
        if disorder := check.disorder(search, advance):
            return BrokenClock(search, disorder, series.name)
    return TimestampClock(search, (0, length), series.name)


def _rate_clock(series: SeriesLike, length: int) -> RateClock:
    rate, start = series.rate, float(series.starting_time or 0)
    if rate is None or not 0 < rate < inf:
        raise ValueError(f"'{series.name}' has no timestamps, and its rate is {rate}")
    rate = float(rate)
    if not isfinite(start) or (length > 1 and ulp(abs(start) + length / rate) * rate > 1):
        raise ValueError(
            f"'{series.name}' starts at {start} s with a rate of {rate} Hz, so its samples have no "
            "distinct times; if you know better, write series.fields.update(starting_time=0.0, "
            f"rate={rate}) with the right numbers, which changes no file"
        )
    return RateClock(start, rate, length)


def _refuse_external(series: SeriesLike, shape: tuple[int, ...]) -> None:
    """Raise for a series whose data only stands in for frames that are in other files."""
    files = series.fields.get("external_file")
    if not (isinstance(files, Sized) and len(files)):
        return
    stamps = series.timestamps
    has_each_frame = len(stamps) == shape[0] if isinstance(stamps, Sized) else shape[0] > 1
    if not (has_each_frame and all(shape)):
        raise ValueError(
            f"the frames of '{series.name}' are in external files, which series.external_file[:] "
            "lists; read them with a library for video or images, at the frame numbers that "
            "series.timestamps or series.rate gives for your times"
        )


def _refuse_transposed(reader: SeriesReader) -> None:
    """Raise if the other fields of a series with a rate show that its first axis is not time."""
    if not reader.row_shape:
        return
    series = reader.series
    for field in CHANNEL_FIELDS if len(reader.row_shape) == 1 else ():
        channels = series.fields.get(field)
        if channels is not None and len(channels) == reader.length != reader.row_shape[0]:
            raise _transposed_error(reader, f"{reader.length} {field}")
    control, size = series.fields.get("control"), series.fields.get("dimension")
    if control is not None and reader.length != len(control) == reader.row_shape[-1]:
        raise _transposed_error(reader, f"{len(control)} values of control")
    if size is not None and len(size) == len(reader.row_shape):
        pixels = sorted(np.asarray(size).tolist())
        if sorted([reader.length, *reader.row_shape[:-1]]) == pixels != sorted(reader.row_shape):
            raise _transposed_error(reader, "frames of the size of its first axes")
    # A position has at most three coordinates.
    if 0 < reader.length <= 3 < reader.row_shape[0] and isinstance(series, SpatialSeries):
        raise _transposed_error(reader, "at most 3 coordinates")


def _transposed_error(reader: SeriesReader, evidence: str) -> ValueError:
    return ValueError(
        f"'{reader.series.name}' is stored transposed: it has {evidence}, and data of shape "
        f"{(reader.length, *reader.row_shape)}, whose first axis should be time; write "
        "series.fields.update(data=np.moveaxis(series.data[:], -1, 0)), which changes no file"
    )


def _lengths_error(reader: SeriesReader, count: int) -> ValueError:
    """Return the error for ``count`` timestamps, which are not one for each row."""
    if reader.length and reader.row_shape[-1:] == (count,):
        return _transposed_error(reader, f"{count} timestamps")
    stamps = f"series.timestamps[:{reader.length}]"
    if count < reader.length:
        stamps = f"np.r_[series.timestamps[:], np.full({reader.length - count}, np.nan)]"
    fault = f"'{reader.series.name}' has {count} timestamps for {reader.length} rows of data"
    if not (count and reader.length):
        return ValueError(f"{fault}; read_spikes gives the times alone" if count else fault)
    return ValueError(
        f"{fault}, so the time of a row is in doubt; if the two start together, write "
        f"series.fields.update(timestamps={stamps}), which changes no file"
    )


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
    borders, breaks = map(timestamps.kept.count_before, (disorder.borders, disorder.breaks))
    disorder = replace(disorder, fault=fault, borders=borders, breaks=breaks)
    return reader, BrokenClock(search, disorder, clock.name)


def _parse_channels(series: SeriesLike, channels: PositionKey, shape: tuple[int, ...]) -> Rows:
    if len(shape) < 2:
        raise ValueError(f"'{series.name}' has one dimension, and so no channels")
    if isinstance(channels, PANDAS_KEYS):
        channels = _channels_by_position(series, channels, shape[1])
    return parse_rows(channels, shape[1])


def _channels_by_position(series: SeriesLike, key: Any, count: int) -> PositionKey:
    """Do what `by_position` does for rows. A channel has the id of its electrode or ROI."""
    regions = (field for field in series.fields.values() if isinstance(field, DynamicTableRegion))
    region = next((region for region in regions if len(region) == count), None)
    usage = "channels={}"
    if region is None:
        if isinstance(key, pd.DataFrame):
            raise ValueError(
                f"'{series.name}' has no electrode or ROI for each of its {count} channels, so a "
                "frame cannot select them; give their positions"
            )
        ids = np.arange(count)
    else:
        rows = np.asarray(region.data[:], np.int64)
        if isinstance(key, pd.DataFrame):
            wanted, all_ids = ids_in_table(key, region.table, usage)
            return positions_of(wanted, all_ids[rows], series.name, "channels")
        ids = np.asarray(region.table.id[:])[rows]
    refuse_mislabelled(key, lambda: ids, series.name, "channels", usage)
    return key
