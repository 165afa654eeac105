"""Tables with every kind of column, written by stock pynwb."""

from contextlib import contextmanager
from datetime import datetime, timezone

import h5py
import hdmf
import numpy as np
import pynwb
from hdmf.common import DynamicTable, DynamicTableRegion, EnumData, VectorData, VectorIndex
from pynwb import NWBHDF5IO, H5DataIO, NWBFile, TimeSeries

import fastnwb

# pynwb 2 copies its type map for each field that it sets, and so takes seconds to open a file.
SLOW_PYNWB = pynwb.__version__.startswith("2.")
# Up to 4, hdmf fails on empty regions and on enums whose codes do not ascend, and is no oracle.
OLD_HDMF = int(hdmf.__version__.split(".")[0]) < 5
KINDS = (
    "float", "int16", "big_endian", "matrix", "cube", "bool", "text", "ascii", "enum", "reference",
    "region", "compound", "mixed_compound", "series_reference",
)  # fmt: skip
COMPOUNDS = {
    "compound": [("x", "u4"), ("y", "u4"), ("weight", "f4")],
    "mixed_compound": [("label", h5py.string_dtype()), ("n", "i2"), ("series", h5py.ref_dtype)],
    "series_reference": [("idx_start", "i4"), ("count", "i4"), ("timeseries", h5py.ref_dtype)],
}


def new_file():
    return NWBFile("test", "test", datetime(2024, 1, 1, tzinfo=timezone.utc))


def save(nwb, path):
    with NWBHDF5IO(path, "w") as io:
        io.write(nwb)
    return path


@contextmanager
def both(path, mode="r"):
    """The file as fastnwb reads it, and as stock does."""
    source, mode = (path.as_uri(), "r") if mode == "url" else (path, mode)
    with fastnwb.FastNWBHDF5IO(source, mode) as fast, NWBHDF5IO(path, mode) as stock:
        yield fast.read(), stock.read()


def column(name, data):
    return VectorData(name=name, description=name, data=data)


def ragged(target, *lengths):
    """The column and its indexes, given the lengths of each level from the inside out."""
    columns = [target]
    for level in lengths:
        inner = columns[-1]
        columns.append(VectorIndex(name=f"{inner.name}_index", target=inner, data=np.cumsum(level)))
    return columns


class Builder:
    """Adds tables to a file that also has things for their cells to point at."""

    def __init__(self, rng, compress=False):
        self.rng, self.compress, self.nwb = rng, compress, new_file()
        self.compounds = {}
        self.series = [TimeSeries(name=f"s{i}", data=[1.0], unit="V", rate=1.0) for i in range(3)]
        for series in self.series:
            self.nwb.add_acquisition(series)
        self.target = DynamicTable(
            name="target",
            description="target",
            id=np.arange(5) * 10,
            columns=[
                column("place", ["a", "b", "ç", "", "e"]),
                column("position", rng.random((5, 2))),
                column("series", [self.series[i % 3] for i in range(5)]),
                *ragged(column("list", np.arange(6.0)), [2, 0, 1, 3, 0]),
            ],
        )
        self.nwb.add_acquisition(self.target)

    def values(self, name, kind, n):
        rng = self.rng
        picks = rng.integers(0, 3, n)
        if kind == "enum":
            elements = column(f"{name}_elements", ["low", "mid", "high"])
            return EnumData(name=name, description=name, data=picks.astype("u1"), elements=elements)
        if kind == "region":
            data = rng.integers(0, 5, n)
            return DynamicTableRegion(name=name, description=name, data=data, table=self.target)
        if kind in COMPOUNDS:
            self.compounds[name] = kind, picks
            return column(name, picks)
        data = {
            "float": lambda: rng.random(n),
            "int16": lambda: rng.integers(-99, 99, n).astype("i2"),
            "big_endian": lambda: rng.integers(0, 999, n).astype(">i4"),
            "matrix": lambda: rng.random((n, 3), "f4"),
            "cube": lambda: rng.integers(0, 99, (n, 2, 2)),
            "bool": lambda: picks == 0,
            "text": lambda: ["é" * i for i in picks],
            "ascii": lambda: [b"x" * i for i in picks],
            "reference": lambda: [self.series[i] for i in picks],
        }[kind]()
        if self.compress and n and kind != "reference":
            chunks = (min(n, 3), *np.shape(data)[1:])
            data = H5DataIO(data, compression="gzip", chunks=chunks)
        return column(name, data)

    def columns(self, name, kind, *lengths, rows):
        """``lengths`` are those of the ragged levels, from the outside in."""
        n = int(np.sum(lengths[-1])) if lengths else rows
        values = self.values(name, kind, n)
        extra = [values.elements] if kind == "enum" else []
        return ragged(values, *lengths[::-1]) + extra

    def save(self, path, columns, ids):
        """Write the file, with the columns as the table "table"."""
        self.nwb.add_acquisition(
            DynamicTable(name="table", description="", id=list(ids), columns=columns)
        )
        save(self.nwb, path)
        # hdmf writes a compound only where a schema asks for one.
        for name, (kind, picks) in self.compounds.items():
            with h5py.File(path, "r+") as file:
                series = [file[f"acquisition/s{i}"].ref for i in range(3)]
                if kind == "series_reference":
                    file[f"acquisition/table/{name}"].attrs.update(
                        neurodata_type="TimeSeriesReferenceVectorData", namespace="core"
                    )
            cell = {
                "compound": lambda i, p: (i, p, i / 2),
                "mixed_compound": lambda i, p, series=series: ("é" * p, i, series[p]),
                "series_reference": lambda i, p, series=series: (p - 1, i, series[p]),
            }[kind]
            data = np.array([cell(*pair) for pair in enumerate(picks)], COMPOUNDS[kind])
            rewrite(path, f"acquisition/table/{name}", data)
        return path


def rewrite(path, name, data=None, keep=None, **options):
    """Replace a dataset of values or offsets, and keep what points at it."""
    with replacing(path, name) as (file, values, dtype):
        if data is None:
            data, options["dtype"] = values[:keep], dtype
        file.create_dataset(name, data=data, **options)


def make_virtual(path, name):
    """Move the values to another file, and leave a virtual dataset in their place."""
    source = path.with_name(name.replace("/", "_") + ".h5")
    with replacing(path, name) as (file, values, dtype), h5py.File(source, "w") as other:
        layout = h5py.VirtualLayout(values.shape, dtype)
        layout[:] = h5py.VirtualSource(other.create_dataset("x", data=values))
        file.create_virtual_dataset(name, layout)


@contextmanager
def replacing(path, name):
    """Gives the file without the dataset, and its values and dtype. The block makes a new one."""
    with h5py.File(path, "r+") as file:
        old = file[name]
        pointing = [
            (item, key)
            for item in old.parent.values()
            for key, value in item.attrs.items()
            if isinstance(value, h5py.Reference) and file[value] == old
        ]
        attributes, values, dtype = dict(old.attrs), old[:], old.dtype
        del file[name]
        yield file, values, dtype
        file[name].attrs.update(attributes)
        for item, key in pointing:
            item.attrs[key] = file[name].ref
