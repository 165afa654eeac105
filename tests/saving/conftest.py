import numpy as np
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable
from pynwb import H5DataIO, TimeSeries
from pynwb.ecephys import LFP, ElectricalSeries
from pynwb.file import Subject
from pynwb.image import ImageSeries
from pynwb.misc import AnnotationSeries
from pynwb.ophys import ImageSegmentation, OpticalChannel, RoiResponseSeries

from tests.support import tables


def series(name, data, **arguments):
    return TimeSeries(name=name, data=data, unit="V", **arguments)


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
        spikes, waveforms = np.sort(rng.uniform(0, 10, (i + 1) % 4)), rng.random((1 + i % 3, 2, 3))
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
    return tables.save(nwb, tmp_path_factory.mktemp("saving") / "source.nwb")
