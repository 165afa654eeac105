"""Copy the picks out of a block in memory, to their places in the result."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from fastnwb._planning.axes import Array, Axis, Runs, Stride

# Temporaries of this size stay in the processor's second-level cache.
BATCH_BYTES = 256 * 2**10
# A batch holds at least one row, so a larger row is batched within.
LARGE_ROW_BYTES = 2**20
# From this many rows or bytes in a run, one slice copy beats an index for each row.
LONG_RUN_ROWS = 64
LONG_RUN_BYTES = 16 * 2**10
# Up to this width, copying a whole row and then picking from it beats picking on two axes.
NARROW_ROW_BYTES = 1024
# Below this size, making views with wider items costs more than it saves.
MIN_FOLD_BYTES = 16 * 2**10

ALL = slice(None)


@lru_cache(maxsize=256)
def opaque(itemsize: int) -> np.dtype[Any]:
    """The dtype that NumPy moves fastest, for items whose meaning does not matter."""
    return np.dtype(f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}")


def gather(block: Array, axes: Sequence[Axis], out: Array) -> None:
    head = axes[0]
    if isinstance(head, Runs) and _has_long_runs(head, out):
        _gather_runs(block, head, axes[1:], out)
        return
    sources: list[Any] = [axis.source for axis in axes]
    targets: list[Any] = [axis.target for axis in axes]
    picked = [dim for dim, source in enumerate(sources) if type(source) is not slice]
    if not picked:
        _copy(block[tuple(sources)], out[tuple(targets)])
        return
    whole_block, whole_out = block, out
    block = block[tuple(s if type(s) is slice else ALL for s in sources)]
    out = out[tuple(t if type(t) is slice else ALL for t in targets)]
    sources = [None if type(s) is slice else s for s in sources]
    targets = [None if type(t) is slice else t for t in targets]
    in_order = all(target is None for target in targets)
    if in_order and len(picked) == 1 and block.flags.c_contiguous and out.flags.c_contiguous:
        _take(block, sources[picked[0]], picked[0], out)
        return

    row_bytes = prod(axis.count for axis in axes[1:]) * out.itemsize
    if row_bytes > LARGE_ROW_BYTES and len(axes) > 1:
        _gather_rows(whole_block, axes, whole_out)
        return
    step = max(1, BATCH_BYTES // max(row_bytes, min(block[:1].nbytes, NARROW_ROW_BYTES)))
    for start in range(0, head.count, step):
        rows = slice(start, start + step)
        if sources[0] is None:
            piece = _pick(block[rows], sources)
        else:
            piece = _pick(block, [sources[0][rows], *sources[1:]])
        if targets[0] is None:
            _scatter(piece, targets, out[rows])
        else:
            _scatter(piece, [targets[0][rows], *targets[1:]], out)


def _gather_rows(block: Array, axes: Sequence[Axis], out: Array) -> None:
    """One row at a time, so that the next axis is the one that is batched."""
    head = axes[0]
    sources = head.indices() if isinstance(head, Stride) else head.source
    targets = np.arange(len(out))[head.target]
    for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
        gather(block[source], axes[1:], out[target])


def _has_long_runs(runs: Runs, out: Array) -> bool:
    rows = runs.count // runs.run_count
    return rows >= LONG_RUN_ROWS or rows * out[:1].nbytes >= LONG_RUN_BYTES


def _gather_runs(block: Array, runs: Runs, rest: Sequence[Axis], out: Array) -> None:
    each = zip(runs.starts.tolist(), runs.lengths.tolist(), runs.targets.tolist(), strict=True)
    strides = [axis for axis in rest if isinstance(axis, Stride)]
    if len(strides) < len(rest):
        for start, length, target in each:
            gather(block, (Stride(start, length, 1, target), *rest), out)
        return
    block = block[(ALL, *(axis.source for axis in strides))]
    out = out[(ALL, *(axis.target for axis in strides))]
    block, out = _fold(block, out)
    for start, length, target in each:
        out[target : target + length] = block[start : start + length]


def _fold(source: Array, target: Array) -> tuple[Array, Array]:
    """View the last axis as one wide item, which spares NumPy a short inner loop."""
    if (
        source.ndim > 1
        and source.shape[-1] == target.shape[-1]
        and source.strides[-1] == target.strides[-1] == source.itemsize
        and source.shape[-1] * source.itemsize <= NARROW_ROW_BYTES
        and not source.dtype.hasobject
    ):
        wide = opaque(source.shape[-1] * source.itemsize)
        return source.view(wide)[..., 0], target.view(wide)[..., 0]
    return source, target


def _copy(source: Array, target: Array) -> None:
    if target.nbytes >= MIN_FOLD_BYTES:
        source, target = _fold(source, target)
    target[...] = source


def _take(block: Array, indices: Array, dim: int, out: Array | None = None) -> Array:
    # "clip" skips a buffer for `out`; the indices were checked with the key.
    if block.flags.aligned:
        return block.take(indices, dim, out, "clip")
    # NumPy would first copy all of an unaligned block, as one in a file often is.
    void = np.dtype((np.void, block.itemsize))
    taken = block.view(void).take(indices, dim, None if out is None else out.view(void), "clip")
    return taken.view(block.dtype)


def _mesh(indices: Sequence[Array | None], shape: Sequence[int]) -> tuple[Any, ...]:
    """A key for the outer product of the indices that keeps every axis in its place."""
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    if len(dims) == 1:
        return (*[ALL] * dims[0], indices[dims[0]])
    spanned = zip(indices[dims[0] : dims[-1] + 1], shape[dims[0] :], strict=False)
    return (*[ALL] * dims[0], *np.ix_(*(np.arange(n) if i is None else i for i, n in spanned)))


def _pick(block: Array, sources: Sequence[Array | None]) -> Array:
    picked = [(dim, source) for dim, source in enumerate(sources) if source is not None]
    if not block.flags.c_contiguous or (len(picked) > 1 and block[:1].nbytes > NARROW_ROW_BYTES):
        return block[_mesh(sources, block.shape)]
    for dim, source in picked:
        block = _take(block, source, dim)
    return block


def _scatter(piece: Array, targets: Sequence[Array | None], out: Array) -> None:
    if all(target is None for target in targets):
        _copy(piece, out)
        return
    if targets[-1] is None:
        piece, out = _fold(piece, out)
    out[_mesh(targets, out.shape)] = piece
