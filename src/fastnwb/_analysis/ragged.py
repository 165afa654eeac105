"""Read a ragged column as flat arrays: `read_ragged`, and the `Ragged` that it returns."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from hdmf.common import EnumData, VectorIndex

from fastnwb._analysis.inputs import PositionKey, as_indexable
from fastnwb._engine.arrays.protocols import read_from, reader_of
from fastnwb._engine.arrays.taking import as_array, take_rows
from fastnwb._engine.selection.axes import (
    Array,
    Axis,
    Indices,
    Stride,
    axis_of_rows,
    from_runs,
    offsets_of,
)
from fastnwb._engine.selection.keys import AxisKey
from fastnwb._pickles import reduced
from fastnwb._tables.columns import check_codes, is_fast
from fastnwb._tables.offsets import bounds, levels_of
from fastnwb._tables.row_keys import by_position, parse_rows


# The pickles of releases 0.2.0 and 0.3.0 name this module, this class and its fields.
@dataclass(frozen=True, eq=False)
class Ragged:
    """The rows of a ragged column as flat arrays, as `read_ragged` returns them.

    ``len(ragged)`` is the number of rows. ``ragged[i]`` gives a row as the column does, made of
    views of ``values``. A slice, a list of positions or a mask gives a list of rows.

    Attributes
    ----------
    values : numpy.ndarray
        The values of all the rows, end to end.
    offsets : tuple of numpy.ndarray
        An int64 array for each ragged level, with the outermost first. Each starts at 0 and
        points into the next, and the last into ``values``. So row ``i`` of the innermost level is
        ``values[offsets[-1][i] : offsets[-1][i + 1]]``.

    Examples
    --------
    >>> import fastnwb
    >>> import numpy as np
    >>> ragged = fastnwb.Ragged(np.array([5, 6, 7]), (np.array([0, 2, 2, 3]),))
    >>> len(ragged), ragged[0]
    (3, array([5, 6]))
    >>> [row.tolist() for row in ragged[1:]]
    [[], [7]]
    """

    values: Array
    offsets: tuple[Indices, ...]

    def __reduce__(self) -> tuple[object, ...]:
        return reduced("ragged", self)

    def __len__(self) -> int:
        return len(self.offsets[0]) - 1

    def __getitem__(self, key: PositionKey) -> Any:
        rows = parse_rows(key, len(self))
        if isinstance(rows, int):
            return self._row(0, rows)
        listed = range(len(self))[rows] if isinstance(rows, slice) else rows.tolist()
        return [self._row(0, row) for row in listed]

    def _row(self, level: int, row: int) -> Array | list[object]:
        start, stop = self.offsets[level][row : row + 2].tolist()
        if level + 1 == len(self.offsets):
            return self.values[start:stop]
        return [self._row(level + 1, inner) for inner in range(start, stop)]


def read_ragged(column: VectorIndex, rows: PositionKey | None = None) -> Ragged:
    """Read a ragged column as flat arrays, without making an object for each row.

    Parameters
    ----------
    column : hdmf.common.VectorIndex
        A ragged column of any depth, such as ``units["waveforms"]``. It may be in memory, or in a
        file that stock pynwb opened.
    rows : int, slice, sequence, array or pandas.DataFrame, optional
        The positions (not the ids) of the rows, in the order wanted, or a mask. A frame means the
        rows with its ids, in its order. All rows by default.

    Returns
    -------
    Ragged
        The ``values`` in one flat array, and the ``offsets`` of each ragged level.

    Raises
    ------
    TypeError
        If the column is not ragged. ``table.spike_times`` is only the values of a ragged column;
        write ``table["spike_times"]``. Also if ``rows`` has a 0 or a 1 for each row.
    IndexError
        If a row is out of range.
    ValueError
        If the column's index is damaged, or ``rows`` is a pandas key that tables refuse (see
        :doc:`/usage`).
    MemoryError
        If the result cannot fit in memory.

    Notes
    -----
    Text is decoded, and references and the codes of an ``EnumData`` are resolved. A region gives
    the numbers of its rows.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     ragged = fastnwb.read_ragged(io.read().units["spike_times"], rows=[7, 2])
    >>> len(ragged)
    2
    >>> (offsets,) = ragged.offsets
    >>> ragged.values[offsets[1] : offsets[2]].tolist() == ragged[1].tolist()  # row 2
    True
    """
    if not isinstance(column, VectorIndex):
        raise TypeError(
            f"read_ragged needs a ragged column, as in table['spike_times'], not "
            f"{type(column).__name__}; table.spike_times is only its values"
        )
    if hasattr(column.parent, "colnames"):
        rows = by_position(rows, column.parent, "rows={}")
    return take_ragged(column, select_rows(rows, len(column)))


def select_rows(rows: PositionKey | None, length: int) -> Axis:
    return axis_of_rows(slice(None) if rows is None else parse_rows(rows, length), length)


def take_ragged(column: VectorIndex, rows: Axis) -> Ragged:
    """Read rows of a ragged column. The rows of each level select runs of rows in the next."""
    levels, target = levels_of(column)
    offsets = []
    for level in levels:
        starts, lengths = level_bounds(level, rows, is_inner=level is not column)
        offsets.append(offsets_of(lengths))
        rows = from_runs(starts, lengths)
    data = as_indexable(target.data, target.name)
    # The wrappers that decode text and resolve references have no reader, but pass the key on.
    if is_fast(data) and reader_of(data) is None:
        values = as_array(data[AxisKey(rows, exact=True)])  # type: ignore[call-overload]
    else:
        values = take_rows(data, rows, exact=True)
    if isinstance(target, EnumData):
        check_codes(target, values)
        values = np.asarray(target.elements[:])[values.astype(np.int64)]
    return Ragged(values, tuple(offsets))


def level_bounds(level: VectorIndex, rows: Axis, is_inner: bool = False) -> tuple[Indices, Indices]:
    """Return where each of the rows starts in the target of ``level``, and its length."""
    data = as_indexable(level.data, level.name)
    if reader := reader_of(data):
        return bounds(level, reader.read, rows, is_inner)
    loaded = take_rows(data, Stride(0, len(level)))
    return bounds(level, partial(read_from, loaded), rows)
