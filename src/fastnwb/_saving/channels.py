"""Cut the axes that the rows of a cut table label: channels, ROIs and frequency bands."""

import re

import numpy as np

from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.cutting import MISSING_ROW, Cutting, row_count, rows_in
from fastnwb._saving.events import cut_events, renumber_events, source_of
from fastnwb._saving.places import Place, Places
from fastnwb._saving.samples import cut_samples
from fastnwb._saving.schema_axes import BAND_AXIS, CHANNEL_AXIS, aligned_with
from fastnwb._saving.stored_rows import home, length_of, rows_where

# For each type, the region that labels the second axis, and the dataset that has that axis.
CHANNEL_LABELS = {
    "ElectricalSeries": ("electrodes", "data"),
    "RoiResponseSeries": ("rois", "data"),
    "DecompositionSeries": ("source_channels", "data"),
    "FeatureExtraction": ("electrodes", "features"),
}


def cut_channels(cutting: Cutting, places: Places) -> None:
    """Drop the channels whose rows are dropped. Call it after all cuts by rows and by time."""
    homes = [place for place in places.by_path.values() if place.is_home and cutting.kept]
    channels: dict[Place, KeptRows] = {}
    for place in homes:
        for kind, (name, data) in CHANNEL_LABELS.items():
            region = kind in place.types and data in place.members and _region_of(place, name)
            if region and (kept := _kept_channels(cutting, region)):
                _cut_labelled(cutting, places, place, region, data, kept)
                channels[place] = kept
    for place in homes:
        if "DecompositionSeries" in place.types and "data" in place.members:
            _cut_decomposition(cutting, places, place, channels)
        elif source := source_of(place):
            if source in channels:
                _drop_events(cutting, places, place, channels[source])
            renumber_events(cutting, place, source)


def _region_of(owner: Place, name: str) -> Place | None:
    """The region of this name, or else the only one, since pynwb lets a region keep any name."""
    regions = [place for place in owner.members.values() if "DynamicTableRegion" in place.types]
    return owner.members.get(name) or (regions[0] if len(regions) == 1 else None)


def _kept_channels(cutting: Cutting, region: Place) -> KeptRows | None:
    """The positions in a region that stay, unless that is all of them."""
    table = cutting.referred(home(region), "table")
    if table is None or table not in cutting.kept:
        return None
    rows = rows_in(table, np.ravel(region.stored[()]))
    is_kept = (cutting.kept[table].renumber(rows) >= 0) | (rows == MISSING_ROW)
    return None if is_kept.all() else KeptRows.of(np.flatnonzero(is_kept))


def _cut_labelled(
    cutting: Cutting, places: Places, owner: Place, region: Place, data: str, kept: KeptRows
) -> None:
    shape, count = owner.members[data].stored.shape or (), length_of(region)
    # In a SpikeEventSeries of two dimensions, the second runs along a waveform.
    has_axis = len(shape) > (2 if "SpikeEventSeries" in owner.types else 1)
    if has_axis and count:
        _cut_axis(cutting, places, owner, data, 1, count, kept, CHANNEL_AXIS)
    elif kept.count or not count or "TimeSeries" not in owner.types:
        raise _refusal(owner, f"its data of shape {shape} has no axis for {region}")
    elif not cut_samples(cutting, places, owner, KeptRows.from_to(0, 0)):
        raise _refusal(owner, "nothing tells what it has for each sample")
    cutting.cut_axis(region, 0, kept)
    if factors := owner.members.get("channel_conversion"):
        if length_of(factors) == count:
            cutting.cut_axis(factors, 0, kept)
        elif length_of(factors) > 1:
            raise _refusal(owner, f"{factors} does not have a value for each channel")


def _cut_axis(
    cutting: Cutting,
    places: Places,
    owner: Place,
    data: str,
    axis: int,
    length: int,
    kept: KeptRows,
    names: re.Pattern[str],
) -> None:
    """Cut an axis of an object's data that has ``length`` labels, and all else with that axis."""
    shape = owner.members[data].stored.shape or ()
    if shape[axis : axis + 1] != (length,):
        raise _refusal(owner, f"it has {length} labels for axis {axis} of data of shape {shape}")
    further = aligned_with(places, owner, data, axis, names)
    if further.doubtful:
        raise _refusal(owner, f"nothing tells whether {further.doubtful[0]} has that axis too")
    for place, its_axis in [(owner.members[data], axis), *further.proven]:
        cutting.cut_axis(place, its_axis, kept)


def _cut_decomposition(
    cutting: Cutting, places: Places, series: Place, channels: dict[Place, KeptRows]
) -> None:
    members = series.members
    bands, source = (members.get(name) for name in ("bands", "source_timeseries"))
    kept = bands and cutting.kept.get(home(bands))
    if bands and kept and not kept.is_all(count := row_count(home(bands))):
        _cut_axis(cutting, places, series, "data", 2, count, kept, BAND_AXIS)
    # Without a region of its own, its channels can be matched to its source's only by position.
    has_region = "source_channels" in series.stored or _region_of(series, "source_channels")
    if source and home(source) in channels and not has_region:
        count = (*home(source).members["data"].stored.shape, 1)[1]
        if members["data"].stored.shape[1:2] == (count,):
            kept = channels[home(source)]
            _cut_axis(cutting, places, series, "data", 1, count, kept, CHANNEL_AXIS)


def _drop_events(cutting: Cutting, places: Places, events: Place, channels: KeptRows) -> None:
    """Drop the events that were detected on dropped channels, as far as they tell their channel."""
    index = events.members["source_idx"]
    if not channels.count:
        kept = KeptRows.from_to(0, 0)
    elif index.stored.shape[1:] == (2,):
        is_kept = lambda values: channels.renumber(values[:, 1].astype(np.int64)) >= 0  # noqa: E731
        kept = rows_where(index, is_kept, cutting.kept_rows(index))
    else:
        return
    if not cut_events(cutting, places, events, kept):
        raise _refusal(events, "nothing tells what it has for each event")


def _refusal(owner: Place, reason: str) -> ValueError:
    return ValueError(
        f"cannot cut {owner} to the rows that are kept: {reason}; keep all the rows that it needs, "
        f"or leave out {owner} with skip="
    )
