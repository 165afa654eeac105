"""A ragged column as flat arrays."""

from dataclasses import dataclass

from hdmf.common import VectorIndex

from fastnwb._analysis.inputs import readable, take_values
from fastnwb._arrays.protocols import Values, reader_of
from fastnwb._selection.axes import Array, Axis, Indices, Stride, from_runs, offsets_of
from fastnwb._selection.keys import AxisKey
from fastnwb._tables.offsets import bounds, levels_of
from fastnwb._tables.row_keys import axis_of_rows, parse_rows, refuse_misleading
from fastnwb._tables.taking import take_rows


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row ``i`` of the innermost level is ``values[offsets[-1][i] : offsets[-1][i + 1]]``.

    Each array of ``offsets`` starts at 0, and points into the next one, outermost first.
    """

    values: Array
    offsets: tuple[Indices, ...]

    def __len__(self) -> int:
        return len(self.offsets[0]) - 1

    def __getitem__(self, key: object) -> Values:
        """A row as the column gives it, with views of ``values``; or a list of several rows."""
        rows = parse_rows(key, len(self))
        if isinstance(rows, int):
            return self._row(0, rows)
        listed = range(len(self))[rows] if isinstance(rows, slice) else rows.tolist()
        return [self._row(0, row) for row in listed]

    def _row(self, level: int, row: int) -> Values:
        start, stop = self.offsets[level][row : row + 2].tolist()
        if level + 1 == len(self.offsets):
            return self.values[start:stop]
        return [self._row(level + 1, inner) for inner in range(start, stop)]


def read_ragged(column: VectorIndex, rows: object = None) -> Ragged:
    """Read a ragged column without making an object for each row.

    The result has ``values``, one flat array, and ``offsets``, an array for each ragged level with
    the outermost first. Each starts at 0 and points into the next, and the last into ``values``.
    It also has a length, and an index gives a row as the column does.

    :param column: A ragged column of any depth, such as ``units["waveforms"]``.
    :param rows: Positions (not ids), a slice or a mask, in the order wanted. All rows by default.

    >>> ragged = read_ragged(units["spike_times"], rows=[7, 2])
    >>> len(ragged.offsets[0]), int(ragged.offsets[0][-1]) == len(ragged.values)
    (3, True)
    """
    if not isinstance(column, VectorIndex):
        raise TypeError(
            f"read_ragged needs a ragged column, as in table['spike_times'], not "
            f"{type(column).__name__}; table.spike_times is only its values"
        )
    if hasattr(column.parent, "colnames"):
        refuse_misleading(rows, column.parent)
    levels, values = levels_of(column)
    wanted = select_rows(rows, len(column))
    offsets = []
    for level in levels:
        starts, lengths = level_bounds(level, wanted)
        offsets.append(offsets_of(lengths))
        wanted = from_runs(starts, lengths)
    return Ragged(take_values(values, wanted), tuple(offsets))


def select_rows(rows: object, length: int) -> Axis:
    return axis_of_rows(slice(None) if rows is None else parse_rows(rows, length), length)


def level_bounds(level: VectorIndex, rows: Axis) -> tuple[Indices, Indices]:
    data = readable(level.data, level.name)
    if reader := reader_of(data):
        return bounds(level, reader.read, rows)
    loaded = take_rows(data, Stride(0, len(level)))
    return bounds(level, lambda k: loaded[k.indices() if isinstance(k, AxisKey) else k], rows)
