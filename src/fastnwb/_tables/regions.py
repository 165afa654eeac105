"""Region columns: the target table is read once, and only its rows that are needed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from hdmf.common import DynamicTableRegion

from fastnwb._arrays.protocols import Values, reader_of
from fastnwb._selection.forms import AxisKey
from fastnwb._tables.columns import Stock, takes_axis_key
from fastnwb._tables.row_keys import parse_rows

# The icephys tables, the deepest in NWB, chain five. The limit turns a cycle into an error.
MAX_REGION_DEPTH = 32

_thread = threading.local()


@contextmanager
def _following(region: DynamicTableRegion) -> Iterator[None]:
    depth = getattr(_thread, "depth", 0)
    if depth == MAX_REGION_DEPTH:
        raise RecursionError(
            f"region column '{region.name}' leads through more than {MAX_REGION_DEPTH} tables, "
            "or around a cycle; pass index=True to get row numbers"
        )
    _thread.depth = depth + 1
    try:
        yield
    finally:
        _thread.depth = depth


@takes_axis_key
def get(
    stock: Stock,
    region: DynamicTableRegion,
    arg: object,
    index: bool = False,
    df: bool = True,
    **kwargs: Any,
) -> Values:
    reader = reader_of(region.data)
    if reader is None or isinstance(arg, (str, tuple)) or not (df or index):
        return stock(region, arg, index, df, **kwargs)
    rows = reader.read(arg if isinstance(arg, AxisKey) else parse_rows(arg, reader.shape[0]))
    if index:
        return rows
    with _following(region):
        if not isinstance(rows, np.ndarray):
            return region.table.get(rows, df=df, index=index, **kwargs)
        distinct, inverse = np.unique(rows, return_inverse=True)
        frame = region.table.get(distinct.astype(np.int64), df=df, index=index, **kwargs)
        return frame.iloc[inverse]


def first_target_row(
    region: DynamicTableRegion, index: bool = False, df: bool = True, **kwargs: Any
) -> Values:
    """A result of the kind that ``region.get`` gives, without reading the region."""
    if index or not df:
        return region.get(slice(0, 0), index=index, df=df, **kwargs)
    with _following(region):
        return region.table.get(slice(0, 1), df=df, index=index, **kwargs)
