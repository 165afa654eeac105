"""The public way to ask for a plan."""

from typing import Any

from hdmf.common import VectorIndex
from hdmf.container import Data

from fastnwb._planning.axes import from_runs
from fastnwb._storage.dataset import FastDataset, fast_twin
from fastnwb._storage.explain import Explanation, explain_dataset
from fastnwb._tables.columns import key_for, unwrap
from fastnwb._tables.offsets import bounds, levels_of
from fastnwb._tables.ragged import axis_of_rows
from fastnwb._tables.row_keys import parse_rows


def explain(data: Any, key: Any = slice(None)) -> Explanation:
    """Tell how ``data[key]`` would be read, without reading it.

    :param data: An HDF5 dataset, such as ``series.data``, or a column of a table. For a ragged
        column the offsets are read, and the plan is that of its values.
    """
    if isinstance(data, VectorIndex):
        levels, column = levels_of(data)
        rows = axis_of_rows(parse_rows(key, len(data), any_mask_length=True), len(data))
        for level in levels:
            rows = from_runs(*bounds(level, _dataset(level), rows))
        return explain_dataset(_dataset(column), key_for(column, rows))
    return explain_dataset(_dataset(data), key)


def _dataset(data: Any) -> FastDataset:
    dataset = fast_twin(unwrap(data.data if isinstance(data, Data) else data))
    if type(dataset) is not FastDataset:
        raise TypeError(
            f"explain needs a dataset or a column in an HDF5 file, not {type(dataset).__name__}"
        )
    return dataset
