"""The samples of a series from one time to another."""

import warnings
from itertools import pairwise
from typing import overload

import numpy as np

from fastnwb._analysis.broken_clocks import BrokenClock
from fastnwb._analysis.inputs import Seconds, as_intervals
from fastnwb._analysis.series import Samples, Series, clock_of
from fastnwb._arrays.memory import check_bytes_fit
from fastnwb._selection.axes import Array, Indices, from_indices, from_runs, offsets_of


@overload
def read_between(
    series: Series, start: float, stop: float, *, channels: object = None, in_units: bool = False
) -> tuple[Array, Array]: ...
@overload
def read_between(
    series: Series, start: Seconds, stop: Seconds, *, channels: object = None,
    in_units: bool = False,
) -> tuple[list[Array], list[Array]]: ...  # fmt: skip
def read_between(
    series: Series,
    start: float | Seconds,
    stop: float | Seconds,
    *,
    channels: object = None,
    in_units: bool = False,
) -> tuple[Array, Array] | tuple[list[Array], list[Array]]:
    """``(values, times)`` of the samples with ``start <= time <= stop``.

    Sequences of starts and stops give two lists, with an array for each range. A range without
    samples, or with a NaN for an end, gives empty arrays. Timestamps that are out of order give a
    warning, and the samples in the order in which they are stored.

    :param series: A ``TimeSeries`` with a rate or with timestamps, which may be irregular.
    :param start: When the range starts, or each range, in seconds.
    :param stop: When it stops.
    :param channels: A key for the second axis of the data. All channels by default.
    :param in_units: Apply conversion, channel conversion and offset.

    >>> values, times = read_between(lfp, 5.0, 5.002, channels=[0, 15])
    >>> values.shape, times.tolist()
    ((3, 2), [5.0, 5.001, 5.002])
    """
    samples = Samples(series, channels, in_units)
    name = series.name
    if start is None or stop is None:
        raise TypeError(
            f"start and stop for '{name}' must be seconds; open ends are -np.inf and np.inf"
        )
    single = np.ndim(start) == np.ndim(stop) == 0  # type: ignore[arg-type]
    starts, stops = as_intervals([start] if single else start, [stop] if single else stop, name)
    clock = clock_of(samples, 2 * len(starts))
    if isinstance(clock, BrokenClock):
        warnings.warn(
            f"{clock.fault}; a range gets every sample whose time lies in it, in the stored order",
            stacklevel=2,
        )
        rows, times, counts = _compare_each_time(samples, clock, starts, stops)
        values = samples.take(from_indices(rows))
    else:
        real = starts <= stops
        firsts, ends = bounds = np.zeros((2, len(starts)), np.int64)
        # What is not after the stop is before the next number, so one search finds both ends.
        limits = np.concatenate([starts[real], np.nextafter(stops[real], np.inf)])
        bounds[:, real] = clock.count_before(limits).reshape(2, -1)
        counts = ends - firsts
        _check_result_fits(samples, counts, 8)
        times, values = clock.times(firsts, counts), samples.take(from_runs(firsts, counts))
    if single:
        return values, times
    parts = [slice(*span) for span in pairwise(offsets_of(counts).tolist())]
    return [values[part] for part in parts], [times[part] for part in parts]


def _compare_each_time(
    samples: Samples, clock: BrokenClock, starts: Array, stops: Array
) -> tuple[Indices, Array, Indices]:
    """The rows and the times of the ranges, end to end, and how many each range has."""
    nothing = np.empty(0, np.int64), np.empty(0, clock.search.times.dtype)
    found = zip(nothing, *clock.disorder.within(clock.search, starts, stops), strict=True)
    rows, times = (np.concatenate(parts, dtype=parts[0].dtype) for parts in found)
    if len(starts) == 1:
        return rows, times, np.array([len(rows)])
    order = times.argsort(kind="stable")
    ascending = times[order].astype(float, copy=False)
    firsts = ascending.searchsorted(starts)
    counts = np.where(starts <= stops, ascending.searchsorted(stops, "right") - firsts, 0)
    # Each sample also has a time, and two indices.
    _check_result_fits(samples, counts, 24)
    spans = zip(firsts.tolist(), (firsts + counts).tolist(), strict=True)
    picks = np.concatenate([order[:0], *(np.sort(order[low:high]) for low, high in spans)])
    return rows[picks], times[picks], counts


def _check_result_fits(samples: Samples, counts: Indices, further_bytes: int) -> None:
    like, total = samples.nothing(), sum(counts.tolist())
    sample_bytes = int(np.prod(like.shape[1:])) * like.itemsize + further_bytes
    check_bytes_fit(f"'{samples.series.name}'", f"{total} samples", total * sample_bytes)
