"""Windows of a series around events."""

import warnings
from math import isfinite
from typing import Literal, TypeAlias, overload

import numpy as np

from fastnwb._analysis.broken_clocks import BrokenClock, PiecewiseClock
from fastnwb._analysis.clocks import FAR_SAMPLES, Places, RateClock, TimestampClock, tiles
from fastnwb._analysis.inputs import Fill, Seconds, as_seconds, holding
from fastnwb._analysis.series import Samples, Series, clock_of, without_nan
from fastnwb._arrays.memory import check_fits
from fastnwb._selection.axes import Array, Indices, from_indices, from_runs
from fastnwb._settings import settings

# Enough to see a pattern in an error message.
NAMED_EVENTS = 3

Method: TypeAlias = Literal["nearest", "linear"]
Clock: TypeAlias = RateClock | TimestampClock | PiecewiseClock


@overload
def read_windows(
    series: Series, times: Seconds, before: float, after: float, *, channels: object = None,
    in_units: bool = False, fill: Fill | None = None, method: Method = "nearest",
    return_lags: Literal[False] = False,
) -> Array: ...  # fmt: skip
@overload
def read_windows(
    series: Series, times: Seconds, before: float, after: float, *, channels: object = None,
    in_units: bool = False, fill: Fill | None = None, method: Method = "nearest",
    return_lags: Literal[True],
) -> tuple[Array, Array]: ...  # fmt: skip
def read_windows(
    series: Series,
    times: Seconds,
    before: float,
    after: float,
    *,
    channels: object = None,
    in_units: bool = False,
    fill: Fill | None = None,
    method: Method = "nearest",
    return_lags: bool = False,
) -> Array | tuple[Array, Array]:
    """An array of (events, places, ...) with the samples around each of ``times``.

    The places of a window are a period apart. ``round(before * rate)`` of them precede the event,
    and ``round(after * rate)`` follow.

    :param series: A ``TimeSeries`` with a rate or with timestamps.
    :param times: The events, in seconds, in the order wanted. Windows may overlap.
    :param before: Seconds before each event.
    :param after: Seconds after each event.
    :param channels: A key for the second axis of the data. All channels by default.
    :param in_units: Apply conversion, channel conversion and offset.
    :param fill: The value for samples that do not exist. Without it, a NaN time or a window that
        runs off the data or across a gap in the timestamps is a ``ValueError``. So is a window
        that timestamps out of order make ambiguous, all of which ``fill`` fills, with a warning.
    :param method: ``"nearest"`` gives each place the sample nearest to its time, and ``"linear"``
        interpolates at exactly that time.
    :param return_lags: Return ``(windows, lags)``, with the seconds from the event to each place.

    >>> windows, lags = read_windows(lfp, [5.0, 9.5], 0.001, 0.002, channels=0, return_lags=True)
    >>> windows.shape, lags.tolist()
    ((2, 4), [-0.001, 0.0, 0.001, 0.002])
    """
    samples = Samples(series, channels, in_units)
    if method not in ("nearest", "linear"):
        raise ValueError(f"method for '{series.name}' is 'nearest' or 'linear', not {method!r}")
    time = _only_time(times)
    events = None if time is not None else as_seconds(times, "times", series.name)
    clock = clock_of(samples, 1 if events is None else len(events))
    if isinstance(clock, BrokenClock):
        samples, clock = without_nan(samples, clock)
    lags = _lags(series, before, after, clock.rate)
    windows = None
    if time is not None and method == "nearest" and type(clock) is RateClock:
        windows = _one_window(samples, clock, time, lags, fill)
    if windows is None:
        events = np.array([time]) if events is None else events.astype(float, copy=False)
        located = _in_pieces(clock, events, lags, fill) if isinstance(clock, BrokenClock) else clock
        windows = _Windows(samples, located, events, lags, method == "linear", fill).read()
    if not return_lags:
        return windows
    check_fits(f"the lags of '{series.name}'", (len(lags),), np.dtype(float))
    seconds = np.arange(lags.start, lags.stop, dtype=float)
    seconds /= clock.rate
    return windows, seconds


def _only_time(times: Seconds) -> float | None:
    if type(times) is np.ndarray and times.shape == (1,) and times.dtype.kind in "iuf":
        return float(times[0])
    if (type(times) is list or type(times) is tuple) and len(times) == 1:
        return float(times[0]) if isinstance(times[0], float) else None
    return None


def _lags(series: Series, before: float, after: float, rate: float) -> range:
    """In periods."""
    try:
        is_finite = isfinite(before) and isfinite(after)
    except TypeError:
        raise TypeError(
            f"before and after for '{series.name}' must be seconds, not {before!r} and {after!r}"
        ) from None
    if not is_finite:
        raise ValueError(
            f"before and after for '{series.name}' must be finite, not {before} and {after}"
        )
    lead, trail = float(before) * rate, float(after) * rate
    if abs(lead) + abs(trail) < FAR_SAMPLES and (lags := range(-round(lead), round(trail) + 1)):
        return lags
    fault = "holds no sample of" if trail <= -lead else "reaches far beyond"
    raise ValueError(f"a window from {-before} s to {after} s {fault} '{series.name}'")


def _one_window(
    samples: Samples, clock: RateClock, time: float, lags: range, fill: Fill | None
) -> Array | None:
    """A whole window without array arithmetic, which would take longer than the read."""
    periods = (time - clock.starting_time) * clock.rate
    if not isfinite(periods):
        return None
    first = round(periods) + lags.start
    if not 0 <= first <= clock.length - len(lags):
        return None
    window = samples.run(first, len(lags))[None]
    if fill is None:
        return window
    return window.astype(holding(window.dtype, fill, "fill", samples.series.name), copy=False)


def _in_pieces(whole: BrokenClock, events: Array, lags: range, fill: Fill | None) -> PiecewiseClock:
    """A clock for these windows, once the ambiguous ones are refused or reported."""
    clock = PiecewiseClock(whole, events, lags)
    if len(clock.ambiguous):
        fault = (
            f"{whole.fault}, and {len(clock.ambiguous)} of {len(events)} windows are ambiguous, "
            f"starting with {_named(events, clock.ambiguous)}: the clock covers their times more "
            "than once, or breaks within them"
        )
        if fill is None:
            raise ValueError(f"{fault}; leave them out, pass fill= for them, or use read_between")
        warnings.warn(f"{fault}; they hold only the fill value", stacklevel=3)
    if len(clock.with_strays):
        warnings.warn(
            f"{whole.fault}, and stray timestamps fall in {len(clock.with_strays)} of "
            f"{len(events)} windows, starting with {_named(events, clock.with_strays)}; their "
            "samples are left out, as the clock does not advance to them or from them",
            stacklevel=3,
        )
    return clock


def _named(events: Array, some: Indices) -> str:
    return ", ".join(f"event {i} at {events[i]} s" for i in some[:NAMED_EVENTS])


class _Windows:
    """Reads runs of samples where they fill a window, and the other windows place by place."""

    def __init__(
        self,
        samples: Samples,
        clock: Clock,
        events: Array,
        lags: range,
        linear: bool,
        fill: Fill | None,
    ) -> None:
        self.samples, self.clock, self.events, self.lags = samples, clock, events, lags
        self.linear, self.fill, self.name = linear, fill, samples.series.name

    def read(self) -> Array:
        clock, events, lags, like = self.clock, self.events, self.lags, self.samples.nothing()
        dtype = self._dtype(like)
        if self.fill is None and (off := clock.runs_off(events, lags, self.linear)).any():
            raise self._incomplete(off.nonzero()[0])
        shape = (len(events), len(lags), *like.shape[1:])
        check_fits(f"the windows of '{self.name}'", shape, dtype)
        if self.linear:
            firsts, whole = np.zeros(len(events), np.int64), np.zeros(len(events), bool)
        else:
            firsts, whole = clock.runs(events, lags)
        if whole.all() and dtype == like.dtype and not self.samples.in_units:
            return self._runs(firsts, len(lags))

        windows = np.empty(shape, dtype)
        # In the order of storage, so that no chunk is decoded twice.
        order, costs = events.argsort(kind="stable"), settings.costs
        most = max(1, costs.step_bytes // max(1, windows[:1, :1].nbytes))
        scattered = min(most // (1 + self.linear) + 1, costs.batch_indices)
        for some, part in tiles(order[~whole[order]], len(lags), scattered):
            places = clock.locate(
                events[some], np.arange(part.start, part.stop) + lags[0], self.linear
            )
            if self.fill is None and places.missing.any():
                raise self._incomplete(np.sort(some[places.missing.any(axis=1)]))
            windows[some, part] = self._gather(places, windows)
        for some, part in tiles(order[whole[order]], len(lags), most):
            windows[some, part] = self._runs(firsts[some] + part.start, part.stop - part.start)
        return windows

    def _dtype(self, like: Array) -> np.dtype[np.generic]:
        dtype = like.dtype
        if self.linear and dtype.kind not in "fc":
            if dtype.kind not in "biu":
                raise TypeError(f"'{self.name}' holds {dtype}, which cannot be interpolated")
            dtype = np.dtype(float)
        return dtype if self.fill is None else holding(dtype, self.fill, "fill", self.name)

    def _runs(self, firsts: Indices, width: int) -> Array:
        values = self.samples.take(from_runs(firsts, np.full(len(firsts), width)))
        return values.reshape(len(firsts), width, *values.shape[1:])

    def _gather(self, places: Places, like: Array) -> Array:
        samples, missing, weights = places
        present = ~missing
        if weights is None:
            values = self.samples.take(from_indices(samples[present]))
        else:
            values = self._interpolate(samples[present], weights[present])
        if len(values) == missing.size:
            return values.reshape(missing.shape + like.shape[2:])
        tile = np.empty(missing.shape + like.shape[2:], like.dtype)
        tile[present], tile[missing] = values, self.fill
        return tile

    def _interpolate(self, samples: Indices, weights: Array) -> Array:
        between = weights > 0
        if not between.any():
            return self.samples.take(from_indices(samples))
        cover = from_runs(samples, 1 + between).cover(0)
        block, at = self.samples.take(cover), cover.position_of(samples)
        block = block.astype(np.result_type(block, np.float64), copy=False)
        weights = weights.reshape(-1, *[1] * (block.ndim - 1))
        values, later = block[at], block[at + between]
        # A place that lies on a sample is that sample, even if that is infinite.
        with np.errstate(invalid="ignore"):
            later -= values
            later *= weights
            later[~between] = 0
            values += later
        return values

    def _incomplete(self, broken: Indices) -> ValueError:
        named = _named(self.events, broken)
        # The search for gaps ends with the first that are found.
        count = f"{'' if type(self.clock) is RateClock else 'at least '}{len(broken)}"
        return ValueError(
            f"{count} of {len(self.events)} windows lack samples of '{self.name}', starting with "
            f"{named}: the time is NaN, or the window runs off the data or across a gap in the "
            "timestamps, which NaN among them also leaves; check that times, before and after are "
            "in seconds, or pass fill= to get a value for the missing samples"
        )
