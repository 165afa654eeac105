"""Cut the spikes of a table of units to a stretch of time, and say when the units were observed."""

from collections.abc import Callable
from functools import partial
from math import inf, isfinite
from typing import NamedTuple
from uuid import uuid4

import h5py
import numpy as np

from fastnwb._engine.selection.axes import Array, Indices, offsets_of
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.cutting import Cutting, row_count
from fastnwb._saving.places import Place
from fastnwb._saving.schema_axes import looks_like_times
from fastnwb._saving.stored_rows import batches, cells_of, holds_numbers, length_of, texts
from fastnwb._saving.stretch import Stretch

# The ragged columns that the schema gives something else than a value for each spike.
NOT_FOR_EACH_SPIKE = ("electrodes", "obs_intervals")
# A recording begins before its first spike and ends after its last. By chance, less than 1% of
# silences are longer than this many mean spacings of all units' spikes.
SILENT_SPACINGS = 5


class CellRuns(NamedTuple):
    """Runs of elements in the cells of the kept rows."""

    # The position of each run's row among the kept ones, and that of its start in the cell.
    cells: Indices
    starts: Indices
    lengths: Indices


def cut_spikes(cutting: Cutting, units: Place, stretch: Stretch) -> None:
    """Cut the spike times, all that has a value for each spike, and the observed intervals."""
    ragged = [levels for levels in cutting.columns_of(units) if len(levels) > 1]
    columns = {levels[-1].path.rpartition("/")[2]: levels for levels in ragged}
    length = row_count(units) or max((length_of(levels[0]) for levels in ragged), default=0)
    rows = cutting.kept.setdefault(units, KeptRows.from_to(0, length)).indices()
    if observed := columns.get("obs_intervals"):
        _clip_observed(cutting, observed, rows, stretch)
    if "spike_times" not in columns:
        # Nothing else tells when the values for each spike happened.
        if "spike_times" in units.stored:
            others = (name for name in columns if name not in NOT_FOR_EACH_SPIKE)
            cutting.left_whole += [columns[name][-1] for name in others]
        if (flat := units.members.get("spike_times")) and length_of(flat):
            cutting.left_whole.append(flat)
        return
    index, *_, times = columns["spike_times"]
    if len(columns["spike_times"]) > 2 or not holds_numbers(times) or times.stored.ndim > 1:
        raise ValueError(
            f"{times} is no list of times for each unit; leave it out with skip={times}"
        )
    spikes = Stretch(stretch.start, stretch.stop)
    runs = _find(index, times, rows, stretch.has, spikes)
    stretch.note(np.array([spikes.first, spikes.last]))
    if spikes.first < spikes.last:
        spacing = (spikes.last - spikes.first) / length_of(times)
        stretch.silence = min(stretch.silence or inf, SILENT_SPACINGS * spacing)
    spike_counts = _cells(index, np.arange(length)).lengths
    for name, levels in columns.items():
        if name in NOT_FOR_EACH_SPIKE:
            continue
        counts = _cells(levels[0], np.arange(length)).lengths
        # Some units may lack the values altogether.
        if ((counts == spike_counts) | (counts == 0)).all():
            _keep(cutting, levels[0], rows, runs)
        elif name == "waveforms" or looks_like_times(levels[-1]):
            cutting.left_whole.append(levels[-1])
    is_bounded = isfinite(stretch.start) or isfinite(stretch.stop)
    if len(rows) and is_bounded and "obs_intervals" not in units.stored:
        cutting.additions[units] = partial(_add_observed, len(rows), stretch)


def _cells(index: Place, rows: Indices) -> KeptRows:
    """The elements of these rows, with a run for each."""
    return cells_of(index, KeptRows(rows, np.ones_like(rows)))


def _find(
    index: Place, values: Place, rows: Indices, test: Callable[[Array], Array], stretch: Stretch
) -> CellRuns:
    """Find the elements that pass a test. Each is compared, since nothing vouches for an order."""
    cells, done = _cells(index, rows), 0
    found = [np.empty((3, 0), np.int64)]
    whole = Stretch(stretch.start, stretch.stop)
    for _, times in batches(values, cells):
        whole.note(times)
        positions = done + np.flatnonzero(test(times))
        owners = cells.run_of(positions)
        is_first = (np.diff(positions, prepend=-2) != 1) | (np.diff(owners, prepend=-1) != 0)
        firsts = np.flatnonzero(is_first)
        starts = positions[firsts] - cells.offsets[owners[firsts]]
        found.append(np.stack([owners[firsts], starts, np.diff(firsts, append=len(positions))]))
        done += len(times)
    stretch.note(np.array([whole.first, whole.last]))
    return CellRuns(*np.concatenate(found, axis=1))


def _keep(cutting: Cutting, index: Place, rows: Indices, runs: CellRuns) -> None:
    cells = _cells(index, rows)
    lengths = np.where(cells.lengths[runs.cells] > 0, runs.lengths, 0)
    if lengths.sum() < cells.count:
        elements = KeptRows.joined([KeptRows(cells.starts[runs.cells] + runs.starts, lengths)])
        ends = offsets_of(lengths)[runs.cells.searchsorted(np.arange(len(rows)), "right")]
        cutting.cells[index] = elements, ends


def _clip_observed(cutting: Cutting, levels: list[Place], rows: Indices, stretch: Stretch) -> None:
    index, *_, pairs = levels
    if not length_of(pairs):
        return
    if len(levels) > 2 or not holds_numbers(pairs) or pairs.stored.shape[1:] != (2,):
        raise ValueError(f"{pairs} are not pairs of times; leave them out with skip={pairs}")
    runs = _find(index, pairs, rows, lambda times: stretch.overlaps(*times.T), stretch)
    _keep(cutting, index, rows, runs)
    if any((stretch.clip(times.astype(float)) != times).any() for _, times in batches(pairs)):
        cutting.edit(pairs, lambda times, _: stretch.clip(times), np.dtype("f8"))


def _add_observed(count: int, stretch: Stretch, units: h5py.Group) -> None:
    """Write a column which says that each unit was observed during the stretch, and only then."""
    pairs = units.create_dataset(
        "obs_intervals", data=np.tile(stretch.observed(), (count, 1)), dtype="f8"
    )
    index = units.create_dataset("obs_intervals_index", data=np.arange(1, count + 1), dtype="u4")
    index.attrs["target"] = pairs.ref
    for new, like, description in (
        (pairs, "spike_times", "the observation intervals for each unit"),
        (index, "spike_times_index", "Index for VectorData 'obs_intervals'"),
    ):
        # Old files have these types in another namespace.
        for name in {"namespace", "neurodata_type", "help"} & set(units[like].attrs):
            new.attrs[name] = units[like].attrs[name]
        new.attrs.update(description=description, object_id=str(uuid4()))
    names = [*texts(units.attrs["colnames"]), "obs_intervals"]
    units.attrs.create("colnames", names, dtype=h5py.string_dtype())
