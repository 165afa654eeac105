"""Copy the picks out of a block in memory, to their places in the result."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from fastnwb._costs import Costs
from fastnwb._selection.axes import Array, Axis, Indices, Runs, Stride

# Up to this width, it is quicker to move a row as one item, and select from it afterwards.
NARROW_ROW_BYTES = 1024

ALL = slice(None)


@lru_cache(maxsize=256)
def _opaque(itemsize: int) -> np.dtype[Any]:
    """The dtype that NumPy moves fastest, for items whose meaning does not matter."""
    return np.dtype(f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}")


def gather(block: Array, axes: Sequence[Axis], out: Array, costs: Costs) -> None:
    """``out[targets] = block[sources]`` for the outer product of the axes, in bounded memory."""
    if not out.dtype.hasobject:
        block, out = block.view(_opaque(out.itemsize)), out.view(_opaque(out.itemsize))
    _gather(block, axes, out, costs)


def _gather(block: Array, axes: Sequence[Axis], out: Array, costs: Costs) -> None:
    head = axes[0]
    if isinstance(head, Runs) and _has_long_runs(head, out, costs):
        _gather_runs(block, head, axes[1:], out, costs)
        return
    whole_block, whole_out = block, out
    block, sources = _sliced(block, [axis.source for axis in axes])
    out, targets = _sliced(out, [axis.target for axis in axes])
    picked = [(dim, source) for dim, source in enumerate(sources) if source is not None]
    if not picked:
        _copy(block, out, costs)
        return
    in_order = all(target is None for target in targets)
    if in_order and len(picked) == 1 and block.flags.c_contiguous and out.flags.c_contiguous:
        _take(block, *picked[0], out)
        return

    row_bytes = prod(axis.count for axis in axes[1:]) * out.itemsize
    if row_bytes > costs.buffer_bytes and len(axes) > 1:
        _gather_rows(whole_block, axes, whole_out, costs)
        return
    step = max(1, costs.gather_bytes // max(row_bytes, min(block[:1].nbytes, NARROW_ROW_BYTES)))
    for start in range(0, head.count, step):
        rows = slice(start, start + step)
        if sources[0] is None:
            piece = _pick(block[rows], sources, costs)
        else:
            piece = _pick(block, [sources[0][rows], *sources[1:]], costs)
        if targets[0] is None:
            _scatter(piece, targets, out[rows], costs)
        else:
            _scatter(piece, [targets[0][rows], *targets[1:]], out, costs)


def _sliced(array: Array, keys: list[slice | Indices]) -> tuple[Array, list[Indices | None]]:
    """Apply the keys that are slices, and return the others."""
    view = array[tuple([key if isinstance(key, slice) else ALL for key in keys])]
    return view, [None if isinstance(key, slice) else key for key in keys]


def _gather_rows(block: Array, axes: Sequence[Axis], out: Array, costs: Costs) -> None:
    """One row at a time, so that the next axis is the one that is batched."""
    head = axes[0]
    sources = head.indices() if isinstance(head, Stride) else head.source
    targets = np.arange(len(out))[head.target]
    for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
        _gather(block[source], axes[1:], out[target], costs)


def _has_long_runs(runs: Runs, out: Array, costs: Costs) -> bool:
    rows = runs.count // runs.run_count
    return rows >= costs.long_run_rows or rows * out[:1].nbytes >= costs.call_bytes


def _gather_runs(block: Array, runs: Runs, rest: Sequence[Axis], out: Array, costs: Costs) -> None:
    each = zip(runs.starts.tolist(), runs.lengths.tolist(), runs.targets.tolist(), strict=True)
    strides = [axis for axis in rest if isinstance(axis, Stride)]
    if len(strides) < len(rest):
        for start, length, target in each:
            _gather(block, (Stride(start, length, 1, target), *rest), out, costs)
        return
    block = block[(ALL, *(axis.source for axis in strides))]
    out = out[(ALL, *(axis.target for axis in strides))]
    block, out = _fold(block, out, costs)
    for start, length, target in each:
        out[target : target + length] = block[start : start + length]


def _fold(source: Array, target: Array, costs: Costs) -> tuple[Array, Array]:
    """View the last axis as one wide item, which spares NumPy a short inner loop."""
    if (
        source.ndim > 1
        and source.shape[-1] == target.shape[-1]
        and source.strides[-1] == target.strides[-1] == source.itemsize
        and source.shape[-1] * source.itemsize <= NARROW_ROW_BYTES
        and not source.dtype.hasobject
    ):
        wide = _opaque(source.shape[-1] * source.itemsize)
        return source.view(wide)[..., 0], target.view(wide)[..., 0]
    return source, target


def _copy(source: Array, target: Array, costs: Costs) -> None:
    if target.nbytes >= costs.call_bytes:
        source, target = _fold(source, target, costs)
    target[...] = source


def _take(block: Array, dim: int, indices: Array, out: Array | None = None) -> Array:
    # "clip" skips a buffer for `out`; the indices were checked with the key.
    if block.flags.aligned:
        return block.take(indices, dim, out, "clip")
    # NumPy would first copy all of an unaligned block, as one in a file often is.
    void = np.dtype((np.void, block.itemsize))
    taken = block.view(void).take(indices, dim, None if out is None else out.view(void), "clip")
    return taken.view(block.dtype)


def _mesh(
    indices: Sequence[Array | None], shape: Sequence[int]
) -> tuple[slice | Array | None, ...]:
    """A key for the outer product of the indices that keeps every axis in its place."""
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    if len(dims) == 1:
        return (*[ALL] * dims[0], indices[dims[0]])
    spanned = zip(indices[dims[0] : dims[-1] + 1], shape[dims[0] :], strict=False)
    return (*[ALL] * dims[0], *np.ix_(*(np.arange(n) if i is None else i for i, n in spanned)))


def _pick(block: Array, sources: Sequence[Array | None], costs: Costs) -> Array:
    picked = [(dim, source) for dim, source in enumerate(sources) if source is not None]
    if not block.flags.c_contiguous or (len(picked) > 1 and block[:1].nbytes > NARROW_ROW_BYTES):
        return block[_mesh(sources, block.shape)]
    for dim, source in picked:
        block = _take(block, dim, source)
    return block


def _scatter(piece: Array, targets: Sequence[Array | None], out: Array, costs: Costs) -> None:
    if all(target is None for target in targets):
        _copy(piece, out, costs)
        return
    if targets[-1] is None:
        piece, out = _fold(piece, out, costs)
    out[_mesh(targets, out.shape)] = piece
