"""`explain`, which tells how a key would be read."""

from hdmf.common import VectorIndex
from hdmf.container import Data
from hdmf.query import HDMFDataset
from pandas import DataFrame

from fastnwb._engine.arrays.protocols import ArrayReader, Explanation, reader_of
from fastnwb._engine.selection.axes import axis_of_rows, from_runs
from fastnwb._plugin.adoption import as_fast_array
from fastnwb._tables.columns import is_fast, key_for, unwrap
from fastnwb._tables.offsets import bounds, levels_of
from fastnwb._tables.row_keys import by_position, parse_rows


def explain(data: object, key: object = slice(None)) -> Explanation:
    """Tell how ``data[key]`` would be read, without reading it.

    Parameters
    ----------
    data : h5py.Dataset, zarr.Array or column
        An HDF5 dataset or a Zarr array, such as ``series.data``, or a column of a table.
    key : optional
        Any key that ``data`` takes. By default, all of it.

    Returns
    -------
    Explanation
        The plan: the ``dataset``, the ``shape`` of the result, the ``way`` of reading, and the
        numbers ``runs``, ``reads``, ``bytes_wanted`` and ``bytes_to_read``.

    Raises
    ------
    TypeError
        If ``data`` is not in a file or a store, or the key is of the wrong kind.
    IndexError
        If an index is out of range.

    Notes
    -----
    The plan is made as if nothing were cached, and making it changes nothing that a later read
    depends on. For a ragged column the offsets are read, and the plan is that of its values.
    :doc:`/design` describes the ways of reading.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     lfp = io.read().acquisition["lfp"]
    ...     plan = fastnwb.explain(lfp.data, [5, 6, 150_000])
    >>> plan.way, plan.reads, plan.bytes_wanted
    ('chunks', 2, 96)
    """
    if not isinstance(data, VectorIndex):
        return _explain_flat(data, key)
    levels, column = levels_of(data)
    if isinstance(key, DataFrame) and hasattr(data.parent, "colnames"):
        key = by_position(key, data.parent, "key={}")
    rows = axis_of_rows(parse_rows(key, len(data)), len(data))
    for level in levels:
        read = _reader_for(level.data).read
        rows = from_runs(*bounds(level, read, rows, is_inner=level is not data))
    return _explain_flat(column, key_for(rows))


def _explain_flat(data: object, key: object) -> Explanation:
    """The plan for an array, or for a column that is not ragged."""
    array = data.data if isinstance(data, Data) else data
    reader = _reader_for(array)
    # Through hdmf's wrapper, a list of references is read as numbers.
    resolves = isinstance(array, HDMFDataset) and is_fast(array) and len(reader.shape) == 1
    references = reader.references() if resolves and not isinstance(key, str) else None
    return reader.explain(key) if references is None else references.explain(key)


def _reader_for(data: object) -> ArrayReader:
    array = unwrap(data)
    reader = reader_of(as_fast_array(array))
    if reader is None:
        raise TypeError(
            f"explain needs a dataset or a column in a file or a store, not {type(array).__name__}"
        )
    return reader
