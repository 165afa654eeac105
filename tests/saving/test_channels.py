"""`rows` cuts the axes that the rows label."""

import re
import tracemalloc

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO, H5DataIO
from pynwb.ecephys import ElectricalSeries, EventDetection

from fastnwb import save_part
from tests.saving.conftest import add_extension, with_electrodes
from tests.support import tables, tuning
from tests.support.checks import assert_same
from tests.support.saved import check_saved, complaints

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*stored order")]
ELECTRODES = "general/extracellular_ephys/electrodes"
VALUES = np.arange(40).reshape(10, 4)


@pytest.fixture
def probe(tmp_path):
    """A series of the electrodes 3, 0, 2 and 1, another that shares its region, and one of 4."""
    nwb, region = with_electrodes(5)
    sites = region([3, 0, 2, 1])
    for name in ("lfp", "same"):
        nwb.add_acquisition(ElectricalSeries(name=name, data=VALUES, electrodes=sites, rate=1.0))
    one = ElectricalSeries(name="one", data=VALUES[:, 0], electrodes=region([4]), rate=1.0)
    nwb.add_acquisition(one)
    events = {"detection_method": "", "source_idx": [1, 2, 3], "times": [1.0, 2.0, 3.0]}
    nwb.add_analysis(EventDetection(source_electricalseries=nwb.acquisition["lfp"], **events))
    nwb.add_unit(spike_times=[1.0], electrodes=[0])
    return tables.save(nwb, tmp_path / "probe.nwb")


def replace(file, name, data):
    attributes = dict(file.pop(name).attrs)
    file.create_dataset(name, data=data).attrs.update(attributes)


@pytest.mark.parametrize("between", [None, (2, 8)])
def test_channels_rois_and_bands(source, path, between):
    rows = {
        ELECTRODES: [2, 4, 5],
        "processing/ophys/ImageSegmentation/rois": [0, 1],
        "processing/spectra/power/bands": [2, 0],
    }
    save_part(source, path, rows=rows, between=between, skip="units")
    check_saved(source, path, rows, between, skip="units")


def test_the_order_is_that_of_the_series(probe, path):
    save_part(probe, path, rows={"electrodes": [0, 1, 3]})
    with NWBHDF5IO(path) as io:
        found = io.read().acquisition
        for name in ("lfp", "same"):
            assert_same(found[name].data[:], VALUES[:, [0, 1, 3]])
            assert found[name].electrodes[:].index.tolist() == [3, 0, 1]
        assert (found["one"].data.shape, len(found["one"].electrodes)) == ((0,), 0)
    assert not complaints(path)


def test_a_missing_row_stays_missing(probe, path):
    with h5py.File(probe, "r+") as file:
        file["acquisition/lfp/electrodes"][0] = file["units/electrodes"][0] = -1
    save_part(probe, path, rows={"electrodes": [4, 2]})
    with h5py.File(path) as file:
        assert file["acquisition/lfp/electrodes"][:].tolist() == [-1, 1]
        assert file["units/electrodes"][:].tolist() == [-1]
        assert_same(file["acquisition/lfp/data"][:], VALUES[:, [0, 2]])


def test_events_follow_their_channels(probe, path):
    with h5py.File(probe, "r+") as file:
        replace(file, "analysis/EventDetection/source_idx", [[1, 0], [2, 1], [3, 3]])
    with NWBHDF5IO(probe) as io:
        if (io.nwb_version[1] or ()) < (2, 9):
            pytest.skip("events have no channels in this schema")
    save_part(probe, path, rows={"electrodes": [0, 1]}, between=(1, 9))
    with h5py.File(path) as file:
        events = file["analysis/EventDetection"]
        assert events["source_idx"][:].tolist() == [[1, 0], [2, 1]]
        assert events["times"][:].tolist() == [2, 3]


def test_what_an_extension_has_for_each_channel_is_cut(probe, path):
    with h5py.File(probe, "r+") as file:
        add_extension(file["acquisition/same"], "ElectricalSeries", "num_channels", np.arange(4.0))
    save_part(probe, path, rows={"electrodes": [0, 1]})
    with h5py.File(path) as file:
        assert file["acquisition/same/confidence"][:].tolist() == [1, 3]


@pytest.mark.filterwarnings("ignore:.*transposed")
@pytest.mark.parametrize("fault", ["unit", "doubt", "transposed"])
def test_the_advice_of_a_refusal_works(probe, path, fault):
    rows = {"electrodes": [1, 2] if fault == "unit" else [0, 1]}
    with h5py.File(probe, "r+") as file:
        if fault == "doubt":
            add_extension(file["acquisition/same"], "ElectricalSeries", "n", np.arange(4.0))
        elif fault == "transposed":
            replace(file, "acquisition/same/data", VALUES.T)
    with pytest.raises(ValueError, match="with skip=") as caught:
        save_part(probe, path, rows=rows)
    save_part(probe, path, rows=rows, skip=re.search("leave out '(.*?)'", str(caught.value))[1])
    with NWBHDF5IO(path) as io:
        nwb = io.read()
        assert (nwb.acquisition["lfp"].data.shape, len(nwb.units)) == ((10, 2), 1)


@pytest.mark.parametrize("options", [{}, {"chunks": (1000, 64), "compression": "gzip"}])
def test_memory_does_not_grow_with_the_dropped_channels(tmp_path, path, options):
    nwb, region = with_electrodes(64)
    data = H5DataIO(np.ones((125_000, 64)), **options)
    sites = region(list(range(64)))
    nwb.add_acquisition(ElectricalSeries(name="raw", data=data, electrodes=sites, rate=1.0))
    source = tables.save(nwb, tmp_path / "source.nwb")
    save_part(source, path, only=[])
    with tuning.saving_in_steps_of(2**20):
        tracemalloc.start()
        save_part(source, path, rows={"electrodes": [3, 40, 41]}, overwrite=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 64e6 / 2


def test_channels_by_url(probe, path, serve):
    save_part(serve(probe).url, path, rows={"electrodes": [0, 1, 3]}, between=(2, 5))
    with h5py.File(path) as file:
        assert_same(file["acquisition/lfp/data"][:], VALUES[2:6, [0, 1, 3]])


@pytest.mark.parametrize("skip", ["processing/spectra/power/bands", "*/bands"])
def test_a_series_stays_without_its_skipped_bands(source, path, skip):
    save_part(source, path, skip=skip)
    with NWBHDF5IO(path) as io:
        assert len(io.read().processing["spectra"]["power"].bands) == 0
