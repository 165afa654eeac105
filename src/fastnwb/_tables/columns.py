"""Patches for flat columns and for text, and the helpers that all kinds of column share."""

from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
from hdmf.common.table import DynamicTableRegion, EnumData, VectorData, VectorIndex
from hdmf.container import Data
from hdmf.query import HDMFDataset
from hdmf.utils import StrDataset
from numpy.typing import DTypeLike

from fastnwb._engine.arrays.protocols import reader_of
from fastnwb._engine.selection.axes import Array, Axis, Stride
from fastnwb._engine.selection.keys import AxisKey
from fastnwb._patching.originals import Method, P, R

# How many strings are looked at to tell a column of a few repeated labels from one of free text.
SAMPLE_STRINGS = 256


def unwrap(data: object) -> object:
    """Return the array inside hdmf's wrappers for text, references and compounds."""
    if isinstance(data, StrDataset):
        return data.dset
    return data.dataset if isinstance(data, HDMFDataset) else data


def length_of(column: Data) -> int:
    """Return ``len(column)``, for which hdmf and h5py take as long as a read of one cell does."""
    data = column.data
    reader = reader_of(data.dset if type(data) is StrDataset else data)
    return len(column) if reader is None else reader.shape[0]


def is_fast(data: object) -> bool:
    """Whether fastnwb has adopted this array, or the one inside this wrapper."""
    return reader_of(data) is not None or reader_of(unwrap(data)) is not None


def takes_axis_key(patch: R) -> R:
    """Mark a patch of ``get`` that accepts an `AxisKey`. The installed method gets the mark too."""
    vars(patch)["takes_axis_key"] = True
    return patch


def has_known_get(column: VectorData) -> bool:
    """Whether ``column.get`` accepts an `AxisKey`. An extension's own ``get`` may not."""
    get = type(column).get
    return get is VectorData.get or getattr(get, "takes_axis_key", False)


def key_for(axis: Axis) -> slice | AxisKey:
    """Return a key for exactly these elements. A column that is not fast takes only the slice."""
    if isinstance(axis, Stride) and axis.step == 1:
        return slice(axis.first, axis.stop)
    return AxisKey(axis, exact=True)


def data_get(original: Callable[[Data, object], Any], container: Data, args: object) -> Any:
    """Read a flat column, or any other ``Data``."""
    reader = reader_of(container.data)
    if reader is not None:
        return reader.read(args)
    # Stock turns an array into a list, which takes longer than the read.
    if isinstance(args, np.ndarray) and is_fast(container.data):
        return container.data[args]
    return original(container, args)


def enum_data_get(
    original: Callable[..., Any], column: EnumData, /, arg: object, *args: bool, **kwargs: Any
) -> Any:
    """Read the codes through their reader, which indexing a Zarr array bypasses, and check them."""
    reader = reader_of(column.data)
    if reader is None:
        return original(column, arg, *args, **kwargs)
    codes = reader.read(arg)
    if not (args[0] if args else kwargs.get("index")):
        check_codes(column, codes)
    return column._get_helper(codes, *args, **kwargs)


def check_codes(column: EnumData, codes: Array) -> None:
    """Raise for a code without an element. Stock takes -1, often meant as none, for the last."""
    is_unknown = (codes < 0) | (codes >= len(column.elements))
    if np.count_nonzero(is_unknown):
        raise ValueError(
            f"column '{column.name}' has the code {np.extract(is_unknown, codes)[0]}, and "
            f"{len(column.elements)} elements. To get the codes as they are stored, pass "
            "index=True to get() or to a table's to_dataframe()"
        )


class ArrayMethod:
    """A descriptor that gives the method ``__array__`` to fast flat columns, and to no others.

    Without that method, NumPy takes a column for a sequence and reads it element by element.
    """

    def __get__(
        self, column: Data | None, owner: type | None = None
    ) -> "ArrayMethod | Callable[[DTypeLike | None], Array]":
        if column is None:
            return self  # hdmf looks at every attribute of a new subclass
        is_flat = not isinstance(column, (VectorIndex, DynamicTableRegion))
        if is_flat and is_fast(column.data) and _slices_like_a_list(type(column)):
            return partial(_to_array, column)
        raise AttributeError("__array__")


def _slices_like_a_list(kind: type[Data]) -> bool:
    """Whether ``column[:]`` is known to list what ``column[0]``, ``column[1]``, ... give."""
    packages = {method.__module__.split(".")[0] for method in (kind.get, kind.__getitem__)}
    return packages <= {"hdmf", "pynwb"} and not hasattr(kind, "__iter__")


def _to_array(column: Data, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    """Return what NumPy makes of a stock column, from a single read."""
    if copy is False:
        raise ValueError("a column cannot be read without making a copy")
    values = column[:]
    is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biufc" and len(values) > 0
    if is_numeric and (dtype is None or np.dtype(dtype).kind in "biufc"):
        # Stock goes element by element, which gives native byte order unless there is a single row.
        default = values.dtype if values.ndim > 1 and len(values) == 1 else values.dtype.type
        return values.astype(default if dtype is None else dtype, copy=False)
    return np.array(list(values), dtype)


def str_dataset_getitem(
    original: Callable[[StrDataset, object], Any], wrapper: StrDataset, args: object
) -> Any:
    """Read text and decode it."""
    reader = reader_of(wrapper.dset)
    if reader is None:
        return original(wrapper, args)
    stored = reader.read(args)
    encoding, errors = wrapper.encoding, wrapper.errors
    if not isinstance(stored, np.ndarray):
        return stored.decode(encoding, errors)
    items, codes = stored.ravel(), None
    if len(items) > SAMPLE_STRINGS and _repeats_often(items[:SAMPLE_STRINGS]):
        # The column repeats a few labels, so each is decoded once.
        codes, items = _factorize(items.astype(object, copy=False))
    texts = map(bytes.decode, items.tolist(), repeat(encoding), repeat(errors))
    decoded = np.fromiter(texts, object, len(items))
    return (decoded if codes is None else decoded.take(codes)).reshape(stored.shape)


def _repeats_often(sample: Array) -> bool:
    return 4 * len(set(sample)) <= len(sample)


def _factorize(labels: Array) -> tuple[Array, Array]:
    """Return codes, and labels that give all the labels when they are indexed with those."""
    # An array of objects holds their addresses, which hash far quicker than their text. A bulk
    # read gives equal labels as one object.
    addresses = np.frombuffer(labels.tobytes(), np.intp)
    if not _repeats_often(addresses[:SAMPLE_STRINGS]):
        return pd.factorize(labels)
    codes, distinct = pd.factorize(addresses, size_hint=SAMPLE_STRINGS)
    positions = np.empty(len(distinct), np.intp)
    positions[codes] = np.arange(len(codes))
    return codes, labels[positions]


def str_dataset_refresh(original: Callable[[StrDataset], object], wrapper: StrDataset) -> object:
    """Refresh the dataset inside. The wrapper inherits h5py's method, which would bypass ours."""
    return original(wrapper) if reader_of(wrapper.dset) is None else wrapper.dset.refresh()


def str_dataset_read_direct(
    original: Method[StrDataset, P, R], wrapper: StrDataset, /, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Read from the dataset inside, which h5py's method would bypass. ``np.asarray`` calls it."""
    if reader_of(wrapper.dset) is None:
        return original(wrapper, *args, **kwargs)
    return wrapper.dset.read_direct(*args, **kwargs)


def str_dataset_reduce_ex(
    original: Callable[[StrDataset, int], object], wrapper: StrDataset, protocol: int
) -> object:
    """Let text be pickled and copied if its dataset is adopted, as that dataset can be."""
    if reader_of(wrapper.dset) is None:
        return original(wrapper, protocol)
    return StrDataset, (wrapper.dset, wrapper.encoding, wrapper.errors)
