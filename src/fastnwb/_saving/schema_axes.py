"""Find the datasets of an object that share an axis with its data, by what the schema says."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import h5py

from fastnwb._saving.places import Place, Places
from fastnwb._saving.stored_rows import holds_numbers

# The names that schemas give to these axes. Samples may as well be those of a waveform.
TIME_AXIS = re.compile(r"time|frame", re.IGNORECASE)
CHANNEL_AXIS = re.compile(r"channel|electrode|roi", re.IGNORECASE)
BAND_AXIS = re.compile(r"band|freq", re.IGNORECASE)
# The names of datasets that are likely to hold times.
TIME_NAME = re.compile(r"(^|_)(times?|timestamps?|onsets?|offsets)$", re.IGNORECASE)


class Aligned(NamedTuple):
    """What an object has beyond NWB's own fields that is as long as one axis of its data."""

    # The datasets that have that very axis, each with its position in them.
    proven: list[tuple[Place, int]]
    # Those of which nothing tells.
    doubtful: list[Place]


def aligned_with(
    places: Places, owner: Place, data: str, axis: int, names: re.Pattern[str]
) -> Aligned:
    """Compare an object's further datasets with an axis of ``data``, which ``names`` describes."""
    length = owner.members[data].stored.shape[axis]
    spec = places.spec_of(owner)
    data_axes = _axes_of(spec.get_dataset(data), owner.members[data])
    own_name = data_axes[axis] if data_axes else None
    other_names = set(data_axes) - {own_name}
    found = Aligned([], [])
    for name, place in further_datasets(places, owner):
        shape = place.stored.shape or ()
        if length not in shape:
            continue
        inner = _spec_at(spec, name)
        axes = _axes_of(inner, place) or [""] * len(shape)
        fixed = _matching(getattr(inner, "shape", None), place) or [None] * len(shape)
        equal = [i for i, size in enumerate(shape) if size == length and axes[i] not in other_names]
        proven = [i for i in equal if axes[i] == own_name] or [
            i for i in equal if names.search(axes[i])
        ]
        # Some writers store a single value as an array.
        is_scalar = shape == (1,) and inner is not None and not (inner.shape or place.types)
        # Unless the schema says otherwise, a region labels the channels.
        is_label = "DynamicTableRegion" in place.types and inner is None
        is_unknown = any(fixed[i] is None and not _is_known(axes[i]) for i in equal)
        if len(proven) == 1:
            found.proven.append((place, proven[0]))
        elif proven or (is_unknown and not (is_scalar or is_label)):
            found.doubtful.append(place)
    return found


def looks_like_times(dataset: Place) -> bool:
    is_named_so = TIME_NAME.search(dataset.path.rpartition("/")[2]) is not None
    return (is_named_so or "TimestampVectorData" in dataset.types) and holds_numbers(dataset)


def further_datasets(places: Places, owner: Place) -> Iterator[tuple[str, Place]]:
    """The datasets that an object has beyond NWB's own fields, by their paths in it."""
    own = {*places.names_in_core(owner), "sync", "bands"}
    return ((name, e) for name, e in _datasets_in(owner) if name.partition("/")[0] not in own)


def _datasets_in(group: Place, prefix: str = "") -> Iterator[tuple[str, Place]]:
    """The datasets of an object by their paths in it, but for those of a series inside it."""
    for name, place in group.members.items():
        if isinstance(place.stored, h5py.Dataset):
            yield prefix + name, place
        elif place.is_home and "TimeSeries" not in place.types:
            yield from _datasets_in(place, f"{prefix}{name}/")


def _is_known(axis: str) -> bool:
    return any(names.search(axis) for names in (TIME_AXIS, CHANNEL_AXIS, BAND_AXIS))


def _spec_at(spec: Any, path: str) -> Any:
    *groups, name = path.split("/")
    for group in groups:
        spec = spec and spec.get_group(group)
    return spec.get_dataset(name) if spec else None


def _axes_of(spec: Any, dataset: Place) -> list[str]:
    return [str(name) for name in _matching(getattr(spec, "dims", None), dataset)]


def _matching(dims_or_shape: Any, dataset: Place) -> list[Any]:
    """A spec has one list of axes, or several to choose from by the number of dimensions."""
    if not dims_or_shape:
        return []
    is_nested = isinstance(dims_or_shape[0], (list, tuple))
    choices = dims_or_shape if is_nested else [dims_or_shape]
    return next((list(axes) for axes in choices if len(axes) == dataset.stored.ndim), [])
