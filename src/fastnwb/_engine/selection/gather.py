"""The gather: copy the selected elements of an array in memory to their positions in the result.

For ``data[[7, 2, 4]]``, say that rows 2 to 7 were read into a buffer. Counted from row 2, the axis
has the source [0, 2, 5] and the target [1, 2, 0], so the gather does

    out[[1, 2, 0]] = buffer[[0, 2, 5]]

NumPy would make a temporary as large as the result for that. This module gets the same result
with small temporaries, and with the quickest NumPy call for each kind of axis.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from fastnwb._common.costs import KIB, Costs
from fastnwb._engine.selection.axes import Array, Axis, Indices, Runs, Stride
from fastnwb._engine.selection.boxes import ALL

# Up to this width, it is quicker to move a row as one item, and select from it afterwards.
NARROW_ROW_BYTES = KIB


def gather(array: Array, axes: Sequence[Axis], out: Array, costs: Costs) -> None:
    """Do ``out[targets] = array[sources]`` for the outer product of the axes, in bounded memory."""
    if not out.dtype.hasobject:
        array, out = array.view(_opaque(out.itemsize)), out.view(_opaque(out.itemsize))
    _gather(array, axes, out, costs)


def _gather(array: Array, axes: Sequence[Axis], out: Array, costs: Costs) -> None:
    rows = axes[0]
    if isinstance(rows, Runs) and _has_long_runs(rows, out, costs):
        return _gather_by_run(array, rows, axes[1:], out, costs)
    view, sources = _apply_slices(array, [axis.source for axis in axes])
    out_view, targets = _apply_slices(out, [axis.target for axis in axes])
    listed = [(dim, source) for dim, source in enumerate(sources) if source is not None]
    if not listed:
        return _copy(view, out_view, costs)
    in_order = all(target is None for target in targets)
    if in_order and len(listed) == 1 and view.flags.c_contiguous and out_view.flags.c_contiguous:
        _take(view, *listed[0], out_view)
        return
    row_bytes = prod(axis.count for axis in axes[1:]) * out.itemsize
    if row_bytes > costs.buffer_bytes and len(axes) > 1:
        return _gather_by_row(array, axes, out, costs)

    # Go through a small temporary, some rows at a time. A narrow row is moved there whole.
    moved_row_bytes = max(row_bytes, min(view[:1].nbytes, NARROW_ROW_BYTES))
    rows_at_once = max(1, costs.gather_bytes // moved_row_bytes)
    for start in range(0, rows.count, rows_at_once):
        some = slice(start, start + rows_at_once)
        if sources[0] is None:
            values = _select(view[some], sources)
        else:
            values = _select(view, [sources[0][some], *sources[1:]])
        if targets[0] is None:
            _scatter(values, targets, out_view[some], costs)
        else:
            _scatter(values, [targets[0][some], *targets[1:]], out_view, costs)


def _has_long_runs(runs: Runs, out: Array, costs: Costs) -> bool:
    mean_length = runs.count // runs.run_count
    return mean_length >= costs.long_run_rows or mean_length * out[:1].nbytes >= costs.call_bytes


def _gather_by_run(
    array: Array, rows: Runs, other_axes: Sequence[Axis], out: Array, costs: Costs
) -> None:
    """Copy each run of rows as a slice, which needs no index for each row."""
    runs = zip(rows.starts.tolist(), rows.lengths.tolist(), rows.targets.tolist(), strict=True)
    if not all(isinstance(axis, Stride) for axis in other_axes):
        for start, length, target in runs:
            _gather(array, (Stride(start, length, 1, target), *other_axes), out, costs)
        return
    array = array[(ALL, *(axis.source for axis in other_axes))]
    out = out[(ALL, *(axis.target for axis in other_axes))]
    array, out = _fold_last_axis(array, out)
    for start, length, target in runs:
        out[target : target + length] = array[start : start + length]


def _gather_by_row(array: Array, axes: Sequence[Axis], out: Array, costs: Costs) -> None:
    """Gather rows too wide for a temporary one by one, so that the next axis is the one cut."""
    rows = axes[0]
    sources = rows.indices() if isinstance(rows, Stride) else rows.source
    targets = np.arange(len(out))[rows.target]
    for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
        _gather(array[source], axes[1:], out[target], costs)


def _apply_slices(array: Array, key: list[slice | Indices]) -> tuple[Array, list[Indices | None]]:
    """Index ``array`` with the slices of ``key``. Also return the key, with None for each slice."""
    view = array[tuple([item if isinstance(item, slice) else ALL for item in key])]
    return view, [None if isinstance(item, slice) else item for item in key]


def _select(array: Array, sources: Sequence[Indices | None]) -> Array:
    """Return a copy of the outer product of ``sources``, in which None is a whole axis."""
    listed = [(dim, source) for dim, source in enumerate(sources) if source is not None]
    if not array.flags.c_contiguous or (len(listed) > 1 and array[:1].nbytes > NARROW_ROW_BYTES):
        return array[_outer_key(sources, array.shape)]
    for dim, source in listed:
        array = _take(array, dim, source)
    return array


def _scatter(values: Array, targets: Sequence[Indices | None], out: Array, costs: Costs) -> None:
    """Write ``values`` to the outer product of ``targets``, in which None is a whole axis."""
    if all(target is None for target in targets):
        return _copy(values, out, costs)
    if targets[-1] is None:
        values, out = _fold_last_axis(values, out)
    out[_outer_key(targets, out.shape)] = values


def _outer_key(
    indices: Sequence[Indices | None], shape: Sequence[int]
) -> tuple[slice | Indices | None, ...]:
    """Make a NumPy key for the outer product of ``indices`` that keeps the order of the axes."""
    dims = [dim for dim, listed in enumerate(indices) if listed is not None]
    if len(dims) == 1:
        return (*[ALL] * dims[0], indices[dims[0]])
    # A slice between two arrays would make NumPy move their axes to the front.
    spanned = zip(indices[dims[0] : dims[-1] + 1], shape[dims[0] :], strict=False)
    arrays = [np.arange(length) if listed is None else listed for listed, length in spanned]
    return (*[ALL] * dims[0], *np.ix_(*arrays))


def _take(array: Array, dim: int, indices: Indices, out: Array | None = None) -> Array:
    # With "clip", NumPy needs no buffer for `out`. The indices were checked with the key.
    if array.flags.aligned:
        return array.take(indices, dim, out, "clip")
    # NumPy would first copy all of an unaligned array, as one that is mapped from a file often is.
    void = np.dtype((np.void, array.itemsize))
    taken = array.view(void).take(indices, dim, None if out is None else out.view(void), "clip")
    return taken.view(array.dtype)


def _copy(source: Array, target: Array, costs: Costs) -> None:
    if target.nbytes >= costs.call_bytes:
        source, target = _fold_last_axis(source, target)
    target[...] = source


def _fold_last_axis(source: Array, target: Array) -> tuple[Array, Array]:
    """View a narrow last axis as one wide item if possible, to spare NumPy a short inner loop."""
    if source.ndim < 2 or source.shape[-1] != target.shape[-1] or source.dtype.hasobject:
        return source, target
    width = source.shape[-1] * source.itemsize
    if source.strides[-1] == target.strides[-1] == source.itemsize and width <= NARROW_ROW_BYTES:
        return source.view(_opaque(width))[..., 0], target.view(_opaque(width))[..., 0]
    return source, target


@lru_cache(maxsize=256)
def _opaque(itemsize: int) -> np.dtype[np.generic]:
    """Return the dtype that NumPy moves fastest, for items whose meaning does not matter."""
    return np.dtype(f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}")
