"""The stretch of time that is saved, and what is known of when the session recorded anything."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

import numpy as np

from fastnwb._engine.selection.axes import Array


@dataclass
class Stretch:
    """The seconds from ``start`` to ``stop``, both included. Times are compared as float64."""

    start: float
    stop: float
    # The earliest and the latest time that was noted.
    first: float = inf
    last: float = -inf
    # Whether one of the recordings that were noted reaches into the stretch.
    is_recorded: bool = False
    # For how many seconds a recording may well go on without any spike.
    silence: float = 0

    def observed(self) -> tuple[float, float]:
        """The stretch, less any time before or after all that was noted."""
        if self.first > self.last:  # nothing was
            start = self.start if self.start > -inf else min(0, self.stop)
            return start, self.stop if self.stop < inf else max(0, start)
        start, stop = max(self.start, min(0, self.first)), self.stop
        if start < self.first - self.silence:
            start = self.first
        if stop > self.last + self.silence:
            stop = self.last
        return min(start, self.stop), max(stop, self.start)

    def note(self, times: Array) -> None:
        """Note that something was recorded from the least of these times to the greatest."""
        times = times[np.isfinite(times)]
        if len(times):
            first, last = float(times.min()), float(times.max())
            self.first, self.last = min(self.first, first), max(self.last, last)
            self.is_recorded |= first <= self.stop and last >= self.start

    def note_all(self, batches: Iterable[Array]) -> None:
        """Note one recording whose times come in batches."""
        whole = Stretch(self.start, self.stop)
        for times in batches:
            whole.note(times)
        self.note(np.array([whole.first, whole.last]))

    def has(self, times: Array) -> Array:
        exact = times.astype(float, copy=False)
        return (exact >= self.start) & (exact <= self.stop)

    def contains(self, starts: Array, stops: Array) -> Array:
        """Which intervals lie wholly inside. One with a NaN for an end counts as its other end."""
        return self.has(np.fmin(starts, stops)) & self.has(np.fmax(starts, stops))

    def overlaps(self, starts: Array, stops: Array) -> Array:
        """Which intervals do more than touch the stretch. One that stops at NaN has not ended."""
        starts, stops = starts.astype(float), stops.astype(float)
        covers = (starts <= self.start) & (stops >= self.stop)
        enters = (starts < self.stop) & ~(stops <= self.start)
        return covers | enters | self.contains(starts, stops)

    def clip(self, times: Array) -> Array:
        return times.clip(self.start, self.stop)
