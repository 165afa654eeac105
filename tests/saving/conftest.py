import json

import numpy as np
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable
from pynwb import H5DataIO, TimeSeries
from pynwb.ecephys import LFP, ElectricalSeries, FeatureExtraction, SpikeEventSeries
from pynwb.file import Subject
from pynwb.image import ImageSeries
from pynwb.misc import AnnotationSeries, DecompositionSeries, IntervalSeries, Units
from pynwb.ophys import ImageSegmentation, OpticalChannel, RoiResponseSeries

from tests.support import tables


def series(name, data, **arguments):
    return TimeSeries(name=name, data=data, unit="V", **arguments)


def with_electrodes(count):
    """A new file, and a function that makes a region of its electrodes."""
    nwb = tables.new_file()
    device = nwb.create_device(name="probe")
    shank = nwb.create_electrode_group(name="shank", description="", location="CA1", device=device)
    for _ in range(count):
        nwb.add_electrode(group=shank, location="CA1")
    return nwb, lambda rows: nwb.create_electrode_table_region(rows, "")


def add_extension(stored, parent_type, axis, values):
    """Make a stored series one of an extension's type, which has a further dataset."""
    extra = {"name": "confidence", "dtype": "float", "doc": "d", "shape": [None], "dims": [axis]}
    kind = {"neurodata_type_def": "Pose", "neurodata_type_inc": parent_type, "doc": "d"}
    about = {"name": "ndx-pose", "version": "1", "doc": "d", "author": ["a"], "contact": ["c"]}
    schema = [{"namespace": "core"}, {"source": "types"}]
    group = stored.file.create_group("specifications/ndx-pose/1")
    group["namespace"] = json.dumps({"namespaces": [about | {"schema": schema}]})
    group["types"] = json.dumps({"groups": [kind | {"datasets": [extra]}]})
    stored.attrs.update(namespace="ndx-pose", neurodata_type="Pose")
    stored["confidence"] = values


def add_what_happens_in_time(nwb, rng):
    module = nwb.create_processing_module("task", "")
    for i in range(8):
        nwb.add_trial(1.25 * i, 1.25 * i + 1)
    nwb.add_invalid_time_interval(2.75, 4.5)
    choices = module.add(DynamicTable(name="choices", description=""))
    choices.add_column("trial", "", table=nwb.trials)
    choices.add_row(trial=6)
    for name in ("observed", "unsorted"):
        units = module.add(Units(name=name))
        units.add_column("amplitudes", "", index=True)
        units.add_column("tags", "", index=True)
        for count in (40, 0, 25, 3):
            spikes, more = rng.uniform(0, 10, count), {}
            if name == "observed":
                spikes, more = np.sort(spikes), {"obs_intervals": [[0.0, 4.0], [4.5, 10.0]]}
            units.add_unit(spike_times=spikes, amplitudes=-spikes, tags=["a", "b"], **more)
    marks = np.array([1, 2, -1, -2, 1, -1], "i1")
    module.add(
        IntervalSeries(name="running", data=marks, timestamps=[1.0, 2.0, 3.0, 6.0, 7.0, 9.0])
    )
    module.add(series("dose", [2.0, 0.0, 1.0], timestamps=[0.5, 4.0, 8.0], continuity="step"))
    module.add(series("level", np.arange(7), rate=0.7, starting_time=0.1, continuity="step"))
    nwb.add_stimulus_template(series("tone", np.arange(5), rate=10.0))


def add_what_rows_label(nwb, lfp, rng):
    module = nwb.create_processing_module("spectra", "")
    sites = lambda *rows: nwb.create_electrode_table_region(list(rows), "")  # noqa: E731
    stamps = np.roll(np.arange(12.0), 5)
    packed = H5DataIO(rng.random((12, 5)), chunks=(5, 2), compression="gzip")
    wide = {"electrodes": sites(5, 0, 3, 1, 2), "channel_conversion": rng.random(5)}
    module.add(ElectricalSeries(name="wide", data=packed, timestamps=stamps, **wide))
    events = {"data": rng.random((4, 2, 3)), "timestamps": np.arange(1.0, 8, 2)}
    module.add(SpikeEventSeries(name="snippets", electrodes=sites(4, 1), **events))
    events = {
        "features": rng.random((4, 3, 1)),
        "times": np.arange(1.0, 8, 2),
        "description": ["pc"],
    }
    module.add(FeatureExtraction(electrodes=sites(2, 0, 4), **events))
    channels = nwb.create_electrode_table_region([4, 1], "", name="source_channels")
    labels = {"source_channels": channels, "source_timeseries": lfp, "metric": "power"}
    power = DecompositionSeries(name="power", data=rng.random((20, 2, 3)), rate=2.0, **labels)
    for i in range(3):
        spread = {"band_mean": 1.0 + i, "band_stdev": 1.0}
        power.add_band(band_name=f"b{i}", band_limits=np.array([i, i + 2.0]), **spread)
    module.add(power)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Ten seconds of series of many layouts and clocks, and tables that refer to them."""
    rng = np.random.default_rng(0)
    nwb = tables.new_file()
    nwb.subject, nwb.keywords = Subject(subject_id="é"), ["a", "b"]
    device = nwb.create_device(name="probe")
    shank = nwb.create_electrode_group(name="shank", description="", location="CA1", device=device)
    for i in range(6):
        nwb.add_electrode(group=shank, location=f"CA{i}", id=10 + i)
    values = rng.integers(-99, 99, (1000, 4)).astype(">i2")
    packed = H5DataIO(values, chunks=(100, 3), compression="gzip", shuffle=True, fletcher32=True)
    sites = nwb.create_electrode_table_region([1, 2, 3, 4], "")
    lfp = ElectricalSeries(
        name="lfp", data=packed, electrodes=sites, rate=100.0, starting_time=0.25
    )
    nwb.create_processing_module("ecephys", "").add(LFP()).add_electrical_series(lfp)
    stamps = np.sort(rng.uniform(0, 10, 50))
    control = {"control": rng.integers(0, 2, 50).astype("u1"), "control_description": ["a", "b"]}
    clock = series("clock", rng.random(50), timestamps=stamps, **control)
    stepping_back = series("stepping_back", np.arange(20), timestamps=np.arange(20.0) % 10)
    lzf = series("lzf", H5DataIO(rng.random((40, 2)), chunks=(8, 2), compression="lzf"), rate=4.0)
    notes = AnnotationSeries(name="notes", data=["ä", "", "c"], timestamps=[1.0, 5.0, 9.0])
    external = {"external_file": ["a.avi"], "format": "external", "starting_frame": [0]}
    video = ImageSeries(name="video", unit="", timestamps=clock, **external)
    follower = series("follower", np.arange(50), timestamps=clock)
    for added in (clock, follower, stepping_back, lzf, notes, video):
        nwb.add_acquisition(added)
    for i in range(7):
        spikes, waveforms = np.sort(rng.uniform(0, 10, 1 + i % 3)), rng.random((1 + i % 3, 2, 3))
        ragged = {"spike_times": spikes, "waveforms": waveforms, "electrodes": [1 + i % 4]}
        nwb.add_unit(id=100 - i, **ragged)
    for i in range(5):
        nwb.add_epoch(2.0 * i, 2.0 * i + 1.5, tags=["t"] * (1 + i % 2), timeseries=[lfp, clock])
    channel = OpticalChannel(name="green", description="", emission_lambda=500.0)
    plane = nwb.create_imaging_plane("plane", channel, "", device, 600.0, "GFP", "V1")
    ophys = nwb.create_processing_module("ophys", "")
    rois = ophys.add(ImageSegmentation()).create_plane_segmentation("", plane, "rois")
    for i in range(4):
        rois.add_roi(pixel_mask=[(i, j, 0.5) for j in range(i + 1)])
    region = rois.create_roi_table_region("", region=[2])
    ophys.add(RoiResponseSeries(name="f", data=rng.random((30, 1)), unit="", rois=region, rate=3.0))
    inner = DynamicTable(name="inner", description="", columns=[tables.column("x", [1, 2, 3])])
    nwb.add_analysis(AlignedDynamicTable(name="aligned", description="", category_tables=[inner]))
    add_what_happens_in_time(nwb, rng)
    add_what_rows_label(nwb, lfp, rng)
    return tables.save(nwb, tmp_path_factory.mktemp("saving") / "source.nwb")
