"""What `read_contents` must give, from the objects of stock pynwb."""

import numpy as np
import pandas as pd
from hdmf.common import AlignedDynamicTable, DynamicTable
from hdmf.container import Data
from pynwb import TimeSeries
from pynwb.base import Images
from pynwb.behavior import BehavioralTimeSeries
from pynwb.ecephys import ElectricalSeries
from pynwb.file import Subject
from pynwb.image import GrayscaleImage, ImageSeries

import fastnwb
from tests.support.tables import column, new_file

COLUMNS = [
    "type", "namespace", "shape", "dtype", "nbytes", "rate", "starting_time", "stop_time",
    "has_timestamps", "unit", "columns", "description",
]  # fmt: skip


def listed(file, **options):
    """For each path, the values that are neither missing nor False."""
    frame = fastnwb.read_contents(file, **options)
    assert (list(frame), frame.index.names) == (COLUMNS, ["file", "path"])
    assert frame.index.is_unique
    rows = frame.droplevel("file").to_dict("index")
    return {
        path: {
            name: value
            for name, value in row.items()
            if pd.isna(value) is not True and value is not False
        }
        for path, row in rows.items()
    }


def of_stock(io):
    """The same of stock's objects. Their types and texts are those that the file stores."""
    stored_types = _stored_types(io.read_builder())
    nwb, rows = io.read(), {}
    for item in nwb.all_children():
        builder = io.manager.get_builder(item)
        is_column = isinstance(item, Data) and isinstance(item.parent, DynamicTable)
        # pynwb makes a container of some groups and datasets that are stored without a type.
        if item is nwb or is_column or "neurodata_type" not in getattr(builder, "attributes", ()):
            continue
        row = stored_types[id(builder)] | {"unit": builder.attributes.get("unit")}
        if "description" in builder.attributes:
            row["description"] = builder.attributes["description"]
        elif "notes" in builder.attributes or "description" in getattr(builder, "datasets", ()):
            row["description"] = item.description
        if isinstance(item, DynamicTable):
            row |= {"shape": (len(item),), "columns": tuple(item.colnames)}
        elif isinstance(item, Data):
            row |= _array(item.data)
        elif "data" in builder and hasattr(item, "data"):
            data = builder.datasets.get("data") or builder.links["data"].builder
            row |= _array(item.data) | {"unit": data.attributes.get("unit")}
        if isinstance(item, TimeSeries):
            row |= {"rate": item.rate, "starting_time": item.starting_time}
            if item.rate and len(item.data):
                duration = (len(item.data) - 1) / float(item.rate)
                row["stop_time"] = duration + float(item.starting_time)
        if not isinstance(item, DynamicTable) and getattr(item, "timestamps", None) is not None:
            row["has_timestamps"] = True
        path = builder.path.removeprefix("root/")
        rows[path] = {name: value for name, value in row.items() if value is not None}
    return rows


def _stored_types(builder):
    """By the id of each builder. pynwb changes those of older files as it builds them."""
    get = builder.attributes.get
    types = {id(builder): {"type": get("neurodata_type"), "namespace": get("namespace")}}
    for kind in ("groups", "datasets"):
        for inner in getattr(builder, kind, {}).values():
            types |= _stored_types(inner)
    return types


def _array(data):
    data = getattr(data, "dataset", getattr(data, "dset", data))
    if not hasattr(data, "shape"):
        data = np.array(data, object if isinstance(data, str) else None)
    nbytes = int(np.prod(data.shape)) * data.dtype.itemsize
    return {"shape": data.shape, "dtype": str(data.dtype), "nbytes": nbytes}


def varied_file():
    """A file with each kind of object that is listed in a way of its own."""
    nwb = new_file()
    nwb.subject = Subject(description="a mouse")
    probe = nwb.create_device(name="probe")
    shank = nwb.create_electrode_group(name="shank", description="s", location="x", device=probe)
    nwb.add_electrode(group=shank, location="x")
    for _ in range(3):
        nwb.add_unit(spike_times=[1.0, 2.0], electrodes=[0])
    values, clock = np.zeros((5, 2), "i2"), {"rate": 30.0, "starting_time": 1.5}
    plain = TimeSeries(name="plain", data=values, unit="V", description="é", **clock)
    region = nwb.create_electrode_table_region([0], "one")
    inner = DynamicTable(name="inner", description="i", columns=[column("x", [5, 6])])
    for item in (
        plain,
        TimeSeries(name="stamped", data=["a", "b"], unit="n/a", timestamps=[0.0, 1.0]),
        TimeSeries(name="linked", data=plain, unit="V", rate=1.0),
        ElectricalSeries(name="raw", data=np.zeros((4, 1), "f4"), electrodes=region, rate=2.0),
        ImageSeries(name="movie", external_file=["a.avi"], starting_frame=[0], timestamps=[0.0]),
        Images(name="pictures", images=[GrayscaleImage(name="data", data=np.zeros((2, 3)))]),
        AlignedDynamicTable(name="aligned", description="a", category_tables=[inner]),
    ):
        nwb.add_acquisition(item)
    nwb.add_scratch(np.arange(3.0), name="numbers", description="n")
    nwb.add_scratch("word", name="scalar", description="s")
    module = nwb.create_processing_module("module", "m")
    module.add(BehavioralTimeSeries(TimeSeries(name="data", data=[1.0], unit="m", rate=1.0)))
    module.add(DynamicTable(name="empty", description="e", columns=[column("a", np.zeros(0))]))
    return nwb


def stamped_file(count, length, stored=np.asarray):
    """A file of series that each have their timestamps, and one that shares those of the first."""
    nwb, values = new_file(), {"data": np.zeros(length, "i1"), "unit": "V"}
    for number in range(count):
        stamps = stored(np.arange(length) + float(number))
        nwb.add_acquisition(TimeSeries(name=f"s{number}", timestamps=stamps, **values))
    nwb.add_acquisition(TimeSeries(name="shares", timestamps=nwb.acquisition["s0"], **values))
    return nwb
