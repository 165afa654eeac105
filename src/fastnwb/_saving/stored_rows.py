"""Read the rows of the source that a decision needs, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import h5py
import numpy as np

from fastnwb._engine.arrays.taking import take_rows
from fastnwb._engine.selection.axes import Array, Indices, Stride, from_indices, requested_indices
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._saving.places import Place
from fastnwb._storage.hdf5.dataset import fast_copy

# So many times or row numbers are held at once. With their indices they take some tens of MiB.
BATCH_ROWS = 2**19


def home(place: Place) -> Place:
    assert place.home is not None
    return place.home


def length_of(dataset: Place) -> int:
    """The number of a dataset's rows, of which a scalar has none."""
    return int(dataset.stored.shape[0]) if dataset.stored.shape else 0


def holds_numbers(place: Place | None) -> bool:
    """Whether it is a dataset with rows of numbers."""
    stored = place and place.stored
    return isinstance(stored, h5py.Dataset) and bool(stored.shape) and stored.dtype.kind in "iuf"


def texts(values: Iterable[object]) -> list[str]:
    return [v.decode() if isinstance(v, bytes) else str(v) for v in np.ravel(values)]  # type: ignore


def read_rows(dataset: Place, rows: Indices) -> Array:
    return take_rows(_readable(dataset), from_indices(rows))


def batches(dataset: Place, rows: KeptRows | None = None) -> Iterator[tuple[Indices, Array]]:
    """Yield the numbers and the values of some rows of a dataset, which are all by default."""
    rows = rows or KeptRows.from_to(0, length_of(dataset))
    check_has_rows(dataset, rows)
    for first in range(0, rows.count, BATCH_ROWS):
        stored = rows.stored(Stride(first, min(BATCH_ROWS, rows.count - first)))
        yield requested_indices(stored), take_rows(_readable(dataset), stored)


def rows_where(
    dataset: Place, test: Callable[[Array], Array], rows: KeptRows | None = None
) -> KeptRows:
    """Those of the rows whose values pass a test."""
    return KeptRows.joined(KeptRows.of(at[test(values)]) for at, values in batches(dataset, rows))


def check_has_rows(dataset: Place, rows: KeptRows) -> None:
    length = length_of(dataset)
    if rows.count and (rows.starts + rows.lengths).max() > length:
        raise ValueError(
            f"cannot cut {dataset}, which has only {length} rows; leave it out with skip={dataset}"
        )


def cells_of(index: Place, rows: KeptRows) -> KeptRows:
    """The elements of these rows of a ragged column, with one run for each run of rows."""
    check_has_rows(index, rows)
    before, last = (_offsets_at(index, at) for at in (rows.starts, rows.starts + rows.lengths))
    if (last < before).any():
        raise decreasing_offsets(index)
    return KeptRows(before, last - before)


def decreasing_offsets(index: Place) -> ValueError:
    return ValueError(f"cannot cut {index}, whose offsets decrease; leave it out with skip={index}")


def _offsets_at(index: Place, rows: Indices) -> Indices:
    """The offsets at which the elements of these rows start."""
    offsets = np.zeros(len(rows), np.int64)
    if rows.any():
        offsets[rows > 0] = read_rows(index, rows[rows > 0] - 1)
    return offsets


def _readable(dataset: Place) -> Any:
    return fast_copy(home(dataset).stored)
