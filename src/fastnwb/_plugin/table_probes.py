"""The probes of the patches of tables and columns: tiny ones in memory, and the keys to try.

Each key is one that stock takes, and has the same result there on every supported release.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, TypeVar

import h5py
import numpy as np
from hdmf.backends.hdf5 import HDF5IO, h5_utils
from hdmf.build import TypeMap
from hdmf.common import (
    AlignedDynamicTable,
    DynamicTable,
    DynamicTableRegion,
    ElementIdentifiers,
    EnumData,
    VectorData,
    VectorIndex,
)
from hdmf.container import AbstractContainer
from hdmf.utils import StrDataset
from numpy.typing import DTypeLike
from pynwb.base import TimeSeriesReferenceVectorData
from pynwb.misc import Units

from fastnwb._patching.technique import Calls, Probe, error_of, file_in_memory
from fastnwb._plugin.building import building
from fastnwb._storage.hdf5.dataset import adopt_dataset
from fastnwb._storage.hdf5.file_info import FileInfo

# Every column has three rows.
KEYS = (1, -1, slice(1, None), [0, 2])

ContainerT = TypeVar("ContainerT", bound=AbstractContainer)


@cache
def _blank_type_map() -> TypeMap:
    return TypeMap()


def make(kind: type[ContainerT], **arguments: object) -> ContainerT:
    """Make a container, whatever term sets the user has configured for its fields."""
    container = kind.__new__(kind)
    vars(container)["_get_type_map"] = _blank_type_map
    kind.__init__(container, **arguments)
    return container


class Samples:
    """Makes adopted datasets in a file, and columns and tables of them."""

    def __init__(self, file: h5py.File) -> None:
        self.file, self._info = file, FileInfo(file)

    def dataset(self, values: object, dtype: DTypeLike | None = None) -> h5py.Dataset:
        dataset = self.file.create_dataset(str(len(self.file)), data=np.array(values, dtype))
        adopt_dataset(dataset, self._info)
        return dataset

    def text(self) -> StrDataset:
        return StrDataset(self.dataset(["", " Ä ", "c"], h5py.string_dtype()), None)

    def numbers(self, name: str = "number") -> VectorData:
        return make(
            VectorData, name=name, description="", data=self.dataset([-1, np.nan, 0.1], "f4")
        )

    def ragged(self, target: VectorData) -> VectorIndex:
        offsets = self.dataset([2, 2, 3], "u1")
        return make(VectorIndex, name=f"{target.name}_index", data=offsets, target=target)

    def region(self, table: DynamicTable | None = None) -> DynamicTableRegion:
        table = self.table(self.numbers()) if table is None else table
        rows = self.dataset([2, 0, 2])
        return make(DynamicTableRegion, name="region", description="", data=rows, table=table)

    def table(
        self, *columns: VectorData, kind: type[DynamicTable] = DynamicTable, **arguments: object
    ) -> DynamicTable:
        ids = make(ElementIdentifiers, name="id", data=self.dataset([5, 7, 6], "i4"))
        arguments = {"name": "table", "description": "", **arguments}
        return make(kind, id=ids, columns=list(columns), **arguments)

    def mixed_table(self) -> DynamicTable:
        times = self.numbers("times")
        text = make(VectorData, name="text", description="", data=self.text())
        matrix = make(VectorData, name="matrix", description="", data=self.dataset(np.eye(3)))
        return self.table(self.numbers(), matrix, text, self.ragged(times), times, self.region())


def probe(make_calls: Callable[[Samples], Calls]) -> Probe:
    """Turn a function that makes calls on samples into a probe."""

    @contextmanager
    def with_samples() -> Iterator[Calls]:
        with file_in_memory() as file, building():
            yield make_calls(Samples(file))

    return with_samples


def _by_key(indexed: Any, *keys: object) -> dict[str, Callable[[], object]]:
    return {f"the key {key}": partial(lambda key: indexed[key], key) for key in keys or KEYS}


def _beyond_end(indexed: Any) -> dict[str, Callable[[], object]]:
    return {"a row beyond the end": lambda: error_of(lambda: indexed[3])}


@probe
def flat_column(samples: Samples) -> Calls:
    column = samples.numbers()
    return _by_key(column, *KEYS, np.array([0, 2])) | _beyond_end(column)


@probe
def text(samples: Samples) -> Calls:
    return _by_key(samples.text())


@probe
def enumerated_column(samples: Samples) -> Calls:
    elements = make(VectorData, name="elements", description="", data=["a", "b"])
    column = make(
        EnumData, name="", description="", data=samples.dataset([1, 0, 1]), elements=elements
    )
    return _by_key(column) | {"index=True": lambda: column.get(slice(None), index=True)}


@probe
def ragged_column(samples: Samples) -> Calls:
    column = samples.ragged(samples.numbers())
    nested = samples.ragged(column)
    return _by_key(column, 0, *KEYS) | _beyond_end(column) | {"two levels": lambda: nested[:]}


@probe
def region(samples: Samples) -> Calls:
    column = samples.region()
    return _by_key(column, 1, slice(None)) | {
        "index=True": lambda: column.get([0, 2], index=True, df=False)
    }


@probe
def region_as_frame(samples: Samples) -> Calls:
    column = samples.region(samples.mixed_table())
    return {"to_dataframe()": lambda: column.to_dataframe()}


@probe
def table(samples: Samples) -> Calls:
    mixed = samples.mixed_table()
    return _by_key(mixed, 1, [0, 2], (0, "times")) | {
        "df=False": lambda: mixed.get(slice(1, None), df=False),
        **_beyond_end(mixed),
    }


@probe
def table_as_frame(samples: Samples) -> Calls:
    mixed = samples.mixed_table()
    return {
        "to_dataframe()": lambda: mixed.to_dataframe(),
        "its options": lambda: mixed.to_dataframe(exclude={"text"}, index=True),
    }


@probe
def aligned_table(samples: Samples) -> Calls:
    categories = [samples.table(samples.numbers(), name="category")]
    aligned = samples.table(samples.numbers(), kind=AlignedDynamicTable, category_tables=categories)
    return _by_key(aligned, 1, [0, 2], (1, ("category", "number")))


@probe
def spike_times(samples: Samples) -> Calls:
    times = make(
        VectorData, name="spike_times", description="", data=samples.dataset([1.0, 2.0, 2.0])
    )
    units: Any = samples.table(samples.ragged(times), times, kind=Units)
    return {
        "one unit": lambda: units.get_unit_spike_times(0, (1.0, 2.0)),
        "several units": lambda: units.get_unit_spike_times(index=[2, 0], in_interval=[1.5, 2]),
    }


@probe
def series_references(samples: Samples) -> Calls:
    dtype = [("idx_start", "i4"), ("count", "i4"), ("timeseries", "i4")]
    data = samples.dataset([(0, 2, 7), (-1, -1, 7), (3, 0, 7)], dtype)
    column = make(TimeSeriesReferenceVectorData, data=data)
    return _by_key(column)


@probe
def references(samples: Samples) -> Calls:
    dataset = samples.dataset(_some_references(samples), h5py.ref_dtype)
    return wrapper_calls(h5_utils.BuilderH5ReferenceDataset(dataset, stand_in_for(HDF5IO)))


@probe
def compounds(samples: Samples) -> Calls:
    dtype = [("number", "f4"), ("text", h5py.string_dtype()), ("target", h5py.ref_dtype)]
    rows = [(0.1, " Ä ", reference) for reference in _some_references(samples)]
    dataset, types = samples.dataset(rows, dtype), [None, str, h5py.Reference]
    return wrapper_calls(h5_utils.BuilderH5TableDataset(dataset, stand_in_for(HDF5IO), types))


def _some_references(samples: Samples) -> list[h5py.Reference]:
    one, other = (samples.file.create_group(name).ref for name in ("one", "other"))
    return [one, other, one]


def wrapper_calls(wrapper: Any) -> Calls:
    """The calls for a wrapper of references or compounds."""
    return _by_key(wrapper) | {"a loop": lambda: list(wrapper)}


def stand_in_for(io_class: type) -> Any:
    """An IO without a file, which gives an object's path in place of its builder."""
    members = {
        "__init__": lambda io: None,
        "__del__": lambda io: None,
        "manager": None,
        "mode": "w",
        "get_builder": lambda io, stored: stored.name,
        # In a store, a reference is taken to be the path.
        "resolve_ref": lambda io, reference: ("", SimpleNamespace(name=str(reference))),
    }
    return type("StandIn", (io_class,), members)()
