"""A ragged column as flat arrays."""

from dataclasses import dataclass
from typing import Any

from hdmf.common import VectorIndex

from fastnwb._analysis.sources import readable, take_rows, take_values
from fastnwb._planning.axes import Array, Axis, Indices, Stride, from_runs, offsets_of
from fastnwb._storage.dataset import FastDataset
from fastnwb._tables.offsets import bounds, levels_of
from fastnwb._tables.ragged import axis_of_rows
from fastnwb._tables.row_keys import parse_rows, refuse_misleading


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row ``i`` of the innermost level is ``values[offsets[-1][i] : offsets[-1][i + 1]]``.

    Each array of ``offsets`` starts at 0, and points into the next one, outermost first.
    """

    values: Array
    offsets: tuple[Indices, ...]


def read_ragged(column: Any, rows: Any = None) -> Ragged:
    """Read a ragged column without making an object for each row.

    :param column: A ragged column of any depth, such as ``units["waveforms"]``.
    :param rows: Any key that selects rows, in the order wanted. All rows by default.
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
        wanted = _elements(starts, lengths, offsets[-1])
    return Ragged(take_values(values, wanted), tuple(offsets))


def select_rows(rows: Any, length: int) -> Axis:
    return axis_of_rows(slice(None) if rows is None else parse_rows(rows, length), length)


def level_bounds(level: Any, rows: Axis) -> tuple[Indices, Indices]:
    data = readable(level.data, level.name)
    if type(data) is not FastDataset:
        data = take_rows(data, Stride(0, len(level)))
    return bounds(level, data, rows)


def _elements(starts: Indices, lengths: Indices, offsets: Indices) -> Axis:
    if len(starts) and (starts[1:] - starts[:-1] == lengths[:-1]).all():
        return Stride(int(starts[0]), int(offsets[-1]))
    return from_runs(starts, lengths)
