"""Load the spikes of *trains*, which are the spike times of units, in or near some intervals.

A short train is loaded whole, and its order is checked in memory. A long one is checked once, and
is then searched in storage for the ends of the intervals.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.protocols import Indexable
from fastnwb._engine.selection.axes import Array
from fastnwb._engine.times.order import OrderCheck, checking_bar, first_fault, is_in_order
from fastnwb._engine.times.search import Span, Times, TimeSearch, merge_intervals, spans_of


class Spikes(NamedTuple):
    """All the spikes of one train that lie in the intervals, and maybe more."""

    # The position of the train among those that were asked for.
    train: int
    # In the stored order and dtype.
    times: Array
    # How the train is out of order, as in `Disorder`. Empty if it is in order.
    fault: str


def spikes_near(
    search: TimeSearch, spans: Sequence[Span], starts: Times, stops: Times
) -> Iterator[Spikes]:
    """Yield the spikes of each train in closed intervals, in no order of trains.

    ``spans`` tell where the trains are among the times that ``search`` reads.
    """
    starts, stops = merge_intervals(starts, stops)
    is_long = search.worth_searching(spans, len(starts))
    checks = {i: OrderCheck(search, spans[i]) for i, long in enumerate(is_long) if long}
    # The check reads all of a train, so the spikes of one that fits in a batch come from that read.
    loaded = [
        i
        for i in range(len(spans))
        if i not in checks or 0 < checks[i].due_times <= search.batch_times
    ]
    total = sum(checks[i].due_times if i in checks else b - a for i, (a, b) in enumerate(spans))
    searched = []
    with checking_bar(total) as advance:
        for i, train in zip(loaded, search.load([spans[i] for i in loaded]), strict=True):
            fault = "" if is_in_order(train) else first_fault(train)
            if (check := checks.pop(i, None)) and not fault:
                check.note_in_order()
            advance(len(train))
            yield Spikes(i, train, fault)
        for i, check in checks.items():
            if disorder := check.disorder(search, advance):
                parts = [times for _, times in disorder.within(search, starts, stops)]
                yield Spikes(i, _joined(parts, search), disorder.fault)
            else:
                searched.append(i)
    if searched:
        # What is not after a stop is before the next float, so one search finds both ends.
        limits = np.column_stack([starts, np.nextafter(stops, np.inf)]).ravel()
        found = np.maximum.accumulate(search.find([spans[i] for i in searched], limits), axis=1)
        runs = search.load(spans_of(found[:, ::2].ravel(), np.diff(found)[:, ::2].ravel()))
        for i in searched:
            yield Spikes(i, _joined([*islice(runs, len(starts))], search), "")


def spikes_of_arrays_near(
    trains: Sequence[Indexable], starts: Times, stops: Times
) -> Iterator[Spikes]:
    """Do what `spikes_near` does, for trains that are each an array, in memory or stored."""
    for i, train in enumerate(trains):
        if isinstance(train, np.ndarray) and train.nbytes <= settings.costs.step_bytes:
            yield Spikes(i, train, "" if is_in_order(train) else first_fault(train))
        else:
            (spikes,) = spikes_near(TimeSearch(train), [(0, train.shape[0])], starts, stops)
            yield spikes._replace(train=i)


def spikes_between(
    times: Indexable, spans: Sequence[Span], start: float, stop: float
) -> list[Array]:
    """Return a new array for each train, of its spikes from ``start`` to ``stop``."""
    search = TimeSearch(times)
    if any(search.worth_searching(spans, 1)):
        near = spikes_near(search, spans, np.array([start]), np.array([stop]))
        trains = ((spikes.train, spikes.times) for spikes in near)
    else:
        # A user's loop over units spends its time here. To compare each time costs no more than to
        # check the order.
        trains = ((i, train) for i, train in enumerate(search.load(spans)))
    found = {i: compare_each(train, start, stop) for i, train in trains}
    return [found[i] for i in range(len(spans))]


def compare_each(train: Array, start: float, stop: float) -> Array:
    """Return the times from ``start`` to ``stop``, in their order. They are compared as float64."""
    exact = train.astype(float, copy=False)
    return train[(exact >= start) & (exact <= stop)]


def _joined(parts: list[Array], search: TimeSearch) -> Array:
    dtype = search.times.dtype
    return (
        parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, dtype), *parts], dtype=dtype)
    )
