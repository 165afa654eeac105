"""Find what lies in a stretch of the session's time."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from hdmf.backends.hdf5 import HDF5IO

from fastnwb._analysis.between import samples_between
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._plugin.io_state import state_of
from fastnwb._saving.cutting import Cutting
from fastnwb._saving.places import Place, Places

# Each search may hold a few megabytes of timestamps, and mostly waits for them.
SEARCHES_IN_FLIGHT = 8


def cut_between(cutting: Cutting, io: HDF5IO, places: Places, start: float, stop: float) -> None:
    for series, samples in _kept_samples_of_all(io, places, start, stop):
        cutting.cut_series(series, samples)


def _kept_samples_of_all(
    io: HDF5IO, places: Places, start: float, stop: float
) -> Iterable[tuple[Place, KeptRows]]:
    """Find the samples of each series. From a URL, several search their timestamps at once."""
    series = list(filter(_has_samples, places.by_path.values()))
    containers = [io.manager.construct(place.builder) for place in series]
    find = partial(_kept_samples, start=start, stop=stop)
    if state_of(io).remote is None:
        return zip(series, map(find, containers), strict=True)
    with ThreadPoolExecutor(SEARCHES_IN_FLIGHT, "fastnwb-save") as threads:
        return zip(series, list(threads.map(find, containers)), strict=True)


def _has_samples(place: Place) -> bool:
    """Whether it is a series with samples, whose frames are not in other files."""
    if not (place.is_home and "TimeSeries" in place.types):
        return False
    data, files = (place.members.get(name) for name in ("data", "external_file"))
    return bool(data and any((data.stored.shape or ())[:1]) and not (files and files.stored.size))


def _kept_samples(series: Any, start: float, stop: float) -> KeptRows:
    if series.timestamps is None and not 0 < (series.rate or 0) < np.inf:
        # Without a rate only the first sample has a time, and any others cannot be told apart.
        length = len(series.data)
        is_kept = length > 1 or start <= (series.starting_time or 0) <= stop
        return KeptRows.from_to(0, length if is_kept else 0)
    rows = samples_between(series, start, stop)
    return KeptRows.from_to(rows.start, rows.stop) if isinstance(rows, range) else KeptRows.of(rows)
