"""Read a window of a series around each event: `read_windows`.

The clock of the series tells which rows a window has (see `clocks`). This module reads them.
"""

from dataclasses import dataclass
from functools import cache
from math import inf, isfinite
from numbers import Real
from typing import Literal, TypeAlias, overload

import numpy as np

from fastnwb._analysis.broken_clocks import BrokenClock, PiecewiseClock
from fastnwb._analysis.clocks import (
    FAR_ROWS,
    EndLags,
    RateClock,
    SampleRows,
    TimestampClock,
    window_batches,
)
from fastnwb._analysis.inputs import Fill, PositionKey, Seconds, as_seconds, dtype_holding
from fastnwb._analysis.sampling import SAME_TIME_PERIODS
from fastnwb._analysis.series import SeriesLike, SeriesReader, clock_of, without_nan
from fastnwb._common.settings import settings
from fastnwb._common.user_warnings import warn_user
from fastnwb._engine.arrays.memory import check_fits
from fastnwb._engine.selection.axes import Array, Indices, from_indices, from_runs
from fastnwb._engine.times.search import Times

# A message names this many events, which is enough to see a pattern.
NAMED_EVENTS = 3

# The types of series whose values the NWB schema gives a continuity, even if they state none.
CONTINUITY_OF_TYPES = {
    "AbstractFeatureSeries": "step",
    "ImageMaskSeries": "step",
    "IntervalSeries": "step",
    "AnnotationSeries": "instantaneous",
    "SpikeEventSeries": "instantaneous",
}

Method: TypeAlias = Literal["nearest", "linear"]


@overload
def read_windows(
    series: SeriesLike, times: Seconds, before: float, after: float, *,
    channels: PositionKey | None = None, in_units: bool = False, fill: Fill | None = None,
    method: Method = "nearest", rate: float | None = None, return_lags: Literal[False] = False,
) -> Array: ...  # fmt: skip
@overload
def read_windows(
    series: SeriesLike, times: Seconds, before: float, after: float, *,
    channels: PositionKey | None = None, in_units: bool = False, fill: Fill | None = None,
    method: Method = "nearest", rate: float | None = None, return_lags: Literal[True],
) -> tuple[Array, Times]: ...  # fmt: skip
def read_windows(
    series: SeriesLike,
    times: Seconds,
    before: float,
    after: float,
    *,
    channels: PositionKey | None = None,
    in_units: bool = False,
    fill: Fill | None = None,
    method: Method = "nearest",
    rate: float | None = None,
    return_lags: bool = False,
) -> Array | tuple[Array, Times]:
    """Read a window of samples around each event.

    The samples of a window are ``1 / rate`` apart, and the time from the event to a sample
    is its *lag*. One sample has the lag 0, ``round(before * rate)`` precede it, and
    ``round(after * rate)`` follow it.

    Parameters
    ----------
    series : pynwb.TimeSeries
        A series with a rate or with timestamps. It may be in memory, or in a file that stock pynwb
        opened.
    times : list, array or pandas column of float
        The events, in seconds, in the order wanted. Their windows may overlap.
    before, after : float
        How many seconds a window reaches before and after its event. Either may be negative.
    channels : int, slice, sequence, array or pandas.DataFrame, optional
        The positions on the second axis of the data, or a mask. An integer drops that axis. A frame
        of electrodes or ROIs means the channels with its ids, in its order. All by default.
    in_units : bool, default False
        Apply conversion, channel conversion and offset, as ``get_data_in_units`` does.
    fill : scalar, optional
        The value for samples that are missing, which are an error without it. Integer data is
        promoted to a dtype that can hold the value.
    method : {"nearest", "linear"}, default "nearest"
        ``"nearest"`` takes the stored sample that is nearest to ``time + lag``. ``"linear"``
        interpolates at exactly that time; floats keep their dtype, and integers become float64.
        If the ``continuity`` of the series is ``"step"``, both give the value that holds then.
    rate : float, optional
        The samples per second in a window; that of the series by default. With it, any series
        gives the same lags, so sessions can be pooled. Nothing is filtered or averaged: a lower
        rate skips stored samples, and a higher one repeats or interpolates them.
    return_lags : bool, default False
        Also return the lags.

    Returns
    -------
    windows : numpy.ndarray
        The shape is (events, samples), followed by the other axes of the data, such as channels.
    lags : numpy.ndarray
        The seconds from the event to each sample. Only with ``return_lags``.

    Raises
    ------
    ValueError
        Without ``fill``, if a sample is missing or a window is ambiguous; the message names the
        first such events. Even with ``fill``, if the series holds irregular events, if it does not
        tell the time of each row of its data, as when it is transposed or its frames are in
        external files, if ``rate`` is not positive and finite, or if ``channels`` is a pandas key
        that tables refuse (see :doc:`/usage`).
    TypeError
        If times are not numbers, or if data that is not numeric is to be interpolated or converted.
    IndexError
        If a channel is out of range.
    MemoryError
        If the result cannot fit in memory.

    Warns
    -----
    UserWarning
        If ``fill`` fills all of an ambiguous window, or if a stray timestamp falls in a window and
        its sample is left out.

    See Also
    --------
    read_between : For ranges of any length, and for events without a rate, such as licks.

    Notes
    -----
    With a rate or with regular timestamps, ``"nearest"`` gives consecutive stored samples, unless
    ``rate`` is another. On an uneven clock, it may repeat or skip one.

    A sample is missing if its event is NaN, or if it lies beyond an end of the data or in a gap
    of the timestamps. A window is ambiguous if timestamps that are out of order cover its times
    more than once, or go back within it. :doc:`/reading-by-time` has the exact rules, and tells
    how the rate is estimated from timestamps.

    Examples
    --------
    >>> import fastnwb
    >>> io = fastnwb.FastNWBHDF5IO("session.nwb")
    >>> lfp = io.read().acquisition["lfp"]
    >>> fastnwb.read_windows(lfp, [5.0, 9.5], before=0.1, after=0.4, channels=[0, 3, 7]).shape
    (2, 501, 3)
    >>> fastnwb.read_windows(lfp, [5.0, 9.5], 0.1, 0.4, rate=250, method="linear").shape
    (2, 126, 16)

    This window begins before the recording does:

    >>> windows, lags = fastnwb.read_windows(
    ...     lfp, [0.0], 0.002, 0.001, channels=0, fill=float("nan"), return_lags=True
    ... )
    >>> lags.tolist()
    [-0.002, -0.001, 0.0, 0.001]
    >>> windows[0, :2].tolist()
    [nan, nan]
    >>> io.close()
    """
    reader = SeriesReader(series, channels, in_units)
    if method not in ("nearest", "linear"):
        raise ValueError(f"method for '{series.name}' is 'nearest' or 'linear', not {method!r}")
    rate = None if rate is None else _checked_rate(rate, series.name)
    time = _only_time(times)
    events = None if time is not None else as_seconds(times, "times", series.name)
    reader, clock = _clock_for_windows(reader, 1 if events is None else len(events))
    lags = _lags(series, before, after, rate or clock.rate)
    step = 1 if rate is None else _periods_per_lag(lags, rate, clock.rate)
    windows = None
    if time is not None and method == "nearest" and step == 1 and isinstance(clock, RateClock):
        windows = _one_window(reader, clock, time, lags, fill)
    if windows is None:
        events = np.array([time]) if events is None else events.astype(float, copy=False)
        ends = lags[0] * step, lags[-1] * step
        usable = _in_pieces(clock, events, ends, fill) if isinstance(clock, BrokenClock) else clock
        windows = _WindowReader(reader, usable, events, lags, step, method == "linear", fill).read()
    if not return_lags:
        return windows
    check_fits(f"the lags of '{series.name}'", (len(lags),), np.dtype(float))
    seconds = np.arange(lags.start, lags.stop, dtype=float)
    seconds /= rate or clock.rate
    return windows, seconds


def _clock_for_windows(
    reader: SeriesReader, events: int
) -> tuple[SeriesReader, RateClock | TimestampClock | BrokenClock]:
    """Return the rows that have a time and their clock, or raise if windows would misstate them."""
    series, clock = reader.series, clock_of(reader, events)
    continuity = continuity_of(series)
    if isinstance(clock, BrokenClock):
        disorder = clock.disorder
        has_one_run = np.count_nonzero(np.diff(disorder.finite_spans)) == 1
        if continuity == "step" and not (has_one_run and len(disorder.breaks) == 2):
            raise ValueError(
                f"{clock.fault}, so nothing tells until when each value holds; use read_between"
            )
        reader, clock = without_nan(reader, clock)
    if continuity == "step" and not isinstance(clock, BrokenClock):
        return reader, clock.holding()
    if isinstance(clock, RateClock) or continuity == "continuous":
        return reader, clock
    if not clock.sampling.is_periodic(strictly=continuity == "instantaneous"):
        raise ValueError(
            f"'{series.name}' holds irregular events, which windows at a fixed rate would repeat "
            "and lose; use read_between(series, times - before, times + after). If it is rather a "
            "signal, write series.fields.update(continuity='continuous'), or 'step' if each value "
            "holds until the next, which changes no file"
        )
    return reader, clock


def continuity_of(series: SeriesLike) -> str | None:
    return series.fields.get("continuity") or _continuity_of_type(type(series))


@cache
def _continuity_of_type(kind: type) -> str | None:
    return next(
        filter(None, (CONTINUITY_OF_TYPES.get(base.__name__) for base in kind.__mro__)), None
    )


def _only_time(times: Seconds) -> float | None:
    """Return the time if there plainly is just one, as in a user's loop over events."""
    if type(times) is np.ndarray and times.shape == (1,) and times.dtype.kind in "iuf":
        return float(times[0])
    if (type(times) is list or type(times) is tuple) and len(times) == 1:
        return float(times[0]) if isinstance(times[0], float) else None
    return None


def _checked_rate(rate: float, name: str) -> float:
    if isinstance(rate, bool) or not isinstance(np.asarray(rate)[()], Real):
        raise TypeError(f"rate for '{name}' must be a number of samples per second, not {rate!r}")
    if not 0 < rate < inf:
        raise ValueError(f"rate for '{name}' must be positive and finite, not {rate}")
    return float(rate)


def _periods_per_lag(lags: range, rate: float, own_rate: float) -> float:
    """Return how many periods of the series the samples of a window at ``rate`` are apart.

    It is the integer 1 if the rates differ only by rounding, as an estimated one does.
    """
    step = min(own_rate / rate, float(FAR_ROWS))
    return 1 if abs(step - 1) * max(-lags[0], lags[-1]) <= SAME_TIME_PERIODS else step


def _lags(series: SeriesLike, before: float, after: float, rate: float) -> range:
    """Check the extent of a window, and return the lags of its samples, in periods."""
    try:
        is_finite = isfinite(before) and isfinite(after)
    except TypeError:
        fault = f"must be seconds, not {before!r} and {after!r}"
        raise TypeError(f"before and after for '{series.name}' {fault}") from None
    if not is_finite:
        fault = f"must be finite, not {before} and {after}"
        raise ValueError(f"before and after for '{series.name}' {fault}")
    lead, trail = float(before) * rate, float(after) * rate
    lags = range(-round(lead), round(trail) + 1) if abs(lead) + abs(trail) < FAR_ROWS else None
    if not lags:
        fault = "holds no sample of" if trail <= -lead else "reaches far beyond"
        window = f"at {rate:g} Hz, a window from {-before} s to {after} s"
        raise ValueError(f"{window} {fault} '{series.name}'")
    return lags


def _one_window(
    reader: SeriesReader, clock: RateClock, time: float, lags: range, fill: Fill | None
) -> Array | None:
    """Read one window without array arithmetic, which would take longer than the read.

    Returns None if the window lacks samples.
    """
    periods = (time - clock.starting_time) * clock.rate
    if not isfinite(periods):
        return None
    first = round(periods) + lags.start
    if not 0 <= first <= clock.length - len(lags):
        return None
    window = reader.take_run(first, len(lags))[None]
    if fill is None:
        return window
    return window.astype(dtype_holding(window.dtype, fill, "fill", reader.series.name), copy=False)


def _in_pieces(
    whole: BrokenClock, events: Times, ends: EndLags, fill: Fill | None
) -> PiecewiseClock:
    """Find the piece of each window, and refuse or report what the disorder does to them."""
    clock = PiecewiseClock(whole, events, ends)
    if len(clock.ambiguous):
        fault = (
            f"{whole.fault}, and {len(clock.ambiguous)} of {len(events)} windows are ambiguous, "
            f"starting with {_name_events(events, clock.ambiguous)}: the clock covers their times "
            "more than once, or breaks within them"
        )
        if fill is None:
            raise ValueError(f"{fault}; leave them out, pass fill= for them, or use read_between")
        warn_user(f"{fault}; they hold only the fill value")
    if len(clock.with_strays):
        warn_user(
            f"{whole.fault}, and stray timestamps fall in {len(clock.with_strays)} of "
            f"{len(events)} windows, starting with {_name_events(events, clock.with_strays)}; "
            "their samples are left out, as the clock does not advance to them or from them"
        )
    return clock


def _name_events(events: Times, positions: Indices) -> str:
    return ", ".join(f"event {i} at {events[i]} s" for i in positions[:NAMED_EVENTS])


@dataclass
class _WindowReader:
    """Reads the windows of one call: as runs of rows where it can, and else sample by sample."""

    reader: SeriesReader
    clock: RateClock | TimestampClock | PiecewiseClock
    events: Times
    # The time from an event to each of its samples, in steps of so many periods of the series.
    lags: range
    step: float
    # Whether to interpolate, rather than take the nearest row.
    linear: bool
    # The value for missing samples. With None they are an error.
    fill: Fill | None

    def read(self) -> Array:
        events, lags = self.events, self.lags
        empty = self.reader.empty()
        dtype = self._result_dtype(empty.dtype)
        if self.fill is None:
            ends = lags[0] * self.step, lags[-1] * self.step
            runs_off = self.clock.runs_off(events, ends, self.linear)
            if runs_off.any():
                raise self._missing_error(runs_off.nonzero()[0])
        shape = (len(events), len(lags), *empty.shape[1:])
        check_fits(f"the windows of '{self.reader.series.name}'", shape, dtype)
        if self.linear or self.step != 1:
            firsts, is_run = np.zeros(len(events), np.int64), np.zeros(len(events), bool)
        else:
            firsts, is_run = self.clock.runs(events, lags)
        if is_run.all() and dtype == empty.dtype and not self.reader.in_units:
            return self._read_runs(firsts, len(lags))

        windows = np.empty(shape, dtype)
        # Go in the order of storage, so that no chunk is decoded twice.
        order = events.argsort(kind="stable")
        self._put_samples(windows, order[~is_run[order]])
        self._put_runs(windows, order[is_run[order]], firsts)
        return windows

    def _put_samples(self, windows: Array, chosen: Indices) -> None:
        """Read the chosen windows into their places, by looking up each sample."""
        sample_bytes = windows[:1, :1].nbytes * (2 if self.linear else 1)
        most = min(self.reader.rows_per_read(sample_bytes), settings.costs.batch_indices)
        for batch, cut in window_batches(chosen, len(self.lags), most):
            lags = (np.arange(cut.start, cut.stop) + self.lags[0]) * self.step
            located = self.clock.locate(self.events[batch], lags, self.linear)
            if self.fill is None and located.missing.any():
                raise self._missing_error(np.sort(batch[located.missing.any(axis=1)]))
            windows[batch, cut] = self._read_samples(located, windows.dtype)

    def _put_runs(self, windows: Array, chosen: Indices, firsts: Indices) -> None:
        """Read the chosen windows into their places, as runs of rows from their first on."""
        sample = windows[:1, :1]
        most_read = self.reader.rows_per_read(sample.size * self.reader.stored_itemsize)
        most_converted = max(1, settings.costs.buffer_bytes // max(1, sample.nbytes))
        for batch, cut in window_batches(chosen, len(self.lags), most_read):
            width = cut.stop - cut.start
            stored = self._read_runs(firsts[batch] + cut.start, width)
            # Converted values may be far larger than stored ones, so few are made at a time.
            for some, part in window_batches(np.arange(len(batch)), width, most_converted):
                values = stored[some[0] : some[-1] + 1, part]
                rows = values.reshape(len(some) * values.shape[1], *values.shape[2:])
                windows[:, cut][batch[some], part] = self.reader.convert(rows).reshape(values.shape)
            del stored, values, rows  # before the next read

    def _result_dtype(self, dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
        name = self.reader.series.name
        if self.linear and dtype.kind not in "fc":
            if dtype.kind not in "biu":
                raise TypeError(f"'{name}' holds {dtype}, which cannot be interpolated")
            dtype = np.dtype(float)
        return dtype if self.fill is None else dtype_holding(dtype, self.fill, "fill", name)

    def _read_runs(self, firsts: Indices, width: int) -> Array:
        values = self.reader.take_stored(from_runs(firsts, np.full(len(firsts), width)))
        return values.reshape(len(firsts), width, *values.shape[1:])

    def _read_samples(self, located: SampleRows, dtype: np.dtype[np.generic]) -> Array:
        rows, missing, weights = located
        present = ~missing
        if weights is None or not weights.any():
            values = self.reader.take(from_indices(rows[present]))
        else:
            values = self._interpolate(rows[present], weights[present])
        if len(values) == missing.size:
            return values.reshape(missing.shape + values.shape[1:])
        filled = np.empty(missing.shape + values.shape[1:], dtype)
        filled[present], filled[missing] = values, self.fill
        return filled

    def _interpolate(self, rows: Indices, weights: Array) -> Array:
        """Mix each row with the next, which has the given weight."""
        extra_rows = np.where(weights > 0, 1, 0)
        cover = from_runs(rows, 1 + extra_rows).cover(0)
        stored = self.reader.take(cover)
        stored = stored.astype(np.result_type(stored, np.float64), copy=False)
        positions = cover.position_of(rows)
        values, change = stored[positions], stored[positions + extra_rows]
        with np.errstate(invalid="ignore"):
            change -= values
            change *= weights.reshape(-1, *[1] * (stored.ndim - 1))
            # A sample that lies on a row has the value of that row, even if it is infinite.
            change[extra_rows == 0] = 0
            values += change
        return values

    def _missing_error(self, positions: Indices) -> ValueError:
        # With timestamps, the search for gaps ends with the first that are found.
        count = f"{'' if isinstance(self.clock, RateClock) else 'at least '}{len(positions)}"
        return ValueError(
            f"{count} of {len(self.events)} windows lack samples of '{self.reader.series.name}', "
            f"starting with {_name_events(self.events, positions)}: the time is NaN, or the window "
            "runs off the data or across a gap in the timestamps, which NaN among them also "
            "leaves; check that times, before and after are in seconds, or pass fill= to get a "
            "value for the missing samples"
        )
